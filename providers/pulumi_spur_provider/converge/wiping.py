"""Wiping nodes, one at a time: we drain, Spur resets, and the checks run again before each call."""

from collections.abc import Iterable
from contextlib import suppress

from ..errors import ControllerError, RemovalError, SpurError
from ..kubernetes import nodes
from ..kubernetes.reader import Reader
from ..plan.model.claims import Claim
from ..plan.model.objects import Workloads
from ..plan.model.observation import Observation
from ..plan.nodes import removal
from ..plan.syntax.hostlist import natural
from ..run.sources import workloads
from . import draining
from .task import Task, is_outage

_EMPTY_DRAIN_SECONDS = 5  # for Spur's drain of a Node that we have emptied


def release(task: Task[Claim], names: Iterable[str]) -> set[str]:
    """Give nodes back to the batch fleet. Returns those that must wait, and so stay for a later update."""
    deferred = {}
    for name in sorted(names, key=natural):
        with task.allowing(task.claim.spec.timeout), task.session.removing:
            if reason := _Departure(task, name).run():
                deferred[name] = reason
            else:
                task.edit_record(lambda record: record.without_node(task.token, name))  # noqa: B023 - called at once
    task.enforce(lambda report: removal.warn_of_deferred(deferred, report))
    return set(deferred)


class _Departure:
    """One node's way out of the cluster."""

    def __init__(self, task: Task[Claim], name: str) -> None:
        self._task, self._name, self._policy = task, name, task.claim.spec.removal
        self._node: str | None = None  # its Node, once we have cordoned that
        self._drained = False
        self._reset_begun = False
        self._needs_force = False

    def run(self) -> str | None:
        """Why the node must wait, or None once we are rid of it."""
        self._task.restart_timeout()  # it may have waited long for its turn
        try:
            reason = self._see_out()
        except SpurError as error:
            self._lift_cordon()
            raise SpurError(f"{error}\n{self._outcome()} Run the update again to go on.") from None
        self._lift_cordon()
        return f"{reason} {self._outcome()}" if reason and self._reset_begun else reason

    def _see_out(self) -> str | None:
        task, name = self._task, self._name
        patience = task.session.clock.now() + self._policy.drain_timeout
        while True:
            fleet = task.controller.fleet(only=[name])
            if name not in fleet.enrolled:
                self._delete_node()
                return None
            site = task.site(fleet)
            if site.objects and site.record.owners.get(name) != task.token:
                task.warn(f"{name} has another owner by now, and is left to that.")
                return None
            node = site.node(name)
            self._reset_begun |= node is not None and node.resetting
            if reason := removal.deferred([name], {}, site).get(name):
                return reason

            seen = workloads(Reader(task.api, site.node_names.of(name)), self._policy) if task.api else Workloads()
            force = self._needs_force or removal.needs_force(name, self._policy, site, seen)
            if not self._is_clear(site, seen, force=force, patience=patience):
                task.pause()
            elif task.api and node and self._node is None:
                self._node = site.node_names.of(name)
                nodes.cordon(task.api, self._node)  # and look again, as a pod may just have come
            elif task.api and seen.may_drain and not self._drained and removal.pods_to_evict(name, site, seen):
                draining.drain(task, task.api, name, site, seen)
                self._drained = True
            elif self._reset(site, seen, force=force):
                self._delete_node()
                return None

    def _is_clear(self, site: Observation, seen: Workloads, *, force: bool, patience: float) -> bool:
        """False while a disruption budget may yet recover. Any other obstacle raises."""
        name = self._name
        if bare := removal.bare_pods(name, self._policy, site, seen):
            raise SpurError(f"cannot drain {name}: no controller would make {bare} again. Delete that pod.")
        at_once = force and (self._drained or not seen.may_drain)
        if not (obstacles := removal.obstacles(name, self._policy, site, seen, at_once=at_once)):
            return True
        if self._task.session.clock.now() >= patience or not all(obstacle.budget for obstacle in obstacles):
            raise SpurError("\n".join(obstacle.text for obstacle in obstacles))
        self._task.progress(f"waiting for disruption budget {obstacles[0].budget} before removing {name}")
        return False

    def _reset(self, site: Observation, seen: Workloads, *, force: bool) -> bool:
        """Call RemoveNodes once. False if it is worth calling again."""
        task, name = self._task, self._name
        pods = [pod for pod in removal.pods_to_evict(name, site, seen) if not (pod.terminating and self._drained)]
        empty = site.objects is not None and not pods
        if self._reset_begun:
            task.progress(f"wiping {name}, which takes longer than the 5 s that Spur allows each call")
        else:
            task.restart_timeout()  # its drain comes on top
            task.progress(f"wiping {name}" if empty else f"waiting for Spur to drain and wipe {name}")
        if not site.fleet.cluster.lists(name):  # an abandoned removal: Spur removes only what it lists
            task.controller.add([name])
        if task.api and self._node:
            nodes.note_reset(task.api, self._node)
        drain_seconds = min(self._policy.drain_timeout, _EMPTY_DRAIN_SECONDS) if empty else self._policy.drain_timeout
        begun_before, self._reset_begun = self._reset_begun, True  # until the answer shows otherwise
        try:
            task.controller.remove(name, drain_seconds, force=force)
        except ControllerError as error:
            self._reset_begun = begun_before or self._may_have_reset(error)
            return self._after_failure(error, site, forced=force)
        return True

    def _may_have_reset(self, error: ControllerError) -> bool:
        if not isinstance(error, RemovalError):
            return is_outage(error)  # else Spur refused the call as a whole
        if error.in_drain:
            return False
        return error.timed_out or not self._task.controller.status().active(self._name)

    def _after_failure(self, error: ControllerError, before: Observation, *, forced: bool) -> bool:
        task, name = self._task, self._name
        fleet = task.controller.fleet(only=[name])
        if name not in fleet.enrolled:
            return True  # only the reply was lost
        if fleet.down(name):
            return False
        in_drain = isinstance(error, RemovalError) and error.in_drain
        if in_drain and not forced and all(removal.has_lost_kubelet(name, s) for s in (before, task.site(fleet))):
            self._needs_force = True
            return False
        if not self._reset_begun or in_drain or not (isinstance(error, RemovalError) or is_outage(error)):
            raise SpurError(f"{name} was not removed. {error}.")
        if task.expired:
            raise SpurError(f"the reset of {name} did not finish in {task.claim.spec.timeout} s. {error}.")
        task.pause()
        return False

    def _outcome(self) -> str:
        if self._reset_begun:
            return f"{self._name} may be partly wiped. It is still a member, and takes neither batch jobs nor new pods."
        evicted = ", less the pods that were evicted" if self._drained else ""
        return f"{self._name} is not wiped, and is still in the cluster{evicted}."

    def _lift_cordon(self) -> None:
        if self._task.api and self._node and not self._reset_begun:
            with suppress(SpurError):  # then the next update that keeps the node does it
                nodes.uncordon(self._task.api, self._node)

    def _delete_node(self) -> None:
        """Spur deletes only a Node that has its own name for the machine."""
        if self._task.api and self._node and self._reset_begun:
            nodes.delete_after_reset(self._task.api, self._node)
