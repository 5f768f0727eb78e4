"""What at a site needs a person, which is an error here. A warning is for what may yet pass by itself."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from ...errors import SpurError
from ..membership import control_plane
from ..model import terms
from ..model.changes import NOBODY
from ..model.fleet import Abilities
from ..model.observation import Observation
from ..model.owners import Holder
from ..nodes import naming, node_objects, readiness
from ..ownership import limits
from ..ownership.intent import Asked
from ..rules import preview, rulebook
from ..rules.case import Blocker, Case
from ..specs.specs import PoolSpec, Removal
from ..syntax import times
from ..syntax.diagnostics import Report, count, hosts, hosts_are, some
from .holdings import Entry, Holding, Holdings

LONGEST_WAIT_FOR_JOBS = times.DAY

_UPDATE = "Run `pulumi up` in that stack."
_Cause = tuple[str, str]  # why, and the fix


@dataclass(frozen=True)
class _Loan:
    """A pool that has more nodes than its terms allow now."""

    holder: Holder
    spec: PoolSpec
    size: int  # what they allow
    names: Sequence[str]
    is_overdue: bool  # it has had too many for all of the grace


def find(holdings: Holdings, grace: int) -> Report:
    """`grace` is the seconds that a reconcile has to take back what a term has ended."""
    observed, report = holdings.observed, Report()
    _check_control_plane(observed, report)
    _check_what_was_read(holdings, report)
    if observed.seen:
        _check_strays(holdings, report)
        node_objects.warn_of_held_nodes(observed, report)
        by_entry = defaultdict(list)
        for node in holdings.nodes.values():
            if node.stage and node.holder != NOBODY:
                by_entry[node.entry].append(node)
        # Drains take turns across the whole cluster, so a node may be queued behind one of any stack.
        has_queue = any(node.stage == "removing" for node in holdings.nodes.values())
        for entry in (*holdings.entries, None):
            _check_entry(entry, by_entry[entry], observed, report, grace=grace, has_queue=has_queue)
        if holdings.limits:
            report.errors += [replace(each, severity="error") for each in limits.broken(holdings.limits, observed)]
    named = frozenset[str]().union(*(error.nodes for error in report.errors if error.code == "node-not-ready"))
    readiness.check_workers([name for name in observed.fleet.cluster.workers if name not in named], observed, report)
    return report


def _check_control_plane(observed: Observation, report: Report) -> None:
    status, quorum = observed.fleet.cluster, Report()
    control_plane.check_quorum(status, quorum)
    report.errors += [replace(each, severity="error") for each in quorum.warnings]
    if status.phase == "degraded":
        summary = f"the cluster is degraded: its control planes ({hosts(status.control_plane)}) reached no quorum."
        report.error(summary, "Its owner must rebuild it.", code="control-plane-down", nodes=status.control_plane)
    elif status.phase == "provisioning" and (down := list(filter(observed.fleet.down, status.control_plane))):
        summary = f"control plane {hosts_are(down)} down, and the cluster is still starting."
        report.error(summary, code="control-plane-down", nodes=down)


def _check_what_was_read(holdings: Holdings, report: Report) -> None:
    observed = holdings.observed
    if not holdings.is_complete:
        summary = f"owners, terms and limits are not known without Kubernetes: {observed.unreachable or 'no access'}"
        report.error(summary.rstrip(".") + ".", code="not-checked")
    if unread := [node.name for node in holdings.nodes.values() if node.condition == "Lease unreadable"]:
        summary = f"Leases could not be read, so it is not known whether {hosts_are(unread)} Ready."
        report.error(summary, "Try again.", code="not-checked", nodes=unread)
    record = observed.record
    newer = [f"the inputs of {record.holders[key]}" for key in record.details.holders if not record.spec_of(key)]
    if observed.seen and holdings.limits is None:
        newer.append("the cluster's limits")
    if newer:
        report.error(f"this release cannot read {some(newer)}.", "Upgrade pulumi-spur.", code="not-checked")


def _check_strays(holdings: Holdings, report: Report) -> None:
    if members := [node.name for node in holdings.nodes.values() if node.holder == NOBODY]:
        fix = "Select it in a cluster or pool with adopt=True, or give it back with `spur k8s remove-nodes`."
        summary = f"{hosts_are(members)} in the cluster, and owned by no stack."
        report.error(summary, fix, code="stray-member", nodes=members)
    if objects := naming.unexplained(holdings.observed):
        fix = "If that is a member's host name, set node_names on the cluster. If it is left over, delete it."
        report.error(f"no member explains the Node {hosts(objects)}.", fix, code="stray-node", nodes=objects)


def _check_entry(
    entry: Entry | None, nodes: list[Holding], observed: Observation, report: Report, *, grace: int, has_queue: bool
) -> None:
    is_updating = has_queue or any(node.is_starting and not node.is_dropped for node in nodes)
    counted = [node for node in nodes if not (node.is_dropped and is_updating)]
    loan = _loan_over_its_terms(entry, counted, observed.now, grace)
    # Before an update has dropped any, it is known which nodes go only if they all do.
    all_go = loan is not None and loan.size == 0
    going = [node for node in nodes if node.stage != "removing" and (node.is_dropped or all_go)]
    blocked = _blockers(going, observed)
    if loan:
        _report_loan(loan, blocked, observed.now, report)

    groups = defaultdict(list)
    for node in nodes:
        if found := _trouble(node, blocked.get(node.name, ()), observed, loan, is_updating=is_updating):
            groups[found].append(node.name)
    for (code, (why, fix)), names in groups.items():
        where = f" in {entry.holder}" if entry else ""
        report.error(f"{hosts(names)}{where}: {why}", fix, code=code, nodes=names)


def _loan_over_its_terms(entry: Entry | None, nodes: Sequence[Holding], now: int, grace: int) -> _Loan | None:
    spec = entry.pool_spec if entry else None
    if entry is None or spec is None or not spec.has_terms or entry.size is None or len(nodes) <= entry.size:
        return None
    lately = [now - grace, *takewhile(lambda when: when <= now, terms.boundaries(spec, now - grace))]
    is_overdue = all(size is not None and size < len(nodes) for size in (terms.size_at(spec, when) for when in lately))
    return _Loan(entry.holder, spec, entry.size, [node.name for node in nodes], is_overdue)


def _report_loan(loan: _Loan, blocked: preview.Blockers, now: int, report: Report) -> None:
    spec, names = loan.spec, loan.names
    if spec.until and (end := times.moment(spec.until)) <= now:
        why = f"its loan ended {times.span_in_words(now - end)} ago, on {times.in_words(end, spec.timezone)}"
    else:
        why = f"its terms allow {loan.size:,} now"
    kept_by = defaultdict(list)
    for name in filter(blocked.get, names):
        kept_by[_causes(blocked[name])].append(name)
    sentences = [f"{loan.holder} has {count(len(names), 'node')} ({hosts(names)}), and {why}."]
    sentences += [f"It cannot give back {hosts(kept)}: {causes}." for causes, kept in kept_by.items()]
    summary = " ".join(sentences)
    if loan.is_overdue:
        fixes = dict.fromkeys(_fix(blocked[kept[0]]) for kept in kept_by.values())
        run = "Then run" if any(fixes) else "Run"
        fix = " ".join([*filter(None, fixes), f"{run} `pulumi-spur reconcile` in that stack."])
        report.error(summary, fix, code="loan-overdue", nodes=names)
    else:
        report.warn(summary, "The next reconcile gives back what is due.", code="loan-due", nodes=names)


def _trouble(
    node: Holding, blockers: Sequence[Blocker], observed: Observation, loan: _Loan | None, *, is_updating: bool
) -> tuple[str, _Cause] | None:
    if node.stage == "removing":
        return None
    if (found := observed.node(node.name)) and found.resetting and node.name in observed.fleet.enrolled:
        return "partly-wiped", _why_partly_wiped(blockers)
    if node.stage == "leaving":
        code, cause = "stuck-leaving", _why_it_stays(blockers, loan, is_updating=is_updating)
    elif node.stage == "joining":
        code, cause = "stuck-joining", _why_not_joined(node, observed)
    else:
        code, cause = "node-not-ready", None
    if not cause and not node.is_dropped and not node.is_starting:
        code, cause = "node-not-ready", _why_of_no_use(node, observed)
    return (code, cause) if cause else None


def _why_partly_wiped(blockers: Sequence[Blocker]) -> _Cause:
    why = "a removal did not finish, so it may be partly wiped."
    if not blockers:
        return why, _UPDATE
    return f"{why} It cannot go on: {_causes(blockers)}.", _fix(blockers)


def _why_it_stays(blockers: Sequence[Blocker], loan: _Loan | None, *, is_updating: bool) -> _Cause | None:
    """Return why a dropped node takes a person. None if it may yet go without one."""
    has_time = is_updating or (loan is not None and not loan.is_overdue)
    if lasting := [each for each in blockers if not _may_pass(each, has_time=has_time)]:
        return f"it is leaving, but {_causes(lasting)}.", _fix(lasting)
    if blockers or is_updating or loan:
        return None
    return "it is leaving, and no update is removing it.", _UPDATE


def _may_pass(blocker: Blocker, *, has_time: bool) -> bool:
    """Jobs always end. A budget recovers once the pods from the node before are ready elsewhere, which is soon."""
    passes_soon = blocker.code == "disruption-budget" or blocker.response == "pause"
    return blocker.code in ("batch-jobs", "health-check") or (has_time and passes_soon)


def _causes(blockers: Sequence[Blocker]) -> str:
    return ", and ".join(each.cause for each in blockers)


def _fix(blockers: Sequence[Blocker]) -> str:
    return "Bring it back up." if blockers[0].code == "node-down" else blockers[0].fix


def _blockers(nodes: Sequence[Holding], observed: Observation) -> dict[str, list[Blocker]]:
    """Return what would keep an admin's update from removing each. Whoever is looking need not be an admin."""
    as_admin = replace(observed, fleet=replace(observed.fleet, abilities=Abilities()))
    going, found = frozenset(node.name for node in nodes), {}
    for node in nodes:
        case = Case(node.name, as_admin, _policy(node, observed), Asked("the program"), going)
        try:
            found[node.name] = rulebook.blockers(case)
        except SpurError as error:
            found[node.name] = [Blocker("unreadable", "refuse", f"its pods and volumes could not be read: {error}")]
    return found


