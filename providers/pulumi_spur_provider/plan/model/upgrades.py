"""Upgrades of stored documents, from each earlier format to today's. They work on the raw JSON data."""

from typing import Any

from ..syntax.hostlist import expand

Raw = dict[str, Any]


def claim(data: Raw) -> Raw:
    """Return a claim of any earlier format in today's."""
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
    rows = (
        (expand(effects.get("enrol", "")), "enrol", "reselected", "batch", holder),
        (wiped, "wipe", "rebuilt" if effects.get("start") else "reselected", holder, "batch"),
        (sorted(releasing.keys() - {*leaving, *wiped}), "wipe", "unfinished", holder, "batch"),
        (leaving, "defer", "reselected", holder, "batch"),
    )
    fields = ("nodes", "action", "reason", "source", "target")
    changes = [dict(zip(fields, row, strict=True)) for row in rows if row[0]]
    return data | {"effects": effects | {"changes": changes}}


def _claim_with_causes(data: Raw) -> Raw:
    """Mark the automatic steps and their nodes, which format 2 told by their reason and by `is_timed`."""
    effects = data.get("effects", {})
    automatic_reasons = ("expired", "scheduled", "drift", "pool deleted")
    timed_joins = set(expand(effects.get("enrol", ""))) if effects.get("is_timed") else set()

    def marked(part: Raw, is_automatic: bool) -> Raw:
        return part | {"cause": "automatic" if is_automatic else "edit"}

    changes = [
        marked(change, change["reason"] in automatic_reasons or (change["action"] == "enrol" and bool(timed_joins)))
        for change in effects.get("changes", ())
    ]
    members = {name: marked(member, name in timed_joins) for name, member in data.get("members", {}).items()}
    releasing = {
        name: marked(member, member.get("dropped_in") is None or member.get("dropped_for") in automatic_reasons)
        for name, member in data.get("releasing", {}).items()
    }
    return data | {"effects": effects | {"changes": changes}, "members": members, "releasing": releasing}
