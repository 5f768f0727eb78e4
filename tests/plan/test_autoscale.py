"""`autoscale`, round by round, on the real planner and gate."""

from dataclasses import replace

import pytest

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.model import constraints
from pulumi_spur_provider.plan.model.changes import nodes_of
from pulumi_spur_provider.plan.model.constraints import Peers
from pulumi_spur_provider.plan.model.pods import Pod
from pulumi_spur_provider.plan.syntax.labels import HOSTNAME, ZONE, Taint
from support import plans
from support.plans import machines
from support.rounds import Site

WINDOW = {"start": "0 1 * * *", "duration": "2h", "size": 1}


def autoscaled(size=0, most=6, hold="2h", spare=0, **given):
    return {"size": size, "autoscale": {"max": most, "hold": hold, "spare": spare}} | given


def grown_and_emptied(nodes, **given):
    site = Site(p=autoscaled(**given))
    site.scale(nodes)
    site.round()
    site.scale(0)
    return site


@pytest.mark.parametrize(
    ("pods", "added"),
    [
        ({8: 3}, "gpu[01-03]"),
        ({1: 8}, "gpu01"),
        ({1: 9}, "gpu[01-02]"),
        ({3: 4, 5: 4}, "gpu[01-04]"),
        ({8: 9}, "gpu[01-06]"),
    ],
)
def test_it_grows_by_the_fewest_nodes_that_hold_the_pods(pods, added):
    site = Site(p=autoscaled())
    for gpus, replicas in pods.items():
        site.scale(replicas, f"with-{gpus}", gpus=gpus)
    run = site.round()
    assert run.added == run.notes["demand"] == added
    assert {(each.reason, each.cause) for each in run.claims["p"].effects.changes} == {("demand", "automatic")}


def test_it_takes_the_machines_that_suit_the_pods():
    site = Site(machines("a[1-4]", "gpu", 64, gpus=4) | machines("b[1-4]", "gpu", 128, gpus=8), p=autoscaled())
    site.scale(1)
    site.scale(1, "in-zone-c", gpus=6, affinity=(constraints.equal_to({ZONE: "c"}),))
    assert site.round().added == "b[1,3]"
    assert not site.pending


def test_pods_that_keep_apart_get_a_node_each():
    site = Site(p=autoscaled())
    apart = Peers(HOSTNAME, constraints.equal_to({"app": "web"}), ("default",))
    site.scale(3, gpus=1, apart=(apart,))
    assert site.round().added == "gpu[01-03]"


def test_only_a_round_acts_and_a_preview_says_what_it_would_do():
    site = Site(p=autoscaled(size=1))
    site.scale(3)
    run = site.up()
    assert (run.is_update, run.notes["next-round"]) == (False, "gpu[02-03]")
    site.round()
    site.scale(0)
    site.round()
    site.wait("3h")
    run = site.up()
    assert (run.is_update, run.notes["next-round"]) == (False, "gpu[02-03]")
    assert site.edit(labels={"a": "b"}).is_update
    assert site.round().wiped == "gpu[02-03]", "a person's update leaves the timers running"


def test_spare_nodes_go_back_after_the_hold_and_not_before():
    site = grown_and_emptied(3)
    assert site.round().is_update, "it starts the timers"
    assert not site.round("119m").is_update
    assert site.round("1m").wiped == "gpu[01-03]"
    assert not site.round("5m").is_update
    assert not site.evicted


def test_the_hold_goes_by_the_number_of_empty_nodes():
    site = grown_and_emptied(4)
    site.round()
    site.scale(3)
    site.round("1h")
    site.pods = {name: replace(pod, node=pod.node.replace("gpu01", "gpu04")) for name, pod in site.pods.items()}
    site.round("5m")
    site.scale(2)
    assert site.round("55m").wiped == "gpu03", "one node, and no other, was spare in every round"
    assert not site.round("115m").wiped
    assert site.round("5m").wiped == "gpu01"


