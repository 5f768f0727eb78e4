"""The rules that this simulation takes out, each with the harm that it must then find.

The number is the seed of a history that does that harm. If a change makes it harmless, the search goes on from there.
"""

from . import referee

HARMS = [
    ("authority.run_is_live", referee.CANCELLED, 83),
    ("authority.run_is_latest", referee.OVERTAKEN, 19),
    ("authority.node_is_ours", referee.THEIRS, 156),
    ("authority.program_lets_go", referee.WANTED, 11),
    ("authority.somebody_asked", referee.UNASKED, 6),
    ("authority.removal_is_announced", referee.THEIRS, 4),
    ("machines.its_node_is_known", referee.OTHER_NAME, 293),
    ("machines.its_node_can_be_drained", referee.UNDRAINED, 223),
    ("machines.replacements_are_ready", referee.TOO_EARLY, 21),
    ("machines.runs_no_job", referee.JOB, 4),
    ("volumes.holds_no_volume", referee.VOLUME, 31),
    ("pods.pods_have_controllers", referee.BARE_POD, 56),
    ("pods.pods_may_be_disrupted", referee.PROTECTED_POD, 283),
    ("pods.budgets_allow_it", referee.BUDGET, 20),
    ("teardown.run_is_live", referee.CLUSTER_CANCELLED, 16),
    ("teardown.run_is_latest", referee.CLUSTER_OVERTAKEN, 466),
    ("teardown.cluster_is_ours", referee.CLUSTER_THEIRS, 193),
    ("teardown.somebody_asked", referee.CLUSTER_WANTED, 24),
    ("teardown.somebody_asked", referee.CLUSTER_UNASKED, 74),
    ("teardown.record_is_read", referee.FOREIGN_POOLS, 541),
    ("teardown.holds_no_foreign_pool", referee.FOREIGN_POOLS, 56),
    ("teardown.holds_no_retained_pool", referee.RETAINED_POOL, 219),
    ("teardown.every_member_is_explained", referee.STRAY, 38),
    ("teardown.an_update_loses_no_volume", referee.CLUSTER_VOLUME, 84),
]
SAVES_A_CALL = "machines.spur_reaches_it"

# If the record cannot be read, these two refuse alike. So the first is taken out with the second.
TAKEN_OUT_WITH = {"authority.node_is_ours": "volumes.volumes_can_be_seen"}

# The command and the names of hosts do not change during a run, so a plan is the first to meet these rules.
PLANS_SEE_IT_TOO = {"authority.somebody_asked", "machines.its_node_is_known"}
