"""Planning a new incarnation of a cluster: its adoption, its start, or its rebuild."""

from ..choice.allocation import Allocation
from ..choice.scope import owned_by_pools
from ..model import changes
from ..model.changes import BATCH, UNKNOWN, Step
from ..model.claims import ClusterClaim, Rebuild
from ..model.fleet_summary import holders
from ..model.observation import Observation
from ..ownership import intent
from ..rules import consequences, teardown
from ..rules.case import Blocker
from ..syntax.diagnostics import Report, hosts, hosts_are
from .kubeconfig_advice import warn_of_new_ca


def adopt(claim: ClusterClaim, why_rebuild: str | None, observed: Observation, report: Report) -> ClusterClaim:
    """Return the claim as one that takes the running cluster over, and report what that involves."""
    record = observed.record
    _check_describes_running_cluster(claim, why_rebuild, observed, report)
    if observed.unreachable and observed.fleet.cluster.phase == "ready":
        summary = f"cannot adopt the cluster without reading its owner record: {observed.unreachable}"
        report.error(summary, code="kubernetes-unreachable")
    if record.cluster and record.cluster in record.holders and not observed.is_of_this_stack(record.cluster):
        summary = f"takes over {record.holders[record.cluster]}."
        report.warn(summary, "Check with its owners first.", code="takeover", nodes=claim.members, input="adopt")
    adopted = claim.model_copy(update={"origin": "adopted", "takes_from": record.cluster, "releasing": {}})
    _note_members_left_alone(adopted, observed, report)
    return adopted


def start(
    claim: ClusterClaim, last: ClusterClaim | None, why_rebuild: str | None, observed: Observation, report: Report
) -> ClusterClaim:
    """Return the claim as one that starts a cluster: the first, one after the `last` was taken down, or a rebuild."""
    founders = frozenset(claim.members.keys() & observed.fleet.nodes.keys())
    _check_founders(claim, founders, observed, report)
    claim = claim.with_effects(start=True, outdates_kubeconfig=observed.kubeconfig_is_given)
    if last and why_rebuild:
        claim = _as_rebuild(claim, last, why_rebuild, observed, report)
    elif last:
        claim = claim.with_effects(repairs=("start the cluster, which is down",))
    if observed.kubeconfig_is_given:
        warn_of_new_ca(claim, report)
    if last and observed.has_access:
        summary = "the new cluster will have none of the old workloads, but Pulumi's state still lists them."
        report.note(summary, "Run `pulumi up --refresh` next.", code="workloads-gone")
    return claim.model_copy(
        update={"origin": "started", "founders": founders, "releasing": {}, "takes": {}, "takes_from": None}
    )


def _note_members_left_alone(claim: ClusterClaim, observed: Observation, report: Report) -> None:
    """Name the members of an adopted cluster that neither its selection nor one of the program's pools takes."""
    others = observed.fleet.enrolled.difference(claim.members, owned_by_pools(observed))
    if not others:
        return
    foreseen = Allocation(observed, [claim]).members
    if others := others.difference(*foreseen.values()):
        knows_all_pools = all(pool.holder in foreseen for pool in observed.program.of_kind("pool"))
        unless = "" if knows_all_pools else ", unless a pool whose inputs are not known yet adopts that"
        summary = f"{hosts_are(others)} in the cluster, but in neither the selection nor a pool, and will be left alone"
        report.note(f"{summary}{unless}.", code="members-left-alone", nodes=others)


def _check_describes_running_cluster(
    claim: ClusterClaim, why_rebuild: str | None, observed: Observation, report: Report
) -> None:
    """Refuse to adopt a cluster that would have to be rebuilt to match the claim."""
    status = observed.fleet.cluster
    has_all_members = claim.spec.all_nodes and observed.fleet.enrolled <= claim.members.keys()
    is_only_degraded = status.phase == "degraded" and claim.control_plane == status.control_plane
    if status.whole_fleet and not has_all_members:
        summary = "the running cluster has the whole fleet, and Spur cannot change that."
        report.error(summary, "Adopt it with all_nodes=True.", code="cannot-adopt", input="all_nodes")
    elif outside := set(status.control_plane) - claim.members.keys():
        summary = f"the running control plane {hosts_are(outside)} not in the selection."
        report.error(summary, "Add it, to adopt the cluster.", code="cannot-adopt", nodes=outside)
    elif why_rebuild and not is_only_degraded:
        summary = f"adopt takes the cluster as it is, and {why_rebuild}."
        report.error(summary, "First adopt it with inputs that match the running cluster.", code="cannot-adopt")


