"""Reading a store's StatefulSets, from Kubernetes or from the stack's state. These calls block."""

from typing import Any

import pulumi
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime import rpc
from pulumi.runtime.proto import resource_pb2

from pulumi_spur_provider.plan.syntax import labels

STATEFUL_SET = "kubernetes:apps/v1:StatefulSet"

ByName = dict[str, dict[str, Any]]


class LiveStore:
    """A store's StatefulSets in Kubernetes, read through one client. Any call may raise `SpurError`."""

    def __init__(self, kubeconfig: str, namespace: str, store: str) -> None:
        from pulumi_spur_provider.kubernetes.api import Api, path  # a preview never needs the client

        self.namespace, self._store = namespace, store
        self._collection = path("/apis/apps/v1/namespaces", namespace) + "/statefulsets"
        self._api = Api(kubeconfig)

    def read_all(self) -> ByName:
        return self._list(labelSelector=f"{labels.PREFIX}store={self._store}")

    def read(self, name: str) -> dict[str, Any] | None:
        """Return one StatefulSet, or None if it does not exist. This lists too, so that one right is enough."""
        return self._list(fieldSelector=f"metadata.name={name}").get(name)

    def close(self) -> None:
        self._api.close()

    def _list(self, **query: str) -> ByName:
        return {each["metadata"]["name"]: each for each in self._api.list(self._collection, **query)}


def in_state(namespace: str | None, store: str) -> ByName:
    """Return the store's StatefulSets as the last update or refresh left them in the stack's state."""
    arguments = Struct()
    arguments["stackName"] = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    # Not `pulumi.runtime.invoke`, which would look up every resource that any output of the stack refers to.
    request = resource_pb2.ResourceInvokeRequest(tok="pulumi:pulumi:readStackResourceOutputs", args=arguments)
    monitor: Any = pulumi.runtime.settings.get_monitor()
    found = {}
    for resource in getattr(monitor.Invoke(request), "return")["outputs"].values():
        if resource["type"] == STATEFUL_SET:
            outputs = {
                key: rpc.unwrap_rpc_secret(v) for key, v in rpc.deserialize_properties(resource["outputs"]).items()
            }
            metadata = outputs.get("metadata") or {}
            is_ours = (metadata.get("labels") or {}).get(f"{labels.PREFIX}store") == store
            if is_ours and namespace in (None, metadata.get("namespace")):
                found[metadata["name"]] = outputs
    return found
