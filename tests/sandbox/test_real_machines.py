"""The switches that make a simulated machine as harsh as a real one."""

import time
from datetime import datetime

import pytest

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_sandbox.kubernetes.objects import LEASES, NODES

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture
def api(api_server):
    return api_server.api


@pytest.fixture
def sandbox(start_cluster, api_server):
    return start_cluster(kubernetes=api_server)


def join(sandbox, name, **machine):
    node = sandbox.add_node(name, **machine)
    sandbox.operator.add(name)
    sandbox.tick()
    return node


def node_names(api):
    return sorted(node["metadata"]["name"] for node in api.list(NODES))


def add_pod(api, name, node, image="app"):
    api.create(
        PODS, {"metadata": {"name": name}, "spec": {"nodeName": node, "containers": [{"name": "c", "image": image}]}}
    )


def phases(api):
    return {pod["metadata"]["name"]: pod["status"]["phase"] for pod in api.list(PODS)}


def health(api, name):
    """The Ready condition's status and reason, and the Lease's age in whole minutes."""
    (ready,) = api.get(f"{NODES}/{name}")["status"]["conditions"]
    renewed = datetime.strptime(api.get(f"{LEASES}/{name}")["spec"]["renewTime"], "%Y-%m-%dT%H:%M:%S.%f%z")
    return ready["status"], ready["reason"], (time.time() - renewed.timestamp()) // 60


@pytest.mark.parametrize(("name", "hostname", "node"), [("w2", "{name}.Site.org", "w2.site.org"), ("W2", "W2", "w2")])
def test_spur_misses_a_node_that_is_named_after_the_host(name, hostname, node, sandbox, api):
    machine = join(sandbox, name, hostname=hostname)
    add_pod(api, "web", node)
    sandbox.tick()
    assert api.get(f"{NODES}/{node}")["metadata"]["labels"]["kubernetes.io/hostname"] == node

    refused = sandbox.operator.remove(name)
    assert (refused.accepted, machine.wipes) == (False, 0)
    assert f'nodes "{name}" not found' in refused.message

    assert sandbox.operator.remove(name, force=True).accepted
    assert (machine.wipes, phases(api), api.get(f"{NODES}/{node}")["spec"]) == (1, {"web": "Running"}, {})


@pytest.mark.parametrize(("grace", "ticks"), [(600, 3), (30, 1)])
def test_a_pod_takes_its_time_to_stop_within_its_grace_period(grace, ticks, sandbox, api):
    join(sandbox, "w", pod_stop_seconds=90)
    add_pod(api, "web", "w")
    sandbox.tick()
    api.request("DELETE", f"{PODS}/web", {"gracePeriodSeconds": grace})
    sandbox.tick(ticks)  # its kubelet learns of that in the first
    assert phases(api) == {"web": "Running"}
    sandbox.tick()
    assert phases(api) == {}


def test_a_host_name_that_is_spurs_name_changes_nothing(sandbox, api):
    join(sandbox, "w2", hostname="{name}")
    assert sandbox.operator.remove("w2").accepted
    assert node_names(api) == ["n2", "n3"]


def test_a_kubelet_registers_after_its_delay(sandbox, api):
    node = join(sandbox, "w", kubelet_delay="2m")
    add_pod(api, "web", "w")
    sandbox.tick(3)
    assert (node.component_state, node_names(api), phases(api)) == ("active", ["n2", "n3"], {"web": "Pending"})
    sandbox.tick()
    assert (node_names(api), phases(api)) == (["n2", "n3", "w"], {"web": "Running"})


@pytest.mark.parametrize("speed", [None, 600])
def test_a_kubelet_that_never_registers_can_be_let_in(speed, start_cluster, api_server, api):
    sandbox = start_cluster(kubernetes=api_server, speed=speed)
    node = join(sandbox, "w", kubelet_delay="never")
    sandbox.tick(3)
    assert (node.kubelet_delay, node.component_state, node_names(api)) == ("never", "active", ["n2", "n3"])
    node.kubelet_delay = 0
    sandbox.tick()
    assert node_names(api) == ["n2", "n3", "w"]


