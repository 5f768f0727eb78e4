"""Building programs from published Go modules."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pulumi_spur_provider.errors import SpurError

from ..host.processes import Process
from . import cache, conda
from .cache import Progress

_VERSION = (1, 26, 6)
# Go fetches a newer patch release of itself where a module asks for one, and conda-forge may lag by a few.
_ENVIRONMENT = {"CGO_ENABLED": "0", "GOFLAGS": "-mod=mod -buildvcs=false", "GOWORK": "off", "GOTOOLCHAIN": "auto"}


@dataclass(frozen=True)
class Module:
    """A scratch module that does nothing but require others."""

    go: Path
    directory: Path

    def build(self, package: str, output: Path, *, tags: str = "", link_flags: str = "") -> None:
        link_flags = f"-w -s {link_flags}".strip()
        self.run("build", "-trimpath", f"-tags={tags}", f"-ldflags={link_flags}", "-o", str(output), package)

    def copy_script(self, module: str, path: str, destination: Path) -> None:
        source = Path(self.run("list", "-m", "-f", "{{.Dir}}", module).splitlines()[-1], path)
        (destination / source.name).write_bytes(source.read_bytes())
        (destination / source.name).chmod(0o755)

    def run(self, *arguments: str) -> str:
        environment = {name: value for name, value in os.environ.items() if name != "GOROOT"} | _ENVIRONMENT
        return Process([self.go, *arguments], self.directory / "go.log", environment).finish()


@contextmanager
def module(requirements: Mapping[str, str], progress: Progress) -> Iterator[Module]:
    with tempfile.TemporaryDirectory(prefix="spur-build-") as name:
        directory = Path(name)
        go = _find_go(directory, progress)
        lines = ["module local.build/program", f"go {'.'.join(map(str, _VERSION))}"]
        lines += [f"require {required} {version}" for required, version in requirements.items()]
        (directory / "go.mod").write_text("\n".join(lines) + "\n")
        yield Module(go, directory)


def _find_go(scratch: Path, progress: Progress) -> Path:
    def install(directory: Path) -> None:
        progress("Installing Go from conda-forge")
        conda.install([f"go-nocgo >={_VERSION[0]}.{_VERSION[1]}"], directory)

    found = shutil.which("go")
    if found and _version(Module(Path(found).absolute(), scratch)) >= _VERSION:
        return Path(found).absolute()
    return cache.entry(f"go-{_VERSION[0]}.{_VERSION[1]}", install, progress) / "bin" / "go"


def _version(scratch: Module) -> tuple[int, ...]:
    try:
        match = re.search(r"go(\d+(?:\.\d+)+)", scratch.run("version"))
    except SpurError:
        return ()
    return tuple(map(int, match[1].split("."))) if match else ()
