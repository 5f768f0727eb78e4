"""`demo`, `sandbox` and `tools`, and that none of them leaves a process behind."""

import os
import shlex
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from pulumi_spur._cli import main
from pulumi_spur_sandbox.terminal import control
from support.engine import warnings_in

COMMAND = Path(sys.executable).with_name("pulumi-spur")


@pytest.fixture
def start(tmp_path, eventually):
    """Afterwards, no process may have the mark that all its descendants inherit, and no temporary file may be left."""
    mark, scratch = uuid.uuid4().hex, tmp_path / "scratch"
    scratch.mkdir()

    def marked():
        for environment in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if mark.encode() in environment.read_bytes():
                    yield environment

    def start(*arguments):
        environment = os.environ | {"MARK": mark, "TMPDIR": str(scratch)}
        return subprocess.Popen([COMMAND, *arguments], env=environment, stdout=subprocess.PIPE, text=True)

    yield start
    eventually(lambda: not list(marked()), 10)
    assert not list(scratch.glob("spur-*"))


def test_the_demo_runs_to_its_end(start):
    process = start("demo")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    for line in ("training: + gpu[01-04]", '+ gpu05: "zone b, 8 x mi300x"', 'llm-0: "gpu01"', "now has no nodes"):
        assert line in output
    assert warnings_in(output.partition("$ pulumi destroy")[0]) == []
    under_the_stack = output.partition("  pulumi:pulumi:Stack (quickstart-dev):\n")[2].partition("\n\n")[0]
    assert "[queue-unchecked]" in under_the_stack


def test_ctrl_c_stops_the_demo(start):
    with start("demo") as process:
        assert any("platform: + svc" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)


def test_a_sandbox_serves_a_second_terminal_until_ctrl_c(start, monkeypatch):
    def in_the_second(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(signal, "signal", lambda *_: None)  # the command would replace pytest's handlers
            result = CliRunner().invoke(main, ["sandbox", *arguments], catch_exceptions=False)
        return result.exit_code, result.output

    with start("sandbox") as process:
        try:
            assert any("export SPUR_CONTROLLER_ADDR=127.0.0.1:" in line for line in process.stdout)
            export = next(line for line in process.stdout if line.startswith(f"export {control.VARIABLE}="))
            monkeypatch.setenv(*shlex.split(export)[1].split("="))
            assert in_the_second("submit", "gpu01") == (0, "1\n")
        finally:
            process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == 0
    code, output = in_the_second("cancel", "1")
    assert (code, "is no longer running" in output) == (1, True)


def test_tools_ends_with_one_directory_that_holds_everything(start):
    directory = Path(start("tools").communicate()[0].splitlines()[-1])
    for name in ("pulumi", "pulumi-language-python", "pulumi-resource-kubernetes", "kube-apiserver", "etcd"):
        assert os.access(directory / name, os.X_OK)
