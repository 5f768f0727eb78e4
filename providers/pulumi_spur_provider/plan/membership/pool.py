"""The plan of a NodePool."""

from collections.abc import Mapping
from dataclasses import replace

from ..model.claims import ClusterClaim, Member, PoolClaim
from ..model.fleet import ClusterStatus, Machine
from ..model.observation import Observation
from ..nodes import coredns, naming, node_objects
from ..ownership import succession
from ..ownership.availability import Availability, Neighbours, explain
from ..selection import selection, spread
from ..specs.specs import PoolSpec
from ..syntax.diagnostics import Report, count, hosts, hosts_are, some
from . import control_plane, revisions
from .cluster import HOW_TO_GET_ACCESS, STARTED_ALONE, warn_of_new_ca


def as_planned(cluster: ClusterClaim, site: Observation) -> Observation:
    """The site once the cluster's claim is applied, if that starts a new one: nothing of the old one counts."""
    if site.fleet.cluster.running and not control_plane.awaits_rebuild(cluster, site.fleet):
        return site
    status = ClusterStatus("provisioning", cluster.control_plane, frozenset(cluster.members))
    return replace(site, fleet=site.fleet.with_cluster(status), objects=None, trouble=None)


def plan_pool(
    spec: PoolSpec, before: PoolClaim | None, neighbours: Neighbours, site: Observation, report: Report
) -> PoolClaim | None:
    """The next claim. Whatever it is, it must not be applied if the report has errors."""
    cluster = neighbours.cluster
    _check_record(neighbours, site, report)
    planned = as_planned(cluster, site)
    if planned is not site and site.kubeconfig_is_given and not cluster.effects.outdates_kubeconfig:
        warn_of_new_ca(cluster, report)
    site = replace(planned, node_names=cluster.node_names)
    machines = selection.inventory(site.fleet, cluster.members, *((before.releasing, before.members) if before else ()))
    if not site.has_access:
        report.error(
            f"needs Kubernetes access, to label its Nodes and to record that it owns them. {HOW_TO_GET_ACCESS}"
        )
    if any(earlier.spec.name == spec.name for earlier in neighbours.earlier):
        report.error("another pool in this program has the same name. Give one of them name=.")
    problems = len(report.errors)
    selection.check(spec, before.spec if before else None, machines, report)
    if len(report.errors) > problems:
        return None

    adopting = spec.adopt and not (before and before.spec.adopt)
    inherited = {} if before else succession.inheritance(spec, machines, neighbours, site, report)
    if inherited is None:
        return None
    offers = Availability(spec, before, neighbours, site, adopting=adopting, inherited=inherited)
    members = _staying(spec, before, offers, machines, site, report)
    matching = selection.matches_among(spec, machines, inherited)
    members |= {name: offers.member(name, machines.get(name, Machine()), name in matching) for name in inherited}
    if spec.size is not None and len(members) > spec.size:
        members = _shrunk(members, spec.size, site)
    if dropped := inherited.keys() - members.keys() | inherited.keys() & spec.exclude:
        report.error(
            f"would drop {hosts(dropped)} while taking the pool over. Keep all {len(inherited)} in this update."
        )
    for name in _growth(spec, before, members, machines, offers, report):
        members[name] = offers.member(name, machines[name], True)
    members = {name: _with_state(name, member, spec, site) for name, member in members.items()}
    selection.check_members(members, report, in_pool=True)

    releasing = revisions.releasing(members, before, site, as_cluster=False)
    if site.objects is None:  # nothing shows that these are still ours
        releasing = {name: member for name, member in releasing.items() if name not in cluster.members}

    claim = PoolClaim(
        spec=spec,
        resource=site.resource,
        stack=site.stack,
        incarnation=cluster.incarnation if neighbours.home is not None else 1,
        home=neighbours.home or "",
        home_is_recorded=neighbours.home is not None and cluster.kubernetes,
        adoptions=(before.adoptions if before else 0) + adopting,
        sweeps=not neighbours.earlier and (neighbours.home is None or not cluster.kubernetes),
        members=members,
        releasing=releasing,
        takes=offers.takes(members),
        node_names=cluster.node_names,
    )
    claim = revisions.finish(claim, before, site, report, sweeps=claim.sweeps)
    succession.check_sole_heir(claim, inherited.keys(), neighbours, report)
    planned_earlier = [name for earlier in (cluster, *neighbours.earlier) for name in earlier.members]
    naming.check_distinct(claim, planned_earlier, site, report)
    if claim.records_node_names:
        naming.check_change(claim, before, site, report)
    if site.declared_pools[-1:] == (spec.name,):
        coredns.check_room([cluster, *neighbours.earlier, claim], site, report)
    _check_consequences(claim, before, cluster, site, report)
    return claim


