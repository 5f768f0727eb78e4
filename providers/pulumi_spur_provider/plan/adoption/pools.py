"""Grouping workers into pools by the labels and taints that were set by hand, and naming those pools."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from ..model.objects import NodeObject
from ..nodes import by_hand
from ..specs import inputs
from ..specs.specs import PoolSpec
from ..syntax.diagnostics import Report, hosts, quote
from ..syntax.hostlist import natural
from ..syntax.labels import HOSTNAME, ZONE, Taint

_LONGEST_NAME = 30
_MOST_POOLS_OF_ONE = 3  # a label with another value on each of more Nodes than this is taken for a serial number
_SAYS_NOTHING = ("", "true", "yes", "on", "enabled", "present")  # as a value, so that the key is the better name


@dataclass(frozen=True)
class Group:
    """The labels and taints that some workers share."""

    labels: tuple[tuple[str, str], ...]
    taints: tuple[Taint, ...]


def group(workers: Mapping[str, NodeObject], report: Report) -> dict[Group, list[str]]:
    """Return the workers that have labels or taints for a pool, by what they share. Note what no pool gets."""
    labels = {name: by_hand.labels(node) for name, node in workers.items()}
    taints = {name: by_hand.taints(node) for name, node in workers.items()}
    left_out = {ZONE} | _keys_of_single_nodes(labels, workers, report) | _refused_keys(labels, report)
    refused_taints = _refused_taints(taints, report)
    _note_labels_of_add_ons(workers, report)
    groups = defaultdict(list)
    for name in sorted(workers, key=natural):
        shared = Group(
            tuple(sorted(pair for pair in labels[name].items() if pair[0] not in left_out)),
            tuple(taint for taint in taints[name] if taint not in refused_taints),
        )
        if shared.labels or shared.taints:
            groups[shared].append(name)
    return dict(groups)


def _keys_of_single_nodes(
    labels: Mapping[str, Mapping[str, str]], workers: Mapping[str, NodeObject], report: Report
) -> set[str]:
    """Return the keys of the labels that describe one machine each, as a serial number does."""
    by_key = defaultdict[str, dict[str, str]](dict)
    for name, own in labels.items():
        for key in own.keys() - {ZONE}:
            by_key[key][name] = own[key]
    found = set()
    for key, values in sorted(by_key.items()):
        all_differ = len(set(values.values())) == len(values)
        are_names = all(value in (name, workers[name].labels.get(HOSTNAME)) for name, value in values.items())
        if all_differ and (are_names or len(values) > _MOST_POOLS_OF_ONE):
            found.add(key)
            _note_label_of_single_nodes(key, values, report)
    return found


def _note_label_of_single_nodes(key: str, values: Mapping[str, str], report: Report) -> None:
    first = min(values, key=natural)
    report.note(
        f"no two Nodes share a value of the label {quote(key)}, so it is taken to describe single machines, as a "
        f"serial number does, and gets no pool. It stays on {hosts(values)}.",
        f'If each value should be a pool, add a NodePool for each, such as with nodes="{first}", '
        f"labels={json.dumps({key: values[first]})} and adopt=True, and take that node out of the other pools and of "
        "the cluster's nodes. For new nodes to get a value of their own, set it in Spur and use copy_labels.",
        code="label-of-one-node",
        nodes=values,
    )


def _note_labels_of_add_ons(workers: Mapping[str, NodeObject], report: Report) -> None:
    """Name the prefixes of the labels that are left to programs, as people set some of those by hand."""
    found = [(name, key) for name, node in workers.items() for key in node.labels if by_hand.is_set_by_an_add_on(key)]
    if found:
        prefixes = ", ".join(sorted({_prefix(key) for _, key in found}))
        report.note(
            f"the labels {prefixes} are taken to be set by programs, so no pool sets them.",
            "If you set one of them by hand, add it to a pool's labels, or new nodes will lack it.",
            code="labels-of-programs",
            nodes={name for name, _ in found},
        )


def _prefix(key: str) -> str:
    """Return a pattern for the keys with this one's prefix. In the keys of AMD's exporter, a dot ends it."""
    return re.sub(r"(/|\.amd\.com\.(?!.*/)).*", r"\1*", key)


def _refused_keys(labels: Mapping[str, Mapping[str, str]], report: Report) -> set[str]:
    """Return the keys of the labels that a pool's `labels` would refuse, or would not keep as they are."""
    nodes = defaultdict(list)
    for name, own in labels.items():
        for key in own.keys() - {ZONE}:
            nodes[key, own[key]].append(name)
    found = set()
    for (key, value), names in sorted(nodes.items()):
        spec = inputs.parse(PoolSpec, {"name": "p", "labels": {key: value}}, Report())
        if spec is None or spec.labels != {key: value}:
            found.add(key)
            _note_refused(f"the label {quote(key)}", names, report)
    return found


def _refused_taints(taints: Mapping[str, Collection[Taint]], report: Report) -> set[Taint]:
    """Return the taints that a pool's `taints` would refuse, or would not keep as they are."""
    nodes = defaultdict(list)
    for name, own in taints.items():
        for taint in own:
            nodes[taint].append(name)
    found = set()
    for taint, names in sorted(nodes.items()):
        spec = inputs.parse(PoolSpec, {"name": "p", "taints": [str(taint)]}, Report())
        if spec is None or spec.taints != (taint,):
            found.add(taint)
            _note_refused(f"the taint {quote(str(taint))}", names, report)
    return found


def _note_refused(what: str, names: Collection[str], report: Report) -> None:
    summary = f"no pool can set {what}. It stays on {hosts(names)}, and new nodes will lack it."
    report.note(summary, code="not-a-pool-input", nodes=names)


def named(groups: Collection[Group], taken: Collection[str]) -> dict[str, Group]:
    """Return the groups by a name for each pool, which says what sets it apart and is none of those `taken`."""
    words = {each: _words(each) for each in groups}
    found: dict[str, Group] = {}
    for each, own in words.items():
        of_others = [theirs for other, theirs in words.items() if other != each]
        rarest_first = sorted(own, key=lambda word: sum(word in theirs for theirs in of_others))
        found[next(name for name in _names(rarest_first) if name not in found and name not in taken)] = each
    return found


def _words(shared: Group) -> list[str]:
    """Return a word for each taint and label: its value, or else the end of its key."""
    words = []
    for key, value in (*((taint.key, taint.value) for taint in shared.taints), *shared.labels):
        short_key = key.rpartition("/")[2]
        if value.lower() in _SAYS_NOTHING:
            word = short_key
        elif value.lower() in ("false", "no", "off") or not value[0].isalpha():
            word = f"{short_key}-{value}"
        else:
            word = value
        words.append(re.sub("[^a-z0-9]+", "-", word.lower())[:_LONGEST_NAME].strip("-"))
    return [word for word in dict.fromkeys(words) if word] or ["workers"]


def _names(words: list[str]) -> Iterator[str]:
    """Yield names without end, the best first."""
    yield words[0]
    yield "-".join(words[:2])
    for number in count(2):
        yield f"{words[0]}-{number}"
