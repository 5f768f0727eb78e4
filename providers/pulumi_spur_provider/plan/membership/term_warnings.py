"""What a preview says of a pool's terms: why it changes now, and what falls due soon. None of this is stored."""

from itertools import takewhile

from ..model import terms
from ..model.changes import OF_TERMS
from ..model.claims import PoolClaim
from ..model.observation import Observation
from ..ownership import allocation
from ..selection import sizing
from ..specs.specs import PoolSpec
from ..syntax import times
from ..syntax.diagnostics import Report, count, hosts


def check_inputs(spec: PoolSpec, report: Report) -> None:
    if spec.schedule and spec.size is None:
        summary = "schedule needs a size for the time outside its windows, as no size means every match."
        report.error(summary, "Set size=0 to lend nothing then.", code="missing-input", input="size")


def check(claim: PoolClaim, before: PoolClaim | None, observed: Observation, report: Report) -> None:
    spec = claim.spec
    if not spec.has_terms:
        return
    if spec.until and claim.term and claim.term.reason == "expired":
        is_news = before is None or before.term != claim.term
        (report.warn if is_news else report.note)(
            f"its loan ended on {times.in_words(times.moment(spec.until), spec.timezone)}, so its size is 0.",
            "To go on with it, move until.",
            code="loan-ended",
            input="until",
        )
    elif any(change.reason in OF_TERMS for change in claim.effects.changes):
        where = "a window of its schedule is open" if claim.term else "no window of its schedule is open"
        summary = f"on {times.in_words(observed.now, spec.timezone)} {where}, so its size is {claim.size:,}."
        report.note(summary, code="scheduled", input="schedule")
    _warn_of_what_falls_due(claim, observed, report)


def _warn_of_what_falls_due(claim: PoolClaim, observed: Observation, report: Report) -> None:
    """`up` plans again after its preview, and by then the next size may hold."""
    spec, now = claim.spec, observed.now
    end = times.moment(spec.until) if spec.until else None
    fewest, places = len(claim.members), sizing.places_of(spec, claim.members)
    for when in takewhile(lambda when: when <= now + times.HOUR, terms.boundaries(spec, now)):
        if when != end and (size := terms.size_at(spec, when)) is not None and size < fewest:
            going, fewest = claim.members.keys() - allocation.shrunk(spec, observed.token, places, size, observed), size
            summary = f"its schedule lowers its size to {size:,} {_when(when, spec, now)}. {_fate(going, claim)}"
            report.warn(summary, code="falls-due", nodes=going, input="schedule")
    if end is not None and now < end <= now + times.DAY:
        summary = f"its loan ends {_when(end, spec, now)}. {_fate(set(claim.members), claim)}".strip()
        report.warn(summary, "To go on with it, move until.", code="loan-ending", nodes=claim.members, input="until")


def _when(when: int, spec: PoolSpec, now: int) -> str:
    return f"in {times.span_in_words(when - now)}, on {times.in_words(when, spec.timezone)}"


def _fate(going: set[str], claim: PoolClaim) -> str:
    wiped, unlabelled = going & claim.owned, going - claim.owned
    parts = [f"wipes {hosts(wiped)}"] if wiped else []
    parts += [f"takes the pool's labels off {count(len(unlabelled), 'worker')} of the cluster"] if unlabelled else []
    return f"Any update from then on {' and '.join(parts)}." if parts else ""
