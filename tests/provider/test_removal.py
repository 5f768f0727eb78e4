"""We drain, and Spur resets, however slowly."""

import grpc
import pytest

from pulumi_spur_sandbox.sandbox import Refusal
from support import kube
from support.engine import changes, wiped
from support.stack import ApplyFailed, PlanRefused, Stack

FLEET = {"nodes": {"s[1-2]": {}, "w[1-3]": {}}}
WEB = {"app": "web"}

either_role = pytest.mark.parametrize("role", [kube.ROLE, kube.RELEASED_ROLE], ids=["we drain", "Spur drains"])


@pytest.fixture
def shrinking(stepped):
    """A stack whose next update drops w2."""

    def shrinking(role=kube.ROLE, **inputs):
        site = stepped(FLEET)
        stack = Stack(site, {"nodes": "s[1-2]", "kubeconfig": kube.with_role(site, role)}, {"p": {"nodes": "w[1-2]"}})
        stack.up()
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


def test_with_the_released_role_spur_drains(shrinking):
    site, stack = shrinking(kube.RELEASED_ROLE)
    kube.pod(site, "web-1", "w2")
    assert "waiting for Spur to drain and wipe w2" in stack.up().text
    assert [(request.drain_timeout_secs, request.force) for request in removals(site)] == [(120, False)]
    assert (wiped(site), list(site.kubernetes.api.list(kube.PODS))) == ({"w2"}, [])


@either_role
@pytest.mark.parametrize("cordoned_before", [False, True])
def test_a_drain_that_a_budget_stops_leaves_no_cordon_but_an_admins(shrinking, role, cordoned_before):
    site, stack = shrinking(role, removal={"drain_timeout": 60})
    site.kubernetes.api.patch(f"{kube.NODES}/w2", {"spec": {"unschedulable": cordoned_before}})
    for name in ("web-1", "web-2"):
        kube.pod(site, name, "w2", WEB)
    kube.budget(site, "web", WEB, allowed=1)
    with pytest.raises(ApplyFailed, match=r"(?s)pod default/web-2.*has not wiped w2"):
        stack.up()
    assert (wiped(site), kube.is_cordoned(site, "w2")) == (set(), cordoned_before)
    if role == kube.ROLE:
        assert "disruption budget default/web to let pod default/web-2 go" in stack.last.text
        assert removals(site) == []


@either_role
def test_a_pod_with_no_controller_stops_a_drain_before_it_begins(shrinking, role):
    site, stack = shrinking(role)
    kube.pod(site, "web-1", "w2")
    site.kubernetes.api.create(
        kube.PODS,
        {"metadata": {"name": "debug"}, "spec": {"nodeName": "w2", "containers": [{"name": "sh", "image": "sh"}]}},
    )
    with pytest.raises(PlanRefused, match="no controller would make default/debug again"):
        stack.up()
    assert (len(list(site.kubernetes.api.list(kube.PODS))), kube.is_cordoned(site, "w2")) == (2, False)


@either_role
def test_waiving_budgets_deletes_the_pods(shrinking, role):
    site, stack = shrinking(role, removal={"ignore_disruption_budgets": True})
    kube.pod(site, "web-1", "w2", WEB)
    kube.budget(site, "web", WEB)
    stack.up()
    assert (wiped(site), list(site.kubernetes.api.list(kube.PODS))) == ({"w2"}, [])


@either_role
def test_a_node_whose_kubelet_is_gone_is_not_waited_for_for_ever(shrinking, role):
    site, stack = shrinking(role)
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


@either_role
def test_a_slow_reset_is_kept_at_until_the_node_is_out(shrinking, role):
    site, stack = shrinking(role)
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
    assert "a removal of w2 did not finish, so it may be partly wiped" in stack.preview().text
    stack.up()
    if then == "goes on":
        assert wiped(site) == {"w2"}
    else:
        assert (kube.is_ready(site, "w2"), kube.is_cordoned(site, "w2")) == (True, False)
    assert "partly" not in stack.preview().text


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
    assert "partly" not in stack.preview().text


def test_data_that_stays_on_the_machine_is_named_with_its_claim(shrinking):
    site, stack = shrinking()
    kube.volume(site, "db", "w2")
    with pytest.raises(PlanRefused, match="claim default/db"):
        stack.preview()
    stack.pools["p"]["removal"] = {"allow_volume_loss": True}
    text = stack.preview().text
    left = "w2 goes back to batch with data that a wipe does not erase, and that only root can then read: /data"
    assert left in text
    assert "Delete claim default/db afterwards: it stays bound to the missing Node" in text
    assert left in stack.destroy().text
