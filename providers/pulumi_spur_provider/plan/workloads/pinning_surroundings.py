"""What a pinning sees of the cluster, and which of that belongs to each of its pods."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..model.objects import StorageClass, Volume
from ..model.pods import Pod
from ..scheduling.hosting import Host
from ..syntax import labels
from .pinning_spec import PodIndex, Storage, pod_name, pvc_name


@dataclass(frozen=True)
class Surroundings:
    """What a pinning's checks know of the cluster.

    A field is None if it could not be read, and `unseen` then says why.
    """

    hosts: Mapping[str, Host] | None = None
    volumes: Sequence[Volume] | None = None
    storage_classes: Sequence[StorageClass] | None = None
    unseen: str = "there is no Kubernetes access"
    pods: Sequence[Pod] | None = None
    stores: Collection[str] = ()  # the names of the PinnedStatefulSets that use the pinning
    from_snapshot: bool = False
    previewing: bool = True
    short_pools: Collection[str] = ()  # the pools that automatic steps leave with fewer nodes for now

    def zones_of(self, volume: Volume) -> tuple[str, ...]:
        """Return the zones in which a volume can be used. Empty if it is tied to none, or that is not known."""
        return volume.zones or tuple(sorted({zone for node in volume.nodes if (zone := self._zone_of.get(node))}))

    def bound_volumes(self, storage: Storage | None, pods: Iterable[PodIndex]) -> dict[PodIndex, Volume]:
        """Return the bound volume of each of these pods that has one."""
        by_claim = pvcs(storage, pods)
        return {by_claim[each.claim]: each for each in self.volumes or () if each.bound and each.claim in by_claim}

    def running(self, storage: Storage | None, pods: Collection[PodIndex]) -> dict[PodIndex, list[Pod]]:
        """Return the running pods for each of these pods of the pinning.

        They are found by their claims, whoever made them. Without `storage.claim_name`, they are found by the labels
        that PinnedStatefulSets gives them.
        """
        by_claim, by_name = pvcs(storage, pods), {pod_name(pod): pod for pod in pods}
        found = defaultdict(list)
        for pod in self.pods or ():
            if not by_claim:
                index = by_name.get(self._name_by_labels(pod))
            elif not _may_be_a_copy(pod):
                index = None
            else:
                index = next((by_claim[claim] for claim in pod.claims if claim in by_claim), None)
            if index is not None:
                found[index].append(pod)
        return dict(found)

    def _name_by_labels(self, pod: Pod) -> str:
        """Return `<shard>-<node>` from a pod's labels, or empty text if it is not of one of our stores."""
        store, shard, node = (pod.labels.get(labels.PREFIX + key) for key in ("store", "shard", "node"))
        return f"{shard}-{node}" if store in self.stores else ""

    @cached_property
    def _zone_of(self) -> dict[str, str | None]:
        return {host.node: host.zone for host in (self.hosts or {}).values()}


def _may_be_a_copy(pod: Pod) -> bool:
    """Return whether a pod that mounts a copy's claim may be that copy, and not a backup or somebody's shell."""
    is_pinned = any(each.key == labels.ZONE for term in pod.affinity for each in term)
    return pod.controller == "StatefulSet" or (is_pinned and pod.controller not in (None, "Job"))


def pvcs(storage: Storage | None, pods: Iterable[PodIndex]) -> dict[str, PodIndex]:
    """Return the pods by their PersistentVolumeClaims, as `namespace/name`."""
    if storage is None or not storage.claim_name:
        return {}
    return {f"{storage.namespace}/{pvc_name(storage.claim_name, *pod)}": pod for pod in pods}
