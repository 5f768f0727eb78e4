"""A destroy while Kubernetes is busy, or away in part. Without a fresh owner record it wipes nothing."""

from contextlib import nullcontext
from functools import cached_property
from itertools import count

import grpc
import pytest

from provider.test_busy_api import one_set_of_roots  # noqa: F401  (it applies itself to each test here)
from pulumi_spur_provider.kubernetes.reader import Reader
from pulumi_spur_sandbox.sandbox import Refusal
from support import loopback
from support.engine import wiped
from support.loopback import HANG_UP, status
from support.stack import ApplyFailed, Stack, refused

SCOPE = {"nodes": "svc[1-2]"}
MEMBERS = {"svc1", "svc2"}
ALWAYS = 1000
UNREAD = "the owner record cannot be read"


@pytest.fixture(autouse=True)
def readers_share_no_lock(monkeypatch):
    """Let another stack run inside the gateway while ours waits for an answer, as if it were another process.

    Before Python 3.12 a `cached_property` has one lock for all instances, so both would wait for our 30 s timeout.
    """
    for attribute in vars(Reader).values():
        if isinstance(attribute, cached_property):
            monkeypatch.setattr(attribute, "lock", nullcontext(), raising=False)


def adopter(site):
    return Stack(site, SCOPE | {"adopt": True}, name="adopter")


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
    stack.up(preview=False)
    return stack.sandbox, stack


def destroy_meeting(gateway, *answers, before=lambda: None, now=lambda: True, **how):
    gateway(*answers, when=lambda _: is_built and now(), **how)
    is_built, stack = False, Stack(gateway.site, SCOPE | {"kubeconfig": gateway.kubeconfig})
    stack.up(preview=False)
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
    destroy_meeting(gateway, status(429), to=to, meanwhile=adopter(gateway.site).up)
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
    run = destroy_meeting(gateway, *[answer] * ALWAYS, to="GET /api/v1/nodes", before=adopter(gateway.site).up)
    assert "and stays up" in run.text
    assert not wiped(gateway.site)


@pytest.mark.parametrize(
    ("answer", "to"), [(status(504), ""), (HANG_UP, ""), (HANG_UP, "configmaps"), (status(401), "")]
)
def test_a_record_that_cannot_be_read_stops_it(gateway, answer, to):
    with pytest.raises(ApplyFailed, match=rf"{UNREAD}.*SPUR_ALLOW_WIPE='svc\[1-2\]'"):
        destroy_meeting(gateway, *[answer] * ALWAYS, to=to)
    assert not wiped(gateway.site)


def test_a_node_that_joins_during_the_tries_is_not_among_those_that_were_named(gateway):
    requests, gateway.site.environment["SPUR_ALLOW_WIPE"] = count(), "svc[1-2]"
    with pytest.raises(ApplyFailed, match=r"SPUR_ALLOW_WIPE='gpu01,svc\[1-2\]'"):
        destroy_meeting(gateway, *[HANG_UP] * ALWAYS, meanwhile=lambda: next(requests) or team(gateway.site).up())
    assert not wiped(gateway.site)


def test_an_adoption_that_only_a_pool_can_see_counts(stepped):
    site = stepped()
    stack = Stack(site, SCOPE | {"manage_kubernetes": False}, {"p": {"nodes": "gpu01", "kubeconfig": site.kubeconfig}})
    stack.up(preview=False)
    adopter(site).up()
    assert "and stays up" in stack.destroy().text
    assert not wiped(site)


def test_spur_is_asked_again_if_the_stored_address_is_dead(built):
    site, stack = built
    adopter(site).up()
    without_an_agent(site, times=1)
    with loopback.answering(lambda _: HANG_UP) as dead:
        assert "and stays up" in stack.destroy(loopback.kubeconfig({"server": f"http://{dead.address}"})).text
    assert not wiped(site)


def test_spur_is_asked_again_if_the_stored_kubeconfig_has_expired(built):
    site, stack = built
    without_an_agent(site, times=1)
    stack.destroy(expired(site))
    assert wiped(site) == MEMBERS


def test_the_stored_kubeconfig_serves_when_spur_gives_none(built):
    site, stack = built
    without_an_agent(site)
    with pytest.raises(ApplyFailed, match=UNREAD):
        stack.destroy(expired(site))
    assert not wiped(site)
    stack.destroy(site.kubeconfig)
    assert wiped(site) == MEMBERS


def test_a_cluster_that_was_said_to_stay_up_is_not_wiped_with_its_claim(built, outage):
    site, stack = built
    adopter(site).up()

    def stop_once_the_membership_has_gone(method, request, proceed):
        if ("cluster-membership", "main") not in stack.state:
            outage.begin()
        return proceed()

    site.intercept = stop_once_the_membership_has_gone
    with pytest.raises(ApplyFailed, match=UNREAD):
        stack.destroy()
    assert not wiped(site)


def test_a_cluster_whose_only_pool_with_access_cannot_read_the_record_stays_up(stepped, outage):
    site = stepped()
    stack = Stack(site, SCOPE | {"manage_kubernetes": False}, {"p": {"nodes": "gpu01", "kubeconfig": site.kubeconfig}})
    stack.up(preview=False)
    outage.begin()
    with pytest.raises(ApplyFailed, match=UNREAD):
        stack.destroy()
    assert not wiped(site)


def test_the_adopter_can_destroy_once_it_has_taken_the_nodes_of_pools_that_stayed(stepped):
    site = stepped()
    stack = Stack(site, SCOPE | {"manage_kubernetes": False}, {"p": {"nodes": "gpu01", "kubeconfig": site.kubeconfig}})
    stack.up(preview=False)
    (new := adopter(site)).up()
    assert "gpu01 of this stack's pools will stay in it" in stack.destroy().text
    new.pools = {"taken": {"nodes": "gpu01", "adopt": True}}
    new.up()
    new.state["cluster", "main"].retained = new.state["cluster-membership", "main"].retained = False
    new.destroy()
    assert wiped(site) == MEMBERS | {"gpu01"}


def test_a_cluster_whose_record_cannot_be_read_is_rebuilt_only_with_permission(built):
    site, stack = built
    without_an_agent(site)
    without_kubeconfig = site.intercept
    site.intercept = lambda method, request, proceed: (
        proceed() if wiped(site) else without_kubeconfig(method, request, proceed)
    )
    stack.cluster = SCOPE | {"control_plane_nodes": "svc2", "allow_rebuild": "svc1"}
    with refused("kubernetes-unreachable") as refusal:
        stack.preview()
    assert "SPUR_ALLOW_WIPE='svc[1-2]'" in str(refusal.value)
    site.environment["SPUR_ALLOW_WIPE"] = "svc[1-2]"
    stack.up()
    assert (wiped(site), site.operator.roles()["svc2"]) == (MEMBERS, "controller")
