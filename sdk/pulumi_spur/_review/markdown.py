"""A review as a pull request's comment. Other people's words go in code spans, where GitHub acts on nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from pulumi_spur_provider.plan.model.changes import BATCH, CLUSTER, CONTROL_PLANE, NOBODY, UNKNOWN, pool_holder
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.syntax import times, values
from pulumi_spur_provider.plan.syntax.hostlist import fold

from .model import ALARMING, DESTRUCTIVE, EFFECTS, EVICTIONS, WAITING_JOBS, Action, Balance, Finding, Review
from .text import printable, shortened

T = TypeVar("T")

LIMIT = 65_536  # GitHub counts characters. No way of counting those gives more than the bytes
_DETAIL = ((250, 3000), (50, 1000), (20, 300), (3, 100))  # rows in a list, and characters in a text; the last must fit
_HEADLINE_WIDTHS = 16  # what is wiped gets this many times the room
# No escape for these holds in a table's code span under every renderer, so lookalikes take their place.
_INERT = str.maketrans("`|", "'¦")

_ALARMS: dict[tuple[str, Action], str] = {
    ("cluster", "delete"): "is **deleted**, with any member that is not in the state, which a preview cannot name.",
    ("cluster", "rebuild"): "is **rebuilt**. All that runs on it is lost.",
    ("pool", "delete"): "is **deleted**.",
    **{
        (kind, "unknown"): "has **no plan that can be read**, as an input is unknown or secret. It may wipe nodes."
        for kind in ("cluster", "pool")
    },
}
_REMARKS: dict[Action, str] = {
    "forget": "leaves the stack, and its nodes stay in Kubernetes.",
    "retry": "retries an update that did not finish, so some of this may be done already.",
}


def render(review: Review) -> str:
    for rows, width in _DETAIL:
        text = "\n\n".join(_Comment(review, rows, width).blocks()) + "\n"
        if len(text.encode()) <= LIMIT:
            break
    return text


@dataclass
class _Comment:
    review: Review
    rows: int
    width: int
    cut: bool = False

    def blocks(self) -> Iterator[str]:
        review = self.review
        yield f"## {review.verdict}"
        yield from map(self.error, self.first(review.errors))
        if alarms := list(self.alarms()):
            yield "> [!CAUTION]\n" + "\n>\n".join(f"> {alarm}" for alarm in alarms)
        yield from self.table("", "Change | Nodes | Count | From | To | Why", self.moves())
        for each in self.first([each for each in review.resources if each.action in _REMARKS]):
            yield f"{each.kind.title()} {self.code(each.name)} {_REMARKS[each.action]}"
        yield from self.table("Capacity for batch jobs", "Partition | CPUs | GPUs", self.capacity())
        if waiting := [each for each in review.findings if each.code in WAITING_JOBS]:
            yield "### Waiting jobs\n\n" + "\n".join(map(self.finding, self.first(waiting)))
        yield from self.table("Batch jobs on these nodes", "Job | Name | User | Nodes", self.jobs())
        yield from self.table("Balance over zones", "Held by | Nodes in each zone", self.balance())
        yield from self.table("Pods and services", "Resource | Pod | From | To", self.pods())
        if evictions := [each for each in review.findings if each.code in EVICTIONS]:
            yield "### Evictions\n\n" + "\n".join(map(self.finding, self.first(evictions)))
        others = [each for each in review.findings if each.code not in {*EVICTIONS, *WAITING_JOBS, *ALARMING}]
        for title, severity in (("Warnings", "warning"), ("Notes", "note")):
            if texts := [each.text for each in others if each.severity == severity]:
                yield f"### {title}\n\n" + "\n".join(f"- {self.code(text)}" for text in self.first(texts))
        if review.operations and not review.errors:
            counts = self.first(list(review.operations.items()))
            yield "Pulumi's resources: " + ", ".join(f"{number:,} to {self.code(op)}" for op, number in counts) + "."
        if self.cut:
            yield "**Details were cut** to fit a comment. `pulumi-spur review --format json` has them all."

    def finding(self, finding: Finding) -> str:
        return f"- {'**Warning:** ' if finding.severity == 'warning' else ''}{self.code(finding.text)}"

    def error(self, text: str) -> str:
        lines = "\n".join(printable(line) for line in text.splitlines() if line.strip())
        if len(lines) > self.width:  # a traceback's point is at its end
            self.cut, lines = True, f"{lines[: self.width // 2]}\n…\n{lines[-self.width // 2 :]}"
        return f"```text\n{lines.translate(_INERT)}\n```"

    def alarms(self) -> Iterator[str]:
        review = self.review
        if review.errors:
            yield "Pulumi stopped before it had planned everything, so this review does not show every change."
        for effect in DESTRUCTIVE:
            if nodes := review.changes.get(effect):
                names = self.code(fold(node.name for node in nodes), _HEADLINE_WIDTHS)
                yield f"**{EFFECTS[effect].capitalize()} ({len(nodes):,}):** {names}"
        for each in self.first([each for each in review.resources if (each.kind, each.action) in _ALARMS]):
            yield f"{each.kind.title()} {self.code(each.name)} {_ALARMS[each.kind, each.action]}"
        for code, title in ALARMING.items():
            for finding in self.first([each for each in review.findings if each.code == code]):
                yield f"**{title}:** {self.code(finding.text)}"

    def moves(self) -> Iterator[Sequence[str]]:
        groups = defaultdict(list)
        for effect, nodes in self.review.changes.items():
            for node in nodes:
                groups[effect, node.before, node.after, node.reason or ""].append(node.name)
        for (effect, before, after, reason), names in self.first(list(groups.items())):
            label = f"**{EFFECTS[effect]}**" if effect in DESTRUCTIVE else EFFECTS[effect]
            why = self.why(reason, before, after)
            yield label, self.code(fold(names)), f"{len(names):,}", self.holder(before), self.holder(after), why

    def why(self, reason: str, before: str, after: str) -> str:
        """With the term that takes the nodes from a pool, and all that the pool which gets them says of its loan."""
        loans = {pool_holder(spec.name): spec for spec in self.review.loans}
        giver, taker = loans.get(before), loans.get(after)
        created = (each for each in self.review.resources if each.action == "create")
        if reason in ("resized", "reselected") and any(after in each.holders for each in created):
            reason = "created"
        elif giver and reason == "expired" and giver.until:
            reason += f" on {_when(giver.until, giver)}"
        elif giver and reason == "scheduled" and giver.schedule:
            reason += f": {self.schedule(giver)}"
        if taker is None:
            return reason
        lent = [f"for {self.code(taker.reason)}"] if taker.reason else []
        lent += [self.schedule(taker)] if taker.schedule else []
        lent.append(f"until {_when(taker.until, taker)}" if taker.until else "with no end")
        return f"{reason}. Lent {', '.join(lent)}"

    def schedule(self, spec: PoolSpec) -> str:
        windows = (
            f"{each.size:,} from {self.code(each.start)} for {values.show_seconds(each.duration)}"
            for each in self.first(spec.schedule)
        )
        return f"{' and '.join(windows)} in {self.code(spec.timezone)}, else {spec.size or 0:,}"

    def capacity(self) -> Iterator[Sequence[str]]:
        for each in self.first(self.review.partitions):
            cpus, gpus = (each.before.cpus, each.before.gpus) if each.before else (None, None)
            yield self.code(each.name), _gain(each.cpus, cpus), _gain(each.gpus, gpus)

    def jobs(self) -> Iterator[Sequence[str]]:
        for job in self.first(self.review.jobs):
            yield str(job.id), self.code(job.name), self.code(job.user), self.code(fold(job.nodes))

    def balance(self) -> Iterator[Sequence[str]]:
        groups = [(holder, list(zones)) for holder, zones in groupby(self.review.zones, lambda each: each.holder)]
        for holder, zones in self.first(groups):
            if len(zones) > self.rows:
                zones.sort(key=lambda each: each.before == each.after)
            yield self.holder(holder), ", ".join(map(self.zone, self.first(zones)))

    def zone(self, each: Balance) -> str:
        number = f"{each.after:,}" if each.before == each.after else f"**{each.before:,} → {each.after:,}**"
        return f"{self.code(each.zone) if each.zone else 'no zone'}: {number}"

    def pods(self) -> Iterator[Sequence[str]]:
        """One that moves has a row. Those that only come, go or restart share one."""
        groups = defaultdict(list)
        for pod in self.review.pods:
            groups[pod.resource, pod.change, pod.name if pod.change == "moved" else None, pod.planned_only].append(pod)
        for (resource, change, _, planned_only), pods in self.first(list(groups.items())):
            before = self.places(pod.before for pod in pods) or ("new" if change == "added" else "any zone")
            after = self.places(pod.after for pod in pods) or ("removed" if change == "removed" else "any zone")
            if change == "restarted":
                after += ", restarted"
            elif planned_only and change != "removed":
                after += ", only planned: the scheduler chooses"
            yield self.code(resource), self.code(", ".join(pod.name for pod in pods)), before, after

    def places(self, places: Iterable[str | None]) -> str:
        named = dict.fromkeys(filter(None, places))
        return self.code(", ".join(named)) if named else ""

    def table(self, title: str, header: str, rows: Iterable[Sequence[str]]) -> Iterator[str]:
        if lines := [" | ".join(row) for row in rows]:
            if title:
                yield f"### {title}"
            rule = " | ".join("---" for _ in header.split("|"))
            yield "\n".join(f"| {line} |" for line in (header, rule, *lines))

    def holder(self, holder: str) -> str:
        if holder in (BATCH, CLUSTER, CONTROL_PLANE, NOBODY, UNKNOWN):
            return holder
        return pool_holder(self.code(holder.removeprefix(pool_holder(""))))

    def code(self, text: str, widths: int = 1) -> str:
        self.cut |= len(text) > self.width * widths
        return f"`{printable(shortened(text, self.width * widths)).translate(_INERT) or ' '}`"

    def first(self, items: Sequence[T]) -> Sequence[T]:
        self.cut |= len(items) > self.rows
        return items[: self.rows]


def _when(instant: str, spec: PoolSpec) -> str:
    return times.in_words(times.moment(instant), spec.timezone)


def _gain(change: int, before: int | None) -> str:
    if not change:
        return "same"
    return f"**{change:+,}**" + ("" if before is None else f" ({before:,} → {before + change:,})")
