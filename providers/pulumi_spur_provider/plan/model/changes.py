"""The steps of a plan. The diff and the review show them, and converge carries them out, or drops or delays one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal

from ..specs.inputs import Names
from .stored import Part

# Who holds a node, in words.
BATCH = "batch"
CONTROL_PLANE = "control plane"
CLUSTER = "cluster"
NOBODY = "nobody's member"
UNKNOWN = "member"  # the owner record could not be read

Action = Literal["enrol", "relabel", "hand over", "wipe", "defer"]
Reason = Literal[
    "resized",
    "excluded",
    "reselected",
    "pool deleted",
    "cluster deleted",
    "rebuilt",
    "drift",
    "unfinished",
    "expired",
    "scheduled",
]
OF_TERMS = ("expired", "scheduled")
Step = tuple[str, Action, Reason, str, str]  # one node's name, action, reason, source and target


def pool_holder(name: str) -> str:
    return f"pool {name}"


class NodeChange(Part):
    """Nodes that fare alike share one. To relabel is to put a worker of the scope in a pool, or to take it out."""

    nodes: Names
    action: Action
    reason: Reason
    source: str
    target: str
    blockers: tuple[str, ...] = ()  # the codes of what defers it


def grouped(changes: Iterable[Step], blockers: Mapping[str, tuple[str, ...]] | None = None) -> tuple[NodeChange, ...]:
    """Return one change for each group of nodes that fare alike."""
    names = defaultdict(list)
    for change in changes:
        names[change[1:], (blockers or {}).get(change[0], ())].append(change[0])
    return tuple(
        NodeChange.model_construct(
            nodes=frozenset(nodes), action=action, reason=reason, source=source, target=target, blockers=codes
        )
        for ((action, reason, source, target), codes), nodes in sorted(names.items())
    )


def nodes_of(changes: Iterable[NodeChange], *actions: Action) -> frozenset[str]:
    return frozenset(name for change in changes if change.action in actions for name in change.nodes)
