"""Cheap proofs that the items cannot all fit."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from operator import or_

from .model import RESOURCES, Item, Shortfall, Vector

_REGIONS = 32
_SIZES = 8
"""Only the commonest sets of bins and sizes of item are examined, which keeps the bounds linear in the input."""


@dataclass(frozen=True)
class BoundsResult:
    surplus: frozenset[int]
    """Items to leave out so that every bound holds. If there are any, no packing exists."""
    shortfall: Shortfall | None


def check_bounds(items: Sequence[Item], capacities: Sequence[Vector]) -> BoundsResult:
    # Sets of bins are bit masks here, since most of the work is asking whether one lies within another.
    allowed = {bins: sum(1 << bin_ for bin_ in bins) for bins in {item.allowed for item in items}}
    large_enough = _large_enough(items, capacities)
    open_to = [allowed[item.allowed] & large for item, large in zip(items, large_enough, strict=True)]
    reach = [
        bins if item.previous is None else bins | (large & (1 << item.previous))
        for item, bins, large in zip(items, open_to, large_enough, strict=True)
    ]
    surplus = {index for index, bins in enumerate(reach) if not bins}
    shortfall = next(filter(None, (_too_large(index, items[index], capacities) for index in sorted(surplus))), None)

    regions = [
        (
            [bin_ for bin_ in range(len(capacities)) if (region >> bin_) & 1],
            [index for index, bins in enumerate(reach) if (bins | region) == region],
        )
        for region in _regions([allowed[item.allowed] for item in items], open_to, reach)
    ]
    for bound in (_over_volume, _over_count):
        for bins, confined in regions:
            for resource in RESOURCES:
                demands = {index: items[index].demand[resource] for index in confined if index not in surplus}
                rooms = [capacities[bin_][resource] for bin_ in bins]
                if shortfall is None and (needed := sum(demands.values())) > sum(rooms):
                    wanting = tuple(index for index, demand in demands.items() if demand)
                    shortfall = Shortfall(wanting, frozenset(bins), resource, needed, sum(rooms))
                first_to_go = sorted(demands, key=lambda i: (items[i].previous is not None, -demands[i], -i))
                surplus.update(bound({index: demands[index] for index in first_to_go if demands[index]}, rooms))
    return BoundsResult(frozenset(surplus), shortfall)


def _large_enough(items: Sequence[Item], capacities: Sequence[Vector]) -> list[int]:
    """For each item, the bins that would hold it if they were empty."""
    masks = [-1] * len(items)
    for resource in RESOURCES:
        largest_first = sorted((-capacity[resource], bin_) for bin_, capacity in enumerate(capacities))
        leading = [0, *accumulate(1 << bin_ for _, bin_ in largest_first)]
        for index, item in enumerate(items):
            masks[index] &= leading[bisect_left(largest_first, (1 - item.demand[resource], 0))]
    return masks


def _regions(allowed: list[int], open_to: list[int], reach: list[int]) -> list[int]:
    """Sets of bins that many items are confined to. The smallest come first, as their proofs are the most specific."""
    regions = {bins for masks in (allowed, open_to) for bins, _ in Counter(masks).most_common(_REGIONS)}
    regions |= {reduce(or_, masks, 0) for masks in (open_to, reach)}
    return sorted(regions, key=lambda bins: (bins.bit_count(), bins))


def _too_large(index: int, item: Item, capacities: Sequence[Vector]) -> Shortfall | None:
    """Why an item fits in no bin. There is no shortfall to name if it asks for nothing and just has no bin."""
    for narrowing in (False, True):
        bins = [bin_ for bin_ in range(len(capacities)) if item.may_use(bin_)]
        for resource, needed in enumerate(item.demand):
            largest = max((capacities[bin_][resource] for bin_ in bins), default=0)
            if needed > largest:
                return Shortfall((index,), frozenset(bins), resource, needed, largest)
            if narrowing:
                bins = [bin_ for bin_ in bins if capacities[bin_][resource] >= needed]
    return None


def _over_volume(demands: dict[int, int], rooms: list[int]) -> Iterator[int]:
    """The leading items that must go for the others to need no more than there is."""
    excess = sum(demands.values()) - sum(rooms)
    for index, demand in demands.items():
        if excess <= 0:
            return
        excess -= demand
        yield index


def _over_count(demands: dict[int, int], rooms: list[int]) -> Iterator[int]:
    """The leading items that must go because a bin holds only `room // size` items of `size` or more."""
    sizes = {size for size, _ in Counter(demands.values()).most_common(_SIZES)}
    sizes |= {max(rooms, default=0) // share + 1 for share in (2, 3, 4)}
    kept = dict(demands)
    for size in sorted(sizes, reverse=True):
        large = [index for index, demand in kept.items() if demand >= size]
        for index in large[: max(0, len(large) - sum(room // size for room in rooms))]:
            del kept[index]
            yield index
