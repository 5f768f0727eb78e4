"""Growing and shrinking evenly over zones."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..syntax.hostlist import natural

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


def grow(
    present: Iterable[str | None], candidates: Iterable[tuple[str, str | None]], number: int, cost: Callable[[str], Any]
) -> list[str]:
    """Pick `number` nodes from `candidates` (name and zone). `present` has the zone of each node that the pool has.

    The emptiest zone comes first, then the lowest cost, and then the lowest name.
    """
    counts = Counter(zone or "" for zone in present)
    by_zone = defaultdict(list)
    for name, zone in candidates:
        by_zone[zone or ""].append(name)
    # Rank each node by how many its zone would hold when its turn comes. One sort then gives the same order as
    # picking from the emptiest zone again and again.
    ranked = [
        (counts[zone] + place, *rank)
        for zone, names in by_zone.items()
        for place, rank in enumerate(_cheapest(names, number, cost))
    ]
    return [rank[-1] for rank in heapq.nsmallest(number, ranked)]


def _cheapest(names: Iterable[str], number: int, cost: Callable[[str], Any]) -> list[tuple[Any, Any, str]]:
    """Return the `number` cheapest names, each as its cost, its key in natural order, and itself.

    `natural` is slow, so it is used only on a shortlist. Names that have their digits in the same places sort the same
    as plain text, so each such group is cut to `number` first.
    """
    alike = defaultdict(list)
    for name in names:
        alike[name.encode(errors="surrogatepass").translate(_DIGITS_TO_ZERO)].append((cost(name), name))
    shortlist = (each for group in alike.values() for each in heapq.nsmallest(number, group))
    return heapq.nsmallest(number, ((price, natural(name), name) for price, name in shortlist))


def shrink(members: Mapping[str, str | None], number: int) -> list[str]:
    """Pick `number` nodes to give back from `members` (name to zone): the fullest zone first, then the highest name."""
    seen: Counter[str | None] = Counter()
    ranked = []
    for position, name in enumerate(sorted(members, key=natural)):
        seen[members[name]] += 1
        ranked.append((seen[members[name]], position, name))
    return [name for *_, name in heapq.nlargest(number, ranked)]
