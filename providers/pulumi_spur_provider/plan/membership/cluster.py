"""The plan of a ScopedK0sCluster."""

from collections.abc import Mapping
from dataclasses import replace

from ..model.claims import ClusterClaim, Effects, Member, Rebuild
from ..model.fleet import ClusterStatus, Machine
from ..model.observation import Observation
from ..nodes import coredns, naming
from ..ownership import identity
from ..selection import selection
from ..specs.specs import ClusterSpec
from ..syntax import labels
from ..syntax.diagnostics import Report, hint, hosts, hosts_are, quote, some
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
        f"This update then stops once the control plane runs. {how_to_renew_kubeconfig(claim)}"
    )


def plan_cluster(
    spec: ClusterSpec, stored: ClusterClaim | None, site: Observation, report: Report
) -> ClusterClaim | None:
    """The next claim. Whatever it is, it must not be applied if the report has errors."""
    site = replace(site, node_names=spec.node_names)
    fleet = site.fleet
    before = stored
    if stored and stored.rebuild and control_plane.awaits_rebuild(stored, fleet):
        before = stored.rebuild.previous.model_copy(update={"revision": stored.revision})
    adopting = (
        fleet.cluster.running
        and spec.adopt
        and not (before and before.spec.adopt)
        and site.record.cluster != site.token
    )
    ours = None if adopting else before
    if (
        ours
        and fleet.cluster.running
        and {*(ours.spec.control_plane_nodes or ())} == {*(spec.control_plane_nodes or ())}
    ):
        # Their order only chose the etcd seed.
        spec = spec.model_copy(update={"control_plane_nodes": ours.spec.control_plane_nodes})
    machines = selection.inventory(fleet, *((ours.releasing, ours.members) if ours else ()))
    selection.check(spec, ours.spec if ours else None, machines, report)
    _check_zone_label(spec, ours, machines, report)
    if fleet.cluster.running and not adopting:
        _check_ownership(ours, site, report)
    if report.errors:
        return None

    members = _members(spec, ours, machines, site, report)
    if not members:
        report.error(f"has no nodes: all that match {spec.in_words} are excluded or in a pool.")
        return None
    present = fleet.cluster.control_plane or (ours.control_plane if ours else ())
    chosen = control_plane.choose(spec, present, members, fleet, report)
    if report.errors:
        return None

    claim = (ours or ClusterClaim(spec=spec, resource="", stack="", incarnation=0)).model_copy(
        update={
            "spec": spec,
            "resource": site.resource,
            "stack": site.stack,
            "members": members,
            "releasing": revisions.releasing(members, ours, site, as_cluster=True) | _inherited(members, site),
            "control_plane": chosen,
            "takes_from": None if ours is None or site.record.cluster == site.token else ours.takes_from,
            "rebuild": None,
            "rebuild_spent": bool(ours and ours.rebuild_spent and ours.spec.allow_rebuild == spec.allow_rebuild),
            "effects": Effects(),
            "kubernetes": site.has_access,
            "node_names": spec.node_names,
        }
    )
    incarnation = (stored.incarnation if stored else 0) + 1
    reason = control_plane.rebuild_reason(chosen, members, claim.releasing, fleet)
    if adopting:
        claim = _adopt(claim, reason, site, report).model_copy(update={"incarnation": incarnation})
    elif reason or not fleet.cluster.running:
        claim = _start(claim, ours, reason, site, report).model_copy(update={"incarnation": incarnation})
        site = replace(site, fleet=replace(fleet, cluster=ClusterStatus()), objects=None, trouble=None)
    claim = with_roles(claim, site)
    claim = revisions.finish(claim, before, site, report, sweeps=True)
    if before is not stored and stored is not None:  # going back from a rebuild is a change, too
        claim = claim.model_copy(update={"revision": stored.revision + 1})
    naming.check_distinct(claim, (), site, report)
    naming.check_change(claim, before, site, report)
    _check_consequences(claim, site, report, adopting=adopting)
    return claim


def _check_zone_label(
    spec: ClusterSpec, ours: ClusterClaim | None, machines: Mapping[str, Machine], report: Report
) -> None:
    if spec.zone_label and not (ours and ours.spec.zone_label == spec.zone_label):
        keys = {key for machine in machines.values() for key in machine.labels}
        if spec.zone_label not in keys:
            report.error(f"zone_label: no node has {quote(spec.zone_label)}. {hint(spec.zone_label, keys, 'labels')}")


