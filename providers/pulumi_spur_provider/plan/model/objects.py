"""What Kubernetes says, cut down to what decisions need."""

from dataclasses import dataclass, field
from typing import Literal

from ..specs.inputs import Taints
from ..syntax.labels import Requirement
from .owners import OwnerRecord
from .stored import Document

Kubelet = Literal["live", "dead", "never"]


class Marks(Document):
    """Our annotation on a Node. It tells what we set from what others did, so that theirs is kept."""

    labels: tuple[str, ...] = ()
    taints: tuple[str, ...] = ()
    made: bool = False  # we created the object, before any kubelet
    draining: bool = False  # a cordon is from our removal, and is lifted if the node stays after all


@dataclass(frozen=True)
class NodeObject:
    labels: dict[str, str] = field(default_factory=dict)
    taints: Taints = ()
    marks: Marks | None = None
    cordoned: bool = False
    ready: bool = True
    kubelet: Kubelet = "live"


@dataclass(frozen=True)
class ClusterObjects:
    identity: str = ""  # the UID of kube-system
    record: OwnerRecord = field(default_factory=OwnerRecord)
    nodes: dict[str, NodeObject] = field(default_factory=dict)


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


@dataclass(frozen=True)
class Budget:
    namespace: str
    name: str
    selector: tuple[Requirement, ...]
    allowed: int
    evicts_unready: bool = True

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
