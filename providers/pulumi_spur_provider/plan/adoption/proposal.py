"""The inputs of a cluster and its pools that adopt what is running, checked by planning their first update."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from ..choice.availability import Neighbours
from ..membership.cluster import plan_cluster
from ..membership.pool import plan_pool
from ..model.claims import PoolClaim
from ..model.objects import NodeObject
from ..model.observation import Observation
from ..model.program import Declaration, Program
from ..specs import inputs
from ..specs.specs import ClusterSpec, PoolSpec
from ..syntax.diagnostics import Report, hosts, hosts_are
from ..syntax.hostlist import fold
from ..syntax.node_names import SAME_NAMES
from . import cluster, pools

CLUSTER_NAME = "platform"

Inputs = dict[str, Any]


@dataclass(frozen=True)
class Proposal:
    """The inputs of the cluster, and of each pool by its name."""

    cluster: Inputs
    pools: dict[str, Inputs]
    pools_only_label: bool  # Spur allows no change of members, so all nodes are the cluster's own


def propose(observed: Observation, report: Report) -> Proposal | None:
    """Return the inputs that adopt the cluster as it is, or None with the reason in the report."""
    cluster.check(observed, report)
    if report.errors:
        return None
    observed = cluster.with_node_names(observed, report)
    if report.errors:
        return None
    nodes = _free_workers(observed, report)
    cluster.check_unmarked(nodes, report)
    zone_label = cluster.zone_label(observed, report)
    if report.errors:
        return None

    status = observed.fleet.cluster
    only_label = status.whole_fleet or status.single
    groups = pools.group(nodes, report)
    if only_label:
        groups = _without_unfit_nodes(groups, observed, report)
    taken = {CLUSTER_NAME, *(holder.name for holder in observed.record.holders.values())}
    pool_inputs = {name: _pool(shared, groups[shared]) for name, shared in pools.named(groups, taken).items()}
    in_pools = () if only_label else [name for names in groups.values() for name in names]
    proposal = Proposal(_cluster(in_pools, zone_label, observed), pool_inputs, only_label)
    _check_first_update(proposal, observed.as_an_admin, report)
    if proposal.pools and not report.errors:
        report.note(
            "from its first update on, the program owns the labels and taints in it, and puts them back if removed.",
            "If one is only there for a while, such as a taint for maintenance, take it out of the program first.",
            code="program-owns-labels",
        )
    return None if report.errors else proposal


def _free_workers(observed: Observation, report: Report) -> dict[str, NodeObject]:
    """Return the Nodes of the workers that a new pool may have, by Spur's names. Note those that it may not."""
    record, workers = observed.record, cluster.workers(observed)
    for holder in record.holders.values():
        if theirs := holder.all_nodes & workers:
            report.note(
                f"{hosts_are(theirs)} in {holder}, and so in no pool here.", code="node-has-owner", nodes=theirs
            )
    free = workers.difference(record.pools)
    if missing := [name for name in free if not observed.has_joined(name)]:
        summary = f"there is no Node for {hosts(missing)}, so the cluster has that among its own nodes, in no pool."
        report.note(summary, code="node-not-ready", nodes=missing)
    if down := [name for name in free if observed.fleet.down(name)]:
        fix = "If it is dead for good, list it in write_off after the first update."
        report.note(f"{hosts_are(down)} down, and stays a member.", fix, code="node-down", nodes=down)
    return {name: node for name in free if (node := observed.node(name)) and node.joined}


def _without_unfit_nodes(
    groups: dict[pools.Group, list[str]], observed: Observation, report: Report
) -> dict[pools.Group, list[str]]:
    """Return the groups without the nodes that are down, drained or reserved, which a pool refuses to label."""
    fleet = observed.fleet
    unfit = {
        name
        for names in groups.values()
        for name in names
        if name not in fleet.nodes or fleet.down(name) or fleet.nodes[name].unfit
    }
    if unfit:
        summary = f"{hosts_are(unfit)} down, drained or reserved in Spur, and so in no pool."
        report.note(summary, "Add it to a pool's nodes once that is over.", code="node-unavailable", nodes=unfit)
    fit = {shared: [name for name in names if name not in unfit] for shared, names in groups.items()}
    return {shared: names for shared, names in fit.items() if names}


def _cluster(in_pools: Collection[str], zone_label: str | None, observed: Observation) -> Inputs:
    """Return the cluster's inputs. Its own nodes are the members that no pool owns."""
    status, own = observed.fleet.cluster, observed.fleet.enrolled.difference(in_pools, observed.record.owners)
    given: Inputs = {"all_nodes": True} if status.whole_fleet else {"nodes": fold(own)}
    given["control_plane_nodes"] = ",".join(status.control_plane)
    if zone_label:
        given["zone_label"] = zone_label
    if observed.node_names != SAME_NAMES:
        given["node_names"] = observed.node_names.as_written()
    return given | {"adopt": True}


def _pool(shared: pools.Group, names: Collection[str]) -> Inputs:
    given = {"nodes": fold(names), "labels": dict(shared.labels), "taints": list(map(str, shared.taints))}
    return {key: value for key, value in given.items() if value} | {"adopt": True}


def _check_first_update(proposal: Proposal, observed: Observation, report: Report) -> None:
    """Refuse a proposal whose first update the planner would refuse, or in which a node would join or leave."""
    declared = [Declaration("cluster", CLUSTER_NAME, proposal.cluster)]
    declared += [Declaration("pool", name, given | {"name": name}, name=name) for name, given in proposal.pools.items()]
    observed = replace(observed, program=Program(tuple(declared), complete=True), anchor=CLUSTER_NAME)
    first, *rest = (
        replace(observed, token=each.resource, resource=each.resource, holder=each.holder) for each in declared
    )
    found = Report()
    spec = inputs.parse(ClusterSpec, proposal.cluster, found)
    home = plan_cluster(spec, None, first, found) if spec else None
    planned: list[PoolClaim] = []
    for each, seen_by_pool in zip(declared[1:], rest, strict=True):
        pool_spec = inputs.parse(PoolSpec, each.given, found)
        if found.errors or home is None or pool_spec is None:
            break
        if claim := plan_pool(pool_spec, None, Neighbours(home, CLUSTER_NAME, tuple(planned)), seen_by_pool, found):
            planned.append(claim)
    report.errors += [replace(each, summary=f"its first update would fail: {each.summary}") for each in found.errors]
    claims = [home, *planned] if home and not found.errors else []
    if moving := {name for claim in claims for name in claim.effects.enrol | claim.effects.wipe}:
        summary = f"{hosts_are(moving)} joining or leaving the cluster."
        report.error(summary, "Try again once that is done.", code="cannot-adopt", nodes=moving)
