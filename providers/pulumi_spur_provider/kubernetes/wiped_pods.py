"""Pods that a wipe has stopped, and that Kubernetes still takes to be running."""

from contextlib import suppress

from ..errors import KubernetesError
from . import eviction
from .api import Api, path
from .reader import NODES, Reader


def evict(api: Api, node: str) -> None:
    """Evict the pods that are still bound to this Node, if it is deleted. Errors are ignored.

    Kubernetes deletes them by itself after about a minute. Until then nothing replaces them, and their disruption
    budgets count them as healthy.
    """
    with suppress(KubernetesError):
        left = [pod for pod in Reader(api, pods_on=node).pods if not (pod.stays_in_a_drain or pod.terminating)]
        if not (left and _is_deleted(api, node)):
            return
        for pod in left:
            with suppress(KubernetesError):
                eviction.evict(api, pod, past_budgets=False)


def _is_deleted(api: Api, node: str) -> bool:
    """Return whether this Node is gone, or only a finalizer keeps it."""
    raw = api.get(path(NODES, node))
    return raw is None or "deletionTimestamp" in raw["metadata"]
