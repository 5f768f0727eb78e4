"""Pools that hold nodes which are due back, and whether `reconcile` has had time to return them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile

from ..choice.facts import Due
from ..model import terms
from ..model.changes import OF_UPKEEP
from ..model.observation import Observation
from ..model.owners import Holder
from ..rules import preview
from ..specs.specs import PoolSpec
from ..syntax import times
from ..syntax.diagnostics import Report, count, hosts, hosts_are, some
from . import blockers
from .holdings import Entry, due_at


@dataclass(frozen=True)
class DueLoan:
    """A pool that has more nodes than its terms allow, or a node that an automatic reason gives back."""

    holder: Holder
    names: Sequence[str]  # the nodes that this is about
    state: str  # completes "pool ... of stack ... "
    sure_to_go: frozenset[str]  # a smaller size does not say which nodes go, unless it is 0
    is_overdue: bool  # it has been so for all of the grace


def find(entry: Entry, names: Sequence[str], observed: Observation, grace: int) -> DueLoan | None:
    """Return what is due of a pool that holds these nodes. `grace` is the seconds that `reconcile` has for it."""
    if (spec := entry.pool_spec) is None:
        return None
    if entry.upkeep:  # what `autoscale` and `repair` give back has its own check, and does not count toward a size
        names = [name for name in names if name not in entry.upkeep.dropped or entry.size == 0]
    return _over_its_terms(entry, spec, names, observed, grace) or _named_by_reasons(
        entry, spec, names, observed, grace
    )


def report_on(loan: DueLoan, blocked: preview.Blockers, named: Mapping[str, Collection[str]], report: Report) -> None:
    """Report a loan that is due, with what keeps its nodes: as an error once it is overdue, and else as a warning.

    `named` has the causes that each node's own error names. They are not repeated.
    """
    keeps_some = any(map(blocked.get, loan.names))
    blocked = {name: [each for each in blocked[name] if each.cause not in named.get(name, ())] for name in blocked}
    kept_by = defaultdict(list)
    for name in filter(blocked.get, loan.names):
        kept_by[blockers.causes(blocked[name])].append(name)
    sentences = [f"{loan.holder} {loan.state}."]
    sentences += [f"It cannot give back {hosts(kept)}: {causes}." for causes, kept in kept_by.items()]
    summary = " ".join(sentences)
    fixes = _fixes(chain.from_iterable(kept_by.values()), blocked)
    if not loan.is_overdue:
        run = f"The next reconcile gives back {'what nothing keeps' if keeps_some else 'what is due'}."
        report.warn(summary, " ".join([*fixes, run]), code="loan-due", nodes=loan.names)
        return
    run = "Run `pulumi-spur reconcile` in that stack."
    if fixes:
        run = "Then run `pulumi-spur reconcile` in that stack or, if you edit its program, `pulumi up`."
    report.error(summary, " ".join([*fixes, run]), code="loan-overdue", nodes=loan.names)


def _fixes(kept: Iterable[str], blocked: preview.Blockers) -> list[str]:
    """Return what a person can do for these blocked nodes. If they have different fixes, each names its nodes."""
    by_fix = defaultdict(list)
    for name in kept:
        by_fix[blockers.fix(blocked[name])].append(name)
    return [fix if len(by_fix) == 1 else f"For {hosts(names)}: {fix}" for fix, names in by_fix.items() if fix]


def _over_its_terms(
    entry: Entry, spec: PoolSpec, names: Sequence[str], observed: Observation, grace: int
) -> DueLoan | None:
    """Return the loan of a pool whose terms give it fewer nodes than it has."""
    now = observed.now
    has_a_term = spec.has_terms or entry.size != spec.size
    is_autoscaled = entry.upkeep is not None and entry.upkeep.is_autoscaled  # then a term is only its least size
    if not has_a_term or is_autoscaled or entry.size is None or len(names) <= entry.size:
        return None
    moments = [now - grace, *takewhile(lambda when: when <= now, terms.boundaries(spec, now - grace))]
    sizes = [_most_allowed(due_at(when, entry.token, spec, observed), spec) for when in moments]
    is_overdue = all(size is not None and size < len(names) for size in sizes)
    state = f"has {count(len(names), 'node')} ({hosts(names)}), and {_why_too_many(spec, entry.size, now)}"
    return DueLoan(entry.holder, names, state, frozenset(names if entry.size == 0 else ()), is_overdue)


def _most_allowed(due: Due, spec: PoolSpec) -> int | None:
    """Return the most nodes that the terms allow. None is any number, as it is while `autoscale` sizes the pool."""
    return due.least_of(spec) if due.size is None else None


def _why_too_many(spec: PoolSpec, size: int, now: int) -> str:
    if spec.until and (end := times.moment(spec.until)) <= now:
        return f"its loan ended {times.span_in_words(now - end)} ago, on {times.in_words(end, spec.timezone)}"
    return f"its terms allow {size:,} now"


def _named_by_reasons(
    entry: Entry, spec: PoolSpec, names: Sequence[str], observed: Observation, grace: int
) -> DueLoan | None:
    """Return the loan of a pool with nodes that an automatic reason gives back."""
    due = [name for name in names if name in entry.due and entry.due[name] not in OF_UPKEEP]
    if not due:
        return None
    due_before_the_grace = due_at(observed.now - grace, entry.token, spec, observed).nodes
    reasons = some(sorted({entry.due[name] for name in due}))
    state = f"still has nodes to give back: {hosts_are(due)} due ({reasons})"
    return DueLoan(entry.holder, due, state, frozenset(due), any(name in due_before_the_grace for name in due))