def test_it_keeps_its_spares_ready_and_never_passes_its_max_for_them():
    site = Site(p=autoscaled(spare=2, most=4))
    assert site.round().added == "gpu[01-02]"
    site.scale(3)
    run = site.round()
    assert (run.added, run.warnings.keys() - {"no-room-for-coredns"}) == ("gpu[03-04]", set())
    site.scale(0)
    site.round()
    site.round("2h")
    assert len(site.claims["p"].members) == 2


def test_a_pod_that_lands_on_a_node_calls_its_removal_off():
    site = grown_and_emptied(2, removal={"ignore_disruption_budgets": True})
    site.round()
    site.before_wipes = lambda: site.scale(1)
    assert site.round("2h").wiped == "gpu02"
    assert site.round("5m").is_update
    assert (site.members(), site.record.dropped, site.evicted) == ("gpu01", frozenset(), [])


@pytest.mark.parametrize(
    ("keep", "note"),
    [
        (lambda site: site.add_volume("gpu01"), "node-kept"),
        (lambda site: site.change("gpu01", cordoned=True), "node-kept"),
        (lambda site: site.drain("gpu01"), "node-kept"),
        (lambda site: site.crash("gpu01"), "node-kept"),
        (lambda site: site.scale(1, gpus=0), None),
    ],
)
def test_a_node_that_could_not_go_is_not_spare(keep, note):
    site = grown_and_emptied(2)
    keep(site)
    site.round()
    run = site.round("2h")
    assert (run.wiped, site.members()) == ("gpu02", "gpu01")
    assert note is None or run.notes[note] == "gpu01"


def test_a_daemon_sets_pod_keeps_no_node():
    site = grown_and_emptied(1)
    site.pods["plugin"] = Pod("kube-system", "plugin", "gpu01", controller="DaemonSet")
    site.round()
    assert site.round("2h").wiped == "gpu01"


def test_a_node_on_its_way_is_room_until_its_timeout():
    site = Site(p=autoscaled())
    site.join_seconds = 10**6
    site.scale(1)
    assert site.round().added == "gpu01"
    run = site.round("14m")
    assert (run.added, run.notes["room-on-its-way"]) == ("", "gpu01")
    site.join_seconds = 0
    assert site.round("1m").added == "gpu02"
    site.round("5m")
    assert site.round("2h").wiped == "gpu01"


def test_no_working_node_is_dropped_while_a_member_has_not_joined():
    site = grown_and_emptied(2, repair={"after": "24h"})
    site.change("gpu01", registered=False, kubelet="never", ready=False)
    site.round()
    run = site.round("2h")
    assert (run.is_update, run.notes["node-kept"]) == (False, "gpu02"), "the gate would refuse it after each hold"


@pytest.mark.parametrize(("replicas", "spare"), [(1, 0), (0, 1)], ids=["for a pod", "for a spare"])
@pytest.mark.parametrize("most", [1, 4])
def test_nodes_that_never_work_are_not_wiped_and_taken_again_without_end(replicas, spare, most):
    site = Site(p=autoscaled(most=most, spare=spare, hold="10m"))
    site.join_seconds = 10**6
    site.scale(replicas)
    runs = [site.round("10m") for _ in range(12)]
    assert not any(run.wiped for run in runs)
    assert (runs[-1].is_update, runs[-1].notes["node-kept"]) == (False, site.members())
    site.scale(0)
    site.edit(**autoscaled(most=most, hold="10m"))
    site.round()
    assert site.round("10m").wiped, "they go once the pool wants no node"


def without_its_gpus(site):
    site.scale(0)
    site.change("gpu01", gpus=0, gpu_capacity=0, allocatable=site.objects["gpu01"].allocatable | {"amd.com/gpu": 0})
    site.scale(1)


def tainted_by_somebody(site):
    site.scale(0)
    site.change("gpu01", taints=(Taint("starting", "NoSchedule"),))
    site.scale(1)


def with_an_unknown_need(site):
    site.scale(0)
    site.scale(1, unchecked=("a resource claim",))


