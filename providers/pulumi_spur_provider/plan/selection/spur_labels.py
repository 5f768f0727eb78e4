"""What a preview says of the Spur labels that a pool packs by, or copies to its Nodes."""

from collections.abc import Collection, Mapping

from ..model.claims import Member
from ..model.fleet import Machine
from ..specs.specs import SET_ON_EVERY_NODE, PoolSpec
from ..syntax import labels
from ..syntax.diagnostics import Report, count, hint, hosts, hosts_are, quote, some


def check_inputs(new: PoolSpec, old: PoolSpec | None, matching: Collection[Machine], report: Report) -> None:
    """Check a pool's `pack_by` and `copy_labels` against the `matching` machines.

    As with a selection, only a label that this edit adds must be found in the fleet.
    """
    for key in sorted(new.labels.keys() & new.copied_labels):
        by = "pack_by" if key == new.pack_by else "copy_labels"
        summary = f"labels sets {quote(key)}, which {by} copies from Spur."
        report.error(summary, "Leave it out of labels.", code="conflicting-labels", input="labels")
    # An empty value names no rack, so it does not count for pack_by.
    known = {key for machine in matching for key, value in machine.labels.items() if value or key != new.pack_by}
    if matching:
        for key in sorted(set(new.copy_labels).difference(known, old.copy_labels if old else ())):
            summary = f"copy_labels: {_none_has(key, new, matching)}"
            report.warn(summary, hint(key, known, "labels there"), code="label-not-found", input="copy_labels")
    _check_pack_by(new, old, matching, known, report)


def _check_pack_by(
    new: PoolSpec, old: PoolSpec | None, matching: Collection[Machine], known: set[str], report: Report
) -> None:
    """Refuse a new `pack_by` that no matching machine has. Warn of one that cannot be copied, or has no effect."""
    if new.pack_by is None:
        return
    is_new = old is None or old.pack_by != new.pack_by
    if is_new and matching and new.pack_by not in known:
        summary = f"pack_by: {_none_has(new.pack_by, new, matching)}"
        report.error(summary, hint(new.pack_by, known, "labels there"), code="label-not-found", input="pack_by")
    elif is_new and new.pack_by not in (*new.copied_labels, *SET_ON_EVERY_NODE):
        summary = f"packs by {quote(new.pack_by)}, which cannot be a label of its Nodes, so Kubernetes will not see it."
        report.warn(summary, "To copy it, give it another key in Spur.", code="label-not-copied", input="pack_by")
    had_size = old is not None and old.size is not None
    if new.size is None and (is_new or had_size):
        summary = "has no size, so it takes every match, and pack_by has nothing to choose."
        report.warn(summary, "Give it a size, or use copy_labels.", code="nothing-to-pack", input="pack_by")


def _none_has(key: str, spec: PoolSpec, matching: Collection[Machine]) -> str:
    return f"none of the {len(matching):,} nodes matching {spec.in_words} has the label {quote(key)}."


def check_members(new: PoolSpec, old: PoolSpec | None, members: Mapping[str, Member], report: Report) -> None:
    """Warn of members whose Spur labels cannot be copied to their Nodes, or that are in no rack."""
    for key in new.copied_labels:
        values = {name: member.machine.labels.get(key, "") for name, member in members.items()}
        if invalid := {name: value for name, value in values.items() if not labels.is_value(value)}:
            report.warn(
                f"the {key} of {hosts(invalid)} ({some(map(quote, sorted(set(invalid.values()))))}) is not a "
                "Kubernetes label value, so it is not copied to their Nodes.",
                "Relabel them in Spur.",
                code="label-not-copied",
                nodes=invalid,
            )
    _check_racks(new, old, members, report)


def _check_racks(new: PoolSpec, old: PoolSpec | None, members: Mapping[str, Member], report: Report) -> None:
    """Warn of members without the `pack_by` label, and note that a new `pack_by` moves no member."""
    if new.pack_by is None:
        return
    racks = {name: member.machine.labels.get(new.pack_by) for name, member in members.items()}
    if unracked := [name for name, rack in racks.items() if not rack]:
        summary = f"{hosts_are(unracked)} without the label {quote(new.pack_by)}, which the pool packs by."
        fix = "Such nodes are taken last and given back first. Label them in Spur."
        report.warn(summary, fix, code="node-without-rack", nodes=unracked, input="pack_by")
    number = len(set(filter(None, racks.values())))
    if old and old.pack_by != new.pack_by and number > 1:
        summary = f"its members have {count(number, 'value')} of {quote(new.pack_by)}, and pack_by moves none of them."
        report.note(summary, "It applies as the pool grows and shrinks.", code="not-repacked", input="pack_by")
