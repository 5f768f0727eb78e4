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
    """The result of one simulated run of the scheduler."""

    bound: list[tuple[Pod, str]] = field(default_factory=list)  # to which Node, in order
    pending: Counter[str] = field(default_factory=Counter)  # by workload
    stranded: Counter[str] = field(default_factory=Counter)  # displaced, and with no room if they were restarted
    reasons: dict[str, str] = field(default_factory=dict)  # why a workload's first such pod found no room


def workload_of(pod: Pod) -> str:
    """Return the name of a pod's workload for messages, or the pod's own if it has none."""
    return pod.workload or f"pod {pod}"


def going_nodes(claims: Sequence[Claim], observed: Observation) -> set[str]:
    """Return the nodes that these claims wipe, in this update or a later one."""
    kept = {name for claim in claims for name in claim.members}
    going = set()
    for claim in claims:
        for name, member in claim.releasing.items():
            is_handed_over = name in kept or (member.taker is not None and member.state != "leaving")
            is_there = name in observed.fleet.enrolled and not observed.is_written_off(name)
            if is_there and not is_handed_over and _is_still_ours(name, claim, observed):
                going.add(name)
    return going


def _is_still_ours(name: str, claim: Claim, observed: Observation) -> bool:
    """Return whether a node that this claim has dropped is still this stack's to wipe.

    An unchanged claim's list can be out of date, so the owner record decides. A node that has no owner counts if a
    deleted pool left it behind, or if the claim is the one that is being planned.
    """
    record = observed.record
    if name in record.owners:
        return observed.is_of_this_stack(record.owners[name])
    return name in record.abandoned or claim.in_words == observed.holder


def _planned_hosts(claims: Sequence[Claim], observed: Observation) -> dict[str, Host]:
    """Return the workers of these claims as they will be, by their names in Kubernetes."""
    cluster, pools = claims[0], [claim for claim in claims if isinstance(claim, PoolClaim)]
    assert isinstance(cluster, ClusterClaim)
    assert observed.seen is not None
    planned = hosting.of_cluster(cluster, pools, observed.fleet, observed.seen.nodes)
    return {host.node: host for host in planned.values() if host.member}