@pytest.mark.parametrize("spoil", [without_its_gpus, tainted_by_somebody, with_an_unknown_need])
def test_a_pod_that_stays_pending_beside_an_empty_node_grows_nothing_more(spoil):
    site = grown_and_emptied(1)
    spoil(site)
    runs = [site.round("1h") for _ in range(4)]
    assert [run.warnings["pod-grows-nothing"] for run in runs] == ["gpu01"] * 4
    assert not any(run.is_update for run in runs), "to give the node back would only start it all again"


def test_a_pod_that_no_node_could_hold_is_named():
    site = Site(p=autoscaled())
    site.scale(1, "huge", gpus=16)
    site.scale(1, "elsewhere", pool="other")
    run = site.round()
    assert not run.is_update
    assert "default/huge-0" in next(str(each) for each in run.report.warnings if each.code == "pod-grows-nothing")
    assert "default/elsewhere-0" in next(str(each) for each in run.report.notes if each.code == "pod-grows-nothing")


def test_a_pod_that_the_scheduler_has_not_tried_grows_nothing():
    site = Site(p=autoscaled())
    site.scale(1)
    site.pods["web-0"] = replace(site.pods["web-0"], is_unschedulable=False)
    assert not site.plan(is_unattended=True).is_update


@pytest.mark.parametrize(
    ("limits", "most", "drained", "code"),
    [
        (None, 2, "", "autoscale-held-back"),
        (None, 6, "gpu[03-12]", "autoscale-held-back"),
        ({"batch_floor": {"gpu": 10}}, 6, "", "batch-floor"),
        ({"stacks": {"*": {"gpus": 16}}}, 6, "", "stack-limit"),
    ],
)
def test_it_says_what_holds_it_back(limits, most, drained, code):
    site = Site(limits=limits, p=autoscaled(most=most))
    site.drain(drained)
    site.scale(5)
    assert site.round().added == "gpu[01-02]"
    run = site.round("5m")
    assert code in run.warnings
    assert not run.is_update


@pytest.mark.parametrize("limits", [{"batch_floor": {"gpu": 11}}, {"stacks": {"*": {"nodes": 1}}}])
def test_a_spare_node_makes_no_room_under_a_limit_until_it_has_gone(limits):
    site = Site(limits=limits, p=autoscaled(), q={"size": 0, "schedule": [WINDOW]})
    site.scale(1)
    site.round()
    site.scale(0)
    site.round()
    site.before_wipes = lambda: site.scale(1)
    run = site.round("2h")
    assert (run.added, run.wiped) == ("", "")
    site.before_wipes = lambda: None
    site.scale(0)
    site.edit(**autoscaled(hold="10m"))
    site.round()
    assert site.round("10m").wiped == "gpu01"
    assert site.round("5m").added == site.members("q") == "gpu01"


def test_the_gpus_of_a_node_that_spur_has_forgotten_still_count_toward_the_limit():
    site = Site(limits={"stacks": {"*": {"gpus": 8}}}, p=autoscaled(), q={"size": 1})
    del site.nodes["gpu01"]  # as while it reboots
    site.scale(1)
    run = site.round()
    assert (run.added, "stack-limit" in run.warnings) == ("", True)


def test_the_first_pool_by_name_that_has_room_takes_a_pod():
    site = Site(b=autoscaled(), a=autoscaled(most=2))
    site.scale(3, gpus=8, pool=None)
    run = site.round()
    assert (len(site.claims["a"].members), len(site.claims["b"].members)) == (2, 1)
    assert "left-to-another-pool" in run.notes
    assert not site.round().is_update


def test_a_window_is_the_least_and_its_end_evicts_nothing():
    site = Site(p=autoscaled(schedule=[{"start": "0 1 * * *", "duration": "2h", "size": 3}]))
    assert site.round("1h").added == "gpu[01-03]"
    site.scale(2)
    assert not site.round("2h").wiped
    assert site.round("2h").wiped == "gpu03"
    assert not site.evicted


def test_until_still_ends_the_loan():
    site = Site(p=autoscaled(until="2027-01-16T02:00Z"))
    site.scale(2)
    site.round()
    assert site.round("2h").wiped == "gpu[01-02]"
    assert not site.round("5m").is_update


