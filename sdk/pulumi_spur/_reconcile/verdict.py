"""What a preview holds: what is due, what takes a person, and what is not ours. Nothing here does I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pulumi_spur_provider.engine import checked, keys
from pulumi_spur_provider.plan.membership import revisions
from pulumi_spur_provider.plan.model.changes import OF_TERMS
from pulumi_spur_provider.plan.model.claims import Claim, ClusterClaim, PoolClaim
from pulumi_spur_provider.plan.syntax.diagnostics import hosts, quote, read_line, some
from pulumi_spur_provider.plan.workloads.pinning_spec import Pinning
from pulumi_spur_provider.plan.workloads.placement_spec import Placement

from .._review.preview import Drops
from .._urns import TYPE_PREFIX
from .preview import Preview, Step

_Plan = ClusterClaim | PoolClaim | Pinning | Placement
_KINDS: dict[str, tuple[str, type[_Plan] | None]] = {
    "ClusterClaim": ("cluster", ClusterClaim),
    "ClusterReference": ("cluster", ClusterClaim),
    "ClusterMembership": ("cluster", ClusterClaim),
    "Kubeconfig": ("cluster", None),
    "Removal": ("cluster", None),  # a pool has one too
    "PoolClaim": ("pool", PoolClaim),
    "PoolMembership": ("pool", PoolClaim),
    "ZonePinning": ("pinning", Pinning),
    "Placement": ("placement", Placement),
}
_FROM_THE_RECORD = ("zone_label", "node_names")  # in a reference's spec
_OUTAGES = ("unreadable", "kubernetes-unreachable")  # refusals that may pass by themselves
_UNFINISHED = "and the update that did so failed, was cancelled or is still running"
_NO_REMOVAL = "failed, was cancelled or has not come to the removal"


@dataclass(frozen=True)
class Verdict:
    obstacles: tuple[str, ...]  # each takes a person. With one, nothing may be applied
    due: tuple[str, ...]
    out_of_date: tuple[str, ...]  # resources that are not ours, and those that are left out
    left_out: frozenset[str]  # the URNs of those of ours that must not be targeted
    providers: tuple[str, ...]  # those that follow the program, as Pulumi leaves none out of an update
    fingerprints: frozenset[str]  # of the claims that memberships and removals are to carry out
    takes_two_updates: bool  # the first only creates the removal that the second needs for a wipe


def judge(preview: Preview) -> Verdict:
    derived = [step for step in preview.steps if _has_new_inputs_from_a_pool(step)]
    ours = [step for step in preview.steps if step.kind and step not in derived]
    others = [step for step in preview.steps if not step.kind and step.op not in ("same", "read")]
    obstacles = [f"{_subject(step)}: {why}" for step in ours for why in _obstacles(step, preview)]
    obstacles += [
        f"provider {quote(step.name)}: the program replaces it, and Pulumi leaves no provider out of an update."
        for step in others
        if _is_provider(step) and "replace" in step.op
    ]
    obstacles += _refusals(preview)
    working = [] if obstacles else [step for step in ours if step.op != "same" or step.urn in preview.pending_deletes]
    created = [step for step in working if step.op == "create"]
    untouched = [step for step in others if step.op == "delete" or not _is_provider(step)]
    return Verdict(
        obstacles=tuple(dict.fromkeys(obstacles)),
        due=_due(working),
        out_of_date=tuple(dict.fromkeys([*map(_subject, derived), *(f"{s.type} {quote(s.name)}" for s in untouched)])),
        left_out=frozenset(step.urn for step in derived),
        providers=tuple(quote(step.name) for step in others if _is_provider(step) and step.op != "delete"),
        fingerprints=frozenset(checked.fingerprint(claim) for step in working for claim in _carried_out(step, preview)),
        takes_two_updates=any(step.new.inputs.get(keys.GIVES_BACK) for step in created),
    )


def _due(working: list[Step]) -> tuple[str, ...]:
    """Return a line for each resource that has work, and one for each removal that is created."""
    created = [f"{_subject(step)}: add the resource that removes its nodes" for step in working if step.op == "create"]
    # Of a resource's children the last has the last word: its kubeconfig, its removal, its claim, its membership.
    in_order = sorted(working, key=lambda step: (step.kind != "Kubeconfig", step.kind != "Removal", _applies(step)))
    work = {_subject(step): _work(step) for step in in_order if step.op != "create"}
    return (*created, *(f"{subject}: {words}" for subject, words in work.items()))


def _carried_out(step: Step, preview: Preview) -> list[Claim]:
    """Return the claim that this step acts on, if it is a membership's or a removal's."""
    if step.kind == "Removal":
        return [_plan(claim, claim.new.inputs) for claim in _claims(step, preview)]
    return [_plan(step, step.new.inputs)] if _applies(step) else []


def _has_new_inputs_from_a_pool(step: Step) -> bool:
    """Such as a replica for each node. That cannot be told from an edit, and must not keep every loan from ending."""
    if step.kind not in ("ZonePinning", "Placement") or step.op != "update":
        return False
    if not any(f"{TYPE_PREFIX}Pool" in urn for urn in step.new.sources.get(keys.GIVEN) or ()):
        return False
    before, after = _plan(step, step.old.outputs), _plan(step, step.new.inputs)
    return before is not None and after is not None and _inputs(before) != _inputs(after)


def _subject(step: Step) -> str:
    is_in_a_pool = step.family[0].endswith(":NodePool")
    return f"{'pool' if is_in_a_pool else _KINDS[step.kind][0]} {quote(step.component)}"


def _applies(step: Step) -> bool:
    return step.kind.endswith("Membership")


def _is_provider(step: Step) -> bool:
    return step.type.startswith("pulumi:providers:")


def _plan(step: Step, properties: dict[str, Any]) -> Any:
    kind = _KINDS[step.kind][1]
    return kind and step.document(kind, properties, keys.PLAN)


def _obstacles(step: Step, preview: Preview) -> Iterator[str]:
    is_removal = step.kind == "Removal"  # a stack of release 0.2 has none, and each wipe replaces it
    if step.op == "create":
        if not is_removal:
            yield "no update has finished creating it."
    elif step.op == "delete":
        yield "the program no longer has it."
    elif step.op not in ("same", "update") and not (is_removal and step.op == "replace"):
        yield "it would be replaced."
    elif step.urn in preview.pending_deletes and not is_removal:
        yield f"it was replaced, {_UNFINISHED}."
    elif step.old.urn != step.new.urn:
        yield "the program renames it, or gives it another parent."
    else:
        if options := [name for name, value in step.new.options.items() if value != step.old.options[name]]:
            yield f"the program changes the option {some(options)}."
        if _has_another_kubeconfig(step, preview):
            yield "the program changes kubeconfig."
        if _KINDS[step.kind][1]:
            yield from _obstacles_in_plan(step, preview)


def _has_another_kubeconfig(step: Step, preview: Preview) -> bool:
    if keys.KUBECONFIG not in preview.changed_inputs.get(step.urn, ()):
        return False
    # This one has the text of a file, which may be renewed with no edit. Its claim has the path, if it uses one.
    return step.kind != "Kubeconfig" or not any(keys.KUBECONFIG in claim.new.inputs for claim in _claims(step, preview))


def _claims(step: Step, preview: Preview) -> list[Step]:
    return preview.siblings(step, "Claim", "Reference")


def _obstacles_in_plan(step: Step, preview: Preview) -> Iterator[str]:
    before, after = _plan(step, step.old.outputs), _plan(step, step.new.inputs)
    if before is None or after is None:
        yield "it depends on a value that is not known in a preview, so an edit cannot be ruled out."
    elif _applies(step):
        for claim in _claims(step, preview):
            if isinstance(stored := _plan(claim, claim.old.outputs), Claim):
                yield from _not_seen_through(stored, before, after, _given_its_turn(step, preview))
            if claim.old.outputs.get(keys.TOKEN, step.old.outputs[keys.TOKEN]) != step.old.outputs[keys.TOKEN]:
                yield f"it was replaced, {_UNFINISHED}."
    else:
        old, new = _inputs(before), _inputs(after)
        if step.kind == "ClusterReference":  # its plain inputs are what the program gave
            old |= {name: step.old.inputs.get(name) for name in _FROM_THE_RECORD}
            new |= {name: step.new.inputs.get(name) for name in _FROM_THE_RECORD}
        if edited := _differing(old, new):
            yield f"the program changes {edited}."
        if step.kind == "ClusterClaim" and (after.effects.start or after.rebuild):
            yield "it would be rebuilt." if after.rebuild else "it is down, and would be started anew."


def _not_seen_through(stored: Claim, seen: Claim, planned: Claim, tried: Drops) -> Iterator[str]:
    """Yield why the last edit has not finished.

    A claim is stored before anything is touched, and its membership keeps the last one that it finished: `seen`.
    """
    if edited := _differing(_inputs(seen), _inputs(stored)):
        yield f"{edited} was changed, {_UNFINISHED}."
    elif (stored.incarnation, stored.adoptions) != (seen.incarnation, seen.adoptions):
        yield f"the cluster was started or adopted, {_UNFINISHED}."
    elif dropped := [name for name in stored.releasing if _is_unfinished_drop(name, stored, seen, planned, tried)]:
        yield f"an edit dropped {hosts(dropped)}, and the update that did so {_NO_REMOVAL}."


def _is_unfinished_drop(name: str, stored: Claim, seen: Claim, planned: Claim, tried: Drops) -> bool:
    """Return whether an edit dropped this node, and its update neither removed it nor found that it must wait."""
    member = stored.releasing[name]
    if (member.dropped_in or 0) > seen.revision:  # its membership did not finish
        return member.by_edit or not member.waits_if_blocked
    is_still_dropped = name in planned.releasing
    was_planned_to_wait = name in seen.releasing and seen.releasing[name].state == "leaving"
    had_its_turn = (name, member.dropped_in) in tried.items()
    return member.by_edit and is_still_dropped and not (was_planned_to_wait or had_its_turn)


def _given_its_turn(step: Step, preview: Preview) -> Drops:
    """Return the wipes of the last removal, if that ran to its end. Each was done, or had to be left for later."""
    finished = [each for each in preview.siblings(step, "Removal") if each.urn not in preview.pending_deletes]
    return finished[0].drops() if finished else {}


def _inputs(plan: Claim | Pinning | Placement) -> dict[str, Any]:
    inputs = plan.spec.model_dump(mode="json")
    if isinstance(plan, Pinning):
        return inputs | {"pool": plan.pool}
    return inputs | {"pools": sorted(plan.pools)} if isinstance(plan, Placement) else inputs


def _differing(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Names alone, as a value may have come from a secret."""
    return some(name for name in new if old.get(name) != new[name])


