"""The cache of installed tools."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from pulumi_spur_provider.errors import SpurError

Progress = Callable[[str], None]

_FINISHED = ".finished"


def root() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("PULUMI_SPUR_CACHE") or caches / "pulumi-spur").expanduser().absolute()


def on_path(name: str, directory: Path | None = None) -> Path | None:
    """Where a program on PATH, or in `directory`, really is."""
    found = shutil.which(name, path=directory)
    return Path(found).resolve() if found else None


def entry(name: str, fill: Callable[[Path], None], progress: Progress = lambda _: None) -> Path:
    """Return a directory of the cache.

    Unless some run has finished it, `fill` gets it empty, while other runs wait.
    """
    directory = root() / name
    if (directory / _FINISHED).exists():
        return directory
    try:
        root().mkdir(parents=True, exist_ok=True)
        with (root() / f"{name}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress(f"Waiting for another run to install {name}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not (directory / _FINISHED).exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                fill(directory)
                (directory / _FINISHED).touch()
    except OSError as error:
        raise SpurError(f"cannot install into {directory}: {error}. PULUMI_SPUR_CACHE names another place.") from None
    return directory


def gather(programs: Mapping[str, Path]) -> Path:
    """Return a directory of links to these programs.

    It is named after them, so none changes under a run that uses it.
    """
    targets = sorted((name, str(path.resolve())) for name, path in programs.items())

    def link(directory: Path) -> None:
        for name, target in targets:
            (directory / name).symlink_to(target)

    return entry(f"bin-{hashlib.sha256(repr(targets).encode()).hexdigest()[:12]}", link)
