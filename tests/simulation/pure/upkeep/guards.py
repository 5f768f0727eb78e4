"""The guards of `autoscale` and `repair` that this simulation takes out, each with the harm that it must then find.

The number is the seed of a history that does that harm. If a change makes it harmless, the search goes on from there.
"""

from unittest import mock

from pulumi_spur_provider.converge import keeping_from_batch
from pulumi_spur_provider.plan.choice import autoscale, demand, repair

from ...rules import without_rules
from . import referee

RULE = "pods.is_empty_if_it_must_be"


def _without_the_hold():
    resize = autoscale._resize
    return mock.patch.object(
        autoscale, "_resize", lambda pool, given: resize(pool, given.model_copy(update={"hold": 0}))
    )


def _without_the_wait_for_a_fault():
    find = repair._unhealthy_members
    return mock.patch.object(
        repair, "_unhealthy_members", lambda pool: {name: each._replace(since=0) for name, each in find(pool).items()}
    )


def _skipping(owner, function):
    return lambda: mock.patch.object(owner, function, return_value=None)


GUARDS = {
    "a pod keeps a spare node": (lambda: without_rules(RULE), referee.EVICTED, 11),
    "a pod keeps a node that has no replacement": (lambda: without_rules(RULE), referee.NO_PLACE, 948),
    "the hold": (_without_the_hold, referee.BEFORE_HOLD, 1),
    "the wait for a fault to pass": (_without_the_wait_for_a_fault, referee.BEFORE_AFTER, 1),
    "the outage": (_skipping(repair._Swaps, "_outage"), referee.IN_AN_OUTAGE, 2),
    "a local volume": (_skipping(repair._Swaps, "_volume_on"), referee.VOLUME, 26),
    "the drain in Spur": (_skipping(keeping_from_batch, "_drain"), referee.NOT_DRAINED, 1),
    "other pools": (lambda: mock.patch.object(demand, "_all_pools", lambda pool: [pool]), referee.TWICE, 2),
    "a node that takes no pods": (_skipping(autoscale._Empty, "keep_the_useless"), referee.RESTLESS, 121),
}
