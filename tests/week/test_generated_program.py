"""What `generate` prints, on the real engine and scheduler: its first update, a swap, and its destroy."""

import subprocess

import pytest

from engine.test_upkeep import nodes_of_pods
from support import kube
from support.engine import said, wiped

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
TAINT = {"key": "dedicated", "value": "ml", "effect": "NoExecute"}
FLEET = {"nodes": {"svc[1-4]": {"hostname": "{name}.lan"}, "w[1-3]": {"hostname": "{name}.lan"}}}


def generate(stack):
    command = ["pulumi-spur", "generate", "-o", stack.directory / "__main__.py"]
    done = subprocess.run(command, env=stack.environment, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


def edit(stack, old, new):
    program = stack.directory / "__main__.py"
    assert old in program.read_text()
    program.write_text(program.read_text().replace(old, new))


def uids(site):
    return {pod["metadata"]["uid"] for pod in site.kubernetes.api.list(kube.PODS)}


@pytest.fixture
def by_hand(running, control_plane, eventually):
    """Starts a cluster whose Node `marked` has a label, a taint and a pod that needs both."""

    def start(members, control_planes, marked, fleet=None):
        site = running(fleet, kubernetes=control_plane)
        site.operator.up(members, control_planes)
        eventually(lambda: site.operator.roles() and marked in kube.node_names(site))
        eventually(lambda: all(node.component_state == "active" for node in site.operator.status().nodes))
        eventually(lambda: kube.is_ready(site, marked) and not kube.taints(site, marked))
        patch = {"metadata": {"labels": {"team": "ml"}}, "spec": {"taints": [TAINT]}}
        control_plane.api.patch(f"{kube.NODES}/{marked}", patch)
        pod = {"nodeSelector": {"team": "ml"}, "tolerations": [TAINT], "containers": [{"name": "web", "image": "none"}]}
        labels = {"app": "web"}
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        control_plane.api.create(DEPLOYMENTS, {"metadata": {"name": "web"}, "spec": spec})
        eventually(lambda: nodes_of_pods(site) == [marked])
        return site

    return start


def test_a_hand_made_cluster_is_adopted_beside_another_stacks_pool(by_hand, engine, eventually):
    site = by_hand("svc[1-4],w[1-2]", "svc[1-3]", "w1.lan", FLEET)
    pods, platform = uids(site), engine(site)
    assert generate(platform).returncode == 0
    first_up = platform.up()
    assert "warning" not in first_up
    assert not said(first_up, "members-left-alone")
    assert "+ w1 (already in the cluster)" in first_up
    assert generate(platform).returncode == 1  # and leaves the program as it is
    platform.settled()
    assert (uids(site), wiped(site), kube.labels(site, "w1.lan")["pulumi-spur/pool"]) == (pods, set(), "ml")

    team = engine(site, stack="team", project="team")
    assert generate(team).returncode == 1
    team.program('spur.NodePool("search", cluster=spur.ScopedK0sCluster.get("platform"), nodes="w3")').up()
    platform.settled()

    platform.destroy()
    assert (wiped(site), site.operator.members()) == ({"w1"}, {"svc1", "svc2", "svc3", "svc4", "w2", "w3"})


def test_a_swap_names_a_label_that_was_set_later_and_retained_pools_outlast_a_destroy(by_hand, engine, eventually):
    site = by_hand("svc[1-2],cpu[01-02]", "svc1", "cpu01")
    team = engine(site, stack="team", project="team")
    team.program('spur.NodePool("ml", cluster=spur.ScopedK0sCluster.get("it"), nodes="cpu02", adopt=True)').up()
    platform = engine(site)
    assert "cpu02" in generate(platform).stderr
    platform.up()
    assert team.steps() == {"it-claim": "update"}  # its reference, as cpu01 has left the scope

    kube.label(site, "cpu01", disk="ssd")
    site.kubernetes.api.patch(f"{DEPLOYMENTS}/web", {"spec": {"template": {"spec": {"nodeSelector": {"disk": "ssd"}}}}})
    eventually(lambda: any("disk" in pod["spec"]["nodeSelector"] for pod in site.kubernetes.api.list(kube.PODS)))
    eventually(lambda: nodes_of_pods(site) == ["cpu01"])
    edit(platform, '"cpu01"', '"cpu03"')
    preview = platform.preview()
    assert 'labels={"disk": "ssd"}' in said(preview, "set-by-hand")
    assert said(preview, "pods-pending")
    edit(
        platform, '{"team": "ml"}', '{"team": "ml", "disk": "ssd"}, opts=pulumi.ResourceOptions(retain_on_delete=True)'
    )
    assert not said(platform.up(), "set-by-hand")
    eventually(lambda: nodes_of_pods(site) == ["cpu03"])

    platform.destroy()
    assert (wiped(site), nodes_of_pods(site)) == ({"cpu01"}, ["cpu03"])


@pytest.mark.parametrize(("members", "control_plane_node"), [("", "svc1"), ("w1", "w1")])
def test_pools_that_only_label_take_their_labels_off_in_a_destroy(by_hand, engine, members, control_plane_node):
    site = by_hand(members, control_plane_node, "w1.lan", FLEET)
    pods, platform = uids(site), engine(site)
    assert generate(platform).returncode == 0
    platform.up()
    platform.settled()
    platform.destroy()
    assert (uids(site), wiped(site), kube.taints(site, "w1.lan")) == (pods, set(), set())
    assert "team" not in kube.labels(site, "w1.lan")
