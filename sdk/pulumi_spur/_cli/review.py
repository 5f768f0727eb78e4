"""`pulumi-spur review`."""

import sys
from pathlib import Path

import click

from pulumi_spur_provider.errors import SpurError

_CONDITION_MET = 3  # 1 is an error, and 2 a wrong command line


@click.command()
@click.argument("file", default="-")
@click.option("--format", "form", type=click.Choice(["markdown", "json"]), default="markdown", show_default=True)
@click.option(
    "--fail-on",
    type=click.Choice(["wipe", "rebuild", "pending", "takeover", "warning"]),
    multiple=True,
    help=f"Exit with {_CONDITION_MET} if the preview has one, or cannot rule one out. May be repeated.",
)
@click.option("--svg", type=click.Path(dir_okay=False, path_type=Path), help="Also draw the fleet and the changes.")
def review(file: str, form: str, fail_on: tuple[str, ...], svg: Path | None) -> None:
    """Say which machines a preview takes and wipes, and what that costs.

    It reads the output of `pulumi preview --json` from FILE or standard input, and connects to nothing.
    """
    from .._review import markdown, picture, policy, preview
    from .._review.assess import assess

    result = assess(preview.parse(*_read(file)))
    # As bytes, since a pipe on Windows would otherwise get a code page that lacks some of the characters.
    click.echo((policy if form == "json" else markdown).render(result).encode(), nl=False)
    if svg:
        try:
            svg.write_text(picture.render(result), encoding="utf-8")
        except OSError as error:
            raise click.FileError(str(svg), error.strerror) from None
    if result.errors:
        raise SpurError("the preview failed. Its errors are in the review.")
    if met := [condition for condition in dict.fromkeys(fail_on) if result.conditions[condition]]:
        click.echo(f"Failing on {' and '.join(met)}. {result.verdict}.", err=True)
        sys.exit(_CONDITION_MET)


def _read(file: str) -> tuple[str, str]:
    """Return the preview's text, and what to call it in errors."""
    from pulumi_spur_provider.config import files

    if file != "-":
        return files.read_text(file, "the preview", files.LARGE), f"the preview {file}"
    if sys.stdin.isatty():
        raise click.UsageError("there is no preview to read. Run `pulumi preview --json | pulumi-spur review`.")
    return files.read_stream(sys.stdin.buffer, "the input", files.LARGE), "the input"
