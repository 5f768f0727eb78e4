"""A review as a pull request's comment. Other people's words go in code spans, where GitHub acts on nothing."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from pulumi_spur_provider.plan.model.changes import (
    BATCH,
    CLUSTER,
    CONTROL_PLANE,
    NOBODY,
    UNKNOWN,
    WRITTEN_OFF,
    pool_holder,
)
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.syntax import times, values
from pulumi_spur_provider.plan.syntax.diagnostics import coded
from pulumi_spur_provider.plan.syntax.hostlist import fold

from .model import (
    ALARMING,
    DESTRUCTIVE,
    EFFECTS,
    EVICTIONS,
    UPKEEP,
    UPKEEP_REASONS,
    WAITING_JOBS,
    Action,
    Balance,
    Finding,
    Node,
    Pod,
    Review,
)
from .text import printable, shortened

T = TypeVar("T")

LIMIT = 65_536  # GitHub's limit, in characters. We count bytes, which are never fewer
# The most rows in a list and characters in a text. Each pair is tried until the comment fits, and the last always does.
_DETAIL = ((250, 3000), (50, 1000), (20, 300), (3, 100))
_HEADLINE_WIDTHS = 16  # the list of wiped nodes may be this many times as long as another text
# No escape for these holds in a table's code span under every renderer, so lookalikes take their place.
_INERT = str.maketrans("`|", "'¦")
_PLAIN_REASON = re.compile("[a-z0-9 ,-]{0,80}")  # any other is set as code
_PLAINLY_AUTOMATIC = ("expired", "scheduled")  # reasons that need no "(automatic)"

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
    """Return the review as Markdown, with as much detail as fits in a comment."""
    for rows, width in _DETAIL:
        text = "\n\n".join(_Comment(review, rows, width).blocks()) + "\n"
        if len(text.encode()) <= LIMIT:
            break
    return text


@dataclass
class _Comment:
    """One attempt at the comment, with at most `rows` in a list and `width` characters in a text."""

    review: Review
    rows: int
    width: int
    cut: bool = False  # whether anything was left out so far

    def blocks(self) -> Iterator[str]:
        """Yield the comment's paragraphs, headings and tables in order."""
        review = self.review
        yield f"## {review.verdict}"
        errors = [coded(each.text, each.code) for each in review.findings if each.severity == "error"]
        yield from map(self.error, self.first(errors))
        if alarms := list(self.alarms()):
            yield "> [!CAUTION]\n" + "\n>\n".join(f"> {alarm}" for alarm in alarms)
        yield from self.table("", "Change | Nodes | Count | From | To | Why", self.moves())
        for each in self.first([each for each in review.resources if each.action in _REMARKS]):
            yield f"{each.kind.title()} {self.code(each.name)} {_REMARKS[each.action]}"
        yield from self.table("Capacity for batch jobs", "Partition | CPUs | GPUs", self.capacity())
        yield from self.section("Autoscale and repair", UPKEEP)
        yield from self.section("Waiting jobs", WAITING_JOBS)
        yield from self.table("Batch jobs on these nodes", "Job | Name | User | Nodes", self.jobs())
        yield from self.table("Balance over zones", "Held by | Nodes in each zone", self.balance())
        yield from self.table("Pods and services", "Resource | Pod | From | To", self.pods())
        yield from self.section("Evictions", EVICTIONS)
        yield from self.other_findings()
        if review.operations and not review.errors:
            counts = self.first(list(review.operations.items()))
            yield "Pulumi's resources: " + ", ".join(f"{number:,} to {self.code(op)}" for op, number in counts) + "."
        if self.cut:
            yield "**Details were cut** to fit a comment. `pulumi-spur review --format json` has them all."

    def section(self, title: str, codes: set[str]) -> Iterator[str]:
        """Yield a list of the findings that have one of these codes, if there are any."""
        if findings := [each for each in self.review.findings if each.code in codes]:
            yield f"### {title}\n\n" + "\n".join(map(self.finding, self.first(findings)))

    def other_findings(self) -> Iterator[str]:
        """Yield the warnings and the notes that no other part of the comment shows."""
        shown = {*EVICTIONS, *WAITING_JOBS, *UPKEEP, *ALARMING}
        others = [each for each in self.review.findings if each.code not in shown]
        for title, severity in (("Warnings", "warning"), ("Notes", "note")):
            if found := [each for each in others if each.severity == severity]:
                yield f"### {title}\n\n" + "\n".join(f"- {self.message(each)}" for each in self.first(found))

    def message(self, finding: Finding) -> str:
        """Return a finding's text, and then its code."""
        return coded(self.code(finding.text), finding.code)

    def finding(self, finding: Finding) -> str:
        return f"- {'**Warning:** ' if finding.severity == 'warning' else ''}{self.message(finding)}"

    def error(self, text: str) -> str:
        lines = "\n".join(printable(line) for line in text.splitlines() if line.strip())
        if len(lines) > self.width:  # cut the middle, as a traceback's cause is at its end
            self.cut, lines = True, f"{lines[: self.width // 2]}\n…\n{lines[-self.width // 2 :]}"
        return f"```text\n{lines.translate(_INERT)}\n```"

    def alarms(self) -> Iterator[str]:
        """Yield the lines of the caution at the top: what is wiped, deleted, rebuilt, taken over or unknown."""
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
                yield f"**{title}:** {self.message(finding)}"

    def moves(self) -> Iterator[Sequence[str]]:
        """Yield a row for each group of nodes that change in the same way, and for the same reason."""
        groups = defaultdict(list)
        for effect, nodes in self.review.changes.items():
            for node in nodes:
                groups[effect, node.before, node.after, node.reason, _is_marked_automatic(node)].append(node)
        for (effect, before, after, *_), nodes in self.first(list(groups.items())):
            label = f"**{EFFECTS[effect]}**" if effect in DESTRUCTIVE else EFFECTS[effect]
            names = self.code(fold(node.name for node in nodes))
            yield label, names, f"{len(nodes):,}", self.holder(before), self.holder(after), self.why(nodes[0])

    def why(self, node: Node) -> str:
        """Return why a node changes and, if a pool gets it as a loan, what for and for how long."""
        loans = {pool_holder(spec.name): spec for spec in self.review.loans}
        text = self.reason(node, giver=loans.get(node.before))
        if _is_marked_automatic(node):
            text += " (automatic)"
        taker = loans.get(node.after)
        return f"{text}. Lent {self.loan(taker)}" if taker else text

    def reason(self, node: Node, giver: PoolSpec | None) -> str:
        """Return a step's reason. A few get more detail, and any other is shown as the planner wrote it."""
        reason = node.reason or ""
        if reason in ("resized", "reselected") and self.is_created(node.after):
            return "created"
        if reason == "expired" and giver and giver.until:
            return f"expired on {_when(giver.until, giver)}"
        if reason == "scheduled" and giver and giver.schedule:
            return f"scheduled: {self.schedule(giver)}"
        if reason in UPKEEP_REASONS:
            return UPKEEP_REASONS[reason]
        return reason if _PLAIN_REASON.fullmatch(reason) else self.code(reason)

    def is_created(self, holder: str) -> bool:
        """Return whether this update creates the cluster or pool that has this name as a holder."""
        return any(each.action == "create" and holder in each.holders for each in self.review.resources)

    def loan(self, spec: PoolSpec) -> str:
        """Return a pool's `reason`, `schedule` and `until`, as words that follow "Lent"."""
        parts = [f"for {self.code(spec.reason)}"] if spec.reason else []
        if spec.schedule:
            parts.append(self.schedule(spec))
        parts.append(f"until {_when(spec.until, spec)}" if spec.until else "with no end")
        return ", ".join(parts)

    def schedule(self, spec: PoolSpec) -> str:
        windows = (
            f"{each.size:,} from {self.code(each.start)} for {values.show_seconds(each.duration)}"
            for each in self.first(spec.schedule)
        )
        least = "at least " if spec.autoscale else ""
        return f"{least}{' and '.join(windows)} in {self.code(spec.timezone)}, else {spec.size or 0:,}"

    def capacity(self) -> Iterator[Sequence[str]]:
        for each in self.first(self.review.partitions):
            cpus, gpus = (each.before.cpus, each.before.gpus) if each.before else (None, None)
            yield self.code(each.name), _gain(each.cpus, cpus), _gain(each.gpus, gpus)

    def jobs(self) -> Iterator[Sequence[str]]:
        for job in self.first(self.review.jobs):
            yield str(job.id), self.code(job.name), self.code(job.user), self.code(fold(job.nodes))

    def balance(self) -> Iterator[Sequence[str]]:
        """Yield a row for each holder. If it has too many zones to show, those that change come first."""
        groups = [(holder, list(zones)) for holder, zones in groupby(self.review.zones, lambda each: each.holder)]
        for holder, zones in self.first(groups):
            if len(zones) > self.rows:
                zones.sort(key=lambda each: each.before == each.after)
            yield self.holder(holder), ", ".join(map(self.zone, self.first(zones)))

    def zone(self, each: Balance) -> str:
        number = f"{each.after:,}" if each.before == each.after else f"**{each.before:,} → {each.after:,}**"
        return f"{self.code(each.zone) if each.zone else 'no zone'}: {number}"

    def pods(self) -> Iterator[Sequence[str]]:
        """Yield a row for each pod that moves. Pods that are only added, removed or restarted share a row."""
        groups = defaultdict(list)
        for pod in self.review.pods:
            groups[pod.resource, pod.change, pod.name if pod.change == "moved" else None, pod.planned_only].append(pod)
        return map(self.pod_row, self.first(list(groups.values())))

    def pod_row(self, pods: list[Pod]) -> Sequence[str]:
        change = pods[0].change
        before = self.places(pod.before for pod in pods) or ("new" if change == "added" else "any zone")
        after = self.places(pod.after for pod in pods) or ("removed" if change == "removed" else "any zone")
        if change == "restarted":
            after += ", restarted"
        elif pods[0].planned_only and change != "removed":
            after += ", only planned: the scheduler chooses"
        return self.code(pods[0].resource), self.code(", ".join(pod.name for pod in pods)), before, after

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
        if holder in (BATCH, CLUSTER, CONTROL_PLANE, NOBODY, UNKNOWN, WRITTEN_OFF):
            return holder
        return pool_holder(self.code(holder.removeprefix(pool_holder(""))))

    def code(self, text: str, widths: int = 1) -> str:
        """Return the text as a code span, made safe and cut to `widths` times the usual length."""
        self.cut |= len(text) > self.width * widths
        return f"`{printable(shortened(text, self.width * widths)).translate(_INERT) or ' '}`"

    def first(self, items: Sequence[T]) -> Sequence[T]:
        """Return as many items as a list may have, and remember if any were left out."""
        self.cut |= len(items) > self.rows
        return items[: self.rows]


def _when(instant: str, spec: PoolSpec) -> str:
    return times.in_words(times.moment(instant), spec.timezone)


def _is_marked_automatic(node: Node) -> bool:
    """Return whether no edit asked for this node's step, and its reason does not show that by itself."""
    return node.cause == "automatic" and node.reason not in _PLAINLY_AUTOMATIC


def _gain(change: int, before: int | None) -> str:
    """Return a change in capacity, such as `**-8** (32 → 24)`."""
    if not change:
        return "same"
    return f"**{change:+,}**" + ("" if before is None else f" ({before:,} → {before + change:,})")
