"""A node's volumes are closed, detached, and erased if released, before it goes back."""

import json

import pytest

from pulumi_spur_provider.kubernetes import decode, storage
from pulumi_spur_sandbox.kubernetes.attachments import DRIVER
from pulumi_spur_sandbox.kubernetes.volumes import DIRECTORY, NAMESPACE
from support import kube, roles
from support.engine import wiped
from support.stack import ApplyFailed, Stack, refused

LOSS = {"allow_volume_loss": True}
DATA = f"{DIRECTORY}/pvc-1"
HELPERS = f"/api/v1/namespaces/{NAMESPACE}/pods"
MOUNT = [{"name": "data", "persistentVolumeClaim": {"claimName": "db"}}]


@pytest.fixture
def lent(stepped):
    """A stack whose pool has w1 and w2. `machine` is w2's."""

    def lent(role=kube.ROLE, pool=None, options=None, **machine):
        site = stepped({"nodes": {"s[1-2]": {}, "w1": {}, "w2": machine}}, **options or {})
        cluster = {"nodes": "s[1-2]", "kubeconfig": kube.with_role(site, role)}
        stack = Stack(site, cluster, {"p": {"nodes": "w[1-2]"} | (pool or {})})
        stack.up(preview=False)
        site.tick()
        return site, stack

    return lent


def drop_w2(stack, **removal):
    stack.pools["p"] = {"nodes": "w1", "removal": removal}
    return stack


def provisioned(site, node="w2", **overrides):
    kube.volume(site, "db", node, local=None, hostPath={"path": DATA}, **overrides)
    made_by = {"pv.kubernetes.io/provisioned-by": "rancher.io/local-path"}
    site.kubernetes.api.patch(f"{kube.VOLUMES}/pv-db", {"metadata": {"annotations": made_by}})


def csi_volume(site):
    kube.volume(site, "db", "", local=None, nodeAffinity=None, csi={"driver": DRIVER, "volumeHandle": "1"})
    kube.pod(site, "db", "w2", volumes=MOUNT)
    site.tick()


def test_a_node_is_closed_as_it_joins_and_needs_no_pod_when_it_goes(lent):
    site, stack = lent()
    assert [name for name, node in site.nodes.items() if not node.disk.is_open(DATA)] == ["s2", "w1", "w2"]
    site.nodes["w2"].has_helper_image = False
    provisioned(site)
    assert f"only root can then read: {DATA} (claim default/db)" in drop_w2(stack, **LOSS).up().text
    assert wiped(site) == {"w2"}
    assert decode.marks(kube.node(site, "w1")).closed == (DIRECTORY,)


def test_a_slow_reset_goes_on_after_spurs_drain_has_deleted_the_closing_pod(lent):
    site, stack = lent(reset_seconds=12)
    kube.volume(site, "db", "w2")

    def delete_pods(method, request, proceed):
        if method == "ClusterRemoveNodes":
            site.kubernetes.api.request("DELETE", HELPERS)
        return proceed()

    site.intercept = delete_pods
    drop_w2(stack, **LOSS).up()
    assert wiped(site) == {"w2"}


@pytest.mark.parametrize("how", ["removal", "pool's deletion", "destroy"])
@pytest.mark.parametrize("directory", [DATA, "/data"])
def test_what_was_not_closed_at_the_join_is_closed_before_the_wipe(lent, how, directory):
    site, stack = lent(pool={"removal": LOSS}, has_helper_image=False)
    kube.volume(site, "db", "w2", local={"path": directory})
    site.nodes["w2"].has_helper_image, open_at_wipe = True, []
    site.on_wipe = lambda name: name == "w2" and open_at_wipe.append(site.nodes[name].disk.is_open(directory))
    stack.pools = drop_w2(stack, **LOSS).pools if how == "removal" else {}
    (stack.destroy if how == "destroy" else stack.up)()
    assert open_at_wipe == [False]


def test_a_volume_that_was_freed_for_reuse_is_closed_and_keeps_no_node(lent):
    site, stack = lent()
    kube.volume(site, "db", "w2", claimRef=None)
    assert "/data (the free volume pv-db)" in drop_w2(stack).up().text
    assert (wiped(site), site.nodes["w2"].disk.is_open("/data")) == ({"w2"}, False)


def test_a_refused_destroy_names_the_volumes_that_it_has_closed(lent):
    site, stack = lent(has_helper_image=False)
    kube.volume(site, "a", "w1")
    kube.volume(site, "b", "w2")
    with pytest.raises(ApplyFailed, match="SPUR_ALLOW_WIPE='w2'"):
        stack.destroy()
    assert "may have closed /data on w1" in stack.last.text


