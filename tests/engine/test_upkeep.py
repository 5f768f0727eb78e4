"""`autoscale` and `repair` on the real engine, with the real scheduler and controllers."""

import shutil
from pathlib import Path

from pulumi_spur_sandbox.spur.fleet import load_fleet
from support import kube, reconcile
from support.engine import said, warned_of, wiped

AUTOSCALERS = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers"
EXAMPLE = Path(__file__).parents[2] / "examples/serving/__main__.py"


def nodes_of_pods(site):
    """Return the node of each pod that is not being deleted, sorted. One that the scheduler has no room for has ""."""
    pods = [pod for pod in site.kubernetes.api.list(kube.PODS) if "deletionTimestamp" not in pod["metadata"]]
    return sorted(pod["spec"].get("nodeName", "") for pod in pods if pod["status"].get("conditions"))


def has_pods(site, number):
    return len(list(site.kubernetes.api.list(kube.PODS))) == len(nodes_of_pods(site)) == number


def test_the_serving_example_follows_its_replicas_and_replaces_a_node(running, engine, control_plane, eventually):
    site = running(dict(load_fleet()) | {"k0s": {"device_plugin": False}}, kubernetes=control_plane)
    site.set_time("2027-03-06T12:00Z")
    stack, api = engine(site), control_plane.api
    shutil.copy(EXAMPLE, stack.directory)
    assert warned_of(stack.up()) == set()
    eventually(lambda: nodes_of_pods(site) == ["gpu01"])

    # There is no metrics server, so the autoscaler is moved by its bounds.
    api.patch(f"{AUTOSCALERS}/chat", {"spec": {"minReplicas": 3}})
    eventually(lambda: nodes_of_pods(site) == ["", "", "gpu01"])
    log = reconcile.run(stack)
    assert 'note: pool "serving": needs 2 more nodes for 2 pods of Deployment default/chat. [demand]' in log
    assert 'due: pool "serving": + gpu[02-03], because Pending pods need room' in log
    eventually(lambda: nodes_of_pods(site) == ["gpu01", "gpu02", "gpu03"])

    api.patch(f"{AUTOSCALERS}/chat", {"spec": {"minReplicas": 1, "maxReplicas": 1}})
    eventually(lambda: has_pods(site, 1))
    (busy,) = nodes_of_pods(site)
    site.nodes[busy].fail_gpu()
    eventually(lambda: kube.node(site, busy)["status"]["allocatable"]["amd.com/gpu"] == "7")
    log = reconcile.run(stack)
    assert ("has spare nodes: 2 " in log, busy in said(log, "node-unhealthy"), wiped(site)) == (True, True, set())

    site.set_time("2027-03-06T14:10Z")
    reconcile.run(stack)
    assert wiped(site) == {"gpu01", "gpu02", "gpu03"}
    assert "a GPU has failed" in site.operator.inventory(busy)[busy].state_reason
    (replacement,) = site.operator.members() - {"svc1", "svc2", "svc3", "svc4"}
    eventually(lambda: nodes_of_pods(site) == [replacement])
    assert reconcile.run(stack).endswith(" nothing is due.\n")
    assert reconcile.updates(stack) == ["succeeded"] * 4
