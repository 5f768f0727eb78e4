"""The limit on the size of the owner record. It refuses growth early, so that there is always room to give back."""

from ..model.claims import Claim
from ..model.observation import Observation
from ..syntax.diagnostics import Diagnostic

MOST_BYTES = 900 * 1024  # of the 1,024 KiB that Kubernetes allows a ConfigMap. The rest is for removals' marks


def exceeded(claim: Claim, observed: Observation) -> list[Diagnostic]:
    """Return an error if the owner record is over its limit, and the claim adds to it."""
    record = observed.record
    if observed.seen is None or not _adds_to_record(claim, observed) or record.size_in_bytes <= MOST_BYTES:
        return []
    summary = (
        f"cannot grow, as the owner record is full: it takes {record.size_in_bytes // 1024:,} KiB for "
        f"{len(record.holders):,} clusters and pools, and its limit is {MOST_BYTES // 1024} KiB."
    )
    fix = "Delete pools that are no longer used, or shorten their reason."
    return [Diagnostic("error", "record-full", summary, fix, claim.owned.difference(record.owners))]


def _adds_to_record(claim: Claim, observed: Observation) -> bool:
    """Return whether the claim is new, takes nodes that no entry has, or has longer inputs and gives nothing back."""
    record = observed.record
    if observed.token not in record.holders or not claim.owned.issubset(record.owners):
        return True
    details = record.details.holders.get(observed.token)
    return details is not None and not claim.releasing and len(str(claim.details().inputs)) > len(str(details.inputs))
