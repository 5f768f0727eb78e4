"""What a rule is asked about, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ..model import volumes
from ..model.changes import Reason
from ..model.objects import Volume, Workloads
from ..model.observation import Observation
from ..model.pods import Budget, Pod
from ..model.volumes import Fate
from ..nodes import closing, removal
from ..ownership.intent import Intent
from ..specs.specs import Removal
from ..syntax.diagnostics import coded

Response = Literal["stop", "leave", "defer", "refuse", "wait", "pause", "announce"]
"""What a blocker asks for.

- stop: this run must do nothing more.
- leave: the removal is off, as the node is somebody else's by now, or is no longer spare.
- defer: the node stays until a later update, which fails nothing.
- refuse: a person must act. The update fails, unless the dropped node's `Member.waits_if_blocked` is true, as for an
  automatic step: then the node is deferred.
- wait: a preview treats it as `refuse`. It may pass by itself, so an update first waits for up to `drain_timeout`.
- pause: an update treats it as `wait`. A preview expects it to pass, and does not refuse.
- announce: the removal must first be put on record.
"""

_SECONDS_THAT_SPUR_MAY_WAIT = 30  # a pod's default time to stop
_EMPTY_DRAIN_SECONDS = 5  # for Spur's drain of a Node that we have emptied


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

    @property
    def with_code(self) -> str:
        """The cause and the fix, and then `[code]`."""
        return coded(str(self), self.code)


@dataclass(frozen=True)
class Attempt:
    """The facts that only the update which is removing the node at this moment knows."""

    why_over: str | None  # set if the update was cancelled, or its engine is gone
    drained: bool = False  # we have drained it, so a pod that is there now would be deleted with no eviction
    spur_cannot_drain: bool = False  # Spur's drain has waited for pods that will never go
    closing_timed_out: bool = False  # a pod was to close its volumes, and has had its time


@dataclass(frozen=True)
class BudgetForecast:
    """What a preview expects of disruption budgets by the time that the node's turn comes."""

    recovering: tuple[Budget, ...] = ()  # those that will allow evictions by then, whatever they allow now
    coredns_lacks: int = 0  # how many more untainted workers CoreDNS's budget needs to allow this removal


@dataclass(frozen=True)
class Grace:
    """The time from which pods no longer keep a node that a term has made due."""

    ends: int  # in Unix time
    in_words: str  # that time, in the pool's time zone


