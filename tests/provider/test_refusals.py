"""What a plan refuses, and what lifts the refusal."""

from support import kube
from support.stack import Stack, refused

SCOPE = {"nodes": "svc[1-2]"}


def test_busy_nodes_wait_until_a_later_update(stepped):
    site = stepped()
    job = site.operator.submit("gpu01")
    stack = Stack(site, SCOPE, {"p": {"partition": "gpu", "exclude": "gpu[02-09]"}})
    with refused("node-unavailable", "gpu01") as refusal:
        stack.preview()
    assert "batch jobs (gpu01)" in str(refusal.value)
    stack.pools["p"]["busy_nodes"] = "wait"
    stack.up(preview=False)
    assert stack.members("p") == {"gpu01": "joining"}
    assert "pulumi-spur/waiting-for-jobs" in kube.taints(site, "gpu01")
    site.operator.cancel(job)
    stack.up(preview=False)
    assert stack.members("p") == {"gpu01": "member"}
    assert "pulumi-spur/waiting-for-jobs" not in kube.taints(site, "gpu01")


def test_a_pool_needs_kubernetes_access(stepped):
    site = stepped(auth="required", allow_admin_kubeconfig=False)
    with refused("no-kubernetes-access"):
        Stack(site, SCOPE, {"p": {"partition": "gpu", "size": 2}}).preview()


def test_new_control_planes_need_allow_rebuild_each_time(stepped):
    stack = Stack(stepped(), SCOPE | {"control_plane_nodes": "svc1"}, {"p": {"nodes": "gpu01"}})
    stack.up(preview=False)
    stack.cluster |= {"control_plane_nodes": "svc2", "allow_rebuild": ""}
    with refused("needs-rebuild") as refusal:
        stack.preview()
    assert 'allow_rebuild="svc1"' in str(refusal.value)
    stack.cluster["allow_rebuild"] = "svc1"
    stack.up(preview=False)
    stack.cluster["control_plane_nodes"] = "svc1"
    with refused("needs-rebuild") as refusal:
        stack.preview()
    assert 'allow_rebuild="svc2"' in str(refusal.value)
