"""Making Spur and Kubernetes match a claim. Every step can be repeated, and reads the world afresh.

Each module is imported on first use, as in `converge.pool.apply`. So a preview loads no code that changes anything.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import cluster, giving_back, pool, pool_deletion, task, teardown
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f".{name}", __name__)


__all__ = ["cluster", "giving_back", "pool", "pool_deletion", "task", "teardown"]
