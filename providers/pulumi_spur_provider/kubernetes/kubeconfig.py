"""A kubeconfig, given as text or as a path, and the one cluster and user that it selects."""

import os
import re
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, urlsplit

import yaml

from ..config import files
from ..errors import SpurError
from . import credentials, kubeconfig_fields, proxy
from .credentials import Credentials
from .kubeconfig_fields import EXEC_EXTENSION, Cluster, User

if TYPE_CHECKING:
    import httpx2

_FILE_FIELDS = {"cluster": ("certificate-authority",), "user": ("client-certificate", "client-key", "tokenFile")}
_BOOLEAN_FIELDS = ("insecure-skip-tls-verify", "disable-compression", "provideClusterInfo")
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(("false", "no", "n", "off"), False)
_IMPORT_LOCK = threading.Lock()  # one import at a time: two threads can deadlock, or see a half-imported package

Json = dict[str, Any]


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that also quotes text which Go would read as a boolean or a number, such as `y` and `1e3`."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"([yYnN]|[-+]?(0[oOXB]\w+|\.?\d[\d_]*(\.\d*)?([eE][-+]?\d+)?))$"), None
)


class Kubeconfig:
    """The one context of a kubeconfig that is in use. No error quotes the text, as it holds credentials.

    Fields are checked by `text` and `connect`, so that a stored kubeconfig that they refuse still tells its server.
    """

    def __init__(self, text_or_path: str, context: str | None = None) -> None:
        given = text_or_path.lstrip("\ufeff").strip()
        if not given:
            raise SpurError("kubeconfig is empty. Give its text or its path, or leave it out.")
        is_text = any(mark in given for mark in ("\n", "{", ": "))
        self._directory = None if is_text else _directory_of(given)
        text = text_or_path if self._directory is None else files.read_text(given, "the kubeconfig")
        self._given = text.lstrip("\ufeff")
        self._has_relative_command = False
        document = files.parse_yaml(self._given, "the kubeconfig", first_of_several=True)  # as kubectl does
        if not document:
            what = "the kubeconfig" if is_text else f"the kubeconfig {given}"
            raise SpurError(f"{what} is empty. Give one that has a cluster, a context and a user.")
        try:
            self._context = _current_context(document | {"current-context": context} if context else document)
            self._cluster = self._entry(document, "cluster")
            self._user = self._entry(document, "user") if self._context.get("user") else {}
            self._keep_types_for_exec_plugin()
        except (AttributeError, KeyError, TypeError, ValueError):
            raise SpurError("the kubeconfig is malformed: it needs clusters, contexts and users") from None
        if not isinstance(self._cluster.get("server"), str) or not self._cluster["server"]:
            raise SpurError("the kubeconfig's cluster has no server")
        self._has_context = bool(document.get("current-context")) and not context

    @property
    def server(self) -> str:
        """The server's address for messages, without a user name or password."""
        return re.sub(r"^(\w+://)?[^/]*@", r"\1", self._cluster["server"])

    @property
    def namespace(self) -> str:
        """The context's default namespace."""
        return str(self._context.get("namespace") or "default")

    @property
    def text(self) -> str:
        """The kubeconfig as text that works from any directory."""
        self._check()
        names_files = any(field in self._cluster | self._user for fields in _FILE_FIELDS.values() for field in fields)
        if self._has_context and not (names_files and self._directory) and not self._has_relative_command:
            return self._given
        return yaml.dump(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "default",
                "contexts": [{"name": "default", "context": self._context | {"cluster": "default", "user": "default"}}],
                "clusters": [{"name": "default", "cluster": self._cluster}],
                "users": [{"name": "default", "user": self._user}],
            },
            Dumper=_Dumper,
        )

    @property
    def proxy(self) -> proxy.Proxy | None:
        """The proxy through which the server is reached, if any."""
        cluster, _ = self._fields
        return proxy.choose(_url(cluster), cluster.proxy_url, os.environ)

    @property
    def why_rejected(self) -> str:
        """A sentence on credentials that the kubeconfig has and that we did not use. It may be empty."""
        return credentials.why_rejected(*self._fields)

    def read_credentials(self, rejected: Credentials | None = None) -> Credentials:
        """Return the user's current credentials. `rejected` are those that the server has just refused."""
        return credentials.read(*self._fields, rejected)

    def connect(self, timeout: float, identity: Credentials | None = None) -> "httpx2.Client":
        """Return a new HTTP client that sends `identity`, or else the user's current credentials."""
        cluster, user = self._fields
        url, through = _url(cluster).geturl(), self.proxy
        with _IMPORT_LOCK:  # imported late, as it is slow to load and there may be no cluster yet
            from . import transport
        return transport.client(url, cluster, user, identity or self.read_credentials(), through, timeout)

    @cached_property
    def _fields(self) -> tuple[Cluster, User]:
        return kubeconfig_fields.parse(self._cluster, self._user)

    def _check(self) -> None:
        """Refuse wrong fields, as far as that needs no file, plugin or variable of this machine."""
        cluster, user = self._fields
        proxy.choose(_url(cluster), cluster.proxy_url, {})
        credentials.impersonation(user)

    def _entry(self, document: Json, kind: str) -> Json:
        """Return the context's `cluster` or `user`, with its paths resolved against the kubeconfig's directory."""
        name = self._context.get(kind)
        entries = _named(document, kind)
        if name not in entries:
            raise SpurError(f'the kubeconfig\'s context names the {kind} "{name}", which is not defined')
        entry = _with_booleans(entries[name])
        for field in _FILE_FIELDS[kind]:
            if entry.get(field) and isinstance(entry[field], str):
                entry[field] = self._beside_kubeconfig(entry[field])
        if isinstance(plugin := entry.get("exec"), dict) and "/" in (command := str(plugin.get("command"))):
            plugin["command"] = self._beside_kubeconfig(command)
            self._has_relative_command = plugin["command"] != command
        return entry

    def _beside_kubeconfig(self, path: str) -> str:
        if self._directory is None or Path(path).is_absolute():
            return path
        return os.path.normpath(self._directory / path)  # kubectl resolves ".." without following links

    def _keep_types_for_exec_plugin(self) -> None:
        """Restore the numbers and booleans in an exec plugin's own settings, which `parse_yaml` left as text."""
        for index, each in enumerate(self._cluster.get("extensions") or []):
            if each.get("name") == EXEC_EXTENSION:
                with suppress(yaml.YAMLError):  # JSON with tabs, which has kept its types
                    for cluster in next(yaml.safe_load_all(self._given))["clusters"]:
                        if str(cluster["name"]) == self._context["cluster"]:
                            each["extension"] = cluster["cluster"]["extensions"][index].get("extension")


