"""How Spur turns a request into members and control planes."""

from collections.abc import Mapping

from pulumi_spur_provider.spur import spur_pb2 as pb

from ..spur.wire import invalid
from .inventory import Record, expand

_CONTROL_PLANE_SIZES = (1, 3, 5)


def select(request: pb.ClusterUpRequest | pb.ClusterAddNodesRequest, records: Mapping[str, Record]) -> frozenset[str]:
    """Return the union of the hostlist, the partition and the selector. It is empty only if none was given."""
    names = set(expand(request.nodes))
    if unknown := names - records.keys():
        raise invalid(f'no node "{min(unknown)}" is registered')
    if request.partition:
        if not (found := {name for name, record in records.items() if request.partition in record.info.partitions}):
            raise invalid(f'no registered node is in the partition "{request.partition}"')
        names |= found
    if pairs := dict(request.selector).items():
        if not (found := {name for name, record in records.items() if pairs <= dict(record.info.labels).items()}):
            raise invalid("no registered node has all of the selector's labels")
        names |= found
    if request.nodes and not names:
        raise invalid("the hostlist holds no name")
    return frozenset(names)


def choose_control_planes(request: pb.ClusterUpRequest, candidates: set[str], seed: str) -> tuple[str, ...]:
    """Return the control planes, with the etcd seed first. A `seed` that is already settled must be among them."""
    chosen = list(request.control_plane_nodes)
    size = len(chosen) or request.control_plane_replicas or 1
    if size not in _CONTROL_PLANE_SIZES:
        raise invalid(f"a cluster has 1, 3 or 5 control planes, not {size}")
    chosen = chosen or sorted(candidates, key=lambda name: (name != seed, name))[:size]
    if len(candidates.intersection(chosen)) < size:
        raise invalid(f"the control planes must be {size} distinct nodes within the scope")
    if seed:
        if seed not in chosen:
            raise invalid(f"{seed} seeds etcd, so it must be one of the control planes")
        position = chosen.index(seed)
        chosen[0], chosen[position] = seed, chosen[0]
    return tuple(chosen)
