import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.packing import measure, table, verify
from bench.packing_baselines import firework, first_fit_decreasing
from bench.packing_instances import plant, roomy
from pulumi_spur_provider.plan.workloads.packing import Item, Packing, Shortfall, pack


def vector(size):
    return (size, 0, 0) if isinstance(size, int) else size


def bins(*sizes):
    return [vector(size) for size in sizes]


def item(size, allowed=(0, 1), *, group=None, on=None):
    return Item(vector(size), frozenset(allowed), group, on)


def running(items, placement):
    return [replace(one, previous=bin_) for one, bin_ in zip(items, placement, strict=True)]


def moves(items, placement):
    return sum(one.previous not in (None, bin_) for one, bin_ in zip(items, placement, strict=True))


def clashes(items, placement):
    counts = Counter((one.group, bin_) for one, bin_ in zip(items, placement, strict=True) if one.group)
    return sum(count * (count - 1) // 2 for count in counts.values())


@pytest.fixture(params=[0, 30], ids=["small", "too large for the exact search"])
def solve(request):
    """Packs with bystanders in a bin of their own, so that the heuristics must pass each table unaided too."""

    def solve(items, capacities):
        bystanders = [item(0, (), on=len(capacities))] * request.param
        packing = pack([*items, *bystanders], [*capacities, (0, 0, 0)])
        return replace(packing, bins=packing.bins[: len(items)])

    return solve


THREE = (0, 1, 2)
GPU_FIRST = bins((4, 0, 1), 10)
PLACED = {
    "nothing to place": ([], [], ()),
    "a tie goes to the lower bin": ([item(1)], bins(4, 4), (0,)),
    "the tightest bin": ([item(3)], bins(10, 4), (1,)),
    "memory counts in the fit": ([item((2, 2, 0))], bins((4, 100, 0), (5, 4, 0)), (1,)),
    "bins are filled, not levelled": ([item(2), item(2)], bins(4, 4), (0, 0)),
    "only allowed bins": ([item(3, [0])], bins(10, 4), (0,)),
    "an item that asks for nothing": ([item(0, [1])], bins(0, 0), (1,)),
    "GPU bins are spared": ([item(3)], GPU_FIRST, (1,)),
    "GPU bins are used if need be": ([item(3), item(9)], GPU_FIRST, (0, 1)),
    "a GPU item gets its GPU": ([item(4), item((1, 0, 1))], GPU_FIRST, (1, 0)),
    "a group is spread": ([item(1, THREE, group="a")] * 3, bins(9, 9, 9), (0, 1, 2)),
    "a group shares rather than fail": ([item(2, group="a")] * 2 + [item(4, [1])], bins(4, 4), (0, 0, 1)),
    "a group avoids its running member": ([item(1, group="a", on=0), item(1, group="a")], bins(2, 9), (0, 1)),
    "a newcomer yields to a group": ([item(2, group="a")] * 2 + [item(3)], bins(5, 4), (0, 1, 0)),
    "running members are not parted": ([item(1, group="a", on=0)] * 2, bins(9, 9), (0, 0)),
    "nothing moves for a group": ([item(2, group="a")] * 2 + [item(3, on=1)], bins(5, 4), (0, 0, 1)),
    "a running item ignores a tighter bin": ([item(3, on=0)], bins(10, 3), (0,)),
    "a bin that is down keeps but does not take": ([item(1, [1], on=0), item(1, [1])], bins(2, 9), (0, 1)),
    "a large newcomer goes around": ([item(2, on=0), item(8)], bins(8, 20), (0, 1)),
    "a newcomer pushes if it must": ([item(2, on=0), item(8)], bins(8, 4), (1, 0)),
    "and pushes the fewest": (
        [item(1, THREE, on=0), item(1, THREE, on=0), item(3, THREE, on=1), item(8, THREE)],
        bins(8, 8, 3),
        (0, 0, 2, 1),
    ),
    "the fewest leave an overfull bin": ([item(1, on=0), item(1, on=0), item(4, on=0)], bins(4, 9), (0, 0, 1)),
    "the one that can leave does": ([item(2, [0], on=0), item(3, on=0)], bins(4, 9), (0, 1)),
    "the search finds what best fit misses": ([item(size) for size in (6, 5, 4, 3)], bins(10, 8), (0, 1, 0, 1)),
}


@pytest.mark.parametrize(("items", "capacities", "expected"), PLACED.values(), ids=PLACED)
def test_placed(solve, items, capacities, expected):
    packing = solve(items, capacities)
    assert packing == Packing(packing.bins, impossible=False, shortfall=None)
    assert Counter(zip(items, packing.bins, strict=True)) == Counter(zip(items, expected, strict=True))


BOTH = frozenset({0, 1})
IMPOSSIBLE = {
    "larger than any bin": ([item(1), item(9)], bins(4, 8), (0, None), Shortfall((1,), BOTH, 0, 9, 8)),
    "no GPUs": ([item((1, 0, 1))], bins(4, 8), (None,), Shortfall((0,), BOTH, 2, 1, 0)),
    "no bin has both": (
        [item((4, 4, 0))],
        bins((8, 2, 0), (2, 8, 0)),
        (None,),
        Shortfall((0,), frozenset({0}), 1, 4, 2),
    ),
    "no bin allowed": ([item(1, ())], bins(4, 4), (None,), Shortfall((0,), frozenset(), 0, 1, 0)),
    "no bin allowed, and nothing asked": ([item(0, ())], bins(4, 4), (None,), None),
    "room elsewhere does not count": (
        [item(3, [0]), item(2, [0], on=0), item(1)],
        bins(4, 99),
        (None, 0, 0),
        Shortfall((0, 1), frozenset({0}), 0, 5, 4),
    ),
    "one large item is left out, not two small": (
        [item(2, [0]), item(2, [0]), item(4, [0])],
        bins(4),
        (0, 0, None),
        Shortfall((0, 1, 2), frozenset({0}), 0, 8, 4),
    ),
    "newcomers are left out first": (
        [item(2, [0]), item(2, [0]), item(4, [0], on=0)],
        bins(4),
        (None, None, 0),
        Shortfall((0, 1, 2), frozenset({0}), 0, 8, 4),
    ),
    "too many over half a bin": ([item(6)] * 3, bins(10, 10), (0, 1, None), None),
}


@pytest.mark.parametrize(("items", "capacities", "expected", "shortfall"), IMPOSSIBLE.values(), ids=IMPOSSIBLE)
def test_impossible(solve, items, capacities, expected, shortfall):
    assert solve(items, capacities) == Packing(expected, impossible=True, shortfall=shortfall)


def test_only_a_finished_search_is_a_proof():
    items, capacities = [item(size) for size in (4, 4, 4, 4, 2)], bins(9, 9)
    assert [pack(items, capacities, effort=effort).impossible for effort in (0, 1)] == [False, True]


def test_a_large_hopeless_problem_is_given_up_without_a_claim():
    items = [item(size, range(20)) for size in (4, 4, 4, 4, 2) * 10]
    packing = pack(items, bins(9) * 20, effort=0.02)
    assert not verify(items, bins(9) * 20, packing.bins)
    assert not packing.impossible


def test_an_oversized_item_is_the_only_one_left_out():
    items = [item(size) for size in (6, 5, 4, 3, 11)] + [item(0)] * 30
    assert [index for index, bin_ in enumerate(pack(items, bins(10, 8)).bins) if bin_ is None] == [4]


def test_a_negative_capacity_counts_as_none():
    assert pack([item(1), item((0, 1, 0))], bins((4, -1, 0), (-1, 4, 0))).bins == (0, 1)


def test_one_newcomer_moves_one_item_of_a_large_cluster():
    items = [item(size, range(100), on=bin_) for bin_ in range(100) for size in (1, 1, 2, 3)] + [item(6, range(100))]
    packing = pack(items, bins(10) * 100)
    assert verify(items, bins(10) * 100, packing.bins)
    assert moves(items, packing.bins) == 1


@st.composite
def problems(draw, most_items, most_bins):
    capacities = draw(
        st.lists(st.sampled_from(bins((8, 8, 0), (8, 8, 2), (10, 6, 0), (5, 12, 1))), min_size=1, max_size=most_bins)
    )
    a_bin = st.integers(0, len(capacities) - 1)
    an_item = st.builds(
        Item,
        st.tuples(st.integers(0, 6), st.integers(0, 6), st.sampled_from([0, 0, 0, 0, 1])),
        st.sampled_from([frozenset(range(len(capacities)))] * 3 + [draw(st.frozensets(a_bin))]),
        st.sampled_from([None, "a", "b"]),
        st.none() | a_bin,
    )
    kinds = draw(st.lists(an_item, min_size=1, max_size=most_items))
    count = draw(st.integers(1, min(most_items, 3 * len(capacities))))
    return draw(st.lists(st.sampled_from(kinds), min_size=count, max_size=count)), capacities


def full_packings(items, capacities):
    for placement in product(*(one.allowed | ({one.previous} - {None}) for one in items)):
        try:
            verify(items, capacities, placement)
        except ValueError:
            continue
        yield placement


@settings(max_examples=300, deadline=None)
@given(problems(most_items=7, most_bins=3))
def test_tiny_problems_match_brute_force(problem):
    items, capacities = problem
    best = min(((moves(items, p), clashes(items, p)) for p in full_packings(items, capacities)), default=None)
    packing = pack(items, capacities, effort=0.2)
    assert verify(items, capacities, packing.bins) == (best is not None)
    assert packing.impossible == (best is None)
    assert best in (None, (moves(items, packing.bins), clashes(items, packing.bins)))


@settings(max_examples=150, deadline=None)
@given(problems(most_items=40, most_bins=16))
def test_results_are_valid_and_shortfalls_are_proofs(problem):
    items, capacities = problem
    packing = pack(items, capacities, effort=0.01)
    if verify(items, capacities, packing.bins):
        assert not packing.impossible
        assert pack(running(items, packing.bins), capacities) == packing
    if proof := packing.shortfall:
        assert packing.impossible
        for index, (bin_, capacity) in product(proof.items, enumerate(capacities)):
            if items[index].may_use(bin_) and all(map(int.__le__, items[index].demand, capacity)):
                assert bin_ in proof.bins
        rooms = [capacities[bin_][proof.resource] for bin_ in proof.bins]
        assert proof.available == (sum(rooms) if len(proof.items) > 1 else max(rooms, default=0))
        assert proof.available < proof.needed == sum(items[index].demand[proof.resource] for index in proof.items)


@settings(max_examples=100, deadline=None)
@given(problems(most_items=40, most_bins=16))
def test_running_items_stay_when_newcomers_have_room(problem):
    items, capacities = problem
    before = pack(items, capacities, effort=0).bins
    spare = range(len(capacities), len(capacities) + len(items))
    items = [replace(one, allowed=one.allowed | set(spare)) for one in running(items, before)]
    capacities += bins((6, 6, 1)) * len(spare)
    packing = pack(items, capacities, effort=0.01)
    assert verify(items, capacities, packing.bins)
    assert moves(items, packing.bins) == 0


def needing_search(count):
    """Benchmark problems of up to 95% load on which best fit alone fails."""
    problems = (plant(seed) for seed in range(1000))
    hard = (p for p in problems if p.load <= 0.95 and 24 < len(p.items) < 400)
    hard = (p for p in hard if None in pack(p.items, p.capacities, effort=0).bins)
    return [next(hard) for _ in range(count)]


def test_groups_are_spread_after_a_search():
    for problem in needing_search(8):
        # The n-th items of four neighbouring nodes form a group, so the planted packing has no clash.
        seen, items = Counter(), []
        for one, node in zip(problem.items, problem.planted, strict=True):
            seen[node] += 1
            items.append(replace(one, group=f"{node // 4}-{seen[node]}"))
        packing = pack(items, problem.capacities)
        assert verify(items, problem.capacities, packing.bins)
        assert clashes(items, packing.bins) == 0


def test_newcomers_are_fitted_around_running_items():
    for problem in needing_search(8):
        items = running(problem.items, [node if index % 2 else None for index, node in enumerate(problem.planted)])
        packing = pack(items, problem.capacities)
        assert verify(items, problem.capacities, packing.bins)
        assert moves(items, packing.bins) == 0


def test_the_hash_seed_changes_nothing():
    program = """
from dataclasses import replace
from bench.packing_instances import plant
from pulumi_spur_provider.plan.workloads.packing import pack
for problem in map(plant, range(0, 24, 2)):
    items = [replace(item, group=f"group-{index % 7}") for index, item in enumerate(problem.items)]
    print(pack(items, problem.capacities, effort=0.02))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], cwd=Path(__file__).parents[2], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first.count(b"Packing(") == 12
    assert first == second


def test_two_thousand_items_are_placed_apart_and_stay():
    items, capacities = roomy()
    packing = pack(items, capacities)
    assert verify(items, capacities, packing.bins)
    assert clashes(items, packing.bins) == 0
    assert pack(running(items, packing.bins), capacities) == packing


def test_a_sample_of_the_benchmark():
    outcomes = [measure(problem) for problem in map(plant, range(30)) if problem.load <= 0.95]
    assert f"| up to 95% | all | {len(outcomes)} | 100.0% |" in table(outcomes)


def test_the_baselines_follow_their_rules():
    items = [item(2), item(3), item(2), item(9)]
    assert firework(items, bins(5, 6)) == [0, 1, 0, None]
    assert first_fit_decreasing(items, bins(5, 6)) == [0, 0, 1, None]


@pytest.mark.parametrize(("placement", "message"), [((0, 0), "overfull"), ((1, 0), "may not use")])
def test_the_benchmark_refuses_a_broken_packing(placement, message):
    with pytest.raises(ValueError, match=message):
        verify([item(3, [0]), item(3)], bins(4, 4), placement)
