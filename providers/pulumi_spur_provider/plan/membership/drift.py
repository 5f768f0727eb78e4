"""Where Spur, the Nodes and the owner record have come to differ from the last plan."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ...errors import SpurError
from ..model.changes import nodes_of
from ..model.claims import Claim, ClusterClaim, PoolClaim
from ..model.observation import Observation
from ..nodes import node_objects, notices, write_offs
from ..rules import cordons
from ..syntax.diagnostics import Report, hosts
from ..syntax.node_names import SAME_NAMES


def repairs(claim: Claim, before: Claim | None, observed: Observation, *, is_unchanged: bool) -> tuple[str, ...]:
    """Return each repair that applying the claim makes, in words that complete "will ...".

    The owner record is compared only for a claim that `is_unchanged`, as any other rewrites its entry anyway.
    """
    sweeps = not isinstance(claim, PoolClaim) or claim.sweeps
    orphans = _in_words(node_objects.orphans(observed)) if sweeps else []
    if before is None or not observed.fleet.cluster.running or before.incarnation != claim.incarnation:
        return tuple(orphans)
    found = list(_drift_of_nodes(claim, before, observed))
    if is_unchanged and observed.seen and (problem := _wrong_in_record(claim, observed)):
        found.append(f"update the owner record, which {problem}")
    if is_unchanged and observed.seen and isinstance(claim, PoolClaim):
        found += _in_words(cordons.of_notices(claim, observed)) + _missing_events(claim, observed)
    return (*found, *orphans)


def announce_repairs(claim: Claim, observed: Observation, report: Report) -> None:
    """Warn of each repair of drift, and only note those that are routine and that nobody caused."""
    if not claim.effects.repairs:
        return
    routine = _in_words(cordons.for_waiting_nodes(claim, observed) + write_offs.cordons(claim, observed))
    if isinstance(claim, PoolClaim):
        routine += _missing_events(claim, observed)
    for repair in claim.effects.repairs:
        if repair in routine:
            report.note(f"will {repair}.", code="routine-step")
        else:
            report.warn(f"will {repair}.", code="drift")


def _missing_events(claim: PoolClaim, observed: Observation) -> list[str]:
    """Return the repair of Events that have expired, or that new pods lack.

    Only a round makes it, so that a person's preview does not change with the pods.
    """
    if not observed.is_unattended:
        return []
    try:
        wanted = [event for event in notices.events(claim, observed) if observed.now < event.matters_until]
        written = observed.events() if wanted else None
    except SpurError:  # an Event is no reason to fail a round
        return []
    nodes = {event.pod.node for event in wanted if written is not None and event.name not in written}
    return [f"renew the Events of pods on {hosts(nodes)}"] if nodes else []


def has_news_for_record(claim: Claim, before: Claim | None, observed: Observation) -> bool:
    """Return whether a claim with no other work must be applied, so that other resources or a review learn something.

    That is a deleted pool's steps, a deletion that is called off, or a timer or an option that the record lacks.
    """
    already_shown = nodes_of(before.effects.deletions, "wipe", "defer") if before else frozenset()
    if nodes_of(claim.effects.deletions, "wipe", "defer") - already_shown:
        return True
    if before and _calls_a_deletion_off(before, observed):  # the update that planned it may still be running
        return True
    if isinstance(claim, ClusterClaim) and isinstance(before, ClusterClaim) and not claim.kubernetes:
        return (claim.has_pools, claim.late) != (before.has_pools, before.late)
    details = observed.record.details.holders.get(observed.token)
    if details is None:  # an entry that release 0.1 wrote has no details, and this gives it some
        return observed.token in observed.record.holders
    if details.timers.keys() != set(claim.timers):
        return True
    return (details.retained, details.deleted_with, details.late) != (claim.retained, claim.deleted_with, claim.late)


def _drift_of_nodes(claim: Claim, before: Claim, observed: Observation) -> Iterator[str]:
    """Yield the repairs of members that have left, of dropped nodes that have not, and of Node objects."""
    if absent := claim.effects.enrol & before.members.keys():
        yield f"enrol {hosts(absent)}, which is not in the cluster"
    if observed.seen is None:
        return
    dropped_earlier = claim.effects.due - before.members.keys()
    if unfinished := {name for name in dropped_earlier if not _was_meant_to_stay(name, before)}:
        yield f"remove {hosts(unfinished)}, which an earlier update was to wipe and did not"
    # Nodes are compared with the last plan, so that an edit of the program is not called drift.
    last = before.model_copy(update={"releasing": claim.releasing, "takes": {}})
    coming_or_going = (before.members.keys() ^ claim.members.keys()).union(claim.takes)
    their_nodes = set(map(observed.node_names.of, coming_or_going))
    yield from _in_words(edit for edit in node_objects.changes(last, observed) if edit.name not in their_nodes)
    yield from _in_words(cordons.for_waiting_nodes(claim, observed))
    yield from _in_words(write_offs.cordons(claim, observed))


def _was_meant_to_stay(name: str, before: Claim) -> bool:
    """Return whether the last plan let this dropped node wait, or kept it for a pool. Its removal is then no drift."""
    member = before.releasing.get(name)
    return member is not None and (member.state == "leaving" or member.taker is not None)


def _wrong_in_record(claim: Claim, observed: Observation) -> str | None:
    """Return how the claim's entry in the owner record differs from the claim. It completes "the record ..."."""
    holder, expected = observed.record.holders.get(observed.token), claim.holder()
    listed = holder.all_nodes if holder else frozenset()
    if missing := expected.all_nodes - listed:
        return f"does not list {hosts(missing)}"
    if surplus := listed - expected.all_nodes:
        return f"still lists {hosts(surplus)}"
    if holder is None or holder.nodes != expected.nodes:
        return f"is out of date for this {expected.kind}"
    if isinstance(claim, ClusterClaim):
        record = observed.record
        awaited = [name for name in record.abandoned - holder.nodes if not _is_left_to_itself(name, observed)]
        if record.cluster != observed.token or awaited:
            return "is out of date for this cluster"
    return _wrong_settings_in_record(claim, observed) if claim.speaks_for_cluster else None


def _is_left_to_itself(name: str, observed: Observation) -> bool:
    """Return whether this abandoned node is written off, so that the cluster has nothing to do for it."""
    return name in observed.fleet.enrolled and observed.is_written_off(name)


def _wrong_settings_in_record(claim: Claim, observed: Observation) -> str | None:
    """Return which of the cluster's settings other stacks would read wrongly. It completes "the record ..."."""
    assert observed.seen is not None
    if (observed.seen.node_names or SAME_NAMES) != claim.node_names:
        return "has other node_names"
    if observed.record.details.limits != claim.limits.as_recorded():
        return "has other limits"
    return None


def _calls_a_deletion_off(before: Claim, observed: Observation) -> bool:
    """Return whether the last plan showed the deletion of a pool that is declared again and still has those nodes."""
    record = observed.record
    declared = {each.holder for each in observed.program.of_kind("pool") if not each.late}
    for change in before.effects.deletions:
        owners = {record.holders[record.owners[name]].in_words for name in change.nodes if name in record.owners}
        if change.source in declared and change.source in owners:
            return True
    return False


def _in_words(edits: Iterable[node_objects.Edit]) -> list[str]:
    """Return one line for each kind of edit, with all the Nodes that get it."""
    by_reason = defaultdict(list)
    for edit in edits:
        by_reason[edit.why].append(edit.name)
    return [why.replace("{}", hosts(names), 1) for why, names in by_reason.items()]
