"""`notice` and `grace` on real machines' programs, in real time, with `reconcile` running and nobody there."""

import time

import pytest

from pulumi_spur_provider.plan.syntax.times import in_utc

from .test_upkeep_lab import CLUSTER, POOL, deploy, reconciling

pytestmark = pytest.mark.timeout(1800)

NOTICE, GRACE = 150, 120  # seconds


def test_a_pod_is_told_and_its_budget_is_passed_after_the_grace(lab, engine, eventually):
    site = lab({name: {} for name in ("svc1", "svc2", "w1")})
    removal = f'removal={{"notice": {NOTICE}, "grace": {GRACE}}}'
    stack = engine(site).program(CLUSTER, POOL.format("w1", removal))
    stack.up()
    deploy(site)
    site.kubectl("create", "pdb", "web", "--selector=app=web", "--min-available=1")
    eventually(lambda: site.running_pods("-l", "app=web") == ["w1"])
    (pod,) = site.items("pods")

    end = int(time.time()) + NOTICE + 60
    stack.program(CLUSTER, POOL.format("w1", f'until="{in_utc(end)}", {removal}')).up()
    assert site.items("nodes")["w1"]["metadata"]["annotations"]["pulumi-spur/due-back"] == in_utc(end)

    with reconciling(stack) as process:
        eventually(lambda: "NodeDueBack" in site.kubectl("describe", "pod", pod), 300)
        assert time.time() < end
        assert site.items("nodes")["w1"]["spec"]["unschedulable"]
        eventually(lambda: "its grace ends on" in process.said(), 300)
        described = site.kubectl("describe", "pod", pod)
        assert (described.count("NodeDueBack"), in_utc(end) in described) == (1, True)
        assert site.running_pods("-l", "app=web") == ["w1"]
        eventually(lambda: site.running_pods("-l", "app=web") == [], 400)
        assert time.time() >= end + GRACE
        eventually(lambda: site.operator.members() == {"svc1", "svc2"}, 400)
    assert not site.machines["w1"].runs_k0s()
