"""What the providers read of the batch side, from a controller and from a snapshot."""

import json
from collections import Counter
from contextlib import closing

import grpc
import pytest

from pulumi_spur.hostlist import fold
from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.model.fleet import Machine, Node
from pulumi_spur_provider.plan.syntax.times import in_iso
from pulumi_spur_provider.run import snapshot
from pulumi_spur_provider.run.session import Session
from pulumi_spur_provider.spur import batch
from pulumi_spur_provider.spur import spur_pb2 as pb
from pulumi_spur_sandbox.sandbox import Refusal
from support.stack import Stack

FLEET = {
    "partitions": {"svc": {"nodes": "s[1-2]"}, "gpu": {"nodes": "g[1-4]"}},
    "nodes": {"s[1-2]": {}, "g[1-4]": {"gpus": 8}},
}
BUSY_SITE = FLEET | {
    "jobs": [{"node": "g2"}, {"node": "g3", "time_limit": "9h"}, {"node": "g4", "time_limit": "2h"}],
    "queue": [{"partition": "gpu", "nodes": 4, "gpus": 32, "name": "big", "user": "ada"}],
    "reservations": [{"nodes": "g1", "name": "firmware", "start": "2d", "duration": "4h"}],
}
WAITING = {"partition": "gpu", "size": 1, "busy_nodes": "wait"}


@pytest.fixture
def stack_on(stepped):
    """With auth disabled, Spur hides no job."""

    def stack_on(fleet, auth="disabled", **pools):
        stack = Stack(stepped(fleet, auth=auth), {"nodes": "s[1-2]"}, pools)
        stack.up(preview=False)
        return stack

    return stack_on


def planned(run, pool="p"):
    return fold(run.seen["pool", pool]["members"])


def jobs_blocked(run):
    """Return the text of that warning, which alone has the numbers."""
    (warning,) = (each for each in run.report.warnings if each.code == "jobs-blocked")
    return warning.summary


@pytest.mark.spurctld
def test_the_controllers_answers_are_read(running):
    site = running(BUSY_SITE, auth="disabled", kubernetes=False)
    with closing(Session({}.get, site.environment)) as session:
        source = session.source(preview=True)
        fleet, queue, now = source.fleet, source.queue, source.now
    (reservation,), (job,) = fleet.reservations, queue.jobs
    assert (reservation.name, reservation.nodes, reservation.end - reservation.start) == ("firmware", {"g1"}, 4 * 3600)
    assert round((reservation.start - now) / 3600) == 48
    assert {name: round((end - now) / 3600) for name, end in fleet.free_at.items()} == {"g3": 9, "g4": 2}
    assert (job.name, job.user, job.partitions, job.nodes, job.gpus) == ("big", "ada", ("gpu",), 4, 32)
    assert not queue.may_be_partial


def test_a_snapshot_gives_the_live_preview_and_an_older_one_says_what_it_lacks(stack_on, tmp_path):
    stack = stack_on(BUSY_SITE)
    stack.pools["p"] = WAITING
    live, file = stack.preview(), tmp_path / "snapshot.json"
    assert planned(live) == "g4"
    assert "jobs-blocked" in live.warnings
    assert 'job 4 ("big" of "ada")' in live.text
    with closing(Session({}.get, stack.sandbox.environment)) as session:
        source = session.source(preview=True)
        file.write_text(snapshot.take(source, source.kubernetes(None)).text())
    stack.sandbox.environment["SPUR_SNAPSHOT"] = str(file)
    assert stack.preview().session.log.lines[1:] == live.session.log.lines

    older = json.loads(file.read_text())
    del older["queue"], older["spur"]["reservations"], older["spur"]["free_at"]
    file.write_text(json.dumps(older))
    run = stack.preview()
    assert "reservations-unchecked" in run.warnings
    assert "queue-unchecked" in run.notes


def test_no_input_changes_with_the_clock_or_the_queue(stack_on):
    stack = stack_on(BUSY_SITE)
    stack.pools["p"] = WAITING
    first = stack.preview().seen["pool", "p"]
    stack.sandbox.set_time(in_iso(stack.sandbox.operator.time() + 600))
    stack.sandbox.operator.cancel(4)
    stack.sandbox.operator.enqueue("gpu", nodes=4, name="bigger", hold=True)
    second = stack.preview().seen["pool", "p"]
    assert keys.REVIEW in first
    assert second == first


