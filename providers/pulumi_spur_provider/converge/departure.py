"""Giving nodes back, one at a time: we drain, Spur resets, and the gate is asked before each step."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from ..errors import ControllerError, RemovalError, SpurError
from ..kubernetes import nodes
from ..kubernetes.reader import Reader
from ..plan.model.claims import Claim
from ..plan.model.objects import Workloads
from ..plan.model.observation import Observation
from ..plan.nodes import gate, removal
from ..plan.syntax.hostlist import natural
from ..run.sources import workloads
from . import draining, wiping
from .task import Task, is_outage

_EMPTY_DRAIN_SECONDS = 5  # for Spur's drain of a Node that we have emptied


def release(
    task: Task[Claim], names: Collection[str], wanted: Mapping[str, str], replacements: Collection[str] = ()
) -> set[str]:
    """Returns the nodes that must wait, and so stay for a later update."""
    deferred = {}
    for name in sorted(names, key=natural):
        with task.allowing(task.claim.spec.timeout), task.session.removing:
            if reason := _Departure(task, name, frozenset(names), wanted, frozenset(replacements)).run():
                deferred[name] = reason
    task.enforce(lambda report: removal.warn_of_deferred(deferred, report))
    return set(deferred)


class _Departure:
    """One node's way out of the cluster."""

    def __init__(
        self,
        task: Task[Claim],
        name: str,
        going: frozenset[str],
        wanted: Mapping[str, str],
        replacements: frozenset[str],
    ) -> None:
        self._task, self._name = task, name
        self._going, self._wanted, self._replacements = going, wanted, replacements
        self._inherited = task.claim.releasing[name].inherited
        self._announced = False
        self._node: str | None = None  # its Node, once we have cordoned that
        self._drained = False
        self._reset_begun = False
        self._spur_cannot_drain = False

    def run(self) -> str | None:
        """Why the node must wait, or None once we are rid of it."""
        task, name = self._task, self._name
        task.restart_timeout()  # it may have waited long for its turn
        try:
            reason = self._see_out()
        except SpurError as error:
            self._step_back()
            raise SpurError(f"{error}\n{self._outcome()} Run the update again to go on.") from None
        if reason is not None:
            self._step_back()
            return f"{reason} {self._outcome()}" if self._reset_begun else reason
        task.edit_record(lambda record: record.without_node(task.token, name))
        return None

    def _see_out(self) -> str | None:
        task, name = self._task, self._name
        began = task.session.clock.now()
        while evidence := self._look():
            verdict = gate.permit_removal(evidence)
            if isinstance(verdict, gate.RemovalPermit):
                if self._advance(verdict, evidence):
                    break
            elif verdict.step == "announce":
                self._announce(evidence.site)
            elif verdict.step == "leave":
                task.warn(verdict.text)
                self._step_back()
                return None
            elif verdict.step == "wait" and task.session.clock.now() < began + evidence.policy.drain_timeout:
                task.progress(f"waiting for {verdict.waits_for} before removing {name}")
                task.pause()
            elif verdict.step == "defer" or (self._inherited and not evidence.run_is_over):
                return verdict.text  # what a deleted pool left behind fails no update of the cluster
            else:
                raise SpurError(verdict.text)
        if task.api and self._node and self._reset_begun:
            nodes.delete_after_reset(task.api, self._node)  # Spur deletes only a Node of its own name for the machine
        return None

    def _look(self) -> gate.Evidence | None:
        """None once the node is out of the cluster."""
        task, name = self._task, self._name
        fleet = task.controller.fleet(only=[name])
        if name not in fleet.enrolled:
            return None
        site = task.site(fleet)
        self._reset_begun |= (node := site.node(name)) is not None and node.resetting
        policy = site.record.policy_of_abandoned(name) if self._inherited else task.claim.spec.removal
        return gate.Evidence(
            name,
            site,
            policy,
            workloads(Reader(task.api, site.node_names.of(name)), policy) if task.api else Workloads(),
            self._wanted,
            self._replacements,
            task.session.lifetime.why_over(),
            self._going,
            self._drained,
            self._spur_cannot_drain,
        )

    def _announce(self, site: Observation) -> None:
        task, self._announced = self._task, True
        task.edit_record(lambda record: record.with_removal(task.token, self._name, under_way=True))
        self._cordon(site)

    def _cordon(self, site: Observation) -> bool:
        if not (self._task.api and self._node is None and site.node(self._name)):
            return False
        self._node = site.node_names.of(self._name)
        nodes.cordon(self._task.api, self._node)
        return True

    def _advance(self, permit: gate.RemovalPermit, evidence: gate.Evidence) -> bool:
        """Take the next step. True once the node is out; else the gate must be asked again."""
        task, name, site = self._task, self._name, evidence.site
        if self._cordon(site):
            return False
        pods = removal.pods_to_evict(name, site, evidence.workloads)
        if task.api and evidence.workloads.may_drain and pods and not self._drained:
            draining.drain(task, task.api, evidence)
            self._drained = True
            return False
        empty = site.seen is not None and all(pod.terminating and self._drained for pod in pods)
        if self._reset_begun:
            task.progress(f"wiping {name}, which takes longer than the 5 s that Spur allows each call")
        else:
            task.restart_timeout()  # its drain comes on top
            task.progress(f"wiping {name}" if empty else f"waiting for Spur to drain and wipe {name}")
        if not site.fleet.cluster.lists(name):  # an abandoned removal: Spur removes only what it lists
            task.controller.add([name])
        if task.api and self._node:
            nodes.note_reset(task.api, self._node)
        task.stop_if_cancelled()  # the permit is some calls old
        drain_seconds = evidence.policy.drain_timeout
        begun_before, self._reset_begun = self._reset_begun, True  # until the answer shows otherwise
        try:
            wiping.remove(task.controller, permit, min(drain_seconds, _EMPTY_DRAIN_SECONDS) if empty else drain_seconds)
        except ControllerError as error:
            self._reset_begun = begun_before or self._may_have_reset(error)
            return self._after_failure(error, site, forced=permit.force)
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
            self._spur_cannot_drain = True
            return False
        if not self._reset_begun or in_drain or not (isinstance(error, RemovalError) or is_outage(error)):
            raise SpurError(f"{name} was not removed. {error}.")
        if task.expired:
            seconds = task.claim.spec.timeout
            raise SpurError(f"the reset of {name} did not finish in {seconds} s, which is its timeout. {error}.")
        task.pause()
        return False

    def _outcome(self) -> str:
        if self._reset_begun:
            return f"{self._name} may be partly wiped. It is still a member, and takes neither batch jobs nor new pods."
        evicted = ", less the pods that were evicted" if self._drained else ""
        return f"This update has not wiped {self._name}, which is still in the cluster{evicted}."

    def _step_back(self) -> None:
        """Undo the cordon and the announcement. If that fails, the next update does it."""
        task = self._task
        with suppress(SpurError):
            if task.api and self._node and not self._reset_begun:
                nodes.uncordon(task.api, self._node)
            if self._announced:
                task.edit_record(lambda record: record.with_removal(task.token, self._name, under_way=False))
