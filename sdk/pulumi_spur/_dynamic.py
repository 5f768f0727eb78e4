"""The dynamic resources under our components, and the Outputs that pass between them."""

import base64
import json
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Generator, Iterator, Mapping
from datetime import date, timedelta
from functools import partial
from numbers import Number
from typing import Any, TypeVar

import pulumi
from pulumi import Output

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.syntax import values
from pulumi_spur_provider.plan.syntax.type_tokens import TYPE_PREFIX

from . import _program, _transforms
from ._hooks import Transformed
from ._options import Inputs
from ._program import Program
from ._sealed import Sealed, seal_known_parts

T = TypeVar("T")

FACTORIES = {
    "ClusterClaim": "cluster_claim",
    "ClusterReference": "cluster_reference",
    "ClusterMembership": "cluster_membership",
    "Kubeconfig": "cluster_kubeconfig",
    "PoolClaim": "pool_claim",
    "PoolMembership": "pool_membership",
    "Removal": "claim_removal",
    "ZonePinning": "zone_pinning",
    "Placement": "placement",
}


class _WhenAwaited:
    """A value that is worked out when Pulumi awaits it. A coroutine would warn if a refusal kept Pulumi from that."""

    def __init__(self, compute: Callable[[], Awaitable[Any]]) -> None:
        self._compute = compute

    def __await__(self) -> Generator[Any, None, Any]:
        return self._compute().__await__()


