"""How often every service is placed on problems that are known to fit, beside two simpler rules."""

import argparse
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from bench.packing_baselines import Bins, firework, first_fit_decreasing
from bench.packing_instances import Instance, plant, roomy
from pulumi_spur_provider.plan.workloads.packing import Item, Vector, pack


@dataclass(frozen=True)
class Outcome:
    instance: Instance
    placed_all: tuple[bool, ...]
    """By our packer, firework's rule and first-fit-decreasing."""
    seconds: float


BANDS: dict[str, Callable[[Instance], bool]] = {
    "85 to 90%": lambda instance: instance.load <= 0.90,
    "90 to 95%": lambda instance: 0.90 < instance.load <= 0.95,
    "95 to 98%": lambda instance: 0.95 < instance.load <= 0.98,
    "98 to 100%": lambda instance: instance.load > 0.98,
}
HALVES: dict[str, Callable[[Instance], bool]] = {
    "up to 95%": lambda instance: instance.load <= 0.95,
    "over 95%": lambda instance: instance.load > 0.95,
}
KINDS: dict[str, Callable[[Instance], bool]] = {
    "all": lambda instance: True,
    "4 to 12 nodes": lambda instance: not instance.large,
    "50 to 300 nodes": lambda instance: instance.large,
    "CPU": lambda instance: instance.resources == 1,
    "CPU, memory": lambda instance: instance.resources == 2,
    "CPU, memory, GPUs": lambda instance: instance.resources == 3,
}


def verify(items: Sequence[Item], capacities: Sequence[Vector], bins: Bins) -> bool:
    """Whether every item is placed. Raises if a hard rule is broken. It shares no code with the packer."""
    used = [[0, 0, 0] for _ in capacities]
    for index, (item, node) in enumerate(zip(items, bins, strict=True)):
        if node is None:
            continue
        if node not in item.allowed and node != item.previous:
            raise ValueError(f"item {index} may not use node {node}")
        for resource, amount in enumerate(item.demand):
            used[node][resource] += amount
            if used[node][resource] > capacities[node][resource]:
                raise ValueError(f"node {node} is overfull")
    return None not in bins


def measure(instance: Instance) -> Outcome:
    items, capacities = instance.items, instance.capacities
    started = time.process_time()
    packing = pack(items, capacities)
    seconds = time.process_time() - started
    if not verify(items, capacities, instance.planted) or packing.impossible:
        raise ValueError("the generator and the packer disagree on whether the problem fits")
    results = packing.bins, firework(items, capacities), first_fit_decreasing(items, capacities)
    return Outcome(instance, tuple(verify(items, capacities, bins) for bins in results), seconds)


def table(outcomes: Sequence[Outcome]) -> str:
    rows = [(band, "all", [o for o in outcomes if within(o.instance)]) for band, within in BANDS.items()]
    rows += [
        (half, kind, [o for o in outcomes if within(o.instance) and matches(o.instance)])
        for half, within in HALVES.items()
        for kind, matches in KINDS.items()
    ]
    lines = [
        "| Load | Problems | Count | pulumi-spur | firework's rule | First-fit-decreasing | Median / longest time |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for load, kind, chosen in rows:
        if chosen:
            rates = [f"{sum(wins) / len(wins):.1%}" for wins in zip(*(o.placed_all for o in chosen), strict=True)]
            seconds = [o.seconds for o in chosen]
            cells = [load, kind, str(len(chosen)), *rates, f"{median(seconds):.3f} / {max(seconds):.1f} s"]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def speed() -> str:
    items, capacities = roomy()
    seconds = []
    for _ in range(5):
        started = time.process_time()
        bins = pack(items, capacities).bins
        seconds.append(time.process_time() - started)
        if not verify(items, capacities, bins):
            raise ValueError("the timed problem was not placed in full")
    return f"{len(items):,} services on {len(capacities):,} nodes: {median(seconds):.3f} s of CPU, median of 5."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.packing", description=__doc__)
    parser.add_argument("--instances", type=int, default=500, help="how many problems (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=0, help="the first problem's seed (default: %(default)s)")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.instances)
    print(table([measure(plant(seed)) for seed in seeds]), speed(), sep="\n\n")


if __name__ == "__main__":
    main()
