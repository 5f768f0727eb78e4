"""Cheap proofs that the items cannot all fit."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, product
from operator import or_

from .model import RESOURCES, Item, Shortfall, Vector

_REGIONS = 32
_SIZES = 8
"""Only the commonest sets of bins and sizes of item are examined, which keeps the bounds linear in the input."""


@dataclass(frozen=True)
class BoundsResult:
    """Whether a simple count proves that the items cannot all fit."""

    surplus: frozenset[int]
    """Items to leave out so that every bound holds. If there are any, no packing exists."""
    shortfall: Shortfall | None


def check_bounds(items: Sequence[Item], capacities: Sequence[Vector]) -> BoundsResult:
    """Return the items that must be left out for lack of room, and the first lack of a resource that proves it.

    An item may be too large for all its bins. Or the items that are confined to some set of bins may need more than
    those have, in total or in number.
    """
    # Sets of bins are bit masks here, since most of the work is asking whether one lies within another.
    allowed, open_to, reach = _masks(items, capacities)
    surplus = {index for index, bins in enumerate(reach) if not bins}
    shortfall = next(filter(None, (_too_large(index, items[index], capacities) for index in sorted(surplus))), None)

    regions = [_contents(region, reach, len(capacities)) for region in _regions(allowed, open_to, reach)]
    for bound, (bins, confined), resource in product((_over_volume, _over_count), regions, RESOURCES):
        demands = {index: items[index].demand[resource] for index in confined if index not in surplus}
        rooms = [capacities[bin_][resource] for bin_ in bins]
        shortfall = shortfall or _shortfall(demands, bins, resource, sum(rooms))
        surplus.update(bound(_in_order_of_leaving(items, demands), rooms))
    return BoundsResult(frozenset(surplus), shortfall)


def _masks(items: Sequence[Item], capacities: Sequence[Vector]) -> tuple[list[int], list[int], list[int]]:
    """Return three sets of bins for each item, as bit masks.

    They are its allowed bins; those of them that are large enough; and the same with the bin that it runs on, if that
    is large enough.
    """
    mask_of = {bins: sum(1 << bin_ for bin_ in bins) for bins in {item.allowed for item in items}}
    allowed = [mask_of[item.allowed] for item in items]
    open_to, reach = [], []
    for item, bins, large in zip(items, allowed, _large_enough(items, capacities), strict=True):
        open_to.append(bins & large)
        reach.append(open_to[-1] if item.previous is None else open_to[-1] | (large & (1 << item.previous)))
    return allowed, open_to, reach


def _contents(region: int, reach: list[int], bin_count: int) -> tuple[list[int], list[int]]:
    """Return the bins of a region, and the items that can go nowhere else."""
    bins = [bin_ for bin_ in range(bin_count) if (region >> bin_) & 1]
    return bins, [index for index, reachable in enumerate(reach) if (reachable | region) == region]


def _shortfall(demands: dict[int, int], bins: list[int], resource: int, available: int) -> Shortfall | None:
    """Return a shortfall if these items together need more of the resource than is available."""
    needed = sum(demands.values())
    if needed <= available:
        return None
    wanting = tuple(index for index, demand in demands.items() if demand)
    return Shortfall(wanting, frozenset(bins), resource, needed, available)


def _in_order_of_leaving(items: Sequence[Item], demands: dict[int, int]) -> dict[int, int]:
    """Return the demands that are not 0, in the order in which to leave items out: new ones first, then large ones."""
    order = sorted(demands, key=lambda index: (items[index].previous is not None, -demands[index], -index))
    return {index: demands[index] for index in order if demands[index]}


def _large_enough(items: Sequence[Item], capacities: Sequence[Vector]) -> list[int]:
    """Return, for each item, the mask of the bins that would hold it if they were empty."""
    masks = [-1] * len(items)
    for resource in RESOURCES:
        largest_first = sorted((-capacity[resource], bin_) for bin_, capacity in enumerate(capacities))
        leading = [0, *accumulate(1 << bin_ for _, bin_ in largest_first)]
        for index, item in enumerate(items):
            masks[index] &= leading[bisect_left(largest_first, (1 - item.demand[resource], 0))]
    return masks


def _regions(allowed: list[int], open_to: list[int], reach: list[int]) -> list[int]:
    """Return the sets of bins that many items are confined to. Small sets come first, as their proofs say more."""
    regions = {bins for masks in (allowed, open_to) for bins, _ in Counter(masks).most_common(_REGIONS)}
    regions |= {reduce(or_, masks, 0) for masks in (open_to, reach)}
    return sorted(regions, key=lambda bins: (bins.bit_count(), bins))


def _too_large(index: int, item: Item, capacities: Sequence[Vector]) -> Shortfall | None:
    """Return why an item fits in no bin, or None if it asks for nothing and only lacks a bin.

    The first pass looks for a resource that no bin has enough of. The second rules out bins one resource at a time.
    """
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
    """Yield the first items, until there is enough room for all the others together."""
    excess = sum(demands.values()) - sum(rooms)
    for index, demand in demands.items():
        if excess <= 0:
            return
        excess -= demand
        yield index


def _over_count(demands: dict[int, int], rooms: list[int]) -> Iterator[int]:
    """Yield the first items, until no more are left than the bins can hold by count.

    A bin holds only `room // size` items of `size` or more.
    """
    sizes = {size for size, _ in Counter(demands.values()).most_common(_SIZES)}
    sizes |= {max(rooms, default=0) // share + 1 for share in (2, 3, 4)}
    kept = dict(demands)
    for size in sorted(sizes, reverse=True):
        large = [index for index, demand in kept.items() if demand >= size]
        for index in large[: max(0, len(large) - sum(room // size for room in rooms))]:
            del kept[index]
            yield index
