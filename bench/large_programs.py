"""Previews of programs with many calls, pods or replicas, beside small ones."""

import json
from collections.abc import Iterator
from functools import partial

from pulumi_spur_sandbox.project import Project

from . import crowd
from .stacks import PROGRAM, new_project, peak_megabytes, still_site, up
from .timing import Row, medians, shown

_FLEET = {
    "nodes": {"svc[1-2]": {}}
    | {
        hosts: {"cpus": 128, "gpus": 8, "labels": {"zone": zone, "class": "gpu"}}
        for zone, hosts in zip("abc", ("gpu[001-170]", "gpu[171-340]", "gpu[341-510]"), strict=True)
    }
}
_POOL = """
import json, pathlib, pulumi, pulumi_spur as spur
cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")
pool = spur.NodePool("p", cluster=cluster, selector="class=gpu", size={size}, taints="lent:NoSchedule")
"""
_PINNING = 'pinning = spur.ZonePinning("cache", pool=pool, zones="a,b,c", shards={shards}, replicas_per_shard=1)\n'
_PLACEMENT = """
needs = lambda n: {{"node_type": "p", "cpu": f"{{500 + n % 7 * 100}}m", "memory": f"{{1 + n % 5}}Gi"}}
services = {{f"s{{n}}": needs(n) | {{"replicas": {replicas}}} for n in range({services})}}
placement = spur.Placement("services", pools=[pool], services=services)
"""
_CALLS = {
    "a pool of 240": "pool.scheduling()",
    "a pinning of 10,000 pods": "pinning.scheduling(n, 1)",
    "a placement of 10,000 replicas": 'placement.scheduling(f"s{n % 100}", n // 100)',
}


def scheduling_calls() -> Iterator[Row]:
    """Both programs have the same resources and export the same values. The plain one reads them from a file."""
    resources = _POOL.format(size=240)
    additions = ("", _PINNING.format(shards=5000), _PLACEMENT.format(services=100, replicas=100))
    with still_site(_FLEET) as (site, root):
        assert site.kubernetes
        for (subject, call), addition in zip(_CALLS.items(), additions, strict=True):
            calling = f'{resources}{addition}pulumi.export("pods", [{call} for n in range(1000)])'
            plain = f'{resources}{addition}pulumi.export("pods", json.loads(pathlib.Path("pods.json").read_text()))'
            project = new_project(site, root, "ours", calling)
            up(site, project)
            crowd.keep_ready(site.kubernetes.api)
            (project.directory / "pods.json").write_text(json.dumps(project.outputs()["pods"]))
            ours, theirs = medians(
                *(partial(_preview, project, each, "--expect-no-changes") for each in (calling, plain))
            )
            work = f"Previewing 1,000 `scheduling()` calls on {subject}"
            yield work, shown(ours), f"1,000 plain outputs: {shown(theirs)}", f"{ours / theirs:.2f} x"
            ours, theirs = (peak_megabytes(_with_program(project, each), PROGRAM) for each in (calling, plain))
            yield "Its program's peak memory", f"{ours:.0f} MB", f"{theirs:.0f} MB", f"{ours / theirs:.2f} x"


def workloads() -> Iterator[Row]:
    yield from _large_beside_small(
        "10,000 pinned pods", _PINNING.format(shards=5000), "6 pods", _PINNING.format(shards=3), nodes=6
    )
    large, small = _PLACEMENT.format(services=100, replicas=500), _PLACEMENT.format(services=2, replicas=3)
    yield from _large_beside_small("50,000 replicas", large, "6 replicas", small, nodes=500)


def _large_beside_small(many: str, large: str, few: str, small: str, nodes: int) -> Iterator[Row]:
    """Each has a site of its own, with the same pool running."""
    pool = _POOL.format(size=nodes)
    with still_site(_FLEET, pod_cidr="10.40.0.0/14") as one, still_site(_FLEET, pod_cidr="10.40.0.0/14") as other:
        stacks = [(site, new_project(site, root, "ours", pool)) for site, root in (one, other)]
        for when, flags in (("first", ()), ("once applied", ("--expect-no-changes",))):
            for site, project in stacks:
                assert site.kubernetes
                up(site, project)
                crowd.keep_ready(site.kubernetes.api)
            (_, of_many), (_, of_few) = stacks
            ours, theirs = medians(
                partial(_preview, of_many, pool + large, *flags), partial(_preview, of_few, pool + small, *flags)
            )
            yield f"Previewing {many}, {when}", shown(ours), f"{few}: {shown(theirs)}", f"{ours / theirs:.2f} x"


def _with_program(project: Project, program: str) -> Project:
    (project.directory / "__main__.py").write_text(program)
    return project


def _preview(project: Project, program: str, *flags: str) -> None:
    _with_program(project, program).run("preview", *flags)
