"""Pieces of a pod spec. They are built with Kubernetes' own keys, and respelt on the way out."""

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import cache, partial
from typing import Any, TypeVar

from pulumi import Output, runtime

T = TypeVar("T")

_USERS_KEYS = ("nodeSelector", "matchLabels")


def tolerations(taints: Iterable[Mapping[str, str]]) -> list[dict[str, str]]:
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
    """A plain dict of Outputs, so that it can be spread into a pod spec before any value is known."""

    def render(field: str, known: T) -> Any:
        # Anew for each field, which costs less than an Output to share it. A copy, as the caller may edit it.
        value = deepcopy(spec(known)[field])
        return _plannable(value if camel_case or field in _USERS_KEYS else _snake_case(value), kubeconfigs)

    return {field if camel_case else _snake(field): plan.apply(partial(render, field)) for field in fields}


def _plannable(value: Any, kubeconfigs: Sequence[Output[str] | None]) -> Any:
    """The same, but unknown in a preview that has no kubeconfig yet, if it has an empty list or map.

    pulumi-kubernetes drops those only once it has a kubeconfig, so a saved plan would not match its update. We cannot
    drop them: a Helm chart's default would take their place, and its pods would restart.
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
