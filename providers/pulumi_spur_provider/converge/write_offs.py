"""Writing dead machines off, and taking note of those that have come back.

Volumes go on record first, and Nodes are deleted afterwards. So a run that is killed in between loses nothing.
"""

from collections.abc import Collection

from ..errors import SpurError
from ..plan.model.claims import Claim
from ..plan.model.observation import Observation
from ..plan.model.owners import OwnerRecord
from ..plan.nodes import write_offs
from ..plan.nodes.node_objects import Edit
from ..plan.syntax.diagnostics import coded, hosts
from .task import Task, refuse_if_superseded


def apply(task: Task[Claim], observed: Observation) -> None:
    """Cordon the claim's nodes that have come back, and carry out its write-offs."""
    claim = task.claim
    if any(member.was_written_off and not member.is_written_off for member in claim.releasing.values()):
        task.edit_nodes(observed.fleet, lambda now: write_offs.cordons(claim, now))
    ours = observed.record.details.write_offs.keys() & {*claim.owned, *claim.releasing}
    if back := [name for name in ours if write_offs.has_come_back(name, observed)]:
        task.edit_record(lambda record: _with_volumes_in_view(back, task, observed.with_record(record)))
    if claim.effects.write_offs and not task.session.is_unattended:
        _write_off(task, claim.effects.write_offs)


def without_old_loans(record: OwnerRecord, observed: Observation) -> OwnerRecord:
    """Return the record without the write-offs of machines that have left the cluster, as by an admin's command."""
    kept = {name: each for name, each in record.details.write_offs.items() if name in observed.fleet.enrolled}
    return record.with_details(write_offs=kept)


def _write_off(task: Task[Claim], names: Collection[str]) -> None:
    """Put these machines' volumes on record, and delete their Nodes. Before each, see afresh that they are dead."""
    if task.claim_is_stale:
        raise SpurError(
            f"does not write off {hosts(names)}, as the program has changed since that was planned. "
            "Target the whole resource."
        )
    if task.api is None:
        raise SpurError(f"cannot write off {hosts(names)}, as Kubernetes cannot be reached. Run the update again.")
    task.progress(f"writing off {hosts(names)}")
    observed = task.observe(task.fleet())
    task.edit_record(lambda record: _with_write_offs(names, task, observed.with_record(record)))

    def deletions(now: Observation) -> list[Edit]:
        _require_dead_and_ours(names, task, now)
        return write_offs.deletions(names, now)

    task.edit_nodes(task.fleet(), deletions)


def _with_write_offs(names: Collection[str], task: Task[Claim], observed: Observation) -> OwnerRecord:
    """Return the owner record with what is known of these machines' disks."""
    _require_dead_and_ours(names, task, observed)
    workloads = observed.workloads(task.claim.spec.removal)
    found = {name: write_offs.to_record(name, names, observed, workloads) for name in names}
    return observed.record.with_details(write_offs=observed.record.details.write_offs | found)


def _with_volumes_in_view(names: Collection[str], task: Task[Claim], observed: Observation) -> OwnerRecord:
    """Return the owner record without those volumes of these machines that the ordinary rules guard again."""
    on_record = observed.record.details.write_offs
    workloads = observed.workloads(task.claim.spec.removal)
    left = {name: write_offs.left_on_record(name, observed, workloads) for name in names if name in on_record}
    return observed.record.with_details(write_offs=on_record | left)


def _require_dead_and_ours(names: Collection[str], task: Task[Claim], observed: Observation) -> None:
    """Raise unless this run may still act, and each of these machines is the claim's and is known to be dead."""
    task.stop_if_cancelled()
    refuse_if_superseded(observed)
    for name in sorted(names):
        if observed.record.owners.get(name) != task.token:
            raise SpurError(f"cannot write off {name}: it is no longer ours. Run the update again, for a new plan.")
        if doubt := write_offs.doubt_about(name, observed):
            text = f"cannot write off {name}: {doubt.cause}. Its Node is left as it is. {doubt.fix}"
            raise SpurError(coded(text.strip(), doubt.code))
