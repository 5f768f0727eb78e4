"""`pulumi-spur generate`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax import node_names as naming
from pulumi_spur_provider.plan.syntax.diagnostics import Report, as_lines
from pulumi_spur_provider.plan.syntax.hostlist import HostlistError

from .._files import replace_file
from .._review.text import printable
from .site import observed, opened, site_options

_SETTINGS = {"controller": "spur:controller", "ca_certificate": "spur:caCertificate", "caller": "spur:caller"}


@click.command()
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="-",
    help="Write it to this file, unless that mentions pulumi_spur. The default is standard output.",
)
@click.option(
    "--node-names",
    metavar="MEMBER=NODE,...",
    type=naming.read,
    help="The cluster's node_names, if a Node's name differs from Spur's by more than a domain.",
)
@site_options
def generate(output: str, node_names: naming.NodeNames | None, kubeconfig: str | None, **connection: Any) -> None:
    """Write a program that adopts the running cluster as it is.

    It has a pool for each group of workers that share labels and taints that were set by hand.
    It changes nothing in Spur or Kubernetes.
    """
    from pulumi_spur_provider.plan.adoption.proposal import propose

    from . import generate_text

    report = Report()
    with opened(**connection) as source:
        site = observed(source, kubeconfig, must_reach=bool(kubeconfig))
        try:
            proposal = propose(replace(site, node_names=node_names or site.node_names), report)
        except HostlistError as error:
            raise SpurError(f"a member has a name that no program can select: {error}") from None
    if proposal is None:
        raise SpurError(as_lines(report.errors))

    path = _lasting_path(kubeconfig) if kubeconfig else None
    from_config = bool(kubeconfig) and path is None
    program = generate_text.render(proposal, path, kubeconfig_is_in_config=from_config)
    if output == "-":
        click.echo(program, nl=False)
    else:
        save(program, Path(output))
        click.echo(printable(f"Wrote the program to {output}."), err=True)
    notes = [note.with_code for note in report.notes]
    if from_config:
        notes.append("give the stack its kubeconfig, with `pulumi config set --secret kubeconfig < FILE`.")
    if settings := [setting for option, setting in _SETTINGS.items() if connection[option]]:
        notes.append(f"set {', '.join(settings)} with `pulumi config set`, to what you gave this command.")
    for note in notes:
        click.echo(printable(f"Note: {note}"), err=True)


def save(program: str, path: Path) -> None:
    """Write the program in one step. Refuse to replace one that may declare pools, as an update would delete them."""
    try:
        if path.is_file() and b"pulumi_spur" in path.read_bytes():
            raise SpurError(
                f"{path} mentions pulumi_spur, so it was not replaced: the next update would delete the pools that "
                "only it declares. Give --output another file."
            )
        replace_file(path, program.encode())
    except OSError as error:
        raise SpurError(f"cannot write {path}: {error.strerror or error}.") from None


def _lasting_path(kubeconfig: str) -> str | None:
    """Return the absolute path of a kubeconfig's file. None for its text, which is a secret, and for a pipe."""
    try:
        path = Path(kubeconfig).expanduser().absolute()
        is_file = path.is_file()
    except (OSError, RuntimeError):  # text that cannot be a path
        return None
    return str(path) if is_file and not str(path).startswith(("/dev/fd/", "/dev/stdin", "/proc/")) else None
