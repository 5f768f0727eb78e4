"""What the subcommands of `pulumi-spur sandbox` do, inside the sandbox's process."""

from typing import Any

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax import hostlist, times
from pulumi_spur_provider.spur import spur_pb2 as pb

from ..admin.operator import expand
from ..kubernetes.control_plane import ADMIN_GROUP
from ..machines.node import SimulatedNode
from ..sandbox import Sandbox

_MACHINE_EVENTS = ("crash", "boot", "shut_down", "cut_off", "reconnect")


class Commands:
    """Each command has the method of its name, whose result is printed. `nodes` is a list of hostlists."""

    def __init__(self, site: Sandbox) -> None:
        self._site, self._operator = site, site.operator

    def run(self, command: str, arguments: dict[str, Any]) -> str:
        if command in _MACHINE_EVENTS:
            for name in self._names(arguments["nodes"]):
                getattr(self._site.nodes[name], command)()
            return ""
        return getattr(self, command)(**arguments) or ""

    def fail_gpu(self, nodes: list[str], index: int, by_label: bool) -> None:
        for node in self._with_gpu(nodes, index):
            node.fail_gpu(index, by_label=by_label)

    def mend_gpus(self, nodes: list[str]) -> None:
        for node in self._with_gpu(nodes):
            node.mend_gpus()

    def submit(self, node: str, name: str, user: str, cpus: int, time_limit: str | None) -> str:
        first, *others = self._names([node])
        if others:
            raise SpurError(f'a job runs on one node, and "{node}" names {1 + len(others)}. Submit one for each.')
        return str(self._operator.submit(first, name, user, cpus, time_limit=time_limit))

    def enqueue(self, **job: Any) -> str:
        return str(self._operator.enqueue(**job))

    def reserve(self, nodes: list[str], **when: Any) -> None:
        self._operator.reserve(self._names(nodes), **when)

    def set_time(self, when: str) -> str:
        self._site.set_time(when)
        return f"the controller's time is {times.in_words(self._operator.time())}"

    def cancel(self, job: int) -> None:
        self._operator.cancel(job)

    def drain(self, nodes: list[str], reason: str) -> None:
        for name in self._names(nodes):
            self._operator.drain(name, reason)

    def resume(self, nodes: list[str]) -> None:
        for name in self._names(nodes):
            self._operator.resume(name)

    def relabel(self, nodes: list[str], labels: dict[str, str | None]) -> None:
        for name in self._names(nodes):
            self._operator.relabel(name, labels)

    def up(self, nodes: list[str], control_plane: list[str]) -> str:
        members = self._names(nodes) if nodes else []
        return _outcome(self._operator.up(members, self._names(control_plane) if control_plane else None))

    def add(self, nodes: list[str]) -> str:
        return _outcome(self._operator.add(self._names(nodes)))

    def remove(self, nodes: list[str], force: bool) -> str:
        return _outcome(self._operator.remove(self._names(nodes), force))

    def down(self, reset: bool) -> str:
        self._operator.down(reset)
        return "the cluster is being taken down"

    def kubeconfig(self) -> str:
        if not self._site.kubernetes:
            raise SpurError("this sandbox runs no Kubernetes")
        return self._site.kubernetes.kubeconfig_for("admin", ADMIN_GROUP).rstrip()

    def _with_gpu(self, nodes: list[str], index: int = 0) -> list[SimulatedNode]:
        """Return these nodes, once each is known to have a GPU of this index."""
        found = [self._site.nodes[name] for name in self._names(nodes)]
        for node in found:
            node.require_gpu(index)
        return found

    def _names(self, nodes: list[str]) -> list[str]:
        """All are checked before any is acted on."""
        if not (names := expand(nodes)):
            raise SpurError('no node was named. Give a hostlist, such as "gpu[01-04]".')
        if unknown := [name for name in names if name not in self._site.nodes]:
            raise SpurError(
                f"the sandbox has no node {hostlist.fold(unknown)}. Its nodes are {hostlist.fold(self._site.nodes)}."
            )
        return names


def _outcome(response: pb.ClusterChangeResponse) -> str:
    if not response.accepted:
        raise SpurError(response.message)
    return response.message
