"""Noticing that a project's files have changed during a round, as under a `git pull`."""

import os
from pathlib import Path

Checkout = dict[Path, bytes]


def read(directory: Path) -> Checkout:
    """Return the contents of the project's Python files and Pulumi settings, less hidden directories and venvs."""
    found = {}
    for parent, directories, names in os.walk(directory):
        directories[:] = [name for name in directories if not _is_foreign(Path(parent, name))]
        for path in (Path(parent, name) for name in names):
            if (path.suffix == ".py" or path.match("Pulumi*.y*ml")) and path.is_file():
                found[path] = path.read_bytes()
    return found


def _is_foreign(directory: Path) -> bool:
    return directory.name.startswith(".") or (directory / "pyvenv.cfg").exists()
