"""The benchmarks' replays of public traces: how they count, and that skipping rounds changes nothing."""

import pytest

from bench.replays.batch import BusyFleet, Job
from bench.replays.faults import FailingFleet, Fault, read_faults
from bench.replays.replay import HOUR, Replay
from support.plans import machines

MINUTE = 60


def nodes(names):
    return machines(names, "gpu", 128, gpus=8)


def test_a_pod_waits_for_a_round_and_a_join_and_its_node_is_held_until_the_wipe():
    site = Replay(nodes("n[1-2]"), size=0, autoscale={"max": 2, "hold": "10m"})
    site.at(1 * MINUTE, lambda: site.scale(1))
    site.at(21 * MINUTE, lambda: site.scale(0))
    site.play(HOUR)
    assert site.unserved_share == pytest.approx((4 + 3) / 20)
    assert site.wipes == [(35 * MINUTE, "n1")]
    assert site.mean_nodes == pytest.approx((35 - 5) / 60)


@pytest.mark.parametrize(("is_of_a_gpu", "wiped_at"), [(True, 38), (False, 65)], ids=["a GPU", "the machine"])
def test_a_fault_costs_the_time_until_its_replacement_is_ready(is_of_a_gpu, wiped_at):
    faults = [Fault("n1", 1 * MINUTE, 61 * MINUTE, is_of_a_gpu)]
    site = FailingFleet(nodes("n[1-3]"), faults, size=2, repair=True)
    site.play(2 * HOUR)
    assert site.unserved_hours == pytest.approx((4 + 30 + 3) / 60)
    assert (site.replaced, site.wipes, site.drained) == ([(35 * MINUTE, "n1")], [(wiped_at * MINUTE, "n1")], "")
    assert (site.replaced_for_less_than(34 * MINUTE), site.replaced_for_less_than(35 * MINUTE)) == ([], site.replaced)


def test_with_no_repair_overlapping_faults_count_once():
    faults = [Fault("n1", HOUR, 3 * HOUR, True), Fault("n1", 2 * HOUR, 4 * HOUR, False), Fault("n3", 0, HOUR, False)]
    site = FailingFleet(nodes("n[1-3]"), faults, size=2)
    site.play(5 * HOUR)
    assert (site.unserved_hours, site.replaced) == (3, [])


def test_a_job_waits_for_whole_nodes_and_gets_the_one_that_the_pool_gives_back():
    jobs = [Job(1 * MINUTE, HOUR, 16), Job(2 * MINUTE, 5 * MINUTE, 1)]
    site = BusyFleet(nodes("n[1-2]"), jobs, size=0, autoscale={"max": 2, "hold": "10m"})
    for minute, pods in ((0, 1), (10, 0), (30, 1)):
        site.at(minute * MINUTE, lambda pods=pods: site.scale(pods))
    site.play(HOUR)
    assert site.finish_the_queue() == [0, 19 * MINUTE]
    assert site.unserved_hours == pytest.approx((3 + 30) / 60)  # the pool takes no node that runs a job


@pytest.mark.parametrize(("hour", "hours"), [(1820, 7), (3492, 6)], ids=["short faults and an outage", "GPUs"])
def test_skipping_rounds_changes_no_result(hour, hours):
    start, end = hour * HOUR, (hour + hours) * HOUR
    stretch = [fault for fault in read_faults() if start <= fault.start < end]
    faults = [fault._replace(start=fault.start - start, end=fault.end - start) for fault in stretch]
    failing = sorted({fault.node for fault in faults})

    def play(may_skip):
        fleet = nodes(",".join([*failing, "spare[1-3]"]))
        site = FailingFleet(fleet, faults, size=len(failing), repair={"max_unhealthy": 5})
        site.play(end - start, may_skip=may_skip)
        return site

    skipping, whole = play(True), play(False)
    assert skipping.rounds < whole.rounds == hours * 12
    assert whole.replaced
    assert whole.wipes
    for result in ("spans", "replaced", "wipes", "record", "claims", "objects", "pods", "nodes"):
        assert getattr(skipping, result) == getattr(whole, result), result
