"""Where the controller is and who we are: stack config, else the places where Spur's own tools look."""

import base64
import getpass
import json
import re
import stat
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv6Address
from pathlib import Path
from urllib.parse import urlsplit

from ..errors import SpurError
from ..plan.syntax import values
from ..plan.syntax.diagnostics import closest, quote
from . import files

DEFAULT_PORT = 6817
SYSTEM_CONF = Path("/etc/spur/spur.conf")

KEYS = ("spur:controller", "spur:token", "spur:caller", "spur:caCertificate", "spur:snapshotMaxAge")

Config = Callable[[str], object]

_TLS_BY_SCHEME = {"": False, "http": False, "grpc": False, "https": True, "grpcs": True}
Spelling = Callable[[str], str]
"""What the user calls a key: a command has flags in place of the stack's config."""


@dataclass(frozen=True)
class Address:
    """One controller's `host:port`, and whether it is reached with TLS."""

    target: str
    tls: bool = False

    def __str__(self) -> str:
        return f"https://{self.target}" if self.tls else self.target


@dataclass(frozen=True)
class Settings:
    """How to reach Spur's controller, and as whom."""

    addresses: tuple[Address, ...]
    address_source: str
    caller: str = ""
    token_source: str | None = None
    token_text_or_file: str | Path = field(default="", repr=False)
    auth_socket: Path | None = None
    ca_certificate: bytes | None = None
    warnings: tuple[str, ...] = ()
    spelt: Spelling = str

    @property
    def where(self) -> str:
        """The addresses and where they came from, for messages."""
        return f"{', '.join(map(str, self.addresses))} (from {self.address_source})"

    @property
    def token_is_given(self) -> bool:
        """Whether the user set the token. One that was only found in a file may be left from before native auth."""
        return bool(self.token_text_or_file) and isinstance(self.token_text_or_file, str)

    @cached_property
    def token(self) -> str | None:
        """The token, or None. Its file is read on first use, so only for a controller that takes tokens."""
        given = self.token_text_or_file
        text = files.read_text(given, "the token file") if isinstance(given, Path) else given
        token = text.strip().lstrip("\ufeff").removeprefix("Bearer ").strip()
        if token and not re.fullmatch(r"[!-~]+", token):
            raise SpurError(
                f"the token from {self.token_source} has a space, a line break or a non-ASCII character. Copy it again."
            )
        return token or None


def resolve(config: Config, environment: Mapping[str, str], spelt: Spelling = str) -> Settings:
    """Return the settings from the stack's config and the environment.

    `config` looks up a key of the stack's, such as `spur:token`.
    """
    listed, address_source = _address_list(config, environment, spelt)
    addresses = tuple(parse_address(entry, address_source) for entry in listed.replace(",", " ").split())
    if not addresses:
        raise SpurError(
            f"{address_source} names no controller. Give it a host, such as spur.example.com:{DEFAULT_PORT}."
        )
    warnings: list[str] = []
    token, token_source = _find_token(config, environment, warnings)
    auth_socket = environment.get("SPUR_AUTH_SOCKET", "").strip()
    ca_certificate = setting(config, "spur:caCertificate")
    if ca_certificate and not all(address.tls for address in addresses):
        warnings.append(f"{spelt('spur:caCertificate')} is set, but an address without https:// is used in plain text.")
    return Settings(
        addresses=addresses,
        address_source=address_source,
        caller=setting(config, "spur:caller"),
        spelt=spelt,
        token_text_or_file=token,
        token_source=token_source,
        auth_socket=Path(auth_socket) if auth_socket else None,
        ca_certificate=_certificate(ca_certificate, spelt("spur:caCertificate")) if ca_certificate else None,
        warnings=tuple(warnings),
    )


def slips(keys: Iterable[str]) -> list[str]:
    """Return a warning for each misspelt `spur:` key.

    If one were ignored silently, we could connect to the environment's controller by mistake.
    """
    meant = {key: closest(key, KEYS) for key in keys if key.startswith("spur:") and key not in KEYS}
    return [f"unknown stack config key {quote(key)}. Did you mean {known}?" for key, known in meant.items() if known]


def setting(config: Config, key: str) -> str:
    """Return a key of the stack's config as text. A list is joined with commas, and an unset key is empty."""
    value = config(key)
    try:
        if isinstance(value, str) and value.startswith('["'):  # how `config set --path` hands over a list
            value = json.loads(value)
        return "" if value is None else ",".join(map(values.text, value if isinstance(value, list) else [value]))
    except ValueError:
        raise SpurError(f"the stack's {key} must be text") from None


