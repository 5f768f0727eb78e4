"""Whether a cluster may be taken down, in a destroy, an update or a rebuild.

The owner record, freshly read, must show that every member is this stack's to wipe.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..model.claims import ClusterClaim
from ..model.observation import Observation, Unreachable
from ..model.volumes import local_volumes
from ..nodes import naming
from ..ownership.intent import Asked, Intent, or_allow_wipe
from ..specs.specs import Removal
from ..syntax.diagnostics import hosts, hosts_are, quote, some
from ..syntax.hostlist import natural
from .authority import SUPERSEDED
from .case import Blocker
from .last_volumes import LastVolumes
from .volumes import open_to_batch


@dataclass(frozen=True)
class Teardown:
    """The facts that decide whether the running cluster may be taken down."""

    claim: ClusterClaim  # the one that describes the running cluster
    observed: Observation
    intent: Intent
    mismatch: str | None = None  # why it is not the cluster in the state
    why_over: str | None = None  # the run was cancelled
    is_rebuild: bool = False
    volumes: LastVolumes | Unreachable | None = None  # as left after closing. None in a preview, and before closing

    def is_allowed(self, names: frozenset[str]) -> bool:
        """Return whether SPUR_ALLOW_WIPE names all of these members."""
        return names <= self.observed.command().allowed_wipes

    @cached_property
    def last_volumes(self) -> LastVolumes | Unreachable | None:
        """What the rules on volumes go by, or None if those rules do not apply.

        They do not if SPUR_ALLOW_WIPE names every member. Nor do they if Kubernetes cannot be read at all, as
        `record_is_read` decides that case.
        """
        if self.observed.seen is None or self.is_allowed(self.observed.fleet.enrolled):
            return None
        return self.volumes or LastVolumes.of(self.observed, resets=self.is_rebuild or self.claim.spec.reset_on_delete)


Rule = Callable[[Teardown], Blocker | None]

_USE_DESTROY = "To take it down all the same, use `pulumi destroy`."


def blocker(case: Teardown, rules: Sequence[Rule] | None = None) -> Blocker | None:
    """Return the first thing that keeps the cluster up."""
    return next((found for rule in (RULES if rules is None else rules) if (found := rule(case))), None)


def run_is_live(case: Teardown) -> Blocker | None:
    """Stop a run that was cancelled, or whose engine is gone."""
    return Blocker("cancelled", "stop", case.why_over.rstrip(".")) if case.why_over else None


def run_is_latest(case: Teardown) -> Blocker | None:
    """Stop a run if a later update of the same stack has run."""
    return Blocker("superseded", "stop", SUPERSEDED.rstrip(".")) if case.observed.is_overtaken else None


def cluster_is_ours(case: Teardown) -> Blocker | None:
    """Refuse if the running cluster is not the one in this stack's state."""
    return Blocker("cluster-mismatch", "refuse", case.mismatch.rstrip(".")) if case.mismatch else None


def somebody_asked(case: Teardown) -> Blocker | None:
    """Refuse unless there is evidence that the program, a deletion or a person has asked for the teardown."""
    if isinstance(case.intent, Asked):
        return None
    return Blocker("wipe-not-asked-for", "refuse", f"is not taken down: {case.intent.cause}", case.intent.fix)


def record_is_read(case: Teardown) -> Blocker | None:
    """Refuse if the owner record could not be read, unless SPUR_ALLOW_WIPE names every member.

    A cluster that never had a record goes by its state instead. That, or SPUR_ALLOW_WIPE, must then list each member.
    """
    observed, members = case.observed, case.observed.fleet.enrolled
    if observed.seen or case.is_allowed(members):
        return None
    if case.claim.has_had_a_record:
        why = (observed.unreachable or "it has no kubeconfig").rstrip(".")
        fix = (
            "After an outage, run this again. If the kubeconfig is at fault, put one that works in its place, which a "
            "destroy sees only with `--run-program`"
        )
        cause = f"is not taken down, as the owner record cannot be read: {why}"
        return Blocker("kubernetes-unreachable", "refuse", cause, or_allow_wipe(fix, members))
    unlisted = members - case.claim.shown.keys()
    if case.is_allowed(unlisted):
        return None
    cause = f"is not taken down, as {hosts_are(unlisted)} in it and not in this stack's state"
    fix = or_allow_wipe("Another stack may have a pool there: remove that first", unlisted)
    return Blocker("stray-member", "refuse", cause, fix)


def holds_no_foreign_pool(case: Teardown) -> Blocker | None:
    """Refuse while another stack has a pool in the cluster. Nothing waives this."""
    observed = case.observed
    if not (pools := observed.record.foreign_pools(observed.token, observed.stack)):
        return None
    cause = f"cannot be taken down while it holds {some(f'{pool} ({hosts(pool.all_nodes)})' for pool in pools)}"
    return Blocker("foreign-pools", "refuse", cause, "Remove those first.")


