"""Deleting a pool, which gives all its nodes back."""

from ..errors import SpurError
from ..plan.membership import deletions
from ..plan.model.changes import CLUSTER, OF_TERMS, Reason
from ..plan.model.claims import Member, PoolClaim, Receipt
from ..plan.model.observation import Observation, Owner
from ..plan.model.owners import OwnerRecord
from ..plan.nodes import node_objects
from ..plan.ownership import identity, intent
from ..plan.rules import preview
from ..plan.syntax.diagnostics import Report, hosts, hosts_are, some
from . import giving_notice, inspection, members, old_cordons, releasing
from .task import Task, refuse_if_superseded

_POOL_DELETED: Reason = "pool deleted"


def check_ahead(task: Task[PoolClaim], receipt: Receipt) -> None:
    """Refuse a pool's deletion early, while all of the pool is still in Pulumi's state.

    It is refused if nobody asked for it, or if the running cluster is another one. This cannot wait for `delete`: if
    the cluster goes too, Pulumi drops the pool's claim without calling us.
    """
    claim, session = task.claim, task.session
    session.lend_kubeconfig(task.kubeconfig)
    fleet = task.controller.fleet(only=())
    if not fleet.cluster.running:
        return
    if task.token in session.update.plans or intent.is_declared(claim, session.program):
        return  # this deletion is only half of a replacement
    cluster_stays = bool(session.program.of_kind("cluster", "reference"))
    if cluster_stays and not intent.why_deletion_is_unproven(claim, session.command):
        return
    observed = inspection.observe_with_any_kubeconfig(task, fleet)
    enrolled = claim.owned.union(claim.releasing) & fleet.enrolled
    _require_evidence(claim, frozenset(filter(observed.may_be_ours, enrolled)), observed)
    if cluster_stays or observed.seen is None:
        return  # if the record cannot be read, the deletion of its claim or of its cluster decides
    _refuse_another_cluster(claim, receipt, observed, has_enrolled_nodes=bool(enrolled))


def _refuse_another_cluster(
    claim: PoolClaim, receipt: Receipt, observed: Observation, *, has_enrolled_nodes: bool
) -> None:
    """Raise if the running cluster is not the one that this pool joined."""
    if observed.token in observed.record.holders or observed.record.cluster == claim.home:
        return
    if claim.home_is_recorded and not has_enrolled_nodes:
        return  # it may be a cluster that this stack started anew, and that the pool never joined
    if why := identity.cluster_mismatch(claim, receipt, observed):
        raise SpurError(why)


def delete(task: Task[PoolClaim]) -> None:
    """Give back every node that the pool still owns, after checking them all. Do nothing if it is being replaced."""
    claim = task.claim
    fleet = task.controller.fleet() if task.session.program.declarations else task.fleet()
    if not fleet.cluster.running:
        return
    enrolled = claim.owned.union(claim.releasing) & fleet.enrolled
    try:
        observed = task.connect_and_observe(fleet, ())
    except SpurError as error:
        if enrolled:
            raise SpurError(f"cannot tell whether {hosts_are(enrolled)} still ours to wipe: {error}") from None
        task.warn(f"has no node to give back. Its labels and its entry in the owner record stay: {error}")
        return
    if intent.is_replaced(claim, observed):
        return
    ours = _wanted_by_nobody(task, frozenset(name for name in enrolled if observed.owner(name) is Owner.OURS), observed)
    with old_cordons.lifted_on_failure(task, ours, observed):
        asked = _require_evidence(claim, ours, observed)
        task.enforce(lambda report: _check_removals(claim, ours, asked, observed, report))
    _give_back_all(task, ours, asked, observed)


