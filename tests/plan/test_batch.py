"""Which nodes drain together."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulumi_spur_provider.plan.model.constraints import equal_to
from pulumi_spur_provider.plan.model.pods import Budget, Pod
from pulumi_spur_provider.plan.nodes.batch import Candidate, choose
from pulumi_spur_provider.plan.specs import inputs
from pulumi_spur_provider.plan.specs.specs import Removal
from pulumi_spur_provider.plan.syntax.diagnostics import Report


def pod(app, **state):
    return Pod("default", app, "node", {"app": app}, **state)


def budget(app, allowed):
    return Budget("default", app, equal_to({"app": app}), allowed)


WEB, DB = pod("web"), pod("db")


@pytest.mark.parametrize(
    ("queue", "draining", "allowed", "most", "starting"),
    [
        ({"a": [], "b": []}, {}, 0, 1, "a"),
        ({"a": [], "b": [], "c": []}, {}, 0, 2, "ab"),
        ({"a": [], "b": []}, {"x": []}, 0, 2, "a"),
        ({"a": []}, {"x": [], "y": []}, 0, 1, ""),
        ({"a": [WEB], "b": [WEB], "c": [WEB]}, {}, 2, 9, "ab"),
        ({"a": [WEB], "b": [WEB], "c": [DB]}, {}, 1, 9, "ac"),
        ({"a": [WEB], "b": [WEB]}, {"x": [WEB]}, 2, 9, "a"),
        ({"a": [WEB], "b": [WEB]}, {"x": [pod("web", terminating=True)]}, 2, 9, "ab"),
        ({"a": [WEB] * 3, "b": [WEB]}, {}, 2, 9, "a"),
        ({"a": [WEB], "b": [WEB] * 3, "c": [WEB]}, {}, 2, 9, "ac"),
        ({"a": [WEB] * 3}, {"x": [pod("web", terminating=True)]}, 2, 9, ""),
        ({"a": [WEB] * 3}, {"x": [pod("web", pending=True)]}, 2, 9, ""),
        ({"a": [WEB], "b": [pod("web", ready=False)]}, {}, 0, 9, "b"),
    ],
    ids=[
        "one at a time",
        "up to the limit",
        "others' drains count towards the limit",
        "others may be past it",
        "up to the budget",
        "a node that needs no budget overtakes",
        "others' evictions to come are set aside",
        "an eviction that was made is not counted again",
        "a node that needs more than the budget has it to itself",
        "and waits until it can",
        "also for a pod that is stopping, as that may come back",
        "and for one that has come back",
        "a pod that is not ready costs nothing",
    ],
)
def test_what_starts(queue, draining, allowed, most, starting):
    batch = choose([Candidate(name, pods, most) for name, pods in queue.items()], draining, [budget("web", allowed)])
    assert "".join(batch.starting) == starting


def test_each_node_that_waits_says_what_for():
    queue = [Candidate("n2", [WEB], 3), Candidate("n3", [], 3), Candidate("n4", [], 2)]
    waiting = choose(queue, {"n1": [WEB]}, [budget("web", 1)]).waiting
    assert waiting == {"n2": "disruption budget default/web", "n4": "the removal of n[1,3]"}


def test_a_node_that_ignores_budgets_does_not_wait_and_still_spends_them():
    queue = [Candidate(name, [WEB], 9, ignores_budgets=name != "c") for name in "abc"]
    assert choose(queue, {}, [budget("web", 1)]).starting == ("a", "b")


APPS = ("web", "db", "cache")
pods = st.lists(st.builds(pod, st.sampled_from(APPS), terminating=st.booleans()), max_size=4)
queues = st.lists(st.tuples(pods, st.integers(1, 6)), max_size=8).map(
    lambda drawn: [Candidate(f"n{number}", *each) for number, each in enumerate(drawn)]
)
others = st.dictionaries(st.sampled_from("xyz"), pods)
allowances = st.dictionaries(st.sampled_from(APPS), st.integers(0, 5))


def budgets(allowed):
    return [budget(*each) for each in allowed.items()]


def evictions(app, pods):
    return sum(each.name == app and not each.terminating for each in pods)


@given(queues, others, allowances)
def test_no_budget_is_spent_twice_and_no_limit_is_passed(queue, draining, allowed):
    batch = choose(queue, draining, budgets(allowed))
    started = [each for each in queue if each.name in batch.starting]
    assert sorted([*batch.starting, *batch.waiting]) == [each.name for each in queue]
    assert all(len(draining) + place < each.max_parallel for place, each in enumerate(started))
    for app, most in allowed.items():
        ours = [needed for each in started if (needed := evictions(app, each.pods))]
        theirs = sum(evictions(app, each) for each in draining.values())
        is_shared = any(each.name == app for pods in draining.values() for each in pods)
        has_it_to_itself = len(ours) == 1 and not is_shared and most > 0
        assert not ours or sum(ours) + theirs <= most or has_it_to_itself


@given(queues, others, allowances)
def test_choosing_again_starts_nothing_more(queue, draining, allowed):
    batch = choose(queue, draining, budgets(allowed))
    draining |= {each.name: each.pods for each in queue if each.name in batch.starting}
    assert not choose([each for each in queue if each.name in batch.waiting], draining, budgets(allowed)).starting


@given(queues.filter(bool), allowances)
def test_with_nothing_under_way_and_no_budget_at_zero_the_first_node_starts(queue, allowed):
    batch = choose(queue, {}, budgets({app: most + 1 for app, most in allowed.items()}))
    assert batch.starting[0] == queue[0].name


@pytest.mark.parametrize(("written", "of_ten"), [(None, 1), (3, 3), ("3", 3), ("25%", 2), ("1%", 1), ("100 %", 10)])
def test_max_parallel_is_a_count_or_a_share(written, of_ten):
    policy = inputs.parse(Removal, {"max_parallel": written}, Report())
    assert policy.parallel_of(10) == of_ten
    assert inputs.parse(Removal, policy.model_dump(mode="json"), Report()) == policy


@pytest.mark.parametrize("written", [0, "0%", "0.0%", -1, 1.5, "101%", "all", True])
def test_a_max_parallel_that_makes_no_sense_is_refused(written):
    assert inputs.parse(Removal, {"max_parallel": written}, report := Report()) is None
    assert [error.input for error in report.errors] == ["max_parallel"]
