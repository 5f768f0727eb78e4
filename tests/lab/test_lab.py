"""The product on real spurd, k0s, kubelets and containers. `make lab` runs this: see docs/reference/verification.md."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from .machines import APP_IMAGE

pytestmark = pytest.mark.timeout(1800)

README = Path(__file__).parents[2] / "README.md"
WEB = f"""
import pulumi_kubernetes as k8s

pod = {{"containers": [{{"name": "web", "image": "{APP_IMAGE}"}}], **general.scheduling()}}
labels = {{"app": "web"}}
template = {{"metadata": {{"labels": labels}}, "spec": pod}}
k8s.apps.v1.Deployment(
    "web",
    metadata={{"name": "web", "namespace": "default"}},
    spec={{"replicas": 2, "selector": {{"match_labels": labels}}, "template": template}},
    opts=pulumi.ResourceOptions(provider=cluster.kubernetes_provider),
)
"""


def program(pool, cluster=""):
    return (
        f'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]", {cluster})\n'
        f'general = spur.NodePool("general", cluster=cluster, {pool})\n{WEB}'
    )


def test_the_readmes_program_from_preview_to_destroy(lab, engine, eventually):
    machines = {f"svc{n}": {"zone": zone} for n, zone in enumerate("abc", 1)}
    machines |= {f"cpu{n}": {"zone": zone, "class": "cpu"} for n, zone in enumerate("abc", 1)}
    site = lab(
        machines,
        'allow_admin_kubeconfig = true\n[[partitions]]\nname = "services"\nnodes = "svc[1-3]"\n'
        '[[partitions]]\nname = "batch"\nnodes = "cpu[1-3]"',
    )
    text = re.search(r"```python\n(.*?)```", README.read_text(), re.DOTALL)[1]
    # The lab has no GPUs, and room for six machines.
    text = re.sub(r"^training = .*\n", "", text, flags=re.MULTILINE).replace("size=6", "size=3")
    text = text.replace('{"gpu": 3}', '{"batch": 0}')
    text = text.replace("[training]", "[general]").replace('"training", "gpus": 8', '"general", "cpu": "100m"')
    store = f"""
        template = {{"spec": {{"containers": [{{"name": "cache", "image": "{APP_IMAGE}"}}]}}}}
        spur.PinnedStatefulSets("cache", pinning=cache, namespace="default", template=template)
    """
    stack = engine(site).program(text, WEB, store)
    assert "general: + cpu[1-3]" in stack.preview()
    stack.up()
    assert site.running_pods("-l", "pulumi-spur/store=cache") == ["cpu1", "cpu1", "cpu2", "cpu2", "cpu3", "cpu3"]
    assert len(site.running_pods("-l", "app=web")) == 2
    assert "warning" not in stack.settled()
    stack.destroy()
    assert site.operator.roles() == {}
    eventually(lambda: not any(machine.runs_k0s() for machine in site.machines.values()))


def test_a_node_stays_until_its_replacement_is_ready_and_a_slow_reset_is_seen_through(lab, engine):
    site = lab({name: {} for name in ("svc1", "svc2", "w1", "w2", "w3")})
    stack = engine(site).program(program('nodes="w1"'))
    stack.up()
    site.machines["w2"].run("ip", "route", "add", "blackhole", site.machines["svc1"].address)
    output = stack.program(program('nodes="w2", timeout=90')).fails("up")
    assert "not Ready after 90 s: w2 (never registered)" in output
    assert site.running_pods("-l", "app=web") == ["w1", "w1"]
    assert "w2 is active in Spur, and of no use to Kubernetes (never registered)" in stack.preview()

    # So many files that not even a fast disk is reset in the 5 s that Spur allows.
    files = "mkdir -p /var/lib/k0s/layers/$n && cd /var/lib/k0s/layers/$n && seq 1000 | xargs touch"
    site.machines["w1"].run("sh", "-c", f"for n in $(seq 1000); do {files}; done")
    output = stack.program(program('nodes="w3"')).up()
    assert "wiping w1, which takes longer than the 5 s" in output
    assert site.operator.roles().keys() == {"svc1", "svc2", "w3"}
    assert site.items("nodes").keys() == {"svc2", "w3"}
    assert not (site.machines["w1"].root / "var/lib/k0s/layers").exists()
    assert not site.machines["w1"].runs_k0s()
    assert site.running_pods("-l", "app=web") == ["w3", "w3"]


def test_a_node_under_another_host_name_is_found_guarded_drained_and_deleted(lab, engine, eventually):
    site = lab({"svc1": {}, "svc2": {}, "w1": {}, "w2": {"hostname": "w2.site.example"}})
    stack = engine(site).program(program('nodes="w2"'))
    setting = 'node_names={"w2": "w2.site.example"}'
    assert f"Set {setting} on the cluster" in stack.fails("up")
    assert "w2 is leaving: it seems never to have joined" in stack.program(program('nodes="w1"')).preview()

    stack.program(program('nodes="w2"', setting)).up()
    assert site.items("nodes").keys() == {"svc2", "w2.site.example"}
    assert site.running_pods("-l", "app=web") == ["w2.site.example"] * 2

    site.kubectl("create", "pdb", "web", "--selector=app=web", "--min-available=2")
    place = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["w2.site.example"]}]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/var/lib/local-path-provisioner/data"},
        "claimRef": {"namespace": "default", "name": "data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [place]}},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": spec}
    site.kubectl("create", "-f", "-", input=json.dumps(volume))
    output = stack.program(program('nodes="w1"', setting)).fails("preview")
    assert "cannot remove w2: disruption budget default/web allows 0 evictions" in output
    assert "cannot remove w2: it holds the data of claim default/data" in output

    site.kubectl("patch", "pdb", "web", "--type=merge", "-p", '{"spec": {"minAvailable": 1}}')
    eventually(lambda: site.items("pdb")["web"]["status"]["disruptionsAllowed"])
    output = stack.program(program('nodes="w1", removal={"allow_volume_loss": True}', setting)).up()
    assert "draining w2: waiting for" in output
    assert "/var/lib/local-path-provisioner/data (claim default/data)" in output
    assert site.items("nodes").keys() == {"svc2", "w1"}
    eventually(lambda: site.running_pods("-l", "app=web") == ["w1", "w1"])
    assert not site.machines["w2"].runs_k0s()


def add_a_tolerant_and_a_finished_pod(site, node, eventually):
    """Put both on this node, in the namespace `extras`. Return the name of the one that tolerates every taint."""
    labels, container = {"app": "agent"}, {"name": "main", "image": APP_IMAGE}
    there = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    # So its replacement comes back for as long as the Node exists.
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": there}]}
    pod = {
        "nodeSelector": {"pulumi-spur/pool": "general"},
        "affinity": {"nodeAffinity": preferred},
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
    }
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "agent"}, "spec": spec}
    site.kubectl("create", "namespace", "extras")
    site.kubectl("create", "-n", "extras", "-f", "-", input=json.dumps(deployment))
    assert eventually(lambda: site.running_pods("-n", "extras")) == [node]
    (agent,) = site.items("pods", "-n", "extras")

    spec = {"nodeName": node, "restartPolicy": "Never", "containers": [container | {"command": ["sh", "-c", "exit 0"]}]}
    finished = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "done"}, "spec": spec}
    site.kubectl("create", "-n", "extras", "-f", "-", input=json.dumps(finished))
    eventually(lambda: site.items("pods", "-n", "extras")["done"]["status"]["phase"] == "Succeeded")
    return agent


def test_a_pool_shrinks_two_nodes_at_a_time_within_its_budget(lab, engine, eventually):
    site = lab({name: {} for name in ("svc1", "svc2", "w1", "w2", "w3", "w4")})
    cluster = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")'
    # The taint keeps CoreDNS, and so its budget, out of this.
    pool = 'spur.NodePool("general", cluster=cluster, nodes="{}", taints="lent:NoSchedule", removal={})'
    stack = engine(site).program(cluster, pool.format("w[1-4]", {"max_parallel": 2}))
    stack.up()

    labels = {"app": "web"}
    spread = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}
    pod = {
        "nodeSelector": {"pulumi-spur/pool": "general"},
        "tolerations": [{"key": "lent", "operator": "Exists"}],
        # It prefers an empty node, and so would choose one that goes next if that were not cordoned.
        "topologySpreadConstraints": [spread | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}],
        "containers": [
            {"name": "web", "image": APP_IMAGE, "lifecycle": {"preStop": {"exec": {"command": ["sleep", "15"]}}}}
        ],
    }
    spec = {
        "replicas": 4,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    site.kubectl("create", "-f", "-", input=json.dumps(deployment))
    site.kubectl("create", "pdb", "web", "--selector=app=web", "--min-available=2")
    eventually(lambda: site.items("pdb")["web"]["status"]["disruptionsAllowed"] == 2)
    assert site.running_pods("-l", "app=web") == ["w1", "w2", "w3", "w4"]
    agent = add_a_tolerant_and_a_finished_pod(site, "w4", eventually)
    originals, samples = site.items("pods").keys(), []

    with ThreadPoolExecutor(1) as background:
        update = background.submit(stack.program(cluster, pool.format("w1", {"max_parallel": 2})).up)
        while not update.done():
            samples.append(site.items("pods"))
    output = update.result()

    # At once, as after a minute Kubernetes would clear these away by itself.
    assert "w4" not in site.running_pods("-n", "extras")
    assert not {agent, "done"} & site.items("pods", "-n", "extras").keys()
    assert "pods-come-back" in output
    assert f"extras/{agent}" in output

    def stopping(pods):
        return {name: pod["spec"]["nodeName"] for name, pod in pods.items() if "deletionTimestamp" in pod["metadata"]}

    def available(pods):
        conditions = [pods[name]["status"].get("conditions", ()) for name in pods.keys() - stopping(pods).keys()]
        return sum((each["type"], each["status"]) == ("Ready", "True") for of_pod in conditions for each in of_pod)

    assert min(map(available, samples)) >= 2
    assert max(len(set(stopping(pods).values())) for pods in samples) == 2
    evicted = {name for pods in samples for name in stopping(pods)}
    assert (len(evicted), evicted - originals) == (3, set())
    assert "draining w[2-3]: waiting for" in output
    assert site.items("nodes").keys() == {"svc2", "w1"}
    eventually(lambda: site.running_pods("-l", "app=web") == ["w1"] * 4)
    eventually(lambda: site.running_pods("-n", "extras") == ["w1"])


def test_a_move_restarts_no_pod_and_a_join_is_called_off_under_a_job(lab, engine):
    conf = 'allow_admin_kubeconfig = true\n[[partitions]]\nname = "batch"\nnodes = "w[1-2]"'
    site = lab({name: {} for name in ("svc1", "svc2", "w1", "w2")}, conf)
    job = site.operator.submit("w2", script="#!/bin/sh\nexec sleep 86401\n")
    lent = 'spur.NodePool("lent", cluster=cluster, nodes="w2", busy_nodes="wait", size={})'
    stack = engine(site).program(program('nodes="w1"'), lent.format(1))
    assert "w2 is joining" in stack.up()
    pods, process = site.items("pods").keys(), site.machines["w2"].run("pgrep", "-xf", "sleep 86401")

    taker = 'spur.NodePool("other", cluster=cluster, nodes="w1")'
    output = stack.program(program('nodes="svc2"'), lent.format(0), taker).up()
    assert "will run on, but no longer belong on w1" in output
    assert site.items("nodes")["w1"]["metadata"]["labels"]["pulumi-spur/pool"] == "other"
    assert (site.items("pods").keys(), site.running_pods()) == (pods, ["w1", "w1"])
    assert site.operator.members() == {"svc1", "svc2", "w1"}
    assert site.machines["w2"].run("pgrep", "-xf", "sleep 86401") == process
    site.operator.cancel(job)


def test_a_stored_kubeconfig_meets_a_new_ca(lab, engine):
    site = lab({"svc1": {}, "svc2": {}, "w1": {}}, conf="")
    cluster = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]", kubeconfig=pulumi.Config().get("access"))'
    pool = 'spur.NodePool("training", cluster=cluster, nodes="w1", taints="gpu:NoSchedule")'
    stack = engine(site)

    def renew():
        stack.run("config", "set", "--secret", "access", "--", site.machines["svc1"].run("k0s", "kubeconfig", "admin"))

    def start_with_the_old_kubeconfig():
        assert "a new cluster has a new CA" in stack.preview()
        assert "Run `k0s kubeconfig admin` on svc1" in stack.fails("up")

    stack.program(cluster).up()
    renew()
    stack.destroy()

    stack.program(cluster, pool)
    start_with_the_old_kubeconfig()
    assert "SPUR_ALLOW_WIPE='svc[1-2]'" in stack.fails("destroy")
    renew()
    stack.up()
    assert site.items("nodes").keys() == {"svc2", "w1"}
    stack.destroy()

    start_with_the_old_kubeconfig()
    stack.environment["SPUR_ALLOW_WIPE"] = "svc[1-2]"
    stack.destroy()
    assert site.operator.roles() == {}


def test_the_budget_of_coredns_is_foreseen_and_its_advice_works(lab, engine, eventually):
    site = lab({name: {} for name in ("svc1", "svc2", "svc3", "w1")})

    def scope(nodes):
        return stack.program(
            f'cluster = spur.ScopedK0sCluster("platform", nodes="{nodes}")',
            'spur.NodePool("training", cluster=cluster, nodes="w1", taints="gpu:NoSchedule")',
        )

    stack = engine(site)
    scope("svc[1-2]").up()
    eventually(
        lambda: site.items("pdb", "-n", "kube-system").get("coredns", {}).get("status", {}).get("currentHealthy")
    )
    output = scope("svc1").fails("preview")
    assert "kube-system/coredns could never allow it" in output
    assert "First add 1 untainted worker" in output
    scope("svc[1,3]").up()
    assert site.running_pods("-n", "kube-system", "-l", "k8s-app=kube-dns") == ["svc3"]
