"""`autoscale` and `repair` on real machines' programs, with `reconcile` running and nobody there."""

import json
import os
import signal
from contextlib import contextmanager

import pytest

from support import reconcile

from .machines import APP_IMAGE

pytestmark = pytest.mark.timeout(1800)

CLUSTER = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")'
# The taint keeps CoreDNS out.
POOL = 'spur.NodePool("general", cluster=cluster, nodes="{}", taints="lent:NoSchedule", {})'


def deploy(site):
    pod = {
        "nodeSelector": {"pulumi-spur/pool": "general"},
        "tolerations": [{"key": "lent", "operator": "Exists"}],
        "containers": [{"name": "web", "image": APP_IMAGE}],
    }
    labels = {"app": "web"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    site.kubectl("create", "-f", "-", input=json.dumps(deployment))


@contextmanager
def reconciling(stack):
    process = reconcile.start(stack, "--every", "60s")
    try:
        yield process
    finally:
        os.kill(process.pid, signal.SIGINT)
        process.follow(lambda _: None)
        print(process.said())


def test_a_machine_loses_power_and_its_pod_runs_on_another(lab, engine, eventually):
    site = lab({name: {} for name in ("svc1", "svc2", "w1", "w2")})
    stack = engine(site).program(CLUSTER, POOL.format("w[1-2]", 'size=1, repair={"after": "1m"}'))
    stack.up()
    deploy(site)
    eventually(lambda: site.running_pods("-l", "app=web") == ["w1"])

    with reconciling(stack):
        site.machines["w1"].power_off()
        eventually(lambda: site.running_pods("-l", "app=web") == ["w2"], 900)
        assert "unhealthy in pool general" in site.operator.inventory("w1")["w1"].state_reason
        site.machines["w1"].boot()
        eventually(lambda: site.operator.roles().keys() == {"svc1", "svc2", "w2"}, 400)
    assert not site.machines["w1"].runs_k0s()
    assert "unhealthy in pool general" in site.operator.inventory("w1")["w1"].state_reason


def test_a_pool_grows_for_a_pod_shrinks_again_and_a_waiting_job_runs_there(lab, engine, eventually):
    conf = 'allow_admin_kubeconfig = true\n[[partitions]]\nname = "batch"\nnodes = "w1"'
    site = lab({name: {} for name in ("svc1", "svc2", "w1")}, conf)
    stack = engine(site).program(CLUSTER, POOL.format("w1", 'size=0, autoscale={"max": 1, "hold": "1m"}'))
    stack.up()
    deploy(site)

    with reconciling(stack):
        eventually(lambda: site.running_pods("-l", "app=web") == ["w1"], 400)
        job = site.operator.enqueue("batch")
        site.kubectl("scale", "deployment", "web", "--replicas=0")
        eventually(lambda: not site.items("pods"))
        assert site.operator.jobs()[job].state == "pending"
        eventually(lambda: site.operator.jobs()[job].state == "completed", 500)
    assert site.operator.jobs()[job].nodes == {"w1"}
    assert site.operator.members() == {"svc1", "svc2"}
    assert not site.machines["w1"].runs_k0s()
