"""Whether the running cluster is the one in our state. Spur gives a cluster no id, so each test here is indirect."""

from ..model.claims import Claim, ClusterClaim, Receipt
from ..model.observation import Observation
from ..syntax.diagnostics import hosts


def cluster_mismatch(claim: Claim, receipt: Receipt | None, observed: Observation) -> str | None:
    """Why the running cluster must not be touched for this claim, and what to do about it."""
    seen = receipt if receipt and receipt.covers(claim) else None
    why = _other_kubernetes(seen, observed) if seen else None
    if isinstance(claim, ClusterClaim):
        why = why or _other_owner(claim, observed) or (None if seen else _other_scope(claim, observed))
    return why and _with_advice(why, claim)


def mismatch_with_claim(claim: ClusterClaim, observed: Observation) -> str | None:
    """The part of `cluster_mismatch` that needs no receipt, which a claim cannot see."""
    why = _other_owner(claim, observed)
    return why and _with_advice(why, claim)


def _with_advice(why: str, claim: Claim) -> str:
    forget = "forget this resource with `pulumi state delete --target-dependents`"
    if claim.spec.adopt:  # it was spent on the earlier cluster
        return f"{why} To take this one over, first {forget}."
    return f"{why} Set adopt=True to take it over, or {forget}."


def _other_kubernetes(receipt: Receipt, observed: Observation) -> str | None:
    if observed.seen is None or receipt.identity in (None, observed.seen.identity):
        return None
    return (
        f"the running cluster is not the one in this stack's state: its kube-system has the UID "
        f"{observed.seen.identity}, and ours had {receipt.identity}. Check where the kubeconfig points."
    )


def _other_owner(claim: ClusterClaim, observed: Observation) -> str | None:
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
    """Before a start has been seen through, only the scope tells our Up from another admin's."""
    if claim.origin != "started" or not claim.founders or observed.record.cluster == observed.token:
        return None
    running = observed.fleet.cluster.members
    explained = claim.founders.union(
        claim.members, claim.releasing, observed.record.pools
    )  # pools may have joined since
    if claim.founders.intersection(claim.members) <= running <= explained:
        return None
    return (
        f"the running cluster was started by someone else: its members are {hosts(running) or 'the whole fleet'}, "
        f"and we asked for {hosts(claim.founders)}."
    )
