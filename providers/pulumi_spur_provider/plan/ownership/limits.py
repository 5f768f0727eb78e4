"""The cluster's `limits`. They refuse growth only: in a plan, and again in the compare-and-swap that records it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from ..model.changes import OF_REPAIR
from ..model.claims import Allowance, Claim, PoolClaim
from ..model.observation import Observation
from ..specs import amounts
from ..specs.loans import Limits, Quota
from ..syntax.diagnostics import Diagnostic, Report, count, hint, hosts, quote

IN_WORDS = {"batch-floor": "the cluster's batch_floor", "stack-limit": "the cluster's limit for this stack"}  # by code
_FIX = "Ask for fewer, or have the cluster's limits changed."


def check_partitions(limits: Limits, old: Limits, observed: Observation, report: Report) -> None:
    """Refuse a new floor for a partition that has no nodes. Under a misspelt name it would protect nothing."""
    if not (new := limits.batch_floor.keys() - old.batch_floor.keys()):
        return
    known = {partition for machine in observed.fleet.machines.values() for partition in machine.partitions}
    for partition in sorted(new - known):
        summary = f"limits.batch_floor: partition {quote(partition)} has no nodes."
        fix = hint(partition, known, "partitions with nodes")
        report.error(summary, fix, code="partition-matches-nothing", input="limits")


def grows(claim: Claim, observed: Observation) -> bool:
    """Return whether the claim has a node that the owner record does not give it yet, or has as written off."""
    record = observed.record
    return any(record.owners.get(name) != observed.token or name in record.written_off for name in claim.owned)


def allowance(returning: frozenset[str], planned: Sequence[Claim], limits: Limits, observed: Observation) -> Allowance:
    """Return the nodes whose place may be taken, with what is lent and held now. Some may go before the others come."""
    bounds = _bounds(limits.quota_of(observed.stack))
    return Allowance(
        returning=returning,
        written_off=frozenset[str]().union(*(each.effects.write_offs for each in planned)),
        drained=returning & frozenset[str]().union(*(each.dropped_for(*OF_REPAIR) for each in planned)),
        lent={
            partition: len(lent_nodes(observed) & _nodes_of(partition, observed)) for partition in limits.batch_floor
        },
        held={unit: _total(unit, in_our_pools(observed), planned, observed) for unit, _ in bounds},
    )


def exceeded(claim: Claim, earlier: Sequence[Claim], limits: Limits, observed: Observation) -> list[Diagnostic]:
    """Return an error for each limit that this claim's growth breaks, after that of the `earlier` claims."""
    planned = [*earlier, claim]
    found = list(_under_floors(claim, planned, limits, observed))
    if isinstance(claim, PoolClaim):  # a cluster's own scope is no loan to a stack
        found += _over_quota(claim, planned, limits.quota_of(observed.stack), observed)
    return found


def broken(limits: Limits, observed: Observation) -> list[Diagnostic]:
    """Return a warning for each limit that does not hold now, whatever broke it."""
    found = []
    for partition, floor in sorted(limits.batch_floor.items()):
        left, least = _batch_and_floor(partition, floor, lent_nodes(observed), observed)
        if left < least:
            summary = f"partition {quote(partition)} has {_in_batch(left, least, floor)}."
            found.append(Diagnostic("warning", "batch-floor", summary, "Give nodes back, or repair some."))
    for stack, names in sorted(in_pools_by_stack(observed).items()):
        for unit, most in _bounds(limits.quota_of(stack)):
            if (total := _total(unit, names, (), observed)) > most:
                summary = f"stack {stack} has {count(total, unit)}, and its limit is {most:,}."
                found.append(Diagnostic("warning", "stack-limit", summary, "Shrink its pools.", names))
    return found


class Room:
    """What the limits on record still let pools take from batch, as nodes are taken one at a time.

    It needs no program, so a reason can ask it about any stack. A plan is still checked by `exceeded`.
    """

    def __init__(self, observed: Observation) -> None:
        self._observed, self._limits = observed, observed.record.limits
        self._above_floor: dict[str, int] = {}
        for partition, floor in self._limits.batch_floor.items():
            left, least = _batch_and_floor(partition, floor, lent_nodes(observed), observed)
            self._above_floor[partition] = left - least
        self._held: dict[str, Counter[str]] = defaultdict(Counter)
        for stack, names in in_pools_by_stack(observed).items():
            self._held[stack] = self._units(names)

    def limit_on(self, name: str, stack: str, returning: Collection[str] = ()) -> str | None:
        """Return the code of the limit that keeps this stack from taking the node, or None if none does.

        Nodes that are `returning` make room under the stack's limit. They make none under a floor, as they are drained.
        """
        if any(self._above_floor.get(each, 1) < 1 for each in self._observed.fleet.machines[name].partitions):
            return "batch-floor"
        more = self._units([name]) - self._units(returning)
        for unit, most in _bounds(self._limits.quota_of(stack)):
            if more[unit] and self._held[stack][unit] + more[unit] > most:
                return "stack-limit"
        return None

    def take(self, name: str, stack: str, returning: Collection[str] = ()) -> None:
        """Count the node as lent to this stack, in place of those that are `returning`."""
        for partition in self._above_floor.keys() & self._observed.fleet.machines[name].partitions:
            self._above_floor[partition] -= 1
        self._held[stack] += self._units([name])
        self._held[stack] -= self._units(returning)

    def _units(self, names: Collection[str]) -> Counter[str]:
        return Counter({unit: _total(unit, names, (), self._observed) for unit in ("node", "GPU")})


