"""Which volumes are tied to a machine."""

from collections.abc import Collection

from .objects import Volume, Workloads
from .observation import Observation


def local_volumes(name: str, going: Collection[str], site: Observation, workloads: Workloads) -> list[Volume]:
    """The volumes whose data is on this machine, or that no Node can reach once those `going` have gone."""
    own_name, nodes = site.node_names.of(name), site.seen.nodes if site.seen else {}
    gone = {own_name, *map(site.node_names.of, going)}
    mounted = {claim for pod in workloads.pods_on(own_name) for claim in pod.claims}

    def is_tied(volume: Volume) -> bool:
        if own_name in volume.nodes or name.lower() in volume.nodes:  # a CSI driver may know it by Spur's name
            return True
        if not volume.affinity:
            return volume.path is not None and volume.claim in mounted
        if own_name not in nodes or not volume.is_reachable_from(own_name, nodes[own_name]):
            return False
        if volume.path is not None:
            return True
        others = (other for other, node in nodes.items() if other not in gone and volume.is_reachable_from(other, node))
        return not volume.is_zonal and not any(others)

    return list(filter(is_tied, workloads.volumes))
