"""What `pulumi-spur fleet --check` finds in a pool that has `autoscale` or `repair`."""

from collections import defaultdict
from dataclasses import replace

from ..choice.facts import Due
from ..model.changes import DEMAND, DRAINED, SPARE, SPARES_WANTED, Reason
from ..model.observation import Observation
from ..nodes import health
from ..scheduling.pending import unschedulable
from ..specs.specs import PoolSpec
from ..syntax import times, values
from ..syntax.diagnostics import Report, count, hosts, hosts_are
from .holdings import Entry, due_at
from .upkeep import REPAIR_IS_HELD_BACK, Fault, Upkeep

_RUN_RECONCILE = "Run `pulumi-spur reconcile` in that stack."
_MAKE_ROOM = "Mend the node, or make room for another."


def check(entry: Entry, observed: Observation, grace: int, report: Report) -> None:
    """Report what a round would do for this pool, or cannot do. `grace` is the seconds that `reconcile` has for it."""
    if entry.upkeep is None or entry.pool_spec is None:
        return
    pool = _Check(entry, entry.pool_spec, entry.upkeep, observed, grace, report)
    pool.check_what_was_read()
    pool.check_faults()
    pool.check_drained()
    pool.check_growth()
    pool.check_spares()
    pool.check_what_is_held_back()