class Forecast:
    """The cluster's Nodes after an update, and what that means for the running pods.

    `claims` are the program's, the cluster first. `going` are the nodes that leave, by Spur's names.
    """

    def __init__(self, claims: Sequence[Claim], going: Collection[str], observed: Observation) -> None:
        assert observed.seen is not None
        self._observed = observed
        self._nodes = {name: node for name, node in observed.seen.nodes.items() if node.joined}  # as they are now
        going_names = set(map(observed.node_names.of, going))
        self._going = going_names & self._nodes.keys()
        kept_by_pods = (name for claim in claims for name in claim.effects.blocked_by("protected-pods"))
        self.blocked_nodes = set(map(observed.node_names.of, kept_by_pods))
        self._planned = _planned_hosts(claims, observed)
        self._hosts = {name: hosting.as_it_is(name, node) for name, node in self._nodes.items()}  # as they will be
        for name, host in self._planned.items():
            self._hosts[name] = replace(host, labels={**host.likely_labels, **host.labels})
        for name in going_names:
            self._hosts.pop(name, None)

    @property
    def touches_pods(self) -> bool:
        """Whether any Node goes, or gets other labels or taints. If not, no pod needs to be read."""
        return bool(self._going or self._changed)

    @property
    def knows_room(self) -> bool:
        """Whether every Node's allocatable resources are known. An old snapshot lacks them."""
        return all(node.allocatable is not None for node in self._nodes.values())

    @property
    def new_hosts(self) -> list[Host]:
        """The hosts that have yet to join."""
        return [host for name, host in self._hosts.items() if name not in self._nodes]

    @property
    def evicting_nodes(self) -> set[str]:
        """The Nodes that go, or get a new NoExecute taint."""
        return self._going | {
            name
            for name, node in self._changed.items()
            if any(taint.effect == "NoExecute" and taint not in self._nodes[name].taints for taint in node.taints)
        }

    def guessed_labels(self, pod: Pod, node: str) -> list[str]:
        """Return the labels that the pod selects by, and that this Node may or may not have once it has joined."""
        if node in self._nodes:
            return []
        host = self._planned[node]
        known = {NODE_NAME, *host.labels, *(host.likely_labels.keys() & {ARCH})}
        return sorted({each.key for term in pod.affinity for each in term if not each.key.startswith(PREFIX)} - known)

    @cached_property
    def workloads(self) -> Workloads:
        """The cluster's pods and volumes, read on first use."""
        return self._observed.workloads(Removal())

    @cached_property
    def drained(self) -> list[Pod]:
        """The pods that are evicted because their Node goes."""
        return self._movable_on(self._going)

    @property
    def returning(self) -> list[Pod]:
        """The drained pods whose replacements can land on their Node again, until it is wiped."""
        return [pod for pod in self.drained if self._nodes[pod.node].takes_back(pod)]

    @cached_property
    def tainted_out(self) -> list[Pod]:
        """The pods that a new NoExecute taint evicts."""
        changed = self._changed
        return [p for p in self._movable_on(changed) if moves.is_evicted(p, self._nodes[p.node], changed[p.node])]

    @cached_property
    def displaced(self) -> list[Pod]:
        """The pods that keep running, but could not be scheduled on their Node again once it has changed."""
        changed, evicted = self._changed, set(map(str, self.tainted_out))
        pods = (pod for pod in self._movable_on(changed) if str(pod) not in evicted and pod.controller)
        return [pod for pod in pods if moves.is_displaced(pod, self._nodes[pod.node], changed[pod.node])]

    def trials(self, most: int = _MOST_TRIALS) -> list[Trial]:
        """Simulate the scheduler up to `most` times, as it breaks ties at random. Many pods get fewer trials.

        It gets the pods in the order in which a drain evicts them.
        """
        evicted = [pod for pod in self.drained + self.tainted_out if pod.controller]
        if not (evicted or self.displaced):
            return [Trial()]
        scheduler = self._scheduler()
        number = max(1, min(most, _PODS_IN_ALL_TRIALS // (len(evicted) + len(self.displaced))))
        return [self._trial(scheduler, evicted, Random(seed)) for seed in range(number)]

    @cached_property
    def _changed(self) -> dict[str, NodeObject]:
        """The Nodes that stay and get other labels or taints, as they will be."""
        return {
            name: NodeObject(host.labels, host.taints)
            for name, host in self._hosts.items()
            if (node := self._nodes.get(name)) and host.member
            if host.labels != node.labels or not set(host.taints) <= set(node.taints)
        }

    @cached_property
    def _waiting_for_room(self) -> list[Pod]:
        """The pods that are Pending already for lack of room.

        One that has no Node although some Node has room is held by something else, such as a gate or a missing claim.
        """
        if not (unbound := [pod for pod in self.workloads.pods_on("") if not pod.terminating]):
            return []
        hosts = [hosting.as_it_is(name, node) for name, node in self._nodes.items()]
        today = Scheduler(hosts, self.workloads.pods, self.workloads.volumes)
        return [pod for pod in unbound if not today.choose(pod, Random(0))]

    def _movable_on(self, nodes: Iterable[str]) -> list[Pod]:
        """Return the pods on these Nodes that a drain would evict, in its order. CoreDNS is checked elsewhere."""
        return [
            pod
            for node in sorted(nodes, key=natural)
            for pod in sorted(self.workloads.pods_on(node), key=str)
            if not (pod.stays_in_a_drain or pod.terminating or coredns.is_its_pod(pod))
        ]

    def _scheduler(self) -> Scheduler:
        """Return a scheduler for the hosts as they will be, with the pods that stay and new DaemonSets' pods."""
        workloads, evicted = self.workloads, set(map(id, self.tainted_out))
        running = [pod for pod in workloads.pods if not pod.terminating and id(pod) not in evicted]
        if fresh := [*self.new_hosts, *(self._hosts[name] for name in self._changed)]:
            daemon_sets = self._observed.daemon_sets()
            running += [
                pod for host in fresh for pod in host.daemons_to_come(daemon_sets, workloads.pods_on(host.node))
            ]
        return Scheduler([self._hosts[name] for name in sorted(self._hosts)], running, workloads.volumes)

    def _trial(self, scheduler: Scheduler, evicted: list[Pod], random: Random) -> Trial:
        """Schedule the waiting, the evicted and the displaced pods in turn. The scheduler is left as it was."""
        trial = Trial()

        def schedule(pods: list[Pod]) -> list[Pod]:
            """Bind each pod that fits, and return the rest. Pods that may have waited for those are tried again."""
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
