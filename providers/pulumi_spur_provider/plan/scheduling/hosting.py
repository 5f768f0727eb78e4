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
from ..model.observation import Observation
from ..model.pods import CPU, DEFAULT_SLOTS, MEMORY, SLOTS, Pod
from ..nodes import by_hand, node_objects, readiness
from ..specs.specs import PoolSpec
from ..syntax import labels
from ..syntax.labels import Taint
from ..syntax.quantity import MIB


@dataclass(frozen=True)
class Host:
    """A Node as pods will find it after the update."""

    node: str  # its name in Kubernetes
    labels: dict[str, str]
    taints: tuple[Taint, ...] = ()
    member: Member | None = None
    unready: str | None = None  # why it takes no new pods for now
    seen: bool = True  # whether its Node was read, and so has the labels that others set
    allocatable: Mapping[str, int] = field(default_factory=dict)
    likely_labels: Mapping[str, str] = field(default_factory=dict)  # what programs should set once it joins

    @property
    def zone(self) -> str | None:
        return self.labels.get(labels.ZONE)

    def meets(self, affinity: Affinity, unread: Collection[str] = ()) -> bool:
        """Return whether the host meets a node affinity. A missing label passes if it is in `unread`.

        So does a missing architecture: every kubelet sets that, but only when it registers.
        """
        return constraints.admits(affinity, self.node, self.labels, (labels.ARCH, *unread))

    def has(self, selector: Mapping[str, str], unread: Collection[str] = ()) -> bool:
        """Return whether the host matches a node selector. Missing labels pass as in `meets`."""
        return self.meets((constraints.equal_to(selector),), unread)

    def reaches(self, volume: Volume) -> bool:
        """Return whether a pod on this host could mount the volume."""
        if volume.zones and not volume.affinity:  # it has only a zone label
            return self.zone in volume.zones
        return self.meets(volume.affinity)

    def repels(self, tolerations: Collection[Toleration]) -> list[Taint]:
        """Return the taints that keep a pod with these tolerations away."""
        return constraints.repelling(self.taints, tolerations)

    def obstacle(self, tolerations: Collection[Toleration]) -> str | None:
        """Return why the host takes no new pod with these tolerations, as words that follow "NODE is"."""
        return self.unready or next((f"tainted with {taint}" for taint in self.repels(tolerations)), None)

    def daemons_to_come(self, daemon_sets: Iterable[Pod] | None, running: Iterable[Pod]) -> list[Pod]:
        """Return the DaemonSets' pods that will start here. `running` are the pods that are here already."""
        present = {pod.workload for pod in running if not pod.terminating}
        return [
            replace(daemon, node=self.node)
            for daemon in daemon_sets or ()
            if daemon.workload not in present and self.meets(daemon.affinity)
            # The taint `waiting-for-jobs` does not count: it is lifted once the node's batch jobs have ended.
            if all(taint.key == labels.WAITING for taint in self.repels(daemon.tolerations))
        ]


def of_pool(pool: PoolClaim, fleet: Fleet, live: Mapping[str, NodeObject]) -> dict[str, Host]:
    """Return a pool's hosts, by Spur's name for each node."""
    return _of_claim(pool, fleet, live)


def of_cluster(
    cluster: ClusterClaim, pools: Sequence[PoolClaim], fleet: Fleet, live: Mapping[str, NodeObject]
) -> dict[str, Host]:
    """Return all of the cluster's hosts, including other stacks', by Spur's name for each node."""
    pool_names = {pool.spec.name for pool in pools}
    staying = fleet.enrolled - _released(cluster, pools, live)
    node_names = {name: cluster.node_names.of(name) for name in staying}
    hosts = {name: as_it_is(node, live[node]) for name, node in node_names.items() if node in live}
    # The cluster's own workers start without these pools' labels. A pool that still wants one puts them back below.
    own = map(cluster.node_names.of, [*cluster.members, *cluster.releasing])
    plain = {
        name: node_objects.in_no_pool(node) if _pool_of(node) in pool_names else node
        for name in own
        if (node := live.get(name))
    }
    hosts |= _of_claim(cluster, fleet, plain)
    for pool in pools:
        hosts |= _of_claim(pool, fleet, live)
    return hosts


class NewHosts:
    """The hosts that machines would be once they had joined one pool, going by its working members of the same size.

    A new host is expected to get every label that those share, as no list has all the programs that set labels. If it
    does not, it stays empty beside the Pending pods, and that stops the growth.
    """

    def __init__(self, spec: PoolSpec, members: Iterable[str], observed: Observation) -> None:
        self._pool, self._observed = PoolClaim.model_construct(spec=spec, resource="", stack=""), observed
        working = {name: node for name in members if (node := observed.node(name)) and self._works(name, node)}
        self._typical = _typical_by_size(working, {name: self._member(name) for name in working})

    def of(self, name: str) -> Host:
        """Return the host that this machine would be."""
        return self._host(name, self._observed.node_names.of(name))

    def like(self, name: str) -> Host:
        """Return the host that any machine like this one would be. No Node has its name, so no pod asks for it."""
        return self._host(name, "a new node")

    def _host(self, name: str, node_name: str) -> Host:
        member = self._member(name)
        like = self._typical.get(_size(member.machine), NodeObject())
        own = {labels.HOSTNAME: node_name, "kubernetes.io/os": "linux"} | node_objects.pool_labels(self._pool, member)
        allocatable = like.allocatable or _as_spur_counts(member.machine)
        return Host(node_name, like.labels | own, self._pool.spec.taints, member, seen=False, allocatable=allocatable)

    def _member(self, name: str) -> Member:
        machine = self._observed.fleet.machines.get(name, Machine())
        return Member(machine=machine, zone=machine.zone(self._observed.record.zone_label))

    def _works(self, name: str, node: NodeObject) -> bool:
        machine = self._observed.fleet.machines.get(name)
        return machine is not None and readiness.condition(node) == "Ready" and (node.gpus or 0) >= machine.gpu_count


