"""The rules on whether this run may wipe the node at all: it is live, the node is ours, and somebody has asked."""

from ..model.observation import Unmanaged
from ..ownership.intent import Unproven, Wanted
from ..syntax.diagnostics import quote
from .case import Blocker, Case

SUPERSEDED = "stopped, as a later update has taken over."


def run_is_live(case: Case) -> Blocker | None:
    if case.attempt and case.attempt.why_over:
        return Blocker("cancelled", "stop", case.attempt.why_over)
    return None


def run_is_latest(case: Case) -> Blocker | None:
    """`pulumi cancel` may only lift a stack's lock, and leave the update running beside the next."""
    if case.attempt and case.observed.is_overtaken:
        return Blocker("superseded", "stop", SUPERSEDED)
    return None


def node_is_ours(case: Case) -> Blocker | None:
    """A plan drops only nodes that are ours. By the time of the wipe, that must be seen again."""
    observed = case.observed
    if case.attempt is None or isinstance(observed.kubernetes, Unmanaged):  # with no record, the state is all there is
        return None
    if observed.seen is None:
        cause = (
            f"there is no telling whether it is still ours: {(observed.unreachable or 'no owner record').rstrip('.')}"
        )
        return Blocker("kubernetes-unreachable", "refuse", cause)
    if observed.record.owners.get(case.name) != observed.token:
        return Blocker("node-lost", "leave", "it has another owner by now, and is left to that")
    return None


def program_lets_go(case: Case) -> Blocker | None:
    if isinstance(case.intent, Wanted):
        return Blocker("node-wanted", "defer", case.intent.cause, case.intent.fix)
    return None


def somebody_asked(case: Case) -> Blocker | None:
    if isinstance(case.intent, Unproven):
        return Blocker("wipe-not-asked-for", "refuse", case.intent.cause, case.intent.fix)
    return None


def caller_is_admin(case: Case) -> Blocker | None:
    abilities = case.observed.fleet.abilities
    if abilities.refused_caller is None:
        return None
    cause = f"Spur refuses {quote(abilities.refused_caller)}, who is no cluster admin"
    return Blocker("not-an-admin", "refuse", cause, abilities.how_to_be_admin)


def removal_is_announced(case: Case) -> Blocker | None:
    """Until the record says so, another stack could adopt the node between our last look and the reset."""
    observed = case.observed
    if case.attempt and observed.seen and observed.record.details.removing.get(case.name) != observed.token:
        return Blocker("not-announced", "announce", "its removal is not on record")
    return None
