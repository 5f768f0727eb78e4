"""Which nodes a selection matches, and what an edit of it drops."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from ..model.claims import Member
from ..model.fleet import Fleet, Machine
from ..specs.specs import PoolSpec, Requires, Selection
from ..syntax import labels
from ..syntax.diagnostics import Report, closest, hint, hosts, hosts_are, misspelt, quote, some
from ..syntax.quantity import MIB, show_memory
from . import spur_labels

Criterion = tuple[str, Callable[[Machine], bool]]


def in_union(selection: Selection, name: str, machine: Machine) -> bool:
    """Return whether `nodes`, `partition` or `selector` takes the node, before `requires` and `exclude` narrow that."""
    return (
        selection.everything
        or (selection.nodes is not None and name in selection.nodes)
        or selection.partition in machine.partitions
        or (selection.selector is not None and _has_labels(machine, selection.selector))
    )


def _has_labels(machine: Machine, selector: Mapping[str, str | list[str]]) -> bool:
    """Return whether the machine has each of the selector's labels. For a list, any of its values will do."""
    for key, wanted in selector.items():
        value = machine.labels.get(key)
        if value != wanted and (isinstance(wanted, str) or value not in wanted):
            return False
    return True


def criteria(requires: Requires) -> Iterator[Criterion]:
    """Yield each condition of `requires`, as its words for messages and a test of a machine."""
    for pair in requires.labels.items():
        yield f"label {'='.join(pair)}", lambda machine, pair=pair: pair in machine.labels.items()  # type: ignore[misc]
    for feature in requires.features:
        yield f"feature {feature}", lambda machine, feature=feature: feature in machine.features  # type: ignore[misc]
    if requires.gpu_type:
        yield f"gpu_type {requires.gpu_type}", lambda machine: _gpus(machine, requires.gpu_type) > 0
    if requires.min_gpus:
        yield f"min_gpus {requires.min_gpus}", lambda machine: _gpus(machine, requires.gpu_type) >= requires.min_gpus
    if requires.min_cpus:
        yield f"min_cpus {requires.min_cpus}", lambda machine: machine.cpus >= requires.min_cpus
    if least := requires.min_memory:
        yield f"min_memory {show_memory(least)}", lambda machine: machine.memory_mb * MIB >= least


def _gpus(machine: Machine, kind: str | None) -> int:
    """Return the machine's number of GPUs of this type, or of all types."""
    if kind is None:
        return machine.gpu_count
    return sum(number for found, number in machine.gpus.items() if found.lower() == kind.lower())


def meets(requires: Requires, machine: Machine) -> bool:
    """Return whether the machine meets every condition of `requires`."""
    return all(holds(machine) for _, holds in criteria(requires))


def matches(selection: Selection, machines: Mapping[str, Machine]) -> list[str]:
    """Return the names of the machines that the selection takes."""
    excluded = selection.excluded
    found = [name for name, machine in machines.items() if in_union(selection, name, machine) and name not in excluded]
    for _, holds in criteria(selection.requires):
        found = [name for name in found if holds(machines[name])]
    return found


def matches_among(selection: Selection, machines: Mapping[str, Machine], names: Iterable[str]) -> set[str]:
    """Return those of `names` that the selection takes. A name that is not in `machines` never matches."""
    return set(matches(selection, {name: machines[name] for name in names if name in machines}))


def inventory(fleet: Fleet, *remembered: Mapping[str, Member]) -> Mapping[str, Machine]:
    """Return the fleet's machines, and the members that are missing from it as they were last seen."""
    missing = {name: Machine() for name in fleet.enrolled if name not in fleet.nodes}
    for members in remembered:
        missing.update((name, member.machine) for name, member in members.items() if name not in fleet.nodes)
    return fleet.machines | missing if missing else fleet.machines


def drops(new: Selection, old: Selection, name: str, machine: Machine) -> bool:
    """Return whether the edit from `old` to `new` drops this member. A change in the fleet alone never does."""
    if name in new.excluded:
        return True
    if not meets(new.requires, machine) and meets(old.requires, machine):
        return True
    if in_union(new, name, machine):
        return False
    if in_union(old, name, machine):
        return True
    # It matches neither selection, so it has changed since it joined through the old partition or the old selector.
    # It is dropped only if the edit keeps neither of those.
    had_partition_or_selector = (old.partition or old.selector) is not None
    keeps_partition = old.partition is not None and old.partition == new.partition
    return had_partition_or_selector and not keeps_partition and not _selector_covers_old_labels(new, old, machine)


def _selector_covers_old_labels(new: Selection, old: Selection, machine: Machine) -> bool:
    """Return whether the new selector takes labels that this member may have had when the old one took it."""
    if old.selector is None or new.selector is None:
        return False
    may_have_had = {
        key: {machine.labels[key]} if machine.labels.get(key) in values else set(values)
        for key, values in old.selected_values.items()
    }
    return all(may_have_had.get(key, set()).intersection(values) for key, values in new.selected_values.items())


