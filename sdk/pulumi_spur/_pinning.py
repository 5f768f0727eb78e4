"""ZonePinning: a fixed zone for each pod of a sharded store."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import takewhile
from typing import Any

import pulumi
from pulumi import Input, Output

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.syntax import labels

from . import _pod_spec, _program
from ._cluster import ScopedK0sCluster
from ._dynamic import Child, after, given, once_declared, require, secret
from ._pool import NodePool
from .types import Storage, _Kubeconfig, _Manifest, _Number, _Pairs, _Zones


class ZonePinning(pulumi.ComponentResource):
    """A fixed zone for each pod of a sharded store: `zones[(shard + node) % len(zones)]`, where node 0 is the primary.

    With neither `pool` nor `cluster` it needs no Spur controller.

    Args:
        resource_name: Its name in Pulumi.
        zones: 1 to 32 zones. An edit that would move a pod is refused. None switches pinning off.
        shards: How many shards.
        replicas_per_shard: How many pods each shard has beside its primary. The default is 0.
        overrides: A pod's zone in place of the formula's, such as `{"0-1": "c"}`. It need not be one of `zones`. An
            update may move one copy of each shard this way.
        pool: The pool that the pods run in.
        cluster: Instead of `pool`, the cluster that they run in.
        kubeconfig: Its text or its path, to check nodes and volumes. The default is the pool's or the cluster's.
        node_selector: The pod's own, which is kept.
        affinity: The pod's own, which is kept, and checked against the pin.
        topology_spread_constraints: Likewise.
        zone_spread: The store's own mode of spreading over zones. Anything but `Disabled` is refused.
        storage: Where its volumes are, so that they can be checked.
        opts: Pulumi's resource options.
    """

    pods: Output[dict[str, str]]
    """Each pod's zone, by `"<shard>-<node>"`."""
    zone_loss: Output[dict[str, list[int]]]
    """For each zone, the shards that would have no copy left without it."""

    def __init__(
        self,
        resource_name: str,
        *,
        zones: _Zones | None,
        shards: _Number,
        replicas_per_shard: _Number | None = None,
        overrides: _Pairs | None = None,
        pool: NodePool | None = None,
        cluster: ScopedK0sCluster | None = None,
        kubeconfig: _Kubeconfig | None = None,
        node_selector: _Pairs | None = None,
        affinity: _Manifest = None,
        topology_spread_constraints: _Manifest = None,
        zone_spread: _Manifest = None,
        storage: Input[Storage] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        subject = f'pinning "{resource_name}"'
        _check_arguments(subject, zones, pool, cluster)
        super().__init__("spur:index:ZonePinning", resource_name, None, opts)
        self._pool = pool
        self._cluster = pool._cluster if pool else cluster
        self._size = (shards, replicas_per_shard)
        self._fields = _pod_fields(zones, pool, node_selector, affinity, topology_spread_constraints)

        # Keys become text, so that a wrong one such as (0, 1) reaches the plan, which explains the mistake.
        if isinstance(overrides, Mapping):
            overrides = {str(pod): zone for pod, zone in overrides.items()}
        home = pool or cluster
        inputs = given(
            zones=zones,
            shards=shards,
            replicas_per_shard=replicas_per_shard,
            overrides=overrides,
            node_selector=node_selector,
            affinity=affinity,
            topology_spread_constraints=topology_spread_constraints,
            zone_spread=zone_spread,
            storage=storage,
        )
        self._access = home._access if home and kubeconfig is None else secret(kubeconfig)
        self._kubeconfigs = [self._cluster.kubeconfig if self._cluster else None, self._access]
        self._stores: list[str] = []
        props = {keys.GIVEN: inputs, keys.KUBECONFIG: self._access, keys.STORES: once_declared(self._stores.copy)}
        program = home._program if home else _program.current()
        props |= _plans(pool, cluster)
        plan = Child("ZonePinning", f"{resource_name}-plan", self, props, program, {"in_pool": bool(pool)})
        self._planned = after(plan.planned(), home._planned) if home else plan.planned()
        self._with_pool = Output.all(self._planned, pool._planned if pool else None)
        self.pods = self._planned["pods"]
        self.zone_loss = self._planned["zone_loss"]
        self.register_outputs({})

    def scheduling(self, shard: int, node: int, *, camel_case: bool = False) -> dict[str, Any]:
        """Return the fields of a pod spec that put one pod in its zone, as a plain dict of Outputs to spread with `**`.

        Args:
            shard: From 0.
            node: 0 for the shard's primary, and from 1 for its replicas.
            camel_case: Use Kubernetes' keys, as Helm values and custom resources need.
        """
        pin = partial(self._pin, shard, node)
        return _pod_spec.rendered(self._with_pool, pin, self._fields, camel_case, self._kubeconfigs)

    def _pin(self, shard: int, node: int, plans: Sequence[Any]) -> dict[str, Any]:
        """Return one pod's scheduling fields, with Kubernetes' keys. `plans` are the pinning's and the pool's."""
        plan, pool = plans
        zone = (plan["pods"] or {}).get(f"{shard}-{node}")
        if plan["zones"] and zone is None:
            raise pulumi.RunError(
                f'pinning "{self.pulumi_resource_name}" has no pod {shard}-{node}: its shards are 0 to '
                f"{plan['shards'] - 1}, and their nodes 0 to {plan['replicas_per_shard']}"
            )
        ours = {labels.POOL: pool and pool["name"], labels.ZONE: zone}
        selector = (plan["node_selector"] or {}) | {key: value for key, value in ours.items() if value}
        whole = {
            "nodeSelector": selector or None,
            "tolerations": _pod_spec.tolerations((pool and pool["taints"]) or ()),
            "affinity": deepcopy(plan["affinity"]),  # a program may edit what it gets for one pod
            "topologySpreadConstraints": deepcopy(plan["topology_spread_constraints"]),
        }
        return {field: whole[field] for field in self._fields}


def _check_arguments(subject: str, zones: object, pool: object, cluster: object) -> None:
    """Refuse the mistakes that would not reach the plan."""
    if pool is not None and cluster is not None:
        raise pulumi.RunError(f"{subject}: give pool or cluster, not both. A pool knows its cluster.")
    if isinstance(zones, set | frozenset):
        raise pulumi.RunError(f"{subject}: zones is a set, and their order decides each pod's zone. Give a list.")
    for name, value, kind in (("pool", pool, NodePool), ("cluster", cluster, ScopedK0sCluster)):
        if value is not None:
            require(f"{subject}: {name}", value, kind)


def _pod_fields(zones: object, pool: object, node_selector: object, affinity: object, spread: object) -> list[str]:
    """Return the fields of a pod spec that the pinning sets. Adding an empty one would restart every pod."""
    present = {
        "nodeSelector": zones is not None or pool or node_selector is not None,
        "tolerations": pool,
        "affinity": affinity is not None,
        "topologySpreadConstraints": spread is not None,
    }
    return [field for field, wanted in present.items() if wanted]


def _plans(pool: NodePool | None, cluster: ScopedK0sCluster | None) -> dict[str, Any]:
    """Return the plans of the cluster and its pools, as properties for the pinning's own plan.

    They come from the claims, and not the memberships, so that the pinning is checked before any node joins or leaves.
    """
    if pool:
        return {keys.CLUSTER: pool._cluster._claim[keys.PLAN], keys.POOLS: [pool._claim[keys.PLAN]]}
    if not cluster:
        return {}
    declared = cluster._program.pools  # it grows as the program goes on
    earlier = len(declared)

    def safe_to_wait_for() -> list[NodePool]:
        # A later pool that has depends_on may be waiting for this pinning, and so may the pools after it.
        return declared[:earlier] + list(takewhile(lambda later: not later._waits, declared[earlier:]))

    pools = once_declared(safe_to_wait_for).apply(lambda found: [each._plan_for_others for each in found])
    return {keys.CLUSTER: cluster._claim[keys.PLAN], keys.POOLS: pools.apply(Output.from_input)}
