"""Who has asked for a wipe. That the engine calls a `delete` is no proof that anybody has."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from ..model.claims import Claim, ClusterClaim, PoolClaim
from ..model.observation import Observation
from ..model.program import Declaration, Program
from ..selection import selection
from ..specs.specs import PoolSpec
from ..syntax.command import Command, Doubt
from ..syntax.diagnostics import quote
from ..syntax.hostlist import fold
from ..syntax.type_tokens import COMPONENT_PREFIX, TYPE_PREFIX
from .entries import tokens_of

_POOL_TYPE = f"{COMPONENT_PREFIX}NodePool"
_POOL_CLAIM_TYPE = f"{TYPE_PREFIX}PoolClaim"


@dataclass(frozen=True)
class Asked:
    """There is evidence that the wipe was asked for."""

    by: Literal["the program", "a deletion", "a person"]


@dataclass(frozen=True)
class Unproven:
    """There is no evidence that the wipe was asked for. SPUR_ALLOW_WIPE would stand in for it."""

    cause: str
    fix: str


@dataclass(frozen=True)
class Wanted:
    """The program wants to keep the node, or may. Nothing overrides this."""

    cause: str
    fix: str


Intent = Asked | Unproven | Wanted

STALE = Wanted(
    "the program has changed since this was planned, and this update leaves its claim out", "Target the whole resource."
)


def of_a_drop(names: Collection[str], command: Command) -> Intent:
    """Return the intent behind a wipe that is a step of this run's own plan."""
    return _weigh_evidence(Asked("the program"), command.doubt, names, command)


def of_a_deletion(claim: Claim, names: Collection[str], command: Command) -> Intent:
    """Return the intent behind the wipes of a cluster or pool that Pulumi is deleting."""
    return _weigh_evidence(Asked("a deletion"), why_deletion_is_unproven(claim, command), names, command)


def why_deletion_is_unproven(claim: Claim, command: Command) -> Doubt | None:
    """Return why Pulumi's deletion of this claim is no evidence that anybody asked for it, or None if it is.

    It is evidence if a program that ran to its end lacks the resource, or if a destroy names it.
    """
    if command.doubt:
        return command.doubt
    if command.verb == "destroy":
        return _why_targets_forbid_it(claim, command) if command.targets else None
    if command.targets:
        return Doubt("an update with targets does not show what the rest of the program wants", "Leave out --target")
    if claim.late:
        cause = "it was declared in an `apply`, so a failure may only have kept the program from declaring it"
        fix = "First give it size=0 for one update" if isinstance(claim, PoolClaim) else "Use `pulumi destroy`"
        return Doubt(cause, fix)
    return None


def _why_targets_forbid_it(claim: Claim, command: Command) -> Doubt | None:
    """Return why a destroy with targets may not delete this claim, or None if a target names it.

    With --target-dependents, such a destroy reaches more than it names.
    """
    names_a_cluster = any("ScopedK0sCluster" in urn and "NodePool" not in urn for urn in command.targets)
    if not isinstance(claim, PoolClaim) or (claim.home and names_a_cluster):  # refused at the pool, which goes first
        return Doubt("a destroy with targets never takes a cluster down", "Target only pools, or leave out --target")
    name = claim.resource
    if command.spells_out(_POOL_TYPE, name) or command.spells_out(_POOL_CLAIM_TYPE, f"{name}-claim"):
        return None
    target = shlex.quote(f"**NodePool::{name}")
    return Doubt("no --target spells out its name", f"If it is to go, add --target {target}")


def _weigh_evidence(asked: Asked, doubt: Doubt | None, names: Collection[str], command: Command) -> Intent:
    """Return `asked` if there is no doubt. With a doubt, the wipe is unproven unless SPUR_ALLOW_WIPE has all names."""
    if doubt is None:
        return asked
    if command.allowed_wipes.issuperset(names):
        return Asked("a person")
    return Unproven(doubt.cause, or_allow_wipe(doubt.fix, names))


