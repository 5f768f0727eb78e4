import pulumi

import pulumi_spur as spur

config = pulumi.Config()

cluster = spur.ScopedK0sCluster(
    "platform",
    partition="services",
    control_plane_replicas=3,
    kubeconfig=config.get_secret("kubeconfig"),  # without one, the controller is asked
    opts=pulumi.ResourceOptions(protect=True),
)

general = spur.NodePool("general", cluster=cluster, selector={"class": "cpu"}, size=3, removal={"max_nodes": 1})
training = spur.NodePool(
    "training",
    cluster=cluster,
    partition="gpu",
    requires={"gpu_type": "mi300x", "min_gpus": 8},
    size=config.require("trainingNodes"),
    taints=["amd.com/gpu:NoSchedule"],
    busy_nodes="wait",
    removal={"max_nodes": "50%", "drain_timeout": "10m"},
)

pulumi.export("general", general.hostlist)
pulumi.export("training", training.hostlist)
