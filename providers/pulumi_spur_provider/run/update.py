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
    stored: Claim | None = None  # the claim as it was in the state when this run began
    left_by_edits: frozenset[str] = frozenset()  # still here, though a person's update was to wipe them for an edit
    is_applied: bool = False  # its membership is done, or had nothing to do
    joined: frozenset[str] = frozenset()  # the workers that its membership had to see become Ready
    joined_by_edit: frozenset[str] = frozenset()  # those of them that an edit asked for
    removal_is_replaced: bool = False
    has_had_a_task: bool = False  # its membership or its removal has done its work in this run
    _taken_on: frozenset[str] = frozenset()
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def has_a_membership(self) -> bool:
        """Whether it is a pool or a cluster of this stack, and no reference."""
        return not (isinstance(self.claim, ClusterClaim) and self.claim.origin == "referenced")

    @property
    def awaits_its_membership(self) -> bool:
        """Whether it has a new revision, which this run has yet to apply."""
        is_new = self.stored is None or self.stored.revision != self.claim.revision
        return is_new and self.has_a_membership and not (self.is_applied or self.has_had_a_task)

    @property
    def unproven(self) -> frozenset[str]:
        """The workers that nothing has seen Ready: all of them if its membership failed or was left out, else none."""
        claim = self.claim
        if self.is_applied or not self.has_a_membership:
            return frozenset()
        return frozenset(name for name in claim.owned if claim.members[name].role != "controller")

    def take_on(self, names: frozenset[str]) -> frozenset[str]:
        """Mark these nodes' wipes as begun, and return those that were not yet.

        Pulumi may delete several old removals of one claim at once, and only one of them is to wipe each node.
        """
        with self._lock:
            untried, self._taken_on = names - self._taken_on, names | self._taken_on
        return untried


@dataclass
class Update:
    """An update's id, and the plans that it has made."""

    id: str = field(default_factory=lambda: secrets.token_hex(8))
    plans: dict[str, Planned] = field(default_factory=dict)  # by the claim's token
    earlier: frozenset[str] | None = None  # the ids of the updates before this one, once the owner record was read
    has_history_to_move: bool = False  # it has written or seen entries beside the owner record

    def is_last_to_finish(self, token: str) -> bool:
        """Note that this claim's task is done, and return whether no other membership has work left."""
        if token in self.plans:
            self.plans[token].has_had_a_task = True
        return not any(each.awaits_its_membership for each in list(self.plans.values()))

    def note_first_look(self, record: OwnerRecord) -> None:
        """Note which updates have marked the record. Any mark that appears after the first look is a later one's."""
        if self.earlier is None:
            self.earlier = frozenset(details.update for details in record.details.holders.values())

    @property
    def claims(self) -> list[Claim]:
        """The claims that this update has planned, in the order of planning."""
        return [each.claim for each in self.plans.values()]

    def joined_before_removals_of(self, token: str) -> frozenset[str]:
        """Return the new nodes that must be Ready before this claim gives any back.

        A node that no edit asked for holds back only its own claim, or it would keep every other loan from ending.
        """
        joined = (each.joined if key == token else each.joined_by_edit for key, each in self.plans.items())
        return frozenset[str]().union(*joined, *(each.unproven for each in self.plans.values()))
