"""The credentials and the trusted CA of a kubeconfig, read from its fields, its files or its exec plugin."""

import base64
import json
import math
import os
import re
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote

from ..config import files
from ..errors import SpurError
from .kubeconfig_fields import EXEC_EXTENSION, Cluster, Exec, User

_PLUGIN_SECONDS = 120
_SECONDS_IF_EXPIRED_ALREADY = 300

Header = tuple[bytes, bytes]


@dataclass(frozen=True, repr=False)
class Credentials:
    """What a client sends to prove who it is."""

    headers: tuple[Header, ...] = ()
    certificate: str = ""  # in PEM, as is the key
    key: str = ""
    expires_at: float = math.inf  # in Unix seconds. Only an exec plugin gives this

    @property
    def has_expired(self) -> bool:
        return time.time() >= self.expires_at


class _PluginCache:
    """The last answer of one exec plugin. All clients of this process share it, as they do in kubectl."""

    def __init__(self) -> None:
        self._answer: Credentials | None = None
        self._lock = threading.Lock()

    def get(self, plugin: Exec, request: str, rejected: Credentials | None) -> Credentials:
        """Return the last answer. Run the plugin first if there is none, or if that has expired or was rejected."""
        with self._lock:
            if self._answer is None or self._answer is rejected or self._answer.has_expired:
                self._answer = None  # so that it is not used again if the plugin fails
                self._answer = _run(plugin, request)
            return self._answer


_PLUGIN_CACHES: dict[object, _PluginCache] = {}


def read(cluster: Cluster, user: User, rejected: Credentials | None = None) -> Credentials:
    """Return the user's credentials for this cluster.

    Files are read at each call. An exec plugin runs once, and again only when its answer has expired, or is passed as
    `rejected` because the server refused it.
    """
    if not cluster.uses_tls:
        return Credentials()  # kubectl sends none in plain text
    if user.plugin:
        return _from_plugin(user.plugin, cluster, rejected)
    if not user.has_certificate:
        return Credentials(_authorization(user))
    certificate = _pem("client-certificate", user.client_certificate, user.client_certificate_data)
    return Credentials(_authorization(user), certificate, _pem("client-key", user.client_key, user.client_key_data))


def authority(cluster: Cluster) -> str | None:
    """Return the cluster's CA in PEM, or None if the kubeconfig names none."""
    if not (cluster.certificate_authority or cluster.certificate_authority_data):
        return None
    return _pem("certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data)


def impersonation(user: User) -> list[Header]:
    """Return the headers for the kubeconfig's `as`, `as-uid`, `as-groups` and `as-user-extra`."""
    if not user.as_user:
        return []
    headers = [_header("Impersonate-User", user.as_user, "as")]
    if user.as_uid:
        headers.append(_header("Impersonate-Uid", user.as_uid, "as-uid"))
    headers += [_header("Impersonate-Group", group, "as-groups") for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        name = f"Impersonate-Extra-{quote(key, safe='')}"
        headers += [_header(name, value, "as-user-extra") for value in values or ()]
    if not headers[0][1]:  # the server takes an empty name for no impersonation
        raise SpurError('the kubeconfig\'s "as" is blank. Name the user to impersonate, or leave it out.')
    return headers


def why_rejected(cluster: Cluster, user: User) -> str:
    """Return a sentence to add to a server's refusal if the kubeconfig has credentials that we did not use."""
    if not cluster.uses_tls and (user.has_certificate or user.has_token_or_password or user.exec or user.provider):
        return "Like kubectl, we send no credentials to a server whose address does not start with https://"
    if user.provider:
        return "The id-token of auth-provider is not renewed here. Run kubectl once, or use an exec plugin"
    return ""


def _authorization(user: User) -> tuple[Header, ...]:
    """Return the Authorization header, if any: from a token file, a token, a password or an id-token, in that order."""
    if user.token_file and (not user.token or os.access(user.token_file, os.R_OK)):
        if token := files.read_text(user.token_file, "the kubeconfig's tokenFile").strip():
            return _bearer(token, "tokenFile")
        if not user.token:
            raise SpurError(f"the kubeconfig's tokenFile {user.token_file} is empty")
    if user.token:
        return _bearer(user.token, "token")
    if user.username:
        return ((b"Authorization", b"Basic " + base64.b64encode(f"{user.username}:{user.password}".encode())),)
    return _bearer(user.provider.id_token, "id-token") if user.provider else ()


def _bearer(token: str, field: str) -> tuple[Header, ...]:
    return (_header("Authorization", f"Bearer {token.strip()}", field),)


def _header(name: str, value: str, field: str) -> Header:
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", value):  # the HTTP library's own refusal would quote the value
        raise SpurError(f'the kubeconfig\'s "{field}" has a line break or another control character. Remove it.')
    return name.encode(), value.strip(" ").encode()


def _pem(field: str, path: str, data: str) -> str:
    if path:
        return files.read_text(path, f"the kubeconfig's {field}")
    try:
        return base64.b64decode(data).decode()
    except ValueError:
        raise SpurError(f"the kubeconfig's {field}-data is not PEM in base64") from None


def _from_plugin(plugin: Exec, cluster: Cluster, rejected: Credentials | None) -> Credentials:
    """Return the plugin's credentials. An answer is shared only where the plugin would run with the same inputs."""
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}, default=str)
    server = (cluster.server, cluster.certificate_authority, cluster.certificate_authority_data)
    inputs = (server, repr(plugin.model_dump()), request, frozenset(os.environ.items()))
    return _PLUGIN_CACHES.setdefault(inputs, _PluginCache()).get(plugin, request, rejected)


