"""The checks on a node that stays in the cluster while its labels and taints change under its pods."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from ..model.claims import Claim, PoolClaim
from ..model.objects import NodeObject
from ..model.observation import Observation
from ..model.owners import Holder
from ..model.pods import Pod
from ..nodes import node_objects, removal
from ..ownership import entries, renames
from ..ownership.intent import Asked
from ..specs.specs import PoolSpec, Removal
from ..syntax.diagnostics import Report, count, hosts, quote, some
from . import preview, rulebook
from .case import Case, Rule


def check(claim: Claim, before: Claim | None, observed: Observation, report: Report) -> None:
    """Check the nodes that a claim takes from other holders. Only the taker knows what they become."""
    for token, names in _by_giver(claim, observed).items():
        holder = observed.record.holders[token]
        if not observed.is_of_this_stack(token):
            _warn_of_takeover(names, holder, observed, report)
            continue
        is_rename = before is None and claim.spec.adopt and renames.held_by(token, observed) == set(names)
        policy, giver = _policy_of(token, observed), f"{holder.kind} {quote(holder.name)}"
        if not is_rename:
            _check_givers_limit(token, names, policy, observed, report)
        evicted, displaced = _unsettled_pods(claim, names, policy, observed)
        rules = rulebook.FOR_A_NEW_TAINT if is_rename else rulebook.FOR_A_MOVE
        blocked = _blocked(names, evicted, rules, policy, observed)
        preview.refuse(blocked, report, f"take {{}} from {giver}", whose_setting=giver)
        _warn_of_pods(names, evicted, displaced, report)


def blocked_nodes(claim: Claim, observed: Observation) -> set[str]:
    """Return the nodes that the claim takes from other holders, and whose move a rule blocks."""
    found: set[str] = set()
    for token, names in _by_giver(claim, observed).items():
        policy = _policy_of(token, observed)
        evicted, _ = _unsettled_pods(claim, names, policy, observed)
        found.update(_blocked(names, evicted, rulebook.FOR_A_MOVE, policy, observed))
    return found


def check_new_taints(claim: PoolClaim, before: PoolClaim | None, observed: Observation, report: Report) -> None:
    """Check a NoExecute taint that a pool puts on nodes which are in the cluster already. It evicts all at once."""
    old = before.spec.taints if before else ()
    evicting = [str(taint) for taint in claim.spec.taints if taint.effect == "NoExecute"]
    new = [str(taint) for taint in claim.spec.taints if taint.effect == "NoExecute" and taint not in old]
    kept = claim.members.keys() & (before.members if before else {})
    if new and kept:
        summary = f"the new taint {some(new)} evicts every pod on {hosts(kept)} that does not tolerate it."
        report.warn(summary, code="pods-evicted", nodes=kept, input="taints")
    present = (claim.members.keys() & observed.fleet.enrolled) - claim.takes.keys()
    if evicting and (names := sorted(present if new else present - kept)):
        evicted, _ = _unsettled_pods(claim, names, claim.spec.removal, observed)
        blocked = _blocked(names, evicted, rulebook.FOR_A_NEW_TAINT, claim.spec.removal, observed)
        preview.refuse(blocked, report, f"put the taint {some(new or evicting)} on {{}}")


def _by_giver(claim: Claim, observed: Observation) -> dict[str, list[str]]:
    """Return the nodes that the claim takes, by the token of the holder that has them."""
    by_giver = defaultdict(list)
    for name, token in claim.takes.items():
        if token in observed.record.holders:
            by_giver[token].append(name)
    return by_giver


def _warn_of_takeover(names: list[str], holder: Holder, observed: Observation, report: Report) -> None:
    pods = _pods(names, observed, Removal())
    there = f", where {some(map(str, pods))} run{'s' if len(pods) == 1 else ''}" if pods else ""
    fix = "Check with its owners first, or exclude them."
    report.warn(f"takes {hosts(names)} from {holder}{there}.", fix, code="takeover", nodes=names, input="adopt")


def _blocked(
    names: list[str], evicted: list[Pod], rules: Sequence[Rule], policy: Removal, observed: Observation
) -> preview.Blockers:
    """Return the blockers of each of these nodes, which stay in the cluster while new taints evict some pods."""
    going, tainted_out = frozenset(names), tuple(evicted)
    cases = (Case(name, observed, policy, Asked("the program"), going, tainted_out=tainted_out) for name in names)
    return {case.name: found for case in cases if (found := rulebook.blockers(case, rules))}


def _policy_of(token: str, observed: Observation) -> Removal:
    """Return a giver's `removal`: the program's if that is known, else the record's, else one that waives nothing."""
    giver = next((each for each, found in entries.tokens_of(observed).items() if found == token), None)
    spec = giver.spec if giver and "removal" not in giver.unknown else observed.record.spec_of(token)
    return spec.removal if spec else Removal()


def _check_givers_limit(token: str, names: list[str], policy: Removal, observed: Observation, report: Report) -> None:
    """Refuse to take more nodes than the giver's `removal.max_nodes` lets go in one update."""
    holder = observed.record.holders[token]
    giver = f"{holder.kind} {quote(holder.name)}"
    held, old = len(renames.held_by(token, observed)), observed.record.spec_of(token)
    size = observed.size_of(old) if isinstance(old, PoolSpec) and old.has_terms else None
    due = 0 if size is None else max(held - size, 0)  # by its terms, which max_nodes does not limit
    if len(names) - due > policy.most_of(held):
        report.error(
            f"would take {len(names)} of {count(held, 'node')} ({hosts(names)}) from {giver}, whose "
            f"removal.max_nodes is {policy.max_nodes}.",
            "Move fewer in each update, or raise it.",
            code="too-many-nodes",
            nodes=names,
        )


def _unsettled_pods(
    claim: Claim, names: list[str], policy: Removal, observed: Observation
) -> tuple[list[Pod], list[Pod]]:
    """Return the pods that the claim's taints evict from these nodes, and those that no longer belong there."""
    displaced, evicted = [], []
    for name in names:
        if (node := observed.node(name)) is None:
            continue
        becomes = node_objects.as_member(node, claim, name, observed.token)
        for pod in _pods([name], observed, policy):
            if is_evicted(pod, node, becomes):
                evicted.append(pod)
            elif is_displaced(pod, node, becomes):
                displaced.append(pod)
    return evicted, displaced


def _warn_of_pods(names: list[str], evicted: list[Pod], displaced: list[Pod], report: Report) -> None:
    if evicted:
        summary = f"its NoExecute taint evicts {some(map(str, evicted))} from {hosts(names)}."
        report.warn(summary, code="pods-evicted", nodes=names, input="taints")
    if displaced:
        report.warn(
            f"{some(map(str, displaced))} will run on, but no longer belong on {hosts(names)} by their selectors or "
            "tolerations.",
            "Restart them to have them placed anew.",
            code="pods-displaced",
            nodes=names,
        )


def _pods(names: Collection[str], observed: Observation, policy: Removal) -> list[Pod]:
    workloads = observed.workloads(policy)
    return [pod for name in names for pod in removal.pods_to_evict(name, observed, workloads) if not pod.terminating]


def is_evicted(pod: Pod, node: NodeObject, becomes: NodeObject) -> bool:
    """Return whether the Node gets a NoExecute taint that this pod does not tolerate."""
    return any(t.effect == "NoExecute" and t not in node.taints and not pod.tolerates(t) for t in becomes.taints)


def is_displaced(pod: Pod, node: NodeObject, becomes: NodeObject) -> bool:
    """Return whether the pod runs on, although it could no longer be put on this Node."""
    return node.suits(pod) and not becomes.suits(pod)
