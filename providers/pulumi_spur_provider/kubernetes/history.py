"""The history's ConfigMaps. An entry is first written beside the owner record, and then moved to its month.

It is added to the month before it is taken from beside the record, and is known by its id. So a run that is killed
in between loses none and doubles none.
"""

import base64
import gzip
import zlib
from collections import defaultdict
from functools import partial

from ..errors import KubernetesError, SpurError
from ..plan.model import stored
from ..plan.model.history import MONTHS_KEPT, Entry, History, Month, Recent, place_of
from . import record
from .api import FORBIDDEN, Api, Json, compare_and_swap, path

RECENT_KEY = "history.json"
MONTH_KEY = "history.json.gz"
# The names are fixed and are used in turn, so that a role can name them and needs no right to list or delete.
MONTH_NAMES = [f"pulumi-spur-history-{place:02}" for place in range(MONTHS_KEPT + 1)]
_MOST_BYTES = 960 * 1024  # of the ConfigMap's 1,024 KiB, so that the history never keeps the record from a change
RIGHTS = "get and patch the ConfigMaps kube-system/pulumi-spur-history-*, as examples/platform/rbac.yaml allows"


def recent_in(config_map: Json | None) -> Recent | None:
    """Return the recent entries in the owner record's ConfigMap, or None if no history was begun."""
    text = record.text_in(config_map, RECENT_KEY)
    return stored.load(Recent, text, f"{RECENT_KEY} in the ConfigMap kube-system/{record.NAME}") if text else None


def room_in(config_map: Json | None) -> int:
    """Return how many bytes the recent entries may take beside the owner record."""
    data = (config_map or {}).get("data") or {}
    return _MOST_BYTES - sum(len(text) for key, text in data.items() if key != RECENT_KEY)


def move_out(api: Api) -> None:
    """Move the recent entries to their months."""
    recent = recent_in(api.get_and_keep(record.PATH))
    if not (recent and recent.entries):
        return
    by_name = defaultdict(list)
    for entry in recent.entries:
        by_name[MONTH_NAMES[place_of(entry.time)]].append(entry)
    for name, entries in by_name.items():
        compare_and_swap(partial(_add_to_month, api, name, entries), f"the ConfigMap kube-system/{name}")
    compare_and_swap(partial(_forget, api, recent.entries), f"the ConfigMap kube-system/{record.NAME}")


def read(api: Api) -> History:
    """Return the whole history. The record is read first, so an entry that is moved meanwhile is not missed."""
    config_map = api.get(record.PATH)
    recent = recent_in(config_map)
    try:
        months = [_month_in(api.get(path(record.COLLECTION, name)), name) for name in MONTH_NAMES]
    except KubernetesError as error:
        if error.status == FORBIDDEN:
            raise SpurError(f"the kubeconfig may not read the history. It needs the right to {RIGHTS}.") from None
        raise
    stored_entries = [*(entry for month in months for entry in month.entries), *(recent.entries if recent else ())]
    by_id = {entry.id: entry for entry in stored_entries}
    entries = sorted(by_id.values(), key=lambda entry: entry.time)
    return History(entries, record.decoded(config_map), recent.complete_since if recent else None)


def _add_to_month(api: Api, name: str, entries: list[Entry]) -> None:
    target = path(record.COLLECTION, name)
    config_map = api.get(target)
    text = _month_in(config_map, name).with_entries(entries).dump_shortest()
    data = {MONTH_KEY: base64.b64encode(gzip.compress(text.encode())).decode()}
    if config_map is None:
        api.create(record.COLLECTION, {"metadata": {"name": name}, "binaryData": data})
    else:
        api.set_if_unchanged(target, config_map, "binaryData", data)


def _forget(api: Api, moved: tuple[Entry, ...]) -> None:
    config_map = api.get_and_keep(record.PATH)
    if config_map and (recent := recent_in(config_map)):
        api.set_if_unchanged(record.PATH, config_map, "data", {RECENT_KEY: recent.without(moved).dump_shortest()})


def _month_in(config_map: Json | None, name: str) -> Month:
    """Return the month that a ConfigMap holds. It is empty if there is no ConfigMap."""
    if config_map is None:
        return Month()
    what = f"the history in the ConfigMap kube-system/{name}"
    try:
        text = gzip.decompress(base64.b64decode(config_map["binaryData"][MONTH_KEY])).decode()
    except (KeyError, OSError, EOFError, ValueError, zlib.error):
        raise SpurError(f"{what} is damaged. To go on without that month, delete the ConfigMap.") from None
    return stored.load(Month, text, what)
