"""Which Kubernetes Node each Spur node reports as. A kubelet takes the OS host name, which Spur does not reveal."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from . import labels, values
from .diagnostics import quote

PLACEHOLDER = "{name}"


@dataclass(frozen=True)
class NodeNames:
    """The input `node_names`: a template for all nodes, or a map of those whose Node has another name."""

    template: str = PLACEHOLDER
    differing: dict[str, str] = field(default_factory=dict)

    def of(self, spur_name: str) -> str:
        """Return the name of this Spur node's Node. It is in lower case, as the kubelet makes it."""
        return (self.differing.get(spur_name) or self.template.replace(PLACEHOLDER, spur_name)).lower()

    def as_written(self) -> str | dict[str, str]:
        """Return the map or the template, as a program would give it."""
        return self.differing or self.template

    @classmethod
    def from_written(cls, written: object) -> "NodeNames":
        """Return the names for which `as_written` gives this. They are not checked against Kubernetes' rules."""
        if isinstance(written, str):
            return cls(template=written)
        if isinstance(written, dict) and all(isinstance(node, str) for node in written.values()):
            return cls(differing=written)
        raise ValueError(f"{quote(written)} is neither a template nor a map of names")


SAME_NAMES = NodeNames()


def read(value: Any) -> NodeNames:
    """Return a user's `node_names`, or raise `ValueError` if they give a name that no Node can have."""
    if isinstance(value, NodeNames):
        return value
    if isinstance(value, Mapping | list) or "=" in values.word(value):
        differing = {name: node.lower() for name, node in values.pairs(value).items()}
        for name, node in differing.items():
            if "[" in name or "," in name:
                raise ValueError(f'{quote(name)} is not one node. List each, or give a template such as "{{name}}.lan"')
            _check(node, node)
        return NodeNames(differing=differing)
    template = values.word(value)
    if PLACEHOLDER not in template:
        raise ValueError(
            f'{quote(value)} has no {PLACEHOLDER}. Write a template such as "{PLACEHOLDER}.site.example", '
            'or a map such as {"gpu01": "host-17"}'
        )
    _check(template, NodeNames(template).of("node"))
    return NodeNames(template.lower())


def _check(written: str, node: str) -> None:
    """Refuse the input `written` if `node`, the name that it gives, is not valid for a Node."""
    if not labels.is_dns_name(node):
        raise ValueError(f'{quote(written)} gives a name that no Node can have. Use only letters, digits, "-" and "."')
