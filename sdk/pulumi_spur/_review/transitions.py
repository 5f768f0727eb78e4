"""What a preview's steps do to each cluster and pool. This mirrors what the providers do when they are applied."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.model.claims import Claim, ClusterClaim, Effects, PoolClaim, Receipt
from pulumi_spur_provider.plan.syntax.diagnostics import quote
from pulumi_spur_provider.plan.syntax.hostlist import HostlistError, fold

from .model import Action, Effect, Resource
from .preview import Preview, Step

_CLAIMS: dict[str, type[Claim]] = {"Cluster": ClusterClaim, "Pool": PoolClaim}


@dataclass(frozen=True)
class Transition:
    resource: Resource
    old: Claim | None = None
    new: Claim | None = None
    effects: Effects = field(default_factory=Effects)
    leaves: dict[str, Effect] = field(default_factory=dict)  # the nodes that go out of the cluster, and how


@dataclass(frozen=True)
class _Children:
    """The steps of one cluster or pool."""

    kind: str
    claim: Step | None
    membership: Step | None

    def plan(self, step: Step, properties: dict[str, object]) -> Claim | None:
        claim = step.document(_CLAIMS[self.kind], properties, keys.PLAN)
        try:
            fold(claim.members | claim.releasing if claim else ())
        except HostlistError as error:
            raise SpurError(f"the preview's plan of {quote(step.component)} is damaged: {error}") from None
        return claim

    def resource(self, step: Step, action: Action) -> Resource:
        return Resource(self.kind.lower(), step.component, action)

    def unreleased(self, claim: Claim) -> set[str]:
        """A claim goes on naming the nodes that it dropped. Only the membership knows which of them are gone."""
        step = self.membership
        receipt = step.document(Receipt, step.old.outputs, keys.RECEIPT) if step else None
        gone = receipt.released if receipt else {}
        return {name for name, member in claim.releasing.items() if (name, member.dropped_in) not in gone.items()}


def transitions(preview: Preview) -> list[Transition]:
    """Clusters come before their pools."""
    components = [children for kind in _CLAIMS for children in _components(preview, kind)]
    written = [transition for children in components if (transition := _written(children))]
    return written + list(_deleted(preview, components, written))


def _components(preview: Preview, kind: str) -> list[_Children]:
    claims, memberships = (
        {
            (step.urn.rpartition("$")[0], step.component): step
            # Of the three steps that a replacement may be shown as, the one called `replace` has both states.
            for step in sorted(preview.of_kind(kind + part), key=lambda step: step.op == "replace")
            if step.writes or step.deletes
        }
        for part in ("Claim", "Membership")
    )
    return [_Children(kind, claims.get(key), memberships.get(key)) for key in sorted(claims.keys() | memberships)]


def _written(children: _Children) -> Transition | None:
    step = children.claim or children.membership
    if step is None or not step.writes:
        return None
    old, new = children.plan(step, step.old.inputs), children.plan(step, step.new.inputs)
    if new is None:
        return Transition(children.resource(step, "unknown"), old)
    retry = children.claim is None
    effects = Effects() if retry and old and old.revision == new.revision else new.effects
    leaves: dict[str, Effect] = {
        name: "wipe-later" if new.releasing[name].state == "leaving" else "wipe" for name in children.unreleased(new)
    }
    leaves |= dict.fromkeys(effects.wipe, "wipe")
    action: Action = "retry" if retry else "update" if old else "create"
    if isinstance(new, ClusterClaim) and new.rebuild and effects.start:
        action = "rebuild"
    return Transition(children.resource(step, action), old, new, effects, leaves)


def _deleted(preview: Preview, components: list[_Children], written: list[Transition]) -> Iterator[Transition]:
    held = any(step.writes or step.op == "same" for step in preview.of_kind("ClusterClaim", "ClusterReference"))
    deleted = {step.urn for step in preview.steps if step.op == "delete"}
    taken = {name for transition in written if transition.new for name in transition.new.takes}
    teardown: Effect | None = None
    for children in components:
        step = children.claim
        if step is None and children.kind == "Cluster" and children.membership and children.membership.op == "delete":
            step = children.membership  # deleting either child takes a cluster down
        if step is None or not step.deletes:
            continue
        old = children.plan(step, step.old.outputs)
        skipped = step.old.retained or step.old.deleted_with in deleted or (children.kind == "Cluster" and held)
        if old is None:
            yield Transition(children.resource(step, "forget" if skipped and not teardown else "unknown"))
            continue
        names = old.owned | children.unreleased(old)
        if isinstance(old, ClusterClaim) and not skipped:
            teardown = "wipe" if old.spec.reset_on_delete else "stop"
        leaves: dict[str, Effect] = {} if skipped else dict.fromkeys(names - taken, "wipe")
        if teardown:  # which spares no pool, not even one that is retained
            leaves = dict.fromkeys(names, teardown) | (leaves if children.kind == "Pool" else {})
        if leaves or (not skipped and not taken & old.members.keys()):
            yield Transition(children.resource(step, "delete"), old, leaves=leaves)
        elif step.op == "delete":
            yield Transition(children.resource(step, "forget"), old)
