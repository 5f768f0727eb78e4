"""Taking a cluster down, if it is ours."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce

from ..errors import SpurError
from ..plan.model.claims import ClusterClaim, Receipt
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation
from ..plan.model.owners import OwnerRecord
from ..plan.nodes import gate, removal
from ..plan.ownership import identity, intent
from ..plan.specs.specs import Removal
from ..plan.syntax.diagnostics import hosts, hosts_are
from . import wiping
from .inspection import inspect
from .task import Task

_RUNNING = ("active", "activating", "deactivating")  # Spur wipes only a node on which it has k0s to stop


class _StaleLook(Exception):
    """What it showed may have changed while it waited for Kubernetes."""


@dataclass(frozen=True)
class _Permitted:
    permit: gate.TeardownPermit
    site: Observation


_Judge = Callable[[], _Permitted | None]  # looks afresh. None if there is nothing of ours to take down


def delete(task: Task[ClusterClaim], receipt: Receipt | None) -> None:
    """Without a receipt, this cleans up after an update that failed: the cluster may never have been ours."""
    if heir := intent.successor(task.session.program):
        if why := intent.why_not_forgotten(task.claim, heir):
            raise SpurError(why)
        return
    _take_down(task, partial(_judge_deletion, task, receipt))


def _judge_deletion(task: Task[ClusterClaim], receipt: Receipt | None) -> _Permitted | None:
    claim = task.claim
    fleet = task.controller.fleet(only=())
    if not fleet.cluster.running:
        if fleet.cluster.components.keys() & claim.members.keys():
            wait_until_gone(task)
        return None
    if receipt and receipt.awaits_kubeconfig:
        receipt = None
    if receipt is None and claim.rebuild and {*fleet.cluster.control_plane} == {*claim.rebuild.previous.control_plane}:
        claim = claim.rebuild.previous  # the rebuild never got as far as taking it down
    site = _inspected(task, fleet, has_run=bool(receipt and receipt.identity))
    known, may_be_alive = _last_seen(task, site), task.session.testimony.may_be_alive
    recorded = site.record.cluster == task.token
    same_kubernetes = receipt is None or known.seen is None or receipt.identity in (None, known.seen.identity)
    if (owner := known.record.cluster) and owner != task.token and same_kubernetes:
        task.note(f"the cluster belongs to {known.record.holders.get(owner, 'another')}, and stays up.")
        _disown_pools(task, known)
        return None
    if site.unreachable and same_kubernetes and (may_be_alive or fleet.enrolled <= task.session.allowed_wipes):
        mismatch = identity.mismatch_with_claim(claim, site)  # its members are for SPUR_ALLOW_WIPE to explain
    else:
        mismatch = None if recorded else identity.cluster_mismatch(claim, receipt, site if same_kubernetes else known)
    if receipt is None and mismatch and site.unreachable and not identity.mismatch_with_claim(claim, site):
        # Another stack's pool would explain the other members. To forget the cluster now would orphan it.
        raise SpurError(gate.without_account(f"cannot tell whether it started this cluster: {site.unreachable}", site))
    if receipt is None and (mismatch or (claim.origin == "adopted" and not recorded)):
        task.warn("the running cluster is not one that this stack started, and stays up.")
        return None
    return _permitted(task, claim, site, wanted=None, mismatch=mismatch, rebuilding=False)


def for_rebuild(task: Task[ClusterClaim], previous: ClusterClaim, fleet: Fleet) -> None:
    def judge() -> _Permitted:
        site = _inspected(task, task.with_status(fleet))
        wanted = intent.STALE if task.claim_is_stale else None
        mismatch = identity.mismatch_with_claim(previous, _last_seen(task, site))
        return _permitted(task, previous, site, wanted=wanted, mismatch=mismatch, rebuilding=True)

    with task.allowing(task.claim.spec.timeout):
        _take_down(task, judge)
    task.disconnect()


def wait_until_gone(task: Task[ClusterClaim]) -> None:
    for status in task.polls():
        if status.running:
            where = hosts(status.members) or "the whole fleet"
            raise SpurError(f"somebody else has just started a cluster on {where}.")
        if not status.components:
            return
        task.progress(f"waiting for {hosts(status.components)} to stop")
    raise SpurError(f"{hosts_are(status.components)} still stopping after {task.claim.spec.timeout} s. Run this again.")


def _disown_pools(task: Task[ClusterClaim], site: Observation) -> None:
    """Pulumi has dropped our pools with us. Their entries would keep the new owner from ever taking it down."""
    pools = {token: holder for token, holder in site.record.holders.items() if holder.home == task.token}
    task.edit_record(lambda record: reduce(OwnerRecord.without_holder, pools, record))
    if left := {name for holder in pools.values() for name in holder.nodes}:
        task.warn(f"{hosts(left)} of this stack's pools will stay in it, for a pool with adopt=True to take.")
        if not task.api:
            task.warn(
                "cannot take those pools off the owner record. Its new owner must take their nodes to destroy it."
            )


def _inspected(task: Task[ClusterClaim], fleet: Fleet, *, has_run: bool = False) -> Observation:
    if not task.claim.kubernetes:
        return task.site(fleet)
    site = inspect(task, fleet, has_run=has_run or fleet.cluster.phase == "ready")
    if site.unreachable:  # then Spur's list is all the evidence, and it is older than the tries
        now = task.with_status(fleet)
        if _judged_by(now) != _judged_by(fleet):
            raise _StaleLook
    elif task.busy_answers:  # each look has a connection of its own
        raise _StaleLook
    return site


def _judged_by(fleet: Fleet) -> tuple[object, ...]:
    return fleet.enrolled, fleet.cluster.control_plane, fleet.cluster.phase


def _last_seen(task: Task[ClusterClaim], site: Observation) -> Observation:
    """With what an earlier look of this run saw, if the cluster sees nothing itself."""
    seen = site.seen or task.session.testimony.last_seen
    return replace(site, kubernetes=seen) if seen else site


def _permitted(
    task: Task[ClusterClaim],
    running: ClusterClaim,
    site: Observation,
    *,
    wanted: str | None,
    mismatch: str | None,
    rebuilding: bool,
) -> _Permitted:
    session, testimony = task.session, task.session.testimony
    reset = rebuilding or task.claim.spec.reset_on_delete
    seen = _last_seen(task, site).seen
    record = seen.record if seen else None
    in_state = frozenset(running.members) | testimony.pool_nodes
    # In a rebuild, its pools' plans have looked.
    pools_are_blind = running.has_pools and not rebuilding and not seen
    unread = site.unreachable or ("its pools could not read the owner record" if pools_are_blind else None)
    accounted_for = session.allowed_wipes if testimony.may_be_alive else session.allowed_wipes | in_state
    verdict = gate.permit_teardown(
        gate.TeardownEvidence(site, reset, wanted, mismatch, session.lifetime.why_over(), record, accounted_for, unread)
    )
    if isinstance(verdict, gate.Denial):
        raise SpurError(verdict.text)
    if unread:
        task.warn(f"going by the control planes alone, without checking the owner record: {unread.rstrip('.')}.")
    if (site.unreachable or not seen) and (others := site.fleet.enrolled - in_state):
        task.warn(f"takes {hosts(others)} down with it, and cannot see whose they are.")
    return _Permitted(verdict, site)


def _take_down(task: Task[ClusterClaim], judge: _Judge) -> None:
    permitted = _on_a_fresh_look(judge)
    if permitted and permitted.site.seen:
        _warn_of_data_left(task, permitted.site.fleet)
        permitted = _on_a_fresh_look(judge)  # those lists take long, so the look that decides comes last
    if permitted:
        _wipe(task, permitted.permit, permitted.site.fleet)


def _on_a_fresh_look(judge: _Judge) -> _Permitted | None:
    for _ in range(1 + wiping.MOST_STALE_PERMITS):
        with suppress(_StaleLook):
            return judge()
    raise SpurError(
        "Kubernetes is too busy to give the fresh look that taking the cluster down takes, or the members keep "
        "changing. Nothing was wiped. Run this again."
    )


def _warn_of_data_left(task: Task[ClusterClaim], fleet: Fleet) -> None:
    try:
        site = task.site(fleet)
        task.enforce(partial(removal.warn_of_data_left, fleet.enrolled, site, site.workloads(Removal())))
    except SpurError as error:
        task.warn(f"cannot tell whether the members hold data that a wipe does not erase: {error}")


def _wipe(task: Task[ClusterClaim], permit: gate.TeardownPermit, fleet: Fleet) -> None:
    task.progress("taking the cluster down")
    task.stop_if_cancelled()
    wiping.take_down(task.controller, permit)
    with suppress(SpurError):  # it matters only if etcd survives, and the API server is about to stop
        task.edit_record(lambda _: OwnerRecord())
    components = fleet.cluster.components
    stopped = {name for name in fleet.enrolled if name not in components or components[name].state not in _RUNNING}
    if permit.reset and stopped:
        task.warn(f"not wiped, as k0s was not running or the node was down: {hosts(stopped)}. Run `k0s reset` there.")
    if not permit.reset:
        task.warn(f"without a reset, containers run on beside batch jobs until a reboot: {hosts(fleet.enrolled)}.")
    wait_until_gone(task)
