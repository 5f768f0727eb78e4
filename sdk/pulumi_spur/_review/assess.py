"""From a preview to its review: who holds each node before and after, and what follows from that."""

from collections import Counter, defaultdict
from dataclasses import replace

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.model.changes import BATCH, CLUSTER, UNKNOWN, Action, NodeChange, nodes_of
from pulumi_spur_provider.plan.model.claims import Claim, ClusterClaim, Member, PoolClaim
from pulumi_spur_provider.plan.model.fleet import Job
from pulumi_spur_provider.plan.model.fleet_summary import Capacity, FleetSummary
from pulumi_spur_provider.plan.selection import sizing
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.syntax.hostlist import natural

from . import findings, reach
from .model import Balance, Effect, Node, Partition, Resource, Review, holders_with_wipes
from .pods import changed_pods
from .preview import Preview
from .transitions import Transition, deleted_claims, planned_claims, transitions

_EFFECTS: dict[Action, Effect] = {
    "enrol": "join",
    "relabel": "move",
    "hand over": "move",
    "wipe": "wipe",
    "defer": "wipe-later",
    "write off": "write-off",
}


def assess(preview: Preview) -> Review:
    """Return the review of a preview."""
    found, fleet_summary = list(transitions(preview)), _fleet_summary(preview)
    claims = [claim for each in found for claim in (each.previous, each.claim) if claim]
    members = {name: member for claim in claims for name, member in (claim.releasing | claim.members).items()}
    reported = findings.reported_in(preview)
    nodes = _nodes(found, fleet_summary, members, takeover=any(each.code == "takeover" for each in reported))
    planned = planned_claims(found)
    reaches = dict(reach.of_edits(found, nodes, fleet_summary.headroom if fleet_summary else None))
    return Review(
        resources=_resources(found, nodes),
        nodes=nodes,
        whole_fleet=fleet_summary is not None,
        partitions=_partitions(nodes, members, fleet_summary),
        jobs=_jobs_on_changing_nodes(planned, nodes),
        zones=_balance(nodes, claims),
        pods=changed_pods(preview),
        findings=(*reaches.values(), *reported, *findings.added_by_review(found, nodes, reported, fleet_summary)),
        operations=preview.operations,
        loans=_loans(planned),
        busy=fleet_summary.busy if fleet_summary else frozenset(),
        racks=_racks(nodes, claims, fleet_summary),
        reaches=tuple(reaches),
    )


def _resources(found: list[Transition], nodes: tuple[Node, ...]) -> tuple[Resource, ...]:
    """Return the changed clusters and pools. A deleted pool whose nodes all go to others only leaves the stack."""
    wiped_from = holders_with_wipes(nodes)
    resources = []
    for each in found:
        is_handed_over = (
            isinstance(each.claim, PoolClaim) and each.claim.owned and each.claim.in_words not in wiped_from
        )
        resources.append(
            replace(each.resource, action="forget") if each.is_deleted and is_handed_over else each.resource
        )
    return tuple(resources)


def _jobs_on_changing_nodes(planned: list[Claim], nodes: tuple[Node, ...]) -> tuple[Job, ...]:
    changing = {node.name for node in nodes if node.effect}
    jobs = {job.id: job for claim in planned for job in claim.effects.jobs if job.nodes & changing}
    return tuple(jobs[number] for number in sorted(jobs))


def _loans(planned: list[Claim]) -> tuple[PoolSpec, ...]:
    """Return the inputs of the pools that say why, or for how long, their nodes are lent."""
    pools = [claim.spec for claim in planned if isinstance(claim, PoolClaim)]
    return tuple(spec for spec in pools if spec.reason or spec.has_terms)


def _fleet_summary(preview: Preview) -> FleetSummary | None:
    """Return the fleet as this preview found it. The summary in an old state is out of date, and is not used."""
    found = (
        step.document(FleetSummary, step.new.inputs, keys.REVIEW) for step in preview.steps if step.kind and step.writes
    )
    return next(filter(None, found), None)


