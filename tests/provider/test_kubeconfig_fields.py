"""Each field is honoured or refused by name. The real kubectl is asked too, and must do the same."""

import base64
import json
import subprocess
from contextlib import closing

import pytest
import yaml

from pulumi_spur_provider.errors import KubernetesError, SpurError
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_provider.kubernetes.kubeconfig import Kubeconfig
from pulumi_spur_sandbox.host.certificates import Authority
from pulumi_spur_sandbox.tools import ensure_kubernetes
from support import loopback
from support.loopback import encoded, entries, kubeconfig, who_am_i

V1 = "client.authentication.k8s.io/v1"
OK = (200, {"kind": "Namespace"}, {})
TARGET = "/api/v1/namespaces/default"
JWT = f"e30.{encoded(json.dumps({'exp': 2**33})).rstrip('=')}.c2ln"


def plugin(status, **fields):
    answer = json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": status})
    return {"apiVersion": V1, "command": "echo", "args": [answer], "interactiveMode": "Never"} | fields


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "config").write_text(text)
        return str(tmp_path / "config")

    return save


@pytest.fixture
def kubectl(tmp_path):
    def run(file, *arguments):
        command = [ensure_kubernetes() / "kubectl", "--kubeconfig", file, *(arguments or ("get", "--raw", TARGET))]
        environment = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
        return subprocess.run(command, env=environment, input="", capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def authority():
    return Authority()


@pytest.fixture
def server(authority, tmp_path):
    with loopback.answering(lambda _: OK, loopback.tls_context(authority.server("api.test"), tmp_path)) as server:
        trust = {"certificate-authority-data": encoded(authority.certificate)}
        server.cluster = {"server": f"https://{server.address}"} | trust
        yield server


def get(text_or_path):
    with closing(Api(text_or_path)) as api:
        return api.get(TARGET)


def test_impersonation_gives_the_identity_that_kubectl_gets_and_only_its_rights(api_server, saved, kubectl):
    cluster, admin = entries(api_server.kubeconfig)
    extra = {"example.com/Team name": ["a", "b"], "100%": ["é"]}
    file = saved(
        kubeconfig(cluster, admin | {"as": "zoë", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra})
    )
    asked = kubectl(file, "auth", "whoami", "-o", "json")
    assert asked.returncode == 0, asked.stderr
    theirs = json.loads(asked.stdout)["status"]["userInfo"]
    assert (theirs["username"], theirs["uid"], theirs["groups"]) == ("zoë", "7", ["dev", "ops", "system:authenticated"])
    assert len(theirs["extra"]) == 2
    assert who_am_i(file) == who_am_i(Kubeconfig(file, "x").text) == theirs
    with pytest.raises(KubernetesError, match='User "zoë" cannot get'):
        get(file)


def test_rewritten_text_means_the_same_to_go(server, saved, kubectl):
    groups = ["y", "N", "no", "1e3", "0o7", "089", "012", "1.5", "null"]
    document = yaml.safe_load(kubeconfig(server.cluster, {"token": "a", "as": "ada", "as-groups": groups}))
    assert kubectl(saved(Kubeconfig(json.dumps(document), "x").text)).returncode == 0
    assert server.seen[-1].headers.get_all("impersonate-group") == groups


@pytest.mark.parametrize(
    ("user", "sent"),
    [
        ({"token": "a"}, "Bearer a"),
        ({"tokenFile": "token"}, "Bearer from-file"),
        ({"tokenFile": "token", "token": "a"}, "Bearer from-file"),
        ({"tokenFile": "missing", "token": "a"}, "Bearer a"),
        ({"username": "ada", "password": "p:w"}, f"Basic {encoded('ada:p:w')}"),
        ({"username": "ada"}, f"Basic {encoded('ada:')}"),
        ({"exec": plugin({"token": "minted"})}, "Bearer minted"),
        ({"exec": plugin({"token": "minted"}), "token": "a"}, "Bearer a"),
        ({"exec": plugin({"token": "minted"}, env=None), "token": "", "impersonate": "root"}, "Bearer minted"),
        (
            {"auth-provider": {"name": "oidc", "config": {"id-token": JWT, "client-id": "k", "idp-issuer-url": "x"}}},
            f"Bearer {JWT}",
        ),
    ],
)
def test_which_credentials_are_sent(server, saved, kubectl, tmp_path, user, sent):
    (tmp_path / "token").write_text("from-file\n")
    file = saved(kubeconfig(server.cluster, user))
    assert kubectl(file).returncode == 0
    assert get(file)
    assert get(Kubeconfig(file).text)
    assert {(each.headers["authorization"], each.headers["impersonate-user"]) for each in server.seen} == {(sent, None)}


@pytest.mark.parametrize(
    ("cluster", "user", "named"),
    [
        ({"insecure-skip-tls-verify": True}, {}, "certificate-authority-data and insecure-skip-tls-verify"),
        ({"insecure-skip-tls-verify": "SECRET"}, {}, "wrong insecure-skip-tls-verify"),
        ({"certificate-authority": "config"}, {}, "certificate-authority and certificate-authority-data"),
        ({"certificate-authority-data": encoded("SECRET")}, {}, "certificate-authority has no certificate"),
        ({"certificate-authority-data": "SECRET"}, {}, "certificate-authority-data is not PEM"),
        ({"proxy-url": "socks4://ada:SECRET@127.0.0.1:1"}, {}, "proxy-url is not the address of a proxy"),
        ({"server": "https://ada:SECRET@127.0.0.1:x"}, {}, "server is not an address"),
        ({}, {"as-groups": ["x"]}, 'as-groups and no "as"'),
        ({}, {"as-uid": "1"}, 'as-uid and no "as"'),
        ({}, {"as-user-extra": {"a": ["b"]}}, 'as-user-extra and no "as"'),
        ({}, {"as": "a", "as-groups": "SECRET"}, "wrong as-groups"),
        ({}, {"as": "a\nImpersonate-Group: SECRET"}, '"as" has a line break'),
        ({}, {"token": "SECRET\nSECRET"}, '"token" has a line break'),
        ({}, {"token": "SECRET", "username": "a"}, "token and username"),
        ({}, {"tokenFile": "missing"}, "cannot read the kubeconfig's tokenFile"),
        ({}, {"client-certificate-data": encoded("SECRET")}, "no client-key"),
        ({}, dict.fromkeys(("client-certificate-data", "client-key-data"), encoded("SECRET")), "must be a pair"),
        ({}, {"auth-provider": {"name": "gcp", "config": {"access-token": "SECRET"}}}, 'auth-provider "gcp"'),
        ({}, {"auth-provider": {"name": "oidc", "config": {"client-secret": "SECRET"}}}, "no id-token"),
        ({}, {"auth-provider": {"name": "oidc"}, "exec": plugin({})}, "exec and auth-provider"),
        ({}, {"exec": plugin({}, interactiveMode="Always")}, "interactiveMode: Always"),
        ({}, {"exec": plugin({"clientKeyData": "SECRET"})}, "neither a token nor a certificate"),
        ({}, {"exec": plugin({}, command="no-such-plugin", installHint="Ask Ada")}, "cannot be run.*Ask Ada"),
        ({}, {"exec": {"args": ["SECRET"]}}, "wrong exec.command"),
    ],
)
def test_what_kubectl_refuses_is_refused_by_name(server, saved, kubectl, cluster, user, named):
    has_credentials = bool({"exec", "auth-provider", "tokenFile"} & user.keys())
    file = saved(kubeconfig(server.cluster | cluster, user if has_credentials else {"token": "a"} | user))
    assert kubectl(file).returncode == 1
    with pytest.raises(SpurError, match=named) as refusal:
        get(file)
    assert "SECRET" not in str(refusal.value)
    assert server.seen == []


def test_a_blank_name_to_impersonate_is_not_taken_for_none(server):
    with pytest.raises(SpurError, match='"as" is blank'):
        get(kubeconfig(server.cluster, {"as": " "}))


def test_a_refused_kubeconfig_fails_a_preview_and_still_tells_its_server(server):
    refused = Kubeconfig(kubeconfig(server.cluster, {"as-uid": "1"}))
    assert refused.server == server.cluster["server"]
    with pytest.raises(SpurError, match="as-uid"):
        _ = refused.text


def test_two_users_of_one_name_are_refused(server, saved, kubectl):
    document = yaml.safe_load(kubeconfig(server.cluster, {"token": "a", "as": "reader"}))
    document["users"].append({"name": "u", "user": {"token": "a"}})
    file = saved(json.dumps(document))
    assert kubectl(file).returncode == 1
    with pytest.raises(SpurError, match='two users named "u"'):
        get(file)


@pytest.mark.parametrize(
    ("fields", "is_trusted"),
    [
        ("tls-server-name: api.test", True),
        ("tls-server-name: other.test", False),
        ("certificate-authority-data: null", False),
        ("{certificate-authority-data: null, insecure-skip-tls-verify: true}", True),
    ],
)
def test_whom_it_trusts(server, saved, kubectl, fields, is_trusted):
    text = kubeconfig(server.cluster | yaml.safe_load(fields), {"token": "a"})
    file = saved(text.replace(": true", ": yes"))
    assert (kubectl(file).returncode == 0) == is_trusted
    if is_trusted:
        assert get(file)
    else:
        with pytest.raises(KubernetesError, match="does not trust"):
            get(file)


def test_json_with_a_path_prefix_and_no_compression(server):
    cluster = server.cluster | {"server": f"https://{server.address}/k8s/c-1/?x=1", "disable-compression": True}
    assert get(json.dumps(yaml.safe_load(kubeconfig(cluster)), indent="\t"))
    assert (server.seen[0].path, server.seen[0].headers["accept-encoding"]) == (f"/k8s/c-1{TARGET}", "identity")


def test_a_password_in_the_servers_address_is_sent_and_not_shown(server):
    text = kubeconfig(server.cluster | {"server": f"https://ada:SECRET@{server.address}"})
    assert get(text)
    assert server.seen[0].headers["authorization"] == f"Basic {encoded('ada:SECRET')}"
    assert Kubeconfig(text).server == f"https://{server.address}"


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_no_credentials_go_out_in_plain_text(saved, kubectl, scheme):
    with loopback.answering(lambda _: (403, {"kind": "Status"}, {})) as server:
        file = saved(kubeconfig({"server": scheme + server.address}, {"token": "a", "as": "ada"}))
        kubectl(file)
        by_kubectl = len(server.seen)
        with pytest.raises(KubernetesError, match="send no credentials"):
            get(file)
    assert 0 < by_kubectl < len(server.seen)
    assert {(each.headers["authorization"], each.headers["impersonate-user"]) for each in server.seen} == {
        (None, "ada")
    }


def test_a_plugin_beside_the_file_is_told_what_kubectl_tells_it(server, authority, saved, kubectl, tmp_path):
    script = tmp_path / "plugin"
    script.write_text('#!/bin/sh\nprintf %s "$KUBERNETES_EXEC_INFO" > "$OUT"\necho "$1"\n')
    script.chmod(0o755)
    told = tmp_path / "told"
    fields = {"command": "./plugin", "provideClusterInfo": True, "env": [{"name": "OUT", "value": str(told)}]}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"port": 8, "on": True, "id": "012"}}
    (tmp_path / "ca.crt").write_text(authority.certificate)
    for trust in ({}, {"certificate-authority": "ca.crt", "certificate-authority-data": None}):
        cluster = server.cluster | {"tls-server-name": "api.test", "extensions": [extension]} | trust
        file = saved(kubeconfig(cluster, {"exec": plugin({"token": "a"}, **fields)}))
        assert kubectl(file).returncode == 0
        theirs = json.loads(told.read_text())
        told.unlink()
        assert get(Kubeconfig(file).text)
        assert json.loads(told.read_text()) == theirs


