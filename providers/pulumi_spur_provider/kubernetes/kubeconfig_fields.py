"""The fields of a kubeconfig's cluster and user, and kubectl's rules for them. Like kubectl, it skips other names."""

from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError

from ..errors import SpurError

EXEC_EXTENSION = "client.authentication.k8s.io/exec"

_E = TypeVar("_E", bound="_Entry")


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, alias_generator=lambda name: name.replace("_", "-"))

    def __repr_args__(self) -> list[Any]:
        return []  # they hold credentials


class Extension(_Entry):
    """A named entry of a cluster's `extensions`."""

    name: str = ""
    extension: Any = None


class Cluster(_Entry):
    """A kubeconfig's cluster: the server, and how to reach and trust it."""

    server: str
    tls_server_name: str = ""
    insecure_skip_tls_verify: StrictBool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: StrictBool = False
    extensions: list[Extension] = []

    @property
    def uses_tls(self) -> bool:
        """Whether the server's address starts with https://. For kubectl, one with no scheme is plain HTTP."""
        return self.server.lower().startswith("https://")


class Variable(_Entry):
    """An environment variable for an exec plugin."""

    name: str = Field(min_length=1)
    value: str | None = None


class Exec(_Entry):
    """An exec plugin: a command that prints credentials."""

    command: str = Field(min_length=1)
    args: list[str] = []
    env: list[Variable] = []
    api_version: str | None = Field(None, alias="apiVersion")
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: StrictBool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = Field("", alias="interactiveMode")


class AuthProvider(_Entry):
    """The older `auth-provider` field. Only the id-token of `oidc` is used."""

    name: str
    config: dict[str, str | None] | None = None

    @property
    def id_token(self) -> str:
        return (self.config or {}).get("id-token") or ""


class User(_Entry):
    """A kubeconfig's user: its credentials, and whom it impersonates."""

    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str] | None] = {}
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)

    @property
    def has_token_or_password(self) -> bool:
        return bool(self.token or self.token_file or self.username)

    @property
    def plugin(self) -> Exec | None:
        """The exec plugin to run. Like kubectl, we run it only for a user who has no other credentials."""
        return None if self.has_certificate or self.has_token_or_password else self.exec

    @property
    def provider(self) -> AuthProvider | None:
        """The auth-provider to use, unless a token or a password takes its place."""
        return None if self.has_token_or_password else self.auth_provider


def parse(cluster_entry: dict[str, Any], user_entry: dict[str, Any]) -> tuple[Cluster, User]:
    """Return the cluster and the user. Refuse fields that contradict each other, or that we cannot honour."""
    cluster, user = _validated(Cluster, cluster_entry), _validated(User, user_entry)
    _refuse_both("cluster", cluster_entry, "certificate-authority", "certificate-authority-data")
    for pair in [
        ("client-certificate", "client-certificate-data"),
        ("client-key", "client-key-data"),
        ("token", "username"),
        ("token", "password"),
        ("tokenFile", "username"),
        ("exec", "auth-provider"),
    ]:
        _refuse_both("user", user_entry, *pair)
    if user.has_certificate and not (user.client_key or user.client_key_data):
        raise SpurError("the kubeconfig's user has a client-certificate and no client-key. Add its key.")
    for field in ("as-uid", "as-groups", "as-user-extra"):
        if user_entry.get(field) and not user.as_user:
            raise SpurError(f'the kubeconfig\'s user has {field} and no "as". Name the user to impersonate.')
    if cluster.uses_tls:
        for authority in ("certificate-authority", "certificate-authority-data"):
            _refuse_both("cluster", cluster_entry, authority, "insecure-skip-tls-verify")
        _check_auth_provider(user)
    return cluster, user


def _validated(kind: type[_E], entry: dict[str, Any]) -> _E:
    try:
        return kind.model_validate(entry)
    except ValidationError as error:
        first = error.errors()[0]
        field, why = ".".join(map(str, first["loc"])), first["msg"]
        why = "Input should be a mapping" if first["type"] == "model_type" else why
        raise SpurError(f"the kubeconfig's {kind.__name__.lower()} has a wrong {field}. {why}.") from None


def _refuse_both(kind: str, entry: dict[str, Any], first: str, second: str) -> None:
    if entry.get(first) and entry.get(second):
        raise SpurError(f"the kubeconfig's {kind} has both {first} and {second}, which kubectl refuses too. Keep one.")


def _check_auth_provider(user: User) -> None:
    if user.provider and user.provider.name != "oidc":
        raise SpurError(
            f'the kubeconfig\'s auth-provider "{user.provider.name}" is not supported, nor is it by kubectl. '
            "Use an exec plugin."
        )
    if user.provider and not user.provider.id_token:
        raise SpurError(
            'the kubeconfig\'s auth-provider "oidc" has no id-token, and its refresh-token is never used here. '
            "Run kubectl once to get one, or use an exec plugin such as kubelogin."
        )
