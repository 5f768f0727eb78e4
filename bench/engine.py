"""What only the real Pulumi CLI can show."""

import compileall
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pulumi_spur
import pulumi_spur_provider
from pulumi_spur_provider.kubernetes.api import Json
from pulumi_spur_provider.kubernetes.kubeconfig import Kubeconfig
from pulumi_spur_sandbox.host.clock import Repeater
from pulumi_spur_sandbox.kubernetes.control_plane import LocalKubernetes
from pulumi_spur_sandbox.project import Project
from pulumi_spur_sandbox.sandbox import Sandbox

from . import crowd
from .timing import Row, medians, shown

_FLEET = {
    "partitions": {"gpu": {"nodes": "ALL"}},
    "nodes": {
        hosts: {"cpus": 128, "gpus": 8, "labels": {"zone": zone, "class": "gpu"}}
        for zone, hosts in zip("abc", ("gpu[00001-03333]", "gpu[03334-06666]", "gpu[06667-10000]"), strict=True)
    },
}
_PROGRAM = """
import pulumi_spur as spur
cluster = spur.ScopedK0sCluster("platform", nodes="gpu[00001,03334,06667]", control_plane_replicas=3)
pools = [spur.NodePool(f"p{{n}}", cluster=cluster, partition="gpu", size={size}) for n in range({pools})]
spur.ZonePinning("cache", pool=pools[0], zones=["a", "b", "c"], shards=3, replicas_per_shard=1)
"""
_NOTHING = """
from pulumi import dynamic
class Nothing(dynamic.ResourceProvider):
    def create(self, props):
        return dynamic.CreateResult("id", props)
class Idle(dynamic.Resource):
    pass
for number in range(6):
    Idle(Nothing(), f"r{number}", {})
"""
_UP = ("up", "--yes", "--skip-preview")


@contextmanager
def _site(fleet: Json = _FLEET) -> Iterator[tuple[Sandbox, Path]]:
    """Its time stands still unless it is made to pass, so that it takes no processor from what is measured."""
    with (
        LocalKubernetes(workloads=False) as kubernetes,
        Sandbox(fleet, speed=None, kubernetes=kubernetes) as site,
        tempfile.TemporaryDirectory() as directory,
    ):
        yield site, Path(directory)


def _project(site: Sandbox, root: Path, name: str, program: str) -> Project:
    (root / name).mkdir(exist_ok=True)
    (root / name / "Pulumi.yaml").write_text(f"name: {name}\nruntime: python\n")
    (root / name / "__main__.py").write_text(program)
    return Project(root / name, root / "pulumi", site.environment)


def _up(site: Sandbox, project: Project) -> None:
    ticking = Repeater(site.tick, 1)
    try:
        project.run(*_UP)
    finally:
        ticking.stop()


def preview() -> Iterator[Row]:
    for package in (pulumi_spur, pulumi_spur_provider):  # as pip does on installing, and did for Pulumi's
        compileall.compile_dir(package.__path__[0], quiet=1)
    with _site() as (site, root):
        ours = _project(site, root, "ours", _PROGRAM.format(pools=4, size=50))
        nothing = _project(site, root, "nothing", _NOTHING)
        for when in ("first", "with all of it running"):
            ours_takes, nothing_takes = medians(lambda: ours.run("preview"), lambda: nothing.run("preview"), rounds=15)
            beside = f"6 dynamic resources that do nothing: {shown(nothing_takes)}"
            work = f"`pulumi preview` of 10,000 nodes, {when}"
            yield work, shown(ours_takes), beside, f"{ours_takes / nothing_takes:.2f} x", "1.5 x at most"
            yield "Its provider's peak memory", f"{_provider_megabytes(ours):.0f} MB", "", "", "250 MB at most"
            _up(site, ours)
            nothing.run(*_UP)


