"""Histories that the search has found, cut down to their cause: a pool is renamed with adopt=True and no alias."""

from collections import Counter
from dataclasses import replace
from random import Random

from .programs import Invocation, Pool
from .referee import Referee
from .stack import Stack
from .world import World

OLD = Pool("old-token", "old", "web", nodes=("n1", "n2"))
SUCCESSOR = Pool("new-token", "new", "web", nodes=("n1",), renamed_from=OLD.token, adopt=True)


def stack_with_the_old_pool():
    def nothing(*_):
        pass

    world = World()
    stack = Stack(world, Referee(world), Random(0), Counter(), nothing, nothing, nothing, nothing)
    stack.update([OLD], Invocation())
    return stack


def test_a_node_that_the_old_pool_had_dropped_is_still_given_back():
    stack = stack_with_the_old_pool()
    stack.world.hosts["n2"].down = True  # so its removal waits
    stack.update([replace(OLD, nodes=("n1",))], Invocation())
    stack.world.mend()
    for _ in range(2):
        stack.update([SUCCESSOR], Invocation())
    assert stack.referee.leftovers([SUCCESSOR]) == set()


def test_a_rename_that_also_drops_a_node_is_refused():
    assert stack_with_the_old_pool().update([SUCCESSOR], Invocation()) == {"rename-drops-nodes"}
