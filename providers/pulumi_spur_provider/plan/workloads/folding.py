"""How a large pinning or placement shows in a diff.

The time that Pulumi's engine takes over a map grows with the square of its keys, and a diff prints them all.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import groupby
from typing import Any

from ..syntax.diagnostics import count

MOST_KEYS = 1000


def pods_by_zone(pods: Mapping[str, str], _last: object = None) -> dict[str, str]:
    """Only how many: the inputs, which the diff also shows, say which."""
    return {zone: count(number, "pod") for zone, number in Counter(pods.values()).items()}


def replicas_by_node(assignments: Mapping[str, str], _last: object = None) -> dict[str, str]:
    """A line for each service, as Pulumi compares text line by line. It loses nothing, so it binds a saved plan."""
    numbers: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for replica, node in assignments.items():
        service, _, number = replica.rpartition("-")
        numbers[node][service].append(int(number))
    return {
        node: "\n".join(f"{service}-{_ranges(services[service])}" for service in sorted(services))
        for node, services in numbers.items()
    }


def _ranges(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return str(numbers[0])
    runs = ([number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda at: at[1] - at[0]))
    return "[" + ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs) + "]"


def by_prefix(entries: Mapping[str, Any], last: object = None) -> dict[str, Any]:
    """Nested in maps such as `web1*`, until each is small. No entry moves from `last`, until a map has doubled."""
    before = last if isinstance(last, Mapping) else {}
    length = max((len(key) - 1 for key in before if key.endswith("*")), default=0)
    if not length and len(entries) <= MOST_KEYS * (2 if before else 1):
        return dict(entries)
    length = length or _shared_length(entries) + 1
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, entry in entries.items():
        groups[f"{key[:length]}*"][key] = entry
    if before and len(groups) > 2 * MOST_KEYS:
        return by_prefix(entries)
    return {prefix: by_prefix(group, before.get(prefix)) for prefix, group in groups.items()}


def _shared_length(keys: Collection[str]) -> int:
    first, last = min(keys), max(keys)
    return next((at for at, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))


def _entries(form: Mapping[str, Any]) -> int:
    return sum(_entries(each) if key.endswith("*") and isinstance(each, Mapping) else 1 for key, each in form.items())


def choose(whole: Mapping[str, Any], folded: Mapping[str, Any], shown_before: object) -> Mapping[str, Any]:
    """The form that suits its size, unless the other is much like the last: a change of form would hide the edit."""

    def is_like_the_last(form: Mapping[str, Any]) -> bool:
        kept = {key: form[key] for key in form.keys() & shown_before} if isinstance(shown_before, Mapping) else {}
        return 2 * _entries(kept) >= _entries(form) > 0

    suited, other = (whole, folded) if len(whole) <= MOST_KEYS else (folded, whole)
    return other if is_like_the_last(other) and not is_like_the_last(suited) else suited
