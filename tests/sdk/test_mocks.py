"""The SDK's classes, with real plans and no engine."""

import json
import logging
import subprocess
import sys
from datetime import timedelta

import pulumi
import pytest

import pulumi_spur as spur
from pulumi_spur._dynamic import plain
from pulumi_spur_provider.plan.specs import inputs
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.syntax.diagnostics import Report

# A refused resource fails all its Outputs. asyncio would print a traceback for each that no test awaited, at exit.
logging.getLogger("asyncio").addFilter(lambda record: "never retrieved" not in record.getMessage())

LLM = {"llm": {"node_type": "p", "gpus": 8}}


def resolved(program, fleet=None, preview=False):
    """What the program returns, with every Output's value."""
    found = []

    @pulumi.runtime.test
    def run():
        pulumi.runtime.set_mocks(spur.testing.Mocks(fleet), preview=preview)
        return pulumi.Output.from_input(program()).apply(found.append)

    run()
    return found[0]


def pool(**given):
    cluster = spur.ScopedK0sCluster("c", partition="services")
    return spur.NodePool(
        "p", cluster=cluster, **{"partition": "gpu", "size": 3, "taints": "gpu=yes:NoSchedule"} | given
    )


def stateful_set(spec):
    pinning = spur.ZonePinning("z", zones="a", shards=1, node_selector={"disk": "ssd"})
    made = spur.PinnedStatefulSets("store", pinning=pinning, template={"spec": {"containers": []} | spec})
    return made.stateful_sets["0-0"].spec.template.spec


@pytest.mark.parametrize("preview", [True, False])
def test_outputs(preview):
    def program():
        made = pool(size=pulumi.Output.from_input("2"), exclude=pulumi.Output.from_input({"gpu01"}))
        return [made.members, made.hostlist, made.nodes_by_zone]

    members, hostlist, by_zone = resolved(program, preview=preview)
    assert members["gpu02"] == {"role": "worker", "zone": "b", "state": "member"}
    assert (hostlist, by_zone) == ("gpu[02-03]", {"b": ["gpu02"], "c": ["gpu03"]})


def test_scheduling_is_a_plain_dict_in_either_spelling_and_leaves_users_keys_alone():
    def program():
        made = pool()
        both = [
            made.scheduling(spread_zones=True, match_labels={"myApp": 1}, camel_case=camel) for camel in (False, True)
        ]
        assert all(type(fields) is dict for fields in both)
        return both

    snake, camel = resolved(program)
    assert snake["node_selector"] == camel["nodeSelector"] == {"pulumi-spur/pool": "p"}
    assert snake["tolerations"] == [{"key": "gpu", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}]
    assert snake["topology_spread_constraints"][0]["label_selector"] == {"match_labels": {"myApp": "1"}}
    assert camel["topologySpreadConstraints"][0]["labelSelector"] == {"matchLabels": {"myApp": "1"}}


def test_a_pin_keeps_the_callers_selector_as_it_is_and_adds_nothing_when_off():
    selector = {"disk": "ssd"}
    on, off = resolved(
        lambda: [
            spur.ZonePinning("on", zones=[1, 2], shards=2, node_selector=selector).scheduling(1, 0),
            spur.ZonePinning("off", zones=None, shards=2).scheduling(1, 0),
        ]
    )
    assert on == {"node_selector": {"disk": "ssd", "topology.kubernetes.io/zone": "2"}}
    assert (off, selector) == ({}, {"disk": "ssd"})


def test_an_override_reaches_its_pod():
    def program():
        pinning = spur.ZonePinning("z", zones="a", shards=1, replicas_per_shard=1, overrides={"0-1": "c"})
        made = spur.PinnedStatefulSets("store", pinning=pinning, template={"spec": {"containers": []}})
        return [made.stateful_sets["0-1"].spec.template.spec.node_selector, pinning.zone_loss]

    assert resolved(program) == [{"topology.kubernetes.io/zone": "c"}, {"a": [], "c": []}]


def test_an_empty_field_is_still_rendered():
    """In Helm values, its absence would bring in the chart's default."""
    assert resolved(lambda: pool(taints=[]).scheduling(camel_case=True))["tolerations"] == []


def test_names_can_come_from_a_generator():
    assert resolved(lambda: pool(size=None, exclude=(f"gpu0{n}" for n in range(2, 10))).hostlist) == "gpu01"


def test_an_output_that_turns_out_to_be_none_is_not_set():
    def program():
        nothing = pulumi.Output.from_input(None)
        placement = spur.Placement("s", pools={"p": pool(taints=[])}.values(), services={"a": {"node_type": nothing}})
        return [spur.ZonePinning("z", zones=nothing, shards=1).scheduling(0, 0), placement.scheduling("a")]

    unpinned, untyped = resolved(program)
    assert unpinned == {"node_selector": None}
    assert "required_during_scheduling_ignored_during_execution" in untyped["affinity"]["node_affinity"]


