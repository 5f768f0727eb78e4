"""The steps that a cluster and a pool share, once the owner record says that the nodes are theirs."""

from collections.abc import Collection

from ..plan.model.claims import Claim, ClusterClaim, Receipt
from ..plan.model.owners import Holder
from ..plan.model.site import Site
from ..plan.nodes import node_objects
from . import joining, leaving
from .task import Task


def entry(claim: Claim, site: Site) -> Holder:
    """Our entry in the owner record. Recording a dropped node must not be what makes it ours."""
    ours = {name for name in claim.releasing if site.holds(name, as_cluster=isinstance(claim, ClusterClaim))}
    return claim.holder().model_copy(update={"nodes": claim.owned | (ours & site.fleet.enrolled)})


def settle(
    task: Task[Claim], site: Site, receipt: Receipt | None, adopted: Collection[str], excused: Collection[str]
) -> Receipt:
    """Enrol, wait, release and sweep."""
    claim, fleet = task.claim, site.fleet
    awaited = joining.enrol(task, fleet, receipt, adopted)

    # With no owner record, only this keeps us from wiping a node that we released and an admin has added again.
    done = receipt.released if receipt and site.objects is None else {}
    due = {
        name
        for name, member in claim.releasing.items()
        if member.state != "leaving" and not (name in done and done[name] == member.dropped_in)
    }
    # Pods need the new nodes before they lose the old. Those that run none go first, as they may be in the way.
    idle = {name for name in due if not fleet.cluster.active(name)}
    stuck = leaving.release(task, idle)
    joining.wait_until_active(task, awaited, excused)
    stuck |= leaving.release(task, due - idle)

    if task.api:
        fleet = task.with_status(fleet)
        # A pool's Nodes were labelled before they joined. The cluster's may only now exist.
        labelled = isinstance(claim, ClusterClaim)
        task.edit_nodes(fleet, lambda now: node_objects.changes(claim, now) * labelled + node_objects.orphans(now))
    pending = stuck | {name for name, member in claim.releasing.items() if member.state == "leaving"}
    carried = receipt.identity if receipt and receipt.covers(claim) else None
    return Receipt(
        incarnation=claim.incarnation,
        adoptions=claim.adoptions,
        identity=site.objects.identity if site.objects else carried,
        members=claim.owned,
        released={name: m.dropped_in for name, m in claim.releasing.items() if name not in pending or name in done},
        unfinished=frozenset(stuck),
    )
