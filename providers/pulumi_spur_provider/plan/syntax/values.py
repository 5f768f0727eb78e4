"""Values as people and stack config give them. Each reader returns the clean form, or raises a `ValueError`."""

import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, TypeVar

from . import durations, hostlist, labels, quantity
from .diagnostics import count, hint, quote
from .labels import Taint

T = TypeVar("T")

MAX_PINNED_PODS = 10_000

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_SECONDS = 366 * 86400
_DURATION = re.compile(r"(?:[0-9]{1,9}\s*[smhd]\s*){1,4}")
_MAX_COUNT = 10**9
_TAINT_PARTS = ("key", "value", "effect")


class InputError(ValueError):
    """A bad value, with what is wrong and what to do kept apart, as a diagnostic has them."""

    def __init__(self, summary: str, fix: str) -> None:
        super().__init__(f"{summary}. {fix}" if fix else summary)
        self.summary, self.fix = summary, fix


def text(value: Any) -> str:
    """Return a string, number or switch as text, without surrounding spaces."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str | int | float):
        return str(value).lstrip("\ufeff").strip()
    raise ValueError("has no value" if value is None else f"{quote(value)} is not text")


def word(value: Any) -> str:
    """Return the value as text, and refuse it if that is blank."""
    if not (written := text(value)):
        raise InputError("is blank", "Give it a value, or leave it out.")
    return written


def whole_number(value: Any) -> int:
    """Return a whole number from 0 to a billion, which may be given as text or as a float."""
    written = text(value).removesuffix(".0")
    if not re.fullmatch(r"[+-]?[0-9]{1,30}", written):
        raise ValueError(f"{quote(value)} is not a whole number")
    if not 0 <= int(written) <= _MAX_COUNT:
        raise ValueError(f"{written} is {'negative' if int(written) < 0 else 'too large'}")
    return int(written)


def flag(value: Any) -> bool:
    """Return a switch, which may be given as a word such as `true`, `no` or `1`."""
    written = text(value).lower()
    if written not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"{quote(value)} is neither true nor false")
    return written in ("true", "yes", "on", "1")


def seconds(value: Any) -> int:
    """Return a duration from a second to a year, which may be given in seconds or with units."""
    written = text(value)
    if doubt := durations.two_meanings(written):
        raise InputError(f"{quote(value)} {doubt[0]}", doubt[1])
    if (total := durations.read(written)) is None:
        raise InputError(
            f"{quote(value)} is not a duration", 'Write whole seconds, or use units: "90s", "15m", "1h30m".'
        )
    if not 1 <= total <= _MAX_SECONDS:
        raise ValueError(f"{quote(value)} is out of range: the limits are a second and a year")
    if total.denominator != 1:
        raise InputError(f"{quote(value)} is not whole seconds", 'Round it, or give it a larger unit, as in "1.5h".')
    return int(total)


def seconds_in(duration: str) -> int:
    """Return the length of a duration as `show_seconds` writes it, however long or short it is."""
    if not _DURATION.fullmatch(duration):
        raise ValueError(f"{quote(duration)} is not a duration")
    return sum(int(number) * _SECONDS_IN[unit] for number, unit in re.findall(r"([0-9]+)\s*(\w)", duration))


def show_seconds(total: int) -> str:
    """Return a number of seconds with units, such as `1h30m`."""
    parts = []
    for unit in "dhms":
        number, total = divmod(total, _SECONDS_IN[unit])
        parts += [f"{number}{unit}"] * bool(number)
    return "".join(parts)


def camel_case(key: str) -> str:
    """Return a key in Kubernetes' spelling, such as `topologyKey` for `topology_key`."""
    return re.sub(r"_(\w)", lambda match: match[1].upper(), key)


def items(value: Any) -> list[Any]:
    """Return the entries of a list, or of a text in which commas or spaces separate them."""
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    return text(value).replace(",", " ").split()


def hostlists(value: Any) -> list[str]:
    """Return the hostlists in a text or a list.

    The list may hold lists, as an Output among its entries can resolve to one.
    """
    return [text(entry) for part in _as_list(value) for entry in _as_list(part)]


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def names_in_order(value: Any) -> tuple[str, ...]:
    """Return the names in one or more hostlists, in the order written."""
    return tuple(hostlist.expand(hostlists(value)))


def pairs(value: Any) -> dict[str, str]:
    """Return a map of text to text, which may be given as a map or as `a=b,c=d`."""
    return _map(value, text)


def selector(value: Any) -> dict[str, str | list[str]]:
    """Return a selector, which is given like `pairs` but may have a list of values for a key.

    A list of one value becomes that value.
    """

    def one_or_several(entry: Any) -> str | list[str]:
        found = sorted({text(each) for part in _as_list(entry) for each in _as_list(part)}, key=hostlist.natural)
        if not found:
            raise InputError("has an empty list, which no node can match", "Give each key one value or more.")
        return found if len(found) > 1 else found[0]

    return _map(value, one_or_several, 'For any of several, give a list, as in {"rack": ["r1", "r2"]}.')


