"""Placement: a planned node for each replica of each service."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pulumi
from pulumi import Input, Output

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.syntax import labels
from pulumi_spur_provider.plan.syntax.diagnostics import hint

from . import _pod_spec
from ._dynamic import Child, after, given, require, without_dependency
from ._pool import NodePool
from ._sealed import Sealed
from .types import Reserve, Service


class Placement(pulumi.ComponentResource):
    """A node for each replica of each service. What does not fit fails the preview.

    Args:
        resource_name: Its name in Pulumi.
        pools: The pools that the services may use.
        services: What each service needs, by name.
        reserve: What is left free on each node.
        opts: Pulumi's resource options.
    """

    assignments: Output[dict[str, str]]
    """Each replica's planned node, by `"<service>-<replica>"`. It has none while a schedule or end leaves no room."""
    utilization: Output[dict[str, dict[str, float]]]
    """By node, the share of its `cpu`, `memory` and `gpus`, less the reserve, that these services request."""

    def __init__(
        self,
        resource_name: str,
        *,
        pools: Iterable[NodePool],
        services: Input[Mapping[str, Input[Service]]],
        reserve: Input[Reserve] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        self._subject = f'placement "{resource_name}"'
        listed = list(dict.fromkeys(pools)) if isinstance(pools, Iterable) else [pools]
        if not listed:
            raise pulumi.RunError(f"{self._subject}: pools is empty. Give it at least one NodePool.")
        for pool in listed:
            require(f"{self._subject}: each of pools", pool, NodePool)
        known: list[NodePool] = [pool for pool in listed if isinstance(pool, NodePool)]
        super().__init__("spur:index:Placement", resource_name, None, opts)
        self._given_services = services
        cluster = known[0]._cluster
        self._kubeconfigs = [each for pool in known for each in pool._kubeconfigs]
        self._followed: set[str] = set()
        props: dict[str, Any] = {
            keys.GIVEN: given(services=services, reserve=reserve),
            keys.KUBECONFIG: next((pool._access for pool in known if pool._access is not None), None),
            # The claims, and not the memberships, so that the plan is made before any node joins or leaves.
            keys.CLUSTER: cluster._claim[keys.PLAN],
            keys.POOLS: [pool._claim[keys.PLAN] for pool in known],
            keys.PLACEMENTS: cluster._program.placements[:],
            keys.FOLLOWED: self._followed_by(known[-1]._claim.urn),
        }
        plan = Child("Placement", f"{resource_name}-plan", self, props, cluster._program)
        cluster._program.placements.append(without_dependency(plan[keys.PLAN]))
        self._planned = after(plan.planned().apply(_indexed), *(pool._planned for pool in known))
        self.assignments = self._planned["assignments"]
        self.utilization = self._planned["utilization"]
        self.register_outputs({})

    def scheduling(self, service: str, replica: int | None = None, *, camel_case: bool = False) -> dict[str, Any]:
        """Return the fields of a pod spec for a service, as a plain dict of Outputs to spread with `**`.

        Args:
            service: Its name.
            replica: From 0. Adds that replica's planned node as a preference, so that the pod still fails over.
                Without it the scheduler chooses, and the planned nodes only show that the service fits.
            camel_case: Use Kubernetes' keys, as Helm values and custom resources need.
        """

        def spec(plan: Sealed) -> dict[str, Any]:
            needs = self._needs(plan, service)
            affinity: dict[str, Any] = {}
            if needs["pools"]:
                term = {"matchExpressions": [{"key": labels.POOL, "operator": "In", "values": needs["pools"]}]}
                affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": [term]}
            if replica is not None and f"{service}-{replica}" not in plan["unplaced"]:
                node_name = self._planned_node(plan, service, replica)
                term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
                affinity["preferredDuringSchedulingIgnoredDuringExecution"] = [{"weight": 100, "preference": term}]
            marker = {"key": labels.PLACEMENT, "value": plan["marker"], "effect": "NoSchedule"}
            return {
                "nodeSelector": needs["selector"],
                "tolerations": _pod_spec.tolerations([*needs["taints"], marker]),
                "affinity": {"nodeAffinity": affinity} if affinity else None,
            }

        if replica is not None:
            self._followed.add(f"{service}-{replica}")
        declared = self._given_services.get(service) if isinstance(self._given_services, Mapping) else None
        # Only a plain node_type counts, as an Output may turn out to be None.
        has_type = isinstance(declared, Mapping) and isinstance(declared.get("node_type"), str)
        fields = ["nodeSelector", "tolerations"]
        if replica is not None or not has_type:
            fields.append("affinity")
        return _pod_spec.rendered(self._planned, spec, fields, camel_case, self._kubeconfigs)

    def resources(self, service: str) -> dict[str, Any]:
        """Return a container's `resources` for one replica: its `requests`, and the `limits` that GPUs need."""
        needs = partial(self._needs, service=service)
        return _pod_spec.rendered(self._planned, needs, ("requests", "limits"), True, self._kubeconfigs)

    async def _followed_by(self, moment: Output[Any]) -> list[str]:
        """Wait for `moment`, and return the replicas that `scheduling()` has been called for by then."""
        await moment.future()
        return sorted(self._followed)

    def _planned_node(self, plan: Sealed, service: str, replica: int) -> str:
        """Return the Kubernetes name of a replica's node. Refuse a replica that the service does not have."""
        node = plan["assignments"].get(f"{service}-{replica}")
        if node is None:
            raise pulumi.RunError(f'{self._subject}: service "{service}" has no replica {replica}. They count from 0.')
        return str(plan["nodes"].get(node, node.lower()))

    def _needs(self, plan: Sealed, service: str) -> dict[str, Any]:
        """Return what the plan says a service requires. Refuse a name that is no service."""
        services: dict[str, dict[str, Any]] = plan["services"] or {}
        if str(service) not in services:
            raise pulumi.RunError(
                f'{self._subject} has no service "{service}". {hint(str(service), services, "services")}'
            )
        return services[str(service)]


def _indexed(plan: Sealed) -> Sealed:
    """Return the plan in a form that is quick to look a replica up in. Format 1 lacks `nodes`, so that is added."""
    outputs = plan.value
    return Sealed(outputs | {"unplaced": frozenset(outputs.get("unplaced", ())), "nodes": outputs.get("nodes", {})})
