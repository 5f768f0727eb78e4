"""Writing Node objects. Every write is conditional on the Node still being what was judged."""

from ..errors import KubernetesError
from ..plan.model.objects import Marks, NodeObject
from ..plan.nodes.node_objects import Change
from . import decode
from .api import CONFLICT, NOT_FOUND, Api, Json, path
from .reader import NODES


def apply(api: Api, change: Change, seen: Json | None) -> bool:
    """False if the Node is no longer as it was `seen`: then it must be read and judged again."""
    try:
        if seen is not None and change.action in ("delete", "replace"):
            preconditions = {key: seen["metadata"][key] for key in ("uid", "resourceVersion")}
            api.request("DELETE", path(NODES, change.name), {"preconditions": preconditions})
        if change.becomes is not None and seen is not None and change.action == "edit":
            api.patch(path(NODES, change.name), _patch(seen, change.becomes))
        elif change.becomes is not None:
            api.create(NODES, _new(change.name, change.becomes))
    except KubernetesError as error:
        if error.status in (CONFLICT, NOT_FOUND):
            return False
        raise
    return True


def note_drain(api: Api, name: str) -> None:
    """Spur leaves its cordon when a removal fails. Note that it is ours, unless somebody had cordoned already."""
    if (raw := api.get(path(NODES, name))) and not raw["spec"].get("unschedulable"):
        marks = (decode.marks(raw) or Marks()).model_copy(update={"draining": True})
        api.patch(path(NODES, name), {"metadata": {"annotations": {decode.MARKS: marks.dump()}}})


def _new(name: str, node: NodeObject) -> Json:
    annotations = {decode.MARKS: node.marks.dump()} if node.marks else {}
    return {
        "metadata": {"name": name, "labels": node.labels, "annotations": annotations},
        "spec": {"taints": [vars(taint) for taint in node.taints]},
    }


def _patch(seen: Json, node: NodeObject) -> Json:
    as_they_are = {decode.taint(raw): raw for raw in seen["spec"].get("taints") or []}  # with their timeAdded
    return {
        "metadata": {
            "resourceVersion": seen["metadata"]["resourceVersion"],
            "labels": dict.fromkeys(seen["metadata"].get("labels") or {}) | node.labels,
            "annotations": {decode.MARKS: node.marks.dump() if node.marks else None},
        },
        "spec": {
            "taints": [as_they_are.get(taint, vars(taint)) for taint in node.taints] or None,
            "unschedulable": node.cordoned or None,
        },
    }
