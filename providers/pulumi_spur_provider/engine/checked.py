"""Holding an update of `pulumi-spur reconcile` to what it has checked.

A saved plan binds no property that begins with `_`, and so neither a claim's plan nor the state that it starts from.
"""

import hashlib
import json
import os
from collections.abc import Collection

from ..errors import SpurError
from ..plan.model.claims import Claim

REFUSAL = "this is not the update that was checked."
_VARIABLE = "_PULUMI_SPUR_CHECKED"


def fingerprint(seen_through: str, claim: Claim) -> str:
    """Of a membership's step from the plan in its state to this claim. Jobs come and go, and are no part of it."""
    whole = claim.model_dump(mode="json")
    facts = [whole[field] for field in ("spec", "revision", "incarnation", "retained", "takes")]
    effects = [whole["effects"][field] for field in ("start", "changes")]
    return hashlib.sha256(json.dumps([seen_through, facts, effects], sort_keys=True).encode()).hexdigest()[:16]


def environment(fingerprints: Collection[str]) -> dict[str, str]:
    return {_VARIABLE: json.dumps(sorted(fingerprints))}


def refuse_another(seen_through: str, claim: Claim) -> None:
    if _VARIABLE in os.environ and fingerprint(seen_through, claim) not in json.loads(os.environ[_VARIABLE]):
        raise SpurError(REFUSAL)
