"""A dead worker is written off: its volumes go on record, its Node is deleted, and it may yet come back."""

import json
import time

import pytest

from cli.test_fleet import fleet
from pulumi_spur_provider.converge import write_offs
from pulumi_spur_provider.engine import approval
from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.kubernetes import nodes, record
from pulumi_spur_sandbox.kubernetes.volumes import DIRECTORY
from support import kube, roles
from support.engine import wiped
from support.stack import ApplyFailed, Stack, refused

DATA = f"{DIRECTORY}/pvc-1"


@pytest.fixture
def lent(stepped):
    """A stack whose pool has w1, and could have w2."""

    def lent(role=kube.ROLE, **options):
        site = stepped({"nodes": {"s[1-2]": {}, "w[1-2]": {}}}, **options)
        cluster = {"nodes": "s[1-2]", "kubeconfig": kube.with_role(site, role)}
        stack = Stack(site, cluster, {"p": {"nodes": "w[1-2]", "size": 1}})
        stack.up(preview=False)
        site.tick()
        return site, stack

    return lent


def kill(site, stack, name="w1"):
    site.nodes[name].cut_off()  # which makes its Lease old at once
    site.nodes[name].crash()
    site.tick()
    stack.pools["p"]["write_off"] = name
    return stack


def boot(site, name="w1"):
    site.nodes[name].boot()
    site.nodes[name].reconnect()
    site.tick()


def reconcile(site, stack):
    site.environment[approval.UNATTENDED] = "1"
    try:
        return stack.up()
    finally:
        del site.environment[approval.UNATTENDED]


def on_record(site):
    found = record.read(site.kubernetes.api).details.write_offs
    return {name: [volume.path for volume in each.volumes] for name, each in found.items()}


def is_quiet(stack):
    run = stack.preview()
    return not (run.changed or run.warnings)


