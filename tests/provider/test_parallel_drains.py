"""Nodes drain side by side, within every budget, and none that stays keeps our cordon."""

from collections import Counter
from unittest import mock

import pytest

from pulumi_spur_provider.converge.releasing import _Release
from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.kubernetes import record
from pulumi_spur_provider.kubernetes.api import Api
from simulation.faults import Crash
from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, Stack

WORKERS = ["w1", "w2", "w3", "w4"]
TWO, THREE = WORKERS[:2], WORKERS[:3]
FLEET = {"nodes": {"s[1-2]": {}, "w[1-5]": {"pod_stop_seconds": 30}}}
WEB = {"app": "web"}


@pytest.fixture
def emptying(plain):
    """A stack whose next update drops its `workers`, each with a pod that takes two polls to stop."""

    def emptying(max_parallel=None, allowed=9, workers=WORKERS, **removal):
        site = plain(FLEET)
        cluster = {"nodes": "s[1-2]", "kubeconfig": kube.with_role(site, kube.ROLE)}
        stack = Stack(site, cluster, {"p": {"nodes": workers}})
        stack.up(preview=False)
        for name in workers:
            kube.pod(site, f"web-{name}", name, WEB)
        kube.budget(site, "web", WEB, allowed)
        stack.pools["p"] |= {"size": 0, "removal": {"max_parallel": max_parallel} | removal}
        return site, stack

    return emptying


def draining(site):
    pods = site.kubernetes.api.list(kube.PODS)
    return {pod["spec"]["nodeName"] for pod in pods if "deletionTimestamp" in pod["metadata"]}


def cordoned(site):
    return {node["metadata"]["name"] for node in site.kubernetes.api.list(kube.NODES) if node["spec"]}


def announced(site):
    details = record.read(site.kubernetes.api).details
    return details.removing.keys() | details.removing_until.keys()


def at_each_pause(site, look):
    """Returns the list of what `look` gave."""
    seen = []

    def tick(n=1):
        seen.append(look())
        type(site).tick(site, n)

    site.tick = tick
    return seen


def kill(site, stack):
    def crash():
        del site.tick
        raise Crash

    at_each_pause(site, crash)
    with pytest.raises(Crash):
        stack.up(preview=False)


@pytest.mark.parametrize(("max_parallel", "most", "workers"), [(None, 1, TWO), (3, 3, WORKERS), ("50%", 2, WORKERS)])
def test_all_are_cordoned_first_and_so_many_drain_at_once(emptying, max_parallel, most, workers):
    site, stack = emptying(max_parallel, workers=workers)
    seen = at_each_pause(site, lambda: (draining(site), cordoned(site)))
    text = stack.up().text
    assert seen[0] == (set(workers[:most]), set(workers))
    assert max(len(each) for each, _ in seen) == most
    assert (wiped(site), announced(site)) == (set(workers), set())
    assert most != 2 or "draining w[1-2]: waiting for pod default/web-w1 to stop, pod default/web-w2 to stop" in text


def test_a_budget_holds_back_only_the_nodes_that_need_it(emptying):
    site, stack = emptying(4, allowed=1, drain_timeout=90)
    site.kubernetes.api.patch(f"{kube.PODS}/web-w4", {"metadata": {"labels": {"app": "other"}}})
    seen = at_each_pause(site, lambda: draining(site))
    with pytest.raises(ApplyFailed, match="cannot remove w2: disruption budget default/web allows 0 evictions"):
        stack.up()
    assert "; waiting for disruption budget default/web before removing w[2-3]" in stack.last.text
    assert (seen[0], wiped(site), cordoned(site), announced(site)) == ({"w1", "w4"}, {"w1", "w4"}, set(), set())


def orphan(site, pod):
    """Done after the plan, which a pod with no controller would fail."""
    site.kubernetes.api.patch(f"{kube.PODS}/{pod}", {"metadata": {"ownerReferences": None}})


def test_a_node_that_the_gate_refuses_is_never_cordoned_and_none_after_it_is_started(emptying):
    site, stack = emptying(4)
    stack.before_delete = lambda: orphan(site, "web-w3")
    seen = at_each_pause(site, lambda: cordoned(site))
    with pytest.raises(ApplyFailed, match=r"(?s)no controller would make default/web-w3 again.*has not wiped w3"):
        stack.up()
    assert seen[0] == {"w1", "w2", "w4"}
    assert (wiped(site), cordoned(site), draining(site)) == ({"w1", "w2"}, set(), set())


