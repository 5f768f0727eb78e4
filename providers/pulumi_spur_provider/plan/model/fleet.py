"""What Spur's controller says about the fleet and its cluster."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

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
_SPURS_OWN_DRAINS = (
    "health-check",
    "prolog failed",
    "epilog script failed",
    "launch failed",
)  # how their reasons begin
OUR_DRAIN = "pulumi-spur: "  # how the reason begins when `repair` drains a node


@dataclass(frozen=True, slots=True)
class Machine:
    """A node's hardware, partitions and labels. A claim stores them, as Spur forgets a node while it reboots."""

    partitions: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    features: tuple[str, ...] = ()
    cpus: int = 0
    memory_mb: int = 0
    gpus: dict[str, int] = field(default_factory=dict)  # how many of each type

    @property
    def gpu_count(self) -> int:
        """The number of its GPUs, of all types."""
        return sum(self.gpus.values())

    def zone(self, zone_label: str | None) -> str | None:
        """Return the value of its `zone_label` or, if none is given, of Kubernetes' zone label or of `zone`."""
        if zone_label:
            return self.labels.get(zone_label) or None
        return self.labels.get(ZONE) or self.labels.get("zone") or None


@dataclass(frozen=True, slots=True)
class Node:
    """A machine and its present state in Spur."""

    machine: Machine
    state: str = "idle"
    reason: str = ""
    reservation: str = ""
    allocated_cpus: int = 0

    @property
    def is_healthy(self) -> bool:
        """Whether Spur can run jobs on it, busy or not."""
        return self.state in _HEALTHY

    @property
    def is_in_use(self) -> bool:
        """Whether some of it is allocated to a job."""
        return self.allocated_cpus > 0 or self.state in ("allocated", "mixed", "draining")

    @property
    def is_drained(self) -> bool:
        """Whether Spur starts no job on it until somebody resumes it."""
        return self.state in ("drain", "draining")

    @property
    def is_drained_by_an_admin(self) -> bool:
        """Whether it is drained, and by neither Spur itself nor `repair`."""
        return self.is_drained and not self.reason.startswith((*_SPURS_OWN_DRAINS, OUR_DRAIN))

    @property
    def awaits_health_check(self) -> bool:
        """Whether Spur has drained it for a health check. Spur then resumes it by itself."""
        return self.is_drained and self.reason.startswith(_FOR_A_HEALTH_CHECK)

    @property
    def unfit(self) -> tuple[str, str] | None:
        """The state that keeps a pool from choosing this node, with Spur's reason. None if it may be chosen."""
        if self.awaits_health_check:
            return "waiting for a health check", self.reason.removeprefix(_FOR_A_HEALTH_CHECK)
        if not self.is_healthy or self.state == PLANNED:
            return _STATE_WORDS.get(self.state, self.state), self.reason
        return ("reserved", self.reservation) if self.reservation else None


@dataclass(frozen=True)
class Job:
    """A batch job that is running."""

    id: int
    name: str
    user: str
    nodes: Names

    def __str__(self) -> str:
        return f"job {self.id} ({quote(self.name)} of {quote(self.user)})"