def _nodes(
    found: list[Transition], fleet_summary: FleetSummary | None, members: dict[str, Member], *, takeover: bool
) -> tuple[Node, ...]:
    """Return every known node, with its holder before and after the update, and what is done to it."""
    changes = _changes_in_order(found)
    nodes = _nodes_before(found, changes, fleet_summary, members)
    stops_without_wipe = any(
        isinstance(claim, ClusterClaim) and not claim.spec.reset_on_delete for claim in deleted_claims(found)
    )
    rebuilt = nodes_of((change for change in changes if change.reason == "rebuilt"), "wipe")
    for change in changes:
        effect = "stop" if stops_without_wipe and change.action == "wipe" else _EFFECTS[change.action]
        for name in change.nodes:
            node = replace(nodes[name], after=change.target, effect=effect, reason=change.reason, cause=change.cause)
            if name in rebuilt:  # it is wiped, wherever it goes afterwards
                node = replace(node, effect="wipe")
            elif _stays_with_its_holder(node, change, takeover=takeover):
                node = replace(node, effect=None)
            nodes[name] = node
    return tuple(nodes[name] for name in sorted(nodes, key=natural))


def _stays_with_its_holder(node: Node, change: NodeChange, *, takeover: bool) -> bool:
    """Return whether a move ends where it began. In a takeover, another stack's pool may have the same name as ours."""
    is_taken_over = takeover and change.action == "hand over"
    return node.effect == "move" and node.before == node.after and not is_taken_over


def _nodes_before(
    found: list[Transition], changes: list[NodeChange], fleet_summary: FleetSummary | None, members: dict[str, Member]
) -> dict[str, Node]:
    """Return every known node as it is before the update. The fleet's summary is trusted over the claims."""
    zones = {name: member.zone for name, member in members.items()}
    holders = _holders_by_claims(found, changes)
    for zone, holder, name in _in_summary(fleet_summary):
        if zone:
            zones[name] = zone
        if holder != UNKNOWN or name not in holders:
            holders[name] = holder
    return {name: Node(name, zones.get(name) or "", holder, holder, None) for name, holder in holders.items()}


def _holders_by_claims(found: list[Transition], changes: list[NodeChange]) -> dict[str, str]:
    """Return each node's holder before the update: the source of its first change, or else its claim."""
    holders = {name: each.claim.holder_of(name) for each in found if each.claim for name in each.claim.members}
    return holders | {name: change.source for change in reversed(changes) for name in change.nodes}


def _in_summary(fleet_summary: FleetSummary | None) -> list[tuple[str, str, str]]:
    """Return the zone, the holder and the name of each node of the fleet."""
    zones = fleet_summary.zones if fleet_summary else {}
    return [(zone, holder, name) for zone, held in zones.items() for holder, names in held.items() for name in names]


def _changes_in_order(found: list[Transition]) -> list[NodeChange]:
    """Return all changes, sorted so that the last one for a node says where it ends up.

    A node first loses a pool's label, then leaves for batch, then goes to another holder, and last gets a pool's label.
    """
    deleted = {claim.in_words for claim in deleted_claims(found)}
    foreseen = [change for claim in planned_claims(found) for change in claim.effects.deletions]
    foreseen = [change for change in foreseen if change.source in deleted]

    def turn(change: NodeChange) -> int:
        if change.action == "relabel":
            return 0 if change.target == CLUSTER else 3
        return 1 if change.target == BATCH else 2

    return sorted([*(change for each in found for change in each.changes), *foreseen], key=turn)


def _partitions(
    nodes: tuple[Node, ...], members: dict[str, Member], fleet_summary: FleetSummary | None
) -> tuple[Partition, ...]:
    """Return what each partition gains or loses for batch jobs. A node whose wipe is deferred is no gain yet."""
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


def _balance(nodes: tuple[Node, ...], claims: list[Claim]) -> tuple[Balance, ...]:
    """Return the count of nodes in each zone, for each holder in `claims` that gains or loses a node."""
    known = {claim.holder_of(name) for claim in claims for name in claim.releasing | claim.members}
    moved = [node for node in nodes if node.before != node.after]
    changing = known & {holder for node in moved for holder in (node.before, node.after)}
    before = Counter((node.before, node.zone) for node in nodes if node.before in changing)
    after = Counter((node.after, node.zone) for node in nodes if node.after in changing)
    places = sorted(before.keys() | after, key=lambda place: (natural(place[0]), natural(place[1])))
    return tuple(Balance(*place, before[place], after[place]) for place in places)


def _racks(
    nodes: tuple[Node, ...], claims: list[Claim], fleet_summary: FleetSummary | None
) -> dict[str, dict[str, tuple[Node, ...]]]:
    """Return the nodes by rack, for each label that a pool packs by.

    Without the fleet's summary, as in a destroy, only the racks of the pools' own members are known.
    """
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
