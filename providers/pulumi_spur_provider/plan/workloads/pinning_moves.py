"""Moving a pinned pod to another zone: one copy of a shard at a time, and only while another is Ready."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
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
    origin: str | None  # the zone that it has yet to leave. None if it is not moving
    stranded: Volume | None  # its volume, if that cannot follow it
    is_new: bool  # the last update did not have it
    is_accepted: bool  # the last update already had it in this zone
    is_overridden: bool  # `overrides` names it
    is_found: bool  # it has a pod or a volume
    is_ready: bool

    @property
    def shard(self) -> int:
        return self.index[0]

    @property
    def name(self) -> str:
        return pod_name(self.index)

    @property
    def move(self) -> str:
        """The pod and its move for a message, such as `0-1 (b to d)`."""
        return f"{self.name} ({self.origin} to {self.zone})"


def check_moves(found: Sequence[Copy], plan: Pinning, observed: Surroundings, report: Report) -> None:
    """Refuse moves that could lose a shard's data, and say how to carry out the others.

    Call it after every other check that can refuse the plan: its advice includes deleting a claim, which nobody should
    do for an update that will not run.
    """
    shards = defaultdict(list)
    for copy in found:
        shards[copy.shard].append(copy)
    single_moves = []
    for copies in shards.values():
        moving = [copy for copy in copies if copy.origin]
        if len(moving) > 1:
            _refuse_moving_together(moving, report)
        elif moving:
            single_moves.append((moving[0], _existing_peers(moving[0], copies)))
    safe = [(copy, others) for copy, others in single_moves if _check_ready_copy(copy, others, observed, report)]
    if not report.errors:
        for copy, others in safe:
            _advise(copy, others, plan, observed, report)


def _existing_peers(copy: Copy, copies: Sequence[Copy]) -> list[Copy]:
    """Return the shard's other copies, without those that this update adds."""
    return [each for each in copies if each is not copy and not each.is_new]


def _refuse_moving_together(moving: Sequence[Copy], report: Report) -> None:
    report.error(
        f"several copies of shard {moving[0].shard} would be moving at once: {some(copy.move for copy in moving)}.",
        "Change overrides for one copy of a shard, and finish that move before the next.",
        code="copies-move-together",
        input="overrides",
    )


def may_have_moves(plan: Pinning, before: Pinning | None) -> bool:
    """Return whether any pod can be moving. Only `overrides`, of this update or the last, can move one."""
    return bool(plan.spec.overrides or (before and before.spec.overrides))


def find_copies(plan: Pinning, before: Pinning | None, observed: Surroundings) -> list[Copy]:
    """Return each pod of the pinning with what Kubernetes shows of it. Return nothing if no pod can be moving."""
    if not may_have_moves(plan, before):
        return []
    zones, old = plan.zones, before.zones if before else {}
    storage = plan.spec.storage or (before.spec.storage if before else None)
    volumes, running = observed.bound_volumes(storage, zones), observed.running(storage, zones)
    return [
        _copy(
            index,
            zone,
            old,
            pod_name(index) in plan.spec.overrides,
            volumes.get(index),
            running.get(index, []),
            observed,
        )
        for index, zone in zones.items()
    ]


def _copy(
    index: PodIndex,
    zone: str,
    old_zones: Mapping[PodIndex, str],
    is_overridden: bool,
    volume: Volume | None,
    pods: Sequence[Pod],
    observed: Surroundings,
) -> Copy:
    """Describe one copy that is planned in `zone`, from the last plan, its volume and its running pods."""
    volume_zones = observed.zones_of(volume) if volume else ()
    is_tied_elsewhere = volume is not None and bool(volume_zones or volume.nodes) and zone not in volume_zones
    may_be_moving = is_overridden or old_zones.get(index, zone) != zone
    return Copy(
        index=index,
        zone=zone,
        origin=_origin(zone, old_zones.get(index), volume_zones, pods) if may_be_moving else None,
        stranded=volume if is_tied_elsewhere else None,
        is_new=bool(old_zones) and index not in old_zones,
        is_accepted=old_zones.get(index) == zone,
        is_overridden=is_overridden,
        # An old snapshot does not say which claims a pod has, so there a volume without a pod proves nothing.
        is_found=bool(pods or (volume and not observed.from_snapshot)),
        is_ready=_are_ready(pods),
    )


