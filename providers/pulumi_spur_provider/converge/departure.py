"""One node's way out of the cluster, a step at a time: we drain, Spur resets, and the gate is asked before each."""

from dataclasses import dataclass, replace
from functools import partial

from ..errors import ControllerError, DrainError, RemovalError, SpurError
from ..kubernetes import held_pods, nodes
from ..kubernetes.reader import Reader
from ..plan.model.claims import Claim
from ..plan.model.observation import Observation
from ..plan.nodes import removal
from ..plan.ownership import intent
from ..plan.ownership.intent import Intent
from ..plan.rules import cordons, gate
from ..plan.rules.case import Attempt, Case
from ..plan.syntax.diagnostics import some
from ..run.sources import workloads
from . import closing, wiping
from .draining import Drain
from .task import Task
from .turns import Turns

_EMPTY_DRAIN_SECONDS = 5  # for Spur's drain of a Node that we have emptied
_MOST_CORDONS_LOST = 5


@dataclass(frozen=True)
class Circumstances:
    """What the gate is told alike of all that go together."""

    going: frozenset[str]
    terms_count: bool  # not in a deletion
    replacements: frozenset[str]


class Departure:
    def __init__(self, task: Task[Claim], turns: Turns, name: str, asked: Intent, circumstances: Circumstances) -> None:
        self.name = name
        self.inherited = task.claim.releasing[name].inherited
        self.waits_if_blocked = task.claim.releasing[name].waits_if_blocked
        self.drain: Drain | None = None  # while it has pods to wait for
        self.waits_for = ""  # what the gate wants, before it lets this node go on
        self.in_reset = False  # a call of this run has begun it, and is to be repeated
        self.is_over = False
        self.deferral: str | None = None  # why it stays for a later update
        self._task, self._turns, self._intent, self._circumstances = task, turns, asked, circumstances
        self._node: str | None = None  # its Node, while we have that cordoned
        self._keeps_cordon = False
        self._cordons_lost = 0
        self._waiting_since: float | None = None
        self._gone = False
        self._drained = False
        self._reset_begun = False
        self._spur_cannot_drain = False
        self._stale_permits = 0  # in a row
        self._closing: tuple[str, ...] = ()  # the directories that a pod was started for
        self._closing_timed_out = False

    def case(self, observed: Observation) -> Case:
        """Return what the gate is to be asked, from this look."""
        task, name, shared = self._task, self.name, self._circumstances
        if not self._stale_permits:  # else the mark is of a reset that we never asked for
            self._reset_begun |= (node := observed.node(name)) is not None and node.resetting
        remover = observed.record.details.removing.get(name, task.token)
        self._keeps_cordon = observed.fleet.down(name) or remover != task.token
        policy = observed.record.policy_of_abandoned(name) if self.inherited else task.claim.spec.removal
        may_be_called_off = shared.terms_count and not self._reset_begun
        wanted = intent.wanted_by_a_window(task.claim, observed) if may_be_called_off else None
        why_over = task.session.lifetime.why_over()
        attempt = Attempt(why_over, self._drained, self._spur_cannot_drain, self._closing_timed_out)
        return Case(name, observed, policy, wanted or self._intent, shared.going, shared.replacements, attempt)

    def cordon(self, observed: Observation) -> bool:
        """True if that was still to do: then a pod may have arrived since `site` was seen."""
        if not (self._task.api and (node := observed.node(self.name))):
            return False
        was_cordoned, self._node = self._node is not None, observed.node_names.of(self.name)
        if node.cordoned:
            return False
        self._cordons_lost += was_cordoned
        if self._cordons_lost > _MOST_CORDONS_LOST:
            raise SpurError(f"something keeps lifting the cordon of {self.name}, so it cannot be emptied. Stop that.")
        self._task.stop_if_cancelled()
        nodes.cordon(self._task.api, self._node)
        self._drained = False
        return True

    def adopt_cordon(self, observed: Observation) -> None:
        """One that a killed run has left, so that it is lifted like our own."""
        if cordons.left_behind([self.name], observed):
            self._node = observed.node_names.of(self.name)

    def uncordon(self) -> None:
        if self._task.api and self._node and not (self._reset_begun or self._keeps_cordon):
            nodes.uncordon(self._task.api, self._node)
            self._node = None

    def start_drain(self, case: Case) -> bool:
        """False if there is nothing for us to evict."""
        api = self._task.api
        if not (api and case.drain_is_to_come):
            return False
        self.drain, self._drained = Drain(self._task, api, case), True
        return True

    def advance(self) -> bool:
        """Look afresh, ask the gate, and take one step. False if the next must wait a while."""
        task, name = self._task, self.name
        busy_answers = task.busy_answers
        fleet = task.controller.fleet(only=[name])
        if name not in fleet.enrolled:
            self.finish()
            return True
        observed = task.observe(fleet)
        if task.api:  # only this Node's pods
            observed = replace(observed, workloads=partial(workloads, Reader(task.api, observed.node_names.of(name))))
        case = self.case(observed)
        verdict = gate.permit_removal(case)
        if isinstance(verdict, gate.RemovalPermit):
            self.stop_waiting()
            return self.cordon(observed) or self.start_drain(case) or self._reset(verdict, case, busy_answers)
        if verdict.response == "announce":  # the record was lost, or overwritten
            self._turns.renew(force=True)
            return True
        self.obey(verdict, case)
        return self.is_over

    def obey(self, denial: gate.Denial, case: Case) -> None:
        """Wait, end the departure, or raise the refusal."""
        now = self._task.session.clock.now()
        if self._waiting_since is None:
            self._waiting_since = now
        if denial.may_pass and now < self._waiting_since + case.policy.drain_timeout:
            self.waits_for = denial.waits_for
            if denial.awaits_closing:
                self._close(case)
        elif denial.awaits_closing and not self._closing_timed_out:
            self._closing_timed_out = True  # the gate is asked once more, as SPUR_ALLOW_WIPE counts from now on
        elif denial.response == "leave":
            self._task.warn(f"{self.name}: {denial.why}")
            self.step_back()
        elif denial.response == "defer" or (self.waits_if_blocked and denial.response != "stop"):
            self.defer(denial.why)
        else:
            raise SpurError(str(denial))

    def defer(self, why: str) -> None:
        self.deferral = f"{why} {self.outcome()}" if self._reset_begun else why
        self.step_back()

    def stop_waiting(self) -> None:
        self._waiting_since, self.waits_for = None, ""

    def finish(self) -> None:
        """For a node that is out of the cluster."""
        task = self._task
        self._gone = self.is_over = True
        self._turns.end(self.name)
        if task.api and self._node and self._reset_begun:
            nodes.delete_after_reset(task.api, self._node)  # Spur deletes only a Node of its own name for the machine
        else:
            self.uncordon()
        task.edit_record(lambda record: record.without_node(task.token, self.name))

    def step_back(self) -> bool:
        """Undo the cordon and the announcement. False if that fails: then the next update does it."""
        task, announced = self._task, self._turns.holds(self.name)
        self.is_over = True
        self._turns.end(self.name)
        try:
            self.uncordon()
            if announced:
                task.edit_record(lambda record: record.with_removal(task.token, self.name, under_way=False))
        except SpurError:
            return False
        return True

    def outcome(self) -> str:
        if self._gone:
            return f"{self.name} is out of the cluster."
        if self._reset_begun:
            return f"{self.name} may be partly wiped. It is still a member, and takes neither batch jobs nor new pods."
        evicted = ", less the pods that were evicted" if self._drained else ""
        return f"This update has not wiped {self.name}, which is still in the cluster{evicted}."

    def _close(self, case: Case) -> None:
        """Start the pod that closes its volumes, once."""
        found = case.open_volumes
        if found and found.directories != self._closing:
            self._closing = found.directories
            if refusal := closing.start(self._task, found, case.observed):
                self._task.warn(f"the pod that closes the volumes of {self.name} was not started: {refusal}")

    def _reset(self, permit: gate.RemovalPermit, case: Case, busy_answers_before: int) -> bool:
        task, name, observed = self._task, self.name, case.observed
        empty = observed.seen is not None and all(pod.terminating and self._drained for pod in case.pods)
        if self._reset_begun:
            task.progress(f"wiping {name}, which takes longer than the 5 s that Spur allows each call")
        else:
            task.progress(f"wiping {name}" if empty else f"waiting for Spur to drain and wipe {name}")
        if not observed.fleet.cluster.lists(name):  # an abandoned removal: Spur removes only what it lists
            task.controller.add([name])
        closing.keep_evidence(task, case)
        if task.api and self._node and not ((node := observed.node(name)) and node.resetting):
            nodes.note_reset(task.api, self._node)
        task.stop_if_cancelled()  # the permit is some calls old
        if task.busy_answers > busy_answers_before:
            self._stale_permits += 1
            if self._stale_permits > wiping.MOST_STALE_PERMITS:
                raise SpurError(f"Kubernetes is too busy to give the fresh look that wiping {name} takes.")
            return False
        self._stale_permits = 0
        drain_seconds = case.policy.drain_timeout
        begun_before, self._reset_begun = self._reset_begun, True  # until the answer shows otherwise
        try:
            wiping.remove(task.controller, permit, min(drain_seconds, _EMPTY_DRAIN_SECONDS) if empty else drain_seconds)
        except ControllerError as error:
            self.in_reset = self._reset_begun = begun_before or self._may_have_reset(error)
            return self._after_failure(error, observed, forced=permit.force)
        self.finish()
        return True

    def _may_have_reset(self, error: ControllerError) -> bool:
        if not isinstance(error, RemovalError):
            return not error.is_refusal
        if error.in_drain:
            return False
        return error.timed_out or not self._task.controller.status().active(self.name)

    def _after_failure(self, error: ControllerError, before: Observation, *, forced: bool) -> bool:
        task, name = self._task, self.name
        fleet = task.controller.fleet(only=[name])
        if name not in fleet.enrolled:  # only the reply was lost
            self.finish()
            return True
        if fleet.down(name):
            return True
        in_drain = isinstance(error, RemovalError) and error.in_drain
        if in_drain and not forced and self._spurs_drain_waits_in_vain(before, task.observe(fleet)):
            self._spur_cannot_drain = True
            return True
        if not self._reset_begun or in_drain or (error.is_refusal and not isinstance(error, RemovalError)):
            raise (DrainError if in_drain else SpurError)(f"{name} was not removed. {error}.")
        if task.expired:
            seconds = task.claim.spec.timeout
            raise SpurError(f"the reset of {name} did not finish in {seconds} s, which is its timeout. {error}.")
        return False

    def _spurs_drain_waits_in_vain(self, before: Observation, after: Observation) -> bool:
        """Return whether it waits for pods that will never go: they have no kubelet, or a finalizer holds them."""
        task, name = self._task, self.name
        if removal.has_lost_kubelet(name, before) and removal.has_lost_kubelet(name, after):
            return True
        held = held_pods.on_an_empty_node(task.api, after.node_names.of(name)) if task.api else []
        if held:
            task.warn(f"a finalizer holds {some(held)}. That has stopped, so {name} goes without waiting for it.")
        return bool(held)
