"""What a plan does to nodes. The diff, the review and converge all read these, and none works them out again."""

from collections import defaultdict
from collections.abc import Iterable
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
    "resized", "excluded", "reselected", "pool deleted", "rebuilt", "drift", "unfinished", "expired", "scheduled"
]
OF_TERMS = ("expired", "scheduled")


def pool_holder(name: str) -> str:
    return f"pool {name}"


class NodeChange(Part):
    """Nodes that fare alike share one. To relabel is to put a worker of the scope in a pool, or to take it out."""

    nodes: Names
    action: Action
    reason: Reason
    source: str
    target: str


def grouped(changes: Iterable[tuple[str, Action, Reason, str, str]]) -> tuple[NodeChange, ...]:
    """From each node's name, action, reason, source and target."""
    names = defaultdict(list)
    for change in changes:
        names[change[1:]].append(change[0])
    return tuple(
        NodeChange.model_construct(nodes=frozenset(nodes), action=action, reason=reason, source=source, target=target)
        for (action, reason, source, target), nodes in sorted(names.items())
    )


def nodes_of(changes: Iterable[NodeChange], *actions: Action) -> frozenset[str]:
    return frozenset(name for change in changes if change.action in actions for name in change.nodes)
