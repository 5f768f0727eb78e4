"""The rules on the data that a node holds."""

from collections.abc import Iterable, Sequence

from ..model.objects import Volume
from ..model.observation import Unmanaged
from ..model.storage import Attachment
from ..nodes import attachments, closing_manifests
from ..nodes.closing import OpenVolumes
from ..ownership.intent import or_allow_wipe
from ..syntax.diagnostics import hosts, some
from .case import Blocker, Case

OPEN = "volumes-open"

_MORE_TIME = 'raise removal={"drain_timeout": ...}'
_WAIVER = 'set removal={"allow_volume_loss": True}'


def volumes_can_be_seen(case: Case) -> Blocker | None:
    """Refuse if Kubernetes cannot be read, as the node may then hold a volume.

    `allow_volume_loss` waives this for a cluster with no Kubernetes access, but not during an outage.
    """
    observed = case.observed
    if observed.unreachable:
        return Blocker(
            "kubernetes-unreachable", "refuse", f"Kubernetes cannot be read: {observed.unreachable.rstrip('.')}"
        )
    if isinstance(observed.kubernetes, Unmanaged) and not case.policy.allow_volume_loss:
        cause = "without Kubernetes access, there is no telling whether it holds a local volume"
        return Blocker("volumes-unknown", "refuse", cause, f"Give the cluster a kubeconfig, or {_WAIVER}.")
    return None


def holds_no_volume(case: Case) -> Blocker | None:
    """Refuse if the node holds a volume whose data somebody would lose. `allow_volume_loss` waives this.

    A machine that comes back from a write-off takes anybody's pods until it is cordoned. There, only a person waives.
    """
    needs_a_person = case.observed.is_unattended and case.name in case.observed.record.details.write_offs
    if case.policy.allow_volume_loss and not needs_a_person:
        return None
    if not (volumes := [volume for volume, fate in case.volumes.items() if fate == "lasting"]):
        return None
    cause = f"it holds the data of {some(map(str, volumes))}, which pods would lose"
    if case.policy.allow_volume_loss:
        return Blocker("local-volume", "refuse", f"it was written off, and {cause}", "To lose it, run `pulumi up`.")
    if all(volume.is_only_on_record for volume in volumes):
        cause = f"it may still hold the data of {some(map(str, volumes))}, which was deleted while it was dead"
        fix = or_allow_wipe(f"Copy what you need from the machine, and {_WAIVER}", [case.name])
        return Blocker("local-volume", "refuse", cause, fix)
    return Blocker("local-volume", "refuse", cause, f"Move the data and delete the volume, or {_WAIVER}.")


def attachments_can_be_seen(case: Case) -> Blocker | None:
    """Refuse if the cluster has CSI volumes and attachments may not be listed. SPUR_ALLOW_WIPE waives this."""
    has_csi_volumes = any(volume.is_csi for volume in case.workloads.volumes)
    if not has_csi_volumes or case.workloads.storage.attachments is not None or case.is_named_by_a_person:
        return None
    cause = "the kubeconfig may not list volumeattachments, so there is no telling whether a volume is attached there"
    return Blocker("attachments-unknown", "refuse", cause, or_allow_wipe("Grant it that right", [case.name]))


def no_staying_pod_has_a_volume_attached(case: Case) -> Blocker | None:
    """Block if a pod that no drain evicts, such as a DaemonSet's, keeps a volume attached to the node."""
    if not (users := attachments.with_their_pods([case.node], case.workloads)):
        return None
    staying = [pod for pod in case.workloads.pods_on(case.node) if pod.stays_in_a_drain and not pod.terminating]
    for pod in staying:
        if attached := [attachment for attachment, pods in users.items() if pod in pods]:
            cause = f"pod {pod} stays in a drain, and keeps {some(map(_name_volume_of, attached), 3)} attached"
            fix = f"Keep {pod.workload or 'that pod'} off this node."
            return Blocker("volume-attached", "wait", cause, fix, waits_for=f"pod {pod} to go")
    return None


def volumes_are_detached(case: Case) -> Blocker | None:
    """Hold the reset back while a volume is attached to the node. An update asks this only after the drain.

    A reset cuts off a volume that is still mounted, and can erase the data on it.
    """
    if case.attempt and case.drain_is_to_come:
        return None
    users = attachments.with_their_pods([case.node], case.workloads)
    attached = list(users)
    if case.attempt is None:  # a preview expects the drain to free those that pods use
        attached = [each for each in attached if not users[each]]
    if not attached:
        return None
    volumes = some(map(_name_volume_of, attached), 3)
    held = [_name_finalizers(f"VolumeAttachment {each.name}", each.finalizers) for each in attached if each.terminating]
    cause = _with_details(f"{volumes} is still attached to it", held)
    fix = f"Have its CSI driver detach it, or {_MORE_TIME}."
    return Blocker("volume-attached", "pause", cause, fix, waits_for=f"{volumes} to be detached")


