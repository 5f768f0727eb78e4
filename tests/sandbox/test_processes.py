import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_sandbox.host.processes import Process

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

WHOLE_SANDBOX = """
import signal, sys
from pulumi_spur_sandbox.sandbox import Sandbox
signal.signal(signal.SIGINT, signal.default_int_handler)
with Sandbox():
    print("ready", flush=True)
    sys.stdin.read()
"""
CHILD_AND_GRANDCHILD = """
import pathlib, sys, tempfile
from pulumi_spur_sandbox.host.processes import Process
log = pathlib.Path(tempfile.gettempdir(), "log")
process = Process(["sh", "-c", "trap '' TERM; sleep 600 & echo started; wait"], log)
process.wait_until(log.read_text)
print("ready", flush=True)
sys.stdin.read()
"""


def working_in(directory):
    """The names of the live processes whose working directory is, or was, under this one."""
    names = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(directory):
                names.add((process / "comm").read_text().strip())
    return names


def interrupt(program, how, directory):
    """Runs a program until it is ready, and signals it. Returns the names of what it was running."""
    environment = os.environ | {"TMPDIR": str(directory)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, text=True, **pipes) as parent:
        assert parent.stdout.readline() == "ready\n"
        running = working_in(directory)
        parent.send_signal(how)
        parent.wait(60)
    return running


@linux_only
def test_ctrl_c_leaves_no_process_and_no_file(tmp_path, eventually):
    assert interrupt(WHOLE_SANDBOX, signal.SIGINT, tmp_path) >= {"etcd", "kube-apiserver", "kube-scheduler"}
    eventually(lambda: not working_in(tmp_path), 10)
    assert list(tmp_path.iterdir()) == []


@linux_only
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_no_descendant_outlives_a_killed_parent(how, tmp_path, eventually):
    assert "sh" in interrupt(CHILD_AND_GRANDCHILD, how, tmp_path)
    eventually(lambda: not working_in(tmp_path), 10)


def test_a_program_that_ends_early_is_quoted(tmp_path):
    process = Process(["sh", "-c", "echo port in use; exit 3"], tmp_path / "log")
    with pytest.raises(SpurError, match=r"sh ended with status 3 before it was ready.*\nport in use"):
        process.wait_until(lambda: False)
    process.kill()


def test_a_program_that_hangs_is_ended(tmp_path):
    with pytest.raises(SpurError, match=r"sleep did not finish in 0\.1 s"):
        Process(["sleep", "600"], tmp_path / "log").finish(0.1)
