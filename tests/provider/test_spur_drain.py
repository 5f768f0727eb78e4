"""Spur's own drain, which keeps batch jobs off a node: our call, and what each generation then shows."""

from contextlib import ExitStack, closing

import grpc
import pytest

from pulumi_spur_provider.config import settings
from pulumi_spur_provider.errors import ControllerError
from pulumi_spur_provider.spur import spur_pb2 as pb
from pulumi_spur_provider.spur.controller import Controller
from pulumi_spur_sandbox.sandbox import Refusal, Sandbox

GENERATIONS = ["v0.8.0", "v0.9", "v0.12", "v0.14"]
DRAINED = ("DRAIN", "bad GPU")


@pytest.fixture
def connect():
    """Gives a site with the control plane n1 and the workers n2 and n3, and a client of it."""
    with ExitStack() as stack:

        def connect(generation="v0.12", user="root"):
            site = Sandbox({"nodes": {"n[1-4]": {}}}, speed=None, kubernetes=False, generation=generation)
            stack.enter_context(site)
            site.operator.up("n[1-3]")
            site.tick(2)
            config = {"spur:controller": site.address, "spur:token": site.token(user)}
            client = Controller(settings.resolve(config.get, {}), sleep=lambda _: None)
            return site, stack.enter_context(closing(client))

        yield connect


def state_of(site, name):
    node = site.operator.inventory()[name]
    return pb.NodeState.Name(node.state), node.state_reason


@pytest.mark.parametrize("generation", GENERATIONS[1:])
def test_a_drain_leaves_a_member_running_and_outlasts_its_removal(connect, generation):
    site, client = connect(generation)
    site.operator.drain("n2", "firmware")
    client.drain("n2", "bad GPU")
    site.tick()
    assert (state_of(site, "n2"), client.status().active("n2")) == (DRAINED, True)
    client.remove("n2", 30, force=False)
    site.nodes["n2"].boot()
    site.tick()
    assert (state_of(site, "n2"), site.nodes["n2"].wipes) == (DRAINED, 1)


@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize("ticks_before", [0, 4], ids=["not yet down", "down"])
def test_a_dead_node_that_is_drained_shows_only_in_the_clusters_status(connect, generation, ticks_before):
    site, client = connect(generation)
    site.nodes["n2"].crash()
    site.tick(ticks_before)
    client.drain("n2", "bad GPU")
    site.tick(5)
    assert (state_of(site, "n2"), client.status().components["n2"].state) == (DRAINED, "unknown")
    site.nodes["n2"].boot()
    site.tick()
    assert (state_of(site, "n2"), client.status().active("n2")) == (DRAINED, True)


@pytest.mark.parametrize(
    ("generation", "state"),
    [("v0.8.0", ("IDLE", "")), ("v0.9", ("IDLE", "")), ("v0.12", ("DOWN", "bad GPU")), ("v0.14", ("DOWN", "bad GPU"))],
)
def test_early_releases_forget_a_drain_in_a_clean_reboot(connect, generation, state):
    site, client = connect(generation)
    client.drain("n4", "bad GPU")
    site.nodes["n4"].shut_down()
    site.nodes["n4"].boot()
    site.tick()
    assert state_of(site, "n4") == state


def test_a_job_runs_on_and_its_node_can_still_turn_down(connect):
    site, client = connect()
    job = site.operator.submit("n4")
    client.drain("n4", "bad GPU")
    assert (state_of(site, "n4"), site.operator.jobs()[job].state) == (("DRAINING", "bad GPU"), "running")
    site.nodes["n4"].crash()
    site.tick(4)
    site.nodes["n4"].boot()
    site.tick()
    assert (state_of(site, "n4"), site.operator.jobs()[job].state) == (("DOWN", "bad GPU"), "node_fail")


@pytest.mark.parametrize("generation", GENERATIONS[:-1])
def test_early_releases_let_anybody_drain(connect, generation):
    site, client = connect(generation, user="guest")
    client.drain("n2", "bad GPU")
    assert state_of(site, "n2") == DRAINED


def test_the_latest_release_wants_an_admin(connect):
    site, client = connect("v0.14", user="guest")
    with pytest.raises(ControllerError) as refusal:
        client.drain("n2", "bad GPU")
    assert (refusal.value.is_denied, state_of(site, "n2")) == (True, ("IDLE", ""))
    assert client.how_to_be_admin in str(refusal.value)


def test_an_unknown_node_is_refused(connect):
    _, client = connect()
    with pytest.raises(ControllerError, match="n9") as refusal:
        client.drain("n9", "bad GPU")
    assert refusal.value.is_refusal


def test_a_call_that_gets_no_answer_is_repeated(connect):
    site, client = connect()

    def fail_once(method, request, proceed):
        if method == "DrainNode":
            site.intercept = None
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "no leader")
        return proceed()

    site.intercept = fail_once
    client.drain("n2", "bad GPU")
    assert (site.intercept, state_of(site, "n2")) == (None, DRAINED)
