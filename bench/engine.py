"""What only the real Pulumi CLI can show."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

from . import crowd
from .stacks import POOLS_AND_A_PINNING, PROVIDER, UP, new_project, peak_megabytes, still_site, up
from .timing import Row, medians, shown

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


def preview() -> Iterator[Row]:
    with still_site() as (site, root):
        ours = new_project(site, root, "ours", POOLS_AND_A_PINNING.format(pools=4, size=50))
        nothing = new_project(site, root, "nothing", _NOTHING)
        for when in ("first", "with all of it running"):
            ours_takes, nothing_takes = medians(lambda: ours.run("preview"), lambda: nothing.run("preview"), rounds=15)
            beside = f"6 dynamic resources that do nothing: {shown(nothing_takes)}"
            work = f"`pulumi preview` of 10,000 nodes, {when}"
            yield work, shown(ours_takes), beside, f"{ours_takes / nothing_takes:.2f} x"
            yield "Its provider's peak memory", f"{peak_megabytes(ours, PROVIDER):.0f} MB", "", ""
            up(site, ours)
            nothing.run(*UP)


def with_pods() -> Iterator[Row]:
    fleet = {"nodes": {"svc[1-3]": {}, "gpu[001-250]": {"cpus": 128, "gpus": 8, "labels": {"class": "gpu"}}}}
    program = """
import pulumi_spur as spur
cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-3]")
spur.NodePool("p", cluster=cluster, selector={{"class": "gpu"}}, size={})
"""
    with still_site(fleet) as crowded, still_site(fleet) as empty:
        projects = []
        for site, root in (crowded, empty):
            assert site.kubernetes
            up(site, new_project(site, root, "ours", program.format(250)))
            projects.append(new_project(site, root, "ours", program.format(225)))
            crowd.keep_ready(site.kubernetes.api)
        assert crowded[0].kubernetes
        crowd.run(crowded[0].kubernetes.api, [f"gpu{number:03}" for number in range(1, 251)], pods=10_000)
        assert "they fit elsewhere" in projects[0].run("preview").output
        ours, bare = medians(*(partial(project.run, "preview") for project in projects), rounds=7)
        work = "Previewing a scale-in of 25 of 250 nodes, with 10,000 pods"
        yield work, shown(ours), f"with no pods: {shown(bare)}", f"{ours / bare:.2f} x"


def returning() -> Iterator[Row]:
    with still_site() as (site, root):
        up(site, new_project(site, root, "ours", POOLS_AND_A_PINNING.format(pools=1, size=3)))
        delays = []
        for size in range(4, 9):
            process = new_project(site, root, "ours", POOLS_AND_A_PINNING.format(pools=1, size=size)).start(*UP)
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
        )


def importing() -> Iterator[Row]:
    ours, theirs = medians(
        lambda: subprocess.check_call([sys.executable, "-c", "import pulumi, pulumi_spur"]),
        lambda: subprocess.check_call([sys.executable, "-c", "import pulumi"]),
        rounds=15,
    )
    yield (
        "`import pulumi_spur`",
        shown(ours),
        f"`import pulumi`: {shown(theirs)}",
        f"{ours / theirs:.2f} x",
    )
