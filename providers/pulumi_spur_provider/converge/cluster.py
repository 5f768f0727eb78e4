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
from ..plan.syntax.diagnostics import hosts
from ..spur.abilities import AskedAbilities
from . import joining, members, teardown, write_offs
from .task import Task, refuse_if_superseded

_NEW_API_SECONDS = 120  # for a given kubeconfig, which after a rebuild may name a machine that serves no API
_NO_API = (
    "Spur's kubeconfig has the address of a control plane, to which this machine needs a route: else pass kubeconfig= "
    "with one that it can reach. Spur also calls k0s active when its etcd has failed: see "
    "`journalctl -u k0scontroller` on {}."
)


def apply(task: Task[ClusterClaim], receipt: Receipt | None) -> Receipt:
    """Rebuild or start the cluster if the claim says so, record it as ours, and enrol its members.

    `receipt` is what the last update that succeeded has seen through. Return the new one.
    """
    claim = task.claim
    fleet = task.fleet()
    if claim.rebuild and control_plane.awaits_rebuild(claim, replace(fleet, abilities=AskedAbilities(task.controller))):
        teardown.for_rebuild(task, claim.rebuild.previous, fleet)
        fleet = task.fleet()
    started, unhealthy_at_start = not fleet.cluster.running, joining.unhealthy(fleet)
    if started:
        _start(task)
    was_applied = receipt is not None and receipt.covers(claim)  # an earlier update has seen this very cluster run
    is_new = not was_applied and claim.origin == "started"
    if is_new:
        _confirm_start(task, fleet, started_here=started)
        joining.wait_for_quorum(task, claim.control_plane)
        fleet = task.with_status(fleet)
    observed = _reach_kubernetes(task, fleet, is_new=is_new, waits=not was_applied)
    if observed is None:
        # Failing here would keep the last cluster's receipt, and a destroy would take this one for another's.
        # The kubeconfig's own resource stops the update instead.
        return Receipt(incarnation=claim.incarnation, adoptions=claim.adoptions, awaits_kubeconfig=True)
    _put_on_record(task, observed, receipt, started=started)
    adopted = fleet.cluster.components if claim.origin == "adopted" and not was_applied else ()
    observed = replace(observed, node_names=claim.node_names)
    return members.enrol_and_tidy(task, observed, receipt, adopted, unhealthy_at_start)


def _reach_kubernetes(task: Task[ClusterClaim], fleet: Fleet, *, is_new: bool, waits: bool) -> Observation | None:
    """Connect to Kubernetes and return an observation. With `waits`, an outage is waited out.

    Warn and return None if the cluster is new and the program's kubeconfig does not work for it yet.
    """
    kubeconfig_may_be_old = is_new and bool(task.kubeconfig)
    try:
        with task.allowing(min(task.time_left(), _NEW_API_SECONDS)) if kubeconfig_may_be_old else nullcontext():
            return _observe_if_possible(task, fleet, waits=waits)
    except KubernetesError as error:
        if kubeconfig_may_be_old:
            task.warn(f"is started, and waits for a kubeconfig that works: {error}.")
            return None
        if error.is_outage and not task.kubeconfig:
            raise SpurError(f"{error}. {_NO_API.format(task.claim.control_plane[0])}") from None
        raise


def _put_on_record(task: Task[ClusterClaim], observed: Observation, receipt: Receipt | None, *, started: bool) -> None:
    """Check that this is our cluster, and write our entry in its owner record. `started` if this run started it."""
    if started:
        _refuse_another_site(task, observed)
        task.edit_record(lambda record: _without_leftovers(task, record))
    elif why := identity.cluster_mismatch(task.claim, receipt, observed):
        raise SpurError(why)
    task.edit_record(lambda record: _record_with_cluster(task, observed.with_record(record), started=started))
    task.record_node_names()


def _start(task: Task[ClusterClaim]) -> None:
    """Have Spur start the cluster on the claim's first members, once any earlier cluster has stopped."""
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