def _url(cluster: Cluster) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(cluster.server if "://" in cluster.server else f"http://{cluster.server}")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url._replace(query="", fragment="")
    raise SpurError("the kubeconfig's server is not an address. Write it as https://HOST:PORT.")


def _directory_of(path: str) -> Path:
    """Return the directory of a kubeconfig file. Refuse a path that does not exist."""
    if not os.path.exists(os.path.expanduser(path)):  # noqa: PTH110, PTH111 - Path's own methods raise on text that cannot be a path
        # Quote only what looks like a path. A long line with no slash may be a token, or a kubeconfig in base64.
        shown = f' "{path}"' if len(path) < 30 or (len(path) < 200 and "/" in path) else ""
        raise SpurError(f"kubeconfig{shown} is neither the text of a kubeconfig nor the path of a file")
    return Path(path).expanduser().absolute().parent


def _named(document: Json, kind: str) -> dict[str, Json]:
    """Return the document's clusters, users or contexts by name."""
    entries: dict[str, Json] = {}
    for entry in document.get(f"{kind}s") or []:
        if (name := entry.get("name") or "") in entries:
            raise SpurError(f'the kubeconfig has two {kind}s named "{name}", which kubectl refuses too. Keep one.')
        entries[name] = dict(entry.get(kind) or {})
    return entries


def _current_context(document: Json) -> Json:
    contexts = _named(document, "context")
    if not contexts:
        raise SpurError("the kubeconfig is malformed: it needs clusters, contexts and users")
    current = document.get("current-context") or (next(iter(contexts)) if len(contexts) == 1 else None)
    if current not in contexts:
        problem = f'its current-context "{current}" is not one of them' if current else "no current-context"
        raise SpurError(
            f"the kubeconfig has the contexts {', '.join(sorted(contexts))}, and {problem}. "
            "Choose one with `kubectl config use-context`."
        )
    return contexts[current]


def _with_booleans(entry: Json) -> Json:
    """Return the entry without nulls, and with its boolean fields converted from text."""
    converted = {key: value for key, value in entry.items() if value is not None}
    for key, value in converted.items():
        if key in _BOOLEAN_FIELDS:
            converted[key] = _BOOLEANS.get(str(value).lower(), value)
        elif key == "exec" and isinstance(value, dict):
            converted[key] = _with_booleans(value)
    return converted
