"""Giving nodes back: all are cordoned, some drain side by side, and one at a time is reset.

One loop takes each departure a step further, so nothing here needs a thread.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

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
from .departure import Circumstances, Departure
from .task import Task
from .turns import Turns

_SURVEY_SECONDS = 10  # at the latest, to notice a kubelet that is lost
_REST_PER_SURVEY = 4  # so that waiting keeps a large cluster's API server busy for a fifth of the time at most
_PATIENCE_SECONDS = 20  # with a pod that has no Node, before a cordon is lifted for it
_FAILED_UNDOS = 3  # then the API server is taken to be gone


def release(
    task: Task[Claim], names: Mapping[str, Intent], replacements: frozenset[str], *, is_deletion: bool = False
) -> set[str]:
    """Wipe these nodes, each on the intent that it comes with. Return those that must stay for a later update."""
    turns, shared = Turns(task), Circumstances(frozenset(names), not is_deletion, replacements)
    departures = [Departure(task, turns, name, names[name], shared) for name in sorted(names, key=natural)]
    try:
        with task.allowing(task.claim.spec.timeout):
            _Release(task, turns, departures).run()
    finally:
        for name in names:
            turns.end(name)  # or this run's other pools would wait for ever
    deferred = {each.name: each.deferral for each in departures if each.deferral}
    task.enforce(lambda report: preview.warn_of_deferred(deferred, report))
    return set(deferred)


@dataclass(frozen=True)
class _Queued:
    """A node that has not been started on, as the last survey found it."""

    departure: Departure
    case: Case
    denial: gate.Denial | None  # other than that its removal is yet to be announced

    @property
    def is_going(self) -> bool:
        """Now, or once a budget has recovered."""
        return self.denial is None or (self.denial.may_pass and "replacement-not-ready" not in self.denial.codes)

    @property
    def stops_the_update(self) -> bool:
        response = self.denial and self.denial.response
        return response == "stop" or (response == "refuse" and not self.departure.waits_if_blocked)


class _Release:
    def __init__(self, task: Task[Claim], turns: Turns, departures: list[Departure]) -> None:
        self._task, self._turns, self._departures, self._now = task, turns, departures, task.session.clock.now
        self._observed: Observation | None = None
        self._surveyed_at = self._rests_until = 0.0
        self._most_parallel = 1  # of any queued node
        self._queue_waits = ""
        self._reopened: set[str] = set()  # queued, and uncordoned to make room
        self._short_of_room_since: float | None = None
        self._causes: list[str] = []
        self._failed: list[Departure] = []

    @property
    def _started(self) -> list[Departure]:
        return [each for each in self._departures if self._turns.holds(each.name)]

    @property
    def _queue(self) -> list[Departure]:
        return [each for each in self._departures if not (each.is_over or self._turns.holds(each.name))]

    def run(self) -> None:
        try:
            while self._started or self._queue:
                self._round()
        except SpurError as error:
            self._fail(error, self._started or ([] if self._failed else self._queue[:1]))
        if self._causes:
            outcome = " ".join([*(each.outcome() for each in self._failed), "Run the update again to go on."])
            raise SpurError("\n".join([*dict.fromkeys(self._causes), outcome]))

    def _round(self) -> None:
        task = self._task
        task.stop_if_cancelled()
        if not any(each.in_reset for each in self._started):
            task.restart_timeout()  # it is for each reset. Drains, and waiting for a turn, come on top
        try:
            self._turns.renew()
            while self._is_time_to_survey() and self._survey():
                task.stop_if_cancelled()
        except SpurError as error:
            if not any(each.in_reset or each.drain for each in self._started):
                raise
            self._fail(error, [])  # those under way take their own look
            task.stop_if_cancelled()
        drains = self._poll_drains()
        if self._advance_one():
            self._rests_until = 0
        elif self._started or self._queue:
            self._say_what_is_awaited(drains)
            task.pause()

    def _is_time_to_survey(self) -> bool:
        if not (self._started or self._queue):
            return False
        if self._observed is None or self._now() >= max(self._surveyed_at + _SURVEY_SECONDS, self._rests_until):
            return True
        has_room = len(self._task.session.draining) < self._most_parallel
        return has_room and bool(self._queue) and self._now() >= self._rests_until

    def _survey(self) -> bool:
        """Cordon all that go, and start those that fit. True if it takes another look to go on."""
        began, is_first = self._now(), self._observed is None
        # One look serves every node in the queue. A reset takes a look of its own.
        observed = self._task.observe(
            self._task.controller.fleet(only=[each.name for each in self._started + self._queue])
        )
        self._observed, self._queue_waits = observed, ""
        for departure in self._queue:
            if is_first:
                departure.adopt_cordon(observed)
            if departure.name not in observed.fleet.enrolled:
                departure.finish()
        queue = [_judged(each, each.case(observed)) for each in self._queue]
        self._task.stop_if_cancelled()
        if is_first and len(queue) > 1 and any(_forgoes_parallel(each.case) for each in queue):
            self._task.warn("drains one node at a time, as removal.max_parallel needs Kubernetes access.")
        if queue and (self._cordon(queue, observed) or self._start(queue, observed)):
            self._surveyed_at, self._rests_until = began - _SURVEY_SECONDS, 0
            return True
        self._surveyed_at = self._now()
        self._rests_until = self._now() + _REST_PER_SURVEY * (self._now() - began)
        return False

    def _cordon(self, queue: list[_Queued], observed: Observation) -> bool:
        """So that no evicted pod lands on a node that goes next. True if any was not cordoned yet."""
        cordoned = False
        for each in queue:
            if not each.is_going:
                each.departure.uncordon()
            elif each.departure.name not in self._reopened:
                cordoned |= each.departure.cordon(observed)
        return cordoned

    def _start(self, queue: list[_Queued], observed: Observation) -> bool:
        """True if the choice is out of date before it is made."""
        under_way = self._turns.under_way(observed)
        candidates = {each.departure.name: self._candidate(each.case, each.departure) for each in queue}
        self._most_parallel = max(each.max_parallel for each in candidates.values())
        self._obey_the_gate(queue, candidates, under_way)
        queue = [each for each in queue if not each.departure.is_over]
        if not queue:
            return False
        ahead_of_a_refusal = takewhile(lambda each: not each.stops_the_update, queue)
        free = {each.departure.name: each for each in ahead_of_a_refusal if each.denial is None}
        # Budgets are not read for a node whose policy waives them.
        workloads = min(queue, key=lambda each: each.case.policy.ignore_disruption_budgets).case.workloads
        draining = {name: removal.pods_to_evict(name, observed, workloads) for name in under_way}
        chosen = batch.choose(map(candidates.__getitem__, free), draining, workloads.budgets)
        self._note_waiting(queue, chosen)
        if not chosen.starting:
            self._make_room(queue, under_way, observed, workloads)
            return False
        self._short_of_room_since = None
        if self._reopened.intersection(chosen.starting):
            self._reopened.difference_update(chosen.starting)
            return True
        # Spur's drain is one long call, during which we cannot say that we are still at work.
        silences = {name: _seconds_of_spurs_drain(free[name].case) for name in chosen.starting}
        if not self._turns.take(silences, under_way, observed):
            return True
        for each in queue:
            each.departure.stop_waiting()
        for name in chosen.starting:
            free[name].departure.start_drain(free[name].case)
        return False

    def _candidate(self, case: Case, departure: Departure) -> batch.Candidate:
        claim, policy = self._task.claim, case.policy
        size = len(claim.members.keys() - claim.effects.newcomers) + len(claim.releasing)
        if departure.inherited:  # its pool is gone
            size = sum(each.inherited for each in self._departures)
        return batch.Candidate(
            departure.name,
            case.pods,
            # Spur drains inside the call that resets, where we can neither watch a budget nor stop.
            policy.parallel_of(size) if case.observed.seen else 1,
            policy.ignore_disruption_budgets,
        )

    def _obey_the_gate(
        self, queue: list[_Queued], candidates: Mapping[str, batch.Candidate], under_way: Collection[str]
    ) -> None:
        """A denial counts once it is that node's turn, as its cause may pass before then."""
        for each in queue:
            departure = each.departure
            if each.denial is None or len(self._started) >= candidates[departure.name].max_parallel:
                return
            if each.denial.may_pass and under_way:
                departure.stop_waiting()  # a budget's time to recover begins when the last drain ends
                return
            with self._failing(departure):
                departure.obey(each.denial, each.case)
            if self._causes or not departure.is_over:
                return

    def _note_waiting(self, queue: list[_Queued], chosen: batch.Batch) -> None:
        if len(self._started) + len(chosen.starting) >= self._most_parallel:
            return  # they only wait for our own drains
        waiting = {each.departure.name: each.denial.waits_for for each in queue if each.denial} | chosen.waiting
        if first := next(filter(None, (waiting.get(each.departure.name) for each in queue)), None):
            self._queue_waits = _before_removing(first, [name for name in waiting if waiting[name] == first])

    def _make_room(
        self, queue: list[_Queued], under_way: Collection[str], observed: Observation, workloads: Workloads
    ) -> None:
        """To evict a pod twice is better than to wait for it in vain."""
        queued = {each.departure.name: each for each in queue}
        found = cordons.in_the_way(list(queued), under_way, observed, workloads)
        if found is None or any(each.drain is None for each in self._started):  # a Node's deletion can free a pod
            self._short_of_room_since = None
            return
        name, pod = found
        if self._short_of_room_since is None:
            self._short_of_room_since = self._now()
        patience = min(_PATIENCE_SECONDS, queued[name].case.policy.drain_timeout / 4)
        if self._now() >= self._short_of_room_since + patience:
            self._task.warn(
                f"pod {pod} has no Node, and its disruption budget waits for it. "
                f"{name} takes pods again until its own turn, so some may be evicted twice."
            )
            self._reopened.add(name)
            queued[name].departure.uncordon()
            self._short_of_room_since = None

    def _poll_drains(self) -> dict[str, list[str]]:
        """What each drain waits for."""
        waiting = {}
        for departure in self._started:
            if departure.drain and self._observed:
                with self._failing(departure):
                    if awaited := departure.drain.poll(self._observed):
                        waiting[departure.name] = awaited
                    else:
                        departure.drain = None
        return waiting

    def _advance_one(self) -> bool:
        """A reset is seen through before the next begins, so that a cancel leaves one node partly wiped at most."""
        ready = [each for each in self._started if each.drain is None]
        if not ready:
            return False
        departure = min(ready, key=lambda each: (not each.in_reset, bool(each.waits_for)))
        with self._failing(departure):
            return departure.advance()
        return True

    def _say_what_is_awaited(self, drains: Mapping[str, list[str]]) -> None:
        awaited = some((what for each in drains.values() for what in each), 3)
        parts = [f"draining {hosts(drains)}: waiting for {awaited}"] if drains else []
        parts += [_before_removing(each.waits_for, [each.name]) for each in self._started if each.waits_for][:1]
        if text := "; ".join([*parts, self._queue_waits] if self._queue and self._queue_waits else parts):
            self._task.progress(text)

    @contextmanager
    def _failing(self, departure: Departure) -> Iterator[None]:
        """One node's failure leaves the others that were started to finish."""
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
        """No other node is started on, so the whole queue stays."""
        self._causes.append(str(error))
        self._failed += failed
        failed_undos = 0
        for departure in dict.fromkeys(failed + self._queue):
            if failed_undos < _FAILED_UNDOS:
                failed_undos += not departure.step_back()
            departure.is_over = True
            self._turns.end(departure.name)


def _judged(departure: Departure, case: Case) -> _Queued:
    verdict = gate.permit_removal(case)
    denial = verdict if isinstance(verdict, gate.Denial) and verdict.response != "announce" else None
    return _Queued(departure, case, denial)


def _forgoes_parallel(case: Case) -> bool:
    return case.policy.max_parallel != 1 and case.observed.seen is None


def _seconds_of_spurs_drain(case: Case) -> int:
    return 0 if case.observed.seen else case.policy.drain_timeout


def _before_removing(awaited: str, names: Collection[str]) -> str:
    return f"waiting for {awaited} before removing {hosts(names)}"
