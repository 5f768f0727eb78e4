"""Which volumes are tied to a machine, and what a drain does to each."""

from collections.abc import Collection
from typing import Literal

from .objects import Volume, Workloads
from .observation import Observation
from .owners import RecordedVolume
from .pods import Pod

Fate = Literal["lasting", "ephemeral", "left", "released"]
"""What becomes of a volume's data.

- lasting: it is somebody's to keep.
- ephemeral: it is erased once the drain has taken its pod away.
- left: it is free, or is ephemeral and its pod outlasts a drain. Nobody will miss it, and nobody will erase it.
- released: its claim is gone or going, and its provisioner has yet to erase it.
"""


def local_volumes(name: str, going: Collection[str], observed: Observation, workloads: Workloads) -> list[Volume]:
    """Return the tied volumes whose data somebody would lose with this machine."""
    return [volume for volume, fate in fates(name, going, observed, workloads).items() if fate == "lasting"]


def fates(name: str, going: Collection[str], observed: Observation, workloads: Workloads) -> dict[Volume, Fate]:
    """Return what becomes of each volume that is tied to this machine, if it and the nodes `going` are drained.

    A volume that was somebody's when the machine was written off stays so, whatever was deleted to let its pod start
    elsewhere. SPUR_ALLOW_WIPE gives it up, as there is nothing left to delete.
    """
    found = fates_in_kubernetes(name, going, observed, workloads)
    for recorded, volume in _on_record(name, observed):
        live = next((each for each in found if recorded.describes(each.name, each.path)), None)
        is_kept = recorded.is_lasting and name not in observed.command().allowed_wipes
        if live is None:
            found[volume] = "lasting" if is_kept else "left"
        elif is_kept and found[live] != "lasting":
            del found[live]
            found[volume] = "lasting"
    return found


def fates_in_kubernetes(
    name: str, going: Collection[str], observed: Observation, workloads: Workloads
) -> dict[Volume, Fate]:
    """Return `fates` by what Kubernetes has now, without the volumes that a write-off has put on record."""
    node = observed.node_names.of(name)
    return {volume: _fate(volume, node, workloads) for volume in _tied_in_kubernetes(name, going, observed, workloads)}


def tied_volumes(name: str, going: Collection[str], observed: Observation, workloads: Workloads) -> list[Volume]:
    """Return the volumes whose data is on this machine, or that no Node can reach once those `going` have gone."""
    live = _tied_in_kubernetes(name, going, observed, workloads)
    return live + [
        volume
        for recorded, volume in _on_record(name, observed)
        if not any(recorded.describes(each.name, each.path) for each in live)
    ]


def _on_record(name: str, observed: Observation) -> list[tuple[RecordedVolume, Volume]]:
    """Return each volume that this machine's write-off has put on record, also in the form that the rules go by."""
    write_off, found = observed.record.details.write_offs.get(name), []
    for each in write_off.volumes if write_off else ():
        volume = Volume(
            each.name,
            each.claim,
            bound=False,
            nodes=() if each.may_be_shared else (observed.node_names.of(name),),
            path=each.path,
            is_of_local_path=each.is_of_local_path,
            is_only_on_record=True,
        )
        found.append((each, volume))
    return found


def _tied_in_kubernetes(name: str, going: Collection[str], observed: Observation, workloads: Workloads) -> list[Volume]:
    own_name = observed.node_names.of(name)
    nodes = observed.seen.nodes if observed.seen else {}
    gone = {own_name, *map(observed.node_names.of, going)}
    mounted = {claim for pod in workloads.pods_on(own_name) for claim in pod.claims}

    def is_reachable_afterwards(volume: Volume) -> bool:
        return any(other not in gone and volume.is_reachable_from(other, node) for other, node in nodes.items())

    def is_tied(volume: Volume) -> bool:
        if own_name in volume.nodes or name.lower() in volume.nodes:  # a CSI driver may know it by Spur's name
            return True
        if not volume.affinity:
            return volume.path is not None and volume.claim in mounted
        if own_name not in nodes or not volume.is_reachable_from(own_name, nodes[own_name]):
            return False
        if volume.path is not None:
            return True
        return not volume.is_zonal and not is_reachable_afterwards(volume)

    return list(filter(is_tied, workloads.volumes))


def finished_owners(name: str, observed: Observation, workloads: Workloads) -> list[Pod]:
    """Return the finished pods that still own an ephemeral volume there. It is erased only once they are deleted."""
    node = observed.node_names.of(name)
    ephemeral = [volume for volume, fate in fates(name, (), observed, workloads).items() if fate == "ephemeral"]
    found = []
    for volume in ephemeral:
        claim = (workloads.storage.claims or {}).get(volume.claim)
        if claim and claim.pod and all(pod.uid != claim.pod_uid for pod in workloads.pods_on(node)):
            found.append(Pod(volume.claim.partition("/")[0], claim.pod, node, uid=claim.pod_uid))
    return found


def _fate(volume: Volume, node: str, workloads: Workloads) -> Fate:
    """Return what draining this Node does to the data of a volume that is tied to it. See `Fate`."""
    if not volume.claim:
        return "left"
    if not volume.is_erased_on_release:
        return "lasting"
    if not volume.bound:
        return "released"
    pods = workloads.pods_on(node)
    if owner := next((pod for pod in pods if volume.claim in pod.ephemeral_claims), None):
        return "left" if owner.stays_in_a_drain or owner.has_stopped else "ephemeral"
    may_be_in_use = len(volume.nodes) != 1 or any(volume.claim in pod.claims for pod in pods)
    if may_be_in_use or not volume.claim_uid:
        return "lasting"
    return _fate_by_claim(volume, workloads)


def _fate_by_claim(volume: Volume, workloads: Workloads) -> Fate:
    """Return the fate of a bound volume that no pod uses, which depends on its PersistentVolumeClaim."""
    claims = workloads.storage.claims
    if claims is None:  # we may not list them
        return "lasting"
    claim = claims.get(volume.claim)
    if claim is None or claim.uid != volume.claim_uid or claim.terminating:
        return "released"
    return "ephemeral" if claim.pod else "lasting"
