"""What a preview says about a pool's choice: the members that it has lost, and the nodes that it cannot get."""

from collections.abc import Callable, Collection

from ..choice.availability import Refusal, advice, can_be_had, explain
from ..choice.chooser import Choice
from ..choice.pool import Pool
from ..selection import selection, spur_labels
from ..syntax.diagnostics import Report, count, hosts


def check(pool: Pool, choice: Choice, taken_by_others: Callable[[], Collection[str]], report: Report) -> None:
    """Report on the choice that a pool would make if nothing held it back."""
    for name, rival in choice.staying.lost.items():
        report.warn(f"{name} is {rival}, and no longer in this pool.", code="node-lost", nodes=[name])
    if pool.size is not None:
        _check_size(pool, choice, pool.size, report)
    elif choice.added.is_edit:
        _check_all_matches(pool, choice, taken_by_others, report)
    else:
        _note_new_matches(pool, choice, report)
    spur_labels.check_members(pool.spec, pool.before.spec if pool.before else None, choice.members, report)
    selection.check_members(choice.members, report, in_pool=True)


def _check_size(pool: Pool, choice: Choice, size: int, report: Report) -> None:
    """Report a pool that is short of its size: with an error if an edit needs the nodes, and else with a warning."""
    qualifying, refusals = len(choice.members), choice.added.refusals
    if qualifying >= size:
        return
    summary = f"wants {count(size, 'node')}, {qualifying} qualify."
    if refusals:
        summary += f" Of {qualifying + len(refusals)} matching {pool.spec.in_words}: {explain(refusals)}."
    least = pool.due.least_of(pool.spec) or 0  # an edit needs none of the nodes that `autoscale` has added
    if qualifying < min(_fewest_for_the_edit(pool, choice, size), least):
        report.error(summary, f"Lower size, or {advice(refusals)}.", code="too-few-nodes", nodes=refusals, input="size")
    else:
        fix = f"It goes on with {qualifying:,}, and a later update takes more if it can."
        where = "schedule" if pool.spec.schedule else "size"
        report.warn(summary, fix, code="too-few-nodes", nodes=refusals, input=where)


def _fewest_for_the_edit(pool: Pool, choice: Choice, size: int) -> int:
    """Return how many members the pool must have for this update's edit to be accepted.

    An edit of `size` needs them all. A size that a schedule gives is only a wish, or an edit would pass or fail by the
    time of day: then an edit must only replace the members that its new selection drops.
    """
    staying, spec = choice.staying, pool.spec
    size_is_edited = pool.before is None or pool.before.spec.size != spec.size
    if size_is_edited and not pool.due.term:
        return size
    if spec.schedule:
        reselected = sum(drop.reason == "reselected" for drop in staying.dropped.values())
        return min(len(staying.members) + reselected, size)
    return len(staying.members) + choice.added.by_edit


def _check_all_matches(
    pool: Pool, choice: Choice, taken_by_others: Callable[[], Collection[str]], report: Report
) -> None:
    """Report the matches that an edited pool with no size cannot have. Those that it must have are an error."""
    spec, refusals = pool.spec, choice.added.refusals
    lost_a_planned_node = any(drop.reason == "unavailable" for drop in choice.staying.dropped.values())
    named = selection.newly_named(spec, None if lost_a_planned_node or not pool.before else pool.before.spec)
    needed: dict[str, Refusal] = {
        name: refusal
        for name, refusal in refusals.items()
        if name in named or refusal.busy or (_is_still_ours(name, pool) and name not in taken_by_others())
        if name not in pool.due.nodes
    }
    is_empty_for_no_reason = not choice.members and not spec.write_off  # its only nodes may have died
    if needed or is_empty_for_no_reason:
        why = explain(needed or refusals) or "all of them are excluded"
        summary = f"cannot take what matches {spec.in_words}: {why}."
        fix = f"Exclude those, or {advice(refusals)}." if not needed or can_be_had(refusals) else "Exclude those."
        report.error(summary, fix, code="node-unavailable", nodes=needed)
    elif refusals:
        summary = f"leaves out some of what matches {spec.in_words}: {explain(refusals)}."
        report.warn(summary, code="matches-left-out", nodes=refusals)


def _is_still_ours(name: str, pool: Pool) -> bool:
    """Return whether the pool dropped this node earlier and still owns it, so that leaving it out would wipe it."""
    was_dropped = pool.before is not None and name in pool.before.releasing
    return was_dropped and name in pool.observed.fleet.enrolled and pool.observed.may_be_ours(name)


def _note_new_matches(pool: Pool, choice: Choice, report: Report) -> None:
    """Name the nodes that have come to match an unedited pool with no size, and that it does not take now."""
    free, refusals = choice.added.free, choice.added.refusals
    if not pool.spec.follow_fleet:
        if free:
            fix = "Edit the selection, or set follow_fleet=True, to take them."
            report.note(f"its selection now also matches {hosts(free)}.", fix, code="new-matches", nodes=free)
    elif busy := [name for name, refusal in refusals.items() if refusal.busy]:
        summary = f"its selection now also matches {hosts(busy)}. A later update takes each once it is idle."
        report.note(summary, code="new-matches", nodes=busy)
