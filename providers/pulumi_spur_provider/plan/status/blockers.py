"""What keeps nodes from going back to batch, as an admin's update would find it."""

from collections.abc import Sequence

from ...errors import SpurError
from ..model.observation import Observation
from ..ownership.intent import Asked
from ..rules import grace, rulebook
from ..rules.case import Blocker, Case, Grace
from ..specs.specs import Removal
from .holdings import Holding


def of_nodes(nodes: Sequence[Holding], observed: Observation) -> dict[str, list[Blocker]]:
    """Return what would keep an admin's update from removing each node. Whoever is looking need not be an admin."""
    going, found = frozenset(node.name for node in nodes), {}
    for node in nodes:
        case = Case(node.name, observed.as_an_admin, _policy(node, observed), Asked("the program"), going)
        try:
            found[node.name] = rulebook.blockers(grace.applied(case, _grace(node)))
        except SpurError as error:
            found[node.name] = [Blocker("unreadable", "refuse", f"its pods and volumes could not be read: {error}")]
    return found


def causes(blockers: Sequence[Blocker]) -> str:
    """Return the causes of these blockers in one clause."""
    return ", and ".join(each.cause for each in blockers)


def fix(blockers: Sequence[Blocker]) -> str:
    """Return what a person can do about the first of these blockers."""
    return blockers[0].fix


def _grace(node: Holding) -> Grace | None:
    """Return the node's grace, if a term takes it and its pool has one."""
    entry = node.entry
    if entry is None or entry.pool_spec is None or node.name not in entry.due_times:
        return None
    return grace.counted_from({node.name: entry.due_times[node.name]}, entry.pool_spec).get(node.name)


def _policy(node: Holding, observed: Observation) -> Removal:
    """Return the `removal` of the node's cluster or pool. If that is not known, it is one that waives nothing."""
    if node.name in observed.record.abandoned or not (node.entry and node.entry.spec):
        return observed.record.policy_of_abandoned(node.name)
    return node.entry.spec.removal
