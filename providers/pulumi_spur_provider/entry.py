"""The functions that `__provider` names in users' state. None may ever be renamed: a destroy calls what is stored."""

import atexit
import gc
import sys

if hasattr(sys.modules["__main__"], "DynamicResourceProviderServicer"):  # Pulumi's process, and not a user's test
    gc.set_threshold(100_000)  # imports and a fleet make many objects and no garbage: collecting only slows a preview
    atexit.register(gc.freeze)  # the engine waits for this process to end, which would begin with a collection

from .resources import claims, kubeconfig, membership, removal, workloads


def cluster_claim() -> claims.ClusterClaimProvider:
    return claims.ClusterClaimProvider()


def cluster_reference() -> claims.ClusterReferenceProvider:
    return claims.ClusterReferenceProvider()


def cluster_membership() -> membership.ClusterMembershipProvider:
    return membership.ClusterMembershipProvider()


def cluster_kubeconfig() -> kubeconfig.KubeconfigProvider:
    return kubeconfig.KubeconfigProvider()


def pool_claim() -> claims.PoolClaimProvider:
    return claims.PoolClaimProvider()


def pool_membership() -> membership.PoolMembershipProvider:
    return membership.PoolMembershipProvider()


def claim_removal() -> removal.RemovalProvider:
    return removal.RemovalProvider()


def zone_pinning() -> workloads.PinningProvider:
    return workloads.PinningProvider()


def placement() -> workloads.PlacementProvider:
    return workloads.PlacementProvider()
