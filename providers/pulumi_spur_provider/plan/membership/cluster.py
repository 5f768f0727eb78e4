"""The plan of a ScopedK0sCluster."""

from collections.abc import Mapping
from dataclasses import replace

from ..model import changes
from ..model.changes import BATCH, UNKNOWN, Step
from ..model.claims import ClusterClaim, Effects, Member, Rebuild
from ..model.fleet import ClusterStatus, Machine
from ..model.fleet_summary import holders
from ..model.observation import Observation
from ..nodes import naming
from ..ownership import allocation, identity, intent, limits
from ..rules import consequences, teardown
from ..rules.case import Blocker
from ..selection import selection
from ..specs.loans import NO_LIMITS
from ..specs.specs import ClusterSpec
from ..syntax import labels
from ..syntax.diagnostics import Report, hint, hosts, hosts_are, quote
from . import control_plane, revisions

HOW_TO_GET_ACCESS = (
    "Pass kubeconfig= (run `k0s kubeconfig admin` on a control plane), "
    "or set allow_admin_kubeconfig = true under [cluster] in spur.conf."
)
STARTED_ALONE = (
    "Its other nodes were missing when Spur gave out roles, and Spur lets no node join it now. "
    "Destroy it, and run `up` again."
)


def how_to_renew_kubeconfig(claim: ClusterClaim) -> str:
    return (
        f"Run `k0s kubeconfig admin` on {claim.control_plane[0]}, give the program that kubeconfig (or one that is "
        "made with it), and run `pulumi up` once more."
    )


def warn_of_new_ca(claim: ClusterClaim, report: Report) -> None:
    report.warn(
        "a new cluster has a new CA, so the kubeconfig that the program gives is not expected to work. "
        "This update then stops once the control plane runs.",
        how_to_renew_kubeconfig(claim),
        code="new-ca",
        input="kubeconfig",
    )


def plan_cluster(
    spec: ClusterSpec, stored: ClusterClaim | None, observed: Observation, report: Report
) -> ClusterClaim | None:
    """The next claim. Whatever it is, it must not be applied if the report has errors."""
    whole = Report()
    claim = _plan(spec, stored, observed, whole, follows=spec.follow_fleet)
    breaches = [error for error in whole.errors if error.code in limits.IN_WORDS]
    if not (breaches and spec.follow_fleet and stored and stored.spec.selection == spec.selection):
        report.include(whole)
        return claim
    fix = "They have come to match, and follow_fleet takes them when it can."
    report.warnings += [replace(each, severity="warning", fix=fix) for each in breaches]
    return _plan(spec, stored, observed, report, follows=False)


