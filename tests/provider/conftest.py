import socket
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from pulumi_spur_provider.kubernetes import busy, storage, transport
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_provider.kubernetes.kubeconfig import Kubeconfig
from support import loopback


@pytest.fixture
def plain(stepped):
    """Enters a stepped sandbox that has no local-path provisioner, so that no pod closes volumes as a node joins."""

    def plain(fleet=None, **options):
        site = stepped(fleet, **options)
        site.kubernetes.api.request("DELETE", storage.CONFIG_MAP)
        return site

    return plain


@pytest.fixture
def slept(monkeypatch):
    pauses = []
    monkeypatch.setattr(busy, "time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: sum(pauses)))
    return pauses


@pytest.fixture
def outage(monkeypatch):
    """From `begin()` to `end()`, each request to Kubernetes goes to a port that refuses connections.

    That is what a client meets after `stop_api()`, but the API server need not start again, which takes 3 s of CPU.
    """
    url_of = transport.url_of
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        def refusing(*request):
            return url_of(*request).copy_with(port=closed.getsockname()[1])

        yield SimpleNamespace(
            begin=lambda: monkeypatch.setattr(transport, "url_of", refusing),
            end=lambda: monkeypatch.setattr(transport, "url_of", url_of),
        )


@pytest.fixture
def gateway(stepped, slept):
    """Gives `answers` to the first requests that `to` matches. If `landing`, the real server gets those too."""
    site = stepped()
    with ExitStack() as stack:
        real = stack.enter_context(Kubeconfig(site.kubernetes.kubeconfig).connect(5))

        def start(*answers, to="", landing=False, meanwhile=lambda: None, when=lambda _: True):
            left = list(answers)

            def answer(request):
                def passed_on():
                    kind = {"Content-Type": request.headers["content-type"]}
                    reply = real.request(request.command, request.path, content=request.body, headers=kind)
                    return reply.status_code, reply.text, {"Date": reply.headers["date"]}

                if not (left and to in f"{request.command} {request.path}" and when(request)):
                    return passed_on()
                if landing:
                    passed_on()
                meanwhile()
                return left.pop(0)

            server = stack.enter_context(loopback.answering(answer))
            start.kubeconfig = loopback.kubeconfig({"server": f"http://{server.address}"})
            start.methods = lambda: [request.command for request in server.seen]
            return stack.enter_context(closing(Api(start.kubeconfig)))

        start.site = site
        yield start
