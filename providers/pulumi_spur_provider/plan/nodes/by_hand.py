"""Which of a Node's labels and taints a person has set, and which a program sets by itself.

A machine that joins gets the second kind again, and not the first. The key decides: one that no known program uses
counts as set by hand.
"""

import re
from collections.abc import Mapping
from fnmatch import translate

from ..model.objects import NodeObject
from ..syntax.labels import PREFIX, Taint
from . import node_objects


def _any_of(*patterns: str) -> str:
    """Return one regular expression for these wildcards. It is not compiled here, as few runs use it."""
    return "|".join(map(translate, patterns))


_ROLES_THAT_K0S_SETS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_LABELS_OF_THE_CLUSTER = _any_of(
    f"{PREFIX}*",
    # The kubelet and Kubernetes' controllers
    *("kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch", "beta.kubernetes.io/*"),
    *("*.beta.kubernetes.io/*", "node.kubernetes.io/instance-type", "*kubelet.kubernetes.io/*"),
    # k0s. Spur sets none
    *("*k0sproject.io/*", *_ROLES_THAT_K0S_SETS),
)
_LABELS_OF_ADD_ONS = _any_of(
    # Node Feature Discovery, and Kernel Module Management
    "*.node.kubernetes.io/*",
    # Device plugins, with their labellers, exporters and operators
    *("amd.com/*", "beta.amd.com/*", "*exporter.amd.com*", "*operator.amd.com/*"),
    *("dcm.amd.com/gpu-config-profile-state", "nvidia.com/*", "*.nvidia.com/*"),
    *("*.intel.com/*", "kubevirt.io/*", "*.kubevirt.io/*"),
    # Container runtimes and networks
    *("katacontainers.io/*", "sriovnetwork.openshift.io/*"),
    # Storage drivers
    *("*.csi.*/*", "csi.*/*", "*openebs.io/node*", "topology.topolvm.io/*"),
)
_TAINTS_OF_PROGRAMS = _any_of(
    f"{PREFIX}*",
    # Conditions, cordons and shutdowns
    *("node.kubernetes.io/*", "node.cloudprovider.kubernetes.io/*"),
    *("*k0sproject.io/*", *_ROLES_THAT_K0S_SETS, "*.node.kubernetes.io/*"),
    # Programs that hold a Node while it starts, is upgraded or is to go
    *("*/agent-not-ready", "amd-dcm", "amd-gpu-driver-upgrade", "amd-gpu-unhealthy", "weave.works/kured-*"),
    *("*ClusterAutoscaler", "karpenter.sh/*"),
)


def is_set_by_a_program(key: str) -> bool:
    """Return whether a known program puts the label with this key on Nodes."""
    return bool(re.match(_LABELS_OF_THE_CLUSTER, key)) or is_set_by_an_add_on(key)


def is_set_by_an_add_on(key: str) -> bool:
    """Return whether a known program other than Kubernetes, k0s or pulumi-spur uses this key. People may set it too."""
    return bool(re.match(_LABELS_OF_ADD_ONS, key))


def set_by_programs(given: Mapping[str, str]) -> dict[str, str]:
    """Return those of these labels that a known program sets."""
    return {key: value for key, value in given.items() if is_set_by_a_program(key)}


def labels(node: NodeObject) -> dict[str, str]:
    """Return the Node's labels that neither a pool nor a known program has set. The zone may be among them."""
    return {key: value for key, value in node_objects.foreign_labels(node).items() if not is_set_by_a_program(key)}


def taints(node: NodeObject) -> list[Taint]:
    """Return the Node's taints that neither a pool nor a known program has set."""
    return [taint for taint in node_objects.foreign_taints(node) if not re.match(_TAINTS_OF_PROGRAMS, taint.key)]
