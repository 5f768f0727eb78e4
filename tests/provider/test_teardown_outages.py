"""A destroy while Kubernetes is busy, or away in part. Only one that never answers counts as dead."""

from itertools import count
from unittest import mock
from urllib.parse import urlsplit

import grpc
import pytest

from pulumi_spur_provider.converge import joining
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_sandbox.sandbox import Refusal
from support import loopback
from support.engine import wiped
from support.loopback import HANG_UP, status
from support.stack import ApplyFailed, Stack

SCOPE = {"nodes": "svc[1-2]"}
MEMBERS = {"svc1", "svc2"}
ALWAYS = 1000


def heir(site):
    return Stack(site, SCOPE | {"adopt": True}, name="heir")


def team(site):
    return Stack(site, None, {"theirs": {"nodes": "gpu01"}}, name="team")


def without_an_agent(site, times=ALWAYS):
    calls = count()

    def intercept(method, request, proceed):
        if method == "ClusterKubeconfig" and request.admin and next(calls) < times:
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "no control-plane agent gives a kubeconfig")
        return proceed()

    site.intercept = intercept


def expired(site):
    return loopback.kubeconfig(loopback.entries(site.kubeconfig)[0], {"token": "expired"})


@pytest.fixture
def built(stepped):
    stack = Stack(stepped(), SCOPE)
    stack.up()
    return stack.sandbox, stack


def destroy_meeting(gateway, *answers, before=lambda: None, now=lambda: True, **how):
    gateway(*answers, when=lambda _: is_built and now(), **how)
    is_built, stack = False, Stack(gateway.site, SCOPE | {"kubeconfig": gateway.kubeconfig})
    stack.up()
    before()
    is_built = True
    return stack.destroy()


def test_it_looks_again_after_a_wait(gateway):
    with pytest.raises(ApplyFailed, match='holds pool "theirs"'):
        destroy_meeting(gateway, status(429), to="persistentvolumes", meanwhile=team(gateway.site).up)
    assert not wiped(gateway.site)


def test_it_looks_again_after_a_list_that_broke_off(gateway):
    with pytest.raises(ApplyFailed, match='holds pool "theirs"'):
        destroy_meeting(gateway, HANG_UP, to="persistentvolumes", meanwhile=team(gateway.site).up)
    assert not wiped(gateway.site)


@pytest.mark.parametrize("to", ["persistentvolumes", "configmaps"])
def test_a_cluster_that_is_adopted_during_a_wait_stays_up(gateway, to):
    destroy_meeting(gateway, status(429), to=to, meanwhile=heir(gateway.site).up)
    assert (wiped(gateway.site), gateway.site.operator.members()) == (set(), MEMBERS)


@pytest.mark.parametrize("to", ["persistentvolumes", "configmaps"])
def test_a_wait_only_delays_a_teardown_that_is_still_allowed(gateway, to):
    destroy_meeting(gateway, status(429), to=to)
    assert wiped(gateway.site) == MEMBERS


def test_it_fails_if_every_look_has_to_wait(gateway):
    requests = count()
    with pytest.raises(ApplyFailed, match="too busy to give the fresh look"):
        destroy_meeting(gateway, *[status(429)] * 50, to="configmaps", now=lambda: next(requests) % 2 == 0)
    assert not wiped(gateway.site)


@pytest.mark.parametrize("answer", [status(429), status(503), HANG_UP])
@pytest.mark.parametrize("to", ["leases", "GET /api/v1/nodes"])
def test_lists_that_keep_failing_do_not_stop_it(gateway, to, answer):
    destroy_meeting(gateway, *[answer] * ALWAYS, to=to)
    assert wiped(gateway.site) == MEMBERS


def test_it_is_refused_if_it_cannot_look_for_data(gateway):
    with pytest.raises(ApplyFailed, match=r"no telling whether its volumes are closed.*SPUR_ALLOW_WIPE"):
        destroy_meeting(gateway, *[HANG_UP] * ALWAYS, to="persistentvolumes")
    assert not wiped(gateway.site)


@pytest.mark.parametrize("answer", [status(504), HANG_UP])
def test_a_list_that_keeps_failing_hides_no_adoption(gateway, answer):
    run = destroy_meeting(gateway, *[answer] * ALWAYS, to="GET /api/v1/nodes", before=heir(gateway.site).up)
    assert "and stays up" in run.text
    assert not wiped(gateway.site)


@pytest.mark.parametrize("answer", [status(504), HANG_UP])
def test_a_server_that_fails_only_on_the_record_is_not_dead(gateway, answer):
    with pytest.raises(ApplyFailed, match=r"(?s)cannot tell whose svc\[1-2\] are.*run this again"):
        destroy_meeting(gateway, *[answer] * ALWAYS, to="configmaps", before=heir(gateway.site).up)
    assert not wiped(gateway.site)


@pytest.mark.parametrize("answer", [status(504), HANG_UP])
def test_a_server_that_never_answers_is_dead(gateway, answer):
    assert "going by the control planes alone" in destroy_meeting(gateway, *[answer] * ALWAYS).text
    assert wiped(gateway.site) == MEMBERS


