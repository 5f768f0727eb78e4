import pulumi
import pytest
from model_server import ModelServer

import pulumi_spur as spur

FLEET = {
    "partitions": {"gpu": {"nodes": "gpu[1-3]"}},
    "nodes": {"gpu[1-3]": {"cpus": 128, "gpus": 8}},
    "jobs": [{"node": "gpu1"}],
}


def model_server(gpus, replicas):
    pulumi.runtime.set_mocks(spur.testing.Mocks(FLEET))
    cluster = spur.ScopedK0sCluster.get("platform")
    return ModelServer("chat", cluster=cluster, image="rocm/vllm", gpus=gpus, replicas=replicas)


@pulumi.runtime.test
def test_it_borrows_only_idle_nodes_and_fills_them():
    def check(assignments):
        assert sorted(assignments.values()) == ["gpu2", "gpu2", "gpu3"]

    return model_server(gpus=4, replicas=3).placement.assignments.apply(check)


def test_replicas_that_cannot_share_a_node_are_caught():
    @pulumi.runtime.test
    def declare():
        return model_server(gpus=5, replicas=3).placement.assignments

    with pytest.raises(Exception, match="one more node in pool chat"):
        declare()
