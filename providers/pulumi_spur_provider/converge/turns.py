"""Taking turns to drain: with this run's other pools through the session, and with other stacks through the record."""

import time
from collections.abc import Collection, Mapping

from ..plan.model.claims import Claim
from ..plan.model.observation import Observation
from ..plan.model.owners import OwnerRecord
from .task import Task

_LEASE_SECONDS = 60  # for so long after its last word, a run counts as alive
_RENEW_SECONDS = 20


class Turns:
    def __init__(self, task: Task[Claim]) -> None:
        self._task, self._now = task, task.session.clock.now
        self._held: dict[str, int] = {}  # node to the seconds for which a call may keep us from renewing
        self._renewed_at = self._now()
        self._lapses: dict[tuple[str, int | None], float] = {}  # of other stacks' entries, on our own clock

    def under_way(self, observed: Observation) -> frozenset[str]:
        """The nodes that any pool or stack is draining. What an earlier run of this stack announced is over."""
        details, now = observed.record.details, self._now()
        foreign = {
            (name, details.removing_until.get(name))
            for name, token in details.removing.items()
            if not observed.is_of_this_stack(token)
        }
        self._lapses = {entry: self._lapses.get(entry, now + self._seconds_left(entry[1])) for entry in foreign}
        return self._task.session.draining.union(name for (name, _), lapse in self._lapses.items() if now < lapse)

    def take(self, names: Mapping[str, int], counted: Collection[str], observed: Observation) -> bool:
        """Announce these removals, unless one has begun that was not `counted` as they were chosen from `site`."""
        task, taken = self._task, True

        def announce(record: OwnerRecord) -> OwnerRecord:
            nonlocal taken
            begun = _entries(record) - _entries(observed.record)
            taken = all(name in counted for name, _ in begun) and all(record.owners.get(n) == task.token for n in names)
            return self._announced(record, names) if taken else record

        with task.session.taking_turns:
            if not task.session.draining.issubset(counted):
                return False
            before, self._held = self._held, self._held | dict(names)  # first, as the reply may be lost
            task.edit_record(announce)
            if taken:
                task.session.draining = task.session.draining.union(names)
            else:
                self._held = before
        return taken

    def renew(self, *, force: bool = False) -> None:
        if self._held and (force or self._now() >= self._renewed_at + _RENEW_SECONDS):
            self._renewed_at = self._now()
            self._task.edit_record(lambda record: self._announced(record, self._held))

    def holds(self, name: str) -> bool:
        return name in self._held

    def end(self, name: str) -> None:
        """In this process only. The record is the caller's to correct."""
        if self._held.pop(name, None) is not None:
            with self._task.session.taking_turns:
                self._task.session.draining -= {name}

    def _announced(self, record: OwnerRecord, names: Mapping[str, int]) -> OwnerRecord:
        for name, busy_seconds in names.items():
            until = int(self._server_time()) + busy_seconds + _LEASE_SECONDS
            record = record.with_removal(self._task.token, name, under_way=True, until=until)
        return record

    def _seconds_left(self, until: int | None) -> float:
        return _LEASE_SECONDS if until is None else until - self._server_time()

    def _server_time(self) -> float:
        """The one clock that all stacks share."""
        return (self._task.api and self._task.api.server_time) or time.time()


def _entries(record: OwnerRecord) -> set[tuple[str, int | None]]:
    return {(name, record.details.removing_until.get(name)) for name in record.details.removing}
