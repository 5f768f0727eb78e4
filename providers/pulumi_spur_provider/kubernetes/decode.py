"""Nodes and volumes, from Kubernetes' JSON into the terms of `plan`."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime

from ..errors import SpurError
from ..plan.model import constraints, stored
from ..plan.model.objects import Marks, NodeObject, StorageClass, Volume
from ..plan.nodes import node_objects
from ..plan.syntax import labels
from ..plan.syntax.labels import Taint
from .api import Json
from .decode_pods import amount, last_transition

MARKS = labels.PREFIX + "managed"

_LOCAL_PATH = "rancher.io/local-path"
_NODE_KEYS = ("hostname", "node", "nodename", "nodeid", "metadata.name")
_ZONE_KEYS = (labels.ZONE, "failure-domain.beta.kubernetes.io/zone")


def age(timestamp: str, now: float) -> float:
    """Return the seconds from a Kubernetes timestamp until `now`."""
    return now - datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()


def node(raw: Json, lease: node_objects.Lease, now: float) -> NodeObject:
    """Decode a Node. Its `lease` and the API server's time `now` tell whether its kubelet is live."""
    metadata, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
    ready = _ready_condition(status)
    heartbeat = ready.get("lastHeartbeatTime")
    heartbeat_age = age(heartbeat, now) if heartbeat else None
    ours = marks(raw)
    allocatable = _allocatable(status)
    reported = _has_been_reported_on(status, ready)
    made_and_unused = ours is not None and ours.made and not reported
    return NodeObject(
        labels=metadata.get("labels") or {},
        taints=tuple(sorted(map(taint, spec.get("taints") or []))),
        marks=ours,
        cordoned=bool(spec.get("unschedulable")),
        ready=ready.get("status") == "True",
        kubelet=node_objects.kubelet(lease, heartbeat_age, made_and_unused=made_and_unused),
        registered=reported or lease not in ("absent", "forbidden"),
        reporting=node_objects.is_reporting(lease, heartbeat_age),
        leases_were_read=lease not in ("forbidden", "unreadable"),
        reason=_why_not_ready(ready),
        unready_since=None if ready.get("status") == "True" else last_transition(status, "Ready"),
        gpus=allocatable.get(labels.GPU_RESOURCE, 0),
        gpu_capacity=amount(labels.GPU_RESOURCE, (status.get("capacity") or {}).get(labels.GPU_RESOURCE, "0")),
        allocatable=allocatable,
        finalizers=tuple(metadata.get("finalizers") or ()),
        terminating="deletionTimestamp" in metadata,
        due_back=(metadata.get("annotations") or {}).get(labels.DUE_BACK, ""),
        version=status.get("nodeInfo", {}).get("kubeletVersion", ""),
        uid=metadata.get("uid", ""),
        created=metadata.get("creationTimestamp", ""),
    )


def _ready_condition(status: Json) -> Json:
    return next((each for each in status.get("conditions") or [] if each["type"] == "Ready"), {})


def _has_been_reported_on(status: Json, ready: Json) -> bool:
    """Return whether a kubelet has ever written this Node's status."""
    if status.get("nodeInfo", {}).get("kubeletVersion"):
        return True
    # The node controller makes up a Ready condition for a Node that no kubelet has reported on.
    return bool(ready) and ready.get("reason") != "NodeStatusNeverUpdated"


def _why_not_ready(ready: Json) -> str:
    if ready.get("status") == "True":
        return ""
    return ready.get("message") or ready.get("reason") or ""


def _allocatable(status: Json) -> dict[str, int]:
    """Return the resources that a Node offers to pods, without those of which it has none."""
    amounts = {resource: amount(resource, text) for resource, text in (status.get("allocatable") or {}).items()}
    return {resource: number for resource, number in amounts.items() if number}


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
    """Decode our annotation on a Node. Return None if it has none, or one that cannot be understood."""
    text = (raw["metadata"].get("annotations") or {}).get(MARKS)
    try:
        return stored.load(Marks, text, f"the annotation {MARKS} of Node {raw['metadata']['name']}") if text else None
    except stored.NewerFormatError:
        raise
    except SpurError:
        return None  # edited by hand: it is written anew, as drift


