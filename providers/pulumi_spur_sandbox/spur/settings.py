"""How a controller is configured, be it the stand-in or a real one."""

import ipaddress
from dataclasses import dataclass
from typing import Literal, get_args

from pulumi_spur_provider.errors import SpurError

from .auth import AuthMode

Generation = Literal["september", "august", "v0.8.0"]

CLUSTER_NAME = "sandbox"


@dataclass(frozen=True)
class Settings:
    generation: Generation
    auth: AuthMode
    allow_admin_kubeconfig: bool
    pod_cidr: str
    provisioning_timeout: int

    def __post_init__(self) -> None:
        for name, choices in (("generation", get_args(Generation)), ("auth", get_args(AuthMode))):
            if getattr(self, name) not in choices:
                raise SpurError(f'{name} is "{getattr(self, name)}". Choose from {", ".join(choices)}.')
        if self.first_generation and self.auth == "required":
            raise SpurError(
                'Spur v0.8.0 checks no tokens, so it cannot have auth="required". Choose a later generation.'
            )
        if not self.member_ceiling:
            raise SpurError(
                f'pod_cidr is "{self.pod_cidr}". Give an IPv4 network of /24 or more, such as 10.42.0.0/16.'
            )

    @property
    def first_generation(self) -> bool:
        return self.generation == "v0.8.0"

    @property
    def member_ceiling(self) -> int:
        """Each member takes a /24 of `pod_cidr`."""
        try:
            return ipaddress.IPv4Network(self.pod_cidr).num_addresses // 256
        except ValueError:
            return 0
