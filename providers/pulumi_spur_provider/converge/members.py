"""The steps that a cluster and a pool share, once the owner record says that the nodes are theirs."""

from collections.abc import Collection
from dataclasses import replace

from ..errors import NotReadyError, SpurError
from ..plan.model.claims import Claim, ClusterClaim, Receipt
from ..plan.model.observation import Observation
from ..plan.model.owners import Holder, OwnerRecord
from ..plan.nodes import node_objects, removal
from ..plan.ownership import limits
from ..plan.rules import cordons
from ..plan.rules.authority import SUPERSEDED
from . import closing, joining, old_cordons
from .task import Task


def entry(claim: Claim, observed: Observation) -> Holder:
    """Our entry in the owner record. Recording a dropped node must not be what makes it ours."""
    ours = {name for name in claim.releasing if observed.may_be_ours(name, as_cluster=isinstance(claim, ClusterClaim))}
    return claim.holder().model_copy(update={"nodes": claim.owned | (ours & observed.fleet.enrolled)})


def entered(claim: Claim, observed: Observation) -> OwnerRecord:
    record = observed.record.with_holder(observed.token, entry(claim, observed), claim.details(observed.update))
    record = record.dated(observed.token, observed.record, lambda: observed.now)
    return record.with_details(limits=claim.limits.as_recorded()) if claim.speaks_for_cluster else record


def breaches(task: Task[Claim], observed: Observation) -> str:
    """The limits that recording our claim would break. In the compare-and-swap, so two stacks cannot both pass."""
    claim = task.claim
    if not limits.grows(claim, observed):
        return ""
    if not (in_force := claim.limits if claim.speaks_for_cluster else observed.record.limits):
        return ""
    found = limits.exceeded(claim, (), in_force, replace(observed, fleet=task.controller.fleet()))
    return " ".join(each.summary for each in found)


def refuse_if_superseded(observed: Observation) -> None:
    """Stop if a later update of this stack has run. Recording our claim would end that one instead."""
    if observed.is_overtaken:
        raise SpurError(SUPERSEDED)


def reconcile(
    task: Task[Claim],
    observed: Observation,
    receipt: Receipt | None,
    adopted: Collection[str],
    unhealthy_at_start: Collection[str],
) -> Receipt:
    """Enrol, wait until Ready, and sweep. The dropped nodes are given back later, by `giving_back`."""
    claim = task.claim
    staying = claim.releasing.keys() - claim.effects.wipe - cordons.waiting_for_pods(claim)
    old_cordons.lift(task, staying, observed)
    partly_reset = {name for name in claim.owned if (node := observed.node(name)) and node.resetting}
    with old_cordons.lifted_on_failure(task, claim.releasing.keys() & claim.effects.wipe, observed):
        # Those that an update which failed had enrolled, or had begun to reset, have yet to show that they work.
        awaited = (
            joining.enrol(task, observed.fleet) | _not_seen_ready(claim, receipt, adopted, observed) | partly_reset
        )
        closing.forget_earlier_loans(task, awaited, observed)
        if claim.releasing:
            task.edit_nodes(observed.fleet, lambda now: node_objects.cordons(claim, now))
        if cordons.waiting_for_pods(claim):
            task.edit_nodes(observed.fleet, lambda now: cordons.for_waiting_nodes(claim, now))
        not_ready = _wait_for(task, awaited, observed, unhealthy_at_start)
        fleet = task.with_status(observed.fleet) if task.api else observed.fleet
        if isinstance(claim, ClusterClaim) or partly_reset:  # a pool's Nodes were labelled before they joined
            task.edit_nodes(fleet, lambda now: node_objects.changes(claim, now))
        if task.api and task.sees_other_pools:  # else the plan found no orphan
            task.edit_nodes(fleet, node_objects.orphans)
        closing.close_early(task, awaited, observed)

    if planned := task.session.update.plans.get(task.token):
        planned.joined = frozenset(name for name in awaited if claim.members[name].role != "controller")
        planned.joined_by_edit = planned.joined & task.added_by_edit
    carried = receipt.identity if receipt and receipt.covers(claim) else None
    return Receipt(
        incarnation=claim.incarnation,
        adoptions=claim.adoptions,
        identity=observed.seen.identity if observed.seen else carried,
        members=claim.owned - not_ready,
    )


def _not_seen_ready(claim: Claim, receipt: Receipt | None, adopted: Collection[str], observed: Observation) -> set[str]:
    seen_ready = receipt.members if receipt and receipt.incarnation == claim.incarnation else frozenset()
    found = set(claim.owned - seen_ready).difference(adopted)
    if any(removal.may_run_pods(name, observed) for name in claim.effects.wipe & claim.releasing.keys()):
        found.update(name for name, member in claim.members.items() if removal.is_unproven(name, member, observed))
    return found


def _wait_for(
    task: Task[Claim], names: set[str], observed: Observation, unhealthy_at_start: Collection[str]
) -> set[str]:
    """Wait until these nodes are Ready, and return those that are not.

    If no edit asked for them, that only warns. A failure would keep every loan of the stack from ending.
    """
    # A member that has dropped out since the plan has no step, so it is for the next update to enrol.
    unplanned = joining.absent(task.claim, observed.fleet) - task.claim.effects.enrol
    missing = {name for name in names if name not in observed.fleet.nodes or name in unplanned}
    try:
        return missing | joining.wait_until_ready(task, names - missing, unhealthy_at_start)
    except NotReadyError as error:
        if error.names & task.added_by_edit:
            raise
        task.warn(f"{error} The update goes on.")
        return missing | error.names
