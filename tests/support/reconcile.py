"""`pulumi-spur reconcile`, run as its users run it, in a project of the real CLI."""

import json
import shlex
import shutil
import tempfile
from pathlib import Path

from pulumi_spur_sandbox.host.processes import Process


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


class Pause:
    """A `pulumi` that waits before reconcile's first update, when all has been checked and no lock is held."""

    def __init__(self, project):
        directory = Path(tempfile.mkdtemp(dir=project.directory.parent))
        self._reached, self._resumed = directory / "reached", directory / "resumed"
        real = shutil.which("pulumi", path=project.environment["PATH"])
        (directory / "pulumi").write_text(
            f'#!/bin/sh\ncase " $* " in *" up "*)\n  touch {shlex.quote(str(self._reached))}\n'
            f"  until [ -e {shlex.quote(str(self._resumed))} ] || ! kill -0 $PPID; do sleep 0.1; done\n"
            f'esac\nexec {shlex.quote(real)} "$@"\n'
        )
        (directory / "pulumi").chmod(0o755)
        self.process = start(project, PATH=f"{directory}:{project.environment['PATH']}")
        self.process.wait_until(self._reached.exists, 300)

    def resume(self, code=0):
        self._resumed.touch()
        return finish(self.process, code)
