"""Claims, attachments, closing pods and the provisioner's settings, from Kubernetes' JSON into the terms of `plan`."""

import json

import yaml

from ..plan.model.storage import PROVISIONER_NAMESPACE, Attachment, ClosingPod, Provisioner, VolumeClaim
from ..plan.nodes.closing_manifests import COMMAND
from .api import Json

_STARTING = ("PodInitializing", "ContainerCreating")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, yaml.YAMLError)


def claim(raw: Json) -> VolumeClaim:
    """Decode a PersistentVolumeClaim."""
    metadata, pod = raw["metadata"], _owner(raw, "Pod")
    return VolumeClaim(
        uid=metadata["uid"],
        pod=pod.get("name", ""),
        pod_uid=pod.get("uid", ""),
        terminating="deletionTimestamp" in metadata,
        finalizers=tuple(metadata.get("finalizers") or ()),
    )


def attachment(raw: Json) -> Attachment:
    """Decode a VolumeAttachment."""
    metadata, spec = raw["metadata"], raw["spec"]
    return Attachment(
        name=metadata["name"],
        node=spec["nodeName"],
        volume=spec["source"].get("persistentVolumeName", ""),
        terminating="deletionTimestamp" in metadata,
        finalizers=tuple(metadata.get("finalizers") or ()),
    )


def provisioner(config_map: Json) -> Provisioner:
    """Decode the local-path provisioner's ConfigMap.

    Settings that cannot be understood give no directory to close early. Each volume then shows its own.
    """
    data = config_map.get("data") or {}
    try:
        helper = yaml.safe_load(data["helperPod.yaml"])["spec"]
        image = str(helper["containers"][0]["image"])
        secrets = tuple(str(each["name"]) for each in helper.get("imagePullSecrets") or ())
        entries = json.loads(data["config.json"]).get("nodePathMap") or ()
        directories = {str(entry["node"]): tuple(map(str, entry.get("paths") or ())) for entry in entries}
    except _MALFORMED:
        return Provisioner(PROVISIONER_NAMESPACE)
    return Provisioner(PROVISIONER_NAMESPACE, image, secrets, directories)


def closing_pod(raw: Json) -> ClosingPod | None:
    """Decode a pod that has the closing label. Return None if it does not run our closing command."""
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    closer = next((each for each in spec.get("initContainers") or () if each.get("command") == COMMAND), None)
    if closer is None:
        return None
    mounted = {mount["name"] for mount in closer.get("volumeMounts") or ()}
    volumes = (each for each in spec.get("volumes") or () if each["name"] in mounted and "hostPath" in each)
    return ClosingPod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        node=spec.get("nodeName", ""),
        directories=tuple(each["hostPath"]["path"] for each in volumes),
        has_closed=status.get("phase") in ("Running", "Succeeded"),
        trouble=_trouble(status),
        created=metadata["creationTimestamp"],
        node_uid=_owner(raw, "Node").get("uid", ""),
    )


def _trouble(status: Json) -> str:
    """Return why a closing pod has failed or cannot start, or "" if it is doing well."""
    if status.get("phase") == "Failed":
        return str(status.get("reason") or "it has failed")
    waiting = (each.get("state", {}).get("waiting", {}) for each in status.get("initContainerStatuses") or ())
    return next((each["reason"] for each in waiting if each.get("reason") not in (None, *_STARTING)), "")


def _owner(raw: Json, kind: str) -> Json:
    """Return the reference to the object's controller if that is of this kind, and otherwise an empty one."""
    owners = raw["metadata"].get("ownerReferences") or ()
    return next((each for each in owners if each.get("controller") and each["kind"] == kind), {})
