"""Running the Pulumi CLI so that it can be stopped cleanly. The Automation API has no way to interrupt one."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol

from pulumi_spur_provider.engine import approval
from pulumi_spur_provider.errors import SpurError

from .stopping import POLL_SECONDS, Stop

# The variables, by how their names begin, that would make Pulumi or the providers do something else than was asked.
_WITHHELD = (
    "SPUR_SNAPSHOT",
    "SPUR_ALLOW_WIPE",
    "PULUMI_OPTION_",
    "PULUMI_CONTINUE_ON_ERROR",
    "PULUMI_ENABLE_STREAMING_JSON_PREVIEW",
)
_ALWAYS_SET = {approval.UNATTENDED: "1", "PULUMI_SKIP_UPDATE_CHECK": "true"}
# Pulumi has only words for a lock: these for Pulumi Cloud and for other backends. Its Automation API goes by them too.
_LOCKED = ("[409] Conflict: Another update is currently in progress.", "the stack is currently locked by")


class Locked(Exception):
    """Another update has the stack."""


class Failed(SpurError):
    """Pulumi ended with an error. The message is never its standard output, which may be a state with secrets."""

    def __init__(self, message: str, stdout: str) -> None:
        super().__init__(message)
        self.stdout = stdout


class Watcher(Protocol):
    """What follows an update while it runs."""

    stdout: IO[bytes]  # the file for Pulumi's standard output
    variables: Mapping[str, str]  # more for its environment
    may_interrupt: bool

    def poll(self) -> None:
        """Act on what Pulumi has written since the last call."""


class Pulumi:
    """The Pulumi CLI in one project's directory."""

    def __init__(self, directory: Path, stop: Stop, write: Callable[[str], None]) -> None:
        self.directory, self._stop, self._write = directory, stop, write

    def run(self, *arguments: str, watcher: Watcher | None = None) -> str:
        """Run a command, and return its standard output. Raise `Stopped`, `Locked` or `Failed` if it fails."""
        self._stop.raise_if_asked()
        # With files in place of pipes, an update still ends in order if this process is killed.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            process = self._start(arguments, watcher.stdout if watcher else stdout, stderr, watcher)
            self._wait(process, watcher)
            output, error = _read(stdout), _read(stderr).strip().removeprefix("error: ")
        if process.returncode == 0:
            return output
        self._stop.raise_if_asked()
        if any(words in error for words in _LOCKED):
            raise Locked
        raise Failed(error or f"pulumi ended with status {process.returncode}.", output)

    def _start(
        self, arguments: Sequence[str], stdout: IO[bytes], stderr: IO[bytes], watcher: Watcher | None
    ) -> "subprocess.Popen[bytes]":
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
        try:
            return subprocess.Popen(
                ["pulumi", "--non-interactive", "--color=never", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self.directory,
                env={**inherited, **_ALWAYS_SET, **(watcher.variables if watcher else {})},
                start_new_session=True,  # or it gets a terminal's Ctrl-C too, and a second interrupt abandons its work
            )
        except FileNotFoundError:
            raise SpurError("there is no `pulumi` on the PATH. Install the Pulumi CLI.") from None
        except OSError as error:
            raise SpurError(f"the Pulumi CLI cannot be used: {error}") from None

    def _wait(self, process: "subprocess.Popen[bytes]", watcher: Watcher | None) -> None:
        """Wait for the process to end. If we are asked to stop, interrupt it once."""
        is_interrupted = os.name == "nt"  # there the console does it
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
            if watcher:
                watcher.poll()
            if self._stop.signal and not is_interrupted and (watcher is None or watcher.may_interrupt):
                is_interrupted = True
                process.send_signal(signal.SIGINT)
                if watcher:
                    self._write("stopping, once the call in hand has ended.")


def _read(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
