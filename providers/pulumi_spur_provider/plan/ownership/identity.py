"""Whether the running cluster is the one in our state. Spur gives a cluster no id, so each test here is indirect."""

from ..model.claims import Claim, ClusterClaim, Receipt
from ..model.observation import Observation
from ..syntax.diagnostics import hosts


def cluster_mismatch(claim: Claim, receipt: Receipt | None, observed: Observation) -> str | None:
    """Return why the running cluster is not this claim's, and what to do about it. Return None if it is."""
    if receipt and not receipt.covers(claim):
        receipt = None  # it is of an earlier cluster
    why = _other_kubernetes(receipt, observed) if receipt else None
    if isinstance(claim, ClusterClaim):
        why = why or _other_owner(claim, observed)
        if receipt is None:
            why = why or _other_scope(claim, observed)
    return why and _with_advice(why, claim)


def mismatch_with_claim(claim: ClusterClaim, observed: Observation) -> str | None:
    """Return a mismatch of the control planes or of the recorded owner. A claim can check these by itself."""
    why = _other_owner(claim, observed)
    return why and _with_advice(why, claim)


def _with_advice(why: str, claim: Claim) -> str:
    """Return the mismatch, followed by how to take the running cluster over or to forget it."""
    forget = "forget this resource with `pulumi state delete --target-dependents`"
    if claim.spec.adopt:  # adopt=True has already been used, on the earlier cluster
        return f"{why} To take this one over, first {forget}."
    return f"{why} Set adopt=True to take it over, or {forget}."


def _other_kubernetes(receipt: Receipt, observed: Observation) -> str | None:
    """Return a mismatch if the UID of kube-system is not the one in the receipt."""
    if observed.seen is None or receipt.identity in (None, observed.seen.identity):
        return None
    return (
        f"the running cluster is not the one in this stack's state: its kube-system has the UID "
        f"{observed.seen.identity}, and ours had {receipt.identity}. Check where the kubeconfig points."
    )


def _other_owner(claim: ClusterClaim, observed: Observation) -> str | None:
    """Return a mismatch if the cluster has other control planes, or the owner record gives it to another claim."""
    status, record = observed.fleet.cluster, observed.record
    if set(status.control_plane) != set(claim.control_plane):
        return (
            f"the running cluster is not the one in this stack's state: its control planes are "
            f"{hosts(status.control_plane)}, and ours were {hosts(claim.control_plane)}."
        )
    if record.cluster not in (None, observed.token, claim.takes_from):
        return f"the running cluster now belongs to {record.holders.get(record.cluster or '', 'another stack')}."
    return None


def _other_scope(claim: ClusterClaim, observed: Observation) -> str | None:
    """Return a mismatch if a cluster that we meant to start has other members than we asked for.

    Until it is on record, only its members tell our Up from another admin's.
    """
    if claim.origin != "started" or not claim.founders or observed.record.cluster == observed.token:
        return None
    running = observed.fleet.cluster.members
    required = claim.founders.intersection(claim.members)
    explained = claim.founders.union(claim.members, claim.releasing, observed.record.pools)  # pools may have joined
    if required <= running <= explained:
        return None
    return (
        f"the running cluster was started by someone else: its members are {hosts(running) or 'the whole fleet'}, "
        f"and we asked for {hosts(claim.founders)}."
    )
