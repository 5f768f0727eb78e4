import gc
import os
import signal
import time
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from pulumi_spur_sandbox import tools
from pulumi_spur_sandbox.kubernetes.control_plane import LocalKubernetes
from pulumi_spur_sandbox.sandbox import Sandbox
from support import schedule, warm_python
from support.engine import Engine, key_service

os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # or gRPC reports each sandbox that stops
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that Pulumi starts compiles all our source again
# Started with &, we would hand Pulumi's provider an ignored SIGINT, and the engine would wait 5 s for it in each run.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-tools", action="store_true", help="skip each test that asks for Kubernetes or Pulumi's CLI")
    parser.addoption("--arrange", action="store_true", help="group and sort the tests for --dist loadgroup")


def pytest_configure(config):
    gc.set_threshold(20_000)
    if config.getoption("--no-tools"):
        tools._kubernetes = lambda _: pytest.skip("needs `make tools`")  # every request for a tool begins there


def pytest_collection_modifyitems(config, items):
    if config.getoption("--arrange"):
        schedule.arrange(items)


def pytest_collection_finish():
    """Spare the garbage collector from going through every module and test again and again."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def no_real_site():
    """No test may fall back on the settings of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("SPUR_", "VAULT_")) or name == "KUBECONFIG"]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def api_server():
    with LocalKubernetes(workloads=False, light_load=True) as kubernetes:
        yield kubernetes


@pytest.fixture
def stepped(api_server):
    """Enters a sandbox whose time passes only when a provider waits."""
    with ExitStack() as stack:
        yield lambda fleet=None, **options: stack.enter_context(
            Sandbox(fleet, **{"speed": None, "kubernetes": api_server} | options)
        )


@pytest.fixture(scope="session")
def eventually():
    def eventually(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"not true within {seconds} s"
            time.sleep(0.05)
        return result

    return eventually


@pytest.fixture(scope="session")
def control_plane():
    """With the scheduler and the controller manager."""
    with LocalKubernetes(light_load=True) as kubernetes:
        yield kubernetes


@pytest.fixture
def running(request, api_server):
    """Enters a sandbox whose time runs fast, or in a test marked `spurctld` the real controller, if there is one."""
    real = os.environ.get("SPURCTLD") if request.node.get_closest_marker("spurctld") else None
    with ExitStack() as stack:
        yield lambda fleet=None, **options: stack.enter_context(
            Sandbox(fleet, **{"speed": 100, "kubernetes": api_server, "spurctld": real} | options)
        )


@pytest.fixture(scope="session")
def pythons():
    with warm_python.launchers() as launchers:
        yield launchers


@pytest.fixture
def vault():
    with key_service() as variables:
        yield variables


@pytest.fixture
def engine(tmp_path, pythons, vault):
    """Makes a stack for the real CLI. With `cold`, it uses neither `warm_python` nor `key_service`."""

    def engine(sandbox, cold=False, **options):
        environment = {"PULUMI_PYTHON_CMD": pythons["cold"]} if cold else {"PULUMI_PYTHON_CMD": pythons["warm"]} | vault
        return Engine(sandbox, tmp_path, environment=environment, **options)

    return engine
