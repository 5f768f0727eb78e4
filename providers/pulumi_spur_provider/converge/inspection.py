"""A teardown's look at whose the cluster is, when its Kubernetes may be dead."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ..errors import KubernetesError, NoControlPlaneError, SpurError
from ..kubernetes.kubeconfig import Kubeconfig
from ..plan.model.claims import Claim
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation, Unreachable
from ..retry import retry
from .task import Task

_PAUSES_BEFORE_DEAD = (1, 3, 6)


@dataclass(frozen=True)
class Inspection:
    site: Observation  # without Nodes
    may_be_alive: bool = False  # although it could not be read, and may then be another's cluster


def inspect(task: Task[Claim], fleet: Fleet, stored_kubeconfig: str = "") -> Inspection:
    """Kubernetes counts as dead only if no try shows otherwise. The stored kubeconfig is for when Spur gets none."""
    failures: list[SpurError] = []

    def look() -> Observation:
        try:
            return task.connect_and(partial(task.owners, fleet))
        except SpurError as error:
            failures.append(error)
            if not (isinstance(error, NoControlPlaneError) and stored_kubeconfig):
                raise
        task.kubeconfig = stored_kubeconfig  # k0s outlives the agent that Spur asks
        return look()

    with suppress(SpurError):
        return Inspection(
            retry(look, on=SpurError, when=task.waits_for_api, pauses=_PAUSES_BEFORE_DEAD, sleep=task.pause)
        )
    why = str(failures[-1])
    for kubeconfig in _renewed_kubeconfigs(task):
        task.kubeconfig = kubeconfig
        with suppress(SpurError):
            return Inspection(look())
    task.disconnect()
    site = replace(task.site(fleet), kubernetes=Unreachable(why))
    return Inspection(site, task.kubernetes_has_answered or not all(map(_is_silence, failures)))


def _is_silence(error: SpurError) -> bool:
    """An outage of the controller or of spurauthd says nothing of Kubernetes, which was never asked."""
    return isinstance(error, KubernetesError | NoControlPlaneError) and error.is_outage


def _renewed_kubeconfigs(task: Task[Claim]) -> list[str]:
    """Those in the stack's config for the same server. Pulumi hands a deletion its old inputs, but today's config."""
    found = []
    with suppress(SpurError):
        server = Kubeconfig(task.kubeconfig or "").server
        for text in task.session.config_values():
            with suppress(SpurError):
                if server in text and text != task.kubeconfig and Kubeconfig(text).server == server:
                    found.append(text)
    return found
