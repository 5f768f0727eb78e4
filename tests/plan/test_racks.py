"""Pools that pack: which nodes they choose, and what a preview says of their labels."""

import random
import time
from collections import Counter
from itertools import combinations

import pytest

from pulumi_spur_provider.plan.model.fleet import Machine, Node
from pulumi_spur_provider.plan.scheduling import hosting
from pulumi_spur_provider.plan.selection import racks
from pulumi_spur_provider.plan.syntax.hostlist import fold
from support import plans
from support.plans import HOME, pool, running

PACKED = {"partition": "gpu", "pack_by": "rack"}


def fleet(sizes, loose="", **more):
    """Rack a has a1, a2 and so on. The `loose` nodes are in no rack."""
    nodes = plans.machines("svc[1-2]", "services", 8) | plans.machines(loose, "gpu", 128)
    for rack, size in sizes.items():
        nodes |= plans.machines(f"{rack}[1-{size}]", "gpu", 128, rack=rack, row="x")
    return plans.fleet(nodes=nodes, **more)


def having(site, names):
    """A running pool of just these nodes, which has been told to pack since."""
    first = pool(site, nodes=names).accepted
    today = running(site, HOME, first)
    return today, pool(today, first, size=len(first.members), **PACKED).accepted


@pytest.mark.parametrize(
    ("sizes", "size", "chosen"),
    [
        ({"a": 8, "b": 5, "c": 4}, 4, "c[1-4]"),
        ({"a": 8, "b": 5, "c": 4}, 6, "a[1-6]"),
        ({"a": 8, "b": 5, "c": 4}, 9, "b[1-5],c[1-4]"),  # the largest rack is not always among the best
        ({"a": 8, "b": 5, "c": 4}, 10, "a[1-8],c[1-2]"),
        ({"a": 8, "b": 6, "c": 6, "d": 4}, 12, "b[1-6],c[1-6]"),  # as tight as a and d, and spares the largest
        ({"b": 4, "a": 4, "c": 4}, 6, "a[1-4],b[1-2]"),
        ({"a": 2}, 0, ""),
    ],
)
def test_the_fewest_racks_and_then_the_fewest_nodes_left_in_them(sizes, size, chosen):
    assert pool(fleet(sizes), size=size, **PACKED).names == chosen


def best(free, held, wanted):
    """By trying every set of racks: how many new ones it takes, and how many free nodes they have."""
    wanted -= sum(free[rack] for rack in held)
    others = [number for rack, number in free.items() if rack not in held]
    sets = (each for length in range(len(others) + 1) for each in combinations(others, length))
    return min((len(each), sum(each)) for each in sets if sum(each) >= wanted)


