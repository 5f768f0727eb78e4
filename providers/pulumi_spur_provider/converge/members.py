"""The steps that a cluster and a pool share, once the owner record says that the nodes are theirs."""

from collections.abc import Collection
from dataclasses import replace

from ..plan.model.claims import Claim, ClusterClaim, Receipt
from ..plan.model.observation import Observation
from ..plan.model.owners import Holder, OwnerRecord
from ..plan.nodes import node_objects, removal
from ..plan.ownership import intent, limits
from . import joining, old_cordons, releasing
from .task import Task


def entry(claim: Claim, site: Observation) -> Holder:
    """Our entry in the owner record. Recording a dropped node must not be what makes it ours."""
    ours = {name for name in claim.releasing if site.may_be_ours(name, as_cluster=isinstance(claim, ClusterClaim))}
    return claim.holder().model_copy(update={"nodes": claim.owned | (ours & site.fleet.enrolled)})


def entered(claim: Claim, site: Observation) -> OwnerRecord:
    record = site.record.with_holder(site.token, entry(claim, site), claim.details())
    record = record.dated(site.token, site.record, lambda: site.now)
    return record.with_details(limits=claim.limits.as_recorded()) if claim.speaks_for_cluster else record


def breaches(task: Task[Claim], site: Observation) -> str:
    """The limits that recording our claim would break. In the compare-and-swap, so two stacks cannot both pass."""
    claim = task.claim
    if not limits.grows(claim, site):
        return ""
    if not (in_force := claim.limits if claim.speaks_for_cluster else site.record.limits):
        return ""
    found = limits.exceeded(claim, (), in_force, replace(site, fleet=task.controller.fleet()))
    return " ".join(each.summary for each in found)


def entered_for_deletion(claim: Claim, site: Observation) -> OwnerRecord:
    """This attempt uses up the word of the pools that declined its nodes. By the next, their inputs may be others."""
    record = site.record.with_holder(site.token, entry(claim, site), claim.details())
    record = record.dated(site.token, site.record, lambda: site.now)
    asked_anew = {
        token: each.model_copy(update={"declined": each.declined.difference(claim.releasing)})
        for token, each in record.details.holders.items()
    }
    return record.with_details(holders=asked_anew)


def reconcile(
    task: Task[Claim],
    site: Observation,
    receipt: Receipt | None,
    adopted: Collection[str],
    unhealthy_at_start: Collection[str],
) -> Receipt:
    """Enrol, wait, release and sweep. A dropped node that stays loses the cordon that a killed run left on it."""
    claim = task.claim
    old_cordons.lift(task, claim.releasing.keys() - claim.effects.wipe, site)
    with old_cordons.lifted_on_failure(task, claim.releasing.keys() & claim.effects.wipe, site):
        return _reconcile(task, site, receipt, adopted, unhealthy_at_start)


def _reconcile(
    task: Task[Claim],
    site: Observation,
    receipt: Receipt | None,
    adopted: Collection[str],
    unhealthy_at_start: Collection[str],
) -> Receipt:
    claim = task.claim
    seen_ready = receipt.members if receipt and receipt.incarnation == claim.incarnation else frozenset()
    partly_reset = {name for name in claim.owned if (node := site.node(name)) and node.resetting}
    # Those that an update which failed had enrolled, or had begun to reset, have yet to show that they work.
    awaited = joining.enrol(task, site.fleet) | (claim.owned - seen_ready - set(adopted)) | partly_reset

    # With no owner record, only this keeps us from wiping a node that we released and an admin has added again.
    done = receipt.has_released(claim) if receipt and site.seen is None else frozenset()
    due = (claim.effects.wipe & claim.releasing.keys()) - done
    wanted = _still_wanted(task, due)
    if claim.releasing:
        task.edit_nodes(site.fleet, lambda now: node_objects.cordons(claim, now))
    # Pods need the new nodes before they lose the old. Those that run none go first, as they may be in the way.
    in_use = {name for name in due if removal.may_run_pods(name, site)}
    deferred = releasing.release(task, due - in_use, wanted)
    if in_use:
        awaited |= {name for name, member in claim.members.items() if removal.is_unproven(name, member, site)}
    down = awaited - site.fleet.nodes.keys()
    down |= joining.wait_until_ready(task, awaited - down, unhealthy_at_start)

    fleet = task.with_status(site.fleet) if task.api else site.fleet
    if isinstance(claim, ClusterClaim) or partly_reset:  # a pool's Nodes were labelled before they joined
        task.edit_nodes(fleet, lambda now: node_objects.changes(claim, now))
    replacements = {name for name in awaited if claim.members[name].role != "controller"}
    deferred |= releasing.release(task, in_use, wanted, replacements)
    if task.api and task.sees_other_pools:  # else the plan found no orphan, and this update has made none
        task.edit_nodes(task.with_status(fleet) if in_use else fleet, node_objects.orphans)

    carried = receipt.identity if receipt and receipt.covers(claim) else None
    return Receipt(
        incarnation=claim.incarnation,
        adoptions=claim.adoptions,
        identity=site.seen.identity if site.seen else carried,
        members=claim.owned - down,
        released={name: claim.releasing[name].dropped_in for name in (due - deferred) | done},
        unfinished=frozenset(deferred),
    )


def _still_wanted(task: Task[Claim], due: Collection[str]) -> dict[str, str]:
    if not due:
        return {}
    return intent.in_an_update(task.claim, due, task.site(task.controller.fleet()), stale=task.claim_is_stale)
