"""A new pool that takes the place of one that the same update deletes: a rename without an alias."""

from collections.abc import Collection, Iterable

from ..model.claims import PoolClaim
from ..model.observation import Observation
from ..selection import selection
from ..specs.specs import MembershipSpec
from ..syntax.diagnostics import Report, hosts, quote


def held_by(token: str, observed: Observation) -> frozenset[str]:
    holder = observed.record.holders[token]
    return (holder.nodes | holder.labelled) & observed.fleet.enrolled


def is_twin(spec: MembershipSpec, token: str, observed: Observation) -> bool:
    """Whether a new pool has this one's name, or its selection."""
    holder, machines = observed.record.holders[token], observed.fleet.machines
    suits = all(selection.meets(spec.requires, machines[name]) for name in held_by(token, observed) if name in machines)
    return holder.name == getattr(spec, "name", None) or (holder.selects == spec.in_words and suits)


def inheritance(spec: MembershipSpec, deleted: Iterable[str], observed: Observation) -> set[str]:
    """The nodes of deleted pools that a new pool resembles: all of a twin's, and of others its matches."""
    found: set[str] = set()
    for token in deleted:
        names = held_by(token, observed)
        found |= (
            (names - spec.exclude)
            if is_twin(spec, token, observed)
            else selection.matches_among(spec, observed.fleet.machines, names)
        )
    return found


def check(
    claim: PoolClaim, deleted: Iterable[str], taken: Collection[str], observed: Observation, report: Report
) -> None:
    """Of a new pool. `taken` are the dropped nodes that some resource asks for. A split or a merge is no rename."""
    for token in deleted:
        holder, names = observed.record.holders[token], held_by(token, observed)
        if not (inherited := inheritance(claim.spec, [token], observed)):
            continue
        if claim.spec.adopt:
            if wiped := names.difference(taken):
                summary = f"would drop {hosts(wiped)} while taking pool {quote(holder.name)} over."
                report.error(summary, f"Keep all {len(names)} in this update.", code="rename-drops-nodes", nodes=wiped)
        elif holder.name == claim.spec.name or inherited.difference(taken) or claim.takes.keys() == names:
            report.error(
                f"looks like a rename of pool {quote(holder.name)}, which has {hosts(names)}.",
                f"Give it aliases=[pulumi.Alias(name={quote(holder.resource)})], or set adopt=True. "
                "If it is a different pool, delete the old one in an update of its own.",
                code="rename-without-alias",
                nodes=names,
            )
