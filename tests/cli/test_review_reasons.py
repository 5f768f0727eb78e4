"""The review shows a reason that it does not know, and says which steps are automatic."""

import json

import pytest

from cli.test_review import HOSTILE, document, facts, growth, review, step
from pulumi_spur_provider.engine import keys


def preview_of(*steps):
    """A pool's update with these steps, each a node, an action, a reason and a cause."""
    pool = growth([node for node, *_ in steps]) | {"op": "update"}
    plan = json.loads(pool["newState"]["inputs"][keys.PLAN])
    leaves = {"source": "pool training", "target": "batch"}
    ends = {"enrol": {"source": "batch", "target": "pool training"}, "write off": leaves | {"target": "written off"}}
    plan["effects"]["changes"] = [
        {"nodes": node, "action": action, "reason": reason, "cause": cause} | ends.get(action, leaves)
        for node, action, reason, cause in steps
    ]
    pool["newState"]["inputs"] = {keys.PLAN: json.dumps(plan)}
    return document([pool, step("Removal", "training", "replace")])


def reasons(preview):
    rows = [line.strip("| ").split(" | ") for line in review(preview).stdout.splitlines() if "pool `training`" in line]
    return {row[1].strip("`"): row[5] for row in rows if len(row) == 6}


@pytest.mark.parametrize(
    ("action", "effect"), [("enrol", "join"), ("wipe", "wipe"), ("defer", "wipe-later"), ("write off", "write-off")]
)
def test_a_new_reason_is_shown_and_counts_as_any_other(action, effect):
    preview = preview_of(("g1", action, "member for 30 days", "automatic"))
    assert reasons(preview) == {"g1": "member for 30 days (automatic)"}
    (node,) = facts(preview)["nodes"]
    assert (node["effect"], node["reason"], node["cause"]) == (effect, "member for 30 days", "automatic")
    assert facts(preview)["conditions"]["wipe"] == (action != "enrol")


def test_only_a_step_whose_reason_does_not_show_it_is_called_automatic():
    preview = preview_of(
        ("g1", "wipe", "resized", "edit"),
        ("g2", "wipe", "resized", "automatic"),
        ("g3", "wipe", "scheduled", "automatic"),
        ("g4", "wipe", "expired", "automatic"),
    )
    assert reasons(preview) == {"g1": "resized", "g2": "resized (automatic)", "g3": "scheduled", "g4": "expired"}


@pytest.mark.parametrize("reason", [HOSTILE.replace("\ud800", ""), "a" * 100_000], ids=["markup", "long"])
def test_a_reason_cannot_break_the_table_or_overfill_the_comment(reason):
    shown = reasons(preview_of(("g1", "wipe", reason, "edit")))["g1"]
    assert shown[0] == shown[-1] == "`"
    assert shown.count("`") == 2
    assert len(shown) < 4000
