"""Taking a cluster down, if it is ours."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce

from ..errors import SpurError
from ..plan.model.claims import ClusterClaim, Receipt
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation, Unreachable
from ..plan.model.owners import OwnerRecord
from ..plan.ownership import identity, intent
from ..plan.rules import consequences, gate
from ..plan.rules import teardown as rules
from ..plan.rules.case import Blocker
from ..plan.rules.last_volumes import LastVolumes
from ..plan.rules.teardown import Teardown
from ..plan.specs.specs import ClusterSpec, Removal
from ..plan.syntax.diagnostics import hosts, hosts_are
from . import closing, wiping
from .inspection import inspect
from .task import Task

_RUNNING = ("active", "activating", "deactivating")  # Spur wipes only a node on which it has k0s to stop


class _StaleLook(Exception):
    """What it showed may have changed while it waited for Kubernetes."""


@dataclass(frozen=True)
class _Permitted:
    permit: gate.TeardownPermit | None  # None while its volumes have yet to be closed
    observed: Observation


_Volumes = LastVolumes | Unreachable | None  # None before the closing
_Judge = Callable[[_Volumes], _Permitted | None]  # looks afresh. None if there is nothing of ours to take down


def delete(task: Task[ClusterClaim], receipt: Receipt | None) -> None:
    """Without a receipt, this cleans up after an update that failed: the cluster may never have been ours."""
    if heir := intent.successor(task.session.program):
        if why := intent.why_not_forgotten(task.claim, heir):
            raise SpurError(why)
        return
    _take_down(task, partial(_judge_deletion, task, receipt), resets=task.claim.spec.reset_on_delete)


def _judge_deletion(task: Task[ClusterClaim], receipt: Receipt | None, volumes: _Volumes) -> _Permitted | None:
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
    observed = _inspected(task, fleet)
    recorded = observed.record.cluster == task.token
    same_kubernetes = receipt is None or observed.seen is None or receipt.identity in (None, observed.seen.identity)
    if (owner := observed.record.cluster) and not recorded and same_kubernetes:
        task.note(f"the cluster belongs to {observed.record.holders.get(owner, 'another')}, and stays up.")
        _disown_pools(task, observed)
        return None
    if observed.unreachable:  # its members are then for SPUR_ALLOW_WIPE to explain
        mismatch = identity.mismatch_with_claim(claim, observed)
    else:
        mismatch = None if recorded else identity.cluster_mismatch(claim, receipt, observed)
    if receipt is None and (mismatch or (claim.origin == "adopted" and not recorded)):
        task.warn("the running cluster is not one that this stack started, and stays up.")
        return None
    asked = intent.of_a_deletion(task.claim, fleet.enrolled, observed.command())
    case = Teardown(claim, observed, asked, mismatch, volumes=volumes)
    return _permitted(task, case, reset=task.claim.spec.reset_on_delete)


def check_ahead(task: Task[ClusterClaim], *, is_owned: bool) -> None:
    """Refuse a teardown before Pulumi drops the pools from the state. The teardown itself asks the rules again.

    The task's claim says only whether there is access, so its inputs come from the record.
    `is_owned` is false for a reference, and where it is not known.
    """
    fleet = task.controller.fleet(only=())
    if not fleet.cluster.running or fleet.enrolled <= task.session.command.allowed_wipes:
        return
    observed = _looked_at(task, fleet) if task.has_access else task.observe(fleet)
    if not (observed.record.cluster == task.token if observed.seen else is_owned):
        return
    if holder := observed.record.holders.get(task.token):
        observed = replace(observed, stack=holder.stack)
    if isinstance(spec := observed.record.spec_of(task.token), ClusterSpec):
        task.claim = task.claim.model_copy(update={"spec": spec})
    case = Teardown(task.claim, observed, intent.of_a_deletion(task.claim, fleet.enrolled, observed.command()))
    if blocker := rules.blocker(case, rules.BEFORE_CLOSING) if task.has_access else rules.somebody_asked(case):
        raise SpurError(str(blocker))
    if observed.seen and (
        blocker := rules.blocker(
            replace(case, volumes=_close_volumes(task, fleet, resets=task.claim.spec.reset_on_delete)), rules.ON_VOLUMES
        )
    ):
        raise SpurError(str(blocker))


def for_rebuild(task: Task[ClusterClaim], previous: ClusterClaim, fleet: Fleet) -> None:
    def judge(volumes: _Volumes) -> _Permitted:
        observed = _inspected(task, task.with_status(fleet))
        asked = intent.STALE if task.claim_is_stale else intent.of_a_drop(observed.fleet.enrolled, observed.command())
        mismatch = identity.mismatch_with_claim(previous, observed)
        case = Teardown(previous, observed, asked, mismatch, is_rebuild=True, volumes=volumes)
        return _permitted(task, case, reset=True)

    with task.allowing(task.claim.spec.timeout):
        _take_down(task, judge, resets=True)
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


def _disown_pools(task: Task[ClusterClaim], observed: Observation) -> None:
    """Pulumi has dropped our pools with us. Their entries would keep the new owner from ever taking it down."""
    pools = {token: holder for token, holder in observed.record.holders.items() if holder.home == task.token}
    task.edit_record(lambda record: reduce(OwnerRecord.without_holder, pools, record))
    if left := {name for holder in pools.values() for name in holder.nodes}:
        task.warn(f"{hosts(left)} of this stack's pools will stay in it, for a pool with adopt=True to take.")


def _inspected(task: Task[ClusterClaim], fleet: Fleet) -> Observation:
    if not (task.claim.has_had_a_record or task.session.kubeconfigs):
        return task.observe(fleet)
    observed = _looked_at(task, fleet)
    if _judged_by(task.with_status(fleet)) != _judged_by(fleet):  # Spur's list is older than the tries
        raise _StaleLook
    return observed


def _looked_at(task: Task[ClusterClaim], fleet: Fleet) -> Observation:
    """Only an update goes by volumes, and so needs the Nodes. In a destroy no long or failing list hides the record."""
    return inspect(task, fleet, task.observe if task.session.command.verb == "up" else task.owners)


def _judged_by(fleet: Fleet) -> tuple[object, ...]:
    return fleet.enrolled, fleet.cluster.control_plane, fleet.cluster.phase


def _permitted(task: Task[ClusterClaim], case: Teardown, *, reset: bool) -> _Permitted:
    case = replace(case, why_over=task.session.lifetime.why_over())
    is_before_closing = case.observed.seen is not None and case.volumes is None
    verdict = (
        rules.blocker(case, rules.BEFORE_CLOSING) if is_before_closing else gate.permit_teardown(case, reset=reset)
    )
    if isinstance(verdict, Blocker):
        raise SpurError(str(verdict))
    if task.busy_answers:  # each look has a connection of its own
        raise _StaleLook
    if why := case.observed.unreachable:
        task.warn(f"goes down without a look at the owner record: {why.rstrip('.')}.")
    return _Permitted(verdict, case.observed)


def _take_down(task: Task[ClusterClaim], judge: _Judge, *, resets: bool) -> None:
    permitted = _on_a_fresh_look(judge, None)
    if permitted and permitted.permit is None:
        volumes = _close_volumes(task, permitted.observed.fleet, resets=resets, warns=True)
        permitted = _on_a_fresh_look(judge, volumes)  # closing takes long, so the look that decides comes last
    if permitted and permitted.permit:
        _wipe(task, permitted.permit, permitted.observed.fleet)


def _on_a_fresh_look(judge: _Judge, volumes: _Volumes) -> _Permitted | None:
    for _ in range(1 + wiping.MOST_STALE_PERMITS):
        with suppress(_StaleLook):
            return judge(volumes)
    raise SpurError(
        "Kubernetes is too busy to give the fresh look that taking the cluster down takes, or the members keep "
        "changing. Nothing was wiped. Run this again."
    )


def _close_volumes(task: Task[ClusterClaim], fleet: Fleet, *, resets: bool, warns: bool = False) -> _Volumes:
    """Close what can be closed, and return what is left. With `warns`, name the data that stays on the machines."""
    try:
        observed, volumes = closing.close_all(task, fleet, resets)
        if observed and warns:
            task.enforce(
                partial(consequences.warn_of_data_left, fleet.enrolled, observed, observed.workloads(Removal()))
            )
    except SpurError as error:
        task.stop_if_cancelled()
        if warns:
            task.warn(f"cannot tell whether the members hold data that a wipe does not erase: {error}")
        return Unreachable(str(error))
    return volumes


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
