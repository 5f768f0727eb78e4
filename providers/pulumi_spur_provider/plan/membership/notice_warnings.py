"""What a preview says of `removal.notice` and `removal.grace`."""

from ..model.claims import PoolClaim
from ..model.observation import Observation
from ..ownership.intent import Asked
from ..rules import grace
from ..rules.case import Case
from ..syntax import times
from ..syntax.diagnostics import Report, hosts, hosts_are, some
from ..syntax.labels import DUE_BACK

_MOST_PODS = 20


def check(claim: PoolClaim, before: PoolClaim | None, observed: Observation, report: Report) -> None:
    """Say which nodes have notice, and which pods no longer keep a node as its grace is over."""
    noticed = {name: when for name, when in claim.notices.items() if name in claim.owned}
    for when in sorted(set(noticed.values())):
        names = [name for name in noticed if noticed[name] == when]
        summary = f"{hosts_are(names)} cordoned, and due back on {times.in_words(when, claim.spec.timezone)}."
        report.note(summary, code="notice", nodes=names)
    if useless := noticed.keys() & claim.effects.newcomers:
        summary = f"no pod will start on {hosts(useless)}, as the notice has begun by the time of joining."
        fix = "Make removal.notice shorter, or the loan longer."
        report.warn(summary, fix, code="joins-under-notice", nodes=useless, input="removal")
    if noticed and claim.retained:
        summary = (
            f"{hosts(noticed)} would stay cordoned if this pool, which has retain_on_delete, left the program now."
        )
        report.warn(summary, "Before that, take out removal.notice.", code="retained-under-notice", nodes=noticed)
    is_unedited = before and before.spec == claim.spec and not claim.effects.changes
    if before and is_unedited and claim.due_back not in (None, before.due_back):  # the diff shows nothing of that
        report.note(f"sets the annotation {DUE_BACK} on {hosts(claim.owned)}.", code="due-back", nodes=claim.owned)
    _warn_of_overridden_pods(claim, observed, report)


def _warn_of_overridden_pods(claim: PoolClaim, observed: Observation, report: Report) -> None:
    for name, its_grace in sorted(grace.of_dropped_nodes(claim, observed).items()):
        case = Case(name, observed, claim.spec.removal, Asked("the program"))
        if name not in claim.effects.wipe or not grace.applied(case, its_grace).policy.ignore_disruption_budgets:
            continue
        if pods := grace.overridden(case):
            deleted = some((f"pod {pod} ({protection})" for pod, protection in pods), _MOST_PODS)
            summary = f"the grace of {name} ended on {its_grace.in_words}, so its drain deletes {deleted}."
            report.warn(summary, code="grace-over", nodes=[name], input="removal")
