"""Which of a preview's steps change a cluster or a pool, and the changes that they carry."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.model import changes
from pulumi_spur_provider.plan.model.changes import BATCH, CLUSTER, NodeChange
from pulumi_spur_provider.plan.model.claims import Claim, ClusterClaim, PoolClaim, Receipt

from .model import Action, Resource
from .preview import Preview, Step
from .removals import Removal

_CLAIM_TYPES: dict[str, type[Claim]] = {"cluster": ClusterClaim, "pool": PoolClaim}


@dataclass(frozen=True)
class Transition:
    """What a preview does to one cluster or pool."""

    resource: Resource
    claim: Claim | None = None  # the new claim, or the old one if the resource is deleted
    changes: tuple[NodeChange, ...] = ()
    previous: Claim | None = None  # the old claim, which describes the machines that leave
    presumed_gone: frozenset[str] = frozenset()  # in a deletion, the nodes that an earlier update was to wipe

    @property
    def is_deleted(self) -> bool:
        return self.resource.action == "delete"

    @property
    def stays_in_stack(self) -> bool:
        return self.resource.action not in ("delete", "forget")


def transitions(preview: Preview) -> Iterator[Transition]:
    """Yield a transition for each cluster and pool that the preview changes, the clusters first."""
    still_has_cluster = any(step.op != "delete" for step in preview.of_kind("ClusterClaim", "ClusterReference"))

    is_taken_down = False
    for step, membership in _leading_steps(preview, "Cluster"):
        if step.writes:
            yield _update("cluster", step, membership, preview)
        else:
            # Deleting either child takes a cluster down.
            is_taken_down |= not (_is_only_forgotten(step, preview) or still_has_cluster)
            yield _deletion("cluster", step, membership, preview, wipes=is_taken_down)
    for step, membership in _leading_steps(preview, "Pool"):
        if step.writes:
            yield _update("pool", step, membership, preview)
        elif step is not membership:
            # Taking the cluster down wipes the nodes of every pool, even of a retained one.
            wipes = is_taken_down or not _is_only_forgotten(step, preview)
            yield _deletion("pool", step, membership, preview, wipes=wipes)


def _leading_steps(preview: Preview, kind: str) -> Iterator[tuple[Step, Step | None]]:
    """Yield, for each changed `Cluster` or `Pool`, the step that has its plan, and its membership's step.

    The first is its claim's step. If only the membership changes, it is that one.
    """
    for claim_step, membership in preview.children(kind):
        if step := claim_step or membership:
            yield step, membership


def _is_only_forgotten(step: Step, preview: Preview) -> bool:
    """Return whether Pulumi drops this deleted resource from the state without calling its provider."""
    along_with = step.old.deleted_with
    return step.old.retained or any(each.op == "delete" and each.urn == along_with for each in preview.steps)


def planned_claims(found: Iterable[Transition]) -> list[Claim]:
    """Return the new claims of the resources that stay in the stack."""
    return [each.claim for each in found if each.claim and each.stays_in_stack]


def deleted_claims(found: Iterable[Transition]) -> list[Claim]:
    """Return the old claims of the resources whose deletion gives their nodes back."""
    return [each.claim for each in found if each.claim and each.is_deleted]


def _action(step: Step, claim: Claim | None) -> Action:
    if claim is None:
        return "unknown"
    if isinstance(claim, ClusterClaim) and claim.rebuild and claim.effects.start:
        return "rebuild"
    if step.kind.endswith("Membership"):  # the claim has not changed, so its last update did not finish
        return "retry"
    return "create" if step.op == "create" else "update"


def _update(kind: str, step: Step, membership: Step | None, preview: Preview) -> Transition:
    """Return what a creation or an update does. `step` is the claim's, or the membership's if only that changes."""
    claim = step.claim(_CLAIM_TYPES[kind], step.new.inputs)
    steps = Removal.beside(step, preview).applied_to(claim, is_fresh=step is not membership) if claim else []
    if membership is not None and keys.STALE in membership.new.inputs:  # a claim that is out of date wipes nothing
        steps = [each for each in steps if each.action != "wipe"]
    resource = Resource(kind, step.component, _action(step, claim))
    return Transition(resource, claim, tuple(steps), step.claim(_CLAIM_TYPES[kind], step.old.inputs))


def _deletion(kind: str, step: Step, membership: Step | None, preview: Preview, *, wipes: bool) -> Transition:
    """Return what a deletion does. Unless it `wipes`, the resource only leaves the stack."""
    claim = step.claim(_CLAIM_TYPES[kind], step.old.outputs)
    if not wipes:
        return Transition(Resource(kind, step.component, "forget"), claim)
    if claim is None:
        return Transition(Resource(kind, step.component, "unknown"))
    return _giving_back(Resource(kind, step.component, "delete"), claim, membership, Removal.beside(step, preview))


def _giving_back(resource: Resource, claim: Claim, membership: Step | None, removal: Removal) -> Transition:
    """Return the wipes and relabels of a deleted claim. Pulumi asks no provider, so this goes by the state."""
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
