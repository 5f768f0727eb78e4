"""Taking a cluster down, if it is ours: in a destroy, an update that deletes it, or a rebuild.

The rules are asked twice. First to see whether the members' volumes may be closed, and after that for the permit.
"""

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
from .inspection import observe_with_any_kubeconfig
from .task import Task

_RUNNING = ("active", "activating", "deactivating")  # Spur wipes only a node on which it has k0s to stop

_Volumes = LastVolumes | Unreachable | None  # what is left after closing, or why that is unknown. None before closing
_ReadCase = Callable[[_Volumes], Teardown | None]  # reads afresh. None if there is nothing of ours to take down


class _StaleObservation(Exception):
    """The cluster may have changed while we waited for Kubernetes, so it must be read again."""


@dataclass(frozen=True)
class _Approval:
    """The answer of the rules when they have found no blocker."""

    permit: gate.TeardownPermit | None  # None while the volumes have yet to be closed
    observed: Observation


def delete(task: Task[ClusterClaim], receipt: Receipt | None) -> None:
    """Take the cluster down as Pulumi deletes its resource, unless another resource of the program has it now.

    Without a receipt this cleans up after an update that failed, so the cluster may never have been ours.
    """
    if successor := intent.successor(task.session.program):
        if why := intent.why_not_forgotten(task.claim, successor):
            raise SpurError(why)
        return
    _take_down(task, partial(_read_case_of_deletion, task, receipt), resets=task.claim.spec.reset_on_delete)


def for_rebuild(task: Task[ClusterClaim], previous: ClusterClaim, fleet: Fleet) -> None:
    """Take down and reset the cluster that `previous` describes, so that the task's claim can start a new one."""

    def read_case(volumes: _Volumes) -> Teardown:
        observed = _observe_for_teardown(task, task.with_status(fleet))
        asked = intent.STALE if task.claim_is_stale else intent.of_a_drop(observed.fleet.enrolled, observed.command())
        mismatch = identity.mismatch_with_claim(previous, observed)
        return Teardown(previous, observed, asked, mismatch, is_rebuild=True, volumes=volumes)

    with task.allowing(task.claim.spec.timeout):
        _take_down(task, read_case, resets=True)
    task.disconnect()


def check_ahead(task: Task[ClusterClaim], *, is_owned: bool) -> None:
    """Refuse a teardown before Pulumi drops the pools from the state. The teardown itself asks the rules again.

    The task's claim says only whether there is access, so its inputs come from the record.
    `is_owned` is false for a reference, and where it is not known.
    """
    fleet = task.controller.fleet(only=())
    if not fleet.cluster.running or fleet.enrolled <= task.session.command.allowed_wipes:
        return
    observed = _observe_record(task, fleet) if task.has_access else task.observe(fleet)
    is_ours = observed.record.cluster == task.token if observed.seen else is_owned
    if not is_ours:
        return
    if holder := observed.record.holders.get(task.token):
        observed = replace(observed, stack=holder.stack)
    if isinstance(spec := observed.record.spec_of(task.token), ClusterSpec):
        task.claim = task.claim.model_copy(update={"spec": spec})
    case = Teardown(task.claim, observed, intent.of_a_deletion(task.claim, fleet.enrolled, observed.command()))
    _raise_if_blocked(rules.blocker(case, rules.BEFORE_CLOSING) if task.has_access else rules.somebody_asked(case))
    if observed.seen:
        volumes = _close_volumes(task, fleet, resets=task.claim.spec.reset_on_delete)
        _raise_if_blocked(rules.blocker(replace(case, volumes=volumes), rules.ON_VOLUMES))


def wait_until_gone(task: Task[ClusterClaim]) -> None:
    """Wait until k0s has stopped on every member of a cluster that is down. Raise if somebody starts another."""
    for status in task.poll_status():
        if status.running:
            where = hosts(status.members) or "the whole fleet"
            raise SpurError(f"somebody else has just started a cluster on {where}.")
        if not status.components:
            return
        task.progress(f"waiting for {hosts(status.components)} to stop")
    raise SpurError(f"{hosts_are(status.components)} still stopping after {task.claim.spec.timeout} s. Run this again.")


