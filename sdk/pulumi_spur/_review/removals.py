"""What a preview shows of a cluster's or pool's removal: the child whose old self wipes nodes as it is deleted.

A claim goes on naming the nodes that it dropped, so only its removal tells which of them an update wipes.
"""

from dataclasses import dataclass

from pulumi_spur_provider.plan.model.changes import NodeChange
from pulumi_spur_provider.plan.model.claims import Claim

from .preview import Preview, Step


@dataclass(frozen=True)
class Removal:
    """The steps of a preview that delete one cluster's or pool's removal. Deleting it is what wipes nodes."""

    deleted: tuple[Step, ...]  # the steps that delete it, or an old self of it

    @classmethod
    def beside(cls, step: Step, preview: Preview) -> "Removal":
        """Return the removal of the cluster or pool that this step's resource is a child of."""
        return cls(tuple(each for each in preview.of_kind("Removal") if each.family == step.family and each.deletes))

    def applied_to(self, claim: Claim, *, is_fresh: bool) -> list[NodeChange]:
        """Return the claim's changes, with only the wipes that this update really does.

        `is_fresh` says that this preview made the plan. Its wipes are done now if a removal is deleted, and are
        deferred if not. Any other plan was stored, and its wipes may be long done.
        """
        found = []
        for change in claim.effects.changes:
            if change.action != "wipe" or change.reason == "rebuilt":
                found.append(change)
            elif is_fresh and change.reason != "unfinished":
                later = frozenset() if self.deleted else change.nodes.intersection(claim.releasing)
                found.append(change.model_copy(update={"nodes": change.nodes - later}))
                found.append(change.model_copy(update={"nodes": later, "action": "defer"}))
            else:
                found.append(change.model_copy(update={"nodes": change.nodes & self._still_to_wipe(claim)}))
        return [change for change in found if change.nodes]

    def given_back(self, claim: Claim) -> frozenset[str]:
        """Return the nodes that an earlier update was to wipe, for a claim that is deleted with its removal.

        If an old removal still waits to be deleted, no node is known to be gone. Pulumi shows such a pending delete
        only with --show-replacement-steps.
        """
        if not self.deleted or any(each.op != "delete" for each in self.deleted):
            return frozenset()
        return frozenset(claim.releasing) - self._still_to_wipe(claim)

    def _still_to_wipe(self, claim: Claim) -> set[str]:
        """Return the dropped nodes that this update may wipe: those dropped after a deleted removal was made."""
        dropped = {(name, member.dropped_in) for name, member in claim.releasing.items()}
        return {name for each in self.deleted for name, _ in dropped - each.drops().items()}
