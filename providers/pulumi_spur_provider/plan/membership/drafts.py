"""What clusters and pools plan alike, once their members are chosen: the steps, the checks and the revision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..choice.staying import Drop
from ..model import changes
from ..model.claims import Claim
from ..model.observation import Observation
from ..nodes import coredns, health, node_objects, readiness, versions
from ..rules import preview
from ..scheduling import evictions
from ..specs.specs import PoolSpec
from ..syntax.diagnostics import Report, hosts_are
from . import deletions, drift, fates, growth, reservations, revisions, steps, waiting_jobs, write_offs

C = TypeVar("C", bound=Claim)


@dataclass(frozen=True)
class Draft(Generic[C]):
    """A claim with its steps, and what blocks them. It is not reported yet, as its growth may still be held back."""

    claim: C
    of_removals: Report
    of_growth: Report


def draft(
    claim: C,
    dropped: Mapping[str, Drop],
    before: C | None,
    earlier: Sequence[Claim],
    observed: Observation,
    picked: Mapping[str, changes.Reason] | None = None,
) -> Draft[C]:
    """Give the claim its steps, and check them.

    `earlier` are the program's claims before it. `picked` are the new members that an automatic reason asked for.
    """
    of_removals, of_growth = Report(), Report()
    arrivals, unlabellings = (
        steps.arrivals(claim, before, observed, picked or {}),
        steps.unlabellings(claim, dropped, before),
    )
    written_off, others = write_offs.divide(claim, before, observed)
    known_steps = [*arrivals, *unlabellings, *write_offs.steps(claim, written_off, observed)]
    given = claim.effects.changes
    # What becomes of a dropped node depends on the nodes that are added, so those steps come first.
    claim = claim.with_effects(changes=given + changes.grouped(known_steps)).model_copy(update={"releasing": others})
    releasing, blockers = fates.decide(claim, before, earlier, observed, of_removals)
    claim = claim.model_copy(update={"releasing": releasing})
    departures = steps.departures(claim, before, blockers, observed)
    claim = claim.with_effects(changes=given + changes.grouped([*known_steps, *departures]))

    if before is not None:
        by_edit = [name for name, each in claim.releasing.items() if name in before.members and each.cause == "edit"]
        preview.check_limit(by_edit, len(before.members), claim.spec.removal, of_removals)
    claim = claim.model_copy(update={"releasing": releasing | written_off})
    write_offs.warn(claim, observed, of_removals)
    claim = growth.with_allowance(claim, earlier, observed)
    growth.check(claim, before, earlier, observed, of_growth)
    return Draft(claim, of_removals, of_growth)


def finish(accepted: Draft[C], before: C | None, earlier: Sequence[Claim], observed: Observation, report: Report) -> C:
    """Report what the draft found, and return its claim with its repairs and its revision."""
    claim = accepted.claim
    report.include(accepted.of_removals)
    report.include(accepted.of_growth)
    repairs = drift.repairs(claim, before, observed, is_unchanged=not revisions.differs(claim, before))
    deleted: tuple[changes.NodeChange, ...] = ()
    if observed.program.ends_with(claim.in_words):
        deleted = _check_whole_program([*earlier, claim], observed, report)
    jobs = observed.fleet.jobs_on(claim.effects.enrol | claim.effects.wipe | changes.nodes_of(deleted, "wipe"))
    claim = claim.with_effects(repairs=claim.effects.repairs + repairs, deletions=deleted, jobs=tuple(jobs))

    reservations.check(claim, observed, report)
    waiting_jobs.check([*earlier, claim], deleted, observed, report)
    _check_health(claim, observed, report)
    return revisions.with_revision(claim, before, also_if=drift.has_news_for_record(claim, before, observed))


def _check_whole_program(
    claims: Sequence[Claim], observed: Observation, report: Report
) -> tuple[changes.NodeChange, ...]:
    """Check deleted pools, and what concerns the whole cluster. Return the steps of the deleted pools."""
    deleted = deletions.check(claims, observed, report)
    of_deleted_pools = changes.nodes_of(deleted, "wipe", "defer")
    of_cluster = Report()
    node_objects.warn_of_held_nodes(observed, of_cluster)
    coredns.check_room(claims, of_deleted_pools, observed, of_cluster)
    report.include_about(claims[0].subject, of_cluster)
    evictions.check(claims, of_deleted_pools, observed, report)
    return deleted


def _check_health(claim: Claim, observed: Observation, report: Report) -> None:
    """Warn of members that are down, are not Ready, run another k0s, are partly wiped or lack GPUs."""
    fleet, repairs = observed.fleet, isinstance(claim.spec, PoolSpec) and claim.spec.repair is not None
    left_to_repair = health.unhealthy(claim.members, observed) if repairs else {}  # which has a line for each
    members = {name: member for name, member in claim.members.items() if name not in left_to_repair}
    workers = [name for name, member in members.items() if member.role != "controller"]
    readiness.check_workers(workers, observed, report)
    versions.check(workers, observed, report)
    readiness.check_resets([*claim.members, *claim.releasing], observed, report)
    readiness.check_gpus(claim.model_copy(update={"members": members}), observed, report)
    if down := [name for name in workers if fleet.down(name) and name not in fleet.cluster.control_plane]:
        fix = "To replace it, exclude it. If it is dead for good, list it in write_off instead."
        report.warn(f"{hosts_are(down)} down, and stays a member.", fix, code="node-down", nodes=down)
