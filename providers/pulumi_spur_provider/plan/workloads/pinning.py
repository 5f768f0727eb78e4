"""The plan of a ZonePinning: a zone for each pod, and the reasons why one could never start there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..model.objects import StorageClass, Volume
from ..scheduling.hosting import Host
from ..syntax.diagnostics import Report, either, quote, some
from ..syntax.values import MAX_PINNED_PODS
from . import pinning_constraints
from .pinning_spec import Pinning, PodIndex, Storage, pod_name, pvc_name


@dataclass(frozen=True)
class Surroundings:
    """What was read of the cluster. A field is None if it could not be read, and `unseen` then says why."""

    hosts: Mapping[str, Host] | None = None
    volumes: Sequence[Volume] | None = None
    storage_classes: Sequence[StorageClass] | None = None
    unseen: str = "there is no Kubernetes access"


def plan_pinning(plan: Pinning, before: Pinning | None, observed: Surroundings, report: Report) -> None:
    spec = plan.spec
    if (pods := spec.shards * (spec.replicas_per_shard + 1)) > MAX_PINNED_PODS:
        report.error(
            f"would have {pods:,} pods, and the limit is {MAX_PINNED_PODS:,}.",
            "Lower shards or replicas_per_shard.",
            code="too-many-pods",
            input="shards",
        )
        return
    if spec.zones is None:
        return
    if before and before.spec.zones not in (None, spec.zones):
        _refuse_zone_change(plan, before, observed, report)
        return
    pinning_constraints.check(plan, before, observed.hosts, observed.unseen, report)
    if spec.storage:
        _check_storage(plan, spec.storage, observed, report)
    if losses := [
        f"losing zone {zone} loses every copy of shard {some(map(str, shards))}"
        for zone, shards in plan.zone_loss.items()
        if shards
    ]:
        report.warn(
            f"{'; '.join(losses)}.", "Add replicas or zones.", code="shard-in-one-zone", input="replicas_per_shard"
        )
    if spec.shards > len(spec.zones):
        report.warn(
            f"{spec.shards} shards over {len(spec.zones)} zones: some primaries share a zone.",
            code="primaries-share-zone",
            input="zones",
        )


def _refuse_zone_change(plan: Pinning, before: Pinning, observed: Surroundings, report: Report) -> None:
    old, new = before.zones, plan.zones
    moving = [pod for pod in old if new.get(pod, old[pod]) != old[pod]]
    moves = some((f"{pod_name(pod)} ({old[pod]} to {new[pod]})" for pod in moving), 40)
    storage = before.spec.storage or plan.spec.storage
    pvcs = _pvcs(storage, moving) if storage else {}
    if observed.volumes is not None:
        existing = {volume.claim for volume in observed.volumes if volume.bound}
        pvcs = {claim: pod for claim, pod in pvcs.items() if claim in existing}
    stranded = some((f"{claim} (in {old[pod]})" for claim, pod in pvcs.items()), 40)
    summary = f"zones cannot change from {list(before.spec.zones or ())} to {list(plan.spec.zones or ())}."
    summary += f" These pods would move: {moves}." if moving else " No pod would move today, but later ones would."
    if pvcs:
        summary += f" These volumes would be stranded: {stranded}."
    fix = "Put zones back. To move the store, set zones=None for one update, and then move it shard by shard."
    report.error(summary, fix, code="zones-changed", input="zones")


def _pvcs(storage: Storage, pods: Sequence[PodIndex]) -> dict[str, PodIndex]:
    """The pods by their PersistentVolumeClaims, as `namespace/name`."""
    template = storage.claim_name
    return {f"{storage.namespace}/{pvc_name(template, *pod)}": pod for pod in pods} if template else {}


def _check_storage(plan: Pinning, storage: Storage, observed: Surroundings, report: Report) -> None:
    zones = plan.zones
    pvcs = _pvcs(storage, list(zones))
    if storage.claim_name and len(pvcs) < len(zones):
        report.error(
            "storage.claim_name gives several pods one claim.",
            "Put {shard} and {node} in it.",
            code="volume-claim-shared",
            input="storage.claim_name",
        )
        return
    if observed.volumes is None or observed.storage_classes is None:
        report.warn(f"volumes could not be checked, as {observed.unseen}.", code="volumes-not-checked")
        return
    if not storage.claim_name:
        report.warn(
            "volumes could not be checked, as storage has no claim_name.",
            "Set it.",
            code="volumes-not-checked",
            input="storage.claim_name",
        )
    _check_volumes({pvc: (pod, zones[pod]) for pvc, pod in pvcs.items()}, observed, report)
    _check_storage_class(storage, observed.storage_classes, report)


def _check_volumes(pinned: Mapping[str, tuple[PodIndex, str]], observed: Surroundings, report: Report) -> None:
    """`pinned` has the pod and the zone of each PersistentVolumeClaim."""
    zone_of = {host.node: host.zone for host in (observed.hosts or {}).values()}
    misplaced, zoneless = [], []
    for volume in observed.volumes or ():
        if not volume.bound or volume.claim not in pinned:
            continue
        pod, pod_zone = pinned[volume.claim]
        zones = volume.zones or tuple(sorted({zone for node in volume.nodes if (zone := zone_of.get(node))}))
        if zones and pod_zone not in zones:
            misplaced.append(
                f"pod {pod_name(pod)} is pinned to zone {pod_zone}, and its claim {volume.claim} is bound to volume "
                f"{volume.name} in {some(zones)}"
            )
        elif volume.nodes and not zones:
            zoneless.append(f"claim {volume.claim} is local to {some(volume.nodes)}")
    if misplaced:
        report.error(
            f"{'; '.join(misplaced)}.",
            "Order zones to match the volumes, or move the shard.",
            code="volume-in-wrong-zone",
            input="zones",
        )
    if zoneless:
        report.warn(
            f"{'; '.join(zoneless)}. No zone is known there, so a pinned pod may not be able to use its volume.",
            code="volume-zone-unknown",
        )


def _check_storage_class(storage: Storage, classes: Sequence[StorageClass], report: Report) -> None:
    chosen = [c for c in classes if (c.name == storage.storage_class if storage.storage_class else c.default)]
    if not chosen:
        wanted = f"StorageClass {quote(storage.storage_class)}" if storage.storage_class else "default StorageClass"
        report.warn(
            f"the binding of volumes could not be checked, as there is no {wanted} yet.",
            code="storage-class-not-found",
            input="storage.storage_class",
        )
    if immediate := [quote(storage_class.name) for storage_class in chosen if not storage_class.waits_for_pod]:
        report.error(
            f"StorageClass {either(immediate)} has Immediate binding, so a volume gets its zone before its pod does.",
            "Use one with volumeBindingMode: WaitForFirstConsumer.",
            code="immediate-volume-binding",
            input="storage.storage_class",
        )