def or_allow_wipe(fix: str, names: Collection[str]) -> str:
    """Return the advice of a refusal that SPUR_ALLOW_WIPE overcomes."""
    setting = f"set SPUR_ALLOW_WIPE='{fold(names)}'."
    return f"{fix}. Or, to wipe all the same, {setting}" if fix else f"To wipe all the same, {setting}"


def askers(names: Collection[str], planned: Sequence[Claim], observed: Observation) -> dict[str, str]:
    """Return those of these nodes that a cluster or pool of the program asks for, or may, each with who that is.

    `planned` are the plans of this run. With --target, the program declares more than those.
    """
    found: dict[str, str] = {}
    planned_holders, tokens = {claim.in_words for claim in planned}, tokens_of(observed)
    for each in observed.program.of_kind("cluster", "pool"):
        if each.holder not in planned_holders:
            found |= dict.fromkeys(_may_ask_for(each, tokens.get(each), names, observed), each.holder)
    for claim in planned:
        found |= dict.fromkeys(claim.members.keys() & set(names), claim.in_words)
    return found


def _may_ask_for(declared: Declaration, token: str | None, names: Collection[str], observed: Observation) -> set[str]:
    """Return those of these nodes that a declared cluster or pool may want, when this run has no plan for it.

    If its inputs are unknown, that is all of them. If it is unchanged and never grows by itself, it is only those that
    it names. Otherwise it is all that match its selection.
    """
    spec, applied = declared.spec, observed.record.spec_of(token or "")
    if spec is None or declared.choice_is_unknown:
        return set(names)
    grows_by_itself = spec.follow_fleet or (isinstance(spec, PoolSpec) and spec.adds_by_itself)
    if applied and declared.agrees_with(applied) and not grows_by_itself:
        return set(names) & (spec.nodes or frozenset()) - spec.excluded
    return selection.matches_among(spec, observed.fleet.machines, names)


def wanted_by(holder: str) -> Wanted:
    """Return the intent for a node that this cluster or pool, which the update leaves out, may want."""
    return Wanted(f"{holder} may want it, and has not been applied", "Include that in the update.")


def wanted_by_a_window(claim: Claim, observed: Observation) -> Wanted | None:
    """Return why the claim's dropped nodes stay, if its schedule has raised its size since the plan.

    A window can open between one node's removal and the next.
    """
    size, planned = observed.size_of(claim.spec), claim.size
    if observed.term_of(claim.spec) == claim.term or planned is None:
        return None
    if size is not None and size <= planned:  # None is every matching node
        return None
    return Wanted("its terms have raised its size since this was planned", "Run the update again.")


def is_replaced(claim: PoolClaim, observed: Observation) -> bool:
    """Return whether the program still declares this pool, whose deletion is then only half of a replacement."""
    if observed.token in observed.record.holders:
        return observed.token in tokens_of(observed).values()
    return is_declared(claim, observed.program)


def is_declared(claim: PoolClaim, program: Program) -> bool:
    """Return whether the program has a pool with this claim's resource name and pool name."""
    return any((each.resource, each.name) == (claim.resource, claim.spec.name) for each in program.of_kind("pool"))


def successor(program: Program) -> Declaration | None:
    """Return the cluster or reference that the program still declares, if any. A controller runs only one cluster."""
    return next(iter(program.of_kind("cluster") or program.of_kind("reference")), None)


def why_not_forgotten(claim: ClusterClaim, new_resource: Declaration) -> str | None:
    """Return why the cluster's old resource may not leave the state, now that the program has `new_resource`.

    It may if that is a reference, a replacement or an adoption. Anything else looks like a rename without an alias.
    """
    is_replacement = new_resource.resource == claim.resource
    is_adoption = new_resource.spec is not None and new_resource.spec.adopt
    if new_resource.kind == "reference" or is_replacement or is_adoption:
        return None
    return f"is not deleted, as cluster {quote(new_resource.resource)} looks like a rename of it. Give that an alias."
