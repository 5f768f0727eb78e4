"""What a preview says of the reservations and running jobs on the nodes that it lends. None of this is stored."""

from collections import defaultdict

from ..choice.batch_cost import BatchCost
from ..model.claims import Claim, PoolClaim
from ..model.observation import Observation
from ..syntax.diagnostics import Report, hosts, hosts_are, some


def check(claim: Claim, observed: Observation, report: Report) -> None:
    """Warn of reservations that the claim's nodes will miss, and say when its joining nodes will be free."""
    enrol = claim.effects.enrol
    if enrol and observed.fleet.reservations is None:
        summary = f"takes {hosts(enrol)} without knowing of later reservations, so an update may choose other nodes."
        fix = "If this is planned from a snapshot, take a new one. Else the controller does not list them."
        report.warn(summary, fix, code="reservations-unchecked", nodes=enrol)
    if observed.fleet.reservations:
        _warn_of_reserved_nodes(claim, observed, report)
    if joining := [name for name, member in claim.members.items() if member.state == "joining"]:
        _say_when_free(joining, BatchCost(claim.spec, observed), observed, report)


def _warn_of_reserved_nodes(claim: Claim, observed: Observation, report: Report) -> None:
    """Warn of each node that is reserved before it is due back. A cluster's own nodes are named only as they join."""
    is_pool = isinstance(claim, PoolClaim)
    lent = claim.owned if is_pool else claim.effects.enrol
    by_reservation, older = defaultdict(list), len(claim.members)
    for joined_together in observed.record.newest_first(observed.token, claim.members) if lent else ():
        older -= len(joined_together)
        cost = BatchCost(claim.spec, observed, older)
        for name in sorted(joined_together & lent & cost.reserved.keys()):
            by_reservation[cost.in_words(cost.reserved[name])].append(name)
    for reserved, names in by_reservation.items():
        summary = f"{hosts_are(names)} {reserved}, and batch jobs cannot run on a node that is lent."
        fix = "Exclude those by then, or end the loan with until." if is_pool else "Exclude those by then."
        report.warn(summary, fix, code="node-reserved", nodes=names)


def _say_when_free(joining: list[str], cost: BatchCost, observed: Observation, report: Report) -> None:
    """Say when the batch jobs on these nodes end, and warn of those that may outlast the loan."""
    if (free_at := observed.fleet.free_at) is None:
        summary = f"cannot tell when the jobs on {hosts(joining)} end, nor if other nodes are free sooner."
        fix = "The snapshot has no time limits: take a new one."
        report.warn(summary, fix, code="time-limits-unchecked", nodes=joining)
        return
    ends = {name: free_at[name] for name in joining if name in free_at}
    report.note(_ends_in_words(ends, set(joining) - ends.keys(), cost), code="free-by", nodes=joining)
    if late := [name for name, end in ends.items() if end >= cost.loan_end]:
        summary = f"the loan ends on {cost.when(int(cost.loan_end))}, and jobs may run on {hosts(late)} until then."
        report.warn(summary, "Pods may never get to run there.", code="busy-throughout", nodes=late)


def _ends_in_words(ends: dict[str, int], endless: set[str], cost: BatchCost) -> str:
    """Return sentences on when jobs leave each node in `ends`, and on the nodes for which that is not known."""
    by_time = defaultdict(list)
    for name in sorted(ends, key=ends.__getitem__):
        by_time[cost.when(ends[name])].append(name)
    timed = some((f"{hosts(names)} by {when}" for when, names in by_time.items()), separator="; ")
    sentences = [f"going by their time limits, jobs leave {timed}."] if timed else []
    if endless:
        sentences.append(
            f"{'No' if timed else 'no'} end is known on {hosts(endless)}: a job is hidden or has no limit."
        )
    return " ".join(sentences)
