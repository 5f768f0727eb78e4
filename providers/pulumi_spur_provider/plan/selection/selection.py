"""Which nodes a selection matches, and what an edit of it drops."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from ..model.claims import Member
from ..model.fleet import Fleet, Machine
from ..specs.specs import Requires, Selection
from ..syntax import labels
from ..syntax.diagnostics import Report, closest, hint, hosts, hosts_are, misspelt, quote, some
from ..syntax.quantity import MIB, show_memory

Criterion = tuple[str, Callable[[Machine], bool]]


def in_union(selection: Selection, name: str, machine: Machine) -> bool:
    return (
        selection.everything
        or (selection.nodes is not None and name in selection.nodes)
        or selection.partition in machine.partitions
        or (selection.selector is not None and selection.selector.items() <= machine.labels.items())
    )


def criteria(requires: Requires) -> Iterator[Criterion]:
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
    return sum(number for found, number in machine.gpus.items() if kind is None or found.lower() == kind.lower())


def meets(requires: Requires, machine: Machine) -> bool:
    return all(holds(machine) for _, holds in criteria(requires))


def matches(selection: Selection, machines: Mapping[str, Machine]) -> list[str]:
    found = [
        name
        for name, machine in machines.items()
        if in_union(selection, name, machine) and name not in selection.exclude
    ]
    for _, holds in criteria(selection.requires):
        found = [name for name in found if holds(machines[name])]
    return found


def matches_among(selection: Selection, machines: Mapping[str, Machine], names: Iterable[str]) -> set[str]:
    return set(matches(selection, {name: machines[name] for name in names if name in machines}))


def inventory(fleet: Fleet, *remembered: Mapping[str, Member]) -> Mapping[str, Machine]:
    """The fleet's machines, with the members that are missing from it as they were last seen."""
    missing = {name: Machine() for name in fleet.enrolled if name not in fleet.nodes}
    for members in remembered:
        missing.update((name, member.machine) for name, member in members.items() if name not in fleet.nodes)
    return fleet.machines | missing if missing else fleet.machines


def drops(new: Selection, old: Selection, name: str, machine: Machine) -> bool:
    """Whether the edit from `old` to `new` drops this member. A change in the fleet alone never does."""
    if name in new.exclude:
        return True
    if not meets(new.requires, machine) and meets(old.requires, machine):
        return True
    if in_union(new, name, machine):
        return False
    # One that had stopped matching goes only with every term that it can have come in by.
    same_partition = old.partition is not None and old.partition == new.partition
    as_wide = old.selector is not None and new.selector is not None and new.selector.items() <= old.selector.items()
    replaced = (old.partition or old.selector) is not None and not (same_partition or as_wide)
    return replaced or in_union(old, name, machine)


def newly_named(new: Selection, old: Selection | None) -> frozenset[str]:
    had = (old.nodes or frozenset()) - old.exclude if old else frozenset()
    return (new.nodes or frozenset()) - new.exclude - had


def check(new: Selection, old: Selection | None, machines: Mapping[str, Machine], report: Report) -> None:
    """Each term must match something. One that did is not asked again: its nodes may only be rebooting."""
    errors = len(report.errors)
    given = [term for term in ("nodes", "partition", "selector") if getattr(new, term) is not None]
    if new.everything and given:
        report.error(f"all_nodes already takes every node. Leave out either it or {' and '.join(given)}.")
    if not new.everything and not given:
        whole = ", or say all_nodes=True" if hasattr(new, "all_nodes") else ""
        report.error(f"selects no nodes. Give nodes, partition or selector{whole}.")
    if unknown := newly_named(new, old) - machines.keys():
        meant = {closest(name, machines) for name in sorted(unknown)[:5]}
        advice = "Check the names, and that their agents run."
        if guesses := [name for name in meant if name and name not in (new.nodes or ())]:
            advice = f"Did you mean {hosts(guesses)}?"
        report.error(f"nodes: {hosts_are(unknown)} not in the fleet. {advice}")
    absent = [name for name in new.exclude - (old.exclude if old else frozenset()) if name not in machines]
    if probably := set(misspelt(absent, machines)) - new.exclude:
        report.warn(f"exclude has names that are not in the fleet, and lacks {hosts(probably)}. Did you mean that?")
    if new.partition is not None and (old is None or old.partition != new.partition):
        partitions = {partition for machine in machines.values() for partition in machine.partitions}
        if new.partition not in partitions:
            advice = hint(new.partition, partitions, "partitions with nodes")
            report.error(f"partition {quote(new.partition)} has no nodes. {advice}")
    if new.selector is not None and (old is None or old.selector != new.selector):
        _check_selector(new.selector, machines, report)
    if len(report.errors) == errors and (old is None or old.requires != new.requires):
        _check_requires(new, machines, report)


def _check_selector(selector: dict[str, str], machines: Mapping[str, Machine], report: Report) -> None:
    if any(selector.items() <= machine.labels.items() for machine in machines.values()):
        return
    why = _label_hint(selector, list(machines.values())) or "Each pair matches some node, and no node has them all."
    report.error(f"selector {','.join(map('='.join, selector.items()))} matches no node. {why}")


def _label_hint(wanted: dict[str, str], machines: list[Machine]) -> str:
    values = defaultdict(set)
    for machine in machines:
        for key, value in machine.labels.items():
            values[key].add(value)
    for key, value in wanted.items():
        if key not in values:
            return f"None has the label {quote(key)}. {hint(key, values, 'labels')}"
        if value not in values[key]:
            return f"None has {key}={value}. {hint(value, values[key], f'values of {key}')}"
    return ""


def _check_requires(selection: Selection, machines: Mapping[str, Machine], report: Report) -> None:
    requires = selection.requires
    left = [machine for name, machine in machines.items() if in_union(selection, name, machine)]
    passed = [selection.in_words]
    for criterion, holds in criteria(requires):
        if not any(map(holds, left)):
            advice = {
                "label": _label_hint(requires.labels, left),
                "feature": hint(criterion.partition(" ")[2], {f for m in left for f in m.features}, "features there"),
                "gpu_type": hint(requires.gpu_type or "", {kind for m in left for kind in m.gpus}, "GPU types there"),
                "min_gpus": f"The most is {max((_gpus(m, requires.gpu_type) for m in left), default=0)}.",
                "min_cpus": f"The most is {max((m.cpus for m in left), default=0)}.",
                "min_memory": f"The most is {show_memory(max((m.memory_mb for m in left), default=0) * MIB)}.",
            }[criterion.split()[0]]
            report.error(f"requires {criterion}, which none of the {len(left)} matching {some(passed)} has. {advice}")
            return
        left = list(filter(holds, left))
        passed.append(criterion)


def check_members(members: Mapping[str, Member], report: Report, *, in_pool: bool) -> None:
    """Say what is odd about the chosen nodes."""
    if strays := [name for name, member in members.items() if not member.matches]:
        without = ", without the node type" if in_pool else ""
        report.warn(
            f"{hosts_are(strays)} no longer matched by the selection, and will stay{without}. "
            f'To remove and wipe, add "{hosts(strays)}" to exclude.'
        )
    odd_zones = {name: m.zone for name, m in members.items() if m.zone and not labels.is_value(m.zone)}
    if odd_zones:
        report.warn(
            f"the zone of {hosts(odd_zones)} ({some(map(quote, sorted(set(odd_zones.values()))))}) is no Kubernetes "
            f"label value, so their Nodes get no {labels.ZONE}. Relabel them in Spur, or set zone_label."
        )
