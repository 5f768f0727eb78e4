"""The checks on a pool that do not depend on how its nodes are chosen."""

from ..choice.availability import Neighbours
from ..choice.pool import Pool
from ..model.claims import PoolClaim
from ..model.observation import Observation
from ..selection import selection
from ..specs.specs import PoolSpec
from ..syntax.diagnostics import Report, hosts, hosts_are, some
from . import control_plane, write_offs
from .kubeconfig_advice import HOW_TO_GET_ACCESS


def check_record(neighbours: Neighbours, observed: Observation, report: Report) -> None:
    """Refuse a kubeconfig that leads to another stack's cluster, and a rebuild over other stacks' pools.

    The cluster's own plan cannot see either, if only its pools have Kubernetes access.
    """
    record, cluster = observed.record, neighbours.cluster
    if not neighbours.home:
        return
    if record.cluster not in (None, neighbours.home, cluster.takes_from) and cluster.origin == "started":
        owner = record.holders.get(record.cluster or "", "another stack")
        summary = f"its kubeconfig leads to {owner}, and not to this stack's cluster."
        report.error(summary, "Check where it points.", code="cluster-mismatch", input="kubeconfig")
    foreign = record.foreign_pools(neighbours.home, observed.stack)
    if foreign and control_plane.awaits_rebuild(cluster, observed.fleet):
        summary = f"its cluster cannot be rebuilt while that holds {some(map(str, foreign))}."
        report.error(summary, "Remove those first.", code="foreign-pools")


def check_inputs(pool: Pool, report: Report) -> bool:
    """Report what is wrong with the pool's inputs, and return whether its nodes can be chosen all the same."""
    spec = pool.spec
    if not pool.observed.has_access:
        summary = "needs Kubernetes access, to label its Nodes and to record that it owns them."
        report.error(summary, HOW_TO_GET_ACCESS, code="no-kubernetes-access", input="kubeconfig")
    if any(earlier.spec.name == spec.name for earlier in pool.neighbours.earlier):
        summary = "another pool in this program has the same name."
        report.error(summary, "Give one of them name=.", code="duplicate-name", input="name")
    errors_so_far = len(report.errors)
    write_offs.check(spec, pool.before, pool.observed, report)
    selection.check(spec, pool.before.spec if pool.before else None, pool.machines, report)
    if spec.schedule and spec.size is None:
        summary = "schedule needs a size for the time outside its windows, as no size means every match."
        report.error(summary, "Set size=0 to lend nothing then.", code="missing-input", input="size")
    _check_upkeep(spec, report)
    return len(report.errors) == errors_so_far


def _check_upkeep(spec: PoolSpec, report: Report) -> None:
    """Refuse `autoscale` or `repair` with no size, and a `max` that leaves no room for the sizes or the spares."""
    if spec.size is None and spec.autoscale:
        summary = "autoscale needs a size, which is the least that the pool keeps."
        report.error(summary, "Set size=0 to lend nothing while no pod asks.", code="missing-input", input="size")
    if spec.size is None and spec.repair:
        summary = "repair needs a size, as a pool with none has every match and so no other node to take."
        report.error(summary, "Set size to fewer than the nodes that match.", code="missing-input", input="size")
    if spec.autoscale is None:
        return
    floors = {
        "size": spec.size or 0,
        "the size of a window": max((window.size for window in spec.schedule), default=0),
        "autoscale.spare": spec.autoscale.spare,
    }
    what, floor = max(floors.items(), key=lambda item: item[1])
    if spec.autoscale.max < floor:
        summary = f"autoscale.max is {spec.autoscale.max:,}, and {what} is {floor:,}."
        report.error(
            summary, f"Raise max to {floor:,} or more, or lower {what}.", code="max-too-low", input="autoscale"
        )


def check_claim(claim: PoolClaim, pool: Pool, report: Report) -> None:
    """Report a planned pool's conflicts with its neighbours, the batch jobs on its nodes, and an unread record."""
    _check_shared_nodes(claim, pool.neighbours, pool.observed, report)
    _warn_of_namesakes(claim, pool.observed, report)
    _warn_of_jobs(claim, pool.observed, report)
    if pool.observed.unreachable:
        _check_without_kubernetes(claim, pool, report)


def _check_shared_nodes(claim: PoolClaim, neighbours: Neighbours, observed: Observation, report: Report) -> None:
    """Refuse a member that the cluster drops from under the pool, or that another resource has too."""
    cluster = neighbours.cluster
    labelled = claim.members.keys() - claim.owned
    if dropped := labelled & cluster.releasing.keys() & observed.fleet.enrolled:
        summary = f"uses {hosts(dropped)}, which the cluster drops from its scope."
        report.error(summary, "Exclude it here too, or keep it there.", code="node-in-use", nodes=dropped)
    shared = {rival.subject: claim.members.keys() & rival.members.keys() for rival in neighbours.earlier}
    if cluster.origin != "referenced":
        shared[cluster.subject] = cluster.members.keys() & claim.owned
    for rival, names in shared.items():
        if names:
            summary = f"keeps {hosts(names)}, which {rival} takes too."
            report.error(summary, "Exclude it from one of them.", code="two-owners", nodes=names)


def _warn_of_namesakes(claim: PoolClaim, observed: Observation, report: Report) -> None:
    for token, holder in observed.record.holders.items():
        if holder.in_words == claim.in_words and token != observed.token and not observed.is_of_this_stack(token):
            summary = f"{holder} has the same name, so pods that ask for one may land in the other."
            report.warn(summary, code="duplicate-name", input="name")


def _warn_of_jobs(claim: PoolClaim, observed: Observation, report: Report) -> None:
    """Name the batch jobs that pods will share a node with, or that a joining node waits for."""
    fleet = observed.fleet
    busy = [name for name in claim.effects.enrol if fleet.busy(name)]
    if busy and claim.spec.busy_nodes == "share":
        summary = f"pods will share {hosts(busy)} with {fleet.describe_jobs(busy)}."
        report.warn(summary, code="shared-with-jobs", nodes=busy)
    if waiting := [name for name, member in claim.members.items() if member.state == "joining"]:
        jobs = fleet.describe_jobs(waiting)
        summary = f"{hosts_are(waiting)} joining, and tainted until an update finds no job there. Now: {jobs}."
        report.warn(summary, code="node-joining", nodes=waiting)


def _check_without_kubernetes(claim: PoolClaim, pool: Pool, report: Report) -> None:
    """Refuse any change while a working cluster cannot be reached. With no change, only warn."""
    observed = pool.observed
    if any(error.code == "kubernetes-unreachable" for error in report.errors) or claim.effects.due:
        return  # a check on its steps has refused it already
    is_changed = pool.before is None or claim.revision != pool.before.revision
    if is_changed and observed.fleet.cluster.phase == "ready":
        report.error(f"cannot be changed without Kubernetes: {observed.unreachable}", code="kubernetes-unreachable")
    else:
        summary = f"Node objects and the owner record were not checked: {observed.unreachable}"
        report.warn(summary, code="kubernetes-unreachable")
