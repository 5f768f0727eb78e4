"""The chooser: the members that stay, and then the nodes that are added."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ..model.claims import Member
from ..model.fleet import Machine
from ..selection import selection
from .adding import Added, nodes_to_add
from .offers import Offers
from .pool import Pool
from .staying import Staying


@dataclass(frozen=True)
class Choice:
    """A pool's members after an update, and how they came about."""

    members: dict[str, Member]
    takes: dict[str, str]  # the members that it takes over, each to the token that has it, or to "" for nobody
    staying: Staying
    added: Added


def choose(pool: Pool, staying: Staying, offers: Callable[[], Offers], most_added: int | None = None) -> Choice:
    """Return the pool's members, given those that stay. `most_added` holds back its growth."""
    if most_added is not None:
        staying = without_unrecorded_additions(pool, staying)
    added = nodes_to_add(pool, staying, offers, most_added)
    availability = pool.availability.agreeing_to_take(added.givers)
    matching = selection.matches_among(pool.spec, pool.machines, added.names)
    members = dict(staying.members)
    for turn, name in enumerate(added.names):
        member = availability.member(name, pool.machines.get(name, Machine()), name in matching)
        members[name] = member if turn < added.by_edit else member.but(cause="automatic")
    return Choice(members, availability.takes(members), staying, added)


def without_unrecorded_additions(pool: Pool, staying: Staying) -> Staying:
    """Return the staying members, less those that an automatic step has planned and not yet taken from batch."""
    observed = pool.observed
    members = {
        name: member
        for name, member in staying.members.items()
        if member.cause == "edit" or name in observed.fleet.enrolled or name in observed.record.owners
    }
    return replace(staying, members=members)
