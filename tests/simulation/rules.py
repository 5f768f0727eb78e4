"""The product's rules by name, and taking one out."""

from unittest import mock

from pulumi_spur_provider.plan.rules import rulebook, teardown

_LISTS = [(rulebook, "FIRST"), (rulebook, "FOR_A_WIPE"), (teardown, "RULES")]


def name_of(rule):
    return f"{rule.__module__.rpartition('.')[2]}.{rule.__name__}"


def all_rules():
    return {name_of(rule) for module, attribute in _LISTS for rule in getattr(module, attribute)}


def without_rule(name):
    """Return a patch that takes this rule out of the list that has it."""
    for module, attribute in _LISTS:
        rules = getattr(module, attribute)
        if name in map(name_of, rules):
            return mock.patch.object(module, attribute, [rule for rule in rules if name_of(rule) != name])
    raise LookupError(name)
