"""Pods and their disruption budgets, cut down to what decisions need."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..syntax.diagnostics import count
from ..syntax.labels import GPU_RESOURCE, Taint
from ..syntax.quantity import show_cpu, show_memory
from .constraints import Affinity, Peers, Selector, Spread, Toleration, selects

CPU, MEMORY, SLOTS = "cpu", "memory", "pods"
DEFAULT_SLOTS = 110  # a kubelet's


def in_words(resource: str, amount: int) -> str:
    words = {
        CPU: f"{show_cpu(amount)} CPU",
        MEMORY: f"{show_memory(amount)} of memory",
        SLOTS: count(amount, "pod slot"),
        GPU_RESOURCE: count(amount, "GPU"),
    }
    return words.get(resource, f"{show_memory(amount)} of {resource}")


@dataclass(frozen=True)
class Pod:
    """A pod that has not finished, or what a DaemonSet makes its pods from."""

    namespace: str
    name: str
    node: str  # empty while it waits for one
    labels: dict[str, str] = field(default_factory=dict)
    controller: str | None = "ReplicaSet"  # the kind that owns it
    ready: bool = True
    requests: tuple[int, int, int] = (0, 0, 0)  # millicores, bytes, GPUs
    placement: str | None = None  # the Placement whose scheduling() it carries
    uid: str = ""
    terminating: bool = False
    affinity: Affinity = ()  # what it requires of a Node, its selector included
    tolerations: tuple[Toleration, ...] = ()  # less those that run out
    claims: tuple[str, ...] = ()  # namespace/name
    workload: str = ""  # what people call its owner: `Deployment default/web`
    pending: bool = False  # its containers have not all been started
    grace: int = 30  # the seconds that it may take to stop
    other_requests: dict[str, int] = field(default_factory=dict)
    ports: tuple[tuple[str, str], ...] = ()  # on the host: `TCP/80`, and an address or "" for all
    near: tuple[Peers, ...] = ()
    apart: tuple[Peers, ...] = ()
    spread: tuple[Spread, ...] = ()
    scratch: tuple[str, ...] = ()  # its emptyDir volumes
    protection: str = ""  # the annotation by which it asks not to be disrupted
    unchecked: tuple[str, ...] = ()  # what else decides where it can run
    finalizers: tuple[str, ...] = ()
    has_stopped: bool = False  # its kubelet is done with it, and only a finalizer keeps the object
    host_paths: tuple[str, ...] = ()  # the directories of its node that it may write to
    ephemeral_claims: tuple[str, ...] = ()  # namespace/name of those that are deleted with it
    is_volume_helper: bool = False  # the local-path provisioner started it, to make or erase a volume

    @property
    def needs(self) -> dict[str, int]:
        """By the names that a Node's allocatable has."""
        needs = dict(zip((CPU, MEMORY, GPU_RESOURCE), self.requests, strict=True)) | self.other_requests
        return {resource: amount for resource, amount in needs.items() if amount} | {SLOTS: 1}

    @property
    def stays_in_a_drain(self) -> bool:
        return self.controller in ("DaemonSet", "Node") or self.is_volume_helper

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.covers(taint) for toleration in self.tolerations)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Budget:
    namespace: str
    name: str
    selector: Selector
    allowed: int
    evicts_unready: bool = True

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def selects(self, pod: Pod) -> bool:
        return pod.namespace == self.namespace and selects(self.selector, pod.labels)

    def covers(self, pod: Pod) -> bool:
        """The API server consults no budget for a pod that is pending or already being deleted."""
        return not (pod.pending or pod.terminating) and self.selects(pod)

    def spent_on(self, pods: Iterable[Pod]) -> list[Pod]:
        """Those whose eviction takes one of the disruptions that it allows."""
        return [pod for pod in pods if self.covers(pod) and (pod.ready or not self.evicts_unready)]
