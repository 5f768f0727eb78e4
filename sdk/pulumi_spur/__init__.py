"""Lend machines from a Spur batch fleet to a k0s Kubernetes cluster, with a preview that names every one."""

from pulumi_spur_provider.errors import SpurError

from . import hostlist, types
from ._cluster import ScopedK0sCluster
from ._pinning import ZonePinning
from ._pool import NodePool

__all__ = ["NodePool", "ScopedK0sCluster", "SpurError", "ZonePinning", "hostlist", "types"]
