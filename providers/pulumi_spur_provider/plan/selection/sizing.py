"""Growing and shrinking by place: over zones, or in the fewest racks for a pool that packs."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ..model.claims import Member
from ..model.fleet import Machine
from ..specs.specs import PoolSpec
from . import racks, spread

Places = Mapping[str, str | None]  # each node's rack if the pool packs, and else its zone


def place(spec: PoolSpec, machine: Machine, zone_label: str | None) -> str | None:
    """Return the machine's rack if the pool packs, and else its zone."""
    return (machine.labels.get(spec.pack_by) or None) if spec.pack_by else machine.zone(zone_label)


def places_of(spec: PoolSpec, members: Mapping[str, Member]) -> Places:
    """Return each member's rack if the pool packs, and else its zone."""
    return {name: place(spec, each.machine, None) if spec.packs else each.zone for name, each in members.items()}


def added(members: Places, tiers: Iterable[Places], size: int, cost: Callable[[str], Any], *, packs: bool) -> list[str]:
    """Return the nodes that bring the members up to `size`. Each tier is used up before the next is touched."""
    grow, places = racks.grow if packs else spread.grow, dict(members)
    for tier in tiers:
        candidates = [(name, where) for name, where in tier.items() if name not in places]
        places |= {name: tier[name] for name in grow(places.values(), candidates, max(size - len(places), 0), cost)}
    return [name for name in places if name not in members]


def kept(members: Places, tiers: Iterable[Collection[str]], size: int, *, packs: bool) -> set[str]:
    """Return the members that are left at `size`. All of one tier go before any of the next."""
    left = dict(members)
    for tier in tiers:
        surplus = max(len(left) - size, 0)
        going = racks.shrink(left, tier, surplus) if packs else spread.shrink({n: left[n] for n in tier}, surplus)
        for name in going:
            del left[name]
    return set(left)
