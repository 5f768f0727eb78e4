"""What Kubernetes says, cut down to what decisions need."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ..specs.inputs import Naming, Taints
from ..syntax.labels import Taint
from .constraints import Affinity, admits, repelling
from .owners import OwnerRecord
from .pods import Budget, Pod, PodKind
from .storage import KnownStorage, Storage
from .stored import Document, SharedDocument

Kubelet = Literal["live", "dead", "never"]

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_TAINTS_OF_STATE = {f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable", "unschedulable")}


class Marks(SharedDocument):
    """Our annotation on a Node. It lists what we set there, so that we never remove what others set."""

    labels: tuple[str, ...] = ()
    taints: tuple[str, ...] = ()
    made: bool = False  # we created the object, before any kubelet
    draining: bool = False  # a cordon is from our removal, and is lifted if the node stays after all
    temporary: bool = False  # that cordon was for one update, and not for a node that was down as it was dropped
    came_back: bool = False  # a cordon is ours, as the machine was written off. Only a claim that keeps it lifts that
    notice: bool = False  # a cordon is ours, as a term takes the node soon
    resetting: bool = False  # Spur was asked to reset it, and may have begun
    closed: tuple[str, ...] = ()  # the directories that were made root's alone during this loan


@dataclass(frozen=True)
class NodeObject:
    """A Node in Kubernetes."""

    labels: dict[str, str] = field(default_factory=dict)
    taints: Taints = ()
    marks: Marks | None = None
    cordoned: bool = False
    ready: bool = True
    kubelet: Kubelet = "live"
    registered: bool = True  # a kubelet has taken it, or that cannot be ruled out
    reporting: bool | None = True  # its Lease is fresh. None if Leases could not be read
    leases_were_read: bool = True  # else `kubelet` goes by its heartbeat, or is not known
    reason: str = ""  # why it is not Ready
    unready_since: int | None = field(default=None, compare=False)  # in Unix time, where that is known
    gpus: int | None = None  # how many it advertises. None if a snapshot does not say
    gpu_capacity: int = 0  # how many its device plugin has found, the failed ones too
    allocatable: dict[str, int] | None = None  # None in a snapshot that has too little to tell where pods fit
    finalizers: tuple[str, ...] = ()
    terminating: bool = False  # it was deleted, and its finalizers keep it
    due_back: str = ""  # our annotation of that name
    version: str = field(default="", compare=False)  # its kubelet's, where that is known
    uid: str = field(default="", compare=False)
    created: str = field(default="", compare=False)  # as Kubernetes writes it, which sorts by time

    @property
    def joined(self) -> bool:
        """Whether a kubelet has ever reported for it."""
        return self.registered and self.kubelet != "never"

    @property
    def is_cordoned_by_others(self) -> bool:
        """Whether it has a cordon that is not from one of our removals or notices."""
        marks = self.marks
        return self.cordoned and not (marks and (marks.draining or marks.came_back or marks.notice))

    @property
    def lasting_taints(self) -> tuple[Taint, ...]:
        """Its taints, without those that Kubernetes sets while it is cordoned or not Ready."""
        return tuple(taint for taint in self.taints if taint.key not in _TAINTS_OF_STATE)

    def suits(self, pod: Pod) -> bool:
        """Return whether a pod that runs on this Node meets its labels and tolerates its lasting taints."""
        return admits(pod.affinity, pod.node, self.labels) and not repelling(self.lasting_taints, pod.tolerations)

    def takes_back(self, pod: Pod) -> bool:
        """Return whether the pod that replaces this one can land here although the Node is cordoned."""
        is_replaced = pod.controller is not None and not pod.terminating
        return is_replaced and pod.tolerates(_CORDON) and self.suits(pod)

    @property
    def resetting(self) -> bool:
        """Whether Spur was asked to reset its machine, and may have begun."""
        return self.marks is not None and self.marks.resetting

    @property
    def closed(self) -> tuple[str, ...]:
        """The directories that were closed to all but root during this loan."""
        return self.marks.closed if self.marks else ()


class RecordedNames(Document):
    """The cluster's `node_names`, for other stacks to read."""

    node_names: Naming


