"""What clusters and pools plan alike: who stays, who is released, what has drifted, and whether anything changes."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

from ..model.claims import Claim, ClusterClaim, Member
from ..model.fleet import Machine
from ..model.observation import Observation
from ..nodes import node_objects, readiness, removal
from ..selection import selection
from ..specs.specs import MembershipSpec
from ..syntax.diagnostics import Report, hosts, hosts_are, quote
from ..syntax.node_names import SAME_NAMES
from . import control_plane

POD_NETWORK_MEMBERS = 256
WIDER_POD_NETWORK = (
    'It takes a pod_cidr wider than /16 and cni = "calico" in spur.conf, from the cluster\'s start: '
    "with the default CNI, k0s keeps a /16 of its own."
)

C = TypeVar("C", bound=Claim)


def kept(
    spec: MembershipSpec,
    before: Claim | None,
    machines: Mapping[str, Machine],
    zone_label: str | None,
    enrolled: frozenset[str],
) -> dict[str, Member]:
    """The members that this edit of the program does not drop, as they are today."""
    if before is None:
        return {}
    had = dict(before.members)
    if getattr(spec, "size", None) is None:  # an exclusion is undone also for a node that no longer matches
        spared = before.releasing.keys() & enrolled & before.spec.exclude
        had |= {
            n: m.but(state="member", dropped_in=None)
            for n, m in before.releasing.items()
            if n in spared and not m.matches
        }
    today = {name: machines[name] for name in had}
    matching = selection.matches_among(spec, machines, had)
    return {
        name: had[name].but(machine=machine, zone=machine.zone(zone_label), matches=name in matching)
        for name, machine in today.items()
        if not selection.drops(spec, before.spec, name, machine)
    }


def releasing(
    members: Mapping[str, Member], before: Claim | None, site: Observation, *, as_cluster: bool
) -> dict[str, Member]:
    """The nodes that we have dropped, still own, and must therefore wipe."""
    if before is None:
        return {}
    dropped = {name: before.members[name].but(dropped_in=before.revision + 1) for name in before.owned}
    ours = {
        name: member
        for name, member in (before.releasing | dropped).items()
        if name not in members and name in site.fleet.enrolled and site.holds(name, as_cluster=as_cluster)
    }
    return with_leaving_state(ours, members, site)


def with_leaving_state(
    dropped: Mapping[str, Member], members: Mapping[str, Member], site: Observation
) -> dict[str, Member]:
    waiting = removal.deferred(dropped, members, site)
    return {name: member.but(state="leaving" if name in waiting else "member") for name, member in dropped.items()}


def finish(claim: C, before: C | None, site: Observation, report: Report, *, sweeps: bool) -> C:
    """The claim with its effects and its revision."""
    fleet = site.fleet
    enrol = frozenset(name for name in claim.owned if name in fleet.nodes and not fleet.cluster.lists(name))
    if before is not None:
        dropped = claim.releasing.keys() & before.members.keys()
        removal.check_limit(dropped, len(before.members), claim.spec.removal, report)
    wipe = claim.effects.wipe | _due(claim, before, site, report)
    repairs = claim.effects.repairs + _drift(claim, before, site, enrol)
    repairs += _grouped(node_objects.orphans(site)) if sweeps else ()
    jobs = tuple(fleet.jobs_on(enrol | wipe))
    effects = claim.effects.model_copy(update={"enrol": enrol, "wipe": wipe, "jobs": jobs, "repairs": repairs})
    claim = claim.model_copy(update={"effects": effects})

    removal.warn_of_deferred(removal.deferred(claim.releasing, claim.members, site), report)
    readiness.check_workers([name for name, m in claim.members.items() if m.role != "controller"], site, report)
    readiness.check_resets([*claim.members, *claim.releasing], site, report)
    readiness.check_gpus(claim, site, report)
    control_plane.check_can_enrol(enrol, fleet.cluster, report)
    if down := [name for name in claim.members if fleet.down(name) and name not in fleet.cluster.control_plane]:
        report.warn(f"{hosts_are(down)} down, and stays a member. To replace it, exclude it.")
    if enrol and (total := len(fleet.enrolled | claim.owned)) > POD_NETWORK_MEMBERS:
        report.warn(
            f"the cluster would have {total} members, and Spur's default pod_cidr has room for {POD_NETWORK_MEMBERS}. "
            f"Past that it starts nothing and gives no reason. {WIDER_POD_NETWORK}"
        )
    if (enrol or wipe) and fleet.abilities.refused_caller is not None:
        report.error(
            f"Spur refuses {quote(fleet.abilities.refused_caller)}, who is no cluster admin. "
            "Use a token of root or an accounting admin, or set spur:caller."
        )

    return numbered(claim, before)


def numbered(claim: C, before: C | None) -> C:
    """The claim with its revision, which rises if there is anything to apply."""
    effects = claim.effects
    changed = (
        before is None or bool(effects.enrol or effects.wipe or effects.repairs) or _essence(claim) != _essence(before)
    )
    return claim.model_copy(update={"revision": (before.revision if before else 0) + changed})


def summary(claim: Claim, before: Claim | None) -> str:
    """One line for a preview without --diff: `+ gpu07, - gpu02 (to be wiped)`."""
    had = before.members.keys() if before else set()
    gone = had - claim.members.keys()
    stuck = {name for name in gone if name in claim.releasing and claim.releasing[name].state == "leaving"}
    parts = (
        ("+ {}", claim.members.keys() - had),
        ("- {} (to be wiped)", claim.effects.wipe),
        ("- {} (leaving)", stuck),
        ("- {} (not wiped)", gone - claim.effects.wipe - stuck),
    )
    return ", ".join(form.format(hosts(names)) for form, names in parts if names)


def _essence(claim: Claim) -> tuple[object, ...]:
    """What, if it differs, is a change. The rest is bookkeeping, which may move on silently."""
    bookkeeping = {
        "revision",
        "members",
        "releasing",
        "takes",
        "takes_from",
        "effects",
        "rebuild",
        "founders",
        "sweeps",
    }
    return claim.lines, claim.model_dump(mode="json", exclude=bookkeeping)


def _due(claim: Claim, before: Claim | None, site: Observation, report: Report) -> frozenset[str]:
    """The nodes to be wiped by this revision."""
    removable = {name for name, member in claim.releasing.items() if member.state != "leaving"}
    if site.objects is not None or before is None:
        return frozenset(removable)
    # With no record, a removal that failed looks like a node that an admin added again. The membership knows which.
    doubtful = {name for name in removable if name in before.releasing and before.releasing[name].state != "leaving"}
    if doubtful:
        report.warn(
            f"{hosts_are(doubtful)} dropped and still enrolled. If a removal did not finish, this update finishes it. "
            "If an admin has enrolled the node again, it is left alone."
        )
    return frozenset(removable - doubtful)


def _drift(claim: Claim, before: Claim | None, site: Observation, enrol: frozenset[str]) -> tuple[str, ...]:
    if before is None or not site.fleet.cluster.running or before.incarnation != claim.incarnation:
        return ()
    found = []
    if absent := enrol & before.members.keys():
        found.append(f"{hosts(absent)}: not in the cluster, to be enrolled")
    if site.objects is None:
        return tuple(found)
    if unfinished := {name for name, member in claim.releasing.items() if member.state != "leaving"} - {
        *before.members
    }:
        found.append(f"{hosts(unfinished)}: dropped and still in the cluster, to be removed")
    # Drift is measured against the last plan, so that an edit of the program is not called drift.
    last = before.model_copy(update={"releasing": claim.releasing})
    ours = set(map(site.node_names.of, before.members.keys() - claim.members.keys()))
    found += _grouped([change for change in node_objects.changes(last, site) if change.name not in ours])
    holder = site.record.holders.get(site.token)
    expected = claim.holder()
    recorded = holder and (holder.nodes, holder.labelled) == (expected.nodes, expected.labelled)
    if isinstance(claim, ClusterClaim):
        recorded = recorded and site.record.cluster == site.token and not site.record.leaving
    if claim.records_node_names:
        recorded = recorded and (site.objects.node_names or SAME_NAMES) == claim.node_names
    if not recorded and _essence(claim) == _essence(before):
        found.append("the owner record, to be set right")
    return tuple(found)


def _grouped(changes: list[node_objects.Change]) -> tuple[str, ...]:
    by_reason = defaultdict(list)
    for change in changes:
        by_reason[change.why].append(change.name)
    return tuple(f"{hosts(names)}: {why}" for why, names in by_reason.items())