def _check_founders(claim: ClusterClaim, founders: frozenset[str], observed: Observation, report: Report) -> None:
    """Refuse to start while a member is missing from the fleet, if it is a control plane or could not join later."""
    missing = claim.members.keys() - founders
    if not missing:
        return
    lacks_a_control_plane = not missing.isdisjoint(claim.control_plane)
    if lacks_a_control_plane or len(founders) == 1 or not observed.fleet.abilities.changes_members:
        summary = f"cannot start while {hosts_are(missing)} missing from the fleet."
        report.error(summary, "Wait for them, or exclude them.", code="node-down", nodes=missing)


def _as_rebuild(
    claim: ClusterClaim, running: ClusterClaim, why: str, observed: Observation, report: Report
) -> ClusterClaim:
    """Return the claim with a step that wipes every member of the running cluster, and with that cluster's claim."""
    fleet = observed.fleet
    _check_rebuild(claim, running, why, observed, report)
    consequences.warn_of_data_left(fleet.enrolled, observed, observed.workloads(claim.spec.removal), report)
    held = holders(fleet, observed.record if observed.seen else None)
    wipes = changes.grouped(Step(name, "wipe", "rebuilt", held.get(name, UNKNOWN), BATCH) for name in fleet.enrolled)
    # With no founders it needs no proof of being ours. Its membership had that, and is replaced first.
    previous = running.model_copy(update={"rebuild": None, "founders": frozenset()})
    rebuild = Rebuild(previous=previous, drops=frozenset(claim.releasing))
    return claim.with_effects(changes=wipes).model_copy(update={"rebuild": rebuild, "rebuild_spent": True})


def _check_rebuild(claim: ClusterClaim, running: ClusterClaim, why: str, observed: Observation, report: Report) -> None:
    """Refuse a rebuild that `allow_rebuild` or the rules of a teardown do not allow. Warn of one that they do."""
    status, everything = observed.fleet.cluster, hosts(observed.fleet.enrolled)
    cost = f"{why}. A rebuild wipes {everything} and everything that runs there."
    if claim.spec.allow_rebuild != frozenset(status.control_plane):
        allow = "Allow" if status.phase == "degraded" else "Undo the edit, or allow"
        fix = f'{allow} it with allow_rebuild="{hosts(status.control_plane)}".'
        report.error(cost, fix, code="needs-rebuild", input="allow_rebuild")
    elif claim.rebuild_spent:
        fix = "allow_rebuild was spent on the last one. Take it out for one update, then set it again."
        report.error(cost, fix, code="needs-rebuild", input="allow_rebuild")
    elif blocker := _blocker_of_rebuild(running, observed):
        report.error(f"{why}, which takes a rebuild. But it {blocker.cause}.", blocker.fix, code=blocker.code)
    else:
        unchecked = "" if observed.seen else " Whether other stacks have pools there could not be checked."
        history = ", and so is the history of loans" if running.has_had_a_record else ""
        summary = f"{why}, so it is rebuilt. All that runs on {everything} is lost{history}.{unchecked}"
        report.warn(summary, code="rebuild", nodes=observed.fleet.enrolled)


def _blocker_of_rebuild(running: ClusterClaim, observed: Observation) -> Blocker | None:
    """Return what will keep the update from taking the running cluster down, as far as a preview can tell."""
    asked = intent.of_a_drop(observed.fleet.enrolled, observed.command())
    rules = [rule for rule in teardown.RULES if rule is not teardown.run_is_latest]  # only an update can be overtaken
    found = teardown.blocker(teardown.Teardown(running, observed, asked, is_rebuild=True), rules)
    if found is None or found.response == "pause":
        return None
    # Its pools' kubeconfig, or one that is not known yet, may read the record once the update runs.
    will_have_access = observed.has_access or bool(observed.program.of_kind("pool"))
    if found.code == "kubernetes-unreachable" and will_have_access and not observed.unreachable:
        return None
    return found
