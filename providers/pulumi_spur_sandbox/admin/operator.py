"""An admin at Spur's command line. It speaks gRPC, so it works on the stand-in and on a real controller alike."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax import hostlist
from pulumi_spur_provider.spur import spur_pb2 as pb

from ..spur.auth import NOBODY_UID, Signer
from ..spur.wire import Remote
from ..standin.inventory import RUNNING

Nodes = str | Iterable[str]
"""A hostlist, or several."""

_ADMIN = "root"


class Operator:
    """A call that the controller refuses raises `Refusal`."""

    def __init__(self, controller: Remote, signer: Signer | None, scheduling_seconds: float) -> None:
        """`signer` is for a controller that requires tokens. A job has `scheduling_seconds` to start."""
        self._call, self._signer, self._scheduling_seconds = controller, signer, scheduling_seconds

    def status(self) -> pb.ClusterStatusResponse:
        status: pb.ClusterStatusResponse = self._call("ClusterStatus", pb.Empty())
        return status

    def members(self) -> set[str]:
        return set(self.status().member_nodes)

    def roles(self) -> dict[str, str]:
        return {node.node: node.role for node in self.status().nodes}

    def inventory(self, nodes: Nodes = "") -> dict[str, pb.NodeInfo]:
        """The controller's records of these nodes, or of all."""
        return {node.name: node for node in self._call("GetNodes", pb.GetNodesRequest(nodelist=_text(nodes))).nodes}

    def up(self, nodes: Nodes, control_plane: Nodes | None = None) -> pb.ClusterChangeResponse:
        """With no nodes, the cluster takes the whole fleet."""
        chosen = expand(control_plane or "")
        return self._change("ClusterUp", pb.ClusterUpRequest(nodes=_text(nodes), control_plane_nodes=chosen))

    def add(self, nodes: Nodes) -> pb.ClusterChangeResponse:
        return self._change("ClusterAddNodes", pb.ClusterAddNodesRequest(nodes=_text(nodes)))

    def remove(self, nodes: Nodes, force: bool = False) -> pb.ClusterChangeResponse:
        """A removal that fails midway does not raise: see `accepted`."""
        return self._change("ClusterRemoveNodes", pb.ClusterRemoveNodesRequest(nodes=_text(nodes), force=force))

    def down(self, reset: bool = True) -> None:
        self._call("ClusterDown", pb.ClusterDownRequest(reset=reset, caller=_ADMIN))

    def drain(self, node: str, reason: str) -> None:
        """Hold a node back from batch jobs. This is Spur's drain, not Kubernetes'."""
        self._call("DrainNode", pb.DrainNodeRequest(name=node, reason=reason))

    def resume(self, node: str) -> None:
        self._call("UpdateNode", pb.UpdateNodeRequest(name=node, state=pb.IDLE))

    def relabel(self, node: str, labels: Mapping[str, str | None]) -> None:
        """Set these labels, removing those given as None, until the node's agent next registers."""
        kept = {key: value for key, value in labels.items() if value is not None}
        self._call(
            "UpdateNode", pb.UpdateNodeRequest(name=node, labels=kept, remove_labels=labels.keys() - kept.keys())
        )

    def submit(
        self, node: str, name: str = "train", user: str = "nobody", cpus: int = 1, script: str = "#!/bin/sh\n"
    ) -> int:
        """Start a batch job on a node, and return its id once it runs."""
        if not (record := self.inventory(node).get(node)):
            raise SpurError(f'job "{name}" cannot run on {node}: no such node is registered')
        # With a token, a real controller looks the user up on this machine. So go without where that is allowed.
        as_user = replace(self._call, token=self._signer.issue(user) if self._signer else None)
        spec = pb.JobSpec(name=name, user=user, uid=NOBODY_UID, gid=NOBODY_UID, script=script, work_dir="/tmp")
        spec.MergeFrom(pb.JobSpec(nodelist=node, num_nodes=1, num_tasks=1, cpus_per_task=cpus))
        spec.partition = next(iter(record.partitions), "")
        job_id: int = as_user("SubmitJob", pb.SubmitJobRequest(spec=spec)).job_id
        running = pb.GetJobsRequest(states=[RUNNING], nodes=[node])
        deadline = time.monotonic() + self._scheduling_seconds
        while all(job.job_id != job_id for job in as_user("GetJobs", running).jobs):
            if time.monotonic() >= deadline:
                self.cancel(job_id)
                raise SpurError(
                    f'job "{name}" cannot run on {node}: it is full, down, held, reserved or in the cluster'
                )
            time.sleep(0.1)
        return job_id

    def cancel(self, job_id: int) -> None:
        self._call("CancelJob", pb.CancelJobRequest(job_id=job_id, user=_ADMIN))

    def _change(self, method: str, request: Any) -> pb.ClusterChangeResponse:
        request.caller = _ADMIN
        response: pb.ClusterChangeResponse = self._call(method, request)
        return response


def expand(nodes: Nodes) -> list[str]:
    try:
        return hostlist.expand(nodes)
    except hostlist.HostlistError as error:
        raise SpurError(str(error)) from None


def _text(nodes: Nodes) -> str:
    return hostlist.fold(expand(nodes))
