"""An API server that is overloaded or restarting, played by a gateway in front of the real one."""

import json
from contextlib import ExitStack, closing
from itertools import count
from types import SimpleNamespace

import pytest

from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.kubernetes import busy, eviction, nodes, record
from pulumi_spur_provider.kubernetes.api import Api, compare_and_swap
from pulumi_spur_provider.kubernetes.kubeconfig import Kubeconfig
from pulumi_spur_provider.kubernetes.reader import NODES, Reader
from pulumi_spur_provider.plan.model.owners import Holder
from pulumi_spur_provider.plan.nodes.node_objects import Edit
from support import kube, loopback
from support.engine import wiped
from support.stack import ApplyFailed, Stack

TARGET = "/api/v1/namespaces/default"
HANG_UP = None


def status(code, **headers):
    body = {"kind": "Status", "message": f"said {code}"}
    return code, body, {name.replace("_", "-"): value for name, value in headers.items()}


@pytest.fixture
def slept(monkeypatch):
    pauses = []
    monkeypatch.setattr(busy, "time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: sum(pauses)))
    return pauses


@pytest.fixture
def gateway(stepped, slept):
    """Gives `answers` to the first requests that `to` matches. If `landing`, the real server gets those too."""
    site = stepped()
    with ExitStack() as stack:
        real = stack.enter_context(Kubeconfig(site.kubernetes.kubeconfig).connect(5))

        def start(*answers, to="", landing=False, meanwhile=lambda: None, when=lambda _: True):
            left = list(answers)

            def answer(request):
                def passed_on():
                    kind = {"Content-Type": request.headers["content-type"]}
                    reply = real.request(request.command, request.path, content=request.body, headers=kind)
                    return reply.status_code, reply.text, {"Date": reply.headers["date"]}

                if not (left and to in f"{request.command} {request.path}" and when(request)):
                    return passed_on()
                if landing:
                    passed_on()
                meanwhile()
                return left.pop(0)

            server = stack.enter_context(loopback.answering(answer))
            start.kubeconfig = loopback.kubeconfig({"server": f"http://{server.address}"})
            start.methods = lambda: [request.command for request in server.seen]
            return stack.enter_context(closing(Api(start.kubeconfig)))

        start.site = site
        yield start


def test_it_comes_back_when_it_is_asked_to(gateway, slept):
    dated = status(503, Date="Mon, 01 Mar 2027 10:00:00 GMT", Retry_After="Mon, 01 Mar 2027 10:00:07 GMT")
    api = gateway(status(429, Retry_After=3), status(500, Retry_After="soon", Date="x"), dated, (502, "<html>", {}))
    assert api.get(TARGET)["kind"] == "Namespace"
    assert slept == [3, 0.5, 7, 2]


def test_a_restart_drops_connections_and_forbids_before_it_is_over(gateway):
    assert gateway(status(503), HANG_UP, status(403)).get(TARGET)["kind"] == "Namespace"


@pytest.mark.parametrize("answers", [[HANG_UP], [status(403)], [status(429), status(403)], [status(422)]])
def test_other_failures_are_not_waited_for(gateway, answers):
    with pytest.raises(KubernetesError):
        gateway(*answers).get(TARGET)
    assert len(gateway.methods()) == len(answers)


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
        site.kubernetes.api.patch(f"{kube.LEASES}/old", {"spec": {"renewTime": kube.ago(0 if comes_back else 600)}})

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
    stack.up()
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


def test_a_teardown_looks_again_after_a_wait(gateway):
    site = gateway.site
    team = Stack(site, None, {"theirs": {"nodes": "gpu01"}}, name="team")
    with pytest.raises(ApplyFailed, match='holds pool "theirs"'):
        destroy_that_waits(gateway, status(429), to="persistentvolumes", meanwhile=team.up)
    assert not wiped(site)


def destroy_that_waits(gateway, *answers, now=lambda: True, **how):
    gateway(*answers, when=lambda _: is_built and now(), **how)
    is_built, stack = False, Stack(gateway.site, {"nodes": "svc[1-2]", "kubeconfig": gateway.kubeconfig})
    stack.up()
    is_built = True
    stack.destroy()


def test_a_cluster_that_is_adopted_during_a_wait_stays_up(gateway):
    heir = Stack(gateway.site, {"nodes": "svc[1-2]", "adopt": True}, name="heir")
    destroy_that_waits(gateway, status(429), to="persistentvolumes", meanwhile=heir.up)
    assert (wiped(gateway.site), set(gateway.site.operator.members())) == (set(), {"svc1", "svc2"})


def test_a_wait_only_delays_a_teardown_that_is_still_allowed(gateway):
    destroy_that_waits(gateway, status(429), to="persistentvolumes")
    assert wiped(gateway.site) == {"svc1", "svc2"}


def test_a_teardown_fails_if_every_look_has_to_wait(gateway):
    requests = count()
    with pytest.raises(ApplyFailed, match="too busy to give the fresh look"):
        destroy_that_waits(gateway, *[status(429)] * 50, to="GET /api/v1/nodes", now=lambda: next(requests) % 2 == 0)
    assert not wiped(gateway.site)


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
