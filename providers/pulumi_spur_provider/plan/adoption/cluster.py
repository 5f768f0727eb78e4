"""What a program must say to adopt the running cluster, and the clusters for which none can be written."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ..model.objects import NodeObject
from ..model.observation import Observation
from ..nodes import naming
from ..syntax import labels
from ..syntax.diagnostics import Report, hosts, hosts_are, some
from ..syntax.node_names import PLACEHOLDER, NodeNames


def check(observed: Observation, report: Report) -> None:
    """Refuse a cluster that is not ready, cannot be read, or is a stack's already."""
    status, record = observed.fleet.cluster, observed.record
    owners = [holder for token, holder in record.holders.items() if token == record.cluster or holder.home]
    if not status.running:
        fix = "`pulumi-spur fleet` shows the nodes on which a ScopedK0sCluster can start one."
        report.error("no cluster is running, so there is none to adopt.", fix, code="no-cluster")
    elif status.phase != "ready":
        report.error(f"the cluster is {status.phase}.", "Try again once Spur calls it ready.", code="cannot-adopt")
    elif observed.seen is None:
        summary = "cannot see the Nodes' labels, or who owns them, without Kubernetes"
        report.error(f"{summary}: {observed.unreachable or 'there is no access.'}", code="kubernetes-unreachable")
    elif owners or record.cluster:
        report.error(
            f"the cluster belongs to {f'the stack {owners[0].stack}' if owners else 'a stack'} already.",
            "Add pools to it with ScopedK0sCluster.get(). If that stack is gone, declare a ScopedK0sCluster with "
            "adopt=True, and the nodes that `pulumi-spur fleet` lists for the cluster.",
            code="cluster-has-owner",
        )
    elif abandoned := record.abandoned & observed.fleet.enrolled:
        summary = f"{hosts_are(abandoned)} left from a deleted pool, and the cluster's new stack would wipe that."
        report.error(summary, "Remove it from the cluster first.", code="cannot-adopt", nodes=abandoned)


def with_node_names(observed: Observation, report: Report) -> Observation:
    """Return the observation with `node_names` that give each worker its Node. Refuse if that would take a guess.

    A Node is a worker's if their names differ only in the domain, and neither has another such match.
    """
    nodes, members = defaultdict(list), defaultdict(list)
    for node in naming.unexplained(observed):
        nodes[node.partition(".")[0]].append(node)
    for name in _without_a_node(observed):
        members[name.lower().partition(".")[0]].append(name)
    pairs = {names[0]: nodes[host][0] for host, names in members.items() if len(names) == len(nodes[host]) == 1}
    if pairs:
        observed = replace(observed, node_names=NodeNames.from_written(naming.suggest_node_names(pairs, observed)))
    missing, spare = _without_a_node(observed), naming.unexplained(observed)
    if missing and spare:
        report.error(
            f"cannot tell which Node is whose: no Node is named after {hosts(missing)}, and no member explains the "
            f"Node {some(spare, 4)}.",
            f'Pass --node-names, as MEMBER=NODE,... or a template such as "{PLACEHOLDER}.lan". If a Node is left over, '
            "delete it.",
            code="unknown-node-names",
            nodes=missing,
        )
    elif spare:
        report.note(f"the Node {some(spare, 4)} is of no member of Spur's, and is left alone.", code="unknown-node")
    return observed


def _without_a_node(observed: Observation) -> list[str]:
    return [name for name in workers(observed) if not (observed.has_joined(name) or observed.is_written_off(name))]


def workers(observed: Observation) -> frozenset[str]:
    """Return the members that have a kubelet. A control plane has one only in a cluster of one node."""
    status = observed.fleet.cluster
    return observed.fleet.enrolled.difference(() if status.single else status.control_plane)


def check_unmarked(nodes: Mapping[str, NodeObject], report: Report) -> None:
    """Refuse Nodes with the marks of a pool that is not on record. Adopting them would change what pods select."""
    marked = [name for name, node in nodes.items() if labels.POOL in node.labels or node.resetting]
    if marked:
        report.error(
            f"{hosts_are(marked)} marked by a pool that is not in the owner record.",
            "Run an update of that pool's stack. If the stack is gone, declare the pool again with adopt=True.",
            code="cannot-adopt",
            nodes=marked,
        )


def zone_label(observed: Observation, report: Report) -> str | None:
    """Return the `zone_label` with which every Node keeps its zone, or None for the default. Refuse if none does."""
    nodes = {
        name: node for name in workers(observed).difference(observed.record.owners) if (node := observed.node(name))
    }
    zones = {name: node.labels[labels.ZONE] for name, node in nodes.items() if labels.ZONE in node.labels}
    machines = {name: observed.fleet.machines[name] for name in zones if name in observed.fleet.machines}
    in_spur = {name: machine.zone(None) for name, machine in machines.items()}
    if differing := [name for name, zone in in_spur.items() if zone not in (None, zones[name])]:
        for key in sorted(machines[min(differing)].labels):
            if all(machine.zone(key) == zones[name] for name, machine in machines.items()):
                return key
        report.error(
            f"the zone of {hosts(differing)} in Spur is not its Node's {labels.ZONE}. An update would overwrite "
            "that label, which pods and volumes go by.",
            "Make them agree first.",
            code="zones-differ",
            nodes=differing,
        )
    elif unzoned := [name for name, zone in in_spur.items() if zone is None]:
        summary = f"Spur has no zone for {hosts(unzoned)}. The label stays, and new nodes will have none."
        report.note(summary, "Give the machines the label zone in Spur.", code="not-a-pool-input", nodes=unzoned)
    return None
