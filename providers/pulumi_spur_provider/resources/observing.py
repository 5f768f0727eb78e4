"""Reading Spur and Kubernetes into the observation that a plan is made from."""

import importlib
import threading
from functools import cache, partial

from pulumi.output import Unknown

from ..errors import SpurError
from ..plan.model.observation import NotStarted, Observation, Unmanaged, Unreachable
from ..run.sources import Live, Source, workloads


def expect_kubernetes(source: Source) -> None:
    """Start to import the HTTP client for Kubernetes in the background.

    That takes about as long as a large fleet takes to arrive, so the two can overlap.
    """
    if isinstance(source, Live):
        _start_loading("..kubernetes.transport")


@cache
def _start_loading(module: str) -> None:
    threading.Thread(target=importlib.import_module, args=(module, __package__)).start()


def observe(
    source: Source, token: str, kubeconfig: str | Unknown | None, *, uses_kubernetes: bool = True
) -> Observation:
    """Return the fleet, and Kubernetes as far as it can be seen.

    An API server that is away is no error here: only the planner knows whether it can do without.
    """
    if isinstance(kubeconfig, str):
        source.kubeconfig_text(kubeconfig)  # refuses a broken one, also while there is no cluster to try it on
    fleet = source.fleet
    observed = partial(Observation, fleet, token, clock=lambda: source.now, queue=lambda: source.queue)
    if not uses_kubernetes or (kubeconfig is None and not fleet.abilities.serves_kubeconfig):
        return observed(Unmanaged())
    if not fleet.cluster.running or isinstance(kubeconfig, Unknown):
        return observed(NotStarted())
    try:
        view = source.kubernetes(kubeconfig)
        return observed(
            view.objects,
            cache(partial(workloads, view)),
            daemon_sets=lambda: view.daemon_sets,
            events=lambda: view.events,
            server_version=lambda: view.version,
            dra_gpus=lambda: view.dra_gpus,
        )
    except SpurError as error:
        return observed(Unreachable(str(error)))