def newly_named(new: Selection, old: Selection | None) -> frozenset[str]:
    """Return the names that the edit adds to `nodes`, or stops excluding from it."""
    had = ((old.nodes or frozenset()) - old.excluded) if old else frozenset()
    return (new.nodes or frozenset()) - new.excluded - had


def check(new: Selection, old: Selection | None, machines: Mapping[str, Machine], report: Report) -> None:
    """Report each new or edited part of a selection that matches nothing.

    An unchanged part passes, as its nodes may only be rebooting.
    """

    def is_edited(field: str) -> bool:
        return old is None or getattr(old, field) != getattr(new, field)

    errors = len(report.errors)
    _check_selects_something(new, report)
    _check_nodes(new, old, machines, report)
    _check_exclude(new, old, machines, report)
    if new.partition is not None and is_edited("partition"):
        _check_partition(new.partition, machines, report)
    if new.selector is not None and is_edited("selector"):
        _check_selector(new, old, machines, report)
    if len(report.errors) == errors and is_edited("requires"):
        _check_requires(new, machines, report)
    if isinstance(new, PoolSpec) and (new.pack_by or new.copy_labels):
        matching = [machines[name] for name in matches(new, machines)]
        spur_labels.check_inputs(new, old if isinstance(old, PoolSpec) else None, matching, report)


def _check_selects_something(selection: Selection, report: Report) -> None:
    """Refuse a selection that gives no way to select nodes, or gives one beside `all_nodes`."""
    given = [term for term in ("nodes", "partition", "selector") if getattr(selection, term) is not None]
    if selection.everything and given:
        report.error(
            "all_nodes already takes every node.",
            f"Leave out either it or {' and '.join(given)}.",
            code="conflicting-selection",
            input="all_nodes",
        )
    if not selection.everything and not given:
        whole = ", or say all_nodes=True" if hasattr(selection, "all_nodes") else ""
        report.error("selects no nodes.", f"Give nodes, partition or selector{whole}.", code="missing-selection")


def _check_nodes(new: Selection, old: Selection | None, machines: Mapping[str, Machine], report: Report) -> None:
    """Refuse names that the edit adds to `nodes` and that are not in the fleet."""
    if unknown := newly_named(new, old) - machines.keys():
        meant = {closest(name, machines) for name in sorted(unknown)[:5]}
        fix = "Check the names, and that their agents run."
        if guesses := [name for name in meant if name and name not in (new.nodes or ())]:
            fix = f"Did you mean {hosts(guesses)}?"
        report.error(
            f"nodes: {hosts_are(unknown)} not in the fleet.", fix, code="unknown-node", nodes=unknown, input="nodes"
        )


def _check_exclude(new: Selection, old: Selection | None, machines: Mapping[str, Machine], report: Report) -> None:
    """Warn if a name that the edit adds to `exclude` looks like a misspelling of a node's."""
    added = (new.exclude - old.exclude) if old else new.exclude
    absent = [name for name in added if name not in machines]
    if meant := set(misspelt(absent, machines)) - new.exclude:
        report.warn(
            f"exclude has names that are not in the fleet, and lacks {hosts(meant)}.",
            "Did you mean that?",
            code="misspelt-exclude",
            nodes=meant,
            input="exclude",
        )


def _check_partition(partition: str, machines: Mapping[str, Machine], report: Report) -> None:
    known = {name for machine in machines.values() for name in machine.partitions}
    if partition not in known:
        report.error(
            f"partition {quote(partition)} has no nodes.",
            hint(partition, known, "partitions with nodes"),
            code="partition-matches-nothing",
            input="partition",
        )


def _check_selector(new: Selection, old: Selection | None, machines: Mapping[str, Machine], report: Report) -> None:
    """Refuse a selector that matches no node. If it matches some, check each of its values."""
    selector = new.selected_values
    if any(_has_labels(machine, selector) for machine in machines.values()):
        _check_each_value(selector, old.selected_values if old else {}, machines, report)
        return
    why, fix = _missing_label(selector, list(machines.values()))
    report.error(
        f"selector {new.selector_in_words} matches no node. "
        + (why or "Each pair matches some node, and no node has them all."),
        fix or "Leave a pair out.",
        code="selector-matches-nothing",
        input="selector",
    )


