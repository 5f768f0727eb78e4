import pulumi
import pulumi_kubernetes as k8s

import pulumi_spur as spur

cluster = spur.ScopedK0sCluster("platform", partition="services", control_plane_replicas=3)

general = spur.NodePool("general", cluster=cluster, selector={"class": "cpu"}, size=6)
training = spur.NodePool(
    "training",
    cluster=cluster,
    partition="gpu",
    requires={"gpu_type": "mi300x"},
    size=4,
    taints=["amd.com/gpu:NoSchedule"],
)

cache = spur.ZonePinning("cache", pool=general, zones=["a", "b", "c"], shards=3, replicas_per_shard=1)
services = spur.Placement(
    "services",
    pools=[general, training],
    services={
        "api": {"node_type": "general", "cpu": "4", "memory": "8Gi", "replicas": 3, "anti_affinity_group": "api"},
        "llm": {"node_type": "training", "cpu": "32", "memory": "200Gi", "gpus": 8},
    },
)

k8s.core.v1.ConfigMap(
    "settings",
    metadata={"name": "settings", "namespace": "default"},
    data={"model": "small"},
    opts=pulumi.ResourceOptions(provider=cluster.kubernetes_provider),
)

pulumi.export("control_plane", cluster.control_plane)
pulumi.export("general", general.hostlist)
pulumi.export("training", training.hostlist)
pulumi.export("cache", cache.pods)
pulumi.export("services", services.assignments)