@dataclass(frozen=True, slots=True)
class WaitingJob:
    """A batch job that is pending."""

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
    """Nodes that Spur has set aside for a span of time."""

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
    """What Spur says about its k0s cluster."""

    phase: str = "down"
    control_plane: tuple[str, ...] = ()
    members: Names = frozenset()
    components: dict[str, Component] = field(default_factory=dict)

    @property
    def running(self) -> bool:
        """Whether there is a cluster, even one that is starting or degraded."""
        return self.phase != "down"

    @property
    def whole_fleet(self) -> bool:
        """Whether the cluster has every node. Spur shows that as an empty list of members."""
        return self.running and not self.members

    @property
    def single(self) -> bool:
        """Whether it was started as one node, which is both control plane and worker."""
        seed = self.components.get(self.control_plane[0]) if self.control_plane else None
        return seed.role == "single" if seed else len(self.members) == 1

    @property
    def workers(self) -> list[str]:
        """The nodes whose role has a kubelet."""
        return [name for name, component in self.components.items() if component.role != "controller"]

    def active(self, name: str) -> bool:
        """Return whether k0s is running on this node."""
        return name in self.components and self.components[name].state == "active"

    def unreachable(self, name: str) -> bool:
        """Return whether this node has a role, and Spur cannot reach its agent."""
        return name in self.components and self.components[name].state == "unknown"

    def lists(self, name: str) -> bool:
        """Return whether Spur counts this node as a member."""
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
    """All that was read from Spur's controller at one moment."""

    nodes: dict[str, Node]
    jobs: tuple[Job, ...] = ()
    cluster: ClusterStatus = field(default_factory=ClusterStatus)
    abilities: Abilities = field(default_factory=Abilities)
    # These two are None where they were not read.
    reservations: tuple[Reservation, ...] | None = ()  # the earliest first
    free_at: dict[str, int] | None = field(default_factory=dict)  # in Unix time, where every job has a time limit
    in_health_check: Names = frozenset()  # told only by a job's name. They count as idle, except for a wipe

    @cached_property
    def enrolled(self) -> frozenset[str]:
        """The cluster's members, and the nodes that still have a role because their removal was cut short."""
        if not self.cluster.running:
            return frozenset()
        return (self.cluster.members or frozenset(self.nodes)).union(self.cluster.components)

    @cached_property
    def machines(self) -> dict[str, Machine]:
        """Each node's machine, by name."""
        return {name: node.machine for name, node in self.nodes.items()}

    @cached_property
    def kinds(self) -> list[tuple[Node, list[str]]]:
        """Each `Node` object, with the names that have it. Nodes that are alike share one, so a fleet has few."""
        names = defaultdict(list)
        for name, node in self.nodes.items():
            names[id(node)].append(name)
        return [(self.nodes[alike[0]], alike) for alike in names.values()]

    @cached_property
    def busy_nodes(self) -> frozenset[str]:
        """The nodes on which batch work is running."""
        # Spur shows a token's holder only their own jobs, so an allocation counts as well.
        return frozenset(self._jobs_by_node).union(*(names for node, names in self.kinds if node.is_in_use))

    @cached_property
    def troubled(self) -> frozenset[str]:
        """The nodes that are unfit, are busy, or have a name that no Node can have. Any other is fit for a pool."""
        misnamed = [name for name in self.nodes if not is_dns_name(name.lower())]
        return self.busy_nodes.union(misnamed, *(names for node, names in self.kinds if node.unfit))

    @cached_property
    def gpu_types(self) -> frozenset[str]:
        """The types of GPU that any machine has."""
        return frozenset(chain.from_iterable(node.machine.gpus for node, _ in self.kinds))

    def with_cluster(self, cluster: ClusterStatus) -> "Fleet":
        """Return this fleet with another cluster status.

        The copy shares the indexes that do not depend on the cluster, so that each pool does not build them again.
        """
        fleet = replace(self, cluster=cluster)
        vars(fleet).update({index: getattr(self, index) for index in ("machines", "kinds", "busy_nodes", "troubled")})
        return fleet

    @cached_property
    def _jobs_by_node(self) -> dict[str, list[Job]]:
        by_node = defaultdict(list)
        for job in self.jobs:
            for name in job.nodes:
                by_node[name].append(job)
        return dict(by_node)

    def jobs_on(self, names: frozenset[str] | set[str] | list[str]) -> list[Job]:
        """Return the jobs that run on any of these nodes, in the order of their ids."""
        by_id = {job.id: job for name in names for job in self._jobs_by_node.get(name, ())}
        return [by_id[number] for number in sorted(by_id)]

    def busy(self, name: str) -> bool:
        """Return whether batch work is running on this node."""
        return name in self.busy_nodes

    def describe_jobs(self, names: frozenset[str] | set[str] | list[str]) -> str:
        """Return the jobs on these busy nodes in words, for a message."""
        return some(map(str, self.jobs_on(names)), 4) or "batch jobs that Spur does not show to this caller"

    def down(self, name: str) -> bool:
        """Return whether the controller cannot reach this node's agent, and so cannot start or wipe it."""
        if name in self.cluster.components:
            return self.cluster.unreachable(name)
        return name not in self.nodes or self.nodes[name].state == "down"
