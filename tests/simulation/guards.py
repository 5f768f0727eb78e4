"""The guards that the providers' simulation takes out: what stands in their place, a history, and its harm."""

from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

from pulumi_spur_provider.converge import members
from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.engine.lifetime import Lifetime
from pulumi_spur_provider.plan.membership import drift, pool, revisions, steps
from pulumi_spur_provider.plan.model import observation, owners, terms
from pulumi_spur_provider.plan.ownership import identity, intent, limits
from pulumi_spur_provider.plan.selection import selection
from pulumi_spur_provider.resources.membership import MembershipProvider
from pulumi_spur_provider.resources.removal import RemovalProvider
from pulumi_spur_provider.run import update
from pulumi_spur_provider.spur import controller

from . import scripts
from .auditor import PARTITION
from .referee import Command
from .rules import without_rules


class Guard(NamedTuple):
    script: Callable
    harm: str  # a pattern
    rule: str = ""  # the one that is taken out, or else
    replacements: tuple = ()  # each an owner, a name and what stands in its place

    def patches(self):
        return [without_rules(self.rule)] if self.rule else [mock.patch.object(*each) for each in self.replacements]


def rule(name, script, harm):
    return Guard(script, harm, rule=name)


def code(script, harm, *replacements):
    return Guard(script, harm, replacements=replacements)


def forget_unfinished(members, dropped, before, observed, real=steps.releasing):
    return real(members, dropped, before and before.model_copy(update={"releasing": {}}), observed)


def drop_what_stops_matching(new, old, name, machine):
    return not selection.matches(new, {name: machine})


def ahead_of_time(spec, now, real=terms.after_the_end):
    return real(spec, now + 2 * 3600)


def wipe_at_once(provider, props, *rest, real=MembershipProvider._applied, **named):
    outputs = real(provider, props, *rest, **named)
    RemovalProvider(provider.session).delete("id", {keys.TOKEN: props[keys.TOKEN], keys.DROPS: "{}"})
    return outputs


@property
def by_its_own_mark(site):
    details = site.record.details.holders.get(site.token)
    return details is not None and details.update not in {"", site.update, *site.earlier_updates}


def as_if_not_late(claim, command, real=intent.why_deletion_is_unproven):
    return real(claim.model_copy(update={"late": False}), command)


NO_LIMITS = (limits, "exceeded", lambda *_: [])
WIPE_AT_ONCE = (MembershipProvider, "_applied", wipe_at_once)

