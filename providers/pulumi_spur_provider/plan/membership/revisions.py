"""A claim's revision, which rises whenever there is work. That is what makes Pulumi update its membership."""

from typing import TypeVar

from ..choice.recorded import as_dropped
from ..model.claims import Claim, Member
from ..model.fleet import Machine
from ..model.observation import Observation
from ..specs.specs import MembershipSpec, PoolSpec

# A change in these fields alone asks for no work, so it makes no update.
_BOOKKEEPING = {
    *("revision", "members", "releasing", "takes", "takes_from", "effects", "rebuild", "founders", "sweeps"),
    *("anchor", "retained", "deleted_with", "late", "has_pools", "had_access", "timers", "grew_for"),
}

C = TypeVar("C", bound=Claim)


def with_revision(claim: C, before: C | None, *, also_if: bool = False) -> C:
    """Return the claim with the last one's revision, plus one if there is anything to apply."""
    has_work = also_if or claim.effects.has_work or differs(claim, before)
    return claim.model_copy(update={"revision": (before.revision if before else 0) + has_work})


def differs(claim: Claim, before: Claim | None) -> bool:
    """Return whether the claim differs from the last one in an input, or in what a diff shows of its members."""
    return before is None or _fields_that_count(claim) != _fields_that_count(before)


def with_recorded_nodes(before: C, spec: MembershipSpec, zone_label: str | None, observed: Observation) -> C:
    """Return the last claim, with the nodes that the owner record gives it and that its state lacks.

    A state lacks nodes after an older one was imported, or the claim was replaced. The revision then rises, so that
    the stored outputs get them too.
    """
    record = observed.record
    holder, details = record.holders.get(observed.token), record.details.holders.get(observed.token)
    recorded = holder.nodes & observed.fleet.enrolled if holder else frozenset()
    forgotten = recorded.difference(before.members, before.releasing, record.abandoned)
    if not forgotten:
        return before
    members, releasing = dict(before.members), dict(before.releasing)
    # Where the state has members of its own, they come before any that only the record remembers.
    size = _most_members(spec, observed) if before.members else None
    for name in sorted(forgotten):
        machine = observed.fleet.machines.get(name, Machine())
        member = Member(machine=machine, zone=machine.zone(zone_label))
        is_surplus = size is not None and len(members) >= size
        if is_surplus or (details and name in details.releasing):
            dropped = member.but(dropped_in=before.revision + 1, dropped_for="resized")
            releasing[name] = as_dropped(name, dropped, details) if details else dropped
        else:
            members[name] = member
    return before.model_copy(update={"members": members, "releasing": releasing, "revision": before.revision + 1})


def _most_members(spec: MembershipSpec, observed: Observation) -> int | None:
    """Return the most members that these inputs allow. None is every match."""
    return spec.autoscale.max if isinstance(spec, PoolSpec) and spec.autoscale else observed.size_of(spec)


def _fields_that_count(claim: Claim) -> tuple[object, ...]:
    return claim.shown_states, claim.model_dump(mode="json", exclude=_BOOKKEEPING)
