"""We drain, and Spur resets, however slowly."""

import grpc
import pytest

from pulumi_spur_provider.kubernetes import eviction
from pulumi_spur_provider.plan.syntax.labels import CLOSING
from pulumi_spur_provider.spur import controller, spur_pb2
from pulumi_spur_sandbox.sandbox import Refusal
from support import kube, roles
from support.engine import changes, wiped
from support.stack import ApplyFailed, Stack, refused

FLEET = {"nodes": {"s[1-2]": {}, "w[1-3]": {}}}
WEB = {"app": "web"}


@pytest.fixture
def shrinking(stepped):
    """A stack whose next update drops w2."""

    def shrinking(role=kube.ROLE, **inputs):
        site = stepped(FLEET)
        stack = Stack(site, {"nodes": "s[1-2]", "kubeconfig": kube.with_role(site, role)}, {"p": {"nodes": "w[1-2]"}})
        stack.up(preview=False)
        stack.pools["p"] = {"nodes": "w1"} | inputs
        return site, stack

    return shrinking


def removals(site):
    return [request for method, request in site.calls if method == "ClusterRemoveNodes"]


def test_the_node_is_cordoned_and_empty_before_spur_is_called(shrinking):
    site, stack = shrinking()
    kube.pod(site, "web-1", "w2")
    seen = []

    def look(method, request, proceed):
        if method == "ClusterRemoveNodes":
            seen.append((kube.is_cordoned(site, "w2"), list(site.kubernetes.api.list(kube.PODS)), request.force))
        return proceed()

    site.intercept = look
    assert "draining w2: waiting for pod default/web-1 to stop" in stack.up().text
    assert seen == [(True, [], False)]


def test_finished_pods_are_evicted_before_spur_is_called_but_not_the_one_that_closed_volumes(shrinking):
    site, stack = shrinking()
    api, seen = site.kubernetes.api, []
    for name, node, phase, labels in [
        ("done", "w2", "Succeeded", {}),
        ("failed", "w2", "Failed", {}),
        ("closer", "w2", "Succeeded", {CLOSING: "closer"}),
        ("elsewhere", "w1", "Succeeded", {}),
    ]:
        kube.pod(site, name, node, labels)
        api.patch(f"{kube.PODS}/{name}/status", {"status": {"phase": phase}})

    def look(method, request, proceed):
        if method == "ClusterRemoveNodes":
            seen.append([pod["metadata"]["name"] for pod in api.list(kube.PODS)])
        return proceed()

    site.intercept = look
    stack.up(preview=False)
    assert (seen, wiped(site)) == ([["closer", "elsewhere"]], {"w2"})


def test_without_kubernetes_access_spur_drains_and_one_node_at_a_time(stepped):
    site = stepped(FLEET, allow_admin_kubeconfig=False)
    stack = Stack(site, {"nodes": "s[1-2],w[1-2]"})
    stack.up(preview=False)
    kube.pod(site, "web-1", "w2")
    stack.cluster = {"nodes": "s[1-2]", "removal": {"allow_volume_loss": True, "max_parallel": 2}}
    text = stack.up().text
    assert "waiting for Spur to drain and wipe w2" in text
    assert "drains one node at a time" in text
    assert [(request.drain_timeout_secs, request.force) for request in removals(site)] == [(120, False)] * 2
    assert (wiped(site), list(site.kubernetes.api.list(kube.PODS))) == ({"w1", "w2"}, [])


@pytest.mark.parametrize(
    ("right", "removal"), [("create pods/eviction", {}), ("delete pods", {"ignore_disruption_budgets": True})]
)
def test_a_role_that_may_not_drain_is_refused_in_the_preview_and_told_the_right(shrinking, right, removal):
    _, stack = shrinking(roles.without(right), removal=removal)
    with refused("cannot-drain", "w2") as refusal:
        stack.preview()
    assert f"may not {right}" in str(refusal.value)


def test_a_kubeconfig_that_loses_the_right_to_evict_after_the_plan_is_refused_at_the_gate(shrinking, monkeypatch):
    site, stack = shrinking()
    kube.pod(site, "web-1", "w2")
    stack.before_delete = lambda: monkeypatch.setattr(eviction, "is_allowed", lambda *_, **__: False)
    with pytest.raises(ApplyFailed, match=r"(?s)may not create pods/eviction.* \[cannot-drain\]\n.*has not wiped w2"):
        stack.up()
    assert (removals(site), kube.is_cordoned(site, "w2")) == ([], False)


