"""What a preview knows of k0s: CoreDNS, and GPUs that only a device plugin advertises."""

from contextlib import closing

import pytest

from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_provider.kubernetes.reader import RESOURCE_SLICES, Reader
from pulumi_spur_provider.plan.nodes import coredns
from pulumi_spur_provider.plan.syntax.hostlist import expand
from support import kube, roles
from support.engine import wiped
from support.stack import Stack, refused

FLEET = {"nodes": {"s[1-4]": {}, "g[1-2]": {"gpus": 8}}}
TAINTED = {"nodes": "g1", "taints": "amd.com/gpu:NoSchedule"}
NO_DNS = "[no-dns]"


@pytest.mark.parametrize(
    ("untainted", "workers", "lacking"),
    [(1, 1, 0), (1, 2, 1), (2, 2, 0), (2, 10, 0), (2, 11, 1), (1, 10, 2), (3, 30, 0), (3, 31, 1), (2, 100, 5)],
)
def test_how_many_workers_the_budget_lacks(untainted, workers, lacking):
    assert coredns.workers_lacking(untainted, workers) == lacking


@pytest.mark.parametrize(
    ("scope", "pools", "warned"),
    [
        ("s[1-3]", {"gpu": TAINTED}, True),
        ("s[1-3]", {"gpu": TAINTED, "cpu": {"nodes": "s4"}}, False),
        ("s[1-3]", {"gpu": TAINTED | {"taints": "slow:PreferNoSchedule"}}, False),
        ("s[1-4]", {"gpu": TAINTED}, False),
        ("s[1-4]", {"gpu": TAINTED | {"nodes": "s4,g1"}}, True),
        ("s[1-3]", {}, False),
    ],
)
def test_a_cluster_with_no_untainted_worker_is_warned_of_before_and_after_it_starts(stepped, scope, pools, warned):
    stack = Stack(stepped(FLEET), {"nodes": scope, "control_plane_replicas": 3}, pools)
    assert stack.up().text.count(NO_DNS) == stack.preview().text.count(NO_DNS) == warned


def test_deleting_the_untainted_pool_is_warned_of_unless_another_stack_has_one(stepped):
    site = stepped(FLEET)
    stack = Stack(site, {"nodes": "s[1-3]", "control_plane_replicas": 3}, {"cpu": {"nodes": "s4"}, "gpu": TAINTED})
    stack.up(preview=False)
    del stack.pools["cpu"]
    preview = stack.preview()
    assert "no-dns" in preview.warnings
    log = preview.session.log  # the last pool finds all of this, and none of it is about that pool
    assert (log.under(NO_DNS), log.under("pool deleted"), log.under("[no-evictions]")) == ({"main"}, {""}, {""})
    Stack(site, None, {"theirs": {"nodes": "g2"}}, name="team").up()
    assert "no-dns" not in stack.preview().warnings


def test_its_budget_is_foreseen_and_the_advice_works(running, control_plane, eventually):
    site = running(FLEET | {"k0s": {"coredns": True}}, kubernetes=control_plane)
    stack = Stack(site, {"nodes": "s[1-2]", "removal": {"drain_timeout": "1h"}}, {"gpu": TAINTED})
    stack.up(preview=False)

    def budget():
        found = control_plane.api.get("/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets/coredns")
        return found and [found["status"][key] for key in ("expectedPods", "currentHealthy", "disruptionsAllowed")]

    eventually(lambda: budget() == [2, 1, 0])
    stack.cluster["nodes"] = "s1"
    with refused("coredns-budget", "s2") as refusal:
        stack.preview()
    assert "add 1 untainted worker" in str(refusal.value)
    assert "Add replicas" not in str(refusal.value)

    stack.cluster["nodes"] = "s[1,3-4]"
    stack.up()
    assert wiped(site) == {"s2"}
    eventually(lambda: budget() == [2, 2, 1])
    stack.cluster["nodes"] = "s1"
    with refused("coredns-budget") as refusal:
        stack.preview()
    assert "s4" in expand(refusal.value.errors["coredns-budget"])


@pytest.mark.parametrize("device_plugin", [True, False])
def test_gpus_that_no_node_advertises(stepped, device_plugin):
    site = stepped(FLEET | {"k0s": {"device_plugin": device_plugin}})
    stack = Stack(site, {"nodes": "s[1-2]"}, {"gpu": TAINTED | {"nodes": "g[1-2]"}})
    assert stack.up().notes["needs-device-plugin"] == "g[1-2]"
    assert kube.is_ready(site, "g1")
    preview = stack.preview()
    assert preview.warnings.get("gpus-not-advertised") == (None if device_plugin else "g[1-2]")
    assert device_plugin or ("16 GPUs" in preview.text and "0 amd.com/gpu" in preview.text)


def test_the_dra_driver_and_the_versions_are_read_with_the_examples_role(stepped):
    site = stepped(FLEET | {"k0s": {"device_plugin": False}})
    cluster = {"nodes": "s[1-2]", "kubeconfig": kube.with_role(site, kube.ROLE)}
    stack = Stack(site, cluster, {"gpu": TAINTED | {"nodes": "g[1-2]"}})
    stack.up(preview=False)
    api, devices = site.kubernetes.api, [{"name": f"gpu-{number}"} for number in range(8)]
    for node, driver in {"g1": "gpu.amd.com", "g2": "nic.example.org"}.items():
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
        api.create(RESOURCE_SLICES, {"metadata": {"name": node}, "spec": spec})
    api.patch(f"{kube.NODES}/g1/status", {"status": {"nodeInfo": {"kubeletVersion": "v1.20.0+k0s"}}})
    warnings = stack.preview().warnings
    assert (warnings["gpus-not-advertised"], warnings["mixed-versions"]) == ("g2", "g1")


def test_the_right_to_list_resource_slices_is_optional(stepped):
    with closing(Api(kube.with_role(stepped(FLEET), roles.without("list resourceslices")))) as api:
        assert Reader(api).dra_gpus is None
