"""The most that a review says `autoscale` and `repair` can take, beside what they take in real rounds."""

import json
import random

import pytest

from cli.test_review import document, facts, review, step
from plan.test_autoscale import autoscaled
from pulumi_spur._review.reach import most_replaced
from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.model.fleet_summary import summarize_fleet
from pulumi_spur_provider.plan.model.program import Declaration, Program
from pulumi_spur_provider.plan.status import headroom
from pulumi_spur_provider.plan.syntax import times
from support.histories import MIDNIGHT
from support.plans import machines
from support.rounds import CLUSTER, Site

WINDOW = [{"start": "0 1 * * *", "duration": "2h", "size": 9}]
MIXED = machines("a[1-4]", "gpu", 64, gpus=4) | machines("b[1-4]", "gpu", 128, gpus=8)


def previewed(site, *, is_unattended=False, shows_the_pool=True, **edit):
    """Return the JSON of a preview of this edit of pool p, with the real plans and what they say."""
    site.pools["p"] = site.pools.get("p", {"partition": "gpu"}) | edit
    run = site.plan(is_unattended=is_unattended)
    assert not run.errors
    pools = [Declaration("pool", name, given | {"name": name}, name=name) for name, given in site.pools.items()]
    declared = (Declaration("cluster", CLUSTER, site.cluster), *(pools if shows_the_pool else ()))
    observed = site.observe(program=Program(declared))
    room = headroom.of_program(run.claims[CLUSTER], observed)
    summary = summarize_fleet(observed.fleet, observed.record, None).model_copy(update={"headroom": room})
    steps = []
    for name in site.pools:
        claim, old = run.claims[name], site.claims.get(name)
        new = {keys.PLAN: claim.dump(), keys.REVIEW: summary.dump()}
        if old is None or claim.revision != old.revision:
            steps.append(step("PoolClaim", name, "update" if old else "create", old and {keys.PLAN: old.dump()}, new))
            steps += [step("Removal", name, "replace")] if claim.effects.due else []
    said = {"warning": run.report.warnings, "info": run.report.notes}
    lines = {
        kind: [each.line('pool "p"') for each in found if each.code != "needs-device-plugin"]
        for kind, found in said.items()
    }
    return document(steps, **lines)


def reaches(preview):
    return {each["input"]: (each["nodes"], each["gpus"], each["limited_by"]) for each in facts(preview)["reach"]}


def held(site):
    names = site.record.holders["p"].nodes
    return len(names), sum(site.nodes[name].machine.gpu_count for name in names)


@pytest.mark.parametrize(
    ("given", "most", "expected"),
    [
        ({}, 6, (6, 48, None)),
        ({}, 16, (12, 96, "fleet")),
        ({"q": {"size": 3}}, 16, (9, 72, "fleet")),
        ({"nodes": MIXED}, 6, (6, 40, None)),
        ({"limits": {"batch_floor": {"gpu": 8}}}, 6, (4, 32, "batch-floor")),
        ({"limits": {"batch_floor": {"gpu": "50%"}}, "q": {"size": 3}}, 6, (3, 24, "batch-floor")),
        ({"limits": {"stacks": {"*": {"nodes": 7}}}, "q": {"size": 3}}, 6, (4, 32, "stack-limit")),
        ({"limits": {"stacks": {"*": {"gpus": 44}}}}, 6, (5, 40, "stack-limit")),
    ],
)
def test_autoscale_can_take_what_the_review_says_and_no_more(given, most, expected):
    site = Site(**given, p={"size": 2})
    assert reaches(previewed(site, autoscale={"max": most})) == {"autoscale": expected}
    site.up()
    site.scale(40, gpus=4)
    site.round()
    nodes, gpus = held(site)
    assert nodes == expected[0]
    assert gpus <= expected[1] if "nodes" in given else gpus == expected[1]


def test_what_the_same_update_gives_to_another_pool_is_not_counted():
    site = Site(limits={"stacks": {"*": {"nodes": 7}}})
    site.pools["q"] = {"partition": "gpu", "size": 3}
    assert reaches(previewed(site, **autoscaled(size=1))) == {"autoscale": (4, 32, "stack-limit")}


def crash_and_replace(site, number):
    site.crash(",".join(sorted(site.claims["p"].members.keys() - site.down)[:number]))
    site.round()
    site.round("30m")


