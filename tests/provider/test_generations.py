"""What differs between Spur's releases: who is an admin, what is asked and how, and which nodes are free."""

from contextlib import closing, suppress

import grpc
import pytest

from pulumi_spur_provider.config import settings
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.model.fleet import ADMIN_TOKEN
from pulumi_spur_provider.spur import inventory, spur_pb2
from pulumi_spur_provider.spur.controller import Controller
from pulumi_spur_sandbox.sandbox import Refusal
from support.engine import wiped
from support.stack import ApplyFailed, PlanRefused, Stack
from support.stack import refused as refused_with

SCOPE = {"nodes": "svc[1-3]"}
TODAY = {"generation": "v0.14", "auth": "required"}


def connect(site, **config):
    config = {f"spur:{key}": value for key, value in ({"controller": site.address} | config).items()}
    return closing(Controller(settings.resolve(config.get, {}), sleep=lambda _: None))


def audited(site):
    """The calls that Spur keeps a row for, since the last look."""
    found = [(m, getattr(request, "admin", False)) for m, request in site.calls if m.startswith("Cluster")]
    site.calls.clear()
    return ["admin kubeconfig" if admin else method for method, admin in found if method != "ClusterStatus"]


@pytest.mark.parametrize(
    ("generation", "token", "caller", "refused", "advice"),
    [
        *((each, ("root", True), None, None, "") for each in ("v0.8.0", "v0.9", "v0.12", "v0.14")),
        *((each, None, "root", None, "") for each in ("v0.8.0", "v0.9", "v0.12", "v0.14")),
        *((each, None, "guest", "guest", "Set spur:caller to root") for each in ("v0.8.0", "v0.12", "v0.14")),
        ("v0.12", ("root", False), None, None, ""),
        ("v0.14", ("root", False), None, "root", f"use {ADMIN_TOKEN}."),
        ("v0.12", ("ops", True), None, "ops", f"use {ADMIN_TOKEN}."),
        ("v0.14", ("ops", True), None, None, ""),
        ("v0.12", ("root", True), "guest", "guest", "and leave out spur:caller"),
        ("v0.14", ("root", True), "guest", None, ""),
        ("v0.14", ("guest", False), "root", "guest", ADMIN_TOKEN),
    ],
)
def test_a_preview_foresees_whom_spur_refuses(stepped, generation, token, caller, refused, advice):
    site = stepped(kubernetes=False, generation=generation)
    with connect(site, token=token and site.token(token[0], admin=token[1]), caller=caller) as client:
        assert client.refused_caller() == refused
        assert client.can_change_members() == (generation != "v0.8.0")

        def start_and_grow():
            client.up(["svc1", "svc2"], ("svc1",))
            if generation != "v0.8.0":
                client.add(["svc3"])

        if refused is None:
            start_and_grow()
        else:
            with pytest.raises(SpurError, match="Spur refused Cluster") as refusal:
                start_and_grow()
            assert advice in client.how_to_be_admin
            assert str(refusal.value).endswith(client.how_to_be_admin)


@pytest.mark.spurctld
def test_asking_for_abilities_changes_nothing(running, eventually):
    site = running(kubernetes=False)
    site.operator.up("svc[1-2]")
    with connect(site, caller="root") as client:
        assert (client.can_change_members(), client.refused_caller()) == (True, None)
        assert client._connection.has_method("ClusterDown", seconds=5)  # whose empty request would be carried out
    with connect(site, caller="guest") as client:
        assert (client.can_change_members(), client.refused_caller()) == (True, "guest")
    with connect(site, token=site.token(), caller="guest") as client:
        assert client.refused_caller() == "guest"
    assert site.operator.members() == {"svc1", "svc2"}


def test_abilities_are_asked_for_once_and_only_by_a_plan_that_needs_them(stepped):
    site = stepped(**TODAY)
    pools = {"a": {"nodes": "gpu01"}, "b": {"partition": "batch", "follow_fleet": True}}
    stack = Stack(site, SCOPE | {"follow_fleet": True, "kubeconfig": site.kubeconfig}, pools)
    stack.up(preview=False)
    audited(site)
    stack.preview()
    assert audited(site) == []
    pools["a"]["labels"] = {"team": "x"}
    stack.preview()
    assert audited(site) == []
    pools["a"]["nodes"] = "gpu[01-02]"
    pools["c"] = {"nodes": "gpu03"}
    stack.preview()
    assert sorted(audited(site)) == ["ClusterAddNodes", "ClusterKubeconfig"]


def follower(method, request, proceed):
    """Of v0.9, where tokens are required: the leader gets these two without one."""
    if method in ("ClusterAddNodes", "ClusterRemoveNodes"):
        raise Refusal(grpc.StatusCode.UNAUTHENTICATED, "no credential")
    return proceed()


def test_a_preview_sent_to_a_follower_works_and_its_update_says_where_to_go(stepped):
    site = stepped(generation="v0.9", auth="required")
    stack = Stack(site, dict(SCOPE))
    stack.up(preview=False)
    site.intercept = follower
    stack.pools["p"] = {"nodes": "gpu01"}
    assert ("pool", "p") in stack.preview().changed
    with pytest.raises(ApplyFailed, match="give the leader's address"):
        stack.up()


def test_a_call_that_a_follower_cannot_forward_goes_to_the_next_address(stepped):
    first, leader = stepped(kubernetes=False), stepped(kubernetes=False)
    first.intercept = follower
    leader.operator.up("svc[1-2]")
    with connect(first, controller=f"{first.address},{leader.address}", caller="root") as client:
        client.add(["svc3"])
    assert "svc3" in leader.operator.members()


