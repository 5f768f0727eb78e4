"""The order in which the methods are tried: the cheapest and least disruptive first."""

from collections import Counter
from collections.abc import Sequence

from .bounds import check_bounds
from .displacement import make_room, unplace_overload
from .exact import branch_and_bound
from .greedy import fill
from .layout import Layout
from .model import Item, Packing, Vector
from .preferences import improve_greedily, spread_groups, undo_moves
from .repair import Repair
from .step_limit import StepLimit

_MAX_STEPS = 20_000_000
_STEPS_PER_PAIR = 2_000
_EXACT_UP_TO = 24
_EXACT_STEPS = 1_500_000
_EFFORT_WHEN_IMPOSSIBLE = 0.02


def pack(
    items: Sequence[Item], capacities: Sequence[Vector], slots: Sequence[int] = (), *, effort: float = 1.0
) -> Packing:
    """Give each item a bin, moving as few running items and keeping groups as far apart as can be found.

    `slots` has how many items each bin holds, if that is limited. `effort` scales every step limit, and at 0 leaves
    only best fit and the bounds. A negative capacity counts as 0.
    """

    def solve(slots_taken: int, slots_free: Sequence[int]) -> Packing:
        padded = [Item((*each.demand, slots_taken), each.allowed, each.group, each.previous) for each in items]
        rooms = [
            tuple(max(room, 0) for room in (*each, free)) for each, free in zip(capacities, slots_free, strict=True)
        ]
        return _solve(padded, rooms, effort)

    # Slots are seldom scarce, and counting them would distort what the search takes an item's size to be.
    packing = solve(0, [0] * len(capacities))
    held = Counter(packing.bins)
    return solve(1, slots) if any(held[bin_] > max(free, 0) for bin_, free in enumerate(slots)) else packing


def _solve(items: Sequence[Item], capacities: Sequence[Vector], effort: float) -> Packing:
    """Pack by best fit, search for room for what is left out, and then improve. Small problems are solved exactly."""
    layout = _first_attempt(items, capacities)
    impossible, shortfall = False, None
    if layout.unplaced():
        bounds = check_bounds(items, layout.capacities)
        impossible, shortfall = bool(bounds.surplus), bounds.shortfall
        if impossible:
            effort *= _EFFORT_WHEN_IMPOSSIBLE
            _search_without(layout, bounds.surplus, effort)
        else:
            _search(layout, effort)
    _improve(layout, effort)
    if len(items) <= _EXACT_UP_TO and any(layout.flaws()):
        impossible |= branch_and_bound(layout, StepLimit(int(effort * _EXACT_STEPS)))
        improve_greedily(layout)
    return Packing(tuple(layout.bin_of), impossible, shortfall)


def _first_attempt(items: Sequence[Item], capacities: Sequence[Vector]) -> Layout:
    """Return a layout in which running items stay as far as they fit, and the rest are placed by best fit."""
    layout = Layout(items, capacities)
    layout.restore(item.previous for item in items)
    unplace_overload(layout)
    fill(layout)
    return layout


def _search(layout: Layout, effort: float) -> None:
    """Place what best fit left out, moving running items only after the search around them has failed."""
    movable = [index for index in range(len(layout.items)) if not layout.is_unmoved(index)]
    if len(movable) == len(layout.items):
        _force_and_repair(layout, _step_limit(layout, len(movable), effort), keep_running=True)
        return
    if _may_fit_around_running(layout, movable):
        _force_and_repair(layout, _step_limit(layout, len(movable), effort / 2), keep_running=True)
    limit = _step_limit(layout, len(layout.items), effort / 2)
    make_room(layout, limit.portion(limit.steps // 4))
    _force_and_repair(layout, limit, keep_running=False)


def _search_without(layout: Layout, surplus: frozenset[int], effort: float) -> None:
    """Look for a better attempt at an impossible problem, so that a failure names only the items that cause it."""
    wanted = [index for index in range(len(layout.items)) if index not in surplus]
    reduced = _first_attempt([layout.items[index] for index in wanted], layout.capacities)
    if reduced.unplaced():
        _search(reduced, effort)
    attempt = Layout(layout.items, layout.capacities)
    for index, bin_ in zip(wanted, reduced.bin_of, strict=True):
        attempt.move(index, bin_)
    _keep_better(layout, attempt)


def _may_fit_around_running(layout: Layout, movable: list[int]) -> bool:
    """Return False if the bounds prove that the movable items cannot fit unless a running one moves."""
    running = Layout(layout.items, layout.capacities)
    running.restore(bin_ if layout.is_unmoved(index) else None for index, bin_ in enumerate(layout.bin_of))
    return not check_bounds([layout.items[index] for index in movable], running.free).surplus


def _force_and_repair(layout: Layout, limit: StepLimit, *, keep_running: bool) -> None:
    """Force the unplaced items into the bins that they overload least, and repair that."""
    attempt = Layout(layout.items, layout.capacities)
    attempt.restore(layout.bin_of)
    for index in sorted(layout.unplaced(), key=lambda index: -layout.sizes[index]):
        if not limit:
            break
        bins = layout.bins_for(index)
        attempt.move(index, min(bins, key=lambda bin_: attempt.overload_with(index, bin_), default=None))
        limit.spend(len(layout.capacities) + 6 * len(bins))
    Repair(attempt, keep_running=keep_running).run(limit)
    unplace_overload(attempt)
    _keep_better(layout, attempt)


def _keep_better(layout: Layout, attempt: Layout) -> None:
    """Fill the attempt's free room, and copy it into `layout` if it has lesser flaws."""
    fill(attempt)
    if attempt.flaws() < layout.flaws():
        layout.restore(attempt.bin_of)


def _improve(layout: Layout, effort: float) -> None:
    """Undo moves and separate groups, as far as that leaves no item without a bin."""
    improve_greedily(layout)
    if layout.unplaced():
        return
    limit = _step_limit(layout, len(layout.items), effort / 5)
    undo_moves(layout, limit)
    spread_groups(layout, limit)
    improve_greedily(layout)


def _step_limit(layout: Layout, movable: int, effort: float) -> StepLimit:
    """Return a limit that grows with the number of possible moves and exchanges, up to a few seconds' worth."""
    return StepLimit(int(effort * min(_MAX_STEPS, _STEPS_PER_PAIR * movable * (movable + len(layout.capacities)))))
