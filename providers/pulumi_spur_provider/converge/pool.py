"""Applying and deleting a pool's claim."""

from collections.abc import Collection
from dataclasses import replace

from ..errors import SpurError
from ..plan.membership.deletions import PUT_IT_BACK
from ..plan.model.changes import CLUSTER
from ..plan.model.claims import PoolClaim, Receipt
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation, Owner
from ..plan.model.owners import OwnerRecord
from ..plan.nodes import node_objects, removal
from ..plan.ownership import identity, intent
from ..plan.syntax.diagnostics import Report, hosts, hosts_are, some
from . import inspection, joining, members, old_cordons, releasing
from .task import Task

_PLAN_AGAIN = "Nothing was changed. Run the update again, for a new plan."


def apply(task: Task[PoolClaim], receipt: Receipt | None) -> Receipt:
    fleet = task.fleet()
    if not fleet.cluster.running:
        raise SpurError("the cluster is not running. Bring it up first, or include it in this update.")
    task.overlook_other_pools()
    site = task.connect_and_look(fleet, ())
    if why := identity.cluster_mismatch(task.claim, receipt, site):
        raise SpurError(why)
    if task.claim.home_is_recorded and site.record.cluster != task.claim.home:
        raise SpurError(
            "its kubeconfig leads to a cluster that does not have this stack's cluster on record. "
            "Check where it points, and include the cluster in this update."
        )
    entering = _enter(task, site)
    busy = set(filter(fleet.busy, entering))
    task.record_node_names()
    if task.claim.speaks_for_cluster:
        site = replace(site, node_names=task.claim.node_names)
    _label(task, fleet, busy)
    receipt = members.reconcile(task, site, receipt, task.claim.takes, joining.unhealthy(fleet))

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


def _enter(task: Task[PoolClaim], site: Observation) -> set[str]:
    """Put the claim on record, and return the nodes that are to join. A term goes on without those that cannot."""
    while True:
        claim, fleet = task.claim, site.fleet
        entering = joining.absent(claim, fleet) - fleet.enrolled
        try:
            _check_still_free(entering, claim, fleet)
            task.edit_record(lambda record: _entered(task, site.with_record(record)))
        except _Overtaken as error:
            arriving = claim.effects.enrol & claim.members.keys()
            if not (claim.effects.is_timed and error.names and error.names <= arriving):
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


def _entered(task: Task[PoolClaim], site: Observation) -> OwnerRecord:
    claim = task.claim
    if conflicts := site.record.conflicts(site.token, members.entry(claim, site), claim.takes, claim.anchor):
        rivals = some(sorted({str(rival) for rival in conflicts.values()}))
        raise _Overtaken(f"{hosts_are(conflicts)} now in {rivals}.", conflicts)
    enrolled = (claim.owned & site.fleet.enrolled) - claim.takes.keys()
    if added := [name for name in enrolled if site.owner(name) is not Owner.OURS]:
        raise _Overtaken(f"{hosts_are(added)} in the cluster by now, and was added outside Pulumi.", added)
    if why := members.breaches(task, site):
        raise _Overtaken(why, claim.owned - site.record.owners.keys())
    return members.entered(claim, site)


def check_deletion(task: Task[PoolClaim], receipt: Receipt) -> None:
    """Fail while the pool is still in the state. Once its cluster goes too, Pulumi drops its claim unasked."""
    fleet = task.controller.fleet(only=())
    if not fleet.cluster.running or task.session.program.of_kind("cluster", "reference"):
        return
    named = task.claim.owned.union(task.claim.releasing.keys() - receipt.released.keys())
    task.session.testimony.pool_nodes.update(named)
    site = inspection.inspect(task, fleet)
    if site.seen is None:
        return  # a broken cluster can be destroyed. If only the pool goes, its claim's deletion says what is wrong
    known = task.token in site.record.holders or site.record.cluster == task.claim.home
    # With none of its nodes there, the cluster may be one that this stack started anew and that the pool never joined.
    elsewhere = task.claim.home_is_recorded and not named & fleet.enrolled
    if not (known or elsewhere) and (why := identity.cluster_mismatch(task.claim, receipt, site)):
        raise SpurError(why)


def delete(task: Task[PoolClaim]) -> None:
    claim, token = task.claim, task.token
    fleet = task.controller.fleet() if task.session.program.declarations else task.fleet()
    if not fleet.cluster.running:
        return
    named = claim.owned.union(claim.releasing) & fleet.enrolled
    try:
        site = task.connect_and_look(fleet, ())
    except SpurError as error:
        if named:
            raise SpurError(f"cannot tell whether {hosts_are(named)} still ours to wipe: {error}") from None
        task.warn(f"has no node to give back. Its labels and its entry in the owner record stay: {error}")
        return
    if intent.is_replaced(claim, site):
        return
    ours = frozenset(name for name in named if site.owner(name) is Owner.OURS)
    wanted = intent.in_a_deletion(ours, site)
    if not claim.home_is_recorded:  # a cluster with no Kubernetes access takes a node over without saying so
        ours -= {name for name, holder in wanted.items() if holder == CLUSTER}
    # A pool that was last declared late may be untargeted, or on its way out too. Refusing for it could last for ever.
    declared = {each.holder for each in site.program.declarations}
    held_back = {name: f"{holder} may ask for it." for name, holder in wanted.items() if holder not in declared}
    if awaited := {name: wanted[name] for name in (ours & wanted.keys()) - held_back.keys()}:
        raise SpurError(
            f"is not deleted, as {some(sorted(set(awaited.values())))} may want {hosts(awaited)}, and has not been "
            "applied. Include that in the update."
        )
    with old_cordons.lifted_on_failure(task, ours, site):
        task.enforce(lambda report: _check_removals(claim, ours, site, report))

    everyone = claim.releasing | claim.members
    dropped = {name: everyone[name].but(dropped_in=claim.revision + 1, taker=None) for name in ours}
    task.claim = emptied = claim.model_copy(update={"members": {}, "releasing": dropped})
    task.edit_record(lambda record: members.entered_for_deletion(emptied, site.with_record(record)))
    deferred = releasing.release(task, ours, held_back, is_deletion=True)
    fleet = task.with_status(fleet)
    task.edit_nodes(fleet, lambda now: node_objects.changes(emptied, now) + node_objects.cordons(emptied, now))
    if deferred and site.record.cluster:
        task.warn(f"the first update of the cluster's stack that can remove {hosts(deferred)} will do so.")
    elif deferred:
        task.warn(f"no stack will remove {hosts(deferred)}. Once that is safe, run `spur k8s remove-nodes`.")
    left = dict.fromkeys(deferred if site.record.cluster else (), claim.spec.removal.model_dump(mode="json"))
    task.edit_record(lambda record: _without_pool(record, token, left))
    task.edit_nodes(fleet, node_objects.orphans)


def _without_pool(record: OwnerRecord, token: str, left: dict[str, dict[str, object]]) -> OwnerRecord:
    still_ours = {name: policy for name, policy in left.items() if record.owners.get(name) == token}
    return record.without_holder(token).with_details(abandoned=record.details.abandoned | still_ours)


def _check_removals(claim: PoolClaim, ours: frozenset[str], site: Observation, report: Report) -> None:
    """All of them before the first, and by the stored policy: a preview may not have known that."""
    policy = claim.spec.removal
    removal.check_limit(ours & claim.owned, len(claim.members), policy, report)
    removal.check(ours - removal.deferred(ours, {}, site).keys(), policy, (), site, report)
    if report.errors:
        report.error(PUT_IT_BACK, code="stored-policy")
