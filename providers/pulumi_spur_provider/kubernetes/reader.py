"""Reading a cluster once. Each kind is listed at most once, in pages, and only if it is asked for."""

import time
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain
from typing import Protocol

from ..errors import KubernetesError
from ..plan.model.objects import NodeObject, Seen, StorageClass, Volume
from ..plan.model.pods import Budget, Pod
from ..plan.model.storage import Storage
from ..plan.nodes.node_objects import Lease
from ..plan.syntax.labels import CLAIM
from . import decode, decode_pods, events, eviction, record
from .api import FORBIDDEN, NOT_FOUND, Api, Json, path
from .storage import StorageReader

NODES = "/api/v1/nodes"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
RESOURCE_SLICES = "/apis/resource.k8s.io/v1/resourceslices"
DRA_DRIVER = "gpu.amd.com"
MOST_READ_BY_NAME = 32  # each takes a request


class KubernetesView(Protocol):
    """A live cluster, or a snapshot of one."""

    @property
    def server(self) -> str:
        """The API server's address."""

    @property
    def objects(self) -> Seen:
        """The cluster's identity, its owner record and its Nodes."""

    @property
    def nodes(self) -> dict[str, NodeObject]:
        """The Nodes, by name."""

    @property
    def pods(self) -> tuple[Pod, ...]:
        """The pods that have not finished."""

    @property
    def daemon_sets(self) -> tuple[Pod, ...] | None:
        """The pod that each DaemonSet would start. None in a snapshot that does not have them."""

    @property
    def budgets(self) -> tuple[Budget, ...]:
        """The disruption budgets."""

    @property
    def volumes(self) -> tuple[Volume, ...]:
        """The PersistentVolumes that have a claim, or are a directory of one node."""

    @property
    def storage_classes(self) -> tuple[StorageClass, ...]:
        """The StorageClasses."""

    @property
    def storage(self) -> Storage:
        """The claims, attachments, provisioner and closing pods."""

    @property
    def events(self) -> frozenset[str] | None:
        """The names of the Events that tell pods when their node is due back. None if we could not renew them."""

    @property
    def version(self) -> str:
        """The API server's version, or "" if that is not known."""

    @property
    def dra_gpus(self) -> dict[str, int] | None:
        """How many GPUs AMD's DRA driver offers on each Node. None if that is not known."""

    def may_drain(self, *, past_budgets: bool) -> bool | None:
        """Return whether the kubeconfig may evict pods or, with `past_budgets`, delete them. None in a snapshot."""


