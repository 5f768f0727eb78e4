"""Telling a pool's Nodes and pods when a term takes them."""

from ..errors import KubernetesError, SpurError
from ..kubernetes import events
from ..kubernetes.api import FORBIDDEN, Api
from ..plan.model.claims import PoolClaim
from ..plan.model.observation import Observation
from ..plan.nodes import notices
from ..plan.rules import cordons
from .task import Task

_RIGHTS = "The kubeconfig needs the rights to create, list and delete events, as in examples/platform/rbac.yaml."


def mark_nodes(task: Task[PoolClaim], before: Observation) -> None:
    """Annotate the pool's Nodes, and set or lift the cordons of its notices. `before` was read as the task began."""
    claim = task.claim
    nodes = filter(None, map(before.node, claim.owned.union(claim.releasing)))
    if claim.spec.has_terms or any(node.due_back or (node.marks and node.marks.notice) for node in nodes):
        task.edit_nodes(before.fleet, lambda now: cordons.of_notices(claim, now))


def tell_pods(task: Task[PoolClaim], before: Observation) -> None:
    """Give each pod on a node that is due its Event, and delete the Events that are no longer true.

    A failure only warns, as it must not keep a loan from ending.
    """
    claim, applied = task.claim, before.record.spec_of(task.token)
    tells = claim.spec.removal.tells_pods or (applied is not None and applied.removal.tells_pods)
    if not (task.api and tells):
        return
    try:
        _correct_events(task, task.api, task.observe(before.fleet))
    except SpurError as error:
        task.stop_if_cancelled()
        is_refused = isinstance(error, KubernetesError) and error.status == FORBIDDEN
        cause = str(error).rstrip(".")
        task.warn(f"not every pod has the right Event on when its node is due back: {cause}. {_RIGHTS * is_refused}")


def _correct_events(task: Task[PoolClaim], api: Api, observed: Observation) -> None:
    """Create the Events that are missing, and delete the others of pods that still run on a member."""
    claim = task.claim
    wanted = {event.name: event for event in notices.events(claim, observed)}
    written = events.written(api, task.token) or []
    refusals = []
    for name in sorted(wanted.keys() - {each.name for each in written}):
        task.stop_if_cancelled()
        try:
            events.create(api, wanted[name], task.token)
        except KubernetesError as error:
            if error.status != FORBIDDEN:
                raise
            refusals.append(error)  # it may be of this namespace alone
    if outdated := [each for each in written if each.name not in wanted]:
        workloads, names = observed.workloads(claim.spec.removal), claim.owned.union(claim.releasing)
        running = {pod.uid for name in names for pod in workloads.pods_on(observed.node_names.of(name))}
        for each in outdated:
            if each.pod_uid in running:
                events.delete(api, each)
    if refusals:
        raise refusals[0]
