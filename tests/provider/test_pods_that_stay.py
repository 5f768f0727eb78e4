"""Pods that keep their node, and finalizers that must not."""

from datetime import datetime, timezone

import grpc
import pytest

from pulumi_spur_provider.converge.task import Task
from pulumi_spur_provider.converge.turns import Turns
from pulumi_spur_provider.kubernetes import decode
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_sandbox.sandbox import Refusal
from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, Stack, refused

FLEET = {"nodes": {"s[1-2],w[1-3]": {}}}
WEB = {"app": "web"}
HOLD = {"metadata": {"finalizers": ["example.org/hold"]}}


@pytest.fixture
def stack(plain):
    """Its pool's loan has just ended, but for a test that edits the pool."""
    site = plain(FLEET)
    site.set_time("2031-03-03T07:00Z")
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": {"nodes": "w[1-2]", "until": "2031-03-03T08:00Z"}})
    stack.up(preview=False)
    site.set_time("2031-03-03T08:30Z")
    return stack


def patch_pod(site, name, patch):
    site.kubernetes.api.patch(f"{kube.PODS}/{name}", patch)


def pods(site):
    return {pod["metadata"]["name"] for pod in site.kubernetes.api.list(kube.PODS)}


@pytest.mark.parametrize(
    "annotation", [{"karpenter.sh/do-not-disrupt": "true"}, {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}]
)
def test_a_pod_that_asks_not_to_be_disrupted_keeps_its_node(stack, annotation):
    site = stack.sandbox
    kube.pod(site, "train", "w2")
    patch_pod(site, "train", {"metadata": {"annotations": annotation}})
    stack.up()
    assert stack.claim("p").effects.blocked_by("protected-pods") == {"w2"}
    assert (wiped(site), pods(site), kube.is_cordoned(site, "w2")) == ({"w1"}, {"train"}, True)
    assert not stack.preview().changed
    patch_pod(site, "train", {"metadata": {"annotations": dict.fromkeys(annotation)}})
    stack.up()
    assert wiped(site) == {"w1", "w2"}


def test_such_a_pod_refuses_an_edit(stack):
    kube.pod(stack.sandbox, "train", "w2")
    patch_pod(stack.sandbox, "train", {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})
    stack.pools["p"] = {"nodes": "w1"}
    with refused("protected-pods", "w2"):
        stack.preview()
    stack.pools["p"]["removal"] = {"ignore_disruption_budgets": True}
    stack.up()
    assert wiped(stack.sandbox) == {"w2"}


@pytest.fixture
def evicted(stack, monkeypatch):
    """Puts a pod that tolerates every taint on w2, and another after each eviction. Lists those that were evicted."""
    site, evicted = stack.sandbox, []
    spec = {"tolerations": [{"operator": "Exists"}]}
    kube.pod(site, "agent-0", "w2", WEB, **spec)
    kube.budget(site, "web", WEB, allowed=5)

    def replace_what_is_evicted(api, method, path, *given, real=Api.request, **named):
        answer = real(api, method, path, *given, **named)
        if path.endswith("/eviction") and (name := path.split("/")[-2]).startswith("agent") and name not in evicted:
            evicted.append(name)
            if kube.node(site, "w2"):
                kube.pod(site, f"agent-{len(evicted)}", "w2", WEB, **spec)
        return answer

    monkeypatch.setattr(Api, "request", replace_what_is_evicted)
    return evicted


def test_a_pod_that_comes_back_is_named_and_evicted_once_before_the_wipe_and_once_after(stack, evicted, monkeypatch):
    site, warnings = stack.sandbox, []
    monkeypatch.setattr(Task, "warn", lambda _, text: warnings.append(text))
    stack.up(preview=False)
    assert (wiped(site), evicted, pods(site)) == ({"w1", "w2"}, ["agent-0", "agent-1"], {"agent-1"})
    assert "deletionTimestamp" in site.kubernetes.api.get(f"{kube.PODS}/agent-1")["metadata"]
    assert sum("default/agent-0" in each for each in warnings) == 1