def _released(cluster: ClusterClaim, pools: Sequence[PoolClaim], live: Mapping[str, NodeObject]) -> set[str]:
    """Return the nodes that these claims have dropped, other than those that another stack's pool has taken since."""
    claims: list[Claim] = [cluster, *pools]
    ours_or_none = {None, *(pool.spec.name for pool in pools)}
    dropped = {name for claim in claims for name in claim.releasing}
    return {name for name in dropped if _pool_of(live.get(cluster.node_names.of(name))) in ours_or_none}


def as_it_is(node_name: str, node: NodeObject) -> Host:
    """Return the host for a Node that no claim of this program changes."""
    unready = None
    if readiness.condition(node) in readiness.ADVICE:
        unready = "not Ready"
    elif node.cordoned:
        unready = "cordoned"
    return Host(node_name, node.labels, node.lasting_taints, unready=unready, allocatable=node.allocatable or {})


def _of_claim(claim: Claim, fleet: Fleet, live: Mapping[str, NodeObject]) -> dict[str, Host]:
    """Return a claim's workers, with the labels and taints that it gives them, by Spur's name for each."""
    workers = {name: member for name, member in claim.members.items() if member.role != "controller"}
    everyone = claim.releasing | workers
    nodes = {
        name: node for name in everyone if name in fleet.enrolled and (node := live.get(claim.node_names.of(name)))
    }
    typical = _typical_by_size(nodes, everyone)
    return {
        name: _as_member(claim, name, fleet, nodes.get(name), typical.get(_size(member.machine), NodeObject()))
        for name, member in workers.items()
    }


def _as_member(claim: Claim, name: str, fleet: Fleet, node: NodeObject | None, like: NodeObject) -> Host:
    """Return one worker's host. What its Node does not show yet is taken from `like`, or else from Spur."""
    member, node_name, today = claim.members[name], claim.node_names.of(name), node or NodeObject()
    has_notice = name in claim.notices and not member.borrowed
    becomes = node_objects.as_member(today, claim, name, today.labels.get(labels.CLAIM, ""))
    return Host(
        node=node_name,
        labels={labels.HOSTNAME: node_name, "kubernetes.io/os": "linux"} | becomes.labels,
        taints=becomes.lasting_taints,
        member=member,
        unready=_why_unready(name, member, fleet, node) or ("cordoned" if has_notice else None),
        seen=node is not None,
        allocatable=today.allocatable or like.allocatable or _as_spur_counts(member.machine),
        likely_labels={} if today.allocatable else by_hand.set_by_programs(like.labels),
    )


def _typical_by_size(
    nodes: Mapping[str, NodeObject], members: Mapping[str, Member]
) -> dict[tuple[int, int, int], NodeObject]:
    """Return the Node that a new machine of each size is expected to get, going by those of that size."""
    by_size = defaultdict(list)
    for name, node in nodes.items():
        if node.allocatable:
            by_size[_size(members[name].machine)].append(node)
    return {size: _typical(alike) for size, alike in by_size.items()}


def _typical(alike: Sequence[NodeObject]) -> NodeObject:
    """Return a Node with the first one's resources, and the labels that others have set on all of these."""
    shared = set.intersection(*(set(node_objects.foreign_labels(node).items()) for node in alike))
    return NodeObject({key: value for key, value in shared if key != labels.ZONE}, allocatable=alike[0].allocatable)


def _size(machine: Machine) -> tuple[int, int, int]:
    return machine.cpus, machine.memory_mb, machine.gpu_count


def _as_spur_counts(machine: Machine) -> dict[str, int]:
    """Return a machine's allocatable resources by Spur's figures, for when no Node shows them."""
    cpus, memory_mb, gpus = _size(machine)
    counted = {CPU: cpus * 1000, MEMORY: memory_mb * MIB, labels.GPU_RESOURCE: gpus}
    return counted | {SLOTS: DEFAULT_SLOTS, "ephemeral-storage": sys.maxsize}  # Spur does not know the disk


def _pool_of(node: NodeObject | None) -> str | None:
    return node.labels.get(labels.POOL) if node else None


def _why_unready(name: str, member: Member, fleet: Fleet, node: NodeObject | None) -> str | None:
    """Return why a member takes no new pods for now, or None if it does. Our own drain's cordon does not count."""
    if fleet.down(name):
        return "down"
    if member.state == "joining":
        return "waiting for batch jobs"
    if node is not None and fleet.cluster.active(name) and readiness.condition(node) in readiness.ADVICE:
        return "not Ready"
    if name in fleet.cluster.components and fleet.cluster.components[name].state == "failed":
        return "failing"
    return "cordoned" if node is not None and node.is_cordoned_by_others else None
