"""From preview to destroy: promises 1, 2, 3, 8 and 12."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from pulumi_spur._cli import main
from pulumi_spur.hostlist import expand
from pulumi_spur_provider.spur.batch import PENDING
from support import kube
from support.engine import changes, said, warnings_in, wiped

QUICKSTART = (Path(__file__).parents[2] / "examples/quickstart/__main__.py").read_text()
CLUSTER = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")\n'


@pytest.mark.spurctld
def test_the_quickstart_from_preview_to_destroy(running, engine, control_plane):
    site = running(kubernetes=control_plane)
    stack = engine(site).program(QUICKSTART)
    planned = set(expand("svc[1-4],cpu[01-06],gpu[01-04]"))

    preview = stack.preview("--save-plan", "plan.json")
    for line in ("platform: + svc[1-4]", "general: + cpu[01-06]", "training: + gpu[01-04]"):
        assert line in preview
    assert warnings_in(preview) == []
    assert site.operator.status().phase == "down"

    update = stack.up("--plan", "plan.json")
    status = site.operator.status()
    assert (
        {node.node for node in status.nodes if node.component_state == "active"} == planned == site.operator.members()
    )
    assert list(status.control_plane_nodes) == ["svc1", "svc2", "svc3"]
    assert "waiting for" in update
    assert control_plane.api.get("/api/v1/namespaces/default/configmaps/settings")["data"] == {"model": "small"}
    ours = {"pulumi-spur/pool": "training", "pulumi-spur/node-type": "training", "topology.kubernetes.io/zone": "b"}
    assert ours.items() <= kube.labels(site, "gpu02").items()
    assert "amd.com/gpu" in kube.taints(site, "gpu02")
    assert kube.labels(site, "svc4")["topology.kubernetes.io/zone"] == "a"
    assert stack.outputs()["cluster"]["svc2"] == {"role": "controller", "zone": "b", "state": "member"}
    stack.settled()

    stack.program(QUICKSTART.replace("size=4", "size=5"))
    diff = stack.preview("--diff")
    assert re.findall(r"^ +[-+~] .*gpu05.*", diff, re.MULTILINE)[0].strip() == '+ gpu05: "zone b, 8 x mi300x"'
    assert re.search(r"~ size +: 4 => 5", diff)
    assert '"cpu[01-06],gpu[01-04]" => "cpu[01-06],gpu[01-05]"' in diff, "the placement must say why it changes"
    assert "ConfigMap" not in diff, "the kubeconfig must stay known"
    assert "Kubeconfig" not in diff
    stack.up()
    assert site.operator.members() == planned | {"gpu05"}

    stack.destroy()
    assert site.operator.roles() == {}
    assert wiped(site) == planned | {"gpu05"}


def test_a_stack_with_workloads_is_previewed_from_a_snapshot_with_no_route_to_anything(running, engine, tmp_path):
    site = running()
    stack = engine(site).program(QUICKSTART)
    stack.up()
    taken = CliRunner().invoke(
        main, ["snapshot", "-o", str(tmp_path / "snapshot.json")], env=site.environment | {"KUBECONFIG": None}
    )
    assert taken.exit_code == 0, taken.output
    live = stack.program(QUICKSTART.replace("size=4", "size=5")).steps()
    site.stop_controller()
    site.kubernetes.stop_api()
    stack.environment["SPUR_SNAPSHOT"] = str(tmp_path / "snapshot.json")
    assert stack.steps() == live == dict.fromkeys(("training-claim", "training-membership", "services-plan"), "update")


def test_every_problem_is_reported_at_once_and_a_blank_selection_fails_closed(running, engine):
    site = running()
    stack = engine(site)
    stack.run("config", "set", "spur:controler", site.address)
    output = stack.program(
        'spur.ScopedK0sCluster("platform", nodes=" ", partition="x", selector={"zone": None}, control_plane_replicas=2)'
    ).fails("up")
    assert "nodes: is empty" in said(output, "invalid-input")
    assert "Did you mean spur:controller?" in output
    assert '"x"' in said(output, "partition-matches-nothing")
    assert 'selector: "zone" has no value' in output
    assert "1, 3 or 5 control planes, not 2" in output
    output = stack.program(CLUSTER, 'spur.NodePool("p", cluster=cluster, partition="gpus", nodes="cpu1")').fails(
        "preview"
    )
    assert re.search('pool "p".*"gpus".*"gpu"', said(output, "partition-matches-nothing"))
    assert re.search('pool "p".*cpu1.*cpu01', said(output, "unknown-node"))
    assert changes(site) == []


def test_a_preview_reads_each_thing_once_changes_nothing_and_ignores_spelling_jobs_and_the_hash_seed(running, engine):
    site = running()
    pool = 'spur.NodePool("p", cluster=cluster, nodes="gpu[01-06]", size=2, labels={"rack": 1})'
    others = "for n in range(1, {}):\n    spur.NodePool(f'p{{n}}', cluster=cluster, nodes=f'cpu0{{n}}')\n"
    stack = engine(site).program(CLUSTER, pool, others.format(2))
    stack.up()
    site.calls.clear()

    def versions():
        listed = [*site.kubernetes.api.list(kube.NODES), *site.kubernetes.api.list("/api/v1/configmaps")]
        return [(item["metadata"]["name"], item["metadata"].get("labels"), item.get("data")) for item in listed]

    before = versions()
    stack.program(CLUSTER, pool, others.format(9)).preview()
    assert changes(site) == []
    assert versions() == before
    reads = ["queue" if method == "GetJobs" and each.states == [PENDING] else method for method, each in site.calls]
    for read in ("GetNodes", "GetJobs", "queue", "ListReservations", "ClusterStatus"):
        assert reads.count(read) == 1, read

    site.operator.submit("gpu03")
    stack.environment["PYTHONHASHSEED"] = "7"
    stack.program(
        'cluster = spur.ScopedK0sCluster("platform", nodes={"svc2", "svc1"}, timeout="15m")',
        'spur.NodePool("p", cluster=cluster, nodes="gpu06 gpu[01-05]", size="2", labels="rack=1")',
        others.format(2),
    ).settled()
    del stack.environment["PYTHONHASHSEED"]  # with it, each Python has to start afresh

    grown = pool.replace("size=2", "size=3")
    assert "p: + gpu06" in stack.program(CLUSTER, grown, others.format(2)).preview("--save-plan", "plan.json")
    site.operator.submit("gpu06")
    assert "violates plan" in stack.fails("up", "--plan", "plan.json")
    assert site.operator.members() == {"svc1", "svc2", "cpu01", "gpu01", "gpu02"}


def test_an_up_that_another_admin_overwrites_is_noticed_and_left_alone(running, engine):
    site = running()

    def overwrite(method, request, proceed):
        if method == "ClusterUp":  # the effect of ours being overwritten before the first tick
            request.nodes = "svc1,gpu09"
        return proceed()

    site.intercept = overwrite
    stack = engine(site).program(CLUSTER)
    assert "started by someone else: its members are gpu09,svc1" in stack.fails("up")
    assert "gpu09,svc1" in said(stack.fails("preview"), "cluster-mismatch")
    stack.destroy()
    assert site.operator.members() == {"svc1", "gpu09"}


def test_a_timeout_names_the_nodes_and_nothing_secret_is_in_plain_text(running, engine, eventually):
    site = running(auth="required")
    site.nodes["gpu02"].failing = True

    def answer_once_both_have_started(method, request, proceed):
        answer = proceed()
        if method == "ClusterAddNodes" and request.nodes:  # so the pool's first look finds what the message names
            eventually(lambda: site.nodes["gpu02"].agent.state == "failed" and kube.is_ready(site, "gpu01"))
        return answer

    site.intercept = answer_once_both_have_started
    stack = engine(site)
    token = stack.environment.pop("SPUR_AUTH_TOKEN")
    stack.environment["HOME"] = str(stack.directory)
    stack.run("config", "set", "--secret", "spur:token", token)
    stack.environment["ADMIN"] = site.kubeconfig
    stack.program(
        CLUSTER,
        "import os",
        'spur.NodePool("p", cluster=cluster, nodes="gpu[01-02]", timeout=1, kubeconfig=os.environ["ADMIN"])',
        'pulumi.export("kubeconfig", cluster.kubeconfig)',
    )
    output = stack.fails("up", "--diff")
    assert 'pool "p": not Ready after 1 s: gpu02 (failed)' in output
    site.intercept, site.nodes["gpu02"].failing = None, False
    eventually(lambda: kube.is_ready(site, "gpu02"))
    output += stack.up("--diff") + stack.run("refresh", "--yes", "--skip-preview", "--run-program").output
    assert "client-key-data" in stack.outputs()["kubeconfig"]
    for text in (output, json.dumps(stack.exported())):
        assert token not in text
        assert "client-key-data" not in text
    stack.settled()
    stack.destroy()
    assert site.operator.roles() == {}


def test_an_input_that_is_unknown_in_a_preview_is_planned_in_the_update(running, engine):
    site = running()
    stack = engine(site).program(
        CLUSTER,
        'first = spur.NodePool("first", cluster=cluster, partition="gpu", size=cluster.kubeconfig.apply(lambda _: 1))',
        'second = spur.NodePool("second", cluster=cluster, partition="gpu", size=1)',
        'spur.ZonePinning("z", zones="a,b", shards=cluster.kubeconfig.apply(lambda _: 2), replicas_per_shard=1)',
        'spur.ZonePinning("y", zones="a,b", shards=cluster.kubeconfig.apply(lambda _: 2), replicas_per_shard=0)',
    )
    assert 'pool "first"' in said(stack.preview("--save-plan", "plan.json"), "not-known-yet")
    stack.up("--plan", "plan.json")
    assert site.operator.members() == {"svc1", "svc2", "gpu01", "gpu02"}