def _check_ownership(ours: ClusterClaim | None, site: Observation, report: Report) -> None:
    if ours is None:
        owner = site.record.holders.get(site.record.cluster or "")
        report.error(
            f"a cluster that this resource did not start is running on {hosts(site.fleet.enrolled)}"
            f"{f', and belongs to {owner}' if owner else ''}. Set adopt=True to take it over, or use "
            "ScopedK0sCluster.get() to add pools to it. If you renamed the resource, give it an alias."
        )
    elif why := identity.stranger_to_claim(ours, site):
        report.error(why)


def _members(
    spec: ClusterSpec, ours: ClusterClaim | None, machines: Mapping[str, Machine], site: Observation, report: Report
) -> dict[str, Member]:
    fleet, status = site.fleet, site.fleet.cluster
    members = revisions.kept(spec, ours, machines, spec.zone_label, fleet.enrolled)
    others = {name: str(site.record.holders[site.record.owners[name]]) for name in _owned_by_pools(site)}
    if lost := members.keys() & others.keys():
        report.warn(f"{hosts_are(lost)} now in a pool, and no longer in the cluster's own scope.")
    members = {name: member for name, member in members.items() if name not in lost}
    named = selection.newly_named(spec, ours.spec if ours else None)
    if ours and site.objects is None:
        unexplained = fleet.enrolled - ours.members.keys() - ours.releasing.keys()
        if not (site.declared_pools or site.has_access) and (taken := unexplained & named):
            report.warn(f"takes over {hosts(taken)}, and cannot see whether another stack's pool has enrolled it.")
            unexplained -= taken
        others |= dict.fromkeys(unexplained, "the cluster already, perhaps for a pool, which cannot be seen from here")

    new = {name: machines[name] for name in selection.matches(spec, machines) if name not in members}
    for name in sorted(named & others.keys() & new.keys()):
        report.error(f"{name} is in {others[name]}. Give it back from there first, in an update of its own.")
    new = {name: machine for name, machine in new.items() if name not in others}
    if not status.running:
        new = {name: machine for name, machine in new.items() if name in fleet.nodes}
    # Following the fleet must never be what rebuilds a cluster.
    can_follow = spec.follow_fleet and fleet.abilities.changes_members and not status.single
    if ours is None or spec.terms != ours.spec.terms or can_follow or status.whole_fleet:
        for name, machine in new.items():
            members[name] = Member(
                machine=machine,
                zone=machine.zone(spec.zone_label),
                state="joining" if fleet.down(name) and name not in fleet.enrolled else "member",
            )
    elif waiting := new.keys() - fleet.enrolled:
        report.note(f"{hosts(waiting)} also match now. Edit the selection, or set follow_fleet=True, to take them.")
    selection.check_members(members, report, in_pool=False)
    return {name: m.but(state="member") if status.active(name) else m for name, m in members.items()}


def _owned_by_pools(site: Observation) -> set[str]:
    return {name for holder in site.record.holders.values() if holder.kind == "pool" for name in holder.nodes}


def _inherited(members: Mapping[str, Member], site: Observation) -> dict[str, Member]:
    """The nodes that a deleted pool could not remove."""
    names = (site.record.leaving & site.fleet.enrolled) - members.keys()
    left = {name: Member(machine=site.fleet.machines.get(name, Machine())) for name in names}
    return revisions.with_leaving_state(left, members, site)


def _adopt(claim: ClusterClaim, reason: str | None, site: Observation, report: Report) -> ClusterClaim:
    status = site.fleet.cluster
    if status.whole_fleet and not (claim.spec.all_nodes and site.fleet.enrolled <= claim.members.keys()):
        report.error(
            "the running cluster has the whole fleet, and Spur cannot change that. Adopt it with all_nodes=True."
        )
    elif outside := set(status.control_plane) - claim.members.keys():
        report.error(
            f"the running control plane {hosts_are(outside)} not in the selection. Add it, to adopt the cluster."
        )
    elif reason and not (status.phase == "degraded" and claim.control_plane == status.control_plane):
        report.error(f"adopt takes the cluster as it is, and {reason}. Describe it as it is first.")
    if site.trouble and status.phase == "ready":
        report.error(f"cannot adopt the cluster without reading its owner record: {site.trouble}")
    if others := site.fleet.enrolled - claim.members.keys() - _owned_by_pools(site):
        report.note(f"{hosts_are(others)} in the cluster and not in the selection, and will be left alone.")
    return claim.model_copy(update={"origin": "adopted", "takes_from": site.record.cluster, "releasing": {}})


