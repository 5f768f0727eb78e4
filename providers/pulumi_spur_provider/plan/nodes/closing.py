"""Which directories of a machine hold volumes that batch users could read. `k0s reset` leaves them as they are.

To close a directory is to make it root's, with mode 0700.
"""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from ..model.objects import NodeObject, Volume
from ..model.observation import Observation
from ..model.storage import ClosingPod, Provisioner, Storage
from . import removal

_SYSTEM_DIRECTORIES = (
    *("/", "/media", "/mnt", "/opt", "/scratch", "/srv", "/tmp", "/var"),
    *(f"/var/{name}" for name in ("cache", "lib", "local", "log", "opt", "spool", "tmp")),
)
_SYSTEM_TREES = (
    *("/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/lib64", "/proc", "/root", "/run", "/sbin", "/sys", "/usr"),
    *("/var/lock", "/var/run"),
)


@dataclass(frozen=True)
class OpenVolumes:
    """The volumes of one machine that are not known to be closed, and what it takes to close them."""

    name: str  # Spur's, for the machine
    node: str  # its Node's
    volumes: tuple[Volume, ...]
    provisioner: Provisioner
    parents: tuple[str, ...] = ()  # the provisioner's directories. Pods do not notice when these are closed
    own: tuple[str, ...] = ()  # those of other volumes. A pod that is not root loses its volume when these are
    unsafe: tuple[str, ...] = ()  # paths that are never closed, as more than the volume may depend on them
    has_kubelet: bool = True
    may_close: bool = True  # whether the kubeconfig may start the closing pod
    trouble: str = ""  # what is wrong with a closing pod that was started

    @property
    def directories(self) -> tuple[str, ...]:
        """All the directories that the closing pod is to close."""
        return self.parents + self.own

    @property
    def can_be_closed(self) -> bool:
        """Whether a pod of ours could close all these volumes."""
        return self.has_kubelet and self.may_close and not self.unsafe


def find_open(name: str, volumes: Iterable[Volume], observed: Observation, storage: Storage) -> OpenVolumes | None:
    """Return those of these volumes that are not known to be closed on this machine, or None if there are none."""
    paths = _directories_of(volumes)
    if not paths:
        return None
    node, node_object = observed.node_names.of(name), observed.node(name)
    pods = pods_for(node, node_object, storage)
    closed = known_closed(node_object, pods) | closed_on_record(name, observed)
    paths = {volume: path for volume, path in paths.items() if not _is_within(path, closed)}
    if not paths:
        return None
    parents, own, unsafe = _sort_by_how_to_close(paths, node, observed, storage.provisioner)
    return OpenVolumes(
        name,
        node,
        tuple(paths),
        storage.provisioner,
        parents=tuple(sorted(parents)),
        own=tuple(sorted(own)),
        unsafe=tuple(sorted(unsafe)),
        has_kubelet=observed.has_joined(name) and not removal.has_lost_kubelet(name, observed),
        may_close=storage.may_close is not False,
        trouble=next((f"pod {pod}: {pod.trouble}" for pod in pods if pod.trouble), ""),
    )


def _directories_of(volumes: Iterable[Volume]) -> dict[Volume, str]:
    """Return the path of each volume that is a directory. Devices are left out, as only root can read them."""
    paths = {volume: _normalize(volume.path) for volume in volumes if volume.path}
    return {volume: path for volume, path in paths.items() if not _is_within(path, ["/dev"])}


def _sort_by_how_to_close(
    paths: dict[Volume, str], node: str, observed: Observation, provisioner: Provisioner
) -> tuple[set[str], set[str], set[str]]:
    """Return the provisioner's directories to close, the volumes' own to close, and the paths that are never closed."""
    parents, own, unsafe = set(), set(), set()
    for volume, path in paths.items():
        if parent := _provisioners_parent(volume, path, node, provisioner):
            parents.add(parent)
        elif is_safe_to_close(path) and not may_be_shared(volume, node, observed):
            own.add(path)
        else:
            unsafe.add(path)
    return parents, own, unsafe


def pods_for(name: str, node: NodeObject | None, storage: Storage) -> list[ClosingPod]:
    """Return the closing pods of this Node. Those of an earlier Node of its name prove nothing, and are left out."""
    if node is None:
        return []
    there = (pod for pod in storage.closing_pods if pod.node == name)
    return [pod for pod in there if pod.created >= node.created and pod.node_uid in ("", node.uid)]


def known_closed(node: NodeObject | None, pods: Iterable[ClosingPod]) -> frozenset[str]:
    """Return the directories that are noted on the Node, or that one of its pods has closed since."""
    return frozenset(node.closed if node else ()).union(*(pod.directories for pod in pods if pod.has_closed))


def closed_on_record(name: str, observed: Observation) -> frozenset[str]:
    """Return the directories that were closed when this machine was written off, unless it has had a kubelet since.

    One that is back may have another disk, and a pod can close it again.
    """
    write_off = observed.record.details.write_offs.get(name)
    return frozenset(write_off.closed if write_off and not observed.has_joined(name) else ())


def provisioners_directories(node: str, provisioner: Provisioner) -> tuple[str, ...]:
    """Return the directories to close on a Node before it has any volume."""
    return tuple(sorted(set(filter(is_safe_to_close, map(_normalize, provisioner.directories_on(node))))))


def is_safe_to_close(path: str) -> bool:
    """Return whether this is an absolute path with no `..`, which the system itself does not use."""
    is_plain = path.startswith("/") and ".." not in path.split("/")
    return is_plain and path not in _SYSTEM_DIRECTORIES and not _is_within(path, _SYSTEM_TREES)


def _provisioners_parent(volume: Volume, path: str, node: str, provisioner: Provisioner) -> str | None:
    """Return the provisioner's directory that holds this volume, if there is one that is safe to close.

    For a volume that the provisioner made, its own parent counts too. The settings may have changed, or be unreadable.
    """
    candidates = list(provisioners_directories(node, provisioner))
    if volume.is_of_local_path and volume.nodes:
        candidates.append(posixpath.dirname(path))
    return next((each for each in candidates if is_safe_to_close(each) and _is_within(path, [each])), None)


def may_be_shared(volume: Volume, node: str, observed: Observation) -> bool:
    """Return whether other Nodes may reach this volume's path too.

    It may then be on a network filesystem, where closing it would lock everyone out.
    """
    if volume.nodes or not volume.affinity:
        return len(volume.nodes) != 1
    nodes = observed.seen.nodes if observed.seen else {}
    return any(name != node and volume.is_reachable_from(name, other) for name, other in nodes.items())


def _normalize(path: str) -> str:
    """Return the path without doubled slashes and single dots. `..` stays, as where it leads depends on links."""
    parts = "/".join(part for part in path.split("/") if part not in ("", "."))
    return f"/{parts}" if path.startswith("/") else path


def _is_within(path: str, directories: Iterable[str]) -> bool:
    """Return whether the path is one of these directories, or is under one. A path with `..` never is."""
    return ".." not in path.split("/") and any(f"{path}/".startswith(f"{each}/") for each in directories)
