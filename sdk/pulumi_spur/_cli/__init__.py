"""The `pulumi-spur` command."""

import io
import os
import signal
import sys
from typing import Any

import click

from pulumi_spur_provider.engine.plain_text import plain
from pulumi_spur_provider.errors import SpurError

from . import accounts, demo, fleet, generate, reconcile, review, sandbox, snapshot

_SANDBOX_EXTRA = ("cryptography", "jwt", "rattler")


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does with what its encoding lacks
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SpurError as error:
            raise click.ClickException(plain(str(error))) from None
        except ModuleNotFoundError as error:
            if error.name not in _SANDBOX_EXTRA:
                raise
            raise click.ClickException(
                "this needs the sandbox. Install pulumi-spur with the extra [sandbox]."
            ) from None


@click.group(cls=_Commands)
@click.version_option(package_name="pulumi-spur")
def main() -> None:
    """Look at a Spur fleet, review and apply changes to it, and try them with no machines."""
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script that starts us with & has it ignored
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that temporary files are removed


for _command in (
    accounts.history,
    accounts.usage,
    demo.demo,
    fleet.fleet,
    generate.generate,
    reconcile.reconcile,
    review.review,
    sandbox.sandbox,
    sandbox.tools,
    snapshot.snapshot,
):
    main.add_command(_command)
