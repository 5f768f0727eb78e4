"""A component that teams can use without knowing the fleet: it borrows as many GPU nodes as its replicas need."""

from math import ceil

import pulumi
import pulumi_kubernetes as k8s

import pulumi_spur as spur

GPUS_PER_NODE = 8
DEVICE_PLUGIN = "rocm/k8s-device-plugin"


def device_plugin(name: str, pool: spur.NodePool, opts: pulumi.ResourceOptions) -> k8s.apps.v1.DaemonSet:
    """Nothing else tells Kubernetes of a node's GPUs. It must tolerate the pool's taints, as its pods do."""
    paths = {"plugins": "/var/lib/kubelet/device-plugins", "sys": "/sys"}
    container = k8s.core.v1.ContainerArgs(
        name="plugin",
        image=DEVICE_PLUGIN,
        security_context=k8s.core.v1.SecurityContextArgs(privileged=True),
        volume_mounts=[k8s.core.v1.VolumeMountArgs(name=volume, mount_path=path) for volume, path in paths.items()],
    )
    pod = k8s.core.v1.PodSpecArgs(
        containers=[container],
        volumes=[
            k8s.core.v1.VolumeArgs(name=volume, host_path=k8s.core.v1.HostPathVolumeSourceArgs(path=path))
            for volume, path in paths.items()
        ],
        priority_class_name="system-node-critical",
        **pool.scheduling(),
    )
    labels = {"app": name}
    return k8s.apps.v1.DaemonSet(
        name,
        metadata={"name": name, "namespace": "kube-system"},
        spec=k8s.apps.v1.DaemonSetSpecArgs(
            selector=k8s.meta.v1.LabelSelectorArgs(match_labels=labels),
            template=k8s.core.v1.PodTemplateSpecArgs(metadata=k8s.meta.v1.ObjectMetaArgs(labels=labels), spec=pod),
        ),
        opts=opts,
    )


class ModelServer(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        *,
        cluster: spur.ScopedK0sCluster,
        image: str,
        gpus: int,
        replicas: int,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("example:index:ModelServer", name, None, opts)
        children = pulumi.ResourceOptions(parent=self)
        self.pool = spur.NodePool(
            name,
            cluster=cluster,
            partition="gpu",
            requires={"min_gpus": GPUS_PER_NODE},
            size=ceil(replicas * gpus / GPUS_PER_NODE),
            taints=["amd.com/gpu:NoSchedule"],
            opts=children,
        )
        self.placement = spur.Placement(
            name,
            pools=[self.pool],
            services={"server": {"node_type": name, "cpu": 8 * gpus, "gpus": gpus, "replicas": replicas}},
            reserve={"cpu": 2, "memory": "8Gi"},
            opts=children,
        )
        in_cluster = pulumi.ResourceOptions(parent=self, provider=cluster.kubernetes_provider)
        plugin = device_plugin(f"{name}-gpus", self.pool, in_cluster)
        labels = {"app": name}
        resources = k8s.core.v1.ResourceRequirementsArgs(**self.placement.resources("server"))
        pod = k8s.core.v1.PodSpecArgs(
            containers=[k8s.core.v1.ContainerArgs(name="server", image=image, resources=resources)],
            **self.placement.scheduling("server"),
        )
        self.deployment = k8s.apps.v1.Deployment(
            name,
            metadata={"name": name, "namespace": "default"},
            spec=k8s.apps.v1.DeploymentSpecArgs(
                replicas=replicas,
                selector=k8s.meta.v1.LabelSelectorArgs(match_labels=labels),
                template=k8s.core.v1.PodTemplateSpecArgs(metadata=k8s.meta.v1.ObjectMetaArgs(labels=labels), spec=pod),
            ),
            opts=in_cluster.merge(pulumi.ResourceOptions(depends_on=[plugin])),
        )
        self.register_outputs({})
