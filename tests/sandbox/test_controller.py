"""What the stand-in does that the recordings do not show."""

import grpc
import pytest

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.spur import spur_pb2 as pb
from pulumi_spur_sandbox.sandbox import Refusal, Sandbox


def wipes(sandbox):
    return {name: node.wipes for name, node in sandbox.nodes.items() if node.wipes}


def state_of(sandbox, name):
    node = sandbox.operator.inventory(name).get(name)
    return node and (pb.NodeState.Name(node.state), node.state_reason)


@pytest.mark.parametrize(
    ("generation", "probe", "after_shutdown", "admin_kubeconfig"),
    [
        ("v0.8.0", "UNIMPLEMENTED", None, "OK"),
        ("v0.9", "INVALID_ARGUMENT", None, "PERMISSION_DENIED"),
        ("v0.12", "INVALID_ARGUMENT", ("DOWN", "shutdown"), "PERMISSION_DENIED"),
        ("v0.14", "INVALID_ARGUMENT", ("DOWN", "shutdown"), "PERMISSION_DENIED"),
    ],
)
def test_generations(generation, probe, after_shutdown, admin_kubeconfig, start_cluster, code_of, api_server):
    sandbox = start_cluster(generation=generation, allow_admin_kubeconfig=False, kubernetes=api_server)
    assert code_of(sandbox, "ClusterAddNodes", caller="root") == probe
    assert code_of(sandbox, "ClusterRemoveNodes", caller="root") == probe
    assert code_of(sandbox, "ClusterKubeconfig", caller="root", admin=True) == admin_kubeconfig

    sandbox.nodes["n2"].shut_down()
    sandbox.tick()
    assert state_of(sandbox, "n2") == after_shutdown
    assert "n2" in sandbox.operator.members()

    sandbox.nodes["n2"].boot()
    sandbox.tick()
    assert state_of(sandbox, "n2") == ("IDLE", "")
    assert (sandbox.operator.roles()["n2"], sandbox.nodes["n2"].component_state) == ("worker", "active")


@pytest.mark.parametrize(("generation", "phase"), [("v0.8.0", "provisioning"), ("v0.9", "ready")])
def test_only_the_first_generation_waits_for_workers(generation, phase, start):
    sandbox = start(generation=generation)
    sandbox.nodes["n2"].failing = True
    sandbox.operator.up("n[1-3]")
    sandbox.tick(4)
    assert sandbox.operator.status().phase == phase


@pytest.mark.parametrize(("generation", "state"), [("v0.9", ("IDLE", "")), ("v0.12", ("DOWN", "bad DIMM"))])
def test_a_hold_across_a_reboot(generation, state, start):
    sandbox = start(generation=generation)
    sandbox.operator.drain("n2", "bad DIMM")
    sandbox.nodes["n2"].shut_down()
    sandbox.nodes["n2"].boot()
    sandbox.tick()
    assert state_of(sandbox, "n2") == state
    sandbox.operator.resume("n2")
    assert state_of(sandbox, "n2") == ("IDLE", "")


@pytest.mark.parametrize("agent_servers", [False, True])
def test_a_removal_is_abandoned_when_its_client_goes(agent_servers, start_cluster, client, eventually):
    sandbox = start_cluster(agent_servers=agent_servers)
    ended = []

    def note_the_end(method, request, proceed):
        try:
            return proceed()
        finally:
            ended.append(method)

    sandbox.intercept = note_the_end
    with sandbox.nodes["n2"].hold_drain() as reached:
        removal = client(sandbox, "ClusterRemoveNodes", future=True, nodes="n2", caller="root")
        assert reached.wait(30)
        removal.cancel()
        eventually(lambda: ended)
    sandbox.tick(2)
    assert (sandbox.operator.members(), sandbox.operator.roles()["n2"], wipes(sandbox)) == ({"n1", "n3"}, "worker", {})
    with pytest.raises(Refusal, match="n2 is not in the cluster"):
        sandbox.operator.remove("n2")
    with pytest.raises(SpurError, match="cannot run on n2"):
        sandbox.operator.submit("n2")

    sandbox.operator.add("n2")
    assert sandbox.operator.remove("n2").accepted
    assert wipes(sandbox) == {"n2": 1}


def test_a_held_drain_goes_on_when_released(start_cluster, client):
    sandbox = start_cluster()
    with sandbox.nodes["n2"].hold_drain() as reached:
        removal = client(sandbox, "ClusterRemoveNodes", future=True, nodes="n2", caller="root")
        assert reached.wait(30)
        sandbox.tick()
        assert not removal.done()
    assert removal.result().accepted
    assert wipes(sandbox) == {"n2": 1}


@pytest.mark.parametrize(("reset", "wiped"), [(True, ["n1"]), (False, [])])
def test_down_wipes_only_what_runs_and_only_with_reset(reset, wiped, start_cluster):
    sandbox = start_cluster()
    seen = []
    sandbox.on_wipe = lambda name: seen.append((name, name in sandbox.operator.roles()))
    sandbox.nodes["n2"].crash()
    sandbox.nodes["n3"].failing = True
    sandbox.operator.down(reset)
    sandbox.tick(2)
    assert (sandbox.operator.roles(), list(wipes(sandbox))) == ({}, wiped)
    assert seen == [(name, True) for name in wiped]


def test_a_token_shows_only_its_own_users_jobs(start, client):
    sandbox = start({"nodes": {"n1": {"cpus": 4}}, "jobs": [{"node": "n1", "user": "ada", "cpus": 4}]})

    def users(token):
        return [job.user for job in client(sandbox, "GetJobs", token).jobs]

    assert (users(None), users(sandbox.token("ada")), users(sandbox.token())) == (["ada"], ["ada"], [])
    (node,) = client(sandbox, "GetNodes", sandbox.token()).nodes
    assert (node.state, node.alloc_resources.cpus) == (pb.ALLOCATED, 4)


