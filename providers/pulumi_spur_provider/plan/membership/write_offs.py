"""Planning `write_off`: which names are refused, which dropped nodes are dead for good, and what the preview says."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from ..model import volumes
from ..model.changes import WRITTEN_OFF, Step
from ..model.claims import Claim, ClusterClaim, Member
from ..model.observation import Observation
from ..model.owners import Holder
from ..nodes import removal
from ..nodes.write_offs import Doubt, doubt_about
from ..ownership import entries
from ..specs.specs import ClusterSpec, MembershipSpec
from ..syntax.diagnostics import Report, closest, hosts, some
from ..syntax.hostlist import natural
from .kubeconfig_advice import HOW_TO_GET_ACCESS

_REASON = "dead for good"


def check(spec: MembershipSpec, before: Claim | None, observed: Observation, report: Report) -> None:
    """Refuse each name in `write_off` that is listed for the first time, and is not a dead worker of this resource."""
    by_doubt = defaultdict(list)
    for name in sorted(spec.write_off, key=natural):
        if _is_first_listed(name, before, observed) and (doubt := _why_refused(name, spec, before, observed)):
            by_doubt[doubt].append(name)
    for (code, cause, fix), names in by_doubt.items():
        report.error(f"cannot write off {hosts(names)}: {cause}.", fix, code=code, nodes=names, input="write_off")


def _is_first_listed(name: str, before: Claim | None, observed: Observation) -> bool:
    """Return whether this edit lists the node, or the update that did so put nothing on record."""
    if before is None or name not in before.spec.write_off:
        return True
    is_on_record = name in observed.record.details.write_offs
    is_a_persons_update = observed.seen is not None and not observed.is_unattended  # a round writes nothing off
    return is_a_persons_update and not is_on_record and _is_ours(name, before, observed)


def _is_ours(name: str, before: Claim | None, observed: Observation) -> bool:
    """Return whether the node is in the cluster, and is this claim's to wipe."""
    if before is None or name not in observed.fleet.enrolled:
        return False
    as_cluster = isinstance(before, ClusterClaim)
    is_inherited = as_cluster and name in observed.record.abandoned
    is_claimed = name in before.releasing or (name in before.members and not before.members[name].borrowed)
    return (is_claimed or is_inherited) and observed.may_be_ours(name, as_cluster=as_cluster)


def _why_refused(name: str, spec: MembershipSpec, before: Claim | None, observed: Observation) -> Doubt | None:
    """Return why this node cannot be written off, or None if it can."""
    fleet = observed.fleet
    if name in fleet.cluster.control_plane:
        fix = "Repair it, or rebuild the cluster with other control_plane_nodes."
        return Doubt("control-plane-written-off", "it is a control plane, which Spur cannot replace", fix)
    if not observed.has_access:
        return Doubt("no-kubernetes-access", "that needs Kubernetes access, to delete its Node", HOW_TO_GET_ACCESS)
    if not _is_ours(name, before, observed):
        return _why_not_ours(name, spec, before, observed)
    if pool := _pool_that_keeps(name, observed):
        return Doubt("node-in-a-pool", f"{pool} labels it, and would make its Node again", "Exclude it there.")
    if fleet.cluster.whole_fleet or not fleet.abilities.changes_members:
        fix = "Take it out of write_off. To free its pods, delete its Node with kubectl."
        return Doubt("members-are-fixed", "Spur could not remove it from this cluster if it came back", fix)
    return doubt_about(name, observed)


def _pool_that_keeps(name: str, observed: Observation) -> Holder | None:
    """Return the pool that labels this worker of the cluster's scope, unless this program excludes it there."""
    token = observed.record.pools.get(name)
    if token is None or token == observed.token:
        return None
    specs = [declared.spec for declared, its_token in entries.tokens_of(observed).items() if its_token == token]
    is_excluded = any(spec and name in spec.excluded for spec in specs)
    return None if is_excluded else observed.record.holders[token]


def _why_not_ours(name: str, spec: MembershipSpec, before: Claim | None, observed: Observation) -> Doubt:
    """Return whose the node is instead, or which of ours may have been meant."""
    record, fleet = observed.record, observed.fleet
    if name not in fleet.nodes and name not in fleet.enrolled:
        meant = closest(name, {*before.owned, *before.releasing} - spec.write_off) if before else None
        return Doubt("unknown-node", "it is not in the fleet", f"Did you mean {meant}?" if meant else "Check the name.")
    if name in record.abandoned and not isinstance(spec, ClusterSpec):
        return Doubt(
            "node-not-ours", "a deleted pool has left it to the cluster", "List it in the cluster's write_off."
        )
    if name in fleet.enrolled and record.owners.get(name, observed.token) != observed.token:
        is_labelled_here = before is not None and name in before.members
        fix = "List it in write_off there" + (", and exclude it here." if is_labelled_here else ".")
        if name in record.written_off:  # as when that pool is renamed
            fix = "It is written off already, so list it in exclude here."
        return Doubt("node-not-ours", f"it belongs to {record.holders[record.owners[name]]}", fix)
    return Doubt("node-not-ours", "it is not a member here", "To keep it from being chosen, list it in exclude.")


