"""What a preview says of the members' version of k0s, and of what offers their GPUs."""

import pytest

from pulumi_spur_provider.kubernetes import decode
from pulumi_spur_provider.plan.model.objects import NodeObject, Seen
from pulumi_spur_provider.plan.model.observation import Observation
from pulumi_spur_provider.plan.nodes import readiness, versions
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from support import plans
from support.codes import by_code

POOL = plans.pool(nodes="gpu[01-02]").accepted


def observing(nodes, **more):
    return Observation(plans.running(plans.fleet(), plans.HOME, POOL), "", Seen(nodes=nodes), **more)


def of_versions(server, *kubelets):
    nodes = {f"gpu0{number}": NodeObject(version=version) for number, version in enumerate(kubelets, 1)}
    report = Report()
    versions.check(nodes, observing(nodes, server_version=lambda: server), report)
    return report


def of_gpus(advertised, dra_gpus):
    report = Report()
    nodes = dict.fromkeys(POOL.members, NodeObject(gpus=advertised))
    readiness.check_gpus(POOL, observing(nodes, dra_gpus=dra_gpus), report)
    return report


@pytest.mark.parametrize(
    ("server", "kubelets", "warned"),
    [
        ("v1.36.2+k0s", ["v1.36.2+k0s", "v1.36.0+k0s"], None),
        ("v1.36.2+k0s", ["v1.36.2+k0s", "v1.35.4+k0s"], "gpu02"),
        ("v1.36.2+k0s", ["v1.35.4+k0s", "v1.35.4+k0s"], "gpu[01-02]"),
        ("v1.36.2+k0s", ["v1.37.0+k0s", "v1.3.6"], "gpu[01-02]"),
        ("v1.36.2+k0s", ["", "unknown"], None),
        ("v1.36.2+k0s", ["v1.36.2+k0s", "v1.36.2+k0s", "v1.35.4+k0s"], None),  # gpu03 is no member yet
        ("", ["v1.36.2+k0s", "v1.35.4+k0s"], None),
    ],
)
def test_only_another_minor_version_than_the_control_planes_is_warned_of(server, kubelets, warned):
    assert by_code(of_versions(server, *kubelets).warnings) == ({"mixed-versions": warned} if warned else {})


@pytest.mark.parametrize(
    ("offered", "warned"),
    [
        ({"gpu01": 8, "gpu02": 64}, None),
        ({"gpu01": 8, "gpu02": 7}, "gpu02"),
        ({}, "gpu[01-02]"),
        (None, "gpu[01-02]"),
    ],
)
def test_gpus_that_the_dra_driver_offers_count(offered, warned):
    report = of_gpus(0, lambda: offered)
    assert (by_code(report.warnings), report.notes) == ({"gpus-not-advertised": warned} if warned else {}, [])


def test_resource_slices_are_not_read_where_a_device_plugin_offers_every_gpu():
    assert not of_gpus(8, lambda: pytest.fail("they were read")).warnings


def test_only_the_newest_slices_of_a_pool_count():
    def devices(node, generation, number):
        return {"spec": {"nodeName": node, "pool": {"name": node, "generation": generation}, "devices": [{}] * number}}

    slices = [devices("a", 1, 64), devices("a", 2, 4), devices("a", 2, 4), devices("b", 1, 8), devices("", 1, 8)]
    assert decode.devices_by_node(slices) == {"a": 8, "b": 8}
