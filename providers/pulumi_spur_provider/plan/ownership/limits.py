"""The cluster's `limits`. They refuse growth only: in a plan, and again in the compare-and-swap that records it."""

from collections.abc import Collection, Iterator, Sequence

from ..model.claims import Claim, PoolClaim
from ..model.observation import Observation
from ..specs import amounts
from ..specs.loans import Limits, Quota
from ..syntax.diagnostics import Diagnostic, Report, count, hint, hosts, quote
from .allocation import allocate

CODES = ("batch-floor", "stack-limit")
_FIX = "Ask for fewer, or have the cluster's limits changed."


def check_partitions(limits: Limits, old: Limits, site: Observation, report: Report) -> None:
    """A floor under a misspelt name would protect nothing."""
    if not (new := limits.batch_floor.keys() - old.batch_floor.keys()):
        return
    known = {partition for machine in site.fleet.machines.values() for partition in machine.partitions}
    for partition in sorted(new - known):
        summary = f"limits.batch_floor: partition {quote(partition)} has no nodes."
        fix = hint(partition, known, "partitions with nodes")
        report.error(summary, fix, code="partition-matches-nothing", input="limits")


def grows(claim: Claim, site: Observation) -> bool:
    return any(site.record.owners.get(name) != site.token for name in claim.owned)


def returning(planned: Sequence[Claim], site: Observation) -> frozenset[str]:
    """What this update gives back to batch, as far as the claims so far tell. It makes room for as many others."""
    allocation, record = allocate(site, planned), site.record
    dropped_before = {name for each in record.details.holders.values() for name in each.releasing} | record.abandoned
    stuck = {name for claim in planned for name, member in claim.releasing.items() if member.state == "leaving"}
    # One that is down cannot leave yet, and must be replaceable all the same.
    staying = dropped_before | allocation.takers.keys() | {name for name in stuck if not site.fleet.down(name)}
    foreseen = {name for name, token in allocation.dropped.items() if record.owners.get(name) == token}
    return frozenset(foreseen - staying).union(*(claim.effects.due for claim in planned))


def exceeded(claim: Claim, earlier: Sequence[Claim], limits: Limits, site: Observation) -> list[Diagnostic]:
    """The limits that this claim's growth breaks, after that of the `earlier` ones."""
    planned = [*earlier, claim]
    found = list(_under_floors(claim, planned, limits, site))
    if isinstance(claim, PoolClaim):  # a cluster's own scope is no loan to a stack
        found += _over_quota(claim, planned, limits.quota_of(site.stack), site)
    return found


def broken(limits: Limits, site: Observation) -> list[Diagnostic]:
    """Those that do not hold now, whoever or whatever broke them."""
    found, record = [], site.record
    for partition, floor in sorted(limits.batch_floor.items()):
        left, least = _batch_and_floor(partition, floor, _lent(site), site)
        if left < least:
            summary = f"partition {quote(partition)} has {_in_batch(left, least, floor)}."
            found.append(Diagnostic("warning", "batch-floor", summary, "Give nodes back, or repair some."))
    pools = [holder for holder in record.holders.values() if holder.kind == "pool"]
    for stack in sorted({pool.stack for pool in pools}):
        names = frozenset(name for pool in pools if pool.stack == stack for name in pool.nodes)
        for unit, most in _bounds(limits.quota_of(stack)):
            if (total := _total(unit, names, (), site)) > most:
                summary = f"stack {stack} has {count(total, unit)}, and its limit is {most:,}."
                found.append(Diagnostic("warning", "stack-limit", summary, "Shrink its pools.", names))
    return found


def _lent(site: Observation) -> frozenset[str]:
    """With the nodes that a pool has recorded and is about to enrol."""
    return site.fleet.enrolled.union(site.record.owners)


def _under_floors(claim: Claim, planned: Sequence[Claim], limits: Limits, site: Observation) -> Iterator[Diagnostic]:
    before = _lent(site)
    after = (before - claim.effects.returning).union(*(each.owned for each in planned))
    for partition, floor in sorted(limits.batch_floor.items()):
        there = {name for name, machine in site.fleet.machines.items() if partition in machine.partitions}
        taken = (claim.owned - before) & there
        left, least = _batch_and_floor(partition, floor, after, site)
        if taken and len(after & there) > len(before & there) and left < least:
            summary = (
                f"cannot take {hosts(taken)}: partition {quote(partition)} would be left with "
                f"{_in_batch(left, least, floor)}."
            )
            yield Diagnostic("error", "batch-floor", summary, _FIX, frozenset(taken))


def _batch_and_floor(partition: str, floor: int | str, lent: Collection[str], site: Observation) -> tuple[int, int]:
    healthy = [n for n, node in site.fleet.nodes.items() if node.is_healthy and partition in node.machine.partitions]
    return sum(name not in lent for name in healthy), amounts.at_least(floor, len(healthy))


def _in_batch(left: int, least: int, floor: int | str) -> str:
    share = f" ({floor})" if isinstance(floor, str) else ""
    return f"{count(left, 'healthy node')} in batch, and its batch_floor is {least:,}{share}"


def _over_quota(claim: PoolClaim, planned: Sequence[Claim], quota: Quota, site: Observation) -> Iterator[Diagnostic]:
    before = {
        name
        for token, holder in site.record.holders.items()
        if holder.kind == "pool" and (token == site.token or site.is_of_this_stack(token))
        for name in holder.nodes
    }
    after = (before - claim.effects.returning).difference(*(each.owned for each in planned))
    after = after.union(*(each.owned for each in planned if isinstance(each, PoolClaim)))
    for unit, most in _bounds(quota):
        total, taken = _total(unit, after, planned, site), claim.owned - before
        if _total(unit, taken, planned, site) and total > max(most, _total(unit, before, planned, site)):
            summary = (
                f"cannot take {hosts(taken)}: stack {site.stack} would have {count(total, unit)}, and its limit is "
                f"{most:,}."
            )
            yield Diagnostic("error", "stack-limit", summary, _FIX, taken)


def _bounds(quota: Quota) -> list[tuple[str, int]]:
    return [(unit, most) for unit, most in (("node", quota.nodes), ("GPU", quota.gpus)) if most is not None]


def _total(unit: str, names: Collection[str], planned: Sequence[Claim], site: Observation) -> int:
    if unit == "node":
        return len(names)
    # Spur forgets a node while it reboots.
    machines = {name: each.machine for claim in planned for name, each in (claim.releasing | claim.members).items()}
    found = (site.fleet.machines.get(name) or machines.get(name) for name in names)
    return sum(machine.gpu_count for machine in found if machine)
