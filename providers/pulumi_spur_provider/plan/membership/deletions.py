"""Checking a deleted pool in the preview. Pulumi asks no provider about a deletion, so the last claim does it."""

from collections.abc import Sequence
from dataclasses import replace

from ..model import changes
from ..model.changes import BATCH, Action, NodeChange
from ..model.claims import Claim
from ..model.observation import Observation
from ..nodes import removal
from ..ownership.allocation import allocate
from ..specs.specs import Removal
from ..syntax.diagnostics import Diagnostic, Report, quote

PUT_IT_BACK = "A deletion goes by the settings of the pool's last update. To change them, put the pool back first."


def check(claims: Sequence[Claim], site: Observation, report: Report) -> tuple[NodeChange, ...]:
    """`claims` are all of the program's. Returns what the deletions will do, which only they then carry out."""
    record, found = site.record, list[NodeChange]()
    if not any(holder.kind == "pool" for holder in record.holders.values()):
        return ()
    for token in allocate(site, claims).deleted:
        holder, details, spec = record.holders[token], record.details.holders.get(token), record.spec_of(token)
        in_a_plan = {name for claim in claims for name in (*claim.members, *claim.releasing)}
        names = (holder.nodes & site.fleet.enrolled) - in_a_plan
        if not names or (details and details.retained):
            continue
        own, waiting, policy = Report(), removal.deferred(names, {}, site), spec.removal if spec else Removal()
        kept = holder.nodes - (details.releasing if details else frozenset())
        removal.check_limit(names & kept, len(kept | holder.labelled), policy, own)
        removal.check(names - waiting.keys(), policy, claims, site, own)
        removal.warn_of_deferred(waiting, own)
        subject = f"deleted pool {quote(holder.name)}"
        report.warnings += [_about(subject, each, "") for each in own.warnings]
        if spec:
            advice = f"{PUT_IT_BACK} If Pulumi is not deleting it, put it back once with retain_on_delete=True."
            report.errors += [_about(subject, each, advice) for each in own.errors]
        else:
            advice = "Its policy is not on record, and may waive that: the deletion goes by the stored one."
            report.warnings += [replace(_about(subject, each, advice), severity="warning") for each in own.errors]
        actions: dict[str, Action] = {name: "defer" if name in waiting else "wipe" for name in names}
        found += changes.grouped((name, actions[name], "pool deleted", holder.in_words, BATCH) for name in names)
    return tuple(found)


def _about(subject: str, diagnostic: Diagnostic, advice: str) -> Diagnostic:
    return replace(diagnostic, subject=subject, fix=f"{diagnostic.fix} {advice}".strip())
