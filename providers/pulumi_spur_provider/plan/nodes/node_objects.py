"""What Kubernetes' Node objects should carry, and which of them may be deleted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ..model.claims import Claim, Member, PoolClaim
from ..model.objects import Kubelet, Marks, NodeObject
from ..model.observation import Observation
from ..syntax import labels
from ..syntax.diagnostics import Report, hosts, some
from ..syntax.labels import Taint
from . import naming, readiness

LEASE_SECONDS = 90
FRESH_LEASE_SECONDS = 40  # its duration. A kubelet renews it every 10
HEARTBEAT_SECONDS = 360  # with leases in use, a kubelet reports its status only every five minutes
_ALWAYS_OURS = (labels.POOL, labels.NODE_TYPE, labels.CLAIM)

Lease = float | Literal["absent", "forbidden", "unrenewed", "unreadable"]  # its age in seconds, or why it has none


@dataclass(frozen=True)
class Edit:
    name: str
    action: Literal["create", "edit", "replace", "delete"]
    why: str  # completes "will ...", with {} for the Node
    becomes: NodeObject | None = None


def kubelet(lease: Lease, heartbeat_age: float | None, *, made_and_unused: bool) -> Kubelet:
    """Whether a kubelet stands behind a Node. Not knowing counts as live, as that never allows a delete."""
    if lease == "unreadable":
        return "live"
    if lease == "unrenewed":
        return "dead"
    if not isinstance(lease, str):
        return "live" if lease < LEASE_SECONDS else "dead"
    if made_and_unused:
        return "never"
    return "dead" if heartbeat_age is not None and heartbeat_age >= HEARTBEAT_SECONDS else "live"


def is_reporting(lease: Lease, heartbeat_age: float | None) -> bool | None:
    """Whether a kubelet is known to be there now. Only without the right to read Leases does a heartbeat do."""
    if lease == "unreadable":
        return None
    if lease == "forbidden":
        return heartbeat_age is not None and heartbeat_age < HEARTBEAT_SECONDS
    return not isinstance(lease, str) and lease < FRESH_LEASE_SECONDS


def changes(claim: Claim, observed: Observation) -> list[Edit]:
    """What to do to the Nodes of this claim's members, and to those that it has stopped labelling."""
    if observed.seen is None:
        return []
    found = _pool_changes(claim, observed) if isinstance(claim, PoolClaim) else _scope_changes(claim, observed)
    return sorted(found, key=lambda change: change.name)


def orphans(observed: Observation) -> list[Edit]:
    """Nodes of ours that are no member's and have no kubelet."""
    if observed.seen is None:
        return []
    record = observed.record
    # A Node that was made under Spur's name, for a machine whose host name has turned out to be another.
    ghosts = {name.lower() for name, token in record.owners.items() if observed.is_of_this_stack(token)}
    # While a member seems never to have joined, a dead Node that nobody explains may be its own.
    in_doubt = naming.unexplained(observed) if naming.unjoined(observed) else []
    found = []
    for name, node in sorted(observed.seen.nodes.items()):
        if name in observed.nodes_in_use or name in in_doubt or node.terminating:
            continue
        token = node.labels.get(labels.CLAIM, "")
        marked = labels.POOL in node.labels or node.resetting or (node.marks is not None and node.marks.made)
        if name in ghosts and not node.joined:
            found.append(Edit(name, "delete", "delete the Node {}, which no kubelet ever took"))
        elif marked and (token not in record.holders or observed.is_of_this_stack(token)) and node.kubelet != "live":
            found.append(Edit(name, "delete", "delete the orphaned Node {}, which has no kubelet"))
    return found


def warn_of_held_nodes(observed: Observation, report: Report) -> None:
    """Name the finalizers that keep the Nodes of machines which have gone back to batch."""
    nodes = observed.seen.nodes if observed.seen else {}
    held = {
        name: node
        for name, node in nodes.items()
        if node.terminating and node.marks and name not in observed.nodes_in_use
    }
    if held:
        finalizers = some(sorted({finalizer for node in held.values() for finalizer in node.finalizers}), 3)
        summary = f"the Node {hosts(held)} was deleted, and the finalizer {finalizers} keeps it."
        fix = "No pool can take that machine until its controller, or you, take the finalizer off."
        report.warn(summary, fix, code="held-by-finalizer", nodes=held)


def cordons(claim: Claim, observed: Observation) -> list[Edit]:
    """A dropped node that is down must take no pod, and no volume, between its boot and its removal."""
    found = []
    for name, member in claim.releasing.items():
        node = observed.node(name)
        if (
            node
            and not node.cordoned
            and observed.fleet.down(name)
            and not member.taker
            and observed.record.owners.get(name) == observed.token
        ):
            marks = (node.marks or Marks()).model_copy(update={"draining": True})
            found.append(
                Edit(observed.node_names.of(name), "edit", "cordon {}", replace(node, cordoned=True, marks=marks))
            )
    return found


def as_member(node: NodeObject, claim: Claim, name: str, token: str) -> NodeObject:
    """The Node with the labels and taints of this claim, in place of those of any pool that it comes from."""
    member = claim.members[name]
    if isinstance(claim, PoolClaim):
        waiting = (Taint(labels.WAITING, "NoSchedule"),) if member.state == "joining" else ()
        return _marked(node, pool_labels(claim, member) | {labels.CLAIM: token}, claim.spec.taints + waiting)
    if name in claim.takes:
        node = in_no_pool(node)
    return replace(node, labels=node.labels | zone_label(member))


