"""What `pulumi-spur fleet --check` finds. An error needs a person, and a warning may yet pass by itself."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain

from ..membership import control_plane
from ..model.changes import NOBODY
from ..model.observation import Observation
from ..model.owners import Holder
from ..nodes import naming, node_objects, readiness
from ..ownership import limits
from ..syntax.diagnostics import Diagnostic, Report, hosts, hosts_are, some
from . import blockers, loans, stuck_nodes, upkeep_problems
from .holdings import Entry, Holding, Holdings

_ENDED_BY_A_GRACE = ("disruption-budget", "overlapping-budgets", "coredns-budget", "protected-pods", "bare-pods")


@dataclass
class Findings(Report):
    """The errors and warnings of a site."""

    pools: dict[Diagnostic, Holder] = field(default_factory=dict)  # for each of them that is about one pool


def find(holdings: Holdings, grace: int) -> Findings:
    """Return the problems of a site. `grace` is the seconds that `reconcile` has to take back what is due."""
    observed, report = holdings.observed, Findings()
    _check_control_plane(observed, report)
    _check_what_was_read(holdings, report)
    if observed.seen:
        _check_strays(holdings, report)
        node_objects.warn_of_held_nodes(observed, report)
        _check_entries(holdings, grace, report)
        if holdings.limits:
            report.errors += [replace(each, severity="error") for each in limits.broken(holdings.limits, observed)]
    of_health = [error for error in report.errors if error.code in ("node-not-ready", "stuck-joining")]
    reported = {name for error in of_health for name in error.nodes}
    reported.update(*(entry.upkeep.faults for entry in holdings.entries if entry.upkeep))
    readiness.check_workers([name for name in observed.fleet.cluster.workers if name not in reported], observed, report)
    return report


def _check_control_plane(observed: Observation, report: Report) -> None:
    """Report control planes that are down, and a degraded cluster."""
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
    """Report what the check could not see: Kubernetes, Leases, or something that a later release wrote."""
    observed = holdings.observed
    if not holdings.is_complete:
        summary = f"owners, terms and limits are not known without Kubernetes: {observed.unreachable or 'no access'}"
        report.error(summary.rstrip(".") + ".", code="not-checked")
    if unread := [node.name for node in holdings.nodes.values() if node.condition == "Lease unreadable"]:
        summary = f"Leases could not be read, so it is not known whether {hosts_are(unread)} Ready."
        report.error(summary, "Try again.", code="not-checked", nodes=unread)
    if unknown := _written_by_a_later_release(holdings):
        report.error(f"this release cannot read {some(unknown)}.", "Upgrade pulumi-spur.", code="not-checked")


def _written_by_a_later_release(holdings: Holdings) -> list[str]:
    """Return, in words, the parts of the owner record that this release does not understand."""
    record = holdings.observed.record
    found = [f"the inputs of {record.holders[key]}" for key in record.details.holders if not record.spec_of(key)]
    for name in sorted(record.abandoned):
        found += [f"removal.{key} of {name}" for key in record.unknown_in_policy_of(name)]
    if holdings.observed.seen and holdings.limits is None:
        found.append("the cluster's limits")
    return found


def _check_strays(holdings: Holdings, report: Report) -> None:
    """Report members that no stack owns, and Nodes that belong to no member."""
    if members := [node.name for node in holdings.nodes.values() if node.holder == NOBODY]:
        fix = "Select it in a cluster or pool with adopt=True, or give it back with `spur k8s remove-nodes`."
        summary = f"{hosts_are(members)} in the cluster, and owned by no stack."
        report.error(summary, fix, code="stray-member", nodes=members)
    if objects := naming.unexplained(holdings.observed):
        fix = "If that is a member's host name, set node_names on the cluster. If it is left over, delete it."
        report.error(f"no member explains the Node {hosts(objects)}.", fix, code="stray-node", nodes=objects)


def _check_entries(holdings: Holdings, grace: int, report: Findings) -> None:
    """Check the nodes of each cluster and pool, and last those that a deleted pool left behind."""
    by_entry = defaultdict(list)
    for node in holdings.nodes.values():
        if node.stage not in (None, "written off") and node.holder != NOBODY:
            by_entry[node.entry].append(node)
    # Drains take turns across the whole cluster, so a node may be queued behind one of any stack.
    has_queue = any(node.stage == "removing" for node in holdings.nodes.values())
    for entry in (*holdings.entries, None):
        found = Report()
        _check_entry(entry, by_entry[entry], holdings.observed, found, grace=grace, has_queue=has_queue)
        report.include(found)
        if entry and entry.holder.kind == "pool":
            report.pools |= dict.fromkeys(found.errors + found.warnings, entry.holder)


def _check_entry(
    entry: Entry | None, nodes: list[Holding], observed: Observation, report: Report, *, grace: int, has_queue: bool
) -> None:
    """Report one holder's loan if it is due, and its nodes that need a person.

    A dropped node that only waits its turn, behind a removal or its replacement, does not count against the loan.
    """
    is_updating = any(node.stage == "removing" or (node.is_starting and not node.is_dropped) for node in nodes)
    queued = _unblocked_dropped(nodes, observed) if is_updating or has_queue else set()
    counted = [node.name for node in nodes if node.name not in queued]
    pods_grace = entry.pool_spec.removal.grace or 0 if entry and entry.pool_spec else 0
    loan = loans.find(entry, counted, observed, grace + pods_grace) if entry else None
    sure_to_go = loan.sure_to_go if loan else frozenset()
    going = [node for node in nodes if node.stage != "removing" and (node.is_dropped or node.name in sure_to_go)]
    blocked = blockers.of_nodes(going, observed)

    by_trouble: dict[stuck_nodes.Trouble, list[str]] = defaultdict(list)
    for node in nodes:
        has_time = is_updating or node.name in queued
        its_blockers = blocked.get(node.name, [])
        if pods_grace and loan and not loan.is_overdue and entry and node.name in entry.due_times:
            its_blockers = [each for each in its_blockers if each.code not in _ENDED_BY_A_GRACE]
        if found := stuck_nodes.trouble_with(node, its_blockers, observed, loan, is_updating=has_time):
            by_trouble[found].append(node.name)

    if loan:
        named = {name: trouble.causes for trouble, names in by_trouble.items() for name in names}
        loans.report_on(loan, blocked, named, report)
    if entry:
        upkeep_problems.check(entry, observed, grace, report)
    _report_troubles(by_trouble, f" in {entry.holder}" if entry else "", report)


def _report_troubles(by_trouble: dict[stuck_nodes.Trouble, list[str]], where: str, report: Report) -> None:
    """Report one error for each thing to do, so that a budget which keeps several nodes is one problem."""
    by_fix: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(dict)
    for trouble, names in by_trouble.items():
        by_fix[trouble.code, trouble.fix][trouble.why] = names
    for (code, fix), by_why in by_fix.items():
        summary = " ".join(f"{hosts(names)}{where}: {why}" for why, names in by_why.items())
        report.error(summary, fix, code=code, nodes=chain.from_iterable(by_why.values()))


def _unblocked_dropped(nodes: list[Holding], observed: Observation) -> set[str]:
    """Return the dropped nodes that are being removed, or that nothing blocks."""
    dropped = [node for node in nodes if node.is_dropped]
    blocked = blockers.of_nodes([node for node in dropped if node.stage != "removing"], observed)
    return {node.name for node in dropped if not blocked.get(node.name)}
