"""Spur's hostlists, such as `gpu[01-04,07],login`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, pairwise
from math import prod
from operator import eq, methodcaller
from typing import Any

MAX_NAMES = 1_000_000  # as Spur
MAX_NAME_LENGTH = 253  # as DNS and Kubernetes
_MAX_DIGITS = 19  # Spur counts in 64 bits

_DIGITS = "0123456789"
_TERM = re.compile(r"(?:[^\s,\[\]]+|\[[^\[\]]*\])+|[\[\]]")
_BRACKET = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(r"([0-9]+)(?:-([0-9]+))?")
_NUMBER = re.compile(r"([0-9]+)")
_NOT_IN_A_NAME = re.compile(r"[\s,\[\]]")

_Range = tuple[int, int, int]  # first, last, width
_Term = tuple[list[str], list[list[_Range]]]  # the brackets, and the texts around them


class HostlistError(ValueError):
    """A hostlist that cannot be read, or a name that none can hold."""


def expand(hostlist: str | Iterable[str]) -> list[str]:
    """Return the names in a hostlist, or in several, in the order written and each once.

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
    if len(terms) == 1 and _repeats_nothing(terms[0]):
        return _names(terms[0])
    return list(dict.fromkeys(chain.from_iterable(map(_names, terms))))


def fold(names: Iterable[str]) -> str:
    """Return a short hostlist for these names, whatever their order. Both `expand` and Spur read it back.

    >>> fold(["gpu02", "gpu01", "gpu04", "login"])
    'gpu[01-02,04],login'

    Raises:
        HostlistError: if a name is empty or too long, or holds a space, a comma or a bracket.
    """
    if isinstance(names, str):
        raise HostlistError(f"fold takes a list of names, not the one text {_quote(names)}")
    # Each round folds the last number that is left in each head, and moves it to the tail.
    heads_by_tail: dict[str, list[str]] = {"": list(names)}
    terms: list[str] = []
    while heads_by_tail:
        folded = defaultdict(list)
        for tail, heads in heads_by_tail.items():
            for (stem, rest), group in _by_last_number(heads).items():
                if rest is None:  # no number is left to fold
                    terms.append(stem + tail)
                    continue
                longer_tail = _bracket(group, len(stem), len(rest)) + rest + tail
                if stem:
                    folded[longer_tail].append(stem)
                else:
                    terms.append(longer_tail)
        heads_by_tail = folded
    return ",".join(sorted(terms, key=lambda term: (natural(term.replace("[", "")), term)))


def natural(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Return a sort key under which `cpu2` comes before `cpu10`."""
    parts: list[Any] = _NUMBER.split(name)
    for place in range(1, len(parts), 2):
        digits = parts[place].lstrip("0")
        parts[place] = len(digits), digits
    return parts, name


def _quote(text: str) -> str:
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def _parse(term: str, text: str) -> _Term:
    """Return the texts and the brackets of one term, such as `r[1-2]n[1-4]`. `text` is its hostlist, for errors."""
    if term in ("[", "]"):
        raise HostlistError(f'{_quote(text)} has an unmatched "{term}"')
    parts = _BRACKET.split(term)
    texts, brackets = parts[::2], [_ranges(body, term) for body in parts[1::2]]
    longest = sum(map(len, texts)) + sum(max(max(len(str(last)), width) for _, last, width in b) for b in brackets)
    if longest > MAX_NAME_LENGTH:
        raise HostlistError(f"{_quote(term)} makes a name of more than {MAX_NAME_LENGTH} characters")
    return texts, brackets


def _ranges(body: str, term: str) -> list[_Range]:
    """Return the ranges in one bracket, such as `01-04,07`. `term` is the term that has it, for errors."""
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


def _repeats_nothing(term: _Term) -> bool:
    """Return whether the term cannot give a name twice: its ranges ascend, and text separates its brackets."""
    texts, brackets = term
    ascending = all(before[1] < after[0] for ranges in brackets for before, after in pairwise(ranges))
    return ascending and all(text[:1] not in _DIGITS for text in texts[1:-1])


def _names(term: _Term) -> list[str]:
    """Return every name that a term stands for, in order."""
    texts, brackets = term
    names = [texts[0]]
    for ranges, text in zip(brackets, texts[1:], strict=True):
        blocks = [block for numbers in ranges for block in _blocks(*numbers, text) if block[1]]
        longer: list[str] = []
        for name in names:
            for start, endings in blocks:
                stem = name + start
                longer += (stem + f",{stem}".join(endings)).split(",")  # faster than joining each pair
        names = longer
    return names


def _blocks(first: int, last: int, width: int, text: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the numbers from `first` to `last`, padded to `width` and followed by `text`, as prefixes and endings.

    Every full thousand shares one list of endings, so that few numbers have to be formatted.
    """
    thousands = range(max(-(-first // 1000), 1), (last + 1) // 1000)
    before, after = (thousands.start * 1000, thousands.stop * 1000) if thousands else (last + 1, last + 1)
    yield "", [str(number).zfill(width) + text for number in range(first, before)]
    endings = [f"{number:03}{text}" for number in range(1000)] if thousands else []
    yield from ((str(thousand).zfill(width - 3), endings) for thousand in thousands)
    yield "", [str(number).zfill(width) + text for number in range(after, last + 1)]


def _by_last_number(names: list[str]) -> dict[tuple[str, str | None], list[str]]:
    """Return the names grouped by the texts before and after their last number.

    For a name with no number, the first text is the name and the second is None.
    """
    by_stem: dict[str, list[str]] = defaultdict(list)
    for stem, run in groupby(names, methodcaller("rstrip", _DIGITS)):
        by_stem[stem] += run
    groups: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for stem, group in by_stem.items():
        lengths = set(map(len, group))
        if _NOT_IN_A_NAME.search(stem) or not 0 < min(lengths) <= max(lengths) <= MAX_NAME_LENGTH:
            raise HostlistError(f"{_quote(max(group, key=len) if stem else min(group))} is not a host name")
        if len(stem) < min(lengths) and max(lengths) <= len(stem) + _MAX_DIGITS:
            groups[stem, ""] += group
            continue
        for name in group:
            parts = _NUMBER.split(name)
            foldable = len(parts) > 1 and len(parts[-2]) <= _MAX_DIGITS
            groups[("".join(parts[:-2]), parts[-1]) if foldable else (name, None)].append(name)
    return groups


def _bracket(names: list[str], before: int, after: int) -> str:
    """Return the numbers of names that differ in nothing else as a bracket, such as `[01-04,07]`.

    Each name has `before` characters before its number and `after` characters after it. One name gets no bracket.
    """
    names.sort()
    if any(map(eq, names, islice(names, 1, None))):
        names = list(dict.fromkeys(names))
    names.sort(key=len)

    def number(index: int) -> str:
        return names[index][before : -after or None]

    def continues(first: int, index: int) -> bool:
        return index < len(names) and number(index) == str(int(number(first)) + index - first).zfill(len(number(first)))

    runs, first = [], 0
    while first < len(names):
        # Find the end of the run by exponential search. The numbers are sorted and distinct, so among those of one
        # width, a number that is as far from the first as its index says has no gap before it.
        last, step = first, 1
        while step:
            same_width = last + step < len(names) and len(names[last + step]) == len(names[last])
            in_run = (same_width or step == 1) and continues(first, last + step)
            last, step = (last + step, step * 2) if in_run else (last, step // 2)
        runs.append(number(first) if last == first else f"{number(first)}-{number(last)}")
        first = last + 1
    return runs[0] if len(names) == 1 else f"[{','.join(runs)}]"