def test_a_role_that_may_not_list_daemon_sets_is_refused_only_by_a_plan_that_counts_them(shrinking):
    site, stack = shrinking(roles.without("list daemonsets"))
    kube.pod(site, "web-1", "w2")
    assert not stack.preview().errors
    stack.pools["p"] = {"nodes": "w[1,3]"}
    with refused("unreadable") as refusal:
        stack.preview()
    assert "may not list daemonsets" in str(refusal.value)


@pytest.mark.parametrize("cordoned_before", [False, True])
def test_a_drain_that_a_budget_stops_leaves_no_cordon_but_an_admins(shrinking, cordoned_before):
    site, stack = shrinking(removal={"drain_timeout": 60})
    site.kubernetes.api.patch(f"{kube.NODES}/w2", {"spec": {"unschedulable": cordoned_before}})
    for name in ("web-1", "web-2"):
        kube.pod(site, name, "w2", WEB)
    kube.budget(site, "web", WEB, allowed=1)
    with pytest.raises(ApplyFailed, match=r"(?s)pod default/web-2.*has not wiped w2"):
        stack.up()
    assert (wiped(site), kube.is_cordoned(site, "w2")) == (set(), cordoned_before)
    assert "disruption budget default/web to let pod default/web-2 go" in stack.last.text
    assert removals(site) == []


def test_a_pod_with_no_controller_stops_a_drain_before_it_begins(shrinking):
    site, stack = shrinking()
    kube.pod(site, "web-1", "w2")
    site.kubernetes.api.create(
        kube.PODS,
        {"metadata": {"name": "debug"}, "spec": {"nodeName": "w2", "containers": [{"name": "sh", "image": "sh"}]}},
    )
    with refused("bare-pods", "w2"):
        stack.up()
    assert (len(list(site.kubernetes.api.list(kube.PODS))), kube.is_cordoned(site, "w2")) == (2, False)


def test_waiving_budgets_deletes_the_pods(shrinking):
    site, stack = shrinking(removal={"ignore_disruption_budgets": True})
    kube.pod(site, "web-1", "w2", WEB)
    kube.budget(site, "web", WEB)
    stack.up()
    assert (wiped(site), list(site.kubernetes.api.list(kube.PODS))) == ({"w2"}, [])


def test_a_node_whose_kubelet_is_gone_is_not_waited_for_for_ever(shrinking):
    site, stack = shrinking()
    kube.pod(site, "web-1", "w2")
    site.nodes["w2"].cut_off()
    stack.up()
    assert (wiped(site), removals(site)[-1].force) == ({"w2"}, True)


def test_a_volume_that_is_bound_during_the_drain_stops_the_wipe(shrinking):
    site, stack = shrinking()
    kube.pod(site, "web-1", "w2")

    def bind(method, request, proceed):
        if method == "GetNodes" and not list(site.kubernetes.api.list(kube.PODS)):
            site.intercept = None
            kube.volume(site, "late", "w2")
        return proceed()

    site.intercept = bind
    with pytest.raises(ApplyFailed, match=r"(?s)claim default/late.*less the pods that were evicted"):
        stack.up()
    assert (wiped(site), kube.is_cordoned(site, "w2")) == (set(), False)


def test_a_slow_reset_is_kept_at_until_the_node_is_out(shrinking):
    site, stack = shrinking()
    site.nodes["w2"].reset_seconds = 32
    assert "wiping w2, which takes longer than the 5 s that Spur allows" in stack.up().text
    assert (len(removals(site)), site.nodes["w2"].wipes, kube.node(site, "w2")) == (7, 1, None)


@pytest.mark.parametrize("then", ["goes on", "keeps the node"])
def test_a_reset_that_outlasts_the_timeout_is_never_called_untouched(shrinking, then):
    site, stack = shrinking(timeout=60)
    site.nodes["w2"].reset_seconds = 32
    with pytest.raises(ApplyFailed, match=r"(?s)reset of w2 did not finish in 60 s.*may be partly wiped") as failure:
        stack.up()
    assert "has not wiped" not in str(failure.value)
    assert (site.nodes["w2"].partly_reset, kube.is_cordoned(site, "w2")) == (True, True)
    stack.pools["p"] = {"nodes": "w1" if then == "goes on" else "w[1-2]"}
    assert stack.preview().warnings["partly-wiped"] == "w2"
    stack.up()
    if then == "goes on":
        assert wiped(site) == {"w2"}
    else:
        assert (kube.is_ready(site, "w2"), kube.is_cordoned(site, "w2")) == (True, False)
    assert "partly-wiped" not in stack.preview().warnings


