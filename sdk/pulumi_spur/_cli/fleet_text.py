"""`pulumi-spur fleet` for people: the nodes, each holder's terms, and the partitions."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from pulumi_spur_provider.plan.model.observation import Observation
from pulumi_spur_provider.plan.selection import selection
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.status.holdings import Entry, Holding, Holdings
from pulumi_spur_provider.plan.syntax import times, values
from pulumi_spur_provider.plan.syntax.diagnostics import Report, count, quote, some
from pulumi_spur_provider.plan.syntax.hostlist import fold, natural

from .._review.model import holder_order
from .._review.text import printable
from . import fleet_upkeep, tables
from .tables import Row

_JOBS_NAMED = 3
_LABEL_WIDTH = 8


def render(holdings: Holdings, selected: Collection[str] | None, checked: Report | None) -> str:
    """Return the text of `pulumi-spur fleet`, for the `selected` nodes or all, with the result of a check if any."""
    nodes = [node for name, node in holdings.nodes.items() if selected is None or name in selected]
    by_entry = defaultdict(list)
    for node in nodes:
        by_entry[node.entry].append(node)
    sections = [
        [_heading(holdings.observed, selected)],
        tables.as_lines(("HELD BY", "ZONE", "STATE", "COUNT", "NODES", "JOBS"), _node_rows(holdings, nodes)),
        *(
            _entry_lines(entry, by_entry[entry], holdings.observed.now)
            for entry in holdings.entries
            if by_entry[entry] or selected is None
        ),
        tables.as_lines(
            ("PARTITION", "NODES", "LENT", "GPUS LENT", "HEALTHY IN BATCH", "FLOOR"), _partitions(holdings, nodes)
        ),
        _verdict(checked) if checked else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _heading(observed: Observation, selected: Collection[str] | None) -> str:
    status = observed.fleet.cluster
    cluster = f"its cluster is {status.phase}" if status.running else "runs no cluster"
    matches = "" if selected is None else f" The selection matches {len(selected):,}: {fold(selected)}"
    return printable(
        f"The fleet has {count(len(selection.inventory(observed.fleet)), 'node')}, and {cluster}.{matches}"
    )


def _node_rows(holdings: Holdings, nodes: list[Holding]) -> Iterator[Row]:
    """Yield one row for each group of nodes that have the same holder, zone and state."""
    observed, groups = holdings.observed, defaultdict(list)
    fleet, namesakes = observed.fleet, Counter(entry.holder.in_words for entry in holdings.entries)
    for node in nodes:
        stack = f" of {node.entry.holder.stack}" if node.entry and namesakes[node.holder] > 1 else ""
        zone = fleet.machines[node.name].zone(observed.record.zone_label) if node.name in fleet.nodes else None
        groups[node.holder + stack, zone or "-", _state(node, observed)].append(node.name)
    for key in sorted(groups, key=lambda key: (holder_order(key[0]), *map(natural, key))):
        jobs = [f"{job.id} {quote(job.name)} of {job.user}" for job in fleet.jobs_on(groups[key])]
        hidden = "hidden from this caller" if any(map(fleet.busy, groups[key])) else ""
        yield *key, f"{len(groups[key]):,}", fold(groups[key]), some(jobs, _JOBS_NAMED) or hidden


def _state(holding: Holding, observed: Observation) -> str:
    """Return a node's state in Spur, then what is wrong with its k0s or its Node, then whether it comes or goes.

    Spur calls a member `idle` however many pods it runs, so there that word gives way to what Kubernetes says.
    """
    node, k0s = observed.fleet.nodes.get(holding.name), observed.fleet.cluster.components.get(holding.name)
    state, reason = (node.unfit or (node.state, "")) if node else ("missing", "")
    trouble = ""
    if holding.stage == "written off":
        trouble = "written off"
    elif k0s and k0s.state != "active":
        trouble = f"k0s {k0s.state}"
    elif k0s and holding.condition not in (None, "Ready"):
        trouble = str(holding.condition)
    if state == "idle" and holding.name in observed.fleet.enrolled:
        state = "" if trouble else holding.condition or "in the cluster"
    first = f"{state} ({quote(reason)})" if reason else state
    return ", ".join(filter(None, (first, trouble, _stage(holding, has_trouble=bool(trouble)))))


def _stage(holding: Holding, *, has_trouble: bool) -> str:
    """Return the word for a node that comes or goes. One whose k0s or Node is not up yet is plainly joining."""
    if holding.is_dropped:
        return "being removed" if holding.stage == "removing" else "leaving"
    return "joining" if holding.stage == "joining" and (holding.waits_for_jobs or not has_trouble) else ""


def _entry_lines(entry: Entry, nodes: list[Holding], now: int) -> list[str]:
    """Return the paragraph on one cluster or pool: its nodes and since when, what is due, and its terms."""
    spec, by_time, by_reason = entry.pool_spec, defaultdict(list), defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.since or 0):
        when = times.in_words(node.since, spec.timezone if spec else "UTC") if node.since else ""
        by_time[when or "a time that was not recorded"].append(node.name)
        if node.name in entry.due:
            by_reason[entry.due[node.name]].append(node.name)
    rows = [("has", f"{fold(names)} since {when}") for when, names in by_time.items()] or [("has", "no nodes")]
    rows += [("due", f"{fold(names)}: {reason}") for reason, names in by_reason.items()]
    if spec:
        rows += [*_terms(entry, spec, now), *fleet_upkeep.rows(entry, now)]
    elif entry.holder.kind == "pool":
        rows.append(("terms", "not known, as another release of pulumi-spur wrote this entry"))
    width = max(_LABEL_WIDTH, *(len(label) for label, _ in rows))
    return [printable(str(entry.holder)), *(f"  {label:<{width}}  {printable(text)}" for label, text in rows)]


def _terms(entry: Entry, spec: PoolSpec, now: int) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each of a pool's terms."""
    if spec.reason:
        yield "reason", spec.reason
    if spec.until or not spec.schedule:
        yield "until", _until(spec, now)
    for window in spec.schedule:
        length = values.show_seconds(window.duration)
        yield "schedule", f"{count(window.size, 'node')} for {length} from {quote(window.start)}"
    is_autoscaled = entry.upkeep and entry.upkeep.is_autoscaled  # then its size has a line among those of `autoscale`
    if not is_autoscaled and (spec.schedule or (entry.size != spec.size and not spec.until)):
        yield "size", _size(entry, spec.timezone)
    if spec.allow_takeover is not True:
        yield "takeover", f"only by {', '.join(spec.allow_takeover)}" if spec.allow_takeover else "refused"