def _refusals(preview: Preview) -> Iterator[str]:
    """A plan that is refused has no step, so an edit behind it cannot be seen."""
    for diagnostic in preview.diagnostics:
        if diagnostic.severity == "error" and diagnostic.may_be_ours:
            for line in diagnostic.message.splitlines():
                if (found := read_line(line)) and found[0] not in _OUTAGES:
                    yield line.strip()


def _work(step: Step) -> str:
    if step.kind == "Removal":
        return "finish the removal that an earlier update began"
    if step.kind == "Kubeconfig":
        return "renew its kubeconfig"
    plan = _plan(step, step.new.inputs)
    if not isinstance(plan, Claim):
        return "follow its pools"
    before = _plan(step, step.old.outputs)
    joined = [
        name
        for name, member in plan.members.items()
        if member.state == "member" and name in before.members and before.members[name].state == "joining"
    ]
    changes = revisions.summary(plan)
    if terms := sorted({change.reason for change in plan.effects.changes if change.reason in OF_TERMS}):
        changes += f", as {some(terms)}"
    # A repair is also a warning of its own.
    parts = [
        changes,
        f"finish the join of {hosts(joined)}" if joined else "",
        *(() if changes else plan.effects.repairs),
    ]
    was = before.shown_states
    altered = [name for name, state in plan.shown_states.items() if was.get(name, state) != state]
    otherwise = f"follow what has changed on {hosts(altered)}" if altered else "bring its state up to date"
    return "; ".join(filter(None, parts)) or otherwise
