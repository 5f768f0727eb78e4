"""The plan of a ZonePinning: a zone for each pod, and the reasons why one could never start there."""

import json
from collections.abc import Collection, Sequence

from ..model.objects import StorageClass
from ..syntax.diagnostics import Report, count, either, quote, some
from ..syntax.values import MAX_PINNED_PODS
from . import pinning_constraints
from .pinning_moves import check_moves, find_copies
from .pinning_spec import Pinning, PodIndex, Storage, pod_name
from .pinning_surroundings import Surroundings, pvcs

_MOST_NAMED = 40


def plan_pinning(plan: Pinning, before: Pinning | None, observed: Surroundings, report: Report) -> None:
    """Check a pinning, and report each reason why a pod could not start in its zone, or may not move there."""
    spec = plan.spec
    if (pods := spec.shards * (spec.replicas_per_shard + 1)) > MAX_PINNED_PODS:
        report.error(
            f"would have {pods:,} pods, and the limit is {MAX_PINNED_PODS:,}.",
            "Lower shards or replicas_per_shard.",
            code="too-many-pods",
            input="shards",
        )
        return
    if not _check_overrides(plan, report) or spec.zones is None:
        return
    if before and (moved := _moved_by_zones(plan, before)):
        _refuse_zone_change(plan, before, moved, observed, report)
        return
    pinning_constraints.check(plan, before, observed, report)
    if spec.storage and not _check_storage(plan, spec.storage, observed, report):
        return
    copies = find_copies(plan, before, observed)
    _check_volumes(plan, {copy.index for copy in copies if copy.origin}, observed, report)
    check_moves(copies, plan, observed, report)
    _warn_of_shared_zones(plan, report)


def _warn_of_shared_zones(plan: Pinning, report: Report) -> None:
    """Warn of shards that have every copy in one zone, and of primaries that share a zone."""
    spec = plan.spec
    if losses := [
        f"losing zone {zone} loses every copy of shard {some(map(str, shards))}"
        for zone, shards in plan.zone_loss.items()
        if shards
    ]:
        report.warn(
            f"{'; '.join(losses)}.", "Add replicas or zones.", code="shard-in-one-zone", input="replicas_per_shard"
        )
    primaries = {zone for (_, node), zone in plan.zones.items() if node == 0}
    if spec.shards > len(primaries):
        report.warn(
            f"{count(spec.shards, 'shard')} over {count(len(primaries), 'zone')}: some primaries share a zone.",
            code="primaries-share-zone",
            input="overrides" if spec.overrides else "zones",
        )


def _check_overrides(plan: Pinning, report: Report) -> bool:
    """Refuse overrides without zones, or for pods that do not exist. Return whether they are valid."""
    spec = plan.spec
    if spec.overrides and spec.zones is None:
        report.error(
            "overrides is set, and zones=None switches pinning off.",
            "Set zones, or leave overrides out.",
            code="overrides-without-zones",
            input="overrides",
        )
        return False
    pods = plan.pods
    if unknown := [pod for pod in spec.overrides if pod not in pods]:
        report.error(
            f"overrides names {some(unknown)}, and there is no such pod: the shards are 0 to {spec.shards - 1}, and "
            f"their nodes 0 to {spec.replicas_per_shard}.",
            "Leave that out, or correct it.",
            code="unknown-pod",
            input="overrides",
        )
    return not unknown


def _moved_by_zones(plan: Pinning, before: Pinning) -> list[PodIndex]:
    """Return the pods that an edit of `zones` gives another zone, other than those that `overrides` names."""
    if before.spec.zones == plan.spec.zones:
        return []
    new = plan.zones
    moving = [pod for pod, zone in before.zones.items() if new.get(pod, zone) != zone]
    return [pod for pod in moving if pod_name(pod) not in plan.spec.overrides]


