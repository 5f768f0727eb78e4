"""A new pool that takes the place of one that the same update deletes: a rename without an alias."""

from collections.abc import Collection, Iterable

from ..model.claims import PoolClaim
from ..model.fleet import Machine
from ..model.observation import Observation
from ..selection import selection
from ..specs.specs import PoolSpec
from ..syntax.diagnostics import Report, hosts, quote
from .entries import absent_pools


def held_by(token: str, observed: Observation) -> frozenset[str]:
    """Return the enrolled nodes that this entry of the owner record owns or labels."""
    return observed.record.holders[token].all_nodes & observed.fleet.enrolled


def predecessors(spec: PoolSpec, observed: Observation) -> list[str]:
    """Return the tokens of the absent pools that this new pool replaces, even if they might be declared later."""
    is_late = observed.program.declares_late(spec.name)
    return [
        token
        for token in absent_pools(observed)
        if _is_twin(spec, token, observed) or (is_late and inheritance(spec, [token], observed))
    ]


def inheritance(spec: PoolSpec, deleted: Iterable[str], observed: Observation) -> set[str]:
    """Return the nodes of deleted pools that make a new pool resemble them: all of a twin's, or those that match."""
    found: set[str] = set()
    for token in deleted:
        names = held_by(token, observed)
        if _is_twin(spec, token, observed):
            found |= names - spec.excluded
        else:
            found |= selection.matches_among(spec, observed.fleet.machines, names)
    return found


def taken_over(spec: PoolSpec, deleted: Iterable[str], observed: Observation) -> set[str]:
    """Return the nodes that a new pool with `adopt` takes from the deleted pools that it resembles.

    As under an alias, it keeps a node that has stopped matching, but not one that the old pool or this edit drops.
    """
    record, machines, found = observed.record, observed.fleet.machines, set[str]()
    for token in deleted:
        names, old = inheritance(spec, [token], observed), record.spec_of(token) or spec
        found |= selection.matches_among(spec, machines, names)
        for name in names - record.dropped:
            if not selection.drops(spec, old, name, machines.get(name, Machine())):
                found.add(name)
    return found


def check(
    claim: PoolClaim, deleted: Iterable[str], taken: Collection[str], observed: Observation, report: Report
) -> None:
    """Refuse a new pool that looks like a rename of a deleted one, unless it adopts all that pool's nodes.

    `taken` are the dropped nodes that some resource takes. To split or merge pools is no rename.
    """
    for token in deleted:
        holder, names = observed.record.holders[token], held_by(token, observed)
        if not (inherited := inheritance(claim.spec, [token], observed)):
            continue
        is_rename = holder.name == claim.spec.name or inherited.difference(taken) or claim.takes.keys() == names
        if claim.spec.adopt:
            if wiped := names.difference(taken, observed.record.dropped):
                summary = f"would drop {hosts(wiped)} while taking pool {quote(holder.name)} over."
                fix = f"Keep {hosts(names)} in this update, and drop nodes in a later one."
                report.error(summary, fix, code="rename-drops-nodes", nodes=wiped)
        elif is_rename:
            report.error(
                f"looks like a rename of pool {quote(holder.name)}, which has {hosts(names)}.",
                f"Give it aliases=[pulumi.Alias(name={quote(holder.resource)})], or set adopt=True. "
                "If it is a different pool, delete the old one in an update of its own.",
                code="rename-without-alias",
                nodes=names,
            )


def _is_twin(spec: PoolSpec, token: str, observed: Observation) -> bool:
    """Return whether a new pool has this entry's name, or has its selection and would accept its nodes."""
    holder, machines = observed.record.holders[token], observed.fleet.machines
    known = [machines[name] for name in held_by(token, observed) if name in machines]
    accepts_its_nodes = all(selection.meets(spec.requires, machine) for machine in known)
    return holder.name == spec.name or (holder.selects == spec.in_words and accepts_its_nodes)