def with_pods() -> Iterator[Row]:
    fleet = {"nodes": {"svc[1-3]": {}, "gpu[001-250]": {"cpus": 128, "gpus": 8, "labels": {"class": "gpu"}}}}
    program = """
import pulumi_spur as spur
cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-3]")
spur.NodePool("p", cluster=cluster, selector={{"class": "gpu"}}, size={})
"""
    with _site(fleet) as crowded, _site(fleet) as empty:
        projects = []
        for site, root in (crowded, empty):
            assert site.kubernetes
            _up(site, _project(site, root, "ours", program.format(250)))
            projects.append(_project(site, root, "ours", program.format(225)))
            crowd.keep_ready(site.kubernetes.api)
        assert crowded[0].kubernetes
        crowd.run(crowded[0].kubernetes.api, [f"gpu{number:03}" for number in range(1, 251)], pods=10_000)
        assert "they fit elsewhere" in projects[0].run("preview").output
        ours, bare = medians(*(partial(project.run, "preview") for project in projects), rounds=7)
        work = "Previewing a scale-in of 25 of 250 nodes, with 10,000 pods"
        yield work, shown(ours), f"with no pods: {shown(bare)}", f"{ours / bare:.2f} x", "1.5 x at most"


def _provider_megabytes(project: Project) -> float:
    """Linux only."""
    peaks = [0]

    def look() -> None:
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if b"pulumi.dynamic" in (process / "cmdline").read_bytes() and (process / "cwd").samefile(
                    project.directory
                ):
                    peaks.extend(map(int, re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())))
            except OSError:
                continue

    looking = Repeater(look, 0.02)
    try:
        project.run("preview")
    finally:
        looking.stop()
    return max(peaks) * 1024 / 1e6


def calls() -> Iterator[Row]:
    with _site() as (site, root):
        assert site.kubeconfig
        for pools in (1, 20):
            project = _project(site, root, "ours", _PROGRAM.format(pools=pools, size=3))
            _up(site, project)
            site.calls.clear()
            before = _reads(site.kubeconfig)
            project.run("preview")
            spur = Counter(method for method, _ in site.calls)
            made = ", ".join(f"{spur[method]} {method}" for method in ("GetNodes", "GetJobs", "ClusterStatus"))
            reads = f"{_reads(site.kubeconfig) - before} Kubernetes reads"
            yield (
                f"Calls in a preview of {pools} pool{'s' * (pools > 1)}",
                f"{made}; {reads}",
                "",
                "",
                "1 each; none per node",
            )


def _reads(kubeconfig: str) -> int:
    with Kubeconfig(kubeconfig).connect(timeout=30) as http:
        lines = re.findall(r"^apiserver_request_total\{(.*)\} (\d+)$", http.get("/metrics").text, re.MULTILINE)
    ours = re.compile(r'resource="(nodes|leases|pods|configmaps|namespaces|persistentvolumes)".*verb="(GET|LIST)"')
    return sum(int(number) for labels, number in lines if ours.search(labels))


def returning() -> Iterator[Row]:
    with _site() as (site, root):
        _up(site, _project(site, root, "ours", _PROGRAM.format(pools=1, size=3)))
        delays = []
        for size in range(4, 9):
            process = _project(site, root, "ours", _PROGRAM.format(pools=1, size=size)).start(*_UP)
            process.wait_until(lambda size=size: len(site.operator.members()) == size + 3)  # type: ignore[misc]
            time.sleep(1 + size / 5)  # at another point between two of its polls each time
            site.tick()
            active = time.perf_counter()
            assert process.follow(str) == 0
            delays.append(time.perf_counter() - active)
        yield (
            "`up` returning after the last node is active",
            f"{shown(max(delays))}, the worst of 5",
            "",
            "",
            "2 s at most",
        )


def importing() -> Iterator[Row]:
    ours, theirs = medians(
        lambda: subprocess.check_call([sys.executable, "-c", "import pulumi_spur"]),
        lambda: subprocess.check_call([sys.executable, "-c", "import pulumi"]),
        rounds=15,
    )
    yield (
        "`import pulumi_spur`",
        shown(ours),
        f"`import pulumi`: {shown(theirs)}",
        f"{ours / theirs:.2f} x",
        "1.5 x at most",
    )
