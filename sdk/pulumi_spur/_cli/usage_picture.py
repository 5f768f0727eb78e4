"""Who held how many nodes over time, as SVG: a band for each stack or pool, one on top of another."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import accumulate, count
from math import ceil
from zoneinfo import ZoneInfo

from pulumi_spur_provider.plan.status.accounts import Account, Loan, Span
from pulumi_spur_provider.plan.syntax import times

from .._review.tiles import STYLE, box, text
from .usage_output import THE_CLUSTER, between

_WIDTH, _LEFT, _TOP, _COLUMNS, _HEIGHT, _LINE = 880, 64, 84, 784, 240, 22
_BOTTOM = _TOP + _HEIGHT
# Okabe and Ito's colours, which people with colour blindness can tell apart. The last is for "others".
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999")
_MOST_TICKS = 8
# Cron lines for the ticks of the time axis, the densest first, each with its usual gap and the form of its labels.
_TICKS = (
    ("* * * * *", times.MINUTE, "%H:%M"),
    ("*/10 * * * *", 10 * times.MINUTE, "%H:%M"),
    ("0 * * * *", times.HOUR, "%H:%M"),
    ("0 */6 * * *", 6 * times.HOUR, "%a %H:%M"),
    ("0 0 * * *", times.DAY, "%a %m-%d"),
    ("0 0 * * mon", 7 * times.DAY, "%a %m-%d"),
    ("0 0 1 * *", 30 * times.DAY, "%b %Y"),
    ("0 0 1 */3 *", 90 * times.DAY, "%b %Y"),
)


def render(loans: Mapping[Account, list[Loan]], span: Span, zone: str, *, by_pool: bool) -> str:
    """Return the picture of these loans, which lie within the span."""
    bands = _bands(loans, by_pool=by_pool)
    nodes = [_mean_nodes(each, span) for each in bands.values()]
    tops = list(accumulate(nodes, lambda below, band: [a + b for a, b in zip(below, band, strict=True)]))
    peak = round(max(tops[-1]), 6) if tops else 0
    step = next(step for power in count() for n in (1, 2, 5) if (step := n * 10**power) * 5 >= peak)
    most = max(ceil(peak / step), 1) * step
    height = _BOTTOM + 52 + _LINE * len(bands)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}">',
        f"<title>Nodes lent</title><style>{STYLE}.end{{text-anchor:end}}.middle{{text-anchor:middle}}</style>",
        box(0.5, 0, _WIDTH - 1, height, "page", 6),
        text(24, 38, "Nodes lent", "title"),
        text(24, 60, between(span, zone), "soft"),
        *_node_axis(step, most),
        *(_area(top, most, colour) for top, colour in reversed(list(zip(tops, _COLOURS, strict=False)))),
        *_time_axis(span, zone),
        *_legend(bands),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _bands(loans: Mapping[Account, list[Loan]], *, by_pool: bool) -> dict[str, list[Loan]]:
    """Return the loans by their band's label, the largest first. If there are too many, the smallest share one."""
    ranked = sorted(loans, key=lambda account: -_node_seconds(loans[account]))
    named = ranked if len(ranked) <= len(_COLOURS) else ranked[: len(_COLOURS) - 1]
    bands = {f"{each.stack}: {each.pool or THE_CLUSTER}" if by_pool else each.stack: loans[each] for each in named}
    if others := ranked[len(named) :]:
        bands[f"{len(others)} others"] = [loan for account in others for loan in loans[account]]
    return bands


def _node_seconds(loans: list[Loan]) -> int:
    return sum(loan.span.seconds for loan in loans)


def _mean_nodes(loans: list[Loan], span: Span) -> list[float]:
    """Return the mean number of nodes that these loans hold in each column of pixels."""
    changes = [0.0] * (_COLUMNS + 2)
    for loan in loans:
        for when, sign in ((loan.span.start, 1), (loan.span.end, -1)):
            column, part = divmod((when - span.start) * _COLUMNS / span.seconds, 1)
            changes[int(column)] += sign * (1 - part)
            changes[int(column) + 1] += sign * part
    return list(accumulate(changes[:_COLUMNS]))


def _y(nodes: float, most: int) -> float:
    return round(_BOTTOM - nodes * _HEIGHT / most, 1)


def _area(top: list[float], most: int, colour: str) -> str:
    """Return the area between the time axis and this line."""
    heights = [_y(nodes, most) for nodes in top]
    steps = (f"H{_LEFT + x}V{y:g}" for x, y in enumerate(heights) if x == 0 or y != heights[x - 1])
    return f'<path fill="{colour}" d="M{_LEFT} {_BOTTOM}{"".join(steps)}H{_LEFT + _COLUMNS}V{_BOTTOM}z"/>'


def _node_axis(step: int, most: int) -> Iterator[str]:
    for nodes in range(0, most + 1, step):
        y = round(_y(nodes, most))
        yield f'<path class="rule" d="M{_LEFT} {y}h{_COLUMNS}"/>'
        yield text(_LEFT - 8, y + 4, f"{nodes:,}", "soft end")


def _time_axis(span: Span, zone: str) -> Iterator[str]:
    line, _, form = next((each for each in _TICKS if each[1] * _MOST_TICKS >= span.seconds), _TICKS[-1])
    for when in times.firings(line, zone, span.start - 1):
        if when >= span.end:
            return
        x = _LEFT + (when - span.start) * _COLUMNS // span.seconds
        yield f'<path class="rule" d="M{x} {_BOTTOM}v6"/>'
        yield text(x, _BOTTOM + 22, datetime.fromtimestamp(when, ZoneInfo(zone)).strftime(form), "soft middle")


def _legend(bands: Mapping[str, list[Loan]]) -> Iterator[str]:
    """Yield a line for each band, in the order in which they lie on one another."""
    for place, (label, colour) in enumerate(reversed(list(zip(bands, _COLOURS, strict=False)))):
        y = _BOTTOM + 56 + place * _LINE
        yield f'<rect x="{_LEFT}" y="{y - 11}" width="12" height="12" rx="2" fill="{colour}"/>'
        yield text(_LEFT + 20, y, label, room=_COLUMNS - 200)
        yield text(_LEFT + _COLUMNS, y, f"{_node_seconds(bands[label]) / times.HOUR:,.1f} node-hours", "soft end")
