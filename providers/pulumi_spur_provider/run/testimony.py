"""What one run has learnt of Kubernetes, for a teardown that cannot read it any more."""

from dataclasses import dataclass, field

from ..errors import KubernetesError, NoControlPlaneError, SpurError
from ..plan.model.objects import Seen


@dataclass
class Testimony:
    last_seen: Seen | None = None
    may_be_alive: bool = False  # never taken back: a cluster that answered may have become another's
    pool_nodes: set[str] = field(default_factory=set)  # of the pools that this run has deleted
    stored_kubeconfig: str = ""  # the cluster's, once this run has deleted it from the state

    def note_failure(self, error: SpurError) -> None:
        """An outage of the controller or of spurauthd is no silence of Kubernetes, which was never asked."""
        if not (isinstance(error, KubernetesError | NoControlPlaneError) and error.is_outage):
            self.may_be_alive = True
