"""Taking turns to drain: with this run's other pools through the session, and with other stacks through the record."""

import time
from collections.abc import Collection

from ..plan.model.claims import Claim
from ..plan.model.observation import Observation
from ..plan.model.owners import OwnerRecord
from .task import Task

_LEASE_SECONDS = 60  # a run counts as alive for so long after it last renewed its announcements
_RENEW_SECONDS = 20


class Turns:
    """The nodes of one claim that are draining now, as announced to other pools and stacks.

    An announcement in the owner record lapses unless it is renewed, so a killed run does not hold others up for ever.
    """

    def __init__(self, task: Task[Claim]) -> None:
        self._task, self._now = task, task.session.clock.now
        self._held = frozenset[str]()  # the nodes that have their turn
        self._renewed_at = self._now()
        self._lapses: dict[tuple[str, int | None], float] = {}  # when other stacks' entries lapse, on our clock

    def nodes_under_way(self, observed: Observation) -> frozenset[str]:
        """Return the nodes that this run, or a live run of another stack, is draining.

        What an earlier run of this stack announced does not count, as that run is over.
        """
        details, now = observed.record.details, self._now()
        foreign = {
            (name, details.removing_until.get(name))
            for name, token in details.removing.items()
            if not observed.is_of_this_stack(token)
        }
        self._lapses = {entry: self._lapses.get(entry, now + self._seconds_left(entry[1])) for entry in foreign}
        return self._task.session.draining.union(name for (name, _), lapse in self._lapses.items() if now < lapse)

    def take(self, names: Collection[str], counted: Collection[str], observed: Observation) -> bool:
        """Announce that these nodes start to drain, and return whether that succeeded.

        It fails if a node is no longer ours, or if a drain that is not among the `counted` ones has begun since
        `observed` was read.
        """
        task, taken = self._task, True

        def announce(record: OwnerRecord) -> OwnerRecord:
            nonlocal taken
            begun = _announcements(record) - _announcements(observed.record)
            all_were_counted = all(name in counted for name, _ in begun)
            all_are_ours = all(record.owners.get(name) == task.token for name in names)
            taken = all_were_counted and all_are_ours
            return self._with_announcements(record, names) if taken else record

        with task.session.taking_turns:
            if not task.session.draining.issubset(counted):
                return False
            before, self._held = self._held, self._held.union(names)  # first, as the reply may be lost
            task.edit_record(announce)
            if taken:
                task.session.draining = task.session.draining.union(names)
            else:
                self._held = before
        return taken

    def renew(self, *, force: bool = False) -> None:
        """Extend our announcements in the owner record, if that is due or `force` is set."""
        if self._held and (force or self._now() >= self._renewed_at + _RENEW_SECONDS):
            self._renewed_at = self._now()
            self._task.edit_record(lambda record: self._with_announcements(record, self._held))

    def holds(self, name: str) -> bool:
        """Return whether this node has its turn."""
        return name in self._held

    def end(self, name: str) -> None:
        """Free this node's turn for the other pools of this run. The caller must correct the owner record."""
        if name in self._held:
            self._held -= {name}
            with self._task.session.taking_turns:
                self._task.session.draining -= {name}

    def _with_announcements(self, record: OwnerRecord, names: Collection[str]) -> OwnerRecord:
        """Return the record with these removals announced, each for a lease from now."""
        for name in names:
            until = int(self._server_time()) + _LEASE_SECONDS
            record = record.with_removal(self._task.token, name, under_way=True, until=until)
        return record

    def _seconds_left(self, until: int | None) -> float:
        """Return how long an announcement still holds. One with no end on record gets a whole lease."""
        return _LEASE_SECONDS if until is None else until - self._server_time()

    def _server_time(self) -> float:
        """Return the API server's time, which is the one clock that all stacks share."""
        return (self._task.api and self._task.api.server_time) or time.time()


def _announcements(record: OwnerRecord) -> set[tuple[str, int | None]]:
    """Return each node whose removal is announced, with the time at which that lapses."""
    return {(name, record.details.removing_until.get(name)) for name in record.details.removing}