def test_a_node_that_joins_during_the_tries_is_seen(gateway):
    requests = count()
    with pytest.raises(ApplyFailed, match="cannot tell whose gpu01 is"):
        destroy_meeting(gateway, *[HANG_UP] * ALWAYS, meanwhile=lambda: next(requests) or team(gateway.site).up())
    assert not wiped(gateway.site)


def test_one_lost_reply_after_the_controllers_outage_is_no_death(stepped):
    site, calls = stepped(), count()
    stack = Stack(site, SCOPE)
    stack.up()
    heir(site).up()

    def intercept(method, request, proceed):
        if method == "ClusterKubeconfig" and request.admin and next(calls) < 3:
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "no leader.")
        return proceed()

    site.intercept = intercept
    site.kubernetes.stop_api()
    with pytest.raises(ApplyFailed, match="Nothing was wiped"):
        stack.destroy()
    assert not wiped(site)


def test_a_renewed_kubeconfig_that_is_refused_shows_a_live_server(stepped):
    site = stepped()
    cluster, user = loopback.entries(site.kubeconfig)
    with loopback.proxy("http", urlsplit(cluster["server"]).port) as proxy:
        through_proxy = loopback.kubeconfig(cluster | {"proxy-url": f"http://{proxy.address}"}, user)
        stack = Stack(site, SCOPE | {"kubeconfig": through_proxy})
        stack.up()
    heir(site).up()
    stack.config = {"platform:kubeconfig": loopback.kubeconfig(cluster, {"token": "expired"})}
    with pytest.raises(ApplyFailed, match="Nothing was wiped"):
        stack.destroy()
    assert not wiped(site)


def test_an_adoption_that_only_a_pool_can_see_counts(stepped):
    site = stepped()
    stack = Stack(site, SCOPE | {"manage_kubernetes": False}, {"p": {"nodes": "gpu01", "kubeconfig": site.kubeconfig}})
    stack.up()
    heir(site).up()
    assert "and stays up" in stack.destroy().text
    assert not wiped(site)


def test_an_adoption_that_a_pool_saw_counts_after_the_server_has_died(gateway):
    def pool_has_looked():
        return stack.last.session.testimony.last_seen

    gateway(*[HANG_UP] * ALWAYS, when=lambda _: pool_has_looked())
    stack = Stack(gateway.site, SCOPE | {"kubeconfig": gateway.kubeconfig}, {"p": {"nodes": "gpu01"}})
    stack.up()
    heir(gateway.site).up()
    assert "and stays up" in stack.destroy().text
    assert not wiped(gateway.site)


def test_spur_is_asked_again_if_the_stored_address_is_dead(built):
    site, stack = built
    heir(site).up()
    without_an_agent(site, times=1)
    with loopback.answering(lambda _: HANG_UP) as dead:
        assert "and stays up" in stack.destroy(loopback.kubeconfig({"server": f"http://{dead.address}"})).text
    assert not wiped(site)


def test_spur_is_asked_again_if_the_stored_kubeconfig_has_expired(built):
    site, stack = built
    without_an_agent(site, times=1)
    stack.destroy(expired(site))
    assert wiped(site) == MEMBERS


def test_a_second_attempt_with_no_kubeconfig_left_to_try_wipes_nothing(built):
    site, stack = built
    heir(site).up()
    without_an_agent(site)
    for stored in (expired(site), None):
        with pytest.raises(ApplyFailed, match="Nothing was wiped"):
            stack.destroy(stored)
    assert not wiped(site)


def test_without_an_agent_it_is_dead_if_the_stored_kubeconfig_gets_no_answer(built):
    site, stack = built
    without_an_agent(site)
    site.kubernetes.stop_api()
    assert "going by the control planes alone" in stack.destroy(site.kubeconfig).text
    assert wiped(site) == MEMBERS


def test_a_cluster_that_was_said_to_stay_up_is_not_wiped_with_its_claim(built):
    site, stack = built
    heir(site).up()

    def stop_once_the_membership_has_gone(method, request, proceed):
        if ("cluster-membership", "main") not in stack.state:
            site.kubernetes.stop_api()
        return proceed()

    site.intercept = stop_once_the_membership_has_gone
    assert stack.destroy().text.count("and stays up") == 2
    assert not wiped(site)


def test_a_server_that_turned_the_only_pool_with_access_away_is_not_dead(gateway):
    gateway(*[status(401)] * ALWAYS, when=lambda _: is_adopted)
    pools = {"p": {"nodes": "gpu01", "kubeconfig": gateway.kubeconfig}}
    is_adopted, stack = False, Stack(gateway.site, SCOPE | {"manage_kubernetes": False}, pools)
    stack.up()
    is_adopted = heir(gateway.site).up()
    with pytest.raises(ApplyFailed, match="its pools could not read the owner record"):
        stack.destroy()
    assert not wiped(gateway.site)


