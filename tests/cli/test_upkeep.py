"""`fleet` and `review` for a pool with `autoscale` and `repair`, on the real providers and API server."""

import json

from cli.test_fleet import fleet, problems
from cli.test_review import facts, previewed
from support import kube, roles
from support.stack import Stack


def test_a_review_says_what_an_edit_allows_and_fleet_what_the_pool_waits_for(stepped):
    site = stepped()
    cluster = {"nodes": "svc[1-2]", "limits": {"batch_floor": {"gpu": 4}}}
    stack = Stack(site, cluster, {"p": {"partition": "gpu", "size": 1}})
    stack.up(preview=False)
    stack.pools["p"] |= {"autoscale": {"max": 16}, "repair": True}
    assert [tuple(each.values()) for each in facts(previewed(stack))["reach"]] == [
        ("p", "autoscale", 5, 40, 16, "batch-floor"),
        ("p", "repair", 4, 32, 4, None),
    ]

    stack.up(preview=False)
    container = {"name": "c", "image": "c", "resources": {"limits": {"amd.com/gpu": "8"}}}
    kube.pod(site, "first", "gpu01", containers=[container])
    kube.pod(site, "second", None, containers=[container], schedulerName="none")
    no_room = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    site.kubernetes.api.patch(f"{kube.PODS}/second/status", {"status": {"conditions": [no_room]}})
    (line,) = fleet(site).stderr.splitlines()
    assert (line.startswith("Note: "), line.endswith(" [growth-due]")) == (True, True)
    since = {"lastTransitionTime": "2020-01-01T00:00:00Z"}
    site.kubernetes.api.patch(f"{kube.PODS}/second/status", {"status": {"conditions": [no_room | since]}})
    assert problems(site) == [("growth-overdue", "gpu02")]
    (pool,) = json.loads(fleet(site, "--format", "json").stdout)["pools"]
    assert pool["next_round"]["adds"] == [{"name": "gpu02", "reason": "demand"}]

    viewer = kube.with_role(site, roles.without("list pods"))
    assert problems(site, "--kubeconfig", viewer) == [("not-checked",)]
    (seen,) = json.loads(fleet(site, "--format", "json", "--kubeconfig", viewer).stdout)["pools"]
    assert (seen["nodes"], seen["autoscale"]["max"], seen["next_round"]) == (["gpu01"], 16, None)
