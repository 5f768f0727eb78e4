"""Closing volumes' directories to batch users: as a node joins, and before it goes if that is not known to be done."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from ..errors import KubernetesError, SpurError
from ..kubernetes import nodes, record, storage
from ..kubernetes.api import Api
from ..kubernetes.reader import Reader
from ..kubernetes.storage import StorageReader
from ..plan.model.claims import Claim
from ..plan.model.fleet import Fleet
from ..plan.model.objects import NodeObject
from ..plan.model.observation import Observation
from ..plan.model.storage import ClosingPod, Provisioner
from ..plan.nodes import closing, closing_manifests
from ..plan.nodes.closing import OpenVolumes
from ..plan.rules.case import Case
from ..plan.rules.last_volumes import LastVolumes
from ..plan.syntax.diagnostics import hosts, some
from ..plan.syntax.node_names import NodeNames
from .task import Task

_TEARDOWN_POLL_SECONDS = 2  # each poll lists every Node and pod


def forget_earlier_loans(task: Task[Claim], joining: Collection[str], observed: Observation) -> None:
    """Clear the note of closed directories on the Nodes of these joining machines.

    Such a Node has outlived the machine's last loan, and the disk may be another by now.
    """
    for name in joining:
        if task.api and (node := observed.node(name)) and node.closed:
            nodes.note_closed(task.api, observed.node_names.of(name), ())


def close_early(task: Task[Claim], joined: Collection[str], before: Observation) -> None:
    """Start a closing pod on each member that needs one, and note what earlier ones have done.

    Nothing waits for these pods, and no failure here fails the update: the rules ask again before a node goes.
    """
    workers = [name for name, member in task.claim.members.items() if member.role != "controller"]
    names = [name for name in workers if name in joined or not _has_closed_note(before.node(name))]
    if not (task.api and names):
        return
    try:
        _close_early(task, task.api, names, joined, before.node_names)
    except SpurError as error:
        task.note(f"leaves the closing of local volumes until a node goes back: {error}")


def _has_closed_note(node: NodeObject | None) -> bool:
    return node is not None and bool(node.closed)


def _close_early(task: Task[Claim], api: Api, names: list[str], joined: Collection[str], node_names: NodeNames) -> None:
    """Note what is closed on each of these nodes, and start a pod where the provisioner's directories are open."""
    reader = StorageReader(api)
    if not reader.provisioner.directories or not reader.may_close:
        return
    for name in names:
        node_name = node_names.of(name)
        node = task.nodes_last_seen.get(node_name)
        if node is None or not node.joined:
            continue
        pods = [] if name in joined else closing.pods_for(node_name, node, reader)
        closed = _note_closed(api, node_name, node, pods)
        directories = closing.provisioners_directories(node_name, reader.provisioner)
        is_under_way = any(not (pod.has_closed or pod.trouble) for pod in pods)
        if not (closed.issuperset(directories) or is_under_way):
            task.stop_if_cancelled()
            _start_pod(api, node_name, node, directories, reader.provisioner)


def start(task: Task[Claim], found: OpenVolumes, observed: Observation) -> str:
    """Start the pod that closes these volumes. Return "", or why it was refused, as by a policy against hostPath."""
    node = observed.node(found.name)
    if task.api is None or node is None:
        return "it has no Node"
    task.stop_if_cancelled()
    try:
        _start_pod(task.api, found.node, node, found.directories, found.provisioner)
    except KubernetesError as error:
        return str(error)
    return ""


def note_closed_directories(task: Task[Claim], case: Case) -> None:
    """Note on the Node which directories its closing pods have closed, before a reset.

    Spur's drain deletes those pods, and a reset can take several calls. The gate needs this evidence for each call.
    """
    if task.api and (node := case.observed.node(case.name)) and any(volume.path for volume in case.volumes):
        _note_closed(task.api, case.node, node, closing.pods_for(case.node, node, case.workloads.storage))


def close_all(task: Task[Claim], fleet: Fleet, resets: bool) -> tuple[Observation | None, LastVolumes]:
    """Close every member's volumes for a teardown. If it `resets` the members, also wait for volumes to be detached.

    Return the last observation, and the volumes that are still open or attached after `drain_timeout` at the latest.
    In a cluster with no local or CSI volume nothing else is read, and the observation is None.
    """
    reader = Reader(task.api) if task.api else None
    if reader is None or not _may_hold_volumes(task, reader):
        return None, LastVolumes([], [], frozenset())
    pods = _ClosingPods(task)
    with task.allowing(task.claim.spec.removal.drain_timeout):
        observed = task.observe_with(fleet, reader)  # which has listed the volumes already
        while True:
            found = LastVolumes.of(observed, resets=resets)
            pods.start(found.worth_closing, observed)
            being_closed = pods.at_work_on(found.open)
            if not (being_closed or found.detaching) or task.expired:
                return observed, pods.conclude(found)
            if being_closed:
                task.progress(f"closing the volumes of {hosts(being_closed)} to batch users")
            else:
                task.progress(f"waiting for the volumes of {hosts(found.detaching)} to be detached")
            task.pause(_TEARDOWN_POLL_SECONDS)
            observed = task.observe(fleet)


def _may_hold_volumes(task: Task[Claim], reader: Reader) -> bool:
    """Return whether the cluster has a local or CSI volume, or a write-off has put one on record."""
    if any(volume.path or volume.is_csi for volume in reader.volumes):
        return True
    return task.api is not None and any(each.volumes for each in record.read(task.api).details.write_offs.values())


class _ClosingPods:
    """The closing pods of one teardown. Each member gets one try."""

    def __init__(self, task: Task[Claim]) -> None:
        self._task = task
        self._refusals: dict[str, str] = {}  # for each member that was tried: why its pod did not start, or ""
        self._locked: list[str] = []  # the directories whose closing locks pods out

    def start(self, wanted: Sequence[OpenVolumes], observed: Observation) -> None:
        """Start a pod on each of these members that has not been tried yet."""
        for each in wanted:
            if each.name not in self._refusals:
                self._refusals[each.name] = start(self._task, each, observed)
                self._locked += [f"{directory} on {each.name}" for directory in each.own]

    def at_work_on(self, still_open: Sequence[OpenVolumes]) -> list[str]:
        """Return those of these members on which a pod was started."""
        return [each.name for each in still_open if self._refusals.get(each.name) == ""]

    def conclude(self, found: LastVolumes) -> LastVolumes:
        """Return `found` with the reason why each pod did not start. Warn if a refused teardown has locked pods out."""
        if self._locked and found.in_the_way:
            closed = some(self._locked)
            self._task.warn(f"may have closed {closed}. For a pod that is not root to use that, open it again.")
        still_open = [replace(each, trouble=self._refusals.get(each.name) or each.trouble) for each in found.open]
        return replace(found, open=still_open)


def _start_pod(api: Api, name: str, node: NodeObject, directories: Sequence[str], provisioner: Provisioner) -> None:
    storage.start_pod(api, provisioner.namespace, closing_manifests.pod(name, node.uid, directories, provisioner))


def _note_closed(api: Api, name: str, node: NodeObject, pods: Sequence[ClosingPod]) -> frozenset[str]:
    """Note on the Node what these pods have closed, and delete ours that are done. Return all that is closed."""
    closed = closing.known_closed(node, pods)
    if closed != set(node.closed):
        nodes.note_closed(api, name, tuple(sorted(closed)))
    for pod in pods:
        if pod.has_closed and pod.node_uid:
            with suppress(KubernetesError):  # then it goes with its Node
                storage.delete_pod(api, pod.namespace, pod.name)
    return closed
