"""A review as SVG: a row for each holder, a column for each zone, and a tile for each node."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from math import ceil

from pulumi_spur_provider.plan.model.changes import BATCH
from pulumi_spur_provider.plan.syntax.diagnostics import count
from pulumi_spur_provider.plan.syntax.hostlist import fold, natural

from .model import DESTRUCTIVE, EFFECTS, Effect, Node, Review, holder_order
from .text import printable, shortened

_WIDTH, _MARGIN, _LABELS, _GAP = 880, 24, 170, 16
_LETTER = 7.3  # the width of one, in the 12 px monospace that names are set in
_SQUARE = 11
_MOST_NAMED = 100  # a larger fleet gets squares
_MOST_LINES, _MOST_ZONES, _MOST_HOLDERS = 10, 6, 30

# Each effect has a sign, drawn within a square, as well as a colour.
_MARKS: dict[Effect, tuple[str, str]] = {
    "wipe": ("#cf222e", "M3 3l5 5m0-5l-5 5"),
    "wipe-later": ("#bc4c00", "M5.5 2.5v3.5m0 2.5v.1"),
    "stop": ("#8250df", "M2.5 5.5h6"),
    "join": ("#1a7f37", "M2.5 5.5h6m-3-3v6"),
    "move": ("#0969da", "M4 2.5l3.5 3l-3.5 3"),
}
# The picture has its own background, so it is legible also where the page's theme is not the browser's.
_STYLE = """
text{font:13px -apple-system,"Segoe UI",Helvetica,Arial,sans-serif;fill:#1f2328}
.title{font-size:18px}.title,.head{font-weight:600}.soft{fill:#59636e}
.name,.marked{font:12px ui-monospace,Menlo,Consolas,"DejaVu Sans Mono",monospace}
.page{fill:#fff;stroke:#d1d9e0}.rule{stroke:#d1d9e0}.member{fill:#b6d4f2}.batch{fill:#e1e5ea}
.sign{fill:none;stroke:#fff;stroke-width:1.7;stroke-linecap:round;stroke-linejoin:round}
@media (prefers-color-scheme:dark){
text{fill:#f0f6fc}.soft{fill:#9198a1}.page{fill:#0d1117;stroke:#3d444d}.rule{stroke:#3d444d}
.member{fill:#24456e}.batch{fill:#2f363f}}
.marked{fill:#fff;font-weight:700}
"""


@dataclass(frozen=True)
class _Tiles:
    width: int
    height: int
    gap: int
    across: int  # in one cell

    @property
    def named(self) -> bool:
        return self.width > _SQUARE


class _Picture:
    """Drawn from the top down."""

    def __init__(self, review: Review) -> None:
        self.review = review
        self.parts: list[str] = []
        self.y = _MARGIN - 8
        self.zones = _headings(((node.zone, node) for node in review.nodes), _MOST_ZONES, "other zones")
        columns = list(dict.fromkeys(self.zones.values()))
        pitch = (_WIDTH - 2 * _MARGIN - _LABELS + _GAP) // max(len(columns), 1)
        self.lefts = {column: _MARGIN + _LABELS + index * pitch for index, column in enumerate(columns)}
        self.room = pitch - _GAP
        self.tiles = _tiles(review.nodes, self.room)

    def heading(self) -> None:
        for line in textwrap.wrap(self.review.verdict, 72):
            self.y += 24
            self.parts.append(_text(_MARGIN, self.y, line, "title"))
        for line in textwrap.wrap(_caption(self.review), 110, max_lines=3, placeholder=" …"):
            self.y += 20
            self.parts.append(_text(_MARGIN, self.y, line, "soft"))

    def grid(self) -> None:
        self.y += 44
        for column, left in self.lefts.items():
            label = f"zone {column}" if column and column in self.zones else column or "no zone"
            self.parts.append(_text(left, self.y - 10, label, "head", self.room))
        self.rule()
        for holder, nodes in _rows(self.review).items():
            self.parts.append(_text(_MARGIN, self.y + 24, holder, "head", _LABELS - _GAP))
            self.parts.append(_text(_MARGIN, self.y + 42, _size(self.review, holder, nodes), "soft"))
            cells = defaultdict(list)
            for node in nodes:
                cells[self.lefts[self.zones[node.zone]]].append(node)
            self.y = max(self.y + 42, *(self.cell(left, cell) for left, cell in cells.items())) + 12
            self.rule()

    def cell(self, left: int, nodes: list[Node]) -> int:
        """Returns its bottom. One that overflows keeps the nodes that change."""
        tiles, order = self.tiles, [*EFFECTS, None]
        room = len(nodes) if tiles.named else tiles.across * _MOST_LINES
        drawn = sorted(nodes, key=lambda node: order.index(node.effect))[:room]
        for index, node in enumerate(sorted(drawn, key=lambda node: node.effect is not None)):
            line, place = divmod(index, tiles.across)
            top = self.y + 12 + line * (tiles.height + tiles.gap)
            self.parts.append(_tile(left + place * (tiles.width + tiles.gap), top, node, tiles))
        bottom = top + tiles.height
        if len(nodes) > room:
            bottom += 16
            self.parts.append(_text(left, bottom, f"{len(nodes) - room:,} more", "soft"))
        return bottom

    def legend(self) -> None:
        labels = {effect: f"{len(nodes):,} {EFFECTS[effect]}" for effect, nodes in self.review.changes.items()}
        for effect, nodes in self.review.changes.items():
            self.y += 22
            left = _MARGIN + 36 + ceil(max(map(len, labels.values())) * _LETTER)
            self.parts += [_mark(_MARGIN, self.y - 10, effect), _text(_MARGIN + 20, self.y, labels[effect])]
            self.parts.append(_text(left, self.y, fold(node.name for node in nodes), "name", _WIDTH - _MARGIN - left))

    def rule(self) -> None:
        self.parts.append(f'<path class="rule" d="M{_MARGIN} {self.y}.5H{_WIDTH - _MARGIN}"/>')


def render(review: Review) -> str:
    picture = _Picture(review)
    picture.heading()
    if review.nodes:
        picture.grid()
        picture.legend()
    height = picture.y + _MARGIN
    size = f'width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">',
            f"<title>{review.verdict}</title><style>{_STYLE}</style>",
            f'<rect class="page" x=".5" y=".5" width="{_WIDTH - 1}" height="{height - 1}" rx="8"/>',
            *picture.parts,
            "</svg>\n",
        ]
    )


def _caption(review: Review) -> str:
    sentences = [] if review.whole_fleet else ["This preview describes only the clusters and pools that change."]
    for each in review.partitions:
        amounts = (f"{number:+,} {unit}" for number, unit in ((each.cpus, "CPUs"), (each.gpus, "GPUs")) if number)
        sentences.append(f"Partition {each.name}: {', '.join(amounts)}.")
    return " ".join(sentences)


def _tiles(nodes: tuple[Node, ...], room: int) -> _Tiles:
    named = ceil(max((len(node.name) for node in nodes), default=0) * _LETTER) + _SQUARE + 14
    width, height, gap = (named, 26, 5) if len(nodes) <= _MOST_NAMED and named <= room else (_SQUARE, _SQUARE, 2)
    return _Tiles(width, height, gap, (room + gap) // (width + gap))


def _row_of(node: Node) -> str:
    """A node is drawn in the pool that it joins, or in the one that it is wiped out of."""
    return node.before if node.effect in DESTRUCTIVE else node.after


def _rows(review: Review) -> dict[str, list[Node]]:
    holders = _headings(((_row_of(node), node) for node in review.nodes), _MOST_HOLDERS, "others")
    rows: dict[str, list[Node]] = {row: [] for row in sorted(holders.values(), key=holder_order)}
    for node in review.nodes:
        rows[holders[_row_of(node)]].append(node)
    return rows


def _headings(keyed: Iterable[tuple[str, Node]], most: int, rest: str) -> dict[str, str]:
    """Each key's heading, in order. Where there are too many, those with the fewest changes share the last."""
    changes: dict[str, int] = defaultdict(int)
    for key, node in keyed:
        changes[key] += node.effect is not None
    ranked = sorted(changes, key=lambda key: (key != BATCH, -changes[key], natural(key)))
    kept = len(ranked) if len(ranked) <= most else most - 1
    return {key: key for key in sorted(ranked[:kept], key=natural)} | dict.fromkeys(ranked[kept:], rest)


def _size(review: Review, holder: str, drawn: list[Node]) -> str:
    before = sum(node.before == holder for node in review.nodes)
    after = sum(node.after == holder for node in review.nodes)
    return count(after or len(drawn), "node") if before == after else f"{before:,} → {count(after, 'node')}"


def _tile(x: int, y: int, node: Node, tiles: _Tiles) -> str:
    if node.effect and not tiles.named:
        return _mark(x, y, node.effect)
    paint = (
        f'fill="{_MARKS[node.effect][0]}"' if node.effect else f'class="{"batch" if node.after == BATCH else "member"}"'
    )
    box = f'<rect x="{x}" y="{y}" width="{tiles.width}" height="{tiles.height}" rx="{tiles.gap}" {paint}/>'
    if not tiles.named:
        return box
    if node.effect:
        return box + _mark(x + 5, y + 7, node.effect) + _text(x + _SQUARE + 8, y + 17, node.name, "marked")
    return box + _text(x + round((tiles.width - len(node.name) * _LETTER) / 2), y + 17, node.name, "name")


def _mark(x: int, y: int, effect: Effect) -> str:
    colour, sign = _MARKS[effect]
    square = f'<rect width="{_SQUARE}" height="{_SQUARE}" rx="2" fill="{colour}"/>'
    return f'<g transform="translate({x} {y})">{square}<path class="sign" d="{sign}"/></g>'


def _text(x: int, y: int, text: str, style: str = "plain", room: int = _WIDTH) -> str:
    shown = escape(printable(shortened(text, int(room / _LETTER))))
    return f'<text x="{x}" y="{y}" class="{style}">{shown}</text>'
