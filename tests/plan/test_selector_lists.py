"""Selectors that give a key several values."""

import pytest

from support import plans
from support.plans import HOME, cluster, pool, running


def fleet(**labels):
    return plans.fleet(labels=labels)


def gpus(*zones):
    return {"selector": {"kind": "gpu", "zone": list(zones)}}


def test_any_of_the_values_matches():
    assert pool(**gpus("a", "c")).names == "gpu[01,03-04,06]"
    assert cluster(**gpus("b", "c")).names == "gpu[02-03,05-06]"
    assert pool(**gpus("c", "a")).claim.holder().selects == "kind=gpu,zone in (a,c)"


def test_a_value_is_matched_whole():
    assert pool(fleet(gpu01={"zone": "ab"}), selector={"zone": "ab"}).names == "gpu01"


@pytest.mark.parametrize(("one", "other"), [("a", ["a"]), ("a", ["a", " a"]), (["a", "b"], ("b", "a", "b"))])
def test_spellings_that_are_the_same_plan(one, other):
    assert pool(selector={"zone": one}).accepted.dump() == pool(selector={"zone": other}).accepted.dump()


def test_one_value_is_stored_as_text():
    claim = pool(**gpus("a")).accepted
    assert '"selector":{"kind":"gpu","zone":"a"}' in claim.dump()
    assert claim.holder().selects == "kind=gpu,zone=a"


@pytest.mark.parametrize(
    ("relabelled", "zones", "then"),
    [
        ({}, "abc", "gpu[01-06]"),
        ({}, "a", "gpu[01,04]"),
        ({}, "bc", "gpu[02-03,05-06]"),
        # It matches neither selector, and may have come in by a value that is kept.
        ({"zone": "z"}, "abc", "gpu[01-06]"),
        ({"zone": "z"}, "b", "gpu[01-02,05]"),
        ({"zone": "z"}, "c", "gpu[03,06]"),
        # Its own value shows which one it came in by.
        ({"kind": "broken"}, "a", "gpu[01,04]"),
        ({"kind": "broken"}, "b", "gpu[02,05]"),
    ],
)
def test_an_edit_of_the_list_drops_only_what_it_takes_out(relabelled, zones, then):
    before = pool(**gpus("a", "b")).accepted
    assert pool(running(fleet(gpu01=relabelled), HOME, before), before, **gpus(*zones)).names == then


@pytest.mark.parametrize(
    ("selector", "code", "fact"),
    [
        ({"zone": []}, "invalid-input", "empty list"),
        ({"zone": ["a", None]}, "invalid-input", "no value"),
        ({"zone": ["A", "x"]}, "selector-matches-nothing", '"a"?'),
        ("zone=a,zone=b", "invalid-input", "two values"),
        ("zone=a,b", "invalid-input", "key=value"),
    ],
)
def test_what_is_refused(selector, code, fact):
    (error,) = pool(selector=selector).report.errors
    assert (error.code, error.input) == (code, "selector")
    assert fact in str(error)


def test_a_misspelt_value_is_warned_of_once_and_refused_where_it_replaces_one():
    first = pool(**gpus("a", "B"))
    assert (first.names, list(first.warnings)) == ("gpu[01,04]", ["unknown-selector-value"])
    assert not pool(running(fleet(), HOME, first.claim), first.claim, **gpus("a", "B", "c")).warnings

    before = pool(**gpus("a", "b")).accepted
    assert list(pool(running(fleet(), HOME, before), before, **gpus("a", "B")).errors) == ["unknown-selector-value"]