def _map(value: Any, read: Callable[[Any], T], way_out: str = "") -> dict[str, T]:
    """Return a sorted map from a map or from `a=b,c=d`, with `read` applied to each value.

    A key that is given two different values is refused, with `way_out` as the advice.
    """
    found: dict[str, T] = {}
    for key, entry in _entries(value):
        if not text(key):
            raise ValueError("has a blank key")
        if entry is None:
            raise ValueError(f"{quote(key)} has no value")
        if found.setdefault(text(key), read(entry)) != read(entry):
            raise InputError(f"{quote(key)} is given two values, and a node has only one", way_out)
    return dict(sorted(found.items()))


def _entries(value: Any) -> list[tuple[Any, Any]]:
    """Return the keys and values of a map, or of one or more texts such as `a=b,c=d`."""
    if isinstance(value, Mapping):
        return list(value.items())
    written = [entry for part in _as_list(value) for entry in re.split(r"[,\n]", text(part))]
    return [_pair(text(entry)) for entry in written if text(entry)]


def _pair(written: str) -> tuple[str, str]:
    """Return the key and the value in `key=value` or `key==value`."""
    key, equals, value = written.replace("==", "=", 1).partition("=")
    if not equals or key.endswith("!"):
        raise ValueError(f"{quote(written)} is not key=value, the only supported form")
    return key, value


def kubernetes_labels(value: Any) -> dict[str, str]:
    """Return labels that are given like `pairs`, and refuse any that Kubernetes would refuse."""
    return {labels.checked_key(key): labels.checked_value(entry) for key, entry in pairs(value).items()}


def _taint(value: Any) -> Taint:
    """Return one taint, which may be given as `key=value:Effect` or as a map of its parts."""
    if isinstance(value, Taint):
        return value
    if isinstance(value, Mapping):
        parts = {text(name).lower(): part for name, part in value.items()}
        if extra := set(parts) - {*_TAINT_PARTS, "timeadded", "time_added"}:  # Kubernetes adds the time
            raise ValueError(f"a taint has key, value and effect, and no {quote(min(extra))}")
        key, entry, effect = ("" if parts.get(part) is None else text(parts[part]) for part in _TAINT_PARTS)
    else:
        rest, _, effect = text(value).partition(":")
        key, _, entry = rest.partition("=")
    effects = {known.lower(): known for known in labels.EFFECTS}
    if effect.endswith("-"):
        raise InputError(f'the taint {quote(value)} ends in "-", which makes kubectl remove it', "Leave it out.")
    if (spelling := re.sub(r"[-_\s]", "", effect.lower())) not in effects:  # clouds write NO_SCHEDULE
        problem = "has an unknown" if effect else "needs an"
        raise InputError(
            f"the taint {quote(value)} {problem} effect",
            f"Write it like key=value:NoSchedule. {hint(effect, labels.EFFECTS, 'effects')}",
        )
    return Taint(labels.checked_key(key.strip()), effects[spelling], labels.checked_value(entry.strip()))


def taints(value: Any) -> tuple[Taint, ...]:
    """Return the sorted taints from a text, a list or a map. Refuse two with the same key and effect."""
    if isinstance(value, Mapping):  # one taint, or key to "value:Effect"
        if "key" in value or {"Key", "Effect"} <= set(value):
            value = [value]
        else:
            value = [f"{key}={entry}" if ":" in entry else f"{key}:{entry}" for key, entry in pairs(value).items()]
    elif isinstance(value, str):
        value = re.sub(r"\s*([=:])\s*", r"\1", " ".join(value.split()))  # these spaces do not part two taints
    found = sorted({_taint(entry) for entry in items(value)})
    for first, second in pairwise(found):
        if first.slot == second.slot:
            raise ValueError(f"{first} and {second} have the same key and effect, and a Node takes only one")
    return tuple(found)


def memory(value: Any) -> int:
    """Return a quantity of memory in bytes. One under 1Mi is refused, as its unit is probably wrong."""
    size = quantity.byte_count(written := text(value))
    if 0 < size < quantity.MIB:
        number = written.rstrip("munkKiM ")
        raise InputError(f"{quote(value)} is only {count(size, 'byte')}", f'Did you mean "{number}Mi" or "{number}Gi"?')
    return size


def cpu(value: Any) -> int:
    """Return a quantity of CPUs in millicores. A unit of memory is refused."""
    millis = quantity.millicores(written := text(value))
    if written.endswith(("M", "Mi", "G", "Gi")):
        raise InputError(f"{quote(value)} is millions of CPUs", 'Write millicores with a small m, as in "500m".')
    return millis
