"""One look at the cluster that serves every node in the queue, however many there are."""

from collections.abc import Collection

from ..kubernetes.reader import Reader
from ..plan.model.claims import Claim
from ..plan.model.objects import Workloads
from ..plan.specs.specs import Removal
from ..run.sources import workloads
from .task import Task


class Survey:
    """It tells whom to cordon and to drain. A reset takes a look of its own."""

    def __init__(self, task: Task[Claim], names: Collection[str]) -> None:
        self.site = task.site(task.controller.fleet(only=names))
        self._reader = Reader(task.api) if task.api else None
        self._by_waiver: dict[bool, Workloads] = {}

    def workloads(self, policy: Removal) -> Workloads:
        waived = policy.ignore_disruption_budgets
        if waived not in self._by_waiver:
            # Pods before budgets: an eviction in between is then counted twice, and not missed.
            _ = self._reader and self._reader.pods
            self._by_waiver[waived] = workloads(self._reader, policy) if self._reader else Workloads()
        return self._by_waiver[waived]
