"""Branch and bound, which solves small problems exactly."""

from itertools import accumulate

from .layout import Flaws, Layout
from .model import Vector, fits, plus, total
from .step_limit import StepLimit


def branch_and_bound(layout: Layout, limit: StepLimit) -> bool:
    """Reduce the layout's flaws as far as the limit allows. Return whether it is proved that not all items fit."""
    tree = _Tree(layout)
    # First look only for layouts that place every item. That prunes far more, so it can finish and be a proof.
    finished = tree.explore(min(layout.flaws(), Flaws(0, 1, 0, 0)), limit)
    if layout.unplaced():
        tree.explore(layout.flaws(), limit.portion(limit.steps // 4))
    return finished and bool(layout.unplaced())


class _Tree:
    """The search over every way to place the items, largest first. It skips ways that only swap equal items or bins."""

    def __init__(self, result: Layout) -> None:
        items = result.items
        self._result = result
        self._trial = Layout(items, result.capacities)
        self._order = sorted(range(len(items)), key=lambda index: (-result.sizes[index], items.index(items[index])))
        demands = [items[index].demand for index in reversed(self._order)]
        self._demand_from = list(accumulate(demands, plus))[::-1]
        self._least_from = list(accumulate(demands, _least))[::-1]
        self._kinds = [
            (capacity, *((item.may_use(bin_), item.previous == bin_) for item in items))
            for bin_, capacity in enumerate(result.capacities)
        ]

    def explore(self, to_beat: Flaws, limit: StepLimit) -> bool:
        """Write the best layout with lesser flaws to the result. Return whether the whole tree was searched."""
        self._to_beat, self._step_limit = to_beat, limit
        self._descend(0, Flaws(0, 0, 0, 0))
        return bool(limit)

    def _descend(self, depth: int, flaws: Flaws) -> None:
        """Try each bin for the item at `depth`, and then no bin. Skip a branch that cannot beat the best so far."""
        trial = self._trial
        if flaws >= self._to_beat or not self._step_limit:
            return
        if depth == len(self._order):
            self._to_beat = flaws
            self._result.restore(trial.bin_of)
            return
        self._step_limit.spend(20 + 3 * len(trial.free))
        stopped, unplaced, moved, clashes = flaws
        usable = total(room for room in trial.free if fits(self._least_from[depth], room))
        must_leave_one_out = not fits(self._demand_from[depth], usable)
        if must_leave_one_out and (stopped, unplaced + 1, moved, clashes) >= self._to_beat:
            return
        index = self._order[depth]
        previous = trial.items[index].previous
        for moves, peers, bin_ in sorted(
            (previous not in (None, bin_), trial.peers(index, bin_), bin_) for bin_ in self._choices(depth)
        ):
            trial.move(index, bin_)
            self._descend(depth + 1, Flaws(stopped, unplaced, moved + moves, clashes + peers))
            trial.move(index, None)
        self._descend(depth + 1, Flaws(stopped + (previous is not None), unplaced + 1, moved, clashes))

    def _choices(self, depth: int) -> list[int]:
        """Return the bins to try for the item at `depth`.

        Of empty bins that are alike, only one is tried. An item that equals the one before it never takes a lower bin.
        """
        trial = self._trial
        item, before = trial.items[self._order[depth]], self._order[depth - 1]
        first = trial.bin_of[before] if depth and trial.items[before] == item else 0
        if first is None:
            return []
        distinct: dict[object, int] = {}
        for bin_ in range(first, len(trial.free)):
            if fits(item.demand, trial.free[bin_]) and item.may_use(bin_):
                distinct.setdefault(bin_ if trial.members[bin_] else self._kinds[bin_], bin_)
        return list(distinct.values())


def _least(a: Vector, b: Vector) -> Vector:
    return tuple(map(min, a, b))