def _plan(
    spec: ClusterSpec, stored: ClusterClaim | None, observed: Observation, report: Report, *, follows: bool
) -> ClusterClaim | None:
    observed = replace(observed, node_names=spec.node_names)
    fleet = observed.fleet
    before = stored
    if stored and stored.rebuild and control_plane.awaits_rebuild(stored, fleet):
        before = stored.rebuild.previous.model_copy(update={"revision": stored.revision})
    adopting = (
        fleet.cluster.running
        and spec.adopt
        and not (before and before.spec.adopt)
        and observed.record.cluster != observed.token
    )
    ours = None if adopting else before
    if (
        ours
        and fleet.cluster.running
        and {*(ours.spec.control_plane_nodes or ())} == {*(spec.control_plane_nodes or ())}
    ):
        # Their order only chose the etcd seed.
        spec = spec.model_copy(update={"control_plane_nodes": ours.spec.control_plane_nodes})
    ours = ours and revisions.with_recorded_nodes(ours, spec, spec.zone_label, observed)
    machines = selection.inventory(fleet, *((ours.releasing, ours.members) if ours else ()))
    selection.check(spec, ours.spec if ours else None, machines, report)
    _check_zone_label(spec, ours, machines, report)
    limits.check_partitions(spec.limits, ours.limits if ours else NO_LIMITS, observed, report)
    if fleet.cluster.running and not adopting:
        _check_ownership(ours, observed, report)
    if report.errors:
        return None

    members, takes = _members(spec, ours, machines, observed, report, follows=follows)
    if not members:
        report.error(f"has no nodes: all that match {spec.in_words} are excluded or in a pool.", code="too-few-nodes")
        return None
    present = fleet.cluster.control_plane or (ours.control_plane if ours else ())
    chosen = control_plane.choose(spec, present, members, fleet, report)
    if report.errors:
        return None

    claim = (ours or ClusterClaim(spec=spec, resource="", stack="", incarnation=0)).model_copy(
        update={
            "spec": spec,
            "resource": observed.resource,
            "stack": observed.stack,
            "members": members,
            "releasing": _inherited(members, observed) | revisions.releasing(spec, members, ours, observed),
            "takes": takes,
            "anchor": observed.token,
            "has_pools": bool(observed.program.of_kind("pool")) or bool(ours and ours.has_pools),
            "had_access": bool(ours and (ours.kubernetes or ours.had_access)),
            "late": any(each.late for each in observed.program.of_kind("cluster")),
            "control_plane": chosen,
            "takes_from": None if ours is None or observed.record.cluster == observed.token else ours.takes_from,
            "rebuild": None,
            "rebuild_spent": bool(ours and ours.rebuild_spent and ours.spec.allow_rebuild == spec.allow_rebuild),
            "effects": Effects(),
            "kubernetes": observed.has_access,
            "node_names": spec.node_names,
            "limits": spec.limits,
        }
    )
    if ours is not None and before is stored:
        before = stored = ours
    incarnation = (stored.incarnation if stored else 0) + 1
    reason = control_plane.rebuild_reason(chosen, members, claim.releasing, fleet)
    if adopting:
        claim = _adopt(claim, reason, observed, report).model_copy(update={"incarnation": incarnation})
    elif reason or not fleet.cluster.running:
        claim = _start(claim, ours, reason, observed, report).model_copy(update={"incarnation": incarnation})
        observed = observed.of_a_new_cluster(replace(fleet, cluster=ClusterStatus()))
    claim = with_roles(claim, observed)
    claim = revisions.with_effects(claim, before, (), observed, report)
    if before is not stored and stored is not None:  # going back from a rebuild is a change, too
        claim = claim.model_copy(update={"revision": stored.revision + 1})
    naming.check_distinct(claim, (), observed, report)
    naming.check_change(claim, before, observed, report)
    _check_consequences(claim, observed, report, adopting=adopting)
    return claim


def _check_zone_label(
    spec: ClusterSpec, ours: ClusterClaim | None, machines: Mapping[str, Machine], report: Report
) -> None:
    if spec.zone_label and not (ours and ours.spec.zone_label == spec.zone_label):
        keys = {key for machine in machines.values() for key in machine.labels}
        if spec.zone_label not in keys:
            summary, fix = f"zone_label: no node has {quote(spec.zone_label)}.", hint(spec.zone_label, keys, "labels")
            report.error(summary, fix, code="unknown-label", input="zone_label")


def _check_ownership(ours: ClusterClaim | None, observed: Observation, report: Report) -> None:
    if ours is None:
        owner = observed.record.holders.get(observed.record.cluster or "")
        report.error(
            f"a cluster that this resource did not start is running on {hosts(observed.fleet.enrolled)}"
            f"{f', and belongs to {owner}' if owner else ''}.",
            "Set adopt=True to take it over, or use ScopedK0sCluster.get() to add pools to it. If you renamed the "
            "resource, give it an alias.",
            code="cluster-mismatch",
        )
    elif why := identity.mismatch_with_claim(ours, observed):
        report.error(why, code="cluster-mismatch")


