"""Why services do not fit: by how much, whether that is proved, and what would make room."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..syntax.diagnostics import count, hosts, quote, some
from ..syntax.quantity import show_cpu, show_memory
from .packing import Item, Packing, Vector, pack

_EFFORT = 0.1  # advice is worth a short search only
_ATTEMPTS = 3
_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


@dataclass(frozen=True)
class Nodes:
    """By index, as the packer sees them."""

    names: list[str]
    pools: list[str]
    gross: list[Vector]  # with no pods at all
    capacities: list[Vector]


def explain(replicas: Sequence[tuple[str, int]], items: Sequence[Item], nodes: Nodes, packing: Packing) -> str:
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
        free = nodes.capacities if shortfall else _left(items, nodes, packing)
        why = _nearest_miss(f"{replicas[first][0]}-{replicas[first][1]}", items[first], nodes, free)
    verdict = "It is proved that no packing exists" if packing.impossible else "No packing was found, but one may exist"
    return (
        f"cannot place service {some(map(quote, services), 5)} ({left_out}): {why}. {verdict}. "
        f"{_remedy(items, unplaced, nodes)}."
    )


def _amount(resource: int, amount: int) -> str:
    return (f"{show_cpu(amount)} CPU", f"{show_memory(amount)} of memory", count(amount, "GPU"))[resource]


def _left(items: Sequence[Item], nodes: Nodes, packing: Packing) -> list[Vector]:
    left = list(nodes.capacities)
    for item, place in zip(items, packing.bins, strict=True):
        if place is not None:
            cpu, memory, gpus = (room - need for room, need in zip(left[place], item.demand, strict=True))
            left[place] = cpu, memory, gpus
    return left


def _places(item: Item) -> list[int]:
    return sorted(item.allowed.union(() if item.previous is None else [item.previous]))


def _nearest_miss(replica: str, item: Item, nodes: Nodes, free: Sequence[Vector]) -> str:
    def lacks(place: int) -> list[tuple[float, int]]:
        return [((need - free[place][r]) / need, r) for r, need in enumerate(item.demand) if need > free[place][r]]

    nearest = min(_places(item), key=lambda place: max(lacks(place), default=(0.0, 0)))
    return " and ".join(
        f"{replica} needs {_amount(r, item.demand[r])}, and the nearest fit, {nodes.names[nearest]}, has "
        f"{_amount(r, free[nearest][r])} free: {_amount(r, item.demand[r] - free[nearest][r])} short"
        for _, r in lacks(nearest)
    )


def _remedy(items: Sequence[Item], unplaced: list[int], nodes: Nodes) -> str:
    """New nodes are taken to be like the first of the pool that could hold the replica."""
    like: dict[str, int] = {}
    extra: dict[int, list[Item]] = defaultdict(list)
    for item in (items[index] for index in unplaced):
        roomy = [
            p
            for p in _places(item)
            if all(need <= room for need, room in zip(item.demand, nodes.gross[p], strict=True))
        ]
        if not roomy:
            return "More nodes of the same size would not help: lower its requests or the reserve, or use larger nodes"
        model = like.setdefault(nodes.pools[roomy[0]], roomy[0])
        extra[model if model in roomy else roomy[0]].append(item)
    needed = {model: _nodes_for(group, nodes.gross[model]) for model, group in extra.items()}
    for model in sorted(needed)[:_ATTEMPTS]:  # packing everything anew may take fewer
        for _ in range(_ATTEMPTS):
            if needed[model] == 1 or not _fits(items, nodes, needed | {model: needed[model] - 1}):
                break
            needed[model] -= 1
    additions = [
        f"{_NUMBERS[number - 1] if number <= len(_NUMBERS) else number} more node{'s' * (number > 1)} in pool "
        f"{nodes.pools[model]} (like {nodes.names[model]})"
        for model, number in sorted(needed.items())
    ]
    return f"It would fit with {' and '.join(additions)}"


def _nodes_for(items: list[Item], capacity: Vector) -> int:
    anywhere = frozenset(range(len(items)))
    packing = pack([Item(item.demand, anywhere) for item in items], [capacity] * len(items), effort=_EFFORT)
    return len(set(packing.bins))


def _fits(items: Sequence[Item], nodes: Nodes, needed: dict[int, int]) -> bool:
    models = [model for model, number in sorted(needed.items()) for _ in range(number)]
    first = len(nodes.names)
    wider = {
        allowed: allowed.union(first + offset for offset, model in enumerate(models) if model in allowed)
        for allowed in {item.allowed for item in items}
    }
    capacities = nodes.capacities + [nodes.gross[model] for model in models]
    return (
        None
        not in pack([replace(item, allowed=wider[item.allowed]) for item in items], capacities, effort=_EFFORT).bins
    )
