"""The text of the program that `generate` prints. What comes from the site goes only into literals."""

import builtins
import keyword
import re
from collections.abc import Collection, Mapping

from pulumi_spur_provider.plan.adoption.proposal import CLUSTER_NAME, Proposal

_WIDTH = 100
_INDENT = "    "
_RESERVED = frozenset(("cluster", "pulumi", "spur", *keyword.kwlist, *dir(builtins)))

_HEAD = '''\
"""Adopts the cluster that is running, as it is. The first `pulumi up` restarts no pod and wipes no node."""

import pulumi

import pulumi_spur as spur
'''
_OF_THE_CLUSTER = """\
# While adopt=True is set here, `pulumi destroy` leaves the cluster running on these nodes.
# Without it, a destroy takes the cluster down and wipes them."""
_OF_POOLS_THAT_OWN = """\
# `pulumi destroy`, or deleting a pool, drains and WIPES the pool's nodes and gives them back to batch,
# also with adopt=True. To keep them, give the pool opts=pulumi.ResourceOptions(retain_on_delete=True)
# and run `pulumi up` first."""
_OF_POOLS_THAT_LABEL = """\
# Spur cannot change this cluster's members, so a pool only labels its nodes. `pulumi destroy`, or
# deleting a pool, wipes nothing, but TAKES THE POOL'S LABELS AND TAINTS OFF its Nodes. To keep them,
# give the pool opts=pulumi.ResourceOptions(retain_on_delete=True) and run `pulumi up` first."""


class _Code(str):
    """An argument that is written as it is. It never holds text from the site."""


def render(proposal: Proposal, kubeconfig_path: str | None = None, *, kubeconfig_is_in_config: bool = False) -> str:
    """Return the program. With no kubeconfig of either kind, it asks the controller for one."""
    access: dict[str, object] = {"kubeconfig": kubeconfig_path} if kubeconfig_path else {}
    if kubeconfig_is_in_config:
        access = {"kubeconfig": _Code('pulumi.Config().require_secret("kubeconfig")')}
    cluster = _call("cluster = spur.ScopedK0sCluster", CLUSTER_NAME, proposal.cluster | access)
    parts = [_HEAD.rstrip(), f"{_OF_THE_CLUSTER}\n{cluster}"]
    if proposal.pools:
        parts.append(_OF_POOLS_THAT_LABEL if proposal.pools_only_label else _OF_POOLS_THAT_OWN)
    variables: dict[str, str] = {}
    for name, given in proposal.pools.items():
        variables[name] = _variable(name, variables.values())
        parts.append(_call(f"{variables[name]} = spur.NodePool", name, {"cluster": _Code("cluster")} | given))
    exports = ['pulumi.export("control_plane", cluster.control_plane)']
    exports += [f"pulumi.export({_literal(name)}, {variable}.hostlist)" for name, variable in variables.items()]
    return "\n\n".join([*parts, "\n".join(exports)]) + "\n"


def _variable(pool: str, taken: Collection[str]) -> str:
    """Return a name for a pool's variable that hides no other."""
    variable = re.sub("[^a-z0-9]", "_", pool)
    while not variable.isidentifier() or variable in _RESERVED or variable in taken:
        variable = f"pool_{variable}"
    return variable


def _call(start: str, name: str, given: Mapping[str, object]) -> str:
    """Return a call on one line if it fits, and else with a line for each argument."""
    line = f"{start}({', '.join([_literal(name), *(f'{key}={_literal(value)}' for key, value in given.items())])})"
    if len(line) <= _WIDTH:
        return line
    arguments = [_literal(name), *(_argument(key, value) for key, value in given.items())]
    return "\n".join([f"{start}(", *(f"{_INDENT}{each}," for each in arguments), ")"])


def _argument(key: str, value: object) -> str:
    """Return a keyword argument. A list or a map that is too long gets a line for each entry."""
    written = _literal(value)
    if len(f"{_INDENT}{key}={written},") <= _WIDTH or not isinstance(value, dict | list):
        return f"{key}={written}"
    entries = "".join(f"{_INDENT * 2}{entry},\n" for entry in _entries(value))
    return f"{key}={written[0]}\n{entries}{_INDENT}{written[-1]}"


def _entries(value: dict[str, str] | list[str]) -> list[str]:
    if isinstance(value, dict):
        return [f"{_literal(key)}: {_literal(each)}" for key, each in value.items()]
    return list(map(_literal, value))


def _literal(value: object) -> str:
    """Return a value as a Python literal in ASCII, with double quotes where it has no quote of its own."""
    if isinstance(value, _Code):
        return value
    if isinstance(value, dict):
        return f"{{{', '.join(_entries(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(_entries(value))}]"
    if isinstance(value, str) and not {"'", '"'} & set(value):
        return f'"{ascii(value)[1:-1]}"'
    return ascii(value)
