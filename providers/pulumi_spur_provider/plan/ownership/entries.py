"""Finding the entry that the owner record has for each cluster or pool of the program."""

from ..model.observation import Observation
from ..model.owners import Holder
from ..model.program import Declaration


def tokens_of(observed: Observation) -> dict[Declaration, str]:
    """Return the token of each declared cluster or pool that has an entry in the owner record."""
    holders = observed.record.holders
    unmatched = {token: holders[token] for token in sorted(holders) if observed.is_of_this_stack(token)}
    found: dict[Declaration, str] = {}
    for declared in observed.program.of_kind("cluster", "pool"):
        if token := _token_of(declared, unmatched, observed):
            found[declared] = token
            del unmatched[token]
    return found


def _token_of(declared: Declaration, holders: dict[str, Holder], observed: Observation) -> str | None:
    """Return the token of the entry for this declaration. Two resources can share a name, so the holder counts too."""
    names = (declared.resource, declared.holder)
    if observed.token in holders and names == (observed.resource, observed.holder):
        return observed.token
    for token, holder in holders.items():
        if (holder.resource, holder.in_words) == names:
            return token
    for token, holder in holders.items():
        if holder.kind == declared.kind and holder.resource in declared.aliases:
            return token
    return None


def absent_pools(observed: Observation) -> list[str]:
    """Return the tokens of this stack's pools that are on record and not in the program."""
    declared = set(tokens_of(observed).values())
    pools = [token for token, holder in sorted(observed.record.holders.items()) if holder.kind == "pool"]
    ours = [token for token in pools if token == observed.token or observed.is_of_this_stack(token)]
    return [token for token in ours if token not in declared]


def may_yet_be_declared(token: str, observed: Observation) -> bool:
    """Return whether an absent pool may still come: the program is still running, or declared it in an `apply`."""
    details = observed.record.details.holders.get(token)
    return not observed.program.complete or (details is not None and details.late)