def holds_no_retained_pool(case: Teardown) -> Blocker | None:
    """Refuse while a pool with `retain_on_delete` has members, unless SPUR_ALLOW_WIPE names them."""
    record, members = case.observed.record, case.observed.fleet.enrolled
    holders = [record.holders[token] for token, details in record.details.holders.items() if details.retained]
    kept = {}
    for holder in holders:
        if holder.kind == "pool" and (enrolled := holder.all_nodes & members):
            kept[holder.name] = enrolled
    names = frozenset[str]().union(*kept.values())
    if case.is_allowed(names):
        return None
    retained = some(f"pool {quote(name)} ({hosts(nodes)})" for name, nodes in kept.items())
    fix = or_allow_wipe("Declare that pool without retain_on_delete, and run one update first", names)
    return Blocker("retained-pool", "refuse", f"cannot be taken down while it holds the retained {retained}", fix)


def every_member_is_explained(case: Teardown) -> Blocker | None:
    """Refuse while the cluster has a member that no stack owns, unless SPUR_ALLOW_WIPE names it.

    A cluster over the whole fleet passes, as Spur makes every machine a member of that.
    """
    observed, claim, record = case.observed, case.claim, case.observed.record
    if observed.seen is None or observed.fleet.cluster.whole_fleet:
        return None
    explained = record.abandoned.union(record.owners, claim.members)
    if record.cluster != observed.token:  # its scope is enrolled before there is a place to record it
        explained = explained.union(claim.releasing)
    strays = observed.fleet.enrolled - explained
    if case.is_allowed(strays):
        return None
    cause = f"is not taken down, as {hosts_are(strays)} in it and owned by no stack"
    fix = or_allow_wipe("Add it to the cluster's selection, or give it back with `spur k8s remove-nodes`", strays)
    return Blocker("stray-member", "refuse", cause, fix)


def an_update_loses_no_volume(case: Teardown) -> Blocker | None:
    """Refuse an `up` that deletes a cluster whose members hold, or may hold, local volumes.

    A cluster may have gone from the program by mistake. A destroy or `allow_rebuild` is deliberate, and passes.
    """
    observed, members = case.observed, case.observed.fleet.enrolled
    if case.is_rebuild or observed.command().verb != "up":
        return None
    if observed.seen is None:
        if case.claim.spec.removal.allow_volume_loss or case.is_allowed(members):
            return None
        cause = "is not taken down by an update that cannot see whether its members hold local volumes"
        return Blocker("volumes-unknown", "refuse", cause, _USE_DESTROY)
    if unidentified := [name for name in naming.unjoined(observed) if naming.advise_if_unidentified(name, observed)]:
        cause = f"is not taken down by an update, as {hosts(unidentified)} may hold local volumes under another name"
        return Blocker("volumes-unknown", "refuse", cause, _USE_DESTROY)
    if held := _name_local_volumes(observed):
        cause = f"is not taken down by an update while it holds the data of {held}"
        return Blocker("local-volume", "refuse", cause, _USE_DESTROY)
    return None


def _name_local_volumes(observed: Observation) -> str:
    """Return in words the local volumes of all members, or "" if there are none."""
    members, workloads = observed.fleet.enrolled, observed.workloads(Removal())
    return some(
        f"{volume} on {name}"
        for name in sorted(members, key=natural)
        for volume in local_volumes(name, members, observed, workloads)
    )


def volumes_can_be_seen(case: Teardown) -> Blocker | None:
    """Refuse if the cluster's volumes, or the attachments that matter, could not be listed."""
    found, members = case.last_volumes, case.observed.fleet.enrolled
    if isinstance(found, Unreachable):
        why = f"its volumes are closed and detached: {found.why.rstrip('.')}"
    elif found and found.attached is None:
        why = "a volume is still attached: the kubeconfig may not list volumeattachments"
    else:
        return None
    cause = f"is not taken down, as there is no telling whether {why}"
    return Blocker("volumes-unknown", "refuse", cause, or_allow_wipe("Fix that, and run this again", members))


def volumes_are_detached(case: Teardown) -> Blocker | None:
    """Refuse while a volume is attached to a member that would be reset."""
    found = case.last_volumes
    if not (isinstance(found, LastVolumes) and found.attached):
        return None
    cause = f"is not taken down, as a wipe can harm a volume that is still attached: {some(map(str, found.attached))}"
    fix = "Run this again once its CSI driver has detached it" if found.detaching else "Stop the pods that use it"
    return Blocker("volume-attached", "refuse", cause, or_allow_wipe(fix, [each.member for each in found.attached]))


def volumes_are_closed(case: Teardown) -> Blocker | None:
    """Block while a member holds a volume that batch users could read afterwards."""
    found = case.last_volumes
    if not (isinstance(found, LastVolumes) and found.in_the_way):
        return None
    return open_to_batch(found.in_the_way, "is not taken down while it holds")


BEFORE_CLOSING: Sequence[Rule] = (
    run_is_live,
    run_is_latest,
    cluster_is_ours,
    somebody_asked,
    record_is_read,
    holds_no_foreign_pool,
    holds_no_retained_pool,
    every_member_is_explained,
    an_update_loses_no_volume,
)
"""Volumes are closed only in a cluster that passes these."""

ON_VOLUMES: Sequence[Rule] = (volumes_can_be_seen, volumes_are_detached, volumes_are_closed)
RULES: Sequence[Rule] = (*BEFORE_CLOSING, *ON_VOLUMES)