def test_the_preview_of_a_deletion_names_its_nodes_and_goes_by_the_command(lent):
    _, stack = lent()
    stack.pools = {}
    assert "pool p: - w[1-2] (pool deleted, to be wiped)" in stack.preview().text
    with refused("wipe-not-asked-for", "w[1-2]") as refusal:
        stack.preview(arguments=["--continue-on-error"])
    assert "--continue-on-error" in str(refusal.value)


def test_a_rebuild_closes_first(lent):
    site, stack = lent()
    kube.volume(site, "db", "s2")
    stack.cluster = {"nodes": "s[1-2]", "control_plane_nodes": "s2", "allow_rebuild": "s1"}
    assert "rebuild" in stack.up().warnings
    assert not site.nodes["s2"].disk.is_open("/data")


def test_a_node_without_volumes_needs_no_image(lent):
    site, stack = lent(has_helper_image=False)
    drop_w2(stack).up()
    assert wiped(site) == {"w2"}


def test_a_site_without_the_provisioner_starts_no_pod_until_a_volume_is_to_be_closed(stepped):
    site = stepped({"nodes": {"s[1-2]": {}}})
    site.kubernetes.api.request("DELETE", storage.CONFIG_MAP)
    stack = Stack(site, {"nodes": "s[1-2]"})
    stack.up(preview=False)
    assert list(site.kubernetes.api.list("/api/v1/pods")) == []
    kube.volume(site, "db", "s2")
    stack.destroy()
    assert site.nodes["s2"].disk.modes == {"/data": 0o700}


def test_a_node_that_cannot_be_closed_stays_until_a_person_names_it(lent):
    site, stack = lent(has_helper_image=False)
    provisioned(site)
    with pytest.raises(ApplyFailed, match=r"ImagePullBackOff.*SPUR_ALLOW_WIPE='w2'"):
        drop_w2(stack, **LOSS).up()
    assert stack.preview().warnings["volumes-open"] == "w2"
    assert wiped(site) == set()
    site.environment["SPUR_ALLOW_WIPE"] = "w2"
    assert "batch users may be able to read" in stack.up().text
    assert wiped(site) == {"w2"}


def test_a_destroy_refuses_at_its_first_deletion_and_a_dead_node_that_was_closed_does_not_stop_it(lent):
    site, stack = lent(has_helper_image=False)
    kube.volume(site, "closed", "w1", local={"path": DATA})
    provisioned(site)
    site.nodes["w1"].cut_off()
    before = set(stack.state)
    with pytest.raises(ApplyFailed, match="SPUR_ALLOW_WIPE='w2'"):
        stack.destroy(stored_kubeconfig=stack.cluster["kubeconfig"])
    assert (wiped(site), set(stack.state)) == (set(), before)
    site.environment["SPUR_ALLOW_WIPE"] = "w2"
    stack.destroy(stored_kubeconfig=stack.cluster["kubeconfig"])
    assert site.operator.members() == set()


def test_a_note_from_an_earlier_loan_is_taken_off_at_the_join(stepped):
    site = stepped({"nodes": {"s[1-2]": {}, "w1": {"has_helper_image": False}}})
    stack = Stack(site, {"nodes": "s[1-2]"})
    stack.up(preview=False)
    note = {decode.MARKS: json.dumps({"format": 1, "closed": [DIRECTORY]})}
    site.kubernetes.api.create(kube.NODES, {"metadata": {"name": "w1", "annotations": note}})
    stack.pools["p"] = {"nodes": "w1"}
    stack.up()
    assert decode.marks(kube.node(site, "w1")).closed == ()


def test_a_role_that_may_not_start_the_pod_gets_a_manifest_that_counts(lent, control_plane, eventually):
    site, stack = lent(roles.without("create pods"), options={"kubernetes": control_plane})
    provisioned(site)
    with refused("volumes-open", "w2") as refusal:
        drop_w2(stack, **LOSS).preview()
    manifest, _ = json.JSONDecoder().raw_decode(str(refusal.value).partition("The manifest: ")[2])
    for item in manifest["items"]:
        site.kubernetes.api.create(f"/apis/apps/v1/namespaces/{item['metadata']['namespace']}/daemonsets", item)
    eventually(lambda: site.tick() or not site.nodes["w2"].disk.is_open(DATA))
    stack.up()
    assert wiped(site) == {"w2"}


def test_a_node_waits_for_its_volume_to_be_detached(lent):
    site, stack = lent(detach_seconds=50)
    csi_volume(site)
    attached_at_wipe = []
    site.on_wipe = lambda _: attached_at_wipe.append(list(site.kubernetes.api.list(kube.ATTACHMENTS)))
    assert "waiting for volume pv-db to be detached before removing w2" in drop_w2(stack).up().text
    assert attached_at_wipe == [[]]


