"""What a large pinning or placement shows in a diff, and what a review reads of it."""

import json

import pulumi
import pytest
from click.testing import CliRunner

from pulumi_spur._cli import main
from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.syntax import hostlist
from pulumi_spur_provider.plan.workloads import folding
from pulumi_spur_provider.plan.workloads.packing import Item, greedy, pack
from pulumi_spur_provider.plan.workloads.placement_spec import Placement, PlacementSpec
from pulumi_spur_provider.resources.pinning import PinningProvider
from pulumi_spur_provider.resources.placement import PlacementProvider
from pulumi_spur_provider.run.session import Session
from support.stack import Lines


class Placing(PlacementProvider):
    """Puts 100 replicas of a service on each node in turn, so that no fleet is needed."""

    def plan(self, spec: PlacementSpec, *_):
        replicas = ((name, number) for name, service in spec.services.items() for number in range(service.replicas))
        assignments = {f"{name}-{number}": f"n{number // 100}" for name, number in replicas}
        return Placement(spec=spec, name="x", pools={}, assignments=assignments)


def checked(kind, olds, **given):
    news = {
        keys.GIVEN: {key: value if value is pulumi.UNKNOWN else json.dumps(value) for key, value in given.items()},
        keys.CONTEXT: json.dumps({"resource": "x", "stack": "dev", "preview": True}),
        keys.PROGRAM: json.dumps({"declarations": [], "complete": True}),
    }
    result = kind(Session({}.get, {}, Lines())).check(olds, news)
    assert not result.failures
    return result.inputs


def pinned(shards, olds=None, **more):
    return checked(PinningProvider, olds or {}, zones="a,b", shards=shards, replicas_per_shard=1, **more)


def placed(replicas, olds=None):
    return checked(Placing, olds or {}, services={"api": {"replicas": replicas}})


def as_an_earlier_release_showed(inputs):
    return inputs | {"assignments": json.loads(inputs[keys.OUTPUTS])["assignments"]}


def widest(value):
    return max([len(value), *map(widest, value.values())]) if isinstance(value, dict) else 0


def reviewed(kind, old, new):
    urn = f"urn:pulumi:dev::site::spur:index:{kind}$pulumi-python:dynamic/spur:{kind}::x-plan"
    step = {"op": "update", "urn": urn, "oldState": {"inputs": old}, "newState": {"inputs": new}}
    preview = json.dumps({"steps": [step], "changeSummary": {"update": 1}})
    comment = CliRunner().invoke(main, ["review"], input=preview, catch_exceptions=False).stdout
    return [line.strip("| ") for line in comment.splitlines() if line.startswith("| `")]


def test_a_small_plan_shows_each_pod():
    assert pinned(1)["pods"] == {"0-0": "a", "0-1": "b"}
    assert placed(1000)["assignments"]["api-999"] == "n9"


def test_a_large_plan_is_folded_and_its_outputs_are_not():
    pinning, placement = pinned(501), placed(1001)
    assert pinning["pods"] == {"a": "501 pods", "b": "501 pods"}
    assert (placement["assignments"]["n9"], placement["assignments"]["n10"]) == ("api-[900-999]", "api-1000")
    assert json.loads(pinning[keys.OUTPUTS])["pods"]["500-1"] == "b"
    assert json.loads(placement[keys.OUTPUTS])["assignments"]["api-1000"] == "n10"


def test_folded_replicas_lose_nothing():
    assignments = {f"{service}-{n}": f"n{n * n // 50 % 7}" for service in ("a", "a-1", "b") for n in range(60)}
    folded = folding.replicas_by_node(assignments)
    lines = [(line, node) for node, text in folded.items() for line in text.splitlines()]
    assert {replica: node for line, node in lines for replica in hostlist.expand(line)} == assignments


