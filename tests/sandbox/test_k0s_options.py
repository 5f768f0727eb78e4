"""A CA for each cluster, and CoreDNS."""

from contextlib import closing
from pathlib import Path

import pytest

from pulumi_spur_provider.errors import KubernetesError, SpurError
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_sandbox.kubernetes.coredns import replicas_for
from pulumi_spur_sandbox.kubernetes.objects import NODES

DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"
BUDGET = "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets/coredns"
PODS = "/api/v1/namespaces/kube-system/pods"


def fleet(**options):
    return {"nodes": {"n[1-4]": {}}, "k0s": options}


def node_names(kubeconfig):
    with closing(Api(kubeconfig)) as api:
        return [node["metadata"]["name"] for node in api.list(NODES)]


def restart(sandbox, reset):
    sandbox.operator.down(reset)
    sandbox.tick(2)
    sandbox.operator.up("n[1-3]")
    sandbox.tick(2)


def test_each_new_cluster_has_a_new_ca(start_cluster, api_server, client):
    before_any = api_server.kubeconfig
    sandbox = start_cluster(fleet(ca_per_cluster=True), kubernetes=api_server)
    first = sandbox.kubeconfig
    restart(sandbox, reset=False)
    assert node_names(first) == ["n2", "n3"]

    with closing(Api(first)) as still_open:
        assert still_open.get(f"{NODES}/n2")
        restart(sandbox, reset=True)
        with pytest.raises(KubernetesError, match="CERTIFICATE_VERIFY_FAILED"):
            still_open.get(f"{NODES}/n2")
    for stale in (before_any, first):
        with pytest.raises(KubernetesError, match="CERTIFICATE_VERIFY_FAILED"):
            node_names(stale)
    for current in (
        sandbox.kubeconfig,
        api_server.kubeconfig_for("ada", "system:masters"),
        client(sandbox, "ClusterKubeconfig", caller="root", admin=True).kubeconfig,
        Path(sandbox.environment["KUBECONFIG"]).read_text(),
    ):
        assert node_names(current) == ["n2", "n3"]


def test_without_the_switch_one_kubeconfig_fits_every_cluster(start_cluster, api_server):
    kubeconfig = api_server.kubeconfig
    restart(start_cluster(kubernetes=api_server), reset=True)
    assert node_names(kubeconfig) == ["n2", "n3"]


def test_coredns_replicas():
    assert [replicas_for(nodes) for nodes in (0, 1, 2, 10, 11, 21)] == [1, 1, 2, 2, 3, 4]


def test_coredns_needs_workloads(start, api_server):
    with pytest.raises(SpurError, match="coredns needs a Kubernetes with workloads=True"):
        start(fleet(coredns=True), kubernetes=api_server)


def test_coredns_holds_on_to_the_only_untainted_worker(start, control_plane, eventually):
    """With a new CA too, which the scheduler and the controller manager must outlast."""
    api = control_plane.api

    def placement():
        pods = api.list(PODS, labelSelector="k8s-app=kube-dns")
        return sorted((pod["status"]["phase"], pod["spec"].get("nodeName")) for pod in pods)

    sandbox = start(fleet(coredns=True, ca_per_cluster=True), kubernetes=control_plane, speed=300)
    sandbox.tick()
    assert api.get(DEPLOYMENT) is None
    sandbox.operator.up("n[1-2]")
    eventually(lambda: placement() == [("Running", "n2")])
    assert api.get(BUDGET) is None

    api.create(NODES, {"metadata": {"name": "n3"}, "spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})
    sandbox.operator.add("n3")
    eventually(lambda: placement() == [("Pending", None), ("Running", "n2")])
    eventually(lambda: api.get(BUDGET)["status"]["expectedPods"] == 2)
    budget = api.get(BUDGET)
    assert (budget["spec"]["minAvailable"], budget["status"]["disruptionsAllowed"]) == ("50%", 0)
    assert "still has pod kube-system/coredns-" in sandbox.operator.remove("n2").message

    assert sandbox.operator.remove("n3").accepted
    sandbox.tick()
    assert (api.get(DEPLOYMENT)["spec"]["replicas"], api.get(BUDGET)) == (1, None)
