"""Which pods an update evicts, and whether those find room on the Nodes that it leaves."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from random import Random

from ..model.claims import Claim, ClusterClaim, PoolClaim
from ..model.constraints import NODE_NAME
from ..model.objects import NodeObject, Workloads
from ..model.observation import Observation
from ..model.pods import Pod
from ..nodes import coredns
from ..rules import moves
from ..specs.specs import Removal
from ..syntax.hostlist import natural
from ..syntax.labels import ARCH, PREFIX
from . import hosting
from .hosting import Host
from .scheduler import Scheduler

_MOST_TRIALS = 3
_PODS_IN_ALL_TRIALS = 1500


@dataclass
class Trial:
    """One way in which the scheduler may go."""

    bound: list[tuple[Pod, str]] = field(default_factory=list)  # to which Node, in order
    pending: Counter[str] = field(default_factory=Counter)  # by workload
    stranded: Counter[str] = field(default_factory=Counter)  # displaced, and with no room if they were restarted
    reasons: dict[str, str] = field(default_factory=dict)


def workload_of(pod: Pod) -> str:
    return pod.workload or f"pod {pod}"


def going_nodes(claims: Sequence[Claim], observed: Observation) -> set[str]:
    """Those that these claims wipe, now or later. An unchanged claim's list can be stale, so the record has a say."""
    record, kept = observed.record, {name for claim in claims for name in claim.members}
    return {
        name
        for claim in claims
        for name, member in claim.releasing.items()
        if name in observed.fleet.enrolled and name not in kept and (member.taker is None or member.state == "leaving")
        if (
            observed.is_of_this_stack(record.owners[name])
            if name in record.owners
            else _is_current(name, claim, observed)
        )
    }


def _is_current(name: str, claim: Claim, observed: Observation) -> bool:
    return name in observed.record.abandoned or claim.in_words == observed.holder


