"""Spur's hostlists, such as `gpu[01-04,07],login`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import prod

MAX_NAMES = 1_000_000  # as Spur
MAX_NAME_LENGTH = 253  # as DNS and Kubernetes
_MAX_DIGITS = 19  # Spur counts in 64 bits

_DIGITS = "0123456789"
_TERM = re.compile(r"(?:[^\s,\[\]]+|\[[^\[\]]*\])+|[\[\]]")
_BRACKET = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(r"([0-9]+)(?:-([0-9]+))?")
_NUMBER = re.compile(r"([0-9]+)")
_NO_NAME = re.compile(r"[\s,\[\]]")

_Range = tuple[int, int, int]  # first, last, width
_Term = tuple[list[str], list[list[_Range]]]  # the brackets, and the texts around them


class HostlistError(ValueError):
    """A hostlist that cannot be read, or a name that none can hold."""


def expand(hostlist: str | Iterable[str]) -> list[str]:
    """The names in a hostlist, or in several, in the order written and each once.

    Commas, spaces and newlines all separate terms. A range is padded to the width of its first number.

    >>> expand("gpu[09-10] login")
    ['gpu09', 'gpu10', 'login']

    Raises:
        HostlistError: if the text is malformed, or stands for more than a million names.
    """
    texts = [hostlist] if isinstance(hostlist, str) else hostlist
    terms = [_parse(term, text) for text in texts for term in _TERM.findall(text)]
    count = sum(prod(sum(last - first + 1 for first, last, _ in ranges) for ranges in term[1]) for term in terms)
    if count > MAX_NAMES:
        shown = f"{count:,}" if count < 10**21 else "far too many"
        raise HostlistError(f"the hostlist stands for {shown} names; the limit is {MAX_NAMES:,}")
    return list(dict.fromkeys(name for term in terms for name in _names(term)))


def fold(names: Iterable[str]) -> str:
    """A short hostlist for these names, whatever their order. Both `expand` and Spur read it back.

    >>> fold(["gpu02", "gpu01", "gpu04", "login"])
    'gpu[01-02,04],login'

    Raises:
        HostlistError: if a name is empty or too long, or holds a space, a comma or a bracket.
    """
    if isinstance(names, str):
        raise HostlistError(f"fold takes a list of names, not the one text {_quote(names)}")
    # Each round folds the last number that is left in each head, and moves it to the tail.
    heads_by_tail: dict[str, list[str]] = {"": _checked(names)}
    terms: list[str] = []
    while heads_by_tail:
        numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
        for tail, heads in heads_by_tail.items():
            for head in heads:
                stem, number, rest = _last_number(head)
                if number:
                    numbers[stem, rest + tail].append(number)
                else:
                    terms.append(head + tail)
        heads_by_tail = defaultdict(list)
        for (stem, tail), group in numbers.items():
            heads_by_tail[_bracket(group) + tail].append(stem)
    return ",".join(sorted(terms, key=lambda term: (natural(term.replace("[", "")), term)))


def natural(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """A sort key under which `cpu2` comes before `cpu10`."""
    parts = _NUMBER.split(name)
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p for i, p in enumerate(parts)], name


def _quote(text: str) -> str:
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def _parse(term: str, text: str) -> _Term:
    if term in ("[", "]"):
        raise HostlistError(f'{_quote(text)} has an unmatched "{term}"')
    parts = _BRACKET.split(term)
    texts, brackets = parts[::2], [_ranges(body, term) for body in parts[1::2]]
    longest = sum(map(len, texts)) + sum(max(max(len(str(last)), width) for _, last, width in b) for b in brackets)
    if longest > MAX_NAME_LENGTH:
        raise HostlistError(f"{_quote(term)} makes a name of more than {MAX_NAME_LENGTH} characters")
    return texts, brackets


def _ranges(body: str, term: str) -> list[_Range]:
    ranges = []
    for piece in "-".join(side.strip() for side in body.split("-")).replace(",", " ").split() or [""]:
        if not (match := _RANGE.fullmatch(piece)):
            raise HostlistError(f"{_quote(term)} has {_quote(piece)} in brackets, which hold numbers such as [1-4,7]")
        first, last = match[1], match[2] or match[1]
        if max(len(first), len(last)) > MAX_NAME_LENGTH:
            raise HostlistError(f"{_quote(term)} makes a name of more than {MAX_NAME_LENGTH} characters")
        if int(first) > int(last):
            raise HostlistError(f"{_quote(term)} has the reversed range {piece}; write {last}-{first}")
        ranges.append((int(first), int(last), len(first)))
    return ranges


def _names(term: _Term) -> list[str]:
    texts, brackets = term
    names = [texts[0]]
    for ranges, text in zip(brackets, texts[1:], strict=True):
        endings = [str(n).zfill(width) + text for first, last, width in ranges for n in range(first, last + 1)]
        names = [name + ending for name in names for ending in endings]
    return names


def _checked(names: Iterable[str]) -> list[str]:
    unique = list(dict.fromkeys(names))
    for name in unique:
        if not 0 < len(name) <= MAX_NAME_LENGTH or _NO_NAME.search(name):
            raise HostlistError(f"{_quote(name)} is no host name")
    return unique


def _last_number(head: str) -> tuple[str, str, str]:
    parts = _NUMBER.split(head)
    if len(parts) == 1 or len(parts[-2]) > _MAX_DIGITS:
        return head, "", ""
    return "".join(parts[:-2]), parts[-2], parts[-1]


def _bracket(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    numbers.sort()
    numbers.sort(key=len)
    return "[" + ",".join(first if first == last else f"{first}-{last}" for first, last in _runs(numbers)) + "]"


def _runs(numbers: list[str]) -> Iterator[tuple[str, str]]:
    first = last = numbers[0]
    for number in numbers[1:]:
        if number != str(int(last) + 1).zfill(len(first)):
            yield first, last
            first = number
        last = number
    yield first, last
