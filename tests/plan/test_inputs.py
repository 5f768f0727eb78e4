"""An ordinary form gives what the clean one gives, and an ambiguous one an error that names the input."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulumi_spur_provider.plan.specs import inputs
from pulumi_spur_provider.plan.specs.specs import ClusterSpec, PoolSpec
from pulumi_spur_provider.plan.syntax import quantity
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.workloads.pinning_spec import PinningSpec
from pulumi_spur_provider.plan.workloads.placement_spec import PlacementSpec
from support.bad_inputs import REFUSED, report_on


def parse(given, kind=PoolSpec):
    report = Report()
    spec = inputs.parse(kind, ({"name": "p"} if kind is PoolSpec else {}) | given, report)
    return spec, report.errors


@pytest.mark.parametrize(
    ("key", "clean", "typed"),
    [
        ("nodes", "n[1-2]", ["n2,n1", "n1 n2\n", ["n2", "n1"], ["n[1-2]", "n1"], ["n1", ["n2"]]]),
        ("exclude", "n[1-2]", ["\ufeffn1\r\nn2", "n[1, 2]"]),
        ("size", 4, ["4", " 4 ", 4.0, "4.0"]),
        ("size", 0, ["0", 0.0]),
        ("partition", "12", [12, 12.0, " 12"]),
        (
            "selector",
            {"rack": "12", "ssd": "false"},
            [{"rack": 12, "ssd": False}, "ssd=false, rack==12", ["rack=12", "ssd=false"], ["rack=12,ssd=false"]],
        ),
        ("selector", {"slot": "0"}, [{"slot": 0}]),
        ("follow_fleet", True, ["true", "True", "yes", 1]),
        ("follow_fleet", False, ["false", "0", 0, None]),
        ("timeout", 5400, ["5400", "90m", "1h30m", 5400.0]),
        ("busy_nodes", "wait", ["Wait "]),
        (
            "taints",
            ["a=b:NoSchedule"],
            ["a=b:noschedule", {"key": "a", "value": "b", "effect": "NoSchedule"}, {"a": "b:NoSchedule"}],
        ),
        (
            "taints",
            ["a:NoExecute", "b=0:NoSchedule"],
            ["b=0:NoSchedule,a:NoExecute", ["a=:NoExecute", {"key": "b", "value": 0, "effect": "NoSchedule"}]],
        ),
        (
            "requires",
            {"min_memory": "8Gi", "features": ["a", "b"]},
            [
                {"min_memory": 8 * 2**30, "features": "b,a"},
                {"min_memory": "8192Mi", "features": ["b", "a"], "gpu_type": None},
            ],
        ),
        ("removal", {"max_nodes": "25%"}, [{"max_nodes": "25.0 %"}]),
        ("removal", {"max_nodes": 0}, [{"max_nodes": "0"}]),
    ],
)
def test_forms_that_mean_the_same(key, clean, typed):
    expected, errors = parse({key: clean})
    assert not errors
    for form in typed:
        assert parse({key: form}) == (expected, []), form
    assert PoolSpec.model_validate(expected.model_dump(mode="json")) == expected


def test_zero_and_false_are_set():
    assert parse({"size": 0})[0].model_dump(exclude_defaults=True) == {"name": "p", "size": 0}
    assert parse({"reset_on_delete": False}, ClusterSpec)[0].reset_on_delete is False


@pytest.mark.parametrize(("path", "value"), REFUSED, ids=str)
def test_forms_that_are_refused(path, value):
    """What each is refused with is in tests/wording/bad_inputs.txt."""
    code = "unknown-input" if path == "requires.min_gpu" else "invalid-input"
    assert [(error.code, error.input) for error in report_on(path, value).errors] == [(code, path)]


def test_diagnostics_are_data_and_a_repeated_mistake_is_reported_once():
    report = Report()
    services = {"a": {"memroy": 1}, "b": {"memroy": 1, "memory": 512}}
    inputs.parse(PlacementSpec, {"services": services, "expires": 1}, report)
    assert [(error.code, error.input, error.summary, error.fix) for error in report.errors] == [
        (
            "unknown-input",
            "services",
            'unknown inputs "services.a.memroy", "services.b.memroy".',
            'Did you mean "memory"?',
        ),
        (
            "invalid-input",
            "services.b.memory",
            "services.b.memory: 512 is only 512 bytes.",
            'Did you mean "512Mi" or "512Gi"?',
        ),
        ("unknown-input", "expires", 'unknown input "expires".', "The inputs here are reserve, services."),
    ]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["key", "cpu", "labels", "a"]), inner),
    max_leaves=6,
)


@pytest.mark.parametrize("kind", [ClusterSpec, PoolSpec, PinningSpec, PlacementSpec])
@given(data=st.data())
def test_any_value_is_read_or_explained(kind, data):
    spec, errors = parse(data.draw(st.dictionaries(st.sampled_from(list(kind.model_fields)), json_values)), kind)
    assert (spec is None) == bool(errors)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("500m", 0.5),
        ("1.5", 1.5),
        (".5", 0.5),
        ("8Gi", 2**33),
        ("8 Gi", 2**33),
        ("8G", 8e9),
        ("1e3", 1000),
        ("2E", 2e18),
    ],
)
def test_quantities(text, value):
    assert quantity.parse(text) == Fraction(value)


@pytest.mark.parametrize("text", ["", "-1", "Gi", "1e999", "9Ei", "1.2.3", "8gi", "8K", "nan", "1" * 99])
def test_quantities_that_are_refused(text):
    with pytest.raises(ValueError, match=r'^"'):
        quantity.parse(text)


@given(st.integers(0, 2**62))
def test_a_quantity_is_written_exactly(number):
    assert quantity.byte_count(quantity.show_memory(number)) == number
    assert quantity.millicores(quantity.show_cpu(number)) == number
