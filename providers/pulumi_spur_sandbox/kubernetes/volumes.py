"""The node-local StorageClass of Spur's k0s, and its provisioner."""

from collections.abc import Container

from pulumi_spur_provider.kubernetes.api import Api, Json, path

STORAGE_CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
HOSTNAME_LABEL = "kubernetes.io/hostname"
_VOLUMES = "/api/v1/persistentvolumes"
_NAME = "local-path"
_PROVISIONER = "rancher.io/local-path"

STORAGE_CLASS = {
    "metadata": {"name": _NAME, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": _PROVISIONER,
    "volumeBindingMode": "WaitForFirstConsumer",
    "reclaimPolicy": "Delete",
}


def provision(api: Api, live_nodes: Container[str]) -> None:
    """Make a volume for each claim whose node the scheduler has chosen, and delete those whose claim is gone."""
    volumes = {volume["metadata"]["name"]: volume for volume in api.list(_VOLUMES)}
    for claim in api.list("/api/v1/persistentvolumeclaims"):
        node = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/selected-node")
        name = f"pvc-{claim['metadata']['uid']}"
        waiting = claim["spec"].get("storageClassName") == _NAME and not claim["spec"].get("volumeName")
        if waiting and node in live_nodes and name not in volumes:
            api.create(_VOLUMES, _volume(name, claim, node))
    for name, volume in volumes.items():
        policy = volume["spec"].get("storageClassName"), volume["spec"]["persistentVolumeReclaimPolicy"]
        released = volume["status"].get("phase") == "Released" and "deletionTimestamp" not in volume["metadata"]
        if released and policy == (_NAME, "Delete"):
            api.request("DELETE", path(_VOLUMES, name))


def _volume(name: str, claim: Json, node: str) -> Json:
    on_node = {"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": [node]}]}
    return {
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": _PROVISIONER}},
        "spec": {
            "storageClassName": _NAME,
            "capacity": {"storage": claim["spec"]["resources"]["requests"]["storage"]},
            "accessModes": claim["spec"]["accessModes"],
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
            "hostPath": {"path": f"/opt/local-path-provisioner/{name}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        },
    }
