"""What the fleet and the limits leave for the pools that `autoscale` or `repair` can grow. A review goes by it."""

from collections import Counter, defaultdict

from ..model.claims import ClusterClaim
from ..model.fleet_summary import Headroom, MachineKind
from ..model.observation import Observation
from ..model.stored import NewerFormatError
from ..ownership.limits import in_our_pools
from ..selection import selection
from ..specs import amounts
from ..specs.loans import NO_LIMITS, Limits
from ..specs.specs import PoolSpec


def of_program(cluster: ClusterClaim, observed: Observation) -> Headroom | None:
    """Return the headroom for the program's pools, or None if none of them has `autoscale` or `repair`."""
    specs = [each.spec for each in observed.program.of_kind("pool") if not each.choice_is_unknown]
    pools = [spec for spec in specs if isinstance(spec, PoolSpec) and (spec.autoscale or spec.repair)]
    if not pools:
        return None
    machines, limits = observed.fleet.machines, _limits(cluster, observed)
    by_kind, in_partition = defaultdict(set), Counter[str]()
    for name, machine in machines.items():
        by_kind[machine.gpu_count, machine.partitions].add(name)
        in_partition.update(machine.partitions)
    quota = limits.quota_of(observed.stack)
    return Headroom.model_construct(
        kinds=tuple(
            MachineKind.model_construct(nodes=frozenset(names), gpus=gpus, partitions=partitions)
            for (gpus, partitions), names in sorted(by_kind.items())
        ),
        floors={name: amounts.at_least(floor, in_partition[name]) for name, floor in limits.batch_floor.items()},
        most_nodes=quota.nodes,
        most_gpus=quota.gpus,
        matches={spec.name: frozenset(selection.matches(spec, machines)) for spec in pools},
        in_our_pools=frozenset(in_our_pools(observed)),
    )


def _limits(cluster: ClusterClaim, observed: Observation) -> Limits:
    """Return the limits that hold after this update. There are none if they cannot be read."""
    try:
        return cluster.limits if cluster.speaks_for_cluster else observed.record.limits
    except NewerFormatError:
        return NO_LIMITS
