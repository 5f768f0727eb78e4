"""What this update has planned and applied so far. The removals at its end go by that, and never by stored plans."""

import secrets
import threading
from dataclasses import dataclass, field

from ..plan.model.claims import Claim


@dataclass
class Planned:
    """One cluster's or pool's plan, and how far this update has got with it."""

    claim: Claim
    kubeconfig: str | None  # the program's
    urn: str
    earlier_update: str  # the update that the owner record named when the plan was made
    is_applied: bool = False  # its membership is done, or had nothing to do
    joined: frozenset[str] = frozenset()  # the workers that its membership had to see become Ready
    is_edited: bool = False  # else it was a term or drift that asked for those
    removal_is_replaced: bool = False
    _taken_on: frozenset[str] = frozenset()
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def take_on(self, names: frozenset[str]) -> frozenset[str]:
        """Return those whose wipe nothing in this run has begun. Pulumi may delete several old removals at once."""
        with self._lock:
            untried, self._taken_on = names - self._taken_on, names | self._taken_on
        return untried


@dataclass
class Update:
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    plans: dict[str, Planned] = field(default_factory=dict)  # by the claim's token

    @property
    def claims(self) -> list[Claim]:
        return [each.claim for each in self.plans.values()]

    def joined_before_removals_of(self, token: str) -> frozenset[str]:
        """Return the new nodes that must be Ready before this claim gives any back.

        A node that no edit asked for holds back only its own claim, or it would keep every other loan from ending.
        """
        counted = (each for key, each in self.plans.items() if each.is_edited or key == token)
        return frozenset(name for each in counted for name in each.joined)
