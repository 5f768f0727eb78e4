"""Reading the owner record for a deletion, with any kubeconfig that this run has."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..errors import KubernetesError, SpurError
from ..kubernetes.kubeconfig import Kubeconfig
from ..plan.model.claims import Claim
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation, Unreachable
from ..retry import retry
from .task import Task

_PAUSES = (1, 3, 6)


def observe_with_any_kubeconfig(
    task: Task[Claim], fleet: Fleet, observe: Callable[[Fleet], Observation] | None = None
) -> Observation:
    """Return what `observe` gives with the first kubeconfig that works. By default it reads no Nodes.

    An outage gets four tries over 10 s. If no kubeconfig works, the observation says that Kubernetes is unreachable.
    """
    failures: list[SpurError] = []

    def try_each_kubeconfig() -> Observation:
        failures.clear()
        for kubeconfig in _kubeconfigs_to_try(task):
            try:
                observed = task.connect_and_call(partial(observe or task.observe_owners, fleet), kubeconfig)
            except SpurError as error:
                failures.append(error)
            else:
                task.kubeconfig = kubeconfig
                return observed
        raise failures[0] if failures else KubernetesError("neither it nor a pool in this run has a kubeconfig")

    def may_pass(first: SpurError) -> bool:
        return any(map(task.is_worth_waiting_for, failures or [first]))

    try:
        return retry(try_each_kubeconfig, on=SpurError, when=may_pass, pauses=_PAUSES, sleep=task.pause)
    except SpurError as error:
        task.disconnect()
        return replace(task.observe(fleet), kubernetes=Unreachable(str(error)))


def _kubeconfigs_to_try(task: Task[Claim]) -> list[str | None]:
    """Return the task's own kubeconfig, those of the run's other resources, and newer ones. None stands for Spur's."""
    known = [*([task.kubeconfig] if task.has_access else []), *task.session.kubeconfigs]
    renewed = [text for old in known if old for text in _newer_kubeconfigs(task, old)]
    return list(dict.fromkeys([*known, *renewed]))


def _newer_kubeconfigs(task: Task[Claim], old: str) -> list[str]:
    """Return the kubeconfigs in the stack's config that name the same server as `old`.

    A deletion gets its old inputs but today's config, so that is where a renewed kubeconfig is found.
    """
    found = []
    with suppress(SpurError):
        server = Kubeconfig(old).server
        for text in task.session.config_values():
            with suppress(SpurError):
                if server in text and Kubeconfig(text).server == server:
                    found.append(text)
    return found
