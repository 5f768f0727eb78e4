"""Whether the workers run the control plane's minor version of Kubernetes, and so of k0s."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ..model.observation import Observation
from ..syntax.diagnostics import Report, hosts

_MINOR_VERSION = re.compile(r"v?(\d+\.\d+)")


def check(workers: Iterable[str], observed: Observation, report: Report) -> None:
    """Warn of the workers whose kubelet has another minor version than the API server.

    Spur keeps the k0s that it finds on a machine, also through a wipe. A k0s worker starts only if the cluster has a
    profile for its own minor version, which a control plane writes only for the version that it runs.
    """
    by_version = defaultdict(list)
    for name in workers:
        if (node := observed.node(name)) and node.version and name in observed.fleet.enrolled:
            by_version[node.version].append(name)
    if not by_version or not (wanted := _minor_version(observed.server_version())):
        return
    differing: dict[str, list[str]] = defaultdict(list)
    for version, names in by_version.items():
        if (found := _minor_version(version)) and found != wanted:
            differing[found] += names
    for found, names in sorted(differing.items()):
        report.warn(
            f"Kubernetes is {found} on {hosts(names)}, and {wanted} on the control plane. Spur never replaces a "
            "machine's k0s, and one with another minor version may fail to join.",
            "Install the control plane's release with `spur k8s install-k0s --force --version <release>`, there and on "
            "each machine that was lent before. Then restart k0s on the members.",
            code="mixed-versions",
            nodes=names,
        )


def _minor_version(version: str) -> str | None:
    """Return "1.36" for "v1.36.2+k0s", or None for text that is no version."""
    found = _MINOR_VERSION.match(version)
    return found[1] if found else None
