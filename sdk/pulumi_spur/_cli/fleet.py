"""`pulumi-spur fleet`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax import values
from pulumi_spur_provider.plan.syntax.diagnostics import Diagnostic, Report, as_lines

from .._review.text import printable
from .site import observed, opened, site_options

if TYPE_CHECKING:
    from pulumi_spur_provider.plan.model.fleet import Fleet
    from pulumi_spur_provider.plan.specs.specs import Selection

_NEEDS_A_PERSON = 3  # 1 is an error, and 2 a wrong command line
_ONLY_DUE = ("growth-due", "loan-due")  # the next round sees to these, and nothing is wrong


@click.command()
@click.option("--nodes", metavar="HOSTLIST", multiple=True, help="Show these nodes.")
@click.option("--partition", "partitions", metavar="NAME", multiple=True, help="Show the nodes of this one partition.")
@click.option("--selector", metavar="KEY=VALUE,...", multiple=True, help="Show the nodes with all these labels.")
@click.option("--format", "form", type=click.Choice(["text", "json", "prometheus"]), default="text", show_default=True)
@click.option("--check", is_flag=True, help=f"Exit with {_NEEDS_A_PERSON} if anything at the site needs a person.")
@click.option(
    "--grace",
    metavar="DURATION",
    type=values.seconds,
    default="30m",
    show_default=True,
    help="How long reconcile has for what is due, before that counts as overdue.",
)
@site_options
def fleet(
    nodes: tuple[str, ...],
    partitions: tuple[str, ...],
    selector: tuple[str, ...],
    form: str,
    check: bool,
    grace: int,
    kubeconfig: str | None,
    **connection: Any,
) -> None:
    """Show who has each node, since when, why and until when.

    --nodes, --partition and --selector try out a selection. They are a union, as in a program.
    """
    from pulumi_spur_provider.plan.status import holdings, problems

    from . import fleet_json, fleet_text

    are_gauges = form == "prometheus"
    if are_gauges and (nodes or partitions or selector):
        raise click.UsageError(
            "--format prometheus is about the whole site. Leave out --nodes, --partition and --selector, and select "
            "by label in Prometheus."
        )
    wanted = _selection(nodes, partitions, selector)
    with opened(**connection) as source:
        # A check and the gauges go on without Kubernetes, as a control plane that is down is among the things to name.
        site = observed(source, kubeconfig, must_reach=bool(kubeconfig) and not (check or are_gauges))
        selected = _matches(wanted, site.fleet) if wanted else None
        found = holdings.list_holdings(site)
        report = problems.find(found, grace)
    if form == "json":
        click.echo(fleet_json.render(found, selected, report))
    elif are_gauges:
        from . import fleet_prometheus

        click.echo(fleet_prometheus.render(found, report), nl=False)
        _print_findings(report.errors + report.warnings)
    else:
        click.echo(fleet_text.render(found, selected, report if check else None))
        _print_findings(report.warnings if check else report.errors + report.warnings, selected)
    if check and report.errors:
        sys.exit(_NEEDS_A_PERSON)


def _print_findings(findings: list[Diagnostic], selected: frozenset[str] | None = None) -> None:
    """Print each finding to stderr. One that names only nodes which are not `selected` is marked so."""
    for finding in findings:
        label = "Note" if finding.code in _ONLY_DUE else "Warning"
        if selected is not None and finding.nodes and selected.isdisjoint(finding.nodes):
            label += " about other nodes"
        click.echo(printable(f"{label}: {finding.with_code}"), err=True)


def _selection(nodes: tuple[str, ...], partitions: tuple[str, ...], selector: tuple[str, ...]) -> "Selection | None":
    from pulumi_spur_provider.plan.specs import inputs
    from pulumi_spur_provider.plan.specs.specs import Selection

    if len(partitions) > 1:
        raise click.UsageError("a selection has one partition, as in a program. Give --partition once.")
    partition = partitions[0] if partitions else None
    given = {"nodes": nodes or None, "partition": partition, "selector": ",".join(selector) if selector else None}
    report = Report()
    wanted = inputs.parse(Selection, given, report) if nodes or selector or partitions else None
    _raise_errors(report)
    return wanted


def _matches(wanted: "Selection", fleet: "Fleet") -> frozenset[str]:
    from pulumi_spur_provider.plan.selection import selection

    machines, report = selection.inventory(fleet), Report()
    selection.check(wanted, None, machines, report)
    _raise_errors(report)
    return frozenset(selection.matches(wanted, machines))


def _raise_errors(report: Report) -> None:
    if report.errors:
        raise SpurError(as_lines(report.errors))