def _give_back_all(task: Task[PoolClaim], ours: frozenset[str], asked: intent.Asked, observed: Observation) -> None:
    """Wipe the deleted pool's nodes, and take the pool out of the owner record.

    A node that cannot go yet is recorded as abandoned, for the cluster's stack to remove.
    """
    claim, token, fleet = task.claim, task.token, observed.fleet
    everyone = claim.releasing | claim.members
    dropped = {name: _as_deleted(everyone[name], claim.revision + 1) for name in ours}
    being_deleted = {"members": {}, "releasing": dropped, "notices": {}, "retained": False, "deleted_with": False}
    task.claim = emptied = claim.model_copy(update=being_deleted)
    task.edit_record(lambda record: _record_with_emptied_pool(emptied, observed.with_record(record)))
    giving_notice.mark_nodes(task, observed)
    giving_notice.tell_pods(task, observed)
    replacements = task.session.update.joined_before_removals_of(token)
    deferred = releasing.release(task, dict.fromkeys(ours, asked), replacements, is_deletion=True)
    fleet = task.with_status(fleet)
    task.edit_nodes(fleet, lambda now: node_objects.changes(emptied, now) + node_objects.cordons(emptied, now))
    if deferred and observed.record.cluster:
        task.warn(f"the first update of the cluster's stack that can remove {hosts(deferred)} will do so.")
    elif deferred:
        task.warn(f"no stack will remove {hosts(deferred)}. Once that is safe, run `spur k8s remove-nodes`.")
    left = dict.fromkeys(deferred if observed.record.cluster else (), claim.spec.removal.as_abandoned())
    task.edit_record(lambda record: _without_pool(observed.with_record(record), left))
    task.edit_nodes(fleet, node_objects.orphans)


def _as_deleted(member: Member, revision: int) -> Member:
    """Return a node as dropped by its pool's deletion. No term takes it any more, so it has no grace."""
    if member.dropped_for in OF_TERMS:  # it still only waits if it is blocked
        member = member.but(dropped_for=_POOL_DELETED, cause="automatic")
    return member.but(dropped_in=revision, taker=None)


def _require_evidence(claim: PoolClaim, names: frozenset[str], observed: Observation) -> intent.Asked:
    """Return who asked for the wipe of these nodes, or raise if there is no evidence that anybody did."""
    found = intent.of_a_deletion(claim, names, observed.command())
    if not isinstance(found, intent.Asked):
        raise SpurError(f"is not deleted, and keeps {hosts(names)}: {found.cause}. {found.fix}")
    return found


def _wanted_by_nobody(task: Task[PoolClaim], names: frozenset[str], observed: Observation) -> frozenset[str]:
    """Return the nodes to wipe. If another resource may want one and has not taken it, the deletion is refused."""
    askers = intent.askers(names, task.session.update.claims, observed)
    if not task.claim.home_is_recorded:  # a cluster with no Kubernetes access takes a node over without saying so
        names -= {name for name, holder in askers.items() if holder == CLUSTER}
    if awaited := names & askers.keys():
        raise SpurError(
            f"is not deleted, as {some(sorted({askers[name] for name in awaited}))} may want {hosts(awaited)}, and has "
            "not been applied. Include that in the update."
        )
    return names


def _record_with_emptied_pool(emptied: PoolClaim, observed: Observation) -> OwnerRecord:
    """Return the owner record with all the pool's nodes listed as dropped. Raise if a later update has run."""
    refuse_if_superseded(observed)
    record = members.record_with_claim(emptied, observed)
    why = {"edit": {_POOL_DELETED: record.holders[observed.token].nodes}}
    details = record.details.holders[observed.token].model_copy(update={"why_releasing": why})
    return record.with_details(holders=record.details.holders | {observed.token: details})


def _without_pool(observed: Observation, left: dict[str, dict[str, object]]) -> OwnerRecord:
    """Return the owner record without this pool, and with the nodes in `left` as abandoned, each with its policy.

    This update's id goes on the stack's other entries, so that an earlier update that still runs sees it and stops.
    """
    refuse_if_superseded(observed)
    record = observed.record.marked_by(observed.update, filter(observed.is_of_this_stack, observed.record.holders))
    still_ours = {name: policy for name, policy in left.items() if record.owners.get(name) == observed.token}
    return record.without_holder(observed.token).with_details(abandoned=record.details.abandoned | still_ours)


def _check_removals(
    claim: PoolClaim, ours: frozenset[str], asked: intent.Asked, observed: Observation, report: Report
) -> None:
    """Report all that blocks the removal of any of these nodes, before the first is touched.

    This goes by the policy in the pool's state, which the preview may not have known.
    """
    preview.check_limit(ours & claim.owned, len(claim.members), claim.spec.removal, report)
    deletions.check_removals(ours, claim.spec.removal, asked, (), observed, report)
    if report.errors:
        report.error("This update has wiped no node of this pool.", deletions.STORED_POLICY, code="stored-policy")
