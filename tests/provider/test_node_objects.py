"""Which Node objects are adopted, replaced and swept, on a real API server."""

import pytest

from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.kubernetes import nodes
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_provider.plan.nodes.node_objects import Edit, kubelet
from support import kube
from support.stack import ApplyFailed, Stack

EARLIER = {"pulumi-spur/pool": "old", "pulumi-spur/claim": "earlier", "theirs": "kept"}


@pytest.fixture
def stack(stepped):
    stack = Stack(stepped(), {"nodes": "svc[1-2]"})
    stack.up(preview=False)
    return stack


@pytest.mark.parametrize(
    ("lease", "heartbeat", "verdict"),
    [
        (89, 9999, "live"),
        (90, 0, "dead"),
        (-500, None, "live"),
        ("unrenewed", 0, "dead"),
        ("absent", 359, "live"),
        ("absent", 360, "dead"),
        ("absent", None, "live"),
        ("unreadable", 9999, "live"),
    ],
)
def test_liveness(lease, heartbeat, verdict):
    assert kubelet(lease, heartbeat, made_and_unused=False) == verdict


@pytest.mark.parametrize(("lease_age", "adopted"), [(5, True), (None, True), (600, False)])
def test_a_wanted_node_is_adopted_if_live_and_replaced_if_a_phantom(stack, lease_age, adopted):
    site = stack.sandbox
    uid = kube.leftover_node(site, "gpu01", EARLIER, lease_age)
    stack.pools = {"p": {"nodes": "gpu01"}}
    stack.up()
    assert (kube.node(site, "gpu01")["metadata"]["uid"] == uid) == adopted
    assert kube.labels(site, "gpu01")["pulumi-spur/pool"] == "p"
    assert ("theirs" in kube.labels(site, "gpu01")) == adopted


def test_only_dead_nodes_of_a_pool_are_swept_and_never_a_members(stack):
    site = stack.sandbox
    stack.pools = {"p": {"nodes": "gpu01"}}
    stack.up()
    site.nodes["gpu01"].crash()
    site.kubernetes.api.patch(f"{kube.LEASES}/gpu01", {"spec": {"renewTime": kube.ago(600)}})
    for name, labels, age in [
        ("dead", EARLIER, 600),
        ("live", EARLIER, 5),
        ("unknown", EARLIER, None),
        ("theirs", {}, 600),
    ]:
        kube.leftover_node(site, name, labels, age)
    stack.up()
    left = {node["metadata"]["name"] for node in site.kubernetes.api.list(kube.NODES)}
    assert left == {"svc2", "gpu01", "live", "unknown", "theirs"}


@pytest.mark.parametrize(("status", "swept"), [(500, False), (403, True)])
def test_a_passing_error_on_leases_allows_no_delete(stack, monkeypatch, status, swept):
    site, request = stack.sandbox, Api.request
    kube.leftover_node(site, "old", EARLIER, None)
    ready = {"type": "Ready", "status": "Unknown", "lastHeartbeatTime": kube.ago(9999)}
    site.kubernetes.api.patch(f"{kube.NODES}/old/status", {"status": {"conditions": [ready]}})

    def failing(api, method, target, *rest, **named):
        if target == kube.LEASES and method == "GET":
            raise KubernetesError("no", status)
        return request(api, method, target, *rest, **named)

    monkeypatch.setattr(Api, "request", failing)
    stack.up()
    assert (kube.node(site, "old") is None) == swept


def test_a_node_that_changed_since_it_was_judged_is_not_deleted(stack):
    site = stack.sandbox
    kube.leftover_node(site, "old", EARLIER, 600)
    seen = kube.node(site, "old")
    kube.label(site, "old", kubelet="back")
    with pytest.raises(KubernetesError, match=r"Precondition failed|precondition"):
        nodes.apply(site.kubernetes.api, Edit("old", "delete", ""), seen)
    assert kube.node(site, "old")


def test_labels_are_there_before_the_kubelet_and_go_with_a_node_that_never_joined(stack):
    site, seen = stack.sandbox, {}

    def look(method, request, proceed):
        if method == "ClusterAddNodes" and request.nodes:
            seen.update(labels=kube.labels(site, "gpu01"), taints=kube.taints(site, "gpu01"), owners=kube.owners(site))
            request.nodes = "no-such-node"
        return proceed()

    site.intercept = look
    stack.pools = {"p": {"nodes": "gpu01", "labels": "a=b", "taints": "gpu:NoSchedule"}}
    with pytest.raises(ApplyFailed):
        stack.up()
    assert (seen["labels"]["a"], "gpu" in seen["taints"], seen["owners"]["gpu01"]) == ("b", True, ("platform", "p"))
    stack.pools = {}
    stack.up()
    assert kube.node(site, "gpu01") is None


def test_ours_come_and_go_and_theirs_are_kept(stack):
    site = stack.sandbox
    stack.pools = {"p": {"nodes": "svc2", "labels": "a=1,b=2", "taints": "ours:NoSchedule"}}
    stack.up()
    taints = [
        *kube.node(site, "svc2")["spec"]["taints"],
        {"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"},
    ]
    site.kubernetes.api.patch(f"{kube.NODES}/svc2", {"metadata": {"labels": {"c": "3"}}, "spec": {"taints": taints}})
    assert not stack.preview().changed
    stack.pools = {"p": {"nodes": "svc2", "labels": "a=9"}}
    assert "drift" not in stack.up().text
    assert {key: value for key, value in kube.labels(site, "svc2").items() if key in "abc"} == {"a": "9", "c": "3"}
    assert kube.node(site, "svc2")["spec"]["taints"] == taints[-1:]
    stack.pools = {}
    stack.up()
    assert [key for key in kube.labels(site, "svc2") if key == "a" or key.startswith("pulumi-spur/")] == []
    assert site.nodes["svc2"].wipes == 0
