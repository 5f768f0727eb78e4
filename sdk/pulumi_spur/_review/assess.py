"""From a preview to its review: who holds each node before and after, and what follows from that."""

from collections import Counter, defaultdict
from dataclasses import replace

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.model.changes import (
    BATCH,
    CLUSTER,
    CONTROL_PLANE,
    NOBODY,
    UNKNOWN,
    Action,
    NodeChange,
    nodes_of,
)
from pulumi_spur_provider.plan.model.claims import Claim, ClusterClaim, Member, PoolClaim
from pulumi_spur_provider.plan.model.fleet_summary import Capacity, FleetSummary
from pulumi_spur_provider.plan.selection import sizing
from pulumi_spur_provider.plan.syntax.diagnostics import Severity, hosts, read_line
from pulumi_spur_provider.plan.syntax.hostlist import natural

from .model import DESTRUCTIVE, EVICTION_VERDICTS, Balance, Effect, Finding, Node, Partition, Resource, Review
from .pods import changed_pods
from .preview import Preview
from .transitions import Transition, transitions

_EFFECTS: dict[Action, Effect] = {
    "enrol": "join",
    "relabel": "move",
    "hand over": "move",
    "wipe": "wipe",
    "defer": "wipe-later",
}
_SEVERITIES: dict[str, Severity] = {"error": "error", "warning": "warning", "info": "note"}


def assess(preview: Preview) -> Review:
    found, fleet_summary = list(transitions(preview)), _fleet_summary(preview)
    claims = [claim for each in found for claim in (each.previous, each.claim) if claim]
    members = {name: member for claim in claims for name, member in (claim.releasing | claim.members).items()}
    findings = _findings(preview)
    nodes = _nodes(found, fleet_summary, members, takeover=any(each.code == "takeover" for each in findings))
    changing = {node.name for node in nodes if node.effect}
    planned = [each.claim for each in found if each.claim and each.resource.action not in ("delete", "forget")]
    jobs = {job.id: job for claim in planned for job in claim.effects.jobs if job.nodes & changing}
    wiped = {node.before for node in nodes if node.effect in ("wipe", "wipe-later", "stop")}
    pools = [claim.spec for claim in planned if isinstance(claim, PoolClaim)]
    return Review(
        resources=tuple(_resource(each, wiped) for each in found),
        nodes=nodes,
        whole_fleet=fleet_summary is not None,
        partitions=_partitions(nodes, members, fleet_summary),
        jobs=tuple(jobs[number] for number in sorted(jobs)),
        zones=_balance(nodes, {claim.holder_of(name) for claim in claims for name in claim.releasing | claim.members}),
        pods=changed_pods(preview),
        findings=(
            *findings,
            *_retained_pools(found),
            *(() if planned else _unchecked_removals(found, changing)),  # a plan checks the pools that are deleted
            *_unchecked_evictions(found, nodes, findings),
            *_unchecked_takeover(found, fleet_summary),
        ),
        operations=preview.operations,
        loans=tuple(spec for spec in pools if spec.reason or spec.has_terms),
        busy=fleet_summary.busy if fleet_summary else frozenset(),
        racks=_racks(nodes, claims, fleet_summary),
    )


def _resource(transition: Transition, wiped: set[str]) -> Resource:
    """A deleted pool whose nodes all go to others only leaves the stack."""
    claim, resource = transition.claim, transition.resource
    handed_over = claim and claim.owned and resource.kind == "pool" and claim.in_words not in wiped
    return replace(resource, action="forget") if resource.action == "delete" and handed_over else resource


def _fleet_summary(preview: Preview) -> FleetSummary | None:
    """Never that of an old state, which is the fleet before some earlier update."""
    found = (
        step.document(FleetSummary, step.new.inputs, keys.REVIEW) for step in preview.steps if step.kind and step.writes
    )
    return next(filter(None, found), None)


