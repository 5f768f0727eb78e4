"""Which of a preview's steps change a cluster or a pool, and the changes that they carry."""

from collections.abc import Iterator
from dataclasses import dataclass

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.model import changes
from pulumi_spur_provider.plan.model.changes import BATCH, CLUSTER, NodeChange
from pulumi_spur_provider.plan.model.claims import Claim, ClusterClaim, PoolClaim, Receipt

from .model import Action, Resource
from .preview import Preview, Step


@dataclass(frozen=True)
class Transition:
    resource: Resource
    claim: Claim | None = None  # the new one, or that which is deleted
    changes: tuple[NodeChange, ...] = ()
    previous: Claim | None = None  # for what it remembers of the machines that go


def transitions(preview: Preview) -> Iterator[Transition]:
    """Clusters come before their pools."""
    still_has_cluster = any(step.op != "delete" for step in preview.of_kind("ClusterClaim", "ClusterReference"))
    deleted = {step.urn for step in preview.steps if step.op == "delete"}
    taken_down = False
    for kind, claim_type in (("Cluster", ClusterClaim), ("Pool", PoolClaim)):
        for claim_step, membership in preview.children(kind):
            receipt = membership.document(Receipt, membership.old.outputs, keys.RECEIPT) if membership else None
            step = claim_step or membership
            assert step is not None
            claim: Claim | None = step.claim(claim_type, step.new.inputs if step.writes else step.old.outputs)
            if step.writes:
                found = _still_to_do(claim, membership, receipt) if claim else ()
                resource = Resource(kind.lower(), step.component, _action(step, claim))
                yield Transition(resource, claim, found, step.claim(claim_type, step.old.inputs))
            elif claim_step or kind == "Cluster":  # deleting either child takes a cluster down
                spared = (
                    step.old.retained or step.old.deleted_with in deleted or (kind == "Cluster" and still_has_cluster)
                )
                taken_down |= kind == "Cluster" and not spared  # which spares no pool, not even one that is retained
                action: Action = "forget" if spared and not taken_down else "delete" if claim else "unknown"
                found = _of_a_deletion(claim, receipt) if claim and action == "delete" else ()
                yield Transition(Resource(kind.lower(), step.component, action), claim, found)


def _action(step: Step, claim: Claim | None) -> Action:
    if claim is None:
        return "unknown"
    if isinstance(claim, ClusterClaim) and claim.rebuild and claim.effects.start:
        return "rebuild"
    return "retry" if step.kind.endswith("Membership") else "create" if step.op == "create" else "update"


def _still_to_do(claim: Claim, membership: Step | None, receipt: Receipt | None) -> tuple[NodeChange, ...]:
    """A plan goes on naming the nodes that it dropped. Only the receipt knows which of them are gone."""
    gone = receipt.has_released(claim) if receipt else frozenset()
    stale = membership is not None and keys.STALE in membership.new.inputs
    found = (each.model_copy(update={"nodes": each.nodes - gone}) for each in claim.effects.changes)
    return tuple(each for each in found if not (stale and each.action == "wipe"))


def _of_a_deletion(claim: Claim, receipt: Receipt | None) -> tuple[NodeChange, ...]:
    """No provider is asked about a deletion, so this goes by the state."""
    gone = receipt.has_released(claim) if receipt else frozenset()
    owned = claim.owned.union(name for name, member in claim.releasing.items() if name not in gone and not member.taker)
    wiped = changes.grouped((name, "wipe", "pool deleted", claim.holder_of(name), BATCH) for name in owned)
    labelled = claim.members.keys() - owned
    return wiped + changes.grouped((name, "relabel", "pool deleted", claim.in_words, CLUSTER) for name in labelled)
