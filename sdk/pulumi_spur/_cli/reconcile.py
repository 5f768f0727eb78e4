"""The command `pulumi-spur reconcile`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pulumi_spur_provider.engine.plain_text import plain
from pulumi_spur_provider.plan.syntax import values

if TYPE_CHECKING:
    from .._reconcile.metrics_file import MetricsFile


def _duration(_context: click.Context, _option: click.Parameter, written: str | None) -> int | None:
    try:
        return None if written is None else values.seconds(written)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


class _Reconcile(click.Command):
    """Counts a wrong option as a failed round, as a timer's --cwd can go missing long after it was set up."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.BadParameter:
            if isinstance(path := ctx.params.get("metrics_file"), Path):
                from .._reconcile.rounds import Result

                _metrics_in(path).record(Result.FAILED)
            raise


@click.command(cls=_Reconcile)
@click.option("--stack", "-s", metavar="NAME", help="The default is the selected one, as for pulumi.")
@click.option(
    "--cwd",
    "-C",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    help="The project's directory. The default is this one.",
)
@click.option("--every", metavar="DURATION", callback=_duration, help="Repeat until stopped, such as every 5m.")
@click.option(
    "--metrics-file",
    metavar="FILE",
    type=click.Path(readable=False, path_type=Path),  # no fault of the file may keep a round from running
    is_eager=True,
    help="Keep the last round's result in this *.prom file, for node-exporter's textfile collector.",
)
def reconcile(stack: str | None, cwd: Path, every: int | None, metrics_file: Path | None) -> None:
    """Apply what time and the fleet have made due, and no edit of the program.

    It exits with 0 if all is well or the stack is locked, with 1 on a failure, and with 3 if it changed nothing
    because a person is needed, as for an edit that was never applied.
    """
    from .._reconcile import rounds
    from .._reconcile.stack import Stack
    from .._reconcile.stopping import Stop

    stop = Stop()
    metrics = _metrics_in(metrics_file) if metrics_file else None
    record = metrics.record if metrics else lambda _: None
    try:
        opened = Stack(cwd, stack, stop, _write)
    except Exception:
        record(rounds.Result.FAILED)
        raise
    stop.listen()
    if metrics:
        metrics.begin(opened.name)
    sys.exit(rounds.run(opened, every, stop, _write, record))


def _metrics_in(path: Path) -> "MetricsFile":
    from .._reconcile.metrics_file import MetricsFile

    return MetricsFile(path, _write)


def _write(text: str) -> None:
    """Print each line of the text after the time in UTC."""
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    for line in filter(str.strip, text.splitlines()):
        click.echo(f"{now} {plain(line.expandtabs(4))}")
