"""Every upgrade of a stored document, from each earlier format to today's. They work on the raw JSON data.

| Document                    | Release 0.1 | 0.2 | Today | Upgrade                                         |
|-----------------------------|-------------|-----|-------|-------------------------------------------------|
| Claim                       | 1           | 2   | 3     | `claim`                                         |
| Snapshot                    | 1           | 2   | 2     | `snapshot`                                      |
| Owner record                | 1           | 1   | 1     | `owner_record`                                  |
| Receipt, pinning, placement | 1           | 2   | 2     | None: their new fields have defaults            |

To change a document, add a function here, call it from the document's `upgraded`, and add a sample to tests/formats.
An upgrade is given every document of its kind, so it must leave one in today's format as it is.
It spells out the words of the old format, and does not import them: today's may change.
"""

from typing import Any

from ..syntax.hostlist import expand, fold

Raw = dict[str, Any]

_AUTOMATIC_REASONS = ("expired", "scheduled", "drift", "pool deleted")  # of format 2


def claim(data: Raw) -> Raw:
    """Return a claim of any earlier format in today's."""
    if data["format"] == 3:
        return data
    if data["format"] == 1:
        data = _claim_with_steps(data)
    data = _claim_with_causes(data)
    if rebuild := data.get("rebuild"):
        data |= {"rebuild": rebuild | {"previous": claim(rebuild["previous"])}}
    return data | {"format": 3}


def _claim_with_steps(data: Raw) -> Raw:
    """Turn format 1's sets of names into the steps of format 2."""
    effects, releasing = data.get("effects", {}), data.get("releasing", {})
    holder = f"pool {data['spec']['name']}" if "name" in data.get("spec", {}) else "cluster"
    leaving = [name for name, member in releasing.items() if member["state"] == "leaving"]
    wiped = expand(effects.get("wipe", ""))
    fields = ("nodes", "action", "reason", "source", "target")
    rows = (
        (expand(effects.get("enrol", "")), "enrol", "reselected", "batch", holder),
        (wiped, "wipe", "rebuilt" if effects.get("start") else "reselected", holder, "batch"),
        (sorted(releasing.keys() - {*leaving, *wiped}), "wipe", "unfinished", holder, "batch"),
        (leaving, "defer", "reselected", holder, "batch"),
    )
    changes = [dict(zip(fields, (fold(nodes), *rest), strict=True)) for nodes, *rest in rows if nodes]
    return data | {"effects": effects | {"changes": changes}}


def _claim_with_causes(data: Raw) -> Raw:
    """Give each step and each node the cause that format 2 showed only by a reason and by `is_timed`."""
    effects = dict(data.get("effects", {}))
    is_timed = effects.pop("is_timed", False)  # a schedule asked for what this revision enrols, and no edit did
    timed_joins = set(expand(effects.get("enrol", ""))) if is_timed else set()

    def is_automatic(change: Raw) -> bool:
        if change["action"] != "enrol":
            return change["reason"] in _AUTOMATIC_REASONS
        # An edit of a window also enrols nodes as "scheduled", and a rebuild enrols its old members as "drift".
        return bool(is_timed or (change["reason"] == "drift" and not data.get("rebuild")))

    effects["changes"] = [_with_cause(change, is_automatic(change)) for change in effects.get("changes", ())]
    members = {name: _with_cause(member, name in timed_joins) for name, member in data.get("members", {}).items()}
    releasing = {name: _dropped_with_cause(member) for name, member in data.get("releasing", {}).items()}
    return data | {"effects": effects, "members": members, "releasing": releasing}


def _dropped_with_cause(member: Raw) -> Raw:
    """Return a dropped node of format 2 with the cause of its drop."""
    is_abandoned = member.get("dropped_in") is None  # a deleted pool left it behind
    return _with_cause(member, is_abandoned or member.get("dropped_for") in _AUTOMATIC_REASONS)


def _with_cause(part: Raw, is_automatic: bool) -> Raw:
    return part | {"cause": "automatic" if is_automatic else "edit"}


def owner_record(data: Raw) -> Raw:
    """Return the owner record, with its `details`, without what only release 0.1 wrote.

    Stacks on 0.2 refuse a higher format, so it stays at 1, and what this returns must mean the same to them.
    An entry that 0.1 wrote has no details. They cannot be worked out here: its stack's next update records them.
    """
    record = {key: value for key, value in data.items() if key != "leaving"}
    if not data.get("leaving"):
        return record
    # 0.1 listed the abandoned nodes in `leaving`, without their pool's policy. The empty policy waives nothing.
    details = data.get("details", {})
    abandoned: Raw = {name: {} for name in expand(data["leaving"])} | details.get("abandoned", {})
    return record | {"details": details | {"abandoned": abandoned}}


def snapshot(data: Raw) -> Raw:
    """Return a snapshot of any earlier format in today's."""
    if isinstance(fleet := data.get("spur"), dict):
        # A snapshot that lacks these did not read them, which is not the same as finding none.
        data = data | {"spur": {"reservations": None, "free_at": None} | fleet}
    kubernetes = data.get("k8s") or {}
    objects = kubernetes.get("objects", {})
    if "record" in objects:
        data = data | {"k8s": kubernetes | {"objects": objects | {"record": owner_record(objects["record"])}}}
    return data
