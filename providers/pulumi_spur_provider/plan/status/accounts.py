"""The loans that a history describes, and what they add up to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..model.fleet import Fleet
from ..model.history import History, Party, oldest_kept
from ..ownership import changing_hands
from ..syntax import times


class Span(NamedTuple):
    """A stretch of time in Unix seconds. It includes its start, and not its end."""

    start: int
    end: int

    def within(self, other: "Span") -> "Span":
        """Return the part that lies in the other span. It is empty if they do not meet."""
        start = max(self.start, other.start)
        return Span(start, max(start, min(self.end, other.end)))

    @property
    def seconds(self) -> int:
        """Its length."""
        return self.end - self.start


class Loan(NamedTuple):
    """The time for which one cluster or pool had one node."""

    node: str
    holder: Party
    span: Span
    gpus: int | None  # as it began. None if neither the history nor Spur has the number
    lacks_its_end: bool = False  # no entry ends it: the owner record was lost, or release 0.2 took the node


class Account(NamedTuple):
    """A stack, or one of its pools. A `pool` of None is the whole stack, or beside pools its cluster."""

    stack: str
    pool: str | None


@dataclass(frozen=True)
class Usage:
    """What one account has borrowed in a span."""

    account: Account
    reason: str | None  # the pool's input, as of its last loan
    node_hours: float
    gpu_hours: float


def loans(history: History, fleet: Fleet, now: int) -> list[Loan]:
    """Return the loans that have ended, the oldest first, and then those that still run, up to `now`."""
    ledger = _Ledger(now if history.complete_since is None else history.complete_since, fleet)
    for entry in history.entries:
        for name in entry.nodes:
            ledger.end(name, entry.giver, entry.time, entry.gpus, stayed_in_the_cluster=entry.action != "lend")
            ledger.begin(name, entry.taker, entry.time, entry.gpus)
    holds = changing_hands.holds(history.record)
    for name in sorted(holds.keys() | ledger.running.keys()):
        holder = changing_hands.party(holds[name], history.record, giving=name) if name in holds else None
        ledger.end(name, holder, now, None, stayed_in_the_cluster=name in fleet.enrolled)
    return [loan for loan in ledger.ended if not loan.holder.has_written_off]


class _Ledger:
    """The loans so far, as the entries are gone through in order."""

    def __init__(self, unknown_start: int, fleet: Fleet) -> None:
        self.ended: list[Loan] = []
        self.running: dict[str, Loan] = {}  # by node
        self._unknown_start, self._machines = unknown_start, fleet.machines
        self._last_moved: dict[str, int] = {}

    def begin(self, name: str, taker: Party | None, time: int, gpus: int | None) -> None:
        """Note that the node changed hands, and begin the taker's loan if there is one."""
        self._last_moved[name] = time
        if taker:
            self.running[name] = Loan(name, taker, Span(time, time), self._gpus(name, gpus))

    def end(self, name: str, giver: Party | None, time: int, gpus: int | None, *, stayed_in_the_cluster: bool) -> None:
        """End the giver's loan of the node. If no entry began that, it began when the owner record says."""
        begun = self.running.pop(name, None)
        if begun and giver and (begun.holder.stack, begun.holder.pool) == (giver.stack, giver.pool):
            self.ended.append(begun._replace(span=Span(begun.span.start, time)))
            return
        start = time
        if giver:
            since = self._unknown_start if giver.since is None else giver.since
            start = min(max(since, self._last_moved.get(name, 0)), time)
        if begun:  # if the node has left the cluster meanwhile, nothing says when
            end = start if stayed_in_the_cluster else begun.span.start
            self.ended.append(begun._replace(span=Span(begun.span.start, end), lacks_its_end=True))
        if giver:
            self.ended.append(Loan(name, giver, Span(start, time), self._gpus(name, gpus)))

    def _gpus(self, name: str, recorded: int | None) -> int | None:
        return self._machines[name].gpu_count if recorded is None and name in self._machines else recorded


def by_account(all_loans: Iterable[Loan], span: Span, *, by_pool: bool) -> dict[Account, list[Loan]]:
    """Return the parts of these loans that lie in the span, for each stack or each pool, in the order of names."""
    found = defaultdict(list)
    for loan in all_loans:
        if (part := loan.span.within(span)).seconds:
            found[Account(loan.holder.stack, loan.holder.pool if by_pool else None)].append(loan._replace(span=part))
    return {account: found[account] for account in sorted(found, key=lambda each: (each.stack, each.pool or ""))}


def usage(account: Account, its_loans: list[Loan]) -> Usage:
    """Return the sum of an account's loans."""
    node_seconds = sum(loan.span.seconds for loan in its_loans)
    gpu_seconds = sum(loan.span.seconds * (loan.gpus or 0) for loan in its_loans)
    reason = its_loans[-1].holder.reason if account.pool else None
    return Usage(account, reason, node_seconds / times.HOUR, gpu_seconds / times.HOUR)


def known_since(history: History, its_loans: Iterable[Loan], now: int) -> int | None:
    """Return the Unix time before which loans may be missing from the history, or None if it has them all."""
    if history.complete_since is None:
        return now if history.record.holders else None
    oldest = oldest_kept(now)
    began_earlier = any(each.span.start < oldest for each in its_loans)
    return max(history.complete_since, oldest if began_earlier else 0) or None
