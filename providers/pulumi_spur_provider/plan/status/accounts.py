"""The loans that a history describes, and what they add up to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..model.fleet import Machine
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
    gpus: int | None  # None if neither the history nor Spur has the number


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


def loans(history: History, machines: Mapping[str, Machine], now: int) -> Iterator[Loan]:
    """Yield the loans that have ended, the oldest first, and then those that still run, up to `now`.

    A loan begins at the entry before its end. Where there is none, it begins at the time that the owner record has,
    or else as the history does.
    """
    last_moved: dict[str, int] = {}
    gpus = {name: machine.gpu_count for name, machine in machines.items()}
    unknown_start = now if history.complete_since is None else history.complete_since

    def loan(name: str, holder: Party, end: int) -> Loan:
        start = max(unknown_start if holder.since is None else holder.since, last_moved.get(name, 0))
        return Loan(name, holder, Span(min(start, end), end), gpus.get(name))

    for entry in history.entries:
        for name in entry.nodes:
            if entry.gpus is not None:
                gpus[name] = entry.gpus
            if entry.giver and not entry.giver.has_written_off:
                yield loan(name, entry.giver, entry.time)
            last_moved[name] = entry.time
    for name, hold in changing_hands.holds(history.record).items():
        if not hold.is_written_off:
            yield loan(name, changing_hands.party(hold, history.record, giving=name), now)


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
