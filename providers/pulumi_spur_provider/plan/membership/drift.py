"""Where Spur, the Nodes and the owner record have come to differ from the last plan."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..model.changes import nodes_of
from ..model.claims import Claim, ClusterClaim, PoolClaim
from ..model.observation import Observation
from ..nodes import node_objects
from ..rules import cordons
from ..syntax.diagnostics import hosts
from ..syntax.node_names import SAME_NAMES


def found(claim: Claim, before: Claim | None, observed: Observation, *, unedited: bool) -> tuple[str, ...]:
    """Each repair, to complete "will ..."."""
    sweeps = not isinstance(claim, PoolClaim) or claim.sweeps
    orphans = _in_words(node_objects.orphans(observed)) if sweeps else []
    if before is None or not observed.fleet.cluster.running or before.incarnation != claim.incarnation:
        return tuple(orphans)
    return (*_since(before, claim, observed, unedited=unedited), *orphans)


def _since(before: Claim, claim: Claim, observed: Observation, *, unedited: bool) -> Iterator[str]:
    if absent := claim.effects.enrol & before.members.keys():
        yield f"enrol {hosts(absent)}, which is not in the cluster"
    if observed.seen is None:
        return
    if unfinished := {name for name in claim.effects.due - before.members.keys() if not _was_offered(name, before)}:
        yield f"remove {hosts(unfinished)}, which was dropped and is still in the cluster"
    # It is measured against the last plan, so that an edit of the program is not called drift.
    last = before.model_copy(update={"releasing": claim.releasing, "takes": {}})
    not_ours = set(map(observed.node_names.of, (before.members.keys() ^ claim.members.keys()).union(claim.takes)))
    yield from _in_words(change for change in node_objects.changes(last, observed) if change.name not in not_ours)
    yield from _in_words(cordons.for_waiting_nodes(claim, observed))
    if unedited and (problem := _wrong_in_record(claim, observed)):
        yield f"update the owner record, which {problem}"


def _was_offered(name: str, before: Claim) -> bool:
    """Return whether it was kept for a pool that has not taken it. Its removal is then no drift."""
    return name in before.releasing and before.releasing[name].taker is not None


def _wrong_in_record(claim: Claim, observed: Observation) -> str | None:
    assert observed.seen is not None
    record, expected = observed.record, claim.holder()
    holder = record.holders.get(observed.token)
    listed, wanted = (holder.nodes | holder.labelled) if holder else frozenset(), expected.nodes | expected.labelled
    if missing := wanted - listed:
        return f"does not list {hosts(missing)}"
    if surplus := listed - wanted:
        return f"still lists {hosts(surplus)}"
    if holder is None or holder.nodes != expected.nodes:
        return f"is out of date for this {expected.kind}"
    if isinstance(claim, ClusterClaim) and (record.cluster != observed.token or record.abandoned - holder.nodes):
        return "is out of date for this cluster"
    if claim.speaks_for_cluster and (observed.seen.node_names or SAME_NAMES) != claim.node_names:
        return "has other node_names"
    if claim.speaks_for_cluster and record.details.limits != claim.limits.as_recorded():
        return "has other limits"
    return None


def has_news_for_record(claim: Claim, before: Claim | None, observed: Observation) -> bool:
    """Whether other resources, or a review, need something that only an update of this claim can bring them."""
    told = nodes_of(before.effects.deletions, "wipe", "defer") if before else frozenset()
    if nodes_of(claim.effects.deletions, "wipe", "defer") - told:
        return True
    if before and _calls_a_deletion_off(before, observed):  # the update that planned it may still be running
        return True
    if isinstance(claim, ClusterClaim) and isinstance(before, ClusterClaim) and not claim.kubernetes:
        return (claim.has_pools, claim.late) != (before.has_pools, before.late)
    details = observed.record.details.holders.get(observed.token)
    if details is None:  # an entry of the first release stays as it is until there is other work, or it is retained
        return claim.retained and observed.token in observed.record.holders
    return (details.retained, details.deleted_with, details.late) != (claim.retained, claim.deleted_with, claim.late)


def _calls_a_deletion_off(before: Claim, observed: Observation) -> bool:
    """Return whether the last plan told of the deletion of a pool that is declared again and still has those nodes."""
    record = observed.record
    declared = {each.holder for each in observed.program.of_kind("pool") if not each.late}
    told = [change for change in before.effects.deletions if change.source in declared]
    return any(
        record.holders[record.owners[name]].in_words == change.source
        for change in told
        for name in change.nodes & record.owners.keys()
    )


def _in_words(edits: Iterable[node_objects.Edit]) -> list[str]:
    by_reason = defaultdict(list)
    for edit in edits:
        by_reason[edit.why].append(edit.name)
    return [why.replace("{}", hosts(names), 1) for why, names in by_reason.items()]
