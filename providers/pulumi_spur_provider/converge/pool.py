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
from ..plan.syntax.diagnostics import hosts, hosts_are, some
from . import joining, members
from .task import Task

_PLAN_AGAIN = "Nothing was changed. Run the update again, for a new plan."


def apply(task: Task[PoolClaim], receipt: Receipt | None) -> Receipt:
    fleet = task.fleet()
    if not fleet.cluster.running:
        raise SpurError("the cluster is not running. Bring it up first, or include it in this update.")
    task.overlook_other_pools()
    observed = task.connect_and_look(fleet, ())
    if why := identity.cluster_mismatch(task.claim, receipt, observed):
        raise SpurError(why)
    if task.claim.home_is_recorded and observed.record.cluster != task.claim.home:
        raise SpurError(
            "its kubeconfig leads to a cluster that does not have this stack's cluster on record. "
            "Check where it points, and include the cluster in this update."
        )
    entering = _enter(task, observed)
    busy = set(filter(fleet.busy, entering))
    task.record_node_names()
    if task.claim.speaks_for_cluster:
        observed = replace(observed, node_names=task.claim.node_names)
    _label(task, fleet, busy)
    receipt = members.reconcile(task, observed, receipt, task.claim.takes, joining.unhealthy(fleet))

    if entering and task.claim.spec.busy_nodes != "share":  # Spur goes on starting jobs until it gives out roles
        fleet = task.fleet()
        if late := {name for name in entering - busy if fleet.busy(name)}:
            _label(task, fleet, busy | late)
            task.warn(f"{hosts(late)} got {fleet.describe_jobs(late)} while joining, and is tainted until that ends.")
    return receipt


class _Overtaken(SpurError):
    """Something has happened to these nodes since the plan."""

    def __init__(self, cause: str, names: Collection[str]) -> None:
        super().__init__(f"{cause} {_PLAN_AGAIN}")
        self.cause, self.names = cause, frozenset(names)


def _enter(task: Task[PoolClaim], observed: Observation) -> set[str]:
    """Put the claim on record, and return the nodes that are to join. A term goes on without those that cannot."""
    while True:
        claim, fleet = task.claim, observed.fleet
        entering = joining.absent(claim, fleet) - fleet.enrolled
        try:
            _check_still_free(entering, claim, fleet)
            task.edit_record(lambda record: _entered(task, observed.with_record(record)))
        except _Overtaken as error:
            arriving = claim.effects.enrol & claim.added_by("automatic")
            if not (error.names and error.names <= arriving):
                raise
            task.warn(f"{error.cause} It goes on without {hosts(error.names)}, and a later update chooses again.")
            kept = {name: member for name, member in claim.members.items() if name not in error.names}
            task.claim = claim.model_copy(update={"members": kept})
        else:
            return entering


def _check_still_free(entering: set[str], claim: PoolClaim, fleet: Fleet) -> None:
    if claim.spec.busy_nodes == "refuse" and (busy := set(filter(fleet.busy, entering))):
        raise _Overtaken(f"{hosts_are(busy)} now running {fleet.describe_jobs(busy)}.", busy)
    if held := [name for name in entering & claim.effects.newcomers if fleet.nodes[name].unfit]:
        raise _Overtaken(f"{hosts_are(held)} now down, held or reserved.", held)


def _label(task: Task[PoolClaim], fleet: Fleet, busy: set[str]) -> None:
    claim = task.claim
    if claim.spec.busy_nodes != "share":
        waiting = {name: claim.members[name].but(state="joining") for name in busy}
        claim = claim.model_copy(update={"members": claim.members | waiting})
    task.edit_nodes(fleet, lambda now: node_objects.changes(claim, now))


def _entered(task: Task[PoolClaim], observed: Observation) -> OwnerRecord:
    claim = task.claim
    members.refuse_if_superseded(observed)
    if conflicts := observed.record.conflicts(
        observed.token, members.entry(claim, observed), claim.takes, claim.anchor
    ):
        rivals = some(sorted({str(rival) for rival in conflicts.values()}))
        raise _Overtaken(f"{hosts_are(conflicts)} now in {rivals}.", conflicts)
    enrolled = (claim.owned & observed.fleet.enrolled) - claim.takes.keys()
    if added := [name for name in enrolled if observed.owner(name) is not Owner.OURS]:
        raise _Overtaken(f"{hosts_are(added)} in the cluster by now, and was added outside Pulumi.", added)
    if why := members.breaches(task, observed):
        raise _Overtaken(why, claim.owned - observed.record.owners.keys())
    return members.entered(claim, observed)
