"""A review as SVG: a row for each holder and a column for each zone, and then the racks. What changes is largest."""

import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable
from math import ceil

from pulumi_spur_provider.plan.model.changes import BATCH, pool_holder
from pulumi_spur_provider.plan.syntax.diagnostics import count
from pulumi_spur_provider.plan.syntax.hostlist import fold, natural

from .model import DESTRUCTIVE, EFFECTS, Node, Review, holder_order
from .tiles import LETTER, SQUARE, STYLE, Tiles, box, dot, mark, shade, text

_WIDTH, _MARGIN, _LABELS, _GAP = 880, 24, 170, 16
_MOST_CHANGES_NAMED, _LARGEST_FLEET_NAMED = 100, 32
_MOST_LINES_OF_CHANGES, _MOST_LINES_OF_OTHERS = 10, 3  # of squares, in one cell
_MOST_ZONES, _MOST_HOLDERS = 6, 30
_MOST_RACKS = 16


class _Picture:
    """The SVG elements so far. They are added from the top down, and `y` is how far that has come."""

    def __init__(self, review: Review) -> None:
        self.review = review
        self.parts: list[str] = []
        self.y = _MARGIN - 8

    def heading(self) -> None:
        for line in textwrap.wrap(self.review.verdict, 72):
            self.y += 24
            self.parts.append(text(_MARGIN, self.y, line, "title"))
        for line in textwrap.wrap(_caption(self.review), 110, max_lines=3, placeholder=" …"):
            self.y += 20
            self.parts.append(text(_MARGIN, self.y, line, "soft"))

    def grid(self) -> None:
        """Draw the table of nodes, with a row for each holder and a column for each zone."""
        nodes = self.review.nodes
        zones = _headings(((node.zone, node) for node in nodes), _MOST_ZONES, "other zones")
        columns = list(dict.fromkeys(zones.values()))
        pitch = (_WIDTH - 2 * _MARGIN - _LABELS + _GAP) // len(columns)
        lefts, room = {column: _MARGIN + _LABELS + index * pitch for index, column in enumerate(columns)}, pitch - _GAP
        others = Tiles.naming(nodes, _LARGEST_FLEET_NAMED, room)
        changes = Tiles.naming([node for node in nodes if node.effect], _MOST_CHANGES_NAMED, room)
        if others.width > changes.width:
            changes = others
        self.y += 44
        for column, left in lefts.items():
            label = f"zone {column}" if column and column in zones else column or "no zone"
            self.parts.append(text(left, self.y - 10, label, "head", room))
        self.rule()
        left_of_zone = {zone: lefts[column] for zone, column in zones.items()}
        for holder, held in _rows(self.review).items():
            self.row(holder, held, left_of_zone, room, changes, others)

    def row(
        self, holder: str, nodes: list[Node], left_of_zone: dict[str, int], room: int, changes: Tiles, others: Tiles
    ) -> None:
        """Draw one holder's name and size, and a cell of its nodes under each zone."""
        self.parts.append(text(_MARGIN, self.y + 24, holder, "head", _LABELS - _GAP))
        self.parts.append(text(_MARGIN, self.y + 42, _size(self.review, holder, nodes), "soft"))
        cells = defaultdict(list)
        for node in nodes:
            cells[left_of_zone[node.zone]].append(node)
        bottoms = [self.cell(left, self.y + 12, room, cell, changes, others) for left, cell in cells.items()]
        self.y = max(self.y + 42, *bottoms) + 12
        self.rule()

    def racks(self, label: str, racks: dict[str, tuple[Node, ...]]) -> None:
        """Draw the racks of one label, with a count of those that are wholly in batch."""
        drawn = _racks_to_draw(racks)
        before = sum(all(node.before == BATCH for node in nodes) for nodes in racks.values())
        after = sum(all(node.after == BATCH for node in nodes) for nodes in racks.values())
        hidden = f" {len(racks) - len(drawn):,} are not drawn." if len(drawn) < len(racks) else ""
        self.y += 26
        self.parts.append(text(_MARGIN, self.y, f"By {label}", "head", _LABELS - _GAP))
        whole = f"Wholly in batch: {_change(before, after)} of {len(racks):,}.{hidden}"
        self.parts.append(text(_MARGIN + _LABELS, self.y, whole, "soft"))
        across = _racks_across(largest=max(map(len, racks.values())))
        pitch = _pitch(across)
        for start in range(0, len(drawn), across):
            line = enumerate(drawn[start : start + across])
            self.y = max([self.rack(_MARGIN + place * pitch, pitch - _GAP, rack, racks[rack]) for place, rack in line])
        self.y += 14
        self.rule()

    def rack(self, left: int, room: int, name: str, nodes: tuple[Node, ...]) -> int:
        """Draw one rack with its name and its holders, and return its bottom."""
        self.parts.append(text(left, self.y + 26, name, "head", room))
        bottom = self.cell(left, self.y + 33, room, list(nodes), Tiles(), Tiles()) + 16
        holders = Counter(node.after.removeprefix(pool_holder("")) for node in nodes).most_common()
        self.parts.append(text(left, bottom, ", ".join(f"{n:,} {holder}" for holder, n in holders), "soft", room))
        return bottom

    def cell(self, left: int, top: int, room: int, nodes: list[Node], changes: Tiles, others: Tiles) -> int:
        """Draw some nodes, and return the bottom of the drawing.

        The nodes that change come first, in the tiles `changes`. The rest are in the tiles `others`, or become one bar
        if they are many.
        """
        changing = sorted((node for node in nodes if node.effect), key=_gravity)
        staying = [node for node in nodes if not node.effect]
        is_crowded = len(staying) > _most_tiles(others, room, _MOST_LINES_OF_OTHERS)
        most = _most_tiles(changes, room, _MOST_LINES_OF_CHANGES)
        if changes == others and not is_crowded and len(changing) <= most:
            return self.block(left, top, room, changing + staying, changes)
        bottom = self.block(left, top, room, changing[:most], changes)
        if len(changing) > most:
            bottom += 16
            self.parts.append(text(left, bottom, f"{len(changing) - most:,} more", "soft"))
        if not staying:
            return bottom
        top = bottom + 8 if changing else top
        return self.bar(left, top, room, staying) if is_crowded else self.block(left, top, room, staying, others)

    def block(self, left: int, top: int, room: int, nodes: list[Node], tiles: Tiles) -> int:
        drawn, bottom = tiles.block(left, top, room, nodes, self.review.busy)
        self.parts.append(drawn)
        return bottom

    def bar(self, left: int, top: int, room: int, nodes: list[Node]) -> int:
        """Draw many unchanged nodes as one bar with their count, and return its bottom."""
        self.parts.append(box(left, top, room, SQUARE, shade(nodes[0])))
        words = f"{len(nodes):,} stay"
        if busy := sum(node.name in self.review.busy for node in nodes):
            self.parts.append(box(left + 3, top + 3, max((room - 6) * busy // len(nodes), 5), 5, "busy", 2.5))
            words += f", {busy:,} busy"
        self.parts.append(text(left, top + SQUARE + 16, words, "soft", room + _GAP))
        return top + SQUARE + 16

    def legend(self) -> None:
        review, top = self.review, self.y
        changing = [node for nodes in review.changes.values() for node in nodes]
        lines = [(f"{len(nodes):,} {EFFECTS[effect]}", nodes) for effect, nodes in review.changes.items()]
        self.parts += [mark(_MARGIN, top + 12 + 22 * line, effect) for line, effect in enumerate(review.changes)]
        if under_jobs := [node for node in changing if node.name in review.busy]:
            self.parts.append(dot(_MARGIN + 1, top + 13 + 22 * len(lines), 9, "alert"))
            lines.append((f"{len(under_jobs):,} changing and busy", under_jobs))
        if others := len(review.busy) - len(under_jobs):
            self.parts.append(dot(_MARGIN + 3, top + 15 + 22 * len(lines)))
            lines.append((f"{others:,} unchanged and busy", []))
        self.legend_text(lines)

    def legend_text(self, lines: list[tuple[str, list[Node]]]) -> None:
        """Write each line of the legend: its label, and then its nodes as a hostlist."""
        left = _MARGIN + 36 + ceil(max((len(label) for label, _ in lines), default=0) * LETTER)
        for label, nodes in lines:
            self.y += 22
            self.parts.append(text(_MARGIN + 20, self.y, label))
            if nodes:
                names = fold(node.name for node in nodes)
                self.parts.append(text(left, self.y, names, "name", _WIDTH - _MARGIN - left))

    def rule(self) -> None:
        self.parts.append(f'<path class="rule" d="M{_MARGIN} {self.y}.5H{_WIDTH - _MARGIN}"/>')


def render(review: Review) -> str:
    """Return the review as an SVG document."""
    picture = _Picture(review)
    picture.heading()
    if review.nodes:
        picture.grid()
        for label, racks in review.racks.items():
            picture.racks(label, racks)
        picture.legend()
    height = picture.y + _MARGIN
    size = f'width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">',
            f"<title>{review.verdict}</title><style>{STYLE}</style>",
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


def _row_of(node: Node) -> str:
    """Return the holder in whose row a node is drawn: the one that it is wiped out of, or else its new one."""
    return node.before if node.effect in DESTRUCTIVE else node.after


def _rows(review: Review) -> dict[str, list[Node]]:
    holders = _headings(((_row_of(node), node) for node in review.nodes), _MOST_HOLDERS, "others")
    rows: dict[str, list[Node]] = {row: [] for row in sorted(holders.values(), key=holder_order)}
    for node in review.nodes:
        rows[holders[_row_of(node)]].append(node)
    return rows


def _headings(keyed: Iterable[tuple[str, Node]], most: int, rest: str) -> dict[str, str]:
    """Return the heading of each zone or holder, in order.

    If there are more than `most`, those with the fewest changes share the heading `rest`.
    """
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


def _pitch(columns: int) -> int:
    """Return the distance from the left edge of one column to that of the next."""
    return (_WIDTH - 2 * _MARGIN + _GAP) // columns


def _racks_to_draw(racks: dict[str, tuple[Node, ...]]) -> list[str]:
    """Return all racks in order or, if they are too many, the most important of those that change or are lent."""
    ranked = sorted(racks, key=lambda rack: (min(map(_gravity, racks[rack])), natural(rack)))
    if len(ranked) > _MOST_RACKS:
        lent = {rack for rack in racks for node in racks[rack] if node.effect or node.after != BATCH}
        ranked = [rack for rack in ranked if rack in lent][:_MOST_RACKS]
    return sorted(ranked, key=natural)


def _racks_across(largest: int) -> int:
    """Return how many racks go side by side: 4 or 3 if the largest then fits on one line of squares, and else 2."""
    return next((number for number in (4, 3) if largest <= Tiles().across(_pitch(number) - _GAP)), 2)


def _most_tiles(tiles: Tiles, room: int, lines: int) -> int:
    """Return how many tiles a cell may show. Squares get so many lines, and tiles with names are never cut."""
    return tiles.across(room) * lines if tiles == Tiles() else sys.maxsize


def _change(before: int, after: int) -> str:
    return f"{after:,}" if before == after else f"{before:,} → {after:,}"


def _gravity(node: Node) -> int:
    """Return a sort key: the gravest change first, then what is lent, and last what stays in batch."""
    return list(EFFECTS).index(node.effect) if node.effect else len(EFFECTS) + (node.after == BATCH)