class Forecast:
    """`claims` are the program's, the cluster first. `going` are the nodes that leave, by Spur's names."""

    def __init__(self, claims: Sequence[Claim], going: Collection[str], observed: Observation) -> None:
        assert observed.seen is not None
        self._observed, self._nodes = (
            observed,
            {name: node for name, node in observed.seen.nodes.items() if node.joined},
        )
        self._going = set(map(observed.node_names.of, going)) & self._nodes.keys()
        cluster, pools = claims[0], [claim for claim in claims if isinstance(claim, PoolClaim)]
        assert isinstance(cluster, ClusterClaim)
        kept_by_pods = (name for claim in claims for name in claim.effects.blocked_by("protected-pods"))
        self.blocked_nodes = set(map(observed.node_names.of, kept_by_pods))
        planned = hosting.of_cluster(cluster, pools, observed.fleet, observed.seen.nodes)
        self._hosts = {name: hosting.as_it_is(name, node) for name, node in self._nodes.items()}
        self._planned = {host.node: host for host in planned.values() if host.member}
        self._hosts |= {
            name: replace(host, labels={**host.likely_labels, **host.labels}) for name, host in self._planned.items()
        }
        for name in going:
            self._hosts.pop(observed.node_names.of(name), None)

    @property
    def touches_pods(self) -> bool:
        """If not, no pod needs to be read."""
        return bool(self._going or self._changed)

    @property
    def knows_room(self) -> bool:
        return all(node.allocatable is not None for node in self._nodes.values())

    @property
    def new_hosts(self) -> list[Host]:
        return [host for name, host in self._hosts.items() if name not in self._nodes]

    @property
    def evicting_nodes(self) -> set[str]:
        """Those that go, or get a NoExecute taint."""
        return self._going | {
            name
            for name, node in self._changed.items()
            if any(taint.effect == "NoExecute" and taint not in self._nodes[name].taints for taint in node.taints)
        }

    def guessed_labels(self, pod: Pod, node: str) -> list[str]:
        """Those that the pod goes by, and that only joining will show this Node to have or to lack."""
        if node in self._nodes:
            return []
        host = self._planned[node]
        known = {NODE_NAME, *host.labels, *(host.likely_labels.keys() & {ARCH})}
        return sorted({each.key for term in pod.affinity for each in term if not each.key.startswith(PREFIX)} - known)

    @cached_property
    def workloads(self) -> Workloads:
        return self._observed.workloads(Removal())

    @cached_property
    def drained(self) -> list[Pod]:
        return self._movable_on(self._going)

    @cached_property
    def tainted_out(self) -> list[Pod]:
        changed = self._changed
        return [p for p in self._movable_on(changed) if moves.is_evicted(p, self._nodes[p.node], changed[p.node])]

    @cached_property
    def displaced(self) -> list[Pod]:
        changed, evicted = self._changed, set(map(str, self.tainted_out))
        pods = (pod for pod in self._movable_on(changed) if str(pod) not in evicted and pod.controller)
        return [pod for pod in pods if moves.is_displaced(pod, self._nodes[pod.node], changed[pod.node])]

    def trials(self, most: int = _MOST_TRIALS) -> list[Trial]:
        """The scheduler breaks ties at random. It gets the pods in the order in which a drain evicts them."""
        evicted = [pod for pod in self.drained + self.tainted_out if pod.controller]
        if not (evicted or self.displaced):
            return [Trial()]
        scheduler = self._scheduler()
        number = max(1, min(most, _PODS_IN_ALL_TRIALS // (len(evicted) + len(self.displaced))))
        return [self._trial(scheduler, evicted, Random(seed)) for seed in range(number)]

    @cached_property
    def _changed(self) -> dict[str, NodeObject]:
        """What the Nodes become that stay and get other labels or taints."""
        return {
            name: NodeObject(host.labels, host.taints)
            for name, host in self._hosts.items()
            if (node := self._nodes.get(name)) and host.member
            if host.labels != node.labels or not set(host.taints) <= set(node.taints)
        }

    @cached_property
    def _waiting_for_room(self) -> list[Pod]:
        """A pod that has no Node although one has room is held by something else, such as a gate or a missing claim."""
        if not (unbound := [pod for pod in self.workloads.pods_on("") if not pod.terminating]):
            return []
        hosts = [hosting.as_it_is(name, node) for name, node in self._nodes.items()]
        today = Scheduler(hosts, self.workloads.pods, self.workloads.volumes)
        return [pod for pod in unbound if not today.choose(pod, Random(0))]

    def _movable_on(self, nodes: Iterable[str]) -> list[Pod]:
        return [
            pod
            for node in sorted(nodes, key=natural)
            for pod in sorted(self.workloads.pods_on(node), key=str)
            if not (pod.stays_in_a_drain or pod.terminating or coredns.is_its_pod(pod))
        ]

    def _scheduler(self) -> Scheduler:
        workloads, evicted = self.workloads, set(map(id, self.tainted_out))
        running = [pod for pod in workloads.pods if not pod.terminating and id(pod) not in evicted]
        if fresh := [*self.new_hosts, *(self._hosts[name] for name in self._changed)]:
            daemon_sets = self._observed.daemon_sets()
            running += [
                pod for host in fresh for pod in host.daemons_to_come(daemon_sets, workloads.pods_on(host.node))
            ]
        return Scheduler([self._hosts[name] for name in sorted(self._hosts)], running, workloads.volumes)

    def _trial(self, scheduler: Scheduler, evicted: list[Pod], random: Random) -> Trial:
        trial = Trial()

        def schedule(pods: list[Pod]) -> list[Pod]:
            """Those that are left. One that waits for others, as by its affinity, is tried again."""
            left = []
            for pod in pods:
                if node := scheduler.choose(pod, random):
                    scheduler.bind(pod, node)
                    trial.bound.append((pod, node))
                else:
                    left.append(pod)
            may_follow = len(left) < len(pods) and any(pod.near or pod.spread for pod in left)
            return schedule(left) if may_follow else left

        def note(pods: list[Pod], tally: Counter[str]) -> None:
            for pod in pods:
                tally[workload_of(pod)] += 1
                if workload_of(pod) not in trial.reasons:
                    trial.reasons[workload_of(pod)] = scheduler.why_not(pod)

        # New nodes are Ready before a drain begins, so the pods that are waiting already get to them first.
        schedule(self._waiting_for_room)
        note(schedule(evicted), trial.pending)
        for pod in self.displaced:
            scheduler.unbind(pod, pod.node)
        note(schedule(self.displaced), trial.stranded)
        for pod, node in trial.bound:
            scheduler.unbind(pod, node)
        for pod in self.displaced:
            scheduler.bind(pod, pod.node)
        return trial
