"""Taking the fewest items out of a bin that holds too much."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from .budget import Budget
from .layout import Layout
from .model import RESOURCES, Vector, fits, minus, total

_STEPS_PER_BIN = 20_000
_MOST_PUSHED_OUT = 3


def shed_overload(layout: Layout) -> None:
    """Unplace items until no bin is overfull: newcomers before running items, and as few as will do."""
    for bin_, members in enumerate(layout.members):
        if not layout.is_overfull(bin_):
            continue
        lack = minus((0, 0, 0), layout.free[bin_])
        newcomers = [index for index in members if layout.items[index].previous is None]
        for index in _fewest(layout, newcomers if fits(lack, _demand(layout, newcomers)) else members, lack):
            layout.move(index, None)


def make_room(layout: Layout, budget: Budget) -> None:
    """Place each unplaced item for which it is enough that a few others step straight into free room."""
    for index in sorted(layout.unplaced(), key=lambda index: -layout.sizes[index]):
        if not budget:
            return
        for bin_, leavers in _openings(layout, index, budget):
            if _relocate(layout, leavers, budget):
                layout.move(index, bin_)
                break


def _fewest(layout: Layout, candidates: Sequence[int], lack: Vector) -> Sequence[int]:
    # Small items that have somewhere to go are the easiest to place again, so they win ties.
    rest = sorted(candidates, key=lambda index: (not layout.items[index].allowed, layout.sizes[index], -index))
    budget = Budget(_STEPS_PER_BIN)
    for count in range(1, len(rest) + 1):
        for cover in _covers(layout, rest, count, lack, budget):
            return cover
    # There are too many subsets to try, so take whichever item covers the most of what is still lacking.
    leavers = []
    while rest and max(lack) > 0:
        leavers.append(max(rest, key=lambda index: _relief(layout, index, lack)))
        rest.remove(leavers[-1])
        lack = minus(lack, layout.items[leavers[-1]].demand)
    return leavers


def _relief(layout: Layout, index: int, lack: Vector) -> float:
    cpu, memory, gpus = (min(layout.items[index].demand[r], max(lack[r], 0)) for r in RESOURCES)
    return layout.worth((cpu, memory, gpus))


def _openings(layout: Layout, index: int, budget: Budget) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Bins and who would have to leave them for the item to fit, the fewest leavers first."""
    item = layout.items[index]
    bins = sorted(layout.bins_for(index), key=lambda bin_: (bin_ != item.previous, layout.overload_with(index, bin_)))
    budget.spend(5 * len(layout.capacities))
    for count in range(_MOST_PUSHED_OUT + 1):
        for bin_ in bins:
            members = sorted(layout.members[bin_], key=lambda member: (layout.is_home(member), layout.sizes[member]))
            budget.spend(5 + len(members))
            for leavers in _covers(layout, members, count, minus(item.demand, layout.free[bin_]), budget):
                yield bin_, leavers


def _covers(
    layout: Layout, candidates: Sequence[int], count: int, lack: Vector, budget: Budget
) -> Iterator[tuple[int, ...]]:
    """The sets of `count` candidates that together hold at least `lack`."""
    for chosen in combinations(candidates, count):
        if not budget:
            return
        budget.spend(3 + count)
        if fits(lack, _demand(layout, chosen)):
            yield chosen


def _relocate(layout: Layout, leavers: Sequence[int], budget: Budget) -> bool:
    """Move all of the items to free room in other bins, or none of them."""
    sources = [layout.bin_of[index] for index in leavers]
    for index in reversed(leavers):
        item, source = layout.items[index], layout.bin_of[index]
        budget.spend(len(layout.free))
        targets = [
            b for b, room in enumerate(layout.free) if fits(item.demand, room) and item.may_use(b) and b != source
        ]
        if not targets:
            for leaver, source in zip(leavers, sources, strict=True):
                layout.move(leaver, source)
            return False
        layout.move(index, min(targets, key=lambda bin_: layout.worth(layout.free[bin_])))
    return True


def _demand(layout: Layout, indexes: Sequence[int]) -> Vector:
    return total(layout.items[index].demand for index in indexes)
