"""Who a kubeconfig says we are, and whom it trusts: read from its fields, its files or its exec plugin."""

import base64
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from ..config import files
from ..errors import SpurError
from .kubeconfig_fields import EXEC_EXTENSION, Cluster, Exec, User

_PLUGIN_SECONDS = 120

Header = tuple[bytes, bytes]


@dataclass(frozen=True, repr=False)
class Credentials:
    headers: tuple[Header, ...] = ()
    certificate: str = ""  # in PEM, as is the key
    key: str = ""


def read(cluster: Cluster, user: User) -> Credentials:
    if not cluster.uses_tls:
        return Credentials()  # kubectl sends none in plain text
    if user.plugin:
        return _run(user.plugin, cluster)
    if not user.has_certificate:
        return Credentials(_authorization(user))
    certificate = _pem("client-certificate", user.client_certificate, user.client_certificate_data)
    return Credentials(_authorization(user), certificate, _pem("client-key", user.client_key, user.client_key_data))


def authority(cluster: Cluster) -> str | None:
    """In PEM. None if the kubeconfig names no CA."""
    if not (cluster.certificate_authority or cluster.certificate_authority_data):
        return None
    return _pem("certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data)


def impersonation(user: User) -> list[Header]:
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
    """What to add when a server turns us away, if the kubeconfig has credentials that we left unused."""
    if not cluster.uses_tls and (user.has_certificate or user.has_token_or_password or user.exec or user.provider):
        return "Like kubectl, we send no credentials to a server whose address does not start with https://"
    if user.provider:
        return "The id-token of auth-provider is not renewed here. Run kubectl once, or use an exec plugin"
    return ""


def _authorization(user: User) -> tuple[Header, ...]:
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


def _run(plugin: Exec, cluster: Cluster) -> Credentials:
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}, default=str)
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
        status = json.loads(answer.stdout)["status"]
        token, certificate, key = (status.get(n) or "" for n in ("token", "clientCertificateData", "clientKeyData"))
        if (token or certificate) and bool(certificate) == bool(key):
            return Credentials(_bearer(token, "exec") if token else (), certificate.strip(), key.strip())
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


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    info = cluster.model_dump(by_alias=True, exclude_defaults=True, exclude={"certificate_authority", "extensions"})
    if pem := authority(cluster):
        info["certificate-authority-data"] = base64.b64encode(pem.encode()).decode()
    return info | {"config": next((each.extension for each in cluster.extensions if each.name == EXEC_EXTENSION), None)}
