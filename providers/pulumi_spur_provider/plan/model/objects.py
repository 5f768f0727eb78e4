"""What Kubernetes says, cut down to what decisions need."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ..specs.inputs import Naming, Taints
from ..syntax.labels import Requirement, Taint
from .owners import OwnerRecord
from .stored import Document, SharedDocument

Kubelet = Literal["live", "dead", "never"]
Affinity = tuple[tuple[Requirement, ...], ...]  # a Node must meet all of one term

NODE_NAME = "metadata.name"


class Marks(SharedDocument):
    """Our annotation on a Node. It tells what we set from what others did, so that theirs is kept."""

    labels: tuple[str, ...] = ()
    taints: tuple[str, ...] = ()
    made: bool = False  # we created the object, before any kubelet
    draining: bool = False  # a cordon is from our removal, and is lifted if the node stays after all
    resetting: bool = False  # Spur was asked to reset it, and may have begun


@dataclass(frozen=True)
class NodeObject:
    labels: dict[str, str] = field(default_factory=dict)
    taints: Taints = ()
    marks: Marks | None = None
    cordoned: bool = False
    ready: bool = True
    kubelet: Kubelet = "live"
    registered: bool = True  # a kubelet has taken it, or that cannot be ruled out
    reporting: bool | None = True  # its Lease is fresh. None if Leases could not be read
    reason: str = ""  # why it is not Ready
    gpus: int | None = None  # those that it advertises. None in a snapshot of format 1

    @property
    def joined(self) -> bool:
        return self.registered and self.kubelet != "never"

    @property
    def resetting(self) -> bool:
        return self.marks is not None and self.marks.resetting


class RecordedNames(Document):
    """The cluster's `node_names`, for other stacks to read."""

    node_names: Naming


@dataclass(frozen=True)
class Seen:
    """A Kubernetes cluster that could be read."""

    identity: str = ""  # the UID of kube-system
    record: OwnerRecord = field(default_factory=OwnerRecord)
    nodes: dict[str, NodeObject] = field(default_factory=dict)
    node_names: Naming | None = None  # as on record


def _admits(affinity: Affinity, name: str, node: NodeObject) -> bool:
    facts = node.labels | {NODE_NAME: name}
    return not affinity or any(all(requirement.holds(facts) for requirement in term) for term in affinity)


@dataclass(frozen=True)
class Toleration:
    key: str = ""  # any, if empty
    effect: str = ""  # the same
    value: str | None = None  # the same, if None

    def covers(self, taint: Taint) -> bool:
        return self.key in ("", taint.key) and self.effect in ("", taint.effect) and self.value in (None, taint.value)


@dataclass(frozen=True)
class Pod:
    """A pod that is bound to a node and has not finished."""

    namespace: str
    name: str
    node: str
    labels: dict[str, str] = field(default_factory=dict)
    controller: str | None = "ReplicaSet"  # the kind that owns it
    ready: bool = True
    requests: tuple[int, int, int] = (0, 0, 0)  # millicores, bytes, GPUs
    placement: str | None = None  # the Placement whose scheduling() it carries
    uid: str = ""
    terminating: bool = False
    affinity: Affinity = ()  # what it requires of a Node, its selector included
    tolerations: tuple[Toleration, ...] = ()
    claims: tuple[str, ...] = ()  # namespace/name

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.covers(taint) for toleration in self.tolerations)

    def belongs_on(self, name: str, node: NodeObject) -> bool:
        """Kubernetes' own taints pass, so they do not count."""
        repelling = (taint for taint in node.taints if taint.repels and not taint.key.startswith("node.kubernetes.io/"))
        return _admits(self.affinity, name, node) and all(map(self.tolerates, repelling))

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Budget:
    namespace: str
    name: str
    selector: tuple[Requirement, ...]
    allowed: int
    evicts_unready: bool = True

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def covers(self, pod: Pod) -> bool:
        return pod.namespace == self.namespace and all(term.holds(pod.labels) for term in self.selector)


@dataclass(frozen=True)
class Volume:
    """A PersistentVolume that is, or was, bound to a claim."""

    name: str
    claim: str  # namespace/name
    bound: bool = True
    nodes: tuple[str, ...] = ()  # the only nodes that can reach it, if it is local
    zones: tuple[str, ...] = ()  # the only zones that can
    path: str | None = None  # its directory on the node, if it is one
    affinity: Affinity = ()

    @property
    def is_zonal(self) -> bool:
        return all(each.key.lower().endswith(("zone", "region")) for term in self.affinity for each in term)

    def is_reachable_from(self, name: str, node: NodeObject) -> bool:
        return _admits(self.affinity, name, node)

    def __str__(self) -> str:
        return f"claim {self.claim}" if self.bound else f"volume {self.name} (retained from claim {self.claim})"


@dataclass(frozen=True)
class StorageClass:
    name: str
    waits_for_pod: bool
    default: bool = False


@dataclass(frozen=True)
class Workloads:
    """What a removal could harm."""

    pods: tuple[Pod, ...] = ()
    budgets: tuple[Budget, ...] = ()
    volumes: tuple[Volume, ...] = ()
    may_drain: bool | None = False  # whether our kubeconfig may empty a Node. None in a snapshot

    def pods_on(self, node: str) -> Sequence[Pod]:
        return self._by_node.get(node, ())

    @cached_property
    def _by_node(self) -> dict[str, list[Pod]]:
        by_node = defaultdict(list)
        for pod in self.pods:
            by_node[pod.node].append(pod)
        return by_node
