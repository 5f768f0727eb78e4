"""The real providers against the stand-in and a real API server, for the cases that need no engine."""

import grpc
import pytest

from pulumi_spur_provider.kubernetes import record
from pulumi_spur_provider.spur import rpc
from pulumi_spur_sandbox.sandbox import Refusal
from support import kube
from support.engine import changes, wiped
from support.stack import ApplyFailed, Stack, refused

SCOPE = {"nodes": "svc[1-2]"}
GPUS = {"partition": "gpu", "size": 2}


@pytest.fixture
def up(plain):
    def up(cluster=SCOPE, pools=None, **options):
        site = plain(**options)
        stack = Stack(site, dict(cluster), {"p": dict(GPUS)} if pools is None else pools)
        stack.up(preview=False)
        return site, stack

    return up


@pytest.mark.parametrize("generation", ["v0.8.0", "v0.9", "v0.12"])
def test_a_reboot_changes_nothing_on_any_generation(up, generation):
    site, stack = up({"nodes": "svc[1-3]"}, {"p": {"nodes": "svc[2-3]"}}, generation=generation)
    site.operator.drain("svc3", "bad DIMM")
    for name in ("svc2", "svc3"):
        site.nodes[name].shut_down()
    site.tick(4)
    assert not stack.up().changed
    assert kube.labels(site, "svc2")["pulumi-spur/pool"] == "p"
    for name in ("svc2", "svc3"):
        site.nodes[name].boot()
    site.tick(2)
    assert not stack.up().changed
    assert changes(site) == [("ClusterUp", "svc[1-3]")]
    assert generation != "v0.12" or site.operator.inventory()["svc3"].state_reason == "bad DIMM"


@pytest.mark.parametrize("generation", ["v0.8.0", "v0.12"])
def test_a_caller_who_is_no_admin_is_refused_in_preview_but_may_see_that_nothing_changes(plain, generation):
    site = plain(generation=generation)
    stack = Stack(site, SCOPE, config={"spur:token": site.token("guest")})
    with refused("not-an-admin"):
        stack.preview()
    config, stack.config = stack.config, {}
    stack.up(preview=False)
    stack.config = config
    assert not stack.preview().changed


def test_v080_rebuilds_to_change_members(up):
    site, stack = up(pools={}, generation="v0.8.0")
    stack.cluster = {"nodes": "svc[1-3]", "allow_rebuild": "svc1"}
    stack.up()
    assert changes(site)[1:] == [("ClusterDown", ""), ("ClusterUp", "svc[1-3]")]
    assert not stack.preview().changed


def test_a_drain_that_fails_with_status_ok_is_an_error_and_is_retried_by_the_next_update(up):
    site, stack = up()
    site.nodes["gpu02"].undrainable = True
    stack.pools["p"]["size"] = 1
    with pytest.raises(ApplyFailed, match=r"gpu02 was not removed\. Spur did not complete"):
        stack.up()
    site.nodes["gpu02"].undrainable = False
    assert "drift" in stack.up().warnings
    assert "remove gpu02" in stack.claim("p").effects.repairs[0]
    assert wiped(site) == {"gpu02"}
    assert not any(request.force for method, request in site.calls if method == "ClusterRemoveNodes")


def test_each_node_is_checked_again_just_before_its_turn(up):
    site, stack = up()
    site.on_wipe = lambda name: kube.volume(site, "late", "gpu02")
    stack.pools["p"]["size"] = 0
    with pytest.raises(ApplyFailed, match="cannot remove gpu02: it holds the data of claim default/late"):
        stack.up()
    assert wiped(site) == {"gpu01"}


def test_a_budget_gets_time_to_recover_between_nodes(up):
    site, stack = up()
    kube.pod(site, "web-1", "gpu02", {"app": "web"})
    kube.budget(site, "web", {"app": "web"}, allowed=1)
    site.on_wipe = lambda name: kube.budget(site, "web", {"app": "web"}, allowed=0)
    reads = []

    def recover(method, request, proceed):
        reads.append(method == "GetNodes" and request.nodelist == "gpu02")
        if sum(reads) == 3:
            kube.budget(site, "web", {"app": "web"}, allowed=1)
        return proceed()

    site.intercept = recover
    stack.pools["p"]["size"] = 0
    assert "waiting for disruption budget default/web before removing gpu02" in stack.up().text
    assert wiped(site) == {"gpu01", "gpu02"}


