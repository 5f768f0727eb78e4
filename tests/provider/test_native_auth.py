"""Spur v0.14's native auth, against the sandbox's socket, and against sockets that answer with given bytes."""

import os
import pwd
import socket
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import grpc
import pytest

from pulumi_spur_provider.config import settings
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.kubernetes import nodes
from pulumi_spur_provider.spur import mint
from pulumi_spur_provider.spur.controller import Controller
from pulumi_spur_sandbox.sandbox import Refusal
from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, PlanRefused, Stack

NATIVE = {"generation": "v0.14", "auth": "required"}
PERMISSIVE = {"generation": "v0.14", "native_auth": True}


@pytest.fixture(autouse=True)
def run_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(mint, "RUN_DIRECTORY", tmp_path / "run")
    return tmp_path / "run"


def connect(environment, warnings=None, **config):
    resolved = settings.resolve({f"spur:{key}": value for key, value in config.items()}.get, environment)
    return closing(Controller(resolved, lambda _: None, (warnings if warnings is not None else []).append))


def address_of(site):
    return {"SPUR_CONTROLLER_ADDR": site.address}


def methods(site):
    return [method for method, _ in site.calls]


@contextmanager
def answering(path, reply):
    """A socket that takes one request, which it yields a list for."""
    requests = []
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()

        def answer():
            with server.accept()[0] as connection:
                requests.append(connection.recv(8196))
                connection.sendall(reply)

        thread = threading.Thread(target=answer)
        thread.start()
        yield requests
        thread.join()


def test_a_cluster_lives_and_goes_where_auth_is_enforced(stepped):
    site = stepped(**NATIVE)
    assert "SPUR_AUTH_TOKEN" not in site.environment
    stack = Stack(site, {"nodes": "svc[1-3]"}, {"p": {"nodes": "gpu[01-02]"}})
    stack.up(preview=False)
    stack.pools["p"]["nodes"] = "gpu01"
    stack.up()
    assert (wiped(site), stack.preview().changed) == ({"gpu02"}, [])
    stack.destroy()
    assert site.operator.roles() == {}


def test_the_bytes_on_the_socket(tmp_path):
    with answering(tmp_path / "s", b"\0\0\0\x12SPURMNT1\0\x01\0\0\0\0\x03abc") as requests:
        assert mint.mint(tmp_path / "s", "ctl", 2**64 - 2, 5) == "abc"
    assert requests == [b"\0\0\0\x1aSPURMNT1\0\x01\x01\0\0\0\x03ctl" + b"\xff" * 7 + b"\xfe"]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (b"\0\0\0\x15SPURMNT1\0\x01\x01\0\0\0\x06no uid", 'gives this process no credential for Spur: "no uid"'),
        (b"", "no whole frame"),
        (b"\0\0\0\0", "no whole frame"),
        (b"\0\0\x20\x01" + b"x" * 8193, "no whole frame"),
        (b"\0\0\0\x13SPURMNT1\0\x01\0\0\0\0\x03abc", "no whole frame"),
        (b"\0\0\0\x12SPURMNT1\0\x02\0\0\0\0\x03abc", "version 1"),
        (b"\0\0\0\x12SPURMNT1\0\x01\x02\0\0\0\x03abc", "version 1"),
        (b"\0\0\0\x12SPURMNT1\0\x01\0\0\0\0\x02abc", "version 1"),
        (b"\0\0\0\x12SPURMNT1\0\x01\0\0\0\0\x03a\nc", "cannot be sent in a header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_reply_that_holds_no_credential(tmp_path, reply, words):
    with answering(tmp_path / "s", reply), pytest.raises(SpurError, match=words):
        mint.mint(tmp_path / "s", "ctl", 1, 5)


def test_a_socket_that_never_answers(tmp_path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "s"))
        server.listen()
        with pytest.raises(SpurError, match="timed out"):
            mint.mint(tmp_path / "s", "ctl", 1, 0.05)


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "../../tmp", "a\\b", "a\0"])
def test_a_clusters_name_cannot_lead_to_another_directory(name):
    with pytest.raises(SpurError, match="Set SPUR_AUTH_SOCKET"):
        mint.default_socket(name)


