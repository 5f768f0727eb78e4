"""The steps of a plan. The diff and the review show them. Converge carries them out, and may drop or delay one."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..specs.inputs import Names
from .stored import Part

# Who holds a node, in words.
BATCH = "batch"
CONTROL_PLANE = "control plane"
CLUSTER = "cluster"
NOBODY = "nobody's member"
UNKNOWN = "member"  # the owner record could not be read
WRITTEN_OFF = "written off"  # it is dead for good, and only waits in the owner record. This is also a step's reason

Action = Literal["enrol", "relabel", "hand over", "wipe", "defer", "write off"]

Cause = Literal["edit", "automatic"]
"""Who asked for a step: a person who changed the program, or nobody. A step keeps its cause until it is done."""

Reason = str
"""Why a step is made, in the words that the review and `reconcile` print, such as `resized` or `expired`."""

OF_TERMS = ("expired", "scheduled")  # the reasons that `until` and `schedule` give
DEMAND, SPARES_WANTED = "demand", "too few spares"  # `autoscale` adds a node
SPARE = "spare"  # `autoscale` gives an empty node back
REPLACEMENT = "repair"  # `repair` adds a node
UNHEALTHY, DRAINED = "unhealthy", "drained"  # `repair` gives a node back
OF_REPAIR = (UNHEALTHY, DRAINED)
OF_UPKEEP = (SPARE, *OF_REPAIR)

_AS_CLAUSE = {
    "expired": "the loan has ended",
    "scheduled": "the schedule sets the pool's size",
    DEMAND: "Pending pods need room",
    SPARES_WANTED: "the pool has too few spare nodes",
    SPARE: "the pool has had more nodes than it needs",
    REPLACEMENT: "a member must be replaced",
    UNHEALTHY: "a member is unhealthy",
    DRAINED: "a member is drained in Spur",
    "drift": "a member is missing from the cluster",
    "lost": "another cluster or pool has taken a member",
    "unavailable": "a node that was to join is no longer free",
    "newly matching": "more nodes match the selection",
    "under its size": "the pool has fewer nodes than its size",
    "resized": "the pool has more nodes than its size",
    "pool deleted": "a deleted pool left nodes behind",
    "unfinished": "an earlier removal may not have finished",
}


def because(reasons: Iterable[Reason]) -> str:
    """Return why automatic steps are made, as the end of a sentence: `because the loan has ended`."""
    return "because " + " and ".join(_AS_CLAUSE.get(reason, f'the rule "{reason}" applies') for reason in reasons)


def pool_holder(name: str) -> str:
    """Return the words for a pool as the source or the target of a step."""
    return f"pool {name}"


class Step(NamedTuple):
    """What happens to one node."""

    node: str
    action: Action
    reason: Reason
    source: str
    target: str
    cause: Cause = "edit"
    blockers: tuple[str, ...] = ()


class NodeChange(Part):
    """The same step for a group of nodes. To relabel is to put a worker of the scope in a pool, or to take it out."""

    nodes: Names
    action: Action
    reason: Reason
    source: str
    target: str
    cause: Cause = "edit"
    blockers: tuple[str, ...] = ()  # the codes of what defers it


def grouped(steps: Iterable[Step]) -> tuple[NodeChange, ...]:
    """Return one change for each group of steps that differ only in their node."""
    names = defaultdict(list)
    for step in steps:
        names[step[1:]].append(step.node)
    return tuple(
        NodeChange.model_construct(
            nodes=frozenset(nodes),
            action=action,
            reason=reason,
            source=source,
            target=target,
            cause=cause,
            blockers=blockers,
        )
        for (action, reason, source, target, cause, blockers), nodes in sorted(names.items())
    )


def nodes_of(changes: Iterable[NodeChange], *actions: Action) -> frozenset[str]:
    """Return the nodes of the changes that have one of these actions."""
    return frozenset(name for change in changes if change.action in actions for name in change.nodes)
