"""Turning a choice of members into a plan's steps."""

from collections.abc import Iterator, Mapping

from ..choice.staying import Drop, reason_for_size
from ..model.changes import BATCH, CLUSTER, CONTROL_PLANE, NOBODY, Cause, NodeChange, Reason, Step
from ..model.claims import Claim, ClusterClaim, Member
from ..model.observation import Observation, Owner
from ..syntax.diagnostics import hosts
from . import fates


def releasing(
    members: Mapping[str, Member], dropped: Mapping[str, Drop], before: Claim | None, observed: Observation
) -> dict[str, Member]:
    """Return the nodes that this plan or an earlier one has dropped, and that are still enrolled and may be ours."""
    if before is None:
        return {}
    owned, revision = before.owned, before.revision + 1
    newly_dropped = {
        name: before.members[name].but(dropped_in=revision, dropped_for=drop.reason, cause=drop.cause, fault=drop.fault)
        for name, drop in dropped.items()
        if name in owned
    }
    as_cluster = isinstance(before, ClusterClaim)
    return {
        name: member
        for name, member in (before.releasing | newly_dropped).items()
        if name not in members and name in observed.fleet.enrolled
        if observed.may_be_ours(name, as_cluster=as_cluster)
    }


def arrivals(claim: Claim, before: Claim | None, observed: Observation, picked: Mapping[str, Reason]) -> Iterator[Step]:
    """Yield a step for each member that the claim must take over, label or enrol. `picked` gives some their reason."""
    fleet, record = observed.fleet, observed.record
    had = before.members if before else {}
    for name, member in claim.members.items():
        target, cause = claim.holder_of(name), member.cause
        reason = picked.get(name) or _why_added(claim, cause, before)
        if name in claim.takes:
            giver = record.holders.get(claim.takes[name])
            yield Step(name, "hand over", reason, giver.in_words if giver else NOBODY, target, cause)
        elif member.borrowed:
            if name not in had:
                yield Step(name, "relabel", reason, CLUSTER, target, cause)
        elif name in fleet.nodes and not fleet.cluster.lists(name):
            has_dropped_out = observed.owner(name) is Owner.OURS
            yield Step(
                name,
                "enrol",
                "drift" if name in had else reason,
                BATCH,
                target,
                "automatic" if has_dropped_out else cause,
            )
        elif name not in had and _is_nobodys_member(name, observed):
            yield Step(name, "hand over", reason, NOBODY, target, cause)


def departures(
    claim: Claim, before: Claim | None, blockers: Mapping[str, tuple[str, ...]], observed: Observation
) -> Iterator[Step]:
    """Yield a step for each node that the claim has dropped and still owns. `blockers` are those of leaving nodes."""
    for name, member in claim.releasing.items():
        step = Step(name, "wipe", member.dropped_for, claim.in_words, BATCH, member.cause)
        if member.state == "leaving":
            yield step._replace(action="defer", blockers=blockers.get(name, ()))
        elif member.taker:
            yield step._replace(action="hand over", target=member.taker)
        elif fates.is_unconfirmed(name, before, observed):
            yield step._replace(reason="unfinished")
        else:
            yield step


def unlabellings(claim: Claim, dropped: Mapping[str, Drop], before: Claim | None) -> Iterator[Step]:
    """Yield a step for each worker of the cluster's scope that a pool stops labelling."""
    for name, drop in dropped.items():
        was_labelled = before is not None and name in before.members and before.members[name].borrowed
        if was_labelled and name not in claim.members:
            yield Step(name, "relabel", drop.reason, claim.in_words, CLUSTER, drop.cause)


def summary(claim: Claim) -> str:
    """Return the claim's steps in one line, for a preview without --diff: `+ gpu07, - gpu02 (to be wiped)`."""
    nodes_by_form: dict[str, set[str]] = {}
    for change in claim.effects.changes:
        if change.reason != "unfinished":
            nodes_by_form.setdefault(_form_of(change, claim), set()).update(change.nodes)
    return ", ".join(form.format(hosts(names)) for form, names in sorted(nodes_by_form.items()))


def _form_of(change: NodeChange, claim: Claim) -> str:
    """Return the words for a change, with {} in place of its nodes."""
    if change.action == "wipe":
        return "- {} (to be wiped)"
    if change.action == "write off":
        return "- {} (written off)"
    if change.action == "defer":
        return "- {} (leaving)"
    if change.target not in (claim.in_words, CONTROL_PLANE):
        return f"- {{}} (to {change.target}, not wiped)"
    if change.action != "hand over":
        return "+ {}"
    return "+ {} (already in the cluster)" if change.source == NOBODY else f"+ {{}} (from {change.source})"


def _why_added(claim: Claim, cause: Cause, before: Claim | None) -> Reason:
    if claim.size is None:
        return "reselected" if cause == "edit" else "newly matching"
    reason = reason_for_size(claim.spec, claim.term, before)
    return "under its size" if reason == "resized" and cause == "automatic" else reason


def _is_nobodys_member(name: str, observed: Observation) -> bool:
    return observed.seen is not None and name in observed.fleet.enrolled and name not in observed.record.owners
