"""Child processes that cannot outlive this one, and loopback ports for them to listen on."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pulumi_spur_provider.errors import SpurError

LOOPBACK = "127.0.0.1"

# The shell leaves a watcher on a pipe from us, and becomes the program. However we end, SIGKILL included, the pipe
# closes and the watcher kills the process group. PR_SET_PDEATHSIG would spare grandchildren, and fires when the
# starting thread ends.
_KILL_WITH_PARENT = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -9 0) & exec "$@" 3<&-'


class Process:
    """A running program, with its output in a log file."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        environment: Mapping[str, str] | None = None,
        directory: Path | None = None,
    ) -> None:
        self._name = Path(command[0]).name
        self._log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", _KILL_WITH_PARENT, self._name, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=directory or log.parent,
                env=environment,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    def wait_until(self, ready: Callable[[], object], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if self._child.poll() is not None:
                raise self._failure(f"ended with status {self._child.returncode} before it was ready")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {seconds:g} s")
            time.sleep(0.05)

    def finish(self, seconds: float | None = None) -> str:
        """Wait for the program to succeed, and return its output."""
        try:
            if status := self._child.wait(seconds):
                raise self._failure(f"failed with status {status}")
        except subprocess.TimeoutExpired:
            raise self._failure(f"did not finish in {seconds:g} s") from None
        finally:
            self.kill()
        return self._output()

    def follow(self, show: Callable[[str], object]) -> int:
        """Hand over the output as it comes, and return the exit status."""
        try:
            with self._log.open(errors="replace") as log:
                while True:
                    status = self._child.poll()
                    if text := log.read():
                        show(text)
                    if status is not None:
                        return status
                    time.sleep(0.02)
        finally:
            self.kill()

    def kill(self) -> None:
        """Send SIGKILL. Nothing here has state worth saving, and kube-apiserver takes seconds to act on SIGTERM."""
        assert self._child.stdin
        if not self._child.stdin.closed:
            # Pulumi's plugins lead process groups of their own, but stay in the session.
            for pid in [self._child.pid, *_process_ids()]:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    if pid == self._child.pid or os.getsid(pid) == self._child.pid:
                        os.killpg(pid if pid == self._child.pid else os.getpgid(pid), signal.SIGKILL)
            self._child.stdin.close()
            self._child.wait()

    def _output(self) -> str:
        return self._log.read_text(errors="replace")

    def _failure(self, what: str) -> SpurError:
        last_lines = "\n".join(line[:300] for line in self._output().splitlines()[-10:])
        return SpurError(f"{self._name} {what}. Its last output:\n{last_lines}")


def _process_ids() -> Iterator[int]:
    if sys.platform == "linux":
        listed = [entry.name for entry in Path("/proc").iterdir()]
    else:
        listed = subprocess.run(["ps", "-A", "-o", "pid="], capture_output=True, text=True, check=False).stdout.split()
    yield from (int(name) for name in listed if name.isdigit())


def reserve_port(stack: contextlib.ExitStack) -> int:
    """Return a loopback port that nobody else gets until `stack` closes, even while its server is stopped.

    On Linux a server may listen on a port that another socket has only bound, if both set SO_REUSEADDR.
    """
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    port: int = holder.getsockname()[1]
    if sys.platform != "linux":
        holder.close()
    return port


def write_private(path: Path, text: str) -> Path:
    """Write a file that only its owner can read."""
    path.touch(mode=0o600)
    path.write_text(text, encoding="utf-8")
    return path
