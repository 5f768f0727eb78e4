"""Which members get notice that a term will take them."""

from collections.abc import Mapping
from itertools import takewhile

from ..model import terms
from ..model.claims import Member
from . import shrinking
from .pool import Pool


def members_with_notice(pool: Pool, members: Mapping[str, Member]) -> dict[str, int]:
    """Return the members that a term takes within `removal.notice`, each with the Unix time at which it does.

    Those that have notice already are chosen first, so the choice does not follow the pods from round to round.
    """
    spec, observed = pool.spec, pool.observed
    if spec.removal.notice is None or not spec.has_terms:
        return {}
    if pool.before and observed.unreachable:
        return {name: when for name, when in pool.before.notices.items() if name in members}
    found: dict[str, int] = {}
    horizon = observed.now + spec.removal.notice
    for when, size in takewhile(lambda fall: fall[0] <= horizon, terms.falls(spec, observed.now)):
        left = {name: member for name, member in members.items() if name not in found}
        if size < len(left):
            found |= dict.fromkeys(
                sorted(shrinking.members_to_drop(spec, left, size, "automatic", observed, at=when)), when
            )
    return found


def when_all_are_due(pool: Pool, members: Mapping[str, Member]) -> int | None:
    """Return the Unix time at which a term takes all members. None if none does, or a window may take some sooner."""
    if not pool.spec.has_terms or all(member.borrowed for member in members.values()):
        return None
    if pool.before and pool.observed.unreachable:
        return pool.before.due_back
    when, size = next(terms.falls(pool.spec, pool.observed.now), (None, None))
    return when if size == 0 else None
