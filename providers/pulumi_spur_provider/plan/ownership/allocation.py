"""One plan for the whole program: which nodes its resources drop, and which of those another one asks for."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from ..model.claims import Claim
from ..model.fleet import Machine
from ..model.observation import Observation
from ..model.program import Declaration
from ..model.volumes import local_volumes
from ..selection import selection, sizing
from ..specs.specs import MembershipSpec, PoolSpec
from . import renames
from .batch_cost import BatchCost
from .entries import tokens_of


@dataclass(frozen=True)
class Allocation:
    dropped: dict[str, str] = field(default_factory=dict)  # node to the token that has it on record
    deleted: tuple[str, ...] = ()  # the tokens of this stack's pools that the program no longer declares
    takers: dict[str, str] = field(default_factory=dict)  # a dropped node to the holder that asks for it
    by_terms: set[str] = field(default_factory=set)  # the dropped nodes that no edit has dropped
    tied: set[str] = field(default_factory=set)  # those of them that a volume keeps from moving

    def open_to(self, spec: MembershipSpec | None, old: MembershipSpec | None, observed: Observation) -> set[str]:
        """The dropped nodes that a resource may ask for. `old` is its spec on record."""
        names = self.dropped.keys() - self.tied
        if not (isinstance(spec, PoolSpec) and spec.schedule and _same_terms(spec, old)):
            return names
        # Nobody asked for this growth. So it takes no node that is out of service, nor one whose place under the
        # limits an edit may need for its replacement.
        if observed.record.details.limits:
            names &= self.by_terms.union(spec.nodes or ())
        fleet = observed.fleet
        return {name for name in names & fleet.nodes.keys() if fleet.nodes[name].is_healthy and not fleet.down(name)}


def allocate(observed: Observation, planned: Sequence[Claim] = (), also_deleted: Collection[str] = ()) -> Allocation:
    """The claims that are `planned` in this run count as they are. The others are foreseen from the owner record."""
    record, tokens = observed.record, tokens_of(observed)
    declared = observed.program.of_kind("cluster", "pool")
    absent = absent_pools(observed)
    deleted = tuple(token for token in absent if token in also_deleted or not _may_yet_be_declared(token, observed))
    by_holder = {claim.in_words: claim for claim in planned}
    plans = {each: claim for each in declared if (claim := by_holder.get(each.holder)) and each.agrees_with(claim.spec)}
    keeps = {
        each: plans[each].members.keys() if each in plans else _kept(each, tokens.get(each), observed)
        for each in declared
    }

    dropped = {name: token for token in deleted for name in renames.held_by(token, observed)}
    for each, token in sorted(tokens.items(), key=lambda item: item[0].kind == "cluster"):  # an owner before a labeller
        dropped |= dict.fromkeys(renames.held_by(token, observed).difference(keeps[each]), token)
    if record.cluster in tokens.values():
        dropped |= dict.fromkeys(
            (record.abandoned & observed.fleet.enrolled) - record.owners.keys(), record.cluster or ""
        )
    allocation = Allocation(dropped, deleted)
    for each, token in tokens.items() if dropped else ():
        _note_terms(each, token, allocation, observed)
    for each in declared if dropped else ():
        others = {name for name, token in dropped.items() if token != tokens.get(each)} - allocation.takers.keys()
        asked = others.intersection(keeps[each])
        if each not in plans:
            spoken_for = {name for other in declared for name in keeps[other] if other.kind == "pool"}
            more = _asks(each, tokens.get(each), keeps[each], others - asked, spoken_for, allocation, observed)
            keeps[each] = {*keeps[each], *more}
            asked |= more & others
        allocation.takers.update(dict.fromkeys(asked, each.holder))
    return allocation


def _note_terms(giver: Declaration, token: str, allocation: Allocation, observed: Observation) -> None:
    spec = giver.spec
    if not (
        isinstance(spec, PoolSpec) and spec.has_terms and isinstance(old := observed.record.spec_of(token), PoolSpec)
    ):
        return
    names = [name for name, holder in allocation.dropped.items() if holder == token and spec.sizing == old.sizing]
    names = [
        name for name in names if not selection.drops(spec, old, name, observed.fleet.machines.get(name, Machine()))
    ]
    allocation.by_terms.update(names)
    if not spec.removal.allow_volume_loss:
        allocation.tied.update(
            name for name in names if local_volumes(name, names, observed, observed.workloads(spec.removal))
        )


def _same_terms(spec: PoolSpec, old: MembershipSpec | None) -> bool:
    return isinstance(old, PoolSpec) and (spec.sizing, spec.selection) == (old.sizing, old.selection)


def absent_pools(observed: Observation) -> list[str]:
    """The tokens of this stack's pools that are on record and not in the program."""
    declared = set(tokens_of(observed).values())
    pools = [token for token, holder in sorted(observed.record.holders.items()) if holder.kind == "pool"]
    return [
        token
        for token in pools
        if token not in declared and (token == observed.token or observed.is_of_this_stack(token))
    ]


def _may_yet_be_declared(token: str, observed: Observation) -> bool:
    """In an `apply`, or after an invoke."""
    details = observed.record.details.holders.get(token)
    return not observed.program.complete or (details is not None and details.late)


