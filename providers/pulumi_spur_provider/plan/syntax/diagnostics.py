"""What a plan has to say, and the words that it says it in."""

import difflib
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from .hostlist import fold

_LONGEST_HOSTLIST = 300
_MOST_COMPARED = 5000  # difflib is slow, and a fleet can have 100,000 names


@dataclass
class Report:
    """Everything that planning one resource found, so that all of it is shown at once."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def error(self, text: str) -> None:
        self.errors.append(text)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def note(self, text: str) -> None:
        self.notes.append(text)


def quote(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else text[:76] + "..." + text[-1]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def hosts(names: Collection[str]) -> str:
    folded = fold(names)
    return folded if len(folded) <= _LONGEST_HOSTLIST else f"{folded[:_LONGEST_HOSTLIST]}... ({len(names):,} nodes)"


def hosts_are(names: Collection[str]) -> str:
    return f"{hosts(names)} {is_or_are(len(names))}"


def is_or_are(number: int) -> str:
    return "is" if number == 1 else "are"


def some(items: Iterable[str], most: int = 8, separator: str = ", ") -> str:
    listed = list(items)
    return separator.join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def closest(word: str, known: Iterable[str]) -> str | None:
    by_spelling = {_spelling(name): name for name in sorted(known, reverse=True)}
    wanted = _spelling(word)
    if wanted in by_spelling:
        return by_spelling[wanted]
    similar = sorted(by_spelling, key=lambda name: (name[:2] != wanted[:2], name))[:_MOST_COMPARED]
    return next((by_spelling[match] for match in difflib.get_close_matches(wanted, similar, 1)), None)


def misspelt(words: Collection[str], known: Iterable[str]) -> list[str]:
    """The known names that one of the words differs from only in case or zero padding."""
    wanted = set(map(_spelling, words))
    return [name for name in known if _spelling(name) in wanted] if wanted else []


def hint(word: str, known: Collection[str], what: str) -> str:
    """A sentence that offers what was probably meant, or else what there is."""
    if meant := closest(word, known):
        return f"Did you mean {quote(meant)}?"
    return f"The {what} are {some(sorted(known))}." if known else f"There are no {what}."


def _spelling(name: str) -> str:
    """Case and zero padding are the commonest slips in a name."""
    kept: list[str] = []
    for letter in name.lower():
        if letter.isdigit() and kept[-1:] == ["0"] and not "".join(kept[-2:-1]).isdigit():
            kept.pop()
        kept.append(letter)
    return "".join(kept)