def _check_each_value(
    new: dict[str, list[str]], old: dict[str, list[str]], machines: Mapping[str, Machine], report: Report
) -> None:
    """Report each new value of a selector that no node has.

    It is a warning, as the value may be for nodes that are yet to come. But it is an error if the edit also takes out a
    value that nodes have, because a typing mistake would then wipe those nodes.
    """
    for key, values in new.items():
        known = {machine.labels[key] for machine in machines.values() if key in machine.labels}
        old_values = old.get(key, [])
        if unknown := [value for value in values if value not in known and value not in old_values]:
            dropped_values_in_use = known.intersection(old_values).difference(values)
            say = report.error if dropped_values_in_use else report.warn
            say(
                f"selector: no node has {some(f'{key}={value}' for value in unknown)}.",
                hint(unknown[0], known.difference(values) or known, f"values of {key}"),
                code="unknown-selector-value",
                input="selector",
            )


def _missing_label(wanted: dict[str, list[str]], machines: list[Machine]) -> tuple[str, str]:
    """Return a sentence on the first wanted label that no machine has, and a hint. Both are empty if there is none."""
    values = defaultdict(set)
    for machine in machines:
        for key, value in machine.labels.items():
            values[key].add(value)
    for key, any_of in wanted.items():
        if key not in values:
            return f"None has the label {quote(key)}.", hint(key, values, "labels")
        if values[key].isdisjoint(any_of):
            pairs = some((f"{key}={value}" for value in any_of), separator=" or ")
            if len(listed := [each.strip() for each in any_of[0].split(",")]) > 1:
                return f"None has {pairs}.", f"For any of several values, give a list: {json.dumps(listed)}."
            return f"None has {pairs}.", hint(any_of[0], values[key], f"values of {key}")
    return "", ""


def _check_requires(selection: Selection, machines: Mapping[str, Machine], report: Report) -> None:
    """Apply the conditions of `requires` in turn, and refuse the first that leaves no node."""
    requires = selection.requires
    if not any(criteria(requires)) or _any_qualifies(selection, machines):
        return
    left = [machine for name, machine in machines.items() if in_union(selection, name, machine)]
    passed = [selection.in_words]
    for criterion, holds in criteria(requires):
        if not any(map(holds, left)):
            kind, _, wanted = criterion.partition(" ")
            why, fix = _explain_unmet(kind, wanted, requires, left)
            report.error(
                f"requires {criterion}, which none of the {len(left)} nodes matching {some(passed)} has. {why}".strip(),
                fix,
                code="requires-matches-nothing",
                input="requires",
            )
            return
        left = list(filter(holds, left))
        passed.append(criterion)


def _any_qualifies(selection: Selection, machines: Mapping[str, Machine]) -> bool:
    """Return whether a selected machine meets every condition of `requires`. It stops at the first that does."""
    left: Iterator[Machine] = (machine for name, machine in machines.items() if in_union(selection, name, machine))
    for _, holds in criteria(selection.requires):
        left = filter(holds, left)
    return any(left)


def _explain_unmet(kind: str, wanted: str, requires: Requires, machines: list[Machine]) -> tuple[str, str]:
    """Return what the machines have in place of a required label, feature, GPU type or minimum, and what to do."""
    if kind == "label":
        return _missing_label({key: [value] for key, value in requires.labels.items()}, machines)
    if kind == "feature":
        return "", hint(wanted, {feature for machine in machines for feature in machine.features}, "features there")
    if kind == "gpu_type":
        return "", hint(wanted, {gpu_type for machine in machines for gpu_type in machine.gpus}, "GPU types there")
    return f"The most is {_most(kind, requires, machines)}.", f"Lower {kind}, or select other nodes."


def _most(kind: str, requires: Requires, machines: list[Machine]) -> int | str:
    """Return the most GPUs, CPUs or memory that any of the machines has, for the minimum that `kind` names."""
    if kind == "min_gpus":
        return max((_gpus(machine, requires.gpu_type) for machine in machines), default=0)
    if kind == "min_cpus":
        return max((machine.cpus for machine in machines), default=0)
    return show_memory(max((machine.memory_mb for machine in machines), default=0) * MIB)


def check_members(members: Mapping[str, Member], report: Report, *, in_pool: bool) -> None:
    """Warn of members that no longer match, and of zones that cannot be Node labels."""
    if unmatched := [name for name, member in members.items() if not member.matches]:
        without = ", without the node type" if in_pool else ""
        report.warn(
            f"{hosts_are(unmatched)} no longer matched by the selection, and will stay{without}.",
            f'To remove and wipe, add "{hosts(unmatched)}" to exclude.',
            code="member-no-longer-matches",
            nodes=unmatched,
            input="exclude",
        )
    if invalid := {name: m.zone for name, m in members.items() if m.zone and not labels.is_value(m.zone)}:
        report.warn(
            f"the zone of {hosts(invalid)} ({some(map(quote, sorted(set(invalid.values()))))}) is not a Kubernetes "
            f"label value, so their Nodes get no {labels.ZONE}.",
            "Relabel them in Spur, or set zone_label.",
            code="invalid-zone-label",
            nodes=invalid,
        )