def test_waiving_jobs_does_not_waive_budgets_and_a_hidden_job_still_counts(plain):
    site = plain()
    site.operator.submit("gpu01")
    access = kube.with_role(site, kube.ROLE)
    stack = Stack(site, SCOPE | {"kubeconfig": access}, {"p": {"nodes": "gpu01", "busy_nodes": "share"}})
    stack.up(preview=False)
    stack.pools["p"]["size"] = 0
    with refused("batch-jobs", "gpu01"):
        stack.preview()
    for name in ("web-1", "web-2"):
        kube.pod(site, name, "gpu01", {"app": "web"})
    kube.budget(site, "web", {"app": "web"}, allowed=0)
    stack.pools["p"]["removal"] = {"ignore_jobs": True}
    with refused("disruption-budget", "gpu01"):
        stack.preview()


@pytest.mark.parametrize("lost", ["ClusterUp", "ClusterAddNodes", "ClusterRemoveNodes", "ClusterDown"])
def test_a_lost_reply_is_found_out_and_only_a_safe_call_is_repeated(plain, lost):
    site = plain()

    def lose_one(method, request, proceed):
        answer = proceed()
        if method == lost and [name for name, _ in changes(site)].count(lost) == 1:
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "lost")
        return answer

    site.intercept = lose_one
    stack = Stack(site, SCOPE, {"p": dict(GPUS)})
    stack.up(preview=False)
    stack.pools["p"]["size"] = 1
    stack.up()
    stack.destroy()
    assert [name for name, _ in changes(site)].count(lost) == (2 if lost == "ClusterAddNodes" else 1)
    assert site.operator.roles() == {}


def test_an_abandoned_removal_is_finished(up, eventually):
    site, stack = up()
    remove = rpc.CONTROLLER["ClusterRemoveNodes"]
    with site.nodes["gpu02"].hold_drain() as reached, grpc.insecure_channel(site.address) as channel:
        call = remove.on(channel).future(remove.request(nodes="gpu02", caller="root"))
        reached.wait()
        call.cancel()
        eventually(call.cancelled)
        site.operator.status()
    assert site.operator.roles().keys() - site.operator.members() == {"gpu02"}
    stack.pools["p"]["size"] = 1
    stack.up()
    assert changes(site)[-2:] == [("ClusterAddNodes", "gpu02"), ("ClusterRemoveNodes", "gpu02")]
    assert "gpu02" not in site.operator.roles()


@pytest.mark.parametrize("access", [True, False])
def test_a_released_node_that_an_admin_adds_again_is_not_wiped_again(up, access):
    site, stack = up({"nodes": "svc[1-3]"}, {}, allow_admin_kubeconfig=access)
    stack.cluster = {"nodes": "svc[1-2]", "removal": {"allow_volume_loss": not access}}
    assert stack.up().warnings.get("removal-unchecked") == (None if access else "svc3")
    site.operator.add("svc3")
    site.tick()
    stack.cluster = {"nodes": "svc[1-2,4]"}
    stack.up()
    assert site.operator.members() == {"svc1", "svc2", "svc3", "svc4"}
    assert site.nodes["svc3"].wipes == 1


def test_a_deleted_pool_hands_a_dead_node_to_the_cluster(up):
    site, stack = up()
    site.nodes["gpu02"].crash()
    stack.pools = {}
    assert stack.up().warnings["node-leaving"] == "gpu02"
    stack.up()
    assert stack.members("main")["gpu02"] == "leaving"
    site.nodes["gpu02"].boot()
    stack.up()
    assert site.operator.members() == {"svc1", "svc2"}
    assert wiped(site) == {"gpu01", "gpu02"}


