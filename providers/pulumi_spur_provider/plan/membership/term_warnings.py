"""What a preview says of a pool's terms: why it changes now, and what falls due soon. None of this is stored."""

from itertools import takewhile

from ..choice import shrinking
from ..choice.pool import Pool
from ..model import terms
from ..model.changes import OF_TERMS, OF_UPKEEP, because
from ..model.claims import PoolClaim
from ..model.observation import Observation
from ..specs.specs import PoolSpec, Removal
from ..syntax import times, values
from ..syntax.diagnostics import Report, count, hosts, hosts_are


def check(claim: PoolClaim, pool: Pool, report: Report) -> None:
    """Say what the automatic reasons do to this pool now, and what its terms will do soon."""
    if pool.is_postponed and pool.due_under(claim.spec) != pool.due:
        summary = f"postpones an automatic change, as Kubernetes cannot be read: {pool.observed.unreachable}"
        report.warn(summary, code="term-postponed")
    _say_why_nodes_are_due(claim, pool, report)
    if claim.spec.has_terms:
        _say_why_its_size_changes(claim, pool, report)
        if not claim.spec.autoscale:  # there, a window only sets the least size
            _warn_of_window_closing(claim, pool.observed, report)
        _warn_of_loan_ending(claim, pool.observed.now, report)


def _say_why_nodes_are_due(claim: PoolClaim, pool: Pool, report: Report) -> None:
    """Name the reason for each node that an automatic reason gives back. The diff shows only that it goes."""
    going = {name: reason for name, reason in pool.due.nodes.items() if name in claim.releasing}
    going = {name: reason for name, reason in going.items() if reason not in OF_UPKEEP}  # those have their own words
    for reason in sorted(set(going.values())):
        names = [name for name in going if going[name] == reason]
        report.note(f"{hosts_are(names)} due back, {because([reason])}.", code="node-due", nodes=names)


def _say_why_its_size_changes(claim: PoolClaim, pool: Pool, report: Report) -> None:
    spec = claim.spec
    if spec.until and claim.term and claim.term.reason == "expired":
        is_news = pool.before is None or pool.before.term != claim.term
        say = report.warn if is_news else report.note
        summary = f"its loan ended on {times.in_words(times.moment(spec.until), spec.timezone)}, so its size is 0."
        say(summary, "To extend the loan, set a later until.", code="loan-ended", input="until")
    elif any(change.reason in OF_TERMS for change in claim.effects.changes):
        size = f"{'least ' if spec.autoscale else ''}size is {claim.size:,}"
        state = "a window of its schedule is open" if claim.term else "no window of its schedule is open"
        summary = f"on {times.in_words(pool.observed.now, spec.timezone)} {state}, so its {size}."
        report.note(summary, code="scheduled", input="schedule")


def _warn_of_window_closing(claim: PoolClaim, observed: Observation, report: Report) -> None:
    """Warn of each time in the next hour at which the schedule lowers the size.

    `up` plans again after its preview, and by then the lower size may hold.
    """
    spec, now, fewest = claim.spec, observed.now, len(claim.members)
    for when in takewhile(lambda when: when <= now + times.HOUR, terms.boundaries(spec, now)):
        size = terms.size_at(spec, when)
        if size is None or size >= fewest or terms.after_the_end(spec, when):
            continue
        noticed = {name for name, due in claim.notices.items() if due <= when}
        going, fewest = shrinking.members_to_drop(spec, claim.members, size, "automatic", observed, noticed, when), size
        summary = f"its schedule lowers its size to {size:,} {_when(when, spec, now)}. {_fate(going, claim)}"
        if size and going != noticed:
            summary += " Idle nodes go first, so that can change with the pods."
        report.warn(summary, code="falls-due", nodes=going, input="schedule")


def _warn_of_loan_ending(claim: PoolClaim, now: int, report: Report) -> None:
    """Warn if `until` is within a day."""
    spec = claim.spec
    if spec.until and now < (end := times.moment(spec.until)) <= now + times.DAY:
        summary = f"its loan ends {_when(end, spec, now)}. {_fate(set(claim.members), claim)}".strip()
        report.warn(
            summary, "To extend the loan, set a later until.", code="loan-ending", nodes=claim.members, input="until"
        )


def _when(when: int, spec: PoolSpec, now: int) -> str:
    return f"in {times.span_in_words(when - now)}, on {times.in_words(when, spec.timezone)}"


def _fate(going: set[str], claim: PoolClaim) -> str:
    """Return in words what an update will do with these members, or "" if there are none."""
    wiped, unlabelled = going & claim.owned, going - claim.owned
    parts = [f"wipes {hosts(wiped)}"] if wiped else []
    if unlabelled:
        parts.append(f"takes the pool's labels off {count(len(unlabelled), 'worker')} of the cluster")
    if not parts:
        return ""
    sentence = f"From then on, an update {' and '.join(parts)}."
    return f"{sentence} {_delay_by_pods(claim.spec.removal)}" if wiped else sentence


def _delay_by_pods(policy: Removal) -> str:
    """Return a sentence on how long pods can put off the wipe of a node that is due."""
    if policy.ignore_disruption_budgets or policy.grace == 0:
        return "Disruption budgets and protected pods do not delay a wipe."
    limit = f", until the grace of {values.show_seconds(policy.grace)} is over" if policy.grace else ""
    return f"A disruption budget or a protected pod can delay a wipe{limit}."
