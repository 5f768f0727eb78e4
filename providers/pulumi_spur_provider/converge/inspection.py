"""A deletion's look at whose the cluster is, with any kubeconfig that this run has."""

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


def inspect(task: Task[Claim], fleet: Fleet, look: Callable[[Fleet], Observation] | None = None) -> Observation:
    """Return the site as `look` sees it, by default without its Nodes. An outage gets four tries over 10 s."""
    failures: list[SpurError] = []

    def try_each_kubeconfig() -> Observation:
        failures.clear()
        for kubeconfig in _kubeconfigs(task):
            try:
                observed = task.connect_and(partial(look or task.owners, fleet), kubeconfig)
            except SpurError as error:
                failures.append(error)
            else:
                task.kubeconfig = kubeconfig
                return observed
        raise failures[0] if failures else KubernetesError("neither it nor a pool in this run has a kubeconfig")

    def may_pass(first: SpurError) -> bool:
        return any(map(task.waits_for_api, failures or [first]))

    try:
        return retry(try_each_kubeconfig, on=SpurError, when=may_pass, pauses=_PAUSES, sleep=task.pause)
    except SpurError as error:
        task.disconnect()
        return replace(task.observe(fleet), kubernetes=Unreachable(str(error)))


def _kubeconfigs(task: Task[Claim]) -> list[str | None]:
    """Return the task's own, where None is Spur's, then those of the run's other resources, then renewed ones."""
    known = [*([task.kubeconfig] if task.has_access else []), *task.session.kubeconfigs]
    renewed = [text for old in known if old for text in _renewed(task, old)]
    return list(dict.fromkeys([*known, *renewed]))


def _renewed(task: Task[Claim], old: str) -> list[str]:
    """Return those in the stack's config for the same server. A deletion gets its old inputs, but today's config."""
    found = []
    with suppress(SpurError):
        server = Kubeconfig(old).server
        for text in task.session.config_values():
            with suppress(SpurError):
                if server in text and Kubeconfig(text).server == server:
                    found.append(text)
    return found