def _nodes(
    found: list[Transition], fleet_summary: FleetSummary | None, members: dict[str, Member], *, takeover: bool
) -> tuple[Node, ...]:
    zones = {name: member.zone or "" for name, member in members.items()}
    before = {name: each.claim.holder_of(name) for each in found if each.claim for name in each.claim.members}
    changes = _in_order(found)
    before |= {name: change.source for change in reversed(changes) for name in change.nodes}
    for zone, held in fleet_summary.zones.items() if fleet_summary else ():
        for holder, names in held.items():
            zones.update((name, zone) for name in names if zone)
            before.update((name, holder) for name in names if holder != UNKNOWN or name not in before)

    nodes = {name: Node(name, zones.get(name, ""), holder, holder, None) for name, holder in before.items()}
    spared = any(
        isinstance(each.claim, ClusterClaim)
        and each.resource.action == "delete"
        and not each.claim.spec.reset_on_delete
        for each in found
    )
    rebuilt = nodes_of((change for change in changes if change.reason == "rebuilt"), "wipe")
    for change in changes:
        for name in change.nodes:
            effect = "stop" if spared and change.action == "wipe" else _EFFECTS[change.action]
            if name in rebuilt:  # it is wiped, wherever it goes then
                effect = "wipe"
            # Another stack's pool can have the same name as the one that takes its nodes.
            moves = effect != "move" or before[name] != change.target or (takeover and change.action == "hand over")
            nodes[name] = replace(
                nodes[name], after=change.target, effect=effect if moves else None, reason=change.reason
            )
    return tuple(nodes[name] for name in sorted(nodes, key=natural))


def _in_order(found: list[Transition]) -> list[NodeChange]:
    """Of two changes to one node the later holds: a label is dropped, the node leaves, and then it arrives."""
    deleted = {each.claim.in_words for each in found if each.claim and each.resource.action == "delete"}
    planned = [each.claim for each in found if each.claim and each.resource.action not in ("delete", "forget")]
    foreseen = [change for claim in planned for change in claim.effects.deletions if change.source in deleted]

    def turn(change: NodeChange) -> int:
        if change.action == "relabel":
            return 0 if change.target == CLUSTER else 3
        return 1 if change.target == BATCH else 2

    return sorted([*(change for each in found for change in each.changes), *foreseen], key=turn)


def _partitions(
    nodes: tuple[Node, ...], members: dict[str, Member], fleet_summary: FleetSummary | None
) -> tuple[Partition, ...]:
    counts, cpus, gpus = Counter[str](), Counter[str](), Counter[str]()
    for node in nodes:
        sign = (node.after == BATCH) - (node.before == BATCH)
        if sign and node.name in members and node.effect != "wipe-later":
            machine = members[node.name].machine
            counts.update(dict.fromkeys(machine.partitions, sign))
            cpus.update(dict.fromkeys(machine.partitions, sign * machine.cpus))
            gpus.update(dict.fromkeys(machine.partitions, sign * machine.gpu_count))
    return tuple(
        Partition(
            name,
            counts[name],
            cpus[name],
            gpus[name],
            fleet_summary.batch.get(name, Capacity()) if fleet_summary else None,
        )
        for name in sorted(cpus, key=natural)
        if counts[name] or cpus[name] or gpus[name]
    )


def _balance(nodes: tuple[Node, ...], holders: set[str]) -> tuple[Balance, ...]:
    """Of those holders that gain or lose a node, and whose nodes are all known."""
    changing = holders & {holder for node in nodes if node.before != node.after for holder in (node.before, node.after)}
    before = Counter((node.before, node.zone) for node in nodes if node.before in changing)
    after = Counter((node.after, node.zone) for node in nodes if node.after in changing)
    places = sorted(before.keys() | after, key=lambda place: (natural(place[0]), natural(place[1])))
    return tuple(Balance(*place, before[place], after[place]) for place in places)


def _racks(
    nodes: tuple[Node, ...], claims: list[Claim], fleet_summary: FleetSummary | None
) -> dict[str, dict[str, tuple[Node, ...]]]:
    """With no census, as in a destroy, only the racks of the pools' own members are known."""
    found = defaultdict[str, dict[str, str]](dict)
    for claim in claims:
        if isinstance(claim, PoolClaim) and claim.spec.pack_by:
            places = sizing.places_of(claim.spec, claim.releasing | claim.members)
            found[claim.spec.pack_by] |= {name: rack for name, rack in places.items() if rack}
    for label, racks in fleet_summary.racks.items() if fleet_summary else ():
        found[label] |= {name: rack for rack, names in racks.items() for name in names}
    return {label: _grouped(nodes, rack_of) for label, rack_of in sorted(found.items()) if rack_of}


