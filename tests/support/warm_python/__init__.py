"""A `python` for Pulumi to start, which has done its imports already.

Each engine run starts a program and a provider, and most of their CPU time goes to imports. So `server.py` imports
everything once, and forks for each of them. Pulumi starts `client.py` in their place, which hands over its arguments,
variables and output, passes signals on, and ends with the fork's status.

A fork differs from a new process in five ways. It is not in the engine's session, it shares its hash seed with other
forks, it cannot show a fault in the order of imports, a program writes no bytecode, and a provider ends without freeing
its modules. A test of such things asks for `engine(site, cold=True)`.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from pulumi_spur_sandbox.host.processes import Process

_HERE = Path(__file__).parent
_PIP_LIST = [sys.executable, "-m", "pip", "list", "-v", "--format", "json"]


@contextmanager
def launchers():
    """Yield two values for PULUMI_PYTHON_CMD: "warm" forks the server, and "cold" starts a new Python."""
    with tempfile.TemporaryDirectory(prefix="warm-python-") as name:  # a short path, as a socket needs
        directory = Path(name)
        socket, packages = directory / "socket", directory / "packages.json"
        server = Process([sys.executable, "-u", _HERE / "server.py", socket], directory / "server.log", os.environ)
        try:
            packages.write_bytes(subprocess.check_output(_PIP_LIST))
            server.wait_until(socket.exists)
            yield {
                "warm": _script(directory / "warm", packages, [sys.executable, "-IS", _HERE / "client.py", socket]),
                "cold": _script(directory / "cold", packages, [sys.executable]),
            }
        finally:
            server.kill()


def _script(path, packages, command):
    """Write a script that runs `command`, but replays `pip list`: each run asks for that, and it takes a second."""
    path.write_text(
        "#!/bin/sh\n"
        'case "$*" in\n'
        f'  "-m pip list "*) exec cat {shlex.quote(str(packages))} ;;\n'
        f'  --version) exec {shlex.quote(sys.executable)} "$@" ;;\n'
        "esac\n"
        f'exec {shlex.join(map(str, command))} "$@"\n'
    )
    path.chmod(0o755)
    return str(path)