@dataclass(frozen=True)
class Case:
    """A node that is to be wiped or moved, with all the facts that the rules go by."""

    name: str
    observed: Observation
    policy: Removal  # the `removal` input of the pool or cluster that has it
    intent: Intent
    going: frozenset[str] = frozenset()  # all that go in this update
    replacements: frozenset[str] = frozenset()  # the nodes that must be Ready first
    attempt: Attempt | None = None  # None in a preview or a report
    budget_forecast: BudgetForecast = BudgetForecast()
    goes_only_if_empty: Reason | None = None  # why it was dropped, if that is no reason to evict a pod
    tainted_out: tuple[Pod, ...] | None = None  # if the node stays: the pods that new taints evict, on any node
    grace: Grace | None = None  # set by `grace.applied`, which also changes the policy once it is over

    @cached_property
    def workloads(self) -> Workloads:
        """The cluster's pods, disruption budgets and volumes. They are read when a rule first asks."""
        return self.observed.workloads(self.policy)

    @cached_property
    def pods(self) -> Sequence[Pod]:
        """The pods that must leave this node: those that a drain evicts or, if the node stays, that new taints do."""
        if self.tainted_out is None:
            return removal.pods_to_evict(self.name, self.observed, self.workloads)
        return [pod for pod in self.tainted_out if pod.node == self.observed.node_names.of(self.name)]

    @cached_property
    def budgets(self) -> dict[Budget, list[Pod]]:
        """The disruption budgets that select any of `pods`, each with those that it selects."""
        return self.workloads.by_budget(self.pods)

    @property
    def budgets_at_stake(self) -> list[Budget]:
        """The budgets of which evicting `pods` would use up a disruption."""
        return [budget for budget, selected in self.budgets.items() if budget.spent_on(selected)]

    @property
    def node(self) -> str:
        """The name of its Node."""
        return self.observed.node_names.of(self.name)

    @property
    def is_named_by_a_person(self) -> bool:
        """Whether SPUR_ALLOW_WIPE names this node."""
        return self.name in self.observed.command().allowed_wipes

    @cached_property
    def pods_to_drain(self) -> Sequence[Pod]:
        """The pods that must leave this node, and the finished ones whose ephemeral volumes are still on it."""
        return [*self.pods, *volumes.finished_owners(self.name, self.observed, self.workloads)]

    @cached_property
    def returning(self) -> Sequence[Pod]:
        """The pods whose replacements can land on this node again, as they tolerate its cordon."""
        node = self.observed.node(self.name)
        return [pod for pod in self.pods if node and node.takes_back(pod)]

    def has_come_back(self, pod: Pod) -> bool:
        """Return whether a pod that is on this node now tolerates the cordon, and arrived after these facts."""
        node = self.observed.node(self.name)
        is_new = all(pod.uid != known.uid for known in self.pods)
        return is_new and node is not None and node.takes_back(pod)

    @property
    def left_to_spur(self) -> Sequence[Pod]:
        """The returning pods that our drain skips, so that Spur's drain, just before the reset, is their only eviction.

        We still evict one with a volume, which must be released first, and one that may stop slowly, as nothing is
        checked while Spur waits. We evict all if Spur's drain cannot stop them, or if the reset is forced.
        """
        if self.node != self.name or self.needs_force or removal.has_lost_kubelet(self.name, self.observed):
            return ()
        quick = (pod for pod in self.returning if pod.grace <= _SECONDS_THAT_SPUR_MAY_WAIT)
        return [pod for pod in quick if not (pod.claims or pod.ephemeral_claims)]

    @property
    def drain_is_to_come(self) -> bool:
        """Whether it has pods to drain, and we have not drained it yet. The rules are asked again after our drain."""
        return bool(self.pods_to_drain) and not (self.attempt and self.attempt.drained)

    @property
    def is_empty(self) -> bool:
        """Whether the node is known to have no pod that Spur's drain should wait for.

        Without a kubelet, it would wait in vain for a pod that is evicted already, or that has come back.
        """
        if self.observed.seen is None:
            return False
        if removal.has_lost_kubelet(self.name, self.observed):
            return all(pod.terminating or pod in self.returning for pod in self.pods)
        return not self.pods

    @property
    def seconds_for_spurs_drain(self) -> int:
        """How long Spur's drain may take. Nothing is checked meanwhile, so it gets no more than it can use."""
        needed = self.policy.drain_timeout
        if self.is_empty:
            needed = _EMPTY_DRAIN_SECONDS
        elif self.attempt and self.attempt.spur_cannot_drain:  # it will use all of its time
            needed = _EMPTY_DRAIN_SECONDS + max((pod.grace for pod in self.pods), default=needed)
        return min(needed, self.policy.drain_timeout)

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
        """Whether the call that resets this node needs Spur's `force` switch."""
        spur_cannot_drain = self.attempt is not None and self.attempt.spur_cannot_drain
        return spur_cannot_drain or removal.needs_force(self.name, self.policy, self.observed)

    @property
    def deleted_together(self) -> Sequence[Pod]:
        """The pods that would all be deleted at once, with no eviction that a budget could hold back.

        A NoExecute taint does that. So does the reset, to the pods that come back to the cordoned node, and a forced
        one to any that have arrived since our drain.
        """
        if self.tainted_out is not None:
            return self.tainted_out
        is_drained = self.attempt is not None and self.attempt.drained
        node = self.observed.node(self.name)
        got_past_the_cordon = node is not None and node.cordoned
        return self.pods if is_drained and (self.needs_force or got_past_the_cordon) else self.returning


Rule = Callable[[Case], Blocker | None]