def _refuse_zone_change(
    plan: Pinning, before: Pinning, moving: Sequence[PodIndex], observed: Surroundings, report: Report
) -> None:
    """Refuse an edit of `zones`. Name the pods that it would move, their volumes, and a safe first step."""
    old, new = before.zones, plan.zones
    moves = some((f"{pod_name(pod)} ({old[pod]} to {new[pod]})" for pod in moving), _MOST_NAMED)
    claims = _existing_claims(before.spec.storage or plan.spec.storage, moving, observed)
    stranded = some((f"{claim} (in {old[pod]})" for claim, pod in claims.items()), _MOST_NAMED)
    summary = f"zones cannot change from {list(before.spec.zones or ())} to {list(plan.spec.zones or ())}."
    summary += f" These pods would move: {moves}."
    if claims:
        summary += f" These volumes would be stranded: {stranded}."
    last_of_each_shard = {pod[0]: pod for pod in moving}.values()
    step = {pod_name(pod): new[pod] for pod in list(last_of_each_shard)[:_MOST_NAMED]}
    fix = (
        "Restore zones. Then move one copy of each shard at a time with overrides, beginning with "
        f"{json.dumps(step)}. Edit zones last, when that moves no pod."
    )
    report.error(summary, fix, code="zones-changed", input="zones")


def _existing_claims(storage: Storage | None, pods: Sequence[PodIndex], observed: Surroundings) -> dict[str, PodIndex]:
    """Return these pods by their bound PersistentVolumeClaims. If volumes could not be read, all count as bound."""
    claims = pvcs(storage, pods)
    if observed.volumes is None:
        return claims
    bound = {volume.claim for volume in observed.volumes if volume.bound}
    return {claim: pod for claim, pod in claims.items() if claim in bound}


def _check_storage(plan: Pinning, storage: Storage, observed: Surroundings, report: Report) -> bool:
    """Check the input `storage` and its StorageClass. Return False if several pods would share one claim."""
    zones = plan.zones
    if storage.claim_name and len(pvcs(storage, zones)) < len(zones):
        report.error(
            "storage.claim_name gives several pods one claim.",
            "Put {shard} and {node} in it.",
            code="volume-claim-shared",
            input="storage.claim_name",
        )
        return False
    if observed.volumes is None or observed.storage_classes is None:
        report.warn(f"volumes could not be checked, as {observed.unseen}.", code="volumes-not-checked")
        return True
    if not storage.claim_name:
        report.warn(
            "volumes could not be checked, as storage has no claim_name.",
            "Set it.",
            code="volumes-not-checked",
            input="storage.claim_name",
        )
    _check_storage_class(storage, observed.storage_classes, report)
    return True


def _check_volumes(plan: Pinning, moving: Collection[PodIndex], observed: Surroundings, report: Report) -> None:
    """Refuse to pin a pod to another zone than that of its volume, unless the pod is `moving`."""
    staying = {pod: zone for pod, zone in plan.zones.items() if pod not in moving}
    misplaced, zoneless = [], []
    for pod, volume in observed.bound_volumes(plan.spec.storage, staying).items():
        zones = observed.zones_of(volume)
        if zones and staying[pod] not in zones:
            misplaced.append(
                f"pod {pod_name(pod)} is pinned to zone {staying[pod]}, and its claim {volume.claim} is bound to "
                f"volume {volume.name} in zone {either(zones)}"
            )
        elif volume.nodes and not zones:
            zoneless.append(f"claim {volume.claim} is local to {some(volume.nodes)}")
    if misplaced:
        report.error(
            f"{'; '.join(misplaced)}.",
            "Order zones to match the volumes, or name the pod in overrides: with its volume's zone to keep it there, "
            "or with another to move it.",
            code="volume-in-wrong-zone",
            input="zones",
        )
    if zoneless:
        report.warn(
            f"{'; '.join(zoneless)}. No zone is known there, so a pinned pod may not be able to use its volume.",
            code="volume-zone-unknown",
        )


def _check_storage_class(storage: Storage, classes: Sequence[StorageClass], report: Report) -> None:
    """Refuse a StorageClass that binds a volume before its pod is scheduled. Warn if there is none yet."""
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
