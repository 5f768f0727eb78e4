"""The rules on the data that a node holds."""

from ..model.observation import Unmanaged
from ..model.volumes import local_volumes
from ..syntax.diagnostics import some
from .case import Blocker, Case

_WAIVER = 'set removal={"allow_volume_loss": True}'


def volumes_can_be_seen(case: Case) -> Blocker | None:
    """A node that cannot be looked at may hold a volume."""
    site = case.site
    if site.unreachable:
        return Blocker("kubernetes-unreachable", "refuse", f"Kubernetes cannot be read: {site.unreachable.rstrip('.')}")
    if isinstance(site.kubernetes, Unmanaged) and not case.policy.allow_volume_loss:
        cause = "without Kubernetes access, there is no telling whether it holds a local volume"
        return Blocker("volumes-unknown", "refuse", cause, f"Give the cluster a kubeconfig, or {_WAIVER}.")
    return None


def holds_no_volume(case: Case) -> Blocker | None:
    if case.policy.allow_volume_loss:
        return None
    if not (volumes := local_volumes(case.name, case.going, case.site, case.workloads)):
        return None
    cause = f"it holds the data of {some(map(str, volumes))}, which pods would lose"
    return Blocker("local-volume", "refuse", cause, f"Move the data and delete that, or {_WAIVER}.")
