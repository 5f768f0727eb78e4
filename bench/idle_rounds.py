"""A round of `reconcile` that has nothing to do, beside a preview of the same stack."""

import json
import subprocess
from collections.abc import Iterator
from functools import partial

from pulumi_spur_sandbox.project import Project

from . import crowd
from .stacks import new_project, still_site, up
from .timing import Row, medians, shown

_FLEET = {"nodes": {"svc[1-3]": {}, "gpu[001-300]": {"cpus": 128, "gpus": 8, "labels": {"class": "gpu"}}}}
_PROGRAM = """
import pulumi_spur as spur
cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-3]")
spur.NodePool("p", cluster=cluster, selector={{"class": "gpu"}}, size={size}, autoscale={{"max": 300}}, repair=True)
"""
_MEMBERS = [f"gpu{number:03}" for number in range(1, 251)]


def idle_round(rounds: int = 9) -> Iterator[Row]:
    with still_site(_FLEET) as (site, root):
        assert site.kubernetes
        project = new_project(site, root, "ours", _PROGRAM.format(size=250))
        up(site, project)
        crowd.keep_ready(site.kubernetes.api)
        yield _compare("A round with nothing to do, on a pool of 250 with no pods", project, rounds)

        crowd.run(site.kubernetes.api, _MEMBERS, pods=10_000)
        # Only its pods now keep the pool at 250, so a round must find that no node is empty.
        up(site, new_project(site, root, "ours", _PROGRAM.format(size=1)))
        crowd.keep_ready(site.kubernetes.api)
        yield _compare("The same, with 10,000 pods", project, rounds)
        assert set(_MEMBERS) <= set(site.operator.members())


def _compare(work: str, project: Project, rounds: int) -> Row:
    before = _updates(project)
    ours, preview = medians(partial(_reconcile, project), partial(project.run, "preview"), rounds=rounds)
    updates = _updates(project) - before
    return work, shown(ours), f"`pulumi preview`: {shown(preview)}", f"{ours / preview:.2f} x, and {updates} updates"


def _reconcile(project: Project) -> None:
    """Run the whole command, as cron does."""
    command = ["pulumi-spur", "reconcile"]
    log = subprocess.check_output(command, cwd=project.directory, env=project.environment, text=True)
    assert log.endswith("nothing is due.\n"), log
    assert "warning" not in log, log


def _updates(project: Project) -> int:
    return len(json.loads(project.run("stack", "history", "--json", "--page-size", "1000").output))
