"""The entries for the history that one write of the owner record makes. They follow from what it changes."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ..model.changes import CLUSTER, NodeChange
from ..model.claims import Claim
from ..model.history import Entry, Party
from ..model.owners import HolderDetails, OwnerRecord


class Hold(NamedTuple):
    """Who has a node."""

    token: str
    is_written_off: bool


class _Facts(NamedTuple):
    action: str
    cause: str
    why: str


def holds(record: OwnerRecord) -> dict[str, Hold]:
    """Return who has each node. A worker of the cluster's scope that a pool labels counts as that pool's."""
    written_off = record.dropped.intersection(record.details.write_offs)
    return {name: Hold(token, name in written_off) for name, token in (record.owners | record.pools).items()}


def party(hold: Hold, record: OwnerRecord, *, giving: str | None = None) -> Party:
    """Return a holder as the history describes it. With `giving`, that includes since when it has had that node."""
    holder = record.holders[hold.token]
    reason = _details(hold, record).inputs.get("reason")
    return Party.model_construct(
        stack=holder.stack,
        pool=holder.name if holder.kind == "pool" else None,
        reason=reason if isinstance(reason, str) else None,
        since=record.since.get((hold.token, giving)) if giving else None,
        has_written_off=hold.is_written_off,
    )


def entries(
    before: OwnerRecord, after: OwnerRecord, claim: Claim, now: Callable[[], int], new_id: Callable[[], str]
) -> list[Entry]:
    """Return an entry for each group of nodes that this write moves. `claim` is the one whose update writes."""
    had, has = holds(before), holds(after)
    moved = sorted(name for name in had.keys() | has.keys() if had.get(name) != has.get(name))
    if not moved:
        return []
    steps = {name: change for change in claim.effects.changes for name in change.nodes}
    known = claim.releasing | claim.members
    groups = defaultdict(list)
    for name in moved:
        old, new = had.get(name), has.get(name)
        if new:
            facts = _of_an_arrival(name, old, new, claim, steps.get(name))
        else:
            facts = _of_a_departure(name, had[name], before, after)
        since = before.since.get((old.token, name)) if old else None
        groups[old, new, since, facts, known[name].machine.gpu_count if name in known else None].append(name)
    time = now()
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
            taker=party(new, after) if new else None,
        )
        for (old, new, _, facts, gpus), names in groups.items()
    ]


def _of_an_arrival(name: str, old: Hold | None, new: Hold, claim: Claim, step: NodeChange | None) -> _Facts:
    """Return the facts of a change after which somebody has the node."""
    if new.is_written_off and old and not old.is_written_off:
        return _Facts("write off", "edit", "dead for good")
    if name not in claim.members:  # so the cluster has it now
        if old is None:
            return _Facts("adopt", "automatic", "left by a deleted pool")
        if step and step.target == CLUSTER:
            return _Facts("move", step.cause, step.reason)
        return _Facts("move", "edit", "left the pool")
    # The plan of an update that finishes a failed one has no step for it, or one that calls it drift.
    why = step.reason if step and step.reason != "drift" else "retried"
    was_a_member = name in claim.takes or (step is not None and step.action == "hand over")
    return _Facts("move" if old else "adopt" if was_a_member else "lend", claim.members[name].cause, why)


def _of_a_departure(name: str, old: Hold, before: OwnerRecord, after: OwnerRecord) -> _Facts:
    """Return the facts of a change after which nobody has the node.

    The reason comes from the record. If an update is killed just after a wipe, the next plan no longer has the node.
    """
    if before.cluster and not after.cluster:
        return _Facts("return", "edit", "cluster taken down")
    action = "return" if old.token in after.holders else "abandon"
    for cause, by_reason in _details(old, before).why_releasing.items():
        for reason, names in by_reason.items():
            if name in names:
                return _Facts(action, cause, reason)
    return _Facts(action, "automatic", "not in the cluster" if action == "return" else "its owner is gone")


def _details(hold: Hold, record: OwnerRecord) -> HolderDetails:
    return record.details.holders.get(hold.token) or HolderDetails()
