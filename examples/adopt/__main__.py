"""For a cluster that was started with `spur k8s up --nodes "svc[1-4],gpu[01-02]"`."""

import pulumi

import pulumi_spur as spur

# Its control planes are left out, so they stay as found. Deleting this resource leaves the cluster running.
cluster = spur.ScopedK0sCluster("platform", partition="services", adopt=True)

# The GPU nodes are not in the cluster's own scope. This pool takes them over, and may later give them back.
training = spur.NodePool("training", cluster=cluster, partition="gpu", size=2, adopt=True)

pulumi.export("control_plane", cluster.control_plane)
pulumi.export("training", training.hostlist)