def _members(
    spec: ClusterSpec,
    ours: ClusterClaim | None,
    machines: Mapping[str, Machine],
    observed: Observation,
    report: Report,
    *,
    follows: bool,
) -> tuple[dict[str, Member], dict[str, str]]:
    """The scope, and the pool's token for each node that it takes from one."""
    fleet, status, record = observed.fleet, observed.fleet.cluster, observed.record
    members = revisions.kept(spec, ours, machines, spec.zone_label, fleet.enrolled)
    edited = ours is None or spec.selection != ours.spec.selection
    matches = [name for name in selection.matches(spec, machines) if name not in members]
    # Following the fleet must never be what rebuilds a cluster.
    can_follow = follows and bool(matches) and not status.single and fleet.abilities.changes_members
    in_pools = _owned_by_pools(observed)
    takes = {name: token for name, token in (ours.takes if ours else {}).items() if record.owners.get(name) == token}
    if ours and (edited or can_follow) and (wanted := in_pools.intersection(matches)):
        found = allocation.allocate(observed)
        takes |= {
            n: found.dropped[n]
            for n in wanted & found.open_to(spec, ours.spec, observed)
            if edited or found.dropped[n] not in found.deleted
        }
    others = {name: str(record.holders[record.owners[name]]) for name in in_pools - takes.keys()}
    if lost := members.keys() & others.keys():
        summary = f"{hosts_are(lost)} now in a pool, and no longer in the cluster's own scope."
        report.warn(summary, code="node-lost", nodes=lost)
    members = {name: member for name, member in members.items() if name not in lost}
    named = selection.newly_named(spec, ours.spec if ours else None)
    if ours and observed.seen is None:
        unexplained = fleet.enrolled - ours.members.keys() - ours.releasing.keys()
        if not (observed.program.of_kind("pool") or observed.has_access) and (taken := unexplained & named):
            summary = f"takes over {hosts(taken)}, and cannot see whether another stack's pool has enrolled it."
            report.warn(summary, code="takeover", nodes=taken)
            unexplained -= taken
        others |= dict.fromkeys(unexplained, "the cluster already, perhaps for a pool, which cannot be seen from here")

    for holder in sorted({others[name] for name in named & others.keys() & {*matches}}):
        held = [name for name in named & {*matches} if others.get(name) == holder]
        report.error(
            f"{hosts_are(held)} in {holder}.", "Drop it there, to move it.", code="node-unavailable", nodes=held
        )
    new = [name for name in matches if name not in others and (status.running or name in fleet.nodes)]
    if edited or can_follow or status.whole_fleet:
        for name in new:
            members[name] = Member(
                machine=machines[name],
                zone=machines[name].zone(spec.zone_label),
                state="joining" if fleet.down(name) and name not in fleet.enrolled else "member",
            )
    elif follows == spec.follow_fleet and (waiting := set(new) - fleet.enrolled):
        fix = "Edit the selection, or set follow_fleet=True, to take them."
        report.note(f"{hosts(waiting)} also match now.", fix, code="new-matches", nodes=waiting)
    selection.check_members(members, report, in_pool=False)
    members = {name: m.but(state="member") if status.active(name) else m for name, m in members.items()}
    return members, {name: token for name, token in takes.items() if name in members}


def _owned_by_pools(observed: Observation) -> set[str]:
    return {name for holder in observed.record.holders.values() if holder.kind == "pool" for name in holder.nodes}


def _inherited(members: Mapping[str, Member], observed: Observation) -> dict[str, Member]:
    """The nodes that a deleted pool could not remove."""
    record = observed.record
    names = [
        n for n in record.abandoned & observed.fleet.enrolled if record.owners.get(n, observed.token) == observed.token
    ]
    machines = observed.fleet.machines
    return {
        n: Member(machine=machines.get(n, Machine()), dropped_for="pool deleted", cause="automatic")
        for n in names
        if n not in members
    }