class _Check:
    """The check of one pool."""

    def __init__(
        self, entry: Entry, spec: PoolSpec, upkeep: Upkeep, observed: Observation, grace: int, report: Report
    ) -> None:
        self._token, self._holder, self._spec, self._upkeep = entry.token, entry.holder, spec, upkeep
        self._observed, self._grace, self._report = observed, grace, report

    def check_what_was_read(self) -> None:
        """Report pods that were needed and could not be read."""
        if why := self._upkeep.unreadable:
            summary = f"{self._holder}: it is not known what the next reconcile would do there: {why}."
            self._report.error(summary, code="not-checked")

    def check_faults(self) -> None:
        """Report the unhealthy members that nothing holds back: as an error once `after` and the grace have passed."""
        alike = defaultdict(list)
        for name, fault in self._upkeep.faults.items():
            if not fault.is_held_back:
                alike[fault, self._overdue_since(name, fault)].append(name)
        for (fault, overdue_since), names in alike.items():
            start = f"{self._holder}: {hosts_are(names)} unhealthy: {fault.cause}."
            if overdue_since is not None:
                summary = f"{start} Repair has been due since {self._time(overdue_since)}."
                self._report.error(summary, _RUN_RECONCILE, code="repair-overdue", nodes=names)
            else:
                self._report.warn(f"{start} {self._outlook(fault)}", code="node-unhealthy", nodes=names)

    def check_drained(self) -> None:
        """Warn of drained members that the next round replaces. Nothing says since when they are drained."""
        if names := _with_reason(self._upkeep.due.nodes, DRAINED):
            summary = (
                f"{self._holder}: {hosts_are(names)} drained in Spur. The next reconcile replaces what is drained."
            )
            self._report.warn(summary, code="node-drained", nodes=names)

    def check_growth(self) -> None:
        """Report nodes that `autoscale` would add: as an error if pods have waited for them for all of the grace."""
        due = self._upkeep.due
        if (late := self._for_pods_past_the_grace()) and (names := _with_reason(late.adding, DEMAND)):
            summary = (
                f"{self._holder} needs {count(len(names), 'more node')} for {late.grew_for}, Pending for over "
                f"{values.show_seconds(self._grace)}."
            )
            self._report.error(summary, _RUN_RECONCILE, code="growth-overdue", nodes=names)
            return
        for reason, purpose in ((DEMAND, due.grew_for), (SPARES_WANTED, "its spares")):
            if names := _with_reason(due.adding, reason):
                summary = f"{self._holder} needs {count(len(names), 'more node')} for {purpose}."
                self._report.warn(summary, "The next reconcile adds what is needed.", code="growth-due", nodes=names)

    def check_spares(self) -> None:
        """Report spare nodes whose `hold` is over: as an error once the grace has passed too.

        It goes by their number, as which nodes are empty changes.
        """
        due, autoscale = self._upkeep.due, self._spec.autoscale
        if autoscale is None or not (names := _with_reason(due.nodes, SPARE)):
            return
        summary = (
            f"{self._holder} has {count(len(names), 'spare node')} ({hosts(names)}), due back since "
            f"{self._time(due.spare_since[0] + autoscale.hold)}."
        )
        before_the_grace = due_at(self._observed.now - self._grace, self._token, self._spec, self._observed)
        if SPARE in before_the_grace.nodes.values():
            self._report.error(summary, _RUN_RECONCILE, code="loan-overdue", nodes=names)
        else:
            self._report.warn(summary, "The next reconcile gives back what is due.", code="loan-due", nodes=names)

    def check_what_is_held_back(self) -> None:
        """Report a repair that is held back as an error, and growth that is held back as a warning.

        A round counts members that are still joining as unhealthy. An outage or a shortage may end when they are Ready.
        """
        upkeep = self._upkeep
        counts_joining_members = len(upkeep.due.unhealthy) > len(upkeep.faults)
        for note in upkeep.notes:
            if note.severity != "warning":
                continue
            summary = " ".join([f"{self._holder}:", *self._faults_of(note.nodes), note.summary])
            may_pass = counts_joining_members and note.code == "repair-held-back"
            say = self._report.error if note.code in REPAIR_IS_HELD_BACK and not may_pass else self._report.warn
            fix = note.fix or (_MAKE_ROOM if note.code == "repair-held-back" else "")
            say(summary, fix, code=note.code, nodes=note.nodes)

    def _faults_of(self, names: frozenset[str]) -> list[str]:
        """Return a sentence for each fault that some of these nodes have."""
        by_cause = defaultdict(list)
        for name, fault in self._upkeep.faults.items():
            if name in names:
                by_cause[fault.cause].append(name)
        return [f"{hosts_are(alike)} unhealthy: {cause}." for cause, alike in by_cause.items()]

    def _overdue_since(self, name: str, fault: Fault) -> int | None:
        """Return when the member was due for repair, if that is longer ago than the grace."""
        assert self._spec.repair is not None
        since = self._unhealthy_since(name, fault) if fault.since is None else fault.since
        if since is None or self._observed.now < since + self._spec.repair.after + self._grace:
            return None
        return since + self._spec.repair.after

    def _unhealthy_since(self, name: str, fault: Fault) -> int | None:
        """Return since when a member with no timer is known to be unhealthy. `reconcile` may not be running."""
        joined = self._observed.record.since.get((self._token, name))
        if fault.cause == health.NEVER_REGISTERED:
            return joined
        node = self._observed.node(name)
        return max(node.unready_since, joined or 0) if node and node.unready_since else None

    def _outlook(self, fault: Fault) -> str:
        assert self._spec.repair is not None
        if fault.replaced_from is None:
            after = values.show_seconds(self._spec.repair.after)
            return f"If that lasts, it is replaced {after} after the next reconcile."
        if fault.replaced_from <= self._observed.now:
            return "The next reconcile replaces it."
        return f"If that lasts, it is replaced from {self._time(fault.replaced_from)}."

    def _for_pods_past_the_grace(self) -> Due | None:
        """Return what a round would ask if only the pods were Pending that have been so for all of the grace."""
        if DEMAND not in self._upkeep.due.adding.values():
            return None
        observed, latest = self._observed, self._observed.now - self._grace
        found = observed.workloads(self._spec.removal)
        recent = {str(pod) for pod in unschedulable(found) if (pod.unschedulable_since or observed.now + 1) > latest}
        older = replace(found, pods=tuple(pod for pod in found.pods if str(pod) not in recent))
        return due_at(observed.now, self._token, self._spec, replace(observed, workloads=lambda _: older))

    def _time(self, when: int) -> str:
        return times.in_words(when, self._spec.timezone)


def _with_reason(nodes: dict[str, Reason], reason: Reason) -> list[str]:
    return [name for name, why in nodes.items() if why == reason]
