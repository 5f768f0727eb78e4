"""Pieces of a pod spec. They are built with Kubernetes' camelCase keys, and converted to snake_case on request."""

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import cache, partial
from typing import Any, TypeVar

from pulumi import Output, runtime

T = TypeVar("T")

_USERS_KEYS = ("nodeSelector", "matchLabels")  # the keys inside these are labels, and are never converted


def tolerations(taints: Iterable[Mapping[str, str]]) -> list[dict[str, str]]:
    """Return a toleration for each of these taints."""
    return [
        {"key": taint["key"], "effect": taint["effect"]}
        | ({"operator": "Equal", "value": taint["value"]} if taint["value"] else {"operator": "Exists"})
        for taint in taints
    ]


def rendered(
    plan: Output[T],
    spec: Callable[[T], Mapping[str, Any]],
    fields: Iterable[str],
    camel_case: bool,
    kubeconfigs: Sequence[Output[str] | None],
) -> dict[str, Any]:
    """Return these `fields` of `spec(plan)` as a plain dict of Outputs.

    The dict itself is no Output, so it can be spread into a pod spec before any value is known.
    """

    def render(field: str, known: T) -> Any:
        # Calling `spec` for each field costs less than sharing its result in an Output. The caller may edit the copy.
        value = deepcopy(spec(known)[field])
        return _plannable(value if camel_case or field in _USERS_KEYS else _snake_case(value), kubeconfigs)

    return {field if camel_case else _snake(field): plan.apply(partial(render, field)) for field in fields}


def _plannable(value: Any, kubeconfigs: Sequence[Output[str] | None]) -> Any:
    """Return the value, or an unknown if it has an empty list or map and the preview has no kubeconfig yet.

    pulumi-kubernetes drops empty ones only once it has a kubeconfig, so a saved plan would not match its update. We
    cannot drop them ourselves: a Helm chart's default would take their place, and its pods would restart.
    """

    async def is_known() -> bool:
        return all([await each.is_known() for each in kubeconfigs if each is not None])

    return Output(set(), asyncio.sleep(0, value), is_known()) if runtime.is_dry_run() and _has_empty(value) else value


def _has_empty(value: Any) -> bool:
    if isinstance(value, dict | list):
        return not value or any(map(_has_empty, value.values() if isinstance(value, dict) else value))
    return False


@cache
def _snake(key: str) -> str:
    return re.sub("[A-Z]", lambda match: "_" + match[0].lower(), key)


def _snake_case(value: Any) -> Any:
    if isinstance(value, dict):
        return {_snake(key): entry if key in _USERS_KEYS else _snake_case(entry) for key, entry in value.items()}
    return [_snake_case(entry) for entry in value] if isinstance(value, list) else value