def in_no_pool(node: NodeObject) -> NodeObject:
    return _marked(node, {}, ())


def pool_labels(claim: PoolClaim, member: Member) -> dict[str, str]:
    """All but the claim's token, which is not known in a first preview."""
    typed = {labels.NODE_TYPE: claim.spec.type_name} if member.matches else {}
    copied = {key: value for key, value in member.labels_among(claim.spec.copied_labels) if labels.is_value(value)}
    return claim.spec.labels | copied | {labels.POOL: claim.spec.name} | typed | zone_label(member)


def zone_label(member: Member) -> dict[str, str]:
    return {labels.ZONE: member.zone} if member.zone and labels.is_value(member.zone) else {}


def foreign_labels(node: NodeObject) -> dict[str, str]:
    ours = _ALWAYS_OURS + (node.marks.labels if node.marks else ())
    return {key: value for key, value in node.labels.items() if key not in ours}


def foreign_taints(node: NodeObject) -> list[Taint]:
    ours = node.marks.taints if node.marks else ()
    return [taint for taint in node.taints if taint.slot not in ours and taint.key != labels.WAITING]


def is_waiting(node: NodeObject | None) -> bool:
    return node is not None and any(taint.key == labels.WAITING for taint in node.taints)


def _scope_changes(claim: Claim, observed: Observation) -> Iterator[Edit]:
    assert observed.seen is not None
    for spur_name, member in claim.members.items():
        name, zone = observed.node_names.of(spur_name), zone_label(member)
        if member.role == "controller" or not labels.is_dns_name(name):
            continue
        if node := observed.seen.nodes.get(name):
            yield from _edit(
                name, node, _uncordoned(as_member(node, claim, spur_name, observed.token), spur_name, observed)
            )
        elif zone and observed.fleet.cluster.active(spur_name) and not naming.unexplained(observed):
            # A kubelet does not register again when its Node is deleted, but it takes a new one over.
            yield Edit(name, "create", "create the missing Node {}", NodeObject(zone, marks=Marks(made=True)))


def _pool_changes(claim: PoolClaim, observed: Observation) -> Iterator[Edit]:
    assert observed.seen is not None
    for spur_name in claim.members:
        name = observed.node_names.of(spur_name)
        node = observed.seen.nodes.get(name)
        made = as_member(NodeObject(marks=Marks(made=True)), claim, spur_name, observed.token)
        if node is None:
            yield Edit(name, "create", "create the missing Node {}", made)
        elif _is_phantom(node, observed) and spur_name not in observed.fleet.enrolled and not node.finalizers:
            yield Edit(name, "replace", "replace the Node {}, which is left from an earlier pool", made)
        else:
            yield from _edit(
                name, node, _uncordoned(as_member(node, claim, spur_name, observed.token), spur_name, observed)
            )
    # A Node that has left the cluster keeps its labels, by which a later sweep knows it.
    for spur_name in observed.fleet.enrolled - claim.members.keys() - claim.releasing.keys():
        node = observed.node(spur_name)
        if node and node.labels.get(labels.CLAIM) == observed.token:
            yield from _edit(observed.node_names.of(spur_name), node, replace(in_no_pool(node), marks=None))


def _is_phantom(node: NodeObject, observed: Observation) -> bool:
    return labels.POOL in node.labels and node.labels.get(labels.CLAIM) != observed.token and node.kubelet != "live"


def _marked(node: NodeObject, wanted: dict[str, str], taints: tuple[Taint, ...]) -> NodeObject:
    """The Node with our labels and taints in place of our earlier ones. The zone is a fact, and is never taken off."""
    marks = node.marks or Marks()
    slots = {taint.slot for taint in taints}
    theirs = foreign_labels(node)
    their_taints = [taint for taint in foreign_taints(node) if taint.slot not in slots]
    ours = {"labels": tuple(sorted(wanted.keys() - {labels.ZONE, *_ALWAYS_OURS})), "taints": tuple(sorted(slots))}
    return replace(
        node,
        labels=theirs | wanted,
        taints=tuple(sorted([*their_taints, *taints])),
        marks=marks.model_copy(update=ours),
    )


def _uncordoned(node: NodeObject, name: str, observed: Observation) -> NodeObject:
    """The Node of a member that stays after all, without what our removal left on it."""
    works = observed.fleet.cluster.active(name) and readiness.condition(node) == "Ready"
    if node.marks is None or (node.resetting and not works):
        return node
    marks = node.marks.model_copy(update={"draining": False, "temporary": False, "resetting": False})
    return replace(node, cordoned=node.cordoned and not node.marks.draining, marks=marks)


def _edit(name: str, node: NodeObject, wanted: NodeObject) -> Iterator[Edit]:
    differing = [f"label {key}" for key in sorted({key for key, _ in node.labels.items() ^ wanted.labels.items()})]
    differing += [f"taint {slot}" for slot in sorted({taint.slot for taint in {*node.taints} ^ {*wanted.taints}})]
    if node.cordoned != wanted.cordoned:
        differing.append("the cordon from an unfinished removal")
    if differing or node.marks != wanted.marks:
        yield Edit(name, "edit", f"correct {', '.join(differing) or 'our annotation'} on {{}}", wanted)
