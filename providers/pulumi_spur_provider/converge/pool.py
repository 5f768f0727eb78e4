"""Applying and deleting a pool's claim."""

from ..errors import SpurError
from ..kubernetes.reader import Reader
from ..plan import identity, node_objects, removal
from ..plan.claims import PoolClaim, Receipt
from ..plan.diagnostics import Report, hosts, hosts_are, some
from ..plan.fleet import Fleet
from ..plan.owners import OwnerRecord
from ..plan.site import Site
from ..sources import workloads
from . import joining, leaving, members
from .task import Task, is_outage

_PLAN_AGAIN = "Nothing was changed. Run the update again, for a new plan."


def apply(task: Task[PoolClaim], receipt: Receipt | None) -> Receipt:
    fleet = task.fleet()
    if not fleet.cluster.running:
        raise SpurError("the cluster is not running. Bring it up first, or include it in this update.")
    task.connect()
    site = task.site(fleet)
    if why := identity.stranger(task.claim, receipt, site):
        raise SpurError(why)
    claim = _with_todays_jobs(task, fleet)
    task.edit_record(lambda record: _entered(claim, record, site))
    task.edit_nodes(fleet, lambda now: node_objects.changes(claim, now))
    return members.settle(task, site, receipt, adopted=claim.takes)


def _with_todays_jobs(task: Task[PoolClaim], fleet: Fleet) -> PoolClaim:
    """A job can start between the plan and now."""
    claim = task.claim
    busy = {name for name in joining.absent(claim, fleet) - fleet.enrolled if fleet.busy(name)}
    if busy and claim.spec.busy_nodes == "refuse":
        raise SpurError(f"{hosts_are(busy)} now running {fleet.describe_jobs(busy)}. {_PLAN_AGAIN}")
    if claim.spec.busy_nodes != "wait":
        return claim
    waiting = {name: claim.members[name].but(state="joining") for name in busy}
    return claim.model_copy(update={"members": claim.members | waiting})


def _entered(claim: PoolClaim, record: OwnerRecord, site: Site) -> OwnerRecord:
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
    if not fleet.cluster.running:
        return
    try:
        task.connect()
        site = task.site(fleet)
    except SpurError:
        return  # a broken cluster can be destroyed. If only the pool goes, its claim's deletion says what is wrong
    known = task.token in site.record.holders or site.record.cluster == task.claim.home
    if not known and (why := identity.stranger(task.claim, receipt, site)):
        raise SpurError(why)


def delete(task: Task[PoolClaim]) -> None:
    claim, token = task.claim, task.token
    fleet = task.fleet()
    if not fleet.cluster.running:
        return
    try:
        task.connect()
        site = task.site(fleet)
    except SpurError as error:
        if is_outage(error):
            raise SpurError(f"cannot tell which nodes are still ours to wipe: {error}") from None
        raise
    named = claim.owned.union(claim.releasing) & fleet.enrolled
    ours = frozenset(name for name in named if site.holds(name, as_cluster=False))
    task.enforce(lambda report: _check_removals(task, ours, fleet, report))

    emptied = claim.model_copy(
        update={"members": {}, "releasing": {n: (claim.releasing | claim.members)[n] for n in ours}}
    )
    task.edit_record(lambda record: record.with_holder(token, members.entry(emptied, site.with_record(record))))
    stuck = frozenset(leaving.release(task, ours))
    fleet = task.with_status(fleet)
    task.edit_nodes(fleet, lambda now: node_objects.changes(emptied, now))
    if stuck and site.record.cluster:
        task.warn(f"the next update of the cluster's stack after {hosts(stuck)} is back will remove it.")
    elif stuck:
        task.warn(f"once {hosts(stuck)} is back, remove it with `spur k8s remove-nodes`.")
    handed_over = stuck if site.record.cluster else frozenset()
    task.edit_record(lambda record: record.without_holder(token).edited(leaving=record.leaving | handed_over))
    task.edit_nodes(fleet, node_objects.orphans)


def _check_removals(task: Task[PoolClaim], ours: frozenset[str], fleet: Fleet, report: Report) -> None:
    """All of them before the first, as no preview has."""
    assert task.api is not None
    policy = task.claim.spec.removal
    removal.check_limit(ours & task.claim.owned, len(task.claim.members), policy, report)
    if reachable := [name for name in ours if not fleet.down(name)]:
        removal.check(reachable, policy, fleet, workloads(Reader(task.api), policy), report)
    if report.errors:
        report.error("A deletion goes by the settings of the last update. To change them, put the pool back first.")
