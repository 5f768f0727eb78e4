"""The rule that a GPU pool has `until` or `autoscale`. It imports nothing of Pulumi's, so it is easy to test."""

from collections.abc import Mapping
from typing import Any

POOL = "pulumi-python:dynamic/spur:PoolClaim"


def violation(resource_type: str, props: Mapping[str, Any]) -> str | None:
    """Return what is wrong with this resource, or None if it passes."""
    if resource_type != POOL or not props:  # a pool has no properties if its own plan was refused
        return None
    if props.get("until") or props.get("autoscale"):
        return None
    if props.get("size") == 0 and not props.get("schedule"):  # it takes no node
        return None

    pool = f'pool "{props["name"]}"'
    if "_gpus" not in props:
        return f"{pool} may have GPUs: pulumi-spur 0.2 or earlier planned it. Update it with a later release."
    # `_gpus` has the types of all the nodes that the pool selects, also while it holds none of them.
    types, requires = sorted(props["_gpus"]), props.get("requires", {})
    # `requires` still tells while all the matching nodes are away from Spur.
    if not (types or requires.get("gpu_type") or requires.get("min_gpus")):
        return None
    gpus = f"{' and '.join(types)} GPUs" if types else "GPUs"
    return f"{pool} selects nodes with {gpus}, and its loan has no end. Give it `until` or `autoscale`."