def _start(
    claim: ClusterClaim, ours: ClusterClaim | None, reason: str | None, site: Observation, report: Report
) -> ClusterClaim:
    """A new incarnation: the first, one after somebody took the last down, or a rebuild."""
    fleet = site.fleet
    founders = frozenset(claim.members.keys() & fleet.nodes.keys())
    missing = claim.members.keys() - founders
    if missing & set(claim.control_plane) or (missing and (len(founders) == 1 or not fleet.abilities.changes_members)):
        report.error(f"cannot start while {hosts_are(missing)} missing from the fleet. Wait for them, or exclude them.")
    started: dict[str, object] = {"origin": "started", "founders": founders, "releasing": {}, "takes_from": None}
    effects = Effects(start=True, outdates_kubeconfig=site.kubeconfig_is_given)
    if ours and reason:
        _check_rebuild(claim, reason, site, report)
        # With no founders it needs no proof of being ours: its membership, which had that, is replaced first.
        previous = ours.model_copy(update={"rebuild": None, "founders": frozenset()})
        started |= {"rebuild": Rebuild(previous=previous, drops=frozenset(claim.releasing)), "rebuild_spent": True}
        effects = effects.model_copy(update={"wipe": fleet.enrolled})
    elif ours:
        effects = effects.model_copy(update={"repairs": ("the cluster is down, to be started",)})
    started["effects"] = effects
    if effects.outdates_kubeconfig:
        warn_of_new_ca(claim, report)
    if ours and site.has_access:
        report.note("its workloads are gone, which Pulumi does not know. Run `pulumi up --refresh` next.")
    return claim.model_copy(update=started)


def _check_rebuild(claim: ClusterClaim, reason: str, site: Observation, report: Report) -> None:
    status, everything = site.fleet.cluster, hosts(site.fleet.enrolled)
    cost = f"{reason}. A rebuild wipes {everything} and everything that runs there."
    if claim.spec.allow_rebuild != frozenset(status.control_plane):
        report.error(f'{cost} Undo the edit, or allow it with allow_rebuild="{hosts(status.control_plane)}".')
    elif claim.rebuild_spent:
        report.error(f"{cost} allow_rebuild was spent on the last one. Take it out for one update, then set it again.")
    elif visitors := site.record.visitors(site.token, site.stack):
        report.error(f"cannot be rebuilt while it holds {some(map(str, visitors))}. Remove those first.")
    elif site.trouble and status.phase == "ready" and all(map(status.active, status.control_plane)):
        report.error(f"cannot be rebuilt without checking for other stacks' pools: {site.trouble}")
    else:
        unchecked = "" if site.objects else " Whether other stacks have pools there could not be checked."
        report.warn(f"{reason}, so it is rebuilt. All that runs on {everything} is lost.{unchecked}")


def with_roles(claim: ClusterClaim, site: Observation) -> ClusterClaim:
    status = site.fleet.cluster
    single = status.single if status.running else len(claim.members) == 1
    if status.running and claim.control_plane[0] not in status.components:  # rebooting, so Spur does not say
        single = claim.members[claim.control_plane[0]].role == "single" or (single and len(claim.founders) < 2)
    roles = dict.fromkeys(claim.control_plane, "single" if single else "controller")
    members = {name: member.but(role=roles.get(name, "worker")) for name, member in claim.members.items()}
    return claim.model_copy(update={"members": members})


def _check_consequences(claim: ClusterClaim, site: Observation, report: Report, *, adopting: bool) -> None:
    effects, record = claim.effects, site.record
    control_plane.check_quorum(site.fleet.cluster, report)
    if not site.declared_pools:  # else the last pool does, which knows them all
        coredns.check_room([claim], site, report)
    if busy := [name for name in effects.enrol if site.fleet.busy(name)]:
        report.warn(f"takes {hosts(busy)}, which will go on running {site.fleet.describe_jobs(busy)}.")
    if odd := [name for name in effects.enrol if not labels.is_dns_name(site.node_names.of(name))]:
        report.warn(f"{hosts(odd)} cannot be the name of a Kubernetes Node, so give its host name in node_names.")
    if len(claim.members) > 1 and claim.members[claim.control_plane[0]].role == "single":
        report.warn(f"runs as a cluster of one node. {STARTED_ALONE}")
    for holder in record.visitors(site.token, site.stack):
        if used := holder.labelled & claim.releasing.keys():
            report.error(f"cannot drop {hosts(used)}, which {holder} uses. Exclude it there first.")
    if not site.has_access and claim.spec.manage_kubernetes:
        report.warn(f"manages membership only, as it has no Kubernetes access. {HOW_TO_GET_ACCESS}")
    elif not site.has_access and effects.enrol:
        report.note("manages membership only. For pools and checked removals, leave out manage_kubernetes=False.")
    if site.trouble and not adopting:
        if (effects.enrol or effects.wipe) and site.fleet.cluster.phase == "ready":
            report.error(f"cannot change members without reading the owner record: {site.trouble}")
        else:
            report.warn(f"Node objects and the owner record were not checked: {site.trouble}")
