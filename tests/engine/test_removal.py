"""Down is not gone, and only the program removes a node: promises 4 and 5."""

import re

import pytest

from support import kube
from support.engine import said, wiped

CLUSTER = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")\n'


def pool(inputs):
    return CLUSTER + f'pool = spur.NodePool("training", cluster=cluster, partition="gpu", {inputs})'


@pytest.mark.spurctld
def test_a_removal_is_refused_for_a_job_a_volume_a_budget_and_max_nodes(running, engine):
    site = running()
    job = site.operator.submit("gpu01", name="pretrain", user="nobody")
    stack = engine(site).program(pool('size=3, exclude="gpu[04-09]", busy_nodes="share"'))
    del stack.environment["SPUR_AUTH_TOKEN"]  # Spur shows a token's holder only their own jobs
    stack.environment["HOME"] = str(stack.directory)
    stack.run("config", "set", "spur:caller", "root")
    stack.up()
    kube.volume(site, "data-0", "gpu02")
    kube.pod(site, "web-0", "gpu03", {"app": "web"})
    kube.budget(site, "web", {"app": "web"})

    output = stack.program(pool('size=0, removal={"max_nodes": "50%"}')).fails("preview")
    assert re.search(f'gpu01.*job {job}.*"pretrain".*"nobody"', said(output, "batch-jobs"))
    assert re.search("gpu02.*default/data-0", said(output, "local-volume"))
    assert re.search("gpu03.*default/web allows 0", said(output, "disruption-budget"))
    assert re.search(r"3 of 3.*gpu\[01-03\].*50%", said(output, "too-many-nodes"))

    assert "gpu02" in said(stack.program(CLUSTER).fails("preview"), "local-volume"), "a deletion is checked too"
    assert wiped(site) == set()

    waivers = '{"ignore_jobs": True, "allow_volume_loss": True, "ignore_disruption_budgets": True}'
    assert "training: - gpu[01-03] (to be wiped)" in stack.program(pool(f"size=0, removal={waivers}")).up()
    assert wiped(site) == {"gpu01", "gpu02", "gpu03"}
    assert site.operator.members() == {"svc1", "svc2"}
    stack.settled()


@pytest.mark.spurctld
def test_a_reboot_is_not_a_departure_and_a_dead_node_leaves_later(running, engine):
    site = running(generation="v0.9")
    stack = engine(site).program(pool("size=3"))
    stack.up()
    labels = kube.labels(site, "gpu03")
    site.operator.drain("gpu02", "bad DIMM")
    site.nodes["gpu03"].shut_down()
    site.nodes["svc2"].shut_down()
    assert "gpu03" not in site.operator.inventory()
    assert "gpu03" in said(stack.settled(), "node-down")

    stack.program(pool("size=4")).up()
    assert stack.states("pool") == dict.fromkeys(["gpu01", "gpu02", "gpu03", "gpu04"], "member")
    assert kube.labels(site, "gpu03") == labels
    assert site.operator.inventory()["gpu02"].state_reason == "bad DIMM"

    kube.pod(site, "web-0", "gpu03", {"app": "web"})
    kube.budget(site, "web", {"app": "web"})
    stack.program(pool('size=3, exclude="gpu03"')).up()
    assert stack.states("pool")["gpu03"] == "leaving"
    assert wiped(site) == set()

    kube.budget(site, "web", {"app": "web"}, allowed=1)
    site.nodes["gpu03"].boot()
    site.tick()
    stack.up()
    assert wiped(site) == {"gpu03"}
    assert "gpu03" not in stack.states("pool")
    assert "not wiped, as k0s was not running or the node was down: svc2" in stack.destroy()
