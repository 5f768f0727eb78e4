from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulumi_spur_provider.plan.model.fleet import Component
from pulumi_spur_provider.plan.syntax.hostlist import fold
from support.plans import HOME, NODES, cluster, fleet, machines, pool, running

GPUS = {"partition": "gpu"}


@pytest.mark.parametrize(
    ("on", "given", "members"),
    [
        (fleet(), {"partition": "batch", "size": 4}, "cpu[1-4]"),
        (fleet(), GPUS, "gpu[01-06]"),
        (fleet(), GPUS | {"size": 0}, ""),
        (fleet(busy="gpu01"), GPUS | {"size": 3}, "gpu[02-04]"),
        (fleet(busy="gpu01"), GPUS | {"size": 3, "busy_nodes": "share"}, "gpu[02-04]"),
        (fleet(states={"gpu01": ("drain", ""), "gpu02": ("reserved", "r")}), GPUS | {"size": 3}, "gpu[03-05]"),
        (fleet(states={"gpu01": ("down", "")}), GPUS, "gpu[02-06]"),
        (fleet(), {"nodes": "cpu[1,4,7,2]", "size": 2}, "cpu[1-2]"),
        (fleet(), {"nodes": "cpu2,svc[1-2]", "size": 1}, "svc2"),
    ],
)
def test_growth_is_even_and_takes_healthy_idle_nodes(on, given, members):
    assert pool(on, **given).names == members


def test_a_shortage_names_each_match_that_the_pool_cannot_have():
    inference = pool(name="inference", nodes="gpu[01-02]").accepted
    on = fleet(busy="gpu[03-04]", states={"gpu05": ("drain", "bad DIMM")})
    assert pool(on, earlier=[inference], size=3, **GPUS).errors == {"too-few-nodes": "gpu[01-05]"}


@pytest.mark.parametrize(
    ("today", "edit", "members", "wiped"),
    [
        ({}, {"size": 3}, "gpu[01-03]", "gpu04"),
        ({"busy": "gpu04"}, {"size": 2}, "gpu[01-02]", "gpu[03-04]"),
        ({}, {"exclude": "gpu02"}, "gpu[01,03-05]", "gpu02"),
        ({}, {"size": 0}, "", "gpu[01-04]"),
        ({}, {"size": None}, "gpu[01-06]", ""),
        ({"missing": "gpu02"}, {}, "gpu[01-04]", ""),
        ({"missing": "gpu[01-06]"}, {}, "gpu[01-04]", ""),
        ({"missing": "gpu04"}, {"size": 3}, "gpu[01-03]", ""),
        ({"labels": {"gpu02": {"kind": "other"}}}, {}, "gpu[01-04]", ""),
        ({"labels": {"gpu02": {"kind": "other"}}}, {"exclude": "gpu06"}, "gpu[01-04]", ""),
        (
            {"labels": {"gpu02": {"kind": "other"}}},
            {"selector": None, "nodes": "gpu[01,03-05]"},
            "gpu[01,03-05]",
            "gpu02",
        ),
        ({}, {"requires": {"labels": "zone=a"}, "size": 2}, "gpu[01,04]", "gpu[02-03]"),
    ],
)
def test_only_an_edit_drops_a_member(today, edit, members, wiped):
    first = {"selector": {"kind": "gpu"}, "size": 4}
    before = pool(**first).accepted
    outcome = pool(running(fleet(**today), HOME, before), before, **first | edit)
    assert (fold(outcome.claim.members), fold(outcome.claim.effects.wipe)) == (members, wiped)
    assert outcome.errors == ({"batch-jobs": today["busy"]} if "busy" in today else {})


def test_a_dropped_node_that_is_down_is_leaving_and_comes_back_if_the_edit_is_undone():
    before = pool(size=2, **GPUS).accepted
    today = running(fleet(missing="gpu02"), HOME, before)
    shrunk = pool(today, before, size=1, **GPUS).accepted
    assert shrunk.outputs()["members"]["gpu02"] == {"role": "worker", "zone": "b", "state": "leaving"}
    assert (shrunk.outputs()["hostlist"], shrunk.outputs()["nodes_by_zone"]) == ("gpu01", {"a": ["gpu01"]})
    assert pool(today, shrunk, size=1, **GPUS).accepted.revision == shrunk.revision
    assert pool(today, shrunk, size=2, **GPUS).names == "gpu[01-02]"


def test_a_member_that_stops_matching_stays_with_a_warning():
    before = pool(selector="kind=gpu", size=1).accepted
    outcome = pool(running(fleet(labels={"gpu01": {"kind": "x"}}), HOME, before), before, selector="kind=gpu", size=1)
    assert outcome.accepted.lines == {"gpu01": "zone a, 8 x mi300x, no longer matches"}
    assert outcome.warnings == {"member-no-longer-matches": "gpu01"}


def test_neither_a_wider_selector_nor_an_undone_exclusion_drops_a_member_that_stopped_matching():
    before = pool(selector="kind=gpu,zone=a").accepted
    today = running(fleet(labels={"gpu01": {"kind": "x"}}), HOME, before)
    assert not pool(today, before, selector="kind=gpu").accepted.effects.wipe
    stray = pool(today, before, selector="kind=gpu,zone=a").accepted
    excluded = pool(today, stray, selector="kind=gpu,zone=a", exclude="gpu01").accepted
    assert pool(today, excluded, selector="kind=gpu,zone=a").names == "gpu[01,04]"


