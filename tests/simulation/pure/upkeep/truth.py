"""What is really so of a node, for the referee. Nothing here calls the planner."""

from pulumi_spur_provider.plan.syntax.labels import WAITING

from .programs import Pool, Workload
from .site import SharedSite

BY_AN_ADMIN = "firmware"  # the reason of an admin's drain


class Truth:
    def __init__(self, site: SharedSite, workloads: dict[str, Workload]) -> None:
        self._site, self._hosts, self._workloads = site, site.hosts, workloads

    @property
    def pending(self) -> list[Workload]:
        """The workload of each pod that has no node."""
        return [self._workloads[pod.labels["app"]] for pod in self._site.pods.values() if not pod.node]

    def has_pods(self, name: str) -> bool:
        return any(pod.node == name for pod in self._site.pods.values())

    def has_volume(self, name: str) -> bool:
        return any(name in volume.nodes for volume in self._site.volumes)

    def has_fault(self, name: str) -> bool:
        """Return whether the node is in the cluster, and shows a fault. A failed GPU shows once GPUs are advertised."""
        host, site = self._hosts[name], self._site
        if name not in site.enrolled:
            return False
        if not (host.is_up and host.kubelet_works) or host.joined_at is None:
            return True
        return host.has_failed_gpu and site.now >= host.joined_at + host.seconds_to_advertise

    def is_cordoned(self, name: str) -> bool:
        """Return whether a person has cordoned it. The cordon of a removal has our mark."""
        node = self._site.objects.get(name)
        return node is not None and node.cordoned and not (node.marks and node.marks.draining)

    def is_drained_by_an_admin(self, name: str) -> bool:
        return self._hosts[name].drain == BY_AN_ADMIN

    def is_worked_on(self, name: str) -> bool:
        return self.is_cordoned(name) or self.is_drained_by_an_admin(name)

    def is_unhealthy(self, name: str) -> bool:
        return self.has_fault(name) and not self.is_worked_on(name)

    def takes_pods(self, name: str) -> bool:
        if name not in self._site.enrolled or self.has_fault(name) or self.is_cordoned(name):
            return False
        return all(taint.key != WAITING for taint in self._site.objects[name].taints)

    def can_run_jobs(self, name: str) -> bool:
        """Return whether Spur counts the node as healthy, which is what a floor goes by."""
        return self._hosts[name].is_up and not self._hosts[name].drain

    def is_free_for(self, name: str, pool: Pool) -> bool:
        """Return whether the pool could take this node, if it is in batch and no limit forbids it."""
        host = self._hosts[name]
        is_selected = name not in pool.exclude and pool.gpus in (None, host.gpus)
        return is_selected and self.can_run_jobs(name) and not (host.has_job and pool.busy_nodes == "refuse")

    def suits(self, name: str, pool: str, workload: Workload) -> bool:
        """Return whether this machine could run one such pod, if it were an empty member of this pool."""
        return (
            workload.pool in (None, pool)
            and workload.zone in (None, name[0])
            and workload.gpus <= self._hosts[name].gpus
        )
