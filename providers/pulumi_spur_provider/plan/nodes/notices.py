"""How pods learn that a loan ends: the annotation on their Node, the cordon of a notice, and an Event for each."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace

from ..model import terms
from ..model.claims import Claim, PoolClaim
from ..model.objects import Marks, NodeObject
from ..model.observation import Observation
from ..model.pods import Pod
from ..syntax import labels, times
from ..syntax.diagnostics import quote
from . import due_back
from .node_objects import Edit, without_notice


@dataclass(frozen=True)
class Event:
    """What one pod is told."""

    pod: Pod
    message: str
    matters_until: int  # the Unix time by which all that it announces is due. After that it is not renewed

    @property
    def name(self) -> str:
        """The Event's name. It is the same in each round, so Kubernetes refuses a second copy."""
        return "pulumi-spur." + hashlib.sha256(f"{self.pod.uid} {self.message}".encode()).hexdigest()[:24]


def edits(claim: PoolClaim, draining: Collection[str], observed: Observation) -> list[Edit]:
    """Return the edits that give the pool's Nodes their annotation, and set or lift the cordons of its notices.

    `draining` are the dropped nodes that a removal wants cordoned. It takes their notice's cordon over.
    """
    instants = _instants(claim, observed)
    found = []
    for name in sorted(claim.owned.union(claim.releasing)):
        node = observed.node(name)
        if node is None or observed.record.owners.get(name) != observed.token:
            continue
        if name in claim.notices:
            wanted = _cordoned(node)
        elif name in claim.releasing and (name in draining or observed.fleet.down(name)):
            wanted = _cordoned_for_removal(node, is_down=observed.fleet.down(name))
        else:
            wanted = without_notice(node)
        wanted = replace(wanted, due_back=times.in_utc(instants[name]) if name in instants else "")
        if wanted != node:
            found.append(Edit(observed.node_names.of(name), "edit", _why(node, wanted), wanted))
    return found


def _instants(claim: PoolClaim, observed: Observation) -> dict[str, int]:
    """Return the Unix time at which a term takes each node, where that is known."""
    of_all = dict.fromkeys(claim.owned, claim.due_back) if claim.due_back else {}
    named = due_back.due_times(claim, observed)
    return of_all | {name: when for name, when in named.items() if not _moves(name, claim)}


def _moves(name: str, claim: Claim) -> bool:
    return name in claim.releasing and claim.releasing[name].taker is not None


def _cordoned(node: NodeObject) -> NodeObject:
    """Return the Node cordoned for its notice. A cordon that it has already stays whoever's it is."""
    if node.cordoned:
        return node
    return replace(node, cordoned=True, marks=(node.marks or Marks()).model_copy(update={"notice": True}))


def _cordoned_for_removal(node: NodeObject, *, is_down: bool) -> NodeObject:
    """Return the Node with its notice's cordon as a removal's, which a drain may lift to make room for a pod."""
    if not (node.cordoned and node.marks and node.marks.notice):
        return without_notice(node)
    marks = node.marks.model_copy(update={"notice": False, "draining": True, "temporary": not is_down})
    return replace(node, marks=marks)


def _why(node: NodeObject, wanted: NodeObject) -> str:
    if wanted.cordoned != node.cordoned:
        return "cordon {}, which has notice" if wanted.cordoned else "lift the cordon of a notice from {}"
    return f"correct the annotation {labels.DUE_BACK if wanted.due_back != node.due_back else 'of a notice'} on {{}}"


def events(claim: PoolClaim, observed: Observation) -> list[Event]:
    """Return an Event for each pod on a node that has notice or is due, if the pool has `notice` or `grace`."""
    policy = claim.spec.removal
    if not policy.tells_pods:
        return []
    found = []
    for name, when in sorted(due_back.due_times(claim, observed).items()):
        if observed.record.owners.get(name) == observed.token and not _moves(name, claim):
            message = _message(observed.node_names.of(name), when, claim)
            pods = observed.workloads(policy).pods_on(observed.node_names.of(name))
            found += [
                Event(pod, message, when + (policy.grace or 0))
                for pod in pods
                if not (pod.terminating or pod.is_volume_helper)
            ]
    return found


def _message(node: str, when: int, claim: PoolClaim) -> str:
    """Return the text of an Event. It is the same before and after `when`, so that a pod gets only one."""
    spec = claim.spec
    why = "its loan ends" if terms.after_the_end(spec, when) else "its schedule lowers its size"
    local = "" if spec.timezone == "UTC" else f" ({times.in_words(when, spec.timezone)})"
    message = (
        f"Node {node} is due back from pool {quote(spec.name)} at {times.in_utc(when)}{local}, when {why}. "
        "This pod may be evicted from then on."
    )
    if spec.removal.grace is not None and not spec.removal.ignore_disruption_budgets:
        ends = times.in_utc(when + spec.removal.grace)
        message += f" From {ends} it is deleted, even if it has a disruption budget, do-not-disrupt or no controller, "
        message += "unless a volume or a batch job keeps the node."
    return message
