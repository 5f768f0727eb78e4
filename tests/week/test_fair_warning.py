"""The end of a loan as its pods meet it, in two stacks, on the real engine, scheduler and kubectl."""

import subprocess

from engine.test_upgrade import WORKLOADS, release_0_2  # noqa: F401
from engine.test_upkeep import nodes_of_pods
from support import kube, reconcile
from support.engine import said, wiped

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
OWNER = """
    cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")
    window = {"start": "0 8 * * *", "duration": "10h", "size": 2}
    spur.NodePool("day", cluster=cluster, nodes="cpu[01-02]", size=1, schedule=[window], removal={"notice": "1h"})
"""
TEAM = """
    cluster = spur.ScopedK0sCluster.get("platform")
    removal = {"notice": "30m", "grace": "2h"}
    spur.NodePool("loan", cluster=cluster, nodes="gpu01", until="2027-03-01T18:00Z", removal=removal)
"""


def due_back(site, name):
    return kube.node(site, name)["metadata"]["annotations"].get("pulumi-spur/due-back")


def test_pods_are_told_and_a_budget_is_passed(running, engine, control_plane, eventually, tmp_path):
    site = running(kubernetes=control_plane)
    site.set_time("2027-03-01T09:00Z")
    owner, team = engine(site).program(OWNER), engine(site, stack="team", project="team").program(TEAM)
    owner.up()
    team.up()
    (tmp_path / "kubeconfig").write_text(control_plane.kubeconfig)

    def kubectl(*arguments):
        command = ["kubectl", "--kubeconfig", str(tmp_path / "kubeconfig"), *arguments]
        return subprocess.check_output(command, env=team.environment | {"HOME": str(tmp_path)}, text=True)

    def rounds(time):
        site.set_time(f"2027-03-01T{time}Z")
        return reconcile.run(owner) + reconcile.run(team)

    pod = {"nodeSelector": {"pulumi-spur/pool": "loan"}, "containers": [{"name": "db", "image": "none"}]}
    template = {"metadata": {"labels": {"app": "db"}}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": "db"}}, "template": template}
    control_plane.api.create(DEPLOYMENTS, {"metadata": {"name": "db"}, "spec": spec})
    kubectl("create", "pdb", "db", "--selector=app=db", "--min-available=1")
    eventually(lambda: nodes_of_pods(site) == ["gpu01"])
    assert due_back(site, "gpu01") == "2027-03-01T18:00:00Z"

    rounds("17:30")
    assert rounds("17:40").count("nothing is due.") == 2
    (noticed,) = [name for name in ("cpu01", "cpu02") if kube.is_cordoned(site, name)]
    print(described := kubectl("describe", "pod", "--selector=app=db"))
    assert (described.count("NodeDueBack"), "2027-03-01T18:00:00Z" in described) == (1, True)

    assert "2027-03-01 20:00" in rounds("18:05")
    assert wiped(site) == {noticed}
    assert "disruption budget default/db" in rounds("20:00")
    assert wiped(site) == {noticed, "gpu01"}
    assert team.steps() == {}


def test_an_upgrade_annotates_nodes_and_restarts_no_pod(running, engine, control_plane, release_0_2):  # noqa: F811
    site = running(kubernetes=control_plane)
    until = 'until="2099-01-01T00:00Z", taints='
    stack = engine(site).program(WORKLOADS.format(general="cpu[01-02]", other="cpu03").replace("taints=", until))
    today, stack.environment = stack.environment, stack.environment | release_0_2
    stack.up()
    pods = {pod["metadata"]["uid"] for pod in control_plane.api.list(kube.PODS)}

    stack.environment = today
    print(stack.steps())
    assert said(stack.up(), "due-back")
    assert (due_back(site, "cpu01"), stack.steps()) == ("2099-01-01T00:00:00Z", {})
    assert {pod["metadata"]["uid"] for pod in control_plane.api.list(kube.PODS)} == pods

    team = engine(site, stack="team", project="team")
    team.environment |= release_0_2
    team.program('spur.NodePool("team", cluster=spur.ScopedK0sCluster.get("platform"), nodes="cpu04")').up()
    assert (due_back(site, "cpu01"), stack.steps()) == ("2099-01-01T00:00:00Z", {})
    team.destroy()
    stack.destroy()
