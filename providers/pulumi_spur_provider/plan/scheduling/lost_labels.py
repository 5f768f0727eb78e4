"""The warning for labels and taints that leave a pool with the nodes on which somebody set them by hand."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ..model import constraints
from ..model.claims import PoolClaim
from ..model.objects import NodeObject
from ..model.observation import Observation
from ..model.pods import Pod
from ..nodes import by_hand, node_objects
from ..specs.specs import Removal
from ..syntax.diagnostics import Report, hosts, quote, some
from ..syntax.labels import POOL, ZONE, Taint
from .forecast import workload_of


@dataclass(frozen=True)
class _Needs:
    """What pods need of a Node, and would not find on a new one of its pool."""

    labels: tuple[tuple[str, str], ...]
    taints: tuple[Taint, ...]


@dataclass
class _Affected:
    """The nodes that go, and the workloads there that have the same needs."""

    nodes: set[str] = field(default_factory=set)
    workloads: set[str] = field(default_factory=set)


def check(pool: PoolClaim, going: Collection[str], observed: Observation, report: Report) -> None:
    """Warn if the pool gains a node, and pods on its `going` nodes need labels or taints that its inputs lack."""
    if pool.releasing.keys().isdisjoint(going) or not _gains_a_node(pool, observed):
        return
    found = defaultdict[_Needs, _Affected](_Affected)
    for name in sorted(pool.releasing.keys() & going):
        if (node := observed.node(name)) is None:
            continue
        from_pool = node_objects.pool_labels(pool, pool.releasing[name])
        lost_labels = {key: value for key, value in by_hand.labels(node).items() if key not in from_pool}
        pool_slots = {taint.slot for taint in pool.spec.taints}
        lost_taints = [taint for taint in by_hand.taints(node) if taint.slot not in pool_slots]
        if not (lost_labels or lost_taints):
            continue
        left = {key: value for key, value in node.labels.items() if key not in lost_labels}
        for pod in observed.workloads(Removal()).pods_on(observed.node_names.of(name)):
            keys = sorted(_keys_needed(pod, left) & lost_labels.keys())
            needs = _Needs(tuple((key, lost_labels[key]) for key in keys), _tolerated_by_name(pod, lost_taints))
            if (needs.labels or needs.taints) and not pod.terminating:
                found[needs].nodes.add(name)
                found[needs].workloads.add(workload_of(pod))
    nodes = [node for name in pool.members | pool.releasing if (node := observed.node(name)) and node.joined]
    for needs, affected in found.items():
        _warn(pool, needs, affected, _what_to_add(pool, needs, nodes), report)


def _gains_a_node(pool: PoolClaim, observed: Observation) -> bool:
    """Return whether the update enrols a node for the pool, or gives it one that is in the cluster already."""
    nodes = filter(None, map(observed.node, pool.members))
    return bool(pool.effects.enrol) or any(not _is_in(pool, node) for node in nodes)


def _is_in(pool: PoolClaim, node: NodeObject) -> bool:
    return node.labels.get(POOL) == pool.spec.name


def _keys_needed(pod: Pod, left: dict[str, str]) -> set[str]:
    """Return the keys of the labels for lack of which the pod cannot go on a Node that has only those in `left`."""
    keys = {peers.topology_key for peers in (*pod.near, *(each.peers for each in pod.spread))}
    if not constraints.admits(pod.affinity, pod.node, left):
        keys.update(each.key for term in pod.affinity for each in term if not each.holds(left))
    return keys


def _tolerated_by_name(pod: Pod, taints: Iterable[Taint]) -> tuple[Taint, ...]:
    """Return the taints that reserve a Node for this pod. A toleration of every taint does not count."""
    return tuple(taint for taint in taints if any(each.key and each.covers(taint) for each in pod.tolerations))


def _warn(pool: PoolClaim, needs: _Needs, affected: _Affected, fix: str, report: Report) -> None:
    named = [f"the label {key}={value}" for key, value in needs.labels] + [f"the taint {t}" for t in needs.taints]
    effects = ["cannot run there"] if needs.labels else []
    effects += ["will not have them to itself"] if needs.taints else []
    report.warn(
        f"pool {quote(pool.spec.name)} gives back {hosts(affected.nodes)}, with {' and '.join(named)} that its inputs "
        f"do not set. Its new nodes will lack that, so {some(sorted(affected.workloads), 4)} {', and '.join(effects)}.",
        fix,
        code="set-by-hand",
        nodes=affected.nodes,
        input="labels" if needs.labels else "taints",
    )


def _what_to_add(pool: PoolClaim, needs: _Needs, nodes: Collection[NodeObject]) -> str:
    """Return the fix. `labels` and `taints` go on all the pool's `nodes`, so they suit only what those share."""
    members = [node for node in nodes if _is_in(pool, node)]
    shared = {
        key: value
        for key, value in needs.labels
        if all(key in node.labels for node in members) and all(node.labels.get(key, value) == value for node in nodes)
    }
    labels = {key: value for key, value in shared.items() if key != ZONE}  # the zone comes from Spur
    to_copy = [key for key, _ in needs.labels if key not in shared and key != ZONE]
    taints = [taint for taint in needs.taints if all(taint in node.taints for node in members)]
    taints_of_some = [taint for taint in needs.taints if taint not in taints]

    inputs = [f"labels={json.dumps(labels)}"] if labels else []
    inputs += [_as_input(taints)] if taints else []
    fixes = [f"Add {' and '.join(inputs)} to the pool."] if inputs else []
    if to_copy:
        fixes.append(
            f"The members differ in {' and '.join(to_copy)}, so give each machine its value in Spur, and add "
            f"copy_labels={json.dumps(to_copy)} to the pool."
        )
    if taints_of_some:
        fixes.append(
            f"Adding {_as_input(taints_of_some)} would taint all the members, and only some have that now. To avoid "
            "it, give those a pool of their own."
        )
    if ZONE in shared:
        fixes.append(f"Give the machines the label zone={shared[ZONE]} in Spur.")
    elif ZONE in dict(needs.labels):
        fixes.append("Give each machine its own zone, as the label zone in Spur.")
    return " ".join(fixes)


def _as_input(taints: Iterable[Taint]) -> str:
    return f"taints={json.dumps(list(map(str, taints)))}"