def _grouped(nodes: tuple[Node, ...], rack_of: dict[str, str]) -> dict[str, tuple[Node, ...]]:
    racks = defaultdict(list)
    for node in nodes:
        if node.name in rack_of:
            racks[rack_of[node.name]].append(node)
    return {rack: tuple(members) for rack, members in racks.items()}


def _retained_pools(found: list[Transition]) -> list[Finding]:
    """Return a warning for each pool that will stop its cluster's teardown. Pulumi's preview asks no provider."""
    deleted = [each.claim for each in found if each.claim and each.resource.action == "delete"]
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


def _unchecked_removals(found: list[Transition], changing: set[str]) -> tuple[Finding, ...]:
    """Return a note of the nodes that are taken to be gone. A preview does not show whether their removal finished."""
    names = {name for each in found for name in each.presumed_gone} - changing
    text = (
        f"An earlier update was to give back {hosts(names)}. If that failed, was cancelled or had to wait, this one "
        "wipes what is left. `pulumi-spur fleet` shows it."
    )
    return (Finding("note", "removal-presumed", text),) if names else ()


def _unchecked_evictions(
    found: list[Transition], nodes: tuple[Node, ...], findings: tuple[Finding, ...]
) -> tuple[Finding, ...]:
    """Only the program's last claim speaks of pods, and it may not have been asked, nor have seen a late pool go."""
    codes, actions = {each.code for each in findings}, {(each.resource.kind, each.resource.action) for each in found}
    if actions & {("cluster", "delete"), ("cluster", "rebuild")} or any(each.severity == "error" for each in findings):
        return ()
    wiped = {node.before for node in nodes if node.effect in DESTRUCTIVE}
    late = {
        each.claim.in_words for each in found if each.claim and each.claim.late and each.resource.action == "delete"
    }
    if wiped & late or ((wiped or "pods-evicted" in codes) and not codes & EVICTION_VERDICTS):
        text = "Not all evictions were checked. That takes Kubernetes access, and a plan of the program's last pool."
        return (Finding("note", "evictions-unchecked", text),)
    return ()


def _unchecked_takeover(found: list[Transition], fleet_summary: FleetSummary | None) -> tuple[Finding, ...]:
    """A plan that could not read the owner record adopts members as if they were nobody's."""
    in_no_pool = {
        name
        for held in (fleet_summary.zones.values() if fleet_summary else ())
        for holder in (BATCH, CLUSTER, CONTROL_PLANE, NOBODY)
        for name in held.get(holder, ())
    }
    doubtful = set[str]()
    for each in found:
        claim, previous = each.claim, each.previous
        if claim is None or not claim.spec.adopt or each.resource.action in ("delete", "forget"):
            continue
        is_new = previous is None or not previous.spec.adopt
        if isinstance(claim, ClusterClaim):
            doubtful.update(claim.members if is_new and claim.origin == "adopted" and not claim.kubernetes else ())
            continue
        added = claim.members.keys() - (previous.members if previous else ()) if is_new else set()
        # Where a plan names the token that it takes a node from, it has warned if that is another stack's.
        doubtful |= {name for name in added | claim.takes.keys() if not claim.takes.get(name)} - in_no_pool
    doubtful -= nodes_of((change for each in found for change in each.changes), "enrol")
    text = f"Another stack may have {hosts(doubtful)}, which this one adopts without having read the owner record."
    return (Finding("note", "takeover-unchecked", text),) if doubtful else ()


def _findings(preview: Preview) -> tuple[Finding, ...]:
    """Ours by their codes, and anyone else's errors and warnings as they are. What a program prints is a note too."""
    ours, others, of_the_stack = list[Finding](), list[Finding](), list[Finding]()
    for each in preview.diagnostics:
        if (severity := _SEVERITIES.get(each.severity)) is None:
            continue
        message = each.message.strip().removeprefix(f"{each.severity}: ")
        if each.may_be_ours and (lines := list(filter(None, map(read_line, message.splitlines())))):
            ours += [Finding(severity, code, text) for code, text in lines]
        elif severity != "note":
            (of_the_stack if each.is_of_the_stack and severity == "error" else others).append(
                Finding(severity, None, message)
            )
    # Beside an error of ours, those of the stack only say that the program was stopped.
    explained = any(finding.severity == "error" for finding in ours)
    return tuple(dict.fromkeys(ours + others + ([] if explained else of_the_stack)))
