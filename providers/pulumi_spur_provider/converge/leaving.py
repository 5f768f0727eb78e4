"""Wiping nodes: one at a time, and each checked again just before its turn."""

from collections.abc import Iterable

from ..errors import ControllerError, SpurError
from ..kubernetes import nodes
from ..kubernetes.reader import Reader
from ..kubernetes.record import read as read_record
from ..plan.model.claims import Claim
from ..plan.model.fleet import Fleet
from ..plan.model.objects import Workloads
from ..plan.nodes import removal
from ..plan.syntax.diagnostics import hosts_are
from ..plan.syntax.hostlist import natural
from ..plan.syntax.labels import node_name
from ..sources import workloads
from .task import POLL_SECONDS, Task


def release(task: Task[Claim], names: Iterable[str]) -> set[str]:
    """Give nodes back to the batch fleet. Returns those that are down, and so stay for a later update."""
    began = task.session.clock.now()
    stuck = set()
    for name in sorted(names, key=natural):
        with task.session.removing:
            if _remove(task, name):
                task.edit_record(lambda record: record.without_node(task.token, name))  # noqa: B023 - called at once
            else:
                stuck.add(name)
    task.extend_deadline(began)
    if stuck:
        task.warn(f"{hosts_are(stuck)} down, and so not removed or wiped yet.")
    return stuck


def _remove(task: Task[Claim], name: str, *, without_kubelet: bool = False) -> bool:
    """Whether we are rid of the node."""
    policy, clock = task.claim.spec.removal, task.session.clock
    patience = clock.now() + policy.drain_timeout
    while True:
        fleet = task.controller.fleet(only=[name])
        if name not in fleet.enrolled or not _is_still_ours(task, name):
            return True
        if fleet.down(name):
            return False
        force = without_kubelet or removal.needs_force(name, policy, fleet)
        seen = workloads(Reader(task.api, pods_on=node_name(name)), policy) if task.api else Workloads()
        if not (obstacles := removal.obstacles(name, policy, fleet, seen, force=force)):
            break
        if clock.now() >= patience or not all(obstacle.passing for obstacle in obstacles):
            raise SpurError("\n".join(obstacle.text for obstacle in obstacles))
        task.progress(f"waiting for a disruption budget before removing {name}")
        clock.sleep(POLL_SECONDS)

    task.progress(f"draining and wiping {name}")
    if task.api:
        nodes.note_drain(task.api, node_name(name))
    if not fleet.cluster.lists(name):  # an abandoned removal: Spur removes only what it lists
        task.controller.add([name])
    try:
        task.controller.remove(name, policy.drain_timeout, force=force)
    except ControllerError as error:
        return _after_failure(task, name, fleet, error, forced=force)
    return True


def _is_still_ours(task: Task[Claim], name: str) -> bool:
    if task.api is None or read_record(task.api).owners.get(name) == task.token:
        return True
    task.warn(f"{name} has another owner by now, and is left as it is.")
    return False


def _after_failure(task: Task[Claim], name: str, before: Fleet, error: ControllerError, *, forced: bool) -> bool:
    """A removal is never simply repeated. What became of the node says what happened."""
    fleet = task.controller.fleet(only=[name])
    if name not in fleet.enrolled:
        return True  # only the reply was lost
    if fleet.down(name):
        return False
    if error.code == "NOT_ACCEPTED" and not forced and not (before.cluster.active(name) or fleet.cluster.active(name)):
        return _remove(task, name, without_kubelet=True)  # with no kubelet, no drain can finish
    raise SpurError(f"{name} was not removed. {error}. It is still in the cluster; run the update again to retry.")
