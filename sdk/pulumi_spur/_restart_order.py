"""In what order the copies of one shard may be applied, going by their StatefulSets."""

from collections.abc import Mapping
from typing import Any, Literal

State = Literal["missing", "rolling", "down", "ready"]


def state_of(stateful_set: Mapping[str, Any] | None) -> State:
    """One that is `rolling` was changed, and has not been Ready since."""
    if stateful_set is None:
        return "missing"
    generation, status = stateful_set["metadata"].get("generation", 1), stateful_set.get("status") or {}
    is_current = (
        status.get("observedGeneration", 0) >= generation
        and status.get("currentRevision") == status.get("updateRevision")
        and status.get("updatedReplicas", 0) >= status.get("replicas", 0)
    )
    if generation > 1 and not is_current:
        return "rolling"
    return "ready" if status.get("readyReplicas") else "down"


def turns(states: Mapping[int, State]) -> list[list[int]]:
    """The copies, by node number, in groups. A group starts together, once the one before it is Ready."""
    if not {"ready", "rolling"} & set(states.values()):
        return [sorted(states)]  # nothing is up to be kept up, and each may need the others to become Ready
    first = sorted(node for node, state in states.items() if state in ("missing", "rolling"))
    # One that is down may be so only for want of a peer that is rolling, and must not get the same change untried.
    rest = sorted(states.keys() - first, key=lambda node: (states[node] == "ready", -node))
    return ([first] if first else []) + [[node] for node in rest]