def in_pools_by_stack(observed: Observation) -> dict[str, frozenset[str]]:
    """Return the nodes of each stack's pools that count toward its limit."""
    by_stack: dict[str, frozenset[str]] = defaultdict(frozenset)
    for holder in observed.record.holders.values():
        if holder.kind == "pool":
            by_stack[holder.stack] |= holder.nodes - observed.record.written_off
    return by_stack


def gpus_of(names: Collection[str], observed: Observation) -> int:
    """Return how many GPUs these nodes have, as a stack's limit counts them."""
    return _total("GPU", names, (), observed)


def lent_nodes(observed: Observation) -> frozenset[str]:
    """Return the nodes that are in the cluster, and those that a pool has recorded and is about to enrol."""
    return observed.fleet.enrolled.union(observed.record.owners)


def _nodes_of(partition: str, observed: Observation) -> set[str]:
    return {name for name, machine in observed.fleet.machines.items() if partition in machine.partitions}


def _is_ours(token: str, observed: Observation) -> bool:
    return token == observed.token or observed.is_of_this_stack(token)


def in_our_pools(observed: Observation) -> set[str]:
    """Return the nodes of this stack's pools that count toward its limit."""
    pools = (
        each for token, each in observed.record.holders.items() if each.kind == "pool" and _is_ours(token, observed)
    )
    return {name for pool in pools for name in pool.nodes} - observed.record.written_off


def _newly_lent(claim: Claim, planned: Sequence[Claim], lent: Collection[str], observed: Observation) -> frozenset[str]:
    """Return the claim's nodes that count as growth: those not `lent` yet, and those whose place is given away.

    An earlier claim of this update may grow in the place of a node that was to go back. To keep that node is growth.
    """
    growing = [each for each in planned[:-1] if not each.owned.issubset(observed.record.owners)]
    replaced = frozenset[str]().union(*(each.effects.allowance.returning for each in growing))
    return claim.owned.difference(lent) | replaced.intersection(claim.takes, claim.owned)


def _under_floors(
    claim: Claim, planned: Sequence[Claim], limits: Limits, observed: Observation
) -> Iterator[Diagnostic]:
    """Yield an error for each partition from which the claim takes nodes, and which then falls under its floor.

    A swap passes, as it leaves no more nodes lent than there were.
    """
    before, allowed, owners = lent_nodes(observed), claim.effects.allowance, observed.record.owners
    # One that has gone already may be another stack's by now.
    returning = {name for name in allowed.returning if name not in owners or _is_ours(owners[name], observed)}
    returning -= allowed.drained
    after = (before - returning).union(*(each.owned for each in planned))
    for partition, floor in sorted(limits.batch_floor.items()):
        there = _nodes_of(partition, observed)
        taken = _newly_lent(claim, planned, before, observed) & there
        left, least = _batch_and_floor(partition, floor, after, observed)
        lends_more = len(after & there) > max(len(before & there), allowed.lent.get(partition, 0))
        if taken and lends_more and left < least:
            summary = (
                f"cannot take {hosts(taken)}: partition {quote(partition)} would be left with "
                f"{_in_batch(left, least, floor)}."
            )
            yield Diagnostic("error", "batch-floor", summary, _FIX, frozenset(taken))


def _batch_and_floor(partition: str, floor: int | str, lent: Collection[str], observed: Observation) -> tuple[int, int]:
    """Return how many healthy nodes the partition has that are not `lent`, and how many its floor asks for."""
    healthy = [
        n for n, node in observed.fleet.nodes.items() if node.is_healthy and partition in node.machine.partitions
    ]
    return sum(name not in lent for name in healthy), amounts.at_least(floor, len(healthy))


def _in_batch(left: int, least: int, floor: int | str) -> str:
    share = f" ({floor})" if isinstance(floor, str) else ""
    return f"{count(left, 'healthy node')} in batch, and its batch_floor is {least:,}{share}"


def _over_quota(
    claim: PoolClaim, planned: Sequence[Claim], quota: Quota, observed: Observation
) -> Iterator[Diagnostic]:
    """Yield an error for each unit, nodes or GPUs, in which the claim takes the stack over its quota.

    A swap passes, as it leaves the stack with no more than it had.
    """
    before, allowed = in_our_pools(observed), claim.effects.allowance
    after = (before - allowed.returning - allowed.written_off).difference(*(each.owned for each in planned))
    after = after.union(*(each.owned for each in planned if isinstance(each, PoolClaim)))
    for unit, most in _bounds(quota):
        total, taken = _total(unit, after, planned, observed), _newly_lent(claim, planned, before, observed)
        had = max(_total(unit, before, planned, observed), allowed.held.get(unit, 0))
        if _total(unit, taken, planned, observed) and total > max(most, had):
            summary = (
                f"cannot take {hosts(taken)}: stack {observed.stack} would have {count(total, unit)}, and its limit is "
                f"{most:,}."
            )
            yield Diagnostic("error", "stack-limit", summary, _FIX, taken)


def _bounds(quota: Quota) -> list[tuple[str, int]]:
    """Return each unit that the quota limits, with its limit."""
    return [(unit, most) for unit, most in (("node", quota.nodes), ("GPU", quota.gpus)) if most is not None]


def _total(unit: str, names: Collection[str], planned: Sequence[Claim], observed: Observation) -> int:
    """Return how many of this unit, nodes or GPUs, these nodes come to."""
    if unit == "node":
        return len(names)
    # Spur forgets a node while it reboots. Then a claim may remember its machine, or else its Node has the number.
    machines = {name: each.machine for claim in planned for name, each in (claim.releasing | claim.members).items()}
    total = 0
    for name in names:
        if machine := observed.fleet.machines.get(name) or machines.get(name):
            total += machine.gpu_count
        elif node := observed.node(name):
            total += node.gpu_capacity
    return total