def test_the_socket_is_found_by_the_clusters_name_and_then_never_done_without(stepped, run_directory):
    site = stepped(kubernetes=False, **PERMISSIVE)
    (run_directory / "sandbox").mkdir(parents=True)
    (link := run_directory / "sandbox" / "auth.sock").symlink_to(site.environment["SPUR_AUTH_SOCKET"])
    with connect(address_of(site), caller="guest") as client:
        assert client.refused_caller() is None
        link.unlink()
        with pytest.raises(SpurError, match="Check that spurauthd runs"):
            client.ping()


def test_without_a_socket(stepped, tmp_path):
    enforcing, permissive = stepped(kubernetes=False, **NATIVE), stepped(kubernetes=False, **PERMISSIVE)
    with connect(address_of(enforcing)) as client, pytest.raises(SpurError, match=r"needs native auth.*/auth\.sock"):
        client.status()
    with connect(address_of(permissive), caller="root") as client:
        client.up(["svc1"], ("svc1",))
    named = address_of(permissive) | {"SPUR_AUTH_SOCKET": str(tmp_path / "none")}
    with connect(named, caller="root") as client, pytest.raises(SpurError, match="none: No such file"):
        client.down(reset=True)
    assert permissive.operator.members() == {"svc1"}


def test_without_a_socket_a_follower_that_cannot_forward_is_passed_over_or_named(stepped):
    follower, leader = stepped(kubernetes=False, **PERMISSIVE), stepped(kubernetes=False, **PERMISSIVE)

    def forward(method, request, proceed):
        if method == "Ping":
            return proceed()
        raise Refusal(grpc.StatusCode.UNAUTHENTICATED, "forwarded RPC missing signed identity envelope")

    follower.intercept = forward
    with connect({"SPUR_CONTROLLER_ADDR": f"{follower.address},{leader.address}"}, caller="root") as client:
        client.up(["svc1"], ("svc1",))
    assert leader.operator.members() == {"svc1"}
    with connect(address_of(follower)) as client, pytest.raises(SpurError, match="the leader's address") as refusal:
        client.status()
    assert "spurauthd" not in str(refusal.value)


@pytest.mark.parametrize("has_socket", [True, False])
@pytest.mark.parametrize("content", ["a guest's token", "two words", b"caf\xe9"])
def test_an_old_token_file_is_not_in_the_way(stepped, tmp_path, monkeypatch, has_socket, content):
    monkeypatch.setenv("LOGNAME", "root")
    site, warnings = stepped(kubernetes=False, **PERMISSIVE), []
    (file := tmp_path / ".spur" / "token").parent.mkdir()
    content = site.token("guest") if content == "a guest's token" else content
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    file.chmod(0o600)
    with connect((site.environment if has_socket else address_of(site)) | {"HOME": str(tmp_path)}, warnings) as client:
        assert (client.refused_caller(), warnings) == (None, [])


def test_a_token_that_was_given_is_not_dropped_in_silence(stepped):
    site, warnings = stepped(kubernetes=False, **NATIVE), []
    with connect(site.environment, warnings, token=site.token()) as client:
        assert (client.refused_caller(), len(client.fleet().nodes)) == (None, 22)
    assert warnings == ["spur:token is not used, as Spur's controller has native auth, which takes no token."]


def test_each_retry_has_a_credential_of_its_own(stepped):
    site = stepped(kubernetes=False, **NATIVE)

    def lose_two_replies(method, request, proceed):
        answer = proceed()
        if method == "ClusterStatus" and methods(site).count(method) < 3:
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "lost")
        return answer

    site.intercept = lose_two_replies
    with connect(site.environment) as client:
        assert client.status().phase == "down"
    assert methods(site).count("ClusterStatus") == 3


def test_a_restart_between_two_calls_fails_not_even_one_that_cannot_be_repeated(stepped):
    site = stepped(kubernetes=False, **NATIVE)
    with connect(site.environment) as client:
        client.ping()
        site._stand_in.native_auth.start_epoch()  # as behind a proxy, which keeps the connection open
        site.calls.clear()
        client.up(["svc1"], ("svc1",))
        assert methods(site) == ["ClusterUp", "Ping", "ClusterUp"]
        site.stop_controller()
        site.start_controller()
        assert client.status().members == {"svc1"}


def test_a_failover_mints_for_the_next_controller(stepped):
    first, second = stepped(kubernetes=False, **NATIVE), stepped({"nodes": {"n1": {}}}, kubernetes=False, **NATIVE)
    second._stand_in.native_auth._unspent = first._stand_in.native_auth._unspent  # one cluster has one key
    with connect(first.environment, controller=f"{first.address},{second.address}") as client:
        assert len(client.fleet().nodes) == 22
        first.stop_controller()
        assert client.fleet().nodes.keys() == {"n1"}


