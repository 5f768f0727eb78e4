"""Read the catalogue of diagnostic codes, and make the reference page from it."""

from pathlib import Path
from typing import NamedTuple

CATALOGUE = Path(__file__).with_name("codes.txt")
PAGE = Path(__file__).parents[1] / "docs/reference/codes.md"
_KINDS = {"error": "error", "warning": "warning", "note": "note"}
_PLACES = {
    "preview": "a preview",
    "update": "an update",
    "review": "`review`",
    "reconcile": "`reconcile`",
    "fleet": "`fleet --check`",
    "generate": "`generate`",
}
_INTRODUCTION = """# Diagnostic codes

<!-- `make reference` writes this page. Edit scripts/codes.txt instead. -->

What a check finds ends with a code in square brackets, such as `[too-few-nodes]`. Search this page for it, with its
brackets. The words of a message can change between releases, but its code does not.

Other messages have no code, and are not on this page. These are progress lines, a command's errors about its options
and files, and what goes wrong while an update works, such as an outage or a timeout.

An **error** stops the plan or the update, or makes `fleet --check` exit with 3. A **warning** lets the work go on, but
read it first. A **note** is only for your information.

| Seen in | Means |
|---|---|
| A preview | `pulumi preview`, and `pulumi up`, which plans again. `review` repeats these messages, and `reconcile` \
logs the errors and warnings |
| An update | `pulumi up`, `pulumi destroy` or `reconcile`, while it changes nodes. It makes the preview's checks \
again |
| `review` | [`pulumi-spur review`](review.md) adds it. Its JSON has the code too |
| `reconcile` | The log of [`pulumi-spur reconcile`](reconcile.md). Its `due:` lines and its last line show no code |
| `fleet --check` | [`pulumi-spur fleet --check`](fleet.md#checking). Its JSON has the code too |
| `generate` | [`pulumi-spur generate`](generate.md) |

An error that blocks a removal does not fail the update if a schedule, `until`, `autoscale` or `repair` dropped the
node. The node waits, as does one that is down or waits for its replacement. A preview then shows the cause under
[`node-leaving`](#node-leaving). `fleet --check` shows it under
[`stuck-leaving`](#stuck-leaving) or [`loan-overdue`](#loan-overdue)."""


class Entry(NamedTuple):
    """One line of the catalogue, with its kinds and places in the words of the page."""

    topic: str
    code: str
    kinds: list[str]
    places: list[str]
    cause: str
    fix: str
    link: str


def read_catalogue(text: str) -> list[Entry]:
    """Return the entries of a catalogue. Raise ValueError for a line that is not complete."""
    entries, topic = [], ""
    for line in text.splitlines():
        if line.startswith("## "):
            topic = line.removeprefix("## ")
        elif line.strip() and not line.startswith("#"):
            entries.append(_read_entry(topic, line))
    return entries


def _read_entry(topic: str, line: str) -> Entry:
    fields = [field.strip() for field in line.split("|")]
    if len(fields) not in (5, 6) or not all(fields[:5]):
        raise ValueError(f"{CATALOGUE.name}: write `code | kinds | places | cause | fix | link`, and not: {line}")
    code, kinds, places, cause, fix, *link = fields
    return Entry(topic, code, _look_up(kinds, _KINDS, code), _look_up(places, _PLACES, code), cause, fix, "".join(link))


def _look_up(field: str, known: dict[str, str], code: str) -> list[str]:
    names = [name.strip() for name in field.split(",")]
    if not known.keys() >= set(names):
        raise ValueError(f"{CATALOGUE.name}: {code} has `{field}`. Choose from {', '.join(known)}.")
    return [known[name] for name in names]


def page() -> str:
    """Return the page, with a section for each topic and a heading for each code."""
    entries = read_catalogue(CATALOGUE.read_text())
    blocks = [_INTRODUCTION]
    for topic in dict.fromkeys(entry.topic for entry in entries):
        blocks.append(f"## {topic}")
        blocks += [_describe(entry) for entry in entries if entry.topic == topic]
    return "\n\n".join(blocks) + "\n"


def _describe(entry: Entry) -> str:
    seen = f"{_either(entry.kinds).capitalize()}, in {_either(entry.places)}."
    more = f" See [{_title_of(entry.link)}]({entry.link})." if entry.link else ""
    return f"### `[{entry.code}]`\n\n{seen}{more}\n\n- **Cause:** {entry.cause}\n- **Fix:** {entry.fix}"


def _either(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}" if len(words) > 1 else words[0]


def _title_of(link: str) -> str:
    """Return the first heading of the reference page that a link leads to."""
    with PAGE.with_name(link.partition("#")[0]).open() as file:
        return file.readline().removeprefix("# ").strip()
