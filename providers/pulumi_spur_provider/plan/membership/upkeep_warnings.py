"""What a preview says of `autoscale` and `repair`: what they find, and what the next round of `reconcile` would do."""

from dataclasses import replace

from ..choice import reasons
from ..choice.facts import Due
from ..choice.pool import Pool
from ..model.changes import OF_UPKEEP
from ..model.claims import PoolClaim
from ..syntax.diagnostics import Report, hosts, some


def check(claim: PoolClaim, pool: Pool, report: Report) -> None:
    """Report what `autoscale` and `repair` have to say. A person's update says what a round would after it."""
    if not (claim.spec.autoscale or claim.spec.repair):
        return
    if claim.takes and not pool.observed.is_unattended:  # the record still has those nodes in another pool
        return
    due = pool.due if pool.observed.is_unattended else _in_the_next_round(claim, pool)
    for each in due.notes:
        (report.warnings if each.severity == "warning" else report.notes).append(each)
    if claim.grew_for and not due.grew_for:
        report.note(f"last grew for {claim.grew_for}.", code="grew-for")
    if not pool.observed.is_unattended:
        _say_what_the_next_round_would_do(due, report)


def _in_the_next_round(claim: PoolClaim, pool: Pool) -> Due:
    """Return what the automatic reasons would ask in a round that came right after this update."""
    as_a_round = replace(pool, before=claim, observed=replace(pool.observed, is_unattended=True))
    return reasons.due(as_a_round.facts_under(claim.spec))


def _say_what_the_next_round_would_do(due: Due, report: Report) -> None:
    going = {name: reason for name, reason in due.nodes.items() if reason in OF_UPKEEP}
    parts = []
    for verb, reasons_by_node in (("add", due.adding), ("give back", going)):
        for reason in sorted(set(reasons_by_node.values())):
            parts.append(f"{verb} {hosts([name for name, why in reasons_by_node.items() if why == reason])} ({reason})")
    if parts:
        summary = f"the next round of `pulumi-spur reconcile` would {some(parts)}. This update does not."
        report.note(summary, code="next-round", nodes=[*due.adding, *going])
