"""A teardown's look at whose the cluster is, when its Kubernetes may be dead."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..errors import NoControlPlaneError, SpurError
from ..kubernetes.kubeconfig import Kubeconfig
from ..plan.model.claims import Claim
from ..plan.model.fleet import Fleet
from ..plan.model.observation import Observation, Unreachable
from ..retry import retry
from .task import Task

_PAUSES_BEFORE_DEAD = (1, 3, 6)


def inspect(task: Task[Claim], fleet: Fleet, *, has_run: bool = False) -> Observation:
    """The site without its Nodes. What each try shows goes into the run's testimony.

    k0s outlives the agent that Spur asks for a kubeconfig. So one that `has_run` is dead only if it was asked itself.
    """
    testimony, given = task.session.testimony, task.kubeconfig
    failures: list[SpurError] = []

    def look_with(kubeconfig: str | None) -> Observation:
        try:
            site = task.connect_and(partial(task.owners, fleet), kubeconfig)
        except SpurError as error:
            failures.append(error)
            testimony.note_failure(error)
            raise
        testimony.last_seen = site.seen
        return site

    def look() -> Observation:
        try:
            return look_with(given)
        except NoControlPlaneError:
            if testimony.stored_kubeconfig:
                with suppress(SpurError):
                    return look_with(testimony.stored_kubeconfig)
            elif has_run:
                testimony.may_be_alive = True
            raise

    with suppress(SpurError):
        return retry(look, on=SpurError, when=task.waits_for_api, pauses=_PAUSES_BEFORE_DEAD, sleep=task.pause)
    why = str(failures[-1])
    for renewed in _renewed_kubeconfigs(task, given or testimony.stored_kubeconfig):
        with suppress(SpurError):
            site, task.kubeconfig = look_with(renewed), renewed
            return site
    task.disconnect()
    return replace(task.site(fleet), kubernetes=Unreachable(why))


def _renewed_kubeconfigs(task: Task[Claim], old: str) -> list[str]:
    """Those in the stack's config for the same server. Pulumi hands a deletion its old inputs, but today's config."""
    found = []
    with suppress(SpurError):
        server = Kubeconfig(old).server
        for text in task.session.config_values():
            with suppress(SpurError):
                if server in text and text != old and Kubeconfig(text).server == server:
                    found.append(text)
    return found
