"""Finding the controller and Kubernetes, from settings as people keep them."""

import io
import socket
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from pulumi_spur_provider.config import files, settings
from pulumi_spur_provider.engine.plain_text import plain
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.retry import retry
from pulumi_spur_provider.spur.controller import Controller

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.fixture(autouse=True)
def no_system_conf(monkeypatch, tmp_path):
    monkeypatch.setattr(settings, "SYSTEM_CONF", tmp_path / "none")


def resolve(environment=None, **config):
    return settings.resolve({f"spur:{key}": value for key, value in config.items()}.get, environment or {})


def connect(**config):
    return closing(Controller(resolve(**config), sleep=lambda _: None))


@pytest.mark.parametrize(
    ("typed", "addresses"),
    [
        ("ctl", "ctl:6817"),
        ("http://a:1/, HTTPS://b\nc:3", "a:1 https://b:6817 c:3"),
        (["a", "b"], "a:6817 b:6817"),
        ('["a","[::1]:2"]', "a:6817 [::1]:2"),
        (
            "Ctl_1.example:07000 grpcs://::1/ [fe80::1%eth0]",
            "Ctl_1.example:7000 https://[::1]:6817 [fe80::1%eth0]:6817",
        ),
        ("::1", "[::1]:6817"),
        ("https://[fd00::2]:7000", "https://[fd00::2]:7000"),
    ],
)
def test_addresses(typed, addresses):
    assert list(map(str, resolve(controller=typed).addresses)) == addresses.split()


@pytest.mark.parametrize(
    "typed",
    [
        "",
        " , ",
        "a:0",
        "a:99999",
        "unix:///run/x",
        "ftp://a",
        "a/b",
        "user:hunter2@a",
        "user:hunter2@a:1",
        "a:",
        "a:x",
        "a?b",
        "a#b",
        "[::1",
        "[::1]x",
        "[a]",
        "https://",
        "://a",
    ],
)
def test_what_is_no_address(typed):
    with pytest.raises(SpurError, match="spur:controller") as refusal:
        resolve(controller=typed)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_order_of_sources_and_files_as_powershell_writes_them(tmp_path, encoding):
    conf, token = tmp_path / "spur.conf", tmp_path / ".spur" / "token"
    conf.write_bytes('[controller]\r\nhosts = ["a", "::1"]\r\nlisten_addr = "[::]:7000"\r\n'.encode(encoding))
    token.parent.mkdir()
    token.write_bytes("from-file\r\n".encode(encoding))
    token.chmod(0o600)
    environment = {"SPUR_CONF": str(conf), "HOME": str(tmp_path)}
    found = resolve(environment)
    assert (found.where, found.token) == (f"a:7000, [::1]:7000 (from {conf})", "from-file")
    token.chmod(0o640)
    assert resolve(environment).token is None
    assert "chmod 600" in resolve(environment).warnings[0]
    environment |= {"SPUR_CONTROLLER_ADDR": "b", "SPUR_AUTH_TOKEN": " from-env\n"}
    assert (resolve(environment).where, resolve(environment).token) == (
        "b:6817 (from SPUR_CONTROLLER_ADDR)",
        "from-env",
    )
    assert resolve(environment, controller="c", token="from-config").token == "from-config"
    assert resolve().where == "localhost:6817 (from the default)"


def test_failover_tls_and_the_tokens_user(stepped):
    site = stepped(kubernetes=False, tls=True, auth="required")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        addresses = f"127.0.0.1:{closed.getsockname()[1]},{site.address}"
        with connect(controller=addresses, token=site.token("nobody"), caCertificate=site.ca_certificate) as client:
            assert (len(client.fleet().nodes), client.refused_caller()) == (22, "nobody")
    with connect(controller=site.address, token=site.token()) as client, pytest.raises(SpurError, match="private CA"):
        client.ping()
    expired = site.token(lifetime=-600)
    with connect(controller=site.address, token=expired, caCertificate=site.ca_certificate) as client:
        with pytest.raises(SpurError, match="does not accept the token from spur:token") as refusal:
            client.ping()
        assert expired not in str(refusal.value)


