"""What `pulumi-spur fleet` shows of a pool's `autoscale` and `repair`, as text and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from pulumi_spur_provider.plan.model.changes import DEMAND, REPLACEMENT, SPARES_WANTED, Reason
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.specs.upkeep import Autoscale, Repair
from pulumi_spur_provider.plan.status.holdings import Entry
from pulumi_spur_provider.plan.status.upkeep import Fault, Upkeep
from pulumi_spur_provider.plan.syntax import times, values
from pulumi_spur_provider.plan.syntax.diagnostics import count
from pulumi_spur_provider.plan.syntax.hostlist import fold, natural

Row = tuple[str, str]
Json = dict[str, Any]


def rows(entry: Entry, now: int) -> Iterator[Row]:
    """Yield a label and a text for the pool's bounds, and for each thing that explains its size."""
    spec, upkeep = entry.pool_spec, entry.upkeep
    if spec is None or upkeep is None:
        return
    if spec.autoscale and upkeep.is_autoscaled:
        yield from _bounds(entry, spec, spec.autoscale, upkeep)
        yield from _spares(spec, spec.autoscale, upkeep, now)
    if spec.repair:
        yield from _repairs(spec, spec.repair, upkeep, now)
    purposes = {DEMAND: upkeep.due.grew_for, SPARES_WANTED: "its spares", REPLACEMENT: "repair"}
    for reason, names in _by_reason(upkeep.due.adding).items():
        yield "to add", f"{fold(names)} for {purposes.get(reason, reason)}"
    for note in upkeep.notes:
        yield "held back" if note.severity == "warning" else "note", note.summary.removesuffix(".")
    if upkeep.unreadable:
        yield "not known", f"what the next reconcile would do: {upkeep.unreadable}"


def _bounds(entry: Entry, spec: PoolSpec, autoscale: Autoscale, upkeep: Upkeep) -> Iterator[Row]:
    bounds = f"{upkeep.due.least_of(spec):,} to {count(autoscale.max, 'node')}"
    if entry.next_least:
        when, least = entry.next_least
        if not (spec.until and when == times.moment(spec.until)):
            bounds += f" now, and {least:,} to {autoscale.max:,} from {times.in_words(when, spec.timezone)}"
    yield "autoscale", f"{bounds}; hold {values.show_seconds(autoscale.hold)}, spare {autoscale.spare:,}"
    change = "" if entry.size == upkeep.members else f", and {entry.size:,} after the next reconcile"
    yield "size", f"{upkeep.members:,} now{change}"
    if upkeep.grew_for:
        yield "grew for", upkeep.grew_for


def _spares(spec: PoolSpec, autoscale: Autoscale, upkeep: Upkeep, now: int) -> Iterator[Row]:
    for since, number in Counter(upkeep.spare_since).items():
        if since is None:
            hold = values.show_seconds(autoscale.hold)
            yield "spare", f"{count(number, 'node')}, due back {hold} after the next reconcile"
        else:
            start, end = times.in_words(since, spec.timezone), _from(since + autoscale.hold, spec, now)
            yield "spare", f"{count(number, 'node')} since {start}, due back {end}"


def _repairs(spec: PoolSpec, repair: Repair, upkeep: Upkeep, now: int) -> Iterator[Row]:
    drained = "; also of drained nodes" if repair.replace_drained else ""
    yield "repair", f"after {values.show_seconds(repair.after)}, max_unhealthy {repair.max_unhealthy}{drained}"
    alike = defaultdict(list)
    for name, fault in upkeep.faults.items():
        alike[fault].append(name)
    for fault, names in alike.items():
        since = "" if fault.since is None else f" since {times.in_words(fault.since, spec.timezone)}"
        yield "unhealthy", f"{fold(names)}{since}: {fault.cause}{_outlook(fault, spec, repair, now)}"
    for reason, names in _by_reason(upkeep.replaced).items():
        yield "replaced", f"{fold(names)} as {reason}, and not yet given back"


def _outlook(fault: Fault, spec: PoolSpec, repair: Repair, now: int) -> str:
    if fault.is_held_back:
        return ""
    if fault.replaced_from is None:
        return f". To be replaced {values.show_seconds(repair.after)} after the next reconcile"
    return f". To be replaced {_from(fault.replaced_from, spec, now)}"


def _from(when: int, spec: PoolSpec, now: int) -> str:
    return "now" if when <= now else f"from {times.in_words(when, spec.timezone)}"


def _by_reason(nodes: dict[str, Reason]) -> dict[Reason, list[str]]:
    found = defaultdict(list)
    for name, reason in nodes.items():
        found[reason].append(name)
    return found


def as_json(entry: Entry) -> Json:
    """Return a pool's fields `autoscale`, `repair` and `next_round`. Each is None if it does not apply."""
    spec, upkeep = entry.pool_spec, entry.upkeep
    if spec is None or upkeep is None:
        return dict.fromkeys(("autoscale", "repair", "next_round"))
    return {
        "autoscale": spec.autoscale and _autoscale(entry, spec, spec.autoscale, upkeep),
        "repair": spec.repair and _repair(spec.repair, upkeep),
        "next_round": None if upkeep.unreadable else _next_round(upkeep),
    }


def _autoscale(entry: Entry, spec: PoolSpec, autoscale: Autoscale, upkeep: Upkeep) -> Json:
    spare_nodes = [
        {"count": number, "since": _instant(since), "due_back": _instant(since and since + autoscale.hold)}
        for since, number in Counter(upkeep.spare_since).items()
    ]
    change = entry.next_least
    return {
        "least": upkeep.due.least_of(spec),
        "next_least": change and {"time": _instant(change[0]), "size": change[1]},
        "max": autoscale.max,
        "hold_seconds": autoscale.hold,
        "spare": autoscale.spare,
        "grew_for": upkeep.grew_for or None,
        "spare_nodes": None if upkeep.unreadable else spare_nodes,
    }


def _repair(repair: Repair, upkeep: Upkeep) -> Json:
    return {
        "after_seconds": repair.after,
        "max_unhealthy": repair.max_unhealthy,
        "replace_drained": repair.replace_drained,
        "unhealthy": [_fault(name, upkeep.faults[name]) for name in _names(upkeep.faults)],
        "replaced": _names(upkeep.replaced),
    }


def _fault(name: str, fault: Fault) -> Json:
    return {
        "name": name,
        "fault": fault.cause,
        "since": _instant(fault.since),
        "replaced_from": _instant(fault.replaced_from),
        "held_back": fault.is_held_back,
    }


def _next_round(upkeep: Upkeep) -> Json:
    due = upkeep.due
    return {
        "adds": [{"name": name, "reason": due.adding[name]} for name in _names(due.adding)],
        "gives_back": [{"name": name, "reason": due.nodes[name]} for name in _names(due.nodes)],
        "grows_for": due.grew_for or None,
        "notes": [{"code": each.code, "nodes": _names(each.nodes), "summary": each.summary} for each in upkeep.notes],
    }


def _names(names: Iterable[str]) -> list[str]:
    return sorted(names, key=natural)


def _instant(when: int | None) -> str | None:
    return None if when is None else times.in_iso(when)
