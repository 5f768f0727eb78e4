"""What a policy pack is given, by the real providers with no engine, and what the example's rule makes of it."""

import json
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pulumi
import pytest

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.status import gpus
from pulumi_spur_provider.plan.syntax.type_tokens import TYPE_PREFIX
from pulumi_spur_provider.resources.claims import PoolClaimProvider
from pulumi_spur_provider.run.session import Session
from support import plans
from support.stack import Lines, Stack

ROOT = Path(__file__).parents[2]
violation = runpy.run_path(str(ROOT / "examples/policy/gpu_loans.py"))["violation"]
POOL = TYPE_PREFIX + "PoolClaim"
FLEET = {
    "partitions": {"gpu": {"nodes": "gpu[1-9]"}, "batch": {"nodes": "svc[1-2],cpu[1-4]"}},
    "nodes": {"svc[1-2],cpu[1-4]": {}, "gpu[1-8]": {"gpus": 8}, "gpu9": {"gpus": 4, "gpu_type": "mi250"}},
}
WINDOW = {"start": "0 8 * * *", "duration": "10h", "size": 1}
UNTIL = "2099-01-01T00:00Z"
POOLS = {  # the inputs, and whether the rule refuses them
    "by-hostlist": ({"nodes": "gpu1"}, True),
    "mixed": ({"nodes": "cpu1,gpu[2-3],gpu9"}, True),
    "until": ({"nodes": "gpu4", "until": UNTIL}, False),
    "autoscale": ({"partition": "gpu", "size": 0, "autoscale": {"max": 2}}, False),
    "autoscale-off": ({"nodes": "gpu5", "autoscale": False}, True),
    "closed-window": ({"partition": "gpu", "size": 0, "schedule": [WINDOW]}, True),
    "either-kind": ({"nodes": "cpu2,gpu6", "size": 0, "schedule": [WINDOW]}, True),
    "gpus-excluded": ({"nodes": "cpu3,gpu7", "exclude": "gpu7"}, False),
    "emptied": ({"partition": "gpu", "size": 0}, False),
    "cpu": ({"nodes": "cpu4"}, False),
}


def as_a_pack_sees(inputs):
    return {key: value for key, value in inputs.items() if not key.startswith("__")}


def test_a_pack_gets_the_documented_properties_and_the_example_decides_by_them(stepped):
    site = stepped(FLEET)
    site.set_time("2027-03-01T06:00Z")
    run = Stack(site, {"nodes": "svc[1-2]"}, {name: given for name, (given, _) in POOLS.items()}).preview()
    seen = {name: as_a_pack_sees(run.seen["pool", name]) for name in POOLS}
    assert {name: bool(violation(POOL, seen[name])) for name in POOLS} == {name: POOLS[name][1] for name in POOLS}

    cluster = as_a_pack_sees(run.seen["cluster", "main"])
    assert (cluster["nodes"], list(cluster["members"]), cluster["_gpus"]) == ("svc[1-2]", ["svc1", "svc2"], {})
    assert violation(TYPE_PREFIX + "ClusterClaim", seen["mixed"]) is None
    (documented,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/reference/policy.md").read_text(), re.DOTALL)
    assert seen["mixed"] == json.loads(documented)
    assert seen["closed-window"] == POOLS["closed-window"][0] | {
        "name": "closed-window",
        "members": {},
        "_gpus": {"mi250": 0, "mi300x": 0},
    }


def test_the_gpus_are_unknown_while_an_input_is():
    news = {
        keys.GIVEN: {"name": '"p"', "nodes": pulumi.UNKNOWN},
        keys.CONTEXT: json.dumps({"resource": "p", "stack": "dev", "preview": True}),
        keys.PROGRAM: json.dumps({"declarations": [], "complete": True}),
    }
    inputs = PoolClaimProvider(Session({}.get, {}, Lines())).check({}, news).inputs
    assert as_a_pack_sees(inputs) == {"name": "p"} | dict.fromkeys(["nodes", "members", "_gpus"], pulumi.UNKNOWN)


@pytest.mark.parametrize(
    ("props", "is_refused"),
    [
        pytest.param({}, False, id="its plan was refused"),
        pytest.param({"name": "p", "nodes": "cpu1"}, True, id="release 0.2 planned it"),
        pytest.param({"name": "p", "_gpus": {}, "requires": {"gpu_type": "mi300x"}}, True, id="no node in Spur"),
        pytest.param({"name": "p", "_gpus": {}, "requires": {"min_gpus": 8.0}}, True, id="no node, by number"),
        pytest.param({"name": "p", "_gpus": {}, "requires": {"min_cpus": 8.0}}, False, id="requires no GPU"),
    ],
)
def test_the_example_with_no_gpus_to_go_by(props, is_refused):
    assert bool(violation(POOL, props)) == is_refused


def test_a_member_that_spur_has_forgotten_keeps_its_gpus():
    claim = plans.pool(nodes="gpu[01-02]").accepted
    assert gpus.of_members(claim, plans.fleet(missing="gpu[01-06]")) == ({"mi300x": 8}, {})


def test_a_type_that_the_pool_could_take_counts_beside_members_with_no_gpus():
    claim = plans.pool(partition="batch", size=2).accepted
    fleet = plans.fleet()
    assert gpus.of_members(claim, fleet) == ({}, {})
    new = replace(fleet.nodes["gpu01"], machine=replace(fleet.machines["gpu01"], partitions=("batch",)))
    assert gpus.of_members(claim, replace(fleet, nodes=fleet.nodes | {"new": new})) == ({"mi300x": 0}, {})