def _policy(node: Holding, observed: Observation) -> Removal:
    if node.name in observed.record.abandoned or not (node.entry and node.entry.spec):
        return observed.record.policy_of_abandoned(node.name)
    return node.entry.spec.removal


def _why_not_joined(node: Holding, observed: Observation) -> _Cause | None:
    name, fleet = node.name, observed.fleet
    if node.is_starting:
        return None
    if name not in fleet.enrolled:
        return "it is on record, and not in the cluster.", _UPDATE
    if node.condition == "never registered":
        return "it has not joined in time: no kubelet has taken its Node.", readiness.advise(
            node.condition, [name], observed
        )
    is_long = node.since is not None and observed.now - node.since > LONGEST_WAIT_FOR_JOBS
    if fleet.busy(name):
        fix = "End the job, or exclude the node."
        return (f"it has waited over a day for {fleet.describe_jobs([name])}.", fix) if is_long else None
    # Nothing says when its job ended, so a reconcile may be minutes away.
    return ("its jobs have ended, and it is still tainted.", _UPDATE) if is_long or node.since is None else None


def _why_of_no_use(node: Holding, observed: Observation) -> _Cause | None:
    name, fleet = node.name, observed.fleet
    in_spur = fleet.nodes.get(name)
    # An admin who has drained it in Spur is already at work on it.
    if node.condition is None or (in_spur and in_spur.state == "drain" and not in_spur.awaits_health_check):
        return None
    if fleet.down(name):
        return "it is down.", "Bring it back up, or exclude it."
    if (k0s := fleet.cluster.components.get(name)) and k0s.state != "active":
        return f"k0s is {k0s.state} there.", "Look at `journalctl -u k0sworker` there."
    if node.condition in readiness.ADVICE:
        why = f"it is of no use to Kubernetes ({readiness.describe(node.condition, [name], observed)})."
        return why, readiness.advise(node.condition, [name], observed)
    return None
