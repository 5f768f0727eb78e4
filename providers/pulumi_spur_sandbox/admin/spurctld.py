"""A real spurctld, confined to loopback and a temporary directory."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax import hostlist
from pulumi_spur_provider.spur import spur_pb2 as pb

from ..host.processes import LOOPBACK, Process, reserve_port, write_private
from ..spur.auth import Signer
from ..spur.fleet import FleetFile
from ..spur.settings import CLUSTER_NAME, Settings
from ..spur.wire import Refusal, Remote


def start_spurctld(
    program: Path, fleet: FleetFile, settings: Settings, signer: Signer, port: int, directory: Path, stack: ExitStack
) -> None:
    """Start a real controller, and return once it takes writes. It runs until `stack` closes."""
    if not (program.is_file() and os.access(program, os.X_OK)):
        raise SpurError(f"spurctld is {program}, which is not a program that can be run")
    address = f"{LOOPBACK}:{port}"
    text = _configuration(fleet, settings, signer, address, raft_address=f"{LOOPBACK}:{reserve_port(stack)}")
    configuration = write_private(directory / "spur.conf", text)
    command: list[str | Path] = [program.absolute(), "-D", "-f", configuration, "--state-dir", directory / "state"]
    process = Process(command, directory / "spurctld.log", {"HOME": str(directory), "PATH": os.defpath})
    stack.callback(process.kill)
    process.wait_until(lambda: _has_leader(Remote(address, signer.issue(), timeout=5)))


def _has_leader(controller: Remote) -> bool:
    try:
        controller("ClusterStatus", pb.Empty())
    except Refusal:
        return False
    return True


def _configuration(fleet: FleetFile, settings: Settings, signer: Signer, address: str, raft_address: str) -> str:
    document = {
        "cluster_name": CLUSTER_NAME,
        # By default Spur listens on every interface, and asks the internet for a newer release.
        "controller": {"listen_addr": address, "raft_listen_addr": raft_address},
        "rest_api": {"enabled": False},
        "metrics": {"enabled": False},
        "update": {"check_on_startup": False},
        "auth": {"plugin": "jwt", "mode": settings.auth, "jwt_key": signer.key},
        "cluster": {
            "enabled": True,
            "allow_admin_kubeconfig": settings.allow_admin_kubeconfig,
            "pod_cidr": settings.pod_cidr,
            "k8s_provisioning_timeout_secs": settings.provisioning_timeout,
        },
        "partitions": [
            {"name": name, "nodes": hostlist.fold(partition.names), "selector": partition.selector}
            for name, partition in fleet.partitions.items()
        ],
        "nodes": [
            {"names": hostlist.fold(hostlist.expand(names)), "features": machine.features}
            for names, machine in fleet.nodes.items()
            if machine.features
        ],
    }
    return "".join(f"{key} = {_toml(value)}\n" for key, value in document.items())


def _toml(value: Any) -> str:
    """Return an inline TOML value. Its scalars are written as in JSON."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
