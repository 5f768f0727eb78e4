"""Taking the fewest items out of a bin that holds too much."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from .layout import Layout
from .model import RESOURCES, Vector, fits, minus, total
from .step_limit import StepLimit

_STEPS_PER_BIN = 20_000
_MAX_DISPLACED = 3


def unplace_overload(layout: Layout) -> None:
    """Unplace items until no bin is overfull: new items before running items, and as few as will do."""
    for bin_, members in enumerate(layout.members):
        if not layout.is_overfull(bin_):
            continue
        lack = minus((0, 0, 0, 0), layout.free[bin_])
        new_items = [index for index in members if layout.items[index].previous is None]
        for index in _fewest_to_remove(layout, new_items if fits(lack, _demand(layout, new_items)) else members, lack):
            layout.move(index, None)


def make_room(layout: Layout, limit: StepLimit) -> None:
    """Place each unplaced item that would fit if a few others moved to bins that already have room for them."""
    for index in sorted(layout.unplaced(), key=lambda index: -layout.sizes[index]):
        if not limit:
            return
        for bin_, displaced in _openings(layout, index, limit):
            if _relocate(layout, displaced, limit):
                layout.move(index, bin_)
                break


def _fewest_to_remove(layout: Layout, candidates: Sequence[int], lack: Vector) -> Sequence[int]:
    """Return the fewest candidates whose removal frees `lack`, or a few more if the search runs out of steps."""
    # Small items that have somewhere to go are the easiest to place again, so they win ties.
    rest = sorted(candidates, key=lambda index: (not layout.items[index].allowed, layout.sizes[index], -index))
    limit = StepLimit(_STEPS_PER_BIN)
    for count in range(1, len(rest) + 1):
        for cover in _covers(layout, rest, count, lack, limit):
            return cover
    # There are too many subsets to try, so take whichever item covers the most of what is still lacking.
    displaced = []
    while rest and max(lack) > 0:
        displaced.append(max(rest, key=lambda index: _lack_covered(layout, index, lack)))
        rest.remove(displaced[-1])
        lack = minus(lack, layout.items[displaced[-1]].demand)
    return displaced


def _lack_covered(layout: Layout, index: int, lack: Vector) -> float:
    """Return the worth of the part of `lack` that removing this item would free."""
    return layout.worth(tuple(min(layout.items[index].demand[r], max(lack[r], 0)) for r in RESOURCES))


def _openings(layout: Layout, index: int, limit: StepLimit) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield each bin with the items that must leave it for this one to fit, the smallest such sets first."""
    item = layout.items[index]
    bins = sorted(layout.bins_for(index), key=lambda bin_: (bin_ != item.previous, layout.overload_with(index, bin_)))
    limit.spend(5 * len(layout.capacities))
    for count in range(_MAX_DISPLACED + 1):
        for bin_ in bins:
            members = sorted(layout.members[bin_], key=lambda member: (layout.is_unmoved(member), layout.sizes[member]))
            limit.spend(5 + len(members))
            for displaced in _covers(layout, members, count, minus(item.demand, layout.free[bin_]), limit):
                yield bin_, displaced


def _covers(
    layout: Layout, candidates: Sequence[int], count: int, lack: Vector, limit: StepLimit
) -> Iterator[tuple[int, ...]]:
    """Yield each set of `count` candidates that together take up at least `lack`."""
    for chosen in combinations(candidates, count):
        if not limit:
            return
        limit.spend(3 + count)
        if fits(lack, _demand(layout, chosen)):
            yield chosen


def _relocate(layout: Layout, displaced: Sequence[int], limit: StepLimit) -> bool:
    """Move all of the items to free room in other bins, or none of them. Return whether they moved."""
    sources = [layout.bin_of[index] for index in displaced]
    for index in reversed(displaced):
        item, source = layout.items[index], layout.bin_of[index]
        limit.spend(len(layout.free))
        targets = [
            b for b, room in enumerate(layout.free) if fits(item.demand, room) and item.may_use(b) and b != source
        ]
        if not targets:
            for moved, source in zip(displaced, sources, strict=True):
                layout.move(moved, source)
            return False
        layout.move(index, min(targets, key=lambda bin_: layout.worth(layout.free[bin_])))
    return True


def _demand(layout: Layout, indexes: Sequence[int]) -> Vector:
    return total(layout.items[index].demand for index in indexes)