@pytest.mark.parametrize("max_unhealthy", [1, 3, "1%", "20%", "25%", "33.4%", "50%", "75%"])
@pytest.mark.parametrize("size", [1, 4, 5])
def test_repair_holds_exactly_so_many_dead_nodes_beyond_its_size(size, max_unhealthy):
    most = most_replaced(size, max_unhealthy)
    site = Site(
        machines("gpu[01-24]", "gpu", 128, gpus=8), p={"size": size, "repair": {"max_unhealthy": max_unhealthy}}
    )
    for _ in range(most + 2):
        crash_and_replace(site, 1)
    assert held(site)[0] == size + most


@pytest.mark.parametrize("seed", range(5))
def test_faults_that_come_together_make_it_hold_no_more(seed):
    site = Site(machines("gpu[01-24]", "gpu", 128, gpus=8), p={"size": 8, "repair": {"max_unhealthy": "40%"}})
    chance = random.Random(seed)
    for _ in range(6):
        crash_and_replace(site, chance.randint(1, 3))
        assert 8 < held(site)[0] <= 8 + most_replaced(8, "40%")


@pytest.mark.parametrize(
    ("limits", "repair", "expected"),
    [
        (None, True, (2, 16, None)),
        (None, {"max_unhealthy": "100%"}, (7, 56, "fleet")),
        ({"batch_floor": {"gpu": 6}}, True, (1, 8, "batch-floor")),
        ({"stacks": {"*": {"nodes": 5}}}, True, (0, 0, "stack-limit")),
    ],
)
def test_repair_can_hold_what_the_review_says_and_no_more(limits, repair, expected):
    site = Site(limits=limits, p={"size": 5})
    assert reaches(previewed(site, repair=repair)) == {"repair": expected}
    site.up()
    for _ in range(9):
        crash_and_replace(site, 1)
    assert held(site) == (5 + expected[0], 40 + expected[1])


BOTH = autoscaled(size=2, most=4, repair=True)
EDITS = {
    "a higher max": ({"autoscale": {"max": 5}}, {"autoscale", "repair"}),
    "a lower max": ({"autoscale": {"max": 3}}, set()),
    "another hold": ({"autoscale": {"max": 4, "hold": "1h"}}, set()),
    "another selection": ({"nodes": "svc2"}, {"autoscale", "repair"}),
    "one more excluded": ({"exclude": "gpu12"}, set()),
    "a higher max_unhealthy": ({"repair": {"max_unhealthy": 2}}, {"repair"}),
    "another after": ({"repair": {"after": "1h"}}, set()),
    "replace_drained": ({"repair": {"replace_drained": True}}, {"repair"}),
    "both switched off": ({"autoscale": False, "repair": False}, set()),
    "the loan is ended": ({"autoscale": {"max": 9}, "until": times.in_iso(MIDNIGHT - 1)}, set()),
}


@pytest.mark.parametrize(("edit", "inputs"), EDITS.values(), ids=EDITS)
def test_only_an_edit_that_allows_more_is_noted(edit, inputs):
    preview = previewed(Site(p=BOTH), **edit)
    assert facts(preview)["resources"]
    assert reaches(preview).keys() == inputs


def test_a_write_off_allows_no_more_and_taking_it_back_does():
    site = Site(p=BOTH)
    site.crash("gpu01")
    assert reaches(previewed(site, write_off="gpu01")) == {}
    site.up()
    assert reaches(previewed(site, write_off=[])).keys() == {"autoscale", "repair"}


def test_a_loan_that_is_extended_after_its_end_is_noted_anew():
    site = Site(p=autoscaled(until=times.in_iso(MIDNIGHT - 1)))
    assert reaches(previewed(site, until=None)) == {"autoscale": (6, 48, None)}


def test_the_largest_window_sets_the_bound_of_repair():
    assert reaches(previewed(Site(p={"size": 0, "schedule": WINDOW}), repair=True)) == {"repair": (3, 24, None)}


def test_without_the_fleet_it_says_what_the_inputs_allow():
    preview = previewed(Site(p={"size": 2}), shows_the_pool=False, autoscale={"max": 16}, repair=True)
    assert reaches(preview) == {"autoscale": (16, None, None), "repair": (4, None, None)}


def test_like_a_new_schedule_it_fails_no_review():
    for edit in ({"schedule": WINDOW}, {"autoscale": {"max": 16}, "repair": True}):
        found = json.loads(review(previewed(Site(p={"size": 2}), **edit), "--format", "json").stdout)
        assert not any(found["conditions"].values())
    assert [(each["severity"], each["code"]) for each in found["diagnostics"]] == [
        ("note", "autoscale-reach"),
        ("note", "repair-reach"),
    ]
