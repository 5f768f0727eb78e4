"""A store's StatefulSets as they are before an update: in Kubernetes, or in the stack's state. These calls block."""

from contextlib import closing
from typing import Any

import pulumi
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime import rpc
from pulumi.runtime.proto import resource_pb2

from pulumi_spur_provider.plan.syntax import labels

STATEFUL_SET = "kubernetes:apps/v1:StatefulSet"

ByName = dict[str, dict[str, Any]]


def in_kubernetes(kubeconfig: str, namespace: str, store: str, name: str | None = None) -> ByName:
    """All of the store's, or only the one with this name. Raises `SpurError`."""
    from pulumi_spur_provider.kubernetes.api import Api, path  # a preview never needs the client

    collection = path("/apis/apps/v1/namespaces", namespace) + "/statefulsets"
    query = {"fieldSelector": f"metadata.name={name}"} if name else {"labelSelector": f"{labels.PREFIX}store={store}"}
    with closing(Api(kubeconfig)) as api:
        return {each["metadata"]["name"]: each for each in api.list(collection, **query)}


def in_state(namespace: str | None, store: str) -> ByName:
    """As the last update or refresh left them."""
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
