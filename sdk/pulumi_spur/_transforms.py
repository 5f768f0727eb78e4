"""What a transformation may do to our resources.

There are two kinds. The old kind runs in the program, as a resource is constructed. The engine's kind is called back
by the engine, after the options of a resource's parents have been added to its own. Both go by the same rules:

- One that sets an input of a cluster or pool, or ignores its changes, is refused.
- Our children keep their properties, and none of their changes is ignored.
- A removal keeps the options by which it is deleted last.
- A pool's claim is told whether it is retained, and is not deleted with a cluster that is.
"""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import pulumi
from google.protobuf.struct_pb2 import Struct, Value
from pulumi.runtime import rpc
from pulumi.runtime.proto.resource_pb2 import TransformRequest, TransformResponse

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.syntax.type_tokens import TYPE_PREFIX

from . import _urns
from ._options import Inputs

_CLAIMS = ("ClusterClaim", "ClusterReference", "PoolClaim")
_CHANGE_A_REPLACEMENT = ("delete_before_replace", "replace_on_changes", "replace_with", "replacement_trigger")


def review_child(
    args: pulumi.ResourceTransformationArgs, sent: Mapping[str, Any], inputs: Inputs | None
) -> pulumi.ResourceTransformationResult:
    """Return what a child is registered with, after the old kind has run. `sent` are the properties that we gave it."""
    kind, props, opts = args.type_.removeprefix(TYPE_PREFIX), dict(sent), copy.copy(args.opts)
    if inputs and opts.parent and kind in _CLAIMS:
        changed = [name for name, value in dict(args.props).items() if value is not sent.get(name)]
        inputs.refuse_transformed(opts.parent.pulumi_resource_name, changed, opts.ignore_changes or ())
    opts.ignore_changes = None
    if kind == "Removal":
        opts.protect = opts.retain_on_delete = False
        for option in _CHANGE_A_REPLACEMENT:
            setattr(opts, option, None)
    if kind == "PoolClaim":
        props |= _options_for_pool_claim(opts)
    return pulumi.ResourceTransformationResult(props, opts)


def _options_for_pool_claim(opts: pulumi.ResourceOptions) -> dict[str, bool]:
    """Return the properties that tell a pool's claim of its `retain_on_delete`, and of a user's `deleted_with`."""
    props = {}
    if opts.retain_on_delete is not None:  # else it inherits its pool's, which we have sent already
        props[keys.RETAINED] = opts.retain_on_delete
    if opts.deleted_with and getattr(opts.deleted_with, "_type", "") != f"{TYPE_PREFIX}ClusterClaim":
        props[keys.DELETED_WITH] = True
    return props


def showing_inherited_options(opts: pulumi.ResourceOptions | None) -> pulumi.ResourceOptions:
    """Return these options with a transform that changes nothing, so that we see the inherited options."""
    opts = copy.copy(opts) or pulumi.ResourceOptions()
    opts.transforms = [*(opts.transforms or ()), show_inherited_options]
    return opts


def show_inherited_options(_: pulumi.ResourceTransformArgs) -> None:
    """Change nothing. Only a transform is shown the options that the engine hands down from a resource's parents."""


class EngineTransforms:
    """Applies this module's rules to the transforms that the engine calls, for one program."""

    def __init__(self) -> None:
        self.inputs: dict[tuple[str, str], Inputs] = {}  # by a component's type and name
        self.refusals: dict[tuple[str, str], pulumi.RunError] = {}  # by the refused resource's type and name
        self._deleted_with: dict[str, str] = {}  # by a component's URN
        self._cluster_is_retained = False

    def review(self, request: TransformRequest, response: TransformResponse) -> None:
        """Edit the answer of one transform, or refuse it."""
        if not response.HasField("options"):
            response.options.CopyFrom(request.options)
        try:
            if inputs := self.inputs.get((request.type, request.name)):
                _refuse_inputs(inputs, request.name, request, response)
                urn = _urns.of_child(request.parent, request.type, request.name)
                self._deleted_with[urn] = response.options.deleted_with
            elif request.type.startswith(TYPE_PREFIX):
                self._review_child(request, response)
        except pulumi.RunError as refusal:
            self.refusals[request.type, request.name] = refusal
            raise

    def _review_child(self, request: TransformRequest, response: TransformResponse) -> None:
        """Undo what a transform may not do to one of our children, or refuse it."""
        kind, options = request.type.removeprefix(TYPE_PREFIX), response.options
        if kind in _CLAIMS:
            parent = _urns.name_of(request.parent)
            _refuse_inputs(self.inputs[_urns.type_of(request.parent), parent], parent, request, response)
        response.properties.CopyFrom(request.properties)
        options.ClearField("ignore_changes")
        if kind == "Removal":
            options.protect = options.retain_on_delete = False
            for option in _CHANGE_A_REPLACEMENT:
                options.ClearField(option)  # type: ignore[arg-type]
        if kind == "ClusterClaim":
            self._cluster_is_retained = options.retain_on_delete
        if kind == "PoolClaim":
            # The claim has a deleted_with of its own, its cluster's claim, and so inherits none.
            options.deleted_with = self._deleted_with.get(request.parent) or options.deleted_with
            is_set_by_user = (
                options.deleted_with and _urns.type_of(options.deleted_with) != f"{TYPE_PREFIX}ClusterClaim"
            )
            if self._cluster_is_retained and not is_set_by_user:  # else no stack would have its lent nodes
                options.deleted_with = ""
            response.properties[keys.DELETED_WITH] = bool(is_set_by_user)
            response.properties[keys.RETAINED] = options.retain_on_delete


def _refuse_inputs(inputs: Inputs, resource: str, request: TransformRequest, response: TransformResponse) -> None:
    """Refuse a transform that sets an input, or adds one to `ignore_changes`."""
    ignored = set(response.options.ignore_changes).difference(request.options.ignore_changes)
    inputs.refuse_transformed(resource, _changed(request.properties, response.properties), ignored)


def _changed(before: Struct, after: Struct) -> Collection[str]:
    """Return the properties that are new, or have another text. The only input that a claim has is such text."""
    return [
        name
        for name, value in after.fields.items()
        if name not in before.fields or _text(value) != _text(before.fields[name])
    ]


def _text(value: Value) -> str:
    """Return the text inside any secret or Output, as a transform may hand it back in another wrapping."""
    while "value" in value.struct_value.fields:
        value = value.struct_value.fields["value"]
    return "" if value.string_value == rpc.UNKNOWN else value.string_value
