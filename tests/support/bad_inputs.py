"""Inputs of a pool that are refused, for the test of their codes and for the examples of their wording."""

from pulumi_spur_provider.plan.specs import inputs
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.syntax.diagnostics import Report

REFUSED = [
    *(("exclude", slip) for slip in ("n1;n2", '"n1"', "n*", "n [1-3]", ["n1", "{n2}"])),
    *(("nodes", value) for value in ([], " ,", ["a", None], "n[3-1]")),
    ("partition", " "),
    *(("selector", value) for value in ({}, "a!=b", "a=b,a=c", {"a": {"b": "c"}})),
    *(("size", value) for value in (True, 2.5, -1)),
    ("follow_fleet", "maybe"),
    ("timeout", 0),
    ("busy_nodes", "wiat"),
    ("requires.min_gpu", 1),
    ("requires", "mi300x"),
    *(("requires.min_memory", value) for value in ("8GB", 512, "512m")),
    ("removal.max_nodes", "150%"),
    ("removal.max_parallel", 0),
    *(("taints", value) for value in (["gpu"], ["gpu:NoSchedul"], "a=1:NoSchedule,a=2:NoSchedule")),
    *(("labels", value) for value in ({"a b": "c"}, {"pulumi-spur/pool": "c"})),
    ("name", "GPU pool"),
    ("until", "2027-03-31T18:00"),
    *(("until", value) for value in ("2027-03-31 18:00 CST", "03/04/2027 18:00 UTC", "Mon 2027-03-31 18:00 UTC")),
    ("until", "2027-10-31 02:30 Europe/Berlin"),
    *(("timezone", value) for value in ("Berlin", "EST", "CST", "GMT+2", "UTC+8", "Etc/GMT+2", "Pacific Time")),
    *(("timeout", value) for value in ("08:00", "1:30", "1M", "1 month", "1.5s")),
    ("taints", "gpu:NoSchedule-"),
    ("allow_takeover", "prod"),
]


def report_on(path, value):
    """Return the report on a pool that has this value at a path such as `removal.max_nodes`."""
    for key in reversed(path.split(".")):
        value = {key: value}
    report = Report()
    assert inputs.parse(PoolSpec, {"name": "p"} | value, report) is None
    return report