def test_the_socket_of_another_cluster_is_named_and_no_credential_is_shown(stepped, monkeypatch):
    site, other = stepped(kubernetes=False, **NATIVE), stepped(kubernetes=False, **NATIVE)
    minted = []
    monkeypatch.setattr(mint, "mint", lambda *given, real=mint.mint: minted.append(real(*given)) or minted[-1])

    def echo(method, request, proceed):
        try:
            return proceed()
        except Refusal as refusal:
            raise Refusal(refusal.code, f"{refusal} ({minted[-1]})") from None

    site.intercept = echo
    with connect(other.environment | address_of(site)) as client, pytest.raises(SpurError) as refusal:
        client.status()
    assert f"does not accept the credentials from {Path(other.environment['SPUR_AUTH_SOCKET'])}" in str(refusal.value)
    assert len(set(minted)) == 3
    assert not any(each in str(refusal.value) for each in minted)


def test_a_user_who_is_no_admin_is_told_how_to_become_one(stepped, monkeypatch):
    site, user = stepped(cluster_admins=[], **NATIVE), pwd.getpwuid(os.geteuid()).pw_name
    monkeypatch.setenv("LOGNAME", "somebody-else")
    with pytest.raises(PlanRefused, match=f'Add "{user}" to cluster_admins'):
        Stack(site, {"nodes": "svc[1-3]"}, config={"spur:caller": "root"}).preview()


def test_a_ping_that_fails_oddly_is_not_taken_for_a_site_with_tokens(stepped):
    site, refusals = stepped(kubernetes=False, **NATIVE), [Refusal(grpc.StatusCode.CANCELLED, "connection closed")]

    def intercept(method, request, proceed):
        if refusals:
            raise refusals.pop()
        return proceed()

    site.intercept = intercept
    with connect(site.environment) as client:
        assert not client.status().running


def test_a_wait_outlasts_a_restart_of_spurauthd(stepped):
    site = stepped(**NATIVE)
    stack, path, ticks = Stack(site, {"nodes": "svc[1-2]"}), Path(site.environment["SPUR_AUTH_SOCKET"]), []
    stack.up()

    def tick(n=1):
        ticks.append(n)
        if len(ticks) == 1:
            path.rename(path.with_name("away"))
        elif len(ticks) == 10:
            path.with_name("away").rename(path)
        type(site).tick(site, n)

    site.tick, stack.pools = tick, {"p": {"nodes": "gpu01"}}
    stack.up(preview=False)
    assert (len(ticks) >= 10, stack.members("p")) == (True, {"gpu01": "member"})


def test_a_reset_that_got_no_credential_has_wiped_nothing(stepped, monkeypatch):
    site = stepped(**NATIVE)
    stack = Stack(site, {"nodes": "svc[1-2]"}, {"p": {"nodes": "gpu[01-02]"}})
    path = Path(site.environment["SPUR_AUTH_SOCKET"])
    stack.up()
    monkeypatch.setattr(nodes, "note_reset", lambda *given, real=nodes.note_reset: (real(*given), path.unlink()))
    stack.pools["p"]["nodes"] = "gpu01"
    with pytest.raises(ApplyFailed, match="has not wiped gpu02"):
        stack.up()
    assert not kube.node(site, "gpu02")["spec"].get("unschedulable")


def test_an_outage_of_spurauthd_stops_a_destroy(stepped, monkeypatch):
    site = stepped(**NATIVE)
    stack, path = Stack(site, {"nodes": "svc[1-2]"}), Path(site.environment["SPUR_AUTH_SOCKET"])
    stack.up(preview=False)
    Stack(site, {"nodes": "svc[1-2]", "adopt": True}, name="heir").up()

    def while_it_is_away(controller, real=Controller.admin_kubeconfig):
        away = path.rename(path.with_name("away"))
        try:
            return real(controller)
        finally:
            away.rename(path)

    monkeypatch.setattr(Controller, "admin_kubeconfig", while_it_is_away)
    with pytest.raises(ApplyFailed, match=r"(?s)the owner record cannot be read.*Check that spurauthd runs"):
        stack.destroy()
    assert not wiped(site)
