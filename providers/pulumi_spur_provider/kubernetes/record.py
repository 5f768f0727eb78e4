"""The owner record's ConfigMap, which is only ever changed by compare-and-swap."""

from collections.abc import Callable

from ..plan.model import stored
from ..plan.model.objects import RecordedNames
from ..plan.model.owners import Details, OwnerRecord
from ..plan.syntax.node_names import SAME_NAMES, NodeNames
from .api import Api, Json, compare_and_swap

NAME = "pulumi-spur-owners"
KEY = "owners.json"
# These have keys of their own, as the first release drops what it does not know of that one.
DETAILS_KEY = "details.json"
NAMES_KEY = "node-names.json"
_COLLECTION = "/api/v1/namespaces/kube-system/configmaps"
_PATH = f"{_COLLECTION}/{NAME}"


def read(api: Api) -> OwnerRecord:
    return _decoded(api.get_and_keep(_PATH))


def read_with_node_names(api: Api) -> tuple[OwnerRecord, NodeNames | None]:
    raw = api.get_and_keep(_PATH)
    return _decoded(raw), _node_names(raw)


def write_node_names(api: Api, node_names: NodeNames) -> None:
    """Only the cluster's stack writes them, once its entry is in the record."""
    if (_node_names(api.get_and_keep(_PATH)) or SAME_NAMES) != node_names:
        api.patch(_PATH, {"data": {NAMES_KEY: RecordedNames(node_names=node_names).dump(indent=1)}})


def update(api: Api, edit: Callable[[OwnerRecord], OwnerRecord]) -> None:
    """Apply `edit` to the newest record. It is called again whenever somebody else writes first."""

    def attempt() -> None:
        raw = api.get_and_keep(_PATH)
        current = _decoded(raw)
        if (data := _encoded(edit(current))) == _encoded(current):
            return
        if raw is None:
            api.create(_COLLECTION, {"metadata": {"name": NAME}, "data": data})
        else:
            api.patch(_PATH, {"metadata": {"resourceVersion": raw["metadata"]["resourceVersion"]}, "data": data})

    compare_and_swap(attempt, f"the ConfigMap kube-system/{NAME}")


def _encoded(record: OwnerRecord) -> dict[str, str]:
    return {KEY: record.dump(indent=1, without="details"), DETAILS_KEY: record.details.dump(indent=1)}


def _decoded(raw: Json | None) -> OwnerRecord:
    record, details = _document(OwnerRecord, raw, KEY) or OwnerRecord(), _document(Details, raw, DETAILS_KEY)
    return record.edited(details=details).with_details() if details else record


def _node_names(raw: Json | None) -> NodeNames | None:
    return found.node_names if (found := _document(RecordedNames, raw, NAMES_KEY)) else None


def _document(kind: type[stored.D], raw: Json | None, key: str) -> stored.D | None:
    text = ((raw or {}).get("data") or {}).get(key)
    return stored.load(kind, text, f"the owner record ({key} in the ConfigMap kube-system/{NAME})") if text else None
