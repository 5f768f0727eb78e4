"""A change that time or the fleet makes due has nobody behind it. So it does what it can, and fails no update."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..model.claims import PoolClaim
from ..model.observation import Observation
from ..model.terms import Term
from ..ownership import limits
from ..ownership.allocation import allocate
from ..specs.specs import PoolSpec
from ..syntax.diagnostics import Diagnostic, Report, count


@dataclass(frozen=True)
class Attempt:
    claim: PoolClaim | None
    report: Report

    @property
    def breaches(self) -> list[Diagnostic]:
        return [error for error in self.report.errors if error.code in limits.IN_WORDS]


Planner = Callable[[Term | None, int | None], Attempt]
"""Plans a pool under a term, with no more than so many nodes added."""


def is_timed(spec: PoolSpec, before: PoolClaim | None, term: Term | None) -> bool:
    """Whether terms that an earlier update accepted are what gives the pool its size."""
    return before is not None and spec.sizing == before.spec.sizing and bool(spec.schedule or term)


def as_far_as_it_can(plan: Planner, spec: PoolSpec, before: PoolClaim | None, observed: Observation) -> Attempt:
    term = observed.term_of(spec)
    whole = plan(term, None)
    if not whole.report.errors or whole.claim is None or before is None:
        return whole
    timed, same_selection = is_timed(spec, before, term), spec.selection == before.spec.selection
    follows = spec.follow_fleet and same_selection and before.size is None and whole.claim.size is None
    if whole.breaches and (timed or follows or _asks_no_more(spec, before.spec, observed)):
        wanted = len(whole.claim.members)
        most_added = bisect_left(range(1, wanted + 1), True, key=lambda most: bool(plan(term, most).breaches))
        part = plan(term, most_added)
        # An edit of the selection must not lose a node that the limits keep it from replacing.
        least = 0 if same_selection else min(wanted, len(before.members))
        if part.claim and not part.report.errors and len(part.claim.members) >= least:
            got = f"It has {len(part.claim.members):,} of {count(wanted, 'node')}, and takes more when it can."
            for code in sorted({each.code for each in plan(term, most_added + 1).breaches}):
                part.report.warn(f"is held back by {limits.IN_WORDS[code]}.", got, code=code)
            return part
    is_unasked = (timed and same_selection) or (follows and _takes_from_terms(whole.claim, observed))
    if is_unasked and not (held := plan(before.term, 0)).report.errors:
        held.report.warnings += map(_postponed, whole.report.errors)
        return held
    return whole


def _asks_no_more(spec: PoolSpec, old: PoolSpec, observed: Observation) -> bool:
    """As an edit does that moves the end of a loan which a limit holds back, or lowers its window."""
    return bool(spec.schedule and old.schedule) and (observed.size_of(spec) or 0) <= (observed.size_of(old) or 0)


def _takes_from_terms(claim: PoolClaim, observed: Observation) -> bool:
    return bool(claim.takes.keys() & allocate(observed).by_terms)


def _postponed(error: Diagnostic) -> Diagnostic:
    summary = f"stays as it is for now, although a term says otherwise: {error.summary}"
    return replace(error, severity="warning", code="term-postponed", summary=summary)
