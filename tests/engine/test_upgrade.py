"""Release 0.2, which is taken from the repository's history, beside today's code. tests/formats has what 0.1 stored."""

import os
import subprocess
from pathlib import Path

from pulumi_spur_provider.kubernetes import record
from support import kube
from support.engine import wiped

RELEASE_0_2 = "7320c37"
PLATFORM = """
    cluster = spur.ScopedK0sCluster("platform", nodes="s[1-2]", node_names={{"far": "far.example"}})
    spur.NodePool("p", cluster=cluster, nodes="{}", opts=pulumi.ResourceOptions(protect=True))
"""
TEAM = 'spur.NodePool("team", cluster=spur.ScopedK0sCluster.get("shared"), nodes="far")'


def on_release_0_2(stack, directory):
    """Return the stack's variables, changed so that its program and its providers run that release."""
    if not directory.exists():
        directory.mkdir()
        command = ["git", "archive", RELEASE_0_2, "sdk", "providers"]
        archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
        subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    paths = [str(directory / "sdk"), str(directory / "providers"), stack.environment["PYTHONPATH"]]
    return stack.environment | {"PYTHONPATH": os.pathsep.join(paths)}


def test_a_stack_is_upgraded_and_then_shares_its_cluster_with_one_that_is_not(running, engine, tmp_path):
    site = running({"nodes": {"s[1-2],w[1-2]": {}, "far": {"hostname": "far.example"}}})
    platform = engine(site).program(PLATFORM.format("w[1-2]"))
    today, platform.environment = platform.environment, on_release_0_2(platform, tmp_path / "release")
    platform.up()

    platform.environment = today
    assert "[removal-takes-another-update]" in platform.program(PLATFORM.format("w1")).up()
    assert wiped(site) == set()
    ours = record.read(site.kubernetes.api).details.holders

    team = engine(site, stack="team").program(TEAM)
    team.environment = on_release_0_2(team, tmp_path / "release")
    team.up()
    shared = record.read(site.kubernetes.api)
    assert shared.spec_of(shared.pools["far"]).nodes == {"far"}
    for token, details in ours.items():  # 0.2 adds its own fields, and carries along those that it does not know
        assert shared.details.holders[token].model_dump().items() >= details.model_dump().items()

    platform.up()
    assert wiped(site) == {"w2"}
    team.destroy()
    assert wiped(site) == {"w2", "far"}
    assert kube.owners(site).keys() == {"s1", "s2", "w1"}
