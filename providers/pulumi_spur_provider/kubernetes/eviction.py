"""Taking pods off a Node."""

from ..errors import KubernetesError
from ..plan.model.pods import Pod
from .api import CONFLICT, FORBIDDEN, NOT_FOUND, Api, path

_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def is_allowed(api: Api, *, past_budgets: bool) -> bool:
    """Whether this kubeconfig may `evict` in every namespace. Asking stores nothing."""
    right = {"verb": "delete"} if past_budgets else {"verb": "create", "subresource": "eviction"}
    try:
        review = api.create(_ACCESS_REVIEWS, {"spec": {"resourceAttributes": right | {"resource": "pods"}}})
    except KubernetesError as error:
        if error.status == FORBIDDEN:
            return False
        raise
    return bool(review["status"]["allowed"])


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