@pytest.mark.parametrize("last_to_hear", ["pool-membership", "kubeconfig"])
def test_a_server_that_answered_an_earlier_deletion_is_not_dead(gateway, last_to_hear):
    def is_silent(request):
        if last_to_hear == "kubeconfig":
            return "configmaps" in request.path or stack.acting[1] != "nobody"
        return "configmaps" in request.path or ("pool-membership", "p") not in stack.state

    gateway(*[HANG_UP] * ALWAYS, when=lambda request: is_adopted and is_silent(request))
    is_adopted, stack = (
        False,
        Stack(gateway.site, SCOPE | {"kubeconfig": gateway.kubeconfig}, {"p": {"nodes": "gpu01"}}),
    )
    stack.up()
    is_adopted, stack.acting = heir(gateway.site).up(), (stack.name, "nobody")
    with pytest.raises(ApplyFailed, match="Nothing was wiped"):
        stack.destroy(gateway.kubeconfig if last_to_hear == "kubeconfig" else None)
    assert not wiped(gateway.site)


def test_the_heir_can_destroy_once_it_has_taken_the_nodes_of_pools_that_stayed_on_record(stepped):
    site = stepped()
    stack = Stack(site, SCOPE | {"manage_kubernetes": False}, {"p": {"nodes": "gpu01", "kubeconfig": site.kubeconfig}})
    stack.up()
    (new := heir(site)).up()
    assert "cannot take those pools off the owner record" in stack.destroy().text
    new.pools = {"taken": {"nodes": "gpu01", "adopt": True}}
    new.up()
    new.state["cluster", "main"].retained = new.state["cluster-membership", "main"].retained = False
    new.destroy()
    assert wiped(site) == MEMBERS | {"gpu01"}


def test_a_ready_cluster_that_was_never_asked_stays_up_when_only_its_claim_is_left(built):
    site, stack = built
    heir(site).up()
    del stack.state["cluster-membership", "main"]
    without_an_agent(site)
    with pytest.raises(ApplyFailed, match="Nothing was wiped"):
        stack.destroy()
    assert not wiped(site)


def test_a_ready_cluster_that_was_never_asked_is_rebuilt_only_with_permission(built):
    site, stack = built
    without_an_agent(site)
    without_kubeconfig = site.intercept

    def intercept(method, request, proceed):
        if wiped(site):
            return proceed()
        reply = without_kubeconfig(method, request, proceed)
        for node in reply.nodes if method == "ClusterStatus" else ():
            node.component_state = "unknown" if node.node == "svc1" else node.component_state
        return reply

    site.intercept = intercept
    stack.cluster = SCOPE | {"control_plane_nodes": "svc2", "allow_rebuild": "svc1"}
    assert "it may take SPUR_ALLOW_WIPE='svc[1-2]'" in stack.preview().text
    with pytest.raises(ApplyFailed, match=r"(?s)Nothing was wiped.*SPUR_ALLOW_WIPE='svc\[1-2\]'") as refusal:
        stack.up()
    assert not wiped(site)
    assert "pulumi destroy" not in str(refusal.value)
    site.environment["SPUR_ALLOW_WIPE"] = "svc[1-2]"
    stack.up()
    assert (wiped(site), site.operator.roles()["svc2"]) == (MEMBERS, "controller")


def test_going_by_state_is_said_when_only_the_pools_met_silence(stepped):
    site = stepped()
    stack = Stack(site, SCOPE | {"manage_kubernetes": False}, {"p": {"nodes": "gpu01", "kubeconfig": site.kubeconfig}})
    stack.up()
    site.kubernetes.stop_api()
    assert "going by the control planes alone" in stack.destroy().text


def test_a_cluster_that_turns_ready_during_the_tries_is_not_taken_for_dead(stepped):
    site = stepped()
    stack = Stack(site, SCOPE)
    with mock.patch.object(joining, "wait_for_quorum", side_effect=SpurError("killed")), pytest.raises(ApplyFailed):
        stack.up()
    assert site.operator.status().phase == "provisioning"
    without_an_agent(site)
    with pytest.raises(ApplyFailed, match="Nothing was wiped"):
        stack.destroy()
    assert (site.operator.status().phase, wiped(site)) == ("ready", set())


def test_a_failed_certificate_shows_life_although_the_next_kubeconfig_meets_silence(gateway):
    site, stack = gateway.site, Stack(gateway.site, SCOPE)
    stack.up()
    gateway(*[HANG_UP] * ALWAYS)
    server, user = loopback.entries(site.kubeconfig)
    stale = [loopback.kubeconfig(server | {"tls-server-name": "another.invalid"}, user)]

    def intercept(method, request, proceed):
        reply = proceed()
        if method == "ClusterKubeconfig" and request.admin:
            reply.kubeconfig = stale.pop() if stale else gateway.kubeconfig
        return reply

    site.intercept = intercept
    with pytest.raises(ApplyFailed, match="Nothing was wiped"):
        stack.destroy()
    assert not wiped(site)
