"""Where a plan's observations come from. Each is read once, so all resources of a run see one moment."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from ..errors import ControllerError, SpurError
from ..kubernetes.api import Api
from ..kubernetes.kubeconfig import Kubeconfig
from ..kubernetes.reader import KubernetesView, Reader
from ..plan.model.fleet import Fleet, Queue
from ..plan.model.objects import Workloads
from ..plan.specs.specs import Removal
from ..spur.abilities import AskedAbilities
from ..spur.controller import Controller


class Source(Protocol):
    """What a plan reads Spur and Kubernetes from: the real ones, or a snapshot."""

    @property
    def fleet(self) -> Fleet:
        """Spur's nodes, running jobs and cluster."""

    @property
    def queue(self) -> Queue | None:
        """The batch jobs that are waiting, or None if they cannot be read."""

    @property
    def now(self) -> int:
        """The controller's time, in Unix seconds."""

    def kubeconfig_text(self, text_or_path: str) -> str | None:
        """Return a kubeconfig's text, or None if this source reads none. Refuse one that could never work."""

    def kubernetes(self, kubeconfig: str | None, *, of_spur: bool = True) -> KubernetesView:
        """Return a view of the cluster that this kubeconfig opens. None stands for the one that Spur serves."""


class Live:
    """The source that asks the real controller and API server."""

    def __init__(self, connect: Callable[[], Controller]) -> None:
        self._connect = connect
        self._readers: dict[str | None, Reader] = {}
        self._apis: dict[str | None, Api] = {}

    @cached_property
    def fleet(self) -> Fleet:
        """Spur's nodes, running jobs and cluster."""
        return self._connect().fleet(abilities=self._abilities)

    @cached_property
    def queue(self) -> Queue | None:
        """The batch jobs that are waiting, or None if they cannot be read."""
        return self._connect().queue(self.fleet.jobs)

    @cached_property
    def now(self) -> int:
        """The controller's time, in Unix seconds."""
        return self._connect().time()

    def kubeconfig_text(self, text_or_path: str) -> str | None:
        """Return a kubeconfig's text. Refuse one that could never work."""
        return Kubeconfig(text_or_path).text

    def kubernetes(self, kubeconfig: str | None, *, of_spur: bool = True) -> KubernetesView:
        """Return the one view of the cluster that this kubeconfig opens. None stands for the one that Spur serves."""
        if kubeconfig not in self._readers:
            text = self._abilities.admin_kubeconfig if kubeconfig is None else kubeconfig
            if isinstance(text, ControllerError):
                raise SpurError(f"the controller gave no kubeconfig: {text}")
            self._apis[kubeconfig] = Api(text)
            self._readers[kubeconfig] = Reader(self._apis[kubeconfig])
        return self._readers[kubeconfig]

    def api(self, kubeconfig: str | None) -> Api:
        """Return the connection to the cluster that this kubeconfig opens. None stands for the one that Spur serves."""
        self.kubernetes(kubeconfig)
        return self._apis[kubeconfig]

    def close(self) -> None:
        """Close the connections to Kubernetes."""
        for api in self._apis.values():
            api.close()

    @cached_property
    def _abilities(self) -> AskedAbilities:
        return AskedAbilities(self._connect())


def workloads(view: KubernetesView, policy: Removal) -> Workloads:
    """Return the pods, budgets, volumes and rights that the rules of a removal look at."""
    past_budgets = policy.ignore_disruption_budgets
    pods = view.pods  # before budgets: an eviction in between is then counted twice, and not missed
    budgets = () if past_budgets else view.budgets
    return Workloads(pods, budgets, view.volumes, view.may_drain(past_budgets=past_budgets), view.storage)
