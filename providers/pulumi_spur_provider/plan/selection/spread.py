"""Growing and shrinking evenly over zones."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..syntax.hostlist import natural


def grow(
    present: Iterable[str | None], candidates: Iterable[tuple[str, str | None]], number: int, cost: Callable[[str], Any]
) -> list[str]:
    """Pick from `candidates` (name and zone): the emptiest zone first, then the lowest cost, then the lowest name."""
    counts = Counter(zone or "" for zone in present)
    by_zone = defaultdict(list)
    for name, zone in candidates:
        by_zone[zone or ""].append(name)
    # Rank each node by how many its zone would hold when its turn comes. One sort then gives the same order as
    # picking from the emptiest zone again and again.
    ranked = [
        (counts[zone] + place, *rank)
        for zone, names in by_zone.items()
        for place, rank in enumerate(heapq.nsmallest(number, ((cost(name), natural(name), name) for name in names)))
    ]
    return [rank[-1] for rank in heapq.nsmallest(number, ranked)]


def shrink(members: Mapping[str, str | None], number: int) -> list[str]:
    """Pick from `members` (name to zone): the fullest zone first, then the highest name."""
    seen: Counter[str | None] = Counter()
    ranked = []
    for position, name in enumerate(sorted(members, key=natural)):
        seen[members[name]] += 1
        ranked.append((seen[members[name]], position, name))
    return [name for *_, name in heapq.nlargest(number, ranked)]