def _read_case_of_deletion(task: Task[ClusterClaim], receipt: Receipt | None, volumes: _Volumes) -> Teardown | None:
    """Read the facts that the rules of a deletion need. Return None if the cluster is down, or is not ours."""
    fleet = task.controller.fleet(only=())
    if not fleet.cluster.running:
        if fleet.cluster.components.keys() & task.claim.members.keys():
            wait_until_gone(task)
        return None
    if receipt and receipt.awaits_kubeconfig:  # that update never saw the cluster, so its receipt proves nothing
        receipt = None
    claim = _claim_of_running_cluster(task.claim, receipt, fleet)
    observed = _observe_for_teardown(task, fleet)
    if owner := _new_owner(receipt, observed):
        task.note(f"the cluster belongs to {observed.record.holders.get(owner, 'another')}, and stays up.")
        _disown_pools(task, observed)
        return None
    mismatch = _find_mismatch(claim, receipt, observed)
    adoption_never_finished = claim.origin == "adopted" and observed.record.cluster != task.token
    if receipt is None and (mismatch or adoption_never_finished):
        task.warn("the running cluster is not one that this stack started, and stays up.")
        return None
    asked = intent.of_a_deletion(task.claim, fleet.enrolled, observed.command())
    return Teardown(claim, observed, asked, mismatch, volumes=volumes)


def _claim_of_running_cluster(claim: ClusterClaim, receipt: Receipt | None, fleet: Fleet) -> ClusterClaim:
    """Return `claim`, or the claim before it if its rebuild never got as far as taking the old cluster down."""
    if receipt is None and claim.rebuild:
        previous = claim.rebuild.previous
        if set(fleet.cluster.control_plane) == set(previous.control_plane):
            return previous
    return claim


def _new_owner(receipt: Receipt | None, observed: Observation) -> str | None:
    """Return the token of another claim that the owner record gives our cluster to, as after an adoption.

    The record of some other Kubernetes cluster than the one in our receipt does not count.
    """
    if observed.record.cluster == observed.token:
        return None
    if receipt and observed.seen and receipt.identity not in (None, observed.seen.identity):
        return None
    return observed.record.cluster


def _find_mismatch(claim: ClusterClaim, receipt: Receipt | None, observed: Observation) -> str | None:
    """Return why the running cluster is not the one in the state. One that the record gives to us always is."""
    if observed.unreachable:  # its members are not compared, as SPUR_ALLOW_WIPE must then name them all
        return identity.mismatch_with_claim(claim, observed)
    if observed.record.cluster == observed.token:
        return None
    return identity.cluster_mismatch(claim, receipt, observed)


def _disown_pools(task: Task[ClusterClaim], observed: Observation) -> None:
    """Take this stack's pools out of the record of a cluster that has a new owner. Their nodes stay in it.

    Pulumi has dropped the pools along with us. Their entries would keep the new owner from ever taking it down.
    """
    pools = {token: holder for token, holder in observed.record.holders.items() if holder.home == task.token}
    task.edit_record(lambda record: reduce(OwnerRecord.without_holder, pools, record))
    if left := {name for holder in pools.values() for name in holder.nodes}:
        task.warn(f"{hosts(left)} of this stack's pools will stay in it, for a pool with adopt=True to take.")


def _observe_for_teardown(task: Task[ClusterClaim], fleet: Fleet) -> Observation:
    """Return a fresh observation, with the owner record if the cluster may have one.

    Reading that can take several tries. Raise `_StaleObservation` if Spur's members have changed in that time.
    """
    if not (task.claim.has_had_a_record or task.session.kubeconfigs):
        return task.observe(fleet)
    observed = _observe_record(task, fleet)
    if _members_and_phase(task.with_status(fleet)) != _members_and_phase(fleet):
        raise _StaleObservation
    return observed


