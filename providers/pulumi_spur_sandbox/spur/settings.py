"""How a controller is configured, be it the stand-in or a real one."""

import ipaddress
from dataclasses import dataclass
from typing import Literal, get_args

from pulumi_spur_provider.errors import SpurError

from .auth import AuthMode

Generation = Literal["v0.14", "v0.12", "v0.9", "v0.8.0"]
"""A release of Spur."""

CLUSTER_NAME = "sandbox"


@dataclass(frozen=True)
class Settings:
    generation: Generation
    auth: AuthMode
    allow_admin_kubeconfig: bool
    pod_cidr: str
    provisioning_timeout: int
    native_auth: bool = False
    cluster_admins: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for name, choices in (("generation", get_args(Generation)), ("auth", get_args(AuthMode))):
            if getattr(self, name) not in choices:
                raise SpurError(f'{name} is "{getattr(self, name)}". Choose from {", ".join(choices)}.')
        if self.first_generation and self.auth == "required":
            raise SpurError(
                'Spur v0.8.0 checks no tokens, so it cannot have auth="required". Choose a later generation.'
            )
        if (self.native_auth or self.cluster_admins) and not self.has_admin_roles:
            raise SpurError('native_auth and cluster_admins need generation="v0.14".')
        if self.native_auth and self.auth == "disabled":
            raise SpurError('native_auth checks credentials, so it cannot go with auth="disabled".')
        if not self.member_ceiling:
            raise SpurError(
                f'pod_cidr is "{self.pod_cidr}". Give an IPv4 network of /24 or more, such as 10.42.0.0/16.'
            )

    @property
    def first_generation(self) -> bool:
        return self.generation == "v0.8.0"

    @property
    def keeps_stopped_agents(self) -> bool:
        return self.generation in ("v0.14", "v0.12")

    @property
    def has_admin_roles(self) -> bool:
        """Whether a credential counts on every call, and the name root makes its holder no admin."""
        return self.generation == "v0.14"

    @property
    def flags_nodes(self) -> bool:
        """As not responding, as in a reservation, and as held for a waiting job."""
        return self.generation == "v0.14"

    @property
    def version(self) -> str:
        """What a Ping says, which is not always the release."""
        return "0.14.0" if self.has_admin_roles else "0.9.0" if self.keeps_stopped_agents else "0.8.0"

    @property
    def member_ceiling(self) -> int:
        """Each member takes a /24 of `pod_cidr`."""
        try:
            return ipaddress.IPv4Network(self.pod_cidr).num_addresses // 256
        except ValueError:
            return 0
