"""The steps that a cluster and a pool share, once the owner record says that the nodes are theirs."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from ..errors import NotReadyError
from ..plan.model.claims import Claim, ClusterClaim, Receipt
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation
from ..plan.model.owners import Holder, OwnerRecord
from ..plan.nodes import due_back, node_objects, removal
from ..plan.ownership import limits, record_size
from ..plan.rules import cordons
from ..plan.syntax.diagnostics import hosts_are, some
from . import closing, joining, keeping_from_batch, old_cordons, write_offs
from .task import Task


def record_entry(claim: Claim, observed: Observation) -> Holder:
    """Return the claim's entry for the owner record: its members, and the dropped nodes that it still has.

    A dropped node is listed only if it may be ours already. Recording it must not be what makes it ours.
    """
    ours = {name for name in claim.releasing if observed.may_be_ours(name, as_cluster=isinstance(claim, ClusterClaim))}
    return claim.holder().model_copy(update={"nodes": claim.owned | (ours & observed.fleet.enrolled)})


def record_with_claim(claim: Claim, observed: Observation) -> OwnerRecord:
    """Return the owner record with this claim's entry, and with the cluster's limits if the claim speaks for it."""
    record = observed.record.with_holder(observed.token, record_entry(claim, observed), claim.details(observed.update))
    record = write_offs.without_old_loans(record, observed)
    record = record.dated(observed.token, observed.record, lambda: observed.now)
    record = record.timed(observed.token, claim.timers, observed.record, lambda: observed.now)
    record = record.with_due_back(observed.token, due_back.due_times(claim, observed))
    return record.with_details(limits=claim.limits.as_recorded()) if claim.speaks_for_cluster else record


def describe_broken_limits(task: Task[Claim], observed: Observation) -> str:
    """Return in words the limits that recording our claim would break, or "" if it breaks none.

    Call it inside the compare-and-swap, so that two stacks cannot both pass.
    """
    claim = task.claim
    found = record_size.exceeded(claim, observed)
    if limits.grows(claim, observed):
        in_force = claim.limits if claim.speaks_for_cluster else observed.record.limits
        if in_force:
            found += limits.exceeded(claim, (), in_force, replace(observed, fleet=task.controller.fleet()))
    return " ".join(each.summary for each in found)


def describe_conflicts(conflicts: Mapping[str, Holder]) -> str:
    """Return a sentence that names these nodes, and the other holders that have them by now."""
    rivals = some(sorted({str(rival) for rival in conflicts.values()}))
    return f"{hosts_are(conflicts)} now in {rivals}."


def enrol_and_tidy(
    task: Task[Claim],
    observed: Observation,
    receipt: Receipt | None,
    adopted: Collection[str],
    unhealthy_at_start: Collection[str],
) -> Receipt:
    """Enrol the claim's new nodes, wait until they are Ready, correct the Node objects, and return the new receipt.

    `adopted` nodes were in the cluster already, and are not waited for. Dropped nodes are left to `giving_back`.
    """
    claim = task.claim
    write_offs.apply(task, observed)
    staying = claim.releasing.keys() - claim.effects.wipe - cordons.waiting_for_pods(claim)
    old_cordons.lift(task, staying, observed)
    partly_reset = {name for name in claim.owned if (node := observed.node(name)) and node.resetting}
    with old_cordons.lifted_on_failure(task, claim.releasing.keys() & claim.effects.wipe, observed):
        keeping_from_batch.drain_replaced_nodes(task, observed)
        enrolled = joining.enrol(task, observed.fleet)
        # Nodes that a failed update had enrolled, or had begun to reset, have yet to show that they work.
        awaited = enrolled | _not_seen_ready(claim, receipt, adopted, observed) | partly_reset
        closing.forget_earlier_loans(task, awaited, observed)
        _cordon_dropped_nodes(task, observed.fleet)
        not_ready = _wait_for(task, awaited, observed, unhealthy_at_start)
        _tidy_node_objects(task, observed.fleet, has_partly_reset=bool(partly_reset))
        closing.close_early(task, awaited, observed)
    _note_joined(task, awaited)
    known_identity = receipt.identity if receipt and receipt.covers(claim) else None
    return Receipt(
        incarnation=claim.incarnation,
        adoptions=claim.adoptions,
        identity=observed.seen.identity if observed.seen else known_identity,
        members=claim.owned - not_ready,
    )


def _cordon_dropped_nodes(task: Task[Claim], fleet: Fleet) -> None:
    """Cordon the dropped nodes that are down, and those that only wait for their pods."""
    claim = task.claim
    if claim.releasing:
        task.edit_nodes(fleet, lambda now: node_objects.cordons(claim, now))
    if cordons.waiting_for_pods(claim):
        task.edit_nodes(fleet, lambda now: cordons.for_waiting_nodes(claim, now))


def _tidy_node_objects(task: Task[Claim], fleet: Fleet, *, has_partly_reset: bool) -> None:
    """Correct the members' Nodes after they have joined, and delete orphaned Nodes."""
    claim = task.claim
    if task.api is None:
        return
    fleet = task.with_status(fleet)
    if isinstance(claim, ClusterClaim) or has_partly_reset:  # a pool's Nodes were labelled before they joined
        task.edit_nodes(fleet, lambda now: node_objects.changes(claim, now))
    if task.reads_all_nodes:  # else the plan found no orphan
        task.edit_nodes(fleet, node_objects.orphans)


def _note_joined(task: Task[Claim], names: Collection[str]) -> None:
    """Tell this run's removals which workers have joined, as those must be Ready before old nodes are drained."""
    if planned := task.session.update.plans.get(task.token):
        planned.joined = frozenset(name for name in names if task.claim.members[name].role != "controller")
        planned.joined_by_edit = planned.joined & task.added_by_edit


def _not_seen_ready(claim: Claim, receipt: Receipt | None, adopted: Collection[str], observed: Observation) -> set[str]:
    """Return the members that no earlier update saw Ready, and that were not adopted.

    If this update wipes a node that may run pods, every worker that has not joined counts too.
    """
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
