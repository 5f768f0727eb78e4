"""What a claim's plan gets to see."""

from pulumi.output import Unknown

from ..errors import SpurError
from ..plan.model.observation import Observation
from ..run.sources import Source


def observe(
    source: Source, token: str, kubeconfig: str | Unknown | None, *, uses_kubernetes: bool = True
) -> Observation:
    """Kubernetes being away is no error here: only a plan knows whether it can do without."""
    if isinstance(kubeconfig, str):
        source.kubeconfig_text(kubeconfig)  # refuses a broken one, also while there is no cluster to try it on
    fleet = source.fleet
    has_access = uses_kubernetes and (kubeconfig is not None or fleet.abilities.serves_kubeconfig)
    if not has_access or not fleet.cluster.running or isinstance(kubeconfig, Unknown):
        return Observation(fleet, token, has_access=has_access)
    try:
        return Observation(fleet, token, source.kubernetes(kubeconfig).objects)
    except SpurError as error:
        return Observation(fleet, token, trouble=str(error))
