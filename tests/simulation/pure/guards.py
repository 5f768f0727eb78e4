"""The rules that this simulation takes out, each with the harm that it must then find."""

from . import referee

HARMS = [
    ("authority.run_is_live", referee.CANCELLED),
    ("authority.run_is_latest", referee.OVERTAKEN),
    ("authority.node_is_ours", referee.THEIRS),
    ("authority.program_lets_go", referee.WANTED),
    ("authority.somebody_asked", referee.UNASKED),
    ("authority.removal_is_announced", referee.THEIRS),
    ("machines.its_node_is_known", referee.OTHER_NAME),
    ("machines.its_node_can_be_drained", referee.UNDRAINED),
    ("machines.replacements_are_ready", referee.TOO_EARLY),
    ("machines.runs_no_job", referee.JOB),
    ("volumes.holds_no_volume", referee.VOLUME),
    ("pods.pods_have_controllers", referee.BARE_POD),
    ("pods.pods_may_be_disrupted", referee.PROTECTED_POD),
    ("pods.budgets_allow_it", referee.BUDGET),
    ("teardown.run_is_live", referee.CLUSTER_CANCELLED),
    ("teardown.run_is_latest", referee.CLUSTER_OVERTAKEN),
    ("teardown.cluster_is_ours", referee.CLUSTER_THEIRS),
    ("teardown.somebody_asked", referee.CLUSTER_WANTED),
    ("teardown.somebody_asked", referee.CLUSTER_UNASKED),
    ("teardown.record_is_read", referee.FOREIGN_POOLS),
    ("teardown.holds_no_foreign_pool", referee.FOREIGN_POOLS),
    ("teardown.holds_no_retained_pool", referee.RETAINED_POOL),
    ("teardown.every_member_is_explained", referee.STRAY),
    ("teardown.an_update_loses_no_volume", referee.CLUSTER_VOLUME),
]
SAVES_A_CALL = "machines.spur_reaches_it"
