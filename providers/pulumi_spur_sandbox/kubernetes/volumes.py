"""The node-local StorageClass of Spur's k0s, and its provisioner."""

import json
from collections.abc import Mapping

import yaml

from pulumi_spur_provider.kubernetes.api import Api, Json, path

from ..host.clock import Clock
from .kubelet import Kubelet

STORAGE_CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
VOLUMES = "/api/v1/persistentvolumes"
HOSTNAME_LABEL = "kubernetes.io/hostname"
NAMESPACE = "local-path-storage"
DIRECTORY = "/var/lib/local-path-provisioner"
_HELPERS = f"/api/v1/namespaces/{NAMESPACE}/pods"
_NAME = "local-path"
_PROVISIONER = "rancher.io/local-path"
_HELPER = {"containers": [{"name": "helper-pod", "image": "busybox"}]}

_STORAGE_CLASS = {
    "metadata": {"name": _NAME, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": _PROVISIONER,
    "volumeBindingMode": "WaitForFirstConsumer",
    "reclaimPolicy": "Delete",
}


def install(api: Api) -> None:
    """Create the StorageClass, and the ConfigMap with the provisioner's settings."""
    paths = {"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [DIRECTORY]}]}
    data = {"config.json": json.dumps(paths), "helperPod.yaml": yaml.safe_dump({"kind": "Pod", "spec": _HELPER})}
    api.create(STORAGE_CLASSES, _STORAGE_CLASS)
    api.create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    api.create(f"/api/v1/namespaces/{NAMESPACE}/configmaps", {"metadata": {"name": "local-path-config"}, "data": data})


class Provisioner:
    def __init__(self, api: Api, clock: Clock) -> None:
        self._api, self._clock = api, clock
        self.erased_at: dict[str, float] = {}  # for each volume that a helper pod is erasing

    def sync(self, kubelets: Mapping[str, Kubelet]) -> None:
        """Make a volume for each claim whose node the scheduler has chosen, and erase those whose claim is gone."""
        volumes = {volume["metadata"]["name"]: volume for volume in self._api.list(VOLUMES)}
        for claim in self._api.list("/api/v1/persistentvolumeclaims"):
            node = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/selected-node")
            name = f"pvc-{claim['metadata']['uid']}"
            waiting = claim["spec"].get("storageClassName") == _NAME and not claim["spec"].get("volumeName")
            if waiting and node in kubelets and name not in volumes:
                kubelets[node].disk.make_volume(f"{DIRECTORY}/{name}")
                self._api.create(VOLUMES, _volume(name, claim, node))
        for name, volume in volumes.items():
            policy = volume["spec"].get("storageClassName"), volume["spec"]["persistentVolumeReclaimPolicy"]
            released = volume["status"].get("phase") == "Released" and "deletionTimestamp" not in volume["metadata"]
            if released and policy == (_NAME, "Delete"):
                directory = f"{DIRECTORY}/{name}"
                self._erase(name, next((each for each in kubelets.values() if directory in each.disk.modes), None))

    def _erase(self, name: str, kubelet: Kubelet | None) -> None:
        """With no kubelet to run a helper pod, the volume is deleted and its directory stays."""
        helper, now = f"helper-pod-delete-{name}", self._clock.seconds()
        if kubelet and kubelet.machine.erase_seconds and name not in self.erased_at:
            spec = _HELPER | {"nodeName": kubelet.node_name, "restartPolicy": "Never"}
            self._api.create(_HELPERS, {"metadata": {"name": helper}, "spec": spec})
            self.erased_at[name] = now + kubelet.machine.erase_seconds
        if self.erased_at.get(name, now) > now:
            return
        if self.erased_at.pop(name, None) is not None:
            if not self._api.get(path(_HELPERS, helper)):
                return  # somebody has deleted it at its work, so the next pass starts over
            self._api.request("DELETE", path(_HELPERS, helper), {"gracePeriodSeconds": 0})
        if kubelet:
            del kubelet.disk.modes[f"{DIRECTORY}/{name}"]
        self._api.request("DELETE", path(VOLUMES, name))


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
            "hostPath": {"path": f"{DIRECTORY}/{name}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        },
    }
