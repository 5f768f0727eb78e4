"""Emptying a Node through the Kubernetes API, so that a drain can be watched and works under any name."""

from ..errors import DrainError, KubernetesError
from ..kubernetes import eviction
from ..kubernetes.api import TOO_MANY_REQUESTS, Api
from ..kubernetes.reader import Reader
from ..plan.model.claims import Claim
from ..plan.model.observation import Observation
from ..plan.model.pods import Pod
from ..plan.nodes import removal
from ..plan.rules.case import Case
from ..plan.syntax.diagnostics import some
from .task import Task


class Drain:
    """The eviction of the pods that a cordoned Node has as the drain starts.

    A pod that tolerates the cordon would come back, so it is left to Spur's drain where it can be. No pod that arrives
    later is evicted or waited for.
    """

    def __init__(self, task: Task[Claim], api: Api, case: Case) -> None:
        self._task, self._api = task, api
        self._name, self._policy, self._budgets = case.name, case.policy, case.workloads.budgets
        self._node = case.observed.node_names.of(self._name)
        skipped = {pod.uid for pod in case.left_to_spur}
        self._pods = [pod for pod in case.pods_to_drain if pod.uid not in skipped]
        self._grace = case.grace if case.grace and case.observed.now < case.grace.ends else None
        self._deadline = task.session.clock.now() + self._policy.drain_timeout

    def poll(self, observed: Observation) -> list[str]:
        """Evict the pods that are left, and return what the drain waits for. That is empty once it is done.

        Raise `DrainError` if it still waits after `drain_timeout`.
        """
        refusals = {pod.uid: self._evict(pod) for pod in self._pods if not pod.terminating}
        ours_to_evict = {pod.uid for pod in self._pods}
        # Only a kubelet finishes a pod. Without one, the reset stops what is left.
        kubelet_is_lost = removal.has_lost_kubelet(self._name, observed)
        self._pods = [
            pod
            for pod in Reader(self._api, pods_on=self._node).pods
            if pod.uid in ours_to_evict and not pod.has_stopped and not (pod.terminating and kubelet_is_lost)
        ]
        waiting = [refusals.get(pod.uid) or f"pod {pod} to stop" for pod in self._pods]
        if waiting and self._task.session.clock.now() >= self._deadline:
            grace = f" (its grace ends on {self._grace.in_words})" if self._grace else ""
            raise DrainError(
                f"the drain of {self._name} was still waiting after {self._policy.drain_timeout} s for "
                f'{some(waiting, 3)}{grace}. Fix that, or raise removal={{"drain_timeout": ...}}.'
            )
        return waiting

    def _evict(self, pod: Pod) -> str | None:
        """Ask for this pod's eviction. If Kubernetes refuses, return what the drain waits for, in words."""
        self._task.stop_if_cancelled()
        try:
            eviction.evict(self._api, pod, past_budgets=self._policy.ignore_disruption_budgets)
        except KubernetesError as error:
            budgets = some(str(budget) for budget in self._budgets if budget.covers(pod))
            if error.status == TOO_MANY_REQUESTS and budgets:
                return f"disruption budget {budgets} to let pod {pod} go"
            return f"the eviction of pod {pod} ({error})"
        return None
