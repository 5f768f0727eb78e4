"""A review's errors, warnings and notes: those that the preview has, and those that the review adds."""

from pulumi_spur_provider.plan.model.changes import BATCH, CLUSTER, CONTROL_PLANE, NOBODY, nodes_of
from pulumi_spur_provider.plan.model.claims import Claim, ClusterClaim, PoolClaim
from pulumi_spur_provider.plan.model.fleet_summary import FleetSummary
from pulumi_spur_provider.plan.syntax.diagnostics import Severity, hosts, read_line

from .model import EVICTION_VERDICTS, Finding, Node, holders_with_wipes
from .preview import Preview
from .transitions import Transition, deleted_claims, planned_claims

_SEVERITIES: dict[str, Severity] = {"error": "error", "warning": "warning", "info": "note"}


def reported_in(preview: Preview) -> tuple[Finding, ...]:
    """Return our own diagnostics with their codes, and then anyone else's errors and warnings.

    Other notes are left out, because whatever a program prints is a note too.
    """
    ours, others, stack_errors = list[Finding](), list[Finding](), list[Finding]()
    for each in preview.diagnostics:
        if (severity := _SEVERITIES.get(each.severity)) is None:
            continue
        message = each.message.strip().removeprefix(f"{each.severity}: ")
        coded_lines = list(filter(None, map(read_line, message.splitlines()))) if each.may_be_ours else []
        if coded_lines:
            ours += [Finding(severity, code, text) for code, text in coded_lines]
        elif severity == "error" and each.is_of_the_stack:
            stack_errors.append(Finding(severity, None, message))
        elif severity != "note":
            others.append(Finding(severity, None, message))
    if any(finding.severity == "error" for finding in ours):
        stack_errors = []  # they only say that our error stopped the program
    return tuple(dict.fromkeys(ours + others + stack_errors))


def added_by_review(
    found: list[Transition], nodes: tuple[Node, ...], reported: tuple[Finding, ...], fleet_summary: FleetSummary | None
) -> list[Finding]:
    """Return findings for what the preview did not check."""
    return [
        *_retained_pools(found),
        *_lost_history(found),
        *_unchecked_removals(found, nodes),
        *_unchecked_evictions(found, nodes, reported),
        *_unchecked_takeover(found, fleet_summary),
    ]


def _retained_pools(found: list[Transition]) -> list[Finding]:
    """Return a warning for each pool that will stop its cluster's teardown. Pulumi's preview asks no provider."""
    deleted = deleted_claims(found)
    if not any(isinstance(claim, ClusterClaim) for claim in deleted):
        return []
    return [
        Finding(
            "warning",
            "retained-pool",
            f"{claim.subject} is retained, so the cluster is not taken down while it holds {hosts(claim.members)}, "
            "unless SPUR_ALLOW_WIPE names that. First run one update in which the pool has no retain_on_delete.",
        )
        for claim in deleted
        if isinstance(claim, PoolClaim) and claim.retained and claim.members
    ]


def _lost_history(found: list[Transition]) -> list[Finding]:
    """Return a note if a cluster that has a history is deleted. The preview of a rebuild says so itself."""
    clusters = (claim for claim in deleted_claims(found) if isinstance(claim, ClusterClaim))
    if not any(
        claim.has_had_a_record and claim.spec.reset_on_delete and claim.origin != "referenced" for claim in clusters
    ):
        return []
    text = "The history of loans goes with the cluster. To keep it, first run `pulumi-spur history --format csv`."
    return [Finding("note", "history-lost", text)]


def _unchecked_removals(found: list[Transition], nodes: tuple[Node, ...]) -> list[Finding]:
    """Return a note of the nodes that are taken to be gone. A preview does not show whether their removal finished."""
    if planned_claims(found):  # a plan has checked the deleted pools
        return []
    names = {name for each in found for name in each.presumed_gone} - {node.name for node in nodes if node.effect}
    text = (
        f"An earlier update was to give back {hosts(names)}. If that failed, was cancelled or had to wait, this one "
        "wipes what is left. `pulumi-spur fleet` shows it."
    )
    return [Finding("note", "removal-presumed", text)] if names else []


def _unchecked_evictions(
    found: list[Transition], nodes: tuple[Node, ...], reported: tuple[Finding, ...]
) -> list[Finding]:
    """Return a note if the update evicts pods, and the preview does not say whether they all find room.

    Only the program's last claim checks that. It may not have been planned, and it does not see the deletion of a
    pool that was declared in an `apply`.
    """
    if _ends_the_cluster(found) or any(each.severity == "error" for each in reported):
        return []
    codes = {each.code for each in reported}
    wiped_from = holders_with_wipes(nodes)
    wipes_a_late_pool = any(claim.late and claim.in_words in wiped_from for claim in deleted_claims(found))
    evicts = wiped_from or "pods-evicted" in codes
    if wipes_a_late_pool or (evicts and codes.isdisjoint(EVICTION_VERDICTS)):
        text = "Not all evictions were checked. That needs Kubernetes access, and a preview that leaves out no pool."
        if not planned_claims(found):
            text = "This preview, like any of a destroy, has checked no pod or volume. They can still refuse a wipe."
        return [Finding("note", "evictions-unchecked", text)]
    return []


def _ends_the_cluster(found: list[Transition]) -> bool:
    return any(each.resource.kind == "cluster" and each.resource.action in ("delete", "rebuild") for each in found)


def _unchecked_takeover(found: list[Transition], fleet_summary: FleetSummary | None) -> list[Finding]:
    """Return a note of the members that are adopted without the owner record, and so may be another stack's."""
    in_no_pool = _nodes_in_no_pool(fleet_summary)
    doubtful = set[str]()
    for each in found:
        if each.claim and each.claim.spec.adopt and each.stays_in_stack:
            doubtful |= _adopted_unchecked(each.claim, each.previous, in_no_pool)
    doubtful -= nodes_of((change for each in found for change in each.changes), "enrol")
    text = f"Another stack may have {hosts(doubtful)}, which this one adopts without having read the owner record."
    return [Finding("note", "takeover-unchecked", text)] if doubtful else []


def _nodes_in_no_pool(fleet_summary: FleetSummary | None) -> set[str]:
    zones = fleet_summary.zones.values() if fleet_summary else ()
    holders = (BATCH, CLUSTER, CONTROL_PLANE, NOBODY)
    return {name for held in zones for holder in holders for name in held.get(holder, ())}


def _adopted_unchecked(claim: Claim, previous: Claim | None, in_no_pool: set[str]) -> set[str]:
    """Return the nodes that a claim with `adopt` takes without knowing who has them."""
    begins_to_adopt = previous is None or not previous.spec.adopt
    if isinstance(claim, ClusterClaim):
        is_unchecked = begins_to_adopt and claim.origin == "adopted" and not claim.kubernetes
        return set(claim.members) if is_unchecked else set()
    taken = set(claim.takes)
    if begins_to_adopt:
        taken |= claim.members.keys() - (previous.members if previous else ())
    # If the plan has the token of a node's holder, it has read the owner record, and has warned of any takeover.
    return {name for name in taken if not claim.takes.get(name)} - in_no_pool
