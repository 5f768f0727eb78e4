"""The one gate before every wipe. Spur is asked to reset a node, or the cluster, only with a permit from here.

A permit takes every piece of evidence, freshly seen. One that is missing denies it, and says what is missing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..model.objects import Workloads
from ..model.observation import Observation, Unmanaged
from ..model.owners import OwnerRecord
from ..specs.specs import Removal
from ..syntax.diagnostics import hosts, hosts_are, some
from ..syntax.hostlist import fold
from . import naming, readiness, removal


@dataclass(frozen=True)
class Denial:
    """What to do instead: leave the node to its owner, defer it, wait, refuse, or first announce the removal."""

    step: Literal["leave", "defer", "wait", "refuse", "announce"]
    text: str
    waits_for: str = ""


@dataclass(frozen=True)
class RemovalPermit:
    name: str
    force: bool


@dataclass(frozen=True)
class TeardownPermit:
    reset: bool


@dataclass(frozen=True)
class Evidence:
    name: str
    site: Observation
    policy: Removal  # that of the pool that lent it
    workloads: Workloads
    wanted: Mapping[str, str]  # the nodes that the program of this run may still want, and why
    replacements: frozenset[str]  # the nodes that must be Ready first
    run_is_over: str | None
    going: frozenset[str] = frozenset()
    drained: bool = False  # by us, so that whatever is there now would be deleted with no eviction
    spur_cannot_drain: bool = False  # it has tried, and the kubelet is gone

    @property
    def force(self) -> bool:
        return self.spur_cannot_drain or removal.needs_force(self.name, self.policy, self.site, self.workloads)


def live_run(evidence: Evidence) -> Denial | None:
    return Denial("refuse", evidence.run_is_over) if evidence.run_is_over else None


def ownership(evidence: Evidence) -> Denial | None:
    site, name = evidence.site, evidence.name
    if isinstance(site.kubernetes, Unmanaged):  # the weaker way: the stack's state is all there is
        return None
    if site.seen is None:
        return Denial("refuse", f"cannot tell whether {name} is ours to wipe: {site.unreachable or 'no owner record'}")
    if site.seen.record.owners.get(name) != site.token:
        return Denial("leave", f"{name} has another owner by now, and is left to that.")
    return None


def intent(evidence: Evidence) -> Denial | None:
    return Denial("defer", why) if (why := evidence.wanted.get(evidence.name)) else None


def reachability(evidence: Evidence) -> Denial | None:
    down = evidence.site.fleet.down(evidence.name)
    return Denial("defer", "Spur cannot remove a node that is down. A later update will.") if down else None


def identity(evidence: Evidence) -> Denial | None:
    return Denial("defer", doubt) if (doubt := naming.doubt(evidence.name, evidence.site)) else None


def replacement(evidence: Evidence) -> Denial | None:
    site, name = evidence.site, evidence.name
    if not removal.may_run_pods(name, site):
        return None
    if down := [each for each in evidence.replacements if site.fleet.down(each)]:
        return Denial("defer", removal.awaits_replacement(down))
    unready = {each for each in evidence.replacements if not site.fleet.cluster.active(each)}
    if site.seen:
        unready.update(*readiness.not_ready(evidence.replacements, site).values())
    if unready:
        text = f"cannot remove {name}: {hosts_are(unready)} to take its place, and no longer Ready."
        return Denial("wait", text, f"{hosts(unready)} to be Ready")
    return None


def safety(evidence: Evidence) -> Denial | None:
    name, policy, site, workloads = evidence.name, evidence.policy, evidence.site, evidence.workloads
    if not policy.ignore_disruption_budgets and (bare := removal.bare_pods(name, site, workloads)):
        return Denial("refuse", f"cannot drain {name}: no controller would make {bare} again. Delete that pod.")
    at_once = evidence.force and (evidence.drained or not workloads.may_drain)
    if not (obstacles := removal.obstacles(name, evidence.going, policy, site, workloads, at_once=at_once)):
        if name in site.fleet.in_health_check and not removal.may_go_under_jobs(name, policy, site):
            text = f"cannot remove {name}: a health check, or a job that is named as one, still runs there."
            return Denial("wait", text, "its health check")
        return None
    text = "\n".join(f"cannot remove {name}: {obstacle}" for obstacle in obstacles)
    if all(obstacle.budget for obstacle in obstacles):
        return Denial("wait", text, f"disruption budget {obstacles[0].budget}")
    return Denial("refuse", text)


def announcement(evidence: Evidence) -> Denial | None:
    """Until the record says so, another stack could adopt the node between our last look and the reset."""
    site = evidence.site
    if site.seen and site.seen.record.details.removing.get(evidence.name) != site.token:
        return Denial("announce", f"the removal of {evidence.name} is not on record")
    return None


REQUIRED: tuple[Callable[[Evidence], Denial | None], ...] = (
    live_run,
    ownership,
    intent,
    reachability,
    identity,
    replacement,
    safety,
    announcement,
)


def permit_removal(evidence: Evidence) -> RemovalPermit | Denial:
    denials = filter(None, (piece(evidence) for piece in REQUIRED))
    return next(denials, None) or RemovalPermit(evidence.name, evidence.force)


@dataclass(frozen=True)
class TeardownEvidence:
    """A cluster is not checked node by node."""

    site: Observation
    reset: bool
    wanted: str | None  # why the program of this run may still want the cluster
    mismatch: str | None  # why the running cluster is not ours
    run_is_over: str | None
    record: OwnerRecord | None  # as the cluster saw it, or else an earlier look of this run
    accounted_for: frozenset[str] = field(default_factory=frozenset)  # by this stack's state, or by SPUR_ALLOW_WIPE
    needs_account: str | None = None  # why there is no fresh record, if there should be one


def permit_teardown(evidence: TeardownEvidence) -> TeardownPermit | Denial:
    site = evidence.site
    if problem := evidence.run_is_over or evidence.wanted or evidence.mismatch:
        return Denial("refuse", problem)
    if evidence.record is not None and (problem := holds_foreign_pools(evidence.record, site.token, site.stack)):
        return Denial("refuse", problem)
    if evidence.needs_account and (others := site.fleet.enrolled - evidence.accounted_for):
        return Denial(
            "refuse", without_account(f"cannot tell whose {hosts_are(others)}: {evidence.needs_account}", site)
        )
    return TeardownPermit(evidence.reset)


def holds_foreign_pools(record: OwnerRecord, token: str, stack: str) -> str | None:
    pools = some(f"{pool} ({hosts(pool.nodes | pool.labelled)})" for pool in record.foreign_pools(token, stack))
    return f"cannot be taken down while it holds {pools}. Remove those first." if pools else None


def without_account(cause: str, site: Observation) -> str:
    # It names all members, as the next attempt may no longer have this stack's pools in its state.
    return (
        f"{cause.rstrip('.')}.\nNothing was wiped. After an outage, run this again. If the kubeconfig is at fault, put "
        "one that works in its place, which a destroy sees only with `--run-program`. Or, to wipe the members whoever "
        f"has them, set SPUR_ALLOW_WIPE='{fold(site.fleet.enrolled)}'."
    )
