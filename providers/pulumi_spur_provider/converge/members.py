"""The steps that a cluster and a pool share, once the owner record says that the nodes are theirs."""

from collections.abc import Collection

from ..plan.model.claims import Claim, ClusterClaim, Receipt
from ..plan.model.observation import Observation
from ..plan.model.owners import Holder
from ..plan.nodes import node_objects, removal
from ..plan.syntax.diagnostics import hosts_are
from . import joining, wiping
from .task import Task


def entry(claim: Claim, site: Observation) -> Holder:
    """Our entry in the owner record. Recording a dropped node must not be what makes it ours."""
    ours = {name for name in claim.releasing if site.holds(name, as_cluster=isinstance(claim, ClusterClaim))}
    return claim.holder().model_copy(update={"nodes": claim.owned | (ours & site.fleet.enrolled)})


def settle(
    task: Task[Claim], site: Observation, receipt: Receipt | None, adopted: Collection[str], excused: Collection[str]
) -> Receipt:
    """Enrol, wait, release and sweep."""
    claim = task.claim
    seen_ready = receipt.members if receipt and receipt.incarnation == claim.incarnation else frozenset()
    # Those that an update which failed had enrolled, or had begun to reset, have yet to show that they work.
    awaited = joining.enrol(task, site.fleet) | (claim.owned - seen_ready - set(adopted))
    awaited |= {name for name in claim.owned if (node := site.node(name)) and node.resetting}

    # With no owner record, only this keeps us from wiping a node that we released and an admin has added again.
    done = receipt.released if receipt and site.objects is None else {}
    due = {
        name
        for name, member in claim.releasing.items()
        if member.state != "leaving" and not (name in done and done[name] == member.dropped_in)
    }
    # Pods need the new nodes before they lose the old. Those that run none go first, as they may be in the way.
    in_use = {name for name in due if removal.may_run_pods(name, site)}
    stuck = wiping.release(task, due - in_use)
    if in_use:
        awaited |= {name for name, member in claim.members.items() if removal.is_unproven(name, member, site)}
    down = awaited - site.fleet.nodes.keys()
    down |= joining.wait_until_ready(task, awaited - down, excused)

    fleet = task.with_status(site.fleet) if task.api else site.fleet
    if isinstance(claim, ClusterClaim):  # a pool's Nodes were labelled before they joined
        task.edit_nodes(fleet, lambda now: node_objects.changes(claim, now))
    if in_use and (replacements := {name for name in down if claim.members[name].role != "controller"}):
        task.warn(f"{hosts_are(in_use)} not removed yet: {hosts_are(replacements)} down, and must first be Ready.")
        stuck |= in_use
    else:
        stuck |= wiping.release(task, in_use)
    if task.api:
        task.edit_nodes(task.with_status(fleet) if in_use else fleet, node_objects.orphans)

    pending = stuck | {name for name, member in claim.releasing.items() if member.state == "leaving"}
    carried = receipt.identity if receipt and receipt.covers(claim) else None
    return Receipt(
        incarnation=claim.incarnation,
        adoptions=claim.adoptions,
        identity=site.objects.identity if site.objects else carried,
        members=claim.owned - down,
        released={name: m.dropped_in for name, m in claim.releasing.items() if name not in pending or name in done},
        unfinished=frozenset(stuck),
    )