def test_nodes_that_are_idle_and_not_free(stepped):
    nodes = {"svc[1-2]": {}, "n[1-6]": {}}
    partitions = {"svc": {"nodes": "svc[1-2]"}, "wide": {"nodes": "n[1-2]"}, "rest": {"nodes": "n[3-6]"}}
    site = stepped({"nodes": nodes, "partitions": partitions}, **TODAY)
    site.operator.submit("n1", cpus=8)
    waiting = site.operator.enqueue("wide", nodes=2, cpus=8)
    site.nodes["n3"].crash()
    site.tick(2)
    site.operator.drain("n4", "health-check(pending): gpu.sh")
    site.operator.submit("n5", name="_spur-health.0.n5", cpus=8)
    assert site.operator.inventory("n3")["n3"].state == spur_pb2.IDLE

    stack = Stack(site, {"nodes": "svc[1-2]"}, {"p": {"nodes": "n[1-6]", "size": 3}})
    with refused_with("too-few-nodes", "n[1-4]") as refusal:
        stack.preview()
    for words in (
        f'held for a waiting job (n2: "job {waiting}")',
        "not responding (n3)",
        "a health check (n4",
    ):
        assert words in str(refusal.value)
    stack.pools["p"]["size"] = 2
    assert "_spur-health" not in stack.up().text
    assert stack.members("p") == {"n5": "member", "n6": "member"}


def test_a_reservation_whose_name_is_hidden(stepped):
    site = stepped(kubernetes=False, generation="v0.14")
    site.reserve("gpu01", "secret")
    with connect(site, token=site.token("guest")) as client:
        assert client.fleet().nodes["gpu01"].unfit == ("reserved", "(hidden)")


@pytest.mark.parametrize(
    ("name", "nodelist", "checked"),
    [
        ("_spur-health.12.gpu01", "gpu01", "gpu01"),
        ("_spur-health.0.gpu01", "", "gpu01"),
        ("_spur-health.0.gpu01", "gpu[01-02]", None),
        ("_spur-health.mine", "gpu01", None),
    ],
)
def test_a_users_job_is_not_taken_for_a_health_check(name, nodelist, checked):
    assert inventory.checked_node(spur_pb2.JobInfo(name=name, nodelist=nodelist)) == checked


def test_a_waiting_health_check_is_not_in_the_queue(stepped):
    site = stepped(kubernetes=False)
    site.operator.enqueue("gpu", name="_spur-health.0.gpu01", hold=True)
    site.operator.enqueue("gpu", name="train", hold=True)
    with connect(site) as client:
        assert [job.name for job in client.queue(()).jobs] == ["train"]


@pytest.mark.parametrize("removal", [{}, {"ignore_disruption_budgets": True}, {"ignore_jobs": True}])
def test_no_node_is_wiped_under_a_job_for_its_name(stepped, removal):
    site = stepped(generation="v0.14")
    site.operator.submit("gpu02", name="_spur-health.0.gpu02")
    stack = Stack(site, SCOPE, {"p": {"nodes": "gpu[01-02]", "removal": removal | {"drain_timeout": 5}}})
    stack.up(preview=False)
    stack.pools["p"]["nodes"] = "gpu01"
    if "ignore_jobs" not in removal:
        with pytest.raises(ApplyFailed, match="a health check, or a job that is named as one, still runs"):
            stack.up()
        assert not wiped(site)
        site.operator.cancel(*site.operator.jobs())
    stack.up()
    assert wiped(site) == {"gpu02"}


def test_a_join_is_called_off_under_a_health_check(stepped):
    site = stepped(generation="v0.14")
    for name in ("train", "_spur-health.0.gpu02"):
        site.operator.submit("gpu02", name=name, cpus=1)
    stack = Stack(site, SCOPE, {"p": {"nodes": "gpu[01-02]", "busy_nodes": "wait"}})
    stack.up(preview=False)
    stack.pools["p"]["nodes"] = "gpu01"
    stack.up()
    assert "gpu02" not in site.operator.members()
    assert {job.state for job in site.operator.jobs().values()} == {"running"}


@pytest.mark.parametrize("code", [grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED])
def test_a_controller_that_gives_no_kubeconfig_stops_a_destroy(stepped, code):
    site = stepped()
    stack = Stack(site, SCOPE)
    stack.up(preview=False)
    Stack(site, SCOPE | {"adopt": True}, name="heir").up(preview=False)

    def intercept(method, request, proceed):
        if method == "ClusterKubeconfig":
            raise Refusal(code, "no leader")
        return proceed()

    site.intercept = intercept
    with pytest.raises(ApplyFailed, match=r"the owner record cannot be read.*no leader"):
        stack.destroy()
    assert not wiped(site)


def losing_probes(site, number):
    lost = []

    def intercept(method, request, proceed):
        if method == "ClusterKubeconfig" and request.user and len(lost) < number:
            lost.append(request)
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "no leader")
        return proceed()

    site.intercept = intercept


def test_a_lost_reply_makes_nobody_an_admin(stepped):
    site = stepped(kubernetes=False)
    losing_probes(site, 1)
    with connect(site, token=site.token("guest")) as client:
        assert client.refused_caller() == "guest"


def test_a_guests_update_does_not_make_the_cluster_forget_its_owner_record(stepped):
    site = stepped()
    stack = Stack(site, SCOPE)
    stack.up(preview=False)
    Stack(site, None, {"theirs": {"nodes": "gpu[01-02]"}}, name="team").up(preview=False)
    losing_probes(site, 100)
    stack.config = {"spur:token": site.token("guest")}
    with suppress(PlanRefused):
        stack.up(preview=False)
    stack.config = {}
    with pytest.raises(ApplyFailed, match='holds pool "theirs"'):
        stack.destroy()
    assert not wiped(site)
