"""The subcommands of `pulumi-spur sandbox`."""

import shlex
import signal
from contextlib import ExitStack, closing

import pytest
from click.testing import CliRunner

from pulumi_spur._cli import main
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_provider.spur import spur_pb2 as pb
from pulumi_spur_sandbox.kubernetes.objects import NODES
from pulumi_spur_sandbox.terminal import control
from pulumi_spur_sandbox.terminal.commands import Commands

FLEET = {"partitions": {"batch": {"nodes": "ALL"}}, "nodes": {"n[1-4]": {"cpus": 4, "labels": {"zone": "a"}}}}


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    monkeypatch.delenv(control.VARIABLE, raising=False)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # the command would replace pytest's handlers


@pytest.fixture
def start(stepped, monkeypatch):
    with ExitStack() as stack:

        def start(**options):
            site = stepped(FLEET, **options)
            monkeypatch.setenv(control.VARIABLE, stack.enter_context(control.serve(Commands(site).run)))
            return site

        yield start


@pytest.fixture
def site(start):
    return start(kubernetes=False)


def run(line, code=0):
    result = CliRunner().invoke(main, ["sandbox", *shlex.split(line)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def states(site):
    return [node.state for node in site.operator.inventory().values()]


def test_power(site):
    run("crash n[1-2]")
    run("shut-down n3")
    assert states(site) == [pb.IDLE, pb.IDLE, pb.DOWN, pb.IDLE]
    site.tick(4)
    assert states(site) == [pb.DOWN, pb.DOWN, pb.DOWN, pb.IDLE]
    run("boot n1 n3")
    site.tick()
    assert states(site) == [pb.IDLE, pb.DOWN, pb.IDLE, pb.IDLE]


def test_jobs(site):
    assert (run("submit n1"), run("submit n2 --cpus 4 --name big --user ada")) == ("1\n", "2\n")
    assert states(site) == [pb.MIXED, pb.ALLOCATED, pb.IDLE, pb.IDLE]
    run("cancel 2")
    assert states(site) == [pb.MIXED, pb.IDLE, pb.IDLE, pb.IDLE]


def test_the_queue_reservations_and_the_clock(site):
    assert run("set-time 2027-03-01T09:00+01:00") == "the controller's time is Mon 2027-03-01 08:00 UTC\n"
    run("submit n1 --cpus 4 --time-limit 1h")
    run("reserve n4 --start 1h --duration 1d --name firmware")
    assert run("enqueue batch --nodes 3 --time-limit 2h") == "2\n"
    assert [job.state for job in site.operator.jobs().values()] == ["running", "pending"]
    assert run("set-time +1h5m") == "the controller's time is Mon 2027-03-01 09:05 UTC\n"
    assert states(site) == [pb.MIXED, pb.MIXED, pb.MIXED, pb.IDLE]
    assert site.operator.inventory()["n4"].active_reservation == "firmware"
    for command, message in [
        ("set-time 2027-03-01T09:00", "has no UTC offset"),
        ("set-time 20270401", "20270401"),
        ("set-time +soon", "is not a duration"),
        ("enqueue bacth", 'Did you mean "batch"?'),
        ("enqueue batch --nodes 0", "nodes"),
        ("reserve n1 --duration soon", "is not a duration"),
    ]:
        result = CliRunner().invoke(main, ["sandbox", *command.split()], catch_exceptions=False)
        assert (result.exit_code, message in result.stderr) == (1, True), result.stderr


def test_drain_resume_and_relabel(site):
    run("drain n[1-2] --reason 'bad DIMM'")
    run("resume n2")
    run("relabel n[1-2] rack=7,ssd=true zone-")
    records = site.operator.inventory()
    assert (states(site)[:2], records["n1"].state_reason) == ([pb.DRAIN, pb.IDLE], "bad DIMM")
    assert [dict(records[name].labels) for name in ("n2", "n3")] == [{"rack": "7", "ssd": "true"}, {"zone": "a"}]


@pytest.mark.parametrize(("option", "wipes"), [("", 1), ("--no-reset", 0)])
def test_a_cluster_from_up_to_down(option, wipes, site):
    run("up n[1-3] --control-plane n2")
    run("add n4")
    site.tick(2)
    site.nodes["n3"].undrainable = True
    assert "n3 could not be drained" in run("remove n3", code=1)
    run("remove n3 --force")
    assert site.operator.roles() == {"n1": "worker", "n2": "controller", "n4": "worker"}
    run(f"down {option}")
    site.tick(2)
    assert (site.operator.roles(), site.nodes["n1"].wipes) == ({}, wipes)


def test_the_kubeconfig_shows_a_node_cut_off_and_reconnected(start):
    site = start()
    run("up")
    site.tick(2)
    run("cut-off n[2-3]")
    run("reconnect n3")
    with closing(Api(run("kubeconfig"))) as api:
        ready = {node["metadata"]["name"]: node["status"]["conditions"][0]["status"] for node in api.list(NODES)}
    assert ready == {"n2": "Unknown", "n3": "True", "n4": "True"}


def test_gpus_fail_and_are_mended(start):
    site = start()
    for name, gpus in (("g1", 4), ("g2", 4), ("g3", 2)):
        site.add_node(name, gpus=gpus)
    run("up n1 g[1-3] --control-plane n1")
    site.tick(2)
    run("fail-gpu g[1-2]")
    run("fail-gpu g3 --index 1 --by-label")
    run("mend-gpus g2")
    assert "g3 has no GPU 3" in run("fail-gpu g[1-3] --index 3", code=1)
    nodes = list(site.kubernetes.api.list(NODES))
    assert [node["status"]["allocatable"]["amd.com/gpu"] for node in nodes] == ["3", "4", "2"]
    assert nodes[2]["metadata"]["labels"]["metricsexporter.amd.com.gpu.1.state"] == "unhealthy"


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("shut-down n[4-6]", 1, "the sandbox has no node n[5-6]. Its nodes are n[1-4]."),
        ("crash n[3-1]", 1, "reversed range"),
        ("crash", 2, "Missing argument"),
        ("fail-gpu n1", 1, "n1 has no GPUs"),
        ("mend-gpus n1", 1, "n1 has no GPUs"),
        ("up ''", 1, "no node was named"),
        ("add n1", 1, "the cluster is down"),
        ("submit n[1-2]", 1, "a job runs on one node"),
        ("submit n1 --cpus 5", 1, "cannot run on n1"),
        ("submit n1 --user ''", 2, "is blank"),
        ("cancel 7", 1, "no job 7"),
        ("cancel 99999999999", 2, "is not in the range"),
        ("relabel n1 zone", 2, '"zone" is neither KEY=VALUE nor KEY-'),
        ("--speed 5 shut-down n1", 2, "--speed is for starting a sandbox"),
    ],
)
def test_bad_input_changes_nothing(line, code, message, site):
    assert message in run(line, code)
    assert (states(site), site.operator.status().phase) == ([pb.IDLE] * 4, "down")


def test_only_the_variable_of_a_running_sandbox_is_heeded(stepped, monkeypatch):
    site = stepped(FLEET, kubernetes=False)
    monkeypatch.setenv("SPUR_CONTROLLER_ADDR", site.address)
    assert "PULUMI_SPUR_SANDBOX is not set" in run("up", code=1)

    with control.serve(Commands(site).run) as address:
        port, secret = address.split(":")
        for value, message in [
            (site.address, "is not a value that a sandbox printed"),
            (f"{port}:{'0' * 32}", "is no longer running"),
            (f"{site.address.split(':')[1]}:{secret}", "is no longer running"),
        ]:
            monkeypatch.setenv(control.VARIABLE, value)
            assert message in run("up", code=1)
    assert (site.calls, site.operator.status().phase) == ([], "down")
