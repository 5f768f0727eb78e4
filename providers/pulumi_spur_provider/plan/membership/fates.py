"""What becomes of each node that a claim drops: another resource takes it, it must wait, or it is wiped."""

from collections.abc import Collection, Sequence

from ..model.changes import OF_TERMS
from ..model.claims import Claim, Member
from ..model.observation import Observation
from ..nodes import removal
from ..ownership import intent
from ..ownership.allocation import allocate
from ..rules import consequences, preview
from ..rules.case import Blocker
from ..syntax.diagnostics import Report


def decide(
    claim: Claim, before: Claim | None, earlier: Sequence[Claim], observed: Observation, report: Report
) -> tuple[dict[str, Member], dict[str, tuple[str, ...]]]:
    """Return the dropped nodes with their fates, and the codes of what keeps each one that must wait.

    A blocked edit is an error. A blocked step that nobody is there to see to waits, with a warning.
    """
    if not claim.releasing:
        return {}, {}
    takers = allocate(observed, [*earlier, claim]).takers
    going = claim.releasing.keys() - takers.keys()
    blocked = _blocked(going, claim, earlier, observed)
    waiting = {
        name: found
        for name, found in blocked.items()
        if preview.is_deferred(found) or claim.releasing[name].waits_if_blocked
    }
    preview.warn_of_deferred({name: _why(claim.releasing[name], found) for name, found in waiting.items()}, report)

    due = {name for name in going - waiting.keys() if not is_unconfirmed(name, before, observed)}
    preview.refuse({name: found for name, found in blocked.items() if name in due}, report)
    consequences.warn(
        [name for name in due if not claim.releasing[name].inherited], claim.spec.removal, observed, report
    )
    dropped = {
        name: member.but(state="leaving" if name in waiting else "member", taker=takers.get(name))
        for name, member in claim.releasing.items()
    }
    return dropped, {name: tuple(each.code for each in found) for name, found in waiting.items()}


def is_unconfirmed(name: str, before: Claim | None, observed: Observation) -> bool:
    """Return whether an earlier update was to wipe this node, and no owner record shows that it did not.

    A removal that failed then looks like a node that an admin has added again.
    """
    earlier = before.releasing.get(name) if before else None
    return observed.seen is None and earlier is not None and earlier.state != "leaving"


def _blocked(
    names: Collection[str], claim: Claim, earlier: Sequence[Claim], observed: Observation
) -> dict[str, list[Blocker]]:
    if not names:
        return {}
    growing, asked = [*earlier, claim], intent.of_a_drop(names, observed.command())
    unproven = frozenset(name for name, member in claim.members.items() if removal.is_unproven(name, member, observed))
    inherited = sorted(name for name in names if claim.releasing[name].inherited)
    found = preview.foresee(set(names).difference(inherited), claim.spec.removal, asked, observed, growing, unproven)
    for name in inherited:
        found |= preview.foresee([name], observed.record.policy_of_abandoned(name), asked, observed, growing, unproven)
    return found


def _why(member: Member, blockers: Sequence[Blocker]) -> str:
    if preview.is_deferred(blockers):
        return str(blockers[0])
    due = "its time is up, but" if member.dropped_for in OF_TERMS else "its pool was deleted, and"
    return f"{due} {', and '.join(each.cause for each in blockers)}. It goes once that is no longer so."
