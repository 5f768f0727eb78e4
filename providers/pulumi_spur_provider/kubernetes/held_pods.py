"""Pods that have stopped, and whose objects a finalizer keeps. Spur's drain waits for those in vain."""

from collections.abc import Callable

from ..plan.model.pods import Pod
from . import decode_pods
from .api import Api, Json


def on_an_empty_node(api: Api, node: str, has_come_back: Callable[[Pod], bool]) -> list[str]:
    """Return in words each pod on this Node that has stopped and that a finalizer holds.

    Return none if the Node has any other pod that a drain would evict. One that `has_come_back` does not count, as
    no drain can keep it away.
    """
    pods = [raw for raw in api.list("/api/v1/pods", fieldSelector=f"spec.nodeName={node}") if _is_drained(raw)]
    pods = [raw for raw in pods if not has_come_back(decode_pods.pod(raw))]
    if not all(map(_is_held, pods)):
        return []
    return [
        f"pod {each['namespace']}/{each['name']} ({', '.join(each['finalizers'])})"
        for each in (raw["metadata"] for raw in pods)
    ]


def _is_drained(raw: Json) -> bool:
    """Return whether a drain evicts this pod. It leaves those that a DaemonSet or the Node owns."""
    owners = raw["metadata"].get("ownerReferences") or ()
    return not any(owner.get("controller") and owner["kind"] in ("DaemonSet", "Node") for owner in owners)


def _is_held(raw: Json) -> bool:
    """Return whether this pod has stopped, and has a finalizer."""
    metadata = raw["metadata"]
    has_stopped = metadata.get("deletionGracePeriodSeconds") == 0 or raw["status"]["phase"] in ("Succeeded", "Failed")
    return has_stopped and bool(metadata.get("finalizers"))
