import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from pulumi_spur_sandbox.kubernetes import LocalKubernetes
from pulumi_spur_sandbox.sandbox import Sandbox

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def no_real_site():
    """No test may fall back on the settings of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SPUR_") or name == "KUBECONFIG"]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def api_server():
    with LocalKubernetes(workloads=False) as kubernetes:
        yield kubernetes


@pytest.fixture
def stepped(api_server):
    """Enters a sandbox whose time passes only when a provider waits."""
    with ExitStack() as stack:
        yield lambda fleet=None, **options: stack.enter_context(
            Sandbox(fleet, **{"speed": None, "kubernetes": api_server} | options)
        )
