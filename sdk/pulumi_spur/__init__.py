"""Lend machines from a Spur batch fleet to a k0s Kubernetes cluster, with a preview that names every one."""

import importlib
import sys
from typing import TYPE_CHECKING

from pulumi_spur_provider.errors import SpurError

from . import hostlist

# Outside a program these are imported on first use, so that the command line starts without Pulumi's slow import.
_MODULE_OF = {
    "FleetNode": "._fleet",
    "NodePool": "._pool",
    "PinnedStatefulSets": "._stateful_sets",
    "Placement": "._placement",
    "ScopedK0sCluster": "._cluster",
    "ZonePinning": "._pinning",
    "get_fleet": "._fleet",
}

if TYPE_CHECKING or "pulumi" in sys.modules:  # as it is in any program that Pulumi runs
    from . import _program, types
    from ._cluster import ScopedK0sCluster
    from ._fleet import FleetNode, get_fleet
    from ._pinning import ZonePinning
    from ._placement import Placement
    from ._pool import NodePool
    from ._stateful_sets import PinnedStatefulSets

    _program.watch_if_running()

if TYPE_CHECKING:
    from . import testing
else:

    def __getattr__(name: str) -> object:
        """Import a name on first use. No program needs `testing`, which loads the providers and the sandbox."""
        if name in ("testing", "types"):
            return importlib.import_module(f".{name}", __name__)
        if name in _MODULE_OF:
            return getattr(importlib.import_module(_MODULE_OF[name], __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
