"""Nodes and volumes, from Kubernetes' JSON into the terms of `plan`."""

from datetime import datetime

from ..errors import SpurError
from ..plan.model import constraints, stored
from ..plan.model.objects import Marks, NodeObject, StorageClass, Volume
from ..plan.nodes import node_objects
from ..plan.syntax import labels
from ..plan.syntax.labels import Taint
from .api import Json
from .decode_pods import amount

MARKS = labels.PREFIX + "managed"

_LOCAL_PATH = "rancher.io/local-path"
_ZONE_KEYS = (labels.ZONE, "failure-domain.beta.kubernetes.io/zone")


def age(timestamp: str, now: float) -> float:
    return now - datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()


def node(raw: Json, lease: node_objects.Lease, now: float) -> NodeObject:
    metadata, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
    ready: Json = next((c for c in status.get("conditions") or [] if c["type"] == "Ready"), {})
    heartbeat = ready.get("lastHeartbeatTime")
    heartbeat_age = age(heartbeat, now) if heartbeat else None
    ours = marks(raw)
    allocatable = {resource: amount(resource, text) for resource, text in (status.get("allocatable") or {}).items()}
    # The node controller makes up a Ready condition for a Node that no kubelet has reported on.
    reported = status.get("nodeInfo", {}).get("kubeletVersion") or (
        ready and ready.get("reason") != "NodeStatusNeverUpdated"
    )
    return NodeObject(
        labels=metadata.get("labels") or {},
        taints=tuple(sorted(map(taint, spec.get("taints") or []))),
        marks=ours,
        cordoned=bool(spec.get("unschedulable")),
        ready=ready.get("status") == "True",
        kubelet=node_objects.kubelet(lease, heartbeat_age, made_and_unused=bool(ours and ours.made and not reported)),
        registered=bool(reported) or lease not in ("absent", "forbidden"),
        reporting=node_objects.is_reporting(lease, heartbeat_age),
        reason="" if ready.get("status") == "True" else ready.get("message") or ready.get("reason") or "",
        gpus=allocatable.get(labels.GPU_RESOURCE, 0),
        allocatable={resource: number for resource, number in allocatable.items() if number},
        finalizers=tuple(metadata.get("finalizers") or ()),
        terminating="deletionTimestamp" in metadata,
        uid=metadata.get("uid", ""),
        created=metadata.get("creationTimestamp", ""),
    )


def lease(raw: Json, now: float) -> node_objects.Lease:
    """Return how long ago a kubelet renewed this Lease, by the API server's clock.

    `renewTime` is on the node's own clock, which may be wrong. The server notes when that field last changed.
    """
    metadata = raw["metadata"]
    if not (claimed := raw.get("spec", {}).get("renewTime")):
        return "unrenewed"
    writers = (
        each for each in metadata.get("managedFields") or () if "f:renewTime" in each["fieldsV1"].get("f:spec", ())
    )
    renewals = [each["time"] for each in writers if each.get("time", "") > metadata["creationTimestamp"]]
    return age(max(renewals, default=claimed), now)


def marks(raw: Json) -> Marks | None:
    text = (raw["metadata"].get("annotations") or {}).get(MARKS)
    try:
        return stored.load(Marks, text, f"the annotation {MARKS} of Node {raw['metadata']['name']}") if text else None
    except stored.NewerFormatError:
        raise
    except SpurError:
        return None  # edited by hand: it is written anew, as drift


def taint(raw: Json) -> Taint:
    return Taint(raw["key"], raw["effect"], raw.get("value", ""))


def volume(raw: Json) -> Volume | None:
    metadata, spec = raw["metadata"], raw["spec"]
    claim, released = spec.get("claimRef") or {}, raw.get("status", {}).get("phase") in ("Released", "Failed")
    path = (spec.get("hostPath") or spec.get("local") or {}).get("path")
    nodes: set[str] = set()
    zones: set[str] = set()
    affinity = constraints.node_selector(spec.get("nodeAffinity", {}).get("required", {}))
    for term in affinity:
        for requirement in term:
            # CSI drivers have keys of their own, such as topology.topolvm.io/node.
            kind = requirement.key.rpartition("/")[2].lower()
            if requirement.operator == "In" and kind in ("hostname", "node", "nodename", "nodeid", "metadata.name"):
                nodes.update(map(str.lower, requirement.values))
            elif requirement.operator == "In" and kind == "zone":
                zones.update(requirement.values)
    if not claim and not (path and len(nodes) == 1):  # a directory may have been freed for reuse with its data in it
        return None
    labelled = [raw["metadata"]["labels"][key] for key in _ZONE_KEYS if key in (raw["metadata"].get("labels") or {})]
    return Volume(
        name=raw["metadata"]["name"],
        claim=f"{claim.get('namespace', '')}/{claim.get('name', '')}" if claim else "",
        bound=bool(claim) and not released,
        nodes=tuple(sorted(nodes)),
        zones=tuple(sorted(zones or (labelled[0].split("__") if labelled else ()))),
        path=path,
        affinity=affinity,
        is_erased_on_release=spec.get("persistentVolumeReclaimPolicy", "Retain") != "Retain",
        is_csi="csi" in spec,
        is_of_local_path=(metadata.get("annotations") or {}).get("pv.kubernetes.io/provisioned-by") == _LOCAL_PATH,
        claim_uid=claim.get("uid", ""),
        terminating="deletionTimestamp" in metadata,
        finalizers=tuple(metadata.get("finalizers") or ()),
    )


def storage_class(raw: Json) -> StorageClass:
    annotations = raw["metadata"].get("annotations") or {}
    return StorageClass(
        name=raw["metadata"]["name"],
        waits_for_pod=raw.get("volumeBindingMode") == "WaitForFirstConsumer",
        default=annotations.get("storageclass.kubernetes.io/is-default-class") == "true",
    )