def test_a_job_that_starts_after_the_plan_is_noticed(up):
    site, stack = up(pools={})

    def start_job(method, request, proceed):
        if method == "GetNodes" and request.nodelist == "gpu01":
            site.intercept = None
            site.operator.submit("gpu01")
        return proceed()

    site.intercept = start_job
    stack.pools = {"p": {"nodes": "gpu01"}}
    with pytest.raises(ApplyFailed, match="gpu01 is now running"):
        stack.up()
    assert "gpu01" not in site.operator.members()


def test_another_stack_adopts_a_pool_and_the_old_owner_wipes_nothing(up):
    site, stack = up()
    team = Stack(site, None, {"mine": {"nodes": "gpu[01-02]", "adopt": True}}, name="team")
    team.up(preview=False)
    stack.pools = {}
    stack.up()
    assert not team.preview().changed
    assert wiped(site) == set()
    assert kube.labels(site, "gpu01")["pulumi-spur/pool"] == "mine"


def test_a_lost_record_is_written_again_and_a_newer_one_is_left_alone(up):
    site, stack = up()
    owners, api = kube.owners(site), site.kubernetes.api
    path = f"/api/v1/namespaces/kube-system/configmaps/{record.NAME}"
    api.request("DELETE", path)
    assert "drift" in stack.up().warnings
    assert "does not list gpu[01-02]" in stack.claim("p").effects.repairs[0]
    assert kube.owners(site) == owners
    api.patch(path, {"data": {record.KEY: '{"format": 2}'}})
    stack.pools["p"]["size"] = 1
    with refused("kubernetes-unreachable", "gpu02") as refusal:
        stack.preview()
    assert "format 2" in str(refusal.value)


def test_a_cluster_without_a_reset_keeps_its_nodes_data_and_can_be_started_again(up):
    site, stack = up(SCOPE | {"reset_on_delete": False})
    stack.destroy()
    assert (wiped(site), site.operator.roles()) == (set(), {})
    again = Stack(site, SCOPE, {"p": dict(GPUS)}, name="other")
    again.up(preview=False)
    assert set(kube.owners(site).values()) == {("other", "main"), ("other", "p")}


def test_host_names_with_capitals_and_dots_and_a_zone_that_is_no_label(up):
    fleet = {"nodes": {"svc[1-2]": {}, "GPU01.Lab": {"labels": {"zone": "Hall 1/A"}}}}
    site, stack = up(pools={"p": {"nodes": "GPU01.Lab"}}, fleet=fleet)
    assert kube.labels(site, "gpu01.lab")["pulumi-spur/pool"] == "p"
    preview = stack.preview()
    assert not preview.changed
    assert preview.warnings["invalid-zone-label"] == "GPU01.Lab"
    kube.volume(site, "data", "gpu01.lab")
    stack.pools["p"]["size"] = 0
    with refused("local-volume", "GPU01.Lab"):
        stack.preview()


def test_a_node_that_is_held_and_dead_is_not_waited_for_but_one_that_seemed_well_is(plain):
    site = plain()
    site.operator.drain("svc3", "bad DIMM")
    site.nodes["svc3"].crash()
    assert "not waiting for svc3" in Stack(site, {"nodes": "svc[1-3]"}).up().text
    site.nodes["gpu01"].crash()
    with pytest.raises(ApplyFailed, match=r"not Ready after 60 s: gpu01 \(agent unreachable\)"):
        Stack(site, None, {"p": {"nodes": "gpu01", "timeout": 60}}, name="team").up()


def test_a_job_that_starts_before_the_node_gets_its_role_makes_it_wait(up):
    site, stack = up(pools={})

    def start_job(method, request, proceed):
        answer = proceed()
        if method == "ClusterAddNodes" and request.nodes:
            site.operator.submit("gpu01")
        return answer

    site.intercept = start_job
    stack.pools = {"p": {"nodes": "gpu01"}}
    stack.up()
    assert "pulumi-spur/waiting-for-jobs" in kube.taints(site, "gpu01")
    stack.up()
    assert stack.members("p") == {"gpu01": "joining"}
