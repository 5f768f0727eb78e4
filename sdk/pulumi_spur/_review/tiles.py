"""The parts that the picture is drawn from. Each takes its top left corner, except text, which takes its baseline."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from html import escape
from math import ceil

from pulumi_spur_provider.plan.model.changes import BATCH

from .model import Effect, Node
from .text import printable, shortened

LETTER = 7.3  # the width of one, in the 12 px monospace that names are set in
SQUARE = 11

# Each effect has a sign, drawn within a square, as well as a colour.
_MARKS: dict[Effect, tuple[str, str]] = {
    "wipe": ("#cf222e", "M3 3l5 5m0-5l-5 5"),
    "wipe-later": ("#bc4c00", "M5.5 2.5v3.5m0 2.5v.1"),
    "write-off": ("#59636e", "M3 8l5-5"),
    "stop": ("#8250df", "M2.5 5.5h6"),
    "join": ("#1a7f37", "M2.5 5.5h6m-3-3v6"),
    "move": ("#0969da", "M4 2.5l3.5 3l-3.5 3"),
}
# The picture has its own background, so it is legible also where the page's theme is not the browser's.
STYLE = """
text{font:13px -apple-system,"Segoe UI",Helvetica,Arial,sans-serif;fill:#1f2328}
.title{font-size:18px}.title,.head{font-weight:600}.soft{fill:#59636e}
.name,.marked{font:12px ui-monospace,Menlo,Consolas,"DejaVu Sans Mono",monospace}
.page{fill:#fff;stroke:#d1d9e0}.rule{stroke:#d1d9e0}.member{fill:#b6d4f2}.batch{fill:#e1e5ea}
.sign{fill:none;stroke:#fff;stroke-width:1.7;stroke-linecap:round;stroke-linejoin:round}
.busy{fill:#59636e}.alert{fill:#f2c12e;stroke:#1f2328}
@media (prefers-color-scheme:dark){
text{fill:#f0f6fc}.soft,.busy{fill:#9198a1}.page{fill:#0d1117;stroke:#3d444d}.rule{stroke:#3d444d}
.member{fill:#24456e}.batch{fill:#2f363f}}
.marked{fill:#fff;font-weight:700}
"""


@dataclass(frozen=True)
class Tiles:
    """One size of tile: a square, or one that has room for a node's name."""

    width: int = SQUARE
    height: int = SQUARE
    gap: int = 2

    @classmethod
    def naming(cls, nodes: Collection[Node], most: int, room: int) -> "Tiles":
        """Return tiles that show these nodes' names, or squares if there are over `most` or a name is too long."""
        width = ceil(max((len(node.name) for node in nodes), default=0) * LETTER) + SQUARE + 14
        return cls(width, 26, 5) if len(nodes) <= most and width <= room else cls()

    def across(self, room: int) -> int:
        """Return how many tiles fit side by side in this width."""
        return (room + self.gap) // (self.width + self.gap)

    def block(self, x: int, y: int, room: int, nodes: Sequence[Node], busy: Collection[str]) -> tuple[str, int]:
        """Return the SVG of the nodes' tiles, laid out in lines, and the bottom of the last line."""
        parts, bottom = [], y
        for index, node in enumerate(nodes):
            line, place = divmod(index, self.across(room))
            left, top = x + place * (self.width + self.gap), y + line * (self.height + self.gap)
            parts.append(self._tile(left, top, node) + (self._dot(left, top, node) if node.name in busy else ""))
            bottom = top + self.height
        return "\n".join(parts), bottom

    def _tile(self, x: int, y: int, node: Node) -> str:
        if self.width == SQUARE:
            return mark(x, y, node.effect) if node.effect else box(x, y, SQUARE, SQUARE, shade(node))
        if node.effect is None:
            name = text(x + round((self.width - len(node.name) * LETTER) / 2), y + 17, node.name, "name")
            return box(x, y, self.width, self.height, shade(node), 5) + name
        size = f'width="{self.width}" height="{self.height}"'
        tile = f'<rect x="{x}" y="{y}" {size} rx="5" fill="{_MARKS[node.effect][0]}"/>'
        return tile + mark(x + 5, y + 7, node.effect) + text(x + SQUARE + 8, y + 17, node.name, "marked")

    def _dot(self, x: int, y: int, node: Node) -> str:
        """Return the dot that marks a node which runs batch jobs."""
        if node.effect:
            side = 5 if self.width == SQUARE else 9
            return dot(x + self.width - side + 1, y - 2, side, "alert")
        return dot(x + 3, y + 3) if self.width == SQUARE else dot(x + self.width - 9, y + 4)


def shade(node: Node) -> str:
    return "batch" if node.after == BATCH else "member"


def box(x: float, y: int, width: float, height: int, style: str, radius: float = 2) -> str:
    return f'<rect x="{x:g}" y="{y}" width="{width:g}" height="{height}" rx="{radius:g}" class="{style}"/>'


def dot(x: int, y: int, side: int = 5, style: str = "busy") -> str:
    return box(x, y, side, side, style, side / 2)


def mark(x: int, y: int, effect: Effect) -> str:
    """Return the coloured square and sign of an effect."""
    colour, sign = _MARKS[effect]
    square = f'<rect width="{SQUARE}" height="{SQUARE}" rx="2" fill="{colour}"/>'
    return f'<g transform="translate({x} {y})">{square}<path class="sign" d="{sign}"/></g>'


def text(x: int, y: int, words: str, style: str = "plain", room: int | None = None) -> str:
    shown = words if room is None else shortened(words, int(room / LETTER))
    return f'<text x="{x}" y="{y}" class="{style}">{escape(printable(shown))}</text>'
