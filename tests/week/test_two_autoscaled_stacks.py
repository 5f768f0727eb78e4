"""Two stacks' autoscaled pools under one Deployment, on the real engine and scheduler."""

from engine.test_upkeep import has_pods, nodes_of_pods
from support import kube, reconcile
from support.engine import wiped

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"


def test_of_two_pools_in_two_stacks_the_first_by_name_grows_first(running, engine, control_plane, eventually):
    site = running(kubernetes=control_plane)
    site.set_time("2027-03-06T12:00Z")
    pool = 'spur.NodePool("{}", cluster=cluster, partition="gpu", size=0, autoscale={{"max": 2}})'
    owner = engine(site).program('cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")', pool.format("b"))
    team = engine(site, stack="team", project="team").program(
        'cluster = spur.ScopedK0sCluster.get("platform")', pool.format("a")
    )
    owner.up()
    team.up()
    container = {"name": "web", "image": "none", "resources": {"limits": {"amd.com/gpu": 8}}}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}}
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    control_plane.api.create(DEPLOYMENTS, {"metadata": {"name": "web"}, "spec": spec})
    eventually(lambda: nodes_of_pods(site) == [""] * 3)

    assert 'does not grow for 2 pods of Deployment default/web, as pool "a" of stack' in reconcile.run(owner)
    eventually(lambda: nodes_of_pods(site).count("") == 2)
    reconcile.run(team)
    eventually(lambda: "" not in nodes_of_pods(site))
    assert sorted(kube.labels(site, name)["pulumi-spur/pool"] for name in nodes_of_pods(site)) == ["a", "a", "b"]
    lent = set(nodes_of_pods(site))

    control_plane.api.patch(f"{DEPLOYMENTS}/web", {"spec": {"replicas": 0}})
    eventually(lambda: has_pods(site, 0))
    for time in ("2027-03-06T13:00Z", "2027-03-06T15:05Z"):
        assert wiped(site) == set()
        site.set_time(time)
        reconcile.run(owner)
        reconcile.run(team)
    assert (wiped(site), site.operator.members()) == (lent, {"svc1", "svc2"})
