"""The history: each time that nodes have changed hands, as it is stored. All the stacks of a cluster share it."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..specs.inputs import Names
from ..syntax import times
from .owners import OwnerRecord
from .stored import SharedDocument, SharedPart

MONTHS_KEPT = 13  # whole months, beside the current one
MOST_RECENT_BYTES = 64 * 1024  # of the room that the owner record leaves in its ConfigMap


class Party(SharedPart):
    """The cluster or pool that gave or got nodes."""

    stack: str
    pool: str | None = None  # None is the cluster itself
    reason: str | None = None  # the pool's input of that name
    since: int | None = None  # for a giver, the Unix time at which it got the nodes, where that was recorded
    has_written_off: bool = False  # it holds them, but they are dead for good and count for nothing


class Entry(SharedPart):
    """One change of hands, for a group of nodes with the same facts."""

    id: str
    time: int  # on the controller's clock
    nodes: Names
    gpus: int | None = None  # of each node, where that is known
    action: str  # lend, adopt, move, write off, abandon or return
    cause: str  # edit or automatic
    why: str  # the step's reason, such as `expired`
    giver: Party | None = None
    taker: Party | None = None


class Recent(SharedDocument):
    """The entries that were written with the owner record, and have not been moved to their month yet."""

    entries: tuple[Entry, ...] = ()
    complete_since: int = 0  # before this Unix time, entries may be missing
    last_time: int = 0  # of the newest entry, also once that is moved out

    def with_entries(self, new: Iterable[Entry], room: int) -> "Recent":
        """Return it with these entries added, in at most `room` bytes. Few of the earlier ones may wait to be moved."""
        earlier = self._cut_to(MOST_RECENT_BYTES)
        entries = (*earlier.entries, *new)
        return earlier.model_copy(
            update={"entries": entries, "last_time": entries[-1].time if entries else self.last_time}
        )._cut_to(room)

    def _cut_to(self, most_bytes: int) -> "Recent":
        """Return it without the oldest entries that do not fit, and noting from when it is complete."""
        kept, complete_since = list(self.entries), self.complete_since
        excess = len(self.dump_shortest()) - most_bytes
        while kept and excess > 0:
            dropped = kept.pop(0)
            excess -= len(dropped.model_dump_json(exclude_defaults=True))
            complete_since = max(complete_since, dropped.time + 1)
        return self.model_copy(update={"entries": tuple(kept), "complete_since": complete_since})

    def time_of_next(self, now: int) -> int:
        """Return the time for new entries. Two runs may read the clock a second apart, which must not reorder them."""
        return self.last_time if 0 < self.last_time - now < times.MINUTE else now

    def without(self, moved: Iterable[Entry]) -> "Recent":
        """Return it without these entries."""
        ids = {entry.id for entry in moved}
        return self.model_copy(update={"entries": tuple(entry for entry in self.entries if entry.id not in ids)})


class Month(SharedDocument):
    """The entries of one month in UTC. A month takes the place of the one that has become too old to keep."""

    entries: tuple[Entry, ...] = ()

    def with_entries(self, new: list[Entry]) -> "Month":
        """Return it with those of these entries that it lacks, and without the entries that are too old by then."""
        oldest, ids = oldest_kept(max(entry.time for entry in new)), {entry.id for entry in self.entries}
        kept = (entry for entry in self.entries if entry.time >= oldest)
        return self.model_copy(update={"entries": (*kept, *(entry for entry in new if entry.id not in ids))})


@dataclass(frozen=True)
class History:
    """All that is known of who had which node."""

    entries: list[Entry]  # the oldest first
    record: OwnerRecord  # which has the loans that still run
    complete_since: int | None  # None if no update has begun a history yet


def place_of(when: int) -> int:
    """Return the number of the place in which the month of this Unix time is stored."""
    return times.month_number(when) % (MONTHS_KEPT + 1)


def oldest_kept(now: int) -> int:
    """Return the Unix time from which on entries are kept."""
    return times.start_of_month(times.month_number(now) - MONTHS_KEPT)
