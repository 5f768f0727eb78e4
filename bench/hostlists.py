"""Our hostlists beside ClusterShell and python-hostlist."""

import random
from collections.abc import Iterator

import hostlist as python_hostlist
from ClusterShell.NodeSet import NodeSet

from pulumi_spur.hostlist import expand, fold

from .timing import Row, medians, shown

_PEERS = ("python-hostlist", "ClusterShell")


def hostlists() -> Iterator[Row]:
    yield from _compare("one bracket", "node[000001-100000]")
    yield from _compare("two brackets", "rack[001-400]n[001-250]")


def _compare(shape: str, text: str) -> Iterator[Row]:
    names = expand(text)
    random.Random(0).shuffle(names)
    assert fold(names) == text
    times = medians(lambda: fold(names), lambda: python_hostlist.collect_hostlist(names), rounds=5)
    times += medians(lambda: str(NodeSet.fromlist(names)), rounds=1)  # it takes far longer than either
    yield _row(f"`fold` of 100,000 shuffled names, {shape}", times)
    times = medians(lambda: expand(text), lambda: python_hostlist.expand_hostlist(text), lambda: list(NodeSet(text)))
    yield _row(f"`expand`, {shape}", times)


def _row(work: str, times: list[float]) -> Row:
    best, peer = min(zip(times[1:], _PEERS, strict=True))
    return work, shown(times[0]), f"{peer}: {shown(best)}", f"{best / times[0]:.1f} x as fast"
