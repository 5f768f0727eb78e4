"""What `pulumi-spur history` prints."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import groupby

from pulumi_spur_provider.plan.model.changes import BATCH, CLUSTER, WRITTEN_OFF, pool_holder
from pulumi_spur_provider.plan.model.history import Entry, History, Party
from pulumi_spur_provider.plan.status.accounts import Loan, Span
from pulumi_spur_provider.plan.syntax import times
from pulumi_spur_provider.plan.syntax.diagnostics import quote
from pulumi_spur_provider.plan.syntax.hostlist import fold, natural

from .._review.text import printable
from . import tables
from .usage_output import between

COLUMNS = ("time", "node", "action", "cause", "why", "stack", "pool", "reason", "gpus", "from", "to")


def select(history: History, names: frozenset[str] | None, span: Span) -> list[Entry]:
    """Return the entries in the span, with only these nodes. None is every node."""
    found = [entry for entry in history.entries if span.start <= entry.time < span.end]
    if names is None:
        return found
    return [entry.model_copy(update={"nodes": entry.nodes & names}) for entry in found if entry.nodes & names]


def rows(entries: list[Entry], zone: str) -> list[dict[str, tables.Value]]:
    """Return a row for each node of each entry. Its stack and pool are the taker's, or else the giver's."""
    found: list[dict[str, tables.Value]] = []
    for entry in entries:
        time, party = times.in_iso(entry.time, zone), entry.taker or entry.giver or Party(stack="")
        facts = (entry.action, entry.cause, entry.why, party.stack, party.pool, party.reason, entry.gpus, *_ends(entry))
        found += (dict(zip(COLUMNS, (time, name, *facts), strict=True)) for name in sorted(entry.nodes, key=natural))
    return found


def text(entries: list[Entry], names: frozenset[str], loans: list[Loan], span: Span, zone: str) -> str:
    """Return the entries as a table, after lines that say who had these nodes as the span began."""
    held = [printable(line) for line in _held_at_start(names, loans, span.start, zone)]
    if not entries:
        return "\n".join([*held, f"Nothing changed hands {between(span, zone)}."])
    header = ("TIME", "NODES", "ACTION", "FROM", "TO", "WHY")
    table = tables.as_lines(header, _table_rows(entries, zone))
    return "\n".join([*held, "", *table] if held else table)


def _table_rows(entries: list[Entry], zone: str) -> Iterator[tables.Row]:
    """Yield a row for each entry. Neighbours that would differ only in their nodes share one."""
    folded = cache(fold)  # the same nodes come again and again
    for (time, *facts), alike in groupby(entries, lambda entry: _cells(entry, zone)):
        yield time, folded(frozenset(name for entry in alike for name in entry.nodes)), *facts


def _cells(entry: Entry, zone: str) -> tables.Row:
    why = f"{entry.why} ({entry.cause})"
    if entry.taker and entry.taker.reason and not entry.taker.has_written_off:
        why += f", for {quote(entry.taker.reason)}"
    return times.in_words(entry.time, zone), entry.action, *_ends(entry), why


def _held_at_start(names: frozenset[str], loans: list[Loan], start: int, zone: str) -> Iterator[str]:
    by_loan = defaultdict(list)
    for loan in loans:
        if loan.node in names and loan.span.start < start <= loan.span.end:
            purpose = f", for {quote(loan.holder.reason)}" if loan.holder.reason else ""
            by_loan[loan.span.start, _in_words(loan.holder), purpose].append(loan.node)
    for (since, holder, purpose), held in sorted(by_loan.items()):
        then, began = times.in_words(start, zone), times.in_words(since, zone)
        yield f"On {then}, {holder} had {fold(held)}, since {began}{purpose}."
    others = names.difference(*by_loan.values())
    if others and any(loan.span.start < start for loan in loans):  # else the history had not begun
        yield f"On {times.in_words(start, zone)}, no stack had {fold(others)}."


def _ends(entry: Entry) -> tuple[str, str]:
    """Return who gave the nodes and who got them, in words."""
    unrecorded = {"lend": BATCH, "return": BATCH, "move": CLUSTER}.get(entry.action, "nobody")
    return _in_words(entry.giver) if entry.giver else unrecorded, _in_words(entry.taker) if entry.taker else unrecorded


def _in_words(party: Party) -> str:
    if party.has_written_off:
        return WRITTEN_OFF
    return f"{pool_holder(party.pool) if party.pool else CLUSTER} of {party.stack}"
