"""What becomes of each node that a claim drops: another resource takes it, it must wait, or it is wiped."""

from collections.abc import Collection, Sequence

from ..choice.allocation import Allocation
from ..model.changes import OF_REPAIR, OF_TERMS
from ..model.claims import Claim, Member
from ..model.observation import Observation
from ..nodes import removal
from ..ownership import intent
from ..rules import consequences, grace, machines, preview, rulebook
from ..rules.case import Blocker, Case
from ..syntax.diagnostics import Report, hosts_are


def decide(
    claim: Claim, before: Claim | None, earlier: Sequence[Claim], observed: Observation, report: Report
) -> tuple[dict[str, Member], dict[str, tuple[str, ...]]]:
    """Return the dropped nodes with their fates, and the codes of what keeps each one that must wait.

    A blocked edit is an error. A blocked automatic step waits, with a warning.
    """
    if not claim.releasing:
        return {}, {}
    takers = Allocation(observed, [*earlier, claim]).takers
    going = claim.releasing.keys() - takers.keys()
    blocked = _blockers(going, claim, earlier, observed)
    waiting = {name: found for name, found in blocked.items() if _waits(claim.releasing[name], found)}
    preview.warn_of_deferred({name: _why(claim.releasing[name], found) for name, found in waiting.items()}, report)
    _check_wipes(going - waiting.keys(), blocked, claim, before, observed, report)
    dropped = {
        name: member.but(state="leaving" if name in waiting else "member", taker=takers.get(name))
        for name, member in claim.releasing.items()
    }
    return dropped, {name: tuple(each.code for each in found) for name, found in waiting.items()}


def is_unconfirmed(name: str, before: Claim | None, observed: Observation) -> bool:
    """Return whether an earlier update was to wipe this node, and there is no owner record to show whether it did.

    A removal that failed then looks like a node that an admin has added again.
    """
    earlier = before.releasing.get(name) if before else None
    return observed.seen is None and earlier is not None and earlier.state != "leaving"


def _blockers(
    names: Collection[str], claim: Claim, earlier: Sequence[Claim], observed: Observation
) -> dict[str, list[Blocker]]:
    """Return what will block each of these dropped nodes. One that a deleted pool left goes by that pool's policy."""
    if not names:
        return {}
    growing, asked = [*earlier, claim], intent.of_a_drop(names, observed.command())
    unproven = frozenset(name for name, member in claim.members.items() if removal.is_unproven(name, member, observed))
    inherited = sorted(name for name in names if claim.releasing[name].inherited)
    own = set(names).difference(inherited)
    whole = [name for name in own if not ((node := observed.node(name)) and node.resetting)]  # any other must go on
    only_if_empty = {name: removal.reason_to_go_only_if_empty(name, claim, observed) for name in whole}
    graces = grace.of_dropped_nodes(claim, observed)
    found = preview.foresee(own, claim.spec.removal, asked, observed, growing, unproven, only_if_empty, graces)
    found |= _held_by_overdue_members(own - found.keys(), unproven, claim, asked, observed)
    for name in inherited:
        found |= preview.foresee([name], observed.record.policy_of_abandoned(name), asked, observed, growing, unproven)
    return found


def _held_by_overdue_members(
    names: Collection[str], unproven: Collection[str], claim: Claim, asked: intent.Intent, observed: Observation
) -> dict[str, list[Blocker]]:
    """Return what blocks the nodes that `repair` dropped, if a member has not joined within the `timeout`.

    A plan otherwise expects a new node to become Ready. Each round would then make an update, and wait in vain.
    """
    replaced = [name for name in names if claim.releasing[name].dropped_for in OF_REPAIR]
    if not replaced:
        return {}
    since = {name: observed.record.since.get((observed.token, name)) for name in observed.fleet.enrolled & {*unproven}}
    overdue = frozenset(name for name, when in since.items() if observed.now >= (when or 0) + claim.spec.timeout)
    cases = (Case(name, observed, claim.spec.removal, asked, replacements=overdue) for name in replaced)
    return {case.name: found for case in cases if (found := rulebook.blockers(case, [machines.replacements_are_ready]))}


def _waits(member: Member, blockers: Sequence[Blocker]) -> bool:
    return member.waits_if_blocked or preview.is_deferred(blockers)


def _check_wipes(
    names: set[str],
    blocked: preview.Blockers,
    claim: Claim,
    before: Claim | None,
    observed: Observation,
    report: Report,
) -> None:
    """Refuse those of these wipes that are blocked, and warn of what the others do."""
    unconfirmed = {name for name in names if is_unconfirmed(name, before, observed)}
    due = names - unconfirmed
    preview.refuse({name: found for name, found in blocked.items() if name in due}, report)
    own = [name for name in due if not claim.releasing[name].inherited]
    consequences.warn(own, claim.spec.removal, observed, report)
    if unconfirmed:
        report.warn(
            f"{hosts_are(unconfirmed)} dropped and still enrolled. If a removal did not finish, this update finishes "
            "it. If an admin has enrolled the node again, it is left alone.",
            code="removal-unconfirmed",
            nodes=unconfirmed,
        )


def _why(member: Member, blockers: Sequence[Blocker]) -> str:
    """Return why a dropped node is still there. It completes "gpu01 is leaving: "."""
    if preview.is_deferred(blockers):
        return str(blockers[0])
    causes = ", and ".join(each.cause for each in blockers)
    if member.was_written_off:
        return f"it was written off and has come back, but {causes}. {blockers[0].fix}".strip()
    if member.inherited:
        why_due = "its pool was deleted, and"
    elif member.dropped_for in OF_TERMS:
        why_due = "its time is up, but"
    else:
        why_due = f"it is due back ({member.dropped_for}), but"
    return f"{why_due} {causes}."
