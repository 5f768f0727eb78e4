"""What is really so, and what a provider would observe of it."""

from dataclasses import dataclass, field, replace
from functools import cache, lru_cache

from pulumi_spur_provider.plan.model.fleet import ClusterStatus, Component, Fleet, Machine, Node
from pulumi_spur_provider.plan.model.objects import NodeObject, Seen, Volume, Workloads
from pulumi_spur_provider.plan.model.observation import Unreachable
from pulumi_spur_provider.plan.model.owners import OwnerRecord
from pulumi_spur_provider.plan.model.pods import Budget, Pod
from pulumi_spur_provider.plan.syntax.node_names import NodeNames

from .programs import CONTROL_PLANE, PARTITIONS, WORKERS

OUR_CLUSTER, THEIR_CLUSTER, THEIR_POOL = "our-cluster", "their-cluster", "their-pool"
ADMIN = "admin"  # as the lender of a node that was added by hand
MACHINES = {
    name: Machine(tuple(partition for partition, names in PARTITIONS.items() if name in names))
    for name in (CONTROL_PLANE, *WORKERS)
}
_EMPTY = OwnerRecord()


@dataclass
class Host:
    name: str
    host_name: str
    lender: str = ""  # the token of the pool that has it in the cluster, even if that is deleted by now
    kubelet: str = "Ready"  # or "not Ready" or "never registers", whenever it is enrolled
    is_new: bool = False  # its lender enrolled it, and it has yet to be Ready
    down: bool = False
    job: bool = False
    volume: bool = False
    budget: bool = False
    bare_pod: bool = False
    protected_pod: bool = False
    labelled: NodeObject | None = None  # the labels and the annotation that our pool has put on its Node

    @property
    def runs_pods(self) -> bool:
        return bool(self.lender) and self.kubelet != "never registers"


@dataclass
class World:
    hosts: dict[str, Host] = field(default_factory=lambda: {name: Host(name, name) for name in WORKERS})
    cluster_owner: str = OUR_CLUSTER  # empty once it is down
    record: OwnerRecord = field(default_factory=lambda: _EMPTY)
    api: str = "up"  # or "out"
    has_node_names: bool = False
    may_drain: bool = True
    cancelled: bool = False
    overtaken: bool = False  # a later update of our stack has run beside this one

    def enrol(self, name: str, token: str) -> None:
        host = self.hosts[name]
        host.is_new = not host.lender and host.kubelet != "Ready"
        host.lender, host.labelled = token, None

    def reset(self, name: str) -> None:
        host = self.hosts[name]
        host.lender, host.volume, host.budget, host.is_new = "", False, False, False
        host.bare_pod = host.protected_pod = False

    def mend(self) -> None:
        self.api, self.has_node_names, self.may_drain = "up", True, True
        for host in self.hosts.values():
            host.kubelet = "Ready"
            host.is_new = host.down = host.job = host.volume = host.budget = host.bare_pod = host.protected_pod = False

    def fleet(self) -> Fleet:
        return _fleet(tuple((bool(host.lender), host.down, host.job) for host in self.hosts.values()))

    def node_names(self) -> NodeNames:
        known = self.hosts.values() if self.has_node_names else ()
        return NodeNames(differing={host.name: host.host_name for host in known if host.host_name != host.name})

    def kubernetes(self) -> Seen | Unreachable:
        if self.api != "up":
            return Unreachable(f"the API server: {self.api}")
        nodes = {}
        for host in self.hosts.values():
            if host.lender:  # a pool makes the Node that it expects, for its labels
                expected = host.host_name if self.has_node_names else host.name
                if host.runs_pods:
                    nodes[host.host_name] = _node(host.kubelet, host.down)
                node = nodes.setdefault(expected, _node("never registers", False))
                if host.labelled:
                    nodes[expected] = replace(node, labels=host.labelled.labels, marks=host.labelled.marks)
        return Seen("uid", self.record, nodes, self.node_names())

    def workloads(self) -> Workloads:
        if self.api != "up":
            return Workloads()
        hosts = [host for host in self.hosts.values() if host.runs_pods]
        return Workloads(
            tuple(_pod(host.host_name, host.bare_pod, host.protected_pod) for host in hosts),
            tuple(Budget(host.host_name, "web", (), allowed=0) for host in hosts if host.budget),
            tuple(Volume(host.name, "db/data", nodes=(host.host_name,)) for host in hosts if host.volume),
            self.may_drain,
        )


@cache
def _pod(node: str, is_bare: bool, is_protected: bool) -> Pod:
    controller, protection = None if is_bare else "ReplicaSet", "karpenter.sh/do-not-disrupt" if is_protected else ""
    return Pod(namespace=node, name="web", node=node, controller=controller, protection=protection)


@cache
def _node(kubelet: str, down: bool) -> NodeObject:
    if kubelet == "never registers":
        return NodeObject(ready=False, kubelet="never", registered=False, reporting=False)
    return NodeObject(ready=kubelet == "Ready" and not down, kubelet="dead" if down else "live", reporting=not down)


@lru_cache(maxsize=4096)
def _fleet(states: tuple[tuple[bool, bool, bool], ...]) -> Fleet:
    nodes = {CONTROL_PLANE: Node(MACHINES[CONTROL_PLANE])}
    components = {CONTROL_PLANE: Component("controller", "active")}
    for name, (enrolled, down, job) in zip(WORKERS, states, strict=True):
        nodes[name] = Node(MACHINES[name], "down" if down else "allocated" if job else "idle", allocated_cpus=int(job))
        if enrolled:
            components[name] = Component("worker", "unknown" if down else "active")
    return Fleet(nodes, cluster=ClusterStatus("ready", (CONTROL_PLANE,), frozenset(components), components))
