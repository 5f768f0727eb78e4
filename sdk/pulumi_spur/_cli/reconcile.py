"""The command `pulumi-spur reconcile`."""

import sys
import time
from pathlib import Path

import click

from pulumi_spur_provider.engine.plain_text import plain
from pulumi_spur_provider.plan.syntax import values


def _duration(_context: click.Context, _option: click.Parameter, written: str | None) -> int | None:
    try:
        return None if written is None else values.seconds(written)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option("--stack", "-s", metavar="NAME", help="The default is the selected one, as for pulumi.")
@click.option(
    "--cwd",
    "-C",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    help="The project's directory. The default is this one.",
)
@click.option("--every", metavar="DURATION", callback=_duration, help="Repeat until stopped, such as every 5m.")
def reconcile(stack: str | None, cwd: Path, every: int | None) -> None:
    """Apply what time and the fleet have made due, and no edit of the program.

    It exits with 0 if all is well or the stack is locked, with 1 on a failure, and with 3 if it changed nothing
    because a person is needed, as for an edit that was never applied.
    """
    from .._reconcile import rounds
    from .._reconcile.stack import Stack
    from .._reconcile.stopping import Stop

    stop = Stop()
    opened = Stack(cwd, stack, stop, _write)
    stop.listen()
    sys.exit(rounds.run(opened, every, stop, _write))


def _write(text: str) -> None:
    """Print each line of the text after the time in UTC."""
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    for line in filter(str.strip, text.splitlines()):
        click.echo(f"{now} {plain(line.expandtabs(4))}")