def taint(raw: Json) -> Taint:
    """Decode a taint."""
    return Taint(raw["key"], raw["effect"], raw.get("value", ""))


def volume(raw: Json) -> Volume | None:
    """Decode a PersistentVolume. Return None for one that has no claim and is not a directory of one node."""
    metadata, spec = raw["metadata"], raw["spec"]
    claim, released = spec.get("claimRef") or {}, raw.get("status", {}).get("phase") in ("Released", "Failed")
    path = _path(spec)
    affinity = constraints.node_selector(spec.get("nodeAffinity", {}).get("required", {}))
    nodes = {name.lower() for name in _required_values(affinity, _NODE_KEYS)}
    is_directory_of_one_node = bool(path) and len(nodes) == 1  # it may have been freed for reuse with its data in it
    if not claim and not is_directory_of_one_node:
        return None
    return Volume(
        name=raw["metadata"]["name"],
        claim=f"{claim.get('namespace', '')}/{claim.get('name', '')}" if claim else "",
        bound=bool(claim) and not released,
        nodes=tuple(sorted(nodes)),
        zones=tuple(sorted(_zones(metadata, affinity))),
        path=path,
        affinity=affinity,
        is_erased_on_release=spec.get("persistentVolumeReclaimPolicy", "Retain") != "Retain",
        is_csi="csi" in spec,
        is_of_local_path=(metadata.get("annotations") or {}).get("pv.kubernetes.io/provisioned-by") == _LOCAL_PATH,
        claim_uid=claim.get("uid", ""),
        terminating="deletionTimestamp" in metadata,
        finalizers=tuple(metadata.get("finalizers") or ()),
    )


def _path(spec: Json) -> str | None:
    """Return a volume's path on its node, if it is a `hostPath` or a `local` one."""
    return (spec.get("hostPath") or spec.get("local") or {}).get("path")


def _required_values(affinity: constraints.Affinity, keys: tuple[str, ...]) -> set[str]:
    """Return the values that this affinity asks of labels whose key ends in one of these names.

    The prefix is ignored, as CSI drivers have keys of their own, such as topology.topolvm.io/node.
    """
    values: set[str] = set()
    for term in affinity:
        for requirement in term:
            if requirement.operator == "In" and requirement.key.rpartition("/")[2].lower() in keys:
                values.update(requirement.values)
    return values


def _zones(metadata: Json, affinity: constraints.Affinity) -> Collection[str]:
    """Return the only zones that can reach a volume: by its affinity or else by its label. Empty if any can."""
    if zones := _required_values(affinity, ("zone",)):
        return zones
    own_labels: dict[str, str] = metadata.get("labels") or {}
    labelled = [own_labels[key] for key in _ZONE_KEYS if key in own_labels]
    return labelled[0].split("__") if labelled else ()


def devices_by_node(slices: Sequence[Json]) -> dict[str, int]:
    """Return how many devices one driver's ResourceSlices offer on each Node.

    Only the newest generation of each of the driver's pools counts.
    """
    specs = [each["spec"] for each in slices]
    newest: dict[str, int] = {}
    for pool in (spec["pool"] for spec in specs):
        newest[pool["name"]] = max(pool["generation"], newest.get(pool["name"], 0))
    devices = Counter[str]()
    for spec in specs:
        if spec.get("nodeName") and spec["pool"]["generation"] == newest[spec["pool"]["name"]]:
            devices[spec["nodeName"]] += len(spec.get("devices") or ())
    return dict(devices)


def storage_class(raw: Json) -> StorageClass:
    """Decode a StorageClass."""
    annotations = raw["metadata"].get("annotations") or {}
    return StorageClass(
        name=raw["metadata"]["name"],
        waits_for_pod=raw.get("volumeBindingMode") == "WaitForFirstConsumer",
        default=annotations.get("storageclass.kubernetes.io/is-default-class") == "true",
    )