def _run(plugin: Exec, request: str) -> Credentials:
    """Run an exec plugin, and return its credentials. Raise `SpurError` if it gives none."""
    variables = {variable.name: variable.value or "" for variable in plugin.env}
    try:
        answer = subprocess.run(
            [shutil.which(plugin.command) or plugin.command, *plugin.args],  # on our PATH, and not that of its `env`
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": request},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PLUGIN_SECONDS,
            check=True,
        )
        if found := _credentials_in(json.loads(answer.stdout)["status"]):
            return found
        cause = "printed neither a token nor a certificate with its key"
    except OSError as error:
        cause = f"cannot be run: {error.strerror}. {plugin.install_hint}".strip()
    except subprocess.CalledProcessError as error:
        cause = f"failed: {error.stderr.decode(errors='replace').strip()[-500:]}"
    except subprocess.TimeoutExpired:
        cause = f"did not answer in {_PLUGIN_SECONDS} s"
    except (ValueError, KeyError, TypeError, AttributeError):
        cause = "printed no ExecCredential"
    if plugin.interactive_mode == "Always":
        cause = f"{cause.rstrip('.')}. It has interactiveMode: Always, and Pulumi gives it no terminal. Log in first."
    raise SpurError(f'the kubeconfig\'s exec plugin "{plugin.command}" {cause}')


def _credentials_in(status: dict[str, Any]) -> Credentials | None:
    """Return the credentials in an ExecCredential's status: a token, a certificate with its key, or both."""
    token, certificate, key = (status.get(name) or "" for name in ("token", "clientCertificateData", "clientKeyData"))
    if not (token or certificate) or bool(certificate) != bool(key):
        return None
    headers = _bearer(token, "exec") if token else ()
    return Credentials(headers, certificate.strip(), key.strip(), _expiry(status.get("expirationTimestamp")))


def _expiry(timestamp: object) -> float:
    """Return an expirationTimestamp in Unix seconds, or infinity if there is none that we can use.

    Without an expiry, credentials are renewed when the server rejects them. One that has passed already points to a
    wrong clock. It counts as five minutes from now, or the plugin would run for each request.
    """
    whole_seconds = re.sub(r"\.\d+", "", str(timestamp)).replace("Z", "+00:00")  # the form that Python 3.10 reads
    try:
        expires_at = datetime.fromisoformat(whole_seconds).timestamp()
    except (ValueError, OverflowError):
        return math.inf
    return expires_at if expires_at > time.time() else time.time() + _SECONDS_IF_EXPIRED_ALREADY


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    """Return what a plugin with `provideClusterInfo` is told about the cluster."""
    info = cluster.model_dump(by_alias=True, exclude_defaults=True, exclude={"certificate_authority", "extensions"})
    if pem := authority(cluster):
        info["certificate-authority-data"] = base64.b64encode(pem.encode()).decode()
    return info | {"config": next((each.extension for each in cluster.extensions if each.name == EXEC_EXTENSION), None)}