@pytest.mark.parametrize(
    ("edit", "members"),
    [
        (autoscaled(most=2), 2),
        (autoscaled(size=5), 5),
        (autoscaled(size=1), 4),
        ({"size": 1, "autoscale": None}, 1),
        ({"exclude": "gpu01"}, 4),
        ({"exclude": "gpu[01,05-12]"}, 3),
    ],
)
def test_an_edit_keeps_the_pool_as_it_is_within_its_bounds(edit, members):
    site = grown_and_emptied(4)
    run = site.edit(**edit)
    assert (run.errors, len(site.claims["p"].members)) == ({}, members)
    assert {each.cause for each in run.claims["p"].effects.changes if each.action == "wipe"} <= {"edit"}


def test_a_renamed_pool_adopts_all_that_it_had_grown_by():
    site = grown_and_emptied(4)
    site.pools = {"q": site.pools["p"] | {"adopt": True}}
    claim = site.plan(is_unattended=False).claims["q"]
    assert claim.takes.keys() == claim.members.keys() == site.claims["p"].members.keys()


def test_pods_that_cannot_be_read_change_no_member_and_restart_the_hold():
    site = grown_and_emptied(2)
    site.round()

    def refused():
        raise SpurError("pods are forbidden")

    site.workloads = refused
    run = site.round("2h")
    assert (run.errors, run.wiped, "autoscale-held-back" in run.warnings) == ({}, "", True)
    del site.workloads
    assert not site.round("5m").wiped


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"autoscale": {"max": 4}}, "missing-input"),
        ({"repair": True}, "missing-input"),
        (autoscaled(size=3, most=2), "max-too-low"),
        (autoscaled(spare=3, most=2), "max-too-low"),
        (autoscaled(most=2, schedule=[{"start": "0 1 * * *", "duration": "2h", "size": 3}]), "max-too-low"),
    ],
)
def test_bad_values_are_refused(given, code):
    assert code in plans.pool(partition="gpu", at="2027-01-16T00:00Z", **given).errors


def test_a_rename_that_failed_before_the_record_adopts_them_all_again():
    site = grown_and_emptied(4)
    site.pools = {"q": site.pools["p"] | {"adopt": True}}
    site.claims = site.claims | site.plan(is_unattended=False).claims
    claim = site.plan(is_unattended=False).claims["q"]
    assert claim.members.keys() == site.claims["p"].members.keys()
    assert not nodes_of(claim.effects.deletions, "wipe")


def test_a_loan_that_is_extended_keeps_the_nodes_that_had_yet_to_go():
    site = Site(p=autoscaled(until="2027-01-16T02:00Z"))
    site.scale(2, controller=None)
    site.round()
    assert site.round("2h").warnings["node-leaving"] == "gpu[01-02]"
    assert not site.round("5m").is_update
    site.edit(until="2027-02-16T02:00Z")
    assert (site.members(), site.record.dropped) == ("gpu[01-02]", frozenset())


def test_a_pool_that_waits_for_a_batch_job_takes_no_second_busy_node():
    site = Site(p=autoscaled(busy_nodes="wait"))
    site.run_jobs("gpu[01-12]")
    site.scale(1)
    assert [site.round("20m").added for _ in range(3)] == ["gpu01", "", ""]
    site.resume("gpu09")
    assert site.round("5m").added == "gpu09"


def test_a_node_that_only_coredns_keeps_is_named():
    site = grown_and_emptied(2)
    site.pods["coredns"] = Pod("kube-system", "coredns", "gpu02")
    assert site.round().warnings["node-kept"] == "gpu02"


def test_at_a_floor_an_edit_can_drop_a_dead_node_with_no_replacement():
    site = Site(limits={"batch_floor": {"gpu": 9}}, p=autoscaled())
    site.scale(3)
    site.round()
    site.crash("gpu01")
    site.drain("gpu12")
    run = site.edit(write_off="gpu01")
    assert (run.errors, site.members(), "batch-floor" in run.warnings) == ({}, "gpu[02-03]", True)
