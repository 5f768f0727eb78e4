"""Pods and their disruption budgets, cut down to what decisions need."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..syntax.diagnostics import count
from ..syntax.labels import GPU_RESOURCE, Taint
from ..syntax.quantity import show_cpu, show_memory
from .constraints import Affinity, Peers, Selector, Spread, Toleration, selects

CPU, MEMORY, SLOTS = "cpu", "memory", "pods"
DEFAULT_SLOTS = 110  # a kubelet's

PodKind = tuple[str, frozenset[tuple[str, str]]]


def in_words(resource: str, amount: int) -> str:
    """Return an amount of a resource in words, such as `500m CPU` or `2 GPUs`."""
    words = {
        CPU: f"{show_cpu(amount)} CPU",
        MEMORY: f"{show_memory(amount)} of memory",
        SLOTS: count(amount, "pod slot"),
        GPU_RESOURCE: count(amount, "GPU"),
    }
    return words.get(resource, f"{show_memory(amount)} of {resource}")


@dataclass(slots=True)  # nothing changes one, but a frozen one would take three times as long to make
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
    tolerations: tuple[Toleration, ...] = ()  # without those that have a time limit
    claims: tuple[str, ...] = ()  # namespace/name
    workload: str = ""  # what people call its owner: `Deployment default/web`
    pending: bool = False  # its containers have not all been started
    grace: int = 30  # the seconds that it may take to stop
    other_requests: dict[str, int] = field(default_factory=dict)
    ports: tuple[tuple[str, str], ...] = ()  # on the host: `TCP/80`, and an address or "" for all
    near: tuple[Peers, ...] = ()  # its required pod affinity
    apart: tuple[Peers, ...] = ()  # its required pod anti-affinity
    spread: tuple[Spread, ...] = ()
    scratch: tuple[str, ...] = ()  # its emptyDir volumes
    protection: str = ""  # the annotation by which it asks not to be disrupted
    unchecked: tuple[str, ...] = ()  # constraints on where it can run that no plan checks
    finalizers: tuple[str, ...] = ()
    has_stopped: bool = False  # its kubelet is done with it, and only a finalizer keeps the object
    host_paths: tuple[str, ...] = ()  # the directories of its node that it may write to
    ephemeral_claims: tuple[str, ...] = ()  # namespace/name of those that are deleted with it
    is_volume_helper: bool = False  # the local-path provisioner started it, to make or erase a volume
    is_unschedulable: bool = False  # the scheduler has found no room for it, and is making none by preemption
    unschedulable_since: int | None = None  # in Unix time, where that is known

    @property
    def needs(self) -> dict[str, int]:
        """The amount of each resource that it takes, under the names that a Node's `allocatable` uses."""
        cpu, memory, gpus = self.requests
        needs = {CPU: cpu, MEMORY: memory, GPU_RESOURCE: gpus, **self.other_requests, SLOTS: 1}
        return {resource: amount for resource, amount in needs.items() if amount}

    @property
    def kind(self) -> PodKind:
        """Its namespace and labels, which are all that a selector sees."""
        return self.namespace, frozenset(self.labels.items())

    @property
    def stays_in_a_drain(self) -> bool:
        """Whether a drain leaves it alone: it is a DaemonSet's pod, a static pod, or a volume helper."""
        return self.controller in ("DaemonSet", "Node") or self.is_volume_helper

    def tolerates(self, taint: Taint) -> bool:
        """Return whether one of its tolerations matches this taint."""
        return any(toleration.covers(taint) for toleration in self.tolerations)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Budget:
    """A PodDisruptionBudget, with the number of disruptions that it allows at this moment."""

    namespace: str
    name: str
    selector: Selector
    allowed: int
    evicts_unready: bool = True

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def selects(self, pod: Pod) -> bool:
        """Return whether this pod is in its namespace and matches its selector."""
        return pod.namespace == self.namespace and selects(self.selector, pod.labels)

    def covers(self, pod: Pod) -> bool:
        """Return whether the API server consults this budget before it evicts the pod.

        It consults none for a pod that is pending or already being deleted.
        """
        return not (pod.pending or pod.terminating) and self.selects(pod)

    def spent_on(self, pods: Iterable[Pod]) -> list[Pod]:
        """Return those of these pods whose eviction uses up one of the allowed disruptions."""
        return [pod for pod in pods if self.covers(pod) and (pod.ready or not self.evicts_unready)]