def test_a_drained_node_finishes_its_jobs(start):
    sandbox = start(auth="required")
    job = sandbox.operator.submit("n1")
    sandbox.operator.drain("n1", "firmware")
    assert state_of(sandbox, "n1") == ("DRAINING", "firmware")
    sandbox.operator.cancel(job)
    assert state_of(sandbox, "n1") == ("DRAIN", "firmware")


def test_a_lost_node_ends_its_jobs(start, client):
    sandbox = start()
    sandbox.operator.submit("n1")
    sandbox.nodes["n1"].crash()
    sandbox.tick(3)
    assert state_of(sandbox, "n1") == ("MIXED", "")
    sandbox.tick()
    assert state_of(sandbox, "n1") == ("DOWN", "Not responding")
    assert not client(sandbox, "GetJobs", states=[1]).jobs


def test_a_node_whose_record_is_deleted_registers_again(start, client, code_of):
    sandbox = start()
    sandbox.operator.submit("n1")
    assert code_of(sandbox, "DeregisterNode", name="n1") == "FAILED_PRECONDITION"
    assert client(sandbox, "DeregisterNode", name="n1", force=True).evicted_jobs_count == 1
    assert state_of(sandbox, "n1") is None
    sandbox.tick(2)
    assert state_of(sandbox, "n1") == ("IDLE", "")


def test_inventory_details(start, client):
    sandbox = start()
    sandbox.add_node("big", features=["nvme"], labels={"rack": 1, "old": True})
    client(sandbox, "CreatePartition", name="second", selector={"rack": "2"})
    sandbox.operator.relabel("big", {"rack": "2", "old": None})
    sandbox.reserve("big", "maintenance")
    node = sandbox.operator.inventory()["big"]
    assert (node.features, node.partitions, dict(node.labels)) == (["nvme"], ["batch", "second"], {"rack": "2"})
    assert node.active_reservation == "maintenance"


def test_kubeconfigs_of_users(start_cluster, code_of):
    sandbox = start_cluster()
    assert code_of(sandbox, "ClusterKubeconfig", caller="ada", user="bob") == "PERMISSION_DENIED"
    assert code_of(sandbox, "ClusterKubeconfig", sandbox.token("ada"), caller="root", user="bob") == "PERMISSION_DENIED"
    assert code_of(sandbox, "ClusterKubeconfig", caller="root", user="bob") == "UNAVAILABLE"


def test_a_lost_reply(start_cluster, code_of):
    sandbox = start_cluster()

    def lose_the_reply(method, request, proceed):
        proceed()
        raise Refusal(grpc.StatusCode.UNAVAILABLE, "connection reset")

    sandbox.intercept = lose_the_reply
    assert code_of(sandbox, "ClusterAddNodes", nodes="n4", caller="root") == "UNAVAILABLE"
    assert "n4" in sandbox.operator.members()
    assert [(method, request.nodes) for method, request in sandbox.calls] == [("ClusterAddNodes", "n4")]


def test_a_stopped_controller_does_nothing_and_forgets_nothing(start, code_of):
    sandbox = start(tls=True)
    sandbox.operator.up("n[1-2]")
    sandbox.stop_controller()
    sandbox.add_node("late")
    sandbox.tick(10)
    assert code_of(sandbox, "Ping") == "UNAVAILABLE"
    sandbox.start_controller()
    assert code_of(sandbox, "Ping") == "OK"
    assert (sandbox.operator.members(), sandbox.operator.roles()) == ({"n1", "n2"}, {})
    sandbox.tick()
    assert {state_of(sandbox, name) for name in sandbox.nodes} == {("IDLE", "")}


def test_a_running_clock(start_cluster):
    assert start_cluster(speed=3000).operator.status().phase == "ready"


def test_ten_thousand_nodes(start):
    sandbox = start({"nodes": {"gpu[00001-10000]": {"gpus": 8}}})
    assert sum(len(node.total_resources.gpus) for node in sandbox.operator.inventory().values()) == 80_000


def test_the_environment_leaves_nothing_to_defaults(start, code_of):
    sandbox = start(auth="required")
    assert sandbox.environment["SPUR_CONTROLLER_ADDR"] == sandbox.address
    assert code_of(sandbox, "ClusterUp", sandbox.environment["SPUR_AUTH_TOKEN"], nodes="n1", caller="ada") == "OK"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"generation": "july"}, "Choose from v0.14, v0.12, v0.9, v0.8.0"),
        ({"auth": "on"}, "Choose from permissive"),
        ({"generation": "v0.8.0", "auth": "required"}, "checks no tokens"),
        ({"native_auth": True}, 'need generation="v0.14"'),
        ({"speed": 0}, "above 0"),
        ({"pod_cidr": "10.0.0.0/25"}, "/24 or more"),
        ({"spurctld": "/no/such/program"}, "not a program"),
        ({"spurctld": "/no/such/program", "tls": True}, "no TLS"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(SpurError, match=message), Sandbox(kubernetes=False, **options):
        pass


@pytest.mark.parametrize(
    ("name", "machine", "message"),
    [("n1", {}, "already has"), ("m[1-2]", {}, "not the name of one node"), ("m1", {"cpu": 1}, 'unknown input "cpu"')],
)
def test_bad_new_nodes(name, machine, message, start):
    with pytest.raises(SpurError, match=message):
        start().add_node(name, **machine)