def shrunk(spec: PoolSpec, token: str, places: sizing.Places, size: int, observed: Observation) -> set[str]:
    """The members that stay. Those that never joined go first, as they run no pods; then only place and name count.

    But a window gives back what it took, and not the nodes that the pool has day and night.
    """
    outside = places.keys() - observed.fleet.enrolled
    unjoined = {name for name in places.keys() - outside if observed.seen and not observed.has_joined(name)}
    rest = places.keys() - outside - unjoined
    in_turn = observed.record.newest_first(token, rest) if spec.schedule else [rest]
    return sizing.kept(places, (outside, unjoined, *in_turn), size, packs=spec.packs)


def _kept(declaration: Declaration, token: str | None, observed: Observation) -> Collection[str]:
    if token is None:
        return ()
    spec, old, details = declaration.spec, observed.record.spec_of(token), observed.record.details.holders.get(token)
    held = renames.held_by(token, observed) - (details.releasing if details else frozenset())
    if spec is None or declaration.choice_is_unknown:
        return held
    machines = {name: observed.fleet.machines.get(name, Machine()) for name in held}
    if old is None and observed.record.holders[token].selects not in ("", spec.in_words):
        kept = selection.matches_among(spec, machines, held)
    else:
        kept = {name for name in held if not selection.drops(spec, old or spec, name, machines[name])}
    if isinstance(spec, PoolSpec) and (size := observed.size_of(spec)) is not None:
        return shrunk(spec, token, _places(spec, kept, observed), size, observed)
    return kept


def _asks(
    declaration: Declaration,
    token: str | None,
    kept: Collection[str],
    offered: set[str],
    spoken_for: set[str],
    allocation: Allocation,
    observed: Observation,
) -> set[str]:
    """Return the nodes that a resource will add, as far as its inputs tell. Its own plan may yet take more."""
    spec, old = declaration.spec, observed.record.spec_of(token or "")
    if spec is None or declaration.choice_is_unknown:
        return set()
    offered = offered & allocation.open_to(spec, old, observed)
    if old and declaration.agrees_with(old):  # it has had the chance to take what was dropped before this update
        offered = offered - observed.record.dropped
    matching = selection.matches_among(spec, observed.fleet.machines, offered)
    inherited = offered & renames.inheritance(spec, allocation.deleted, observed) if token is None else set()
    if isinstance(spec, PoolSpec) and (size := observed.size_of(spec)) is not None:
        free = [name for name in selection.matches(spec, observed.fleet.machines) if _is_free(name, spec, observed)]
        costs = BatchCost(spec, observed, len(kept))
        in_order = (inherited if spec.adopt else (), set(free).difference(spoken_for, costs.passed_over), matching)
        return set(_chosen(spec, kept, in_order, size, costs, observed))
    if token is None or (old is not None and is_edited(spec, old, kept, observed)):
        return matching | (inherited if spec.adopt else set())
    if old is not None:
        return {name for name in matching if spec.follow_fleet and allocation.dropped[name] not in allocation.deleted}
    # The first release recorded too little to show every edit.
    edited = observed.record.holders[token].selects not in ("", spec.in_words)
    return {name for name in matching if edited or name in (spec.nodes or ())}


def is_edited(spec: MembershipSpec, old: MembershipSpec, kept: Collection[str], observed: Observation) -> bool:
    """Whether a selection with no size takes all its matches in this update, as when a loan is taken up again."""
    has_ended = not kept and observed.term_of(old) is not None
    return spec.selection != old.selection or getattr(old, "size", None) is not None or has_ended


def _is_free(name: str, spec: PoolSpec, observed: Observation) -> bool:
    fleet, record = observed.fleet, observed.record
    if name in fleet.enrolled:  # a worker of the scope, which a pool can label
        in_scope = record.cluster is not None and record.owners.get(name) == record.cluster
        return in_scope and name not in record.pools and name not in fleet.cluster.control_plane
    busy = spec.busy_nodes == "refuse" and fleet.busy(name)
    return not (
        name in record.owners
        or fleet.nodes[name].unfit
        or fleet.down(name)
        or busy
        or name in observed.with_a_held_node
    )


def _chosen(
    spec: PoolSpec,
    members: Collection[str],
    tiers: Sequence[Collection[str]],
    size: int,
    costs: BatchCost,
    observed: Observation,
) -> list[str]:
    def cost(name: str) -> object:
        borrowed = name in observed.fleet.enrolled and observed.record.owners.get(name) == observed.record.cluster
        return costs.of(name, borrowed=borrowed)

    candidates = (_places(spec, names, observed) for names in tiers)
    return sizing.added(_places(spec, members, observed), candidates, size, cost, packs=spec.packs)


def _places(spec: PoolSpec, names: Iterable[str], observed: Observation) -> sizing.Places:
    def machine(name: str) -> Machine:
        if name in observed.fleet.machines:
            return observed.fleet.machines[name]
        # Spur forgets a node while it reboots. Its own pool remembers its rack, and others can read that off its Node.
        return Machine(labels=node.labels) if spec.packs and (node := observed.node(name)) else Machine()

    return {name: sizing.place(spec, machine(name), observed.record.zone_label) for name in names}