def test_a_later_placement_works_around_an_earlier_one():
    def program():
        made = pool()
        return [spur.Placement(name, pools=[made], services=LLM).assignments for name in "xy"]

    assert resolved(program) == [{"llm-0": "gpu01"}, {"llm-0": "gpu02"}]


def test_a_whole_program_is_planned_as_the_engine_does():
    def program():
        references = [spur.ScopedK0sCluster.get(name) for name in ("one", "two")]
        return [
            spur.NodePool(f"p{n}", cluster=each, partition="gpu", size=2).hostlist for n, each in enumerate(references)
        ]

    assert resolved(program) == ["gpu[01-02]", "gpu[03-04]"]
    with pytest.raises(spur.SpurError, match="more than one ScopedK0sCluster"):
        resolved(lambda: [spur.ScopedK0sCluster(name, partition="services").hostlist for name in "ab"])


def test_mocks_that_are_set_once_serve_many_programs_and_leave_the_process_alone():
    script = """
import gc, sys, threading, pulumi, pulumi_spur as spur
def process():
    return gc.get_threshold(), getattr(sys, "tracebacklimit", None), [t for t in threading.enumerate() if t.daemon]
before = process()
pulumi.runtime.set_mocks(spur.testing.Mocks())
@pulumi.runtime.test
def program():
    cluster = spur.ScopedK0sCluster("c", partition="services")
    return spur.NodePool("p", cluster=cluster, partition="gpu", size=1).hostlist.apply(print)
program(), program()
print(process() == before)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["gpu01", "gpu01", "True"]


def test_a_stateful_set_keeps_fields_whose_names_have_acronyms():
    spec = resolved(lambda: stateful_set({"host_ipc": True, "set_hostname_as_fqdn": True}))
    assert (spec["host_ipc"], spec["set_hostname_as_fqdn"]) == (True, True)


def test_a_reason_cannot_be_a_secret():
    def program(reason):
        cluster = spur.ScopedK0sCluster("c", nodes="svc[1-2]")
        return spur.NodePool("p", cluster=cluster, nodes="gpu01", reason=reason).hostlist

    assert resolved(lambda: program(pulumi.Output.from_input("open"))) == "gpu01"
    with pytest.raises(pulumi.RunError, match="reason is shown in reviews and to other stacks"):
        resolved(lambda: program(pulumi.Output.secret("hush")))


def test_no_spread_over_zones_where_there_are_none():
    def program():
        cluster = spur.ScopedK0sCluster("c", nodes="n[1-2]")
        return spur.NodePool("p", cluster=cluster, nodes="n3").scheduling(spread_zones=True, match_labels="a=b")

    with pytest.raises(pulumi.RunError, match="none of its nodes has a zone"):
        resolved(program, {"nodes": {"n[1-3]": {}}})


def test_a_planned_node_is_only_a_preference():
    def program():
        placement = spur.Placement("s", pools=[pool()], services={"llm": {"node_type": "p", "cpu": 1.5, "gpus": 2}})
        return [placement.scheduling("llm"), placement.scheduling("llm", 0), placement.resources("llm")]

    anywhere, preferring, resources = resolved(program)
    assert anywhere["node_selector"] == {"pulumi-spur/node-type": "p"}
    assert list(preferring.pop("affinity")["node_affinity"]) == ["preferred_during_scheduling_ignored_during_execution"]
    assert preferring == anywhere
    assert resources == {"requests": {"cpu": "1500m", "amd.com/gpu": "2"}, "limits": {"amd.com/gpu": "2"}}


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: pool(size=10).members, "wants 10 nodes, 9 qualify"),
        (lambda: pool(exclude=[object()]).members, "exclude: .*Python object.* is not text"),
        (
            lambda: [
                spur.Placement(name, pools=[made], services=LLM).assignments for made in [pool(size=1)] for name in "xy"
            ],
            'placement "y": .*llm',
        ),
        (
            lambda: (
                spur.Placement(
                    "s",
                    pools=[pool()],
                    services={"a": {"node_type": "p", "node_selector": {"pulumi-spur/node-type": "q"}}},
                ).assignments
            ),
            "node_selector and node_type ask for different types",
        ),
        (lambda: stateful_set({"node_selector": {"disk": "hdd"}}), "node_selector has disk, which pinning sets"),
        (lambda: spur.NodePool("p", cluster="platform"), "cluster must be a ScopedK0sCluster"),
        (lambda: pool().scheduling(spread_zones=True), "needs match_labels"),
        (lambda: spur.ZonePinning("z", zones={"a", "b"}, shards=1), "zones is a set"),
        (lambda: spur.ZonePinning("z", zones="a", shards=1, overrides={(0, 0): "b"}).pods, "does not name a pod"),
        (lambda: spur.ZonePinning("z", zones="a", shards=1).scheduling(1, 0), "has no pod 1-0"),
        (
            lambda: spur.Placement("s", pools=[pool(taints=[])], services={"api": {}}).resources("apy"),
            'Did you mean "api"',
        ),
        (lambda: spur.ScopedK0sCluster("c", nodes="svc1", adopt=pulumi.Output.from_input(True)), "not an Output"),
    ],
)
def test_mistakes(program, message):
    with pytest.raises(Exception, match=message):
        resolved(program)


def test_get_fleet_under_mocks():
    fleet = {"nodes": {"n[9-10]": {"gpus": 2, "labels": {"zone": "a"}}}, "jobs": [{"node": "n10"}]}
    nodes = resolved(lambda: [vars(node) for node in spur.get_fleet().values()], fleet)
    assert [(n["name"], n["zone"], n["gpus"], n["gpu_type"], n["busy"]) for n in nodes] == [
        ("n9", "a", 2, "mi300x", False),
        ("n10", "a", 2, "mi300x", True),
    ]


def test_the_sandbox_fixture_and_get_fleet_outside_a_program(spur_sandbox):
    script = "import pulumi_spur; print(pulumi_spur.hostlist.fold(pulumi_spur.get_fleet()))"
    printed = subprocess.check_output([sys.executable, "-c", script], env=spur_sandbox.environment, text=True)
    assert printed == "cpu[01-09],gpu[01-09],svc[1-4]\n"


def test_a_program_loads_nothing_that_it_does_not_need():
    script = "import sys, pulumi, pulumi_spur; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"pulumi_spur_sandbox", "pulumi_kubernetes", "pydantic", "httpx2", "click"}


def test_the_provider_loads_what_applies_or_places_only_when_it_is_used():
    script = "import sys, pulumi_spur_provider.entry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in loaded if ".converge." in name or ".plan.workloads." in name or name == "httpx2"] == []


def test_mocks_know_a_fleets_reservations_and_time_limits():
    fleet = {
        "partitions": {"services": {"nodes": "s[1-2]"}, "gpu": {"nodes": "g[1-5]"}},
        "nodes": {"s[1-2],g[1-5]": {}},
        "jobs": [{"node": "g3"}, {"node": "g4", "time_limit": "9h"}, {"node": "g5", "time_limit": "2h"}],
        "reservations": [
            {"nodes": "g1", "name": "now", "duration": "1h"},
            {"nodes": "g2", "name": "later", "start": "2d", "duration": "1h"},
        ],
    }
    assert resolved(lambda: pool(size=1, busy_nodes="wait").hostlist, fleet) == "g5"


@pytest.mark.parametrize("is_referenced", [False, True])
@pytest.mark.parametrize(("size", "hostlist"), [(0, ""), (2, "gpu[01-02]")])
def test_a_pool_with_autoscale_and_repair_starts_at_its_least_size(is_referenced, size, hostlist):
    def program():
        cluster = spur.ScopedK0sCluster.get("c") if is_referenced else spur.ScopedK0sCluster("c", partition="services")
        upkeep = {"autoscale": {"max": 6, "spare": 1}, "repair": {"after": "10m"}}
        return spur.NodePool("p", cluster=cluster, partition="gpu", size=size, **upkeep).hostlist

    mocks, found = spur.testing.Mocks(), []

    @pulumi.runtime.test
    def run():
        pulumi.runtime.set_mocks(mocks)
        return program().apply(found.append)

    run()
    assert (found, mocks.warnings) == ([hostlist], [])


def test_a_timedelta_is_a_duration_wherever_it_is_given():
    given = {
        "timeout": timedelta(minutes=20),
        "size": 1,
        "removal": {"grace": timedelta(days=1, hours=2), "notice": timedelta(hours=1.5)},
        "schedule": [{"start": "0 8 * * *", "duration": timedelta(hours=10), "size": 2}],
    }
    spec = inputs.parse(PoolSpec, json.loads(json.dumps(plain(given))) | {"name": "p", "partition": "gpu"}, Report())
    assert (spec.timeout, spec.removal.grace, spec.removal.notice) == (1200, 93600, 5400)
    assert spec.schedule[0].duration == 36000
    assert resolved(lambda: pool(timeout=pulumi.Output.from_input(timedelta(hours=1))).hostlist) == "gpu[01-03]"


@pytest.mark.parametrize("length", [timedelta(), timedelta(seconds=-5), timedelta(seconds=1.5), timedelta(days=400)])
def test_a_timedelta_that_is_no_valid_duration_is_refused(length):
    inputs.parse(PoolSpec, {"name": "p", "partition": "gpu", "timeout": plain(length)}, report := Report())
    assert [(each.code, each.input) for each in report.errors] == [("invalid-input", "timeout")]
