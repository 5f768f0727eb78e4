"""What this update has planned and applied so far. The removals at its end go by that, and never by stored plans."""

import secrets
import threading
from dataclasses import dataclass, field

from ..plan.model.claims import Claim, ClusterClaim
from ..plan.model.owners import OwnerRecord


@dataclass
class Planned:
    """One cluster's or pool's plan, and how far this update has got with it."""

    claim: Claim
    kubeconfig: str | None  # the program's
    urn: str
    is_applied: bool = False  # its membership is done, or had nothing to do
    joined: frozenset[str] = frozenset()  # the workers that its membership had to see become Ready
    joined_by_edit: frozenset[str] = frozenset()  # those of them that an edit asked for
    removal_is_replaced: bool = False
    _taken_on: frozenset[str] = frozenset()
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def unproven(self) -> frozenset[str]:
        """All its workers, if its membership failed or was left out: then nothing has seen the new ones Ready."""
        claim = self.claim
        has_no_membership = isinstance(claim, ClusterClaim) and claim.origin == "referenced"
        if self.is_applied or has_no_membership:
            return frozenset()
        return frozenset(name for name in claim.owned if claim.members[name].role != "controller")

    def take_on(self, names: frozenset[str]) -> frozenset[str]:
        """Return those whose wipe nothing in this run has begun. Pulumi may delete several old removals at once."""
        with self._lock:
            untried, self._taken_on = names - self._taken_on, names | self._taken_on
        return untried


@dataclass
class Update:
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    plans: dict[str, Planned] = field(default_factory=dict)  # by the claim's token
    earlier: frozenset[str] | None = None  # the ids of the updates before this one, once the owner record was read

    def note_first_look(self, record: OwnerRecord) -> None:
        """Note which updates have marked the record. Any mark that appears after the first look is a later one's."""
        if self.earlier is None:
            self.earlier = frozenset(details.update for details in record.details.holders.values())

    @property
    def claims(self) -> list[Claim]:
        return [each.claim for each in self.plans.values()]

    def joined_before_removals_of(self, token: str) -> frozenset[str]:
        """Return the new nodes that must be Ready before this claim gives any back.

        A node that no edit asked for holds back only its own claim, or it would keep every other loan from ending.
        """
        joined = (each.joined if key == token else each.joined_by_edit for key, each in self.plans.items())
        return frozenset[str]().union(*joined, *(each.unproven for each in self.plans.values()))
