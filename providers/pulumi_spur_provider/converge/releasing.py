"""Removing nodes from the cluster: all are cordoned, some drain side by side, and one at a time is reset.

Each node has a `Departure`. One loop takes them all a step further in each round, so nothing here needs a thread.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, takewhile

from ..errors import DrainError, SpurError
from ..plan.model.claims import Claim
from ..plan.model.objects import Workloads
from ..plan.model.observation import Observation
from ..plan.nodes import batch, removal
from ..plan.ownership.intent import Intent
from ..plan.rules import cordons, gate, preview
from ..plan.rules.case import Case
from ..plan.syntax.diagnostics import hosts, some
from ..plan.syntax.hostlist import natural
from .departure import Departure, SharedFacts
from .task import Task
from .turns import Turns

_OBSERVE_SECONDS = 10  # the cluster is read this often, to notice a kubelet that is lost
_REST_FACTOR = 4  # after a read we rest 4 times as long, so a large cluster's API server is busy a fifth of the time
_UNSCHEDULED_POD_SECONDS = 20  # how long a pod may have no Node before a cordon is lifted for it
_MOST_FAILED_UNDOS = 3  # after so many, the API server is taken to be gone and no more are tried


def release(
    task: Task[Claim], intents: Mapping[str, Intent], replacements: frozenset[str], *, is_deletion: bool = False
) -> set[str]:
    """Drain and wipe the nodes in `intents`, and return those that must stay until a later update.

    `intents` says who asked for each wipe. `replacements` are the new nodes that must be Ready first.
    """
    turns = Turns(task)
    shared = SharedFacts(frozenset(intents), is_deletion=is_deletion, replacements=replacements)
    departures = [Departure(task, turns, name, intents[name], shared) for name in sorted(intents, key=natural)]
    try:
        with task.allowing(task.claim.spec.timeout):
            _Release(task, turns, departures).run()
    finally:
        for name in intents:
            turns.end(name)  # or this run's other pools would wait for ever
    deferred = {each.name: each.why_deferred for each in departures if each.why_deferred}
    task.enforce(lambda report: preview.warn_of_deferred(deferred, report))
    return set(deferred)


@dataclass(frozen=True)
class _Queued:
    """A node whose drain has not started, with the gate's answer when the cluster was last read."""

    departure: Departure
    case: Case
    denial: gate.Denial | None  # None if the node may go as soon as its removal is announced

    @property
    def name(self) -> str:
        """Spur's name for the node."""
        return self.departure.name

    @property
    def is_expected_to_go(self) -> bool:
        """Whether it may go now, or only waits for something like a budget. Waiting for new nodes does not count."""
        if self.denial is None:
            return True
        return self.denial.may_pass and "replacement-not-ready" not in self.denial.codes

    @property
    def stops_the_update(self) -> bool:
        """Whether the update will fail when this node's turn comes."""
        if self.denial is None:
            return False
        is_refused_edit = self.denial.response == "refuse" and not self.departure.waits_if_blocked
        return self.denial.response == "stop" or is_refused_edit


