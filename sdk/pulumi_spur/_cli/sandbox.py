"""`pulumi-spur tools` and `pulumi-spur sandbox`."""

import shlex
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from .sandbox_commands import COMMANDS


@click.command()
def tools() -> None:
    """Find or install Pulumi and Kubernetes. The last line is one directory that holds all of it."""
    from pulumi_spur_sandbox.tools import ensure_tools

    click.echo(ensure_tools())


@click.group(commands=COMMANDS, invoke_without_command=True, subcommand_metavar="[COMMAND [ARGS]...]")
@click.option("--fleet", metavar="FILE", help="The machines, as YAML or JSON. The default has 22.")
@click.option(
    "--generation",
    type=click.Choice(["v0.14", "v0.12", "v0.9", "v0.8.0"]),
    metavar="RELEASE",
    default="v0.12",
    show_default=True,
    help="The Spur to answer as: v0.14, which here requires native auth, v0.12, v0.9 or v0.8.0.",
)
@click.option("--speed", type=click.FloatRange(1, 600), default=60, show_default=True, help="Times real time.")
@click.option("--env-file", type=click.Path(dir_okay=False, path_type=Path), help="Also write the variables there.")
@click.pass_context
def sandbox(context: click.Context, /, fleet: str | None, generation: Any, speed: float, env_file: Path | None) -> None:
    """Run a Spur site on loopback until Ctrl-C, and print the variables to export.

    They also give Pulumi a temporary state of its own, so that nothing of a real site or backend is used.

    In a terminal that has them, a COMMAND acts on that sandbox. NODES are hostlists, such as "gpu[01-04]".
    """
    if context.invoked_subcommand is None:
        _run(fleet, generation, speed, env_file)
        return
    for name in context.params:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(
                f"--{name.replace('_', '-')} is for starting a sandbox. Leave it out of `{context.invoked_subcommand}`."
            )


def _run(fleet: str | None, generation: Any, speed: float, env_file: Path | None) -> None:
    from pulumi_spur_sandbox.host.processes import write_private
    from pulumi_spur_sandbox.sandbox import Sandbox
    from pulumi_spur_sandbox.terminal import control
    from pulumi_spur_sandbox.terminal.commands import Commands
    from pulumi_spur_sandbox.tools import pulumi_environment

    site = Sandbox(
        fleet, generation=generation, speed=speed, auth="required" if generation == "v0.14" else "permissive"
    )
    with tempfile.TemporaryDirectory(prefix="spur-pulumi-") as state, suppress(KeyboardInterrupt):
        pulumi = pulumi_environment(Path(state))
        with site, control.serve(Commands(site).run) as address:
            variables = site.environment | {control.VARIABLE: address} | pulumi
            exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
            if env_file:
                try:
                    write_private(env_file, exports)
                except OSError as error:
                    raise click.FileError(str(env_file), error.strerror) from None
            click.echo(exports, nl=False)
            how = f"Run `source {env_file}`" if env_file else "Paste the lines above"
            click.echo(f"# {len(site.nodes)} nodes are up. {how} in another terminal. Ctrl-C stops it.", err=True)
            while True:  # a signal that another thread catches does not wake an endless wait
                time.sleep(0.2)
