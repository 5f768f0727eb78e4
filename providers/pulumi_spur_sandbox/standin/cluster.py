"""The Cluster* calls: what each accepts, in the order in which Spur checks."""

from dataclasses import replace

from pulumi_spur_provider.spur import spur_pb2 as pb

from ..spur.auth import Identity
from ..spur.settings import Settings
from ..spur.wire import Call, Refusal, denied, invalid, premature, unavailable
from . import scope
from .inventory import Inventory, expand
from .reconciler import Intent, Reconciler


class ClusterCalls:
    def __init__(self, inventory: Inventory, reconciler: Reconciler, settings: Settings) -> None:
        self._inventory, self._reconciler, self._settings = inventory, reconciler, settings
        self._lock = reconciler.lock

    def ClusterStatus(self, request: pb.Empty, call: Call) -> pb.ClusterStatusResponse:
        intent = self._reconciler.intent
        return pb.ClusterStatusResponse(
            phase=intent.phase,
            control_plane_node=intent.seed,
            control_plane_nodes=intent.control_planes,
            member_nodes=sorted(intent.members),
            nodes=self._reconciler.statuses(ask_agents=True),
        )

    def ClusterUp(self, request: pb.ClusterUpRequest, call: Call) -> pb.ClusterChangeResponse:
        self._require_admin(request.caller, call.identity)
        with self._lock:
            intent, records = self._reconciler.intent, self._inventory.records
            settled = bool(self._inventory.with_roles())
            if settled and intent.phase == "down":
                raise premature("the last cluster is still being taken down; wait until no node has a role")
            members = scope.select(request, records) or (intent.members if settled else frozenset())
            control_planes = intent.control_planes
            if not settled or request.control_plane_nodes or request.HasField("control_plane_replicas"):
                seed = request.control_plane_node or intent.seed
                control_planes = scope.choose_control_planes(request, set(members or records), seed)
            if not settled:
                self._reconciler.intent = Intent("provisioning", control_planes, members or intent.members)
            elif (set(control_planes), members) != (set(intent.control_planes), intent.members):
                raise premature("a cluster with other members or control planes is up; take it down first")
            return self._accepted("the cluster is up, or on its way")

    def ClusterAddNodes(self, request: pb.ClusterAddNodesRequest, call: Call) -> pb.ClusterChangeResponse:
        with self._lock:
            intent = self._require_changeable(request.caller, call)
            if not (names := scope.select(request, self._inventory.records)):
                raise invalid("no node was named")
            _refuse_control_planes(names, intent)
            self._reconciler.intent = replace(intent, members=intent.members | names)
            return self._accepted("the nodes are members")

    def ClusterRemoveNodes(self, request: pb.ClusterRemoveNodesRequest, call: Call) -> pb.ClusterChangeResponse:
        with self._lock:
            names = self._removable(request, call)
        problems = []
        for name in names:
            # If the caller goes during the drain, `remove` raises, and the node is left with a role but no membership.
            self._set_membership(name, False)
            if problem := self._reconciler.remove(name, request.drain_timeout_secs, request.force, call):
                self._set_membership(name, True)
                problems.append(f"{name} {problem}")
        return pb.ClusterChangeResponse(
            accepted=not problems,
            message="; ".join(problems) or "the nodes have left the cluster",
            nodes=self._reconciler.statuses(ask_agents=True),
        )

    def ClusterDown(self, request: pb.ClusterDownRequest, call: Call) -> pb.Acceptance:
        self._require_admin(request.caller, call.identity)
        with self._lock:
            self._reconciler.intent = Intent(reset=request.reset)
        return pb.Acceptance(accepted=True, message="the cluster is being taken down")

    def ClusterKubeconfig(self, request: pb.ClusterKubeconfigRequest, call: Call) -> pb.KubeconfigResponse:
        caller = call.identity.user if call.identity else request.caller
        if request.admin or request.user not in ("", caller):
            self._require_admin(caller, call.identity)
        if not request.admin:
            if not (request.user or caller):
                raise invalid("no user was named")
            raise unavailable("a user's kubeconfig needs the associations of accounting, which is off")
        if not (self._settings.allow_admin_kubeconfig or self._settings.first_generation):
            raise denied("[cluster] allow_admin_kubeconfig is off; run `k0s kubeconfig admin` on a control plane")
        try:
            response: pb.KubeconfigResponse = self._reconciler.ask_control_plane(
                "GetKubeconfig", pb.GetKubeconfigRequest()
            )
        except Refusal as refusal:
            raise unavailable(f"no control-plane agent gives a kubeconfig: {refusal}") from None
        return response

    def _require_admin(self, caller: str, identity: Identity | None) -> None:
        caller = identity.user if identity else caller
        if identity and self._settings.has_admin_roles:
            is_admin = identity.admin
        else:
            is_admin = caller == "root" or (not caller and self._settings.first_generation)
        if not is_admin:
            raise denied(f'the caller "{caller}" is no admin of the cluster')

    def _require_changeable(self, caller: str, call: Call) -> Intent:
        """Run the checks that AddNodes and RemoveNodes share.

        Releases before v0.14 trust `caller`, whatever the token says.
        """
        self._require_admin(caller, call.identity if self._settings.has_admin_roles else None)
        intent = self._reconciler.intent
        if not intent.running:
            raise premature(f"the cluster is {intent.phase}, so its members cannot change")
        if not intent.members:
            raise premature("the cluster spans the whole fleet, so its members cannot change")
        return intent

    def _removable(self, request: pb.ClusterRemoveNodesRequest, call: Call) -> list[str]:
        intent = self._require_changeable(request.caller, call)
        if not (names := expand(request.nodes)):
            raise invalid("no node was named")
        if intent.members.issubset(names):
            raise premature("no member would be left; take the cluster down instead")
        for name in names:
            if name not in self._inventory.records:
                raise invalid(f'no node "{name}" is registered')
            if name not in intent.members:
                raise invalid(f"{name} is not in the cluster")
            _refuse_control_planes(frozenset([name]), intent)
            if self._inventory.jobs_on(name) and not request.force:
                raise premature(f"{name} is running batch jobs")
        return names

    def _set_membership(self, name: str, member: bool) -> None:
        with self._lock:
            intent = self._reconciler.intent
            if intent.members:  # the cluster may have been taken down during the drain
                members = intent.members | {name} if member else intent.members - {name}
                self._reconciler.intent = replace(intent, members=members)

    def _accepted(self, message: str) -> pb.ClusterChangeResponse:
        return pb.ClusterChangeResponse(
            accepted=True, message=message, nodes=self._reconciler.statuses(ask_agents=False)
        )


def _refuse_control_planes(names: frozenset[str], intent: Intent) -> None:
    if clash := names.intersection(intent.control_planes):
        raise invalid(f"{min(clash)} is a control plane, and those are fixed while the cluster is up")
