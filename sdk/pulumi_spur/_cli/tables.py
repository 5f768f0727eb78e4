"""Rows as a table for people, as JSON, or as CSV for a spreadsheet."""

import csv
import io
import json
from collections.abc import Collection, Iterable, Mapping, Sequence

from .._review.text import printable

Row = tuple[str, ...]
Value = str | int | float | None

_WIDEST = 48  # a longer cell pushes its own row aside, and is never cut: a hostlist is there to be pasted
_FORMULA_STARTS = ("=", "+", "-", "@")


def as_lines(header: Row, rows: Iterable[Row], numbers: Collection[str] = ()) -> list[str]:
    """Return a table with its columns lined up. Those whose headings are in `numbers` line up on the right."""
    cells = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(len(cell) for cell in column if len(cell) <= _WIDEST) for column in zip(*cells, strict=True)]
    pads = [str.rjust if heading in numbers else str.ljust for heading in header]
    return [
        "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()
        for row in cells
    ]


def as_json(rows: Sequence[Mapping[str, Value]]) -> str:
    """Return a JSON list with one row on each line."""
    return "[" + ",".join(f"\n  {json.dumps(row)}" for row in rows) + "\n]"


def as_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Value]]) -> bytes:
    """Return CSV in UTF-8, in which no text is a formula. Excel needs a byte order mark for all but ASCII."""
    file = io.StringIO()
    csv.writer(file).writerow(columns)
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows([_as_cell(row[key]) for key in columns] for row in rows)
    text = file.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _as_cell(value: Value) -> Value:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text
