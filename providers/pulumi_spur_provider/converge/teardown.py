"""Taking a cluster down, if it is ours."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce

from ..errors import KubernetesError, NoControlPlaneError, SpurError
from ..kubernetes.kubeconfig import Kubeconfig
from ..plan.model.claims import ClusterClaim, Receipt
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation, Unreachable
from ..plan.model.owners import OwnerRecord
from ..plan.nodes import gate, removal
from ..plan.ownership import identity, intent
from ..plan.specs.specs import Removal
from ..plan.syntax.diagnostics import Report, hosts, hosts_are
from . import wiping
from .task import Task

_RUNNING = ("active", "activating", "deactivating")  # Spur wipes only a node on which it has k0s to stop


class _StalePermit(Exception):
    """A busy API server made us wait, between the look and the wipe."""


def delete(task: Task[ClusterClaim], receipt: Receipt | None) -> None:
    """Without a receipt, this cleans up after an update that failed: the cluster may never have been ours."""
    if heir := intent.successor(task.session.program):
        if why := intent.why_not_forgotten(task.claim, heir):
            raise SpurError(why)
        return
    _with_a_fresh_look(partial(_delete, task, receipt))


def _with_a_fresh_look(judge_and_take_down: Callable[[bool], None]) -> None:
    """It is told whether its look is the first."""
    for look in range(1 + wiping.MOST_STALE_PERMITS):
        with suppress(_StalePermit):
            return judge_and_take_down(look == 0)
    raise SpurError("Kubernetes is too busy to give the fresh look that taking the cluster down takes.")


def _delete(task: Task[ClusterClaim], receipt: Receipt | None, is_first_look: bool) -> None:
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
    site, may_be_alive = _inspected(task, fleet)
    recorded = site.record.cluster == task.token
    same_kubernetes = receipt is None or site.seen is None or receipt.identity in (None, site.seen.identity)
    if site.record.cluster and not recorded and same_kubernetes:
        task.note(f"the cluster belongs to {site.record.holders.get(site.record.cluster, 'another')}, and stays up.")
        _disown_pools(task, site)
        return
    if site.unreachable and (may_be_alive or fleet.enrolled <= task.session.allowed_wipes):
        mismatch = identity.mismatch_with_claim(claim, site)  # its members are for SPUR_ALLOW_WIPE to explain
    else:
        mismatch = None if recorded else identity.cluster_mismatch(claim, receipt, site)
    if receipt is None and mismatch and site.unreachable and not identity.mismatch_with_claim(claim, site):
        # Another stack's pool would explain the other members. To forget the cluster now would orphan it.
        raise SpurError(gate.without_account(f"cannot tell whether it started this cluster: {site.unreachable}", site))
    if receipt is None and (mismatch or (claim.origin == "adopted" and not recorded)):
        task.warn("the running cluster is not one that this stack started, and stays up.")
        return
    permit = _permit(task, claim, site, may_be_alive=may_be_alive, wanted=None, mismatch=mismatch, rebuilding=False)
    _take_down(task, permit, site, warn_of_data=is_first_look)


def for_rebuild(task: Task[ClusterClaim], previous: ClusterClaim, fleet: Fleet) -> None:
    def judge_and_take_down(is_first_look: bool) -> None:
        site, may_be_alive = _inspected(task, fleet if is_first_look else task.with_status(fleet))
        wanted, mismatch = intent.STALE if task.claim_is_stale else None, identity.mismatch_with_claim(previous, site)
        permit = _permit(
            task, previous, site, may_be_alive=may_be_alive, wanted=wanted, mismatch=mismatch, rebuilding=True
        )
        _take_down(task, permit, site, warn_of_data=is_first_look)

    with task.allowing(task.claim.spec.timeout):
        _with_a_fresh_look(judge_and_take_down)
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


def _inspected(task: Task[ClusterClaim], fleet: Fleet) -> tuple[Observation, bool]:
    """The site, and whether a Kubernetes that we could not read may be alive: it may then be another's cluster."""
    if not task.claim.kubernetes:
        return task.site(fleet), False
    try:
        return task.connect_with_retries(fleet), False
    except SpurError as error:
        failure = error
    for kubeconfig in _renewed_kubeconfigs(task):
        task.kubeconfig = kubeconfig
        with suppress(SpurError):
            task.connect()
            return task.site(fleet), False
    task.disconnect()
    # An outage of the controller or of spurauthd says nothing of Kubernetes, which was never asked.
    is_dead = isinstance(failure, KubernetesError | NoControlPlaneError) and failure.is_outage
    return replace(task.site(fleet), kubernetes=Unreachable(str(failure))), not is_dead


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


def _permit(
    task: Task[ClusterClaim],
    running: ClusterClaim,
    site: Observation,
    *,
    may_be_alive: bool,
    wanted: str | None,
    mismatch: str | None,
    rebuilding: bool,
) -> gate.TeardownPermit:
    session = task.session
    reset = rebuilding or task.claim.spec.reset_on_delete
    witnessed = next((witness.record for witness in session.witnesses if witness.record), None)
    record = site.record if site.seen else None if may_be_alive else witnessed
    in_state = frozenset(running.members).union(*(witness.nodes for witness in session.witnesses))
    # In a rebuild, its pools' plans have looked.
    through_pools = running.has_pools and not rebuilding
    unread = site.unreachable or ("its pools could not read the owner record" if through_pools else None)
    accounted_for = session.allowed_wipes if may_be_alive else session.allowed_wipes | in_state
    verdict = gate.permit_teardown(
        gate.TeardownEvidence(site, reset, wanted, mismatch, session.lifetime.why_over(), record, accounted_for, unread)
    )
    if isinstance(verdict, gate.Denial):
        raise SpurError(verdict.text)
    if site.unreachable:
        task.warn(f"going by the control planes alone, without checking the owner record: {site.unreachable}.")
    if record is None and (others := site.fleet.enrolled - in_state):
        task.warn(f"takes {hosts(others)} down with it, and cannot see whose they are.")
    return verdict


def _take_down(task: Task[ClusterClaim], permit: gate.TeardownPermit, site: Observation, *, warn_of_data: bool) -> None:
    fleet = site.fleet

    def data_left(report: Report) -> None:
        removal.warn_of_data_left(fleet.enrolled, site, site.workloads(Removal()), report)

    task.progress("taking the cluster down")
    if warn_of_data:
        with suppress(SpurError):
            task.enforce(data_left)
    if task.busy_answers:  # each look has a connection of its own
        raise _StalePermit
    task.stop_if_cancelled()  # the permit is some calls old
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
