"""A default Spur install: authentication required, and no admin kubeconfig."""

from support import kube
from support.engine import said, wiped

CLUSTER = (
    'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]", kubeconfig=pulumi.Config().get_secret("kubeconfig"))'
)


def test_from_nothing_to_pools_in_two_updates_with_exactly_the_documented_role(running, engine):
    site = running(auth="required", allow_admin_kubeconfig=False)
    stack = engine(site)
    pool = 'pool = spur.NodePool("p", cluster=cluster, partition="gpu", size={})'
    assert "kubernetes_provider needs Kubernetes access" in stack.program(CLUSTER, "cluster.kubernetes_provider").fails(
        "preview"
    )
    assert "k0s kubeconfig admin" in stack.program(CLUSTER).up()

    stack.run("config", "set", "--secret", "kubeconfig", "--", kube.with_role(site, kube.ROLE))
    kube.leftover_node(site, "gpu09", {"pulumi-spur/pool": "gone"}, lease_age=600)
    rest = """
        spur.Placement("s", pools=[pool], services={"a": {"cpu": 1}})
        spur.ZonePinning("z", pool=pool, zones="a", shards=1, storage={"claim_name": "data"})
    """
    output = stack.program(CLUSTER, pool.format(2), rest).up()
    assert kube.node(site, "gpu09") is None, "only the Lease shows that it is dead"
    output += stack.program(CLUSTER, pool.format(1), rest).up()
    assert wiped(site) == {"gpu02"}
    output += stack.destroy()
    assert "forbidden" not in output
    assert site.operator.roles() == {}


def test_a_stored_kubeconfig_meets_a_new_ca(running, engine):
    site = running({"nodes": {"svc[1-2],w1": {}}, "k0s": {"ca_per_cluster": True}}, allow_admin_kubeconfig=False)
    stack = engine(site).program(CLUSTER)

    def renew():
        stack.run("config", "set", "--secret", "kubeconfig", "--", site.kubeconfig)

    renew()
    assert said(stack.preview("--save-plan", "plan.json"), "new-ca")
    stop = "`k0s kubeconfig admin` on svc1"
    assert stop in stack.fails("up", "--plan", "plan.json")
    assert stop in stack.fails("up")
    renew()
    stack.destroy("--run-program")
    assert site.operator.roles() == {}

    assert stop in stack.program(CLUSTER, 'spur.NodePool("p", cluster=cluster, nodes="w1")').fails("up")
    renew()
    stack.run("up", "--yes")
    assert kube.is_ready(site, "w1")
    stack.settled()


def test_in_one_update_with_a_kubeconfig_that_is_fetched_from_a_control_plane(running, engine):
    site = running(auth="required", allow_admin_kubeconfig=False)
    stack = engine(site)
    stack.environment["ADMIN_KUBECONFIG"] = site.kubeconfig
    # As pulumi-command's remote Command does: unknown until it has run, and run once its input is ready.
    stack.program(
        """
        import os
        from pulumi import dynamic

        class Fetcher(dynamic.ResourceProvider):
            def create(self, props):
                return dynamic.CreateResult("ssh", props | {"stdout": os.environ["ADMIN_KUBECONFIG"]})

        class Command(dynamic.Resource):
            pass

        cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]", manage_kubernetes=False)
        ssh = Command(Fetcher(), "ssh", {"host": cluster.control_plane[0], "stdout": None})
        pool = spur.NodePool("p", cluster=cluster, partition="gpu", size=2, kubeconfig=ssh.stdout)
        """
    )
    assert "p: + gpu[01-02]" in stack.preview("--save-plan", "plan.json")
    stack.up("--plan", "plan.json")
    assert kube.labels(site, "gpu02")["pulumi-spur/pool"] == "p"
    stack.settled()
