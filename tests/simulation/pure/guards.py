"""The rules that this simulation takes out, each with the harm that it must then find.

The number is the seed of a history that does that harm. If a change makes it harmless, the search goes on from there.
"""

from . import referee

HARMS = [
    ("authority.run_is_live", referee.CANCELLED, 63),
    ("authority.run_is_latest", referee.OVERTAKEN, 6),
    ("authority.node_is_ours", referee.THEIRS, 137),
    ("authority.program_lets_go", referee.WANTED, 186),
    ("authority.somebody_asked", referee.UNASKED, 1),
    ("authority.removal_is_announced", referee.THEIRS, 16),
    ("machines.its_node_is_known", referee.OTHER_NAME, 189),
    ("machines.its_node_can_be_drained", referee.UNDRAINED, 1278),
    ("machines.replacements_are_ready", referee.TOO_EARLY, 79),
    ("machines.runs_no_job", referee.JOB, 16),
    ("volumes.holds_no_volume", referee.VOLUME, 78),
    ("pods.pods_have_controllers", referee.BARE_POD, 45),
    ("pods.pods_may_be_disrupted", referee.PROTECTED_POD, 118),
    ("pods.budgets_allow_it", referee.BUDGET, 17),
    ("teardown.run_is_live", referee.CLUSTER_CANCELLED, 36),
    ("teardown.run_is_latest", referee.CLUSTER_OVERTAKEN, 79),
    ("teardown.cluster_is_ours", referee.CLUSTER_THEIRS, 42),
    ("teardown.somebody_asked", referee.CLUSTER_WANTED, 31),
    ("teardown.somebody_asked", referee.CLUSTER_UNASKED, 2),
    ("teardown.record_is_read", referee.FOREIGN_POOLS, 169),
    ("teardown.holds_no_foreign_pool", referee.FOREIGN_POOLS, 116),
    ("teardown.holds_no_retained_pool", referee.RETAINED_POOL, 1),
    ("teardown.every_member_is_explained", referee.STRAY, 26),
    ("teardown.an_update_loses_no_volume", referee.CLUSTER_VOLUME, 37),
]
SAVES_A_CALL = "machines.spur_reaches_it"

# If the record cannot be read, these two refuse alike. So the first is taken out with the second.
TAKEN_OUT_WITH = {"authority.node_is_ours": "volumes.volumes_can_be_seen"}
