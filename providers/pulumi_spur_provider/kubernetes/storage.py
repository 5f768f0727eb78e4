"""Reading what surrounds volumes, and starting and deleting the pods that close them."""

from functools import cached_property

from ..errors import KubernetesError
from ..plan.model.storage import (
    PROVISIONER_NAMESPACE,
    SYSTEM_NAMESPACE,
    Attachment,
    ClosingPod,
    Provisioner,
    VolumeClaim,
)
from ..plan.syntax.labels import CLOSING
from . import decode_storage, rights
from .api import CONFLICT, FORBIDDEN, Api, Json, path

CONFIG_MAP = f"/api/v1/namespaces/{PROVISIONER_NAMESPACE}/configmaps/local-path-config"
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
CLAIMS = "/api/v1/persistentvolumeclaims"


class StorageReader:
    """The `Storage` of a live cluster. Each part is read at most once, and only if it is asked for."""

    def __init__(self, api: Api, pods_on: str | None = None) -> None:
        self._api, self._pods_on = api, pods_on

    @cached_property
    def claims(self) -> dict[str, VolumeClaim] | None:
        """The PersistentVolumeClaims by namespace and name, or None if they may not be listed."""
        if (listed := self._api.list_if_allowed(CLAIMS)) is None:
            return None
        return {"{namespace}/{name}".format_map(raw["metadata"]): decode_storage.claim(raw) for raw in listed}

    @cached_property
    def attachments(self) -> tuple[Attachment, ...] | None:
        """The VolumeAttachments, or None if they may not be listed."""
        listed = self._api.list_if_allowed(ATTACHMENTS)
        return None if listed is None else tuple(map(decode_storage.attachment, listed))

    @cached_property
    def provisioner(self) -> Provisioner:
        """The local-path provisioner's settings, or the defaults if its ConfigMap is missing or forbidden."""
        try:
            config_map = self._api.get(CONFIG_MAP)
        except KubernetesError as error:
            if error.status != FORBIDDEN:
                raise
            config_map = None
        return decode_storage.provisioner(config_map) if config_map else Provisioner()

    @cached_property
    def closing_pods(self) -> tuple[ClosingPod, ...]:
        """The closing pods in the two namespaces where we or an admin put them. A tenant's pod is no evidence."""
        where = {"fieldSelector": f"spec.nodeName={self._pods_on}"} if self._pods_on else {}
        pods = map(decode_storage.closing_pod, self._api.list("/api/v1/pods", labelSelector=CLOSING, **where))
        return tuple(pod for pod in pods if pod and pod.namespace in (PROVISIONER_NAMESPACE, SYSTEM_NAMESPACE))

    @cached_property
    def may_close(self) -> bool:
        """Whether the kubeconfig may start a closing pod."""
        return rights.is_allowed(self._api, verb="create", resource="pods", namespace=self.provisioner.namespace)


def start_pod(api: Api, namespace: str, manifest: Json) -> None:
    """Start a pod afresh, in place of any that has its name."""
    try:
        api.create(_pods_in(namespace), manifest)
    except KubernetesError as error:
        if error.status != CONFLICT:
            raise
        delete_pod(api, namespace, manifest["metadata"]["name"])
        api.create(_pods_in(namespace), manifest)


def delete_pod(api: Api, namespace: str, name: str) -> None:
    """Delete a pod, if it exists."""
    api.delete(path(_pods_in(namespace), name))


def _pods_in(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"