class _Release:
    """The loop that takes one claim's departures from the queue, through their drains, to their resets."""

    def __init__(self, task: Task[Claim], turns: Turns, departures: list[Departure]) -> None:
        self._task, self._turns, self._departures, self._now = task, turns, departures, task.session.clock.now
        self._observed: Observation | None = None  # the last read of the whole cluster
        self._observed_at = 0.0
        self._rests_until = 0.0  # the cluster is not read again before this time
        self._most_parallel = 1  # the highest max_parallel of any queued node
        self._queue_progress = ""  # what the queue waits for, in words
        self._uncordoned_for_room: set[str] = set()  # queued nodes that take pods again until their turn
        self._short_of_room_since: float | None = None
        self._errors: list[str] = []
        self._failed: list[Departure] = []

    @property
    def _started(self) -> list[Departure]:
        """The departures that have their turn: they are draining, or waiting for their reset."""
        return [each for each in self._departures if self._turns.holds(each.name)]

    @property
    def _queue(self) -> list[Departure]:
        """The departures that still wait for their turn."""
        return [each for each in self._departures if not (each.is_over or self._turns.holds(each.name))]

    def run(self) -> None:
        """Run rounds until every departure is over. If any failed, raise one error that says what became of each."""
        try:
            while self._started or self._queue:
                self._run_round()
        except SpurError as error:
            interrupted = self._started
            if not interrupted and not self._failed:
                interrupted = self._queue[:1]  # so that the message says what became of at least one node
            self._fail(error, interrupted)
        if self._errors:
            outcome = " ".join([*(each.describe_outcome() for each in self._failed), "Run the update again to go on."])
            raise SpurError("\n".join([*dict.fromkeys(self._errors), outcome]))

    def _run_round(self) -> None:
        """Start the nodes that may start, poll each drain, and take one step with one drained node or else pause."""
        task = self._task
        task.stop_if_cancelled()
        if not any(each.in_reset for each in self._started):
            task.restart_timeout()  # the timeout is for each reset. Drains, and waiting for a turn, do not use it up
        try:
            self._turns.renew()
            while self._is_time_to_observe() and self._observe_and_start():
                task.stop_if_cancelled()
        except SpurError as error:
            if not any(each.in_reset or each.drain for each in self._started):
                raise
            self._fail(error, [])  # the queue stops. Drains and resets under way go on, as they read for themselves
            task.stop_if_cancelled()
        awaited_by_drains = self._poll_drains()
        if self._advance_one_drained_node():
            self._rests_until = 0
        elif self._started or self._queue:
            self._show_progress(awaited_by_drains)
            task.pause()

    def _is_time_to_observe(self) -> bool:
        """Return whether to read the cluster: at first, every 10 s, and when a queued node could start."""
        if not (self._started or self._queue):
            return False
        if self._observed is None:
            return True
        if self._now() < self._rests_until:
            return False
        is_out_of_date = self._now() >= self._observed_at + _OBSERVE_SECONDS
        has_a_free_turn = len(self._task.session.draining) < self._most_parallel
        return is_out_of_date or (has_a_free_turn and bool(self._queue))

    def _observe_and_start(self) -> bool:
        """Read the cluster, ask the gate about each queued node, cordon those that go, and start those that fit.

        Return True if the cluster must be read again at once, because what was read is out of date already.
        """
        began = self._now()
        observed, queue = self._observe_queue()
        if queue and (self._cordon_queue(queue, observed) or self._start_drains(queue, observed)):
            self._observed_at, self._rests_until = began - _OBSERVE_SECONDS, 0
            return True
        self._observed_at = self._now()
        self._rests_until = self._now() + _REST_FACTOR * (self._now() - began)
        return False

    def _observe_queue(self) -> tuple[Observation, list[_Queued]]:
        """Read the cluster once for all queued nodes, and return that with the gate's answer for each.

        A queued node that has left the cluster meanwhile is finished here.
        """
        task, is_first = self._task, self._observed is None
        observed = task.observe(task.controller.fleet(only=[each.name for each in self._started + self._queue]))
        self._observed, self._queue_progress = observed, ""
        for departure in self._queue:
            if is_first:
                departure.adopt_cordon(observed)
            if departure.name not in observed.fleet.enrolled:
                departure.finish()
        queue = [_ask_the_gate(each, observed) for each in self._queue]
        task.stop_if_cancelled()
        if is_first and len(queue) > 1 and any(_cannot_be_parallel(each.case) for each in queue):
            task.warn("drains one node at a time, as removal.max_parallel needs Kubernetes access.")
        return observed, queue

    def _cordon_queue(self, queue: list[_Queued], observed: Observation) -> bool:
        """Cordon the queued nodes that are expected to go, and uncordon the others. Return whether a cordon is new.

        All are cordoned before the first drain, so that no evicted pod lands on a node that goes next.
        """
        has_new_cordon = False
        for each in queue:
            if not each.is_expected_to_go:
                each.departure.uncordon()
            elif each.name not in self._uncordoned_for_room:
                has_new_cordon |= each.departure.cordon(observed)
        return has_new_cordon

    def _start_drains(self, queue: list[_Queued], observed: Observation) -> bool:
        """Start the queued nodes that the gate, `max_parallel` and the disruption budgets allow.

        Return True if nothing was started because the cluster must first be read again.
        """
        under_way = self._turns.nodes_under_way(observed)
        candidates = {each.name: self._as_candidate(each) for each in queue}
        self._most_parallel = max(each.max_parallel for each in candidates.values())
        self._obey_denials(queue, candidates, under_way)
        queue = [each for each in queue if not each.departure.is_over]
        if not queue:
            return False
        # Budgets are not read for a node whose policy waives them, so prefer a node whose policy does not.
        workloads = min(queue, key=lambda each: each.case.policy.ignore_disruption_budgets).case.workloads
        draining = {name: removal.pods_to_evict(name, observed, workloads) for name in under_way}
        chosen = batch.choose([candidates[name] for name in _free_to_start(queue)], draining, workloads.budgets)
        self._note_what_the_queue_awaits(queue, chosen)
        if not chosen.starting:
            self._uncordon_one_for_room(queue, under_way, observed, workloads)
            return False
        self._short_of_room_since = None
        if self._uncordoned_for_room.intersection(chosen.starting):  # it must be cordoned again first
            self._uncordoned_for_room.difference_update(chosen.starting)
            return True
        return not self._take_turns_and_drain(chosen.starting, queue, under_way, observed)

    def _take_turns_and_drain(
        self, starting: Sequence[str], queue: list[_Queued], under_way: Collection[str], observed: Observation
    ) -> bool:
        """Announce the `starting` nodes and begin their drains. Return False if they did not get their turn."""
        by_name = {each.name: each for each in queue}
        if not self._turns.take(starting, under_way, observed):
            return False
        for each in queue:
            each.departure.stop_waiting()
        for name in starting:
            by_name[name].departure.start_drain(by_name[name].case)
        return True

    def _as_candidate(self, queued: _Queued) -> batch.Candidate:
        """Return what `batch.choose` needs to know of this node."""
        claim, case = self._task.claim, queued.case
        size_before = len(claim.members.keys() - claim.effects.newcomers) + len(claim.releasing)
        if queued.departure.inherited:  # its pool is gone, so a percentage is of the nodes that deleted pools left
            size_before = sum(each.inherited for each in self._departures)
        # Without access Spur drains, inside the call that resets. There we can neither watch a budget nor stop.
        max_parallel = case.policy.parallel_of(size_before) if case.observed.seen else 1
        return batch.Candidate(queued.name, case.pods, max_parallel, case.policy.ignore_disruption_budgets)

    def _obey_denials(
        self, queue: list[_Queued], candidates: Mapping[str, batch.Candidate], under_way: Collection[str]
    ) -> None:
        """Act on the gate's denials at the head of the queue: wait, defer or fail.

        A denial further back is left alone, as its cause may pass before that node's turn comes.
        """
        for each in queue:
            departure = each.departure
            if each.denial is None or len(self._started) >= candidates[each.name].max_parallel:
                return
            if each.denial.may_pass and under_way:
                departure.stop_waiting()  # a budget's time to recover begins when the last drain ends
                return
            with self._catching_failure_of(departure):
                departure.obey(each.denial, each.case)
            if self._errors or not departure.is_over:
                return

    def _note_what_the_queue_awaits(self, queue: list[_Queued], chosen: batch.Batch) -> None:
        """Keep, for the progress line, what the first waiting node waits for and which nodes wait for the same."""
        if len(self._started) + len(chosen.starting) >= self._most_parallel:
            return  # they only wait for our own drains
        waits_for = {each.name: each.denial.waits_for for each in queue if each.denial} | chosen.waiting
        for each in queue:
            if awaited := waits_for.get(each.name):
                alike = [name for name in waits_for if waits_for[name] == awaited]
                self._queue_progress = _describe_wait(awaited, alike)
                return

    def _uncordon_one_for_room(
        self, queue: list[_Queued], under_way: Collection[str], observed: Observation, workloads: Workloads
    ) -> None:
        """Uncordon a queued node if a budget has waited a while for a pod that our cordons leave with no Node.

        Pods that go there are evicted twice. That is better than a drain that waits in vain.
        """
        queued = {each.name: each for each in queue}
        found = cordons.in_the_way(list(queued), under_way, observed, workloads)
        a_reset_is_next = any(each.drain is None for each in self._started)  # deleting its Node can free a pod
        if found is None or a_reset_is_next:
            self._short_of_room_since = None
            return
        name, pod = found
        if self._short_of_room_since is None:
            self._short_of_room_since = self._now()
        patience = min(_UNSCHEDULED_POD_SECONDS, queued[name].case.policy.drain_timeout / 4)
        if self._now() >= self._short_of_room_since + patience:
            self._task.warn(
                f"pod {pod} has no Node, and its disruption budget waits for it. "
                f"{name} takes pods again until its own turn, so some may be evicted twice."
            )
            self._uncordoned_for_room.add(name)
            queued[name].departure.uncordon()
            self._short_of_room_since = None

    def _poll_drains(self) -> dict[str, list[str]]:
        """Evict what is left on each draining node, and return what each unfinished drain waits for."""
        waiting = {}
        for departure in self._started:
            if departure.drain and self._observed:
                with self._catching_failure_of(departure):
                    if awaited := departure.drain.poll(self._observed):
                        waiting[departure.name] = awaited
                    else:
                        departure.drain = None
        return waiting

    def _advance_one_drained_node(self) -> bool:
        """Take the next step with one started node that is not draining. Return False if the loop should pause.

        A reset that has begun comes first, so that a cancel leaves at most one node partly wiped.
        """
        drained = [each for each in self._started if each.drain is None]
        if not drained:
            return False
        departure = min(drained, key=lambda each: (not each.in_reset, bool(each.waits_for)))
        with self._catching_failure_of(departure):
            return departure.advance()
        return True

    def _show_progress(self, awaited_by_drains: Mapping[str, list[str]]) -> None:
        """Write one line with what the drains, the first drained node and the queue wait for."""
        parts = []
        if awaited_by_drains:
            awaited = some(chain.from_iterable(awaited_by_drains.values()), 3)
            parts.append(f"draining {hosts(awaited_by_drains)}: waiting for {awaited}")
        if waiting := [each for each in self._started if each.waits_for]:
            parts.append(_describe_wait(waiting[0].waits_for, [waiting[0].name]))
        if self._queue and self._queue_progress:
            parts.append(self._queue_progress)
        if parts:
            self._task.progress("; ".join(parts))

    @contextmanager
    def _catching_failure_of(self, departure: Departure) -> Iterator[None]:
        """Record an error as this node's failure, so that the other started nodes can finish.

        A drain that runs out of time only defers a node whose removal waits if it is blocked.
        """
        try:
            yield
        except DrainError as error:
            if departure.waits_if_blocked:
                departure.defer(str(error))
            else:
                self._fail(error, [departure])
        except SpurError as error:
            self._fail(error, [departure])

    def _fail(self, error: SpurError, failed: list[Departure]) -> None:
        """Keep the error for the end, and call off the `failed` departures and the whole queue."""
        self._errors.append(str(error))
        self._failed += failed
        failed_undos = 0
        for departure in dict.fromkeys(failed + self._queue):
            if failed_undos < _MOST_FAILED_UNDOS and not departure.call_off():
                failed_undos += 1
            departure.is_over = True
            self._turns.end(departure.name)


def _ask_the_gate(departure: Departure, observed: Observation) -> _Queued:
    """Return a queued node with the gate's denial, if any. That it is not announced yet is no denial here."""
    case = departure.build_case(observed)
    verdict = gate.permit_removal(case)
    denial = verdict if isinstance(verdict, gate.Denial) and verdict.response != "announce" else None
    return _Queued(departure, case, denial)


def _free_to_start(queue: list[_Queued]) -> list[str]:
    """Return the nodes that the gate lets go, and that are ahead of any node which will fail the update."""
    ahead_of_a_failure = takewhile(lambda each: not each.stops_the_update, queue)
    return [each.name for each in ahead_of_a_failure if each.denial is None]


def _cannot_be_parallel(case: Case) -> bool:
    """Return whether the policy asks for parallel drains, and there is no Kubernetes access to make them with."""
    return case.policy.max_parallel != 1 and case.observed.seen is None


def _describe_wait(awaited: str, names: Collection[str]) -> str:
    return f"waiting for {awaited} before removing {hosts(names)}"
