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

    name: str
    node: str
    volumes: tuple[Volume, ...]
    provisioner: Provisioner
    parents: tuple[str, ...] = ()  # the provisioner's directories. Pods do not notice when these are closed
    own: tuple[str, ...] = ()  # those of other volumes. A pod that is not root loses its volume when these are
    unsafe: tuple[str, ...] = ()  # paths that are never closed, as more than the volume may depend on them
    has_kubelet: bool = True
    may_close: bool = True
    trouble: str = ""  # with a pod that was started for it

    @property
    def directories(self) -> tuple[str, ...]:
        return self.parents + self.own

    @property
    def can_be_closed(self) -> bool:
        return self.has_kubelet and self.may_close and not self.unsafe


def find_open(name: str, volumes: Iterable[Volume], observed: Observation, storage: Storage) -> OpenVolumes | None:
    """Return those of these volumes that are open on this machine. Only root can read a device as it is."""
    paths = {volume: _normal(volume.path) for volume in volumes if volume.path}
    paths = {volume: path for volume, path in paths.items() if not _is_within(path, ["/dev"])}
    if not paths:
        return None
    node, found = observed.node_names.of(name), observed.node(name)
    pods = pods_for(node, found, storage)
    closed = known_closed(found, pods)
    paths = {volume: path for volume, path in paths.items() if not _is_within(path, closed)}
    if not paths:
        return None
    parents, own, unsafe = set(), set(), set()
    for volume, path in paths.items():
        if parent := _provisioners_parent(volume, path, node, storage.provisioner):
            parents.add(parent)
        elif is_safe_to_close(path) and not _may_be_shared(volume, node, observed):
            own.add(path)
        else:
            unsafe.add(path)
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


def pods_for(name: str, node: NodeObject | None, storage: Storage) -> list[ClosingPod]:
    """Return the closing pods of this Node. One from an earlier loan shows nothing of today's disk."""
    if node is None:
        return []
    there = (pod for pod in storage.closing_pods if pod.node == name)
    return [pod for pod in there if pod.created >= node.created and pod.node_uid in ("", node.uid)]


def known_closed(node: NodeObject | None, pods: Iterable[ClosingPod]) -> frozenset[str]:
    """Return the directories that are noted on the Node, or that one of its pods has closed since."""
    return frozenset(node.closed if node else ()).union(*(pod.directories for pod in pods if pod.has_closed))


def provisioners_directories(node: str, provisioner: Provisioner) -> tuple[str, ...]:
    """Return the directories to close on a Node before it has any volume."""
    return tuple(sorted(set(filter(is_safe_to_close, map(_normal, provisioner.directories_on(node))))))


def is_safe_to_close(path: str) -> bool:
    is_plain = path.startswith("/") and ".." not in path.split("/")
    return is_plain and path not in _SYSTEM_DIRECTORIES and not _is_within(path, _SYSTEM_TREES)


def _provisioners_parent(volume: Volume, path: str, node: str, provisioner: Provisioner) -> str | None:
    """The volume itself shows its parent where the provisioner's settings have changed, or cannot be read."""
    candidates = list(provisioners_directories(node, provisioner))
    if volume.is_of_local_path and volume.nodes:
        candidates.append(posixpath.dirname(path))
    return next((each for each in candidates if is_safe_to_close(each) and _is_within(path, [each])), None)


def _may_be_shared(volume: Volume, node: str, observed: Observation) -> bool:
    """A path that other Nodes reach too may be on a network filesystem, where closing it would lock everyone out."""
    if volume.nodes or not volume.affinity:
        return len(volume.nodes) != 1
    nodes = observed.seen.nodes if observed.seen else {}
    return any(name != node and volume.is_reachable_from(name, other) for name, other in nodes.items())


def _normal(path: str) -> str:
    """Without doubled slashes and single dots. What `..` leads to depends on links, so it stays."""
    parts = "/".join(part for part in path.split("/") if part not in ("", "."))
    return f"/{parts}" if path.startswith("/") else path


def _is_within(path: str, directories: Iterable[str]) -> bool:
    return ".." not in path.split("/") and any(f"{path}/".startswith(f"{each}/") for each in directories)