def test_a_member_that_stopped_matching_goes_only_with_every_term_that_can_have_brought_it():
    before = pool(selector="kind=cpu", **GPUS).accepted
    today = running(fleet(labels={"cpu1": {"kind": "x"}}), HOME, before)
    assert not pool(today, before, selector="kind=cpu", nodes="gpu[01-06]").accepted.effects.wipe
    assert pool(today, before, nodes="cpu[2-12],gpu[01-06]").accepted.effects.wipe == {"cpu1"}


@pytest.mark.parametrize(("exclude", "meant"), [("gpu1", "gpu01"), ("GPU[01-02]", "gpu[01-02]"), ("gpu10", None)])
def test_an_exclusion_that_misses_by_case_or_padding_is_warned_of(exclude, meant):
    assert pool(exclude=exclude, **GPUS).warnings == ({"misspelt-exclude": meant} if meant else {})


def test_following_the_fleet_mentions_a_busy_newcomer():
    before = pool(fleet(missing="gpu06"), follow_fleet=True, **GPUS).accepted
    outcome = pool(running(fleet(busy="gpu06"), HOME, before), before, follow_fleet=True, **GPUS)
    assert outcome.notes == {"new-matches": "gpu06"}


def test_a_new_taint_that_evicts_is_warned_of():
    before = pool(nodes="gpu01", taints="a:NoSchedule").accepted
    outcome = pool(running(fleet(), HOME, before), before, nodes="gpu[01-02]", taints="a:NoExecute")
    assert outcome.warnings == {"pods-evicted": "gpu01"}


def test_where_no_node_can_be_added_the_scope_comes_before_balance():
    home = cluster(nodes="cpu[1,4,7]").accepted
    assert pool(fleet(v080=True), home=home, partition="batch", size=2).names == "cpu[4,7]"


def test_a_worker_of_the_scope_is_only_labelled():
    before = pool(nodes="svc2,gpu01").accepted
    assert (before.owned, before.effects.enrol) == ({"gpu01"}, {"gpu01"})
    assert not pool(running(fleet(), HOME, before), before, nodes="gpu01").accepted.effects.wipe


REFUSALS = {
    "A control plane": (fleet(), HOME, {"nodes": "svc1"}, {"node-unavailable": "svc1"}),
    "A match that runs a job": (fleet(busy="gpu01"), HOME, GPUS, {"node-unavailable": "gpu01"}),
    "A cluster of one node": (fleet(), cluster(nodes="svc1").accepted, GPUS, {"single-node": "gpu[01-06]"}),
    "Spur v0.8.0": (fleet(v080=True), HOME, GPUS, {"members-are-fixed": "gpu[01-06]"}),
    "A member that nobody owns": (
        running(fleet(), HOME, also="gpu01"),
        HOME,
        {"nodes": "gpu01"},
        {"node-unavailable": "gpu01"},
    ),
    "Two names for one Node": (
        fleet(nodes=NODES | machines("GPU01", "gpu", 8)),
        HOME,
        GPUS,
        {"shared-node": "GPU01,gpu01"},
    ),
    "A name that no Node can have": (
        fleet(nodes=NODES | machines("a_b", "x", 8)),
        HOME,
        {"nodes": "a_b"},
        {"node-unavailable": "a_b"},
    ),
}


@pytest.mark.parametrize(("on", "home", "given", "errors"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(on, home, given, errors):
    assert pool(on, home=home, **given).errors == errors


def test_the_scope_cannot_drop_a_worker_that_a_pool_uses():
    labelled = pool(nodes="svc2").accepted
    today = running(fleet(), HOME)
    narrower = cluster(today, HOME, nodes="svc1").accepted
    assert pool(today, labelled, home=narrower, nodes="svc2").errors == {"node-in-use": "svc2"}
    assert pool(today, labelled, home=narrower, nodes="svc2", size=0).names == ""


@given(st.permutations(list(NODES)), st.integers(0, 12), st.integers(0, 12), st.sets(st.sampled_from(list(NODES))))
def test_the_plan_is_even_and_stable_whatever_the_order_and_the_jobs(order, first, second, busy):
    shuffled = replace(fleet(), nodes={name: NODES[name] for name in order})
    before = pool(shuffled, partition="batch", size=first).accepted
    assert before.dump() == pool(partition="batch", size=first).accepted.dump()

    after = pool(running(shuffled, HOME, before), before, partition="batch", size=second).accepted
    assert after.owned <= before.owned or before.owned <= after.owned
    per_zone = Counter(dict.fromkeys("abc", 0)) + Counter(member.zone for member in after.members.values())
    assert max(per_zone[zone] for zone in "abc") - min(per_zone[zone] for zone in "abc") <= 1

    later = running(fleet(busy=",".join(busy)), HOME, after)
    assert pool(later, after, partition="batch", size=second).accepted.revision == after.revision


def test_a_cluster_that_spur_started_alone_says_what_happened():
    today = running(fleet(), HOME)
    components = today.cluster.components | {"svc1": Component("single", "active")}
    today = replace(today, cluster=replace(today.cluster, components=components))
    home = cluster(today, HOME, nodes="svc[1-2]")
    assert home.warnings == {"single-node": ""}
    assert pool(today, home=home.accepted, **GPUS).errors == {"single-node": "gpu[01-06]"}