def test_an_answer_above_grpcs_default_limit(stepped):
    site = stepped({"nodes": {"n[1-600]": {"labels": {"note": "x" * 10_000}}}}, kubernetes=False)
    with connect(controller=site.address) as client:
        assert len(client.fleet().nodes) == 600


def test_an_answer_above_spurs_limit(stepped):
    site = stepped({"nodes": {"n[1-340]": {"labels": {"note": "x" * 100_000}}}}, kubernetes=False)
    with connect(controller=site.address) as client, pytest.raises(SpurError, match=r"GetNodes is over .* 32 MiB"):
        client.fleet()


def test_an_empty_scope_is_never_sent(stepped):
    site = stepped(kubernetes=False)
    with connect(controller=site.address) as client, pytest.raises(SpurError, match="empty scope"):
        client.up([], ("svc1",))
    assert site.calls == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("boms", [0, 1, 2])
@pytest.mark.parametrize("text", ["", "a", "a\u0100: \u00e9\n"])
def test_every_encoding_is_read(encoding, boms, text):
    data = ("\ufeff" * boms + text).encode(encoding)
    assert files.read_stream(io.BytesIO(data), "it", files.SMALL) == text


@pytest.mark.parametrize(("data", "position"), [(b"caf\xe9s", 3), (b"\xef\xbb\xbfcaf\xe9s", 6)])
def test_another_encoding_is_refused_with_the_position(data, position):
    with pytest.raises(SpurError, match=rf"at byte {position}\)"):
        files.read_stream(io.BytesIO(data), "it", files.SMALL)


def test_retry_pauses_between_attempts_and_raises_the_last_error():
    slept, call = [], Mock(side_effect=[SpurError(n) for n in "abcde"])
    with pytest.raises(SpurError, match="d"):
        retry(call, on=SpurError, pauses=(1, 0, 6), sleep=slept.append)
    assert (slept, call.call_count) == ([1, 6], 4)
    assert retry(Mock(side_effect=[SpurError(), "done"]), on=SpurError, pauses=(0, 0)) == "done"


@pytest.mark.parametrize("error", [SpurError("refused"), KeyError("conflict")])
def test_retry_raises_other_errors_at_once(error):
    call = Mock(side_effect=error)
    with pytest.raises(type(error)):
        retry(call, on=SpurError, when=lambda error: "conflict" in str(error), pauses=(0, 0))
    assert call.call_count == 1


def test_huge_and_deep_files_are_refused_at_once(tmp_path):
    huge = tmp_path / "huge"
    with huge.open("wb") as file:
        file.truncate(2**36)
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    for read, message in [
        (lambda: files.read_text(huge, "the file", files.LARGE), "larger than the limit of 256 MiB"),
        (lambda: files.parse_json("[" * 10**6, "it"), "nested too deeply"),
        (lambda: files.parse_toml("a = " + "[" * 10**5, "it"), "nested too deeply"),
        (lambda: files.parse_yaml("[" * 10**5, "it"), "nested too deeply"),
        (lambda: files.parse_yaml(bomb, "it"), "aliases"),
    ]:
        with pytest.raises(SpurError, match=message):
            read()


def test_other_peoples_words_cannot_steer_a_terminal():
    assert plain("a\x1b[2J\r<{%fg 1%}>b\nc") == "a?[2J?<{?fg 1%}>b\nc"


def test_the_stubs_are_what_the_proto_generates_and_ask_for_no_protobuf_version(tmp_path):
    from scripts.regenerate_stubs import PROTO, ROOT, regenerate

    def descriptor(module):
        return next(line for line in Path(module).read_text().splitlines() if line.startswith("DESCRIPTOR ="))

    committed = ROOT / PROTO.with_name("spur_pb2.py")
    assert descriptor(regenerate(tmp_path)) == descriptor(committed)
    assert "runtime_version" not in committed.read_text()
