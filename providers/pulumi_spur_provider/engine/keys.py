"""The properties by which programs and providers talk. Pulumi leaves those that begin with `__` out of a diff.

Users' state holds these names, so none may change.
"""

# Sent to `check`, and never stored.
GIVEN = "__given"  # the user's inputs, each as JSON: the engine would drop None and turn 4 into 4.0
CONTEXT = "__context"
PROGRAM = "__program"  # all that the program declares
CLUSTER = "__cluster"  # the cluster's plan
HOME = "__home"  # the cluster's token
POOLS = "__pools"  # the plans of other pools
PLACEMENTS = "__placements"  # the plans of the placements that were declared earlier
STORES = "__stores"  # the names of the PinnedStatefulSets that use a pinning
RETAINED = "__retained"  # whether a pool has retain_on_delete, by any means
DELETED_WITH = "__deleted_with"  # whether the program gives a pool deleted_with
FROM_A_POOL = "__from_a_pool"  # whether an input of a pinning or a placement comes from a pool's outputs

# Stored.
PLAN = "__plan"
TOKEN = "__token"
OUTPUTS = "__outputs"
REVIEW = "__review"
RECEIPT = "__receipt"
STALE = "__stale"  # a membership whose claim is not what the program says now
URN = "__urn"
FOLLOWED = "__followed"  # the replicas of a placement whose pods prefer their planned node, for the review
DROPS = "__drops"  # the wipes that a removal was made for, which the deletion of its old self was to do
WIPES_OF_EDITS = "__wipes_of_edits"  # the nodes that a person's update is to wipe, or was to, as an edit dropped them
RUN = "__run"  # under --target: a random id of the program's run, which a removal hands back if it has a wipe
OWNER = "__owner"  # of a kubeconfig: the name of its cluster, if this stack owns that
GIVES_BACK = "gives_back"
REVISION = "revision"
KUBECONFIG = "kubeconfig"

# Stored, for policy packs. With two `_` a pack would not get them, and with none they would bind a saved plan.
GPUS = "_gpus"
OTHER_GPUS = "_other_gpus"

UNPLANNED = "unplanned"
"""In place of a plan, in a preview in which some input has no value yet."""
