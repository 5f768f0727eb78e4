"""Draining in Spur the nodes that `repair` replaces, so that no batch job and no pool gets one until it is resumed."""

from ..errors import SpurError
from ..plan.model.changes import UNHEALTHY
from ..plan.model.claims import Claim
from ..plan.model.observation import Observation
from ..plan.nodes import health
from .task import Task


def drain_replaced_nodes(task: Task[Claim], observed: Observation) -> None:
    """Drain the nodes that this revision drops as unhealthy, and earlier ones that still have a fault.

    A failure only warns, as the reset asks again.
    """
    for name, member in task.claim.releasing.items():
        is_newly_dropped = member.dropped_in == task.claim.revision
        if member.dropped_for == UNHEALTHY and (is_newly_dropped or health.fault_of(name, observed)):
            try:
                _drain(task, name, member.fault, observed)
            except SpurError as error:
                task.stop_if_cancelled()
                task.warn(f"{name} is unhealthy, and could not be drained in Spur: {error}")


def drain_if_still_unhealthy(task: Task[Claim], name: str, observed: Observation) -> None:
    """Drain a replaced node that still has a fault, just before its reset. Spur forgets a drain in a clean reboot."""
    if task.claim.releasing[name].dropped_for == UNHEALTHY and (fault := health.fault_of(name, observed)):
        _drain(task, name, fault, observed)


def _drain(task: Task[Claim], name: str, fault: str, observed: Observation) -> None:
    """Drain the node, unless Spur has forgotten it, or it has a drain that only an admin will lift."""
    node = observed.fleet.nodes.get(name)
    if node and (not node.is_drained or node.awaits_health_check):
        task.stop_if_cancelled()
        task.controller.drain(name, health.drain_reason(task.claim.in_words, fault))
