"""The rules on whether this run may wipe the node at all: it is live, the node is ours, and somebody has asked."""

from ..model.observation import Unmanaged
from ..ownership.intent import Unproven, Wanted
from ..syntax.diagnostics import quote
from .case import Blocker, Case

SUPERSEDED = "stopped, as a later update has taken over."


def run_is_live(case: Case) -> Blocker | None:
    """Stop an update that was cancelled, or whose engine is gone."""
    if case.attempt and case.attempt.why_over:
        return Blocker("cancelled", "stop", case.attempt.why_over)
    return None


def run_is_latest(case: Case) -> Blocker | None:
    """Stop an update if a later one of the same stack has run.

    `pulumi cancel` may only lift a stack's lock, and leave the update running beside the next.
    """
    if case.attempt and case.observed.is_overtaken:
        return Blocker("superseded", "stop", SUPERSEDED)
    return None


def node_is_ours(case: Case) -> Blocker | None:
    """Block an update unless the owner record, just read, still gives the node to this claim.

    A preview does not ask, as a plan only drops nodes that are ours.
    """
    observed = case.observed
    if case.attempt is None or isinstance(observed.kubernetes, Unmanaged):  # with no record, the state is all there is
        return None
    if observed.seen is None:
        why = (observed.unreachable or "no owner record").rstrip(".")
        return Blocker("kubernetes-unreachable", "refuse", f"there is no telling whether it is still ours: {why}")
    if observed.record.owners.get(case.name) != observed.token:
        return Blocker("node-lost", "leave", "another cluster or pool owns it by now, so it is not wiped")
    return None


def program_lets_go(case: Case) -> Blocker | None:
    """Defer the wipe of a node that the program still wants, or may want."""
    if isinstance(case.intent, Wanted):
        return Blocker("node-wanted", "defer", case.intent.cause, case.intent.fix)
    return None


def somebody_asked(case: Case) -> Blocker | None:
    """Refuse a wipe if there is no evidence that the program, a deletion or a person has asked for it."""
    if isinstance(case.intent, Unproven):
        return Blocker("wipe-not-asked-for", "refuse", case.intent.cause, case.intent.fix)
    return None


def caller_is_admin(case: Case) -> Blocker | None:
    """Refuse if Spur does not accept us as a cluster admin, as it would then turn the removal down."""
    abilities = case.observed.fleet.abilities
    if abilities.refused_caller is None:
        return None
    cause = f"Spur refuses {quote(abilities.refused_caller)}, who is no cluster admin"
    return Blocker("not-an-admin", "refuse", cause, abilities.how_to_be_admin)


def removal_is_announced(case: Case) -> Blocker | None:
    """Block an update until the owner record says that we are removing the node.

    Until then, another stack could adopt the node between our last read and the reset.
    """
    observed = case.observed
    if case.attempt and observed.seen and observed.record.details.removing.get(case.name) != observed.token:
        return Blocker("not-announced", "announce", "its removal is not on record")
    return None
