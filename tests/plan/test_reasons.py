"""A new automatic reason is one function in `REASONS`. The plan, the limits and the rules follow from it."""

import pytest

from pulumi_spur_provider.plan.choice import reasons
from pulumi_spur_provider.plan.workloads import short_pools
from support.edits import EditedSite, alike

POOL = {"partition": "work", "size": 2, "reason": "retires", "removal": {"max_nodes": 0}}


def is_labelled_to_retire(pool):
    """The pool's `reason` stands in for an input that switches this on."""
    if pool.spec.reason != "retires":
        return None
    machines = pool.observed.fleet.machines
    return reasons.GiveBack("retired", [name for name in pool.nodes if "retire" in machines[name].labels])


@pytest.fixture(autouse=True)
def retiring(monkeypatch):
    monkeypatch.setattr(reasons, "REASONS", (*reasons.REASONS, is_labelled_to_retire))


def lend(pool=POOL, **cluster):
    site = EditedSite(alike("w[1-3]"), {"p": pool}, cluster)
    site.relabel("w1", retire="yes")
    return site


def test_the_edit_that_switches_it_on_is_the_cause():
    site = lend(POOL | {"reason": "stays"})
    site.pools["p"] = POOL
    assert site.refusal().errors["too-many-nodes"] == "w1"


def test_a_blocked_node_waits_and_is_not_taken_back():
    site = lend()
    site.add_volume("w1")
    for _ in range(2):
        assert site.up().warnings["node-leaving"] == "w1"
        assert site.states() == {"w1": "leaving", "w2": "member", "w3": "member"}
    site.volumes.clear()
    site.up()
    assert site.wiped == {"w1"}


def test_a_pool_with_no_size_keeps_a_leaving_node_once_an_edit_lifts_the_reason():
    site = lend(POOL | {"size": None})
    site.add_volume("w1")
    assert site.up().warnings["node-leaving"] == "w1"
    site.edit(reason="stays")
    assert site.states() == dict.fromkeys(["w1", "w2", "w3"], "member")


def test_with_no_node_to_take_its_place_the_pool_is_short():
    site = lend()
    site.run_jobs("w3")
    assert "too-few-nodes" in site.up().warnings
    assert site.states() == {"w2": "member"}


@pytest.mark.parametrize(("is_blocked", "members"), [(False, "w[2-3]"), (True, "w2")])
def test_at_a_limit_it_is_replaced_only_if_it_can_go(is_blocked, members):
    site = lend(limits={"stacks": {"*": {"nodes": 2}}})
    if is_blocked:
        site.add_volume("w1")
    assert ("stack-limit" in site.up().warnings) == is_blocked
    assert site.members() == members


@pytest.mark.parametrize(("accepted", "excused"), [(True, {"p"}), (False, set())])
def test_a_short_pool_excuses_only_workloads_that_are_not_edited(accepted, excused):
    site = lend()
    site.run_jobs("w3")
    site.up()
    assert short_pools.among([site.claims["p"]], accepted=accepted) == excused
