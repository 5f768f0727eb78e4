"""Taking a cluster down, if it is ours."""

from collections.abc import Set
from contextlib import suppress
from functools import reduce

from ..errors import ControllerError, SpurError
from ..kubernetes.kubeconfig import Kubeconfig
from ..kubernetes.reader import Reader
from ..plan.model.claims import ClusterClaim, Receipt
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation
from ..plan.model.owners import OwnerRecord
from ..plan.nodes import removal
from ..plan.ownership import identity
from ..plan.syntax.diagnostics import hosts, hosts_are, some
from ..plan.syntax.hostlist import fold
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
    if receipt and receipt.awaits_kubeconfig:
        receipt = None
    if receipt is None and claim.rebuild and {*fleet.cluster.control_plane} == {*claim.rebuild.previous.control_plane}:
        claim = claim.rebuild.previous  # the rebuild never got as far as taking it down
    site, unreadable = _inspected(task, fleet)
    if unreadable and not is_outage(unreadable):  # it is alive, and may be another
        _require_permission(task, fleet, fleet.enrolled, f"cannot confirm that the cluster is ours: {unreadable}")
    recorded = site.record.cluster == task.token
    same_kubernetes = receipt is None or site.objects is None or receipt.identity in (None, site.objects.identity)
    if site.record.cluster and not recorded and same_kubernetes:
        task.note(f"the cluster belongs to {site.record.holders.get(site.record.cluster, 'another')}, and stays up.")
        _disown_pools(task, site)
        return
    if unreadable and fleet.enrolled <= task.session.allowed_wipes:  # then its members need no other explanation
        why = identity.stranger_to_claim(claim, site)
    else:
        why = None if recorded else identity.stranger(claim, receipt, site)
    if receipt is None and (why or (claim.origin == "adopted" and not recorded)):
        task.warn("the running cluster is not one that this stack started, and stays up.")
        return
    if why:
        raise SpurError(why)
    if unreadable:
        unexplained = fleet.enrolled - claim.members.keys() - task.session.lent
        _require_permission(task, fleet, unexplained, f"cannot tell whose {hosts_are(unexplained)}: {unreadable}")
        task.warn(f"going by the control planes alone, without checking the owner record: {unreadable}.")
    _take_down(task, site, reset=task.claim.spec.reset_on_delete)


def _require_permission(task: Task[ClusterClaim], fleet: Fleet, names: Set[str], cause: str) -> None:
    if not names <= task.session.allowed_wipes:
        # All members, as the next attempt may no longer have this stack's pools in its state.
        raise SpurError(
            f"{cause}.\nNothing was wiped. Put a kubeconfig that works in place of the last one, and run "
            "`pulumi destroy --run-program`. Or, to wipe the members whoever has them, set "
            f"SPUR_ALLOW_WIPE='{fold(fleet.enrolled)}'."
        )


def _disown_pools(task: Task[ClusterClaim], site: Observation) -> None:
    """Pulumi has dropped our pools with us. Their entries would keep the new owner from ever taking it down."""
    pools = {token: holder for token, holder in site.record.holders.items() if holder.home == task.token}
    task.edit_record(lambda record: reduce(OwnerRecord.without_holder, pools, record))
    if left := {name for holder in pools.values() for name in holder.nodes}:
        task.warn(f"{hosts(left)} of this stack's pools will stay in it, for a pool with adopt=True to take.")


def for_rebuild(task: Task[ClusterClaim], previous: ClusterClaim, fleet: Fleet) -> None:
    with task.allowing(task.claim.spec.timeout):
        site, unreadable = _inspected(task, fleet)
        if unreadable and not is_outage(unreadable):
            raise SpurError(f"cannot confirm that the cluster is ours: {unreadable}")
        if why := identity.stranger_to_claim(previous, site):
            raise SpurError(why)
        if unreadable:
            task.warn(f"going by the control planes alone, without checking for other stacks' pools: {unreadable}")
        _take_down(task, site, reset=True)
    task.disconnect()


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


def _inspected(task: Task[ClusterClaim], fleet: Fleet) -> tuple[Observation, SpurError | None]:
    """The site, and why Kubernetes could not be read although the cluster has access."""
    if not task.claim.kubernetes:
        return task.site(fleet), None
    try:
        return task.insist(fleet), None
    except SpurError as error:
        unreadable = error
    for kubeconfig in _renewed_kubeconfigs(task):
        task.kubeconfig = kubeconfig
        with suppress(SpurError):
            task.connect()
            return task.site(fleet), None
    task.disconnect()
    return task.site(fleet), unreadable


def _renewed_kubeconfigs(task: Task[ClusterClaim]) -> list[str]:
    """Those in the stack's config for the same server. Pulumi hands a deletion its old inputs, but today's config."""
    found = []
    with suppress(SpurError):
        server = Kubeconfig(task.kubeconfig or "").server
        for text in task.session.config_values():
            with suppress(SpurError):
                if server in text and text != task.kubeconfig and Kubeconfig(text).server == server:
                    found.append(text)
    return found


def refuse_visitors(record: OwnerRecord, token: str, stack: str) -> None:
    if visitors := record.visitors(token, stack):
        pools = some(f"{pool} ({hosts(pool.nodes | pool.labelled)})" for pool in visitors)
        raise SpurError(f"cannot be taken down while it holds {pools}. Remove those first.")


def _take_down(task: Task[ClusterClaim], site: Observation, *, reset: bool) -> None:
    refuse_visitors(site.record if site.objects else task.session.record or site.record, task.token, task.claim.stack)
    others = site.fleet.enrolled - task.claim.members.keys() - task.session.lent
    if others and not (site.objects or task.session.record):
        task.warn(f"takes {hosts(others)} down with it, and cannot see whose they are.")
    if task.api:
        with suppress(SpurError):
            volumes = Reader(task.api).volumes
            task.enforce(lambda report: removal.warn_of_data_left(site.fleet.enrolled, site, volumes, report))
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
    if not reset:
        task.warn(f"without a reset, containers run on beside batch jobs until a reboot: {hosts(site.fleet.enrolled)}.")
    wait_until_gone(task)
