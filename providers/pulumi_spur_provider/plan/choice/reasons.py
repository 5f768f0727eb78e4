"""The automatic reasons: what changes a pool's members while its program stays the same.

A reason is a function in `REASONS`. It answers with a `Term`, which gives the pool another size for now, with a
`GiveBack`, which names nodes, or with None. The diff, the review, `reconcile` and `fleet` all follow from that list.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from ..model import terms
from ..model.changes import Reason
from ..model.observation import Observation
from ..model.terms import Term
from ..specs.specs import PoolSpec


@dataclass(frozen=True)
class PoolFacts:
    """All that a reason goes by. `pulumi-spur fleet` has it too, so it holds nothing from Pulumi's state."""

    spec: PoolSpec
    token: str  # of the pool's entry in the owner record
    nodes: Collection[str]  # its members, and the nodes that it has dropped and still holds
    observed: Observation
    clock: Callable[[], int]

    @property
    def now(self) -> int:
        """The controller's time, in Unix seconds. Reading it costs a call, so first see that the reason is set."""
        return self.clock()

    def member_since(self, name: str) -> int | None:
        """Return the Unix time at which the pool got this node, or None if the owner record does not say."""
        return self.observed.record.since.get((self.token, name))


@dataclass(frozen=True)
class GiveBack:
    """A reason's answer that names nodes to give back. A pool with a size takes others in their place."""

    reason: Reason
    nodes: Collection[str]


def loan_has_ended(pool: PoolFacts) -> Term | None:
    """Make the size 0 from `until` on."""
    return terms.after_the_end(pool.spec, pool.now) if pool.spec.until else None


def window_is_open(pool: PoolFacts) -> Term | None:
    """Give the pool the size of the largest open window of its `schedule`."""
    return terms.of_open_windows(pool.spec, pool.now) if pool.spec.schedule else None


REASONS: Sequence[Callable[[PoolFacts], Term | GiveBack | None]] = (
    loan_has_ended,
    window_is_open,
)
"""If two reasons give a size, or name the same node, the first one counts."""


@dataclass(frozen=True)
class Due:
    """What all the reasons together ask of a pool at one moment."""

    term: Term | None = None  # the size that stands in for the pool's own
    nodes: dict[str, Reason] = field(default_factory=dict)  # those to give back

    def size_of(self, spec: PoolSpec) -> int | None:
        """Return the size that the pool is to have. None is every match."""
        return self.term.size if self.term else spec.size


def due(pool: PoolFacts) -> Due:
    """Ask every reason about this pool."""
    term, nodes = None, dict[str, Reason]()
    for reason in REASONS:
        answer = reason(pool)
        if isinstance(answer, GiveBack):
            nodes = dict.fromkeys(answer.nodes, answer.reason) | nodes
        else:
            term = term or answer
    return Due(term, nodes)
