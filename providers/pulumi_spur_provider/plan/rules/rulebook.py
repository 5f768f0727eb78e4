"""Whether a node may go. The preview, the gate, a move, a deletion and `fleet --check` all ask `blockers`.

They differ only in what they do with a blocker: refuse, wait or report.
"""

from collections.abc import Sequence

from . import authority, machines, pods, volumes
from .case import Blocker, Case, Rule

FIRST: Sequence[Rule] = (
    authority.run_is_live,
    authority.run_is_latest,
    authority.node_is_ours,
    authority.program_lets_go,
    machines.spur_reaches_it,
    machines.its_node_is_known,
    machines.replacements_are_up,
)
"""If one of these blocks, nothing else about the node matters yet. None of them reads pods."""

AWAITED_OF_VOLUMES: Sequence[Rule] = (
    volumes.volumes_are_detached,
    volumes.released_volumes_are_erased,
    volumes.provisioner_has_finished,
    volumes.volumes_are_closed,
)
"""What an update waits for. A preview expects that to pass, and only warns of it."""

FOR_A_WIPE: Sequence[Rule] = (
    pods.is_empty_if_it_must_be,
    authority.somebody_asked,
    machines.cluster_works,
    machines.its_node_can_be_drained,
    machines.its_node_can_be_deleted,
    machines.replacements_are_ready,
    machines.runs_no_job,
    volumes.volumes_can_be_seen,
    volumes.holds_no_volume,
    volumes.attachments_can_be_seen,
    volumes.no_staying_pod_has_a_volume_attached,
    *AWAITED_OF_VOLUMES,
    pods.pods_have_controllers,
    pods.pods_may_be_disrupted,
    pods.budgets_do_not_overlap,
    pods.budgets_allow_it,
    pods.budgets_count_no_lost_pod,
    pods.coredns_has_room,
    authority.caller_is_admin,
    authority.removal_is_announced,
)
FOR_A_NEW_TAINT: Sequence[Rule] = (pods.pods_may_be_disrupted, pods.budgets_allow_it)
FOR_A_MOVE: Sequence[Rule] = (volumes.holds_no_volume, *FOR_A_NEW_TAINT)


def blockers(case: Case, rules: Sequence[Rule] | None = None) -> list[Blocker]:
    """Return all that keeps this node from being wiped. For a node that stays in the cluster, pass its `rules`."""
    if rules is None and (first := first_blocker(case)):
        return [first]
    found = [blocker for rule in (FOR_A_WIPE if rules is None else rules) if (blocker := rule(case))]
    return pods.with_end_of_grace(found, case)


def first_blocker(case: Case) -> Blocker | None:
    """Return the blocker of the first rule in `FIRST` that has one. It makes all other rules irrelevant."""
    return next((blocker for rule in FIRST if (blocker := rule(case))), None)
