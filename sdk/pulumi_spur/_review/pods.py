"""What a preview does to pinned pods, and to the replicas of services."""

from collections.abc import Iterator
from typing import Any

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.syntax.hostlist import natural
from pulumi_spur_provider.plan.syntax.labels import PREFIX, ZONE
from pulumi_spur_provider.plan.workloads.pinning_spec import Pinning
from pulumi_spur_provider.plan.workloads.placement_spec import Placement

from .model import Pod, PodChange
from .preview import Preview, Step

_PLACES: dict[str, tuple[type[Pinning | Placement], str]] = {
    "ZonePinning": (Pinning, "pods"),
    "Placement": (Placement, "assignments"),
}
_OF_A_STORE = "spur:index:PinnedStatefulSets$kubernetes:apps/v1:StatefulSet::"


def changed_pods(preview: Preview) -> tuple[Pod, ...]:
    """Return the pods that the preview changes. Those that move or restart come first."""
    steps = {step.urn: step for step in preview.of_kind(*_PLACES) if step.writes or step.op == "delete"}
    planned = {(urn, pod.name): pod for urn, step in sorted(steps.items()) for pod in _planned(step)}
    restarted = {
        step.urn: pod
        for step in preview.steps
        if (pod := _restarted(step)) and not any((urn, pod.name) in planned for urn in step.new.dependencies)
    }
    pods = [*planned.values(), *(restarted[urn] for urn in sorted(restarted, key=natural))]
    return tuple(sorted(pods, key=lambda pod: pod.change in ("added", "removed")))


def _planned(step: Step) -> Iterator[Pod]:
    """Yield the pods whose zone or node differs between the old and the new plan of a pinning or placement."""
    old, new = (_places(step, state.inputs) for state in (step.old, step.new))
    if not isinstance(old, dict) or not isinstance(new, dict):  # it is unplanned, and has warned of that
        return
    followed_before, followed = _followed(step.old.inputs), _followed(step.new.inputs)
    for name in sorted(old.keys() | new, key=natural):
        before, after = (str(places[name]) if name in places else None for places in (old, new))
        if before != after:
            followers = followed_before if after is None else followed
            is_only_planned = followers is not None and name not in followers
            yield Pod(step.component, name, before, after, _change(step, name, before, after), is_only_planned)


def _change(step: Step, name: str, before: str | None, after: str | None) -> PodChange:
    """Return what happens to a pod whose place changes from `before` to `after`."""
    if before is not None and after is not None:
        return "moved"
    if _has_pod(step.old.inputs, name) and _has_pod(step.new.inputs, name):
        return "restarted"  # pinning is switched on or off
    return "added" if before is None else "removed"


def _places(step: Step, inputs: dict[str, Any]) -> Any:
    """Return each pod's zone or node. It prefers the plan, as the property in the diff is folded when it is large."""
    kind, key = _PLACES[step.kind]
    plan = step.document(kind, inputs, keys.PLAN)
    return inputs.get(key, {}) if plan is None else getattr(plan, key)


def _followed(inputs: dict[str, Any]) -> set[str] | None:
    """Return the replicas whose pods prefer their planned node. None for a pinning, or if that was not recorded."""
    names = inputs.get(keys.FOLLOWED)
    return set(map(str, names)) if isinstance(names, list) else None


def _has_pod(inputs: dict[str, Any], name: str) -> bool:
    """Return whether a pinning with these inputs has the pod, pinned or not."""
    shard, _, node = name.partition("-")
    try:
        return int(shard) < inputs["shards"] and int(node) <= inputs.get("replicas_per_shard", 0)  # type: ignore[no-any-return]
    except (KeyError, TypeError, ValueError):
        return False


def _restarted(step: Step) -> Pod | None:
    """Return the pod that this step restarts, if it changes the template of a PinnedStatefulSets' StatefulSet."""
    if _OF_A_STORE not in step.urn or step.op not in ("update", "replace"):
        return None
    old, new = (_at(state.inputs, "spec", "template") for state in (step.old, step.new))
    if step.op == "update" and old == new and isinstance(new, dict):  # a secret one may have changed
        return None
    store, shard, node = (
        _at(step.old.inputs, "metadata", "labels", PREFIX + key) for key in ("store", "shard", "node")
    )
    if store is None:
        return None
    before = _zone(old)
    # The new template may be unknown or secret. If the zone changes, the pinning's own step says so.
    after = _zone(new) if isinstance(new, dict) else before
    return Pod(str(store), f"{shard}-{node}", before, after, "restarted")


def _zone(template: Any) -> str | None:
    zone = _at(template, "spec", "nodeSelector", ZONE)
    return str(zone) if zone else None


def _at(value: Any, *path: str) -> Any:
    """Return the value at this path of nested dicts, or None if there is none."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
