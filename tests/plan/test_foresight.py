"""What a plan foresees for a later pool is what that pool then plans."""

import os
from collections import Counter

from pulumi_spur_provider.plan.choice.allocation import Allocation
from pulumi_spur_provider.plan.ownership import limits
from support.histories import CLUSTER, History

SEEDS = 3000 if os.environ.get("PICKS") == "all" else 150


def members(claims):
    return {claim.in_words: set(claim.members) for claim in claims}


def accepted_updates(seed):
    """Those in which no limit holds a pool back, which is not foreseen."""
    for update in History(seed).play():
        said = {each.code for each in (*update.report.warnings, *update.report.notes)}
        is_held_back = said & {*limits.IN_WORDS, "takes-over-instead"}
        if not (update.report.errors or is_held_back) and update.observed[CLUSTER].seen:
            yield update


def check_what_each_plan_foresaw(update):
    names, claims = list(update.claims), list(update.claims.values())
    for done in range(1, len(claims)):
        foreseen = Allocation(update.observed[names[done - 1]], claims[:done]).members
        assert {holder: set(nodes) for holder, nodes in foreseen.items()} == members(claims), names[done - 1]


def check_a_node_is_handed_over_just_if_it_is_taken(update):
    takers = {name: claim.in_words for claim in update.claims.values() for name in claim.owned}
    for claim in update.claims.values():
        handed_over = {name: member.taker for name, member in claim.releasing.items()}
        assert handed_over == {name: takers.get(name) for name in claim.releasing}


def test_what_is_foreseen_for_a_pool_is_what_it_then_plans():
    reached = Counter()
    for seed in range(SEEDS):
        print("seed", seed)
        for update in accepted_updates(seed):
            check_what_each_plan_foresaw(update)
            check_a_node_is_handed_over_just_if_it_is_taken(update)
            _, *pools = update.claims.values()
            reached.update(change.action for pool in pools for change in pool.effects.changes)
    assert min(reached[action] for action in ("enrol", "relabel", "hand over", "wipe")) >= 10, reached