def test_spurs_drain_waits_for_a_budget_that_counts_a_pod_of_a_node_that_went_meanwhile(stack, evicted, monkeypatch):
    def lose_a_pod(turns, *given, take=Turns.take):
        kube.pod(stack.sandbox, "lost", "wiped", WEB)
        return take(turns, *given)

    monkeypatch.setattr(Turns, "take", lose_a_pod)
    stack.pools["p"] = {"nodes": "w1", "removal": {"drain_timeout": 1}}
    with pytest.raises(ApplyFailed, match=r"\[disruption-budget\]"):
        stack.up(preview=False)
    assert (wiped(stack.sandbox), evicted) == (set(), [])


@pytest.mark.usefixtures("evicted")
def test_a_pod_that_comes_back_beside_one_that_a_finalizer_holds_keeps_no_node(stack):
    site = stack.sandbox
    kube.pod(site, "held", "w2")
    patch_pod(site, "held", HOLD)
    stack.pools["p"] = {"nodes": "w1", "removal": {"drain_timeout": 20}}
    stack.up(preview=False)
    assert wiped(site) == {"w2"}


def test_a_wiped_pod_is_evicted_although_a_finalizer_keeps_its_node(stack, evicted):
    api = stack.sandbox.kubernetes.api
    api.patch(f"{kube.NODES}/w2", HOLD)
    stack.pools["p"] = {"nodes": "w1"}
    try:
        stack.up(preview=False)
    finally:
        api.patch(f"{kube.NODES}/w2", {"metadata": {"finalizers": None}})
    assert (wiped(stack.sandbox), evicted) == ({"w2"}, ["agent-0", "agent-1"])


def test_a_node_that_is_due_and_waits_for_a_budget_is_cordoned_until_it_goes(stack):
    site = stack.sandbox
    kube.pod(site, "primary", "w2", WEB)
    kube.budget(site, "primary", WEB)
    stack.up()
    assert (kube.is_cordoned(site, "w2"), stack.preview().changed) == (True, [])
    site.kubernetes.api.patch(f"{kube.NODES}/w2", {"spec": {"unschedulable": None}})
    stack.up()
    assert kube.is_cordoned(site, "w2")
    patch_pod(site, "primary", {"metadata": {"labels": {"app": "replica"}}})  # its operator has failed over
    stack.up()
    assert wiped(site) == {"w1", "w2"}


def test_that_cordon_is_lifted_if_the_loan_goes_on(stack):
    kube.pod(stack.sandbox, "primary", "w2", WEB)
    kube.budget(stack.sandbox, "primary", WEB)
    stack.up()
    stack.pools["p"]["until"] = "2031-04-01T00:00Z"
    stack.up()
    assert not kube.is_cordoned(stack.sandbox, "w2")


def test_a_node_that_a_volume_keeps_is_not_cordoned_as_its_pod_could_not_restart(stack):
    kube.pod(stack.sandbox, "primary", "w2", WEB)
    kube.budget(stack.sandbox, "primary", WEB)
    kube.volume(stack.sandbox, "data", "w2")
    stack.up()
    assert (stack.members("p"), kube.is_cordoned(stack.sandbox, "w2")) == ({"w2": "leaving"}, False)


def test_a_stopped_pod_that_a_finalizer_holds_keeps_no_node(stack):
    site = stack.sandbox
    kube.pod(site, "held", "w2")
    patch_pod(site, "held", HOLD)
    stack.pools["p"] = {"nodes": "w1"}
    try:
        text = stack.up().text
    finally:
        patch_pod(site, "held", {"metadata": {"finalizers": None}})
    assert wiped(site) == {"w2"}
    assert "pod default/held (example.org/hold)" in text


def test_a_finalizer_that_keeps_a_node_is_named(stack):
    site, api = stack.sandbox, stack.sandbox.kubernetes.api
    for name in ("w1", "w2"):
        api.patch(f"{kube.NODES}/{name}", HOLD)
    api.request("DELETE", f"{kube.NODES}/w2")
    try:
        assert "example.org/hold" in stack.up().text
        assert stack.claim("p").effects.blocked_by("held-by-finalizer") == {"w2"}
        assert wiped(site) == {"w1"}
        after = stack.preview()
        assert (after.changed, after.warnings["held-by-finalizer"]) == ([], "w1")
        assert any("example.org/hold" in str(each) for each in after.report.warnings if each.nodes == {"w1"})
        stack.pools["q"] = {"nodes": "w1,w3", "size": 1}
        stack.up()
        assert stack.members("q") == {"w3": "member"}
    finally:
        for name in ("w1", "w2"):
            api.patch(f"{kube.NODES}/{name}", {"metadata": {"finalizers": None}})


