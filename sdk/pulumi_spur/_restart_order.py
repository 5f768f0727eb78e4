"""In what order the copies of one shard may be applied, going by their StatefulSets."""

from collections.abc import Mapping
from typing import Any, Literal

State = Literal["missing", "rolling", "down", "ready"]


def state_of(stateful_set: Mapping[str, Any] | None) -> State:
    """Return a StatefulSet's state. It is `rolling` if it was changed, and has not been Ready since."""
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
    """Return a shard's copies, by node number, in groups. A group starts once the one before it is Ready."""
    if not {"ready", "rolling"} & set(states.values()):
        return [sorted(states)]  # no copy is serving, and each may need the others to become Ready
    first = sorted(node for node, state in states.items() if state in ("missing", "rolling"))
    # A copy may be down only because a peer is rolling. So it waits, and does not get a change that may be broken.
    # Of the rest, those that are down go before those that are Ready, and node 0, the primary, goes last of its kind.
    rest = sorted(states.keys() - first, key=lambda node: (states[node] == "ready", -node))
    return ([first] if first else []) + [[node] for node in rest]
