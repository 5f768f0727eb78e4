"""The most that `autoscale` and `repair` can take from batch with nobody there, for an edit that allows them more."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

from pulumi_spur_provider.plan.model.changes import BATCH, pool_holder
from pulumi_spur_provider.plan.model.claims import Claim, PoolClaim
from pulumi_spur_provider.plan.model.fleet_summary import Headroom, MachineKind
from pulumi_spur_provider.plan.ownership import limits
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.syntax.diagnostics import count

from .model import Finding, Node, Reach
from .transitions import Transition

_FLEET = "fleet"
_BOUNDS = {
    _FLEET: "batch has no more nodes that match",
    **{code: f"{words} allows no more" for code, words in limits.IN_WORDS.items()},
}
_FORGOTTEN = MachineKind.model_construct(nodes=frozenset(), gpus=0, partitions=())  # Spur forgets a node as it reboots


def of_edits(
    found: list[Transition], nodes: tuple[Node, ...], headroom: Headroom | None
) -> Iterator[tuple[Reach, Finding]]:
    """Yield the reach of each `autoscale` and `repair` that this update turns on or lets take more, with its note."""
    for each in found:
        claim = each.claim
        if not (isinstance(claim, PoolClaim) and each.stays_in_stack) or _has_ended(claim):
            continue
        spec, before = claim.spec, _comparable(each.previous, claim.spec)
        supply = _Supply.of(claim, nodes, headroom) if headroom and spec.name in headroom.matches else None
        if spec.autoscale and not (before and before.autoscale and before.autoscale.max >= spec.autoscale.max):
            yield _of_autoscale(claim, spec.autoscale.max, supply)
        if spec.repair and _repairs_more(spec, before):
            yield _of_repair(claim, supply)


def most_replaced(size: int, max_unhealthy: int | str) -> int | None:
    """Return how many unhealthy nodes a pool of this size can have replaced and still hold. None is any number.

    A percentage is of all that the pool holds, which the replaced nodes add to. So with `held` of them, it replaces
    another as long as `held < share * (size + held)`.
    """
    if size == 0:
        return 0
    if isinstance(max_unhealthy, int):
        return max_unhealthy
    share = Fraction(max_unhealthy.removesuffix("%")) / 100
    return math.ceil(share * size / (1 - share)) if share < 1 else None


def _has_ended(claim: PoolClaim) -> bool:
    return claim.term is not None and claim.term.reason == "expired"


def _comparable(previous: Claim | None, spec: PoolSpec) -> PoolSpec | None:
    """Return the pool's last inputs, unless its loan had ended or it selected other nodes. Then all of it is new."""
    if not isinstance(previous, PoolClaim) or _has_ended(previous):
        return None
    excludes_no_fewer = previous.spec.excluded <= spec.excluded
    excluding_the_same = previous.spec.model_copy(update={"exclude": spec.exclude, "write_off": spec.write_off})
    selects_the_same = excluding_the_same.selection == spec.selection
    return previous.spec if excludes_no_fewer and selects_the_same else None


def _sizes(spec: PoolSpec) -> list[int]:
    """Return the sizes that the inputs name: the pool's own, each window's, and `autoscale.max`."""
    return [
        spec.size or 0,
        *(window.size for window in spec.schedule),
        *([spec.autoscale.max] if spec.autoscale else []),
    ]


def _most_beyond_its_size(spec: PoolSpec) -> int | None:
    return most_replaced(max(_sizes(spec)), spec.repair.max_unhealthy) if spec.repair else 0


def _repairs_more(spec: PoolSpec, before: PoolSpec | None) -> bool:
    """Return whether the edit turns on `repair` or `replace_drained`, or lets it hold more nodes."""
    if before is None or before.repair is None or spec.repair is None:
        return True
    if spec.repair.replace_drained and not before.repair.replace_drained:
        return True
    old, new = _most_beyond_its_size(before), _most_beyond_its_size(spec)
    return old is not None and (new is None or new > old)


