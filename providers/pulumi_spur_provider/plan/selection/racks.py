"""Growing and shrinking in the fewest racks. A rack is a value of the label that a pool packs by."""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from ..syntax.hostlist import natural

_Racks = dict[str, list[str]]  # each one's candidates, the cheapest first


def grow(
    present: Iterable[str | None], candidates: Iterable[tuple[str, str | None]], number: int, cost: Callable[[str], Any]
) -> list[str]:
    """Pick `number` nodes from `candidates` (name and rack). `present` has the rack of each node that the pool has.

    Nodes that are in no rack come last.

    What counts, in order: the fewest new racks, the lowest cost of the costliest node, and the fewest nodes of at most
    that cost left in the new racks.
    """
    if number <= 0:
        return []
    held, rack_of = Counter(rack for rack in present if rack), dict(candidates)
    costs = {name: cost(name) for name in rack_of}
    racks: _Racks = defaultdict(list)
    unracked: list[str] = []
    for name in sorted(rack_of, key=costs.__getitem__):
        if rack := rack_of[name]:
            racks[rack].append(name)
        else:
            unracked.append(name)
    short = number - sum(map(len, racks.values()))
    if short < 0:
        return _pick_in_fewest_racks(racks, held, number, costs)
    rest = heapq.nsmallest(short, unracked, key=lambda name: (costs[name], natural(name)))
    return [name for names in racks.values() for name in names] + rest


def _pick_in_fewest_racks(racks: _Racks, held: Counter[str], number: int, costs: Mapping[str, Any]) -> list[str]:
    """Pick `number` nodes from the racks in which the pool has nodes (`held`), and from as few others as possible."""
    racks = _without_costliest(racks, held, number, costs)
    ours = [rack for rack in racks if rack in held]
    others = sorted(
        racks.keys() - held.keys(),
        key=lambda rack: (-len(racks[rack]), [costs[name] for name in racks[rack]], natural(rack)),
    )
    wanted = number - sum(len(racks[rack]) for rack in ours)
    new = [others[index] for index in _tightest([len(racks[rack]) for rack in others], wanted)]
    # The fullest racks are filled first, so that what is left over is in one, which a shrink empties first.
    ranked = (
        (costs[name], -held[rack], -len(racks[rack]), natural(rack), natural(name), name)
        for rack in ours + new
        for name in racks[rack]
    )
    return [rank[-1] for rank in heapq.nsmallest(number, ranked)]


def shrink(members: Mapping[str, str | None], among: Iterable[str], number: int) -> list[str]:
    """Pick `number` nodes to give back from `among`. `members` has every member's rack.

    Nodes in no rack go first, and then those of the rack with the fewest members, from the highest name down.
    """
    counts = Counter(rack for rack in members.values() if rack)

    def rank(name: str) -> tuple[object, ...]:
        rack = members[name] or ""
        return -counts[rack], natural(rack), natural(name)

    return heapq.nlargest(number, among, key=rank)


def _without_costliest(racks: _Racks, held: Mapping[str, int], number: int, costs: Mapping[str, Any]) -> _Racks:
    """Return the racks without their costliest nodes, as far as leaving those out takes no further rack."""

    def costing_at_most(most: Any) -> _Racks:
        return {rack: kept for rack, names in racks.items() if (kept := [n for n in names if costs[n] <= most])}

    def count_new_racks(among: _Racks) -> float:
        room = sum(len(names) for rack, names in among.items() if rack in held)
        sizes = sorted((len(names) for rack, names in among.items() if rack not in held), reverse=True)
        return _racks_needed(sizes, number - room) if room + sum(sizes) >= number else float("inf")

    fewest, levels = count_new_racks(racks), sorted(costs.values())
    return costing_at_most(
        levels[bisect_left(levels, True, key=lambda most: count_new_racks(costing_at_most(most)) == fewest)]
    )


def _racks_needed(sizes: Sequence[int], wanted: int) -> int:
    """Return how many racks of these sizes, which are in descending order, it takes to hold `wanted` nodes."""
    return bisect_left([0, *accumulate(sizes)], wanted)


def _tightest(sizes: Sequence[int], wanted: int) -> list[int]:
    """Return the indexes of the fewest racks that hold `wanted` nodes, with as few nodes to spare as possible.

    `sizes` are in descending order.

    This is a subset sum, solved exactly. The largest racks overshoot by less than the size of one, so only that much
    can be given up by putting smaller ones in their places. That bounds the table by the number of nodes.
    """
    largest = sizes[: _racks_needed(sizes, wanted)]
    slack = sum(largest) - wanted
    first = {size: index for index, size in reversed(list(enumerate(sizes)))}
    # For each place, what has been given up so far, to the rack in that place and what was given up before it.
    # Of two ways to give up as much, the one with the earlier rack leaves more to choose from, and spares large racks.
    table: list[dict[int, tuple[int, int]]] = [{0: (-1, 0)}]
    for size_in_place in largest:
        row: dict[int, tuple[int, int]] = {}
        for given_up, (previous, _) in table[-1].items():
            for size in range(size_in_place, size_in_place - (slack - given_up) - 1, -1):
                index = max(previous + 1, first.get(size, len(sizes)))
                if index < len(sizes) and sizes[index] == size:
                    total, way = given_up + size_in_place - size, (index, given_up)
                    row[total] = min(row.get(total, way), way)
        table.append(row)
    chosen, given_up = [], max(table[-1])
    for row in reversed(table[1:]):
        index, given_up = row[given_up]
        chosen.append(index)
    return chosen
