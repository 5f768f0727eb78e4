"""A new pool that takes the place of one that the same update deletes: a rename without an alias."""

from collections.abc import Mapping, Set

from ..model.claims import PoolClaim
from ..model.fleet import Machine
from ..model.observation import Observation
from ..model.owners import Holder
from ..selection import selection
from ..specs.specs import PoolSpec
from ..syntax.diagnostics import Report, hosts, quote
from .availability import Neighbours


def inheritance(
    spec: PoolSpec, machines: Mapping[str, Machine], neighbours: Neighbours, site: Observation, report: Report
) -> dict[str, str] | None:
    """The nodes, by token, of pools of this stack that this new one replaces. Their deletion would wipe them."""
    inherited: dict[str, str] = {}
    for token, holder in sorted(site.record.holders.items()):
        names = holder.nodes | holder.labelled
        # Stacks in different backends can share a name, but only one of them owns the cluster.
        ours = holder.stack == site.stack and bool(holder.home) == (neighbours.home is not None)
        if holder.kind != "pool" or not names or not ours:
            continue
        alike = holder.selects == spec.in_words or selection.matches_among(spec, machines, names)
        if holder.name == spec.name or (alike and holder.name not in site.declared_pools):
            if not (spec.adopt or _is_lost_self(holder, spec, neighbours, site)):
                report.error(
                    f"looks like a rename of pool {quote(holder.name)}, whose deletion would wipe {hosts(names)}. "
                    f"Give it aliases=[pulumi.Alias(name={quote(holder.resource)})], or set adopt=True. "
                    "If it is a different pool, delete the old one in an update of its own."
                )
                return None
            inherited |= dict.fromkeys(names, token)
    return inherited


def check_sole_heir(claim: PoolClaim, inherited: Set[str], neighbours: Neighbours, report: Report) -> None:
    """A pool that replaces another takes all of its nodes, whatever other pools select."""
    for earlier in neighbours.earlier:
        if both := claim.members.keys() & earlier.members.keys() & (inherited | earlier.takes.keys()):
            report.error(
                f"would share {hosts(both)} with {earlier.subject}, as a pool that replaces another takes all of its "
                "nodes. Rename a pool in an update of its own. To split one, give nodes back first."
            )


def _is_lost_self(holder: Holder, spec: PoolSpec, neighbours: Neighbours, site: Observation) -> bool:
    """A destroy that the cluster refuses has already taken its pools out of the state."""
    return (holder.home, holder.resource, holder.name) == (neighbours.home or None, site.resource, spec.name)
