"""Taking pods off a Node."""

from ..errors import KubernetesError
from ..plan.model.pods import Pod
from . import rights
from .api import CONFLICT, NOT_FOUND, Api, path


def is_allowed(api: Api, *, past_budgets: bool) -> bool:
    """Return whether this kubeconfig may evict pods in every namespace or, with `past_budgets`, delete them."""
    right = {"verb": "delete"} if past_budgets else {"verb": "create", "subresource": "eviction"}
    return rights.is_allowed(api, resource="pods", **right)


def evict(api: Api, pod: Pod, *, past_budgets: bool) -> None:
    """Evict this pod or, with `past_budgets`, delete it. It is no error if it is gone, or another has its name."""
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
