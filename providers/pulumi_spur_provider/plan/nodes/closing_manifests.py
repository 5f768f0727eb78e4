"""The pod that closes directories, and the DaemonSets that an admin applies where we may not start it."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from ..model.storage import Provisioner
from ..syntax import labels
from .closing import OpenVolumes

Manifest = dict[str, Any]

# Paths come from objects in the cluster. They are only ever mounted, so the shell never sees one.
COMMAND = ["/bin/sh", "-c", "chown 0:0 /closing/* && chmod 0700 /closing/*"]
_GIVES_UP_SECONDS = 600


def pod(node: str, node_uid: str, directories: Sequence[str], provisioner: Provisioner) -> Manifest:
    """Return the manifest of the pod that closes these directories on this Node.

    The Node owns it, so no drain takes it for a bare pod, and it is deleted with the Node.
    """
    name = _name(node_uid, *directories)
    owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid, "controller": True}
    once = {"nodeName": node, "restartPolicy": "Never", "activeDeadlineSeconds": _GIVES_UP_SECONDS}
    return {
        "metadata": {"name": name, "labels": {labels.CLOSING: name}, "ownerReferences": [owner]},
        "spec": _spec(directories, provisioner, then="true") | once,
    }


def for_an_admin(found: Iterable[OpenVolumes]) -> str:
    """Return, as one line of JSON, the DaemonSets that an admin can apply to close these volumes.

    They close the provisioner's directories on every Node, also on future ones, and other directories on their own
    Node.
    """
    items = []
    for each in found:
        if each.parents:
            items.append(_daemon_set(each.parents, each.provisioner, {}))
        if each.own:
            items.append(_daemon_set(each.own, each.provisioner, {labels.HOSTNAME: each.node}))
    unique = {item["metadata"]["name"]: item for item in items}
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(unique.values())}, separators=(",", ":"))


def _daemon_set(directories: Sequence[str], provisioner: Provisioner, node_selector: dict[str, str]) -> Manifest:
    """Return a DaemonSet that closes these directories on the selected Nodes, and then sleeps."""
    name = _name(*node_selector.values(), *directories)
    own_labels = {labels.CLOSING: name}
    spec = _spec(directories, provisioner, then="exec sleep 2147483647") | {"nodeSelector": node_selector}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": provisioner.namespace},
        "spec": {
            "selector": {"matchLabels": own_labels},
            "template": {"metadata": {"labels": own_labels}, "spec": spec},
        },
    }


def _spec(directories: Sequence[str], provisioner: Provisioner, then: str) -> Manifest:
    """Return the spec of a pod that closes these directories, and `then` runs that shell command.

    An init container does the closing. So any such pod that is past Pending, and has not failed, has done it.
    """
    image = {"image": provisioner.image, "imagePullPolicy": "IfNotPresent"}
    mounts = [{"name": f"directory-{n}", "mountPath": f"/closing/{n}"} for n in range(len(directories))]
    as_root = {"runAsUser": 0, "capabilities": {"drop": ["ALL"], "add": ["CHOWN", "FOWNER"]}}
    return {
        "initContainers": [
            {"name": "close", **image, "command": COMMAND, "volumeMounts": mounts, "securityContext": as_root}
        ],
        "containers": [{"name": "done", **image, "command": ["/bin/sh", "-c", then]}],
        "volumes": [
            {"name": mount["name"], "hostPath": {"path": directory, "type": "DirectoryOrCreate"}}
            for mount, directory in zip(mounts, directories, strict=True)
        ],
        "imagePullSecrets": [{"name": name} for name in provisioner.pull_secrets],
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
    }


def _name(*parts: str) -> str:
    """Return an object name that is the same whenever these parts are."""
    return f"close-volumes-{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]}"
