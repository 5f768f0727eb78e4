"""A node that one resource gives back and another newly selects, in one update, would be wiped and end in neither."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ..model.claims import Claim
from ..model.observation import Observation
from ..selection import selection
from ..syntax.diagnostics import Report, hosts, quote, some


@dataclass
class Moves:
    """What the plans of this run have done so far: each node, to the resource that did it."""

    dropped: dict[str, str] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)

    def check(self, claim: Claim, before: Claim | None, site: Observation, report: Report) -> None:
        """Whichever of the two is planned later is refused."""
        dropped = claim.releasing.keys() & before.members.keys() if before else set()
        passed_over = _passed_over(claim, before, site)
        givers = _of_deleted_pools(site) | self.dropped
        if moving := passed_over & givers.keys():
            _refuse(moving, _who(moving, givers), claim.subject, report)
        if moving := dropped & self.passed_over.keys():
            _refuse(moving, claim.subject, _who(moving, self.passed_over), report)
        self.dropped |= dict.fromkeys(dropped, claim.subject)
        self.passed_over |= dict.fromkeys(passed_over, claim.subject)


def _passed_over(claim: Claim, before: Claim | None, site: Observation) -> set[str]:
    """Members of the cluster that this edit selects, and does not get. With a size, no one node is asked for."""
    if claim.effects.start or getattr(claim.spec, "size", None) is not None:
        return set()
    machines, others = site.fleet.machines, site.fleet.enrolled - claim.members.keys()
    already = selection.matches_among(before.spec, machines, others) if before else set()
    return selection.matches_among(claim.spec, machines, others) - already


def _of_deleted_pools(site: Observation) -> dict[str, str]:
    return {
        name: f"the deleted pool {quote(holder.name)}"
        for holder in site.record.holders.values()
        if holder.kind == "pool" and holder.stack == site.stack and holder.name not in site.declared_pools
        for name in holder.nodes
    }


def _who(names: Collection[str], resources: Mapping[str, str]) -> str:
    return some(sorted({resources[name] for name in names}))


def _refuse(names: Collection[str], giver: str, taker: str, report: Report) -> None:
    report.error(
        f"{hosts(names)} cannot move from {giver} to {taker} in one update. "
        "Give it back from there first, which wipes it, and select it in the next update."
    )