class Child(Transformed, pulumi.CustomResource):
    """A dynamic resource under one of our components.

    It is no `pulumi.dynamic.Resource`, whose pickle changes with the Python version and so would show in diffs.
    """

    def __init__(
        self,
        kind: str,
        name: str,
        parent: pulumi.ComponentResource,
        props: Mapping[str, Any],
        program: Program,
        context: Mapping[str, Any] | None = None,
        *,
        inputs: Inputs | None = None,
        parent_urn: Output[str] | None = None,
        **options: Any,
    ) -> None:
        # The smallest pickle that calls a function: `c` names it, `(t` is no arguments, and `R` calls.
        pickled = f"cpulumi_spur_provider.entry\n{FACTORIES[kind]}\n(tR."
        stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
        facts = {"resource": parent.pulumi_resource_name, "stack": stack, "preview": pulumi.runtime.is_dry_run()}
        if pulumi.runtime.get_config("spur:controller"):
            facts["names_a_controller"] = True
        plumbing = {
            "__provider": base64.b64encode(pickled.encode()).decode(),
            keys.CONTEXT: json.dumps(facts | dict(context or {})),
            keys.PROGRAM: _WhenAwaited(program.as_json),
            keys.URN: without_dependency(parent.urn if parent_urn is None else parent_urn),
        }
        if kind in ("ZonePinning", "Placement"):
            plumbing[keys.FROM_A_POOL] = _WhenAwaited(partial(_comes_from_a_pool, props[keys.GIVEN]))
        declared = dict.fromkeys((keys.PLAN, keys.TOKEN, keys.OUTPUTS))
        opts = pulumi.ResourceOptions(parent=parent, **options)
        self._kind, self._sent, self._parents_inputs = kind, declared | dict(props) | plumbing, inputs
        super().__init__(TYPE_PREFIX + kind, name, dict(self._sent), opts)
        self._require_review()

    def _review(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult:
        return _transforms.review_child(args, self._sent, self._parents_inputs)

    def __getitem__(self, key: str) -> Output[Any]:
        output: Output[Any] = vars(self)[key]
        return output

    def planned(self) -> Output[Sealed]:
        """Return what the plan gives to programs. If --target kept the resource from being created, each is None."""
        return self[keys.OUTPUTS].apply(lambda text: Sealed(json.loads(text) if text else defaultdict(lambda: None)))


async def _comes_from_a_pool(inputs: Mapping[str, Output[str]]) -> bool:
    """Return whether any of these inputs depends on a pool's outputs."""
    sources = [resource for value in inputs.values() for resource in await value.resources()]
    return any(isinstance(each, Child) and each._kind.startswith("Pool") for each in sources)


def once_declared(compute: Callable[[], T]) -> Output[T]:
    """Return a value that is worked out after the program's body has run, when all its resources are declared."""
    program = _program.current()

    async def later() -> T:
        await program.wait_for_body()
        return compute()

    return Output.from_input(later())


def without_dependency(output: Output[T]) -> Output[T | None]:
    """Return the same value without the dependency on its resource, so that one pool can be destroyed alone."""
    return Output.from_input(output.future())


def after(output: Output[T], *gates: Output[Any]) -> Output[T]:
    """Return the same value once the gates' resources are done, and with a dependency on them."""
    return Output.all(*gates).apply(lambda _: output)


def given(**inputs: Any) -> dict[str, Output[str]]:
    """Return each input that is not None as JSON text."""
    return {key: resolved(value).apply(_to_json) for key, value in inputs.items() if value is not None}


def resolved(value: Any) -> Output[Sealed]:
    """Return an input as dicts and lists, once every Output in it has its value."""
    return Output.from_input(seal_known_parts(plain(value))).apply(lambda known: Sealed(plain(known)))


def secret(kubeconfig: Any) -> Output[str] | None:
    """Return a kubeconfig input as secret text, or None if it is not given."""
    return None if kubeconfig is None else Output.secret(Output.from_input(kubeconfig).apply(_kubeconfig_text))


def not_secret(subject: str, value: Any) -> Any:
    """Return the value, and fail the program if it is a secret.

    This is for free text that reviews and other stacks are shown. It goes into a plan, where Pulumi would not mask it.
    """

    async def refuse_a_secret() -> None:
        if await value.is_secret():
            raise pulumi.RunError(f"{subject} is shown in reviews and to other stacks, so it cannot be a secret.")

    return after(value, Output.from_input(refuse_a_secret())) if isinstance(value, Output) else value


def switch(name: str, value: Any) -> bool:
    """Return a flag that decides how resources are declared, and so must be a plain value and no Output."""
    if isinstance(value, Output):
        raise pulumi.RunError(f"{name} must be a plain True or False, and not an Output")
    try:
        return value is not None and values.flag(value)
    except ValueError as error:
        raise pulumi.RunError(f"{name}: {error}") from None


def require(name: str, value: object, kind: type) -> None:
    """Fail the program unless the value is of this class."""
    if not isinstance(value, kind):
        raise pulumi.RunError(f"{name} must be a {kind.__name__}, and is a {type(value).__name__}")


def _kubeconfig_text(value: Any) -> str:
    # An Output that turns out to be None must not pass for "not set", which would use other credentials.
    return json.dumps(value) if isinstance(value, Mapping) else "" if value is None else str(value)


def plain(value: Any) -> Any:
    """Return the value with each collection as a dict or a list, which is where Pulumi looks for Outputs."""
    if isinstance(value, Sealed):
        return value.value
    if isinstance(value, Mapping):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, set | frozenset):
        return [plain(entry) for entry in sorted(value, key=lambda entry: entry if isinstance(entry, str) else "")]
    if isinstance(value, Collection | Iterator) and not isinstance(value, str | bytes):
        return [plain(entry) for entry in value]
    if hasattr(type(value), "_pulumi_input_type"):
        return plain(vars(value))
    return _plain_scalar(value)


def _plain_scalar(value: Any) -> Any:
    """Return a date or a path as text, a `timedelta` in seconds, and anything else as it is."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date):
        return value.isoformat()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _to_json(known: Sealed) -> str:
    return json.dumps(known.value, default=_foreign)


def _foreign(value: object) -> object:
    """Return a stand-in for a value that JSON cannot hold: a number's text, or else a map that the plan refuses.

    The text of any other object could pass for the names of nodes.
    """
    return str(value) if isinstance(value, Number) else {"Python object": type(value).__name__}
