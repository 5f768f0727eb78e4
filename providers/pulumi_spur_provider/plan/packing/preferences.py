"""Winning back, once everything fits, the preferences that were given up on the way."""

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
    """Move items that have a better bin with room in it, until none has."""
    while misplaced := [index for index in range(len(layout.items)) if _is_misplaced(layout, index)]:
        before = layout.flaws()
        refit(layout, misplaced)
        if layout.flaws() >= before:
            return


def spread_groups(layout: Layout, budget: Budget) -> None:
    """Part items of one group, and have other new items make room for that."""
    for index, item in enumerate(layout.items):
        source = layout.bin_of[index]
        if not budget or source is None or layout.is_home(index) or not (peers := layout.peers(index, source)):
            continue
        budget.spend(3 * len(item.allowed))
        targets = [b for b in sorted(item.allowed) if layout.peers(index, b) < peers and _could_hold(layout, index, b)]
        if targets:
            target = min(targets, key=lambda bin_: layout.overload_with(index, bin_))
            _try_move(layout, index, target, Repair(layout, pinned=True, apart=True), budget)


def _is_misplaced(layout: Layout, index: int) -> bool:
    item, bin_ = layout.items[index], layout.bin_of[index]
    if bin_ is None or layout.is_home(index):
        return False
    wastes_gpus = layout.capacities[bin_][GPUS] > 0 and not item.demand[GPUS]
    return item.previous is not None or wastes_gpus or layout.peers(index, bin_) > 0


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
