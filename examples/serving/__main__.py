"""Apply this once with `pulumi up`, and leave `pulumi-spur reconcile --every 5m` running.

The HorizontalPodAutoscaler sets the replicas. A replica with no room stays Pending, and the next round takes a node
from batch for it. At night the replicas fall, and nodes that have been empty for two hours go back.
"""

import pulumi
import pulumi_kubernetes as k8s

import pulumi_spur as spur

MOST_REPLICAS = 4  # each takes a whole node

config = pulumi.Config()
cluster = spur.ScopedK0sCluster(
    "platform",
    partition="services",
    control_plane_replicas=3,
    kubeconfig=config.get_secret("kubeconfig"),
    limits={"batch_floor": {"gpu": 2}},
)
pool = spur.NodePool(
    "serving",
    cluster=cluster,
    partition="gpu",
    requires={"min_gpus": 8},
    taints=["amd.com/gpu:NoSchedule"],
    size=1,
    schedule=[{"start": "30 7 * * mon-fri", "duration": "2h", "size": 2}],  # a node is Ready before the morning's rush
    timezone="Europe/Berlin",
    autoscale={"max": MOST_REPLICAS},
    repair=True,
    reason="Serving the chat model",
)
in_the_cluster = pulumi.ResourceOptions(provider=cluster.kubernetes_provider)

# AMD's device plugin. Only with -pulse does it report a failed GPU, for `repair` to see.
paths = {"plugins": "/var/lib/kubelet/device-plugins", "sys": "/sys", "dev": "/dev"}
plugin = k8s.core.v1.ContainerArgs(
    name="plugin",
    image="rocm/k8s-device-plugin",
    command=["./k8s-device-plugin", "-pulse=30"],
    security_context=k8s.core.v1.SecurityContextArgs(privileged=True),
    volume_mounts=[k8s.core.v1.VolumeMountArgs(name=name, mount_path=path) for name, path in paths.items()],
)
k8s.apps.v1.DaemonSet(
    "device-plugin",
    metadata={"name": "device-plugin", "namespace": "kube-system"},
    spec=k8s.apps.v1.DaemonSetSpecArgs(
        selector=k8s.meta.v1.LabelSelectorArgs(match_labels={"app": "device-plugin"}),
        template=k8s.core.v1.PodTemplateSpecArgs(
            metadata=k8s.meta.v1.ObjectMetaArgs(labels={"app": "device-plugin"}),
            spec=k8s.core.v1.PodSpecArgs(
                containers=[plugin],
                volumes=[
                    k8s.core.v1.VolumeArgs(name=name, host_path=k8s.core.v1.HostPathVolumeSourceArgs(path=path))
                    for name, path in paths.items()
                ],
                priority_class_name="system-node-critical",
                **pool.scheduling(),
            ),
        ),
    ),
    opts=in_the_cluster,
)

server = k8s.core.v1.ContainerArgs(
    name="server",
    image=config.get("image", "rocm/vllm"),
    resources=k8s.core.v1.ResourceRequirementsArgs(limits={"amd.com/gpu": "8"}),
)
chat = k8s.apps.v1.Deployment(
    "chat",
    # Do not wait for its pods: no round can add a node for them while this update has the stack's lock.
    metadata={"name": "chat", "namespace": "default", "annotations": {"pulumi.com/skipAwait": "true"}},
    spec=k8s.apps.v1.DeploymentSpecArgs(  # it has no replicas, as those are the autoscaler's
        selector=k8s.meta.v1.LabelSelectorArgs(match_labels={"app": "chat"}),
        template=k8s.core.v1.PodTemplateSpecArgs(
            metadata=k8s.meta.v1.ObjectMetaArgs(labels={"app": "chat"}),
            spec=k8s.core.v1.PodSpecArgs(containers=[server], **pool.scheduling()),
        ),
    ),
    opts=in_the_cluster,
)

# A metrics adapter, such as prometheus-adapter, must serve this metric of the pods.
requests_in_flight = k8s.autoscaling.v2.PodsMetricSourceArgs(
    metric=k8s.autoscaling.v2.MetricIdentifierArgs(name="requests_in_flight"),
    target=k8s.autoscaling.v2.MetricTargetArgs(type="AverageValue", average_value="32"),
)
k8s.autoscaling.v2.HorizontalPodAutoscaler(
    "chat",
    metadata={"name": "chat", "namespace": "default"},
    spec=k8s.autoscaling.v2.HorizontalPodAutoscalerSpecArgs(
        scale_target_ref=k8s.autoscaling.v2.CrossVersionObjectReferenceArgs(
            api_version="apps/v1", kind="Deployment", name=chat.metadata.name
        ),
        min_replicas=1,
        max_replicas=MOST_REPLICAS,
        metrics=[k8s.autoscaling.v2.MetricSpecArgs(type="Pods", pods=requests_in_flight)],
    ),
    opts=in_the_cluster,
)

pulumi.export("nodes", pool.hostlist)
