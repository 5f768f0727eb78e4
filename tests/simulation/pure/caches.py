"""Half of a history's time would go into parsing and dumping the same few specs. The results are the product's own."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from unittest import mock

from pulumi_spur_provider.plan.model.owners import OwnerRecord
from pulumi_spur_provider.plan.model.program import Declaration

_MOST_ENTRIES = 20_000


@contextmanager
def cached_specs() -> Iterator[None]:
    agrees_with = _cached(Declaration.agrees_with, lambda declaration, spec: (declaration, id(spec)))
    spec_of = _cached(OwnerRecord.spec_of, _recorded_inputs)
    with mock.patch.object(Declaration, "agrees_with", agrees_with), mock.patch.object(OwnerRecord, "spec_of", spec_of):
        yield


def _recorded_inputs(record: OwnerRecord, token: str) -> Hashable:
    details = record.details.holders.get(token)
    return details and (record.holders[token].kind, repr(details.inputs))


def _cached(function: Callable, key_of: Callable[..., Hashable]) -> Callable:
    results = {}

    def cached(*arguments):
        if (key := key_of(*arguments)) not in results:
            if len(results) > _MOST_ENTRIES:
                results.clear()
            results[key] = function(*arguments), arguments  # which keeps their ids from being used again
        return results[key][0]

    return cached
