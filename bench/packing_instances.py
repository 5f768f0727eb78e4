"""Seeded packing problems that are known to fit, because they are made by cutting up the nodes."""

from dataclasses import dataclass
from random import Random

from pulumi_spur_provider.plan.workloads.packing import Item, Vector

MIB, GIB = 1 << 20, 1 << 30
CPU_NODES = [(15_500, 62 * GIB, 0), (32_000, 128 * GIB, 0), (63_000, 124 * GIB, 0), (48_000, 376 * GIB, 0)]
GPU_NODES = [(64_000, 500 * GIB, 4), (95_000, 750 * GIB, 8)]
ITEMS_PER_NODE = [(2, 3), (3, 3), (2, 6), (4, 8), (8, 12)]
GRAINS = {"round": (250, 256 * MIB, 1), "awkward": (1, MIB, 1), "similar": (1, MIB, 1)}
"""What sizes are multiples of. Similar items are within a factor of two on a node, so no small ones fill the gaps."""


@dataclass(frozen=True)
class Instance:
    items: list[Item]
    capacities: list[Vector]
    planted: list[int]
    resources: int
    large: bool

    @property
    def load(self) -> float:
        """Demand as a share of capacity, for the least filled of the resources in use."""
        return min(
            sum(item.demand[r] for item in self.items) / sum(capacity[r] for capacity in self.capacities)
            for r in range(self.resources)
        )


def plant(seed: int) -> Instance:
    """Consecutive seeds alternate between small and large, and take turns at one, two and three resources."""
    random = Random(seed)
    large, resources = seed % 2 == 1, seed % 3 + 1
    capacities = _nodes(random, random.randint(50, 300) if large else random.randint(4, 12), resources)
    style, per_node = random.choice(list(GRAINS)), random.choice(ITEMS_PER_NODE)
    grains, load = GRAINS[style], random.uniform(0.85, 1.0)
    used = [_use(random, [capacity[r] // grains[r] for capacity in capacities], load) for r in range(resources)]

    nodes = range(len(capacities))
    anywhere, type_count = frozenset(nodes), random.choice([1, 1, 2, 3])
    type_of = [random.randrange(type_count) for _ in nodes]
    of_type = [frozenset(node for node in nodes if type_of[node] == type_) for type_ in range(type_count)]

    placed = []
    for node in nodes:
        count = random.randint(*per_node)
        cuts = [_cut(random, used[r][node], count, style) if r < resources else [0] * count for r in range(3)]
        for cpu, memory, gpus in zip(*cuts, strict=True):
            allowed = of_type[type_of[node]] if random.random() < 0.6 else anywhere
            placed.append((Item((cpu * grains[0], memory * grains[1], gpus), allowed), node))
    random.shuffle(placed)
    return Instance([item for item, _ in placed], capacities, [node for _, node in placed], resources, large)


def roomy(items: int = 2_000, nodes: int = 1_000) -> tuple[list[Item], list[Vector]]:
    """A problem for timing: every item of its own size, three node types, groups of four, about 60% of the CPU."""
    random = Random(0)
    capacities = [random.choice(CPU_NODES + GPU_NODES) for _ in range(nodes)]
    choices = [frozenset(range(nodes)), *(frozenset(range(type_, nodes, 3)) for type_ in range(3))]
    return [
        Item(
            (random.randint(100, 32_000), random.randint(128, 120_000) * MIB, random.choice([0] * 12 + [1, 2, 4])),
            random.choice(choices),
            f"group-{index // 4}",
        )
        for index in range(items)
    ], capacities


def _nodes(random: Random, count: int, resources: int) -> list[Vector]:
    """All of one shape, or of mixed shapes."""
    required = random.choice(GPU_NODES if resources == 3 else CPU_NODES)
    shapes = random.choice([[required], CPU_NODES + GPU_NODES if resources == 3 else CPU_NODES])
    nodes = [required, *(random.choice(shapes) for _ in range(count - 1))]
    random.shuffle(nodes)
    return nodes


def _use(random: Random, rooms: list[int], load: float) -> list[int]:
    """How much of each room to fill so that together they reach `load`. The slack is spread unevenly."""
    slack = int(sum(rooms) * (1 - load))
    shares = _apportion(random, slack, [room * random.uniform(0.2, 1) for room in rooms])
    return [max(0, room - share) for room, share in zip(rooms, shares, strict=True)]


def _cut(random: Random, amount: int, count: int, style: str) -> list[int]:
    """Each resource is cut on its own, so an item's CPU says nothing of its memory."""
    if style == "round":
        weights = [float(random.choice([1, 2, 4, 8])) for _ in range(count)]
    else:
        weights = [random.uniform(0.5 if style == "similar" else 0.02, 1) for _ in range(count)]
    return _apportion(random, amount, weights)


def _apportion(random: Random, amount: int, weights: list[float]) -> list[int]:
    whole = sum(weights)
    shares = [int(amount * weight / whole) for weight in weights]
    for index in random.sample([i for i, weight in enumerate(weights) if weight], amount - sum(shares)):
        shares[index] += 1
    return shares
