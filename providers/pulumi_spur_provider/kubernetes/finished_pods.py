"""Pods that have finished, and whose objects are still on a Node."""

from ..plan.model.pods import Pod
from ..plan.syntax.labels import CLOSING
from . import decode_pods
from .api import Api

_HAS_FINISHED = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"


def on(api: Api, node: str) -> list[Pod]:
    """Return the finished pods on this Node that a drain would evict.

    A closing pod is left out, as it is the evidence that the node's volumes are closed.
    """
    listed = api.list(
        "/api/v1/pods", fieldSelector=f"spec.nodeName={node},{_HAS_FINISHED}", labelSelector=f"!{CLOSING}"
    )
    return [pod for pod in map(decode_pods.pod, listed) if not (pod.stays_in_a_drain or pod.terminating)]
