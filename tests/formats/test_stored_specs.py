"""What was stored is read by its types, so no rule for input can call it damaged."""

import json
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, field_validator, model_validator

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.kubernetes import record
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.model.claims import ClusterClaim, PoolClaim, Receipt
from pulumi_spur_provider.plan.specs import amounts, inputs, loans, specs
from pulumi_spur_provider.plan.specs.inputs import Names, Spec
from pulumi_spur_provider.plan.specs.stored_specs import STORED
from pulumi_spur_provider.plan.syntax import labels, node_names, time_zones, times, values
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.workloads import pinning_spec
from pulumi_spur_provider.plan.workloads.pinning_spec import Pinning, PinningSpec
from pulumi_spur_provider.plan.workloads.placement_spec import Placement, PlacementSpec, Service
from pulumi_spur_provider.run import snapshot
from support.record import FakeRecordApi

SAMPLES = sorted(Path(__file__).parent.glob("[0-9]*"))
PLANS = {"Cluster": ClusterClaim, "Pool": PoolClaim, "ZonePinning": Pinning, "Placement": Placement}

SHARED = {
    "nodes": "n[1-2]",
    "partition": "gpu",
    "selector": {"a": "b", "c": ["d", "e"]},
    "exclude": "n3",
    "write_off": "n5",
    "follow_fleet": True,
    "timeout": "1h",
    "adopt": True,
    "requires": {
        "labels": "a=b",
        "features": "x,y",
        "gpu_type": "mi300x",
        "min_gpus": 1,
        "min_cpus": 2,
        "min_memory": "8Gi",
    },
    "removal": {
        "drain_timeout": "5m",
        "max_nodes": "12.5%",
        "max_parallel": 2,
        "allow_volume_loss": True,
        "ignore_jobs": True,
        "ignore_disruption_budgets": True,
        "notice": "30m",
        "grace": "2h",
    },
}
EVERY_INPUT = {
    specs.ClusterSpec: {
        **SHARED,
        "all_nodes": True,
        "control_plane_replicas": 3,
        "control_plane_nodes": "n2,n1,n4",
        "zone_label": "room",
        "node_names": "{name}.lan",
        "manage_kubernetes": False,
        "allow_rebuild": "n1",
        "reset_on_delete": False,
        "limits": {"batch_floor": {"gpu": "50%", "cpu": 2}, "stacks": {"a/b/c": {"nodes": 1, "gpus": 8}}},
    },
    specs.PoolSpec: {
        **SHARED,
        "name": "p",
        "size": 1,
        "autoscale": {"max": 4, "hold": "90m", "spare": 1},
        "repair": {"after": "45s", "max_unhealthy": 2, "replace_drained": True},
        "pack_by": "rack",
        "node_type": "t",
        "labels": "a=b",
        "copy_labels": "rack",
        "taints": "a=b:NoSchedule,c/d:NoExecute",
        "busy_nodes": "wait",
        "reason": "why",
        "allow_takeover": "a/b/c",
        "until": "2027-01-01T00:00Z",
        "timezone": "Europe/Berlin",
        "schedule": {"start": "0 8 * * mon-sun", "duration": "1h30m", "size": 2},
    },
    PinningSpec: {
        "zones": "b,a",
        "shards": 2,
        "replicas_per_shard": 1,
        "overrides": "0-1=c",
        "node_selector": "a=b",
        "affinity": {"node_affinity": {}},
        "topology_spread_constraints": {"topology_key": "rack", "max_skew": 1},
        "zone_spread": "preferred",
        "storage": {"namespace": "n", "claim_name": "d-{shard}", "storage_class": "s"},
    },
    PlacementSpec: {
        "reserve": {"cpu": "500m", "memory": "1G"},
        "services": {
            "api": {"node_type": "t", "node_selector": "a=b", "cpu": 1.5, "memory": "1Gi"}
            | {"gpus": 1, "replicas": 2, "anti_affinity_group": "g"}
        },
    },
}


def refuse(_value, *_):
    raise ValueError("a later release refuses this")


def tighten_every_rule(monkeypatch):
    """Make each function that checks input refuse everything. Pydantic holds on to them, so their code is replaced."""
    rules = [labels.checked_key, labels.checked_value, node_names.read, times.instant, times.cron_line]
    rules += [time_zones.zone]
    rules += [amounts.count_or_percentage, Service._one_type]
    not_rules = {"seconds_in", "show_seconds", "pod_name", "pvc_name"}
    for module in (values, loans, specs, pinning_spec):
        own = (each for each in vars(module).values() if getattr(each, "__module__", "") == module.__name__)
        rules += [each for each in own if hasattr(each, "__code__") and each.__name__ not in not_rules]
    for rule in rules:
        monkeypatch.setattr(rule, "__code__", refuse.__code__)
    assert inputs.parse(specs.Selection, {"partition": "gpu"}, Report()) is None


