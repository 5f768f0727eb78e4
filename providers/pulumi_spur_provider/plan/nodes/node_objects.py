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
    """One change to a Node object. `name` is the Node's."""

    name: str
    action: Literal["create", "edit", "replace", "delete"]
    why: str  # completes "will ...", with {} for the Node
    becomes: NodeObject | None = None


def kubelet(lease: Lease, heartbeat_age: float | None, *, made_and_unused: bool) -> Kubelet:
    """Return whether a Node's kubelet is live, is dead, or never came. It goes by the Lease, else by the heartbeat.

    Not knowing counts as live, as that never allows a delete. `made_and_unused` is for a Node that we made and that no
    kubelet has reported on.
    """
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
    """Return whether a kubelet is known to be working now, or None if Leases could not be read.

    That takes a fresh Lease. Only without the right to list Leases is a heartbeat enough.
    """
    if lease == "unreadable":
        return None
    if lease == "forbidden":
        return heartbeat_age is not None and heartbeat_age < HEARTBEAT_SECONDS
    return not isinstance(lease, str) and lease < FRESH_LEASE_SECONDS


def changes(claim: Claim, observed: Observation) -> list[Edit]:
    """Return the edits that the Nodes of this claim's members need, and those that it no longer labels."""
    if observed.seen is None:
        return []
    found = _pool_changes(claim, observed) if isinstance(claim, PoolClaim) else _scope_changes(claim, observed)
    return sorted(found, key=lambda change: change.name)


def orphans(observed: Observation) -> list[Edit]:
    """Return the edits that delete our Nodes which belong to no member and have no kubelet."""
    if observed.seen is None:
        return []
    # We make a Node under Spur's name. The machine's host name may then turn out to be another.
    spurs_names = {name.lower() for name, token in observed.record.owners.items() if observed.is_of_this_stack(token)}
    # While a member seems never to have joined, a dead Node that nobody explains may be its own.
    maybe_members = naming.unexplained(observed) if naming.unjoined(observed) else []
    found = []
    for name, node in sorted(observed.seen.nodes.items()):
        if name in observed.nodes_in_use or name in maybe_members or node.terminating:
            continue
        if name in spurs_names and not node.joined:
            found.append(Edit(name, "delete", "delete the Node {}, which no kubelet ever took"))
        elif _is_ours_to_delete(node, observed):
            found.append(Edit(name, "delete", "delete the orphaned Node {}, which has no kubelet"))
    return found


def _is_ours_to_delete(node: NodeObject, observed: Observation) -> bool:
    """Return whether this Node has no live kubelet, was labelled, made or reset by us, and is no other stack's."""
    was_made_by_us = node.marks is not None and node.marks.made
    has_our_mark = labels.POOL in node.labels or node.resetting or was_made_by_us
    token = node.labels.get(labels.CLAIM, "")
    is_another_stacks = token in observed.record.holders and not observed.is_of_this_stack(token)
    return has_our_mark and not is_another_stacks and node.kubelet != "live"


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
    """Return the edits that cordon the claim's dropped nodes which are down.

    Such a node must take no pod, and no volume, between its next boot and its removal.
    """
    found = []
    for name, member in claim.releasing.items():
        node = observed.node(name)
        if node is None or node.cordoned or not observed.fleet.down(name):
            continue
        is_ours_to_wipe = not member.taker and observed.record.owners.get(name) == observed.token
        if is_ours_to_wipe:
            marks = (node.marks or Marks()).model_copy(update={"draining": True})
            cordoned = replace(node, cordoned=True, marks=marks)
            found.append(Edit(observed.node_names.of(name), "edit", "cordon {}", cordoned))
    return found


def as_member(node: NodeObject, claim: Claim, name: str, token: str) -> NodeObject:
    """Return the Node with this claim's labels and taints, in place of those of any pool that it comes from."""
    member = claim.members[name]
    if isinstance(claim, PoolClaim):
        waiting = (Taint(labels.WAITING, "NoSchedule"),) if member.state == "joining" else ()
        return _with_our_marks(node, pool_labels(claim, member) | {labels.CLAIM: token}, claim.spec.taints + waiting)
    if name in claim.takes:
        node = in_no_pool(node)
    return replace(node, labels=node.labels | zone_label(member))


def in_no_pool(node: NodeObject) -> NodeObject:
    """Return the Node without any label, taint, annotation or notice that a pool gave it."""
    return _with_our_marks(without_notice(node), {}, ())


def without_notice(node: NodeObject) -> NodeObject:
    """Return the Node without the annotation that says when it is due back, and without the cordon of a notice."""
    if node.marks and node.marks.notice:
        node = replace(node, cordoned=False, marks=node.marks.model_copy(update={"notice": False}))
    return replace(node, due_back="") if node.due_back else node


def pool_labels(claim: PoolClaim, member: Member) -> dict[str, str]:
    """Return the labels that a pool gives this member, but for its token, which a first preview does not know."""
    typed = {labels.NODE_TYPE: claim.spec.type_name} if member.matches else {}
    copied = {key: value for key, value in member.labels_among(claim.spec.copied_labels) if labels.is_value(value)}
    return claim.spec.labels | copied | {labels.POOL: claim.spec.name} | typed | zone_label(member)


def zone_label(member: Member) -> dict[str, str]:
    """Return the member's zone as a label, or no label if it has no zone that is a valid value."""
    return {labels.ZONE: member.zone} if member.zone and labels.is_value(member.zone) else {}


def foreign_labels(node: NodeObject) -> dict[str, str]:
    """Return the Node's labels that others have set."""
    ours = _ALWAYS_OURS + (node.marks.labels if node.marks else ())
    return {key: value for key, value in node.labels.items() if key not in ours}


