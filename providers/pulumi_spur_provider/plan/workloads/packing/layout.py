"""The working state that every stage changes: which item is in which bin."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .model import RESOURCES, Item, Vector, fits, minus, plus, total


class Flaws(NamedTuple):
    """What is wrong with a layout, the most serious first, so that the smaller tuple is the better layout."""

    stopped: int
    """Running items that have no bin."""
    unplaced: int
    moved: int
    clashes: int
    """Pairs of items of one group that share a bin."""


class Layout:
    """Items and bins by index. A bin may be overfull for a while: its `free` is then negative."""

    def __init__(self, items: Sequence[Item], capacities: Sequence[Vector]) -> None:
        self.items = items
        self.capacities = capacities
        self.bin_of: list[int | None] = [None] * len(items)
        self.members: list[list[int]] = [[] for _ in capacities]
        self.free = list(capacities)
        # For each group, how many of its items each bin holds. Items with no group are not counted.
        self.group_counts: dict[str | None, Counter[int]] = {
            group: Counter() for group in {None, *(i.group for i in items)}
        }
        # Resources become comparable as shares of the demand for them. One that nobody asks for is worth nothing.
        self.prices = [len(items) / amount if amount else 0.0 for amount in total(item.demand for item in items)]
        self.sizes = [self.worth(item.demand) for item in items]
        demands = {item.demand for item in items}
        self.least_demand = tuple(min((demand[each] for demand in demands), default=0) for each in RESOURCES)

    def worth(self, vector: Vector) -> float:
        """Return the vector as one number, in which the average item counts 1 for each resource in use."""
        prices = self.prices
        return vector[0] * prices[0] + vector[1] * prices[1] + vector[2] * prices[2] + vector[3] * prices[3]

    def move(self, index: int, target: int | None) -> None:
        """Put an item in the bin `target`, or in none. It does not check that the item fits."""
        item, source = self.items[index], self.bin_of[index]
        self.bin_of[index] = target
        if source is not None:
            self.members[source].remove(index)
            self.free[source] = plus(self.free[source], item.demand)
            if item.group is not None:
                self.group_counts[item.group][source] -= 1
        if target is not None:
            self.members[target].append(index)
            self.free[target] = minus(self.free[target], item.demand)
            if item.group is not None:
                self.group_counts[item.group][target] += 1

    def restore(self, bins: Iterable[int | None]) -> None:
        """Put each item in the bin that `bins` has for it."""
        for index, bin_ in enumerate(bins):
            if self.bin_of[index] != bin_:
                self.move(index, bin_)

    def unplaced(self) -> list[int]:
        """Return the items that have no bin."""
        return [index for index, bin_ in enumerate(self.bin_of) if bin_ is None]

    def is_overfull(self, bin_: int) -> bool:
        """Return whether the bin's items need more of some resource than it has."""
        return min(self.free[bin_]) < 0

    def bins_for(self, index: int) -> list[int]:
        """Return the bins that the item may use and that would hold it if they were empty."""
        item = self.items[index]
        return [bin_ for bin_, size in enumerate(self.capacities) if item.may_use(bin_) and fits(item.demand, size)]

    def overload_with(self, index: int, bin_: int) -> float:
        """Return the worth of what the bin lacks to take the item."""
        cpu, memory, gpus, slots = minus(self.items[index].demand, self.free[bin_])
        return self.worth((max(cpu, 0), max(memory, 0), max(gpus, 0), max(slots, 0)))

    def is_unmoved(self, index: int) -> bool:
        """Return whether the item is in the bin that it runs on."""
        return self.bin_of[index] is not None and self.bin_of[index] == self.items[index].previous

    def peers(self, index: int, bin_: int) -> int:
        """Return how many other items of this one's group the bin holds."""
        count = self.group_counts[self.items[index].group].get(bin_, 0)
        return count - 1 if count and self.bin_of[index] == bin_ else count

    def flaws(self) -> Flaws:
        """Return what is wrong with the layout as it is now."""
        running = [(item.previous, self.bin_of[i]) for i, item in enumerate(self.items) if item.previous is not None]
        return Flaws(
            stopped=sum(now is None for _, now in running),
            unplaced=self.bin_of.count(None),
            moved=sum(now not in (None, before) for before, now in running),
            clashes=sum(count * (count - 1) // 2 for counts in self.group_counts.values() for count in counts.values()),
        )
