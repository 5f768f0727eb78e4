"""Kubernetes' JSON, turned into the terms of `plan`."""

from datetime import datetime

from ..errors import SpurError
from ..plan.model import stored
from ..plan.model.objects import Affinity, Budget, Marks, NodeObject, Pod, StorageClass, Toleration, Volume
from ..plan.nodes import node_objects
from ..plan.syntax import labels, quantity
from ..plan.syntax.labels import Requirement, Taint
from .api import Json

MARKS = labels.PREFIX + "managed"

_ZONE_KEYS = (labels.ZONE, "failure-domain.beta.kubernetes.io/zone")


def age(timestamp: str, now: float) -> float:
    return now - datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()


def node(raw: Json, lease: node_objects.Lease, now: float) -> NodeObject:
    metadata, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
    ready: Json = next((c for c in status.get("conditions") or [] if c["type"] == "Ready"), {})
    heartbeat = ready.get("lastHeartbeatTime")
    heartbeat_age = age(heartbeat, now) if heartbeat else None
    ours = marks(raw)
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
        gpus=int(quantity.parse((status.get("allocatable") or {}).get(labels.GPU_RESOURCE, "0"))),
    )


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


def pod(raw: Json) -> Pod:
    metadata, spec = raw["metadata"], raw["spec"]
    conditions = raw.get("status", {}).get("conditions") or []
    tolerations = spec.get("tolerations") or []
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        node=spec["nodeName"],
        labels=metadata.get("labels") or {},
        controller=next((o["kind"] for o in metadata.get("ownerReferences") or [] if o.get("controller")), None),
        ready=any(c["type"] == "Ready" and c["status"] == "True" for c in conditions),
        requests=_requests(spec),
        placement=next((t.get("value") for t in tolerations if t.get("key") == labels.PLACEMENT), None),
        uid=metadata["uid"],
        terminating="deletionTimestamp" in metadata,
        affinity=_required_of_nodes(spec),
        tolerations=tuple(map(_toleration, tolerations)),
        claims=tuple(
            f"{metadata['namespace']}/{each['persistentVolumeClaim']['claimName']}"
            for each in spec.get("volumes") or []
            if "persistentVolumeClaim" in each
        ),
    )


def _toleration(raw: Json) -> Toleration:
    value = None if raw.get("operator") == "Exists" else raw.get("value", "")
    return Toleration(raw.get("key", ""), raw.get("effect", ""), value)


def _required_of_nodes(spec: Json) -> Affinity:
    selector = tuple(Requirement(key, "In", (value,)) for key, value in sorted(spec.get("nodeSelector", {}).items()))
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = _terms(affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}))
    return tuple(selector + term for term in terms or [()] if selector + term)


def _terms(selector: Json) -> Affinity:
    return tuple(
        tuple(map(_requirement, (term.get("matchExpressions") or []) + (term.get("matchFields") or [])))
        for term in selector.get("nodeSelectorTerms") or []
    )


def _requests(spec: Json) -> tuple[int, int, int]:
    """What the scheduler sets aside: the containers and sidecars, or the largest init container if that is more."""

    def total(resource: str, scale: int) -> int:
        def amount(requests: Json | None) -> int:
            return int(quantity.parse((requests or {}).get(resource, "0")) * scale)

        sidecars = largest = 0
        for container in spec.get("initContainers") or []:
            need = amount(container.get("resources", {}).get("requests"))
            largest = max(largest, sidecars + need)
            sidecars += need if container.get("restartPolicy") == "Always" else 0
        running = sidecars + sum(amount(c.get("resources", {}).get("requests")) for c in spec["containers"])
        whole_pod = amount(spec.get("resources", {}).get("requests"))
        return (whole_pod or max(running, largest)) + amount(spec.get("overhead"))

    return total("cpu", 1000), total("memory", 1), total(labels.GPU_RESOURCE, 1)


def budget(raw: Json) -> Budget | None:
    spec, status = raw.get("spec", {}), raw.get("status", {})
    if (selector := spec.get("selector")) is None:  # it covers nothing, whereas an empty one covers everything
        return None
    terms = [Requirement(key, "In", (value,)) for key, value in sorted((selector.get("matchLabels") or {}).items())]
    healthy = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    return Budget(
        namespace=raw["metadata"]["namespace"],
        name=raw["metadata"]["name"],
        selector=(*terms, *map(_requirement, selector.get("matchExpressions") or [])),
        allowed=status.get("disruptionsAllowed", 0),
        evicts_unready=healthy or spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


def _requirement(raw: Json) -> Requirement:
    return Requirement(raw["key"], raw["operator"], tuple(raw.get("values") or ()))


def volume(raw: Json) -> Volume | None:
    spec = raw["spec"]
    claim, released = spec.get("claimRef"), raw.get("status", {}).get("phase") in ("Released", "Failed")
    if not claim or (released and spec.get("persistentVolumeReclaimPolicy") != "Retain"):
        return None
    nodes: set[str] = set()
    zones: set[str] = set()
    affinity = _terms(spec.get("nodeAffinity", {}).get("required", {}))
    for term in affinity:
        for requirement in term:
            # CSI drivers have keys of their own, such as topology.topolvm.io/node.
            kind = requirement.key.rpartition("/")[2].lower()
            if requirement.operator == "In" and kind in ("hostname", "node", "nodename", "nodeid", "metadata.name"):
                nodes.update(map(str.lower, requirement.values))
            elif requirement.operator == "In" and kind == "zone":
                zones.update(requirement.values)
    labelled = [raw["metadata"]["labels"][key] for key in _ZONE_KEYS if key in (raw["metadata"].get("labels") or {})]
    return Volume(
        name=raw["metadata"]["name"],
        claim=f"{claim.get('namespace', '')}/{claim.get('name', '')}",
        bound=not released,
        nodes=tuple(sorted(nodes)),
        zones=tuple(sorted(zones or (labelled[0].split("__") if labelled else ()))),
        path=(spec.get("hostPath") or spec.get("local") or {}).get("path"),
        affinity=affinity,
    )


def storage_class(raw: Json) -> StorageClass:
    annotations = raw["metadata"].get("annotations") or {}
    return StorageClass(
        name=raw["metadata"]["name"],
        waits_for_pod=raw.get("volumeBindingMode") == "WaitForFirstConsumer",
        default=annotations.get("storageclass.kubernetes.io/is-default-class") == "true",
    )
