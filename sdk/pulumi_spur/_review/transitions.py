"""Which of a preview's steps change a cluster or a pool, and the changes that they carry."""

from collections.abc import Iterator
from dataclasses import dataclass

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.model import changes
from pulumi_spur_provider.plan.model.changes import BATCH, CLUSTER, NodeChange
from pulumi_spur_provider.plan.model.claims import Claim, ClusterClaim, PoolClaim, Receipt

from .model import Action, Resource
from .preview import Preview, Step
from .removals import Removal


@dataclass(frozen=True)
class Transition:
    resource: Resource
    claim: Claim | None = None  # the new one, or that which is deleted
    changes: tuple[NodeChange, ...] = ()
    previous: Claim | None = None  # for what it remembers of the machines that go
    presumed_gone: frozenset[str] = frozenset()  # of a deleted one: the nodes that an earlier update was to wipe


def transitions(preview: Preview) -> Iterator[Transition]:
    """Clusters come before their pools."""
    still_has_cluster = any(step.op != "delete" for step in preview.of_kind("ClusterClaim", "ClusterReference"))
    deleted = {step.urn for step in preview.steps if step.op == "delete"}
    taken_down = False
    for kind, claim_type in (("Cluster", ClusterClaim), ("Pool", PoolClaim)):
        for claim_step, membership in preview.children(kind):
            step = claim_step or membership
            assert step is not None
            claim: Claim | None = step.claim(claim_type, step.new.inputs if step.writes else step.old.outputs)
            removal = Removal.beside(step, preview)
            if step.writes:
                found = _still_to_do(claim, membership, removal, is_fresh=claim_step is not None) if claim else ()
                resource = Resource(kind.lower(), step.component, _action(step, claim))
                yield Transition(resource, claim, found, step.claim(claim_type, step.old.inputs))
            elif claim_step or kind == "Cluster":  # deleting either child takes a cluster down
                spared = (
                    step.old.retained or step.old.deleted_with in deleted or (kind == "Cluster" and still_has_cluster)
                )
                taken_down |= kind == "Cluster" and not spared  # which spares no pool, not even one that is retained
                action: Action = "forget" if spared and not taken_down else "delete" if claim else "unknown"
                resource = Resource(kind.lower(), step.component, action)
                if claim and action == "delete":
                    yield _deletion(resource, claim, membership, removal)
                else:
                    yield Transition(resource, claim)


def _action(step: Step, claim: Claim | None) -> Action:
    if claim is None:
        return "unknown"
    if isinstance(claim, ClusterClaim) and claim.rebuild and claim.effects.start:
        return "rebuild"
    return "retry" if step.kind.endswith("Membership") else "create" if step.op == "create" else "update"


def _still_to_do(claim: Claim, membership: Step | None, removal: Removal, *, is_fresh: bool) -> tuple[NodeChange, ...]:
    stale = membership is not None and keys.STALE in membership.new.inputs
    return tuple(each for each in removal.applied_to(claim, is_fresh=is_fresh) if not (stale and each.action == "wipe"))


def _deletion(resource: Resource, claim: Claim, membership: Step | None, removal: Removal) -> Transition:
    """Return what a deletion does. No provider is asked about one, so this goes by the state."""
    receipt = membership.document(Receipt, membership.old.outputs, keys.RECEIPT) if membership else None
    dropped = {name for name, member in claim.releasing.items() if not member.taker}
    dropped -= receipt.has_released(claim) if receipt else frozenset()  # up to release 0.2
    presumed_gone = removal.given_back(claim) & dropped
    owned = claim.owned | (dropped - presumed_gone)
    reason: changes.Reason = "cluster deleted" if isinstance(claim, ClusterClaim) else "pool deleted"
    wiped = changes.grouped(changes.Step(name, "wipe", reason, claim.holder_of(name), BATCH) for name in owned)
    labelled = claim.members.keys() - owned
    relabelled = changes.grouped(
        changes.Step(name, "relabel", "pool deleted", claim.in_words, CLUSTER) for name in labelled
    )
    return Transition(resource, claim, wiped + relabelled, presumed_gone=presumed_gone)
