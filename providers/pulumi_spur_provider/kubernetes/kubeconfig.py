"""A kubeconfig, given as text or as a path, and the HTTP client that it describes."""

import base64
import json
import os
import subprocess
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ..config import files
from ..errors import SpurError

if TYPE_CHECKING:
    import httpx2

_FILE_FIELDS = {"cluster": ("certificate-authority",), "user": ("client-certificate", "client-key", "tokenFile")}
_BOOLEAN_FIELDS = ("insecure-skip-tls-verify", "disable-compression", "provideClusterInfo")
_PLUGIN_SECONDS = 120
_IMPORT_LOCK = threading.Lock()  # one import at a time: two threads can deadlock, or see a half-imported package

Json = dict[str, Any]


class Kubeconfig:
    """The one context of a kubeconfig that is in use. No error quotes the text, as it holds credentials."""

    def __init__(self, text_or_path: str, context: str | None = None) -> None:
        given = text_or_path.lstrip("\ufeff").strip()
        if not given:
            raise SpurError("kubeconfig is empty. Give its text or its path, or leave it out.")
        self._directory = None if "\n" in given or "{" in given or ": " in given else _directory_of(given)
        self._given = text_or_path if self._directory is None else files.read_text(given, "the kubeconfig")
        document = files.parse_yaml(self._given.lstrip("\ufeff"), "the kubeconfig")
        try:
            self._context = _current_context(document | {"current-context": context} if context else document)
            self._cluster = self._entry(document, "cluster", self._context.get("cluster"))
            self._user = self._entry(document, "user", self._context["user"]) if self._context.get("user") else {}
        except (AttributeError, KeyError, TypeError):
            raise SpurError("the kubeconfig is malformed: it needs clusters, contexts and users") from None
        if not isinstance(self._cluster.get("server"), str) or not self._cluster["server"]:
            raise SpurError("the kubeconfig's cluster has no server")
        self._has_context = bool(document.get("current-context")) and not context

    @property
    def server(self) -> str:
        return str(self._cluster["server"])

    @property
    def namespace(self) -> str:
        return str(self._context.get("namespace") or "default")

    @property
    def server_name(self) -> str | None:
        return self._cluster.get("tls-server-name")

    @property
    def text(self) -> str:
        """The kubeconfig as text that works from any directory."""
        names_files = any(field in self._cluster | self._user for fields in _FILE_FIELDS.values() for field in fields)
        if self._has_context and not (names_files and self._directory):
            return self._given.lstrip("\ufeff")
        return yaml.safe_dump(self._document(self._user))

    def connect(self, timeout: float) -> "httpx2.Client":
        with _IMPORT_LOCK:  # imported late, as they are slow to load and there may be no cluster yet
            import httpx2
            from lightkube.config import client_adapter
            from lightkube.config.kubeconfig import KubeConfig

        user = self._run_exec_plugin() if self._user.get("exec") else self._user
        parameters = client_adapter.ConnectionParams(timeout=httpx2.Timeout(timeout, connect=min(timeout, 5)))
        parameters.proxy = self._cluster.get("proxy-url")
        try:
            config = KubeConfig.from_dict(self._document(user), Path.cwd() / "kubeconfig").get()
            assert config is not None
            with _IMPORT_LOCK:  # the first client imports its transport
                return client_adapter.Client(config, parameters)
        except Exception as error:  # lightkube, msgspec, ssl and base64 each raise their own
            raise SpurError(f"the kubeconfig's certificates or credentials cannot be used: {error}") from None

    def _document(self, user: Json) -> Json:
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "default",
            "contexts": [{"name": "default", "context": self._context | {"cluster": "default", "user": "default"}}],
            "clusters": [{"name": "default", "cluster": self._cluster}],
            "users": [{"name": "default", "user": user}],
        }

    def _entry(self, document: Json, kind: str, name: str | None) -> Json:
        entries = {entry["name"]: entry[kind] or {} for entry in document.get(kind + "s") or []}
        if name not in entries:
            raise SpurError(f'the kubeconfig\'s context names the {kind} "{name}", which is not defined')
        entry: Json = _with_booleans(entries[name])
        for field in _FILE_FIELDS[kind]:
            if entry.get(field) and self._directory:
                entry[field] = str(self._directory / entry[field])
        if (plugin := entry.get("exec")) and self._directory and "/" in plugin["command"]:
            plugin["command"] = str(self._directory / plugin["command"])
        return entry

    def _run_exec_plugin(self) -> Json:
        """Run the exec plugin ourselves: lightkube takes neither version v1 nor a certificate from one."""
        plugin = self._user["exec"]
        command = plugin.get("command")
        try:
            spec: Json = {"interactive": False}
            if plugin.get("provideClusterInfo"):
                spec["cluster"] = self._cluster
            request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
            variables = {variable["name"]: variable["value"] for variable in plugin.get("env") or []}
            answer = subprocess.run(
                [command, *(plugin.get("args") or [])],
                env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PLUGIN_SECONDS,
                check=True,
            )
            status = json.loads(answer.stdout)["status"]
            if "token" in status:
                return {"token": status["token"]}
            return {
                "client-certificate-data": base64.b64encode(status["clientCertificateData"].encode()).decode(),
                "client-key-data": base64.b64encode(status["clientKeyData"].encode()).decode(),
            }
        except OSError as error:
            cause = f"cannot be run: {error.strerror}. {plugin.get('installHint') or ''}".strip()
        except subprocess.CalledProcessError as error:
            cause = f"failed: {error.stderr.decode(errors='replace').strip()[-500:]}"
        except subprocess.TimeoutExpired:
            cause = f"did not answer in {_PLUGIN_SECONDS} s"
        except (ValueError, KeyError, TypeError, AttributeError):
            cause = "printed no ExecCredential"
        raise SpurError(f'the kubeconfig\'s exec plugin "{command}" {cause}')


def _directory_of(path: str) -> Path:
    if not os.path.exists(os.path.expanduser(path)):  # noqa: PTH110, PTH111 - Path's own methods raise on text that cannot be a path
        # Quote only what looks like a path. A long line with no slash may be a token, or a kubeconfig in base64.
        shown = f' "{path}"' if len(path) < 30 or (len(path) < 200 and "/" in path) else ""
        raise SpurError(f"kubeconfig{shown} is neither the text of a kubeconfig nor the path of a file")
    return Path(path).expanduser().absolute().parent


def _current_context(document: Json) -> Json:
    contexts: dict[str, Json] = {entry["name"]: dict(entry["context"]) for entry in document["contexts"]}
    current = document.get("current-context") or (next(iter(contexts)) if len(contexts) == 1 else None)
    if current not in contexts:
        problem = f'its current-context "{current}" is not one of them' if current else "no current-context"
        raise SpurError(
            f"the kubeconfig has the contexts {', '.join(sorted(contexts))}, and {problem}. "
            "Choose one with `kubectl config use-context`."
        )
    return contexts[current]


def _with_booleans(entry: Json) -> Json:
    """The entry without nulls, and with its boolean fields converted, as `parse_yaml` leaves every scalar text."""
    converted = {key: value for key, value in entry.items() if value is not None}
    for key, value in converted.items():
        if key in _BOOLEAN_FIELDS:
            converted[key] = str(value).lower() == "true"
        elif key == "exec" and value:
            converted[key] = _with_booleans(value)
    return converted
