"""What an automatic reason is given, and what it answers."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..model.changes import Reason
from ..model.objects import Workloads
from ..model.observation import Observation
from ..model.terms import Term
from ..specs.specs import PoolSpec
from ..syntax import times
from ..syntax.diagnostics import Diagnostic


class Unhealthy(NamedTuple):
    """A member that `repair` has found a fault on."""

    fault: str
    since: int  # the Unix time of the first round that found it


@dataclass(frozen=True)
class Due:
    """What automatic reasons ask of a pool at one moment, and what they have to say."""

    term: Term | None = None  # the size that stands in for the pool's own
    size: int | None = None  # the size that `autoscale` gives it. The term's, or its own, is then only the least
    nodes: dict[str, Reason] = field(default_factory=dict)  # those to give back
    adding: dict[str, Reason] = field(default_factory=dict)  # the nodes of batch that suit it best, if it takes any
    timers: tuple[str, ...] = ()  # those that are to run. See `PoolFacts.timer`
    unhealthy: dict[str, Unhealthy] = field(default_factory=dict)
    spare_since: tuple[int, ...] = ()  # a Unix time for each spare node, the earliest first
    grew_for: str = ""  # the pods for which nodes are added, in words
    notes: tuple[Diagnostic, ...] = ()

    def least_of(self, spec: PoolSpec) -> int | None:
        """Return the pool's size by its terms alone. None is every match."""
        return self.term.size if self.term else spec.size

    def size_of(self, spec: PoolSpec) -> int | None:
        """Return the size that the pool is to have. None is every match."""
        return self.least_of(spec) if self.size is None else self.size

    def together_with(self, later: "Due") -> "Due":
        """Return this and a later reason's answer as one. Where they differ, this one counts."""
        return Due(
            term=self.term or later.term,
            size=later.size if self.size is None else self.size,
            nodes=later.nodes | self.nodes,
            adding=later.adding | self.adding,
            timers=self.timers + later.timers,
            unhealthy=later.unhealthy | self.unhealthy,
            spare_since=self.spare_since or later.spare_since,
            grew_for=self.grew_for or later.grew_for,
            notes=self.notes + later.notes,
        )


@dataclass(frozen=True)
class PoolFacts:
    """All that a reason goes by. `pulumi-spur fleet` has it too, so it needs nothing that only Pulumi's state knows."""

    spec: PoolSpec
    token: str  # of the pool's entry in the owner record
    members: Collection[str]
    dropped: Mapping[str, Reason]  # the nodes that it has dropped and still holds, each with why
    observed: Observation
    clock: Callable[[], int]
    so_far: Due = Due()  # what the reasons before this one ask
    # By name, the nodes that earlier pools of this update take from batch. The owner record does not have them yet.
    taken_earlier: Mapping[str, Collection[str]] = field(default_factory=dict)
    is_held_back: bool = False  # the plan has found that it cannot add all the nodes that the reasons picked

    @classmethod
    def on_record(cls, token: str, spec: PoolSpec, observed: Observation, clock: Callable[[], int]) -> "PoolFacts":
        """Return the facts of the pool that has this entry in the owner record."""
        nodes, details = observed.record.holders[token].all_nodes, observed.record.details.holders[token]
        dropped = {name: details.why_dropped(name) for name in nodes & details.releasing}
        return cls(spec, token, sorted(nodes - dropped.keys()), dropped, observed, clock)

    @property
    def nodes(self) -> list[str]:
        """Its members, and the nodes that it has dropped and still holds."""
        return [*self.members, *self.dropped]

    @property
    def staying(self) -> list[str]:
        """The members that no earlier reason gives back."""
        return [name for name in self.members if name not in self.so_far.nodes]

    @property
    def stack(self) -> str:
        """The name of its stack, as the limits know it."""
        holder = self.observed.record.holders.get(self.token)
        return holder.stack if holder else self.observed.stack

    @property
    def workloads(self) -> Workloads:
        """The cluster's pods and volumes. Reading them is slow, and raises SpurError if it fails."""
        return self.observed.workloads(self.spec.removal)

    @property
    def is_in_a_round(self) -> bool:
        """Whether `reconcile` is asking, and sees a cluster that works. Only then may pods or health change a pool."""
        observed = self.observed
        return observed.is_unattended and observed.seen is not None and observed.fleet.cluster.phase == "ready"

    @property
    def now(self) -> int:
        """The controller's time, in Unix seconds. Reading it costs a call, so first see that the reason is set."""
        return self.clock()

    def member_since(self, name: str) -> int | None:
        """Return the Unix time at which the pool got this node, or None if the owner record does not say."""
        return self.observed.record.since.get((self.token, name))

    def timer(self, key: str) -> int:
        """Return the Unix time from which each round has answered with this key in `Due.timers`, or else now."""
        return self.observed.record.timers_of(self.token).get(key, self.now)

    def running_timers(self, prefix: str) -> tuple[str, ...]:
        """Return the keys of the timers on record that start with this prefix."""
        return tuple(key for key in self.observed.record.timers_of(self.token) if key.startswith(prefix))

    def time_in_words(self, when: int) -> str:
        """Return a Unix time in words, in the pool's time zone."""
        return times.in_words(when, self.spec.timezone)
