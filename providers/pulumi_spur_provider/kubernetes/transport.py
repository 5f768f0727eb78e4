"""The HTTP client that a kubeconfig describes. It is slow to import, so only a connection loads it."""

import ssl
import tempfile
from functools import lru_cache
from pathlib import Path

import httpcore2  # noqa: F401 - or the first client would import it, outside the lock that this module is loaded under
import httpx2
from socksio import SOCKSError

from ..errors import SpurError
from . import credentials
from .credentials import Credentials
from .kubeconfig_fields import Cluster, User
from .proxy import Proxy

FAILURES = (httpx2.HTTPError, httpx2.InvalidURL, OSError, SOCKSError, UnicodeError)
"""What a request raises if it gets no answer."""

DROPPED = (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError)
"""Those of them that mean that an open connection was closed or reset."""


def client(
    url: str, cluster: Cluster, user: User, identity: Credentials, proxy: Proxy | None, timeout: float
) -> httpx2.Client:
    """Return an HTTP client for the API server at `url`, with the kubeconfig's TLS settings and impersonation."""
    headers = [(b"User-Agent", b"pulumi-spur"), *identity.headers, *credentials.impersonation(user)]
    if cluster.disable_compression:
        headers.append((b"Accept-Encoding", b"identity"))

    def name_server(request: httpx2.Request) -> None:
        if cluster.uses_tls and cluster.tls_server_name:
            request.extensions["sni_hostname"] = cluster.tls_server_name

    try:
        return httpx2.Client(
            base_url=url,
            headers=headers,
            verify=_tls(cluster, identity),
            proxy=_route(proxy, cluster, identity) if proxy else None,
            timeout=httpx2.Timeout(timeout, connect=min(timeout, 5)),
            event_hooks={"request": [name_server]},
            trust_env=False,
        )
    except (httpx2.InvalidURL, ValueError):
        raise SpurError("the kubeconfig's server, or its proxy, has a host name that is not valid") from None


@lru_cache(maxsize=1024)
def url_of(base: str, target: str, *query: tuple[str, str]) -> httpx2.URL:
    """Return the URL of a request for `target`, under a client's `base`.

    It is kept, as waiting repeats the same few requests, and parsing a URL is a fifth of our work on each.
    """
    url = httpx2.URL(f"{base.removesuffix('/')}/{target.lstrip('/')}")
    return url.copy_with(params=query) if query else url


def is_refusal_by_proxy(error: Exception) -> bool:
    """Return whether a proxy refused the request, as opposed to failing to reach the server.

    httpx2 tells the two apart only in its message.
    """
    said = str(error)
    unreachable = said.startswith(("5", "Proxy Server could not connect")) and "not allowed" not in said
    return isinstance(error, httpx2.ProxyError) and not unreachable


def _route(proxy: Proxy, cluster: Cluster, identity: Credentials) -> httpx2.Proxy:
    # kubectl greets an https:// proxy with the cluster's own TLS settings.
    context = _tls(cluster, identity, with_system_roots=True) if proxy.url.startswith("https:") else None
    return httpx2.Proxy(proxy.url, ssl_context=context)


def _tls(cluster: Cluster, identity: Credentials, *, with_system_roots: bool = False) -> ssl.SSLContext:
    """Return a TLS context that trusts the cluster's CA, or else the system's, and has the client's certificate."""
    authority = credentials.authority(cluster) if cluster.uses_tls else None
    uses_system_roots = authority is None or with_system_roots
    return _context(authority, uses_system_roots, cluster.insecure_skip_tls_verify, identity.certificate, identity.key)


@lru_cache(maxsize=8)
def _context(
    authority: str | None, uses_system_roots: bool, is_insecure: bool, certificate: str | None, key: str | None
) -> ssl.SSLContext:
    """Return the TLS context for these settings. It is kept, as each pool of an update connects with the same."""
    if uses_system_roots:
        context = httpx2.create_ssl_context(verify=not is_insecure)
    else:
        # Not `create_default_context`, which since Python 3.13 refuses CAs that Go takes.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate CA is enough, as in Go
    if authority is not None:
        try:
            context.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise SpurError("the kubeconfig's certificate-authority has no certificate in PEM") from None
    if certificate or key:
        _load_certificate(context, f"{certificate}\n{key}\n")
    return context


def _load_certificate(context: ssl.SSLContext, with_key: str) -> None:
    try:
        with tempfile.TemporaryDirectory() as private:  # `ssl` takes a key only from a file
            pair = Path(private, "client.pem")
            pair.write_text(with_key, encoding="utf-8")
            context.load_cert_chain(pair, password=b"")  # without one, OpenSSL would ask at the terminal
    except OSError as error:
        raise SpurError(
            f"the kubeconfig's client-certificate and client-key cannot be used: {error}. "
            "They must be a pair, in PEM, with no passphrase."
        ) from None
