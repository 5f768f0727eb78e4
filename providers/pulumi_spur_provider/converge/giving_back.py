"""Carrying out a plan's wipes. This is the last thing that an update does, when it has seen the whole program."""

from collections import defaultdict
from collections.abc import Mapping

from ..errors import SpurError
from ..plan.model.claims import Claim
from ..plan.model.observation import Observation
from ..plan.nodes import node_objects, removal
from ..plan.ownership import intent
from ..plan.ownership.intent import Intent
from ..plan.syntax.diagnostics import hosts
from . import old_cordons, releasing
from .task import Task


def give_back(task: Task[Claim], names: frozenset[str]) -> None:
    """Drain and wipe these nodes, which this run's plan of the task's claim has a step for."""
    claim, update = task.claim, task.session.update
    if not update.plans[task.token].is_applied:
        raise SpurError(f"keeps {hosts(names)}, as this update leaves its membership out. Target the whole resource.")
    fleet = task.controller.fleet()
    observed = task.connect_and_observe(fleet, ()) if task.has_access else task.observe(fleet)
    names -= _moved(task, names, observed)
    unproven = {name for name, member in claim.members.items() if removal.is_unproven(name, member, observed)}
    replacements = update.joined_before_removals_of(task.token) | unproven
    with old_cordons.lifted_on_failure(task, names, observed):
        deferred = releasing.release(task, _intents(task, names, observed), replacements)
    if deferred and not task.has_access:  # no record shows that these are still to do. Pulumi retries what has failed
        raise SpurError(f"has yet to give {hosts(deferred)} back. Run the update again.")
    task.edit_nodes(task.with_status(fleet), node_objects.orphans)


def _moved(task: Task[Claim], names: frozenset[str], observed: Observation) -> set[str]:
    """Return those of these nodes that another cluster or pool of this run has taken, and note that they stay."""
    plans = task.session.update.plans
    by_taker = defaultdict(list)
    for name in names:
        owner = observed.record.owners.get(name, "")
        if owner in plans and owner != task.token:
            by_taker[plans[owner].claim.subject].append(name)
    for taker, moved in by_taker.items():
        task.note(f"{hosts(moved)} has moved to {taker}, and is not wiped.")
    return {name for moved in by_taker.values() for name in moved}


def _intents(task: Task[Claim], names: frozenset[str], observed: Observation) -> Mapping[str, Intent]:
    """Return for each node who asked for its wipe, or which other cluster or pool may want to keep it."""
    asked = intent.of_a_drop(names, observed.command())
    askers = intent.askers(names, task.session.update.claims, observed)
    return {name: intent.wanted_by(askers[name]) if name in askers else asked for name in names}
