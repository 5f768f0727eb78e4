"""`pulumi-spur history` and `pulumi-spur usage`."""

import gc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax import time_zones, times, values
from pulumi_spur_provider.plan.syntax.diagnostics import hosts

from .._review.text import printable
from . import tables
from .site import F, opened, site_options

if TYPE_CHECKING:
    from pulumi_spur_provider.plan.model.fleet import Machine
    from pulumi_spur_provider.plan.model.history import History
    from pulumi_spur_provider.plan.status.accounts import Loan, Span


def _shared_options(command: F) -> F:
    for option in (
        click.option("--format", "form", type=click.Choice(["text", "json", "csv"]), default="text", show_default=True),
        click.option(
            "--timezone",
            "zone",
            metavar="NAME",
            type=time_zones.zone,
            default="UTC",
            show_default=True,
            help="Of all dates.",
        ),
        click.option("--until", metavar="DATE", help="End just before this. The default is now."),
        click.option("--since", metavar="DATE", help='Begin at this, as in 2027-03-01, March or "last Tuesday".'),
    ):
        command = option(command)
    return command


@click.command()
@click.option(
    "--nodes", metavar="HOSTLIST", multiple=True, help="Show only these nodes, and who had them at the start."
)
@_shared_options
@site_options
def history(nodes: tuple[str, ...], since: str | None, until: str | None, zone: str, form: str, **site: Any) -> None:
    """Show when nodes changed hands, from whom to whom, and why."""
    from . import history_output

    names = frozenset(_checked("--nodes", lambda: values.names_in_order(list(nodes)))) if nodes else None
    found = _read_site(since, until, zone, **site)
    if names and (strangers := names.difference(found.machines, (loan.node for loan in found.loans))):
        _warn(f"neither Spur nor the history knows {hosts(strangers)}.")
    entries = history_output.select(found.history, names, found.span)
    if form == "text":
        click.echo(history_output.text(entries, names or frozenset(), found.loans, found.span, zone))
    else:
        _print(form, history_output.COLUMNS, history_output.rows(entries, zone))


@click.command()
@click.option("--by", type=click.Choice(["stack", "pool"]), default="pool", show_default=True)
@click.option(
    "--picture",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also draw who held how many nodes over time, as SVG.",
)
@_shared_options
@site_options
def usage(
    by: str, picture: Path | None, since: str | None, until: str | None, zone: str, form: str, **site: Any
) -> None:
    """Show how many node-hours and GPU-hours each stack or pool has borrowed."""
    from pulumi_spur_provider.plan.status import accounts

    from . import usage_output, usage_picture

    if picture and picture.suffix.lower() not in ("", ".svg"):
        raise click.BadParameter("the picture is an SVG, so its name must end in .svg.", param_hint="--picture")
    found = _read_site(since, until, zone, **site)
    span = found.span._replace(end=min(found.span.end, found.now))
    loans = accounts.by_account(found.loans, span, by_pool=by == "pool")
    if unknown := {loan.node for each in loans.values() for loan in each if loan.gpus is None}:
        _warn(f"the GPUs of {hosts(unknown)} are not counted, as neither Spur nor the history has their number.")
    totals = [accounts.usage(account, each) for account, each in loans.items()]
    if picture:
        try:
            picture.write_text(usage_picture.render(loans, span, zone, by_pool=by == "pool"), encoding="utf-8")
        except OSError as error:
            raise click.FileError(str(picture), error.strerror) from None
    if form == "text":
        click.echo(usage_output.text(totals, span, zone, by_pool=by == "pool"))
    else:
        _print(form, usage_output.COLUMNS, usage_output.rows(totals, span, zone))


@dataclass(frozen=True)
class _SiteHistory:
    """The site's history, and the span that the command asks about."""

    history: "History"
    machines: Mapping[str, "Machine"]
    loans: list["Loan"]
    span: "Span"
    now: int


def _read_site(
    since: str | None, until: str | None, zone: str, kubeconfig: str | None, **connection: Any
) -> _SiteHistory:
    """Read the history from the site, and warn if it does not cover the span."""
    from pulumi_spur_provider.kubernetes import history as stored_history
    from pulumi_spur_provider.plan.model.history import oldest_kept
    from pulumi_spur_provider.plan.status import accounts
    from pulumi_spur_provider.run.sources import Live

    gc.disable()  # a long history is many objects that all stay until the command ends
    click.get_current_context().call_on_close(gc.enable)
    with opened(**connection, live=True) as source:
        assert isinstance(source, Live)
        now = source.now
        start, end = _read_dates(since, until, now, zone)
        if not source.fleet.cluster.running:
            raise SpurError("no cluster is running. The history is kept in the cluster, and goes with it.")
        found, fleet = stored_history.read(source.api(kubeconfig)), source.fleet
    loans = accounts.loans(found, fleet, now)
    first = min([now, *(loan.span.start for loan in loans), *(entry.time for entry in found.entries[:1])])
    start = first if start is None else start
    if end <= first:
        _warn(f"the history has nothing before {times.in_words(first, zone)}.")
    known_since = accounts.known_since(found, loans, now)
    if known_since and start < known_since:
        _warn(f"the history goes back to {times.in_words(known_since, zone)}. Loans that ended earlier are missing.")
    if unended := {loan.node for loan in loans if loan.lacks_its_end and loan.span.start < end}:
        _warn(
            f"no entry says when a loan of {hosts(unended)} ended. It counts until the next holder got the node, "
            "or not at all if the node has left the cluster since."
        )
    return _SiteHistory(found, fleet.machines, loans, accounts.Span(min(max(start, oldest_kept(now)), end), end), now)


def _read_dates(since: str | None, until: str | None, now: int, zone: str) -> tuple[int | None, int]:
    """Return the Unix times of --since, if it is given, and of --until."""

    def read(option: str, typed: str, after: int | None = None) -> int:
        from . import dates  # slow to import

        return int(_checked(option, lambda: dates.read(typed, now, zone, after)))

    start = None if since is None else read("--since", since)
    end = now + 1 if until is None else min(read("--until", until, start), now + 1)
    if start is not None and start >= end:
        then = "now" if end > now else "--until"
        raise click.UsageError(
            f"--since ({times.in_words(start, zone)}) is not before {then} ({times.in_words(end, zone)}). "
            "A day or a month stands for its start, so give the one after it as --until."
        )
    return start, end


def _checked(option: str, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except ValueError as error:
        raise click.BadParameter(printable(str(error)), param_hint=option) from None


def _print(form: str, columns: tuple[str, ...], rows: list[dict[str, tables.Value]]) -> None:
    if form == "json":
        click.echo(tables.as_json(rows))
    else:
        click.echo(tables.as_csv(columns, rows), nl=False)


def _warn(text: str) -> None:
    click.echo(printable(f"Warning: {text}"), err=True)
