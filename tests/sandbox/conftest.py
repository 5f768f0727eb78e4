from contextlib import ExitStack

import grpc
import pytest

from pulumi_spur_provider.spur import rpc
from pulumi_spur_sandbox.sandbox import Sandbox


@pytest.fixture
def start():
    """Enters a sandbox: four nodes, stepped and without Kubernetes, unless told otherwise."""
    with ExitStack() as stack:

        def start(fleet=None, **options):
            fleet = fleet or {"partitions": {"batch": {"nodes": "ALL"}}, "nodes": {"n[1-4]": {"cpus": 4}}}
            return stack.enter_context(Sandbox(fleet, **{"speed": None, "kubernetes": False} | options))

        yield start


@pytest.fixture
def start_cluster(start):
    """Enters a sandbox with a ready cluster: the control plane n1, and the workers n2 and n3."""

    def start_cluster(fleet=None, **options):
        sandbox = start(fleet, **options)
        sandbox.operator.up("n[1-3]")
        sandbox.tick(2)
        return sandbox

    return start_cluster


@pytest.fixture
def client():
    """Calls a sandbox as a client from outside does. `future` returns before the answer."""
    with ExitStack() as stack:

        def call(sandbox, name, /, token=None, future=False, **fields):
            options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
            if sandbox.ca_certificate:
                credentials = grpc.ssl_channel_credentials(sandbox.ca_certificate.encode())
                channel = grpc.secure_channel(sandbox.address.removeprefix("https://"), credentials, options)
            else:
                channel = grpc.insecure_channel(sandbox.address, options)
            method = rpc.CONTROLLER[name]
            answer = method.on(stack.enter_context(channel)).future(
                method.request(**fields), 60, [("authorization", f"Bearer {token}")] if token else None
            )
            return answer if future else answer.result()

        yield call


@pytest.fixture
def code_of(client):
    """The name of the status that a client's call ends with."""
    return lambda *arguments, **fields: client(*arguments, future=True, **fields).code().name
