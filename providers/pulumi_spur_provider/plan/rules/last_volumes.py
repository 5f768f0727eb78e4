"""The volumes that are open or attached in a cluster that is about to be taken down."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..model.objects import Workloads
from ..model.observation import Observation
from ..model.storage import Attachment
from ..model.volumes import tied_volumes
from ..nodes import closing, naming
from ..nodes.closing import OpenVolumes
from ..specs.specs import Removal
from ..syntax.diagnostics import some
from ..syntax.hostlist import natural


@dataclass(frozen=True)
class Attached:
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
    open: Sequence[OpenVolumes]
    attached: Sequence[Attached] | None  # on members that no person has named. None if they cannot be listed
    named: frozenset[str]  # by SPUR_ALLOW_WIPE

    @classmethod
    def of(cls, observed: Observation) -> "LastVolumes":
        """A teardown waits for no erasing, so released volumes count too."""
        workloads, named = observed.workloads(Removal()), observed.command().allowed_wipes
        members = sorted(observed.fleet.enrolled, key=natural)
        tied = {name: tied_volumes(name, (), observed, workloads) for name in members}
        nodes = {name: {observed.node_names.of(name)} for name in members if name not in named}
        strange = set(naming.unexplained(observed))
        for name in naming.unjoined(observed):  # any Node that no member explains may be this one's
            tied[name] += [volume for volume in workloads.volumes if strange.intersection(volume.nodes)]
            nodes.get(name, set()).update(strange)
        found = (closing.find_open(name, volumes, observed, workloads.storage) for name, volumes in tied.items())
        return cls([each for each in found if each], _attached(nodes, workloads), named)

    @property
    def in_the_way(self) -> list[OpenVolumes]:
        return [each for each in self.open if each.name not in self.named]

    @property
    def detaching(self) -> list[str]:
        """The members to wait for: none if a pod still uses any of the volumes, as the teardown is then refused."""
        attached = self.attached or ()
        return [] if any(each.pods for each in attached) else [each.member for each in attached]

    @property
    def worth_closing(self) -> list[OpenVolumes]:
        """Those to start a pod for. While the teardown may be refused, no pod is to be locked out of its volume."""
        may_be_refused = self.attached != [] or not all(each.can_be_closed for each in self.in_the_way)
        return [each for each in self.open if each.can_be_closed and not (may_be_refused and each.own)]


def _attached(nodes: dict[str, set[str]], workloads: Workloads) -> list[Attached] | None:
    claims = {volume.name: volume.claim for volume in workloads.volumes if volume.is_csi}
    if not (claims and nodes):
        return []
    if workloads.storage.attachments is None:
        return None

    def users(attachment: Attachment) -> tuple[str, ...]:
        claim = claims.get(attachment.volume)
        running = (pod for pod in workloads.pods_on(attachment.node) if not (pod.terminating or pod.has_stopped))
        return tuple(str(pod) for pod in running if claim in (*pod.claims, *pod.ephemeral_claims))

    return [
        Attached(member, each, users(each))
        for member, names in nodes.items()
        for each in workloads.storage.attachments
        if each.node in names
    ]
