"""Rebuilding a pool's last plan from the owner record, for plans that cannot see that pool's state."""

from collections.abc import Iterable

from ..model.changes import OF_REPAIR, OF_UPKEEP, REPLACEMENT, SPARE, nodes_of
from ..model.claims import Member, PoolClaim
from ..model.fleet import Machine
from ..model.observation import Observation, Owner
from ..model.owners import HolderDetails
from ..model.terms import Term
from ..specs.specs import PoolSpec
from ..syntax.labels import ZONE


def last_claim(token: str, declared: PoolSpec, observed: Observation) -> PoolClaim:
    """Return the claim that this entry was written from, as far as the chooser needs it.

    If the entry's inputs are not known, the `declared` ones stand in, and so no edit is foreseen.
    """
    record = observed.record
    holder, details, spec = record.holders[token], record.details.holders.get(token), record.spec_of(token)
    spec = spec if isinstance(spec, PoolSpec) else declared
    dropped = details.releasing & holder.nodes if details else frozenset()
    members = {name: _member(name, name in holder.labelled, observed) for name in sorted(holder.all_nodes)}
    if spec.has_terms:  # the record has no cause for a node that is dropped, and terms are the likely one
        members |= {name: members[name].but(cause="automatic") for name in dropped}
    members |= {name: as_dropped(name, members[name], details) for name in dropped if details}
    return PoolClaim.model_construct(
        spec=spec,
        resource=holder.resource,
        stack=holder.stack,
        members={name: member for name, member in members.items() if name not in dropped},
        releasing={name: members[name] for name in dropped & observed.fleet.enrolled},
        # The record has no term either. Under a schedule, only a window explains more members than `size`.
        term=Term(size=len(members) - len(dropped), reason="scheduled") if spec.schedule else None,
    )


def as_dropped(name: str, member: Member, details: HolderDetails) -> Member:
    """Return a dropped node with the reason that the record has for it, if `autoscale` or `repair` dropped it."""
    reason = details.why_dropped(name)
    return member.but(dropped_for=reason, cause="automatic") if reason in OF_UPKEEP else member


def with_drops_undone(before: PoolClaim, observed: Observation) -> PoolClaim:
    """Return the last claim with some of its dropped nodes as members again, so that a round decides on them anew.

    A spare node is one of them, as a pod may have landed on it. Under `autoscale`, so is a node whose replacement never
    got on record: the pool would otherwise forget that it lacks one. The revision rises, so the record follows.
    """
    lost = _lost_replacements(before, observed) if before.spec.autoscale else []
    last_replaced = (n for n in before.dropped_for(*OF_REPAIR) if before.releasing[n].dropped_in == before.revision)
    unreplaced = _still_whole(last_replaced, observed)[: len(lost)]
    names = [*_still_whole(before.dropped_for(SPARE), observed), *unreplaced]
    if not names:
        return before
    members = {name: member for name, member in before.members.items() if name not in lost[: len(unreplaced)]}
    for name in names:
        dropped = before.releasing[name]
        members[name] = Member(machine=dropped.machine, zone=dropped.zone, cause="automatic")
    releasing = {name: member for name, member in before.releasing.items() if name not in names}
    return before.model_copy(update={"members": members, "releasing": releasing, "revision": before.revision + 1})


def _lost_replacements(before: PoolClaim, observed: Observation) -> list[str]:
    """Return the nodes that `repair` added in the last plan, and that the owner record does not give to the pool."""
    added = nodes_of((change for change in before.effects.changes if change.reason == REPLACEMENT), "enrol")
    return sorted(name for name in added if not observed.may_be_ours(name))


def _still_whole(names: Iterable[str], observed: Observation) -> list[str]:
    """Return those of these dropped nodes that the pool still has, and whose reset never began."""
    ours = (name for name in names if name in observed.fleet.enrolled and observed.owner(name) is Owner.OURS)
    return sorted(name for name in ours if not ((node := observed.node(name)) and node.resetting))


def _member(name: str, is_borrowed: bool, observed: Observation) -> Member:
    """Return a member. Spur forgets a node while it reboots, and then its Node still shows its zone and rack."""
    machine = observed.fleet.machines.get(name)
    if machine is None:
        node, zone_label = observed.node(name), observed.record.zone_label
        labels = dict(node.labels) if node else {}
        if zone_label and ZONE in labels:
            labels[zone_label] = labels[ZONE]
        machine = Machine(labels=labels)
    return Member(machine=machine, borrowed=is_borrowed)
