"""The Events that tell pods when their node is due back."""

import time
from typing import NamedTuple

from ..errors import KubernetesError
from ..plan.nodes.notices import Event
from ..plan.syntax import labels, times
from . import rights
from .api import CONFLICT, Api, path

_REASON = "NodeDueBack"


class Written(NamedTuple):
    """One of our Events that Kubernetes still has."""

    namespace: str
    name: str
    pod_uid: str


def written(api: Api, token: str | None = None) -> list[Written] | None:
    """Return the Events of the pool with this token, or of all pools. None if the kubeconfig may not list them."""
    listed = api.list_if_allowed("/api/v1/events", labelSelector=f"{labels.CLAIM}={token}" if token else labels.CLAIM)
    if listed is None:
        return None
    return [
        Written(raw["metadata"]["namespace"], raw["metadata"]["name"], raw["involvedObject"].get("uid", ""))
        for raw in listed
    ]


def names_if_renewable(api: Api) -> frozenset[str] | None:
    """Return the names of all our Events, or None if the kubeconfig may not both list and create Events."""
    found = written(api) if rights.is_allowed(api, resource="events", verb="create") else None
    return None if found is None else frozenset(each.name for each in found)


def create(api: Api, event: Event, token: str) -> None:
    """Create this Event for the pool with this token. It is no error if it is there already."""
    pod, now = event.pod, times.in_utc(int(api.server_time or time.time()))
    # `kubectl describe pod` looks for all of these.
    involved = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    body = {
        "metadata": {"name": event.name, "labels": {labels.CLAIM: token}},
        "involvedObject": involved,
        "type": "Warning",
        "reason": _REASON,
        "message": event.message,
        "source": {"component": "pulumi-spur"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        api.create(_collection(pod.namespace), body)
    except KubernetesError as error:
        if error.status != CONFLICT:
            raise


def delete(api: Api, event: Written) -> None:
    """Delete this Event. It is no error if it has expired."""
    api.delete(path(_collection(event.namespace), event.name))


def _collection(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/events"