def test_a_stateful_sets_pod_starts_on_the_node_that_takes_its_place(lent, control_plane, eventually):
    site, stack = lent(kubernetes=control_plane)
    pod = {"nodeSelector": {"pulumi-spur/pool": "p"}, "containers": [{"name": "main", "image": "none"}]}
    template = {"metadata": {"labels": {"app": "db"}}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": "db"}}, "template": template}
    site.kubernetes.api.create(
        "/apis/apps/v1/namespaces/default/statefulsets", {"metadata": {"name": "db"}, "spec": spec}
    )

    def runs_on(name):
        site.tick()
        found = site.kubernetes.api.get(f"{kube.PODS}/db-0")
        return found and (found["spec"].get("nodeName"), found["status"]["phase"]) == (name, "Running")

    eventually(lambda: runs_on("w1"))
    assert "p: + w2, - w1 (written off)" in kill(site, stack).up().text
    assert kube.node(site, "w1") is None
    eventually(lambda: time.sleep(2) or runs_on("w2"), seconds=150)  # Kubernetes waits for about a minute
    assert is_quiet(stack)


def test_a_deleted_volume_keeps_a_machine_that_comes_back_and_is_closed_before_it_goes(lent):
    site, stack = lent()
    kube.volume(site, "db", "w1")
    with refused("edit-not-applied"):
        reconcile(site, kill(site, stack))
    assert stack.up().warnings["volume-written-off"] == "w1"
    assert (on_record(site), kube.owners(site)["w1"]) == ({"w1": ["/data"]}, ("platform", "p"))
    assert is_quiet(stack)
    assert reconcile(site, stack).changed == []
    checked, (listed,) = fleet(site, "--check"), json.loads(fleet(site, "--nodes=w1", "--format=json").stdout)["nodes"]
    assert (checked.exit_code, "written off" in checked.stdout, listed["stage"]) == (0, True, "written off")

    kube.delete_volume(site, "db")
    boot(site)
    assert reconcile(site, stack).warnings["node-leaving"] == "w1"
    assert (wiped(site), kube.is_cordoned(site, "w1"), stack.preview().changed) == (set(), True, [])

    stack.pools["p"]["removal"] = {"allow_volume_loss": True}
    stack.up()
    assert (wiped(site), site.nodes["w1"].disk.is_open("/data"), on_record(site)) == ({"w1"}, False, {})
    assert is_quiet(stack)


def test_a_volume_that_is_deleted_after_the_machine_is_back_no_longer_keeps_it(lent):
    site, stack = lent()
    kube.volume(site, "db", "w1")
    kill(site, stack).up()
    boot(site)
    assert reconcile(site, stack).warnings["node-leaving"] == "w1"
    kube.delete_volume(site, "db")
    reconcile(site, stack)
    assert wiped(site) == {"w1"}


def test_a_run_that_ends_before_the_deletion_has_the_volumes_on_record_and_only_a_person_finishes(lent, monkeypatch):
    site, stack = lent()
    kube.volume(site, "db", "w1")
    apply = nodes.apply

    def refuse_deletions(api, edit, seen):
        if edit.action == "delete":
            raise KubernetesError("the API server has gone")
        apply(api, edit, seen)

    monkeypatch.setattr(nodes, "apply", refuse_deletions)
    with pytest.raises(ApplyFailed):
        kill(site, stack).up()
    monkeypatch.undo()
    assert (on_record(site), kube.node(site, "w1") is None) == ({"w1": ["/data"]}, False)
    with refused("edit-unfinished"):
        reconcile(site, stack)

    kube.delete_volume(site, "db")
    stack.up()
    assert (on_record(site), kube.node(site, "w1")) == ({"w1": ["/data"]}, None)
    assert is_quiet(stack)


@pytest.mark.parametrize("signs_of_life", ["in Spur", "its Lease"])
def test_a_machine_that_stirs_at_the_last_moment_keeps_its_node(lent, monkeypatch, signs_of_life):
    site, stack = lent()
    with_write_offs = write_offs._with_write_offs

    def and_then_it_stirs(*arguments):
        found = with_write_offs(*arguments)
        if signs_of_life == "in Spur":
            site.nodes["w1"].boot()
            site.tick()
        else:
            site.kubernetes.api.patch(f"{kube.LEASES}/w1", {"spec": {"renewTime": kube.ago(0)}})
        return found

    monkeypatch.setattr(write_offs, "_with_write_offs", and_then_it_stirs)
    with pytest.raises(ApplyFailed, match=r"cannot write off w1.* \[node-alive\]$"):
        kill(site, stack).up()
    assert kube.node(site, "w1") is not None


def test_a_role_that_may_not_list_leases_is_refused(lent):
    site, stack = lent(roles.without("list leases"))
    with refused("lease-unreadable", "w1"):
        kill(site, stack).preview()


def test_it_outlasts_its_pool_and_the_cluster_takes_it_when_it_comes_back(lent):
    site, stack = lent()
    kube.volume(site, "db", "w1")
    kill(site, stack).up()
    kube.delete_volume(site, "db")
    stack.pools = {}
    stack.up()
    assert (on_record(site), is_quiet(stack)) == ({"w1": ["/data"]}, True)
    details = json.loads(site.kubernetes.api.get(record.PATH)["data"][record.DETAILS_KEY])
    assert details["format"] == 1

    boot(site)
    assert stack.up().warnings["node-leaving"] == "w1"
    assert (wiped(site), kube.is_cordoned(site, "w1")) == ({"w2"}, True)
    site.environment["SPUR_ALLOW_WIPE"] = "w1"
    stack.up()
    assert (wiped(site), site.nodes["w1"].disk.is_open("/data"), on_record(site)) == ({"w1", "w2"}, False, {})


@pytest.mark.parametrize("directory", [DATA, "/data"])
def test_a_destroy_goes_by_what_was_closed_when_it_was_written_off(lent, directory):
    site, stack = lent()
    kube.volume(site, "db", "w1", local={"path": directory})
    kill(site, stack).up()
    kube.delete_volume(site, "db")
    if directory != DATA:
        with pytest.raises(ApplyFailed, match="SPUR_ALLOW_WIPE='w1'"):
            stack.destroy(stack.cluster["kubeconfig"])
        site.environment["SPUR_ALLOW_WIPE"] = "w1"
    stack.destroy(stack.cluster["kubeconfig"])
    assert (site.operator.members(), stack.state) == (set(), {})
