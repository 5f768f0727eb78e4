"""Who holds each node of the fleet."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from ..specs.inputs import Names
from .changes import BATCH, CLUSTER, CONTROL_PLANE, NOBODY, UNKNOWN, WRITTEN_OFF, pool_holder
from .fleet import Fleet
from .owners import OwnerRecord
from .stored import Document, Part


def holders(fleet: Fleet, record: OwnerRecord | None) -> dict[str, str]:
    """Return the holder of each node in words, also for members that are missing from Spur's inventory."""
    found = dict.fromkeys(fleet.nodes, BATCH)
    for name in fleet.enrolled.union(fleet.cluster.components):
        if name in fleet.cluster.control_plane:
            found[name] = CONTROL_PLANE
        elif record is None:
            found[name] = UNKNOWN
        elif token := record.pools.get(name):
            found[name] = pool_holder(record.holders[token].name)
        else:
            found[name] = CLUSTER if name in record.owners or name in record.abandoned else NOBODY
    return found


class Capacity(Part):
    """The size of a group of machines."""

    nodes: int = 0
    cpus: int = 0
    gpus: int = 0


class MachineKind(Part):
    """Machines that have as many GPUs, and are in the same partitions."""

    nodes: Names
    gpus: int
    partitions: tuple[str, ...]


class Headroom(Part):
    """What bounds the pools that have `autoscale` or `repair`: the fleet, and the limits after the update."""

    kinds: tuple[MachineKind, ...]  # the whole fleet
    matches: dict[str, Names]  # by the pool's name
    floors: dict[str, int]  # in nodes, if all of the partition is healthy
    in_our_pools: Names  # before the update
    most_nodes: int | None  # these two are the stack's limit
    most_gpus: int | None


class FleetSummary(Document):
    """The fleet before an update. A changed claim carries it, so that a review needs only the preview."""

    zones: dict[str, dict[str, Names]]  # by zone ("" for none), then by holder
    batch: dict[str, Capacity]  # what each partition has for batch jobs
    busy: Names = frozenset()
    racks: dict[str, dict[str, Names]] = {}  # by each label that a pool packs by, then by its value
    headroom: Headroom | None = None  # only if a pool of the program has `autoscale` or `repair`


def summarize_fleet(
    fleet: Fleet, record: OwnerRecord | None, zone_label: str | None, rack_labels: Iterable[str] = ()
) -> FleetSummary:
    """Return who holds the nodes of each zone, what is left for batch jobs, and the racks under these labels."""
    holder_of = holders(fleet, record)
    in_batch = {name for name, holder in holder_of.items() if holder == BATCH}
    if record is not None:
        holder_of |= {name: WRITTEN_OFF for name in record.written_off if name in holder_of and fleet.down(name)}
    zones: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for node, names in fleet.kinds:
        by_holder = zones[node.machine.zone(zone_label) or ""]
        for name in names:
            by_holder[holder_of[name]].append(name)
    for name in holder_of.keys() - fleet.nodes.keys():
        zones[""][holder_of[name]].append(name)
    return FleetSummary.model_construct(
        zones={zone: _as_sets(by_holder) for zone, by_holder in zones.items()},
        batch=_capacity_by_partition(fleet, in_batch),
        busy=fleet.busy_nodes.intersection(fleet.nodes),
        racks={label: _by_label(fleet, label) for label in sorted(rack_labels)},
    )


def _capacity_by_partition(fleet: Fleet, counted: set[str]) -> dict[str, Capacity]:
    """Return what these nodes add up to in each partition that has any of them."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for node, names in fleet.kinds:
        machine, number = node.machine, len(counted.intersection(names))
        for partition in machine.partitions if number else ():
            totals[partition].update(nodes=number, cpus=number * machine.cpus, gpus=number * machine.gpu_count)
    return {partition: Capacity(**total) for partition, total in totals.items()}


def _by_label(fleet: Fleet, label: str) -> dict[str, frozenset[str]]:
    """Return the nodes that have each value of this Spur label."""
    found = defaultdict(list)
    for name, machine in fleet.machines.items():
        if value := machine.labels.get(label):
            found[value].append(name)
    return _as_sets(found)


def _as_sets(groups: dict[str, list[str]]) -> dict[str, frozenset[str]]:
    return {key: frozenset(names) for key, names in groups.items()}
