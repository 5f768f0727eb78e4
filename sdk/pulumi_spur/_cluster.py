"""ScopedK0sCluster: the k0s cluster of a Spur controller, or a reference to one that another stack owns."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pulumi
from pulumi import Input, Output

from pulumi_spur_provider.engine import keys

from . import _program
from ._dynamic import Child, after, given, secret, switch
from ._members import Members
from ._options import Inputs, inputs_of
from ._transforms import showing_inherited_options
from .types import Limits, Removal, Requires, _Duration, _Flag, _Kubeconfig, _Names, _Number, _Pairs, _Selector

if TYPE_CHECKING:
    import pulumi_kubernetes


class ScopedK0sCluster(Members):
    """The one k0s cluster of a Spur controller, on the nodes that you select.

    `nodes`, `partition` and `selector` are a union, and one of them, or `all_nodes`, must be given.

    Args:
        resource_name: Its name in Pulumi.
        nodes: A hostlist, or several.
        partition: A Spur partition.
        selector: Spur labels that a node must all have. A list of values means any of them.
        all_nodes: Every node in the fleet.
        requires: Narrows the selection.
        exclude: A hostlist. A member that it names is removed.
        write_off: A hostlist of workers that are dead for good. They are excluded and count toward no limit, and their
            Nodes are deleted.
        follow_fleet: Take nodes that come to match. By default they join only when the selection is edited.
        control_plane_replicas: 1, 3 or 5. Left out, a new cluster has one, and a running one keeps what it has.
        control_plane_nodes: The control planes by name, with the etcd seed first.
        zone_label: The Spur label with a node's zone. The default is `topology.kubernetes.io/zone`, else `zone`.
        node_names: Each node's name in Kubernetes, where its host name is not Spur's name for it: a template such
            as `"{name}.site.example"`, or a map of those that differ. Other stacks learn it from the cluster.
        kubeconfig: Its text or its path. The default is to ask the controller for one.
        manage_kubernetes: False keeps to membership, and never connects to Kubernetes.
        adopt: Take over a running cluster. It is then retained on delete, unless `opts` says otherwise.
        allow_rebuild: The present control planes. Allows an edit that needs the cluster wiped and started anew.
        reset_on_delete: Wipe the nodes when the cluster is deleted. The default is True.
        limits: How far any stack's pools may grow. They stop mistakes, and not someone with an admin's token.
        removal: What may stand in the way of removing a node.
        timeout: Seconds for nodes to become Ready, and for each reset, or such as `15m`. The default is 900.
        opts: Pulumi's resource options.
    """

    control_plane: Output[list[str]]
    """The control planes, with the etcd seed first. Known in a preview; in an update, once the cluster is ready."""
    kubeconfig: Output[str]
    """A secret. It stays known while membership changes, and is empty without Kubernetes access."""

    def __init__(
        self,
        resource_name: str,
        *,
        nodes: _Names | None = None,
        partition: Input[str] | None = None,
        selector: _Selector | None = None,
        all_nodes: _Flag | None = None,
        requires: Input[Requires] | None = None,
        exclude: _Names | None = None,
        write_off: _Names | None = None,
        follow_fleet: _Flag | None = None,
        control_plane_replicas: _Number | None = None,
        control_plane_nodes: _Names | None = None,
        zone_label: Input[str] | None = None,
        node_names: _Pairs | None = None,
        kubeconfig: _Kubeconfig | None = None,
        manage_kubernetes: bool | None = True,
        adopt: bool | None = False,
        allow_rebuild: _Names | None = None,
        reset_on_delete: _Flag | None = None,
        limits: Input[Limits] | None = None,
        removal: Input[Removal] | None = None,
        timeout: _Duration | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        adopts = switch(f'cluster "{resource_name}": adopt', adopt)
        manages = manage_kubernetes is None or switch(
            f'cluster "{resource_name}": manage_kubernetes', manage_kubernetes
        )
        names = inputs_of("cluster", ScopedK0sCluster.__init__, "kubeconfig", "adopt", "manage_kubernetes")
        self._begin(resource_name, secret(kubeconfig) if manages else None, names, opts)
        inputs = given(
            nodes=nodes,
            partition=partition,
            selector=selector,
            all_nodes=all_nodes,
            requires=requires,
            exclude=exclude,
            write_off=write_off,
            follow_fleet=follow_fleet,
            control_plane_replicas=control_plane_replicas,
            control_plane_nodes=control_plane_nodes,
            zone_label=zone_label,
            node_names=node_names,
            manage_kubernetes=manages,
            adopt=adopts,
            allow_rebuild=allow_rebuild,
            reset_on_delete=reset_on_delete,
            limits=limits,
            removal=removal,
            timeout=timeout,
        )
        retained = self._options.retain_on_delete
        if retained is None:
            retained = adopts
        retained = retained or None  # with None, the children inherit the component's option from the engine
        self._declare("cluster", inputs)
        claim = self._new_claim("ClusterClaim", retain_on_delete=retained)
        self._applied: Child | None = self._membership(
            "ClusterMembership", claim, self._access, retain_on_delete=retained
        )
        self._takes_pools_along = not retained
        self._finish(claim, secret(kubeconfig), retain_on_delete=retained)

    @classmethod
    def get(
        cls,
        resource_name: str,
        *,
        kubeconfig: _Kubeconfig | None = None,
        zone_label: Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> "ScopedK0sCluster":
        """Return the running cluster, for a stack that does not own it.

        Its `members` are the cluster's own nodes, without those of any pool.

        Args:
            resource_name: Its name in this stack.
            kubeconfig: Its text or its path. The default is to ask the controller for one.
            zone_label: The Spur label with a node's zone. The default is the one that its owner uses.
            opts: Pulumi's resource options.
        """
        cluster = cls.__new__(cls)
        names = inputs_of("cluster", ScopedK0sCluster.get, "kubeconfig", "zone_label")
        cluster._begin(resource_name, secret(kubeconfig), names, opts)
        cluster._applied = None
        cluster._takes_pools_along = False
        cluster._declare("reference", given(zone_label=zone_label))
        cluster._finish(cluster._new_claim("ClusterReference"), cluster._access)
        return cluster

    @cached_property
    def kubernetes_provider(self) -> "pulumi_kubernetes.Provider":
        """A provider for this cluster's workloads, made on first use."""
        import pulumi_kubernetes  # slow to import, and many programs never need it

        def checked(available: bool) -> Output[str]:
            if available is False:  # an empty kubeconfig would make the provider use whatever ~/.kube/config has
                raise pulumi.RunError(
                    f'cluster "{self.pulumi_resource_name}": kubernetes_provider needs Kubernetes access. Pass '
                    "kubeconfig=, or set allow_admin_kubeconfig = true under [cluster] in spur.conf."
                )
            return self.kubeconfig

        kubeconfig: Output[str] = self._credentials["available"].apply(checked)
        return pulumi_kubernetes.Provider(
            f"{self.pulumi_resource_name}-kubernetes",
            kubeconfig=kubeconfig,
            # Without this, a new address would replace every workload, and the old ones could never be deleted.
            cluster_identifier="spur",
            opts=pulumi.ResourceOptions(parent=self),
        )

    def _begin(self, name: str, access: Output[str] | None, names: Inputs, opts: pulumi.ResourceOptions | None) -> None:
        """Register the component. This is the first step of both the constructor and `get`."""
        self._may_inherit_options = bool(opts and (opts.parent or opts.transforms)) and not _program.is_mocked()
        if self._may_inherit_options:
            opts = showing_inherited_options(opts)
        super().__init__("ScopedK0sCluster", name, _program.current(for_a_cluster=True), names, opts)
        self._access = access

    def _new_claim(self, kind: str, **options: Any) -> Child:
        return self._child(kind, "claim", {keys.GIVEN: self._inputs, keys.KUBECONFIG: self._access}, **options)

    def _finish(self, claim: Child, kubeconfig: Output[str] | None, **options: Any) -> None:
        """Declare the kubeconfig child and set the outputs. This is the last step of the constructor and `get`."""
        self._expose(claim, self._applied)
        self.control_plane = self._planned["control_plane"]
        planned = claim.planned()
        props = {
            "cluster": (self._applied or claim).id,
            "incarnation": planned["incarnation"],
            "available": planned["kubernetes"],
            keys.KUBECONFIG: kubeconfig,
        }
        if self._applied:  # so that this child can stop the update if the kubeconfig does not work on a new cluster
            props |= {keys.RECEIPT: self._applied[keys.RECEIPT], keys.CLUSTER: claim[keys.PLAN]}
        self._credentials = self._child(
            "Kubeconfig", "kubeconfig", props, additional_secret_outputs=[keys.KUBECONFIG], **options
        )
        # The id is unknown until the cluster exists, which keeps a preview from using a kubeconfig too early.
        self.kubeconfig = Output.secret(after(self._credentials[keys.KUBECONFIG], self._credentials.id))
        self.register_outputs({})
