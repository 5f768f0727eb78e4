import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from pulumi_spur_sandbox.kubernetes.control_plane import LocalKubernetes
from pulumi_spur_sandbox.sandbox import Sandbox
from support.engine import Engine

os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # or gRPC reports each sandbox that stops
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that Pulumi starts compiles all our source again
# Started with &, we would hand Pulumi's provider an ignored SIGINT, and the engine would wait 5 s for it in each run.
signal.signal(signal.SIGINT, signal.default_int_handler)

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
    with LocalKubernetes() as kubernetes:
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
def recorded_pip(tmp_path_factory):
    """A directory whose `pip` replays the real one's list of packages. Each run asks for that, which takes a second."""
    listing = subprocess.check_output([sys.executable, "-m", "pip", "list", "-v", "--format", "json"], text=True)
    directory = tmp_path_factory.mktemp("recorded")
    (directory / "pip.py").write_text(f"import sys\nassert sys.argv[1] == 'list', sys.argv\nprint({listing!r})\n")
    return directory


@pytest.fixture
def engine(tmp_path, recorded_pip):
    def engine(sandbox, **options):
        stack = Engine(sandbox, tmp_path, **options)
        paths = [stack.environment.get("PYTHONPATH"), str(recorded_pip)]
        stack.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return stack

    return engine
