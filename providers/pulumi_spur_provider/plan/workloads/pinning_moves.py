"""Moving a pinned pod to another zone: one copy of a shard at a time, and only while another is Ready."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..model.objects import Volume
from ..model.pods import Pod
from ..syntax.diagnostics import Report, is_or_are, some
from ..syntax.labels import ZONE
from .pinning_spec import Pinning, PodIndex, pod_name
from .pinning_surroundings import Surroundings


@dataclass(frozen=True)
class Copy:
    """One pod of a shard, as it is planned and as it was found."""

    index: PodIndex
    zone: str
    origin: str | None  # the zone that it has yet to leave
    stranded: Volume | None  # its volume, if that cannot follow it
    is_new: bool  # the last update did not have it
    is_accepted: bool  # the last update already had it in this zone
    is_overridden: bool
    is_found: bool  # it has a pod or a volume
    is_ready: bool

    @property
    def name(self) -> str:
        return pod_name(self.index)

    @property
    def move(self) -> str:
        return f"{self.name} ({self.origin} to {self.zone})"


def check_moves(found: Sequence[Copy], plan: Pinning, observed: Surroundings, report: Report) -> None:
    """Call it after every other check that can refuse the plan."""
    shards = defaultdict(list)
    for copy in found:
        shards[copy.index[0]].append(copy)
    moving = [(copy, copies) for copies in shards.values() for copy in copies if copy.origin]
    crowded = {copy.index[0]: copies for copy, copies in moving if sum(bool(each.origin) for each in copies) > 1}
    for shard, copies in crowded.items():
        report.error(
            f"several copies of shard {shard} would be moving at once: {some(c.move for c in copies if c.origin)}.",
            "Change overrides for one copy of a shard, and finish that move before the next.",
            code="copies-move-together",
            input="overrides",
        )
    safe = []
    for copy, copies in moving:
        others = [each for each in copies if each is not copy and not each.is_new]
        if copy.index[0] not in crowded and _leaves_a_ready_copy(copy, others, observed, report):
            safe.append((copy, others))
    if not report.errors:  # nobody should delete a claim for an update that will not run
        for copy, others in safe:
            _advise(copy, others, plan, observed, report)


def may_have_moves(plan: Pinning, before: Pinning | None) -> bool:
    return bool(plan.spec.overrides or (before and before.spec.overrides))


def find_copies(plan: Pinning, before: Pinning | None, observed: Surroundings) -> list[Copy]:
    """Empty if no pod can be moving."""
    if not may_have_moves(plan, before):
        return []
    zones, old = plan.zones, before.zones if before else {}
    storage = plan.spec.storage or (before.spec.storage if before else None)
    volumes, running = observed.bound_volumes(storage, zones), observed.running(storage, zones)
    copies = []
    for index, zone in zones.items():
        volume, pods = volumes.get(index), running.get(index, [])
        is_overridden = pod_name(index) in plan.spec.overrides
        volume_zones = observed.zones_of(volume) if volume else ()
        is_ready = bool(pods) and all(pod.ready and not pod.terminating for pod in pods)
        # The last update may have stored the plan, and stopped before it reached the pod or its volume.
        places = [*(() if zone in volume_zones else volume_zones), *_pins(pods), old.get(index, zone)]
        origin = next((place for place in places if place != zone), None)
        goes_back = zone in volume_zones and (not is_ready or _pins(pods) == [zone])  # its move is called off
        is_settled = old.get(index) == zone and is_ready and _pins(pods) == [zone]  # only its node's label has moved
        if goes_back or is_settled or not (is_overridden or old.get(index, zone) != zone):
            origin = None
        is_tied = volume is not None and bool(volume_zones or volume.nodes) and zone not in volume_zones
        copies.append(
            Copy(
                index=index,
                zone=zone,
                origin=origin,
                stranded=volume if is_tied else None,
                is_new=bool(old) and index not in old,
                is_accepted=old.get(index) == zone,
                is_overridden=is_overridden,
                is_found=bool(pods or (volume and not observed.from_snapshot)),  # an old one has no pods' claims
                is_ready=is_ready,
            )
        )
    return copies


def _pins(pods: Sequence[Pod]) -> list[str]:
    """The zones that running pods are pinned to."""
    required = (each for pod in pods for term in pod.affinity for each in term)
    return sorted({r.values[0] for r in required if (r.key, r.operator, len(r.values)) == (ZONE, "In", 1)})


def _leaves_a_ready_copy(copy: Copy, others: Sequence[Copy], observed: Surroundings, report: Report) -> bool:
    shard = copy.index[0]
    if not others:
        report.error(
            f"pod {copy.move} is the only copy of shard {shard}, and cannot move without losing its data.",
            "Raise replicas_per_shard in an update of its own, and let the new copy sync first.",
            code="only-copy-moves",
            input="overrides",
        )
        return False
    if observed.pods is None or not any(each.is_found for each in (copy, *others)):
        why = observed.unseen if observed.pods is None else "none of its pods was found"
        report.warn(
            f"pod {copy.move} moves, and it is not known whether another copy of shard {shard} is Ready, as {why}.",
            "Keep its volume until a preview can tell. That takes Kubernetes access, and storage.claim_name.",
            code="move-not-checked",
            input="overrides",
        )
        return False
    if not any(each.is_ready for each in others):
        # Once it is down, a refusal would only hold up the repair of the others.
        add = report.warn if copy.is_accepted and not copy.is_ready else report.error
        add(
            f"pod {copy.move} cannot move now, as no other copy of shard {shard} is Ready "
            f"({some(each.name for each in others)}).",
            "Keep its volume. Wait for another copy, or put this one back in its zone.",
            code="no-ready-copy",
            input="overrides",
        )
        return False
    if copy.is_ready and (arriving := [each.name for each in others if each.is_overridden and not each.is_ready]):
        report.error(
            f"pod {copy.move} cannot move now, as {some(arriving)} {is_or_are(len(arriving))} not Ready yet in the "
            "zone that overrides gives.",
            "Finish that move first.",
            code="copies-move-together",
            input="overrides",
        )
        return False
    return True


def _advise(copy: Copy, others: Sequence[Copy], plan: Pinning, observed: Surroundings, report: Report) -> None:
    ready = [each.name for each in others if each.is_ready]
    if observed.from_snapshot:
        report.warn(
            f"pod {copy.move} moves, and a snapshot cannot show that another copy is still Ready.",
            "Keep its volume until a preview against the live site says what to do.",
            code="move-not-checked",
            input="overrides",
        )
        return
    summary = (
        f"pod {copy.move} moves. {some(ready)} {is_or_are(len(ready))} Ready, but Ready does not prove synced: ask "
        f"the store, and fail over first if {copy.name} is the primary."
    )
    if (volume := copy.stranded) is None:
        has_claims = plan.spec.storage and plan.spec.storage.claim_name
        fix = "" if has_claims else "If it has a volume, set storage.claim_name, so that it is checked."
        report.warn(summary, fix, code="copy-moves", input="overrides")
        return
    if not observed.previewing:  # an update's warnings are read at its end, when that name is the new volume's claim
        fix = "If its pod stays Pending, `pulumi preview` says why. If it is Ready, delete nothing more."
        report.warn(summary, fix, code="copy-moves", input="overrides")
        return
    namespace, _, claim = volume.claim.partition("/")
    fix = (
        f"Its volume {volume.name} cannot follow it. While claim {volume.claim} is bound to that, delete the claim, "
        f"and this copy's data with it: `kubectl delete pvc -n {namespace} {claim} --wait=false`."
    )
    if not copy.is_ready:
        fix += (
            " Its pod is not Ready, so Kubernetes will not replace it: delete that too, once the update waits for it."
        )
    report.warn(summary, fix, code="claim-to-delete", input="overrides")