def test_each_is_read_once_and_the_queue_only_where_batch_loses_a_node(stack_on):
    def reads(run):
        stack.sandbox.calls.clear()
        run()
        calls = stack.sandbox.calls
        return Counter("queue" if list(getattr(each, "states", ())) == [0] else method for method, each in calls)

    stack = stack_on(FLEET)
    stack.pools = {"p": {"partition": "gpu", "size": 2}, "q": {"partition": "gpu", "size": 1}}
    growing = reads(stack.preview)
    assert [growing[name] for name in ("ListReservations", "GetJobs", "queue")] == [1, 1, 1]
    applying = reads(lambda: stack.up(preview=False))
    assert [applying[name] for name in ("ListReservations", "queue")] == [1, 1]
    assert reads(stack.preview)["queue"] == 0


def test_a_new_or_rebuilt_clusters_own_nodes_count(stepped):
    site = stepped(FLEET | {"queue": [{"partition": "gpu", "nodes": 2}]}, auth="disabled")
    stack = Stack(site, {"nodes": "s1,g1"}, {"p": {"nodes": "g[2-3]"}})
    assert "1 of its 4 nodes" in jobs_blocked(stack.preview())
    stack.pools["p"]["nodes"] = "g2"
    stack.up(preview=False)
    stack.cluster = {"nodes": "s2,g[1,3]", "control_plane_nodes": "s2", "allow_rebuild": "s1"}
    assert "1 of its 2 nodes" in jobs_blocked(stack.preview())


def test_a_queue_that_a_token_hides_does_not_pass_for_empty(stack_on):
    stack = stack_on(BUSY_SITE, auth="permissive")
    stack.pools["p"] = WAITING
    preview = stack.preview()
    assert ("queue-unchecked" in preview.notes, preview.notes["free-by"]) == (True, "g2")
    assert "none of theirs" in preview.text
    assert "no end is known" in preview.text


def test_a_controller_that_gives_neither_queue_nor_reservations_fails_no_update(stack_on):
    def refuse(method, request, proceed):
        if method == "ListReservations":
            raise Refusal(grpc.StatusCode.UNIMPLEMENTED, "")
        if method == "GetJobs" and list(request.states) == [batch.PENDING]:
            raise Refusal(grpc.StatusCode.OUT_OF_RANGE, "the message is too large")
        return proceed()

    stack = stack_on(FLEET)
    stack.sandbox.intercept, stack.pools["p"] = refuse, {"nodes": "g1"}
    run = stack.up()
    assert "reservations-unchecked" in run.warnings
    assert "queue-unchecked" in run.notes
    assert stack.members("p") == {"g1": "member"}


def job(nodes, limit=60, cpus=2, state=1):
    timing = {"start_time": pb.Time(seconds=1000), "time_limit": pb.Time(seconds=limit)}
    return pb.JobInfo(nodelist=nodes, state=state, resources=pb.Allocation(cpus=cpus), **timing)


@pytest.mark.parametrize(
    ("jobs", "end"),
    [
        ([job("n1", cpus=4)], 1060),
        ([job("n[1-2]", cpus=8)], 1060),
        ([job("n1"), job("n1", limit=90)], 1090),
        ([job("n1"), job("n1", limit=0)], None),
        ([job("n1")], None),  # a hidden job has the other CPUs
        ([job("n1", cpus=4, state=batch.SUSPENDED)], None),
        ([job("n1", cpus=4, limit=2**60)], None),
    ],
)
def test_a_node_is_free_when_its_last_job_must_end(jobs, end):
    assert batch.free_at(jobs, {"n1": Node(Machine(), allocated_cpus=4)}).get("n1") == end


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("2027-03-01T08:00:00.123456789+00:00", "2027-03-01T09:00:00.123456789+00:00"),
        ("1970-01-01T00:00:00+00:00", "+10194-01-01T00:00:00+00:00"),
    ],
)
def test_any_time_that_spur_writes_is_read(start, end):
    (found,) = batch.reservations([pb.ReservationInfo(name="r", start_time=start, end_time=end, nodes="n1,n2")])
    assert found.start <= 1803888000 < found.end
    assert found.nodes == {"n1", "n2"}