def test_each_node_passes_the_gate_afresh_and_after_a_failure_only_those_under_way_finish(emptying):
    site, stack = emptying(3)
    site.nodes["w1"].reset_seconds = 12  # its retries keep w4 waiting, and the volume is there before it is out
    site.on_wipe = lambda name: name == "w1" and kube.volume(site, "late", "w1")
    with pytest.raises(ApplyFailed, match=r"(?s)claim default/late.*w1 may be partly wiped"):
        stack.up()
    assert (wiped(site), cordoned(site), announced(site)) == ({"w2", "w3"}, {"w1"}, set())
    assert [pod["metadata"]["name"] for pod in site.kubernetes.api.list(kube.PODS)] == ["web-w4"]


def test_after_ctrl_c_only_the_call_in_hand_finishes(emptying):
    site, stack = emptying(3)
    site.on_wipe = lambda name: stack.cancel()
    with pytest.raises(ApplyFailed, match=r"(?s)cancelled.*has not wiped w2.*has not wiped w3"):
        stack.up()
    assert (wiped(site), cordoned(site), draining(site), announced(site)) == ({"w1"}, set(), set(), set())


def test_a_node_that_goes_down_in_the_queue_is_deferred_and_keeps_its_cordon(emptying):
    site, stack = emptying(2)
    at_each_pause(site, site.nodes["w3"].crash)
    assert "w3 is leaving: Spur cannot remove a node that is down" in stack.up().text
    assert (wiped(site), cordoned(site)) == ({"w1", "w2", "w4"}, {"w3"})


@pytest.mark.parametrize("then", ["kept", "refused", "not deleted", "leaving", "never reached"])
def test_the_cordons_of_a_killed_run_are_lifted_from_nodes_that_stay(emptying, then):
    site, stack = emptying(2, workers=THREE)
    kill(site, stack)
    assert cordoned(site) == set(THREE)
    if then == "kept":
        stack.pools["p"] = {"nodes": THREE}
        stack.up()
    elif then == "refused":
        site.tick(2)
        kube.pod(site, "debug", "w1")
        stack.before_delete = lambda: orphan(site, "debug")
        with pytest.raises(ApplyFailed, match="no controller would make"):
            stack.up()
    elif then == "not deleted":
        kube.volume(site, "data", "w3")
        del stack.pools["p"]
        with pytest.raises(ApplyFailed, match="claim default/data"):
            stack.destroy(targets=lambda key: key[1] == "p")
    else:
        site.nodes["w5"].kubelet_delay = "never"
        stack.pools["p"] = {"nodes": "w5", "timeout": 60}
        if then == "leaving":
            kill(site, stack)
            site.tick()
            site.nodes["w5"].crash()
            assert cordoned(site) == set(THREE)
            assert "w[1-3] are leaving" in stack.up().text
        else:
            with pytest.raises(ApplyFailed, match="never registered"):
                stack.up()
    assert (wiped(site), cordoned(site)) == (set(), set())
    assert not announced(site) or then == "not deleted"  # which stops before it writes the record


@pytest.mark.parametrize(
    ("max_parallel", "allowed", "workers", "first"),
    [(1, 9, TWO, set()), (3, 9, THREE, {"w1", "w2"}), (4, 2, THREE, {"w1"})],
)
def test_another_stacks_drain_counts_until_its_run_is_taken_for_dead(emptying, max_parallel, allowed, workers, first):
    site, stack = emptying(max_parallel, workers=workers)
    team = Stack(site, None, {"theirs": {"nodes": "w5"}}, name="team")
    team.up(preview=False)
    kube.pod(site, "web-w5", "w5", WEB)
    team.pools["theirs"]["size"] = 0
    with mock.patch("pulumi_spur_provider.kubernetes.eviction.evict", side_effect=Crash), pytest.raises(Crash):
        team.up(preview=False)
    kube.budget(site, "web", WEB, allowed)
    seen = at_each_pause(site, lambda: (draining(site), kube.budget(site, "web", WEB, allowed))[0])
    text = stack.up().text
    assert (seen[0], wiped(site)) == (first, set(workers))
    assert first or "waiting for the removal of w5 before removing w[1-2]" in text


def test_a_run_that_is_alive_keeps_its_announcements_from_lapsing(emptying):
    site, stack = emptying(2, workers=TWO)
    api = site.kubernetes.api

    def age():
        left = [until - api.server_time for until in record.read(api).details.removing_until.values()]
        record.update(api, lambda now: now.with_details(removing_until=dict.fromkeys(TWO, 0)))
        return left

    seen = at_each_pause(site, age)
    stack.up()
    assert [0 < left <= 60 for left in seen[0] + seen[1]] == [True] * 4


def test_a_drain_that_another_stack_begins_as_we_choose_is_counted(emptying):
    site, stack = emptying(2, workers=TWO)
    Stack(site, None, {"theirs": {"nodes": "w5"}}, name="team").up(preview=False)
    api, real = site.kubernetes.api, record.update

    def overtaken(own_api, *rest):
        if cordoned(site) and not announced(site) and not wiped(site):
            real(api, lambda now: now.with_removal(now.owners["w5"], "w5", under_way=True))
        return real(own_api, *rest)

    seen = at_each_pause(site, lambda: draining(site))
    with mock.patch.object(record, "update", overtaken):
        stack.up()
    assert (seen[0], wiped(site)) == ({"w1"}, set(TWO))


