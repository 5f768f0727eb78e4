"""What `pulumi-spur usage` prints."""

from pulumi_spur_provider.plan.status.accounts import Span, Usage
from pulumi_spur_provider.plan.syntax import times

from . import tables

COLUMNS = ("stack", "pool", "node_hours", "gpu_hours", "reason", "since", "until")
THE_CLUSTER = "(the cluster)"  # no pool can have this name


def rows(totals: list[Usage], span: Span, zone: str) -> list[dict[str, tables.Value]]:
    """Return a row for each account."""
    dates = (times.in_iso(span.start, zone), times.in_iso(span.end, zone))
    found = (
        (*each.account, round(each.node_hours, 3), round(each.gpu_hours, 3), each.reason, *dates) for each in totals
    )
    return [dict(zip(COLUMNS, row, strict=True)) for row in found]


def text(totals: list[Usage], span: Span, zone: str, *, by_pool: bool) -> str:
    """Return the span, and a table with a row for each account and one for their sum."""
    if not totals:
        return f"Nothing was lent {between(span, zone)}."

    def row(stack: str, pool: str, node_hours: str, gpu_hours: str, reason: str) -> tables.Row:
        return (stack, pool, node_hours, gpu_hours, reason) if by_pool else (stack, node_hours, gpu_hours)

    body = [
        row(each.account.stack, each.account.pool or THE_CLUSTER, *_hours([each]), each.reason or "") for each in totals
    ]
    header, total = row("STACK", "POOL", "NODE-HOURS", "GPU-HOURS", "REASON"), row("in all", "", *_hours(totals), "")
    table = tables.as_lines(header, [*body, total], numbers=("NODE-HOURS", "GPU-HOURS"))
    return "\n".join([f"Lent {between(span, zone)}:", "", *table])


def between(span: Span, zone: str) -> str:
    """Return a span in words. An empty one stands for the time before all that the history has."""
    if not span.seconds:
        return f"before {times.in_words(span.end, zone)}, as far as the history goes"
    return f"from {times.in_words(span.start, zone)} to {times.in_words(span.end, zone)}"


def _hours(totals: list[Usage]) -> tuple[str, str]:
    return f"{sum(each.node_hours for each in totals):,.1f}", f"{sum(each.gpu_hours for each in totals):,.1f}"
