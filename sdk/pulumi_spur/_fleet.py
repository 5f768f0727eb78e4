"""get_fleet(): Spur's nodes, for a program to look at."""

import os
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pulumi

from pulumi_spur_provider.errors import SpurError

if TYPE_CHECKING:
    from pulumi_spur_provider.plan.model.fleet import Fleet


@dataclass(frozen=True)
class FleetNode:
    """A node as Spur's controller sees it."""

    name: str
    state: str
    """Such as `idle`, `mixed`, `drain`, `down`, `not responding`, or `planned` if it is held for a waiting job."""
    zone: str | None
    partitions: tuple[str, ...]
    labels: dict[str, str]
    features: tuple[str, ...]
    cpus: int
    memory_mb: int
    gpus: int
    gpu_type: str | None
    """The commonest, if it has several."""
    busy: bool
    """Whether it runs batch jobs."""
    role: str | None
    """`controller`, `worker` or `single`. None in the batch fleet."""


def get_fleet(*, zone_label: str | None = None) -> dict[str, FleetNode]:
    """Return every node that Spur knows, by name and in order. Like a plan, it reads a snapshot or mocks if given.

    A node can be missing while it reboots, and a list of names made from this would then drop it from its pool.
    Give pools a `partition` or a `selector` instead.

    Args:
        zone_label: The Spur label with a node's zone. The default is `topology.kubernetes.io/zone`, else `zone`.
    """
    from pulumi_spur_provider.plan.syntax.hostlist import natural

    fleet = _read()
    nodes = {}
    for name in sorted(fleet.nodes, key=natural):
        node, component = fleet.nodes[name], fleet.cluster.components.get(name)
        machine = node.machine
        nodes[name] = FleetNode(
            name=name,
            state=node.state,
            zone=machine.zone(zone_label),
            partitions=machine.partitions,
            labels=dict(machine.labels),
            features=machine.features,
            cpus=machine.cpus,
            memory_mb=machine.memory_mb,
            gpus=machine.gpu_count,
            gpu_type=max(sorted(machine.gpus), key=machine.gpus.__getitem__, default=None),
            busy=fleet.busy(name),
            role=component.role if component else None,
        )
    return nodes


def _read() -> "Fleet":
    """Read the fleet from the source that a plan would use: the mocks, a snapshot or the controller."""
    from pulumi_spur_provider.run.session import Session  # with pydantic, which a program otherwise never loads

    monitor = pulumi.runtime.settings.get_monitor()
    source = getattr(getattr(monitor, "mocks", None), "_source", None)
    with closing(Session(pulumi.runtime.get_config, os.environ, source=source)) as session:
        try:
            return session.source(preview=monitor is None or pulumi.runtime.is_dry_run()).fleet
        except SpurError as error:
            raise error if monitor is None else pulumi.RunError(f"get_fleet: {error}") from None
