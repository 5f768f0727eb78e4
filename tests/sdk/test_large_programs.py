"""What a call costs, counted in the values that Pulumi searches for unknowns: it does so to every Output's."""

import pulumi
import pytest
from pulumi.runtime import known_types

import pulumi_spur as spur

FLEET = {"nodes": {"svc[1-2]": {}, "n[001-100]": {"cpus": 64, "labels": {"zone": "a", "class": "cpu"}}}}
TEMPLATE = {"spec": {"containers": [{"name": "main"}]}}


def run(program):
    found = []

    @pulumi.runtime.test
    def body():
        pulumi.runtime.set_mocks(spur.testing.Mocks(FLEET), preview=False)
        return pulumi.Output.from_input(program()).apply(found.append)

    body()
    return found[0]


@pytest.fixture
def work(monkeypatch):
    searched = []
    is_unknown = known_types.is_unknown
    monkeypatch.setattr(known_types, "is_unknown", lambda value: searched.append(None) or is_unknown(value))

    def work(program):
        searched.clear()
        run(program)
        return len(searched)

    return work


def pool(size):
    cluster = spur.ScopedK0sCluster("c", nodes="svc[1-2]")
    return spur.NodePool("p", cluster=cluster, selector="class=cpu", size=size)


def of_a_pool(size):
    return pool(size).scheduling


def with_a_spread(size):
    made = pool(size)
    return lambda: made.scheduling(spread_zones=True, match_labels={"app": "web"})


def of_a_pinning(size):
    made = spur.ZonePinning("z", pool=pool(size), zones="a", shards=size)
    return lambda: made.scheduling(0, 0)


def of_a_placement(size):
    made = spur.Placement("s", pools=[pool(size)], services={"api": {"replicas": size}})
    return lambda: [made.scheduling("api", 0), made.resources("api")]


def of_a_store(size):
    made, names = spur.ZonePinning("z", pool=pool(size), zones="a", shards=1), iter("abc")
    return lambda: spur.PinnedStatefulSets(next(names), pinning=made, template=TEMPLATE).stateful_sets["0-0"].id


@pytest.mark.parametrize("declare", [of_a_pool, with_a_spread, of_a_pinning, of_a_placement, of_a_store])
def test_a_call_costs_the_same_whatever_the_size_of_the_plan(declare, work):
    def cost(size, calls):
        return work(lambda: [call() for call in [declare(size)] * calls])

    small, large = (cost(size, 2) - cost(size, 1) for size in (2, 40))
    assert 0 < large <= small


def test_only_the_branches_of_an_input_that_lead_to_an_output_are_walked(work):
    def program(labels):
        selector = {f"key{number}": "value" for number in range(labels)}
        storage = {"namespace": pulumi.Output.from_input("default")}
        return spur._dynamic.given(input={"selector": selector, "storage": storage})["input"]

    assert work(lambda: program(100)) == work(lambda: program(1))
    assert run(lambda: program(1)) == '{"selector": {"key0": "value"}, "storage": {"namespace": "default"}}'


def test_secrets_and_dependencies_reach_each_field():
    async def facts(output):
        return await output.is_secret(), sorted(each.pulumi_resource_name for each in await output.resources())

    def program():
        made = pool(2)
        hidden = made.scheduling(spread_zones=True, match_labels={"app": pulumi.Output.secret("web")})
        pinned = spur.ZonePinning("z", pool=made, zones="a", shards=1).scheduling(0, 0)
        return [facts(hidden["topology_spread_constraints"]), facts(pinned["node_selector"])]

    assert run(program) == [(True, ["p-claim", "p-membership"]), (False, ["p-claim", "p-membership", "z-plan"])]


def test_an_edit_of_what_one_pod_got_reaches_no_other():
    def program():
        pinning = spur.ZonePinning("z", zones="a", shards=2, affinity={"node_affinity": {}})
        edited = pinning.scheduling(0, 0, camel_case=True)["affinity"].apply(dict.clear)
        return edited.apply(lambda _: pinning.scheduling(1, 0, camel_case=True)["affinity"])

    assert run(program) == {"nodeAffinity": {}}


def test_an_edit_of_what_one_replica_got_reaches_no_other():
    def program():
        cluster = spur.ScopedK0sCluster("c", nodes="svc[1-2]")
        pool = spur.NodePool("p", cluster=cluster, nodes="n[001-002]")
        placement = spur.Placement("s", pools=[pool], services={"api": {"node_type": "p", "replicas": 2}})
        edited = placement.scheduling("api", 0)["node_selector"].apply(lambda selector: selector.update(disk="ssd"))
        return edited.apply(lambda _: placement.scheduling("api", 1)["node_selector"])

    assert "disk" not in run(program)