def parse_address(text: str, source: str) -> Address:
    """Parse `host`, `host:port` or a URL. `source` says in an error where the text came from."""
    try:
        return _split_address(text)
    except ValueError:
        shown = quote(text.rpartition("@")[2])  # without a password
        raise SpurError(
            f"{source} has {shown}, which is not an address. Write host, host:port or https://host:port."
        ) from None


def _split_address(text: str) -> Address:
    """Return the address in this text. Raise `ValueError` if it is none."""
    url = urlsplit(text if "://" in text else f"//{text}")
    if url.netloc.count(":") > 1 and "[" not in url.netloc:  # IPv6 without brackets, and so without a port
        url = url._replace(netloc=f"[{url.netloc}]")
    port = DEFAULT_PORT if url.port is None else url.port
    host = url.netloc if url.port is None else url.netloc.rpartition(":")[0]  # as typed, unlike `hostname`
    _check_host(host)
    has_more_than_a_server = url.path not in ("", "/") or url.query or url.fragment
    if url.scheme not in _TLS_BY_SCHEME or port == 0 or has_more_than_a_server:
        raise ValueError("not the URL of a server")
    return Address(f"{host}:{port}", tls=_TLS_BY_SCHEME[url.scheme])


def _check_host(host: str) -> None:
    """Raise `ValueError` unless this is a host name, an IPv4 address, or an IPv6 address in brackets."""
    if host.startswith("[") and host.endswith("]"):
        IPv6Address(host[1:-1])
    elif not re.fullmatch(r"[\w.-]+", host):
        raise ValueError("not a host name")


def subject(token: str | None) -> str | None:
    """Return the user that a JWT names. The token is not verified: that is the controller's job."""
    try:
        name = json.loads(base64.urlsafe_b64decode((token or "").split(".")[1] + "=="))["sub"]
    except (IndexError, KeyError, TypeError, ValueError):
        return None
    return name if isinstance(name, str) else None


def _address_list(config: Config, environment: Mapping[str, str], spelt: Spelling) -> tuple[str, str]:
    """Return the controller's addresses as text, and where they were found."""
    if config("spur:controller") is not None:
        return setting(config, "spur:controller"), spelt("spur:controller")
    if listed := environment.get("SPUR_CONTROLLER_ADDR", "").strip():
        return listed, "SPUR_CONTROLLER_ADDR"
    conf = environment.get("SPUR_CONF") or (str(SYSTEM_CONF) if SYSTEM_CONF.exists() else None)
    if conf is None:
        return f"localhost:{DEFAULT_PORT}", "the default"
    table = files.parse_toml(files.read_text(conf, "Spur's settings file"), conf).get("controller", {})
    try:
        port = str(table.get("listen_addr", DEFAULT_PORT)).rpartition(":")[2]
        hosts = map(values.text, values.items(table.get("hosts", "localhost")))
        return ",".join(f"[{h}]:{port}" if ":" in h and h[0] != "[" else f"{h}:{port}" for h in hosts), conf
    except (AttributeError, ValueError):
        raise SpurError(f"{conf} must have a [controller] table whose hosts is a list of names") from None


def _find_token(config: Config, environment: Mapping[str, str], warnings: list[str]) -> tuple[str | Path, str | None]:
    """Return the token or its file, and where it was found. Warn of a file that others can read, and skip it."""
    if token := setting(config, "spur:token"):
        return token, "spur:token"
    if token := environment.get("SPUR_AUTH_TOKEN", "").strip():
        return token, "SPUR_AUTH_TOKEN"
    home = environment.get("HOME") or environment.get("USERPROFILE")
    if home and (file := Path(home, ".spur", "token")).is_file():
        if not file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            return file, str(file)
        warnings.append(f"{file} is ignored, as others have access to it. Run `chmod 600` on it.")
    return "", None


def _certificate(text_or_path: str, key: str) -> bytes:
    text = text_or_path if "-----BEGIN" in text_or_path else files.read_text(text_or_path, key)
    if "-----BEGIN CERTIFICATE-----" not in text:
        raise SpurError(f"{key} holds no PEM certificate. Give its text, or the path of a file with it.")
    return text.encode() + b"\n"


def os_user(key: str) -> str:
    """Return this process's user name. If it has none, the error says to set `key`."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise SpurError(f"this process has no user name to give to Spur. Set {key} or a token.") from None
