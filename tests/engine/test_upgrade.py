"""Release 0.2, which is taken from the repository's history, beside today's code. tests/formats has what 0.1 stored."""

import os
import subprocess
from pathlib import Path

import pytest

from pulumi_spur_provider.kubernetes import record
from support import kube
from support.engine import wiped

RELEASE_0_2 = "7320c37"
PLATFORM = """
    cluster = spur.ScopedK0sCluster("platform", nodes="s[1-2]", node_names={{"far": "far.example"}})
    spur.NodePool("p", cluster=cluster, nodes="{}", opts=pulumi.ResourceOptions(protect=True))
"""
WORKLOADS = """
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
TEAM = 'spur.NodePool("team", cluster=spur.ScopedK0sCluster.get("shared"), nodes="far")'


@pytest.fixture(scope="module")
def release_0_2(tmp_path_factory):
    """The variables with which a stack's program and providers run that release."""
    directory = tmp_path_factory.mktemp("release")
    command = ["git", "archive", RELEASE_0_2, "sdk", "providers"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    return {"PYTHONPATH": os.pathsep.join([str(directory / "sdk"), str(directory / "providers")])}


def test_an_upgrade_restarts_no_pod_and_takes_a_saved_plan(running, engine, control_plane, release_0_2):
    site = running(kubernetes=control_plane)
    stack = engine(site).program(WORKLOADS.format(general="cpu[01-02]", other="cpu03"))
    today, stack.environment = stack.environment, stack.environment | release_0_2
    stack.up()
    pods = {pod["metadata"]["uid"] for pod in control_plane.api.list(kube.PODS)}

    stack.environment = today
    assert stack.steps() == {f"{name}-removal": "create" for name in ("platform", "general", "other")}
    assert "[drift]" not in stack.up()
    stack.program(WORKLOADS.format(general="cpu01,cpu05", other="cpu[02-03]"))
    assert set(stack.steps("--save-plan", "plan.json").values()) == {"update"}
    stack.up("--plan", "plan.json")
    assert (kube.labels(site, "cpu02")["pulumi-spur/pool"], wiped(site)) == ("other", set())
    assert {pod["metadata"]["uid"] for pod in control_plane.api.list(kube.PODS)} == pods
    assert len(pods) == 3
    stack.destroy()
    assert site.operator.roles() == {}


def test_a_stack_is_upgraded_and_then_shares_its_cluster_with_one_that_is_not(running, engine, release_0_2):
    site = running({"nodes": {"s[1-2],w[1-2]": {}, "far": {"hostname": "far.example"}}})
    platform = engine(site).program(PLATFORM.format("w[1-2]"))
    today, platform.environment = platform.environment, platform.environment | release_0_2
    platform.up()

    platform.environment = today
    assert "[removal-takes-another-update]" in platform.program(PLATFORM.format("w1")).up()
    assert wiped(site) == set()
    ours = record.read(site.kubernetes.api).details.holders

    team = engine(site, stack="team").program(TEAM)
    team.environment |= release_0_2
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
