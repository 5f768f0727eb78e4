"""Applying a pool's claim."""

from collections.abc import Collection
from dataclasses import replace

from ..errors import SpurError
from ..plan.model.claims import PoolClaim, Receipt
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation, Owner
from ..plan.model.owners import OwnerRecord
from ..plan.nodes import node_objects
from ..plan.ownership import identity
from ..plan.syntax.diagnostics import hosts, hosts_are
from . import giving_notice, joining, members
from .task import Task, refuse_if_superseded

_PLAN_AGAIN = "Nothing was changed. Run the update again, for a new plan."


def apply(task: Task[PoolClaim], receipt: Receipt | None) -> Receipt:
    """Record the pool's nodes as its own, label their Nodes, and enrol them. Return the new receipt."""
    fleet = task.fleet()
    if not fleet.cluster.running:
        raise SpurError("the cluster is not running. Bring it up first, or include it in this update.")
    task.skip_other_pools_if_safe()
    observed = task.connect_and_observe(fleet, ())
    if why := identity.cluster_mismatch(task.claim, receipt, observed):
        raise SpurError(why)
    if task.claim.home_is_recorded and observed.record.cluster != task.claim.home:
        raise SpurError(
            "its kubeconfig leads to a cluster that does not have this stack's cluster on record. "
            "Check where it points, and include the cluster in this update."
        )
    to_join = _put_on_record(task, observed)
    busy = set(filter(fleet.busy, to_join))
    task.record_node_names()
    if task.claim.speaks_for_cluster:
        observed = replace(observed, node_names=task.claim.node_names)
    _label_nodes(task, fleet, busy)
    giving_notice.mark_nodes(task, observed)
    giving_notice.tell_pods(task, observed)
    receipt = members.enrol_and_tidy(task, observed, receipt, task.claim.takes, joining.unhealthy(fleet))

    if to_join and task.claim.spec.busy_nodes != "share":
        _taint_newly_busy(task, to_join, busy)
    return receipt


def _taint_newly_busy(task: Task[PoolClaim], to_join: set[str], busy_before: set[str]) -> None:
    """Taint the nodes that got a batch job while they joined. Spur goes on starting jobs until it gives out roles."""
    fleet = task.fleet()
    if late := {name for name in to_join - busy_before if fleet.busy(name)}:
        _label_nodes(task, fleet, busy_before | late)
        task.warn(f"{hosts(late)} got {fleet.describe_jobs(late)} while joining, and is tainted until that ends.")


class _PlanOutdated(SpurError):
    """Something has happened to these nodes since the plan, so the pool cannot have them."""

    def __init__(self, cause: str, names: Collection[str]) -> None:
        super().__init__(f"{cause} {_PLAN_AGAIN}")
        self.cause, self.names = cause, frozenset(names)


def _put_on_record(task: Task[PoolClaim], observed: Observation) -> set[str]:
    """Write the pool's entry in the owner record, and return the nodes that have yet to join.

    A node may have become unavailable since the plan. If an automatic step added it, the task's claim goes on without
    it. If an edit did, the update fails.
    """
    while True:
        claim, fleet = task.claim, observed.fleet
        to_join = joining.absent(claim, fleet) - fleet.enrolled
        try:
            _check_still_free(to_join, claim, fleet)
            task.edit_record(lambda record: _record_with_pool(task, observed.with_record(record)))
        except _PlanOutdated as error:
            automatic = claim.effects.enrol & claim.added_by("automatic")
            if not (error.names and error.names <= automatic):
                raise
            task.warn(f"{error.cause} It goes on without {hosts(error.names)}, and a later update chooses again.")
            kept = {name: member for name, member in claim.members.items() if name not in error.names}
            notices = {name: when for name, when in claim.notices.items() if name in kept}
            task.claim = claim.model_copy(update={"members": kept, "notices": notices})
        else:
            return to_join


def _check_still_free(to_join: set[str], claim: PoolClaim, fleet: Fleet) -> None:
    """Raise if a node that is to join has got a job that the pool refuses, or is down, held or reserved by now."""
    if claim.spec.busy_nodes == "refuse" and (busy := set(filter(fleet.busy, to_join))):
        raise _PlanOutdated(f"{hosts_are(busy)} now running {fleet.describe_jobs(busy)}.", busy)
    if held := [name for name in to_join & claim.effects.newcomers if fleet.nodes[name].unfit]:
        raise _PlanOutdated(f"{hosts_are(held)} now down, held or reserved.", held)


def _label_nodes(task: Task[PoolClaim], fleet: Fleet, busy: set[str]) -> None:
    """Give the pool's Nodes its labels and taints. The `busy` ones also get the taint that waits for their jobs."""
    claim = task.claim
    if claim.spec.busy_nodes != "share":
        waiting = {name: claim.members[name].but(state="joining") for name in busy}
        claim = claim.model_copy(update={"members": claim.members | waiting})
    task.edit_nodes(fleet, lambda now: node_objects.changes(claim, now))


def _record_with_pool(task: Task[PoolClaim], observed: Observation) -> OwnerRecord:
    """Return the owner record with the pool's entry. Raise if a node is not ours to record, or a limit is broken."""
    claim = task.claim
    refuse_if_superseded(observed)
    entry = members.record_entry(claim, observed)
    if conflicts := observed.record.conflicts(observed.token, entry, claim.takes, claim.anchor):
        raise _PlanOutdated(members.describe_conflicts(conflicts), conflicts)
    enrolled = (claim.owned & observed.fleet.enrolled) - claim.takes.keys()
    if added := [name for name in enrolled if observed.owner(name) is not Owner.OURS]:
        raise _PlanOutdated(f"{hosts_are(added)} in the cluster by now, and was added outside Pulumi.", added)
    if why := members.describe_broken_limits(task, observed):
        raise _PlanOutdated(why, claim.owned - observed.record.owners.keys())
    return members.record_with_claim(claim, observed)
