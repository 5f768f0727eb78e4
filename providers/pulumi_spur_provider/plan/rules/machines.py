"""The rules on the machine itself: Spur can reach it, we know its Node, it runs no job, and others are Ready."""

from ..nodes import naming, readiness, removal
from ..ownership.intent import or_allow_wipe
from ..syntax.diagnostics import hosts, hosts_are, is_or_are, some
from .case import Blocker, Case


def spur_reaches_it(case: Case) -> Blocker | None:
    """Defer the removal of a node that is down, as Spur cannot reset it."""
    if case.observed.fleet.down(case.name):
        fix = "Bring it back up for a later update to remove or, if it is dead for good, list it in write_off."
        return Blocker("node-down", "defer", "Spur cannot remove a node that is down", fix)
    return None


def cluster_works(case: Case) -> Blocker | None:
    """Refuse to remove a node from a cluster whose control planes never reached a quorum."""
    if case.observed.fleet.cluster.phase == "degraded":
        return Blocker("cluster-degraded", "refuse", "the cluster is degraded", "Its owner must rebuild it.")
    return None


def its_node_is_known(case: Case) -> Blocker | None:
    """Defer the removal of a node that seems never to have joined, while some Node is nobody's.

    That Node may be this machine under another host name, and its pods and volumes would go unchecked. So would those
    of a machine that was written off, and has come back with no Node.
    """
    was_written_off = case.name in case.observed.record.details.write_offs
    if was_written_off and not (case.observed.has_joined(case.name) or case.is_named_by_a_person):
        cause = "it was written off, and has no Node yet to show what still runs there"
        return Blocker("node-unidentified", "defer", cause, or_allow_wipe("Reboot it", [case.name]))
    if advice := naming.advise_if_unidentified(case.name, case.observed):
        cause = "it seems never to have joined, but may run pods under another name"
        return Blocker("node-unidentified", "defer", cause, advice)
    return None


def its_node_can_be_drained(case: Case) -> Blocker | None:
    """Block if the Node cannot be drained, or if Spur would drain another machine's Node.

    With Kubernetes access we drain, which takes a right. Without access Spur drains. Either way, Spur's reset drains
    and deletes the Node that has Spur's name for the machine, whoever that Node belongs to.
    """
    observed, name, node = case.observed, case.name, case.node
    if observed.seen is None:
        if node == name:
            return None
        cause = f"its Node is {node}, which Spur cannot drain"
        return Blocker(
            "cannot-drain", "refuse", cause, "Give the cluster Kubernetes access, so that pulumi-spur drains it."
        )
    namesake = observed.seen.nodes.get(name) if node != name else None
    if namesake and namesake.joined:
        cause = f"its Node is {node}, and Spur would drain and delete the Node {name} instead"
        fix = "Give that machine back first, or delete that Node if it is left over."
        return Blocker("namesake-node", "refuse", cause, fix)
    lacks_the_right = case.workloads.may_drain is False  # None is a snapshot, which does not know
    if lacks_the_right and (observed.has_joined(name) or case.pods_to_drain):
        cause = "the kubeconfig may not create pods/eviction, which a drain needs"
        if case.policy.ignore_disruption_budgets:
            cause = "the kubeconfig may not delete pods, which a drain with ignore_disruption_budgets needs"
        fix = "Grant it that right in all namespaces, as examples/platform/rbac.yaml does."
        return Blocker("cannot-drain", "refuse", cause, fix)
    return None


def its_node_can_be_deleted(case: Case) -> Blocker | None:
    """Block while the Node has been deleted and a finalizer keeps it.

    Spur lets a machine go only once its Node is gone. Until the Node is deleted, a finalizer may still do its work.
    """
    observed = case.observed
    node = observed.node(case.name)
    spur_waits_for_its_node = case.node == case.name
    if node is None or not node.terminating or not spur_waits_for_its_node:
        return None
    finalizers = some(node.finalizers, 3)
    cause = f"the finalizer {finalizers} keeps its Node from being deleted, which Spur waits for"
    fix = "Have that finalizer's controller finish, or take it off the Node."
    return Blocker("held-by-finalizer", "wait", cause, fix, waits_for=f"the finalizer {finalizers} on its Node")


def replacements_are_up(case: Case) -> Blocker | None:
    """Defer the removal of a node that may run pods, while a node that is to replace it is down."""
    down = [name for name in case.replacements if case.observed.fleet.down(name)]
    if down and removal.may_run_pods(case.name, case.observed):
        cause = f"{hosts_are(down)} down, and must first be Ready in its place"
        return Blocker("replacement-down", "defer", cause, f"Bring {hosts(down)} back up, or exclude it.")
    return None


def replacements_are_ready(case: Case) -> Blocker | None:
    """Hold back the removal of a node that may run pods, until the nodes that replace it are Ready."""
    observed = case.observed
    if not removal.may_run_pods(case.name, observed):
        return None
    unready = {name for name in case.replacements if not observed.fleet.cluster.active(name)}
    if observed.seen:
        unready.update(*readiness.not_ready(case.replacements, observed).values())
    if not unready:
        return None
    cause = f"{hosts_are(unready)} to take its place, and {is_or_are(len(unready))} not Ready"
    return Blocker("replacement-not-ready", "pause", cause, waits_for=f"{hosts(unready)} to be Ready")


def runs_no_job(case: Case) -> Blocker | None:
    """Refuse to remove a node that runs a batch job, and wait for a health check. `ignore_jobs` waives both."""
    fleet, name = case.observed.fleet, case.name
    if removal.may_go_under_jobs(name, case.policy, case.observed):
        return None
    if fleet.busy(name):
        fix = 'Let them finish, or set removal={"ignore_jobs": True}.'
        return Blocker("batch-jobs", "refuse", f"it is running {fleet.describe_jobs([name])}", fix)
    if name in fleet.in_health_check:
        cause = "a health check, or a job that is named as one, still runs there"
        return Blocker("health-check", "pause", cause, waits_for="its health check")
    return None
