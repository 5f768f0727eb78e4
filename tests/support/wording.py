"""Comparing messages with the examples in tests/wording, which are there for a reviewer to read."""

import os
from pathlib import Path

DIRECTORY = Path(__file__).parent.parent / "wording"


def check(name, examples):
    """Compare `examples`, each a title and the text that a user then sees, with the file `<name>.txt`.

    With UPDATE_WORDING=1 it writes the file instead.
    """
    text = "\n".join(f"# {title}\n{shown.strip()}\n" for title, shown in examples.items())
    path = DIRECTORY / f"{name}.txt"
    if os.environ.get("UPDATE_WORDING"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8"), "If the new wording is right, run this with UPDATE_WORDING=1."


def shown(report, subject):
    """Return a report as the lines of a preview."""
    return "\n".join(
        f"{each.severity}: {each.line(subject)}" for each in (*report.errors, *report.warnings, *report.notes)
    )
