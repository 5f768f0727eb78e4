"""A small model of kube-scheduler: its filters, and the default scores that decide whether later pods still fit."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from math import log
from random import Random

from ..model import constraints
from ..model.constraints import Peers, Spread
from ..model.objects import Volume
from ..model.pods import CPU, MEMORY, Pod, PodKind, in_words
from ..syntax import labels
from ..syntax.diagnostics import hosts, hosts_are, some
from .hosting import Host

_SHORTLIST = 12  # how many of the emptiest hosts that pass the filters are scored
_DEFAULT_SKEWS = {labels.HOSTNAME: 3, labels.ZONE: 5}  # kube-scheduler's default spread of a workload
_SPREAD_WEIGHT = 2

_Rule = tuple[str, Callable[[int], bool]]  # its name, and whether a host passes it


class Scheduler:
    """The hosts and the pods on them. It puts a pod only where all that it requires holds, so a fit is a proof."""

    def __init__(self, every_host: Sequence[Host], running: Iterable[Pod], volumes: Iterable[Volume]) -> None:
        self._hosts = list(every_host)
        self._vacant: list[int] = []  # the places of hosts that were removed
        self._index_of = {host.node: index for index, host in enumerate(every_host)}
        self._volumes = {volume.claim: volume for volume in volumes if volume.bound}
        self._free = [Counter(host.allocatable) for host in every_host]
        self._ports = [Counter[tuple[str, str]]() for _ in every_host]
        self._by_kind: dict[PodKind, defaultdict[int, int]] = {}
        self._replicas = defaultdict[tuple[str, str, str | None], int](int)  # by workload, topology key and domain
        self._kept_away: dict[Peers, Counter[int]] = defaultdict(Counter)
        self._kinds_of: dict[Peers, list[PodKind]] = {}
        self._terms_against: dict[PodKind, list[Peers]] = {}
        self._open_to: dict[object, list[int]] = {}
        for pod in running:
            if pod.node in self._index_of:
                self._count(pod, self._index_of[pod.node], 1)
        self._emptiness = [self._left_after(index, (0, 0))[0] for index in range(len(every_host))]

    def bind(self, pod: Pod, node: str, times: int = 1) -> None:
        """Count the pod as running on this Node, `times` over."""
        index = self._index_of[node]
        self._count(pod, index, times)
        self._emptiness[index] = self._left_after(index, (0, 0))[0]

    def unbind(self, pod: Pod, node: str) -> None:
        """Stop counting the pod on this Node."""
        self.bind(pod, node, -1)

    def add_host(self, host: Host) -> None:
        """Add a host that runs nothing yet."""
        if not self._vacant:
            self._vacant.append(len(self._hosts))
            self._hosts.append(host)
            self._free.append(Counter())
            self._ports.append(Counter())
            self._emptiness.append(0)
        index = self._index_of[host.node] = self._vacant.pop()
        self._put(host, index)

    def remove_host(self, node: str) -> None:
        """Remove a host whose pods have all been unbound."""
        self._vacant.append(self._index_of.pop(node))
        self._put(Host("", {}, unready="gone"), self._vacant[-1])

    def _put(self, host: Host, index: int) -> None:
        self._hosts[index], self._free[index] = host, Counter(host.allocatable)
        self._emptiness[index] = self._left_after(index, (0, 0))[0]
        self._open_to.clear()

    def fits(self, pod: Pod, node: str) -> bool:
        """Return whether the scheduler could put the pod on this Node."""
        index = self._index_of[node]
        has_room = all(passes(index) for passes in self._tests_for_room(pod))
        is_open = has_room and self._is_open_to(pod, self._hosts[index])
        return is_open and all(passes(index) for _, passes in self._rules(pod))

    def choose(self, pod: Pod, ties: Random) -> str | None:
        """Return the Node that the scheduler would pick for the pod, or None if it fits nowhere. It binds nothing."""
        left: Iterable[int] = sorted(self._hosts_open_to(pod), key=self._emptiness.__getitem__, reverse=True)
        for passes in self._tests_for_room(pod):
            left = filter(passes, left)
        for _, passes in self._rules(pod):
            left = filter(passes, left)
        passing = list(islice(left, _SHORTLIST))
        if len(passing) < 2:
            return self._hosts[passing[0]].node if passing else None
        spread = self._spread_scores(pod, passing)
        best = max(passing, key=lambda i: (sum(self._left_after(i, pod.requests)) + spread[i], ties.random()))
        return self._hosts[best].node

    def why_not(self, pod: Pod) -> str:
        """Return why a pod fits nowhere: apply its requirements in turn, and name the one that leaves no host."""
        left = [index for index, host in enumerate(self._hosts) if host.meets(pod.affinity)]
        if not left:
            return f"no node is left with {constraints.in_words(pod.affinity)}" if pod.affinity else "no node is left"
        obstacles = defaultdict(list)
        for index in left:
            obstacles[self._hosts[index].obstacle(pod.tolerations)].append(self._hosts[index].node)
        if None not in obstacles:
            return some((f"{hosts_are(nodes)} {obstacle}" for obstacle, nodes in obstacles.items()), 3)
        if not (left := self._hosts_open_to(pod)):
            return f"no node that it could use can reach {some(str(volume) for volume in self._volumes_of(pod))}"
        return self._why_no_room(pod, left)

    def _why_no_room(self, pod: Pod, left: list[int]) -> str:
        """Return which rule or resource keeps a pod from these hosts, which would take it if they ran nothing."""
        narrowed = ""
        for name, passes in self._rules(pod):
            passing = list(filter(passes, left))
            if not passing:
                return f"{name} rules out {hosts([self._hosts[index].node for index in left])}"
            if len(passing) < len(left):
                narrowed = f" that {name} allows"
            left = passing
        return self._nearest_miss(pod, left, narrowed)

    def _nearest_miss(self, pod: Pod, left: list[int], narrowed: str) -> str:
        """Describe what the closest fit among the hosts `left` lacks. `narrowed` says what ruled out others."""
        needs = pod.needs

        def lacks(index: int) -> dict[str, int]:
            free = self._free[index]
            return {key: need - max(free[key], 0) for key, need in needs.items() if need > free[key]}

        nearest = min(left, key=lambda index: sum(short / needs[key] for key, short in lacks(index).items()))
        wanted, short = (
            " and ".join(in_words(key, amounts[key]) for key in lacks(nearest)) for amounts in (needs, lacks(nearest))
        )
        return f"it needs {wanted}, and the nearest fit{narrowed}, {self._hosts[nearest].node}, is {short} short"

    def _count(self, pod: Pod, index: int, times: int) -> None:
        """Add a pod's requests, ports, labels and anti-affinity to a host. A negative `times` takes them away."""
        free = self._free[index]
        for resource, amount in pod.needs.items():
            free[resource] -= amount * times
        for port in pod.ports:
            self._ports[index][port] += times
        for peers in pod.apart:
            if peers not in self._kept_away:
                self._terms_against.clear()
            self._kept_away[peers][index] += times
        kind = pod.kind
        if kind not in self._by_kind:
            self._by_kind[kind] = defaultdict(int)
            for peers, kinds in self._kinds_of.items():
                kinds += [kind] if peers.include(pod.namespace, pod.labels) else []
        self._by_kind[kind][index] += times
        for key in _DEFAULT_SKEWS:
            self._replicas[pod.workload, key, self._hosts[index].labels.get(key)] += times

    def _volumes_of(self, pod: Pod) -> list[Volume]:
        return [self._volumes[claim] for claim in pod.claims if claim in self._volumes]

    def _hosts_open_to(self, pod: Pod) -> list[int]:
        """Return the hosts that would take the pod if they ran nothing."""
        key = pod.affinity, pod.tolerations, pod.claims
        if key not in self._open_to:
            self._open_to[key] = [index for index, host in enumerate(self._hosts) if self._is_open_to(pod, host)]
        return self._open_to[key]

    def _is_open_to(self, pod: Pod, host: Host) -> bool:
        """Return whether the host would take the pod if it ran nothing."""
        admits = host.meets(pod.affinity) and not host.obstacle(pod.tolerations)
        return admits and all(map(host.reaches, self._volumes_of(pod)))

    def _tests_for_room(self, pod: Pod) -> Iterator[Callable[[int], bool]]:
        """Yield, for each resource that the pod needs, a test of whether a host has enough of it free."""
        for resource, amount in pod.needs.items():
            yield self._has_free(resource, amount)

    def _has_free(self, resource: str, amount: int) -> Callable[[int], bool]:
        """Return a test of whether a host has so much of a resource free."""
        return lambda index: self._free[index][resource] >= amount

    def _rules(self, pod: Pod) -> list[_Rule]:
        """Return the rules that depend on other pods: host ports, affinity, anti-affinity both ways, and spread."""
        rules: list[_Rule] = [(f"its host port {port[0]}", self._has_port_free(*port)) for port in pod.ports]
        rules += [
            (f"its anti-affinity by {peers.topology_key}", self._is_away_from(peers, self._count_peers(peers)))
            for peers in pod.apart
        ]
        rules += [
            (f"other pods' anti-affinity by {peers.topology_key}", self._is_away_from(peers, self._kept_away[peers]))
            for peers in self._anti_affinities_against(pod)
        ]
        rules += [(f"its pod affinity by {peers.topology_key}", self._is_near(pod, peers)) for peers in pod.near]
        rules += [(f"its spread over {each.peers.topology_key}", self._keeps_spread(pod, each)) for each in pod.spread]
        return rules

    def _anti_affinities_against(self, pod: Pod) -> list[Peers]:
        """Return the anti-affinity terms of other pods that select this one."""
        kind = pod.kind
        if kind not in self._terms_against:
            self._terms_against[kind] = [each for each in self._kept_away if each.include(pod.namespace, pod.labels)]
        return self._terms_against[kind]

    def _has_port_free(self, port: str, address: str) -> Callable[[int], bool]:
        """Return a test of whether a host has this port free. An empty address stands for all addresses."""
        return lambda index: (
            not any(
                users and taken == port and (address == there or "" in (address, there))
                for (taken, there), users in self._ports[index].items()
            )
        )

    def _is_away_from(self, peers: Peers, where: Counter[int]) -> Callable[[int], bool]:
        """Return a test of whether a host's topology domain has none of the pods that `where` counts."""
        taken = self._by_domain(peers.topology_key, where.items())
        return lambda index: not taken[self._hosts[index].labels.get(peers.topology_key)]

    def _is_near(self, pod: Pod, peers: Peers) -> Callable[[int], bool]:
        """Return a test of whether a host's topology domain has a pod that this pod must be near.

        A pod counts only if it meets all the terms. The first of a set of pods that want to be together may go
        anywhere.
        """
        key, present = peers.topology_key, self._by_domain(peers.topology_key, self._count_peers(*pod.near).items())
        is_first = not any(present.values()) and all(each.include(pod.namespace, pod.labels) for each in pod.near)
        return lambda index: key in (has := self._hosts[index].labels) and (is_first or present[has[key]] > 0)

    def _keeps_spread(self, pod: Pod, spread: Spread) -> Callable[[int], bool]:
        """Return a test of whether putting the pod on a host stays within the constraint's maximum skew."""
        key = spread.peers.topology_key
        # kube-scheduler counts no pod for an empty selector here, although that matches all.
        where = self._count_peers(spread.peers) if spread.peers.selector else Counter[int]()
        counted = (
            (index, where[index])
            for index, host in enumerate(self._hosts)
            if all(each.peers.topology_key in host.labels for each in pod.spread)
            if not spread.honours_affinity or host.meets(pod.affinity)
            if not spread.honours_taints or not host.repels(pod.tolerations)
        )
        present = self._by_domain(key, counted)
        fewest = min(present.values()) if len(present) >= spread.min_domains else 0
        most = fewest + spread.max_skew - spread.peers.include(pod.namespace, pod.labels)
        return lambda index: key in (has := self._hosts[index].labels) and present[has[key]] <= most

    def _count_peers(self, first: Peers, *others: Peers) -> Counter[int]:
        """Return, for each host, how many of its pods all of these selectors match."""
        if first not in self._kinds_of:
            self._kinds_of[first] = [kind for kind in self._by_kind if first.include(kind[0], dict(kind[1]))]
        found = Counter[int]()
        for kind in self._kinds_of[first]:
            if all(each.include(kind[0], dict(kind[1])) for each in others):
                found.update(self._by_kind[kind])
        return found

    def _by_domain(self, key: str, pods: Iterable[tuple[int, int]]) -> defaultdict[str | None, int]:
        """Add up counts of pods, given by host, for each value of the label `key`."""
        domains = defaultdict[str | None, int](int)
        for index, number in pods:
            if (value := self._hosts[index].labels.get(key)) is not None:
                domains[value] += number
        return domains

    def _left_after(self, index: int, requests: Sequence[int]) -> tuple[float, float]:
        """Return two scores for a host with these requests added: how much is free, and how evenly."""
        free, whole = self._free[index], self._hosts[index].allocatable
        cpu = (free[CPU] - requests[0]) / (whole.get(CPU) or 1)
        memory = (free[MEMORY] - requests[1]) / (whole.get(MEMORY) or 1)
        return (cpu + memory) / 2, 1 - abs(cpu - memory) / 2

    def _spread_scores(self, pod: Pod, passing: list[int]) -> dict[int, float]:
        """Return each host's score for the default spread. Fewer pods of the same workload nearby score higher."""
        if pod.spread or pod.controller not in ("ReplicaSet", "StatefulSet", "ReplicationController"):
            return dict.fromkeys(passing, 0.0)
        totals = map(sum, zip(*self._crowding(pod, passing), strict=True))
        crowding = dict(zip(passing, map(round, totals), strict=True))
        least, most = min(crowding.values()), max(crowding.values())
        return {index: _SPREAD_WEIGHT * (most + least - own) / (most or 1) for index, own in crowding.items()}

    def _crowding(self, pod: Pod, passing: list[int]) -> Iterator[list[float]]:
        """Yield how crowded each host is with the pod's workload: first by host name, and then by zone."""
        for key, skew in _DEFAULT_SKEWS.items():
            domains = [self._hosts[index].labels.get(key) for index in passing]
            weight = log(len(set(domains)) + 2)
            yield [
                0 if domain is None else self._replicas.get((pod.workload, key, domain), 0) * weight + skew - 1
                for domain in domains
            ]
