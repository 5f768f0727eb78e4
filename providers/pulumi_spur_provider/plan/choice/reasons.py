"""The automatic reasons: what changes a pool's members while its program stays the same.

A reason is a function in `REASONS`. It answers with a `Term`, which gives the pool another size for now, with a
`GiveBack`, which names nodes, with a whole `Due`, or with None. The diff, the review, `reconcile` and `fleet` all
follow from that list.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ..model import terms
from ..model.changes import Reason
from ..model.terms import Term
from . import autoscale, repair
from .facts import Due, PoolFacts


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


REASONS: Sequence[Callable[[PoolFacts], Term | GiveBack | Due | None]] = (
    loan_has_ended,
    window_is_open,
    repair.replace_members,
    autoscale.follow_demand,
)
"""If two reasons give a size, or name the same node, the first one counts."""


def due(pool: PoolFacts) -> Due:
    """Ask every reason about this pool, and return what they ask together."""
    for reason in REASONS:
        answer = reason(pool)
        if isinstance(answer, Term):
            answer = Due(term=answer)
        elif isinstance(answer, GiveBack):
            answer = Due(nodes=dict.fromkeys(answer.nodes, answer.reason))
        if answer:
            pool = replace(pool, so_far=pool.so_far.together_with(answer))
    return pool.so_far
