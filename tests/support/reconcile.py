"""`pulumi-spur reconcile`, run as its users run it, in a project of the real CLI."""

import json
import os
import shlex
import shutil
import signal
import tempfile
import time
from pathlib import Path

from pulumi_spur_sandbox.host.processes import Process

_SECONDS_TO_CANCEL = 2  # for the engine to tell its providers


def start(project, *flags, **environment):
    log = Path(tempfile.mkdtemp(dir=project.directory.parent), "reconcile.log")
    process = Process(["pulumi-spur", "reconcile", *flags], log, project.environment | environment, project.directory)
    process.said = log.read_text
    return process


def finish(process, code=0):
    status = process.follow(lambda _: None)
    assert (status, "Traceback" in process.said()) == (code, False), process.said()
    print(process.said())
    return process.said()


def run(project, *flags, code=0, **environment):
    return finish(start(project, *flags, **environment), code)


def updates(project):
    """The result of each so far, oldest first."""
    history = project.run("stack", "history", "--json", "--page-size", "1000")
    return [each["result"] for each in reversed(json.loads(history.output))]


def locks(project):
    return list((project.directory.parent / "pulumi/state/.pulumi/locks").rglob("*.json"))


def wrapped_pulumi(project, script):
    """Return a PATH whose `pulumi` runs this shell script, and then the real one."""
    directory = Path(tempfile.mkdtemp(dir=project.directory.parent))
    real = shutil.which("pulumi", path=project.environment["PATH"])
    (directory / "pulumi").write_text(f'#!/bin/sh\n{script}\nexec {shlex.quote(real)} "$@"\n')
    (directory / "pulumi").chmod(0o755)
    return f"{directory}:{project.environment['PATH']}"


class Pause:
    """A `pulumi` that waits before reconcile's first update, when all has been checked and no lock is held."""

    def __init__(self, project):
        directory = Path(tempfile.mkdtemp(dir=project.directory.parent))
        self._reached, self._resumed = directory / "reached", directory / "resumed"
        script = (
            f'case " $* " in *" up "*)\n  touch {shlex.quote(str(self._reached))}\n'
            f"  until [ -e {shlex.quote(str(self._resumed))} ] || ! kill -0 $PPID; do sleep 0.1; done\nesac"
        )
        self.process = start(project, PATH=wrapped_pulumi(project, script))
        self.process.wait_until(self._reached.exists, 300)

    def resume(self, code=0):
        self._resumed.touch()
        return finish(self.process, code)


def pending_deletes(project):
    return [each["urn"].rpartition("::")[2] for each in project.exported()["resources"] if each.get("delete")]


def interrupt_in_a_drain(project, node, eventually):
    """Run `pulumi up`, and press Ctrl-C while Spur drains this node."""
    with node.hold_drain() as reached:
        process = project.start_up()
        eventually(reached.is_set)
        os.kill(process.pid, signal.SIGINT)
        time.sleep(_SECONDS_TO_CANCEL)
    assert process.follow(print) != 0
