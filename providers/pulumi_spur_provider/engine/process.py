"""Reading the engine's command from its process, as Pulumi tells neither a provider nor a program of it."""

from functools import cache
from pathlib import PurePath

from ..plan.syntax import command
from ..plan.syntax.command import Command

_IN_BETWEEN = ("pulumi-language-", "pulumi-resource-")  # what the engine starts us through


@cache
def engine_command() -> Command:
    """Return the command of the nearest `pulumi` among this process's ancestors."""
    import psutil  # most runs remove nothing, and never get here

    try:
        for process in psutil.Process().parents():
            program, *arguments = process.cmdline() or [""]
            name = PurePath(program).name
            if name.startswith("pulumi") and not name.startswith(_IN_BETWEEN):
                # Its own variables, and not ours: ESC may have changed those since it read its flags.
                return command.parse(arguments, process.environ())
    except (psutil.Error, OSError):
        pass
    return command.UNREAD
