"""`pulumi-spur fleet`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax.diagnostics import Report, as_lines, count, quote, some
from pulumi_spur_provider.plan.syntax.hostlist import fold, natural

from .._review.text import printable
from .site import kubernetes_of, opened, site_options

if TYPE_CHECKING:
    from pulumi_spur_provider.plan.model.observation import Observation

_HEADER = ("HELD BY", "ZONE", "STATE", "COUNT", "NODES", "JOBS")
_WIDEST = 48  # a longer cell pushes its own row aside, and is never cut: a hostlist is there to be pasted
_JOBS_NAMED = 3


@click.command()
@click.option("--nodes", metavar="HOSTLIST", multiple=True, help="Show these nodes.")
@click.option("--partition", "partitions", metavar="NAME", multiple=True, help="Show the nodes of this one partition.")
@click.option("--selector", metavar="KEY=VALUE,...", multiple=True, help="Show the nodes with all these labels.")
@site_options
def fleet(
    nodes: tuple[str, ...],
    partitions: tuple[str, ...],
    selector: tuple[str, ...],
    kubeconfig: str | None,
    **connection: Any,
) -> None:
    """Show who holds each node, with its zone, state and batch jobs.

    --nodes, --partition and --selector try out a selection. They are a union, as in a program.
    """
    from pulumi_spur_provider.plan.model.observation import Observation, Unmanaged
    from pulumi_spur_provider.plan.selection import selection
    from pulumi_spur_provider.plan.specs import inputs
    from pulumi_spur_provider.plan.specs.specs import Selection
    from pulumi_spur_provider.plan.syntax.node_names import SAME_NAMES

    if len(partitions) > 1:
        raise click.UsageError("a selection has one partition, as in a program. Give --partition once.")
    partition = partitions[0] if partitions else None
    given = {"nodes": nodes or None, "partition": partition, "selector": ",".join(selector) if selector else None}
    report = Report()
    wanted = inputs.parse(Selection, given, report) if nodes or selector or partition is not None else None
    _raise_errors(report)
    with opened(**connection) as source:
        view = kubernetes_of(source, kubeconfig)
        objects = view.objects if view else None
        site = Observation(
            source.fleet, "", objects or Unmanaged(), node_names=(objects and objects.node_names) or SAME_NAMES
        )
    machines, status = selection.inventory(site.fleet), site.fleet.cluster
    shown = list(machines)
    heading = f"The fleet has {count(len(machines), 'node')}, and " + (
        f"its cluster is {status.phase}." if status.running else "runs no cluster."
    )
    if wanted:
        selection.check(wanted, None, machines, report)
        _raise_errors(report)
        shown = selection.matches(wanted, machines)
        heading += f" The selection matches {len(shown):,}: {fold(shown)}"
    click.echo(printable(heading) + "\n")
    click.echo(_table([_HEADER, *_rows(site, sorted(shown, key=natural))]))
    for warning in _warnings(site):
        click.echo(printable(f"Warning: {warning}"), err=True)


def _warnings(site: "Observation") -> list[str]:
    from pulumi_spur_provider.plan.membership import control_plane
    from pulumi_spur_provider.plan.nodes import readiness

    report = Report()
    control_plane.check_quorum(site.fleet.cluster, report)
    readiness.check_workers(site.fleet.cluster.workers, site, report)
    readiness.check_resets(site.fleet.cluster.workers, site, report)
    return list(map(str, report.warnings))


def _raise_errors(report: Report) -> None:
    if report.errors:
        raise SpurError(as_lines(report.errors))


def _rows(site: "Observation", names: list[str]) -> Iterator[tuple[str, ...]]:
    from pulumi_spur_provider.plan.model.census import holders

    from .._review.model import holder_order

    fleet = site.fleet
    held, groups = holders(fleet, site.record if site.seen else None), defaultdict(list)
    for name in names:
        zone = fleet.nodes[name].machine.zone(site.record.zone_label) if name in fleet.nodes else None
        groups[held[name], zone or "-", _state(site, name)].append(name)
    for key in sorted(groups, key=lambda key: (holder_order(key[0]), *map(natural, key))):
        jobs = [f"{job.id} {quote(job.name)} of {job.user}" for job in fleet.jobs_on(groups[key])]
        hidden = "hidden from this caller" if any(map(fleet.busy, groups[key])) else ""
        yield *key, f"{len(groups[key]):,}", fold(groups[key]), some(jobs, _JOBS_NAMED) or hidden


def _state(site: "Observation", name: str) -> str:
    from pulumi_spur_provider.plan.nodes import readiness

    node, k0s = site.fleet.nodes.get(name), site.fleet.cluster.components.get(name)
    state, reason = (node.unfit or (node.state, "")) if node else ("missing", "")
    state += f" ({quote(reason)})" if reason else ""
    if k0s and k0s.state != "active":
        return f"{state}, k0s {k0s.state}"
    if k0s and k0s.role != "controller" and site.seen and (found := readiness.condition(site.node(name))) != "Ready":
        return f"{state}, {found}"
    return state


def _table(rows: list[tuple[str, ...]]) -> str:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(len(cell) for cell in column if len(cell) <= _WIDEST) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