@pytest.mark.parametrize("suits", [True, False])
def test_a_cordon_gives_way_to_a_pod_that_a_budget_waits_for(emptying, suits):
    site, stack = emptying(allowed=1, workers=THREE)
    spec = {"containers": [{"name": "main", "image": "web"}], "nodeSelector": {} if suits else {"no": "such"}}
    site.kubernetes.api.create(kube.PODS, {"metadata": {"name": "new", "labels": WEB}, "spec": spec})

    def schedule():
        if (open_nodes := set(THREE) - cordoned(site) - wiped(site)) and site.kubernetes.api.get(f"{kube.PODS}/new"):
            site.kubernetes.api.request("DELETE", f"{kube.PODS}/new")
            kube.budget(site, "web", WEB, allowed=9)
        return open_nodes

    seen = at_each_pause(site, schedule)
    if suits:
        assert "w3 takes pods again until its own turn" in stack.up().text
        assert (set().union(*seen), wiped(site)) == ({"w3"}, set(THREE))
    else:
        with pytest.raises(ApplyFailed, match="cannot remove w2: disruption budget"):
            stack.up()
        assert (set().union(*seen), wiped(site), cordoned(site)) == (set(), {"w1"}, set())


def test_a_poll_lists_the_cluster_once_however_many_nodes_drain(emptying):
    site, stack = emptying(2, workers=THREE)
    lists, real = Counter(), Api.list

    def counted(api, collection, **query):
        lists[collection] += api is not site.kubernetes.api and "spec.nodeName" not in query.get("fieldSelector", "")
        return real(api, collection, **query)

    seen = at_each_pause(site, lists.copy)
    with mock.patch.object(Api, "list", counted):
        stack.up()
    assert set((seen[1] - seen[0]).values()) == {1}


def uncordon(site, name):
    site.kubernetes.api.patch(f"{kube.NODES}/{name}", {"spec": {"unschedulable": None}})


@pytest.mark.parametrize("when", ["after a kill", "in the drain"])
def test_a_cordon_that_was_lifted_is_put_back_and_what_came_meanwhile_is_evicted(emptying, when):
    site, stack = emptying(workers=TWO)

    def lift():
        uncordon(site, "w1")
        kube.pod(site, "newcomer", "w1", WEB)

    if when == "after a kill":
        kill(site, stack)
        lift()
    else:
        pauses = at_each_pause(site, lambda: pauses or lift())
    at_the_call = {}

    def look(method, request, proceed):
        if method == "ClusterRemoveNodes":
            hosts = {pod["spec"]["nodeName"] for pod in site.kubernetes.api.list(kube.PODS)}
            at_the_call[request.nodes] = request.nodes in cordoned(site) - hosts
        return proceed()

    site.intercept = look
    stack.up()
    assert at_the_call == dict.fromkeys(TWO, True)


def test_a_node_that_will_not_stay_cordoned_is_not_wiped(emptying):
    site, stack = emptying(workers=TWO)
    with mock.patch("pulumi_spur_provider.kubernetes.nodes.cordon"), pytest.raises(ApplyFailed, match="keeps lifting"):
        stack.up()
    assert wiped(site) == set()


def test_a_killed_runs_cordons_do_not_keep_the_next_from_passing_its_preview(emptying):
    site, stack = emptying(allowed=1, workers=THREE)
    kill(site, stack)
    site.tick(2)
    waiting = {"metadata": {"name": "new", "labels": WEB}, "spec": {"containers": [{"name": "web", "image": "web"}]}}
    site.kubernetes.api.create(kube.PODS, waiting)

    def schedule():
        if kube.node(site, "w3") and not kube.is_cordoned(site, "w3"):
            kube.budget(site, "web", WEB, allowed=9)

    at_each_pause(site, schedule)
    assert "w3 takes pods again until its own turn" in stack.up().text
    assert wiped(site) == set(THREE)


def test_a_read_of_the_cluster_that_fails_does_not_abandon_a_reset(emptying):
    site, stack = emptying(workers=TWO)
    site.nodes["w1"].reset_seconds = 32

    def observe(release, real=_Release._observe_and_start):
        if site.nodes["w1"].partly_reset:
            raise KubernetesError("etcd has no leader", 500)
        return real(release)

    with mock.patch.object(_Release, "_observe_and_start", observe), pytest.raises(ApplyFailed, match="etcd"):
        stack.up()
    assert (wiped(site), cordoned(site), announced(site)) == ({"w1"}, set(), set())
