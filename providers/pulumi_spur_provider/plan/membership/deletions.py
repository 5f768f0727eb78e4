"""Checking a deleted pool in the preview. Pulumi asks no provider about a deletion, so the last claim does it."""

from collections.abc import Sequence
from dataclasses import replace

from ..model import changes
from ..model.changes import BATCH, Action, NodeChange, Step
from ..model.claims import Claim
from ..model.observation import Observation
from ..ownership.allocation import allocate
from ..ownership.intent import Intent, of_a_drop
from ..rules import consequences, preview
from ..specs.specs import Removal
from ..syntax.diagnostics import Diagnostic, Report, hosts, quote

PUT_IT_BACK = "A deletion goes by the settings of the pool's last update. To change them, put the pool back first."


def check(claims: Sequence[Claim], observed: Observation, report: Report) -> tuple[NodeChange, ...]:
    """`claims` are all of the program's. Returns what the deletions will do, which only they then carry out."""
    record, found = observed.record, list[NodeChange]()
    if not any(holder.kind == "pool" for holder in record.holders.values()):
        return ()
    for token in allocate(observed, claims).deleted:
        holder, details, spec = record.holders[token], record.details.holders.get(token), record.spec_of(token)
        in_a_plan = {name for claim in claims for name in (*claim.members, *claim.releasing)}
        names = (holder.nodes & observed.fleet.enrolled) - in_a_plan
        may_only_be_dropped = details is not None and (details.retained or details.deleted_with)
        if not names or may_only_be_dropped:
            continue
        own, policy = Report(), spec.removal if spec else Removal()
        kept = holder.nodes - (details.releasing if details else frozenset())
        preview.check_limit(names & kept, len(kept | holder.labelled), policy, own)
        waiting = check_removals(names, policy, of_a_drop(names, observed.command()), claims, observed, own)
        preview.warn_of_deferred({name: str(found[0]) for name, found in waiting.items()}, own)
        subject = f"deleted pool {quote(holder.name)}"
        report.warnings += [_about(subject, each, "") for each in own.warnings]
        if spec:
            advice = f"{PUT_IT_BACK} If Pulumi is not deleting it, put it back once with retain_on_delete=True."
            report.errors += [_about(subject, each, advice) for each in own.errors]
        else:
            advice = "Its policy is not on record, and may waive that: the deletion goes by the stored one."
            report.warnings += [replace(_about(subject, each, advice), severity="warning") for each in own.errors]
        actions: dict[str, Action] = {name: "defer" if name in waiting else "wipe" for name in names}
        found += changes.grouped(Step(name, actions[name], "pool deleted", holder.in_words, BATCH) for name in names)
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


def _about(subject: str, diagnostic: Diagnostic, advice: str) -> Diagnostic:
    return replace(diagnostic, subject=subject, fix=f"{diagnostic.fix} {advice}".strip())
