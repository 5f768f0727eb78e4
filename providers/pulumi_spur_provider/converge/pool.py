"""Applying and deleting a pool's claim."""

from dataclasses import replace

from ..errors import SpurError
from ..kubernetes.reader import Reader
from ..plan.model.claims import PoolClaim, Receipt
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation
from ..plan.model.owners import OwnerRecord
from ..plan.nodes import node_objects, removal
from ..plan.ownership import identity
from ..plan.syntax.diagnostics import Report, hosts, hosts_are, some
from ..run.sources import workloads
from . import joining, members, wiping
from .task import Task

_PLAN_AGAIN = "Nothing was changed. Run the update again, for a new plan."


def apply(task: Task[PoolClaim], receipt: Receipt | None) -> Receipt:
    fleet = task.fleet()
    if not fleet.cluster.running:
        raise SpurError("the cluster is not running. Bring it up first, or include it in this update.")
    task.connect()
    site = task.site(fleet)
    if why := identity.stranger(task.claim, receipt, site):
        raise SpurError(why)
    if task.claim.home_is_recorded and site.record.cluster != task.claim.home:
        raise SpurError(
            "its kubeconfig leads to a cluster that does not have this stack's cluster on record. "
            "Check where it points, and include the cluster in this update."
        )
    entering = joining.absent(task.claim, fleet) - fleet.enrolled
    busy = {name for name in entering if fleet.busy(name)}  # a job can start between the plan and now
    if busy and task.claim.spec.busy_nodes == "refuse":
        raise SpurError(f"{hosts_are(busy)} now running {fleet.describe_jobs(busy)}. {_PLAN_AGAIN}")
    task.edit_record(lambda record: _entered(task.claim, record, site))
    task.record_node_names()
    if task.claim.records_node_names:
        site = replace(site, node_names=task.claim.node_names)
    _label(task, fleet, busy)
    receipt = members.settle(task, site, receipt, task.claim.takes, joining.doubtful(fleet))

    if entering and task.claim.spec.busy_nodes != "share":  # Spur goes on starting jobs until it gives out roles
        fleet = task.fleet()
        if late := {name for name in entering - busy if fleet.busy(name)}:
            _label(task, fleet, busy | late)
            task.warn(f"{hosts(late)} got {fleet.describe_jobs(late)} while joining, and is tainted until that ends.")
    return receipt


def _label(task: Task[PoolClaim], fleet: Fleet, busy: set[str]) -> None:
    claim = task.claim
    if claim.spec.busy_nodes != "share":
        waiting = {name: claim.members[name].but(state="joining") for name in busy}
        claim = claim.model_copy(update={"members": claim.members | waiting})
    task.edit_nodes(fleet, lambda now: node_objects.changes(claim, now))


def _entered(claim: PoolClaim, record: OwnerRecord, site: Observation) -> OwnerRecord:
    site = site.with_record(record)
    holder = members.entry(claim, site)
    if conflicts := record.conflicts(site.token, holder, claim.takes):
        rivals = some(sorted({str(rival) for rival in conflicts.values()}))
        raise SpurError(f"{hosts_are(conflicts)} now in {rivals}. {_PLAN_AGAIN}")
    enrolled = claim.owned & site.fleet.enrolled - claim.takes.keys()
    if added := [name for name in enrolled if not site.holds(name, as_cluster=False)]:
        raise SpurError(f"somebody else has added {hosts(added)} to the cluster. {_PLAN_AGAIN}")
    return record.with_holder(site.token, holder)


def check_deletion(task: Task[PoolClaim], receipt: Receipt) -> None:
    """Fail while the pool is still in the state. Once its cluster goes too, Pulumi drops its claim unasked."""
    fleet = task.controller.fleet(only=())
    if not fleet.cluster.running or task.session.cluster is not None:
        return
    named = task.claim.owned.union(task.claim.releasing.keys() - receipt.released.keys())
    task.session.lent.update(named)
    try:
        site = task.insist(fleet)
    except SpurError:
        return  # a broken cluster can be destroyed. If only the pool goes, its claim's deletion says what is wrong
    task.session.record = site.record
    known = task.token in site.record.holders or site.record.cluster == task.claim.home
    # With none of its nodes there, the cluster may be one that this stack started anew and that the pool never joined.
    elsewhere = task.claim.home_is_recorded and not named & fleet.enrolled
    if not (known or elsewhere) and (why := identity.stranger(task.claim, receipt, site)):
        raise SpurError(why)


def delete(task: Task[PoolClaim]) -> None:
    claim, token = task.claim, task.token
    fleet = task.fleet()
    if not fleet.cluster.running:
        return
    # A cluster with no Kubernetes access cannot know that a node which it now names was ours.
    named = (claim.owned.union(claim.releasing) & fleet.enrolled) - task.session.scope
    try:
        task.connect()
        site = task.site(fleet)
    except SpurError as error:
        if named:
            raise SpurError(f"cannot tell whether {hosts_are(named)} still ours to wipe: {error}") from None
        task.warn(f"has no node to give back. Its labels and its entry in the owner record stay: {error}")
        return
    ours = frozenset(name for name in named if site.holds(name, as_cluster=False))
    task.enforce(lambda report: _check_removals(task, ours, site, report))

    emptied = claim.model_copy(
        update={"members": {}, "releasing": {n: (claim.releasing | claim.members)[n] for n in ours}}
    )
    task.edit_record(lambda record: record.with_holder(token, members.entry(emptied, site.with_record(record))))
    stuck = frozenset(wiping.release(task, ours))
    fleet = task.with_status(fleet)
    task.edit_nodes(fleet, lambda now: node_objects.changes(emptied, now))
    if stuck and site.record.cluster:
        task.warn(f"the first update of the cluster's stack that can remove {hosts(stuck)} will do so.")
    elif stuck:
        task.warn(f"no stack will remove {hosts(stuck)}. Once that is safe, run `spur k8s remove-nodes`.")
    handed_over = stuck if site.record.cluster else frozenset()
    task.edit_record(lambda record: record.without_holder(token).edited(leaving=record.leaving | handed_over))
    task.edit_nodes(fleet, node_objects.orphans)


def _check_removals(task: Task[PoolClaim], ours: frozenset[str], site: Observation, report: Report) -> None:
    """All of them before the first, as no preview has."""
    assert task.api is not None
    policy = task.claim.spec.removal
    removal.check_limit(ours & task.claim.owned, len(task.claim.members), policy, report)
    if due := ours - removal.deferred(ours, {}, site).keys():
        emptied = task.claim.model_copy(update={"members": {}})
        removal.check(due, emptied, site, workloads(Reader(task.api), policy), report)
    if report.errors:
        report.error("A deletion goes by the settings of the last update. To change them, put the pool back first.")
