"""What Kubernetes says around its volumes: their claims and attachments, and what closes their directories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

PROVISIONER_NAMESPACE = "local-path-storage"
SYSTEM_NAMESPACE = "kube-system"
ANY_OTHER_NODE = "DEFAULT_PATH_FOR_NON_LISTED_NODES"  # the provisioner's own word


@dataclass(frozen=True)
class VolumeClaim:
    """A PersistentVolumeClaim."""

    uid: str = ""
    pod: str = ""  # the name of the pod that owns it, if it is a generic ephemeral volume
    pod_uid: str = ""
    terminating: bool = False
    finalizers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Attachment:
    """A VolumeAttachment. Until it is gone, the volume may be mounted on its Node."""

    name: str
    node: str
    volume: str = ""  # the name of the PersistentVolume
    terminating: bool = False
    finalizers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Provisioner:
    """The local-path provisioner's settings. The defaults are for a cluster where those cannot be read."""

    namespace: str = SYSTEM_NAMESPACE  # where a closing pod runs
    image: str = "busybox"
    pull_secrets: tuple[str, ...] = ()
    directories: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by Node

    def directories_on(self, node: str) -> tuple[str, ...]:
        """Return the directories in which it makes volumes on this Node."""
        return self.directories.get(node, self.directories.get(ANY_OTHER_NODE, ()))


@dataclass(frozen=True)
class ClosingPod:
    """A pod that makes directories of its Node root's alone. It is ours, or of the DaemonSet that an admin applied."""

    namespace: str
    name: str
    node: str
    directories: tuple[str, ...]
    has_closed: bool = False
    trouble: str = ""  # why it has failed, or does not start
    created: str = ""
    node_uid: str = ""  # of the Node that owns it, if it is ours

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Storage(Protocol):
    """The claims, attachments and closing pods of a cluster.

    Each part of a live cluster is read only when a rule asks for it, so ask last in a condition.
    """

    @property
    def claims(self) -> Mapping[str, VolumeClaim] | None:
        """The PersistentVolumeClaims by namespace/name, or None without the right to list them."""

    @property
    def attachments(self) -> Sequence[Attachment] | None:
        """The VolumeAttachments, or None without the right to list them."""

    @property
    def provisioner(self) -> Provisioner:
        """The local-path provisioner's settings."""

    @property
    def closing_pods(self) -> Sequence[ClosingPod]:
        """The pods that close directories, on all Nodes."""

    @property
    def may_close(self) -> bool | None:
        """Whether our kubeconfig may start a closing pod. None in a snapshot."""


@dataclass(frozen=True)
class KnownStorage:
    """A `Storage` whose parts have all been read, as in a snapshot."""

    claims: dict[str, VolumeClaim] | None = None
    attachments: tuple[Attachment, ...] | None = ()
    provisioner: Provisioner = field(default_factory=Provisioner)
    closing_pods: tuple[ClosingPod, ...] = ()
    may_close: bool | None = None
