"""What a cluster and a pool have in common: a claim, a membership, a removal, and the outputs that they give."""

from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi import Output

from pulumi_spur_provider.engine import keys

from ._dynamic import Child, after, without_dependency
from ._program import Declaration, Program
from .types import Member


class Members(pulumi.ComponentResource):
    members: Output[dict[str, Member]]
    """Each node's `role`, `zone` and `state`, by name. Known in a preview."""
    hostlist: Output[str]
    """The members as one folded hostlist, without those that are leaving."""
    nodes_by_zone: Output[dict[str, list[str]]]
    """The same names by zone. Nodes without a zone are under `""`."""

    def __init__(self, kind: str, name: str, program: Program, opts: pulumi.ResourceOptions | None) -> None:
        super().__init__(f"spur:index:{kind}", name, None, opts)
        self._program = program
        aliases = (opts and opts.aliases) or ()
        self._former_names = [a.name for a in aliases if isinstance(a, pulumi.Alias) and isinstance(a.name, str)]

    def _declare(self, kind: str, inputs: dict[str, Output[str]], **facts: Any) -> None:
        self._inputs = inputs
        self._program.declare(Declaration(kind, self.pulumi_resource_name, inputs, self._former_names, **facts))

    def _child(self, kind: str, part: str, props: Mapping[str, Any], **options: Any) -> Child:
        # A refused rename leaves the new name in the state, and the engine then hands no alias down.
        aliases = [pulumi.Alias(name=f"{name}-{part}") for name in self._former_names]
        return Child(
            kind, f"{self.pulumi_resource_name}-{part}", self, props, self._program, aliases=aliases, **options
        )

    def _expose(self, claim: Child, membership: Child | None) -> None:
        """Outputs come from the plan, so that a preview knows them, and wait for the nodes to be Ready."""
        self._claim = claim
        self._planned = after(claim.planned(), membership[keys.REVISION]) if membership else claim.planned()
        self.members = self._planned["members"]
        self.hostlist = self._planned["hostlist"]
        self.nodes_by_zone = self._planned["nodes_by_zone"]

    def _membership(self, kind: str, claim: Child, kubeconfig: Output[str] | None, **options: Any) -> Child:
        props = {key: claim[key] for key in (keys.PLAN, keys.TOKEN)}
        props |= {keys.REVISION: claim.planned()[keys.REVISION]}
        self._removal(claim)
        # With the inputs, by which it knows whether --target has left its claim out of date.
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
        props = {keys.TOKEN: without_dependency(claim[keys.TOKEN])}
        self._child("Removal", "removal", props, protect=False, retain_on_delete=False)