def released_volumes_are_erased(case: Case) -> Blocker | None:
    """Hold the reset back until the provisioner has erased the node's released volumes.

    After the drain, ephemeral volumes count too. Once the Node is gone, the provisioner would delete such a volume and
    leave its data.
    """
    awaited = ("released",) if case.drain_is_to_come else ("released", "ephemeral")
    if not (unerased := [volume for volume, fate in case.volumes.items() if fate in awaited]):
        return None
    volumes = some((f"volume {volume.name} (of claim {volume.claim})" for volume in unerased), 3)
    cause = _with_details(f"{volumes} is not erased yet", [_name_finalizers_of(volume, case) for volume in unerased])
    fix = f"Repair its provisioner, erase and delete the volume yourself, or {_MORE_TIME}."
    return Blocker("volume-not-erased", "pause", cause, fix, waits_for=f"{volumes} to be erased")


def provisioner_has_finished(case: Case) -> Blocker | None:
    """Hold the reset back while a helper pod of the provisioner is making or erasing a volume on the node.

    Those pods have no owner. Spur's drain would fail on one or, with `force`, delete it in the middle of its work.
    """
    helpers = [pod for pod in case.workloads.pods_on(case.node) if pod.is_volume_helper and not pod.has_stopped]
    if not helpers:
        return None
    pods = some((f"pod {pod}" for pod in helpers), 3)
    cause = f"the provisioner's {pods} is still making or erasing a volume there"
    return Blocker("volume-not-erased", "pause", cause, f"Let it finish, or {_MORE_TIME}.", f"{pods} to finish")


def volumes_are_closed(case: Case) -> Blocker | None:
    """Block while the node holds a volume that batch users could read after the wipe.

    SPUR_ALLOW_WIPE lets a node go open only if it cannot be closed, or if that has been tried in vain.
    """
    found = case.open_volumes
    if found is None or holds_no_volume(case):  # while that rule blocks, nothing should be closed
        return None
    has_been_tried = case.attempt is not None and case.attempt.closing_timed_out
    stays_open = has_been_tried or not found.can_be_closed
    if stays_open and case.is_named_by_a_person:
        return None
    if found.can_be_closed and _is_closed_later(found, case):
        return None
    return open_to_batch([found], "it holds")


def _is_closed_later(found: OpenVolumes, case: Case) -> bool:
    """Return whether these volumes are expected to be closed at a later step, and so block nothing yet."""
    update_will_try = case.attempt is None and not found.trouble
    would_lock_pods_out = bool(found.own) and case.drain_is_to_come  # so they are closed after the drain
    return update_will_try or would_lock_pods_out


def open_to_batch(found: Sequence[OpenVolumes], subject: str) -> Blocker:
    """Return the blocker for these open volumes: a pause if our pod can close them all, and otherwise a refusal.

    `subject` begins its cause, as in "it holds".
    """
    names = [each.name for each in found]
    data = some(f"{volume.path} on {each.name} ({volume})" for each in found for volume in each.volumes)
    cause = f"{subject} data that batch users could read, in {data}"
    if not all(each.can_be_closed for each in found):
        why, fix = _why_it_cannot_be_closed(found, names)
        return Blocker(OPEN, "refuse", f"{cause}. {why}", fix)
    cause = _with_details(f"{cause}. Our pod has not closed the directory yet", [each.trouble for each in found])
    fix = or_allow_wipe(f"See that a pod with the image {found[0].provisioner.image} can run there", names)
    return Blocker(OPEN, "pause", cause, fix, waits_for="its volumes to be closed to batch users")


def _why_it_cannot_be_closed(found: Sequence[OpenVolumes], names: Sequence[str]) -> tuple[str, str]:
    """Return the first reason why no pod of ours can close these volumes, and what to do about it."""
    if unsafe := [path for each in found for path in each.unsafe]:
        why = f"We never close {some(unsafe)}, as the system or other machines may use that"
        return why, or_allow_wipe("Erase or move the data, and delete the volume", names)
    if dead := [each.name for each in found if not each.has_kubelet]:
        why = f"No pod can close that, as no working kubelet of {hosts(dead)} is known"
        return why, or_allow_wipe("Bring it back up", names)
    why = f"The kubeconfig may not start the pod that closes that, in {found[0].provisioner.namespace}"
    fix = or_allow_wipe("Have an admin give the manifest below to `kubectl apply -f -`", names)
    return why, f"{fix} The manifest: {closing_manifests.for_an_admin(found)}"


def _name_volume_of(attachment: Attachment) -> str:
    return f"volume {attachment.volume}" if attachment.volume else f"the volume of VolumeAttachment {attachment.name}"


def _name_finalizers_of(volume: Volume, case: Case) -> str:
    """Return in words the finalizers that keep this deleted volume or its deleted claim, or "" if none do."""
    if volume.terminating and not volume.bound:
        return _name_finalizers(f"volume {volume.name}", volume.finalizers)
    claim = (case.workloads.storage.claims or {}).get(volume.claim) if volume.bound else None
    return _name_finalizers(f"claim {volume.claim}", claim.finalizers) if claim and claim.terminating else ""


def _name_finalizers(what: str, finalizers: Sequence[str]) -> str:
    return f"the finalizer {some(finalizers, 3)} holds {what}" if finalizers else ""


def _with_details(cause: str, details: Iterable[str]) -> str:
    """Return the cause, followed in brackets by up to three of the details that are not empty."""
    known = some(filter(None, details), 3, "; ")
    return f"{cause} ({known})" if known else cause