def test_a_destroy_is_refused_while_a_pod_uses_an_attached_volume_and_then_waits_for_it_to_be_detached(lent):
    site, stack = lent(detach_seconds=200)  # longer than the default drain_timeout
    stack.cluster["removal"] = {"drain_timeout": 600}
    stack.up()
    csi_volume(site)
    before = set(stack.state)
    with pytest.raises(ApplyFailed, match=r"pv-db on w2 \(used by pod default/db\).*SPUR_ALLOW_WIPE='w2'"):
        stack.destroy(stored_kubeconfig=stack.cluster["kubeconfig"])
    assert (wiped(site), set(stack.state)) == (set(), before)
    attached_at_wipe = []
    site.on_wipe = lambda _: attached_at_wipe.extend(site.kubernetes.api.list(kube.ATTACHMENTS))
    site.kubernetes.api.request("DELETE", "/api/v1/namespaces/default/pods/db")
    assert "waiting for the volumes of w2 to be detached" in stack.destroy(stack.cluster["kubeconfig"]).text
    assert ("w2" in wiped(site), attached_at_wipe) == (True, [])


@pytest.mark.parametrize("checks_ahead", [False, True])
def test_a_destroy_without_a_reset_closes_a_volume_and_does_not_wait_for_an_attached_one(lent, checks_ahead):
    site, stack = lent()
    stack.cluster["reset_on_delete"] = False
    stack.up()
    csi_volume(site)
    kube.volume(site, "hand-made", "w1")
    run = stack.destroy(stack.cluster["kubeconfig"] if checks_ahead else None)
    assert "to be detached" not in run.text
    assert (site.nodes["w1"].disk.is_open("/data"), site.operator.roles(), wiped(site)) == (False, {}, set())


def test_an_attachment_that_outlasts_the_timeout_keeps_the_node_and_its_finalizer_is_named(lent):
    site, stack = lent()
    csi_volume(site)
    site.kubernetes.api.patch(f"{kube.ATTACHMENTS}/pv-db-w2", {"metadata": {"finalizers": ["example.com/attacher"]}})
    with pytest.raises(ApplyFailed, match=r"finalizer example\.com/attacher holds VolumeAttachment pv-db-w2"):
        drop_w2(stack).up()
    assert stack.preview().warnings["volume-attached"] == "w2"
    assert wiped(site) == set()


def test_a_role_that_cannot_see_attachments_is_refused_where_there_are_csi_volumes(lent):
    site, stack = lent(roles.without("list volumeattachments"))
    csi_volume(site)
    with refused("attachments-unknown", "w2"):
        drop_w2(stack).preview()


def test_a_released_volume_keeps_its_node_and_its_helper_pod_is_left_to_work(lent):
    site, stack = lent()
    api = site.kubernetes.api
    provisioned(site, persistentVolumeReclaimPolicy="Delete")
    api.patch(f"{kube.VOLUMES}/pv-db/status", {"status": {"phase": "Released"}})
    helper = {"nodeName": "w2", "containers": [{"name": "helper", "image": "busybox"}]}
    api.create(HELPERS, {"metadata": {"name": "helper-pod-delete-pv-db"}, "spec": helper})
    with pytest.raises(ApplyFailed, match=r"volume pv-db \(of claim default/db\) is not erased yet"):
        drop_w2(stack, ignore_disruption_budgets=True).up()
    assert "deletionTimestamp" not in api.get(f"{HELPERS}/helper-pod-delete-pv-db")["metadata"]
    assert wiped(site) == set()
    kube.delete_volume(site, "db")
    api.request("DELETE", f"{HELPERS}/helper-pod-delete-pv-db")
    stack.up()
    assert wiped(site) == {"w2"}


@pytest.mark.parametrize("phase", ["Running", "Succeeded"])
def test_a_loan_ends_under_a_pod_with_an_ephemeral_volume_once_that_is_erased(lent, control_plane, eventually, phase):
    pool = {"until": "2100-01-01T00:00Z", "removal": {"drain_timeout": 100_000}}
    site, stack = lent(pool=pool, options={"kubernetes": control_plane}, erase_seconds=100)
    api = site.kubernetes.api
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    chosen = {"annotations": {"volume.kubernetes.io/selected-node": "w2"}}
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"metadata": chosen, "spec": claim}}}
    kube.pod(site, "job", "w2", volumes=[scratch])
    eventually(lambda: site.tick() or [each["status"]["phase"] for each in api.list(kube.VOLUMES)] == ["Bound"])
    api.patch(f"{kube.PODS}/job/status", {"status": {"phase": phase}})
    site.set_time("2100-01-01T00:01Z")
    assert "to be erased before removing w2" in stack.up().text
    assert wiped(site) == {"w1", "w2"}
    assert site.nodes["w2"].disk.modes.keys() == {DIRECTORY}
