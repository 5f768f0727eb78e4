"""How `pulumi-spur reconcile` tells the providers that it started the engine, and that its update may go ahead.

Someone else's update can come between the command's preview and its own update. No `check` would see what that one did
to options such as `protect`, or which resources it added. So once its update has the stack's lock, the command reads
the state again and writes its answer to a file. The providers wait for that file.
"""

import time
from collections.abc import Mapping
from pathlib import Path

from ..errors import SpurError

UNATTENDED = "_PULUMI_SPUR_UNATTENDED"  # the variable that is set for each Pulumi command that `reconcile` runs
ANSWER_FILE = "_PULUMI_SPUR_APPROVAL"  # the variable with the file's path, which is set for its updates
_APPROVED = "approved"
_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.05


def answer(path: Path, *, is_approved: bool) -> None:
    """Write the command's answer, in one step so that no provider reads half of it."""
    draft = path.with_suffix(".new")
    draft.write_text(_APPROVED if is_approved else "refused")
    draft.replace(path)


def wait_for_approval(environment: Mapping[str, str]) -> None:
    """Wait for the command's answer, and raise an error if it is no. Any other command's update needs no answer."""
    if ANSWER_FILE not in environment:
        return
    path, deadline = Path(environment[ANSWER_FILE]), time.monotonic() + _PATIENCE_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            raise SpurError("`pulumi-spur reconcile` started this update, and has not approved it.")
        time.sleep(_POLL_SECONDS)
    if path.read_text() != _APPROVED:
        raise SpurError("the stack's state has changed since `pulumi-spur reconcile` previewed it.")
