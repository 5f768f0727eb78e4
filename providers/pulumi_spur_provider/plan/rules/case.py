"""What a rule is asked about, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ..model import volumes
from ..model.objects import Volume, Workloads
from ..model.observation import Observation
from ..model.pods import Budget, Pod
from ..model.volumes import Fate
from ..nodes import closing, removal
from ..ownership.intent import Intent
from ..specs.specs import Removal

Response = Literal["stop", "leave", "defer", "refuse", "wait", "pause", "announce"]
"""What a blocker asks for.

- stop: this run must do nothing more.
- leave: the node is somebody else's by now.
- defer: the node stays until a later update, which fails nothing.
- refuse: it takes a person. An edit fails, and an automatic step is deferred.
- wait: the same in a preview. It may pass by itself, so an update first waits for `drain_timeout`.
- pause: an update waits in the same way, and a preview expects it to pass.
- announce: the removal must first be put on record.
"""


@dataclass(frozen=True)
class Blocker:
    """One reason why a node may not go now."""

    code: str
    response: Response
    cause: str  # completes "cannot remove NODE: "
    fix: str = ""  # with the setting that waives it, if there is one
    waits_for: str = ""  # completes "waiting for "

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}".strip()


@dataclass(frozen=True)
class Attempt:
    """What only the update knows that is removing the node at this moment."""

    why_over: str | None  # it was cancelled, or its engine is gone
    drained: bool = False  # by us, so that whatever is there now would be deleted with no eviction
    spur_cannot_drain: bool = False  # it has tried, and found nothing that it could move
    closing_timed_out: bool = False  # a pod was to close its volumes, and has had its time


@dataclass(frozen=True)
class Outlook:
    """What a preview expects of disruption budgets by the time that the node's turn comes."""

    recovering: tuple[Budget, ...] = ()
    coredns_lacks: int = 0  # untainted workers, without which its budget never allows this removal


@dataclass(frozen=True)
class Case:
    """A node that is to be wiped, or to change hands, and all that the rules go by."""

    name: str
    observed: Observation
    policy: Removal  # that of the pool that lent it
    intent: Intent
    going: frozenset[str] = frozenset()  # all that go in this update
    replacements: frozenset[str] = frozenset()  # the nodes that must be Ready first
    attempt: Attempt | None = None  # None in a preview or a report
    outlook: Outlook = Outlook()
    tainted_out: tuple[Pod, ...] | None = None  # for a node that stays: all that new taints evict, on any node

    @cached_property
    def workloads(self) -> Workloads:
        return self.observed.workloads(self.policy)

    @cached_property
    def pods(self) -> Sequence[Pod]:
        """The pods that lose this node."""
        if self.tainted_out is None:
            return removal.pods_to_evict(self.name, self.observed, self.workloads)
        return [pod for pod in self.tainted_out if pod.node == self.observed.node_names.of(self.name)]

    @property
    def node(self) -> str:
        """The name of its Node."""
        return self.observed.node_names.of(self.name)

    @property
    def is_named_by_a_person(self) -> bool:
        """Whether SPUR_ALLOW_WIPE has it."""
        return self.name in self.observed.command().allowed_wipes

    @cached_property
    def pods_to_drain(self) -> Sequence[Pod]:
        """The pods that lose this node, and the finished ones whose ephemeral volumes are still on it."""
        return [*self.pods, *volumes.finished_owners(self.name, self.observed, self.workloads)]

    @property
    def drain_is_to_come(self) -> bool:
        """Whether a permit would start a drain. If the drain is ours, the rules are asked again after it."""
        return bool(self.pods_to_drain) and not (self.attempt and self.attempt.drained)

    @cached_property
    def volumes(self) -> dict[Volume, Fate]:
        """The volumes that are tied to this node, and what becomes of each."""
        return volumes.fates(self.name, self.going, self.observed, self.workloads)

    @cached_property
    def open_volumes(self) -> closing.OpenVolumes | None:
        """The volumes that nobody will erase, and that are not known to be closed."""
        staying = (volume for volume, fate in self.volumes.items() if fate in ("lasting", "left"))
        return closing.find_open(self.name, staying, self.observed, self.workloads.storage)

    @property
    def needs_force(self) -> bool:
        spur_cannot_drain = self.attempt is not None and self.attempt.spur_cannot_drain
        return spur_cannot_drain or removal.needs_force(self.name, self.policy, self.observed)

    @property
    def deleted_together(self) -> Sequence[Pod]:
        """The pods that would all be deleted at once, with no eviction that a budget could hold back.

        A NoExecute taint does that. So does a forced reset, to pods that have arrived since our drain.
        """
        if self.tainted_out is not None:
            return self.tainted_out
        is_drained = self.attempt is not None and self.attempt.drained
        return self.pods if is_drained and self.needs_force else ()


Rule = Callable[[Case], Blocker | None]
