"""What `pulumi-spur fleet` shows and finds in pools with `autoscale` or `repair`, between real rounds."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from cli.test_fleet import fields
from plan.test_autoscale import autoscaled, grown_and_emptied
from plan.test_repair import FAULTS, label_a_gpu, repaired
from pulumi_spur._cli import fleet_json
from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.plan.status import holdings, problems
from pulumi_spur_provider.plan.syntax import times
from pulumi_spur_provider.plan.syntax.times import HOUR, MINUTE
from support.codes import by_code
from support.histories import MIDNIGHT
from support.rounds import Site

GRACE = 15 * MINUTE
WINDOW = [{"start": "0 1 * * *", "duration": "2h", "size": 2}]


def checked(site, after=0, **seen):
    """Let time pass with no round, and return the errors and the warnings of a check."""
    site.wait(after)
    report = problems.find(holdings.list_holdings(replace(site.observe(), **seen)), GRACE)
    return by_code(report.errors), by_code(report.warnings)


def document(site, **seen):
    found = holdings.list_holdings(replace(site.observe(), **seen))
    return json.loads(fleet_json.render(found, None, problems.find(found, GRACE)))


def shown(site, **seen):
    return document(site, **seen)["pools"][0]


def at(seconds):
    return times.in_iso(MIDNIGHT + seconds)


def forbidden(*_):
    raise KubernetesError("the kubeconfig may not list pods")


@pytest.mark.parametrize("fault", [*FAULTS.values(), lambda site: site.crash("gpu01")], ids=[*FAULTS, "down"])
def test_an_unhealthy_member_is_a_warning_until_after_and_the_grace_have_passed(fault):
    site = repaired()
    site.wait("16m")
    fault(site)
    warning = {}, {"node-unhealthy": "gpu01"}
    assert checked(site) == warning, "before a round has found it"
    site.round()
    assert checked(site, "44m") == warning
    assert checked(site, "1m") == ({"repair-overdue": "gpu01"}, {})


@pytest.mark.parametrize(
    "fault",
    [{"ready": False, "unready_since": MIDNIGHT}, {"registered": False, "kubelet": "never", "ready": False}],
    ids=["not Ready", "never registered"],
)
def test_a_repair_is_overdue_although_no_round_ever_ran(fault):
    site = repaired()
    site.change("gpu01", **fault)
    assert checked(site, "44m") == ({}, {"node-unhealthy": "gpu01"})
    assert checked(site, "1m") == ({"repair-overdue": "gpu01"}, {})


HOLDS = {
    "a local volume": (None, lambda site: site.add_volume("gpu01"), {"repair-needs-a-person": "gpu01"}),
    "an outage": (None, lambda site: site.crash("gpu02"), {"repair-held-back": "gpu[01-02]"}),
    "the stack's limit": ({"stacks": {"*": {"nodes": 5}}}, lambda site: None, {"repair-held-back": "gpu01"}),
    "the floor": ({"batch_floor": {"gpu": 7}}, lambda site: None, {"repair-held-back": "gpu01"}),
    "an empty batch": (None, lambda site: site.drain("gpu[06-12]"), {"repair-held-back": "gpu01"}),
}


def held_back(title):
    limits, change, _ = HOLDS[title]
    site = repaired(limits=limits)
    site.crash("gpu01")
    change(site)
    return site


@pytest.mark.parametrize("title", HOLDS)
def test_a_repair_that_is_held_back_needs_a_person_from_the_start(title):
    site, errors = held_back(title), HOLDS[title][2]
    assert checked(site) == (errors, {})
    site.round()
    assert not site.round("30m").added
    assert checked(site, "1h") == (errors, {})
    assert shown(site)["repair"]["unhealthy"][0] | {"fault": ""} == {
        "name": "gpu01",
        "fault": "",
        "since": at(0),
        "replaced_from": None,
        "held_back": True,
    }


def test_the_one_free_node_goes_to_the_member_that_is_due_first():
    site = repaired(max_unhealthy=2)
    site.drain("gpu[07-12]")
    site.crash("gpu05")
    site.round()
    site.wait("30m")
    site.crash("gpu01")
    assert checked(site) == ({}, {"node-unhealthy": "gpu[01,05]"})
    site.round()
    assert checked(site)[0] == {"repair-held-back": "gpu01", "stuck-leaving": "gpu05"}


def test_a_node_that_is_still_joining_is_not_unhealthy_and_makes_no_outage():
    site = Site(p=autoscaled(size=1, repair=True))
    site.join_seconds = 10**6
    site.scale(4)
    site.round()
    assert (checked(site, "14m")[0], shown(site)["repair"]["unhealthy"]) == ({}, [])
    assert "repair-held-back" not in checked(site)[1]
    site.crash("gpu01")
    assert checked(site)[0] == {}
    assert checked(site, "1m")[0] == {"repair-held-back": "gpu[01-04]"}


def test_a_member_that_a_person_has_cordoned_is_reported_as_without_repair():
    site = repaired()
    site.change("gpu01", cordoned=True)
    site.crash("gpu01")
    assert checked(site, "1h") == ({"node-not-ready": "gpu01"}, {})


def replaced_and_down(**given):
    site = Site(p={"size": 5, "repair": True} | given)
    site.crash("gpu01")
    site.round()
    site.round("30m")
    return site


@pytest.mark.parametrize("given", [{}, {"until": at(9 * HOUR)}])
def test_a_replaced_node_that_is_down_needs_a_person_and_puts_no_pool_over_its_terms(given):
    site = replaced_and_down(**given)
    assert checked(site, "1h") == ({"stuck-leaving": "gpu01"}, {})
    assert shown(site)["repair"]["replaced"] == ["gpu01"]
    site.boot("gpu01")
    site.round()
    assert checked(site) == ({}, {})


def test_drained_members_are_a_warning_while_they_can_be_replaced():
    site = repaired(replace_drained=True)
    site.drain("gpu[01-03]")
    assert checked(site, "1h") == ({}, {"node-drained": "gpu01"})
    site.drain("gpu[06-12]")
    assert checked(site) == ({"repair-held-back": "gpu[01-03]"}, {})


def test_spare_nodes_are_overdue_after_the_hold_and_the_grace():
    site = grown_and_emptied(3)
    assert shown(site)["autoscale"]["spare_nodes"] == [{"count": 3, "since": None, "due_back": None}]
    site.round()
    assert shown(site)["autoscale"]["spare_nodes"] == [{"count": 3, "since": at(0), "due_back": at(2 * HOUR)}]
    assert checked(site, "119m") == ({}, {})
    assert checked(site, "15m") == ({}, {"loan-due": "gpu[01-03]"})
    assert checked(site, "1m") == ({"loan-overdue": "gpu[01-03]"}, {})
    site.round()
    assert checked(site) == ({}, {})


def test_demand_is_overdue_once_its_pods_have_waited_for_the_grace():
    site = Site(p=autoscaled())
    site.scale(2, unschedulable_since=site.now)
    assert checked(site, "14m") == ({}, {"growth-due": "gpu[01-02]"})
    site.scale(3, unschedulable_since=site.now)
    assert checked(site, "1m") == ({"growth-overdue": "gpu[01-02]"}, {})
    assert [each["name"] for each in shown(site)["next_round"]["adds"]] == ["gpu01", "gpu02", "gpu03"]
    assert site.round().added == "gpu[01-03]"
    assert checked(site, "1h") == ({}, {})


def test_pods_that_do_not_say_since_when_they_wait_are_never_overdue():
    site = Site(p=autoscaled())
    site.scale(1)
    assert checked(site, "1h") == ({}, {"growth-due": "gpu01"})


@pytest.mark.parametrize(("limits", "most"), [(None, 2), ({"batch_floor": {"gpu": 10}}, 6)])
def test_growth_that_is_held_back_is_only_a_warning(limits, most):
    site = Site(limits=limits, p=autoscaled(most=most))
    site.scale(3, unschedulable_since=site.now)
    site.round()
    assert checked(site, "1h") == ({}, {"autoscale-held-back": ""})


def test_an_autoscaled_pool_is_over_its_terms_only_once_the_loan_has_ended():
    site = Site(p=autoscaled(size=1, schedule=WINDOW, until=at(6 * HOUR)))
    site.scale(4)
    site.round()
    for hours in ("90m", "3h"):  # in the window, and past its end
        assert checked(site, hours) == ({}, {})
    assert checked(site, "104m") == ({}, {"loan-due": "gpu[01-04]"})
    assert checked(site, "1m") == ({"loan-overdue": "gpu[01-04]"}, {})


@pytest.mark.parametrize(
    ("pods", "now", "until", "change", "least", "next_least"),
    [
        (0, 0, None, (1, 2), 0, (1, 2)),
        (4, 0, None, None, 0, (1, 2)),
        (4, 2, None, None, 2, (3, 0)),
        (0, 2, None, None, 2, (3, 0)),
        (4, 2, 50, (50, 0), 2, (3, 0)),
        (1, 0, 50, (1, 2), 0, (1, 2)),
    ],
)
def test_a_window_only_raises_an_autoscaled_pool_and_only_until_takes_its_nodes(
    pods, now, until, change, least, next_least
):
    def as_json(pair):
        return pair and {"time": at(pair[0] * HOUR), "size": pair[1]}

    site = Site(p=autoscaled(schedule=WINDOW, until=until and at(until * HOUR)))
    site.scale(pods)
    site.round(f"{now}h" if now else 0)
    pool = shown(site)
    assert (pool["terms"]["size_now"], pool["terms"]["next_change"]) == (max(pods, least), as_json(change))
    assert (pool["autoscale"]["least"], pool["autoscale"]["next_least"]) == (least, as_json(next_least))
    assert {node["due_back"] for node in document(site)["nodes"] if node["pool"]} <= {until and at(until * HOUR)}


def called_off():
    site = grown_and_emptied(1)
    site.round()
    site.before_wipes = lambda: site.scale(1)
    assert not site.round("2h").wiped
    assert site.record.dropped == {"gpu01"}
    return site


def test_a_spare_node_whose_removal_a_pod_called_off_is_a_member_and_not_stuck():
    site = called_off()
    assert checked(site, "1h") == ({}, {})
    assert [node["stage"] for node in document(site)["nodes"] if node["pool"]] == ["member"]
    assert shown(site)["terms"]["size_now"] == 1
    site.scale(0)
    assert checked(site) == ({}, {}), "also when that pod has gone again"


def test_a_spare_node_that_a_dead_update_left_cordoned_is_stuck():
    site = called_off()
    site.scale(0)
    site.change("gpu01", cordoned=True)
    assert checked(site)[0] == {"stuck-leaving": "gpu01"}


@pytest.mark.parametrize("given", [{"size": 2}, {"size": 0, "schedule": WINDOW}, {"size": 2, "repair": True}])
def test_no_pod_is_read_unless_a_pool_autoscales_or_has_something_to_repair(given):
    def never(*_):
        pytest.fail("pods were read")

    assert document(Site(p=given), workloads=never, daemon_sets=never)["problems"] == []


def test_a_viewer_who_may_not_list_pods_gets_the_rest():
    site = Site(p=autoscaled(size=1, repair=True))
    site.scale(3)
    site.round()
    label_a_gpu(site)
    site.round()
    site.wait("30m")
    assert checked(site, workloads=forbidden) == ({"not-checked": ""}, {"node-unhealthy": "gpu01"})
    pool, whole = shown(site, workloads=forbidden), shown(site)
    assert (pool["terms"], pool["repair"], pool["next_round"]) == (whole["terms"], whole["repair"], None)
    assert pool["autoscale"] == whole["autoscale"] | {"spare_nodes": None}
    assert pool["autoscale"]["grew_for"]


def test_the_manual_names_every_field_of_the_json():
    site = Site(p=autoscaled(most=3, repair={"max_unhealthy": 2}, schedule=WINDOW))
    site.scale(3)
    site.round()
    site.crash("gpu01")
    site.scale(0)
    site.scale(1, "huge", gpus=16)
    site.round()
    site.wait("30m")
    pool = shown(site)
    assert all((*pool["autoscale"]["spare_nodes"], pool["repair"]["unhealthy"], pool["next_round"]["notes"]))
    assert pool["next_round"]["gives_back"] == [{"name": "gpu01", "reason": "unhealthy"}]
    manual = (Path(__file__).parents[2] / "docs/reference/fleet.md").read_text().partition("## JSON")[2]
    assert fields(pool) <= set(re.findall(r"`(\w+)`", manual))