GUARDS = {
    "only an edit drops a member": code(
        scripts.a_member_is_relabelled, "no program dropped", (selection, "drops", drop_what_stops_matching)
    ),
    "the record is compared before it is swapped": code(
        scripts.two_stacks_race_for_a_node, "two owners", (owners.OwnerRecord, "conflicts", lambda *_: {})
    ),
    "the claim and the record keep what is not yet released": code(
        scripts.a_removal_is_killed,
        "has not what it owned",
        (steps, "releasing", forget_unfinished),
        (revisions, "with_recorded_nodes", lambda before, *_: before),
    ),
    "the scope is sent as names": code(
        scripts.a_cluster_starts, "sent an empty scope", (controller, "_never_empty", lambda _: "")
    ),
    "the cluster's identity": code(
        scripts.an_admin_replaces_the_cluster, "that admin started", (identity, "cluster_mismatch", lambda *_: None)
    ),
    "a local volume": rule("volumes.holds_no_volume", scripts.a_dropped_node_has_a_volume, "local volume"),
    "volumes that cannot be seen": rule(
        "volumes.volumes_can_be_seen", scripts.a_cluster_with_no_access_drops_a_node_with_a_volume, "local volume"
    ),
    "drains come last": code(scripts.a_node_moves_to_a_late_pool, "drained w2 before .* was declared", WIPE_AT_ONCE),
    "wipes come last": code(scripts.a_node_moves_to_a_late_pool, "wiped w2, which the program wants", WIPE_AT_ONCE),
    "a hidden pool may want it": rule(
        "authority.program_lets_go", scripts.a_node_moves_to_a_hidden_pool_that_is_left_out, "the program wants"
    ),
    "another pool's new node": rule(
        "machines.replacements_are_ready", scripts.a_green_node_is_never_ready, "drained w1 before the new"
    ),
    "a membership that failed": code(
        scripts.a_green_node_is_never_ready, "wiped w1 before the new", (update.Planned, "unproven", frozenset())
    ),
    "a command that cannot be read": rule(
        "authority.somebody_asked", scripts.a_pool_shrinks_with(Command(None)), "doubtful command"
    ),
    "SPUR_ALLOW_WIPE names another node": rule(
        "authority.somebody_asked",
        scripts.a_pool_shrinks_with(Command(("--exclude", "urn"), frozenset(["w1"]))),
        "doubtful command",
    ),
    "a program that was cut short": code(
        scripts.a_late_pool_is_missing_with(scripts.GOES_ON),
        "doubtful command",
        (intent, "why_deletion_is_unproven", lambda *_: None),
    ),
    "a late pool may only be missing": code(
        scripts.a_late_pool_is_missing_with(()),
        "no program dropped",
        (intent, "why_deletion_is_unproven", as_if_not_late),
    ),
    "a cancel stops the run": code(
        scripts.a_removal_is_cancelled, "after a cancel", (Lifetime, "why_over", lambda _: None)
    ),
    "a later update stops a removal": rule("authority.run_is_latest", scripts.a_removal_is_overtaken, "later update"),
    "a later update stops a deletion": code(
        scripts.a_deletion_is_overtaken, "later update", (observation.Observation, "is_overtaken", by_its_own_mark)
    ),
    "an update that calls a deletion off leaves a mark": code(
        scripts.a_deletion_is_overtaken, "later update", (drift, "_calls_a_deletion_off", lambda *_: False)
    ),
    "a later update stops a destroy": rule("teardown.run_is_latest", scripts.a_destroy_is_overtaken, "later update"),
    "a destroy's command": rule("teardown.somebody_asked", scripts.a_destroy_excludes_something, "doubtful command"),
    "a destroy reads the record": rule(
        "teardown.record_is_read", scripts.a_cluster_is_destroyed_in_an_outage, "without a look at the record"
    ),
    "other stacks' pools": rule(
        "teardown.holds_no_foreign_pool", scripts.a_cluster_with_a_guest_is_destroyed, "of another stack"
    ),
    "a retained pool": rule(
        "teardown.holds_no_retained_pool", scripts.a_cluster_with_a_retained_pool_is_destroyed, "of a retained pool"
    ),
    "a stray member": rule(
        "teardown.every_member_is_explained", scripts.a_cluster_with_a_stray_is_destroyed, "which an admin added"
    ),
    "the batch floor": code(scripts.a_pool_grows_past({"batch_floor": {PARTITION: 4}}), "under a floor", NO_LIMITS),
    "a stack's limit": code(scripts.a_pool_grows_past({"stacks": {"*": {"nodes": 2}}}), "over its limit", NO_LIMITS),
    "the limits in the compare-and-swap": code(
        scripts.two_stacks_race_for_the_last_node_over_the_floor,
        "under a floor",
        (members, "describe_broken_limits", lambda *_: ""),
    ),
    "allow_takeover": code(
        scripts.a_guest_adopts_from_a_pool_that_forbids_it,
        "forbids a takeover",
        (owners.HolderDetails, "allows_takeover_by", lambda *_: True),
    ),
    "a term goes by the right time": code(
        scripts.a_loan_has_an_hour_left, "no program dropped", (terms, "after_the_end", ahead_of_time)
    ),
    "a term does what it can": code(
        scripts.a_window_opens_over_the_floor,
        "only as time has passed",
        (pool, "_held_back", lambda whole, *_: whole),
    ),
}
