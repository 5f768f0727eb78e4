"""From a preview to its review: who holds each node before and after, and what follows from that."""

import re
from collections import Counter
from collections.abc import Iterator

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.model.census import (
    BATCH,
    CLUSTER,
    CONTROL_PLANE,
    NOBODY,
    UNKNOWN,
    Capacity,
    Census,
    pool_holder,
)
from pulumi_spur_provider.plan.model.claims import Claim, ClusterClaim, Member
from pulumi_spur_provider.plan.syntax.hostlist import natural

from .model import Balance, Effect, Node, Partition, Pod, Review
from .preview import Preview
from .transitions import Transition, transitions

_POD_KEYS = {"ZonePinning": "pods", "Placement": "assignments"}
_LIST_OF_NODES = re.compile(r"[^\n]*?: [-+] ")  # a claim's own note of who joins and leaves


def assess(preview: Preview) -> Review:
    changes, census = transitions(preview), _census(preview)
    claims = [claim for change in changes for claim in (change.old, change.new) if claim]
    members = {name: member for claim in claims for name, member in (claim.releasing | claim.members).items()}
    nodes = _nodes(changes, census, members)
    jobs = {job.id: job for change in changes for job in change.effects.jobs}
    return Review(
        resources=tuple(change.resource for change in changes),
        nodes=nodes,
        whole_fleet=census is not None,
        partitions=_partitions(nodes, members, census),
        jobs=tuple(jobs[number] for number in sorted(jobs)),
        zones=_balance(nodes, {holder for claim in claims for holder in _holders(claim).values()}),
        pods=tuple(sorted(_pods(preview), key=lambda pod: None in (pod.before, pod.after))),
        errors=_messages(preview, "error"),
        warnings=_messages(preview, "warning"),
        notes=tuple(note for note in _messages(preview, "info") if not _LIST_OF_NODES.match(note)),
        operations={op: number for op, number in sorted(preview.summary.items()) if op not in ("same", "read")},
    )


def _census(preview: Preview) -> Census | None:
    """Never that of an old state, which is the fleet before some earlier update."""
    found = (step.document(Census, step.new.inputs, keys.REVIEW) for step in preview.steps if step.kind and step.writes)
    return next(filter(None, found), None)


def _holders(claim: Claim) -> dict[str, str]:
    if isinstance(claim, ClusterClaim):
        return dict.fromkeys(claim.releasing | claim.members, CLUSTER) | dict.fromkeys(
            claim.control_plane, CONTROL_PLANE
        )
    return dict.fromkeys(claim.releasing | claim.members, pool_holder(claim.holder().name))


def _nodes(changes: list[Transition], census: Census | None, members: dict[str, Member]) -> tuple[Node, ...]:
    zones = {name: member.zone or "" for name, member in members.items()}
    before = _remembered(changes)
    for zone, held in census.zones.items() if census else ():
        for holder, names in held.items():
            zones.update((name, zone) for name in names if zone)
            before.update((name, holder) for name in names if holder != UNKNOWN or name not in before)

    leaves: dict[str, Effect] = {name: effect for change in changes for name, effect in change.leaves.items()}
    after = before | {name: CLUSTER for change in changes for name in _unlabelled(change)}
    after |= dict.fromkeys(leaves, BATCH)
    for change in changes:
        after |= _arrivals(change, before)

    def node(name: str) -> Node:
        old, new = before.get(name, UNKNOWN), after[name]
        effect = leaves.get(name) or (None if old == new else "join" if old == BATCH else "move")
        return Node(name, zones.get(name, ""), old, new, effect)

    return tuple(map(node, sorted(after, key=natural)))


def _remembered(changes: list[Transition]) -> dict[str, str]:
    """Who holds each node now, going by the claims alone."""
    before: dict[str, str] = {}
    for change in changes:
        if claim := change.new:
            holders = _holders(claim)
            before |= {name: holders[name] for name in change.leaves.keys() & claim.releasing.keys()}
            before |= {name: BATCH if name in change.effects.enrol else holders[name] for name in claim.members}
    for change in changes:
        if claim := change.old:
            holders = _holders(claim)
            before |= {name: holders[name] for name in holders if name in claim.members or name in change.leaves}
    return before


def _unlabelled(change: Transition) -> set[str]:
    """The workers of the cluster's scope that a pool may be giving up. Those that it keeps arrive again."""
    if change.old is None or change.resource.action in ("forget", "unknown"):
        return set()
    return change.old.members.keys() - change.old.owned


def _arrivals(change: Transition, before: dict[str, str]) -> dict[str, str]:
    if (claim := change.new) is None:
        return {}
    holders = _holders(claim)
    return {
        name: holders[name]
        for name in claim.members
        # A cluster does not take back a worker that a pool has labelled.
        if change.resource.kind == "pool" or name in change.effects.enrol or before[name] in (NOBODY, UNKNOWN)
    }


def _partitions(nodes: tuple[Node, ...], members: dict[str, Member], census: Census | None) -> tuple[Partition, ...]:
    cpus, gpus = Counter[str](), Counter[str]()
    for node in nodes:
        sign = (node.after == BATCH) - (node.before == BATCH)
        if sign and node.name in members and node.effect != "wipe-later":
            machine = members[node.name].machine
            cpus.update(dict.fromkeys(machine.partitions, sign * machine.cpus))
            gpus.update(dict.fromkeys(machine.partitions, sign * machine.gpu_count))
    return tuple(
        Partition(name, cpus[name], gpus[name], census.batch.get(name, Capacity()) if census else None)
        for name in sorted(cpus, key=natural)
        if cpus[name] or gpus[name]
    )


def _balance(nodes: tuple[Node, ...], holders: set[str]) -> tuple[Balance, ...]:
    """Of those holders that gain or lose a node, and whose nodes are all known."""
    changing = holders & {holder for node in nodes if node.before != node.after for holder in (node.before, node.after)}
    before = Counter((node.before, node.zone) for node in nodes if node.before in changing)
    after = Counter((node.after, node.zone) for node in nodes if node.after in changing)
    places = sorted(before.keys() | after, key=lambda place: (natural(place[0]), natural(place[1])))
    return tuple(Balance(*place, before[place], after[place]) for place in places)


def _pods(preview: Preview) -> Iterator[Pod]:
    steps = {step.urn: step for step in preview.of_kind(*_POD_KEYS) if step.writes or step.op == "delete"}
    for _, step in sorted(steps.items()):
        old, new = (state.inputs.get(_POD_KEYS[step.kind], {}) for state in (step.old, step.new))
        if isinstance(old, dict) and isinstance(new, dict):  # else it is unplanned, and has warned of that
            for name in sorted(old.keys() | new, key=natural):
                before, after = (str(places[name]) if name in places else None for places in (old, new))
                if before != after:
                    yield Pod(step.component, name, before, after)


def _messages(preview: Preview, severity: str) -> tuple[str, ...]:
    """Any resource's errors and warnings, but only our own notes: what a program prints is a note too."""
    texts = (
        found.message.strip().removeprefix(f"{severity}: ")
        for found in preview.diagnostics
        if found.severity == severity and (severity != "info" or found.is_ours)
    )
    return tuple(dict.fromkeys(texts))
