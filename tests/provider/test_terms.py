"""A term changes a pool with no edit, through the same gate, and fails no update."""

import pytest

from pulumi_spur.hostlist import fold
from pulumi_spur_provider.kubernetes import record
from pulumi_spur_provider.plan.syntax.times import in_iso
from support import kube
from support.engine import changes, wiped
from support.stack import Stack, refused

FLEET = {
    "partitions": {"svc": {"nodes": "s[1-2]"}, "gpu": {"nodes": "g[1-4]"}, "cpu": {"nodes": "c[1-2]"}},
    "nodes": {"s[1-2]": {}, "g[1-4]": {"gpus": 8}, "c[1-2]": {}},
}
GPUS = {"partition": "gpu"}
MORNING, EVENING, NEXT_MORNING = "2027-03-01T09:00Z", "2027-03-01T19:00Z", "2027-03-02T09:00Z"


def by_day(most, start="0 8 * * *", **rest):
    return GPUS | {"size": 0, "schedule": [{"start": start, "duration": "10h", "size": most}]} | rest


@pytest.fixture
def lend(plain):
    def lend(at=MORNING, **pools):
        site = plain(FLEET)
        site.set_time(at)
        stack = Stack(site, {"nodes": "s[1-2]"}, pools)
        stack.up(preview=False)
        return site, stack

    return lend


def reasons(stack, pool="p"):
    return {(fold(each.nodes), each.action, each.reason) for each in stack.claim(pool).effects.changes}


def test_a_day_and_a_night(lend):
    site, stack = lend(p=by_day(2, removal={"max_nodes": 0}))
    assert reasons(stack) == {("g[1-2]", "enrol", "scheduled")}
    site.set_time("2027-03-01T17:59Z")
    assert stack.up().changed == []
    site.set_time(EVENING)
    assert "scheduled" in stack.up().notes
    assert (reasons(stack), wiped(site)) == ({("g[1-2]", "wipe", "scheduled")}, {"g1", "g2"})
    assert stack.up().changed == []
    site.set_time(NEXT_MORNING)
    stack.up()
    assert kube.owners(site).keys() == {"s1", "s2", "g1", "g2"}


def test_max_nodes_limits_an_edit_of_the_terms(lend):
    site, stack = lend(p=by_day(4))
    stack.pools["p"] = by_day(4, start="0 12 * * *", removal={"max_nodes": 1})
    with refused("too-many-nodes", "g[1-4]"):
        stack.up()
    assert wiped(site) == set()


def a_volume(site):
    kube.volume(site, "data", "g2")
    return lambda: kube.delete_volume(site, "data")


def a_budget(site):
    kube.pod(site, "web", "g2", {"app": "web"})
    kube.budget(site, "web", {"app": "web"})
    return lambda: kube.budget(site, "web", {"app": "web"}, allowed=1)


def a_bare_pod(site):
    kube.pod(site, "shell", "g2")
    site.kubernetes.api.patch(f"{kube.PODS}/shell", {"metadata": {"ownerReferences": None}})
    return lambda: site.kubernetes.api.request("DELETE", f"{kube.PODS}/shell")


@pytest.mark.parametrize(
    ("after_the_plan", "obstruct"), [(False, a_budget), (True, a_volume), (True, a_budget), (True, a_bare_pod)]
)
def test_what_the_gate_refuses_waits_and_the_rest_goes_on(lend, obstruct, after_the_plan):
    site, stack = lend(p=by_day(3))
    site.set_time(EVENING)
    mend, waits_for_pods = [], obstruct is not a_volume
    if after_the_plan:
        stack.on_claim = lambda key, *_: mend or key != ("pool", "p") or mend.append(obstruct(site))
    else:
        mend.append(obstruct(site))
    stack.pools["other"] = {"nodes": "c1"}
    run = stack.up()
    if after_the_plan:  # what an update finds has no code
        assert "g2 is leaving" in run.text
    else:
        assert run.warnings["node-leaving"] == "g2"
    assert (wiped(site), kube.is_ready(site, "c1"), kube.is_cordoned(site, "g2")) == (
        {"g1", "g3"},
        True,
        waits_for_pods and not after_the_plan,
    )
    stack.up()
    assert kube.is_cordoned(site, "g2") == waits_for_pods
    assert (stack.members("p"), stack.up().changed) == ({"g2": "leaving"}, [])
    mend[0]()
    stack.up()
    assert wiped(site) == {"g1", "g2", "g3"}


def test_a_drain_that_does_not_end_waits_too(lend):
    site, stack = lend(p=by_day(2))
    kube.pod(site, "slow", "g1", terminationGracePeriodSeconds=3600)
    site.nodes["g1"].agent.kubelet.machine = site.nodes["g1"].machine.model_copy(update={"pod_stop_seconds": 3600})
    site.set_time(EVENING)
    assert "g1 is leaving: the drain of g1 was still waiting" in stack.up().text
    assert (wiped(site), kube.is_cordoned(site, "g1")) == ({"g2"}, False)


def test_a_plan_of_the_night_wipes_nothing_by_day(lend):
    site, stack = lend(p=by_day(2))
    site.set_time(EVENING)
    stack.on_claim = lambda key, *_: key == ("pool", "p") and site.set_time(NEXT_MORNING)
    assert "its terms have raised its size" in stack.up().text
    assert wiped(site) == set()


@pytest.mark.parametrize(("first", "then"), [(MORNING, EVENING), (EVENING, NEXT_MORNING)])
def test_a_term_is_postponed_while_kubernetes_is_away(lend, first, then, outage):
    site, stack = lend(first, p=by_day(2))
    site.set_time(then)
    site.calls.clear()
    outage.begin()
    run = stack.preview()
    assert "term-postponed" in run.warnings
    assert (run.changed, changes(site)) == ([], [])


def test_a_job_that_starts_after_the_plan_costs_a_window_only_that_node(lend):
    site, stack = lend(EVENING, p=by_day(2))
    site.set_time(NEXT_MORNING)
    stack.on_claim = lambda key, *_: key == ("pool", "p") and site.operator.submit("g1")
    assert "It goes on without g1" in stack.up().text
    assert kube.owners(site).keys() == {"s1", "s2", "g2"}
    stack.on_claim = lambda *_: None
    stack.up()
    assert fold(stack.members("p")) == "g[2-3]"


def test_nodes_move_from_a_day_pool_to_a_night_pool_unwiped(lend):
    site, stack = lend(day=by_day(4, removal={"max_nodes": 1}), night=by_day(3, start="0 18 * * *"))
    site.set_time(EVENING)
    stack.up()
    assert (fold(stack.members("night")), wiped(site)) == ("g[1-3]", {"g4"})


def test_the_record_says_since_when(lend):
    site, stack = lend(p=GPUS | {"size": 1})
    site.set_time(EVENING)
    stack.pools["p"]["size"] = 2
    stack.up()
    since = {name: in_iso(when)[11:15] for (_, name), when in record.read(site.kubernetes.api).since.items()}
    assert since == {"s1": "09:0", "s2": "09:0", "g1": "09:0", "g2": "19:0"}
