"""The volumes that are open or attached in a cluster that is about to be taken down."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..model.objects import Workloads
from ..model.observation import Observation
from ..model.storage import Attachment
from ..model.volumes import tied_volumes
from ..nodes import attachments, closing, naming
from ..nodes.closing import OpenVolumes
from ..specs.specs import Removal
from ..syntax.diagnostics import some
from ..syntax.hostlist import natural


@dataclass(frozen=True)
class Attached:
    """A volume that is attached to a member's Node."""

    member: str
    attachment: Attachment
    pods: tuple[str, ...]  # those that use it and are not on their way out

    def __str__(self) -> str:
        what = f"{self.attachment.volume or self.attachment.name} on {self.member}"
        if self.pods:
            return f"{what} (used by pod {some(self.pods, 3)})"
        if self.attachment.terminating and self.attachment.finalizers:
            return f"{what} (held by the finalizer {some(self.attachment.finalizers, 3)})"
        return what


@dataclass(frozen=True)
class LastVolumes:
    """The volumes that must be closed or detached before a cluster is taken down."""

    open: Sequence[OpenVolumes]
    attached: Sequence[Attached] | None  # those that hold the teardown up. None if they cannot be listed
    named: frozenset[str]  # the members in SPUR_ALLOW_WIPE

    @classmethod
    def of(cls, observed: Observation, *, resets: bool) -> "LastVolumes":
        """Find the members' open and attached volumes. `resets` says whether the teardown runs `k0s reset`.

        Only a reset can harm an attached volume, so without one no attachment counts. Nor does one on a member in
        SPUR_ALLOW_WIPE. A released volume counts as open, because a teardown does not wait for it to be erased.
        """
        workloads, named = observed.workloads(Removal()), observed.command().allowed_wipes
        # A member that seems never to have joined may be behind any Node that no member explains.
        unjoined, unexplained = set(naming.unjoined(observed)), set(naming.unexplained(observed))
        still_open, nodes_of_member = [], {}
        for name in sorted(observed.fleet.enrolled, key=natural):
            volumes, nodes = tied_volumes(name, (), observed, workloads), {observed.node_names.of(name)}
            if name in unjoined:
                volumes += [volume for volume in workloads.volumes if unexplained.intersection(volume.nodes)]
                nodes |= unexplained
            if found := closing.find_open(name, volumes, observed, workloads.storage):
                still_open.append(found)
            if name not in named:
                nodes_of_member[name] = nodes
        return cls(still_open, _find_attached(nodes_of_member, workloads) if resets else [], named)

    @property
    def in_the_way(self) -> list[OpenVolumes]:
        """The open volumes that stop the teardown, as SPUR_ALLOW_WIPE does not name their member."""
        return [each for each in self.open if each.name not in self.named]

    @property
    def detaching(self) -> list[str]:
        """The members whose volumes the teardown should wait for to be detached.

        There are none while a pod uses any attached volume. The teardown is then refused, so waiting would not help.
        """
        attached = self.attached or ()
        if any(each.pods for each in attached):
            return []
        return [each.member for each in attached]

    @property
    def worth_closing(self) -> list[OpenVolumes]:
        """The open volumes to start a closing pod for at this moment.

        Closing a volume's own directory locks pods out of it. So that waits while the teardown may still be refused.
        """
        may_be_attached = self.attached is None or bool(self.attached)
        may_be_refused = may_be_attached or not all(each.can_be_closed for each in self.in_the_way)
        closable = [each for each in self.open if each.can_be_closed]
        return [each for each in closable if not each.own] if may_be_refused else closable


def _find_attached(nodes_of_member: dict[str, set[str]], workloads: Workloads) -> list[Attached] | None:
    """Return the volumes that are attached to these members' Nodes, or None if attachments may not be listed."""
    if not nodes_of_member or not any(volume.is_csi for volume in workloads.volumes):
        return []
    if workloads.storage.attachments is None:
        return None
    users = attachments.with_their_pods(set[str]().union(*nodes_of_member.values()), workloads)
    found = []
    for member, nodes in nodes_of_member.items():
        for attachment, pods in users.items():
            if attachment.node in nodes:
                running = tuple(str(pod) for pod in pods if not (pod.terminating or pod.has_stopped))
                found.append(Attached(member, attachment, running))
    return found
