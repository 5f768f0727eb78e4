"""The GPUs of a cluster or pool, as plain values for a policy pack.

Pulumi gives a pack only the properties that it also shows in a diff. So these say once what most members have, and
stay the same while such members come and go.
"""

from collections import Counter
from collections.abc import Mapping

from ..model.claims import Claim
from ..model.fleet import Fleet
from ..selection import selection

Gpus = dict[str, int]  # how many of each type


def of_members(claim: Claim, fleet: Fleet) -> tuple[Gpus, dict[str, Gpus]]:
    """Return the GPUs that most members have, and those of each other member.

    The first has every type that a member or a matching machine has, with 0 if most members lack it.
    """
    by_member = {name: member.machine.gpus for name, member in claim.shown.items()}
    usual = _most_common(by_member)
    types = {kind for gpus in by_member.values() for kind in gpus}
    if not types.issuperset(fleet.gpu_types):
        others = {name: machine for name, machine in fleet.machines.items() if not types.issuperset(machine.gpus)}
        types.update(kind for name in selection.matches(claim.spec, others) for kind in others[name].gpus)
    unusual = {name: gpus for name, gpus in by_member.items() if gpus != usual}
    return {kind: usual.get(kind, 0) for kind in sorted(types)}, unusual


def _most_common(by_member: Mapping[str, Gpus]) -> Gpus:
    """Return the GPUs that most members have. In a tie, those of the first member."""
    counts = Counter(tuple(sorted(gpus.items())) for gpus in by_member.values())
    return dict(max(counts, key=counts.__getitem__, default=()))
