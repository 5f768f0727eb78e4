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
    """Return the number of pods in each zone. The inputs, which the diff also shows, say which pods those are."""
    return {zone: count(number, "pod") for zone, number in Counter(pods.values()).items()}


def replicas_by_node(assignments: Mapping[str, str], _last: object = None) -> dict[str, str]:
    """Return each node's replicas as text, with a line such as `api-[0-9]` for each service.

    Pulumi compares text line by line. This form loses nothing, so a saved plan is still bound to every assignment.
    """
    numbers: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for replica, node in assignments.items():
        service, _, number = replica.rpartition("-")
        numbers[node][service].append(int(number))
    return {
        node: "\n".join(f"{service}-{_ranges(services[service])}" for service in sorted(services))
        for node, services in numbers.items()
    }


def _ranges(numbers: list[int]) -> str:
    """Return the numbers as in a hostlist, such as `7` or `[0-3,7]`."""
    if len(numbers) == 1:
        return str(numbers[0])
    runs = ([number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda at: at[1] - at[0]))
    return "[" + ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs) + "]"


def by_prefix(entries: Mapping[str, Any], last: object = None) -> dict[str, Any]:
    """Return a large map nested by the start of its keys, under keys such as `web1*`, until each inner map is small.

    `last` is the form that the last update showed. Its nesting is kept until a map has twice the usual limit of keys,
    so that the diff shows only the entries that have changed.
    """
    before = last if isinstance(last, Mapping) else {}
    length = max((len(key) - 1 for key in before if key.endswith("*")), default=0)
    limit = 2 * MOST_KEYS if before else MOST_KEYS
    if not length and len(entries) <= limit:
        return dict(entries)
    groups = _grouped_by_prefix(entries, length or _shared_length(entries) + 1)
    if before and len(groups) > limit:
        return by_prefix(entries)
    return {prefix: by_prefix(group, before.get(prefix)) for prefix, group in groups.items()}


def _grouped_by_prefix(entries: Mapping[str, Any], length: int) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, entry in entries.items():
        groups[f"{key[:length]}*"][key] = entry
    return groups


def _shared_length(keys: Collection[str]) -> int:
    """Return the length of the prefix that all these keys share."""
    first, last = min(keys), max(keys)
    return next((at for at, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))


def _count_entries(form: Mapping[str, Any]) -> int:
    """Return the number of entries in a map, including those that `by_prefix` has nested."""
    return sum(
        _count_entries(each) if key.endswith("*") and isinstance(each, Mapping) else 1 for key, each in form.items()
    )


def choose(whole: Mapping[str, Any], folded: Mapping[str, Any], shown_before: object) -> Mapping[str, Any]:
    """Return the form to show in a diff: `whole` for a small map, and `folded` for a large one.

    If only the other form resembles `shown_before`, that is kept for now, because a change of form would hide the edit.
    """

    def is_like_the_last(form: Mapping[str, Any]) -> bool:
        """Return whether at least half of this form's entries are under keys that were shown before."""
        kept = {key: form[key] for key in form.keys() & shown_before} if isinstance(shown_before, Mapping) else {}
        return 2 * _count_entries(kept) >= _count_entries(form) > 0

    suited, other = (whole, folded) if len(whole) <= MOST_KEYS else (folded, whole)
    return other if is_like_the_last(other) and not is_like_the_last(suited) else suited
