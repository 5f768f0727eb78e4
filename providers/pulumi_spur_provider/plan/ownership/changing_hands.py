"""The entries for the history that one write of the owner record makes. They follow from what it changes."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from ..model.changes import CLUSTER, NodeChange
from ..model.claims import Claim
from ..model.history import Entry, Party
from ..model.owners import HolderDetails, OwnerRecord


class Hold(NamedTuple):
    """Who has a node, and under which names."""

    token: str
    stack: str
    pool: str | None  # None is the cluster itself
    is_written_off: bool


class _Facts(NamedTuple):
    action: str
    cause: str
    why: str


def holds(record: OwnerRecord) -> dict[str, Hold]:
    """Return who has each node. A worker of the cluster's scope that a pool labels counts as that pool's."""
    written_off = record.dropped.intersection(record.details.write_offs)
    names = {token: (each.stack, each.name if each.kind == "pool" else None) for token, each in record.holders.items()}
    return {
        name: Hold(token, *names[token], name in written_off) for name, token in (record.owners | record.pools).items()
    }


def party(hold: Hold, record: OwnerRecord, *, giving: str | None = None) -> Party:
    """Return a holder as the history describes it. With `giving`, that includes since when it has had that node."""
    reason = _details(hold, record).inputs.get("reason")
    return Party.model_construct(
        stack=hold.stack,
        pool=hold.pool,
        reason=reason if isinstance(reason, str) else None,
        since=record.since.get((hold.token, giving)) if giving else None,
        has_written_off=hold.is_written_off,
    )


@dataclass(frozen=True)
class Write:
    """One change of the owner record."""

    before: OwnerRecord
    after: OwnerRecord
    claim: Claim  # the one whose update writes
    enrolled: Collection[str]  # the nodes that are in the cluster


def entries(write: Write, time: int, new_id: Callable[[], str]) -> list[Entry]:
    """Return an entry for each group of nodes that change hands in this write."""
    before, claim = write.before, write.claim
    had, has = holds(before), holds(write.after)
    steps = {name: change for change in claim.effects.changes for name in change.nodes}
    known = claim.releasing | claim.members
    groups = defaultdict(list)
    for name in sorted(name for name in had.keys() | has.keys() if had.get(name) != has.get(name)):
        old, new, step = had.get(name), has.get(name), steps.get(name)
        facts = _of_an_arrival(name, old, new, step, write) if new else _of_a_departure(name, had[name], step, write)
        since = before.since.get((old.token, name)) if old else None
        groups[old, new, since, facts, known[name].machine.gpu_count if name in known else None].append(name)
    return [
        Entry.model_construct(
            id=new_id(),
            time=time,
            nodes=frozenset(names),
            gpus=gpus,
            action=facts.action,
            cause=facts.cause,
            why=facts.why,
            giver=party(old, before, giving=names[0]) if old else None,
            taker=party(new, write.after) if new else None,
        )
        for (old, new, _, facts, gpus), names in groups.items()
    ]


def _of_an_arrival(name: str, old: Hold | None, new: Hold, step: NodeChange | None, write: Write) -> _Facts:
    """Return the facts of a change after which the node is on record."""
    if old and new.is_written_off and not old.is_written_off:
        return _Facts("write off", "edit", "dead for good")
    if old and (old.token, old.is_written_off) == (new.token, new.is_written_off):
        return _Facts("move", "edit", "renamed")
    if (member := write.claim.members.get(name)) is None:
        return _back_to_the_cluster(step) if old else _Facts("adopt", "automatic", "left by a deleted pool")
    why = step.reason if step else "reselected"
    if old or member.borrowed:
        return _Facts("move", member.cause, why)
    if name in write.enrolled and not (step and step.action == "enrol"):  # a new cluster starts before its record
        return _Facts("adopt", member.cause, why)
    return _Facts("lend", member.cause, "retried" if why == "drift" else why)  # a failed update had planned it


def _of_a_departure(name: str, old: Hold, step: NodeChange | None, write: Write) -> _Facts:
    """Return the facts of a change after which the node is on record no more.

    The reason comes from the record. If an update is killed just after a wipe, the next plan no longer has the node.
    """
    if write.before.cluster and not write.after.cluster:
        return _Facts("return", "edit", "cluster taken down")
    if name in write.enrolled and old.token in write.after.holders:  # a cluster with no access has no entry
        return _back_to_the_cluster(step)
    action = "abandon" if name in write.enrolled else "return"
    for cause, by_reason in _details(old, write.before).why_releasing.items():
        for reason, names in by_reason.items():
            if name in names:
                return _Facts(action, cause, reason)
    return _Facts(action, "automatic", "not in the cluster" if action == "return" else "its owner is gone")


def _back_to_the_cluster(step: NodeChange | None) -> _Facts:
    if step and step.target == CLUSTER:
        return _Facts("move", step.cause, step.reason)
    return _Facts("move", "edit", "left the pool")


def _details(hold: Hold, record: OwnerRecord) -> HolderDetails:
    return record.details.holders.get(hold.token) or HolderDetails()
