"""`pulumi-spur snapshot`."""

from typing import Any

import click

from pulumi_spur_provider.plan.syntax.diagnostics import count

from .site import kubernetes_of, opened, site_options


@click.command()
@click.option("-o", "--output", metavar="FILE", default="-", help="The default is standard output.")
@site_options
def snapshot(output: str, kubeconfig: str | None, **connection: Any) -> None:
    """Save what a preview reads from Spur and Kubernetes. With SPUR_SNAPSHOT=FILE, a preview needs neither."""
    from pulumi_spur_provider.run.snapshot import take

    with opened(**connection, live=True) as source:
        taken = take(source, kubernetes_of(source, kubeconfig))
    try:
        with click.open_file(output, "w", encoding="utf-8", atomic=output != "-") as file:
            file.write(taken.text())
    except OSError as error:
        raise click.FileError(output, error.strerror) from None
    if output != "-":
        click.echo(f"Saved {count(len(taken.fleet.nodes), 'node')} to {output}.", err=True)
