"""Whether the program of this run still wants what the engine asks us to wipe. The engine's call is no proof."""

from collections.abc import Collection

from ..model.claims import Claim, ClusterClaim, PoolClaim
from ..model.observation import Observation
from ..model.program import Declaration, Program
from ..syntax.diagnostics import quote
from .allocation import allocate, tokens_of

STALE = (
    "the program has changed since this was planned, and this update leaves its claim out. Target the whole resource."
)


def may_be_cut_short(program: Program, *, late: bool) -> str | None:
    """In an update that continues on errors, why a resource's absence does not show that the program has dropped it."""
    if program.complete and program.of_kind("cluster", "reference") and not late:
        return None
    return "is not deleted, as a failure may have kept the program from declaring it. Leave out --continue-on-error."


def in_an_update(claim: Claim, names: Collection[str], site: Observation, *, stale: bool) -> dict[str, str]:
    """The dropped nodes that must stay, and why. A stored plan says what an earlier run wanted."""
    if stale:
        return dict.fromkeys(names, STALE)
    allocation = allocate(site, [claim])
    # One that only may ask can be newer than a stored plan, which then holds nothing back for it.
    askers = {name: f"{holder} may ask" for name, holder in allocation.undecided.items()}
    askers |= {name: f"{holder} asks" for name, holder in allocation.takers.items()}
    return {name: f"{askers[name]} for it. Include that in the update." for name in names if name in askers}


def by_its_terms(claim: Claim, site: Observation) -> dict[str, str]:
    """The dropped nodes that must stay as a window has opened. That can happen between one node and the next."""
    size, planned = site.size_of(claim.spec), claim.size
    if site.term_of(claim.spec) == claim.term or planned is None or (size is not None and size <= planned):
        return {}
    return dict.fromkeys(
        claim.releasing, "its terms have raised its size since this was planned. Run the update again."
    )


def in_a_deletion(names: Collection[str], site: Observation) -> dict[str, str]:
    """A deleted pool's nodes that another holder asks for, or may, and has not taken: each to that holder."""
    allocation = allocate(site, also_deleted=[site.token])
    holders = allocation.undecided | allocation.takers
    return {name: holders[name] for name in names if name in holders}


def is_replaced(claim: PoolClaim, site: Observation) -> bool:
    """Whether the program still declares this pool, whose deletion is then only half of a replacement."""
    if site.token in site.record.holders:
        return site.token in tokens_of(site).values()
    return _declares(site.program, claim) is not None


def successor(program: Program) -> Declaration | None:
    """The resource by which the program still has the cluster. A controller runs only one."""
    return next(iter(program.of_kind("cluster") or program.of_kind("reference")), None)


def why_not_forgotten(claim: ClusterClaim, heir: Declaration) -> str | None:
    """Only a replacement, an adoption or a reference lets the cluster's old resource leave the state."""
    if heir.kind == "reference" or heir.resource == claim.resource or (heir.spec and heir.spec.adopt):
        return None
    return f"is not deleted, as cluster {quote(heir.resource)} looks like a rename of it. Give that an alias."


def _declares(program: Program, claim: PoolClaim) -> Declaration | None:
    return next(
        (each for each in program.of_kind("pool") if (each.resource, each.name) == (claim.resource, claim.spec.name)),
        None,
    )
