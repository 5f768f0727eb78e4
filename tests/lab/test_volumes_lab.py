"""On real k0s, no batch user can read a local volume of a node that went back."""

import json

import pytest

from .machines import APP_IMAGE

pytestmark = pytest.mark.timeout(1800)

PARENT = "/var/lib/local-path-provisioner"
DIRECTORIES = {"provisioned": f"{PARENT}/pvc-1", "hand-made": "/srv/data"}
AS_A_BATCH_USER = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
CLUSTER = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")'
# The taint keeps CoreDNS, and so its budget, out of this.
POOL = 'spur.NodePool("p", cluster=cluster, nodes="w1", taints="lent:NoSchedule", removal={"allow_volume_loss": True})'


def readable(machine):
    """The volumes whose file an unprivileged user can read there."""
    read = {kind: (*AS_A_BATCH_USER, "cat", f"{directory}/secret") for kind, directory in DIRECTORIES.items()}
    return {kind for kind, command in read.items() if machine.run(*command, check=False) == "secret\n"}


def use_volumes(site, node):
    """Make both volumes, and an unprivileged pod that copies the file in each."""
    place = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    items = []
    for kind, directory in DIRECTORIES.items():
        name, size = f"{kind}-{node}", {"storage": "1Gi"}
        where = {"hostPath": {"path": directory}, "nodeAffinity": {"required": {"nodeSelectorTerms": [place]}}}
        claim = {"volumeName": name, "resources": {"requests": size}}
        items += [
            {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": common | where | {"capacity": size}},
            {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": common | claim},
        ]
    container = {
        "name": "copy",
        "image": APP_IMAGE,
        "command": ["sh", "-ec", "for each in /volumes/*; do cat $each/secret > $each/copy; done"],
        "volumeMounts": [{"name": kind, "mountPath": f"/volumes/{kind}"} for kind in DIRECTORIES],
    }
    spec = {
        "containers": [container],
        "volumes": [{"name": kind, "persistentVolumeClaim": {"claimName": f"{kind}-{node}"}} for kind in DIRECTORIES],
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "Never",
    }
    items.append({"kind": "Pod", "metadata": {"name": node}, "spec": spec})
    listed = {"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1"} | item for item in items]}
    site.kubectl("create", "-f", "-", input=json.dumps(listed))


def test_no_batch_user_reads_a_local_volume_after_a_removal_or_a_destroy(lab, engine, eventually):
    site = lab({"svc1": {}, "svc2": {}, "w1": {}})
    workers = [site.machines["svc2"], site.machines["w1"]]
    for machine in workers:  # with the modes that the provisioner, whose image the lab lacks, would give them
        machine.run("mkdir", "-m", "0755", PARENT)
        for directory in DIRECTORIES.values():
            machine.run("sh", "-c", f"mkdir -m 0777 {directory} && umask 022 && echo secret > {directory}/secret")
        assert readable(machine) == {"provisioned", "hand-made"}

    stack = engine(site).program(CLUSTER, POOL)
    stack.up()
    for machine in workers:
        eventually(lambda machine=machine: readable(machine) == {"hand-made"}, 300)
        use_volumes(site, machine.name)
    eventually(lambda: {pod["status"]["phase"] for pod in site.items("pods").values()} == {"Succeeded"}, 300)

    assert "that only root can then read" in stack.program(CLUSTER).up()
    assert site.operator.roles().keys() == {"svc1", "svc2"}
    assert readable(site.machines["w1"]) == set()
    assert readable(site.machines["svc2"]) == {"hand-made"}

    stack.destroy()
    eventually(lambda: not any(machine.runs_k0s() for machine in site.machines.values()))
    for machine in workers:
        assert readable(machine) == set()
        assert [machine.run("cat", f"{directory}/copy") for directory in DIRECTORIES.values()] == ["secret\n"] * 2
