"""Reservations, time limits and the queue, as a pool's plan meets them."""

from dataclasses import replace

import pytest

from pulumi_spur.hostlist import expand
from pulumi_spur_provider.plan.membership import waiting_jobs
from pulumi_spur_provider.plan.model.fleet import Queue, Reservation, WaitingJob
from pulumi_spur_provider.plan.model.observation import Observation
from pulumi_spur_provider.plan.model.program import Program
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.times import HOUR, instant, moment
from support.plans import HOME, NODES, Outcome, cluster, fleet, machines, pool, running

NOW = "2027-03-01T09:00Z"
BY_DAY = {"size": 0, "schedule": [{"start": "0 8 * * *", "duration": "10h", "size": 3}]}


def later(hours):
    return moment(instant(NOW)) + hours * HOUR


def reserved(names, start=24, end=28):
    return replace(fleet(), reservations=(Reservation("firmware", later(start), later(end), frozenset(expand(names))),))


def gpus(on, **given):
    return pool(on, at=NOW, **{"partition": "gpu", "size": 3} | given)


@pytest.mark.parametrize(
    ("hours", "terms", "names"),
    [
        ((24, 28), {}, "gpu[02-04]"),
        ((-5, -1), {}, "gpu[01-03]"),
        ((-1, 1), {}, "gpu[02-04]"),  # it has begun since a snapshot was taken
        ((24, 28), {"until": "2027-03-02T09:00Z"}, "gpu[01-03]"),
        ((24, 28), {"until": "2027-03-02T09:01Z"}, "gpu[02-04]"),
        ((9, 12), BY_DAY, "gpu[01-03]"),
        ((8, 12), BY_DAY, "gpu[02-04]"),
        ((9, 12), BY_DAY | {"size": 1}, "gpu[02-04]"),  # any of them may be the one that stays
    ],
)
def test_a_node_is_passed_over_if_it_is_reserved_within_the_loan(hours, terms, names):
    outcome = gpus(reserved("gpu01", *hours), **terms)
    assert (outcome.names, "node-reserved" in outcome.warnings) == (names, False)


def test_too_few_names_the_reserved_nodes():
    assert gpus(reserved("gpu[01-04]"), until="2027-04-01T00:00Z").errors == {"too-few-nodes": "gpu[01-04]"}


def test_a_pool_with_no_size_leaves_reserved_nodes_out_and_says_so():
    outcome = gpus(reserved("gpu01"), size=None)
    assert (outcome.names, outcome.warnings) == ("gpu[02-06]", {"matches-left-out": "gpu01"})


def test_a_named_node_is_taken_with_a_warning_unless_another_of_its_zone_will_do():
    outcome = pool(reserved("gpu01"), at=NOW, nodes="gpu[01-02]")
    assert outcome.names == "gpu[01-02]"
    assert outcome.warnings == {"node-reserved": "gpu01"}
    assert pool(reserved("gpu01"), at=NOW, nodes="gpu01,gpu04", size=1).names == "gpu04"


def test_a_member_stays_when_it_is_reserved_and_its_plan_is_the_same():
    before = gpus(fleet()).accepted
    calm, warned = (gpus(running(on, HOME, before), before=before) for on in (fleet(), reserved("gpu01")))
    assert warned.accepted == calm.accepted
    assert warned.warnings == {"node-reserved": "gpu01"}


def test_a_worker_of_the_cluster_is_labelled_although_it_is_reserved():
    outcome = pool(running(reserved("svc2"), HOME), at=NOW, partition="services", size=1)
    assert (outcome.names, outcome.warnings) == ("svc2", {})


@pytest.mark.parametrize(
    ("busy", "free_at", "mode", "names"),
    [
        ("gpu[01-06]", {"gpu01": 5, "gpu04": 2, "gpu05": 90, "gpu03": 1, "gpu06": 1}, "wait", "gpu[03-05]"),
        ("gpu[02-06]", {"gpu04": 1}, "wait", "gpu[01-03]"),
        ("gpu[01-06]", {"gpu01": 5, "gpu04": 2}, "share", "gpu[01-03]"),
    ],
)
def test_waiting_takes_in_each_zone_what_is_free_soonest(busy, free_at, mode, names):
    on = replace(fleet(busy=busy), free_at={name: later(hours) for name, hours in free_at.items()})
    assert gpus(on, busy_nodes=mode).names == names


def test_the_preview_says_when_and_the_plan_keeps_none_of_it():
    on = replace(fleet(busy="gpu[01-06]"), free_at={"gpu01": later(2), "gpu02": later(30)})
    outcome = gpus(on, busy_nodes="wait", until="2027-03-02T12:00Z")
    assert (outcome.notes["free-by"], outcome.warnings["busy-throughout"]) == ("gpu[01-03]", "gpu02")
    assert gpus(replace(on, free_at={}), busy_nodes="wait", until="2027-03-02T12:00Z").accepted == outcome.accepted


def test_facts_that_were_not_read_are_said_to_be_missing_only_where_they_matter():
    def codes(on, **given):
        unread = replace(on, reservations=None, free_at=None)
        return gpus(unread, **given).warnings.keys() - {"node-joining"}

    before = gpus(fleet()).accepted
    assert codes(fleet()) == {"reservations-unchecked"}
    assert codes(fleet(busy="gpu[01-06]"), busy_nodes="wait") == {"reservations-unchecked", "time-limits-unchecked"}
    assert codes(running(fleet(), HOME, before), before=before) == set()


def blocked(jobs, on=None, size=2):
    on = running(on or fleet(), HOME)
    queue = Queue(tuple(WaitingJob(number, "big", "ada", *job) for number, job in enumerate(jobs, 1)))
    site, report = Observation(on, "", queue=lambda: queue, program=Program(complete=False)), Report()
    waiting_jobs.check([cluster(on, HOME, nodes="svc[1-2]").accepted, gpus(on, size=size).accepted], (), site, report)
    return Outcome(None, report)


DRAINED = {"states": {"gpu06": ("drain", "bad DIMM")}}
MIXED = {"nodes": NODES | machines("gpu[04-06]", "gpu", 128, gpus=2)}


@pytest.mark.parametrize(
    ("job", "site", "is_named"),
    [
        ((("gpu",), 4, 32), {}, False),
        ((("gpu",), 5, 0), {}, True),
        ((("gpu",), 6, 48), {}, True),
        ((("gpu",), 7, 0), {}, False),  # it never could run
        ((("gpu",), 5, 41), {}, False),
        ((("batch",), 12, 0), {}, False),
        ((("batch", "gpu"), 16, 0), {}, False),
        ((("batch", "gpu"), 17, 0), {}, True),
        ((("batch", "gpu"), 5, 5), {}, True),  # each of its nodes needs a GPU
        (((), 19, 0), {}, True),
        ((("gpu",), 2, 16), MIXED, True),
        ((("gpu",), 2, 10), MIXED, False),
        ((("gpu",), 4, 0), DRAINED, True),  # it must now wait for a repair
        ((("gpu",), 6, 0), DRAINED, True),  # a repair will no longer help
    ],
)
def test_a_waiting_job_is_named_if_it_fitted_before_and_does_not_after(job, site, is_named):
    assert list(blocked([job], fleet(**site)).warnings) == (["jobs-blocked"] if is_named else [])


def test_what_is_said_of_waiting_jobs_stays_short():
    many = blocked([(("gpu",), 5, 40)] * 5000).warning
    assert ("5,000" in many, " 11, 12, " in many, len(many) < 2000) == (True, True, True)
