"""The checks on a node that changes hands without a wipe. Its labels and taints change under its pods."""

from collections import defaultdict
from collections.abc import Collection

from ..model.claims import Claim
from ..model.objects import NodeObject
from ..model.observation import Observation
from ..model.pods import Pod
from ..model.volumes import local_volumes
from ..ownership import allocation, renames
from ..specs.specs import PoolSpec, Removal
from ..syntax.diagnostics import Report, count, hosts, quote, some
from . import node_objects, removal


def check(claim: Claim, before: Claim | None, site: Observation, report: Report) -> None:
    """For the claim that takes the nodes, which alone knows what they become."""
    by_giver = defaultdict(list)
    for name, token in claim.takes.items():
        if token in site.record.holders:
            by_giver[token].append(name)
    for token, names in by_giver.items():
        holder = site.record.holders[token]
        if not site.is_of_this_stack(token):
            pods = _pods(names, site, Removal())
            there = f", where {some(map(str, pods))} run{'s' if len(pods) == 1 else ''}" if pods else ""
            fix = "Agree that with its owners, or exclude them."
            report.warn(f"takes {hosts(names)} from {holder}{there}.", fix, code="takeover", nodes=names, input="adopt")
            continue
        is_rename = before is None and claim.spec.adopt and renames.held_by(token, site) == set(names)
        policy = _policy_of(token, site)
        if not is_rename:
            _check_givers_policy(token, names, policy, site, report)
        _check_pods(claim, names, policy, site, report)


def _policy_of(token: str, site: Observation) -> Removal:
    """The program's if that is known, else the record's, else one that waives nothing."""
    giver = next((each for each, found in allocation.tokens_of(site).items() if found == token), None)
    spec = giver.spec if giver and "removal" not in giver.unknown else site.record.spec_of(token)
    return spec.removal if spec else Removal()


def _check_givers_policy(token: str, names: list[str], policy: Removal, site: Observation, report: Report) -> None:
    holder = site.record.holders[token]
    giver = f"{holder.kind} {quote(holder.name)}"
    held, old = len(renames.held_by(token, site)), site.record.spec_of(token)
    size = site.size_of(old) if isinstance(old, PoolSpec) and old.has_terms else None
    due = 0 if size is None else max(held - size, 0)  # by its terms, which max_nodes does not limit
    if len(names) - due > policy.most_of(held):
        report.error(
            f"would take {len(names)} of {count(held, 'node')} ({hosts(names)}) from {giver}, whose "
            f"removal.max_nodes is {policy.max_nodes}.",
            "Move fewer in each update, or raise it.",
            code="too-many-nodes",
            nodes=names,
        )
    workloads = site.workloads(policy)
    volumes = {name: found for name in names if (found := local_volumes(name, names, site, workloads))}
    if volumes and not policy.allow_volume_loss:
        report.error(
            f"cannot take {hosts(volumes)} from {giver}: the pods of "
            f"{some(str(volume) for found in volumes.values() for volume in found)} could lose their way to it.",
            f'Move the data, or set removal={{"allow_volume_loss": True}} on {giver}.',
            code="local-volume",
            nodes=volumes,
        )


def _check_pods(claim: Claim, names: list[str], policy: Removal, site: Observation, report: Report) -> None:
    displaced, evicted = [], []
    for name in names:
        if (node := site.node(name)) is None:
            continue
        becomes = node_objects.as_member(node, claim, name, site.token)
        for pod in _pods([name], site, policy):
            if is_evicted(pod, node, becomes):
                evicted.append(pod)
            elif is_displaced(pod, node, becomes):
                displaced.append(pod)
    for budget in () if policy.ignore_disruption_budgets else site.workloads(policy).budgets:
        if len(covered := [pod for pod in evicted if budget.covers(pod) and pod.ready]) > budget.allowed:
            report.error(
                f"cannot take {hosts(names)}: its NoExecute taint would evict {some(map(str, covered), 3)} at once, "
                f"and disruption budget {budget} allows {count(budget.allowed, 'eviction')}.",
                "Move the pods first, or add that taint in a later update.",
                code="disruption-budget",
                nodes=names,
            )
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


def _pods(names: Collection[str], site: Observation, policy: Removal) -> list[Pod]:
    workloads = site.workloads(policy)
    return [pod for name in names for pod in removal.pods_to_evict(name, site, workloads) if not pod.terminating]


def is_evicted(pod: Pod, node: NodeObject, becomes: NodeObject) -> bool:
    return any(t.effect == "NoExecute" and t not in node.taints and not pod.tolerates(t) for t in becomes.taints)


def is_displaced(pod: Pod, node: NodeObject, becomes: NodeObject) -> bool:
    """Whether it runs on, although it could no longer be put there."""
    return node.suits(pod) and not becomes.suits(pod)