def _check_record(neighbours: Neighbours, site: Observation, report: Report) -> None:
    """What the cluster's own plan cannot see, if only its pools have Kubernetes access."""
    record, cluster = site.record, neighbours.cluster
    if not neighbours.home:
        return
    if record.cluster not in (None, neighbours.home, cluster.takes_from) and cluster.origin == "started":
        owner = record.holders.get(record.cluster or "", "another stack")
        report.error(f"its kubeconfig leads to {owner}, and not to this stack's cluster. Check where it points.")
    visitors = record.visitors(neighbours.home, site.stack)
    if visitors and control_plane.awaits_rebuild(cluster, site.fleet):
        report.error(f"its cluster cannot be rebuilt while that holds {some(map(str, visitors))}. Remove those first.")


def _staying(
    spec: PoolSpec,
    before: PoolClaim | None,
    offers: Availability,
    machines: Mapping[str, Machine],
    site: Observation,
    report: Report,
) -> dict[str, Member]:
    members = {}
    for name, member in revisions.kept(spec, before, machines, offers.zone_label, site.fleet.enrolled).items():
        if rival := offers.lost_to(name):
            report.warn(f"{name} is {rival}, and no longer in this pool.")
        else:
            members[name] = offers.member(name, member.machine, member.matches).but(state=member.state)
    return members


def _shrunk(members: dict[str, Member], size: int, site: Observation) -> dict[str, Member]:
    """Those that never joined go first, as they run no pods. Beyond that, only zone and name count."""
    zones = {name: member.zone for name, member in members.items()}
    excess = len(members) - size
    outside = members.keys() - site.fleet.enrolled
    unjoined = {name for name in members.keys() - outside if site.objects and not site.has_joined(name)}
    going: list[str] = []
    for names in (outside, unjoined, members.keys() - outside - unjoined):
        going += spread.shrink({name: zones[name] for name in names}, excess - len(going))
    return {name: members[name] for name in members.keys() - set(going)}


def _growth(
    spec: PoolSpec,
    before: PoolClaim | None,
    members: Mapping[str, Member],
    machines: Mapping[str, Machine],
    offers: Availability,
    report: Report,
) -> list[str]:
    if spec.size is not None and len(members) >= spec.size:
        return []
    rest = [name for name in selection.matches(spec, machines) if name not in members]
    refusals = offers.refusals(rest)
    free = [name for name in rest if name not in refusals]
    advice = 'set busy_nodes="wait"' if any(refusal.busy for refusal in refusals.values()) else "widen the selection"

    if spec.size is not None:
        if (qualifying := len(members) + len(free)) < spec.size:
            total = len(members) + len(rest)
            why = f"Of {total} matching {spec.in_words}: {explain(refusals)}. " if refusals else ""
            report.error(f"wants {count(spec.size, 'node')}, {qualifying} qualify. {why}Lower size, or {advice}.")
        return _chosen(members, free, machines, spec.size - len(members), offers)

    edited = before is None or spec.terms != before.spec.terms or before.spec.size is not None or offers.adopting
    if not edited:
        if free and not spec.follow_fleet:
            report.note(f"{hosts(free)} also match now. Edit the selection, or set follow_fleet=True, to take them.")
        elif spec.follow_fleet and (busy := [name for name, refusal in refusals.items() if refusal.busy]):
            report.note(f"{hosts(busy)} also match now, and will be taken by an update that finds them idle.")
        return [name for name in free if spec.follow_fleet and (offers.can_enrol or offers.borrows(name))]
    named = selection.newly_named(spec, before.spec if before else None)
    fatal = {name: refusal for name, refusal in refusals.items() if name in named or refusal.busy}
    if fatal or not (members or free):
        why = explain(fatal or refusals) or "all of them are excluded"
        report.error(f"cannot take what matches {spec.in_words}: {why}. Exclude those, or {advice}.")
    elif refusals:
        report.warn(f"leaves out some of what matches {spec.in_words}: {explain(refusals)}.")
    return free