def everything_in(sample):
    """Each document of a sample, and all that is read from its owner record."""
    found = [snapshot.read(str(sample / "snapshot.json"))]
    for resource in json.loads((sample / "state.json").read_text())["deployment"]["resources"]:
        kind, outputs = resource["type"].partition("dynamic/spur:")[2], resource.get("outputs", {})
        plan = next((plan for prefix, plan in PLANS.items() if kind.startswith(prefix)), None)
        for key, document in ((keys.PLAN, plan), (keys.RECEIPT, Receipt)):
            if outputs.get(key):
                found.append(stored.load(document, outputs[key], key))
    api = FakeRecordApi(json.loads((sample / "objects.json").read_text())["ConfigMap"])
    owners, names = record.read_with_node_names(api)
    recorded = [owners.spec_of(token) for token in owners.details.holders]
    assert None not in recorded
    return [*found, *recorded, owners, names, owners.limits, *map(owners.policy_of_abandoned, owners.abandoned)]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_every_sample_opens_when_every_rule_refuses_everything(sample, monkeypatch):
    expected = everything_in(sample)
    tighten_every_rule(monkeypatch)
    assert everything_in(sample) == expected


def inputs_left_out(value):
    """The fields of a spec, and of the specs in it, that were not given."""
    if isinstance(value, Spec):
        return (type(value).model_fields.keys() - value.model_fields_set) | inputs_left_out(vars(value))
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
    return set().union(*map(inputs_left_out, inner))


@pytest.mark.parametrize("kind", EVERY_INPUT)
def test_every_input_is_read_back_as_it_was_written(kind, monkeypatch):
    spec = kind.model_validate(EVERY_INPUT[kind])
    assert not inputs_left_out(spec), "Add the new input to EVERY_INPUT. If it is stored in another form, see StoredAs."
    whole, short = (spec.model_dump(mode="json", exclude_defaults=short) for short in (False, True))
    tighten_every_rule(monkeypatch)
    assert kind.model_validate(whole, context=STORED) == spec
    assert inputs.read_recorded(kind, short) == spec


class Inner(Spec):
    text: Annotated[str, BeforeValidator(refuse)]


class Later(Spec):
    """A spec that somebody adds, with each way that pydantic has to refuse a value."""

    plain: Annotated[str, PlainValidator(refuse)] | None
    keyed: dict[Annotated[str, AfterValidator(refuse)], tuple[Inner, ...]]
    names: Annotated[Names, AfterValidator(refuse)]
    bounded: int = Field(ge=5)
    decorated: int
    added: list[str] = Field(default_factory=list)

    _field = field_validator("decorated")(staticmethod(refuse))
    _before = model_validator(mode="before")(staticmethod(refuse))

    @model_validator(mode="after")
    def _after(self):
        refuse()


class LaterDocument(stored.Document):
    spec: Later


def test_a_spec_that_is_added_later_needs_nothing_to_be_read_by_its_types():
    data = {"plain": "a", "keyed": {"b": [{"text": "c"}]}, "names": "n[1-2]", "bounded": 1, "decorated": 2}
    assert inputs.parse(Later, data, Report()) is None
    spec = stored.load(LaterDocument, json.dumps({"format": 1, "spec": data}), "it").spec
    assert (type(spec), type(spec.keyed["b"][0]), spec.names) == (Later, Inner, {"n1", "n2"})
    assert spec.model_dump(mode="json") == data | {"added": []}


@pytest.mark.parametrize("is_built_first", [False, True])
def test_so_does_one_that_a_document_has_twice(is_built_first):
    """Pydantic builds a model's schema once, and refers to that elsewhere."""

    class Twice(Spec):
        text: Annotated[str, PlainValidator(refuse)]

    class Outer(Spec):
        inner: Twice

    class Both(stored.Document):
        outer: Outer
        first: Twice
        second: Twice

    if is_built_first:
        Outer.model_rebuild()
    data = {"format": 1, "outer": {"inner": {"text": "a"}}, "first": {"text": "b"}, "second": {"text": "c"}}
    assert json.loads(stored.load(Both, json.dumps(data), "it").dump()) == data


def pool_with(**spec):
    return json.dumps({"format": 3, "resource": "p", "stack": "s", "spec": {"name": "p"} | spec})


def test_state_opens_although_its_time_zone_is_gone_from_this_machine():
    assert stored.load(PoolClaim, pool_with(timezone="Mars/Olympus"), "it").spec.timezone == "Mars/Olympus"


@pytest.mark.parametrize("zone", ["EST", "GMT", "Etc/GMT+2"])
def test_a_time_zone_that_is_now_refused_still_opens_and_keeps_its_time(zone):
    assert inputs.parse(specs.PoolSpec, {"name": "p", "timezone": zone}, Report()) is None
    assert stored.load(PoolClaim, pool_with(timezone=zone), "it").spec.timezone == zone
    recorded = inputs.read_recorded(specs.PoolSpec, {"name": "p", "timezone": zone})
    in_july = next(times.firings("0 8 1 7 *", recorded.timezone, times.moment("2027-01-01T00:00+00:00")))
    assert times.in_utc(in_july)[11:16] == {"EST": "13:00", "GMT": "08:00", "Etc/GMT+2": "10:00"}[zone]


@pytest.mark.parametrize("wrong", [{"size": "many"}, {"nodes": 4}, {"nodes": "n[1"}, {"taints": [1]}], ids=str)
def test_a_value_of_the_wrong_type_is_damage(wrong):
    with pytest.raises(SpurError, match=rf"is damaged: spec\.{min(wrong)}"):
        stored.load(PoolClaim, pool_with(**wrong), "it")
