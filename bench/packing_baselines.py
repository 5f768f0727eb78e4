"""The rules that the packer is compared with. Both respect node types and all three resources."""

from collections.abc import Callable, Iterable, Sequence

from pulumi_spur_provider.plan.workloads.packing import Item, Vector

Bins = Sequence[int | None]


def firework(items: Sequence[Item], capacities: Sequence[Vector]) -> Bins:
    """By CPU descending, each to the node with the most free CPU.

    Firework first ranks nodes by anti-affinity and the previous placement, but the benchmark has neither.
    """
    order = sorted(range(len(items)), key=lambda index: -items[index].demand[0])
    return _one_pass(items, capacities, order, lambda node, free: (-free[0], node))


def first_fit_decreasing(items: Sequence[Item], capacities: Sequence[Vector]) -> Bins:
    """By the sum of their shares of each resource, descending, each to the first node with room."""
    totals = [sum(item.demand[r] for item in items) or 1 for r in range(3)]
    order = sorted(range(len(items)), key=lambda index: -sum(items[index].demand[r] / totals[r] for r in range(3)))
    return _one_pass(items, capacities, order, lambda node, free: (node,))


def _one_pass(
    items: Sequence[Item],
    capacities: Sequence[Vector],
    order: Iterable[int],
    rank: Callable[[int, Vector], tuple[int, ...]],
) -> Bins:
    free = list(capacities)
    bins: list[int | None] = [None] * len(items)
    for index in order:
        cpu, memory, gpus = items[index].demand
        roomy = [n for n in items[index].allowed if cpu <= free[n][0] and memory <= free[n][1] and gpus <= free[n][2]]
        if roomy:
            node = bins[index] = min(roomy, key=lambda node: rank(node, free[node]))
            free[node] = (free[node][0] - cpu, free[node][1] - memory, free[node][2] - gpus)
    return bins
