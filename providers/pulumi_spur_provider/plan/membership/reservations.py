"""What a preview says of the reservations and running jobs on the nodes that it lends. None of this is stored."""

from collections import defaultdict

from ..model.claims import Claim, PoolClaim
from ..model.observation import Observation
from ..ownership.batch_cost import BatchCost
from ..syntax.diagnostics import Report, hosts, hosts_are, some


def check(claim: Claim, observed: Observation, report: Report) -> None:
    _check_reservations(claim, observed, report)
    _say_when_free(claim, BatchCost(claim.spec, observed), observed, report)


def _check_reservations(claim: Claim, observed: Observation, report: Report) -> None:
    is_pool, enrol = isinstance(claim, PoolClaim), claim.effects.enrol
    if enrol and observed.fleet.reservations is None:
        summary = f"takes {hosts(enrol)} without knowing of later reservations, so an update may choose other nodes."
        fix = "If this is planned from a snapshot, take a new one. Else the controller does not list them."
        report.warn(summary, fix, code="reservations-unchecked", nodes=enrol)
    lent = claim.owned if is_pool else enrol  # a cluster's scope is there for good, so once is enough to say it
    by_reservation, older = defaultdict(list), len(claim.members)
    for together in (
        observed.record.newest_first(observed.token, claim.members) if lent and observed.fleet.reservations else ()
    ):
        older -= len(together)
        cost = BatchCost(claim.spec, observed, older)
        for name in sorted(together & lent & cost.reserved.keys()):
            by_reservation[cost.in_words(cost.reserved[name])].append(name)
    for reserved, names in by_reservation.items():
        summary = f"{hosts_are(names)} {reserved}, and batch jobs cannot run on a node that is lent."
        fix = "Exclude those by then, or end the loan with until." if is_pool else "Exclude those by then."
        report.warn(summary, fix, code="node-reserved", nodes=names)


def _say_when_free(claim: Claim, cost: BatchCost, observed: Observation, report: Report) -> None:
    if not (joining := [name for name, member in claim.members.items() if member.state == "joining"]):
        return
    if (free_at := observed.fleet.free_at) is None:
        summary = f"cannot tell when the jobs on {hosts(joining)} end, nor if other nodes are free sooner."
        report.warn(
            summary, "The snapshot has no time limits: take a new one.", code="time-limits-unchecked", nodes=joining
        )
        return
    by_time = defaultdict(list)
    for name in sorted(free_at.keys() & joining, key=free_at.__getitem__):
        by_time[cost.when(free_at[name])].append(name)
    timed = some((f"{hosts(names)} by {when}" for when, names in by_time.items()), separator="; ")
    parts = [f"going by their time limits, jobs leave {timed}."] if timed else []
    if endless := set(joining) - free_at.keys():
        parts.append(f"{'No' if timed else 'no'} end is known on {hosts(endless)}: a job is hidden or has no limit.")
    report.note(" ".join(parts), code="free-by", nodes=joining)
    if late := [name for names in by_time.values() for name in names if free_at[name] >= cost.loan_end]:
        summary = f"the loan ends on {cost.when(int(cost.loan_end))}, and jobs may run on {hosts(late)} until then."
        report.warn(summary, "Pods may never get to run there.", code="busy-throughout", nodes=late)
