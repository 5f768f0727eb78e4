"""What Spur's controller says about the fleet and its cluster."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..specs.inputs import Names
from ..syntax.diagnostics import quote, some
from ..syntax.labels import ZONE, is_dns_name

# Spur has these two as flags of a node in another state.
NOT_RESPONDING = "not responding"
PLANNED = "planned"
ADMIN_TOKEN = "a token from `spur token user --user root --admin`"  # which every generation takes for an admin's

_HEALTHY = ("idle", "allocated", "mixed", PLANNED)
_STATE_WORDS = {
    "drain": "drained",
    "error": "in error",
    "unknown": "in an unknown state",
    PLANNED: "held for a waiting job",
}
_FOR_A_HEALTH_CHECK = "health-check(pending): "


@dataclass(frozen=True, slots=True)
class Machine:
    """What a node is. A claim remembers this of its members, as Spur forgets a node while it reboots."""

    partitions: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    features: tuple[str, ...] = ()
    cpus: int = 0
    memory_mb: int = 0
    gpus: dict[str, int] = field(default_factory=dict)  # how many of each type

    @property
    def gpu_count(self) -> int:
        return sum(self.gpus.values())

    def zone(self, zone_label: str | None) -> str | None:
        return (self.labels.get(zone_label) if zone_label else self.labels.get(ZONE) or self.labels.get("zone")) or None


@dataclass(frozen=True, slots=True)
class Node:
    """A machine, and how it is doing."""

    machine: Machine
    state: str = "idle"
    reason: str = ""
    reservation: str = ""
    allocated_cpus: int = 0

    @property
    def is_healthy(self) -> bool:
        return self.state in _HEALTHY

    @property
    def awaits_health_check(self) -> bool:
        """Spur has drained it to make room for one, and resumes it by itself."""
        return self.state in ("drain", "draining") and self.reason.startswith(_FOR_A_HEALTH_CHECK)

    @property
    def unfit(self) -> tuple[str, str] | None:
        """Why this node should not be chosen: a word, and Spur's reason."""
        if self.awaits_health_check:
            return "waiting for a health check", self.reason.removeprefix(_FOR_A_HEALTH_CHECK)
        if not self.is_healthy or self.state == PLANNED:
            return _STATE_WORDS.get(self.state, self.state), self.reason
        return ("reserved", self.reservation) if self.reservation else None


@dataclass(frozen=True)
class Job:
    id: int
    name: str
    user: str
    nodes: Names

    def __str__(self) -> str:
        return f"job {self.id} ({quote(self.name)} of {quote(self.user)})"


@dataclass(frozen=True, slots=True)
class WaitingJob:
    id: int
    name: str
    user: str
    partitions: tuple[str, ...]  # it may run in any of them, or with none anywhere
    nodes: int
    gpus: int  # on all its nodes together


@dataclass(frozen=True)
class Queue:
    """The pending jobs. They come and go between a preview and its update, so no plan keeps them."""

    jobs: tuple[WaitingJob, ...] = ()
    may_be_partial: bool = False  # Spur may be showing a token's holder only their own


@dataclass(frozen=True)
class Reservation:
    name: str
    start: int  # in Unix seconds
    end: int
    nodes: Names


@dataclass(frozen=True)
class Component:
    """The k0s process on a node that has a role."""

    role: str
    state: str
    reason: str = ""


@dataclass(frozen=True)
class ClusterStatus:
    phase: str = "down"
    control_plane: tuple[str, ...] = ()
    members: Names = frozenset()
    components: dict[str, Component] = field(default_factory=dict)

    @property
    def running(self) -> bool:
        return self.phase != "down"

    @property
    def whole_fleet(self) -> bool:
        return self.running and not self.members

    @property
    def single(self) -> bool:
        seed = self.components.get(self.control_plane[0]) if self.control_plane else None
        return seed.role == "single" if seed else len(self.members) == 1

    @property
    def workers(self) -> list[str]:
        """The nodes whose role has a kubelet."""
        return [name for name, component in self.components.items() if component.role != "controller"]

    def active(self, name: str) -> bool:
        return name in self.components and self.components[name].state == "active"

    def unreachable(self, name: str) -> bool:
        return name in self.components and self.components[name].state == "unknown"

    def lists(self, name: str) -> bool:
        return self.whole_fleet or name in self.members


@dataclass(frozen=True)
class Abilities:
    """What this controller lets this caller do, found by asking: versions do not tell.

    A live controller is asked as each is first read, so read one only once the plan is known to depend on it.
    """

    changes_members: bool = True
    serves_kubeconfig: bool = True
    refused_caller: str | None = None  # our name, if we are no admin
    how_to_be_admin: str = f"Use {ADMIN_TOKEN}."


@dataclass(frozen=True)
class Fleet:
    nodes: dict[str, Node]
    jobs: tuple[Job, ...] = ()
    cluster: ClusterStatus = field(default_factory=ClusterStatus)
    abilities: Abilities = field(default_factory=Abilities)
    # These two are None where they were not read.
    reservations: tuple[Reservation, ...] | None = ()  # the earliest first
    free_at: dict[str, int] | None = field(default_factory=dict)  # for busy nodes all of whose jobs show a time limit
    in_health_check: Names = frozenset()  # by a job's name, so they count as idle for all but a wipe

    @cached_property
    def enrolled(self) -> frozenset[str]:
        """The members, and the nodes that an abandoned removal left with only a role."""
        if not self.cluster.running:
            return frozenset()
        return (self.cluster.members or frozenset(self.nodes)).union(self.cluster.components)

    @cached_property
    def machines(self) -> dict[str, Machine]:
        return {name: node.machine for name, node in self.nodes.items()}

    @cached_property
    def troubled(self) -> frozenset[str]:
        """The nodes that a pool may be unable to take for a cause of their own, whoever has them."""
        return frozenset(
            name for name, node in self.nodes.items() if node.unfit or self.busy(name) or not is_dns_name(name.lower())
        )

    def with_cluster(self, cluster: ClusterStatus) -> "Fleet":
        """It shares the indexes that do not depend on the cluster, as each pool would otherwise build them anew."""
        fleet = replace(self, cluster=cluster)
        vars(fleet).update(machines=self.machines, troubled=self.troubled)
        return fleet

    @cached_property
    def _jobs_by_node(self) -> dict[str, list[Job]]:
        by_node = defaultdict(list)
        for job in self.jobs:
            for name in job.nodes:
                by_node[name].append(job)
        return dict(by_node)

    def jobs_on(self, names: frozenset[str] | set[str] | list[str]) -> list[Job]:
        by_id = {job.id: job for name in names for job in self._jobs_by_node.get(name, ())}
        return [by_id[number] for number in sorted(by_id)]

    def busy(self, name: str) -> bool:
        # Spur shows a token's holder only their own jobs, so an allocation counts as well.
        node = self.nodes.get(name)
        in_use = node is not None and (node.allocated_cpus > 0 or node.state in ("allocated", "mixed", "draining"))
        return in_use or name in self._jobs_by_node

    def describe_jobs(self, names: frozenset[str] | set[str] | list[str]) -> str:
        return some(map(str, self.jobs_on(names)), 4) or "batch jobs that Spur does not show to this caller"

    def down(self, name: str) -> bool:
        """Whether the controller cannot reach this node's agent, and so cannot start or wipe it."""
        if name in self.cluster.components:
            return self.cluster.unreachable(name)
        return name not in self.nodes or self.nodes[name].state == "down"