def foreign_taints(node: NodeObject) -> list[Taint]:
    """Return the Node's taints that others have set."""
    ours = node.marks.taints if node.marks else ()
    return [taint for taint in node.taints if taint.slot not in ours and taint.key != labels.WAITING]


def is_waiting(node: NodeObject | None) -> bool:
    """Return whether the Node has the taint of a member that waits for its batch jobs to end."""
    return node is not None and any(taint.key == labels.WAITING for taint in node.taints)


def _scope_changes(claim: Claim, observed: Observation) -> Iterator[Edit]:
    """Yield the edits that the Nodes of a cluster's own workers need."""
    assert observed.seen is not None
    for spur_name, member in claim.members.items():
        name, zone = observed.node_names.of(spur_name), zone_label(member)
        if member.role == "controller" or not labels.is_dns_name(name):
            continue
        if node := observed.seen.nodes.get(name):
            wanted = as_member(node, claim, spur_name, observed.token)
            yield from _edit_if_different(name, node, _without_removal_marks(wanted, spur_name, observed))
        elif zone and observed.fleet.cluster.active(spur_name) and not naming.unexplained(observed):
            # A kubelet does not register again when its Node is deleted, but it takes a new one over.
            yield Edit(name, "create", "create the missing Node {}", NodeObject(zone, marks=Marks(made=True)))


def _pool_changes(claim: PoolClaim, observed: Observation) -> Iterator[Edit]:
    """Yield the edits that give a pool's Nodes its labels and taints, and take them off workers that it has let go."""
    assert observed.seen is not None
    for spur_name in claim.members:
        name = observed.node_names.of(spur_name)
        node = observed.seen.nodes.get(name)
        if node is None:
            yield Edit(name, "create", "create the missing Node {}", _made_for(claim, spur_name, observed))
        elif _must_be_replaced(node, spur_name, observed):
            made = _made_for(claim, spur_name, observed)
            yield Edit(name, "replace", "replace the Node {}, which is left from an earlier pool", made)
        else:
            wanted = as_member(node, claim, spur_name, observed.token)
            yield from _edit_if_different(name, node, _without_removal_marks(wanted, spur_name, observed))
    # A Node that has left the cluster keeps its labels, by which a later sweep knows it.
    for spur_name in observed.fleet.enrolled - claim.members.keys() - claim.releasing.keys():
        node = observed.node(spur_name)
        if node and node.labels.get(labels.CLAIM) == observed.token:
            yield from _edit_if_different(
                observed.node_names.of(spur_name), node, replace(in_no_pool(node), marks=None)
            )


def _made_for(claim: PoolClaim, name: str, observed: Observation) -> NodeObject:
    """Return the Node that a pool makes for a member, before any kubelet."""
    return as_member(NodeObject(marks=Marks(made=True)), claim, name, observed.token)


def _must_be_replaced(node: NodeObject, name: str, observed: Observation) -> bool:
    """Return whether this is a dead Node that an earlier pool left, of a machine that is not in the cluster yet.

    One with a finalizer is edited instead, as it could not be deleted at once.
    """
    is_of_another_pool = labels.POOL in node.labels and node.labels.get(labels.CLAIM) != observed.token
    is_unused = node.kubelet != "live" and name not in observed.fleet.enrolled
    return is_of_another_pool and is_unused and not node.finalizers


def _with_our_marks(node: NodeObject, wanted: dict[str, str], taints: tuple[Taint, ...]) -> NodeObject:
    """Return the Node with these labels and taints in place of our earlier ones. The zone is never taken off."""
    marks = node.marks or Marks()
    slots = {taint.slot for taint in taints}
    their_taints = [taint for taint in foreign_taints(node) if taint.slot not in slots]
    all_labels, all_taints = foreign_labels(node) | wanted, tuple(sorted([*their_taints, *taints]))
    our_keys, our_slots = tuple(sorted(wanted.keys() - {labels.ZONE, *_ALWAYS_OURS})), tuple(sorted(slots))
    has_the_marks = node.marks is not None and (marks.labels, marks.taints) == (our_keys, our_slots)
    if has_the_marks and (node.labels, node.taints) == (all_labels, all_taints):
        return node  # as nearly every Node is in every plan, and copies are slow
    marks = marks.model_copy(update={"labels": our_keys, "taints": our_slots})
    return replace(node, labels=all_labels, taints=all_taints, marks=marks)


def _without_removal_marks(node: NodeObject, name: str, observed: Observation) -> NodeObject:
    """Return the Node of a member that stays after all, without the cordon and marks of our unfinished removal.

    A node whose reset had begun keeps them until it works again.
    """
    of_a_removal = ("draining", "temporary", "came_back", "resetting")
    if node.marks is None or not any(getattr(node.marks, mark) for mark in of_a_removal):
        return node
    works = observed.fleet.cluster.active(name) and readiness.condition(node) == "Ready"
    if node.resetting and not works:
        return node
    marks = node.marks.model_copy(update=dict.fromkeys(of_a_removal, False))
    return replace(node, cordoned=node.is_cordoned_by_others, marks=marks)


def _edit_if_different(name: str, node: NodeObject, wanted: NodeObject) -> Iterator[Edit]:
    """Yield an edit that names what differs, if the Node is not as wanted."""
    if wanted is node:
        return
    differing = [f"label {key}" for key in sorted({key for key, _ in node.labels.items() ^ wanted.labels.items()})]
    differing += [f"taint {slot}" for slot in sorted({taint.slot for taint in {*node.taints} ^ {*wanted.taints}})]
    if node.cordoned != wanted.cordoned:
        differing.append("the cordon from an unfinished removal")
    if differing or (node.marks, node.due_back) != (wanted.marks, wanted.due_back):
        yield Edit(name, "edit", f"correct {', '.join(differing) or 'our annotation'} on {{}}", wanted)
