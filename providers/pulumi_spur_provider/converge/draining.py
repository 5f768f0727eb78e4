"""Emptying a Node through the Kubernetes API, so that a drain can be watched and works under any name."""

from ..errors import KubernetesError, SpurError
from ..kubernetes import eviction
from ..kubernetes.api import TOO_MANY_REQUESTS, Api
from ..kubernetes.reader import Reader
from ..plan.model.claims import Claim
from ..plan.model.objects import Pod, Workloads
from ..plan.model.observation import Observation
from ..plan.nodes import removal
from ..plan.syntax.diagnostics import some
from .task import Task


def drain(task: Task[Claim], api: Api, name: str, site: Observation, workloads: Workloads) -> None:
    """Evict the pods that the cordoned Node has now. As for kubectl, one that tolerates the cordon may come back."""
    policy, node = task.claim.spec.removal, site.node_names.of(name)
    kubelet_is_lost = removal.has_lost_kubelet(name, site)
    pods = removal.pods_to_evict(name, site, workloads)
    doomed = {pod.uid for pod in pods}
    with task.allowing(policy.drain_timeout):
        while True:
            refusals = {pod.uid: _evict(api, pod, task, workloads) for pod in pods if not pod.terminating}
            pods = [pod for pod in Reader(api, pods_on=node).pods if pod.uid in doomed]
            # Only a kubelet finishes a pod. Without one, the reset stops what is left.
            if not (pods := [pod for pod in pods if not (pod.terminating and kubelet_is_lost)]):
                return
            waiting = some((refusals.get(pod.uid) or f"pod {pod} to stop" for pod in pods), 3)
            if task.expired:
                raise SpurError(
                    f"the drain of {name} was still waiting after {policy.drain_timeout} s for {waiting}. "
                    'Mend that, or raise removal={"drain_timeout": ...}.'
                )
            task.progress(f"draining {name}: waiting for {waiting}")
            task.pause()


def _evict(api: Api, pod: Pod, task: Task[Claim], workloads: Workloads) -> str | None:
    """What the pod's eviction waits for, if it was refused."""
    try:
        eviction.evict(api, pod, past_budgets=task.claim.spec.removal.ignore_disruption_budgets)
    except KubernetesError as error:
        budgets = some(str(budget) for budget in workloads.budgets if budget.covers(pod))
        if error.status == TOO_MANY_REQUESTS and budgets:
            return f"disruption budget {budgets} to let pod {pod} go"
        return f"the eviction of pod {pod} ({error})"
    return None
