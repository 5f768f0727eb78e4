"""Taking a cluster down, if it is ours."""

from contextlib import suppress
from functools import reduce

from ..errors import ControllerError, SpurError
from ..plan.model.claims import ClusterClaim, Receipt
from ..plan.model.fleet import Fleet
from ..plan.model.owners import OwnerRecord
from ..plan.model.site import Site
from ..plan.ownership import identity
from ..plan.syntax.diagnostics import hosts, hosts_are, some
from .task import Task, is_outage

_RUNNING = ("active", "activating", "deactivating")  # Spur wipes only a node on which it has k0s to stop


def delete(task: Task[ClusterClaim], receipt: Receipt | None) -> None:
    """Without a receipt, this cleans up after an update that failed: the cluster may never have been ours."""
    claim = task.claim
    fleet = task.controller.fleet(only=())
    if not fleet.cluster.running:
        if fleet.cluster.components.keys() & claim.members.keys():
            wait_until_gone(task)
        return
    if receipt is None and claim.rebuild and {*fleet.cluster.control_plane} == {*claim.rebuild.previous.control_plane}:
        claim = claim.rebuild.previous  # the rebuild never got as far as taking it down
    site = _inspected(task, fleet)
    recorded = site.record.cluster == task.token
    same_kubernetes = receipt is None or site.objects is None or receipt.identity in (None, site.objects.identity)
    if site.record.cluster and not recorded and same_kubernetes:
        task.note(f"the cluster belongs to {site.record.holders.get(site.record.cluster, 'another')}, and stays up.")
        _disown_pools(task, site)
        return
    why = None if recorded else identity.stranger(claim, receipt, site)
    if receipt is None and (why or (claim.origin == "adopted" and not recorded)):
        task.warn("the running cluster is not one that this stack started, and stays up.")
        return
    if why:
        raise SpurError(why)
    _take_down(task, site, reset=task.claim.spec.reset_on_delete)


def _disown_pools(task: Task[ClusterClaim], site: Site) -> None:
    """Pulumi has dropped our pools with us. Their entries would keep the new owner from ever taking it down."""
    pools = {token: holder for token, holder in site.record.holders.items() if holder.home == task.token}
    task.edit_record(lambda record: reduce(OwnerRecord.without_holder, pools, record))
    if left := {name for holder in pools.values() for name in holder.nodes}:
        task.warn(f"{hosts(left)} of this stack's pools will stay in it, for a pool with adopt=True to take.")


def for_rebuild(task: Task[ClusterClaim], previous: ClusterClaim, fleet: Fleet) -> None:
    began = task.session.clock.now()
    site = _inspected(task, fleet)
    if why := identity.stranger_to_claim(previous, site):
        raise SpurError(why)
    _take_down(task, site, reset=True)
    task.disconnect()
    task.extend_deadline(began)


def wait_until_gone(task: Task[ClusterClaim]) -> None:
    for status in task.polls():
        if status.running:
            raise SpurError(
                f"somebody else has just started a cluster on {hosts(status.members) or 'the whole fleet'}."
            )
        if not status.components:
            return
        task.progress(f"waiting for {hosts(status.components)} to stop")
    raise SpurError(f"{hosts_are(status.components)} still stopping after {task.claim.spec.timeout} s. Run this again.")


def _inspected(task: Task[ClusterClaim], fleet: Fleet) -> Site:
    """A cluster whose API server is dead can still be destroyed. One that turns us away may be another."""
    if task.claim.kubernetes:
        try:
            return task.insist(fleet)
        except SpurError as error:
            task.disconnect()
            if not is_outage(error):
                raise SpurError(f"cannot confirm that the running cluster is ours: {error}") from None
            task.warn(f"going by the control planes alone, without checking for other stacks' pools: {error}")
    return task.site(fleet)


def refuse_visitors(record: OwnerRecord, token: str, stack: str) -> None:
    if visitors := record.visitors(token, stack):
        pools = some(f"{pool} ({hosts(pool.nodes | pool.labelled)})" for pool in visitors)
        raise SpurError(f"cannot be taken down while it holds {pools}. Remove those first.")


def _take_down(task: Task[ClusterClaim], site: Site, *, reset: bool) -> None:
    refuse_visitors(site.record if site.objects else task.session.record or site.record, task.token, task.claim.stack)
    if not (site.objects or task.session.record) and (others := site.fleet.enrolled - task.claim.members.keys()):
        task.warn(f"takes {hosts(others)} down with it, and cannot see whose they are.")
    components = site.fleet.cluster.components
    stopped = {name for name in site.fleet.enrolled if name not in components or components[name].state not in _RUNNING}
    task.progress("taking the cluster down")
    try:
        task.controller.down(reset=reset)
    except ControllerError as error:
        if not is_outage(error) or task.controller.status().running:  # else only the reply was lost
            raise
    with suppress(SpurError):  # it matters only if etcd survives, and the API server is about to stop
        task.edit_record(lambda _: OwnerRecord())
    if reset and stopped:
        task.warn(f"not wiped, as k0s was not running or the node was down: {hosts(stopped)}. Run `k0s reset` there.")
    wait_until_gone(task)
