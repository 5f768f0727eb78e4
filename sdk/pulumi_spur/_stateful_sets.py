"""PinnedStatefulSets: a StatefulSet for each pod of a ZonePinning."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pulumi
from pulumi import Input, Output

from pulumi_spur_provider.plan.syntax import labels, values

from ._dynamic import plain, require, resolved
from ._existing_sets import STATEFUL_SET
from ._pinning import ZonePinning
from ._rollout import Rollout
from .types import _Manifest

_PINNED_FIELDS = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")
_LONGEST_NAME = 52  # Kubernetes adds a revision hash of up to 11 characters, and the whole must be a label value


class PinnedStatefulSets(pulumi.ComponentResource):
    """One single-replica StatefulSet for each pod of a pinning, named `<name>-<shard>-<node>`.

    Pods get the labels `pulumi-spur/store`, `pulumi-spur/shard` and `pulumi-spur/node`. The claim of a template named
    `data` is `data-<name>-<shard>-<node>-0`. The Kubernetes provider uses the pinning's kubeconfig, unless `opts` gives
    one.

    A shard's copies are created together. A change restarts them one at a time, each once the one before is Ready, and
    node 0 last.

    Args:
        resource_name: Its name in Pulumi, and the start of each StatefulSet's.
        pinning: Its `shards` and `replicas_per_shard` must be plain values, as they decide which resources exist.
        template: The pod template, as a dict or as pulumi-kubernetes' Args. The pin is added to its node selector.
        volume_claim_templates: Each pod's claims.
        namespace: The default is the provider's.
        service_name: The headless Service that gives the pods their DNS names. The default is `resource_name`.
        opts: Pulumi's resource options.
    """

    def __init__(
        self,
        resource_name: str,
        *,
        pinning: ZonePinning,
        template: _Manifest,
        volume_claim_templates: Input[Sequence[_Manifest]] | None = None,
        namespace: Input[str] | None = None,
        service_name: Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        from pulumi_kubernetes.apps.v1 import StatefulSet  # slow to import, and many programs never need it

        subject = f'stateful sets "{resource_name}"'
        require(f"{subject}: pinning", pinning, ZonePinning)
        pods = _pods(subject, pinning)
        if not labels.is_dns_name(resource_name) or len(resource_name + "-{}-{}".format(*pods[-1])) > _LONGEST_NAME:
            raise pulumi.RunError(f'{subject}: the name must be short, and of lower-case letters, digits and "-"')
        super().__init__("spur:index:PinnedStatefulSets", resource_name, None, opts)
        pinning._stores.append(resource_name)
        provider = self.get_provider(STATEFUL_SET) or self._provider_for(pinning)
        template_and_plans = Output.all(resolved(template), pinning._with_pool)

        def pod_template(shard: int, node: int, own: dict[str, str], known: list[Any]) -> dict[str, Any]:
            given, plans = known
            return _pinned(subject, plain(given.value), pinning._pin(shard, node, plans), own)

        rollout = Rollout(
            self,
            resource_name,
            copies=pods[-1][1] + 1,
            # Read the store only after these: replacing what they depend on, such as a ConfigMap, deletes every copy.
            start=Output.all(self.urn, template_and_plans, plain(volume_claim_templates), service_name),
            namespace=namespace,
            provider=provider,
            kubeconfigs=pinning._kubeconfigs,
        )

        self.stateful_sets: dict[str, StatefulSet] = {}
        """By `"<shard>-<node>"`."""
        for shard, node in pods:
            name = f"{resource_name}-{shard}-{node}"
            own = {
                f"{labels.PREFIX}{k}": str(v) for k, v in (("store", resource_name), ("shard", shard), ("node", node))
            }
            spec: Any = {
                "replicas": 1,
                "service_name": resource_name if service_name is None else service_name,
                "selector": {"match_labels": own},
                "template": template_and_plans.apply(partial(pod_template, shard, node, own)),
                "volume_claim_templates": volume_claim_templates,
            }
            metadata: Any = {"name": name, "namespace": namespace, "labels": own}
            options = pulumi.ResourceOptions(parent=self, provider=provider, depends_on=rollout.turn(shard, node))
            self.stateful_sets[f"{shard}-{node}"] = StatefulSet(name, metadata=metadata, spec=spec, opts=options)
            rollout.add(shard, node, self.stateful_sets[f"{shard}-{node}"])
        rollout.finish()
        self.register_outputs({})

    def _provider_for(self, pinning: ZonePinning) -> pulumi.ProviderResource | None:
        """Return a provider for the cluster that the pinning checked, or None if the pinning has no kubeconfig."""
        from pulumi_kubernetes import Provider

        if pinning._cluster is not None and pinning._access is pinning._cluster._access:
            return pinning._cluster.kubernetes_provider
        if pinning._access is None:
            return None
        name, options = f"{self.pulumi_resource_name}-kubernetes", pulumi.ResourceOptions(parent=self)
        return Provider(name, kubeconfig=pinning._access, opts=options)


def _pods(subject: str, pinning: ZonePinning) -> list[tuple[int, int]]:
    """Return the shard and the node number of each pod. Refuse a size that is an Output or is out of range."""
    if any(isinstance(number, Output) for number in pinning._size):
        raise pulumi.RunError(
            f"{subject}: the pinning's shards and replicas_per_shard must be plain values, not Outputs"
        )
    try:
        shards, replicas = (values.whole_number(0 if number is None else number) for number in pinning._size)
    except ValueError as error:
        raise pulumi.RunError(f"{subject}: the pinning's shards or replicas_per_shard: {error}") from None
    if not 0 < shards * (replicas + 1) <= values.MAX_PINNED_PODS:
        raise pulumi.RunError(f"{subject}: the pinning must have 1 to {values.MAX_PINNED_PODS:,} pods")
    return [(shard, node) for shard in range(shards) for node in range(replicas + 1)]


def _pinned(subject: str, template: Any, pin: dict[str, Any], own: dict[str, str]) -> dict[str, Any]:
    """Return the user's pod template with one pod's scheduling fields (`pin`) and labels (`own`) added."""
    spec = _pod_spec_of(subject, template)
    _refuse_conflicts(subject, spec, pin)
    merged = {
        "nodeSelector": spec.get("nodeSelector", {}) | (pin.get("nodeSelector") or {}),
        "tolerations": spec.get("tolerations", []) + pin.get("tolerations", []),
    }
    spec = spec | pin | merged
    metadata = dict(template.get("metadata") or {})
    metadata["labels"] = (metadata.get("labels") or {}) | own
    # pulumi-kubernetes drops these if they are empty, but not in a preview without a cluster: that breaks a saved plan.
    optional = (*merged, "topologySpreadConstraints")
    return {"metadata": metadata, "spec": {key: value for key, value in spec.items() if value or key not in optional}}


def _pod_spec_of(subject: str, template: Any) -> dict[str, Any]:
    """Return the template's spec without nulls, and with camelCase keys for the fields that a pin sets.

    Other keys are left to pulumi-kubernetes, which knows that host_ipc is hostIPC.
    """
    if not isinstance(template, Mapping) or not isinstance(template.get("spec"), Mapping):
        raise pulumi.RunError(f"{subject}: template must be a pod template, with a spec")
    spelling = {key: camel for key in template["spec"] if (camel := values.camel_case(key)) in _PINNED_FIELDS}
    return {spelling.get(key, key): value for key, value in template["spec"].items() if value is not None}


def _refuse_conflicts(subject: str, spec: dict[str, Any], pin: dict[str, Any]) -> None:
    """Refuse a pod spec that sets what the pinning sets, or has a rule on zones that the pinning has not checked."""
    selector, pinned = spec.get("nodeSelector", {}), pin.get("nodeSelector") or {}
    for key in selector.keys() & pinned.keys():
        if key == labels.ZONE or selector[key] != pinned[key]:
            raise pulumi.RunError(f"{subject}: the template's node_selector has {key}, which pinning sets")
    for field in ("affinity", "topologySpreadConstraints"):
        if field in spec and (field in pin or labels.ZONE in str(spec[field])):
            raise pulumi.RunError(f"{subject}: give the template's {field} to the ZonePinning, which checks it")