def _chosen(
    members: Mapping[str, Member], free: list[str], machines: Mapping[str, Machine], number: int, offers: Availability
) -> list[str]:
    """Before balance come the nodes that passing over would wipe, and those of a cluster that can take no others."""
    enrolled = offers.enrolled.intersection(free)
    first = {name for name in enrolled if offers.is_ours_or_adopted(name) or not offers.can_enrol}
    zones = [member.zone for member in members.values()]
    chosen: list[str] = []
    for names in (first, [name for name in free if name not in first]):
        present = zones + [machines[name].zone(offers.zone_label) for name in chosen]
        candidates = ((name, machines[name].zone(offers.zone_label)) for name in names)
        chosen += spread.grow(present, candidates, number - len(chosen), offers.cost)
    return chosen


def _with_state(name: str, member: Member, spec: PoolSpec, site: Observation) -> Member:
    fleet = site.fleet
    entering = name not in fleet.enrolled or member.state == "joining" or node_objects.is_waiting(site.node(name))
    # While it is down nothing is known of its jobs, so it goes on waiting.
    busy = fleet.busy(name) or (member.state == "joining" and fleet.down(name))
    waits = spec.busy_nodes != "share" and not member.borrowed and entering and busy
    return member.but(state="joining" if waits else "member")


def _check_consequences(
    claim: PoolClaim, before: PoolClaim | None, cluster: ClusterClaim, site: Observation, report: Report
) -> None:
    fleet, effects, spec = site.fleet, claim.effects, claim.spec
    if effects.enrol:
        if any(member.role == "single" for member in cluster.members.values()):
            advice = "Give the cluster two or more." if len(cluster.members) == 1 else STARTED_ALONE
            report.error(f"cannot add {hosts(effects.enrol)} to a cluster of one node. {advice}")
        elif not fleet.abilities.changes_members:
            report.error(
                f"cannot add {hosts(effects.enrol)}: this controller (Spur v0.8.0) cannot add nodes to a cluster. "
                "Put them in the cluster's own scope, where a pool only labels them, or upgrade Spur."
            )
    if fleet.cluster.whole_fleet and (outside := claim.owned):
        report.error(f"cannot own {hosts(outside)}: Spur allows no change to a cluster that has the whole fleet.")
    if fleet.cluster.phase == "degraded" and (effects.enrol or effects.wipe):
        report.error("cannot change members while the cluster is degraded. Its owner must rebuild it.")
    if busy := [name for name in effects.enrol if fleet.busy(name)]:
        jobs = fleet.describe_jobs(busy)
        if spec.busy_nodes == "refuse":
            report.error(f'{hosts_are(busy)} running {jobs}. Wait, exclude them, or set busy_nodes="wait".')
        elif spec.busy_nodes == "share":
            report.warn(f"pods will share {hosts(busy)} with {jobs}.")
    if waiting := [name for name, member in claim.members.items() if member.state == "joining"]:
        jobs = fleet.describe_jobs(waiting)
        report.warn(f"{hosts_are(waiting)} joining, and tainted until an update finds no job there. Now: {jobs}.")
    evicting = [
        str(taint)
        for taint in spec.taints
        if taint.effect == "NoExecute" and before and taint not in before.spec.taints
    ]
    if evicting and before and (tainted := claim.members.keys() & before.members.keys()):
        report.warn(f"the new taint {some(evicting)} evicts every pod on {hosts(tainted)} that does not tolerate it.")
    if taken := claim.members.keys() & cluster.releasing.keys() & fleet.enrolled - claim.owned:
        report.error(
            f"uses {hosts(taken)}, which the cluster drops from its scope. Exclude it here too, or keep it there."
        )
    if both := claim.owned & cluster.members.keys() if cluster.origin != "referenced" else None:
        report.error(f"owns {hosts(both)}, which the cluster's scope takes too. Exclude it from one of them.")
    for token, holder in site.record.holders.items():
        if (holder.kind, holder.name) == ("pool", spec.name) and token != site.token and holder.stack != site.stack:
            report.warn(f"{holder} has the same name, so pods that ask for one may land in the other.")
    if site.trouble:
        if (before is None or claim.revision != before.revision) and fleet.cluster.phase == "ready":
            report.error(f"cannot be changed without Kubernetes: {site.trouble}")
        else:
            report.warn(f"Node objects and the owner record were not checked: {site.trouble}")