def test_the_checks_run_again_before_each_retry(shrinking):
    site, stack = shrinking()
    site.nodes["w2"].reset_seconds = 32
    site.on_wipe = lambda name: kube.volume(site, "late", "w2")
    with pytest.raises(ApplyFailed, match=r"(?s)claim default/late.*may be partly wiped"):
        stack.up()
    assert len(removals(site)) == 1


def test_a_call_that_spur_refuses_is_not_repeated_and_leaves_the_node_as_it_was(shrinking):
    site, stack = shrinking()

    def refuse(method, request, proceed):
        if method == "ClusterRemoveNodes":
            raise Refusal(grpc.StatusCode.PERMISSION_DENIED, "no admin")
        return proceed()

    site.intercept = refuse
    with pytest.raises(ApplyFailed, match="has not wiped w2"):
        stack.up()
    assert (changes(site)[-2][0], kube.is_cordoned(site, "w2")) == ("ClusterAddNodes", False)
    assert "partly-wiped" not in stack.preview().warnings


NO_CONTROL_PLANE = "no reachable control-plane agent (connect to control-plane agent {} timed out)"


def failed_removal(problem, step):
    """Return Spur's answer to a removal of w2 that failed. `step` is what its note on the node begins with."""
    node = spur_pb2.ClusterNodeStatus(node="w2", component_state="active", reason=step and f"{step}: {problem}")
    return spur_pb2.ClusterChangeResponse(message=f"removed 0 node(s); 1 failed: w2: {problem}", nodes=[node])


@pytest.mark.parametrize(
    ("problem", "step", "force", "in_drain", "may_have_reset"),
    [
        (NO_CONTROL_PLANE.format("s1"), "drain failed", False, False, False),
        (NO_CONTROL_PLANE.format("s1"), "drain failed", True, False, True),  # a note from an earlier call
        (NO_CONTROL_PLANE.format("s1"), "node delete failed", False, False, True),
        (NO_CONTROL_PLANE.format("drain-1"), "node delete failed", False, False, True),
        (NO_CONTROL_PLANE.format("s1"), "", False, False, True),
        ("no control-plane node assigned yet", "", False, False, True),
        ("drain_k8s_node RPC for w2 timed out", "drain failed", False, True, False),
        ("stop_cluster_component w2 timed out", "stop/reset failed", False, False, True),
    ],
)
def test_how_far_a_failed_removal_has_got(problem, step, force, in_drain, may_have_reset):
    error = controller._removal_error(failed_removal(problem, step), "w2", force=force)
    assert (error.in_drain, error.may_have_reset) == (in_drain, may_have_reset)


def test_a_node_is_untouched_if_spur_reached_no_control_plane_to_drain_it(shrinking):
    site, stack = shrinking()
    answer = failed_removal(NO_CONTROL_PLANE.format("s1"), "drain failed")
    site.intercept = lambda method, _, proceed: answer if method == "ClusterRemoveNodes" else proceed()
    with pytest.raises(ApplyFailed, match="has not wiped w2"):
        stack.up(preview=False)
    assert not kube.is_cordoned(site, "w2")
    assert "partly-wiped" not in stack.preview().warnings


def test_data_that_stays_on_the_machine_is_named_with_its_claim(shrinking):
    site, stack = shrinking()
    kube.volume(site, "db", "w2")
    with refused("local-volume", "w2"):
        stack.preview()
    stack.pools["p"]["removal"] = {"allow_volume_loss": True}
    preview = stack.preview()
    assert (preview.warnings["data-left-behind"], preview.warnings["volume-lost"]) == ("w2", "w2")
    assert any("claim default/db" in each.fix for each in preview.report.warnings if each.code == "volume-lost")
    left = "only root can then read: /data (claim default/db)"
    assert left in preview.text
    assert left in stack.destroy().text
