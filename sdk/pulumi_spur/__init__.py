"""Lend machines from a Spur batch fleet to a k0s Kubernetes cluster, with a preview that names every one."""

import importlib
from typing import TYPE_CHECKING

from pulumi_spur_provider.errors import SpurError

from . import _program, hostlist, types
from ._cluster import ScopedK0sCluster
from ._fleet import FleetNode, get_fleet
from ._pinning import ZonePinning
from ._placement import Placement
from ._pool import NodePool
from ._stateful_sets import PinnedStatefulSets

if TYPE_CHECKING:
    from . import testing
else:

    def __getattr__(name: str) -> object:
        """Import `testing` on first use. It loads the providers and part of the sandbox, which programs do not need."""
        if name == "testing":
            return importlib.import_module(".testing", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_program.watch_if_running()

__all__ = [
    "FleetNode",
    "NodePool",
    "PinnedStatefulSets",
    "Placement",
    "ScopedK0sCluster",
    "SpurError",
    "ZonePinning",
    "get_fleet",
    "hostlist",
    "testing",
    "types",
]
