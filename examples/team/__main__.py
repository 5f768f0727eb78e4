import pulumi
import pulumi_kubernetes as k8s

import pulumi_spur as spur

cluster = spur.ScopedK0sCluster.get("platform", kubeconfig=pulumi.Config().get_secret("kubeconfig"))
pool = spur.NodePool("search", cluster=cluster, selector={"class": "cpu"}, size=3, taints=["team=search:NoSchedule"])

labels = {"app": "indexer"}
pod = k8s.core.v1.PodSpecArgs(
    containers=[k8s.core.v1.ContainerArgs(name="indexer", image="busybox", args=["sleep", "infinity"])],
    **pool.scheduling(spread_zones=True, match_labels=labels),
)
k8s.apps.v1.Deployment(
    "indexer",
    metadata={"name": "indexer", "namespace": "default"},
    spec=k8s.apps.v1.DeploymentSpecArgs(
        replicas=3,
        selector=k8s.meta.v1.LabelSelectorArgs(match_labels=labels),
        template=k8s.core.v1.PodTemplateSpecArgs(metadata=k8s.meta.v1.ObjectMetaArgs(labels=labels), spec=pod),
    ),
    opts=pulumi.ResourceOptions(provider=cluster.kubernetes_provider),
)

pulumi.export("nodes", pool.hostlist)
