"""Why services do not fit: by how much, whether that is proved, and what would make room."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import le

from ..model.pods import CPU, MEMORY, SLOTS, in_words
from ..syntax.diagnostics import Report, count, hosts, quote, some
from ..syntax.labels import GPU_RESOURCE
from .packing import Item, Packing, Vector
from .room import Room, pack_into

_EFFORT = 0.1  # advice is worth a short search only
_ATTEMPTS = 3
_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


@dataclass(frozen=True)
class Nodes:
    """The nodes of a placement. Each list is by the packer's index."""

    names: list[str]
    pools: list[str]
    empty: list[Room]  # with no pods but DaemonSets'
    free: list[Room]


def report_shortage(
    replicas: Sequence[tuple[str, int]], items: Sequence[Item], nodes: Nodes, packing: Packing, report: Report
) -> None:
    """Refuse a packing that leaves replicas out. Say what is short, and how many more nodes would be enough."""
    unplaced = [index for index, place in enumerate(packing.bins) if place is None]
    services = dict.fromkeys(replicas[index][0] for index in unplaced)
    left_out = some((f"{replicas[index][0]}-{replicas[index][1]}" for index in unplaced), 5)
    why = _what_is_short(replicas, items, nodes, packing)
    verdict = "No arrangement of the replicas fits" if packing.impossible else "No packing was found, but one may exist"
    report.error(
        f"cannot place service {some(map(quote, services), 5)} ({left_out}): {why}. {verdict}.",
        f"{_remedy(items, unplaced, nodes)}.",
        code="insufficient-capacity" if packing.impossible else "no-packing-found",
        nodes={nodes.names[place] for item in {items[index] for index in unplaced} for place in _usable_nodes(item)},
        input="services",
    )


def _what_is_short(replicas: Sequence[tuple[str, int]], items: Sequence[Item], nodes: Nodes, packing: Packing) -> str:
    """Describe the lack: that of a group of replicas if the packer proved one, and else that of a single replica."""
    shortfall = packing.shortfall
    if shortfall and len(shortfall.items) > 1 and shortfall.bins:
        resource, needed, available = shortfall.resource, shortfall.needed, shortfall.available
        where = hosts([nodes.names[index] for index in shortfall.bins])
        return (
            f"{count(len(shortfall.items), 'replica')} need {_amount(resource, needed)} on {where}, where "
            f"{_amount(resource, available)} is free: {_amount(resource, needed - available)} short"
        )
    first = shortfall.items[0] if shortfall else packing.bins.index(None)
    free = nodes.free if shortfall else _free_after(items, nodes, packing)
    return _nearest_miss(f"{replicas[first][0]}-{replicas[first][1]}", items[first], nodes, free)


def _amount(resource: int, amount: int) -> str:
    return in_words((CPU, MEMORY, GPU_RESOURCE, SLOTS)[resource], amount)


def _free_after(items: Sequence[Item], nodes: Nodes, packing: Packing) -> list[Vector]:
    """Return each node's room once the packed items are on it."""
    left: list[Vector] = list(nodes.free)
    for item, place in zip(items, packing.bins, strict=True):
        if place is not None:
            left[place] = tuple(room - need for room, need in zip(left[place], _needs(item), strict=True))
    return left


def _needs(item: Item) -> Room:
    return Room(*item.demand)._replace(slots=1)


def _usable_nodes(item: Item) -> list[int]:
    return sorted(item.allowed.union(() if item.previous is None else [item.previous]))


def _nearest_miss(replica: str, item: Item, nodes: Nodes, free: Sequence[Vector]) -> str:
    """Describe what the node that comes closest to holding this replica lacks."""
    needs = _needs(item)

    def lacks(place: int) -> list[tuple[float, int]]:
        return [((need - free[place][r]) / need, r) for r, need in enumerate(needs) if need > free[place][r]]

    nearest = min(_usable_nodes(item), key=lambda place: max(lacks(place), default=(0.0, 0)))
    return " and ".join(
        f"{replica} needs {_amount(r, needs[r])}, and the nearest fit, {nodes.names[nearest]}, has "
        f"{_amount(r, free[nearest][r])} free: {_amount(r, needs[r] - free[nearest][r])} short"
        for _, r in lacks(nearest)
    )


def _remedy(items: Sequence[Item], unplaced: list[int], nodes: Nodes) -> str:
    """Return advice on how many more nodes, in which pools, would make everything fit."""
    extra = _by_template([items[index] for index in unplaced], nodes)
    if extra is None:
        return "More nodes of the same size would not help: lower its requests or the reserve, or use larger nodes"
    needed = {template: _nodes_for(group, nodes.empty[template]) for template, group in extra.items()}
    for template in sorted(needed)[:_ATTEMPTS]:  # packing everything anew may take fewer
        for _ in range(_ATTEMPTS):
            if needed[template] == 1 or not _fits(items, nodes, needed | {template: needed[template] - 1}):
                break
            needed[template] -= 1
    additions = []
    for template, number in sorted(needed.items()):
        in_words = _NUMBERS[number - 1] if number <= len(_NUMBERS) else number
        noun = "node" if number == 1 else "nodes"
        additions.append(f"{in_words} more {noun} in pool {nodes.pools[template]} (like {nodes.names[template]})")
    return f"It would fit with {' and '.join(additions)}"


def _by_template(unplaced: list[Item], nodes: Nodes) -> dict[int, list[Item]] | None:
    """Group the items by the existing node that a new node for them would be like. None if one is too large for all.

    That is the first node that could hold the item when empty. Items of one pool share a template where they can.
    """
    template_of_pool: dict[str, int] = {}
    groups: dict[int, list[Item]] = defaultdict(list)
    for item in unplaced:
        roomy = [place for place in _usable_nodes(item) if all(map(le, _needs(item), nodes.empty[place]))]
        if not roomy:
            return None
        template = template_of_pool.setdefault(nodes.pools[roomy[0]], roomy[0])
        groups[template if template in roomy else roomy[0]].append(item)
    return groups


def _nodes_for(items: list[Item], room: Room) -> int:
    """Return how many empty nodes with this room the items take."""
    anywhere = frozenset(range(len(items)))
    packing = pack_into([Item(item.demand, anywhere) for item in items], [room] * len(items), _EFFORT)
    return len(set(packing.bins))


def _fits(items: Sequence[Item], nodes: Nodes, needed: dict[int, int]) -> bool:
    """Return whether all items fit once `needed` is added: so many new nodes like each template node."""
    templates = [template for template, number in sorted(needed.items()) for _ in range(number)]
    first = len(nodes.names)
    wider = {
        allowed: allowed.union(first + offset for offset, template in enumerate(templates) if template in allowed)
        for allowed in {item.allowed for item in items}
    }
    rooms = nodes.free + [nodes.empty[template] for template in templates]
    return None not in pack_into([replace(item, allowed=wider[item.allowed]) for item in items], rooms, _EFFORT).bins
