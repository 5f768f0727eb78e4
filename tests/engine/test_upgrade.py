"""Stacks of earlier releases, which are taken from the repository's history, beside today's code."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from pulumi_spur_provider.kubernetes import record
from support import kube
from support.engine import wiped

FIRST_RELEASE, SECOND_RELEASE = "8216c9e", "7320c37"
PLATFORM = """
    import pulumi_kubernetes as k8s
    cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")
    general = spur.NodePool("general", cluster=cluster, nodes="{general}", taints="general:NoSchedule")
    other = spur.NodePool("other", cluster=cluster, nodes="{other}")
    services = spur.Placement("services", pools=[general], services={{"api": {{"node_type": "general"}}}})
    cache = spur.ZonePinning("cache", pool=general, zones="a", shards=1, replicas_per_shard=1)
    pod = {{"containers": [{{"name": "main", "image": "app"}}]}}
    spur.PinnedStatefulSets("cache", pinning=cache, namespace="default", template={{"spec": pod}})
    labels = {{"app": "api"}}
    template = {{"metadata": {{"labels": labels}}, "spec": pod | services.scheduling("api", 0)}}
    k8s.apps.v1.Deployment(
        "api",
        metadata={{"name": "api", "namespace": "default"}},
        spec={{"selector": {{"match_labels": labels}}, "template": template}},
        opts=pulumi.ResourceOptions(provider=cluster.kubernetes_provider),
    )
"""


@pytest.fixture
def first_release(tmp_path):
    return release(FIRST_RELEASE, tmp_path)


def release(commit, tmp_path):
    """The variables under which a program, and its providers, run that code."""
    (directory := tmp_path / commit).mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "sdk", "providers"], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    return {"PYTHONPATH": os.pathsep.join(str(directory / part) for part in ("sdk", "providers"))}


def formats(stack):
    plans = [each["outputs"].get("__plan") for each in stack.exported()["resources"] if "Claim" in each["type"]]
    return {json.loads(plan)["format"] for plan in plans}


def test_its_stack_is_previewed_changed_and_destroyed(running, engine, control_plane, first_release):
    site = running(kubernetes=control_plane)
    stack = engine(site).program(PLATFORM.format(general="cpu[01-02]", other="cpu03"))
    today = dict(stack.environment)
    stack.environment |= first_release
    stack.up()
    assert formats(stack) == {1}
    pods = {pod["metadata"]["uid"] for pod in control_plane.api.list(kube.PODS)}

    stack.environment = today
    assert stack.steps() == {f"{name}-removal": "create" for name in ("platform", "general", "other")}
    assert "[drift]" not in stack.up()
    stack.program(PLATFORM.format(general="cpu01,cpu05", other="cpu[02-03]"))
    assert set(stack.steps("--save-plan", "plan.json").values()) == {"update"}
    stack.up("--plan", "plan.json")
    assert (kube.labels(site, "cpu02")["pulumi-spur/pool"], wiped(site)) == ("other", set())
    assert {pod["metadata"]["uid"] for pod in control_plane.api.list(kube.PODS)} == pods
    assert len(pods) == 3
    stack.destroy()
    assert site.operator.roles() == {}


def test_a_stack_on_each_release_share_a_cluster(running, engine, first_release):
    site = running({"nodes": {"svc[1-2],w[1-4]": {}, "far": {"hostname": "far.example"}}})
    pool = 'spur.NodePool("{}", cluster=cluster, nodes="{}", removal={{"max_nodes": 1}})'
    cluster = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]", node_names={"far": "far.example"})'
    new = engine(site).program(cluster, pool.format("new", "far,w1"))
    new.up()
    written = record.read_with_node_names(site.kubernetes.api)

    old = engine(site, stack="team").program('cluster = spur.ScopedK0sCluster.get("shared")', pool.format("old", "w2"))
    old.environment |= first_release
    old.up()
    after = record.read_with_node_names(site.kubernetes.api)
    assert (formats(old), after[0].details, after[1]) == ({1}, written[0].details, written[1])

    new.program(cluster, pool.format("new", "far,w3")).up()
    old.settled()
    assert 'holds pool "old"' in new.fails("destroy")
    old.destroy()
    assert wiped(site) == {"w1", "w2"}
    assert kube.owners(site).keys() == {"svc1", "svc2", "far", "w3"}


def test_the_first_update_of_a_stack_of_the_second_release_wipes_nothing(running, engine, tmp_path):
    site = running({"nodes": {"s[1-2],w[1-2]": {}}})
    program = """
        cluster = spur.ScopedK0sCluster("platform", nodes="s[1-2]")
        spur.NodePool("p", cluster=cluster, nodes="{}", opts=pulumi.ResourceOptions(protect=True))
    """
    stack = engine(site).program(program.format("w[1-2]"))
    today = dict(stack.environment)
    stack.environment |= release(SECOND_RELEASE, tmp_path)
    stack.up()

    stack.environment = today
    assert "[removal-takes-another-update]" in stack.program(program.format("w1")).up()
    assert wiped(site) == set()
    stack.up()
    assert wiped(site) == {"w2"}
