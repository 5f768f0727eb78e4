"""The product's rules by name, and taking some out."""

from contextlib import ExitStack, contextmanager
from unittest import mock

from pulumi_spur_provider.plan.rules import rulebook, teardown

_LISTS = [(rulebook, "FIRST"), (rulebook, "FOR_A_WIPE"), (teardown, "BEFORE_CLOSING"), (teardown, "RULES")]


def name_of(rule):
    return f"{rule.__module__.rpartition('.')[2]}.{rule.__name__}"


def all_rules():
    return {name_of(rule) for module, attribute in _LISTS for rule in getattr(module, attribute)}


@contextmanager
def without_rules(*names):
    """Take these rules out of every list that has them."""
    assert all_rules().issuperset(names)
    with ExitStack() as patches:
        for module, attribute in _LISTS:
            rest = [rule for rule in getattr(module, attribute) if name_of(rule) not in names]
            patches.enter_context(mock.patch.object(module, attribute, rest))
        yield
