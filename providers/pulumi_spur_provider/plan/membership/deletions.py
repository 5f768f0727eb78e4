"""Checking a deleted pool in the preview. Pulumi asks no provider about a deletion, so the last claim does it."""

from collections.abc import Sequence
from dataclasses import replace

from ..choice.allocation import Allocation
from ..model import changes
from ..model.changes import BATCH, NodeChange, Step
from ..model.claims import Claim
from ..model.observation import Observation
from ..ownership.intent import Intent, of_a_drop
from ..rules import consequences, preview
from ..specs.specs import Removal
from ..syntax.diagnostics import Diagnostic, Report, hosts, quote

STORED_POLICY = (
    "A deletion goes by the settings of the pool's last update. "
    "To change them, first run `pulumi up` with the pool in the program."
)


def check(claims: Sequence[Claim], observed: Observation, report: Report) -> tuple[NodeChange, ...]:
    """Check each pool that the program no longer declares, and return the steps that its deletion will make.

    `claims` are all of the program's. The steps are only shown: each deletion carries out its own.
    """
    record, found = observed.record, list[NodeChange]()
    if not any(holder.kind == "pool" for holder in record.holders.values()):
        return ()
    for token in Allocation(observed, claims).deleted:
        details = record.details.holders.get(token)
        pulumi_may_only_forget_it = details is not None and (details.retained or details.deleted_with)
        in_a_plan = {name for claim in claims for name in (*claim.members, *claim.releasing)}
        names = (record.holders[token].nodes & observed.fleet.enrolled) - in_a_plan
        if names and not pulumi_may_only_forget_it:
            found += _check_pool(token, names, claims, observed, report)
    return tuple(found)


def check_removals(
    names: frozenset[str],
    policy: Removal,
    intent: Intent,
    growing: Sequence[Claim],
    observed: Observation,
    report: Report,
) -> preview.Blockers:
    """Report what refuses the deletion of a pool with these nodes, and return those that must only wait."""
    blocked = preview.foresee(names, policy, intent, observed, growing)
    waiting = {name: found for name, found in blocked.items() if preview.is_deferred(found)}
    preview.refuse({name: found for name, found in blocked.items() if name not in waiting}, report)
    consequences.warn(names - waiting.keys(), policy, observed, report)
    return waiting


def summary(found: Sequence[NodeChange]) -> list[str]:
    """Return lines for a preview without --diff: `pool a: - gpu02 (pool deleted, to be wiped)`."""
    fates = {"wipe": "to be wiped", "defer": "leaving"}
    return [f"{each.source}: - {hosts(each.nodes)} (pool deleted, {fates[each.action]})" for each in found]


def _check_pool(
    token: str, names: frozenset[str], claims: Sequence[Claim], observed: Observation, report: Report
) -> tuple[NodeChange, ...]:
    """Check the removal of a deleted pool's nodes by that pool's policy on record, and return its steps."""
    record = observed.record
    holder, spec = record.holders[token], record.spec_of(token)
    own, policy = Report(), spec.removal if spec else Removal()
    members = holder.all_nodes - record.dropped
    preview.check_limit(names & members, len(members), policy, own)
    waiting = check_removals(names, policy, of_a_drop(names, observed.command()), claims, observed, own)
    preview.warn_of_deferred({name: str(found[0]) for name, found in waiting.items()}, own)

    subject = f"deleted pool {quote(holder.name)}"
    report.warnings += [_about(subject, each, "") for each in own.warnings]
    if spec:
        advice = f"{STORED_POLICY} If Pulumi is not deleting it, put it back once with retain_on_delete=True."
        report.errors += [_about(subject, each, advice) for each in own.errors]
    else:
        advice = "Its policy is not on record, and may waive that: the deletion goes by the stored one."
        report.warnings += [replace(_about(subject, each, advice), severity="warning") for each in own.errors]
    return changes.grouped(
        Step(name, "defer" if name in waiting else "wipe", "pool deleted", holder.in_words, BATCH) for name in names
    )


def _about(subject: str, diagnostic: Diagnostic, advice: str) -> Diagnostic:
    """Return the diagnostic under another subject, with more advice."""
    return replace(diagnostic, subject=subject, fix=f"{diagnostic.fix} {advice}".strip())
