"""Emptying a Node through the Kubernetes API, so that a drain can be watched and works under any name."""

from ..errors import KubernetesError, SpurError
from ..kubernetes import eviction
from ..kubernetes.api import TOO_MANY_REQUESTS, Api
from ..kubernetes.reader import Reader
from ..plan.model.claims import Claim
from ..plan.model.objects import Workloads
from ..plan.model.pods import Pod
from ..plan.nodes import removal
from ..plan.nodes.gate import Evidence
from ..plan.specs.specs import Removal
from ..plan.syntax.diagnostics import some
from .task import Task

_KUBELET_CHECK_SECONDS = 10


def drain(task: Task[Claim], api: Api, evidence: Evidence) -> None:
    """Evict the pods that the cordoned Node has now. As for kubectl, one that tolerates the cordon may come back."""
    name, policy, site, workloads = evidence.name, evidence.policy, evidence.site, evidence.workloads
    node, now = site.node_names.of(name), task.session.clock.now
    pods, looked_at = removal.pods_to_evict(name, site, workloads), now()
    doomed = {pod.uid for pod in pods}
    with task.allowing(policy.drain_timeout):
        while True:
            refusals = {pod.uid: _evict(api, pod, policy, workloads) for pod in pods if not pod.terminating}
            pods = [pod for pod in Reader(api, pods_on=node).pods if pod.uid in doomed]
            if now() >= looked_at + _KUBELET_CHECK_SECONDS:
                site, looked_at = task.site(task.with_status(site.fleet)), now()
            kubelet_is_lost = removal.has_lost_kubelet(name, site)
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


def _evict(api: Api, pod: Pod, policy: Removal, workloads: Workloads) -> str | None:
    """What the pod's eviction waits for, if it was refused."""
    try:
        eviction.evict(api, pod, past_budgets=policy.ignore_disruption_budgets)
    except KubernetesError as error:
        budgets = some(str(budget) for budget in workloads.budgets if budget.covers(pod))
        if error.status == TOO_MANY_REQUESTS and budgets:
            return f"disruption budget {budgets} to let pod {pod} go"
        return f"the eviction of pod {pod} ({error})"
    return None