def _observe_record(task: Task[ClusterClaim], fleet: Fleet) -> Observation:
    """Read the owner record with any kubeconfig that this run has. In an `up`, read the Nodes too.

    Only an `up` is stopped by local volumes, which takes the Nodes. In a destroy, a list of Nodes that is long or
    fails must not keep the record from being read.
    """
    observe = task.observe if task.session.command.verb == "up" else task.observe_owners
    return observe_with_any_kubeconfig(task, fleet, observe)


def _members_and_phase(fleet: Fleet) -> tuple[object, ...]:
    return fleet.enrolled, fleet.cluster.control_plane, fleet.cluster.phase


def _take_down(task: Task[ClusterClaim], read_case: _ReadCase, *, resets: bool) -> None:
    """Ask the rules, close the members' volumes, ask the rules again, and wipe. Raise if a rule blocks."""
    approval = _ask_on_fresh_facts(task, read_case, None, resets=resets)
    if approval and approval.permit is None:
        volumes = _close_volumes(task, approval.observed.fleet, resets=resets, warns=True)
        approval = _ask_on_fresh_facts(task, read_case, volumes, resets=resets)  # closing takes long, so this is last
    if approval and approval.permit:
        _wipe(task, approval.permit, approval.observed.fleet)


def _ask_on_fresh_facts(
    task: Task[ClusterClaim], read_case: _ReadCase, volumes: _Volumes, *, resets: bool
) -> _Approval | None:
    """Read the facts and ask the rules, again if the facts went stale. Return None if nothing of ours is running."""
    for _ in range(1 + wiping.MOST_STALE_PERMITS):
        with suppress(_StaleObservation):
            case = read_case(volumes)
            return _ask_the_rules(task, case, resets=resets) if case else None
    raise SpurError(
        "Kubernetes is too busy to give the fresh look that taking the cluster down takes, or the members keep "
        "changing. Nothing was wiped. Run this again."
    )


def _ask_the_rules(task: Task[ClusterClaim], case: Teardown, *, resets: bool) -> _Approval:
    """Raise the first blocker of this teardown, or else approve it. There is no permit until volumes are closed.

    Raise `_StaleObservation` if we had to wait for a busy API server while the facts were read.
    """
    case = replace(case, why_over=task.session.lifetime.why_over())
    is_before_closing = case.observed.seen is not None and case.volumes is None
    verdict = (
        rules.blocker(case, rules.BEFORE_CLOSING) if is_before_closing else gate.permit_teardown(case, reset=resets)
    )
    if isinstance(verdict, Blocker):
        raise SpurError(verdict.with_code)
    if task.busy_answers:  # each observation has a new connection, so the count starts at 0
        raise _StaleObservation
    if why := case.observed.unreachable:
        task.warn(f"goes down without a look at the owner record: {why.rstrip('.')}.")
    return _Approval(verdict, case.observed)


def _raise_if_blocked(blocker: Blocker | None) -> None:
    if blocker:
        raise SpurError(blocker.with_code)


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
    """Have Spur take the cluster down, warn of the members that it does not reset, and wait until all have stopped."""
    task.progress("taking the cluster down")
    task.stop_if_cancelled()
    wiping.take_down(task.controller, permit)
    with suppress(SpurError):  # it matters only if etcd survives, and the API server is about to stop
        task.edit_record(lambda _: OwnerRecord())
    task.disconnect()
    if permit.reset and task.claim.has_had_a_record:
        task.note("the history of its loans goes with it, as that is kept in the cluster.")
    components = fleet.cluster.components
    stopped = {name for name in fleet.enrolled if name not in components or components[name].state not in _RUNNING}
    if permit.reset and stopped:
        task.warn(f"not wiped, as k0s was not running or the node was down: {hosts(stopped)}. Run `k0s reset` there.")
    if not permit.reset:
        task.warn(f"without a reset, containers run on beside batch jobs until a reboot: {hosts(fleet.enrolled)}.")
    wait_until_gone(task)
