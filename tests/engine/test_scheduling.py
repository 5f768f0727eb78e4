"""What `scheduling()` renders, given to the real kube-scheduler."""

from support import kube

ZONE = "topology.kubernetes.io/zone"
PROGRAM = """
    import pulumi_kubernetes as k8s

    cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")
    general = spur.NodePool("general", cluster=cluster, partition="batch", size=6)
    training = spur.NodePool("training", cluster=cluster, partition="gpu", size=2, taints=["amd.com/gpu:NoSchedule"])
    pinning = spur.ZonePinning(
        "cache", pool=general, zones=["a", "b", "c"], shards=3, replicas_per_shard=1,
        storage={"claim_name": "data-cache-{shard}-{node}-0"},
    )
    spur.PinnedStatefulSets(
        "cache", pinning=pinning, namespace="default",
        template=k8s.core.v1.PodTemplateSpecArgs(spec={"containers": [{"name": "c", "image": "none"}]}),
        volume_claim_templates=[{
            "metadata": {"name": "data"},
            "spec": {"access_modes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        }],
    )
    placement = spur.Placement("services", pools=[general, training], services={
        "api": {"node_type": "general", "cpu": 10, "memory": "8Gi", "replicas": 3},
        "llm": {"node_type": "training", "cpu": 32, "gpus": 8},
        "any": {"cpu": "500m"},
    })
    for service, replica in [("api", 0), ("api", 1), ("api", 2), ("llm", 0), ("any", None)]:
        labels = {"replica": f"{service}-{replica or 0}"}
        container = {"name": "c", "image": "none", "resources": placement.resources(service)}
        spec = {"containers": [container], **placement.scheduling(service, replica)}
        pod = {"metadata": {"labels": labels}, "spec": spec}
        k8s.apps.v1.Deployment(
            labels["replica"], spec={"selector": {"match_labels": labels}, "template": pod},
            opts=pulumi.ResourceOptions(provider=cluster.kubernetes_provider),
        )
    pulumi.export("pods", pinning.pods)
    pulumi.export("assignments", placement.assignments)
"""


def test_pods_go_where_they_were_planned_and_fail_over(running, engine, control_plane, eventually):
    site = running(kubernetes=control_plane)
    stack = engine(site).program(PROGRAM)
    stack.up()
    outputs, api = stack.outputs(), control_plane.api

    def bound(key):
        pods = [pod for pod in api.list(kube.PODS) if "deletionTimestamp" not in pod["metadata"]]
        return {name: pod["spec"].get("nodeName") for pod in pods if (name := key(pod["metadata"]))}

    pinned = bound(lambda pod: pod["name"].startswith("cache-") and pod["name"][6:-2])
    assert {pod: kube.labels(site, node)[ZONE] for pod, node in pinned.items()} == outputs["pods"]
    assert {kube.labels(site, node)["pulumi-spur/pool"] for node in pinned.values()} == {"general"}

    placed = bound(lambda pod: pod["labels"].get("replica"))
    assert placed.pop("any-0") in outputs["general"]
    assert placed.items() <= outputs["assignments"].items()
    assert len(placed) == 4
    assert "other pods have taken room" not in stack.settled()

    api.patch(f"{kube.NODES}/{placed['llm-0']}", {"spec": {"unschedulable": True}})
    api.request("DELETE", kube.PODS, query={"labelSelector": "replica=llm-0"})
    moved = eventually(lambda: bound(lambda pod: pod["labels"].get("replica")).get("llm-0"))
    assert moved in outputs["training"].keys() - {placed["llm-0"]}

    error = stack.program(PROGRAM.replace('["a", "b", "c"]', '["b", "a", "c"]')).fails("preview")
    assert "These volumes would be stranded: default/data-cache-0-0-0 (in a)" in error


def test_a_pool_can_depend_on_a_pinning_of_its_cluster(running, engine):
    stack = engine(running()).program(
        'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")',
        'pinning = spur.ZonePinning("cache", cluster=cluster, zones=["b", "c"], shards=1, replicas_per_shard=1)',
        'spur.NodePool("counted", cluster=cluster, nodes="cpu03")',
        'spur.NodePool("later", cluster=cluster, nodes="cpu01", opts=pulumi.ResourceOptions(depends_on=[pinning]))',
    )
    assert "later: + cpu01" in stack.preview()


def test_a_pinning_needs_no_controller(api_server, engine, stepped):
    site = stepped()
    for zone in "ab":
        kube.leftover_node(site, f"node-{zone}", {ZONE: zone}, None)
    kube.volume(site, "data-1", "a", key=ZONE)
    stack = engine(site)
    (stack.directory / "kubeconfig").write_text(site.kubeconfig)
    pinning = (
        'pulumi.export("pod", spur.ZonePinning("c", zones=["a", "b"], shards=2, {}).scheduling(1, 0, camel_case=True))'
    )
    checked = 'kubeconfig="kubeconfig", storage={"claim_name": "data-{shard}"}'
    assert "pod 1-0 is pinned to zone b" in stack.program(pinning.format(checked)).fails("preview")
    stack.program(pinning.format('node_selector={"my_key": 0}')).up()
    assert stack.outputs()["pod"] == {"nodeSelector": {"my_key": "0", ZONE: "b"}}
    stack.destroy()
    assert site.calls == []
