"""Why services do not fit: by how much, whether that is proved, and what would make room."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
    """By index, as the packer sees them."""

    names: list[str]
    pools: list[str]
    empty: list[Room]  # with no pods but DaemonSets'
    free: list[Room]


def report_shortage(
    replicas: Sequence[tuple[str, int]], items: Sequence[Item], nodes: Nodes, packing: Packing, report: Report
) -> None:
    unplaced = [index for index, place in enumerate(packing.bins) if place is None]
    services = dict.fromkeys(replicas[index][0] for index in unplaced)
    left_out = some((f"{replicas[index][0]}-{replicas[index][1]}" for index in unplaced), 5)
    shortfall = packing.shortfall
    if shortfall and len(shortfall.items) > 1 and shortfall.bins:
        resource, needed, available = shortfall.resource, shortfall.needed, shortfall.available
        where = hosts([nodes.names[index] for index in shortfall.bins])
        why = (
            f"{count(len(shortfall.items), 'replica')} need {_amount(resource, needed)} on {where}, where "
            f"{_amount(resource, available)} is free: {_amount(resource, needed - available)} short"
        )
    else:
        first = shortfall.items[0] if shortfall else unplaced[0]
        free = nodes.free if shortfall else _free_after(items, nodes, packing)
        why = _nearest_miss(f"{replicas[first][0]}-{replicas[first][1]}", items[first], nodes, free)
    verdict = "It is proved that no packing exists" if packing.impossible else "No packing was found, but one may exist"
    report.error(
        f"cannot place service {some(map(quote, services), 5)} ({left_out}): {why}. {verdict}.",
        f"{_remedy(items, unplaced, nodes)}.",
        code="insufficient-capacity" if packing.impossible else "no-packing-found",
        nodes={nodes.names[place] for item in {items[index] for index in unplaced} for place in _usable_nodes(item)},
        input="services",
    )


def _amount(resource: int, amount: int) -> str:
    return in_words((CPU, MEMORY, GPU_RESOURCE, SLOTS)[resource], amount)


def _free_after(items: Sequence[Item], nodes: Nodes, packing: Packing) -> list[Vector]:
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
    """How many more nodes would do. A new node is assumed to be like its pool's first that can hold the replica."""
    like: dict[str, int] = {}
    extra: dict[int, list[Item]] = defaultdict(list)
    for item in (items[index] for index in unplaced):
        roomy = [
            p
            for p in _usable_nodes(item)
            if all(need <= room for need, room in zip(_needs(item), nodes.empty[p], strict=True))
        ]
        if not roomy:
            return "More nodes of the same size would not help: lower its requests or the reserve, or use larger nodes"
        template = like.setdefault(nodes.pools[roomy[0]], roomy[0])
        extra[template if template in roomy else roomy[0]].append(item)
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


def _nodes_for(items: list[Item], room: Room) -> int:
    anywhere = frozenset(range(len(items)))
    packing = pack_into([Item(item.demand, anywhere) for item in items], [room] * len(items), _EFFORT)
    return len(set(packing.bins))


def _fits(items: Sequence[Item], nodes: Nodes, needed: dict[int, int]) -> bool:
    templates = [template for template, number in sorted(needed.items()) for _ in range(number)]
    first = len(nodes.names)
    wider = {
        allowed: allowed.union(first + offset for offset, template in enumerate(templates) if template in allowed)
        for allowed in {item.allowed for item in items}
    }
    rooms = nodes.free + [nodes.empty[template] for template in templates]
    return None not in pack_into([replace(item, allowed=wider[item.allowed]) for item in items], rooms, _EFFORT).bins