def divide(claim: Claim, before: Claim | None, observed: Observation) -> tuple[dict[str, Member], dict[str, Member]]:
    """Return the claim's dropped nodes in two parts: those that are written off, and those that go by the rules."""
    written_off, others = {}, {}
    for name, member in claim.releasing.items():
        is_listed = name in claim.spec.write_off or (member.inherited and name in observed.record.written_off)
        is_dropped_now = before is not None and name in before.members
        changes: dict[str, object] = {"was_written_off": is_listed or (member.was_written_off and not is_dropped_now)}
        if is_listed and is_dropped_now:
            changes["dropped_for"] = WRITTEN_OFF
        if is_listed and _is_still_dead(name, claim, observed):
            written_off[name] = member.but(is_written_off=True, state="leaving", taker=None, **changes)
        else:
            others[name] = member.but(is_written_off=False, **changes)
    return written_off, others


def _is_still_dead(name: str, claim: Claim, observed: Observation) -> bool:
    """Return whether this listed node is written off already, or is so by this plan."""
    if observed.seen is None:  # nothing is done in an outage, and nothing is undone
        return claim.releasing[name].is_written_off and observed.fleet.down(name)
    return observed.is_written_off(name) or _is_due(name, claim, observed)


def _is_due(name: str, claim: Claim, observed: Observation) -> bool:
    """Return whether this plan writes the node off. Only a person's update does, also for one that has died again."""
    if name not in claim.spec.write_off or observed.is_unattended or doubt_about(name, observed):
        return False
    node = observed.node(name)
    return name not in observed.record.details.write_offs or (node is not None and not node.terminating)


def steps(claim: Claim, written_off: Mapping[str, Member], observed: Observation) -> Iterator[Step]:
    """Yield a step for each of these nodes whose write-off is not finished."""
    for name in written_off:
        if observed.seen and not observed.is_written_off(name):
            yield Step(name, "write off", _REASON, claim.in_words, WRITTEN_OFF)


def warn(claim: Claim, observed: Observation, report: Report) -> None:
    """Say what the claim's write-offs do to pods and volumes, and which Nodes a finalizer keeps."""
    if names := claim.effects.write_offs:
        _warn_of_pods(names, claim, observed, report)
        _warn_of_volumes(names, claim, observed, report)
    for name in sorted(claim.spec.write_off & claim.releasing.keys(), key=natural):
        node = observed.node(name)
        if node and node.finalizers and observed.fleet.down(name):
            summary = f"the finalizer {some(node.finalizers, 3)} can keep the Node of {name}, and so its pods."
            report.warn(summary, "If it does, take it off the Node.", code="held-by-finalizer", nodes=[name])


def _warn_of_pods(names: Collection[str], claim: Claim, observed: Observation, report: Report) -> None:
    workloads = observed.workloads(claim.spec.removal)
    pods = [pod for name in sorted(names, key=natural) for pod in removal.pods_to_evict(name, observed, workloads)]
    with_pods = f", and Kubernetes then deletes {some((f'pod {pod}' for pod in pods), 4)}" if pods else ""
    summary = f"writes off {hosts(names)}: it deletes the Node{with_pods}."
    fix = "See that the machine is switched off: one that is only cut off would run its pods a second time."
    report.warn(summary, fix, code="written-off", nodes=names, input="write_off")


def _warn_of_volumes(names: Collection[str], claim: Claim, observed: Observation, report: Report) -> None:
    workloads = observed.workloads(claim.spec.removal)
    bound = {}
    for name in sorted(names, key=natural):
        if found := [each for each in volumes.local_volumes(name, names, observed, workloads) if each.bound]:
            bound[name] = found
    if bound:
        claims = some(dict.fromkeys(str(volume) for found in bound.values() for volume in found))
        summary = f"the data of {claims} stays on {hosts(bound)}, and a pod that uses it stays Pending."
        fix = "To start that pod elsewhere with an empty volume, delete the claim and the pod after this update."
        report.warn(summary, fix, code="volume-written-off", nodes=bound, input="write_off")
