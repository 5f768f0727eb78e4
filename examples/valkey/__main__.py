"""The valkey-operator must be installed. It pins the pods itself; ZonePinning checks beforehand that they can start."""

import pulumi
import pulumi_kubernetes as k8s

import pulumi_spur as spur

ZONES = ["a", "b", "c"]  # the operator goes by these alone, so give the pinning no overrides
SHARDS, REPLICAS = 3, 1

cluster = spur.ScopedK0sCluster.get("platform")
pool = spur.NodePool("stores", cluster=cluster, selector={"class": "cpu"}, size=3, taints=["stores:NoSchedule"])
pinning = spur.ZonePinning(
    "cache",
    pool=pool,
    zones=ZONES,
    shards=SHARDS,
    replicas_per_shard=REPLICAS,
    storage={"namespace": "default", "claim_name": "valkey-cache-{shard}-{node}-data", "storage_class": "local-path"},
)

k8s.apiextensions.CustomResource(
    "cache",
    api_version="valkey.io/v1alpha1",
    kind="ValkeyCluster",
    metadata=k8s.meta.v1.ObjectMetaArgs(name="cache", namespace="default"),
    spec={
        "shards": SHARDS,
        "replicas": REPLICAS,
        "persistence": {"size": "8Gi", "storageClassName": "local-path"},
        "scheduling": {**pool.scheduling(camel_case=True), "zone": {"pinning": {"zones": ZONES}}},
    },
    opts=pulumi.ResourceOptions(provider=cluster.kubernetes_provider, depends_on=[pinning]),
)

pulumi.export("pods", pinning.pods)
pulumi.export("zone_loss", pinning.zone_loss)
