"""Kubernetes' rules for labels, taints and selectors, and the labels that are ours."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from .diagnostics import quote

PREFIX = "pulumi-spur/"
POOL = PREFIX + "pool"
NODE_TYPE = PREFIX + "node-type"
CLAIM = PREFIX + "claim"
WAITING = PREFIX + "waiting-for-jobs"
PLACEMENT = PREFIX + "placement"
CLOSING = PREFIX + "closes-volumes"
DUE_BACK = PREFIX + "due-back"  # an annotation
ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"
ARCH = "kubernetes.io/arch"
GPU_RESOURCE = "amd.com/gpu"

EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_DNS_NAME = re.compile(r"{0}(?:\.{0})*".format("[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"))
_VALUE_RULE = 'at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end'


@dataclass(frozen=True, order=True)
class Taint:
    """A taint of a Node."""

    key: str
    effect: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"

    @classmethod
    def from_text(cls, written: str) -> "Taint":
        """Return the taint that `str` writes like this. It is not checked against Kubernetes' rules."""
        if not isinstance(written, str) or ":" not in written:
            raise ValueError(f"{quote(written)} is not a taint")
        key_and_value, _, effect = written.rpartition(":")
        key, _, value = key_and_value.partition("=")
        return cls(key, effect, value)

    @property
    def repels(self) -> bool:
        """Whether it keeps out the pods that do not tolerate it."""
        return self.effect != "PreferNoSchedule"

    @property
    def slot(self) -> str:
        """Its key and effect, which identify it: a Node has at most one taint for each such pair."""
        return f"{self.key}:{self.effect}"


@dataclass(frozen=True)
class Requirement:
    """One `matchExpressions` entry, of a label selector or a node selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.key} {self.operator}" + (f" ({', '.join(self.values)})" if self.values else "")

    def holds(self, labels: Mapping[str, str]) -> bool:
        """Return whether these labels meet the requirement."""
        value = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            excess = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return excess > 0 if self.operator == "Gt" else excess < 0


def is_value(text: str) -> bool:
    """Return whether Kubernetes accepts this as a label's value."""
    return bool(_VALUE.fullmatch(text))


def is_dns_name(text: str) -> bool:
    """Return whether this is a DNS subdomain in lower case, as the name of a Node must be."""
    return len(text) <= 253 and bool(_DNS_NAME.fullmatch(text))


def checked_value(text: str) -> str:
    """Return the text, or raise `ValueError` if Kubernetes would refuse it as a label's value."""
    if not is_value(text):
        raise ValueError(f"{quote(text)} is not a Kubernetes label value ({_VALUE_RULE})")
    return text


def checked_key(text: str) -> str:
    """Return the text, or raise `ValueError` if Kubernetes would refuse it as a label's key."""
    prefix, slash, name = text.rpartition("/")
    if not name or not is_value(name) or (slash and not is_dns_name(prefix)):
        raise ValueError(
            f'{quote(text)} is not a Kubernetes label key (an optional DNS name and "/", then {_VALUE_RULE})'
        )
    return text
