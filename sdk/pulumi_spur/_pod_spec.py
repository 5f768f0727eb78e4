"""Pieces of a pod spec. They are built with Kubernetes' own keys, and respelt on the way out."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pulumi import Output

_USERS_KEYS = ("nodeSelector", "matchLabels")


def tolerations(taints: Iterable[Mapping[str, str]]) -> list[dict[str, str]]:
    return [
        {"key": taint["key"], "effect": taint["effect"]}
        | ({"operator": "Equal", "value": taint["value"]} if taint["value"] else {"operator": "Exists"})
        for taint in taints
    ]


def rendered(spec: Output[dict[str, Any]], fields: Iterable[str], camel_case: bool) -> dict[str, Any]:
    """A plain dict of Outputs, so that it can be spread into a pod spec before any value is known."""
    if camel_case:
        return {field: spec[field] for field in fields}
    respelt = spec.apply(_snake_case)
    return {_snake(field): respelt[_snake(field)] for field in fields}


def _snake(key: str) -> str:
    return re.sub("[A-Z]", lambda match: "_" + match[0].lower(), key)


def _snake_case(value: Any) -> Any:
    if isinstance(value, dict):
        return {_snake(key): entry if key in _USERS_KEYS else _snake_case(entry) for key, entry in value.items()}
    return [_snake_case(entry) for entry in value] if isinstance(value, list) else value
