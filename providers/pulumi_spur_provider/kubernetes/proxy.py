"""Which proxy kubectl would take. Python's own rules differ from Go's: they read ALL_PROXY, and know no CIDR."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from ..errors import SpurError

_SCHEMES = ("http", "https", "socks5", "socks5h")

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True)
class Proxy:
    """A proxy's URL, and the field or variable that named it."""

    url: str = field(repr=False)  # it may have a password
    source: str

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        return f"the proxy {parts.scheme}://{parts.netloc.rpartition('@')[2]} (from {self.source})"


def choose(server: SplitResult, proxy_url: str, environment: Mapping[str, str]) -> Proxy | None:
    """Return the proxy for this server: the kubeconfig's, else the environment's unless NO_PROXY exempts it."""
    if proxy_url:
        return _checked(proxy_url, "the kubeconfig's proxy-url")
    name = _first_set(environment, f"{server.scheme}_proxy")
    if name is None or _goes_direct(server, environment.get(_first_set(environment, "no_proxy") or "", "")):
        return None
    given = environment[name]
    return _checked(given if "://" in given else f"http://{given}", name)


def _first_set(environment: Mapping[str, str], name: str) -> str | None:
    """Return the name of the variable that is set, in upper case or else in lower case."""
    return next((each for each in (name.upper(), name) if environment.get(each)), None)


def _checked(url: str, source: str) -> Proxy:
    with suppress(ValueError):
        parts = urlsplit(url)
        # An "@" after the host is the end of a password that has a "/", "?" or "#" in it.
        if (
            parts.scheme in _SCHEMES
            and parts.hostname
            and parts.port != 0
            and url.count("@") == parts.netloc.count("@")
        ):
            return Proxy(f"{parts.scheme}://{parts.netloc}", source)
    raise SpurError(f"{source} is not the address of a proxy. Write http://, https:// or socks5://, then HOST:PORT.")


def _goes_direct(server: SplitResult, no_proxy: str) -> bool:
    """Return whether the server is reached without a proxy: it is on loopback, or NO_PROXY names it."""
    host, port = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    return any(_matches(rule.strip().lower(), address or host, port) for rule in no_proxy.split(","))


def _matches(rule: str, host: str | _Address, port: int) -> bool:
    """Return whether one rule of NO_PROXY matches: `*`, a CIDR, an address, or a host or domain with any port."""
    if rule == "*":
        return True
    try:
        if "/" in rule:
            return not isinstance(host, str) and host in ipaddress.ip_network(rule, strict=False)
        if address := _address(rule):
            return host == address
        parts = urlsplit(f"//{rule}")
        if not parts.hostname or parts.port not in (None, port) or rule.endswith("]"):
            return False
    except ValueError:  # Go passes over a rule that it cannot read
        return False
    return _is_in_domain(host, parts.hostname) if isinstance(host, str) else host == _address(parts.hostname)


def _is_in_domain(host: str, pattern: str) -> bool:
    """Return whether the host is in this domain. `site` matches itself and its subdomains, `.site` only the latter."""
    domain = pattern[1:] if pattern.startswith("*.") else pattern
    return host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}")


def _address(host: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
