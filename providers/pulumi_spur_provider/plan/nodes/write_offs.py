"""Whether a machine is known to be dead, what is put on record of it, and what is done to its Node."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from ..model import volumes
from ..model.claims import Claim
from ..model.objects import Marks, Workloads
from ..model.observation import Observation
from ..model.owners import RecordedVolume, WriteOff
from . import closing, naming, node_objects
from .node_objects import Edit

_USE_EXCLUDE = "To give back a node that still works, take it out of write_off, and exclude it."


class Doubt(NamedTuple):
    """Why a machine is not known to be dead."""

    code: str
    cause: str  # completes "cannot write off NODE: "
    fix: str


def doubt_about(name: str, observed: Observation) -> Doubt | None:
    """Return why this member may still run pods, or None if it is down in Spur and its Lease is dead.

    Deleting the Node of a machine that lives would run a StatefulSet's pod twice.
    """
    if observed.seen is None:
        why = (observed.unreachable or "it was not read").rstrip(".")
        return Doubt("kubernetes-unreachable", f"Kubernetes cannot be read: {why}", "")
    if not observed.fleet.down(name):
        return Doubt("node-alive", "Spur can reach it", _USE_EXCLUDE)
    if advice := naming.advise_if_unidentified(name, observed):
        return Doubt("node-unidentified", "it has no Node that joined, and may run pods under another name", advice)
    node = observed.node(name)
    if node and not node.leases_were_read:
        fix = "Try again, with a kubeconfig that may list the leases in kube-node-lease."
        return Doubt("lease-unreadable", "its Lease cannot be read, so its kubelet may be running", fix)
    if node and node.kubelet == "live":
        fix = f"If it has only just died, try again in {node_objects.LEASE_SECONDS} s. {_USE_EXCLUDE}"
        return Doubt("node-alive", "its kubelet has reported lately", fix)
    return None


def to_record(name: str, going: Collection[str], observed: Observation, workloads: Workloads) -> WriteOff:
    """Return what is known of this machine's disk, with all that an earlier write-off has put on record."""
    node_name, node = observed.node_names.of(name), observed.node(name)
    earlier = observed.record.details.write_offs.get(name, WriteOff())
    found = {(each.name, each.path): each for each in earlier.volumes}
    for volume, fate in volumes.fates_in_kubernetes(name, going, observed, workloads).items():
        key = volume.name, volume.path
        if key not in found or not found[key].is_lasting:
            found[key] = RecordedVolume(
                name=volume.name,
                claim=volume.claim,
                path=volume.path,
                is_lasting=fate == "lasting",
                is_of_local_path=volume.is_of_local_path,
                may_be_shared=closing.may_be_shared(volume, node_name, observed),
            )
    closed = closing.known_closed(node, closing.pods_for(node_name, node, workloads.storage))
    closed |= closing.closed_on_record(name, observed)
    return earlier.model_copy(update={"volumes": tuple(found.values()), "closed": tuple(sorted(closed))})


def has_come_back(name: str, observed: Observation) -> bool:
    """Return whether this machine has a write-off on record, and Spur and Kubernetes both hear from it again."""
    node = observed.node(name) if name in observed.record.details.write_offs else None
    return node is not None and bool(node.reporting) and not observed.fleet.down(name)


def left_on_record(name: str, observed: Observation, workloads: Workloads) -> WriteOff:
    """Return the write-off of a machine that has come back, without the volumes that Kubernetes still keeps.

    The ordinary rules guard those, and to delete one now is to give its data up.
    """
    write_off = observed.record.details.write_offs[name]
    fates = volumes.fates_in_kubernetes(name, (), observed, workloads)
    kept = [volume for volume, fate in fates.items() if fate == "lasting" and volume.bound and not volume.terminating]
    left = [each for each in write_off.volumes if not any(each.describes(one.name, one.path) for one in kept)]
    return write_off.model_copy(update={"volumes": tuple(left), "closed": ()})


def deletions(names: Collection[str], observed: Observation) -> list[Edit]:
    """Return the edits that delete the Nodes of these dead machines. One with nothing on record is left alone."""
    return [
        Edit(observed.node_names.of(name), "delete", "delete the Node {}, which is written off")
        for name in sorted(names)
        if name in observed.record.details.write_offs and (node := observed.node(name)) and not node.terminating
    ]


def cordons(claim: Claim, observed: Observation) -> list[Edit]:
    """Return the edits that cordon the claim's dropped nodes which have come back since they were written off.

    A kubelet that registers anew makes a Node with no taint, which would take any pod.
    """
    found = []
    for name, member in sorted(claim.releasing.items()):
        node = observed.node(name) if member.was_written_off and not member.is_written_off else None
        is_ours_to_wipe = not member.taker and observed.record.owners.get(name) == observed.token
        if node and is_ours_to_wipe and not (node.cordoned or node.terminating):
            marks = (node.marks or Marks()).model_copy(update={"came_back": True})
            why = "cordon {}, which was written off and has come back"
            found.append(Edit(observed.node_names.of(name), "edit", why, replace(node, cordoned=True, marks=marks)))
    return found
