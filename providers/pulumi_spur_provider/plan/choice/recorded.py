"""Rebuilding a pool's last plan from the owner record, for plans that cannot see that pool's state."""

from ..model.claims import Member, PoolClaim
from ..model.fleet import Machine
from ..model.observation import Observation
from ..model.terms import Term
from ..specs.specs import PoolSpec
from ..syntax.labels import ZONE


def last_claim(token: str, declared: PoolSpec, observed: Observation) -> PoolClaim:
    """Return the claim that this entry was written from, as far as the chooser needs it.

    If the entry's inputs are not known, the `declared` ones stand in, and so no edit is foreseen.
    """
    record = observed.record
    holder, details, spec = record.holders[token], record.details.holders.get(token), record.spec_of(token)
    spec = spec if isinstance(spec, PoolSpec) else declared
    dropped = details.releasing & holder.nodes if details else frozenset()
    members = {name: _member(name, name in holder.labelled, observed) for name in sorted(holder.all_nodes)}
    if spec.has_terms:  # the record has no cause for a node that is dropped, and terms are the likely one
        members |= {name: members[name].but(cause="automatic") for name in dropped}
    return PoolClaim.model_construct(
        spec=spec,
        resource=holder.resource,
        stack=holder.stack,
        members={name: member for name, member in members.items() if name not in dropped},
        releasing={name: members[name] for name in dropped & observed.fleet.enrolled},
        # The record has no term either. Under a schedule, only a window explains more members than `size`.
        term=Term(size=len(members) - len(dropped), reason="scheduled") if spec.schedule else None,
    )


def _member(name: str, is_borrowed: bool, observed: Observation) -> Member:
    """Return a member. Spur forgets a node while it reboots, and then its Node still shows its zone and rack."""
    machine = observed.fleet.machines.get(name)
    if machine is None:
        node, zone_label = observed.node(name), observed.record.zone_label
        labels = dict(node.labels) if node else {}
        if zone_label and ZONE in labels:
            labels[zone_label] = labels[ZONE]
        machine = Machine(labels=labels)
    return Member(machine=machine, borrowed=is_borrowed)
