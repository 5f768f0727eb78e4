"""Improving a layout in which everything fits: fewer moves, and groups further apart."""

from collections.abc import Iterator
from functools import cache

from .greedy import refit
from .layout import Layout
from .model import GPUS, fits, total
from .repair import Repair
from .step_limit import StepLimit

_STEPS_PER_TRY = 20_000


def undo_moves(layout: Layout, limit: StepLimit) -> None:
    """Undo each move of a running item for which no other running item has to leave its bin."""
    for index, item in enumerate(layout.items):
        if limit and item.previous is not None and not layout.is_unmoved(index):
            _try_move(layout, index, item.previous, Repair(layout, keep_running=True), limit)


def improve_greedily(layout: Layout) -> None:
    """Move items for which a better bin has room, for as long as that lessens the flaws."""
    while candidates := sorted({*_misplaced(layout), *_crowded(layout)}):
        before = layout.flaws()
        refit(layout, candidates)
        if layout.flaws() >= before:
            return


def spread_groups(layout: Layout, limit: StepLimit) -> None:
    """Separate items of one group, moving other new items to make room."""
    for index in _crowded(layout):
        allowed, source = layout.items[index].allowed, layout.bin_of[index]
        if not limit or source is None or layout.is_unmoved(index) or not (peers := layout.peers(index, source)):
            continue
        limit.spend(25 * len(allowed))
        targets = [b for b in sorted(allowed) if layout.peers(index, b) < peers and _could_hold(layout, index, b)]
        if targets:
            target = min(targets, key=lambda bin_: layout.overload_with(index, bin_))
            _try_move(layout, index, target, Repair(layout, keep_running=True, apart=True), limit)


def _misplaced(layout: Layout) -> Iterator[int]:
    """Yield the items that have no bin, were moved, or are in a GPU bin although they could do without one."""
    gpu_bins = {bin_ for bin_, capacity in enumerate(layout.capacities) if capacity[GPUS]}
    only_gpu_bins = cache(gpu_bins.issuperset)
    for index, (item, bin_) in enumerate(zip(layout.items, layout.bin_of, strict=True)):
        wastes_gpus = bin_ in gpu_bins and not item.demand[GPUS] and not only_gpu_bins(item.allowed)
        if not layout.is_unmoved(index) and (bin_ is None or item.previous is not None or wastes_gpus):
            yield index


def _crowded(layout: Layout) -> list[int]:
    """Return the newly placed items that would meet fewer of their group in another of their allowed bins."""

    @cache
    def fewest(group: str | None, allowed: frozenset[int]) -> int:
        return min(layout.group_counts[group].get(bin_, 0) for bin_ in allowed)

    return [
        index
        for index, (item, bin_) in enumerate(zip(layout.items, layout.bin_of, strict=True))
        if bin_ is not None and bin_ != item.previous
        if (peers := layout.peers(index, bin_)) and peers > fewest(item.group, item.allowed)
    ]


def _could_hold(layout: Layout, index: int, bin_: int) -> bool:
    """Return whether the item would fit in the bin if all but its running items left."""
    movable = (layout.items[member].demand for member in layout.members[bin_] if not layout.is_unmoved(member))
    return fits(layout.items[index].demand, total((layout.free[bin_], *movable)))


def _try_move(layout: Layout, index: int, target: int, repair: Repair, limit: StepLimit) -> None:
    """Force the item into the bin, and take that back unless the overload can be repaired."""
    if not _could_hold(layout, index, target):
        return
    before = layout.bin_of[:]
    limit.spend(len(before))
    layout.move(index, target)
    if not repair.run(limit.portion(_STEPS_PER_TRY)):
        layout.restore(before)
