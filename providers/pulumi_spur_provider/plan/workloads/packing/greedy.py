"""Best fit, one item at a time."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from itertools import islice

from .layout import Layout
from .model import GPUS, fits

_SHORTLIST = 8
"""How many of the fullest bins with room are compared by the shape of what would be left."""


def fill(layout: Layout) -> None:
    """Place every unplaced item that fits as things are, the hardest first."""

    def priority(index: int) -> tuple[bool, bool, int, float]:
        item = layout.items[index]
        return item.previous is None, not item.demand[GPUS], len(item.allowed), -layout.sizes[index]

    refit(layout, sorted(layout.unplaced(), key=priority))


def refit(layout: Layout, indexes: Iterable[int]) -> None:
    """Give each item in turn the best bin that has room for it, which may be the one that it is in."""
    sorted_bins = _SortedBins(layout)
    for index in indexes:
        if layout.bin_of[index] is not None:
            sorted_bins.move(index, None)
        sorted_bins.move(index, sorted_bins.best_bin(index))


class _SortedBins:
    """Bins from the fullest to the emptiest, so that a look-up skips those with too little room and stops early.

    Bins with GPUs are in a second list, which items without GPUs try last. Those that are too full for any item are
    kept apart, as many can have room of one resource and none of another.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._lists: tuple[list[tuple[float, int]], ...] = ([], [])
        self._full: list[tuple[float, int]] = []
        for bin_ in range(len(layout.free)):
            insort(*self._slot(bin_))

    def move(self, index: int, target: int | None) -> None:
        touched = [bin_ for bin_ in (self._layout.bin_of[index], target) if bin_ is not None]
        for bins, entry in map(self._slot, touched):
            del bins[bisect_left(bins, entry)]
        self._layout.move(index, target)
        for bins, entry in map(self._slot, touched):
            insort(bins, entry)

    def best_bin(self, index: int) -> int | None:
        """Return the best bin with room for the item, or None.

        That is the bin that it runs on; else the tightest fit without others of its group; else the bin with the fewest
        of them.
        """
        layout, item = self._layout, self._layout.items[index]
        if item.previous is not None and fits(item.demand, layout.free[item.previous]):
            return item.previous
        with_peers: list[int] = []
        for bins in self._lists[1:] if item.demand[GPUS] else self._lists:
            if shortlist := list(islice(self._bins_without_peers(index, bins, with_peers), _SHORTLIST)):
                return self._tightest(index, shortlist)
        return min(with_peers, key=layout.group_counts[item.group].__getitem__, default=None)

    def _bins_without_peers(self, index: int, bins: list[tuple[float, int]], with_peers: list[int]) -> Iterator[int]:
        """Yield the bins with room for the item and none of its group. Add those that have some to `with_peers`."""
        layout, item = self._layout, self._layout.items[index]
        free, allowed, peers_in = layout.free, item.allowed, layout.group_counts[item.group].get
        for _, bin_ in islice(bins, bisect_left(bins, (layout.sizes[index], 0)), None):
            if bin_ in allowed and fits(item.demand, free[bin_]):
                if peers_in(bin_):
                    with_peers.append(bin_)
                else:
                    yield bin_

    def _tightest(self, index: int, bins: list[int]) -> int:
        """Return the first of these bins in which the item would leave the least room.

        Each resource is squared, because much left of one resource and none of another is of no use to anyone.
        """
        free, prices, demand = self._layout.free, self._layout.prices, self._layout.items[index].demand
        leftovers = []
        for bin_ in bins:
            room = free[bin_]
            cpu, memory = (room[0] - demand[0]) * prices[0], (room[1] - demand[1]) * prices[1]
            gpus, slots = (room[2] - demand[2]) * prices[2], (room[3] - demand[3]) * prices[3]
            leftovers.append(cpu * cpu + memory * memory + gpus * gpus + slots * slots)
        return bins[leftovers.index(min(leftovers))]

    def _slot(self, bin_: int) -> tuple[list[tuple[float, int]], tuple[float, int]]:
        """Return the sorted list that a bin belongs in now, and its entry there."""
        layout = self._layout
        free = layout.free[bin_]
        bins = self._lists[layout.capacities[bin_][GPUS] > 0] if fits(layout.least_demand, free) else self._full
        return bins, (layout.worth(free), bin_)
