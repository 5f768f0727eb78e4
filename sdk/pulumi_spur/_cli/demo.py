"""`pulumi-spur demo`."""

import sys
import tempfile
from pathlib import Path

import click

from pulumi_spur_provider.plan.syntax.hostlist import fold

_PROGRAM = Path(__file__).with_name("quickstart.txt")  # a link to the example, which a wheel holds as a copy
_EDIT = ("size=4", "size=5")


@click.command()
def demo() -> None:
    """Run the real Pulumi CLI against the sandbox: preview, up, an edit, its diff, up and destroy."""
    from pulumi_spur_sandbox.project import Project
    from pulumi_spur_sandbox.sandbox import Sandbox
    from pulumi_spur_sandbox.tools import ensure_tools

    ensure_tools()
    with tempfile.TemporaryDirectory(prefix="spur-demo-") as temporary, Sandbox() as site:
        directory = Path(temporary)
        (directory / "Pulumi.yaml").write_text("name: quickstart\nruntime: python\n")
        program = directory / "__main__.py"
        program.write_text(_PROGRAM.read_text())
        project = Project(directory, directory / "pulumi", site.environment)

        def pulumi(*arguments: str) -> None:
            _heading(f"$ pulumi {' '.join(arguments)}")
            colour = "always" if sys.stdout.isatty() else "never"
            project.run(
                *arguments, "--color", colour, "--suppress-progress", show=lambda text: click.echo(text, nl=False)
            )

        def members() -> None:
            _heading(f"Spur's cluster now has {fold(site.operator.members()) or 'no nodes'}.")

        _heading(f"The sandbox's fleet is {fold(site.nodes)}, and this is the program:")
        click.echo(program.read_text())
        pulumi("preview")
        pulumi("up", "--yes", "--skip-preview")
        members()
        _heading("An edit lends one more GPU node: {} becomes {}.".format(*_EDIT))
        program.write_text(program.read_text().replace(*_EDIT))
        pulumi("preview", "--diff")
        pulumi("up", "--yes", "--skip-preview")
        members()
        pulumi("destroy", "--yes", "--skip-preview")
        members()


def _heading(text: str) -> None:
    click.secho(f"\n{text}\n", bold=True)
