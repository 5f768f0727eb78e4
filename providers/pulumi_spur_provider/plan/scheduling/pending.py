"""The pods that the scheduler has found no room for, and the hosts on which they would fit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..model.objects import Workloads
from ..model.pods import Pod
from .hosting import Host
from .scheduler import Scheduler


def unschedulable(workloads: Workloads) -> list[Pod]:
    """Return the pods that wait for room, and that another node could help."""
    return [
        pod for pod in workloads.pods_on("") if pod.is_unschedulable and not (pod.terminating or pod.stays_in_a_drain)
    ]


class Pending:
    """The pods that still have no room. Each is struck off once a host is found for it, the largest first."""

    def __init__(self, hosts: Sequence[Host], workloads: Workloads, daemon_sets: Sequence[Pod] | None) -> None:
        self._scheduler = Scheduler(hosts, workloads.pods, workloads.volumes)
        self._workloads, self._daemon_sets = workloads, daemon_sets
        by_shape = defaultdict(list)
        for pod in sorted(unschedulable(workloads), key=_largest_first):
            by_shape[_shape(pod)].append(pod)
        self._alike: list[list[Pod]] = list(by_shape.values())  # where one of a list does not fit, none does

    @property
    def pods(self) -> list[Pod]:
        """The pods that are not struck off."""
        return [pod for alike in self._alike for pod in alike]

    def __bool__(self) -> bool:
        return bool(self._alike)

    def strike_off_all_that_fit(self, node: str) -> list[Pod]:
        """Strike off each pod that would fit on this Node by itself, and return them."""
        return self._strike_off([len(alike) * self._scheduler.fits(alike[0], node) for alike in self._alike])

    def strike_off_all_that_fit_on_new(self, host: Host) -> list[Pod]:
        """Strike off each pod that would fit on this new host by itself, and return them. The host is not added."""
        daemons = self._add(host)
        fitting = self.strike_off_all_that_fit(host.node)
        self._remove(host, daemons)
        return fitting

    def fill(self, host: Host) -> list[Pod]:
        """Add a new host, and put on it as many pods as fit together. Strike those off, and return them."""
        self._add(host)
        return self._strike_off(self._bind_to(host.node))

    def would_fill(self, host: Host) -> tuple[int, ...]:
        """Return how many pods of each shape `fill` would put on this host, the largest shape first."""
        daemons = self._add(host)
        numbers = self._bind_to(host.node)
        self._remove(host, [*daemons, *self._first(numbers)])
        return tuple(numbers)

    def _add(self, host: Host) -> list[Pod]:
        """Add the host with the pods that it has or will get by itself, and return those."""
        there = self._workloads.pods_on(host.node)
        pods = [*there, *host.daemons_to_come(self._daemon_sets, there)]
        self._scheduler.add_host(host)
        for pod in pods:
            self._scheduler.bind(pod, host.node)
        return pods

    def _remove(self, host: Host, bound: Iterable[Pod]) -> None:
        for pod in bound:
            self._scheduler.unbind(pod, host.node)
        self._scheduler.remove_host(host.node)

    def _bind_to(self, node: str) -> list[int]:
        """Bind pods to this Node until none fits, and return how many of each shape."""
        numbers = []
        for alike in self._alike:
            bound = 0
            while bound < len(alike) and self._scheduler.fits(alike[bound], node):
                self._scheduler.bind(alike[bound], node)
                bound += 1
            numbers.append(bound)
        return numbers

    def _first(self, numbers: Sequence[int]) -> list[Pod]:
        """Return the first so many pods of each shape."""
        return [pod for alike, number in zip(self._alike, numbers, strict=True) for pod in alike[:number]]

    def _strike_off(self, numbers: Sequence[int]) -> list[Pod]:
        """Strike off the first so many pods of each shape, and return them."""
        struck_off = self._first(numbers)
        left = (alike[number:] for alike, number in zip(self._alike, numbers, strict=True))
        self._alike = [alike for alike in left if alike]
        return struck_off


def _largest_first(pod: Pod) -> tuple[int, int, int, str]:
    cpu, memory, gpus = pod.requests
    return -gpus, -cpu, -memory, str(pod)


def _shape(pod: Pod) -> tuple[object, ...]:
    """Return all that decides where a pod fits."""
    of_others = pod.namespace, frozenset(pod.labels.items()), pod.near, pod.apart, pod.spread, pod.ports
    return frozenset(pod.needs.items()), pod.affinity, pod.tolerations, pod.claims, of_others
