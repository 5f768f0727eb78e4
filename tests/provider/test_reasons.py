"""A new automatic reason is one function in `REASONS`. The plan, the limits, the rules and `fleet` follow from it."""

import pytest

from pulumi_spur._cli import fleet_text
from pulumi_spur.hostlist import fold
from pulumi_spur_provider.plan.choice import reasons
from pulumi_spur_provider.plan.status import holdings, problems
from pulumi_spur_provider.plan.workloads import short_pools
from pulumi_spur_provider.resources.observing import observe
from pulumi_spur_provider.run.session import Session
from support import kube
from support.codes import by_code
from support.engine import wiped
from support.stack import Stack, refused

FLEET = {"partitions": {"svc": {"nodes": "s[1-2]"}, "work": {"nodes": "w[1-3]"}}, "nodes": {"s[1-2]": {}, "w[1-3]": {}}}
POOL = {"partition": "work", "size": 2, "reason": "retires", "removal": {"max_nodes": 0}}


def is_labelled_to_retire(pool):
    """The pool's `reason` stands in for an input that switches this on."""
    if pool.spec.reason != "retires":
        return None
    machines = pool.observed.fleet.machines
    return reasons.GiveBack("retired", [name for name in pool.nodes if "retire" in machines[name].labels])


@pytest.fixture
def site(stepped, monkeypatch):
    monkeypatch.setattr(reasons, "REASONS", (*reasons.REASONS, is_labelled_to_retire))
    return stepped(FLEET)


def lend(site, pool=POOL, **cluster):
    stack = Stack(site, {"nodes": "s[1-2]"} | cluster, {"p": pool})
    stack.up(preview=False)
    site.operator.relabel("w1", {"retire": "yes"})
    return stack


def steps(stack):
    return {(fold(each.nodes), each.action, each.reason, each.cause) for each in stack.claim("p").effects.changes}


def test_the_node_is_replaced_and_max_nodes_does_not_count_it(site):
    stack = lend(site)
    assert stack.up().notes["node-due"] == "w1"
    assert steps(stack) == {("w1", "wipe", "retired", "automatic"), ("w3", "enrol", "under its size", "automatic")}
    assert wiped(site) == {"w1"}
    assert stack.up().changed == []


def test_the_edit_that_switches_it_on_is_the_cause(site):
    stack = lend(site, POOL | {"reason": "stays"})
    stack.pools["p"] = POOL
    with refused("too-many-nodes", "w1"):
        stack.up()


def test_a_blocked_node_waits_and_is_not_taken_back(site):
    stack = lend(site)
    kube.volume(site, "data", "w1")
    for _ in range(2):
        assert stack.up().warnings["node-leaving"] == "w1"
        assert stack.members("p") == {"w1": "leaving", "w2": "member", "w3": "member"}
    kube.delete_volume(site, "data")
    stack.up()
    assert wiped(site) == {"w1"}


def test_a_pool_with_no_size_keeps_a_leaving_node_once_an_edit_lifts_the_reason(site):
    stack = lend(site, POOL | {"size": None})
    kube.volume(site, "data", "w1")
    assert stack.up().warnings["node-leaving"] == "w1"
    stack.pools["p"] = POOL | {"size": None, "reason": "stays"}
    stack.up()
    assert stack.members("p") == dict.fromkeys(["w1", "w2", "w3"], "member")


def test_with_no_node_to_take_its_place_the_pool_is_short(site):
    stack = lend(site)
    site.operator.submit("w3")
    assert "too-few-nodes" in stack.up().warnings
    assert stack.members("p") == {"w2": "member"}


@pytest.mark.parametrize(("is_blocked", "members"), [(False, "w[2-3]"), (True, "w2")])
def test_at_a_limit_it_is_replaced_only_if_it_can_go(site, is_blocked, members):
    stack = lend(site, limits={"stacks": {"*": {"nodes": 2}}})
    if is_blocked:
        kube.volume(site, "data", "w1")
    assert ("stack-limit" in stack.up().warnings) == is_blocked
    assert fold(stack.claim("p").members) == members


def test_fleet_shows_it_and_checks_it(site):
    lend(site)
    session = Session({}.get, site.environment)
    found = holdings.list_holdings(observe(session.source(preview=True), "", None))
    assert "due       w1: retired" in fleet_text.render(found, None, None)
    assert by_code(problems.find(found, 1800).errors) == {"loan-overdue": "w1"}
    session.close()


@pytest.mark.parametrize(("accepted", "excused"), [(True, {"p"}), (False, set())])
def test_a_short_pool_excuses_only_workloads_that_are_not_edited(site, accepted, excused):
    stack = lend(site)
    site.operator.submit("w3")
    stack.up()
    assert short_pools.among([stack.claim("p")], accepted=accepted) == excused