def _origin(zone: str, old_zone: str | None, volume_zones: Sequence[str], pods: Sequence[Pod]) -> str | None:
    """Return the zone that a copy has yet to leave for `zone`, or None if it is not moving.

    The last update may have stored its plan, and stopped before it reached the pod or its volume. So the zones of those
    count as well as `old_zone`, which is the last plan's.
    """
    pins, is_ready = _pinned_zones(pods), _are_ready(pods)
    is_pinned_here = pins == [zone]
    if zone in volume_zones and (is_pinned_here or not is_ready):
        return None  # its data is here already, as after a move that was called off
    if old_zone == zone and is_ready and is_pinned_here:
        return None  # it runs as planned, and only its node's zone label has changed
    places = [*(() if zone in volume_zones else volume_zones), *pins, old_zone]
    return next((place for place in places if place not in (zone, None)), None)


def _are_ready(pods: Sequence[Pod]) -> bool:
    return bool(pods) and all(pod.ready and not pod.terminating for pod in pods)


def _pinned_zones(pods: Sequence[Pod]) -> list[str]:
    """Return the zones that these running pods are pinned to."""
    required = (each for pod in pods for term in pod.affinity for each in term)
    return sorted({r.values[0] for r in required if (r.key, r.operator, len(r.values)) == (ZONE, "In", 1)})


def _check_ready_copy(copy: Copy, others: Sequence[Copy], observed: Surroundings, report: Report) -> bool:
    """Return whether the shard is known to keep a Ready copy while this one moves. If not, report why."""
    shard = copy.shard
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
        # If the move is under way and this copy is down already, a refusal would only hold up the others' repair.
        add = report.warn if copy.is_accepted and not copy.is_ready else report.error
        add(
            f"pod {copy.move} cannot move now, as no other copy of shard {shard} is Ready "
            f"({some(each.name for each in others)}).",
            "Keep its volume. Wait for another copy, or put this one back in its zone.",
            code="no-ready-copy",
            input="overrides",
        )
        return False
    return _check_no_peer_is_arriving(copy, others, report)


def _check_no_peer_is_arriving(copy: Copy, others: Sequence[Copy], report: Report) -> bool:
    """Refuse to move a Ready copy while another is still starting in a zone from `overrides`. Return False if so."""
    arriving = [each.name for each in others if each.is_overridden and not each.is_ready]
    if copy.is_ready and arriving:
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
    """Warn that a copy moves, and say what the user must do about its volume."""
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
        f"pod {copy.move} moves. {some(ready)} {is_or_are(len(ready))} Ready, but may not have all the data yet: "
        f"check that with the store, and fail over first if {copy.name} is the primary."
    )
    if (volume := copy.stranded) is None:
        has_claims = plan.spec.storage and plan.spec.storage.claim_name
        fix = "" if has_claims else "If it has a volume, set storage.claim_name, so that it is checked."
        report.warn(summary, fix, code="copy-moves", input="overrides")
        return
    if not observed.previewing:  # these are read when the update ends, and by then the claim is that of the new volume
        fix = "If its pod stays Pending, `pulumi preview` says why. If it is Ready, delete nothing more."
        report.warn(summary, fix, code="copy-moves", input="overrides")
        return
    namespace, _, claim = volume.claim.partition("/")
    fix = (
        f"Its volume {volume.name} cannot follow it. If claim {volume.claim} is still bound to that volume, delete "
        f"the claim, which erases this copy's data: `kubectl delete pvc -n {namespace} {claim} --wait=false`."
    )
    if not copy.is_ready:
        fix += (
            " Its pod is not Ready, so Kubernetes will not replace it: delete that too, once the update waits for it."
        )
    report.warn(summary, fix, code="claim-to-delete", input="overrides")
