"""Telling which Node is whose: checking `node_names`, and noticing where it is missing."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable

from ..model.claims import Claim
from ..model.observation import Observation
from ..syntax.diagnostics import Report, hosts, misspelt, some
from ..syntax.hostlist import natural
from ..syntax.node_names import PLACEHOLDER, SAME_NAMES, NodeNames


def unexplained(observed: Observation) -> list[str]:
    """Return the Nodes, live or dead, that a kubelet has registered and that belong to no member."""
    nodes = observed.seen.nodes if observed.seen else {}
    # One that we were resetting is explained, although Spur may have let its machine go by now.
    return sorted(
        name
        for name, node in nodes.items()
        if node.joined and not (node.resetting or node.terminating) and name not in observed.nodes_in_use
    )


def advise_if_unidentified(name: str, observed: Observation) -> str | None:
    """Return what to do if we cannot tell which Node is this member's, and otherwise None.

    A member with no Node of its name is known never to have joined only if every Node is some other member's.
    """
    if observed.seen is None or observed.has_joined(name):
        return None
    nodes = unexplained(observed)
    if not nodes:
        return None
    return likely_cause([name], observed) or (
        f"No member explains the Node {some(nodes, 4)}. If that is its host name, set node_names on the "
        "cluster. If it is left over, delete it."
    )


def unjoined(observed: Observation) -> list[str]:
    """Return the cluster's workers that seem never to have joined, whichever stack has them."""
    return [
        name
        for name in observed.fleet.enrolled.difference(observed.fleet.cluster.control_plane)
        if not (observed.has_joined(name) or observed.is_written_off(name))
    ]


def lookalikes(names: Iterable[str], observed: Observation) -> dict[str, str]:
    """Return for each of these members the live, unexplained Node that differs from it only in its domain, if any."""
    by_host = {node.partition(".")[0]: node for node in _live_unexplained(observed)}
    return {name: node for name in sorted(names, key=natural) if (node := by_host.get(name.lower().partition(".")[0]))}


def likely_cause(names: Collection[str], observed: Observation) -> str | None:
    """Return the advice to set `node_names`, if a live Node that no member explains may be one of these members'.

    The advice has the value to set, where that can be told without guessing.
    """
    everyone = unjoined(observed)
    others = set(lookalikes(set(everyone) - set(names), observed).values())
    if not (nodes := [node for node in _live_unexplained(observed) if node not in others]):
        return None
    pairs = lookalikes(names, observed)
    if not pairs and len(everyone) == len(nodes) == 1:  # else a guess could give it another member's Node
        pairs = dict(zip(everyone, nodes, strict=True))
    setting: str | dict[str, str] = {min(names, key=natural): "its host name"}
    if pairs:
        setting = suggest_node_names(lookalikes(everyone, observed) | pairs, observed)
    return (
        f"No member explains the live Node {some(nodes, 4)}, so the likely cause is a host name that is not Spur's "
        f"name. Set node_names={json.dumps(setting)} on the cluster."
    )


def _live_unexplained(observed: Observation) -> list[str]:
    return [name for name in unexplained(observed) if observed.seen and observed.seen.nodes[name].kubelet == "live"]


def suggest_node_names(pairs: dict[str, str], observed: Observation) -> str | dict[str, str]:
    """Return a `node_names` that gives these members these Nodes, and keeps those of all that have joined.

    It is a template if one fits them all, and otherwise a map.
    """
    joined = {name: observed.node_names.of(name) for name in observed.fleet.enrolled if observed.has_joined(name)}
    known = joined | pairs
    templates = {node.replace(name.lower(), PLACEHOLDER, 1) for name, node in known.items()}
    if len(templates) == 1 and PLACEHOLDER in (template := templates.pop()):
        return template
    return {
        name: node for name, node in sorted((observed.node_names.differing | known).items()) if node != name.lower()
    }


def check_distinct(claim: Claim, others: Iterable[str], observed: Observation, report: Report) -> None:
    """Refuse a plan in which two workers would have the same Node. `others` are those that earlier claims plan."""
    control_planes = set(observed.fleet.cluster.control_plane)
    control_planes.update(name for name, member in claim.members.items() if member.role == "controller")
    by_node = defaultdict(list)
    for name in sorted(observed.fleet.enrolled.union(claim.members, others) - control_planes):
        by_node[claim.node_names.of(name)].append(name)
    for node, twins in by_node.items():
        if len(twins) > 1:
            summary = f"{' and '.join(twins)} would both be the Kubernetes Node {node}."
            report.error(summary, "Exclude one, or correct node_names.", code="shared-node", nodes=twins)


def check_change(claim: Claim, before: Claim | None, observed: Observation, report: Report) -> None:
    """Check a change of `node_names`: it must not rename a live Node, and needs the Nodes in view."""
    new, recorded = claim.node_names, observed.seen.node_names if observed.seen else None
    old = recorded or (before.node_names if before else SAME_NAMES)
    if new == old:
        return
    _warn_of_misspelt_names(new, observed, report)
    if observed.unreachable and observed.fleet.cluster.phase == "ready":
        summary = f"cannot change node_names without seeing the Nodes: {observed.unreachable}"
        report.error(summary, code="kubernetes-unreachable", input="node_names")
    _refuse_renaming_live_nodes(old, new, observed, report)


def _warn_of_misspelt_names(new: NodeNames, observed: Observation, report: Report) -> None:
    """Warn if the setting has a name that the fleet lacks, and lacks a similar one that the fleet has."""
    absent = [name for name in new.differing if name not in observed.fleet.nodes]
    if probably := set(misspelt(absent, observed.fleet.nodes)) - new.differing.keys():
        summary = f"node_names has names that are not in the fleet, and lacks {hosts(probably)}."
        report.warn(summary, "Did you mean that?", code="misspelt-name", nodes=probably, input="node_names")


def _refuse_renaming_live_nodes(old: NodeNames, new: NodeNames, observed: Observation, report: Report) -> None:
    """Refuse to point a member away from a live Node. Its pods and volumes would go unchecked under the new name."""
    nodes, moved = observed.seen.nodes if observed.seen else {}, {}
    for name in sorted(observed.fleet.enrolled, key=natural):
        node = nodes.get(old.of(name))
        is_live = node is not None and node.joined and node.kubelet == "live"
        if is_live and new.of(name) != old.of(name):
            moved[name] = old.of(name)
    if moved:
        changes = some((f"{name} from {node} to {new.of(name)}" for name, node in moved.items()), 3)
        report.error(
            f"node_names would point {changes}, although a kubelet is live on the first.",
            f"Keep the present name: the setting was {json.dumps(old.as_written())}. "
            "To rename a host, give it back first.",
            code="node-renamed",
            nodes=moved,
            input="node_names",
        )
