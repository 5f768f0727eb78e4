"""Who holds each node of the fleet."""

from collections import defaultdict
from collections.abc import Iterable

from ..specs.inputs import Names
from .changes import BATCH, CLUSTER, CONTROL_PLANE, NOBODY, UNKNOWN, pool_holder
from .fleet import Fleet, Machine
from .owners import OwnerRecord
from .stored import Document, Part


def holders(fleet: Fleet, record: OwnerRecord | None) -> dict[str, str]:
    """By node, for members that are missing from the inventory too."""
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
    nodes: int = 0
    cpus: int = 0
    gpus: int = 0


class FleetSummary(Document):
    """The fleet before an update. A changed claim carries it, so that a review needs only the preview."""

    zones: dict[str, dict[str, Names]]  # zone, or "", to holder to nodes
    batch: dict[str, Capacity]  # what each partition has for batch jobs
    busy: Names = frozenset()
    racks: dict[str, dict[str, Names]] = {}  # a label that a pool packs by, to each of its values, to nodes


def summarize_fleet(
    fleet: Fleet, record: OwnerRecord | None, zone_label: str | None, rack_labels: Iterable[str] = ()
) -> FleetSummary:
    zones: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    batch: dict[str, list[Machine]] = defaultdict(list)
    for name, holder in holders(fleet, record).items():
        machine = fleet.nodes[name].machine if name in fleet.nodes else None
        zones[(machine and machine.zone(zone_label)) or ""][holder].append(name)
        if machine and holder == BATCH:
            for partition in machine.partitions:
                batch[partition].append(machine)
    return FleetSummary.model_construct(
        zones={zone: {holder: frozenset(names) for holder, names in held.items()} for zone, held in zones.items()},
        batch={partition: _capacity(machines) for partition, machines in batch.items()},
        busy=frozenset(filter(fleet.busy, fleet.troubled & fleet.nodes.keys())),
        racks={label: _by_label(fleet, label) for label in sorted(rack_labels)},
    )


def _capacity(machines: list[Machine]) -> Capacity:
    cpus, gpus = sum(each.cpus for each in machines), sum(each.gpu_count for each in machines)
    return Capacity(nodes=len(machines), cpus=cpus, gpus=gpus)


def _by_label(fleet: Fleet, label: str) -> dict[str, frozenset[str]]:
    found = defaultdict(list)
    for name, machine in fleet.machines.items():
        if value := machine.labels.get(label):
            found[value].append(name)
    return {value: frozenset(names) for value, names in found.items()}
