"""Writing Node objects. Every write is conditional on the Node still being what was judged."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from ..errors import KubernetesError
from ..plan.model.objects import Marks, NodeObject
from ..plan.nodes.node_objects import Edit
from ..plan.syntax.labels import DUE_BACK
from . import decode
from .api import Api, Json, compare_and_swap, path
from .reader import NODES


def apply(api: Api, edit: Edit, seen: Json | None) -> None:
    """Create, edit, replace or delete a Node. `seen` is the Node as it was read, or None if there was none.

    This fails with a conflict if the Node has changed since. It must then be read and judged again.
    """
    if seen is not None and edit.action in ("delete", "replace"):
        preconditions = {key: seen["metadata"][key] for key in ("uid", "resourceVersion")}
        api.request("DELETE", path(NODES, edit.name), {"preconditions": preconditions})
    if edit.becomes is not None and seen is not None and edit.action == "edit":
        api.patch(path(NODES, edit.name), _patch(seen, edit.becomes))
    elif edit.becomes is not None:
        api.create(NODES, _new(edit.name, edit.becomes))


def cordon(api: Api, name: str) -> None:
    """Cordon the Node. Unless somebody had cordoned it already, note that the cordon is ours to lift."""
    _edit(api, name, lambda cordoned, marks: (True, {} if cordoned else {"draining": True, "temporary": True}))


def note_reset(api: Api, name: str) -> None:
    """Note on the Node that Spur is about to be asked to reset its machine."""
    _edit(api, name, lambda cordoned, marks: (cordoned, {"resetting": True}))


def note_closed(api: Api, name: str, directories: tuple[str, ...]) -> None:
    """Note on the Node that these directories, and no others, are closed."""
    _edit(api, name, lambda cordoned, marks: (cordoned, {"closed": directories}))


def uncordon(api: Api, name: str) -> None:
    """Lift the cordon if it is ours, and clear our notes of a removal. This is for a node that no reset has touched."""
    cleared = {"draining": False, "temporary": False, "resetting": False}
    _edit(api, name, lambda cordoned, marks: (cordoned and not marks.draining, cleared))


def delete_after_reset(api: Api, name: str) -> None:
    """Delete the Node of a machine that Spur has just reset, although its Lease may still be fresh."""
    if (raw := api.get(path(NODES, name))) and (marks := decode.marks(raw)) and marks.resetting:
        with suppress(KubernetesError):  # then a later sweep deletes it, by that mark
            api.request("DELETE", path(NODES, name), {"preconditions": {"uid": raw["metadata"]["uid"]}})


def _edit(api: Api, name: str, edit: Callable[[bool, Marks], tuple[bool, Mapping[str, object]]]) -> None:
    """Change a Node's cordon and our annotation by compare-and-swap, if the Node exists.

    `edit` gets both as they are. It returns whether the Node is to be cordoned, and the changes to the annotation.
    """

    def attempt() -> None:
        if (raw := api.get(path(NODES, name))) is None:
            return
        marks = decode.marks(raw) or Marks()
        cordoned, changes = edit(bool(raw["spec"].get("unschedulable")), marks)
        metadata = {
            "resourceVersion": raw["metadata"]["resourceVersion"],
            "annotations": {decode.MARKS: marks.model_copy(update=changes).dump()},
        }
        api.patch(path(NODES, name), {"metadata": metadata, "spec": {"unschedulable": cordoned or None}})

    compare_and_swap(attempt, f"the Node {name}")


def _new(name: str, node: NodeObject) -> Json:
    """Return the body of the request that creates this Node."""
    annotations = {decode.MARKS: node.marks.dump()} if node.marks else {}
    return {
        "metadata": {"name": name, "labels": node.labels, "annotations": annotations},
        "spec": {"taints": [vars(taint) for taint in node.taints]},
    }


def _patch(seen: Json, node: NodeObject) -> Json:
    """Return the merge patch that makes the `seen` Node like `node`, and that fails if it has changed since."""
    as_they_are = {decode.taint(raw): raw for raw in seen["spec"].get("taints") or []}  # with their timeAdded
    return {
        "metadata": {
            "resourceVersion": seen["metadata"]["resourceVersion"],
            "labels": dict.fromkeys(seen["metadata"].get("labels") or {}) | node.labels,
            "annotations": {decode.MARKS: node.marks.dump() if node.marks else None, DUE_BACK: node.due_back or None},
        },
        "spec": {
            "taints": [as_they_are.get(taint, vars(taint)) for taint in node.taints] or None,
            "unschedulable": node.cordoned or None,
        },
    }
