"""The directories that volumes leave on a simulated machine. No file is written."""

import posixpath
from dataclasses import dataclass, field

from pulumi_spur_provider.kubernetes.api import Json
from pulumi_spur_provider.plan.nodes.closing_manifests import COMMAND

_CLOSED = 0o700


@dataclass
class Disk:
    modes: dict[str, int] = field(default_factory=dict)
    """The mode of each directory that the provisioner or a pod has made. All are root's."""

    def is_open(self, path: str) -> bool:
        """Return whether a batch user could read a file at this path."""
        above = (mode for directory, mode in self.modes.items() if f"{path}/".startswith(f"{directory}/"))
        return _CLOSED not in above

    def make_volume(self, directory: str) -> None:
        self.modes.setdefault(posixpath.dirname(directory), 0o755)
        self.modes[directory] = 0o777

    def close_for(self, pod: Json) -> None:
        """Close the host directories that a closing pod mounts."""
        for volume in pod["spec"]["volumes"]:
            if "hostPath" in volume:
                self.modes[volume["hostPath"]["path"]] = _CLOSED


def closes(pod: Json) -> bool:
    return any(container.get("command") == COMMAND for container in pod["spec"].get("initContainers", ()))