@pytest.mark.parametrize("whose", ["its own", "a worker of the scope"])
def test_a_new_no_execute_taint_heeds_budgets(stack, whose):
    site, node = stack.sandbox, "w2" if whose == "its own" else "s2"
    kube.pod(site, "web-0", node, WEB)
    kube.budget(site, "web", WEB)
    stack.pools["p"] = {"nodes": "s2,w[1-2]", "taints": "gpu:NoExecute"}
    with refused("disruption-budget", node):
        stack.preview()
    kube.budget(site, "web", WEB, allowed=1)
    stack.up()
    assert "gpu" in kube.taints(site, node)


@pytest.mark.parametrize(
    ("path", "read_only", "is_named"), [("/srv/db", False, True), ("/srv/db", True, False), ("/dev/kfd", False, False)]
)
def test_the_data_that_a_pod_wrote_to_a_host_path_is_named(stack, path, read_only, is_named):
    mount = {"name": "data", "mountPath": "/data", "readOnly": read_only}
    container = {"name": "main", "image": "none", "volumeMounts": [mount]}
    kube.pod(stack.sandbox, "db", "w2", containers=[container], volumes=[{"name": "data", "hostPath": {"path": path}}])
    assert (f"({path} on w2) stays behind" in stack.preview().text) == is_named


def test_a_node_that_a_deleted_pool_left_behind_waits_for_a_bare_pod_in_the_plan(stack):
    site = stack.sandbox
    site.nodes["w2"].crash()
    stack.pools = {}
    stack.up()
    site.nodes["w2"].boot()
    kube.pod(site, "bare", "w2")
    patch_pod(site, "bare", {"metadata": {"ownerReferences": None}})
    assert "to be wiped" not in stack.up().text
    assert (stack.claim("main").effects.blocked_by("bare-pods"), stack.preview().changed) == ({"w2"}, [])


@pytest.mark.parametrize("code", [grpc.StatusCode.UNKNOWN, grpc.StatusCode.CANCELLED])
def test_a_broken_link_behind_a_follower_may_have_wiped_the_node(stack, code):
    def break_off(method, request, proceed):
        if method == "ClusterRemoveNodes":
            raise Refusal(code, "transport error")
        return proceed()

    stack.sandbox.intercept = break_off
    stack.pools["p"] = {"nodes": "w1", "timeout": 60}
    with pytest.raises(ApplyFailed, match="w2 may be partly wiped"):
        stack.up()
    assert kube.is_cordoned(stack.sandbox, "w2")


def test_a_node_whose_clock_is_slow_is_ready_and_its_pods_are_waited_for(plain):
    site = plain({"nodes": {"s[1-2]": {}, "w1": {"pod_stop_seconds": 25}}})
    site.nodes["w1"].clock_behind = 300
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": {"nodes": "w1", "timeout": 30_000}})
    stack.up(preview=False)
    assert "node-not-ready" not in stack.preview().warnings
    kube.pod(site, "web-0", "w1")
    stack.pools["p"]["size"] = 0
    assert "waiting for pod default/web-0 to stop" in stack.up().text
    assert [request.force for method, request in site.calls if method == "ClusterRemoveNodes"] == [False]


@pytest.mark.parametrize(("written", "claimed", "age"), [("10:00", "12:00", 3600), ("11:00", "09:00", 0)])
def test_a_lease_is_as_old_as_the_api_servers_note_of_its_renewal(written, claimed, age):
    write = {"time": f"2027-01-01T{written}:00Z", "fieldsV1": {"f:spec": {"f:renewTime": {}}}}
    metadata = {"creationTimestamp": "2027-01-01T08:00:00Z", "managedFields": [write]}
    now = datetime(2027, 1, 1, 11, tzinfo=timezone.utc).timestamp()
    assert decode.lease({"metadata": metadata, "spec": {"renewTime": f"2027-01-01T{claimed}:00Z"}}, now) == age