@pytest.mark.parametrize("rest", ["", "kind: Other\n"])
def test_only_the_first_document_is_read(server, saved, kubectl, rest):
    text = yaml.safe_dump(yaml.safe_load(kubeconfig(server.cluster, {"token": "a"})))
    file = saved(f"{text}---\n{rest}")
    assert kubectl(file).returncode == 0
    assert get(file)


def test_a_plugin_that_wants_a_terminal_works_once_it_has_logged_in(server):
    assert get(kubeconfig(server.cluster, {"exec": plugin({"token": "a"}, interactiveMode="Always")}))
    assert server.seen[-1].headers["authorization"] == "Bearer a"


def test_a_plugin_may_give_both_a_certificate_and_a_token(api_server):
    cluster, admin = entries(api_server.kubeconfig)
    pair = {
        "clientCertificateData": base64.b64decode(admin["client-certificate-data"]).decode(),
        "clientKeyData": base64.b64decode(admin["client-key-data"]).decode(),
    }
    for token in ("", "unknown"):
        assert who_am_i(kubeconfig(cluster, {"exec": plugin(pair | {"token": token})}))["username"] == "admin"


def test_a_token_file_is_read_again_once_it_is_rejected(authority, tmp_path):
    def answer(request):
        return OK if request.headers["authorization"] == "Bearer new" else (401, {"kind": "Status"}, {})

    token = tmp_path / "token"
    token.write_text("old")
    with loopback.answering(answer, loopback.tls_context(authority.server(), tmp_path)) as server:
        cluster = {"server": f"https://{server.address}", "insecure-skip-tls-verify": True}
        with closing(Api(kubeconfig(cluster, {"tokenFile": str(token), "as": "ada"}))) as api:
            token.write_text("new")
            assert api.get(TARGET)
    assert [each.headers["impersonate-user"] for each in server.seen] == ["ada", "ada"]
