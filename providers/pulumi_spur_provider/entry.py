"""The functions that `__provider` names in users' state. None may ever be renamed: a destroy calls what is stored."""

import atexit
import gc
import os
import sys
from typing import TYPE_CHECKING

if hasattr(sys.modules["__main__"], "DynamicResourceProviderServicer"):  # Pulumi's process, and not a user's test
    gc.set_threshold(500_000)  # imports and a fleet make many objects and no garbage: collecting only slows a preview
    atexit.register(gc.freeze)  # the engine waits for this process to end, which would begin with a collection
    # Looking for pydantic's plugins reads every installed package, and a plugin would be shown our kubeconfigs.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")

from .resources import claims, kubeconfig, membership, removal

if TYPE_CHECKING:
    from .resources.pinning import PinningProvider
    from .resources.placement import PlacementProvider


def cluster_claim() -> claims.ClusterClaimProvider:
    """Return the provider of a cluster's claim."""
    return claims.ClusterClaimProvider()


def cluster_reference() -> claims.ClusterReferenceProvider:
    """Return the provider of a reference to another stack's cluster."""
    return claims.ClusterReferenceProvider()


def cluster_membership() -> membership.ClusterMembershipProvider:
    """Return the provider of a cluster's membership."""
    return membership.ClusterMembershipProvider()


def cluster_kubeconfig() -> kubeconfig.KubeconfigProvider:
    """Return the provider of a cluster's kubeconfig."""
    return kubeconfig.KubeconfigProvider()


def pool_claim() -> claims.PoolClaimProvider:
    """Return the provider of a pool's claim."""
    return claims.PoolClaimProvider()


def pool_membership() -> membership.PoolMembershipProvider:
    """Return the provider of a pool's membership."""
    return membership.PoolMembershipProvider()


def claim_removal() -> removal.RemovalProvider:
    """Return the provider of a cluster's or a pool's removal."""
    return removal.RemovalProvider()


def zone_pinning() -> "PinningProvider":
    """Return the provider of a pinning's plan."""
    from .resources.pinning import PinningProvider  # late, as many stacks have none

    return PinningProvider()


def placement() -> "PlacementProvider":
    """Return the provider of a placement's plan."""
    from .resources.placement import PlacementProvider  # late, as many stacks have none

    return PlacementProvider()
