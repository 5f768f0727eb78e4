"""`pulumi-spur reconcile` on the real engine, among edits, failures, signals and other people's updates."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from support import kube, reconcile
from support.engine import changes, wiped

CLUSTER = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")'
DAY = 'schedule=[{"start": "0 8 * * *", "duration": "10h", "size": 3}]'
NOON, NIGHT = "2027-03-01T12:00Z", "2027-03-01T20:00Z"
RELEASE_0_2 = "7320c37"
OTHER = """
    from pulumi import dynamic

    class Echo(dynamic.ResourceProvider):
        def check(self, olds, news):
            return dynamic.CheckResult(news, [dynamic.CheckFailure("value", "is bad")] * (news["value"] == "bad"))

        def create(self, props):
            return dynamic.CreateResult("id", props)

        def update(self, _id, _olds, news):
            return dynamic.UpdateResult(news)

    class Other(dynamic.Resource):
        pass
"""


def pool(more="", name="day"):
    return f'day = spur.NodePool("{name}", cluster=cluster, partition="gpu", size=1, {DAY}, {more})'


@pytest.fixture
def site(running):
    site = running()
    site.set_time(NOON)
    return site


@pytest.fixture
def stack(site, engine):
    """Two of its nodes are due back."""
    stack = engine(site).program(CLUSTER, pool())
    stack.up()
    site.set_time(NIGHT)
    site.calls.clear()
    return stack


def test_no_edit_is_applied(site, stack, tmp_path):
    options = "opts=pulumi.ResourceOptions({})".format
    edits = [
        ([pool(), 'spur.NodePool("new", cluster=cluster, nodes="cpu01")'], 'pool "new": no update has finished'),
        ([], 'pool "day": the program no longer has it'),
        ([pool('name="day", ' + options('aliases=[pulumi.Alias(name="day")]'), name="light")], "renames it"),
        ([pool(options("retain_on_delete=True"))], "the option retain_on_delete"),
        ([pool(options("protect=True"))], "the option protect"),
        ([pool(f"kubeconfig={site.environment['KUBECONFIG']!r}")], "the program changes kubeconfig"),
        ([pool('requires={"gpu_type": "none"}')], 'error: pool "day": '),
        ([OTHER, pool('reason=Other(Echo(), "other", {"value": "x"}).id')], "not known in a preview"),
    ]
    before = stack.exported()["resources"]
    for parts, why in edits:
        assert why in reconcile.run(stack.program(CLUSTER, *parts), code=3)
    assert (changes(site), stack.exported()["resources"], reconcile.updates(stack)) == ([], before, ["succeeded"])


def test_an_edit_that_was_cancelled_is_not_finished(site, stack, eventually):
    site.set_time(NOON)
    site.nodes["gpu04"].kubelet_delay = "never"
    process = stack.program(CLUSTER, pool('exclude="gpu01"')).start_up()
    eventually(lambda: "gpu04" in site.operator.members())
    assert "skipped: another update has the stack locked" in reconcile.run(stack)
    os.kill(process.pid, signal.SIGINT)
    assert process.follow(print) != 0
    assert "exclude was changed, and the update that did so failed" in reconcile.run(stack, code=3)
    assert "the program changes exclude" in reconcile.run(stack.program(CLUSTER, pool()), code=3)
    assert wiped(site) == set()


def test_a_term_whose_removal_a_person_cancelled_is_finished(site, stack, eventually):
    reconcile.interrupt_in_a_drain(stack, site.nodes["gpu02"], eventually)
    assert (wiped(site), reconcile.pending_deletes(stack)) == ({"gpu02"}, ["day-removal"])
    assert reconcile.run(stack).endswith(" applied.\n")
    assert (wiped(site), reconcile.pending_deletes(stack)) == ({"gpu02", "gpu03"}, [])


def test_a_stack_of_release_0_2_gains_its_removals_and_ends_a_loan_in_one_run(site, engine, tmp_path):
    (directory := tmp_path / RELEASE_0_2).mkdir()
    archive = subprocess.check_output(
        ["git", "archive", RELEASE_0_2, "sdk", "providers"], cwd=Path(__file__).parents[2]
    )
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    # This placement has an input that follows the pool, so it is left out of date.
    follower = 'spur.Placement("all", pools=[day], services={"api": {"replicas": day.members.apply(len)}})'
    stack = engine(site).program(CLUSTER, pool(), follower)
    today = dict(stack.environment)
    stack.environment["PYTHONPATH"] = os.pathsep.join(str(directory / part) for part in ("sdk", "providers"))
    stack.up()
    assert not [urn for urn in stack.urns() if urn.endswith("-removal")]

    stack.environment = today
    site.set_time(NIGHT)
    said = reconcile.run(stack)
    assert 'due: pool "day": add the resource that removes its nodes' in said
    assert ("once more" in said, said.endswith(" applied.\n")) == (False, True)
    assert wiped(site) == {"gpu02", "gpu03"}
    assert reconcile.run(stack).endswith(" nothing is due.\n")
    assert reconcile.updates(stack) == ["succeeded"] * 3


def test_a_cluster_that_is_down_is_not_started(site, stack, eventually):
    site.operator.down()
    eventually(lambda: not site.operator.members() and not any(site.operator.roles().values()))
    assert "it is down, and would be started anew" in reconcile.run(stack, code=3)
    site.stop_controller()
    assert "error: " in reconcile.run(stack, code=1)
    assert changes(site) == []


def test_a_boundary_between_the_check_and_the_update_is_checked_anew(site, stack):
    paused = reconcile.Pause(stack)
    site.set_time("2027-03-02T08:00Z")
    said = paused.resume()
    assert "the plan no longer holds" in said
    assert said.endswith(" nothing is due.\n")
    assert changes(site) == []


@pytest.mark.parametrize("more", ['until="2027-04-01T00:00Z"', "opts=pulumi.ResourceOptions(retain_on_delete=True)"])
def test_another_revision_between_the_check_and_the_update_is_not_undone(site, stack, more):
    paused = reconcile.Pause(stack)
    stack.program(CLUSTER, pool(more)).up()
    stack.program(CLUSTER, pool())
    site.calls.clear()
    assert "the program changes " in paused.resume(code=3)
    assert changes(site) == []
    stack.program(CLUSTER, pool(more)).settled()
    assert reconcile.run(stack).endswith(" nothing is due.\n")


@pytest.mark.parametrize(
    "pulled", [[pool("opts=pulumi.ResourceOptions(protect=True)")], []], ids=["option", "deletion"]
)
def test_a_checkout_that_changes_between_the_check_and_the_update_is_checked_anew(site, stack, pulled):
    def stored():
        """The update that is refused writes the state again, with other ciphertexts."""
        resources = json.loads(stack.run("stack", "export", "--show-secrets").output)["deployment"]["resources"]
        return {each["urn"]: each for each in resources if "dynamic/spur:" in each["type"]}

    paused, before = reconcile.Pause(stack), stored()
    stack.program(CLUSTER, *pulled)
    site.calls.clear()
    assert "the plan no longer holds" in paused.resume(code=3)
    assert (changes(site), stored()) == ([], before)
    stack.program(CLUSTER, pool())
    assert reconcile.run(stack).endswith(" applied.\n")


def test_a_signal_stops_it_and_the_next_run_goes_on(site, stack, eventually):
    with site.nodes["gpu02"].hold_drain() as reached:
        process = reconcile.start(stack)
        eventually(reached.is_set, 300)
        for _ in range(2):
            os.killpg(process.pid, signal.SIGTERM)
            eventually(lambda: "stopping" in process.said())
    assert reconcile.finish(process, 128 + signal.SIGTERM).endswith(" stopped.\n")
    assert (reconcile.locks(stack), stack.exported().get("pending_operations")) == ([], None)
    assert "gpu03" not in wiped(site)

    process = reconcile.start(stack, "--every", "1h")
    eventually(lambda: "applied." in process.said())
    os.killpg(process.pid, signal.SIGINT)
    eventually(lambda: "stopped." in process.said(), 2)
    reconcile.finish(process)
    assert wiped(site) == {"gpu02", "gpu03"}


def test_a_run_that_was_killed_is_no_edit(site, stack, eventually):
    with site.nodes["gpu02"].hold_drain() as reached:
        process = reconcile.start(stack)
        eventually(reached.is_set, 300)
        (engine,) = engines_of(process)
        process.kill()
        os.killpg(engine, signal.SIGKILL)
    assert "skipped: " in reconcile.run(stack)
    assert reconcile.locks(stack)
    stack.run("cancel", "--yes")
    assert reconcile.run(stack).endswith(" applied.\n")
    assert wiped(site) == {"gpu02", "gpu03"}


def engines_of(process):
    for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
        with suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"pulumi\0"):
                yield int(pid)


def test_a_loop_outlasts_an_edit_and_an_outage(site, stack, eventually):
    process = reconcile.start(stack.program(CLUSTER, pool('reason="more"')), "--every", "2s")
    eventually(lambda: "Someone must check the plan" in process.said())
    site.stop_controller()
    stack.program(CLUSTER, pool())
    eventually(lambda: "the preview failed" in process.said(), 300)
    site.start_controller()
    eventually(lambda: "applied." in process.said(), 300)
    os.kill(process.pid, signal.SIGTERM)
    reconcile.finish(process)
    assert wiped(site) == {"gpu02", "gpu03"}


def test_only_our_resources_move_whatever_the_others_do(running, engine, control_plane):
    site = running(kubernetes=control_plane)
    site.set_time(NOON)
    rest = """
        import pulumi_kubernetes as k8s

        Other(Echo(), "other", {{"value": "{}"}})
        spur.Placement("services", pools=[day], services={{"api": {{"cpu": "100", "replicas": 3}}}})
        pinning = spur.ZonePinning("cache", pool=day, zones=["a"], shards=1, replicas_per_shard=0)
        k8s.core.v1.ConfigMap(
            "hosts", metadata={{"name": "hosts"}}, data={{"hosts": day.hostlist}},
            opts=pulumi.ResourceOptions(provider=cluster.kubernetes_provider),
        )
    """
    stack = engine(site).program(CLUSTER, pool('busy_nodes="wait"'), OTHER, rest.format("a"))
    stack.up()
    site.set_time(NIGHT)
    said = reconcile.run(stack.program(CLUSTER, pool('busy_nodes="wait"'), OTHER, rest.format("b")))
    assert 'due: placement "services"' in said
    assert 'kubernetes:core/v1:ConfigMap "hosts"' in said
    assert 'Resource "other"' in said
    assert control_plane.api.get("/api/v1/namespaces/default/configmaps/hosts")["data"] == {"hosts": "gpu[01-03]"}

    site.set_time("2027-03-02T09:00Z")
    jobs = [site.operator.submit(f"gpu0{number}") for number in range(2, 10)]
    said = reconcile.run(stack.program(CLUSTER, pool('busy_nodes="wait"'), OTHER, rest.format("bad")))
    assert "the preview of other resources fails" in said
    assert sorted(stack.states("day").values()) == ["joining", "joining", "member"]

    for job in jobs:
        site.operator.cancel(job)
    kube.label(site, "gpu01", **{"pulumi-spur/node-type": "wrong"})
    assert "finish the join of " in reconcile.run(stack)
    assert (set(stack.states("day").values()), kube.labels(site, "gpu01")["pulumi-spur/node-type"]) == (
        {"member"},
        "day",
    )


def test_a_team_stack_follows_the_cluster_without_an_edit(site, engine):
    platform = engine(site).program(CLUSTER)
    platform.up()
    team = engine(site, stack="team", project="team")
    team.program('cluster = spur.ScopedK0sCluster.get("platform")', pool()).up()
    platform.program(CLUSTER.replace(")", ', zone_label="class")')).up()
    site.set_time(NIGHT)
    del team.environment["PULUMI_STACK"]
    team.run("stack", "init", "other")
    assert "no update has finished creating it" in reconcile.run(team, code=3)
    assert "no stack named" in reconcile.run(team, "--stack", "tema", code=1)
    assert reconcile.run(platform, "--cwd", str(team.directory), "--stack", "team").endswith(" applied.\n")
    assert (len(wiped(site)), team.run("stack", "--show-name").output.strip()) == (2, "other")
