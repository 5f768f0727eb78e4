"""Stopping an update whose --target would do nothing to a cluster or pool, or hides a pool from a wipe."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import pulumi

from pulumi_spur_provider.plan.syntax.command import Command

_NEEDED = ("claim", "membership", "removal")


@dataclass(frozen=True)
class Urns:
    """The URNs of a cluster or pool."""

    subject: str
    component: str
    children: Mapping[str, str]  # by the last word of their names

    @property
    def as_targets(self) -> str:
        return " ".join(f"--target {shlex.quote(urn)}" for urn in (self.component, *self.children.values()))


def has_targets(command: Command) -> bool:
    """Return whether this is an update with targets. A destroy says by itself what else it must target."""
    return command.verb in ("up", "preview") and bool(command.targets)


def refusal_of_a_part(urns: Urns, command: Command) -> pulumi.RunError | None:
    """Return a refusal if the targets name this cluster or pool, and leave out a child that does its work."""
    needed = {part: urns.children[part] for part in _NEEDED if part in urns.children}
    # A child that is only named to be replaced does not show that the user means to update the whole resource.
    names_a_child = any(command.names(urn) and not command.replaces(urn) for urn in needed.values())
    targeted = _targeted(urns, command)
    left_out = [part for part in needed if part not in targeted]
    if not left_out or not (command.names(urns.component) or names_a_child):
        return None
    return pulumi.RunError(
        f"{urns.subject}: --target leaves out its {', '.join(left_out)}, so this update would not do what the program "
        f"says. Target all of it: {urns.as_targets}"
    )


def is_planned(urns: Urns, command: Command) -> bool:
    """Return whether the targets are sure to include the claim of this cluster or pool."""
    return "claim" in _targeted(urns, command)


def hidden_from_a_wipe(urns: Urns, giver: str) -> pulumi.RunError:
    """Return the refusal for a late pool that is not targeted, while the pool `giver` wipes nodes."""
    return pulumi.RunError(
        f"{urns.subject} is declared in an `apply` and is not targeted, so it may want a node that {giver} gives "
        f"back. Nothing is wiped. Leave out --target, or add: {urns.as_targets}"
    )


def _targeted(urns: Urns, command: Command) -> set[str]:
    """Return the children that the command's targets include, directly or as dependents."""
    if command.with_dependents and command.names(urns.component):
        return set(urns.children)
    parts = {part for part, urn in urns.children.items() if command.names(urn)}
    if command.with_dependents and "claim" in parts:
        parts.add("membership")  # the removal does not depend on the claim
    return parts
