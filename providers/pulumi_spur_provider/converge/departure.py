"""One node's removal, a step at a time: we cordon and drain it, and Spur resets it. The gate is asked before each."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ..errors import ControllerError, DrainError, KubernetesError, RemovalError, SpurError
from ..kubernetes import eviction, finished_pods, held_pods, nodes, wiped_pods
from ..kubernetes.reader import Reader
from ..plan.model.claims import Claim
from ..plan.model.observation import Observation
from ..plan.nodes import removal
from ..plan.ownership import intent
from ..plan.ownership.intent import Intent
from ..plan.rules import cordons, gate, grace
from ..plan.rules.case import Attempt, Case
from ..plan.syntax.diagnostics import some
from ..run.sources import workloads
from . import closing, keeping_from_batch, wiping
from .draining import Drain
from .task import Task
from .turns import Turns

_MOST_CORDONS_LOST = 5  # how often a cordon that somebody lifts is put back


@dataclass(frozen=True)
class SharedFacts:
    """The facts that are the same for all nodes that one claim removes in this update."""

    going: frozenset[str]  # those nodes
    is_deletion: bool  # the pool goes too, so neither a window that opens nor a pod that lands keeps one
    replacements: frozenset[str]  # the new nodes that must be Ready first


class Departure:
    """The state of one node's removal in this run, and the steps that take it further or call it off."""

    def __init__(self, task: Task[Claim], turns: Turns, name: str, asked: Intent, shared: SharedFacts) -> None:
        member = task.claim.releasing[name]
        self.name = name
        self.inherited = member.inherited  # a deleted pool left it to the cluster
        self.waits_if_blocked = member.waits_if_blocked  # a blocker defers it, and does not fail the update
        self.drain: Drain | None = None  # while it has pods to wait for
        self.waits_for = ""  # what the gate wants, before it lets this node go on
        self.in_reset = False  # a call of this run has begun the reset, and must be repeated
        self.is_over = False  # it is wiped, or it stays
        self.why_deferred: str | None = None  # why it stays until a later update
        self._task, self._turns, self._intent, self._shared = task, turns, asked, shared
        self._cordoned_node: str | None = None  # the name of its Node, while we hold that cordoned
        self._keeps_cordon = False  # even if it stays: it is down, or another claim is removing it
        self._cordons_lost = 0
        self._waiting_since: float | None = None
        self._is_out_of_cluster = False
        self._drained = False  # we have started a drain since we cordoned it
        self._has_evicted_finished_pods = False
        self._reset_begun = False  # in this run or an earlier one, so it may be partly wiped
        self._spur_cannot_drain = False  # Spur's drain waits for pods that never go, so the next call is forced
        self._stale_permits = 0  # in a row
        self._directories_being_closed: tuple[str, ...] = ()
        self._closing_timed_out = False
        self._has_named_pods = False

    def build_case(self, observed: Observation) -> Case:
        """Return the facts that the gate is asked about, and note whether the node is partly wiped or down."""
        task, name, shared = self._task, self.name, self._shared
        node = observed.node(name)
        # After a stale permit the mark on the Node is our own, for a reset that we then did not ask for.
        if node and node.resetting and not self._stale_permits:
            self._reset_begun = True
        remover = observed.record.details.removing.get(name, task.token)
        self._keeps_cordon = observed.fleet.down(name) or remover != task.token
        policy = observed.record.policy_of_abandoned(name) if self.inherited else task.claim.spec.removal
        asked = self._intent
        only_if_empty = None
        if not (shared.is_deletion or self._reset_begun):
            asked = intent.wanted_by_a_window(task.claim, observed) or asked
            only_if_empty = removal.reason_to_go_only_if_empty(name, task.claim, observed)
        why_over = task.session.lifetime.why_over()
        attempt = Attempt(why_over, self._drained, self._spur_cannot_drain, self._closing_timed_out)
        case = Case(
            name, observed, policy, asked, shared.going, shared.replacements, attempt, goes_only_if_empty=only_if_empty
        )
        return grace.applied(case, task.graces(observed).get(name))

    def cordon(self, observed: Observation) -> bool:
        """Cordon the Node, and return whether that was still to do.

        If it was, a pod may have arrived since `observed` was read, so the caller must read again.
        """
        node = observed.node(self.name)
        if self._task.api is None or node is None:
            return False
        was_cordoned = self._cordoned_node is not None
        self._cordoned_node = observed.node_names.of(self.name)
        if node.cordoned:
            return False
        if was_cordoned:
            self._cordons_lost += 1
        if self._cordons_lost > _MOST_CORDONS_LOST:
            raise SpurError(
                f"something keeps lifting the cordon of {self.name}, so it cannot be drained. "
                "Find the controller or the person who uncordons it, and stop them."
            )
        self._task.stop_if_cancelled()
        nodes.cordon(self._task.api, self._cordoned_node)
        self._drained = False
        return True

    def adopt_cordon(self, observed: Observation) -> None:
        """Take over a cordon that a killed run left on the Node, so that it is lifted if the node stays."""
        if cordons.left_behind([self.name], observed):
            self._cordoned_node = observed.node_names.of(self.name)

    def uncordon(self) -> None:
        """Lift our cordon, unless the node is partly wiped, is down, or is being removed by another claim."""
        must_stay_cordoned = self._reset_begun or self._keeps_cordon
        if self._task.api and self._cordoned_node and not must_stay_cordoned:
            nodes.uncordon(self._task.api, self._cordoned_node)
            self._cordoned_node = None

    def start_drain(self, case: Case) -> bool:
        """Start our own drain. Return False if there is no pod to evict, or no Kubernetes access."""
        api = self._task.api
        if not (api and case.drain_is_to_come):
            return False
        self.drain, self._drained = Drain(self._task, api, case), True
        return True

    def advance(self) -> bool:
        """Read the cluster afresh, ask the gate, and take one step: cordon, drain, reset, or obey a denial.

        Return False if the caller should pause before the next step.
        """
        task, name = self._task, self.name
        busy_answers = task.busy_answers
        fleet = task.controller.fleet(only=[name])
        if name not in fleet.enrolled:
            self.finish()
            return True
        observed = task.observe(fleet)
        case, verdict = self._ask_the_gate(observed)
        if isinstance(verdict, gate.RemovalPermit):
            self.stop_waiting()
            if self.cordon(observed) or self.start_drain(case) or self._evict_finished_pods(verdict):
                return True  # the gate is asked again after each
            return self._reset(verdict, case, busy_answers)
        if verdict.response == "announce":  # the record was lost, or overwritten
            self._turns.renew(force=True)
            return True
        self.obey(verdict, case)
        return self.is_over

    def _ask_the_gate(self, observed: Observation) -> tuple[Case, gate.RemovalPermit | gate.Denial]:
        """Return the case, and the gate's answer. Other Nodes' pods are listed only if a budget is at stake."""
        if api := self._task.api:
            of_this_node = partial(workloads, Reader(api, observed.node_names.of(self.name)))
            case = self.build_case(replace(observed, workloads=of_this_node))
            verdict = gate.permit_removal(case)
            if isinstance(verdict, gate.Denial) or not case.budgets_at_stake:
                return case, verdict
        case = self.build_case(observed)
        return case, gate.permit_removal(case)

    def obey(self, denial: gate.Denial, case: Case) -> None:
        """Do what the gate's denial asks: wait for up to `drain_timeout`, leave the node, defer it, or raise."""
        now = self._task.session.clock.now()
        if self._waiting_since is None:
            self._waiting_since = now
        if denial.may_pass and now < self._waiting_since + case.policy.drain_timeout:
            self.waits_for = denial.waits_for
            if denial.awaits_closing:
                self._start_closing_pod(case)
        elif denial.awaits_closing and not self._closing_timed_out:
            self._closing_timed_out = True  # the gate is asked once more, as SPUR_ALLOW_WIPE counts from now on
        else:
            self._give_up(denial)

    def _give_up(self, denial: gate.Denial) -> None:
        """End the departure on a denial that waiting will not lift. Raise it, unless the node may simply stay."""
        only_defers = denial.response == "defer" or (self.waits_if_blocked and denial.response != "stop")
        if denial.response == "leave":
            self._task.warn(f"{self.name}: {denial.blockers[0].with_code}")
            self.call_off()
        elif only_defers:
            self.defer(denial.why)
        else:
            raise SpurError(str(denial))

    def defer(self, why: str) -> None:
        """Call the removal off until a later update, and keep the reason for the warning."""
        self.why_deferred = f"{why} {self.describe_outcome()}" if self._reset_begun else why
        self.call_off()

    def stop_waiting(self) -> None:
        """Forget the wait for the gate, so that the next denial gets the whole `drain_timeout`."""
        self._waiting_since, self.waits_for = None, ""

    def finish(self) -> None:
        """End the departure of a node that is out of the cluster, and take it out of the owner record.

        If a reset was begun, its Node is deleted and the pods that the wipe stopped are evicted. If somebody else took
        the node out, our cordon is only lifted.
        """
        task = self._task
        self._is_out_of_cluster = self.is_over = True
        self._turns.end(self.name)
        if task.api and self._cordoned_node and self._reset_begun:
            # Spur deletes the Node only if it has Spur's name for the machine.
            nodes.delete_after_reset(task.api, self._cordoned_node)
            wiped_pods.evict(task.api, self._cordoned_node)
        else:
            self.uncordon()
        task.record_departure(self.name)

    def call_off(self) -> bool:
        """End the departure with the node still a member: lift our cordon, and withdraw the announcement.

        Return False if Kubernetes fails. The next update then does both.
        """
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

    def describe_outcome(self) -> str:
        """Return a sentence that tells the operator whether the node is wiped, partly wiped or untouched."""
        if self._is_out_of_cluster:
            return f"{self.name} is out of the cluster."
        if self._reset_begun:
            return f"{self.name} may be partly wiped. It is still a member, and takes neither batch jobs nor new pods."
        evicted = ", less the pods that were evicted" if self._drained else ""
        return f"This update has not wiped {self.name}, which is still in the cluster{evicted}."

    def _start_closing_pod(self, case: Case) -> None:
        """Start the pod that closes the node's open volumes, unless one was started for the same directories."""
        found = case.open_volumes
        if found and found.directories != self._directories_being_closed:
            self._directories_being_closed = found.directories
            if refusal := closing.start(self._task, found, case.observed):
                self._task.warn(f"the pod that closes the volumes of {self.name} was not started: {refusal}")

    def _evict_finished_pods(self, permit: gate.RemovalPermit) -> bool:
        """Evict the Node's finished pods, once. Return whether it had any.

        Spur's drain would evict them too, and many take longer than it is given. A forced reset does not wait for that.
        """
        task = self._task
        if permit.force or self._has_evicted_finished_pods or not (task.api and self._cordoned_node):
            return False
        self._has_evicted_finished_pods = True
        finished = finished_pods.on(task.api, self._cordoned_node)
        for pod in finished:
            task.stop_if_cancelled()
            with suppress(KubernetesError):  # Spur's drain then tries
                eviction.evict(task.api, pod, past_budgets=False)
        return bool(finished)

    def _reset(self, permit: gate.RemovalPermit, case: Case, busy_answers_before: int) -> bool:
        """Ask Spur to reset the node, unless the permit has gone stale. Return False if the loop should pause.

        `busy_answers_before` is the count from before the gate's facts were read.
        """
        task = self._task
        self._warn_of_running_pods(case)
        task.progress(self._describe_reset(is_empty=case.is_empty))
        self._prepare_reset(case)
        task.stop_if_cancelled()  # the permit is some calls old
        if self._permit_is_stale(busy_answers_before):
            return False
        begun_before, self._reset_begun = self._reset_begun, True  # until the answer shows otherwise
        try:
            wiping.remove(task.controller, permit, case.seconds_for_spurs_drain)
        except ControllerError as error:
            self.in_reset = self._reset_begun = begun_before or self._may_have_reset(error)
            return self._handle_failed_reset(error, case, forced=permit.force)
        self.finish()
        return True

    def _warn_of_running_pods(self, case: Case) -> None:
        """Name, once, the pods that the node still runs as its reset begins. No preview may have seen them."""
        if case.observed.seen is None or self._has_named_pods or self._reset_begun:
            return
        if running := [pod for pod in case.pods if not pod.terminating]:
            self._has_named_pods = True
            self._task.warn(
                f"{self.name} still runs {some(f'pod {pod}' for pod in running)}, which its cordon does not keep away. "
                "The wipe stops that, and any pod that comes back in its place."
            )

    def _describe_reset(self, *, is_empty: bool) -> str:
        if self._reset_begun:
            return f"wiping {self.name}, which takes longer than the 5 s that Spur allows each call"
        return f"wiping {self.name}" if is_empty else f"waiting for Spur to drain and wipe {self.name}"

    def _prepare_reset(self, case: Case) -> None:
        """See that Spur lists the node, and has it drained if it is unhealthy. Note the reset on its Node."""
        task, node = self._task, case.observed.node(self.name)
        if not case.observed.fleet.cluster.lists(self.name):  # after an unfinished removal. Spur removes only these
            task.controller.add([self.name])
        closing.note_closed_directories(task, case)
        if not self._reset_begun:
            keeping_from_batch.drain_if_still_unhealthy(task, self.name, case.observed)
        is_marked = node is not None and node.resetting
        if task.api and self._cordoned_node and not is_marked:
            nodes.note_reset(task.api, self._cordoned_node)

    def _permit_is_stale(self, busy_answers_before: int) -> bool:
        """Return whether we have waited for a busy API server since the gate's facts were read.

        The facts may have changed in that wait. Raise if this keeps happening.
        """
        if self._task.busy_answers <= busy_answers_before:
            self._stale_permits = 0
            return False
        self._stale_permits += 1
        if self._stale_permits > wiping.MOST_STALE_PERMITS:
            raise SpurError(f"Kubernetes is too busy to give the fresh look that wiping {self.name} takes.")
        return True

    def _may_have_reset(self, error: ControllerError) -> bool:
        """Return whether Spur may have begun `k0s reset` in the call that failed with this error."""
        if not isinstance(error, RemovalError):
            return not error.is_refusal
        if error.in_drain:
            return False
        return error.may_have_reset or not self._task.controller.status().active(self.name)

    def _handle_failed_reset(self, error: ControllerError, before: Case, *, forced: bool) -> bool:
        """Find out what a failed call to reset has done, and raise unless the next round can go on from there.

        Return False if the call is to be repeated after a pause, as for a reset that takes longer than one call.
        `before` is the case that the permit was given on.
        """
        task, name = self._task, self.name
        fleet = task.controller.fleet(only=[name])
        if name not in fleet.enrolled:  # only the reply was lost
            self.finish()
            return True
        if fleet.down(name):  # the gate defers it in the next round
            return True
        in_drain = isinstance(error, RemovalError) and error.in_drain
        if in_drain and not forced and self._spurs_drain_waits_in_vain(before, task.observe(fleet)):
            self._spur_cannot_drain = True
            return True
        if in_drain:
            raise DrainError(f"{name} was not removed. {error}.")
        call_was_refused = error.is_refusal and not isinstance(error, RemovalError)
        if call_was_refused or not self._reset_begun:
            raise SpurError(f"{name} was not removed. {error}.")
        if task.expired:
            seconds = task.claim.spec.timeout
            raise SpurError(f"the reset of {name} did not finish in {seconds} s, which is its timeout. {error}.")
        return False

    def _spurs_drain_waits_in_vain(self, before: Case, after: Observation) -> bool:
        """Return whether Spur's drain waits for pods that never go: they have no kubelet, or a finalizer holds them."""
        task, name = self._task, self.name
        if removal.has_lost_kubelet(name, before.observed) and removal.has_lost_kubelet(name, after):
            return True
        held = held_pods.on_an_empty_node(task.api, before.node, before.has_come_back) if task.api else []
        if held:
            task.warn(f"a finalizer holds {some(held)}. That has stopped, so {name} goes without waiting for it.")
        return bool(held)
