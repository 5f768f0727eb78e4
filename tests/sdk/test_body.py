"""When a program's body has ended, what is declared outside it, and failures that Pulumi would go on after."""

import asyncio

import pulumi
import pytest

import pulumi_spur as spur
from pulumi_spur import _body, _engine
from pulumi_spur_provider.plan.syntax import command
from support.monitor import Monitor


@pytest.fixture(autouse=True)
def _less_patience(monkeypatch):
    monkeypatch.setattr(_body, "_TICK", 0.01)


def cluster():
    return spur.ScopedK0sCluster("c", nodes="svc[1-2]")


def pool(name, home):
    return spur.NodePool(name, cluster=home, partition="gpu", size=1)


def late(described):
    return {each.resource: each.late for each in described.declarations}


def test_a_description_waits_for_an_invoke_however_long_that_takes():
    def body():
        home = cluster()
        pulumi.runtime.invoke("test:index:slow", {})
        pool("after", home)

    described = Monitor(invoke_seconds=0.6).run(body).program("c-claim")
    assert (described.complete, late(described)) == (True, {"c": False, "after": False})


def test_what_a_body_declares_after_an_await_is_not_late_and_an_apply_that_runs_meanwhile_is():
    async def main():
        home = cluster()
        pulumi.Output.from_input(1).apply(lambda _: pool("applied", home).urn)
        await asyncio.sleep(0.02)
        pool("after", home)

    described = Monitor().run(lambda: pulumi.run(main)).program("c-claim")
    assert (described.complete, late(described)) == (True, {"c": False, "applied": True, "after": False})


def test_a_cluster_in_an_apply_is_late_and_so_are_its_pools():
    monitor = Monitor().run(lambda: pulumi.Output.from_input(1).apply(lambda _: pool("p", cluster()).urn))
    assert late(monitor.program("c-claim")) == {"c": True, "p": True}


def test_a_body_that_waits_for_our_output_does_not_hang():
    async def main():
        home = cluster()
        await pool("first", home).hostlist.future()
        pool("second", home)

    monitor = Monitor().run(lambda: pulumi.run(main))
    assert not monitor.program("first-claim").complete
    assert monitor.program("second-claim").complete
    assert not any(late(monitor.program("second-claim")).values())


def test_a_body_that_raises_is_not_complete():
    def body():
        cluster()
        raise ValueError("before its pools")

    monitor = Monitor()
    with pytest.raises(ValueError, match="before its pools"):
        monitor.run(body)
    assert not monitor.program("c-claim").complete


def waits_for_a_resource():
    home = cluster()
    pulumi.CustomResource("test:index:Slow", "slow").id.apply(lambda _: pool("hidden", home).urn)


def test_a_registration_that_fails_stops_the_program():
    with pytest.raises(pulumi.RunError, match='test:index:Slow "slow" did not succeed'):
        Monitor(failing=["slow"]).run(waits_for_a_resource)


def test_continue_on_error_is_left_to_the_providers(monkeypatch):
    monkeypatch.setattr(_engine, "command", lambda: command.parse(["up", "--continue-on-error"], {}))
    assert "c-membership" in Monitor(failing=["slow"]).run(waits_for_a_resource).requests
