"""The table "Pods and services"."""

import json

import pytest
from click.testing import CliRunner

from pulumi_spur._cli import main
from pulumi_spur_provider.engine import keys

PINNING = "urn:pulumi:dev::site::spur:index:ZonePinning$pulumi-python:dynamic/spur:ZonePinning::zones-plan"
PLACEMENT = "urn:pulumi:dev::site::spur:index:Placement$pulumi-python:dynamic/spur:Placement::services-plan"
STORE = "urn:pulumi:dev::site::spur:index:PinnedStatefulSets$kubernetes:apps/v1:StatefulSet::cache-0-0"
PINNED = {"shards": 1, "replicas_per_shard": 1, "pods": {"0-0": "a", "0-1": "b"}}


def step(urn, old, new, op="update"):
    return {"op": op, "urn": urn, "oldState": {"inputs": old}, "newState": {"inputs": new, "dependencies": [PINNING]}}


def copy(image, zone="a"):
    labels = {"pulumi-spur/store": "cache", "pulumi-spur/shard": "0", "pulumi-spur/node": "0"}
    pod = {"image": image, "nodeSelector": {"topology.kubernetes.io/zone": zone}}
    return {"metadata": {"labels": labels}, "spec": {"template": {"spec": pod}}}


def placed(node, **more):
    return {"assignments": {"llm-0": node}} | more


@pytest.mark.parametrize(
    ("steps", "rows"),
    [
        (
            [step(PINNING, PINNED, {"shards": 1, "pods": {}})],
            ["`zones` | `0-0` | `a` | any zone, restarted", "`zones` | `0-1` | `b` | removed"],
        ),
        (
            [step(PINNING, {"shards": 1, "pods": {}}, PINNED)],
            ["`zones` | `0-0` | any zone | `a`, restarted", "`zones` | `0-1` | new | `b`"],
        ),
        ([step(PINNING, PINNED, {}, "delete")], ["`zones` | `0-0, 0-1` | `a, b` | removed"]),
        ([step(STORE, copy("v1"), copy("v2"))], ["`cache` | `0-0` | `a` | `a`, restarted"]),
        ([step(STORE, copy("v1"), copy("v1"), "replace")], ["`cache` | `0-0` | `a` | `a`, restarted"]),
        ([step(STORE, copy("v1"), copy("v1"))], []),
        (
            [step(PINNING, PINNED, PINNED | {"pods": {"0-0": "c", "0-1": "b"}}), step(STORE, copy(1), copy(1, "c"))],
            ["`zones` | `0-0` | `a` | `c`"],
        ),
        (
            [step(PLACEMENT, placed("n1"), placed("n2", **{keys.FOLLOWED: []}))],
            ["`services` | `llm-0` | `n1` | `n2`, only planned: the scheduler chooses"],
        ),
        (
            [step(PLACEMENT, placed("n1"), placed("n2", **{keys.FOLLOWED: ["llm-0"]}))],
            ["`services` | `llm-0` | `n1` | `n2`"],
        ),
    ],
)
def test_rows(steps, rows):
    preview = json.dumps({"steps": steps, "changeSummary": {"update": 1}})
    comment = CliRunner().invoke(main, ["review"], input=preview, catch_exceptions=False).stdout
    assert [line.strip("| ") for line in comment.splitlines() if line.startswith("| `")] == rows
