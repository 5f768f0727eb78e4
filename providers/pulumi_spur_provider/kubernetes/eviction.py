"""Taking pods off a Node."""

from ..errors import KubernetesError
from ..plan.model.pods import Pod
from . import rights
from .api import CONFLICT, NOT_FOUND, Api, path


def is_allowed(api: Api, *, past_budgets: bool) -> bool:
    """Whether this kubeconfig may `evict` in every namespace."""
    right = {"verb": "delete"} if past_budgets else {"verb": "create", "subresource": "eviction"}
    return rights.is_allowed(api, resource="pods", **right)


def evict(api: Api, pod: Pod, *, past_budgets: bool) -> None:
    """Ask this pod to stop, and not a later one of its name."""
    target, options = path(f"/api/v1/namespaces/{pod.namespace}/pods", pod.name), {"preconditions": {"uid": pod.uid}}
    try:
        if past_budgets:
            api.request("DELETE", target, options)
        else:
            metadata = {"namespace": pod.namespace, "name": pod.name}
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
            api.create(f"{target}/eviction", eviction)
    except KubernetesError as error:
        if error.status not in (NOT_FOUND, CONFLICT):
            raise