@dataclass(frozen=True)
class _Supply:
    """The most that a pool could hold after this update, with its own nodes, if all nodes were healthy and idle."""

    gpus: list[int]  # of each node, the largest first
    most_gpus: int | None  # by the stack's limit
    limited_by: str

    @classmethod
    def of(cls, claim: PoolClaim, nodes: tuple[Node, ...], headroom: Headroom) -> "_Supply":
        """Return the supply by the fleet, then by the floors, and then by the stack's limit."""
        kinds = defaultdict(lambda: _FORGOTTEN, {name: kind for kind in headroom.kinds for name in kind.nodes})
        to_be_had = claim.members.keys() | {node.name for node in nodes if node.after == BATCH}
        matching = [kinds[name] for name in to_be_had & headroom.matches[claim.spec.name].union(claim.members)]
        in_partition = Counter(partition for name in to_be_had for partition in kinds[name].partitions)
        room = {partition: in_partition[partition] - floor for partition, floor in headroom.floors.items()}
        own = Counter(partition for name in claim.members for partition in kinds[name].partitions)
        gpus = _within_floors(matching, {partition: max(room[partition], own[partition]) for partition in room})
        supply = cls(gpus, None, _FLEET if len(gpus) == len(matching) else "batch-floor")

        others = _in_our_other_pools(claim, nodes, headroom)
        if headroom.most_nodes is not None:
            supply = supply._of_at_most(max(headroom.most_nodes - len(others), len(claim.owned)), claim)
        if headroom.most_gpus is not None:
            held = sum(kinds[name].gpus for name in claim.members)
            most = max(headroom.most_gpus - sum(kinds[name].gpus for name in others), held)
            smallest = min((kind.gpus for kind in matching), default=0)
            supply = replace(supply._of_at_most(most // smallest, claim) if smallest else supply, most_gpus=most)
        return supply

    def gpus_of(self, number: int) -> int:
        """Return the most GPUs that so many of its nodes have."""
        total = sum(self.gpus[:number])
        return total if self.most_gpus is None else min(total, self.most_gpus)

    def _of_at_most(self, number: int, claim: PoolClaim) -> "_Supply":
        """Return it cut to the stack's limit. Workers that the pool only labels do not count toward that."""
        number += len(claim.members) - len(claim.owned)
        return self if number >= len(self.gpus) else replace(self, gpus=self.gpus[:number], limited_by="stack-limit")


def _within_floors(machines: list[MachineKind], room: dict[str, int]) -> list[int]:
    """Return the GPUs of the largest machines that the floors leave `room` for, each under its tightest floor."""
    left, found = dict(room), []
    for machine in sorted(machines, key=lambda each: -each.gpus):
        tightest = min((each for each in machine.partitions if each in room), key=room.__getitem__, default=None)
        if tightest is not None:
            left[tightest] -= 1
        if tightest is None or left[tightest] >= 0:
            found.append(machine.gpus)
    return found


def _in_our_other_pools(claim: PoolClaim, nodes: tuple[Node, ...], headroom: Headroom) -> set[str]:
    """Return the nodes that the stack's other pools hold after this update."""
    in_a_pool = (node for node in nodes if node.after.startswith(pool_holder("")) and node.name not in claim.members)
    return {node.name for node in in_a_pool if node.name in headroom.in_our_pools or node.effect == "join"}


def _of_autoscale(claim: PoolClaim, most: int, supply: _Supply | None) -> tuple[Reach, Finding]:
    """Return the most that the pool can hold."""
    reach = Reach(claim.spec.name, "autoscale", most, None, most, None)
    if supply:
        nodes = min(most, len(supply.gpus))
        reach = replace(
            reach, nodes=nodes, gpus=supply.gpus_of(nodes), limited_by=supply.limited_by if nodes < most else None
        )
    held = len(claim.members), sum(member.machine.gpu_count for member in claim.members.values())
    text = (
        f"{claim.subject}: with nobody there, autoscale can take nodes from batch until the pool has "
        f"{_amount(reach.nodes, reach.gpus)}. After this update it has {_amount(*held) if held[0] else 'none'}."
    )
    if reach.limited_by:
        text += f" Its max would allow {most:,}, but today {_BOUNDS[reach.limited_by]}."
    return reach, Finding("note", "autoscale-reach", text + _if_not_known(reach))


def _of_repair(claim: PoolClaim, supply: _Supply | None) -> tuple[Reach, Finding]:
    """Return the most that the pool can hold beyond its size."""
    spec, most = claim.spec, _most_beyond_its_size(claim.spec)
    assert spec.repair is not None
    reach = Reach(spec.name, "repair", most, None, most, None)
    if supply:
        room = max(len(supply.gpus) - min(_sizes(spec)), 0)
        nodes = room if most is None else min(most, room)
        reach = replace(
            reach, nodes=nodes, gpus=supply.gpus_of(nodes), limited_by=None if nodes == most else supply.limited_by
        )
    text = (
        f"{claim.subject}: with nobody there, repair can hold up to {_amount(reach.nodes, reach.gpus)} beyond the "
        "pool's size, as a replaced node stays held while it is down."
    )
    if reach.nodes == 0 and reach.limited_by:
        text = f"{claim.subject}: repair can hold no node beyond the pool's size, so it replaces none that is down."
    if reach.limited_by:
        allowed = "any number" if most is None else f"{most:,}"
        text += f" Its max_unhealthy would allow {allowed}, but today {_BOUNDS[reach.limited_by]}."
    if spec.repair.replace_drained:
        text += " It also replaces each node that an admin drains, and max_unhealthy does not bound those."
    return reach, Finding("note", "repair-reach", text + _if_not_known(reach))


def _amount(nodes: int | None, gpus: int | None) -> str:
    words = "all matching nodes" if nodes is None else count(nodes, "node")
    return f"{words} and {count(gpus, 'GPU')}" if gpus else words


def _if_not_known(reach: Reach) -> str:
    return " The preview does not show the fleet and the limits for this pool." if reach.gpus is None else ""
