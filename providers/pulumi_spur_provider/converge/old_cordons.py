"""Lifting the cordons that a killed run left on dropped nodes, where those stay for now."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from ..errors import SpurError
from ..plan.model.claims import Claim
from ..plan.model.observation import Observation
from ..plan.rules import cordons
from .task import Task


def lift(task: Task[Claim], names: Collection[str], observed: Observation) -> None:
    """Lift the cordons that a killed run left on any of these nodes."""
    if cordons.left_behind(names, observed):
        task.edit_nodes(task.fleet(), lambda now: cordons.left_behind(names, now))


@contextmanager
def lifted_on_failure(task: Task[Claim], names: Collection[str], observed: Observation) -> Iterator[None]:
    """Lift a killed run's cordons from these nodes only if the block fails.

    The nodes are about to go, so they should take no pod unless the update stops before it reaches them.
    """
    try:
        yield
    except SpurError:
        with suppress(SpurError):
            lift(task, names, observed)
        raise