def test_large_inputs_are_nested_and_a_new_entry_moves_no_other():
    overrides = {f"{shard}-1": "c" for shard in range(1200)}
    shown = pinned(1300, overrides=overrides)
    assert widest(shown) <= folding.MOST_KEYS
    assert {pod: zone for group in shown["overrides"].values() for pod, zone in group.items()} == overrides
    more = folding.by_prefix(overrides | {"1200-1": "c"})
    assert more == shown["overrides"] | {"1*": shown["overrides"]["1*"] | {"1200-1": "c"}}
    assert widest(checked(Placing, {}, services={f"service{n}": {} for n in range(1200)})) <= folding.MOST_KEYS


@pytest.mark.parametrize(("before", "after", "key"), [(990, 1010, "api-0"), (1010, 990, "n0")])
def test_an_edit_keeps_the_form_and_the_next_update_changes_it_unseen(before, after, key):
    edited = placed(after, placed(before))
    assert key in edited["assignments"]
    settled = placed(after, edited)
    assert key not in settled["assignments"]
    assert not Placing().diff("id", edited, settled).changes


def entries(nested, path=()):
    inner = (entries(value, (*path, key)) if key.endswith("*") else {(*path, key)} for key, value in nested.items())
    return set().union(*inner)


@pytest.mark.parametrize(("number", "name"), [(1001, "web7"), (1001, "api"), (1000, "api"), (1889, "web1x")])
def test_one_service_more_or_fewer_moves_no_other(number, name):
    names = {f"web{n}" for n in range(number)}
    old = checked(Placing, {}, services={each: {} for each in names})
    new = checked(Placing, old, services={each: {} for each in names ^ {name}})
    assert [path[-1] for path in entries(old["services"]) ^ entries(new["services"])] == [name]


def test_a_few_new_prefixes_do_not_unfold_a_map():
    names = {f"api{n}" for n in range(500)} | {f"web{n}" for n in range(501)}
    edit = {"web0", "web1", "web2", "web3", "db", "cache", "queue"}
    old = checked(Placing, {}, services={each: {} for each in names})
    new = checked(Placing, old, services={each: {} for each in names ^ edit})
    assert {path[-1] for path in entries(old["services"]) ^ entries(new["services"])} == edit


def test_known_inputs_are_not_shown_as_deleted_while_a_required_one_is_unknown():
    shown = checked(PinningProvider, pinned(3), zones="a,b", shards=pulumi.UNKNOWN, replicas_per_shard=1)
    assert shown["zones"] is shown["replicas_per_shard"] is pulumi.UNKNOWN


def test_a_plan_that_grows_far_is_folded_at_once():
    assert "n0" in placed(2000, placed(6))["assignments"]


def test_an_upgraded_stack_shows_only_what_was_edited():
    old = as_an_earlier_release_showed(placed(1500))
    assert not Placing().diff("id", old, placed(1500, old)).changes
    assert placed(1501, old)["assignments"] == old["assignments"] | {"api-1500": "n15"}


def test_a_form_that_hangs_on_an_unknown_plan_is_unknown():
    services = {f"s{n}": {} for n in range(1001)}
    old = checked(Placing, {}, services=services)
    assert checked(Placing, old, services=services, reserve=pulumi.UNKNOWN)["services"] == old["services"]
    unfolded = old | {"services": services}
    assert checked(Placing, unfolded, services=services, reserve=pulumi.UNKNOWN)["services"] is pulumi.UNKNOWN


def test_a_review_names_each_pod_in_either_form():
    old = pinned(600)
    assert reviewed("ZonePinning", old, pinned(600, old, overrides={"7-1": "c"})) == ["`x` | `7-1` | `a` | `c`"]
    for old in (placed(1500), as_an_earlier_release_showed(placed(1500))):
        assert reviewed("Placement", old, placed(1501)) == ["`x` | `api-1500` | new | `n15`"]


def test_best_fit_passes_over_full_bins(monkeypatch):
    tried = []
    fits = greedy.fits
    monkeypatch.setattr(greedy, "fits", lambda demand, room: tried.append(None) or fits(demand, room))
    # Each bin runs out of CPU with most of its memory left, and so stays among those that seem to have room.
    items = [Item((1, 1, 0), frozenset(range(200)))] * 400
    assert None not in pack(items, [(2, 100, 0)] * 200).bins
    assert len(tried) < 15 * len(items)