def test_the_choice_is_optimal_on_1000_seeded_fleets():
    for seed in range(1000):
        rng = random.Random(seed)
        sizes = {rack: rng.randint(1, rng.choice((4, 8, 14))) for rack in "abcdefghij"[: rng.randint(2, 10)]}
        names = [f"{rack}{number}" for rack, size in sizes.items() for number in range(1, size + 1)]
        rng.shuffle(names)
        had, busy = rng.randint(0, min(3, len(names) - 1)) * (seed % 2), rng.randint(0, len(names) // 3)
        members, idle = names[:had], names[had : max(len(names) - busy, had + 1)]
        site = fleet(sizes, busy=fold(set(names) - {*members, *idle}))
        site, before = having(site, fold(members)) if members else (site, None)
        wanted = rng.randint(1, len(idle))

        chosen = pool(site, before, size=had + wanted, **PACKED).accepted.members.keys()
        assert len(chosen) == had + wanted, seed
        assert {*members} <= chosen <= {*members, *idle}, seed
        free, held = Counter(name[0] for name in idle), {name[0] for name in members}
        new = {name[0] for name in chosen} - held
        assert (len(new), sum(free[rack] for rack in new)) == best(free, held, wanted), seed
        assert not new or chosen >= {name for name in idle if name[0] in held}, seed


def test_the_order_of_the_fleet_does_not_count():
    rng = random.Random(0)
    candidates = [(f"n{number}", f"r{rng.randrange(12)}") for number in range(60)]
    for number in range(1, 60):
        choices = {frozenset(racks.grow(["r3"], rng.sample(candidates, 60), number, len)) for _ in range(3)}
        assert len(choices) == 1


@pytest.mark.parametrize("most", [1, 10, 140, 3000])
def test_10000_nodes_are_packed_at_once(most):
    rng, candidates = random.Random(most), []
    while len(candidates) < 10_000:
        candidates += [(f"n{len(candidates) + n}", f"r{len(candidates)}") for n in range(rng.randint(1, most))]
    started = time.process_time()
    assert len(set(racks.grow((), candidates, 5003, lambda name: int(name[1:]) % 7))) == 5003
    assert time.process_time() - started < 3  # it takes a tenth of that


@pytest.mark.parametrize(
    ("had", "size", "then"),
    [
        ("a[1-2]", 4, "a[1-4]"),  # although c would hold it exactly
        ("a1,b[1-2]", 5, "a1,b[1-4]"),
        ("a[1-7]", 12, "a[1-8],c[1-4]"),
        ("a[1-4],b[1-2],c[1-3]", 7, "a[1-4],c[1-3]"),
        ("a[1-4],b[1-2],c[1-3]", 6, "a[1-4],c[1-2]"),
        ("a[1-2],b[1-2]", 3, "a[1-2],b1"),
        ("a1,b[1-2],z[1-3]", 4, "a1,b[1-2],z1"),
        ("a1,b1,c1", 3, "a1,b1,c1"),
    ],
)
def test_it_grows_in_its_racks_and_empties_the_one_where_it_has_least(had, size, then):
    today, before = having(fleet({"a": 8, "b": 5, "c": 4}, loose="z[1-3]"), had)
    assert pool(today, before, size=size, **PACKED).names == then


def test_no_member_moves_when_pack_by_is_added_or_a_node_is_relabelled():
    spread = pool(fleet({"a": 4, "b": 4}), nodes="a1,b1").accepted
    today = running(fleet({"a": 4, "b": 4}), HOME, spread)
    packed = pool(today, spread, size=2, **PACKED)
    assert packed.accepted.lines == {"a1": "zone a, rack a, 128 CPUs", "b1": "zone a, rack b, 128 CPUs"}
    assert "not-repacked" in packed.notes

    same = pool(today, packed.claim, size=2, **PACKED)
    assert (same.accepted.revision, same.notes, same.warnings) == (packed.claim.revision, {}, {})
    moved = running(fleet({"a": 4, "b": 4}, labels={"b1": {"rack": "c"}}), HOME, spread)
    after = pool(moved, packed.claim, size=2, **PACKED)
    assert (after.names, after.claim.revision) == ("a1,b1", packed.claim.revision + 1)


@pytest.mark.parametrize(
    ("busy", "size", "chosen"),
    [
        ("b[1-4]", 4, "a[1-4]"),  # idle before a tighter fit
        ("a[1-2],b1", 4, "a[3-6]"),
        ("a[1-3],b1", 6, "a[1-6]"),  # one rack before idle
        ("a[1-3]", 7, "a[4-6],b[1-4]"),
    ],
)
def test_a_pool_that_may_wait_does_so_only_to_save_a_rack(busy, size, chosen):
    assert pool(fleet({"a": 6, "b": 4}, busy=busy), size=size, busy_nodes="wait", **PACKED).names == chosen


def test_of_equally_few_racks_it_takes_those_that_are_free_soonest():
    free_at = {"a1": 1, "a2": 9, "b1": 5, "b2": 6, "b3": 7, "c1": 0}
    assert racks.grow((), [(name, name[0]) for name in free_at], 2, free_at.get) == ["b1", "b2"]


def test_nodes_in_no_rack_are_taken_last_with_a_warning():
    site = fleet({"a": 1, "b": 1}, loose="z[1-3]")
    assert (pool(site, size=2, **PACKED).names, pool(site, size=2, **PACKED).warnings) == ("a1,b1", {})
    outcome = pool(site, size=3, **PACKED)
    assert outcome.names == "a1,b1,z1"
    assert outcome.warnings == {"node-without-rack": "z1"}


REFUSALS = [
    ({"pack_by": "Rack"}, "label-not-found", "pack_by"),
    ({"pack_by": " "}, "invalid-input", "pack_by"),
    ({"pack_by": "rack", "labels": {"rack": "a"}}, "conflicting-labels", "labels"),
    ({"copy_labels": "row", "labels": {"row": "a"}}, "conflicting-labels", "labels"),
    ({"copy_labels": ["a b"]}, "invalid-input", "copy_labels"),
    ({"copy_labels": ["pulumi-spur/pool"]}, "invalid-input", "copy_labels"),
    ({"copy_labels": ["kubernetes.io/arch"]}, "invalid-input", "copy_labels"),
    ({"pack_by": "rack", "size": 5}, "too-few-nodes", "size"),
]


@pytest.mark.parametrize(("given", "code", "to_mend"), REFUSALS)
def test_what_is_refused(given, code, to_mend):
    (error,) = pool(fleet({"a": 4}), **{"partition": "gpu", "size": 1} | given).report.errors
    assert (error.code, error.input) == (code, to_mend)


WARNED_OF = {
    "nothing-to-pack": {"pack_by": "rack"},
    "label-not-found": {"copy_labels": ["rows"]},
    "label-not-copied": {"pack_by": "in rack", "size": 1},
}


@pytest.mark.parametrize(("code", "given"), WARNED_OF.items())
def test_what_is_warned_of_when_it_is_first_written(code, given):
    site = fleet({"a": 2}, labels={"a2": {"in rack": "a"}})
    first = pool(site, partition="gpu", **given)
    assert list(first.warnings) == [code]
    assert not pool(running(site, HOME, first.accepted), first.claim, partition="gpu", **given).warnings


def test_a_label_that_has_left_the_fleet_fails_no_update():
    before = pool(fleet({"a": 2}), size=2, **PACKED).accepted
    bare = plans.fleet(nodes=plans.NODES | dict.fromkeys(("a1", "a2"), Node(Machine(("gpu",)))))
    assert pool(running(bare, HOME, before), before, size=2, **PACKED).names == "a[1-2]"


def test_only_what_kubernetes_takes_is_copied_and_the_rest_still_packs():
    odd = {"a1": {"in rack": "one"}, "b1": {"in rack": "two", "row": "not/valid"}, "b2": {"in rack": "two"}}
    site = fleet({"a": 2, "b": 2}, labels=odd)
    outcome = pool(site, partition="gpu", size=2, pack_by="in rack", copy_labels="row, rack")
    assert outcome.warnings == {"label-not-copied": "b1"}
    copied = {
        name: {key: value for key, value in host.labels.items() if "/" not in key}
        for name, host in hosting.of_pool(outcome.accepted, site, {}).items()
    }
    assert copied == {"b1": {"rack": "b"}, "b2": {"rack": "b", "row": "x"}}
