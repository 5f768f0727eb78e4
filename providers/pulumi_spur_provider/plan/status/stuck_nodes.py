"""Members that need a person: those that do not finish joining or leaving, and those that do not work."""

from collections.abc import Sequence
from typing import NamedTuple

from ..model.changes import OF_REPAIR, SPARE, UNHEALTHY
from ..model.observation import Observation
from ..nodes import health, readiness
from ..rules.case import Blocker
from ..syntax import times
from .blockers import causes, fix
from .holdings import Holding
from .loans import DueLoan

LONGEST_WAIT_FOR_JOBS = times.DAY

_RUN_UP = "Run `pulumi up` in that stack."


class Trouble(NamedTuple):
    """Why a node needs a person, and what that person can do."""

    code: str
    why: str
    fix: str
    causes: tuple[str, ...] = ()  # those of the node's blockers that `why` names


def trouble_with(
    node: Holding, blockers: Sequence[Blocker], observed: Observation, loan: DueLoan | None, *, is_updating: bool
) -> Trouble | None:
    """Return why this node needs a person, or None if it is well or may yet become so by itself."""
    if node.stage == "removing":
        return None
    its_node = observed.node(node.name)
    if its_node and its_node.resetting and node.name in observed.fleet.enrolled:
        return _partly_wiped(blockers)
    is_listed = node.entry and node.entry.spec and node.name in node.entry.spec.write_off
    if its_node and is_listed and observed.fleet.down(node.name):
        what_to_do = "Take the finalizer off its Node." if its_node.terminating else _RUN_UP
        return Trouble("stuck-leaving", "it is down and in write_off, and still has a Node.", what_to_do)
    upkeep = node.entry.upkeep if node.entry else None
    dropped_for = upkeep.dropped.get(node.name) if upkeep else None
    if dropped_for == SPARE and not (its_node and its_node.cordoned):
        return None  # its removal has not begun or was called off, and the next round takes it as a member again
    if dropped_for in OF_REPAIR and observed.fleet.down(node.name):
        return _replaced_and_down(counts_as_unhealthy=dropped_for == UNHEALTHY)
    if node.stage == "leaving":
        is_reported = loan is not None and loan.is_overdue and node.name in loan.names  # with all that keeps it
        return None if is_reported else _stuck_leaving(blockers, loan, is_updating=is_updating)
    if node.is_starting or (upkeep and node.name in upkeep.faults):  # `upkeep_problems` reports what repair has in hand
        return None
    stuck = _stuck_joining(node, observed) if node.stage == "joining" else None
    return stuck or _not_working(node, observed)


def _partly_wiped(blockers: Sequence[Blocker]) -> Trouble:
    why = "a removal did not finish, so it may be partly wiped."
    if not blockers:
        return Trouble("partly-wiped", why, _RUN_UP)
    return Trouble("partly-wiped", f"{why} It cannot go on: {causes(blockers)}.", fix(blockers))


def _replaced_and_down(*, counts_as_unhealthy: bool) -> Trouble:
    why = "it was replaced, and cannot be wiped and given back while it is down."
    if counts_as_unhealthy:
        why += " Until then it counts toward max_unhealthy."
    return Trouble("stuck-leaving", why, "Mend it or, if it is dead for good, list it in write_off.")


def _stuck_leaving(blockers: Sequence[Blocker], loan: DueLoan | None, *, is_updating: bool) -> Trouble | None:
    """Return why a dropped node needs a person. None if it may yet go without one, or its loan is reported."""
    has_time = is_updating or (loan is not None and not loan.is_overdue)
    if lasting := [each for each in blockers if not _may_pass(each, has_time=has_time)]:
        named = tuple(each.cause for each in lasting)
        return Trouble("stuck-leaving", f"it is leaving, but {causes(lasting)}.", fix(lasting), named)
    if blockers or is_updating or loan:
        return None
    return Trouble("stuck-leaving", "it is leaving, and no update is removing it.", _RUN_UP)


def _may_pass(blocker: Blocker, *, has_time: bool) -> bool:
    """Return whether this blocker is expected to end with no help.

    Jobs always end. A budget recovers soon, once the pods of the node before are Ready elsewhere, so it counts only
    while the node `has_time`.
    """
    passes_soon = blocker.code == "disruption-budget" or blocker.response == "pause"
    return blocker.code in ("batch-jobs", "health-check") or (has_time and passes_soon)


def _stuck_joining(node: Holding, observed: Observation) -> Trouble | None:
    """Return why a node that has had its time to join is not a full member, unless it is right to wait on."""
    name, fleet = node.name, observed.fleet
    if name not in fleet.enrolled:
        return Trouble("stuck-joining", "it is on record, and not in the cluster.", _RUN_UP)
    if node.condition == "never registered":
        advice = readiness.advise(node.condition, [name], observed)
        return Trouble("stuck-joining", "it has not joined in time: no kubelet has taken its Node.", advice)
    has_waited_long = node.since is not None and observed.now - node.since > LONGEST_WAIT_FOR_JOBS
    if fleet.busy(name):
        why = f"it has waited over a day for {fleet.describe_jobs([name])}."
        return Trouble("stuck-joining", why, "End the job, or exclude the node.") if has_waited_long else None
    if has_waited_long or node.since is None:  # nothing says when its job ended, and a reconcile may be minutes away
        return Trouble("stuck-joining", "its jobs have ended, and it is still tainted.", _RUN_UP)
    return None


def _not_working(node: Holding, observed: Observation) -> Trouble | None:
    """Return why Kubernetes cannot use this member. None if it can, or an admin has drained it to work on it."""
    name, fleet = node.name, observed.fleet
    k0s = fleet.cluster.components.get(name)
    if node.condition is None or health.is_drained_by_an_admin(name, observed):
        return None
    if fleet.down(name):
        what_to_do = "Bring it back up, or exclude it. If it is dead for good, list it in write_off."
        return Trouble("node-not-ready", "it is down.", what_to_do)
    if k0s and k0s.state != "active":
        return Trouble("node-not-ready", f"k0s is {k0s.state} there.", "Look at `journalctl -u k0sworker` there.")
    if node.condition in readiness.ADVICE:
        why = f"it is of no use to Kubernetes ({readiness.describe(node.condition, [name], observed)})."
        return Trouble("node-not-ready", why, readiness.advise(node.condition, [name], observed))
    return None
