"""Applying a cluster's claim."""

from contextlib import nullcontext
from dataclasses import replace
from functools import reduce

from ..errors import ControllerError, KubernetesError, SpurError
from ..plan.membership import control_plane
from ..plan.model.claims import ClusterClaim, Receipt
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation
from ..plan.model.owners import OwnerRecord
from ..plan.ownership import identity
from ..plan.syntax.diagnostics import hosts, hosts_are, some
from ..spur.abilities import AskedAbilities
from . import joining, members, teardown
from .task import Task

_NEW_API_SECONDS = 120  # for a given kubeconfig, which after a rebuild may name a machine that serves no API
_NO_API = (
    "Spur's kubeconfig has the address of a control plane, to which this machine needs a route: else pass kubeconfig= "
    "with one that it can reach. Spur also calls k0s active when its etcd has failed: see "
    "`journalctl -u k0scontroller` on {}."
)


def apply(task: Task[ClusterClaim], receipt: Receipt | None) -> Receipt:
    claim = task.claim
    fleet = task.fleet()
    if claim.rebuild and control_plane.awaits_rebuild(claim, replace(fleet, abilities=AskedAbilities(task.controller))):
        teardown.for_rebuild(task, claim.rebuild.previous, fleet)
        fleet = task.fleet()
    started, unhealthy_at_start = not fleet.cluster.running, joining.unhealthy(fleet)
    if started:
        _start(task)
    seen = receipt is not None and receipt.covers(claim)
    if not seen and claim.origin == "started":
        _read_back(task, fleet, certain=started)
        joining.wait_for_quorum(task, claim.control_plane)
        fleet = task.with_status(fleet)

    is_new = not seen and claim.origin == "started"
    try:
        with task.allowing(min(task.time_left(), _NEW_API_SECONDS)) if is_new and task.kubeconfig else nullcontext():
            observed = _connected(task, fleet, patient=not seen)
    except KubernetesError as error:
        if is_new and task.kubeconfig:
            # Failing here would keep the last cluster's receipt, and a destroy would take this one for another's.
            # The kubeconfig's own resource stops the update instead.
            task.warn(f"is started, and waits for a kubeconfig that works: {error}.")
            return Receipt(incarnation=claim.incarnation, adoptions=claim.adoptions, awaits_kubeconfig=True)
        if error.is_outage and not task.kubeconfig:
            raise SpurError(f"{error}. {_NO_API.format(claim.control_plane[0])}") from None
        raise
    if started:
        _refuse_another_site(task, observed)
        task.edit_record(lambda record: _without_leftovers(task, record))
    elif why := identity.cluster_mismatch(claim, receipt, observed):
        raise SpurError(why)
    task.edit_record(lambda record: _entered(task, observed.with_record(record), started=started))
    task.record_node_names()
    observed = replace(observed, node_names=claim.node_names)
    adopted = fleet.cluster.components if claim.origin == "adopted" and not seen else ()
    return members.reconcile(task, observed, receipt, adopted, unhealthy_at_start)


def _start(task: Task[ClusterClaim]) -> None:
    claim = task.claim
    if not claim.effects.start:
        raise SpurError("the cluster was taken down after it was planned. Run the update again to start it.")
    teardown.wait_until_gone(task)
    task.stop_if_cancelled()
    task.progress(f"starting on {hosts(claim.founders)}")
    try:
        task.controller.up(claim.founders, claim.control_plane)
    except ControllerError as error:
        if error.is_refusal or not task.controller.status().running:  # else only the reply was lost
            raise


def _read_back(task: Task[ClusterClaim], fleet: Fleet, *, certain: bool) -> None:
    """Until the first roles are given out, another admin's Up overwrites ours."""
    for status in task.polls():
        if not status.running:
            raise SpurError("the cluster was taken down while it started. Run the update again.")
        # After a crash the record may be what shows that the cluster is ours, and that comes later.
        observed = Observation(replace(fleet, cluster=status), task.token)
        why = (
            identity.cluster_mismatch(task.claim, None, observed)
            if certain
            else identity.mismatch_with_claim(task.claim, observed)
        )
        if why:
            raise SpurError(why)
        if status.components:
            return
        task.progress("waiting for Spur to give out roles, which it does every 30 s")
    raise SpurError(
        f"Spur gave {hosts(task.claim.founders)} no roles in {task.claim.spec.timeout} s. "
        "Check that enabled = true under [cluster] in spur.conf."
    )


def _refuse_another_site(task: Task[ClusterClaim], observed: Observation) -> None:
    """A record that we find on starting is a leftover, unless its nodes are running and unknown to this Spur."""
    if observed.seen is None or observed.record.cluster in (None, task.token):
        return
    live = {name for name in observed.record.owners if (node := observed.node(name)) and node.kubelet == "live"}
    if foreign := live - task.controller.fleet(only=live).nodes.keys():
        raise SpurError(f"the kubeconfig leads to another site's cluster, which runs on {hosts(foreign)}. Correct it.")


def _connected(task: Task[ClusterClaim], fleet: Fleet, *, patient: bool) -> Observation:
    claim = task.claim
    if claim.kubernetes:
        try:
            return task.connect_and_look(fleet, task.pauses_until_timeout() if patient else ())
        except SpurError as error:
            task.disconnect()
            if patient or claim.takes or (claim.effects.wipe & claim.releasing.keys()) or joining.absent(claim, fleet):
                raise
            task.warn(f"Node objects and the owner record are left as they are: {error}")
    return task.observe(fleet)


def _without_leftovers(task: Task[ClusterClaim], record: OwnerRecord) -> OwnerRecord:
    """etcd outlives a teardown without a reset, and the record with it. But another stack may just have joined."""
    if record.cluster == task.token or not record.holders:
        return record
    others = task.controller.fleet(only=()).enrolled - task.claim.owned
    # With no earlier cluster on record, another stack's entry is new, and its nodes are about to be enrolled.
    stale = [key for key, held in record.holders.items() if (record.cluster or held.home) and not held.nodes & others]
    return reduce(OwnerRecord.without_holder, stale, record)


def _entered(task: Task[ClusterClaim], observed: Observation, *, started: bool) -> OwnerRecord:
    claim, record, token, enrolled = task.claim, observed.record, observed.token, observed.fleet.enrolled
    holder = members.entry(claim, observed)
    members.refuse_if_superseded(observed)
    if not started and (why := identity.mismatch_with_claim(claim, observed)):
        raise SpurError(why)
    if record.cluster != token:
        record = record.without_holder(record.cluster)
    if not started and (conflicts := record.conflicts(token, holder, claim.takes, claim.anchor)):
        rivals = some(sorted({str(rival) for rival in conflicts.values()}))
        raise SpurError(f"{hosts_are(conflicts)} now in {rivals}. Run the update again, for a new plan.")
    if not started and (why := members.breaches(task, observed)):
        raise SpurError(f"{why} Nothing was changed.")
    abandoned = {name: policy for name, policy in record.details.abandoned.items() if name in enrolled}
    record = record.with_details(abandoned=abandoned, limits=claim.limits.as_recorded())
    record = record.with_holder(token, holder, claim.details(observed.update)).dated(
        token, observed.record, lambda: observed.now
    )
    return record.edited(cluster=token, zone_label=claim.spec.zone_label, leaving=record.leaving & enrolled)
