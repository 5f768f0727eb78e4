"""`repair`, round by round, on the real planner and gate."""

import pytest

from support.plans import machines
from support.rounds import Site


def repaired(size=5, limits=None, nodes=None, removal=None, **repair):
    return Site(nodes, limits, p={"size": size, "repair": repair or True, "removal": removal})


def label_a_gpu(site, name="gpu01", state="unhealthy"):
    site.change(name, labels=site.objects[name].labels | {"metricsexporter.amd.com.gpu.3.state": state})


FAULTS = {
    "not Ready": lambda site: site.change("gpu01", ready=False),
    "a silent kubelet": lambda site: site.change("gpu01", reporting=False),
    "never registered": lambda site: site.change("gpu01", registered=False, kubelet="never", ready=False),
    "too few GPUs": lambda site: site.change("gpu01", gpus=7),
    "the exporter's label": label_a_gpu,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_member_that_stays_unhealthy_is_replaced_drained_and_wiped(fault):
    site = repaired()
    FAULTS[fault](site)
    run = site.round()
    assert (run.is_update, run.warnings["node-unhealthy"]) == (True, "gpu01")
    assert not site.round("29m").is_update
    run = site.round("1m")
    assert (run.added, run.wiped, site.drained) == ("gpu07", "gpu01", "gpu01")
    assert {(each.reason, each.cause) for each in run.claims["p"].effects.changes} == {
        ("repair", "automatic"),
        ("unhealthy", "automatic"),
    }
    assert not site.round("5m").is_update


@pytest.mark.parametrize(
    "change",
    [
        lambda site: site.change("gpu01", reporting=None),
        lambda site: site.change("gpu01", gpus=0, gpu_capacity=0),
        lambda site: label_a_gpu(site, state="healthy"),
        lambda site: (site.change("gpu01", cordoned=True), site.crash("gpu01")),
        lambda site: (site.drain("gpu01"), site.crash("gpu01")),
    ],
    ids=["an unreadable Lease", "no device plugin", "a healthy label", "cordoned", "drained"],
)
def test_what_is_not_known_to_be_a_fault_or_is_worked_on_is_left_alone(change):
    site = repaired()
    change(site)
    assert not site.round().is_update
    assert not site.round("1h").is_update


def test_a_dead_member_is_replaced_and_goes_when_it_is_back():
    site = repaired()
    site.scale(5)
    site.crash("gpu01")
    site.round()
    run = site.round("30m")
    assert (run.added, run.warnings["node-leaving"], site.drained, site.pending) == ("gpu07", "gpu01", "gpu01", [])
    assert not site.round("5m").is_update
    assert site.edit(size=6).added == "gpu06", "it does not take the dead node back"
    site.boot("gpu01")
    assert site.round("5m").wiped == "gpu01"


def test_a_reboot_changes_nothing_and_the_next_fault_starts_anew():
    site = repaired()
    site.crash("gpu01")
    site.round()
    site.boot("gpu01")
    assert site.round("25m").is_update, "it clears the timer"
    site.crash("gpu01")
    site.round("5m")
    site.round("25m")
    assert site.members() == "gpu[01-05]"


def test_only_a_round_replaces():
    site = repaired()
    site.crash("gpu01")
    assert not site.up().is_update
    site.round()
    site.wait("1h")
    run = site.up()
    assert (run.is_update, run.notes["next-round"], "node-down" in run.warnings) == (False, "gpu[01,07]", False)


@pytest.mark.parametrize(
    ("size", "most", "dead", "replaced"),
    [(5, "20%", 1, 1), (5, "20%", 2, 0), (6, "20%", 2, 2), (1, "20%", 1, 1), (6, 3, 3, 3), (6, 3, 4, 0)],
)
def test_nothing_is_replaced_in_an_outage(size, most, dead, replaced):
    site = repaired(size, max_unhealthy=most)
    site.crash(f"gpu[01-0{dead}]")
    site.round()
    run = site.round("30m")
    assert len(run.claims["p"].effects.enrol) == replaced
    assert ("repair-held-back" in run.warnings) == (not replaced)


def test_replaced_nodes_that_cannot_go_count_toward_an_outage():
    site = repaired(3)
    for name, added in (("gpu01", "gpu04"), ("gpu02", "")):
        site.crash(name)
        site.round()
        assert site.round("30m").added == added
    site.boot("gpu01")
    assert site.round("5m").wiped == "gpu01"
    assert site.round("5m").added == "gpu05"


def test_a_node_with_a_local_volume_needs_a_person():
    site = repaired(removal={"allow_volume_loss": True})
    site.add_volume("gpu01")
    label_a_gpu(site)
    site.round()
    run = site.round("30m")
    assert (run.is_update, run.warnings["repair-needs-a-person"]) == (False, "gpu01")


@pytest.mark.parametrize(
    ("limits", "drained", "fault", "is_replaced"),
    [
        (None, "gpu[06-12]", label_a_gpu, False),
        ({"batch_floor": {"gpu": 7}}, "", label_a_gpu, False),
        ({"batch_floor": {"gpu": 6}}, "", label_a_gpu, True),
        ({"stacks": {"*": {"nodes": 5}}}, "", label_a_gpu, True),
        ({"stacks": {"*": {"nodes": 5}}}, "", lambda site: site.crash("gpu01"), False),
    ],
)
def test_a_member_is_dropped_only_for_a_node_that_the_limits_allow(limits, drained, fault, is_replaced):
    site = repaired(limits=limits)
    site.drain(drained)
    fault(site)
    site.round()
    run = site.round("30m")
    assert site.members() == ("gpu[02-05,07]" if is_replaced else "gpu[01-05]")
    assert ("repair-held-back" in run.warnings) != is_replaced


@pytest.mark.parametrize("fault", [label_a_gpu, lambda site: site.drain("gpu01")], ids=["unhealthy", "drained"])
def test_a_node_that_goes_back_drained_makes_no_room_under_a_floor(fault):
    window = [{"start": "0 1 * * *", "duration": "2h", "size": 1}]
    repair = {"replace_drained": True}
    site = Site(limits={"batch_floor": {"gpu": 10}}, p={"size": 1, "repair": repair}, q={"size": 0, "schedule": window})
    fault(site)
    if not site.drained:
        site.round()  # which starts the timer
    run = site.round("1h")
    assert (run.wiped, site.members("q"), "batch-floor" in run.warnings) == ("gpu01", "", True)


def test_pods_stay_on_a_replaced_node_while_nothing_takes_its_place():
    site = repaired(2)
    site.scale(2, gpus=4)
    label_a_gpu(site)
    site.round()
    site.join_seconds = 10**6
    assert (site.round("30m").added, site.evicted) == ("gpu04", [])
    # Its replacement never got on record, and batch has no other.
    site.enrolled.remove("gpu04")
    del site.objects["gpu04"], site.ready_at["gpu04"]
    site.record = site.record.without_node("p", "gpu04")
    site.drain("gpu[03-12]")
    run = site.round("5m")
    assert (run.claims["p"].effects.blocked_by("no-replacement"), site.evicted) == ({"gpu01"}, [])
    site.join_seconds = 0
    site.resume("gpu05")
    assert site.round("5m").wiped == "gpu01"


def self_sized(**given):
    return {"size": 0, "autoscale": {"max": 2}, "repair": {"replace_drained": True}} | given


@pytest.mark.parametrize(
    ("fleet", "limits"), [("gpu[01-03]", None), ("gpu[01-12]", {"batch_floor": {"gpu": 9}})], ids=["batch", "a floor"]
)
def test_two_pools_of_one_update_do_not_count_on_the_same_replacement(fleet, limits):
    site = Site(machines(fleet, "gpu", 128, gpus=8), limits, p=self_sized(), q=self_sized())
    site.scale(1, "ours", pool="p")
    site.scale(1, "theirs", pool="q")
    site.round()
    site.drain("gpu[01-02]")
    run = site.round("5m")
    assert (run.wiped, run.warnings["repair-held-back"], site.pending) == ("gpu01", "gpu02", [])


def lose_the_replacement(site, name):
    """Undo the enrolment of a node that the last plan took, as if it had been gone before the record was written."""
    site.enrolled.remove(name)
    del site.objects[name]
    site.record = site.record.without_node("p", name)


def test_under_autoscale_a_node_whose_replacement_was_lost_is_a_member_again():
    site = Site(p=self_sized())
    site.scale(1)
    site.round()
    site.drain("gpu[01,03-12]")
    site.before_wipes = lambda: (lose_the_replacement(site, "gpu02"), site.drain("gpu02"))
    assert not site.round("5m").wiped
    site.before_wipes = lambda: None
    run = site.round("5m")
    assert (site.members(), run.warnings["repair-held-back"], site.evicted) == ("gpu01", "gpu01", [])
    site.resume("gpu05")
    assert (site.round("5m").wiped, site.members()) == ("gpu01", "gpu05")


@pytest.mark.parametrize("pool", [self_sized(), {"size": 1, "repair": {"replace_drained": True}}])
def test_pods_stay_if_another_pool_got_the_replacement(pool):
    site = Site(p=pool, q={"size": 0})
    site.scale(1)
    site.round()
    site.drain("gpu01")

    def q_was_first():
        entry = site.record.holders["q"].model_copy(update={"nodes": site.claims["p"].effects.enrol})
        site.record = site.record.with_holder("q", entry, site.record.details.holders["q"])

    site.before_wipes = q_was_first
    run = site.round("5m")
    assert (run.claims["p"].effects.due, run.wiped, site.evicted) == ({"gpu01"}, "", [])


def test_a_later_pool_does_not_grow_for_a_pod_that_a_replacement_has_room_for():
    site = Site(p=self_sized(size=2), q=self_sized())
    site.scale(2, pool=None)
    site.crash("gpu01")
    site.pods.pop("web-0")
    site.round()
    site.wait("30m")
    site.scale(2, pool=None)
    site.round()
    assert (site.members("q"), site.pending) == ("", [])


def test_rounds_stop_waiting_for_a_replacement_that_has_not_joined_in_time():
    site = repaired(2)
    label_a_gpu(site)
    site.round()
    site.join_seconds = 5 * 3600
    assert site.round("30m").added == "gpu04"
    assert site.round("14m").claims["p"].effects.due == {"gpu01"}
    assert site.round("1m").claims["p"].effects.blocked_by("replacement-not-ready") == {"gpu01"}
    assert not site.round("1h").is_update
    assert site.round("4h").wiped == "gpu01"


def test_a_fault_that_each_new_node_gets_does_not_drain_all_of_batch():
    site = repaired(1)
    site.join_seconds = 10**6
    site.change("gpu01", registered=False, kubelet="never", ready=False)
    runs = [site.round("30m") for _ in range(20)]
    assert site.drained == "gpu[01,04,07]"
    assert runs[-1].warnings["repair-needs-a-person"] == "gpu10"


def test_a_drained_rack_is_left_max_parallel_nodes_at_a_time():
    site = repaired(6, removal={"max_parallel": 2}, replace_drained=True)
    site.drain("gpu[01-05]")
    runs = [site.round("5m") for _ in range(4)]
    assert [run.wiped for run in runs] == ["gpu[01-02]", "gpu[03-04]", "gpu05", ""]
    assert runs[0].notes["repair-queued"] == "gpu[03-05]"
    assert {site.nodes[f"gpu0{number}"].reason for number in range(1, 6)} == {"firmware"}
    assert len(site.claims["p"].members) == 6


@pytest.mark.parametrize("reason", ["health-check(pending): gpu", "health-check: gpu failed", "prolog failed: 1"])
def test_spurs_own_drain_is_no_request_to_move(reason):
    site = repaired(replace_drained=True)
    site.drain("gpu01", reason)
    assert not site.round().is_update


def test_a_replacement_is_room_for_the_dead_nodes_pods():
    site = Site(p={"size": 2, "autoscale": {"max": 4}, "repair": True})
    site.crash("gpu01")
    site.round()
    site.wait("30m")
    site.scale(2)
    assert (site.round().added, site.pending) == ("gpu04", [])


def test_an_empty_unhealthy_node_is_repaired_and_never_given_back_as_spare():
    site = Site(p={"size": 0, "autoscale": {"max": 4, "hold": "10m"}, "repair": True})
    site.scale(1)
    site.round()
    site.scale(0)
    label_a_gpu(site)
    site.round()
    assert not site.round("10m").wiped
    assert (site.round("20m").wiped, site.drained) == ("gpu01", "gpu01")


def test_no_other_pool_takes_a_node_that_repair_drops():
    fleet = machines("gpu[01-03]", "gpu", 128, gpus=8)
    window = [{"start": "0 1 * * *", "duration": "2h", "size": 1}]
    site = Site(fleet, p={"size": 2, "repair": {"max_unhealthy": 1}}, q={"size": 0, "schedule": window})
    label_a_gpu(site)
    site.round()
    assert (site.round("1h").wiped, site.members("q")) == ("gpu01", "")


def test_a_replacement_is_as_large_as_the_node_that_it_replaces():
    site = Site(machines("big[1-2]", "gpu", 128, gpus=8), p={"size": 1, "repair": True})
    site.nodes |= machines("a[1-3]", "gpu", 128, gpus=4)
    site.crash("big1")
    site.round()
    assert site.round("30m").added == "big2"


def test_a_replacement_keeps_a_packed_pool_in_its_rack():
    fleet = machines("a[1-2]", "gpu", 128, gpus=8, rack="a") | machines("b[1-4]", "gpu", 128, gpus=8, rack="b")
    site = Site(fleet, p={"size": 3, "pack_by": "rack", "repair": True})
    site.crash("b2")  # a2 is in its zone, and b4 is not
    site.round()
    assert site.round("30m").added == "b4"


def test_pods_stay_until_the_replacements_batch_job_has_ended():
    site = Site(p={"size": 1, "repair": True, "busy_nodes": "wait"})
    site.scale(1, gpus=4)
    site.run_jobs("gpu[02-12]")
    label_a_gpu(site)
    site.round()
    run = site.round("30m")
    assert (run.added, run.wiped, site.evicted) == ("gpu04", "", [])
    site.resume("gpu04")
    assert not site.round("5m").wiped, "this round lifts the taint"
    assert (site.round("5m").wiped, site.pending) == ("gpu01", [])


def test_an_idle_replacement_comes_before_one_in_the_same_zone():
    site = Site(p={"size": 1, "repair": True, "busy_nodes": "wait"})
    site.run_jobs("gpu[02-11]")
    label_a_gpu(site)
    site.round()
    assert site.round("30m").added == "gpu12"


def test_a_device_plugin_that_stops_on_every_node_does_not_drain_all_of_batch():
    site = repaired(1)
    for _ in range(20):
        site.change(site.members(), gpus=0)
        run = site.round("30m")
    assert (site.drained, run.warnings["repair-needs-a-person"]) == ("gpu[01,04,07]", "gpu10")


def test_a_node_stays_a_member_if_the_plan_cannot_add_its_replacement():
    given = {"size": 0, "autoscale": {"max": 4}, "repair": {"replace_drained": True, "after": "9h", "max_unhealthy": 3}}
    site = Site(limits={"stacks": {"*": {"nodes": 3}}}, p=given)
    site.scale(2)
    site.round()
    site.join_seconds = 10**6
    site.scale(3)
    site.round()
    site.drain("gpu01")
    run = site.round("20m")
    assert (site.members(), run.warnings["repair-held-back"], site.evicted) == ("gpu[01-03]", "gpu01", [])


def test_a_dead_node_whose_pods_have_a_new_node_is_not_replaced_a_second_time():
    site = Site(p={"size": 0, "autoscale": {"max": 6}, "repair": True})
    site.scale(3)
    site.round()
    site.crash("gpu01")
    assert site.round().added == "gpu04"
    assert (site.round("30m").added, site.members(), site.drained) == ("", "gpu[02-04]", "gpu01")


@pytest.mark.parametrize(("is_ready_in_time", "drained"), [(True, ""), (False, "gpu01")])
def test_a_machine_that_has_just_booted_gets_one_round_to_become_ready(is_ready_in_time, drained):
    site = repaired()
    site.crash("gpu[01-05]")
    site.round()
    site.boot("gpu[01-05]")
    site.change("gpu01", ready=False)
    assert not site.round("2h").added
    site.change("gpu01", ready=is_ready_in_time)
    site.round("5m")
    assert site.drained == drained


def test_drained_nodes_that_are_down_are_replaced_max_parallel_in_a_round():
    site = repaired(replace_drained=True)
    site.drain("gpu[01-03]")
    site.crash("gpu[01-03]")
    assert [len(site.round("5m").claims["p"].effects.enrol) for _ in range(4)] == [1, 1, 1, 0]
