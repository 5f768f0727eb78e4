"""An API server that is overloaded or restarting, played by a gateway in front of the real one."""

import json
from contextlib import closing
from functools import cache
from types import SimpleNamespace

import httpx2
import pytest

from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.kubernetes import eviction, nodes, record
from pulumi_spur_provider.kubernetes.api import Api, compare_and_swap
from pulumi_spur_provider.kubernetes.reader import NODES, Reader
from pulumi_spur_provider.plan.model.owners import Holder
from pulumi_spur_provider.plan.nodes.node_objects import Edit
from support import kube, loopback
from support.engine import wiped
from support.loopback import HANG_UP, status
from support.stack import ApplyFailed, Stack

TARGET = "/api/v1/namespaces/default"


@pytest.fixture(autouse=True)
def one_set_of_roots(monkeypatch):
    """Load the system's certificates once. The gateway speaks plain HTTP, and they cost 50 ms for each connection."""
    monkeypatch.setattr(httpx2, "create_ssl_context", cache(httpx2.create_ssl_context))


def test_it_comes_back_when_it_is_asked_to(gateway, slept):
    dated = status(503, Date="Mon, 01 Mar 2027 10:00:00 GMT", Retry_After="Mon, 01 Mar 2027 10:00:07 GMT")
    api = gateway(status(429, Retry_After=3), status(500, Retry_After="soon", Date="x"), dated, (502, "<html>", {}))
    assert api.get(TARGET)["kind"] == "Namespace"
    assert slept == [3, 0.5, 7, 2]


def test_a_restart_drops_connections_and_forbids_before_it_is_over(gateway):
    assert gateway(status(503), HANG_UP, status(403)).get(TARGET)["kind"] == "Namespace"


@pytest.mark.parametrize("answers", [[HANG_UP] * 3, [status(403)], [status(429), status(403)], [status(422)]])
def test_other_failures_are_not_waited_for(gateway, answers):
    with pytest.raises(KubernetesError):
        gateway(*answers).get(TARGET)
    assert len(gateway.methods()) == len(answers)


def test_a_read_is_repeated_after_a_dropped_connection_and_a_write_is_not():
    answers = iter([HANG_UP, HANG_UP, (200, {"kind": "Namespace"}, {}), HANG_UP])
    with (
        loopback.answering(lambda _: next(answers)) as server,
        closing(Api(loopback.kubeconfig({"server": f"http://{server.address}"}))) as api,
    ):
        assert (api.get(TARGET), api.busy_answers) == ({"kind": "Namespace"}, 2)
        with pytest.raises(KubernetesError):
            api.patch(TARGET, {})
    assert [request.command for request in server.seen] == ["GET", "GET", "GET", "PATCH"]


@pytest.mark.parametrize("code", [429, 503])
def test_the_wait_is_bounded_and_is_one_for_all_requests(gateway, slept, code):
    api = gateway(*[status(code)] * 100, to=TARGET)
    for _ in range(3):
        with pytest.raises(KubernetesError, match=f"said {code}") as error:
            compare_and_swap(lambda: api.get(TARGET), "it")
        assert error.value.status == code
        assert 30 <= sum(slept) <= 32
    assert api.get("/version")
    with pytest.raises(KubernetesError, match="30 s at most"):
        api.get(TARGET)
    assert 60 <= sum(slept) <= 64


def test_a_server_that_asks_for_longer_is_not_asked_early(gateway, slept):
    with pytest.raises(KubernetesError, match="30 s at most"):
        gateway(status(429, Retry_After=3600)).get(TARGET)
    assert (gateway.methods(), slept) == (["GET"], [])


@pytest.mark.parametrize("code", [429, 500])
@pytest.mark.parametrize("past_budgets", [False, True])
def test_a_pod_is_asked_to_go_only_once(gateway, slept, code, past_budgets):
    pod = SimpleNamespace(namespace="default", name="web", uid="1")
    with pytest.raises(KubernetesError) as error:
        eviction.evict(gateway(status(code, Retry_After=1)), pod, past_budgets=past_budgets)
    assert (error.value.status, len(gateway.methods()), slept) == (code, 1, [])


