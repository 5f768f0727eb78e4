"""A pinned store under the real engine, StatefulSet controller and scheduler. No shard may lose its last Ready copy."""

import re
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest
from click.testing import CliRunner

from pulumi_spur._cli import main
from pulumi_spur_provider.errors import KubernetesError
from support import kube
from support.stack import Stack

CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
FLEET = {"nodes": {"svc[1-2]": {}} | {f"w{zone}": {"labels": {"zone": zone}} for zone in "abcd"}}
POOL = """
    import pulumi_kubernetes as k8s
    cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")
    pool = spur.NodePool("general", cluster=cluster, nodes="wa,wb,wc,wd")
"""
WORKLOADS = """
    pinned = spur.ZonePinning("one", pool=pool, zones="a", shards=1, topology_spread_constraints=[])
    placed = spur.Placement("services", pools=[pool], services={"api": {"cpu": 1}, "any": {}})
    for name, fields in {
        "pool": pool.scheduling(),
        "camel": pool.scheduling(camel_case=True),
        "pinned": pinned.scheduling(0, 0),
        "api": placed.scheduling("api", 0),
        "any": placed.scheduling("any"),
    }.items():
        container = {"name": "c", "image": "none", "resources": placed.resources("api" if name == "api" else "any")}
        pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **fields}}
        k8s.apps.v1.Deployment(
            name, metadata={"name": name, "namespace": "default"},
            spec={"selector": {"match_labels": {"app": name}}, "template": pod},
            opts=pulumi.ResourceOptions(provider=cluster.kubernetes_provider),
        )
"""
IMPATIENT = """
    def impatient(args):
        options = pulumi.ResourceOptions(custom_timeouts=pulumi.CustomTimeouts(create="1s"))
        return pulumi.ResourceTransformationResult(args.props, pulumi.ResourceOptions.merge(args.opts, options))
    pulumi.runtime.register_stack_transformation(impatient)
"""


def store(image="v1", home="pool=pool", **given):
    given = {"zones": ["a", "b"], "shards": 1, "replicas_per_shard": 1} | given
    return f"""
        storage = {{"claim_name": "data-cache-{{shard}}-{{node}}-0"}}
        pinning = spur.ZonePinning("cache", storage=storage, **{given}, {home})
        pod = {{"containers": [{{"name": "c", "image": "{image}"}}], "scheduling_gates": [{{"name": "peers"}}]}}
        size = {{"access_modes": ["ReadWriteOnce"], "resources": {{"requests": {{"storage": "1Gi"}}}}}}
        spur.PinnedStatefulSets(
            "cache", pinning=pinning, namespace="default", template={{"spec": pod}},
            volume_claim_templates=[{{"metadata": {{"name": "data"}}, "spec": size}}],
        )
    """


class Peers(threading.Thread):
    """Lets a pod start after a moment, once its shard has another pod. One with the image `broken` never starts."""

    def __init__(self, api):
        super().__init__()
        self.api, self.done, self.outages = api, threading.Event(), set()

    def pods(self):
        found = self.api.list(kube.PODS, labelSelector="pulumi-spur/store=cache")
        return {pod["metadata"]["name"][6:-2]: pod for pod in found if "deletionTimestamp" not in pod["metadata"]}

    def uids(self):
        return {name: pod["metadata"]["uid"] for name, pod in self.pods().items()}

    def images(self):
        return {name: pod["spec"]["containers"][0]["image"] for name, pod in self.pods().items()}

    def run(self):
        first_seen, were_up = {}, set()
        while not self.done.wait(0.2):  # no outage is missed, as only this loop can end one
            pods = self.pods()
            up = {name[0] for name, pod in pods.items() if pod["status"]["phase"] == "Running"}
            self.outages |= were_up - up
            were_up |= up
            copies = Counter(name[0] for name in pods)
            for name, pod in pods.items():
                age = time.monotonic() - first_seen.setdefault(pod["metadata"]["uid"], time.monotonic())
                can_start = age > 0.5 and copies[name[0]] > 1 and pod["spec"]["containers"][0]["image"] != "broken"
                if can_start and pod["spec"].get("schedulingGates"):
                    with suppress(KubernetesError):  # it has just been deleted
                        self.api.patch(f"{kube.PODS}/cache-{name}-0", {"spec": {"schedulingGates": None}})


@pytest.fixture
def site(running, control_plane):
    return running(FLEET, kubernetes=control_plane)


@pytest.fixture
def peers(site):
    (thread := Peers(site.kubernetes.api)).start()
    yield thread
    thread.done.set()
    thread.join()


