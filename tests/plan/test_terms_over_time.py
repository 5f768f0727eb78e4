"""A term changes a pool from one update to the next with no edit, through the same gate, and fails no update."""

from dataclasses import replace

import pytest

from pulumi_spur.hostlist import fold
from pulumi_spur_provider.plan.model.constraints import equal_to
from pulumi_spur_provider.plan.model.pods import Budget, Pod
from support.edits import LendingSite
from support.stack import refused

GPUS = {"partition": "gpu"}
MORNING, EVENING, NEXT_MORNING = "2027-03-01T09:00Z", "2027-03-01T19:00Z", "2027-03-02T09:00Z"
ENDING = GPUS | {"until": "2027-03-01T18:00Z"}


def by_day(most, start="0 8 * * *", **rest):
    return GPUS | {"size": 0, "schedule": [{"start": start, "duration": "10h", "size": most}]} | rest


def lend(**pools):
    site = LendingSite(at=MORNING, gpu_nodes="g[1-4]")
    site.platform.pools = pools
    site.platform.up()
    return site, site.platform


def reasons(stack, pool="p"):
    return {(fold(each.nodes), each.action, each.reason) for each in stack.claims[pool].effects.changes}


def test_a_loan_ends_and_is_taken_up_again():
    site, stack = lend(p=ENDING | {"removal": {"max_nodes": 1}})
    site.set_time(EVENING)
    assert "loan-ended" in stack.up().warnings
    assert reasons(stack) == {("g[1-4]", "wipe", "expired")}
    assert stack.is_settled
    stack.pools["p"] = GPUS | {"until": "2027-04-01T00:00Z"}
    stack.up()
    assert fold(stack.members("p")) == "g[1-4]"


@pytest.mark.parametrize(
    ("before", "after", "at", "too_many"),
    [
        (GPUS, GPUS | {"until": "2026-03-01T18:00Z"}, MORNING, "g[1-4]"),  # a slip in the year
        (by_day(4), by_day(2), MORNING, "g[3-4]"),
        (by_day(4), by_day(4, start="0 12 * * *"), MORNING, "g[1-4]"),
        (by_day(4, size=3), by_day(4, size=1), EVENING, "g[3-4]"),
        (by_day(4, size=2), by_day(4, size=1), EVENING, None),
    ],
)
def test_max_nodes_limits_an_edit_of_the_terms(before, after, at, too_many):
    site, stack = lend(p=before)
    site.set_time(at)
    stack.pools["p"] = after | {"removal": {"max_nodes": 1}}
    if too_many:
        with refused("too-many-nodes", too_many):
            stack.up()
    else:
        stack.up()
    assert len(site.wiped) == (0 if too_many else 3)


def a_volume(site):
    site.add_volume("g2")
    return site.volumes.clear


def a_budget(site):
    site.pods["web"] = Pod("default", "web", "g2", {"app": "web"})
    budget = Budget("default", "web", equal_to({"app": "web"}), allowed=0)
    site.budgets = (budget,)
    return lambda: setattr(site, "budgets", (replace(budget, allowed=1),))


def a_bare_pod(site):
    site.pods["shell"] = Pod("default", "shell", "g2", controller=None)
    return site.pods.clear


@pytest.mark.parametrize("obstruct", [a_volume, a_budget, a_bare_pod])
def test_what_the_gate_refuses_waits_and_the_rest_goes_on(obstruct):
    site, stack = lend(p=by_day(3))
    site.set_time(EVENING)
    mend, waits_for_pods = obstruct(site), obstruct is not a_volume
    stack.pools["other"] = {"nodes": "c1"}
    assert stack.up().warnings["node-leaving"] == "g2"
    assert (site.wiped, site.objects["c1"].ready, site.objects["g2"].cordoned) == ({"g1", "g3"}, True, waits_for_pods)
    stack.up()
    assert site.objects["g2"].cordoned == waits_for_pods
    assert (stack.members("p"), stack.is_settled) == ({"g2": "leaving"}, True)
    mend()
    stack.up()
    assert site.wiped == {"g1", "g2", "g3"}


def test_a_node_that_could_not_go_by_night_is_kept_by_day():
    site, stack = lend(p=by_day(2))
    a_volume(site)
    site.set_time(EVENING)
    stack.up()
    site.set_time(NEXT_MORNING)
    stack.up()
    assert (stack.members("p"), site.wiped) == ({"g1": "member", "g2": "member"}, {"g1"})


@pytest.mark.parametrize("order", [("day", "night"), ("night", "day")])
def test_nodes_move_from_a_day_pool_to_a_night_pool_unwiped(order):
    pools = {"day": by_day(4, removal={"max_nodes": 1}), "night": by_day(3, start="0 18 * * *")}
    site, stack = lend(**{name: pools[name] for name in order})
    site.set_time(EVENING)
    stack.up()
    assert (fold(stack.members("night")), site.wiped) == ("g[1-3]", {"g4"})
