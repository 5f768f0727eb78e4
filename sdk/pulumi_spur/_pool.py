"""NodePool: nodes that are lent from the batch fleet to the cluster."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

import pulumi
from pulumi import Input, Output

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.syntax import labels as kubernetes
from pulumi_spur_provider.plan.syntax import values

from . import _pod_spec, _program
from ._cluster import ScopedK0sCluster
from ._dynamic import given, not_secret, require, resolved, secret, switch, without_dependency
from ._members import Members
from ._options import inputs_of
from ._sealed import Sealed
from ._transforms import showing_inherited_options
from .types import (
    Autoscale,
    Removal,
    Repair,
    Requires,
    Window,
    _Duration,
    _Flag,
    _Kubeconfig,
    _Names,
    _Number,
    _Pairs,
    _Selector,
    _Taints,
)


class NodePool(Members):
    """Nodes that are lent from the batch fleet to the cluster, and wiped when they are given back.

    `nodes`, `partition` and `selector` are a union, and one of them must be given. A worker of the cluster's own
    scope is only labelled, and never wiped.

    Args:
        resource_name: Its name in Pulumi.
        cluster: The cluster to lend them to.
        name: Its name in Kubernetes, as the label `pulumi-spur/pool`. The default is `resource_name`.
        nodes: A hostlist, or several.
        partition: A Spur partition.
        selector: Spur labels that a node must all have. A list of values means any of them.
        requires: Narrows the selection.
        exclude: A hostlist. A member that it names is removed, and a pool with a `size` takes another.
        write_off: A hostlist of workers that are dead for good. They are excluded and count toward no limit, and their
            Nodes are deleted.
        size: How many nodes. The default is every match.
        autoscale: Lets `pulumi-spur reconcile` add nodes for Pending pods, and give empty ones back. `size` is then
            the least.
        repair: True, or a map. Lets `pulumi-spur reconcile` replace unhealthy members. It needs a `size`.
        pack_by: A Spur label, such as `rack`. The pool takes nodes that have the fewest values of it, in place of
            spreading over zones. It is copied to the Nodes. No member is ever moved for it.
        follow_fleet: Without a `size`, take nodes that come to match.
        node_type: The label `pulumi-spur/node-type`, which services ask for. The default is the pool's name.
        labels: Kubernetes labels for its Nodes.
        copy_labels: The keys of Spur labels to put on its Nodes, and to keep in step.
        taints: Taints for its Nodes, such as `amd.com/gpu:NoSchedule`.
        busy_nodes: What to do with a node that runs batch jobs. `refuse`, the default, does not take it. `wait`
            enrols it, and keeps it tainted until a later update finds it idle. `share` lets pods start at once.
        reason: Why the nodes are lent, for reviews and `pulumi-spur fleet`.
        until: The instant from which its size is 0, with a UTC offset, such as `2027-03-31T18:00+02:00`.
        schedule: Windows in which it has another size. Outside them `size`, which must be given, applies.
        timezone: The IANA time zone of `schedule`, such as `Europe/Berlin`. The default is UTC.
        adopt: Take over matching nodes that are in the cluster already.
        allow_takeover: False, or the stacks that may take its nodes with `adopt`, as `org/project/stack`. By default
            any may.
        kubeconfig: Its text or its path. The default is the cluster's.
        removal: What may stand in the way of removing a node, and the `notice` and `grace` of its terms.
        timeout: Seconds for nodes to become Ready, and for each reset, or such as `15m`. The default is 900.
        opts: Pulumi's resource options.
    """

    def __init__(
        self,
        resource_name: str,
        *,
        cluster: ScopedK0sCluster,
        name: str | None = None,
        nodes: _Names | None = None,
        partition: Input[str] | None = None,
        selector: _Selector | None = None,
        requires: Input[Requires] | None = None,
        exclude: _Names | None = None,
        write_off: _Names | None = None,
        size: _Number | None = None,
        autoscale: Input[Autoscale] | None = None,
        repair: _Flag | Input[Repair] | None = None,
        pack_by: Input[str] | None = None,
        follow_fleet: _Flag | None = None,
        node_type: Input[str] | None = None,
        labels: _Pairs | None = None,
        copy_labels: _Names | None = None,
        taints: _Taints | None = None,
        busy_nodes: Input[Literal["refuse", "wait", "share"]] | None = None,
        reason: Input[str] | None = None,
        until: Input[str] | Input[datetime] | None = None,
        schedule: Input[Sequence[Input[Window]]] | None = None,
        timezone: Input[str] | None = None,
        adopt: _Flag | None = None,
        allow_takeover: _Flag | _Names | None = None,
        kubeconfig: _Kubeconfig | None = None,
        removal: Input[Removal] | None = None,
        timeout: _Duration | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        require(f'pool "{resource_name}": cluster', cluster, ScopedK0sCluster)
        if isinstance(name, Output):
            raise pulumi.RunError(f'pool "{resource_name}": name must be plain text, and not an Output')
        may_inherit_options = (opts and opts.parent) or cluster._may_inherit_options
        if may_inherit_options and not _program.is_mocked():
            opts = showing_inherited_options(opts)
        names = inputs_of("pool", NodePool.__init__, "cluster", "name", "kubeconfig")
        super().__init__("NodePool", resource_name, cluster._program, names, opts)
        self._cluster = cluster
        self._waits = isinstance(self._options.depends_on, Output) or bool(self._options.depends_on)
        self._name_in_kubernetes = str(resource_name if name is None else name).strip()
        self._access = cluster._access if kubeconfig is None else secret(kubeconfig)
        self._kubeconfigs = [cluster.kubeconfig, self._access]  # those that a Kubernetes provider may be given
        inputs = given(
            name=self._name_in_kubernetes,
            nodes=nodes,
            partition=partition,
            selector=selector,
            requires=requires,
            exclude=exclude,
            write_off=write_off,
            size=size,
            autoscale=autoscale,
            repair=repair,
            pack_by=pack_by,
            follow_fleet=follow_fleet,
            node_type=node_type,
            labels=labels,
            copy_labels=copy_labels,
            taints=taints,
            busy_nodes=busy_nodes,
            reason=not_secret(f'pool "{resource_name}": reason', reason),
            until=until,
            schedule=schedule,
            timezone=timezone,
            adopt=adopt,
            allow_takeover=allow_takeover,
            removal=removal,
            timeout=timeout,
        )
        props = {
            keys.GIVEN: inputs,
            keys.KUBECONFIG: self._access,
            keys.CLUSTER: cluster._claim[keys.PLAN],
            keys.HOME: cluster._claim[keys.TOKEN],
            keys.POOLS: [earlier._plan_for_others for earlier in self._program.pools],
            keys.RETAINED: bool(self._options.retain_on_delete),
        }
        self._program.pools.append(self)
        self._declare("pool", inputs, name=self._name_in_kubernetes)
        self._declare_children(props)
        self.register_outputs({})

    def _declare_children(self, props: dict[str, Any]) -> None:
        """Declare the claim with these properties, and the membership that applies it."""
        cluster = self._cluster
        retained = self._options.retain_on_delete or None  # with None, they inherit the component's from the engine
        along = self._options.deleted_with or (cluster._claim if cluster._takes_pools_along else None)
        claim = self._child("PoolClaim", "claim", props, deleted_with=along, retain_on_delete=retained)
        self._plan_for_others: Output[str | None] = without_dependency(claim[keys.PLAN])
        needs = [cluster._applied] if cluster._applied else []
        self._expose(
            claim, self._membership("PoolMembership", claim, self._access, depends_on=needs, retain_on_delete=retained)
        )

    def scheduling(
        self, *, spread_zones: bool = False, match_labels: _Pairs | None = None, camel_case: bool = False
    ) -> dict[str, Any]:
        """Return the fields of a pod spec that put a pod in this pool, as a plain dict of Outputs to spread with `**`.

        Args:
            spread_zones: Also require the pods that `match_labels` selects to be spread evenly over the pool's zones.
            match_labels: The pod's own labels.
            camel_case: Use Kubernetes' keys, as Helm values and custom resources need.
        """
        subject = f'pool "{self._name_in_kubernetes}": scheduling'
        spreads = switch(f"{subject}(spread_zones)", spread_zones)

        def spec(pool: Sealed, own_labels: Any = None) -> dict[str, Any]:
            try:
                selector = values.kubernetes_labels(own_labels or {})
            except ValueError as error:
                raise pulumi.RunError(f"{subject}(match_labels): {error}") from None
            if spreads and not selector:
                raise pulumi.RunError(f"{subject}(spread_zones=True) needs match_labels, to know which pods to spread")
            if spreads and (pool["nodes_by_zone"] or {}).keys() == {""}:
                raise pulumi.RunError(
                    f"{subject}(spread_zones=True): none of its nodes has a zone, so no pod could start. "
                    "Label them in Spur, or set the cluster's zone_label."
                )
            spread = {
                "topologyKey": kubernetes.ZONE,
                "maxSkew": 1,
                "whenUnsatisfiable": "DoNotSchedule",
                "nodeTaintsPolicy": "Honor",  # or a zone that is down would keep its pods from going elsewhere
                "labelSelector": {"matchLabels": selector},
            }
            return {
                "nodeSelector": {kubernetes.POOL: self._name_in_kubernetes},
                "tolerations": _pod_spec.tolerations(pool["taints"] or ()),
                "topologySpreadConstraints": [spread],
            }

        fields = ["nodeSelector", "tolerations"]
        if spreads:
            fields.append("topologySpreadConstraints")
        if match_labels is None:
            return _pod_spec.rendered(self._planned, spec, fields, camel_case, self._kubeconfigs)
        both = Output.all(self._planned, resolved(match_labels))
        return _pod_spec.rendered(
            both, lambda known: spec(known[0], known[1].value), fields, camel_case, self._kubeconfigs
        )
