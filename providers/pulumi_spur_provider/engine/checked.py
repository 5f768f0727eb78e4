"""Holding an update of `pulumi-spur reconcile` to what it has checked.

A saved plan binds no property that begins with `_`, and so no claim's plan. Nor does it notice that it undoes an
option, such as `protect`, that someone has just set. So once the update has the stack's lock, the command looks at the
state again, and only then writes the approval for which the providers wait.
"""

import hashlib
import json
import os
import time
from collections.abc import Collection
from pathlib import Path

from ..errors import SpurError
from ..plan.model.claims import Claim

REFUSAL = "this is not the update that was checked."
VARIABLE = "_PULUMI_SPUR_APPROVAL"  # the file's path
UNATTENDED = "_PULUMI_SPUR_UNATTENDED"  # set for each of its commands
_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.05


def fingerprint(claim: Claim) -> str:
    """Jobs come and go, and are no part of it."""
    whole = claim.model_dump(mode="json")
    facts = [whole[field] for field in ("spec", "revision", "incarnation", "takes")]
    effects = [whole["effects"][field] for field in ("start", "changes")]
    return hashlib.sha256(json.dumps([facts, effects], sort_keys=True).encode()).hexdigest()


def answer(path: Path, fingerprints: Collection[str] | None) -> None:
    """None refuses the whole update."""
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps(None if fingerprints is None else sorted(fingerprints)))
    draft.replace(path)


def wait_for_approval(claim: Claim | None = None) -> None:
    """Of the update, and of applying this claim in it. Any other command needs none."""
    if VARIABLE not in os.environ:
        return
    path, deadline = Path(os.environ[VARIABLE]), time.monotonic() + _PATIENCE_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            raise SpurError("`pulumi-spur reconcile` started this update, and has not approved it.")
        time.sleep(_POLL_SECONDS)
    approved = json.loads(path.read_text())
    if approved is None or (claim and fingerprint(claim) not in approved):
        raise SpurError(REFUSAL)
