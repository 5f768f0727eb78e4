"""A picture of one week of a replay: its demand, the nodes that the pool held, and its wipes."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby

from .replay import DAY, Replay, Span

_WEEK = 7 * DAY
_WIDTH, _HEIGHT = 880, 372
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 860, 76, 284  # of the plot
_WIPES_BOTTOM, _WIPE_HEIGHT = 332, 7
# It has a background of its own, as a page may be dark while the reader's system is light.
_STYLE = """
text{font:13px -apple-system,"Segoe UI",Helvetica,Arial,sans-serif;fill:#1f2328}
.title{font-size:18px;font-weight:600}.soft{fill:#59636e}
.page{fill:#fff;stroke:#d1d9e0}.rule{stroke:#d1d9e0}.demand{fill:#8fbcea}.wipe{fill:#bc4c00}
.held{fill:none;stroke:#1f2328;stroke-width:1.6}.fixed{stroke:#59636e;stroke-dasharray:5 4}
@media (prefers-color-scheme:dark){
text{fill:#f0f6fc}.soft{fill:#9198a1}.page{fill:#0d1117;stroke:#3d444d}.rule{stroke:#3d444d}
.demand{fill:#3467a3}.wipe{fill:#f0883e}.held{stroke:#f0f6fc}.fixed{stroke:#9198a1}}
"""
_MOST_NODES = 16


def first_week(site: Replay) -> str:
    """Return the SVG. Its title has the figures of that week alone."""
    spans = [span._replace(end=min(span.end, _WEEK)) for span in site.spans if span.start < _WEEK]
    wipes = Counter(when for when, _ in site.wipes if when < _WEEK)
    mean = sum(span.held * (span.end - span.start) for span in spans) / _WEEK
    title = f"A week of autoscale: {mean:.1f} nodes on average, and {wipes.total()} wipes"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        f'<rect class="page" x=".5" y=".5" width="{_WIDTH - 1}" height="{_HEIGHT - 1}" rx="6"/>',
        f'<text class="title" x="20" y="32">{title}</text>',
        *_legend(),
        *_axes(),
        f'<path class="demand" d="M{_LEFT} {_BOTTOM}{_steps(spans, lambda span: span.demand)}V{_BOTTOM}Z"/>',
        f'<path class="held" d="M{_LEFT} {_y(spans[0].held)}{_steps(spans, lambda span: span.held)}"/>',
        f'<path class="fixed" d="M{_LEFT} {_y(_MOST_NODES)}H{_RIGHT}"/>',
        *(_wipe(_x(when), _WIPES_BOTTOM, number) for when, number in wipes.items()),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _legend() -> Iterator[str]:
    yield '<rect class="demand" x="20" y="47" width="20" height="12"/><text x="46" y="58">Demand, in nodes</text>'
    yield '<path class="held" d="M190 53h20"/><text x="216" y="58">Nodes held</text>'
    yield '<path class="fixed" d="M318 53h23"/><text x="347" y="58">A fixed pool for the peak</text>'
    yield f'{_wipe(538, 57, 1)}<text x="547" y="58">One wipe</text>'


def _axes() -> Iterator[str]:
    for nodes in range(0, _MOST_NODES + 1, 4):
        if nodes < _MOST_NODES:
            yield f'<path class="rule" d="M{_LEFT} {_y(nodes)}H{_RIGHT}"/>'
        yield f'<text class="soft" x="{_LEFT - 8}" y="{_y(nodes) + 4}" text-anchor="end">{nodes}</text>'
    yield f'<path class="rule" d="M{_LEFT} {_WIPES_BOTTOM}H{_RIGHT}"/>'
    yield f'<text class="soft" x="{_LEFT - 8}" y="{_WIPES_BOTTOM}" text-anchor="end">Wipes</text>'
    for day in range(8):
        yield f'<path class="rule" d="M{_x(day * DAY)} {_TOP}V{_WIPES_BOTTOM + 6}"/>'
    for day in range(7):
        middle = _x(day * DAY + DAY // 2)
        yield f'<text class="soft" x="{middle}" y="{_WIPES_BOTTOM + 22}" text-anchor="middle">Day {day + 1}</text>'


def _steps(spans: list[Span], nodes: Callable[[Span], int]) -> str:
    """Return the part of a path that follows this number through the spans."""
    return "".join(f"V{_y(number)}H{_x(list(alike)[-1].end)}" for number, alike in groupby(spans, nodes))


def _wipe(x: float, bottom: int, number: int) -> str:
    height = number * _WIPE_HEIGHT
    return f'<rect class="wipe" x="{x - 1:.1f}" y="{bottom - height}" width="2" height="{height}"/>'


def _x(seconds: int) -> float:
    return round(_LEFT + (_RIGHT - _LEFT) * seconds / _WEEK, 1)


def _y(nodes: int) -> int:
    return _BOTTOM - (_BOTTOM - _TOP) * nodes // _MOST_NODES
