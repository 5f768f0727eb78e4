"""The owner record's ConfigMap, which is only ever changed by compare-and-swap."""

from collections.abc import Callable
from functools import lru_cache

from ..plan.model import stored
from ..plan.model.objects import RecordedNames
from ..plan.model.owners import Details, OwnerRecord
from ..plan.ownership.record_size import MOST_BYTES
from ..plan.syntax.node_names import SAME_NAMES, NodeNames
from .api import Api, Json, compare_and_swap

NAME = "pulumi-spur-owners"
KEY = "owners.json"
DETAILS_KEY = "details.json"
NAMES_KEY = "node-names.json"
COLLECTION = "/api/v1/namespaces/kube-system/configmaps"
PATH = f"{COLLECTION}/{NAME}"

Beside = Callable[[Json | None, OwnerRecord, OwnerRecord], dict[str, str]]
"""Gives other keys of the ConfigMap, from the ConfigMap as it is, and the record before and after an edit."""


def read(api: Api) -> OwnerRecord:
    """Return the owner record. It is empty if nobody has written one."""
    return decoded(api.get_and_keep(PATH))


def read_with_node_names(api: Api) -> tuple[OwnerRecord, NodeNames | None]:
    """Return the owner record, and the cluster's `node_names` if those are recorded."""
    raw = api.get_and_keep(PATH)
    return decoded(raw), _node_names(raw)


def write_node_names(api: Api, node_names: NodeNames) -> None:
    """Record the cluster's `node_names`, if they have changed.

    Only the cluster's stack calls this, once its entry is in the record.
    """
    if (_node_names(api.get_and_keep(PATH)) or SAME_NAMES) != node_names:
        api.patch(PATH, {"data": {NAMES_KEY: RecordedNames(node_names=node_names).dump(indent=1)}})


def update(api: Api, edit: Callable[[OwnerRecord], OwnerRecord], beside: Beside = lambda *_: {}) -> dict[str, str]:
    """Apply `edit` to the newest record. It is called again whenever somebody else writes first.

    If the record changes, the keys that `beside` returns are written in the same request. Return what was written.
    """

    def attempt() -> dict[str, str]:
        raw = api.get_and_keep(PATH)
        current = decoded(raw)
        edited = edit(current)
        if (data := _encoded(edited)) == _encoded(current):
            return {}
        data |= beside(raw, current, edited)
        if raw is None:
            api.create(COLLECTION, {"metadata": {"name": NAME}, "data": data})
        else:
            api.set_if_unchanged(PATH, raw, "data", data)
        return data

    return compare_and_swap(attempt, f"the ConfigMap kube-system/{NAME}")


def _encoded(record: OwnerRecord) -> dict[str, str]:
    """Return the ConfigMap's data for this record. It is indented for people, unless it needs that room."""
    data = {KEY: record.dump(indent=1, without="details"), DETAILS_KEY: record.details.dump(indent=1)}
    if sum(map(len, data.values())) <= MOST_BYTES:
        return data
    return {KEY: record.dump_shortest(without="details"), DETAILS_KEY: record.details.dump_shortest()}


def decoded(config_map: Json | None) -> OwnerRecord:
    """Return the record that the ConfigMap's two keys make up together. With no ConfigMap, it is empty."""
    return _decoded(text_in(config_map, KEY), text_in(config_map, DETAILS_KEY))


@lru_cache(maxsize=2)  # an update reads the same record many times
def _decoded(owners: str, details: str) -> OwnerRecord:
    data: Json = stored.to_raw(OwnerRecord, owners, _in_words(KEY)) if owners else {"format": 1}
    if details:
        data["details"] = stored.to_raw(Details, details, _in_words(DETAILS_KEY))
    return stored.from_raw(OwnerRecord, data, _in_words(f"{KEY} and {DETAILS_KEY}")).with_details()


def _node_names(config_map: Json | None) -> NodeNames | None:
    """Return the cluster's `node_names`, or None if they are not recorded."""
    text = text_in(config_map, NAMES_KEY)
    return stored.load(RecordedNames, text, _in_words(NAMES_KEY)).node_names if text else None


def text_in(config_map: Json | None, key: str) -> str:
    """Return the text under this key of the ConfigMap, or "" if there is none."""
    text: str = ((config_map or {}).get("data") or {}).get(key, "")
    return text


def _in_words(key: str) -> str:
    return f"the owner record ({key} in the ConfigMap kube-system/{NAME})"
