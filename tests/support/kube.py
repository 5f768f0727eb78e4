"""Putting things into the real API server, and looking at them."""

from datetime import datetime, timedelta, timezone
from pathlib import Path

import yaml

from pulumi_spur_provider.kubernetes import record

ROLE = Path(__file__).parents[2] / "examples/platform/rbac.yaml"

NODES = "/api/v1/nodes"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
PODS = "/api/v1/namespaces/default/pods"
VOLUMES = "/api/v1/persistentvolumes"
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"


def ago(seconds):
    return (datetime.now(timezone.utc) - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def node(sandbox, name):
    return sandbox.kubernetes.api.get(f"{NODES}/{name}")


def node_names(sandbox):
    return {found["metadata"]["name"] for found in sandbox.kubernetes.api.list(NODES)}


def is_ready(sandbox, name):
    return any(
        (c["type"], c["status"]) == ("Ready", "True") for c in node(sandbox, name)["status"].get("conditions", ())
    )


def report_ready(sandbox, name):
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": ago(0)}
    sandbox.kubernetes.api.patch(f"{NODES}/{name}/status", {"status": {"conditions": [ready]}})


def is_cordoned(sandbox, name):
    return node(sandbox, name)["spec"].get("unschedulable", False)


def with_role(sandbox, role):
    """The kubeconfig of a user who has exactly the rights in that file."""
    for manifest in yaml.safe_load_all(role.read_text()):
        namespace = manifest["metadata"].get("namespace")
        scope = f"namespaces/{namespace}/" if namespace else ""
        sandbox.kubernetes.api.create(f"/apis/{manifest['apiVersion']}/{scope}{manifest['kind'].lower()}s", manifest)
    return sandbox.kubernetes.kubeconfig_for("pulumi-spur")


def labels(sandbox, name):
    return node(sandbox, name)["metadata"].get("labels", {})


def taints(sandbox, name):
    return {taint["key"] for taint in node(sandbox, name)["spec"].get("taints", [])}


def label(sandbox, name, **changes):
    sandbox.kubernetes.api.patch(f"{NODES}/{name}", {"metadata": {"labels": changes}})


def owners(sandbox):
    """Node to the stack and resource that the owner record names."""
    found = record.read(sandbox.kubernetes.api)
    return {name: (found.holders[key].stack, found.holders[key].resource) for name, key in found.owners.items()}


def leftover_node(sandbox, name, labels, lease_age):
    api = sandbox.kubernetes.api
    made = api.create(NODES, {"metadata": {"name": name, "labels": labels}})
    if lease_age is not None:
        api.create(LEASES, {"metadata": {"name": name}, "spec": {"renewTime": ago(lease_age)}})
    return made["metadata"]["uid"]


def volume(sandbox, claim, values, key="kubernetes.io/hostname", **overrides):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [values]}]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/data"},
        "claimRef": {"namespace": "default", "name": claim},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    sandbox.kubernetes.api.create(VOLUMES, {"metadata": {"name": f"pv-{claim}"}, "spec": spec | overrides})


def delete_volume(sandbox, claim):
    api = sandbox.kubernetes.api
    if api.get(f"{VOLUMES}/pv-{claim}"):
        api.patch(f"{VOLUMES}/pv-{claim}", {"metadata": {"finalizers": None}})
        api.request("DELETE", f"{VOLUMES}/pv-{claim}")


def pod(sandbox, name, on, labels=None, cpu="0", **spec):
    """A ready pod that some controller owns."""
    api = sandbox.kubernetes.api
    if not api.get("/api/v1/namespaces/default/serviceaccounts/default"):
        api.create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
    uid = api.get("/api/v1/namespaces/default")["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": uid, "controller": True}
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": cpu}}}
    metadata = {"name": name, "labels": labels or {}, "ownerReferences": [owner]}
    api.create(PODS, {"metadata": metadata, "spec": {"nodeName": on, "containers": [container]} | spec})
    api.patch(
        f"{PODS}/{name}/status", {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    )


def budget(sandbox, name, labels, allowed=0):
    """Without a controller manager, its status stays as it is set here."""
    api = sandbox.kubernetes.api
    if not api.get(f"{BUDGETS}/{name}"):
        api.create(
            BUDGETS, {"metadata": {"name": name}, "spec": {"minAvailable": 1, "selector": {"matchLabels": labels}}}
        )
    status = {
        "observedGeneration": 1,
        "disruptionsAllowed": allowed,
        "currentHealthy": 1 + allowed,
        "desiredHealthy": 1,
    }
    api.patch(f"{BUDGETS}/{name}/status", {"status": status | {"expectedPods": 1 + allowed}})