def reviewed(preview):
    return CliRunner().invoke(main, ["review"], input=preview).stdout


def test_a_store_is_created_from_a_saved_plan_moved_by_the_runbook_and_unpinned(site, peers, engine):
    stack = engine(site).program(POOL, WORKLOADS, store())
    comment = reviewed(stack.preview("--json", "--save-plan", "plan.json"))
    assert re.search(r"`any-0` \| new \| `w.`, only planned", comment)
    assert re.search(r"`api-0` \| new \| `w.` \|", comment)
    stack.up("--plan", "plan.json")

    for moving, overrides in (("0-1", {"0-1": "d"}), ("0-0", {"0-0": "c", "0-1": "d"})):
        before = peers.uids()
        stack.program(POOL, WORKLOADS, store(overrides=overrides))
        (claim,) = set(re.findall(r"kubectl delete pvc -n default (\S+)", stack.preview("--save-plan", "plan.json")))
        site.kubernetes.api.request("DELETE", f"{CLAIMS}/{claim}")
        assert "kubectl delete" not in stack.up("--plan", "plan.json")
        assert {name for name, uid in peers.uids().items() if uid != before[name]} == {moving}
    assert {name: pod["spec"]["nodeName"] for name, pod in peers.pods().items()} == {"0-0": "wc", "0-1": "wd"}

    before = peers.uids()
    assert 'pinning "cache"' not in stack.program(POOL, WORKLOADS, store(zones=["c", "d"])).up()
    assert peers.uids() == before

    stack.program(POOL, WORKLOADS, store(zones=None))
    comment = reviewed(stack.preview("--json"))
    assert "| `cache` | `0-0, 0-1` | `c, d` | any zone, restarted |" in comment
    stack.up()
    assert len(set(peers.uids().values()) - set(before.values())) == 2
    assert peers.outages == set()


def test_a_creation_and_an_update_that_stop_halfway_are_run_again(site, peers, engine, eventually):
    """With Pulumi's default provider, and a pinning that sees nothing of Kubernetes."""
    Stack(site, {"nodes": "svc[1-2]"}, {"general": {"nodes": "wa,wb,wc,wd"}}).up(preview=False)
    stack = engine(site)
    (stack.directory / "kubeconfig").write_text(site.kubeconfig)
    stack.environment["KUBECONFIG"] = str(stack.directory / "kubeconfig")

    stack.program(IMPATIENT, store(home="", replicas_per_shard=0)).fails("up")  # its one copy has no peer
    stack.program(store(home="")).up()

    update = stack.program(store("broken", home="")).start_up()
    eventually(lambda: "broken" in peers.images().values())
    time.sleep(2)  # for a copy that would not wait its turn
    stack.kill(update)
    assert peers.images() == {"0-0": "v1", "0-1": "broken"}

    update = stack.program(store("v2", home="", shards=2, replicas_per_shard=2)).start_up()
    eventually(lambda: template_image(site, "0-1") == "v2" and peers.images().get("0-2"))
    time.sleep(2)
    assert template_image(site, "0-0") == "v1"
    site.kubernetes.api.request("DELETE", f"{kube.PODS}/cache-0-1-0")  # Kubernetes replaces no pod that is stuck
    output = []
    assert update.follow(output.append) == 0, "".join(output)
    assert list(peers.images().values()) == ["v2"] * 6
    assert peers.outages == set()


def test_copies_that_a_replaced_config_map_takes_along_are_created_together(site, peers, engine):
    program = """
        pinning = spur.ZonePinning("cache", zones=["a", "b"], shards=1, replicas_per_shard=1, pool=pool)
        options = pulumi.ResourceOptions(provider=cluster.kubernetes_provider)
        settings = k8s.core.v1.ConfigMap("settings", metadata={"name": "settings"}, data={"k": "%s"}, opts=options)
        container = {"name": "c", "image": "v1", "env_from": [{"config_map_ref": {"name": settings.metadata.name}}]}
        pod = {"containers": [container], "scheduling_gates": [{"name": "peers"}]}
        spur.PinnedStatefulSets("cache", pinning=pinning, template={"spec": pod})
    """
    stack = engine(site)
    stack.program(POOL, program % "old").up()
    before = peers.uids()
    stack.program(POOL, program % "new").up()
    assert len(set(peers.uids().values()) - set(before.values())) == 2


def template_image(site, pod):
    found = site.kubernetes.api.get(f"/apis/apps/v1/namespaces/default/statefulsets/cache-{pod}")
    return found["spec"]["template"]["spec"]["containers"][0]["image"]
