"""The cluster's `limits`. They refuse growth only: in a plan, and again in the compare-and-swap that records it."""

from collections.abc import Collection, Iterator, Sequence

from ..model.claims import Allowance, Claim, PoolClaim
from ..model.observation import Observation
from ..specs import amounts
from ..specs.loans import Limits, Quota
from ..syntax.diagnostics import Diagnostic, Report, count, hint, hosts, quote
from .allocation import allocate

IN_WORDS = {"batch-floor": "the cluster's batch_floor", "stack-limit": "the cluster's limit for this stack"}  # by code
_FIX = "Ask for fewer, or have the cluster's limits changed."


def check_partitions(limits: Limits, old: Limits, observed: Observation, report: Report) -> None:
    """A floor under a misspelt name would protect nothing."""
    if not (new := limits.batch_floor.keys() - old.batch_floor.keys()):
        return
    known = {partition for machine in observed.fleet.machines.values() for partition in machine.partitions}
    for partition in sorted(new - known):
        summary = f"limits.batch_floor: partition {quote(partition)} has no nodes."
        fix = hint(partition, known, "partitions with nodes")
        report.error(summary, fix, code="partition-matches-nothing", input="limits")


def grows(claim: Claim, observed: Observation) -> bool:
    return any(observed.record.owners.get(name) != observed.token for name in claim.owned)


def allowance(planned: Sequence[Claim], limits: Limits, observed: Observation, *, is_asked_for: bool) -> Allowance:
    """Only an edit counts on what later resources are foreseen to give back. Other growth can wait to see that."""
    returning = frozenset[str]().union(*(claim.effects.due for claim in planned))
    return Allowance(
        returning=returning | _foreseen(planned, observed) if is_asked_for else returning,
        lent={partition: len(_lent(observed) & _nodes_of(partition, observed)) for partition in limits.batch_floor},
        held={
            unit: _total(unit, _in_our_pools(observed), planned, observed)
            for unit, _ in _bounds(limits.quota_of(observed.stack))
        },
    )


def _foreseen(planned: Sequence[Claim], observed: Observation) -> set[str]:
    allocation, record = allocate(observed, planned), observed.record
    stuck = {name for claim in planned for name, member in claim.releasing.items() if member.state == "leaving"}
    # One that is down cannot leave yet, and must be replaceable all the same.
    staying = record.dropped.union(allocation.takers, allocation.tied, (n for n in stuck if not observed.fleet.down(n)))
    return {name for name, token in allocation.dropped.items() if record.owners.get(name) == token} - staying


def exceeded(claim: Claim, earlier: Sequence[Claim], limits: Limits, observed: Observation) -> list[Diagnostic]:
    """The limits that this claim's growth breaks, after that of the `earlier` ones."""
    planned = [*earlier, claim]
    found = list(_under_floors(claim, planned, limits, observed))
    if isinstance(claim, PoolClaim):  # a cluster's own scope is no loan to a stack
        found += _over_quota(claim, planned, limits.quota_of(observed.stack), observed)
    return found


def broken(limits: Limits, observed: Observation) -> list[Diagnostic]:
    """Those that do not hold now, whoever or whatever broke them."""
    found, record = [], observed.record
    for partition, floor in sorted(limits.batch_floor.items()):
        left, least = _batch_and_floor(partition, floor, _lent(observed), observed)
        if left < least:
            summary = f"partition {quote(partition)} has {_in_batch(left, least, floor)}."
            found.append(Diagnostic("warning", "batch-floor", summary, "Give nodes back, or repair some."))
    pools = [holder for holder in record.holders.values() if holder.kind == "pool"]
    for stack in sorted({pool.stack for pool in pools}):
        names = frozenset(name for pool in pools if pool.stack == stack for name in pool.nodes)
        for unit, most in _bounds(limits.quota_of(stack)):
            if (total := _total(unit, names, (), observed)) > most:
                summary = f"stack {stack} has {count(total, unit)}, and its limit is {most:,}."
                found.append(Diagnostic("warning", "stack-limit", summary, "Shrink its pools.", names))
    return found


def _lent(observed: Observation) -> frozenset[str]:
    """With the nodes that a pool has recorded and is about to enrol."""
    return observed.fleet.enrolled.union(observed.record.owners)


def _nodes_of(partition: str, observed: Observation) -> set[str]:
    return {name for name, machine in observed.fleet.machines.items() if partition in machine.partitions}


def _is_ours(token: str, observed: Observation) -> bool:
    return token == observed.token or observed.is_of_this_stack(token)


def _in_our_pools(observed: Observation) -> set[str]:
    pools = (
        each for token, each in observed.record.holders.items() if each.kind == "pool" and _is_ours(token, observed)
    )
    return {name for pool in pools for name in pool.nodes}


def _under_floors(
    claim: Claim, planned: Sequence[Claim], limits: Limits, observed: Observation
) -> Iterator[Diagnostic]:
    before, allowed, owners = _lent(observed), claim.effects.allowance, observed.record.owners
    # One that has gone already may be another stack's by now.
    returning = {name for name in allowed.returning if name not in owners or _is_ours(owners[name], observed)}
    after = (before - returning).union(*(each.owned for each in planned))
    for partition, floor in sorted(limits.batch_floor.items()):
        there = _nodes_of(partition, observed)
        taken = (claim.owned - before) & there
        left, least = _batch_and_floor(partition, floor, after, observed)
        if taken and len(after & there) > max(len(before & there), allowed.lent.get(partition, 0)) and left < least:
            summary = (
                f"cannot take {hosts(taken)}: partition {quote(partition)} would be left with "
                f"{_in_batch(left, least, floor)}."
            )
            yield Diagnostic("error", "batch-floor", summary, _FIX, frozenset(taken))


def _batch_and_floor(partition: str, floor: int | str, lent: Collection[str], observed: Observation) -> tuple[int, int]:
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
    before, allowed = _in_our_pools(observed), claim.effects.allowance
    after = (before - allowed.returning).difference(*(each.owned for each in planned))
    after = after.union(*(each.owned for each in planned if isinstance(each, PoolClaim)))
    for unit, most in _bounds(quota):
        total, taken = _total(unit, after, planned, observed), claim.owned - before
        had = max(_total(unit, before, planned, observed), allowed.held.get(unit, 0))
        if _total(unit, taken, planned, observed) and total > max(most, had):
            summary = (
                f"cannot take {hosts(taken)}: stack {observed.stack} would have {count(total, unit)}, and its limit is "
                f"{most:,}."
            )
            yield Diagnostic("error", "stack-limit", summary, _FIX, taken)


def _bounds(quota: Quota) -> list[tuple[str, int]]:
    return [(unit, most) for unit, most in (("node", quota.nodes), ("GPU", quota.gpus)) if most is not None]


def _total(unit: str, names: Collection[str], planned: Sequence[Claim], observed: Observation) -> int:
    if unit == "node":
        return len(names)
    # Spur forgets a node while it reboots.
    machines = {name: each.machine for claim in planned for name, each in (claim.releasing | claim.members).items()}
    found = (observed.fleet.machines.get(name) or machines.get(name) for name in names)
    return sum(machine.gpu_count for machine in found if machine)
