"""Local search that works the overload out of overfull bins.

Each resource of each bin has a weight. An overfull bin makes whichever exchange with another bin lowers their weighted
overload. When it finds none its weights grow, until passing the overload on to a bin that may do better is a gain.
"""

from collections.abc import Sequence
from itertools import combinations
from math import inf
from random import Random

from .layout import Layout
from .model import RESOURCES, total
from .step_limit import StepLimit

_Bundle = tuple[float, float, float, float, tuple[int, ...]]
"""The demand of some items that change bins together, and their indexes."""
_Exchange = tuple[int, tuple[int, ...], tuple[int, ...]]
"""The other bin, the items that go to it, and those that come from it."""

_STEPS_PER_EXCHANGE = 1500
"""The steps for which a bin looks for a gain before its weights grow."""
_GROWTH = 1.5
_MAX_GROWTH = 1e30
"""When a weight has grown by this factor, all start afresh, long before a float would overflow."""
_PAIRS_UP_TO = 6
"""Bins with more items than this offer enough choice one item at a time."""
_MOVE_COST = 3.0
"""The cost of moving a running item, in the units of `Layout.worth`."""
_ROUNDING_ERROR = 1e-9
"""A gain of less than this share is a rounding error."""


class Repair:
    """One local search on a layout that has overfull bins.

    With `keep_running`, running items stay in their bins. With `apart`, no item joins another of its group.
    """

    def __init__(self, layout: Layout, *, keep_running: bool, apart: bool = False) -> None:
        self._layout, self._keep_running, self._apart = layout, keep_running, apart
        self._weights: dict[int, list[float]] = {}
        self._bundles: dict[int, list[_Bundle]] = {}
        self._ordered: dict[frozenset[int], list[int]] = {}
        self._random = Random(1)

    def run(self, limit: StepLimit) -> bool:
        """Exchange items until no bin is overfull or the steps run out, and return whether all overload is gone.

        If it is not, the layout is left as it was when it had the fewest overfull bins.
        """
        layout = self._layout
        overfull = [bin_ for bin_ in range(len(layout.free)) if layout.is_overfull(bin_)]
        fewest, best = len(overfull), layout.bin_of[:]
        limit.spend(len(layout.free))
        while overfull and limit:
            source = overfull.pop(self._random_below(len(overfull)))
            if exchange := self._find_exchange(source, limit):
                target, outgoing, incoming = exchange
                self._send(outgoing, target)
                self._send(incoming, source)
                if target in overfull:
                    overfull.remove(target)
                overfull += filter(layout.is_overfull, (source, target))
            else:
                self._raise_weights(source)
                overfull.append(source)
            if len(overfull) < fewest:
                fewest, best = len(overfull), layout.bin_of[:]
        layout.restore(best)
        return not fewest

    def _find_exchange(self, source: int, limit: StepLimit) -> _Exchange | None:
        """Return an exchange that lowers the cost of an overfull bin, with the first other bin that has one."""
        offers = self._bundles_of(source)[1:]
        steps, exchange = 20, None
        for target in self._targets(offers):
            if target == source:
                continue
            returns = self._bundles_of(target)
            steps += 10 + len(offers) * len(returns)
            exchange = self._best_exchange(source, offers, target, returns)
            if exchange or steps > _STEPS_PER_EXCHANGE:
                break
        limit.spend(steps)
        return exchange

    def _best_exchange(  # noqa: C901  (the packer's inner loop)
        self, source: int, offers: list[_Bundle], target: int, returns: list[_Bundle]
    ) -> _Exchange | None:
        """Return the exchange between two bins that lowers the cost most, or None if none lowers it.

        The cost is the weighted overload of both bins, plus a charge for moving running items. Nearly all of the
        packer's time is spent here, so the four resources are written out and nothing is split into functions.
        """
        layout = self._layout
        s0, s1, s2, s3 = map(float, layout.free[source])
        t0, t1, t2, t3 = map(float, layout.free[target])
        v0, v1, v2, v3 = self._weights.get(source, layout.prices)
        w0, w1, w2, w3 = self._weights.get(target, layout.prices)
        least = (self._penalty(source) + self._penalty(target)) * (1 - _ROUNDING_ERROR)
        best = None
        for out0, out1, out2, out3, outgoing in offers:
            # What comes back must be at most `high` for the source to hold it, and at least `low` to spare the target.
            high0, high1, high2, high3 = s0 + out0, s1 + out1, s2 + out2, s3 + out3
            low0, low1, low2, low3 = out0 - t0, out1 - t1, out2 - t2, out3 - t3
            for in0, in1, in2, in3, incoming in returns:
                cost = (in0 - high0) * v0 if in0 > high0 else 0.0
                if in0 < low0:
                    cost += (low0 - in0) * w0
                if cost >= least:
                    continue
                if in1 > high1:
                    cost += (in1 - high1) * v1
                if in1 < low1:
                    cost += (low1 - in1) * w1
                if in2 > high2:
                    cost += (in2 - high2) * v2
                if in2 < low2:
                    cost += (low2 - in2) * w2
                if in3 > high3:
                    cost += (in3 - high3) * v3
                if in3 < low3:
                    cost += (low3 - in3) * w3
                # The charge for moving is slow to work out, so it is added only to a cost that could still win.
                if cost >= least:
                    continue
                cost += self._move_cost(outgoing, target) + self._move_cost(incoming, source)
                if cost < least:
                    least, best = cost, (target, outgoing, incoming)
        return best

    def _penalty(self, bin_: int) -> float:
        """Return the bin's weighted overload."""
        cpu, memory, gpus, slots = self._layout.free[bin_]
        if cpu >= 0 and memory >= 0 and gpus >= 0 and slots >= 0:
            return 0.0
        w0, w1, w2, w3 = self._weights.get(bin_, self._layout.prices)
        return max(-cpu, 0) * w0 + max(-memory, 0) * w1 + max(-gpus, 0) * w2 + max(-slots, 0) * w3

    def _move_cost(self, indexes: tuple[int, ...], target: int) -> float:
        """Return what moving the items costs, apart from overload. It is infinite if one may not go there."""
        layout, cost = self._layout, 0.0
        for index in indexes:
            item = layout.items[index]
            if target == item.previous:
                cost -= _MOVE_COST
            elif target not in item.allowed or (self._apart and layout.peers(index, target)):
                return inf
            elif item.previous == layout.bin_of[index]:
                cost += _MOVE_COST
        return cost

    def _raise_weights(self, bin_: int) -> None:
        """Make each resource that the bin is short of weigh more there."""
        prices, free = self._layout.prices, self._layout.free[bin_]
        weights = self._weights.setdefault(bin_, prices[:])
        for r in RESOURCES:
            if free[r] < 0:
                weights[r] *= _GROWTH
                if weights[r] > prices[r] * _MAX_GROWTH:
                    self._weights.clear()

    def _targets(self, offers: list[_Bundle]) -> Sequence[int]:
        """Return the bins that a random offered item may use: the one that it runs on, then the rest in turn."""
        if not offers:
            return ()
        item = self._layout.items[offers[self._random_below(len(offers))][-1][0]]
        if item.allowed not in self._ordered:
            self._ordered[item.allowed] = sorted(item.allowed)
        bins = self._ordered[item.allowed]
        start = self._random_below(len(bins) or 1)
        return ([] if item.previous is None else [item.previous]) + bins[start:] + bins[:start]

    def _bundles_of(self, bin_: int) -> list[_Bundle]:
        """Return what the bin can give in an exchange: nothing, then each item, then each pair of items."""
        if bin_ not in self._bundles:
            layout = self._layout
            movable = [index for index in layout.members[bin_] if not (self._keep_running and layout.is_unmoved(index))]
            bundles = self._bundles[bin_] = []
            for count in range(3 if len(movable) <= _PAIRS_UP_TO else 2):
                for indexes in combinations(movable, count):
                    cpu, memory, gpus, slots = total(layout.items[index].demand for index in indexes)
                    bundles.append((float(cpu), float(memory), float(gpus), float(slots), indexes))
        return self._bundles[bin_]

    def _send(self, indexes: tuple[int, ...], target: int) -> None:
        del self._bundles[target]  # drop the cached bundles; the source's go when the other side is sent
        for index in indexes:
            self._layout.move(index, target)

    def _random_below(self, count: int) -> int:
        """Return a random index. It uses `random()`, the only method whose sequence Python keeps in every version."""
        return int(self._random.random() * count)
