"""The simulated nodes under a real controller, which works in real time: this takes two minutes."""

import os

import pytest

from pulumi_spur_provider.spur import spur_pb2 as pb
from pulumi_spur_sandbox.kubernetes.objects import NODES
from pulumi_spur_sandbox.sandbox import Refusal

pytestmark = [pytest.mark.spurctld, pytest.mark.skipif(not os.environ.get("SPURCTLD"), reason="SPURCTLD is not set")]

FLEET = {
    "partitions": {"batch": {"nodes": "n[1-2]"}, "accel": {"selector": {"class": "gpu"}}},
    "nodes": {"n[1-3]": {}, "gpu1": {"gpus": 2, "labels": {"class": "gpu"}, "features": ["nvme"]}},
    "jobs": [{"node": "n2", "cpus": 2}],
}


def overview(sandbox):
    return {
        name: (node.state, node.partitions, dict(node.labels), node.features, node.total_resources)
        for name, node in sandbox.operator.inventory().items()
    }


@pytest.mark.parametrize("auth", ["permissive", "required"])
def test_its_inventory_is_the_stand_ins(auth, start):
    real, stand_in = start(FLEET, spurctld=os.environ["SPURCTLD"], auth=auth), start(FLEET, auth=auth)
    for sandbox in (real, stand_in):
        sandbox.operator.drain("n2", "firmware")
        sandbox.operator.relabel("n1", {"class": "gpu"})
    assert overview(real) == overview(stand_in)
    assert overview(real)["n2"][0] == pb.DRAINING


def test_up_a_job_a_removal_and_down(start, client, api_server, eventually):
    sandbox = start(FLEET, spurctld=os.environ["SPURCTLD"], kubernetes=api_server)
    operator, api = sandbox.operator, api_server.api
    job = operator.submit("gpu1", user="ada")
    assert [job.name for job in client(sandbox, "GetJobs", nodes=["gpu1"]).jobs] == ["train"]
    assert not client(sandbox, "GetJobs", sandbox.token()).jobs

    operator.up("n[1-2],gpu1", control_plane="n1")
    eventually(lambda: [node.component_state for node in operator.status().nodes] == ["active"] * 3, 120)
    assert operator.roles() == {"n1": "controller", "n2": "worker", "gpu1": "worker"}
    assert [node["metadata"]["name"] for node in api.list(NODES)] == ["gpu1", "n2"]
    assert api.server in client(sandbox, "ClusterKubeconfig", caller="root", admin=True).kubeconfig

    with pytest.raises(Refusal, match="running jobs"):
        operator.remove("gpu1")
    operator.cancel(job)
    assert operator.remove("gpu1").accepted
    assert (operator.members(), sandbox.nodes["gpu1"].wipes, api.get(f"{NODES}/gpu1")) == ({"n1", "n2"}, 1, None)

    operator.down()
    eventually(lambda: not operator.roles(), 120)
    assert [node.wipes for node in sandbox.nodes.values()] == [1, 1, 0, 1]
    assert list(api.list(NODES)) == []