@pytest.mark.parametrize("agent_servers", [False, True])
@pytest.mark.parametrize(("seconds", "calls"), [(5, 1), (6, 2), (32, 7)])
def test_each_removal_does_five_seconds_of_a_reset(seconds, calls, agent_servers, start_cluster):
    sandbox = start_cluster(agent_servers=agent_servers)
    node, begun = sandbox.nodes["n2"], []
    node.reset_seconds, sandbox.on_wipe = seconds, begun.append
    for _ in range(calls - 1):
        refused = sandbox.operator.remove("n2")
        assert (refused.accepted, node.partly_reset, node.wipes, begun) == (False, True, 0, ["n2"])
        assert "stop_cluster_component n2 timed out" in refused.message
    assert sandbox.operator.remove("n2").accepted
    assert (node.partly_reset, node.wipes, begun) == (False, 1, ["n2"])


def test_a_node_whose_reset_timed_out_is_started_again_cordoned(sandbox, api):
    node = join(sandbox, "w", reset_seconds=8)
    assert not sandbox.operator.remove("w").accepted
    assert "w" in sandbox.operator.members()
    assert (sandbox.operator.roles()["w"], node.component_state) == ("worker", "inactive")
    sandbox.tick()
    assert (node.component_state, api.get(f"{NODES}/w")["spec"]) == ("active", {"unschedulable": True})
    assert sandbox.operator.remove("w").accepted


def test_a_teardown_waits_for_any_reset(start_cluster):
    sandbox = start_cluster({"nodes": {"n[1-3]": {"reset_seconds": "10m"}}})
    sandbox.operator.down()
    sandbox.tick(2)
    assert [(node.wipes, node.partly_reset) for node in sandbox.nodes.values()] == [(1, False)] * 3


def test_a_node_that_is_cut_off_looks_well_only_to_spur(sandbox, api):
    node = sandbox.nodes["n2"]
    add_pod(api, "old", "n2")
    sandbox.tick()
    node.cut_off()
    assert health(api, "n2") == ("Unknown", "NodeStatusUnknown", 10)

    add_pod(api, "new", "n2")
    api.request("DELETE", f"{PODS}/old")
    node.boot()
    sandbox.tick(5)
    assert {status.component_state for status in sandbox.operator.status().nodes} == {"active"}
    assert health(api, "n2") == ("Unknown", "NodeStatusUnknown", 10)
    assert phases(api) == {"old": "Running", "new": "Pending"}

    node.reconnect()
    assert health(api, "n2") == ("True", "KubeletReady", 0)
    sandbox.tick()
    assert phases(api) == {"new": "Running"}


def test_a_node_that_is_cut_off_before_it_joins_does_not_register(sandbox, api):
    sandbox.nodes["n4"].cut_off()
    sandbox.operator.add("n4")
    sandbox.tick(2)
    assert (sandbox.nodes["n4"].component_state, node_names(api)) == ("active", ["n2", "n3"])
    sandbox.nodes["n4"].reconnect()
    assert node_names(api) == ["n2", "n3", "n4"]


def test_a_live_kubelet_that_is_not_ready(sandbox, api):
    sandbox.nodes["n2"].ready = False
    assert health(api, "n2") == ("False", "KubeletNotReady", 0)
    assert "container network" in api.get(f"{NODES}/n2")["status"]["conditions"][0]["message"]
    sandbox.nodes["n2"].ready = True
    assert health(api, "n2") == ("True", "KubeletReady", 0)


def test_gpus_are_advertised_only_while_a_device_plugin_runs(start_cluster, api_server, api):
    def gpus():
        return [node["status"]["allocatable"].get("amd.com/gpu") for node in api.list(NODES)]

    sandbox = start_cluster({"nodes": {"n[1-3]": {"gpus": 8}}, "k0s": {"device_plugin": False}}, kubernetes=api_server)
    assert gpus() == [None, None]
    add_pod(api, "plugin", "n2", image="rocm/k8s-device-plugin:1.31")
    add_pod(api, "web", "n3")
    sandbox.tick()
    assert gpus() == ["8", None]
    api.request("DELETE", f"{PODS}/plugin")
    sandbox.tick()
    assert gpus() == [None, None]


@pytest.mark.parametrize("setting", ["kubelet_delay", "reset_seconds"])
def test_a_bad_time_is_refused(setting, start):
    node = start().nodes["n1"]
    with pytest.raises(SpurError, match=f'node n1 is not valid: {setting}: "soon"'):
        setattr(node, setting, "soon")
    assert getattr(node, setting) == 0
