"""A CSI driver, whose volumes are attached to a Node while a pod there uses them, and for a while after."""

import math
from collections.abc import Mapping, Sequence

from pulumi_spur_provider.kubernetes.api import Api, Json, path
from pulumi_spur_provider.kubernetes.storage import ATTACHMENTS

from ..host.clock import Clock
from .kubelet import Kubelet
from .volumes import VOLUMES

DRIVER = "csi.sandbox.invalid"


class Attacher:
    def __init__(self, api: Api, clock: Clock) -> None:
        self._api, self._clock = api, clock
        self.detached_at: dict[tuple[str, str], float] = {}  # by volume and Node. Infinite while a pod uses it

    def sync(self, pods: Sequence[Json], kubelets: Mapping[str, Kubelet]) -> None:
        in_use, now = self._in_use(pods), self._clock.seconds()
        for volume, node in in_use:
            if (volume, node) not in self.detached_at:
                spec = {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}}
                self._api.create(ATTACHMENTS, {"metadata": {"name": f"{volume}-{node}"}, "spec": spec})
            self.detached_at[volume, node] = math.inf
        for volume, node in self.detached_at.keys() - in_use:
            if node in kubelets and self.detached_at[volume, node] == math.inf:
                self.detached_at[volume, node] = now + kubelets[node].machine.detach_seconds
            if self.detached_at[volume, node] <= now:
                del self.detached_at[volume, node]
                self._api.request("DELETE", path(ATTACHMENTS, f"{volume}-{node}"))

    def _in_use(self, pods: Sequence[Json]) -> set[tuple[str, str]]:
        mounts = [
            (pod["metadata"]["namespace"], volume["persistentVolumeClaim"]["claimName"], pod["spec"]["nodeName"])
            for pod in pods
            for volume in pod["spec"].get("volumes", ())
            if "persistentVolumeClaim" in volume and pod["status"]["phase"] in ("Pending", "Running")
        ]
        if not mounts:
            return set()
        ours = {
            (claim.get("namespace"), claim.get("name")): volume["metadata"]["name"]
            for volume in self._api.list(VOLUMES)
            if volume["spec"].get("csi", {}).get("driver") == DRIVER and (claim := volume["spec"].get("claimRef"))
        }
        return {(ours[namespace, claim], node) for namespace, claim, node in mounts if (namespace, claim) in ours}