def _adopt(claim: ClusterClaim, reason: str | None, observed: Observation, report: Report) -> ClusterClaim:
    status = observed.fleet.cluster
    if status.whole_fleet and not (claim.spec.all_nodes and observed.fleet.enrolled <= claim.members.keys()):
        summary = "the running cluster has the whole fleet, and Spur cannot change that."
        report.error(summary, "Adopt it with all_nodes=True.", code="cannot-adopt", input="all_nodes")
    elif outside := set(status.control_plane) - claim.members.keys():
        summary = f"the running control plane {hosts_are(outside)} not in the selection."
        report.error(summary, "Add it, to adopt the cluster.", code="cannot-adopt", nodes=outside)
    elif reason and not (status.phase == "degraded" and claim.control_plane == status.control_plane):
        report.error(
            f"adopt takes the cluster as it is, and {reason}.", "Describe it as it is first.", code="cannot-adopt"
        )
    if observed.unreachable and status.phase == "ready":
        summary = f"cannot adopt the cluster without reading its owner record: {observed.unreachable}"
        report.error(summary, code="kubernetes-unreachable")
    if (token := observed.record.cluster) in observed.record.holders and token and not observed.is_of_this_stack(token):
        summary = f"takes over {observed.record.holders[token]}."
        report.warn(summary, "Agree that with its owners.", code="takeover", nodes=claim.members, input="adopt")
    if others := observed.fleet.enrolled - claim.members.keys() - _owned_by_pools(observed):
        summary = f"{hosts_are(others)} in the cluster and not in the selection, and will be left alone."
        report.note(summary, code="members-left-alone", nodes=others)
    return claim.model_copy(update={"origin": "adopted", "takes_from": observed.record.cluster, "releasing": {}})


def _start(
    claim: ClusterClaim, ours: ClusterClaim | None, reason: str | None, observed: Observation, report: Report
) -> ClusterClaim:
    """A new incarnation: the first, one after somebody took the last down, or a rebuild."""
    fleet = observed.fleet
    founders = frozenset(claim.members.keys() & fleet.nodes.keys())
    missing = claim.members.keys() - founders
    if missing & set(claim.control_plane) or (missing and (len(founders) == 1 or not fleet.abilities.changes_members)):
        summary = f"cannot start while {hosts_are(missing)} missing from the fleet."
        report.error(summary, "Wait for them, or exclude them.", code="node-down", nodes=missing)
    started: dict[str, object] = {
        "origin": "started",
        "founders": founders,
        "releasing": {},
        "takes": {},
        "takes_from": None,
    }
    effects = Effects(start=True, outdates_kubeconfig=observed.kubeconfig_is_given)
    if ours and reason:
        _check_rebuild(claim, ours, reason, observed, report)
        # With no founders it needs no proof of being ours: its membership, which had that, is replaced first.
        previous = ours.model_copy(update={"rebuild": None, "founders": frozenset()})
        started |= {"rebuild": Rebuild(previous=previous, drops=frozenset(claim.releasing)), "rebuild_spent": True}
        held = holders(fleet, observed.record if observed.seen else None)
        wipes = changes.grouped(
            Step(name, "wipe", "rebuilt", held.get(name, UNKNOWN), BATCH) for name in fleet.enrolled
        )
        effects = effects.model_copy(update={"changes": wipes})
        consequences.warn_of_data_left(fleet.enrolled, observed, observed.workloads(claim.spec.removal), report)
    elif ours:
        effects = effects.model_copy(update={"repairs": ("start the cluster, which is down",)})
    started["effects"] = effects
    if effects.outdates_kubeconfig:
        warn_of_new_ca(claim, report)
    if ours and observed.has_access:
        summary = "its workloads are gone, which Pulumi does not know."
        report.note(summary, "Run `pulumi up --refresh` next.", code="workloads-gone")
    return claim.model_copy(update=started)


def _check_rebuild(
    claim: ClusterClaim, running: ClusterClaim, reason: str, observed: Observation, report: Report
) -> None:
    status, everything = observed.fleet.cluster, hosts(observed.fleet.enrolled)
    cost = f"{reason}. A rebuild wipes {everything} and everything that runs there."
    if claim.spec.allow_rebuild != frozenset(status.control_plane):
        fix = f'Undo the edit, or allow it with allow_rebuild="{hosts(status.control_plane)}".'
        report.error(cost, fix, code="needs-rebuild", input="allow_rebuild")
    elif claim.rebuild_spent:
        fix = "allow_rebuild was spent on the last one. Take it out for one update, then set it again."
        report.error(cost, fix, code="needs-rebuild", input="allow_rebuild")
    elif blocker := _blocker_of_rebuild(running, observed):
        report.error(f"{reason}, which takes a rebuild. But it {blocker.cause}.", blocker.fix, code=blocker.code)
    else:
        unchecked = "" if observed.seen else " Whether other stacks have pools there could not be checked."
        summary = f"{reason}, so it is rebuilt. All that runs on {everything} is lost.{unchecked}"
        report.warn(summary, code="rebuild", nodes=observed.fleet.enrolled)


