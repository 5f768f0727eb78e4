"""The order in which the methods are tried: the cheapest and least disruptive first."""

from collections.abc import Sequence

from .bounds import check_bounds
from .budget import Budget
from .eviction import make_room, shed_overload
from .exact import perfect
from .greedy import fill
from .layout import Layout
from .model import Item, Packing, Vector
from .preferences import bring_home, spread_groups, take_free_gains
from .repair import Repair

_MOST_STEPS = 20_000_000
_STEPS_PER_PAIR = 2_000
_EXACT_UP_TO = 24
_EXACT_STEPS = 1_500_000
_EFFORT_WHEN_IMPOSSIBLE = 0.02


def pack(items: Sequence[Item], capacities: Sequence[Vector], *, effort: float = 1.0) -> Packing:
    """Give each item a bin, moving as few running items and keeping groups as far apart as can be found.

    `effort` scales every search budget, and at 0 leaves only best fit and the bounds. A negative capacity counts as 0.
    """
    layout = _first_attempt(items, [(max(cpu, 0), max(memory, 0), max(gpus, 0)) for cpu, memory, gpus in capacities])
    impossible, shortfall = False, None
    if layout.unplaced():
        verdict = check_bounds(items, layout.capacities)
        impossible, shortfall = bool(verdict.surplus), verdict.shortfall
        if impossible:
            effort *= _EFFORT_WHEN_IMPOSSIBLE
            _search_without(layout, verdict.surplus, effort)
        else:
            _search(layout, effort)
    _polish(layout, effort)
    if len(items) <= _EXACT_UP_TO and any(layout.flaws()):
        impossible |= perfect(layout, Budget(int(effort * _EXACT_STEPS)))
        take_free_gains(layout)
    return Packing(tuple(layout.bin_of), impossible, shortfall)


def _first_attempt(items: Sequence[Item], capacities: Sequence[Vector]) -> Layout:
    layout = Layout(items, capacities)
    layout.restore(item.previous for item in items)
    shed_overload(layout)
    fill(layout)
    return layout


def _search(layout: Layout, effort: float) -> None:
    """Place what best fit left out, moving running items only after the search around them has failed."""
    loose = [index for index in range(len(layout.items)) if not layout.is_home(index)]
    if len(loose) == len(layout.items):
        _squeeze_in(layout, _budget(layout, len(loose), effort), pinned=True)
        return
    if _may_fit_around_running(layout, loose):
        _squeeze_in(layout, _budget(layout, len(loose), effort / 2), pinned=True)
    budget = _budget(layout, len(layout.items), effort / 2)
    make_room(layout, budget.portion(budget.steps // 4))
    _squeeze_in(layout, budget, pinned=False)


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


def _may_fit_around_running(layout: Layout, loose: list[int]) -> bool:
    running = Layout(layout.items, layout.capacities)
    running.restore(bin_ if layout.is_home(index) else None for index, bin_ in enumerate(layout.bin_of))
    return not check_bounds([layout.items[index] for index in loose], running.free).surplus


def _squeeze_in(layout: Layout, budget: Budget, *, pinned: bool) -> None:
    """Force the unplaced items into the bins that they overload least, and repair that."""
    attempt = Layout(layout.items, layout.capacities)
    attempt.restore(layout.bin_of)
    for index in sorted(layout.unplaced(), key=lambda index: -layout.sizes[index]):
        if not budget:
            break
        bins = layout.bins_for(index)
        attempt.move(index, min(bins, key=lambda bin_: attempt.overload_with(index, bin_), default=None))
        budget.spend(len(layout.capacities) + 6 * len(bins))
    Repair(attempt, pinned=pinned).run(budget)
    shed_overload(attempt)
    _keep_better(layout, attempt)


def _keep_better(layout: Layout, attempt: Layout) -> None:
    fill(attempt)
    if attempt.flaws() < layout.flaws():
        layout.restore(attempt.bin_of)


def _polish(layout: Layout, effort: float) -> None:
    take_free_gains(layout)
    if layout.unplaced():
        return
    budget = _budget(layout, len(layout.items), effort / 5)
    bring_home(layout, budget)
    spread_groups(layout, budget)
    take_free_gains(layout)


def _budget(layout: Layout, movable: int, effort: float) -> Budget:
    """It grows with the number of moves and exchanges that there are, up to a few seconds' worth."""
    return Budget(int(effort * min(_MOST_STEPS, _STEPS_PER_PAIR * movable * (movable + len(layout.capacities)))))
