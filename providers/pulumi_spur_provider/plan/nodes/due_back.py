"""When a term takes each of a pool's nodes: the instant that its Node shows, and from which its grace counts."""

from collections.abc import Collection

from ..model import terms
from ..model.changes import OF_REPAIR, OF_TERMS
from ..model.claims import Claim
from ..model.observation import Observation
from ..specs.specs import PoolSpec


def due_times(claim: Claim, observed: Observation) -> dict[str, int]:
    """Return the Unix time of each node that has notice, or that a term has dropped. The owner record keeps these."""
    return claim.notices | of_dropped_nodes(claim, observed)


def of_dropped_nodes(claim: Claim, observed: Observation) -> dict[str, int]:
    """Return since when each node that a term has dropped is due. One whose term is gone by now is left out.

    Once `until` has passed, that includes the nodes that `repair` had dropped and that could not go.
    """
    spec, dropped = claim.spec, claim.dropped_for(*OF_TERMS, *OF_REPAIR)
    if not (isinstance(spec, PoolSpec) and spec.has_terms and dropped):
        return {}
    if not terms.after_the_end(spec, observed.now):
        dropped = claim.dropped_for("scheduled") if spec.schedule else frozenset()
    return since_when(dropped, observed.token, spec, observed)


def since_when(names: Collection[str], token: str, spec: PoolSpec, observed: Observation) -> dict[str, int]:
    """Return the Unix time at which the terms made each of these nodes due. In doubt it is the later time.

    Only terms that were on record beforehand can have done so in the past. What an edit makes due is due from now.
    """
    record, now = observed.record, observed.now
    if not names or not _are_on_record(token, spec, observed):
        return dict.fromkeys(names, now)
    dropped = record.details.holders[token].releasing  # their time stays, also if the clock is set back
    recorded = {name: when for name, when in record.due_back_of(token).items() if when <= now or name in dropped}
    renewed = {when: terms.due_anew(spec, when, now) for when in set(recorded.values())}
    found = {name: renewed[recorded[name]] for name in names if name in recorded}
    if unrecorded := set(names) - found.keys():
        members = record.holders[token].all_nodes - dropped
        size = terms.size_at(spec, now)
        fell = terms.last_fall(spec, now) if size is not None and size < len(members) else now
        for name in unrecorded:
            found[name] = max(fell, record.since.get((token, name), 0)) if name in members else now
    return found


def _are_on_record(token: str, spec: PoolSpec, observed: Observation) -> bool:
    """Return whether the owner record has the terms that size this pool now."""
    applied = observed.record.spec_of(token)
    if not isinstance(applied, PoolSpec):
        return False
    if terms.after_the_end(spec, observed.now):
        return applied.until == spec.until
    return (applied.sizing, applied.autoscale) == (spec.sizing, spec.autoscale)
