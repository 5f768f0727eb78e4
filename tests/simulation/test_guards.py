"""Each guard is taken out, and the referee must see the harm. A rule that no simulation takes out is listed here."""

import os
import re
from contextlib import ExitStack
from functools import cache

import pytest

from .guards import GUARDS
from .loans import Loans
from .pure.guards import HARMS, SAVES_A_CALL
from .pure.upkeep.guards import RULE as OF_UPKEEP
from .rules import all_rules

pytestmark = pytest.mark.xdist_group("first")  # `make simulate` shares the work out by these

# `make simulate` takes out every guard. These are in converge and the resources, which the pure simulation leaves out.
IN_CI = [
    "drains come last",
    "a program that was cut short",
    "a late pool may only be missing",
    "a cancel stops the run",
    "a later update stops a deletion",
    "the record is compared before it is swapped",
]

# Only their own table tests cover these rules. Each has the reason why no history does harm without it.
NOT_SIMULATED = {
    "authority.caller_is_admin": "Spur itself refuses the call",
    "machines.cluster_works": "no history has a degraded cluster",
    "machines.its_node_can_be_deleted": "no history has a finalizer",
    "machines.replacements_are_up": "replacements_are_ready also keeps the node, and fails where this one defers",
    "pods.budgets_count_no_lost_pod": "no history has a pod that comes back to a cordoned node",
    "pods.budgets_do_not_overlap": "Kubernetes itself refuses the eviction",
    "pods.coredns_has_room": "it only foresees what budgets_allow_it refuses later",
    "teardown.volumes_are_closed": "no referee knows the modes of directories",
    "teardown.volumes_are_detached": "no history has a CSI volume",
    "teardown.volumes_can_be_seen": "no history has a role that may not list volumes",
    "volumes.attachments_can_be_seen": "no history has a CSI volume",
    "volumes.no_staying_pod_has_a_volume_attached": "no history has a CSI volume",
    "volumes.provisioner_has_finished": "no history has a provisioner",
    "volumes.released_volumes_are_erased": "no history has a provisioner",
    "volumes.volumes_are_closed": "no referee knows the modes of directories",
    "volumes.volumes_are_detached": "no history has a CSI volume",
}


@cache  # some guards share a history
def harm_of(script, guard=None):
    """Play a history without this guard, and return all that the referee and the machine hold against it."""
    site = Loans()
    with site.cleanup, ExitStack() as patched:
        for patch in guard.patches() if guard else ():
            patched.enter_context(patch)
        try:
            script(site)
        except AssertionError as failure:
            site.referee.harm.append(str(failure))
    return "\n".join(site.referee.harm)


@pytest.mark.parametrize("name", GUARDS)
def test_with_its_guard_a_history_does_no_harm(api_server, name):
    Loans.api_server = api_server
    assert not harm_of(GUARDS[name].script)


@pytest.mark.parametrize("name", GUARDS if os.environ.get("MUTANTS") == "all" else IN_CI)
def test_without_its_guard_a_history_does_harm(api_server, name):
    Loans.api_server, guard = api_server, GUARDS[name]
    assert re.search(guard.harm, harm_of(guard.script, guard))


def test_every_rule_is_taken_out_or_listed():
    taken_out = {SAVES_A_CALL, OF_UPKEEP, *(rule for rule, *_ in HARMS)}
    taken_out |= {guard.rule for guard in GUARDS.values() if guard.rule}
    assert all_rules() - taken_out == NOT_SIMULATED.keys()