@pytest.mark.parametrize("method", ["POST", "PATCH"])
def test_a_write_that_had_landed_is_read_back_and_keeps_what_others_wrote(gateway, method):
    def enter(api, token):
        holder = Holder(kind="pool", name=token, resource=token, stack="a/b/c")
        record.update(api, lambda now: now.edited(holders=now.holders | {token: holder}))

    direct = gateway.site.kubernetes.api
    if method == "PATCH":
        enter(direct, "theirs")
    enter(gateway(status(504), to=method, landing=True, meanwhile=lambda: enter(direct, "later")), "ours")
    assert {"ours", "later"} <= record.read(direct).holders.keys()
    read_back = ["GET"] if method == "POST" else ["GET", "GET"]  # of one that was read before, its version first
    assert gateway.methods() == ["GET", method, method, *read_back]


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_node_is_judged_again_before_its_delete_is_repeated(gateway, comes_back):
    site = gateway.site
    kube.leftover_node(site, "old", {}, lease_age=600)

    def renew():  # which leaves the Node as it is, so no precondition would notice
        if comes_back:
            site.kubernetes.api.patch(f"{kube.LEASES}/old", {"spec": {"renewTime": kube.ago(0)}})

    def sweep():
        reader = Reader(api)
        if reader.nodes["old"].kubelet == "dead":
            nodes.apply(api, Edit("old", "delete", "delete {}"), reader.raw_nodes["old"])

    api = gateway(status(429), to="DELETE", meanwhile=renew)
    compare_and_swap(sweep, "a Node")
    assert (site.kubernetes.api.get(f"{NODES}/old") is not None) == comes_back


@pytest.mark.parametrize("answers", [[status(503)] * 100, [(403, "<html>", {})]])
def test_leases_that_cannot_be_read_show_no_kubelet_to_be_dead(gateway, answers):
    kube.leftover_node(gateway.site, "old", {}, lease_age=600)
    assert Reader(gateway(*answers, to="leases")).nodes["old"].kubelet == "live"


@pytest.mark.parametrize("body", ["404 page not found", json.dumps({"message": "no route"})])
def test_a_gateways_404_is_neither_an_empty_record_nor_a_dead_cluster(gateway, body):
    with pytest.raises(KubernetesError) as error:
        record.read(gateway((404, body, {})))
    assert not error.value.is_outage


def lending(gateway):
    stack = Stack(gateway.site, {"nodes": "svc[1-2]", "kubeconfig": gateway.kubeconfig}, {"p": {"nodes": "gpu[01-02]"}})
    stack.up(preview=False)
    stack.pools["p"]["nodes"] = "gpu01"
    return stack


def marks_a_reset(request):
    return b'resetting\\":true' in request.body.replace(b" ", b"")


def test_the_gate_looks_again_after_a_wait(gateway):
    site = gateway.site
    gateway(status(429), to="PATCH", when=marks_a_reset, meanwhile=lambda: kube.volume(site, "db", "gpu02"))
    with pytest.raises(ApplyFailed, match=r"(?s)holds the data of.*has not wiped gpu02"):
        lending(gateway).up()
    assert (wiped(site), kube.node(site, "gpu02")["spec"].get("unschedulable")) == (set(), None)


def test_a_wait_only_delays_a_wipe_that_is_still_allowed(gateway):
    gateway(status(429), to="PATCH", when=marks_a_reset)
    lending(gateway).up()
    assert wiped(gateway.site) == {"gpu02"}


def test_what_is_undone_after_a_cancel_waits_for_a_busy_server(gateway):
    def follows_the_mark(request):
        if marks_a_reset(request):
            stack.cancel()
            marked.append(request)
            return False
        return bool(marked)

    marked = []
    gateway(status(429), when=follows_the_mark)
    stack = lending(gateway)
    with pytest.raises(ApplyFailed, match="has not wiped gpu02"):
        stack.up()
    assert (wiped(gateway.site), kube.node(gateway.site, "gpu02")["spec"].get("unschedulable")) == (set(), None)


def test_a_cancel_ends_a_wait(gateway):
    gateway(status(429), to="PATCH", when=lambda request: b"gpu01" in request.body, meanwhile=lambda: stack.cancel())
    stack = Stack(gateway.site, {"nodes": "svc[1-2]", "kubeconfig": gateway.kubeconfig}, {"p": {"nodes": "gpu01"}})
    with pytest.raises(ApplyFailed, match="cancelled"):
        stack.up()
    assert "gpu01" not in kube.owners(gateway.site)