class Reader:
    """A `KubernetesView` of a live cluster. With `pods_on`, it lists only that Node's pods."""

    def __init__(self, api: Api, pods_on: str | None = None) -> None:
        self.server = api.server
        self._api = api
        self._pods_on = pods_on
        self.storage = StorageReader(api, pods_on)

    @cached_property
    def objects(self) -> Seen:
        """The cluster's identity, its owner record and its Nodes."""
        identity = self._api.request("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
        # Nodes first. A pool records a node before it makes its Node, so none can then look like an orphan.
        nodes = self.nodes
        owners, node_names = record.read_with_node_names(self._api)
        return Seen(identity, owners, nodes, node_names)

    @cached_property
    def raw_nodes(self) -> dict[str, Json]:
        """The Nodes as Kubernetes gives them, by name."""
        return {raw["metadata"]["name"]: raw for raw in self._api.list(NODES)}

    @cached_property
    def nodes(self) -> dict[str, NodeObject]:
        """The Nodes by name, each with what its Lease says of its kubelet."""
        raw_nodes = self.raw_nodes
        lease_of = self._leases()
        return {name: decode.node(raw, lease_of(name), self._now()) for name, raw in raw_nodes.items()}

    @cached_property
    def pods(self) -> tuple[Pod, ...]:
        """The pods that have not finished."""
        where = f"spec.nodeName={self._pods_on}," if self._pods_on else ""
        listed = self._api.list("/api/v1/pods", fieldSelector=f"{where}status.phase!=Succeeded,status.phase!=Failed")
        return tuple(decode_pods.pods(listed))

    @cached_property
    def daemon_sets(self) -> tuple[Pod, ...]:
        """The pod that each DaemonSet would start. A kubeconfig that may not list them is refused."""
        try:
            return tuple(map(decode_pods.daemon_set, self._api.list("/apis/apps/v1/daemonsets")))
        except KubernetesError as error:
            if error.status != FORBIDDEN:
                raise
            raise KubernetesError(
                "the kubeconfig may not list daemonsets, so there is no telling how much room their pods take. "
                "Grant it that right in all namespaces, as examples/platform/rbac.yaml does.",
                FORBIDDEN,
            ) from None

    @cached_property
    def budgets(self) -> tuple[Budget, ...]:
        """The disruption budgets that have a selector."""
        return tuple(filter(None, map(decode_pods.budget, self._api.list("/apis/policy/v1/poddisruptionbudgets"))))

    @cached_property
    def volumes(self) -> tuple[Volume, ...]:
        """The PersistentVolumes that have a claim, or are a directory of one node."""
        return tuple(filter(None, map(decode.volume, self._api.list("/api/v1/persistentvolumes"))))

    @cached_property
    def storage_classes(self) -> tuple[StorageClass, ...]:
        """The StorageClasses."""
        return tuple(map(decode.storage_class, self._api.list("/apis/storage.k8s.io/v1/storageclasses")))

    @cached_property
    def events(self) -> frozenset[str] | None:
        """The names of the Events that tell pods when their node is due back. None if we could not renew them."""
        return events.names_if_renewable(self._api)

    @cached_property
    def version(self) -> str:
        """The API server's version, or "" if it cannot be read. Only a warning needs it."""
        try:
            return str(self._api.request("GET", "/version").get("gitVersion", ""))
        except KubernetesError:
            return ""

    @cached_property
    def dra_gpus(self) -> dict[str, int] | None:
        """How many GPUs AMD's DRA driver offers on each Node. None if that cannot be read. Only a warning needs it."""
        try:
            slices = list(self._api.list(RESOURCE_SLICES, fieldSelector=f"spec.driver={DRA_DRIVER}"))
        except KubernetesError as error:
            return {} if error.status == NOT_FOUND else None  # Kubernetes has this API from 1.34 on
        return decode.devices_by_node(slices)

    def may_drain(self, *, past_budgets: bool) -> bool:
        """Return whether the kubeconfig may evict pods or, with `past_budgets`, delete them."""
        return eviction.is_allowed(self._api, past_budgets=past_budgets)

    def _raw_leases(self) -> Iterable[Json]:
        return self._api.list(LEASES)

    def _leases(self) -> Callable[[str], Lease]:
        """List the Nodes' Leases, and return a function that gives the age of a Node's Lease or why it has none."""
        try:
            leases = {raw["metadata"]["name"]: raw for raw in self._raw_leases()}
        except KubernetesError as error:
            # Only a lasting refusal falls back on the heartbeat. A passing error must not allow a delete.
            unknown: Lease = "forbidden" if error.status == FORBIDDEN else "unreadable"
            return lambda _: unknown
        now = self._now()
        return lambda name: decode.lease(leases[name], now) if name in leases else "absent"

    def _now(self) -> float:
        return self._api.server_time or time.time()


class OwnersReader(Reader):
    """A reader of only the identity and the owner record, so that no long or failing list of Nodes hides them."""

    @cached_property
    def nodes(self) -> dict[str, NodeObject]:
        """No Nodes."""
        return {}


class PoolReader(Reader):
    """A reader that leaves out other pools' Nodes, or an update of many pools would read each Node once for each.

    What it shows is never enough to tell whose a Node is, or that one may be wiped.
    """

    def __init__(self, api: Api, token: str, members: set[str]) -> None:
        """Read for the pool with this token. `members` are the names of its members' Nodes."""
        super().__init__(api)
        self._token, self._members = token, members

    @cached_property
    def raw_nodes(self) -> dict[str, Json]:
        """The Nodes of this pool and of no pool, as Kubernetes gives them."""
        listed = (self._api.list(NODES, labelSelector=each) for each in (f"!{CLAIM}", f"{CLAIM}={self._token}"))
        found = {raw["metadata"]["name"]: raw for raw in chain.from_iterable(listed)}
        # One that is left from another pool has that pool's label.
        return found | {name: raw for name in self._members - found.keys() if (raw := self._api.get(path(NODES, name)))}

    def _raw_leases(self) -> Iterable[Json]:
        if len(self.raw_nodes) > MOST_READ_BY_NAME:
            return super()._raw_leases()
        # They have no labels, and rbac.yaml allows no get.
        return [raw for name in self.raw_nodes for raw in self._api.list(LEASES, fieldSelector=f"metadata.name={name}")]
