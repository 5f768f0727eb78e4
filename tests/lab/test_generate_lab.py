"""`generate` on a cluster that was made by hand, with real k0s, kubelets and containers."""

import json
import subprocess

import pytest

from .machines import APP_IMAGE

pytestmark = pytest.mark.timeout(1800)


def pulumi_spur(stack, *arguments):
    done = subprocess.run(["pulumi-spur", *arguments], env=stack.environment, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    return done.stdout


def has_ready_nodes(site, number):
    """Return whether so many Nodes are Ready. Until the API server is up, kubectl fails."""
    listed = site.machines["svc1"].run("k0s", "kubectl", "get", "nodes", "--no-headers", check=False)
    return listed.split().count("Ready") == number


def containers(site):
    """Each pod's id, with those of its containers."""
    return {
        pod["metadata"]["uid"]: [each.get("containerID") for each in pod["status"].get("containerStatuses", [])]
        for pod in site.items("pods").values()
    }


def test_the_first_update_of_a_generated_program_restarts_nothing(lab, engine, eventually):
    site = lab({"svc1": {}, "svc2": {}, "w1": {"zone": "a"}})
    site.operator.up("svc[1-2],w1", "svc1")
    eventually(lambda: has_ready_nodes(site, 2), 600)
    eventually(lambda: all(node.component_state == "active" for node in site.operator.status().nodes))
    site.kubectl("label", "node", "w1", "team=ml")
    site.kubectl("taint", "node", "w1", "dedicated=ml:NoExecute")
    pod = {
        "nodeSelector": {"team": "ml"},
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        "containers": [{"name": "web", "image": APP_IMAGE}],
    }
    labels = {"app": "web"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    site.kubectl("create", "-f", "-", input=json.dumps(deployment))
    eventually(lambda: site.running_pods("-l", "app=web") == ["w1"], 300)
    before = containers(site)

    stack = engine(site)
    (stack.directory / "__main__.py").write_text(pulumi_spur(stack, "generate"))
    stack.up()
    stack.settled()
    assert stack.outputs() == {"control_plane": ["svc1"], "ml": "w1"}
    assert site.items("nodes")["w1"]["metadata"]["labels"]["pulumi-spur/pool"] == "ml"
    assert (containers(site), site.running_pods("-l", "app=web")) == (before, ["w1"])
    assert site.operator.members() == {"svc1", "svc2", "w1"}

    history = json.loads(pulumi_spur(stack, "history", "--format", "json"))
    assert ("w1", "ml") in {(entry["node"], entry["pool"]) for entry in history}