@dataclass(frozen=True)
class Seen:
    """The Nodes and the owner record of a Kubernetes cluster that could be read."""

    identity: str = ""  # the UID of kube-system
    record: OwnerRecord = field(default_factory=OwnerRecord)
    nodes: dict[str, NodeObject] = field(default_factory=dict)
    node_names: Naming | None = None  # as on record

    @cached_property
    def living_nodes(self) -> frozenset[str]:
        """The names of the Nodes, without those that were deleted after a reset and that only a finalizer keeps."""
        return frozenset(name for name, node in self.nodes.items() if not (node.terminating and node.resetting))


@dataclass(frozen=True)
class Volume:
    """A PersistentVolume that is or was bound to a claim, or is a directory of one node."""

    name: str
    claim: str  # namespace/name. Empty while it is free
    bound: bool = True
    nodes: tuple[str, ...] = ()  # the only nodes that can reach it, if it is local
    zones: tuple[str, ...] = ()  # the only zones that can reach it
    path: str | None = None  # its directory on the node, if it is one
    affinity: Affinity = ()
    is_erased_on_release: bool = False  # its reclaim policy is not Retain
    is_csi: bool = False
    is_of_local_path: bool = False  # the local-path provisioner made it
    claim_uid: str = ""  # empty until a claim has been bound to it
    terminating: bool = False
    finalizers: tuple[str, ...] = ()
    is_only_on_record: bool = False  # Kubernetes has let it go since its machine was written off

    @property
    def is_zonal(self) -> bool:
        """Whether its affinity names only zones or regions, so that it is tied to no one machine."""
        return all(each.key.lower().endswith(("zone", "region")) for term in self.affinity for each in term)

    def is_reachable_from(self, name: str, node: NodeObject) -> bool:
        """Return whether its affinity allows the Node of this name to mount it."""
        return admits(self.affinity, name, node.labels)

    def __str__(self) -> str:
        if self.is_only_on_record and self.claim:
            return f"volume {self.name} (once of claim {self.claim})"
        if self.bound:
            return f"claim {self.claim}"
        if not self.claim:
            return f"the free volume {self.name}"
        state = "released" if self.is_erased_on_release else "retained"
        return f"volume {self.name} ({state} from claim {self.claim})"


@dataclass(frozen=True)
class StorageClass:
    """A StorageClass. It `waits_for_pod` if its binding mode is WaitForFirstConsumer."""

    name: str
    waits_for_pod: bool
    default: bool = False


@dataclass(frozen=True)
class Workloads:
    """The pods, budgets and volumes that a removal could harm."""

    pods: tuple[Pod, ...] = ()
    budgets: tuple[Budget, ...] = ()
    volumes: tuple[Volume, ...] = ()
    may_drain: bool | None = False  # whether our kubeconfig may empty a Node. None in a snapshot
    storage: Storage = field(default_factory=KnownStorage)

    def pods_on(self, node: str) -> Sequence[Pod]:
        """Return the pods on the Node of this name."""
        return self._by_node.get(node, ())

    def by_budget(self, pods: Iterable[Pod]) -> dict[Budget, list[Pod]]:
        """Return the budgets that select any of these pods, in their order, each with the pods that it selects."""
        selected = defaultdict(list)
        for pod in pods:
            kind = pod.kind
            if kind not in self._budgets_by_kind:
                self._budgets_by_kind[kind] = [at for at, budget in enumerate(self.budgets) if budget.selects(pod)]
            for at in self._budgets_by_kind[kind]:
                selected[at].append(pod)
        return {self.budgets[at]: selected[at] for at in sorted(selected)}

    @cached_property
    def _budgets_by_kind(self) -> dict[PodKind, list[int]]:
        """The positions of the budgets that select each kind of pod. `by_budget` fills it."""
        return {}

    def ready_pods_not_on(self, nodes: Container[str]) -> list[Pod]:
        """Return the Ready pods whose Node is none of these."""
        return [pod for node, pods in self._by_node.items() if node and node not in nodes for pod in pods if pod.ready]

    @cached_property
    def _by_node(self) -> dict[str, list[Pod]]:
        by_node = defaultdict(list)
        for pod in self.pods:
            by_node[pod.node].append(pod)
        return by_node
