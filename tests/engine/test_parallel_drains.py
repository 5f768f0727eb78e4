"""Pools drain side by side, under the real scheduler and disruption controller."""

from support import kube
from support.engine import wiped

FLEET = {"nodes": {"s1": {}, "s2": {"cpus": 64}, "w[1-6]": {"pod_stop_seconds": 200}}}
PROGRAM = """
    cluster = spur.ScopedK0sCluster("platform", nodes="s[1-2]", control_plane_nodes="s1")
    for name, nodes in (("a", "w[1-3]"), ("b", "w[4-6]")):
        spur.NodePool(name, cluster=cluster, nodes=nodes, size={}, removal={{"max_parallel": 2}})
"""


def test_two_pools_share_one_limit(running, control_plane, engine, eventually):
    site, api = running(FLEET, kubernetes=control_plane), control_plane.api
    stack = engine(site).program(PROGRAM.format(3))
    stack.up()
    selected = {"selector": {"matchLabels": {"app": "web"}}}
    container = {"name": "web", "image": "web", "resources": {"requests": {"cpu": "5"}}}  # one to a node
    spec = {"containers": [container], "terminationGracePeriodSeconds": 100}
    replicas = {"replicas": 6, "template": {"metadata": {"labels": {"app": "web"}}, "spec": spec}}
    api.patch(f"{kube.NODES}/s2", {"spec": {"unschedulable": True}})
    api.create(
        "/apis/apps/v1/namespaces/default/deployments", {"metadata": {"name": "web"}, "spec": selected | replicas}
    )
    api.create(kube.BUDGETS, {"metadata": {"name": "web"}, "spec": selected | {"maxUnavailable": 4}})
    eventually(lambda: api.get(f"{kube.BUDGETS}/web")["status"]["currentHealthy"] == 6)
    api.patch(f"{kube.NODES}/s2", {"spec": {"unschedulable": None}})

    process, at_once = stack.program(PROGRAM.format(0)).start_up(), set()

    def all_are_wiped():
        stopping = [pod for pod in api.list(kube.PODS) if "deletionTimestamp" in pod["metadata"]]
        at_once.add(len({pod["spec"]["nodeName"] for pod in stopping}))
        return len(wiped(site)) == 6

    eventually(all_are_wiped)
    assert process.follow(print) == 0
    assert max(at_once) == 2
