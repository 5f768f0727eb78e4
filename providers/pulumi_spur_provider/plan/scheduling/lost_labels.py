"""The warning for labels and taints that leave a pool with the nodes on which somebody set them by hand."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ..model import constraints
from ..model.claims import PoolClaim
from ..model.observation import Observation
from ..model.pods import Pod
from ..nodes import by_hand, node_objects
from ..specs.specs import Removal
from ..syntax.diagnostics import Report, hosts, quote, some
from ..syntax.labels import ZONE, Taint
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
    """Warn if pods on the pool's `going` nodes need labels or taints that its inputs lack."""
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
    for needs, affected in found.items():
        _warn(pool, needs, affected, report)


def _keys_needed(pod: Pod, left: dict[str, str]) -> set[str]:
    """Return the keys of the labels for lack of which the pod cannot go on a Node that has only those in `left`."""
    keys = {peers.topology_key for peers in (*pod.near, *(each.peers for each in pod.spread))}
    if not constraints.admits(pod.affinity, pod.node, left):
        keys.update(each.key for term in pod.affinity for each in term if not each.holds(left))
    return keys


def _tolerated_by_name(pod: Pod, taints: Iterable[Taint]) -> tuple[Taint, ...]:
    """Return the taints that reserve a Node for this pod. A toleration of every taint does not count."""
    return tuple(taint for taint in taints if any(each.key and each.covers(taint) for each in pod.tolerations))


def _warn(pool: PoolClaim, needs: _Needs, affected: _Affected, report: Report) -> None:
    named = [f"the label {key}={value}" for key, value in needs.labels] + [f"the taint {t}" for t in needs.taints]
    effects = ["cannot run there"] if needs.labels else []
    effects += ["will not have them to itself"] if needs.taints else []
    report.warn(
        f"pool {quote(pool.spec.name)} gives back {hosts(affected.nodes)}, with {' and '.join(named)} that its inputs "
        f"do not set. Its new nodes will lack that, so {some(sorted(affected.workloads), 4)} {', and '.join(effects)}.",
        _what_to_add(needs),
        code="set-by-hand",
        nodes=affected.nodes,
        input="labels" if needs.labels else "taints",
    )


def _what_to_add(needs: _Needs) -> str:
    """Return the fix. A pool's `labels` cannot have the zone, which comes from Spur."""
    labels = dict(needs.labels)
    zone = labels.pop(ZONE, None)
    inputs = [f"labels={json.dumps(labels)}"] if labels else []
    inputs += [f"taints={json.dumps(list(map(str, needs.taints)))}"] if needs.taints else []
    fixes = [f"Add {' and '.join(inputs)} to the pool."] if inputs else []
    fixes += [f"Give the machines the label zone={zone} in Spur."] if zone is not None else []
    return " ".join(fixes)
