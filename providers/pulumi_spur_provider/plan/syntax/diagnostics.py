"""What a plan has to say, and the words that it says it in."""

import difflib
import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from .hostlist import fold

_LONGEST_HOSTLIST = 300
_MOST_COMPARED = 5000  # difflib is slow, and a fleet can have 100,000 names
_LINE = re.compile(r"(?P<text>.*) \[(?P<code>[a-z0-9-]+)\]")

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Diagnostic:
    """One error, warning or note of a plan."""

    severity: Severity
    code: str  # stable, for programs to go by
    summary: str  # what is the matter, and why
    fix: str = ""
    nodes: frozenset[str] = frozenset()
    input: str | None = None  # the one to edit
    subject: str | None = None  # if it is not about the resource that reports it

    def __str__(self) -> str:
        return f"{self.summary} {self.fix}".strip()

    @property
    def with_code(self) -> str:
        """It as one line that ends in `[code]`."""
        return coded(" ".join(str(self).splitlines()), self.code)

    def line(self, subject: str) -> str:
        """Return it as one line that starts with its subject and ends in `[code]`.

        Pulumi carries only text from a provider to a preview's JSON. `read_line` reads the line back.
        """
        return f"{self.subject or subject}: {self.with_code}"


def coded(text: str, code: str | None) -> str:
    """Return a message as users see it, with its code at the end if it has one. Every code is printed through this."""
    return f"{text} [{code}]" if code else text


def read_line(line: str) -> tuple[str, str] | None:
    """Return the code and the text of a line that `Diagnostic.line` wrote, or None for any other line."""
    found = _LINE.fullmatch(line.strip())
    return (found["code"], found["text"]) if found else None


@dataclass
class Report:
    """Everything that planning one resource found, so that all of it is shown at once."""

    errors: list[Diagnostic] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)

    def include(self, other: "Report") -> None:
        """Add all that another report has."""
        self.errors += other.errors
        self.warnings += other.warnings
        self.notes += other.notes

    def include_about(self, subject: str, other: "Report") -> None:
        """Add all that another report has, as lines about `subject` and not about the resource that reports them."""
        self.errors += [replace(each, subject=subject) for each in other.errors]
        self.warnings += [replace(each, subject=subject) for each in other.warnings]
        self.notes += [replace(each, subject=subject) for each in other.notes]

    def error(
        self, summary: str, fix: str = "", *, code: str, nodes: Iterable[str] = (), input: str | None = None
    ) -> None:
        """Add a problem that refuses the plan."""
        self.errors.append(Diagnostic("error", code, summary, fix, frozenset(nodes), input))

    def warn(
        self, summary: str, fix: str = "", *, code: str, nodes: Iterable[str] = (), input: str | None = None
    ) -> None:
        """Add a problem that lets the plan go ahead."""
        self.warnings.append(Diagnostic("warning", code, summary, fix, frozenset(nodes), input))

    def note(
        self, summary: str, fix: str = "", *, code: str, nodes: Iterable[str] = (), input: str | None = None
    ) -> None:
        """Add a fact that is no problem."""
        self.notes.append(Diagnostic("note", code, summary, fix, frozenset(nodes), input))


def as_lines(diagnostics: Iterable[Diagnostic]) -> str:
    """Return the diagnostics as text, one on each line, with their codes and without subjects."""
    return "\n".join(each.with_code for each in diagnostics)


def quote(value: object) -> str:
    """Return a value as JSON for a message, cut to 80 characters."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else text[:76] + "..." + text[-1]


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 node` or `1,200 nodes`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def hosts(names: Collection[str]) -> str:
    """Return names as a hostlist for a message. A very long one is cut short, and ends with the count."""
    folded = fold(names)
    return folded if len(folded) <= _LONGEST_HOSTLIST else f"{folded[:_LONGEST_HOSTLIST]}... ({len(names):,} nodes)"


def hosts_are(names: Collection[str]) -> str:
    """Return the start of a sentence, such as `gpu01 is` or `gpu[01-02] are`."""
    return f"{hosts(names)} {is_or_are(len(names))}"


def is_or_are(number: int) -> str:
    """Return the verb for this many things."""
    return "is" if number == 1 else "are"


def some(items: Iterable[str], most: int = 8, separator: str = ", ") -> str:
    """Return the first items as a list in words, and say how many more there are."""
    listed = list(items)
    return separator.join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def either(words: Sequence[str]) -> str:
    """Return the words as alternatives, such as `a, b or c`."""
    return f"{', '.join(words[:-1])} or {words[-1]}" if len(words) > 1 else words[0]


def closest(word: str, known: Iterable[str]) -> str | None:
    """Return the known name that this word is most likely a misspelling of, or None if none is similar."""
    by_spelling = {_spelling(name): name for name in sorted(known, reverse=True)}
    wanted = _spelling(word)
    if wanted in by_spelling:
        return by_spelling[wanted]
    similar = sorted(by_spelling, key=lambda name: (name[:2] != wanted[:2], name))[:_MOST_COMPARED]
    return next((by_spelling[match] for match in difflib.get_close_matches(wanted, similar, 1)), None)


def misspelt(words: Collection[str], known: Iterable[str]) -> list[str]:
    """Return the known names that differ from one of the words only in case or zero padding."""
    wanted = set(map(_spelling, words))
    return [name for name in known if _spelling(name) in wanted] if wanted else []


def hint(word: str, known: Collection[str], what: str) -> str:
    """Return a sentence that suggests what the word was meant to be, or else lists the known `what`."""
    if meant := closest(word, known):
        return f"Did you mean {quote(meant)}?"
    return f"The {what} are {some(sorted(known))}." if known else f"There are no {what}."


def _spelling(name: str) -> str:
    """Return a name in lower case and without zero padding, which are the commonest slips."""
    kept: list[str] = []
    for letter in name.lower():
        if letter.isdigit() and kept[-1:] == ["0"] and not "".join(kept[-2:-1]).isdigit():
            kept.pop()
        kept.append(letter)
    return "".join(kept)
