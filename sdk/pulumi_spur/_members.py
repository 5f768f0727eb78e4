"""What a cluster and a pool have in common: a claim, a membership, a removal, and the outputs that they give."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import pulumi
from pulumi import Output

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.syntax.type_tokens import COMPONENT_PREFIX, TYPE_PREFIX

from . import _engine, _hooks, _targets, _urns
from ._dynamic import Child, after, without_dependency
from ._options import Inputs
from ._program import Declaration, Program
from .types import Member


class Members(_hooks.Transformed, pulumi.ComponentResource):
    """The base of `ScopedK0sCluster` and `NodePool`."""

    members: Output[dict[str, Member]]
    """Each node's `role`, `zone` and `state`, by name. Known in a preview."""
    hostlist: Output[str]
    """The members as one folded hostlist, without those that are leaving."""
    nodes_by_zone: Output[dict[str, list[str]]]
    """The same names by zone. Nodes without a zone are under `""`."""

    def __init__(
        self, kind: str, name: str, program: Program, inputs: Inputs, opts: pulumi.ResourceOptions | None
    ) -> None:
        self._program, self._input_names = program, inputs
        self._subject = f'{inputs.noun} "{name}"'
        self._is_late = not _hooks.is_in_body()
        self._ignore_changes = frozenset((opts and opts.ignore_changes) or ())
        self._ignored = inputs.ignored(name, sorted(self._ignore_changes))
        program.calls.transforms.inputs[COMPONENT_PREFIX + kind, name] = inputs
        super().__init__(COMPONENT_PREFIX + kind, name, None, opts)
        self._require_review()
        aliases = (opts and opts.aliases) or ()
        self._former_names = [a.name for a in aliases if isinstance(a, pulumi.Alias) and isinstance(a.name, str)]
        self._child_types: dict[str, str] = {}
        self._has_targets = _targets.has_targets(_engine.command())
        self._checked_urn = self.urn.apply(self._refuse_wrong_targets) if self._has_targets else self.urn

    def _review(self, args: pulumi.ResourceTransformationArgs) -> None:
        """Refuse a transformation that has changed an input, and keep the options as the transformations left them."""
        ignored = set(args.opts.ignore_changes or ()) - self._ignore_changes
        self._input_names.refuse_transformed(args.name, dict(args.props or {}), ignored)
        self._options = copy.copy(args.opts)

    def _declare(self, kind: str, inputs: dict[str, Output[str]], **facts: Any) -> None:
        """Add this cluster or pool to the description of the program that every plan is given."""
        self._inputs = inputs
        self._program.declarations.append(
            Declaration(
                kind, self.pulumi_resource_name, inputs, self._former_names, self._ignored, self._is_late, **facts
            )
        )

    def _child(self, kind: str, part: str, props: Mapping[str, Any], **options: Any) -> Child:
        """Declare a child of this kind, whose name is the component's and then `part`."""
        self._child_types[part] = TYPE_PREFIX + kind
        return Child(
            kind,
            f"{self.pulumi_resource_name}-{part}",
            self,
            props,
            self._program,
            {"ignored": sorted(self._ignored), "run": self._program.run if self._has_targets else ""},
            inputs=self._input_names,
            parent_urn=self._checked_urn,
            # A refused rename leaves the new name in the state, and the engine then hands no alias down.
            aliases=[pulumi.Alias(name=f"{name}-{part}") for name in self._former_names],
            **options,
        )

    def _refuse_wrong_targets(self, urn: str) -> str:
        """Return the component's URN, which its children wait for, and stop the update if --target is wrong."""
        children = {
            part: _urns.of_child(urn, type_, f"{self.pulumi_resource_name}-{part}")
            for part, type_ in self._child_types.items()
        }
        urns, command = _targets.Urns(self._subject, urn, children), _engine.command()
        if refusal := _targets.refusal_of_a_part(urns, command):
            self._program.calls.refusal = refusal
        if self._is_late and "removal" in children and not _targets.is_planned(urns, command):
            for giver, run in self._program.removals:
                run.apply(partial(self._refuse_a_wipe, urns, giver))
        return urn

    def _refuse_a_wipe(self, urns: _targets.Urns, giver: str, run: object) -> None:
        """Stop the update if that removal has a wipe. One that is not targeted has only an earlier run's id."""
        if run == self._program.run:
            self._program.calls.refusal = _targets.hidden_from_a_wipe(urns, giver)

    def _expose(self, claim: Child, membership: Child | None) -> None:
        """Set the component's outputs.

        They come from the claim, so that a preview knows them. In an update they also wait for the membership.
        """
        self._claim = claim
        self._planned = after(claim.planned(), membership[keys.REVISION]) if membership else claim.planned()
        self.members = self._planned["members"]
        self.hostlist = self._planned["hostlist"]
        self.nodes_by_zone = self._planned["nodes_by_zone"]

    def _membership(self, kind: str, claim: Child, kubeconfig: Output[str] | None, **options: Any) -> Child:
        """Declare the membership that applies this claim, and the removal that does its wipes."""
        props = {key: claim[key] for key in (keys.PLAN, keys.TOKEN)}
        props |= {keys.REVISION: claim.planned()[keys.REVISION]}
        self._removal(claim)
        # It is given the inputs too, by which it knows whether --target has left its claim out of date.
        return self._child(
            kind,
            "membership",
            {**props, keys.GIVEN: self._inputs, keys.KUBECONFIG: kubeconfig, keys.RECEIPT: None},
            **options,
        )

    def _removal(self, claim: Child) -> None:
        """Declare the child that is replaced to give nodes back, which `protect` and `retain_on_delete` would prevent.

        It waits for the claim without depending on it. So it is in the state even if the membership fails, and is
        deleted last, after anything that could refuse.
        """
        props = {keys.TOKEN: without_dependency(claim[keys.TOKEN]), keys.RUN: None}
        removal = self._child("Removal", "removal", props, protect=False, retain_on_delete=False)
        self._program.removals.append((self._subject, removal[keys.RUN]))
