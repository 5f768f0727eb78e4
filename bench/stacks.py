"""Stacks that the real Pulumi CLI runs against a sandbox."""

import compileall
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pulumi_spur
import pulumi_spur_provider
from pulumi_spur_provider.kubernetes.api import Json
from pulumi_spur_sandbox.host.clock import Repeater
from pulumi_spur_sandbox.kubernetes.control_plane import LocalKubernetes
from pulumi_spur_sandbox.project import Project
from pulumi_spur_sandbox.sandbox import Sandbox

UP = ("up", "--yes", "--skip-preview")
PROVIDER, PROGRAM = b"pulumi.dynamic", b"pulumi-language-python-exec"  # in the command lines of those processes

TEN_THOUSAND_NODES = {
    "partitions": {"gpu": {"nodes": "ALL"}},
    "nodes": {
        hosts: {"cpus": 128, "gpus": 8, "labels": {"zone": zone, "class": "gpu"}}
        for zone, hosts in zip("abc", ("gpu[00001-03333]", "gpu[03334-06666]", "gpu[06667-10000]"), strict=True)
    },
}
POOLS_AND_A_PINNING = """
import pulumi_spur as spur
cluster = spur.ScopedK0sCluster("platform", nodes="gpu[00001,03334,06667]", control_plane_replicas=3)
pools = [spur.NodePool(f"p{{n}}", cluster=cluster, partition="gpu", size={size}) for n in range({pools})]
spur.ZonePinning("cache", pool=pools[0], zones=["a", "b", "c"], shards=3, replicas_per_shard=1)
"""


@contextmanager
def still_site(fleet: Json = TEN_THOUSAND_NODES, **options: Any) -> Iterator[tuple[Sandbox, Path]]:
    """Its time stands still unless it is made to pass, so that it takes no processor from what is measured."""
    for package in (pulumi_spur, pulumi_spur_provider):  # as pip does on installing, and did for Pulumi's
        compileall.compile_dir(package.__path__[0], quiet=1)
    with (
        LocalKubernetes(workloads=False) as kubernetes,
        Sandbox(fleet, speed=None, kubernetes=kubernetes, **options) as site,
        tempfile.TemporaryDirectory() as directory,
    ):
        yield site, Path(directory)


def new_project(site: Sandbox, root: Path, name: str, program: str) -> Project:
    """One of the same name keeps its stack."""
    (root / name).mkdir(exist_ok=True)
    (root / name / "Pulumi.yaml").write_text(f"name: {name}\nruntime: python\n")
    (root / name / "__main__.py").write_text(program)
    return Project(root / name, root / "pulumi", site.environment)


def up(site: Sandbox, project: Project) -> None:
    ticking = Repeater(site.tick, 1)
    try:
        project.run(*UP)
    finally:
        ticking.stop()


def peak_megabytes(project: Project, command: bytes) -> float:
    """Of the process of a preview that has `command` in its command line. Linux only."""
    peaks = [0]

    def look() -> None:
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if command in (process / "cmdline").read_bytes() and (process / "cwd").samefile(project.directory):
                    peaks.extend(map(int, re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())))
            except OSError:
                continue

    looking = Repeater(look, 0.02)
    try:
        project.run("preview")
    finally:
        looking.stop()
    return max(peaks) * 1024 / 1e6
