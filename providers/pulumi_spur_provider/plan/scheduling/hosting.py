"""The Nodes that pods will find once this update is applied: the claims, laid over what Kubernetes has now."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..model import constraints
from ..model.claims import Claim, ClusterClaim, Member, PoolClaim
from ..model.constraints import Affinity, Toleration
from ..model.fleet import Fleet, Machine
from ..model.objects import NodeObject, Volume
from ..model.pods import CPU, DEFAULT_SLOTS, MEMORY, SLOTS, Pod
from ..nodes import node_objects, readiness
from ..syntax import labels
from ..syntax.labels import Taint
from ..syntax.quantity import MIB


@dataclass(frozen=True)
class Host:
    node: str  # its name in Kubernetes
    labels: dict[str, str]
    taints: tuple[Taint, ...] = ()
    member: Member | None = None
    unready: str | None = None  # why it takes no new pods for now
    seen: bool = True  # whether its Node was read, and so has the labels that others set
    allocatable: Mapping[str, int] = field(default_factory=dict)
    likely_labels: Mapping[str, str] = field(default_factory=dict)  # until it joins: what others set on all like it

    @property
    def zone(self) -> str | None:
        return self.labels.get(labels.ZONE)

    def meets(self, affinity: Affinity, unread: Collection[str] = ()) -> bool:
        """A missing architecture passes: every kubelet sets it, but only on registering."""
        return constraints.admits(affinity, self.node, self.labels, (labels.ARCH, *unread))

    def has(self, selector: Mapping[str, str], unread: Collection[str] = ()) -> bool:
        return self.meets((constraints.equal_to(selector),), unread)

    def reaches(self, volume: Volume) -> bool:
        in_zone = not volume.zones or bool(volume.affinity) or self.zone in volume.zones  # by its label alone
        return in_zone and self.meets(volume.affinity)

    def repels(self, tolerations: Collection[Toleration]) -> list[Taint]:
        return constraints.repelling(self.taints, tolerations)

    def obstacle(self, tolerations: Collection[Toleration]) -> str | None:
        """Why it takes no new pod that has these. It completes "NODE is "."""
        return self.unready or next((f"tainted with {taint}" for taint in self.repels(tolerations)), None)

    def daemons_to_come(self, daemon_sets: Iterable[Pod] | None, running: Iterable[Pod]) -> list[Pod]:
        """`running` are the pods that are there already."""
        present = {pod.workload for pod in running if not pod.terminating}
        return [
            replace(daemon, node=self.node)
            for daemon in daemon_sets or ()
            if daemon.workload not in present and self.meets(daemon.affinity)
            # That taint is lifted once its jobs have ended.
            if all(taint.key == labels.WAITING for taint in self.repels(daemon.tolerations))
        ]


def of_pool(pool: PoolClaim, fleet: Fleet, live: Mapping[str, NodeObject]) -> dict[str, Host]:
    """By Spur's name for each node."""
    return _of_claim(pool, fleet, live)


def of_cluster(
    cluster: ClusterClaim, pools: Sequence[PoolClaim], fleet: Fleet, live: Mapping[str, NodeObject]
) -> dict[str, Host]:
    claims: list[Claim] = [cluster, *pools]
    node_name = cluster.node_names.of
    # A claim's list of released nodes can be stale, so it counts only where no other stack has the node by now.
    going = {name for claim in claims for name in claim.releasing}
    going -= {
        name for name in going if _pool_of(live.get(node_name(name))) not in {None, *(p.spec.name for p in pools)}
    }
    nodes = {name: node_name(name) for name in fleet.enrolled - going}
    hosts = {name: as_it_is(node, live[node]) for name, node in nodes.items() if node in live}
    # A worker of the scope that one of these pools has labelled stays so only if that still wants it.
    names = {pool.spec.name for pool in pools}
    plain = {name: node_objects.in_no_pool(node) if _pool_of(node) in names else node for name, node in live.items()}
    hosts |= _of_claim(cluster, fleet, plain)
    for pool in pools:
        hosts |= _of_claim(pool, fleet, live)
    return hosts


def as_it_is(node_name: str, node: NodeObject) -> Host:
    """A Node that no claim of this program changes."""
    unready = "not Ready" if readiness.condition(node) in readiness.ADVICE else "cordoned" if node.cordoned else None
    return Host(node_name, node.labels, node.lasting_taints, unready=unready, allocatable=node.allocatable or {})


def _of_claim(claim: Claim, fleet: Fleet, live: Mapping[str, NodeObject]) -> dict[str, Host]:
    workers = {name: member for name, member in claim.members.items() if member.role != "controller"}
    everyone = claim.releasing | workers
    nodes = {
        name: node for name in everyone if name in fleet.enrolled and (node := live.get(claim.node_names.of(name)))
    }
    by_size = defaultdict(list)
    for name, node in nodes.items():
        if node.allocatable:
            by_size[_size(everyone[name].machine)].append(node)
    typical = {size: _typical(alike) for size, alike in by_size.items()}
    hosts = {}
    for name, member in workers.items():
        node, node_name = nodes.get(name), claim.node_names.of(name)
        today, like = node or NodeObject(), typical.get(_size(member.machine), NodeObject())
        becomes = node_objects.as_member(today, claim, name, today.labels.get(labels.CLAIM, ""))
        hosts[name] = Host(
            node_name,
            {labels.HOSTNAME: node_name, "kubernetes.io/os": "linux"} | becomes.labels,
            becomes.lasting_taints,
            member,
            _unready(name, member, fleet, node),
            node is not None,
            today.allocatable or like.allocatable or _as_spur_counts(member.machine),
            {} if today.allocatable else like.labels,
        )
    return hosts


def _typical(alike: Sequence[NodeObject]) -> NodeObject:
    """A new machine is taken to become like those of its size."""
    shared = set.intersection(*(set(node_objects.foreign_labels(node).items()) for node in alike))
    return NodeObject({key: value for key, value in shared if key != labels.ZONE}, allocatable=alike[0].allocatable)


def _size(machine: Machine) -> tuple[int, int, int]:
    return machine.cpus, machine.memory_mb, machine.gpu_count


def _as_spur_counts(machine: Machine) -> dict[str, int]:
    cpus, memory_mb, gpus = _size(machine)
    counted = {CPU: cpus * 1000, MEMORY: memory_mb * MIB, labels.GPU_RESOURCE: gpus}
    return counted | {SLOTS: DEFAULT_SLOTS, "ephemeral-storage": sys.maxsize}  # Spur does not know the disk


def _pool_of(node: NodeObject | None) -> str | None:
    return node.labels.get(labels.POOL) if node else None


def _unready(name: str, member: Member, fleet: Fleet, node: NodeObject | None) -> str | None:
    if fleet.down(name):
        return "down"
    if member.state == "joining":
        return "waiting for batch jobs"
    if node is not None and fleet.cluster.active(name) and readiness.condition(node) in readiness.ADVICE:
        return "not Ready"
    if name in fleet.cluster.components and fleet.cluster.components[name].state == "failed":
        return "failing"
    if node is not None and node.cordoned and not (node.marks and node.marks.draining):
        return "cordoned"
    return None
