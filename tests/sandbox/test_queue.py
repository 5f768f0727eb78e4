import pytest

from pulumi_spur.hostlist import fold
from pulumi_spur_provider.errors import SpurError

FLEET = {
    "partitions": {"cpu": {"nodes": "c1"}, "gpu": {"nodes": "g[1-4]"}},
    "nodes": {"c1": {}, "g[1-4]": {"gpus": 8}},
}


def jobs(sandbox):
    return [(job.state, fold(job.nodes)) for _, job in sorted(sandbox.operator.jobs().items())]


@pytest.mark.parametrize("auth", ["permissive", "required"])
def test_jobs_wait_for_room_stay_off_lent_nodes_and_end_at_their_limits(start, auth):
    sandbox = start(FLEET, auth=auth)
    sandbox.set_time("2027-03-01T08:00Z")
    sandbox.operator.up("c1,g1")
    sandbox.tick(2)
    sandbox.operator.enqueue("gpu", nodes=2, gpus=16, time_limit="2h", user="ada")
    sandbox.operator.enqueue("gpu", nodes=3, gpus=24)
    sandbox.operator.enqueue("gpu", hold=True)
    assert jobs(sandbox) == [("running", "g[2-3]"), ("pending", ""), ("pending", "")]

    sandbox.set_time("2027-03-01T10:05Z")
    assert jobs(sandbox) == [("timeout", "g[2-3]"), ("running", "g[2-4]"), ("pending", "")]

    sandbox.nodes["g4"].shut_down()
    assert jobs(sandbox)[1] == ("node_fail", "g[2-4]")
    assert sandbox.operator.inventory()["g2"].alloc_resources.cpus == 0


def test_a_reservation_keeps_off_jobs_that_would_run_into_it_and_shows_only_while_it_lasts(start, client):
    sandbox = start(FLEET)
    sandbox.set_time("2027-03-01T08:00Z")
    sandbox.operator.reserve("g[1-2]", name="firmware", start="2027-03-01T13:00+01:00", duration="1h")
    sandbox.operator.enqueue("gpu", time_limit="5h")
    sandbox.operator.enqueue("gpu", time_limit="3h")
    assert jobs(sandbox) == [("running", "g3"), ("running", "g1")]

    def shown(when):
        sandbox.set_time(f"2027-03-01T{when}Z")
        return sandbox.operator.inventory()["g1"].active_reservation, len(
            client(sandbox, "ListReservations").reservations
        )

    assert [shown(when) for when in ("11:50", "12:00", "13:00")] == [("", 1), ("firmware", 1), ("", 0)]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"queue": [{"partition": "gpus"}]}, r'queue\[0\].partition: "gpus" is not one of'),
        ({"queue": [{"partition": "gpu", "nodes": 4, "gpus": 2}]}, "gpus is the job's total"),
        ({"reservations": [{"nodes": "g[4-5]", "duration": "1h"}]}, "the fleet has no g5"),
        ({"reservations": [{"nodes": "g1", "duration": "90s"}]}, "not whole minutes"),
        ({"reservations": [{"nodes": "g1", "duration": "1h", "start": "2027-03-01T08:00"}]}, "no UTC offset"),
        ({"reservations": [{"nodes": "g1", "duration": "1h"}] * 2}, 'is called "maintenance" too'),
        ({"jobs": [{"node": "g1", "time_limit": "long"}]}, "not a duration"),
    ],
)
def test_a_fleet_file_with_a_bad_job_or_reservation_is_refused(start, more, message):
    with pytest.raises(SpurError, match=message):
        start(FLEET | more)
