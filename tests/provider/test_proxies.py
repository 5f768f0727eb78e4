"""The route to Kubernetes is the one that kubectl takes."""

import os
from urllib.parse import urlsplit

import pytest

from pulumi_spur_provider.errors import KubernetesError, SpurError
from pulumi_spur_provider.kubernetes.proxy import choose
from pulumi_spur_sandbox.host.certificates import Authority
from support import loopback
from support.loopback import entries, kubeconfig, who_am_i

BEHIND = {"server": "https://api.invalid:6443", "tls-server-name": "localhost"}  # only the proxy knows this name

# A server, NO_PROXY, and whether Go's ProxyFromEnvironment goes direct.
RULES = [
    ("api.site.test", "", False),
    ("localhost", "", True),
    ("127.8.0.1", "", True),
    ("[::1]", "", True),
    ("[::ffff:127.0.0.1]", "", True),
    ("api.site.test", "x, *", True),
    ("api.site.test", "site.test", True),
    ("API.site.test", " x , SITE.test ", True),
    ("site.test", "site.test", True),
    ("site.test", ".site.test", False),
    ("site.test", "*.site.test", False),
    ("api.site.test", ".site.test", True),
    ("api.site.test", "*.site.test", True),
    ("api.site.test", "api.*", False),
    ("website.test", "site.test", False),
    ("api.site.test", "x site.test", False),
    ("api.site.test", "https://api.site.test", False),
    ("api.site.test:6443", "site.test:6443", True),
    ("api.site.test:6443", "site.test:443", False),
    ("api.site.test", "site.test:443", True),
    ("api.site.test", ":443,,site.test:x", False),
    ("192.0.2.7", "192.0.2.7", True),
    ("192.0.2.7", "2.7", False),
    ("192.0.2.7:6443", "192.0.2.7:6443", True),
    ("192.0.2.7:6443", "192.0.2.7:1", False),
    ("192.0.2.7", "192.0.2.1/24", True),
    ("192.0.2.7", "192.0.2.8/29,2001:db8::/32,x/y", False),
    ("api.site.test", "0.0.0.0/0", False),
    ("[2001:db8::1]", "2001:db8::/32", True),
    ("[2001:db8::1]", "2001:db8:0::1", True),
    ("[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
    ("[2001:db8::1]", "[2001:db8::1]", False),
]


@pytest.fixture(autouse=True)
def no_proxy_of_this_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def through(api_server):
    """Who we are to the real API server, with these fields in the cluster."""
    cluster, admin = entries(api_server.kubeconfig)

    def username(fields):
        return who_am_i(kubeconfig(cluster | fields, admin))["username"]

    username.port = urlsplit(cluster["server"]).port
    return username


@pytest.mark.parametrize("scheme", ["socks5", "http", "https"])
def test_proxy_url_with_a_login_and_whatever_no_proxy_says(through, scheme, monkeypatch, tmp_path):
    authority = Authority()
    (tmp_path / "roots").write_text(authority.certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots"))
    monkeypatch.setenv("NO_PROXY", "*")
    tls = loopback.tls_context(authority.server(), tmp_path) if scheme == "https" else None
    with loopback.proxy(scheme, through.port, "ada:p@ss", tls) as proxy:
        assert through(BEHIND | {"proxy-url": f"{scheme}://ada:p%40ss@{proxy.address}"}) == "admin"
        assert through({"proxy-url": f"{scheme}://ada:p%40ss@{proxy.address}"}) == "admin"
        with pytest.raises(KubernetesError, match=f"through the proxy {scheme}://{proxy.address}") as refusal:
            through({"proxy-url": f"{scheme}://ada:SECRET@{proxy.address}"})
    assert proxy.seen == ["api.invalid:6443", f"127.0.0.1:{through.port}"]
    assert "SECRET" not in str(refusal.value)
    assert not refusal.value.is_outage, "a cluster behind a proxy that turns us away is not known to be dead"


@pytest.mark.parametrize(("scheme", "prefix"), [("socks5", "socks5://"), ("http", "")])
def test_https_proxy_is_taken_but_not_to_loopback(through, monkeypatch, scheme, prefix):
    with loopback.proxy(scheme, through.port) as proxy:
        monkeypatch.setenv("https_proxy", prefix + proxy.address)
        assert through(BEHIND) == through({}) == "admin"
    assert proxy.seen == ["api.invalid:6443"]


@pytest.mark.parametrize("no_proxy", ["127.0.0.1", "", "[::1],fd00::/8,http://["])
def test_all_proxy_is_not_read(through, monkeypatch, no_proxy):
    with loopback.proxy("socks5", through.port) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://{proxy.address}")
        monkeypatch.setenv("NO_PROXY", no_proxy)
        assert through({}) == "admin"
    assert proxy.seen == []


def test_what_is_no_socks_proxy_gives_a_clear_error(through):
    named = r"through the proxy socks5://.*proxy-url"
    with loopback.greeting(b"SSH-2.0\r\n") as other, pytest.raises(KubernetesError, match=named):
        through({"proxy-url": f"socks5://{other.address}"})


@pytest.mark.parametrize(("server", "no_proxy", "is_direct"), RULES)
def test_no_proxy(server, no_proxy, is_direct):
    chosen = choose(urlsplit(f"https://{server}"), "", {"HTTPS_PROXY": "p:1", "NO_PROXY": no_proxy})
    assert (chosen is None) == is_direct


def test_which_variables_count():
    def source(scheme, **environment):
        chosen = choose(urlsplit(f"{scheme}://api.test"), "", environment)
        return chosen and chosen.source

    assert source("https", HTTP_PROXY="p", ALL_PROXY="p", all_proxy="p") is None
    assert source("http", HTTP_PROXY="p", HTTPS_PROXY="p") == "HTTP_PROXY"
    assert source("https", HTTPS_PROXY="p", https_proxy="p") == "HTTPS_PROXY"
    assert source("https", HTTPS_PROXY="", https_proxy="p", NO_PROXY="x", no_proxy="*") == "https_proxy"
    assert source("https", HTTPS_PROXY="ftp://p", no_proxy="*") is None
    for wrong in ("ftp://ada:SECRET@p", "p:SECRET", "http://ada:1/SECRET@p"):
        with pytest.raises(SpurError, match="HTTPS_PROXY is not the address of a proxy") as refusal:
            source("https", HTTPS_PROXY=wrong)
        assert "SECRET" not in str(refusal.value)