def _confirm_start(task: Task[ClusterClaim], fleet: Fleet, *, started_here: bool) -> None:
    """Wait until Spur gives out the first roles, and raise if the cluster is not the one that we asked for.

    Until then another admin's Up overwrites ours. `started_here` is false if an earlier run sent our Up.
    """
    for status in task.poll_status():
        if not status.running:
            raise SpurError("the cluster was taken down while it started. Run the update again.")
        # After a crash the record may be what shows that the cluster is ours, and that comes later.
        observed = Observation(replace(fleet, cluster=status), task.token)
        why = (
            identity.cluster_mismatch(task.claim, None, observed)
            if started_here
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
    """Refuse a kubeconfig that leads to another site's cluster, just after we have started ours.

    A record that we find then is normally left over. It is another site's if it has live nodes that this Spur lacks.
    """
    if observed.seen is None or observed.record.cluster in (None, task.token):
        return
    live = {name for name in observed.record.owners if (node := observed.node(name)) and node.kubelet == "live"}
    if foreign := live - task.controller.fleet(only=live).nodes.keys():
        raise SpurError(f"the kubeconfig leads to another site's cluster, which runs on {hosts(foreign)}. Correct it.")


def _observe_if_possible(task: Task[ClusterClaim], fleet: Fleet, *, waits: bool) -> Observation:
    """Connect and return an observation. If Kubernetes fails and no member changes, warn and go on without it.

    With `waits`, an outage is waited out until the deadline, and a failure is always raised.
    """
    claim = task.claim
    if claim.kubernetes:
        try:
            return task.connect_and_observe(fleet, task.pauses_until_timeout() if waits else ())
        except SpurError as error:
            task.disconnect()
            wipes = claim.effects.wipe & claim.releasing.keys()
            changes_members = claim.takes or wipes or joining.absent(claim, fleet)
            if waits or changes_members:
                raise
            task.warn(f"Node objects and the owner record are left as they are: {error}")
    return task.observe(fleet)


def _without_leftovers(task: Task[ClusterClaim], record: OwnerRecord) -> OwnerRecord:
    """Return the record of a cluster that we have just started, without the entries of an earlier cluster.

    etcd outlives a teardown without a reset, and the record with it. An entry with enrolled nodes that are not ours is
    kept, as another stack may just have joined.
    """
    if record.cluster == task.token or not record.holders:
        return record
    others = task.controller.fleet(only=()).enrolled - task.claim.owned
    # With no earlier cluster on record, another stack's entry is new, and its nodes are about to be enrolled.
    stale = []
    for token, holder in record.holders.items():
        may_be_old = record.cluster or holder.home
        if may_be_old and not holder.nodes & others:
            stale.append(token)
    return reduce(OwnerRecord.without_holder, stale, record)


def _record_with_cluster(task: Task[ClusterClaim], observed: Observation, *, started: bool) -> OwnerRecord:
    """Return the owner record with this claim as the cluster's owner.

    Raise if a later update has run. Unless this run `started` the cluster, also raise if the cluster or a node has
    another owner by now, or if a limit would be broken.
    """
    claim, record, token, enrolled = task.claim, observed.record, observed.token, observed.fleet.enrolled
    holder = members.record_entry(claim, observed)
    refuse_if_superseded(observed)
    if not started and (why := identity.mismatch_with_claim(claim, observed)):
        raise SpurError(why)
    if record.cluster != token:
        record = record.without_holder(record.cluster)
    if not started:
        if conflicts := record.conflicts(token, holder, claim.takes, claim.anchor):
            raise SpurError(f"{members.describe_conflicts(conflicts)} Run the update again, for a new plan.")
        if why := members.describe_broken_limits(task, observed):
            raise SpurError(f"{why} Nothing was changed.")
    abandoned = {name: policy for name, policy in record.details.abandoned.items() if name in enrolled}
    record = write_offs.without_old_loans(record, observed)
    record = record.with_details(abandoned=abandoned, limits=claim.limits.as_recorded())
    record = record.with_holder(token, holder, claim.details(observed.update)).dated(
        token, observed.record, lambda: observed.now
    )
    return record.edited(cluster=token, zone_label=claim.spec.zone_label)