def _blocker_of_rebuild(running: ClusterClaim, observed: Observation) -> Blocker | None:
    asked = intent.of_a_drop(observed.fleet.enrolled, observed.command())
    rules = [rule for rule in teardown.RULES if rule is not teardown.run_is_latest]  # only an update can be overtaken
    found = teardown.blocker(teardown.Teardown(running, observed, asked, is_rebuild=True), rules)
    # Its pools' kubeconfig, or one that is not known yet, may read the record once the update runs.
    may_be_read_later = not observed.unreachable and (observed.has_access or bool(observed.program.of_kind("pool")))
    if found and (found.response == "pause" or (found.code == "kubernetes-unreachable" and may_be_read_later)):
        return None
    return found


def with_roles(claim: ClusterClaim, observed: Observation) -> ClusterClaim:
    status = observed.fleet.cluster
    single = status.single if status.running else len(claim.members) == 1
    if status.running and claim.control_plane[0] not in status.components:  # rebooting, so Spur does not say
        single = claim.members[claim.control_plane[0]].role == "single" or (single and len(claim.founders) < 2)
    roles = dict.fromkeys(claim.control_plane, "single" if single else "controller")
    members = {name: member.but(role=roles.get(name, "worker")) for name, member in claim.members.items()}
    return claim.model_copy(update={"members": members})


def _check_consequences(claim: ClusterClaim, observed: Observation, report: Report, *, adopting: bool) -> None:
    effects, record = claim.effects, observed.record
    control_plane.check_quorum(observed.fleet.cluster, report)
    if busy := [name for name in effects.enrol if observed.fleet.busy(name)]:
        summary = f"takes {hosts(busy)}, which will go on running {observed.fleet.describe_jobs(busy)}."
        report.warn(summary, code="shared-with-jobs", nodes=busy)
    workers = [name for name in effects.enrol if claim.members[name].role != "controller"]
    if odd := [name for name in workers if not labels.is_dns_name(observed.node_names.of(name))]:
        say = report.error if observed.has_access else report.warn
        summary = f"{hosts(odd)} cannot be the name of a Kubernetes Node."
        say(summary, "Give its host name in node_names, or exclude it.", code="invalid-node-name", nodes=odd)
    if len(claim.members) > 1 and claim.members[claim.control_plane[0]].role == "single":
        report.warn("runs as a cluster of one node.", STARTED_ALONE, code="single-node")
    for holder in record.foreign_pools(observed.token, observed.stack):
        if used := holder.labelled & claim.releasing.keys():
            summary = f"cannot drop {hosts(used)}, which {holder} uses."
            report.error(summary, "Exclude it there first.", code="node-in-use", nodes=used)
    if not observed.has_access and claim.spec.manage_kubernetes:
        summary = "manages membership only, as it has no Kubernetes access."
        report.warn(summary, HOW_TO_GET_ACCESS, code="no-kubernetes-access", input="kubeconfig")
    elif not observed.has_access and effects.enrol:
        fix = "For pools and checked removals, leave out manage_kubernetes=False."
        report.note("manages membership only.", fix, code="no-kubernetes-access", input="manage_kubernetes")
    if claim.limits and not (observed.has_access or claim.has_pools):
        summary = "its limits bind no other stack, as they take Kubernetes access to put on record."
        report.warn(summary, HOW_TO_GET_ACCESS, code="limits-not-recorded", input="limits")
    if observed.unreachable and not adopting:
        if effects.due:
            return  # the rulebook has refused that
        if effects.enrol and observed.fleet.cluster.phase == "ready":
            summary = f"cannot change members without reading the owner record: {observed.unreachable}"
            report.error(summary, code="kubernetes-unreachable")
        else:
            summary = f"Node objects and the owner record were not checked: {observed.unreachable}"
            report.warn(summary, code="kubernetes-unreachable")
