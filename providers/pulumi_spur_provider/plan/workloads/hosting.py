"""The Nodes that pods will find once this update is applied: the claims, laid over what Kubernetes has now."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..model.claims import Claim, ClusterClaim, Member, PoolClaim
from ..model.fleet import Fleet
from ..model.objects import NodeObject
from ..nodes import node_objects, readiness
from ..syntax import labels
from ..syntax.labels import Taint


@dataclass(frozen=True)
class Host:
    node: str  # its name in Kubernetes
    labels: dict[str, str]
    taints: tuple[Taint, ...] = ()  # its pool's
    member: Member | None = None
    unready: str | None = None  # why it takes no new pods for now
    seen: bool = True  # whether its Node was read, and so has the labels that others set

    @property
    def zone(self) -> str | None:
        return self.labels.get(labels.ZONE)

    def has(self, selector: Mapping[str, str]) -> bool:
        """Whether the labels match. A missing architecture does: every kubelet sets it, but only on registering."""
        return all(
            self.labels.get(key, value if key == labels.ARCH else None) == value for key, value in selector.items()
        )

    @property
    def repels(self) -> bool:
        return any(taint.repels for taint in self.taints)


def of_pool(pool: PoolClaim, fleet: Fleet, live: Mapping[str, NodeObject]) -> dict[str, Host]:
    """By Spur's name for each node."""
    hosts = {}
    for name, member in pool.members.items():
        node_name = pool.node_names.of(name)
        node = live.get(node_name) if name in fleet.enrolled else None
        ours = node_objects.pool_labels(pool, member)
        theirs = node_objects.foreign_labels(node) if node else {}
        hosts[name] = Host(
            node_name,
            _kubelet_labels(node_name) | theirs | ours,
            pool.spec.taints,
            member,
            _unready(name, member, fleet, node, pool),
            node is not None,
        )
    return hosts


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
    hosts = {name: Host(node, live[node].labels) for name, node in nodes.items() if node in live}
    for name, member in cluster.members.items():
        if member.role != "controller":
            known = hosts[name].labels if name in hosts else _kubelet_labels(node_name(name))
            hosts[name] = Host(node_name(name), known | node_objects.zone_label(member), member=member)
    for pool in pools:
        hosts |= of_pool(pool, fleet, live)
    return hosts


def _pool_of(node: NodeObject | None) -> str | None:
    return node.labels.get(labels.POOL) if node else None


def _kubelet_labels(node_name: str) -> dict[str, str]:
    return {labels.HOSTNAME: node_name, "kubernetes.io/os": "linux"}


def _unready(name: str, member: Member, fleet: Fleet, node: NodeObject | None, pool: PoolClaim) -> str | None:
    if member.state == "joining":
        return "waiting for batch jobs"
    if fleet.down(name):
        return "down"
    if node is not None and fleet.cluster.active(name) and readiness.condition(node) in readiness.ADVICE:
        return "not Ready"
    if name in fleet.cluster.components and fleet.cluster.components[name].state == "failed":
        return "failing"
    if node is not None and node.cordoned and not (node.marks and node.marks.draining):
        return "cordoned"
    for taint in node_objects.foreign_taints(node) if node else ():
        # Kubernetes' own taints stand for the conditions above.
        if taint.repels and taint not in pool.spec.taints and not taint.key.startswith("node.kubernetes.io/"):
            return f"tainted with {taint}"
    return None