def _until(spec: PoolSpec, now: int) -> str:
    if not spec.until:
        return "no end is set"
    end = times.moment(spec.until)
    span = f"in {times.span_in_words(end - now)}" if end > now else f"{times.span_in_words(now - end)} ago"
    return f"{times.in_words(end, spec.timezone)}, {span}"


def _size(entry: Entry, zone: str) -> str:
    if entry.next_size is None:
        return f"{entry.size} now"
    when, size = entry.next_size
    return f"{entry.size} now, and {size} from {times.in_words(when, zone)}"


def _partitions(holdings: Holdings, nodes: list[Holding]) -> Iterator[Row]:
    """Yield a row for each partition. If only some nodes are shown, so are only their partitions."""
    machines = holdings.observed.fleet.machines
    shown = {partition for node in nodes if node.name in machines for partition in machines[node.name].partitions}
    for each in holdings.partitions:
        if each.name not in shown and len(nodes) < len(holdings.nodes):
            continue
        floor = "-" if holdings.limits is not None or not holdings.observed.fleet.cluster.running else "not known"
        if each.floor is not None:
            floor = f"{each.floor_nodes:,}" + (f" ({each.floor})" if isinstance(each.floor, str) else "")
        gpus = f"{each.lent_gpus:,} of {each.gpus:,}" if each.gpus else "-"
        yield each.name, f"{each.nodes:,}", f"{len(each.lent):,}", gpus, f"{each.healthy_in_batch:,}", floor


def _verdict(report: Report) -> list[str]:
    if not report.errors:
        return ["Nothing needs a person yet." if report.warnings else "Nothing needs a person."]
    return [
        f"The site has {count(len(report.errors), 'problem')} for a person:",
        *(f"- {printable(each.with_code)}" for each in report.errors),
    ]
