"""Winning back, once everything fits, the preferences that were given up on the way."""

from collections.abc import Iterator
from functools import cache

from .budget import Budget
from .greedy import refit
from .layout import Layout
from .model import GPUS, fits, total
from .repair import Repair

_STEPS_PER_TRY = 20_000


def bring_home(layout: Layout, budget: Budget) -> None:
    """Undo each move of a running item for which no other running item has to leave its bin."""
    for index, item in enumerate(layout.items):
        if budget and item.previous is not None and not layout.is_home(index):
            _try_move(layout, index, item.previous, Repair(layout, pinned=True), budget)


def take_free_gains(layout: Layout) -> None:
    """Move items for which a better bin has room, for as long as that lessens the flaws."""
    while candidates := sorted({*_misplaced(layout), *_crowded(layout)}):
        before = layout.flaws()
        refit(layout, candidates)
        if layout.flaws() >= before:
            return


def spread_groups(layout: Layout, budget: Budget) -> None:
    """Part items of one group, and have other new items make room for that."""
    for index in _crowded(layout):
        allowed, source = layout.items[index].allowed, layout.bin_of[index]
        if not budget or source is None or layout.is_home(index) or not (peers := layout.peers(index, source)):
            continue
        budget.spend(25 * len(allowed))
        targets = [b for b in sorted(allowed) if layout.peers(index, b) < peers and _could_hold(layout, index, b)]
        if targets:
            target = min(targets, key=lambda bin_: layout.overload_with(index, bin_))
            _try_move(layout, index, target, Repair(layout, pinned=True, apart=True), budget)


def _misplaced(layout: Layout) -> Iterator[int]:
    """Items that have no bin, were moved, or take up a GPU bin without using a GPU and could do without one."""
    gpu_bins = {bin_ for bin_, capacity in enumerate(layout.capacities) if capacity[GPUS]}
    only_gpu_bins = cache(gpu_bins.issuperset)
    for index, (item, bin_) in enumerate(zip(layout.items, layout.bin_of, strict=True)):
        wastes_gpus = bin_ in gpu_bins and not item.demand[GPUS] and not only_gpu_bins(item.allowed)
        if not layout.is_home(index) and (bin_ is None or item.previous is not None or wastes_gpus):
            yield index


def _crowded(layout: Layout) -> list[int]:
    """Newly placed items that would meet fewer of their group in another of their allowed bins."""

    @cache
    def fewest(group: str | None, allowed: frozenset[int]) -> int:
        return min(layout.hosts[group].get(bin_, 0) for bin_ in allowed)

    return [
        index
        for index, (item, bin_) in enumerate(zip(layout.items, layout.bin_of, strict=True))
        if bin_ is not None and bin_ != item.previous
        if (peers := layout.peers(index, bin_)) and peers > fewest(item.group, item.allowed)
    ]


def _could_hold(layout: Layout, index: int, bin_: int) -> bool:
    """Whether the item would fit if all but the bin's running items left."""
    movable = (layout.items[member].demand for member in layout.members[bin_] if not layout.is_home(member))
    return fits(layout.items[index].demand, total((layout.free[bin_], *movable)))


def _try_move(layout: Layout, index: int, target: int, repair: Repair, budget: Budget) -> None:
    """Force the item into the bin, and take that back unless the overload can be repaired."""
    if not _could_hold(layout, index, target):
        return
    before = layout.bin_of[:]
    budget.spend(len(before))
    layout.move(index, target)
    if not repair.run(budget.portion(_STEPS_PER_TRY)):
        layout.restore(before)
