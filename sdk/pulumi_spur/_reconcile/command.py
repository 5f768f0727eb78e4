"""The Pulumi CLI, run so that it can be stopped cleanly. The Automation API has no way to interrupt one."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO

from pulumi import automation
from pulumi.automation.errors import create_command_error

from pulumi_spur_provider.engine import checked
from pulumi_spur_provider.errors import SpurError

from .stopping import POLL_SECONDS, Stop

# Each would make Pulumi or the providers do something other than what was asked.
_WITHHELD = (
    "SPUR_SNAPSHOT",
    "SPUR_ALLOW_WIPE",
    "PULUMI_OPTION_",
    "PULUMI_CONTINUE_ON_ERROR",
    "PULUMI_ENABLE_STREAMING_JSON_PREVIEW",
)
# The Automation API cannot ask for these. A project's own options may turn the refresh on.
_FLAGS = {"preview": ["--show-sames", "--refresh=false"], "up": ["--refresh=false"]}


class Locked(Exception):
    """Another update has the stack."""


class Failed(SpurError):
    """Its message is never the command's standard output, which may be a state."""

    def __init__(self, result: automation.CommandResult) -> None:
        super().__init__(result.stderr.strip().removeprefix("error: ") or f"pulumi ended with status {result.code}.")
        self.stdout = result.stdout


class Command(automation.PulumiCommand):
    def __init__(self, stop: Stop, write: Callable[[str], None]) -> None:
        try:
            super().__init__()
        except FileNotFoundError:
            raise SpurError("there is no `pulumi` on the PATH. Install the Pulumi CLI.") from None
        except (OSError, subprocess.CalledProcessError, automation.InvalidVersionError) as error:
            raise SpurError(f"the Pulumi CLI cannot be used: {error}") from None
        self._stop, self._write = stop, write
        self.engine_is_running = False
        """Before and after, an interrupt kills an update outright, and its lock stays."""

    def run(
        self, args: list[str], cwd: str, additional_env: Mapping[str, str], on_output: object = None, *_: object
    ) -> automation.CommandResult:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
        # With files for pipes, an update still ends in order if this process is killed.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            process = subprocess.Popen(
                [self.command, "--non-interactive", "--color=never", *args, *_FLAGS.get(args[0], ())],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                env=inherited | dict(additional_env) | {"PULUMI_AUTOMATION_API": "true", checked.UNATTENDED: "1"},
                start_new_session=True,  # or it gets a terminal's Ctrl-C too, and a second interrupt abandons its work
            )
            self._wait(process, takes_lock=args[0] == "up")
            result = automation.CommandResult(_text(stdout), _text(stderr), process.returncode)
        if process.returncode:
            self._stop.raise_if_asked()
            is_locked = isinstance(create_command_error(result), automation.ConcurrentUpdateError)
            raise Locked if is_locked else Failed(result)
        return result

    def _wait(self, process: "subprocess.Popen[bytes]", *, takes_lock: bool) -> None:
        interrupted = os.name == "nt"  # there the console has done it
        while process.poll() is None:
            if self._stop.signal and not interrupted and (self.engine_is_running or not takes_lock):
                interrupted = True
                process.send_signal(signal.SIGINT)
                if takes_lock:
                    self._write("stopping, once the call in hand has ended.")
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
