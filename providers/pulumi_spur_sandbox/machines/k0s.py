"""The k0s cluster that the nodes' components add up to, played by one `LocalKubernetes` or by none."""

import contextlib
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from pulumi_spur_provider.errors import KubernetesError, SpurError
from pulumi_spur_provider.kubernetes.api import NOT_FOUND, path

from ..host.clock import Clock
from ..kubernetes import coredns
from ..kubernetes.control_plane import ADMIN_GROUP, LocalKubernetes
from ..kubernetes.drain import Drain, names
from ..kubernetes.kubelet import Kubelet
from ..kubernetes.kubelets import Kubelets
from ..kubernetes.objects import LEASES, NODES, ignoring_status
from ..spur.fleet import K0sOptions, Machine
from ..spur.wire import Call, unavailable

_DRAIN_SECONDS = 120
_RETRY_SECONDS = 5


@dataclass
class DrainHold:
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class K0s:
    def __init__(
        self, kubernetes: LocalKubernetes | None, clock: Clock, options: K0sOptions, on_new_ca: Callable[[], None]
    ) -> None:
        self.kubelets = Kubelets(kubernetes, clock, options.device_plugin) if kubernetes else None
        self.undrainable: set[str] = set()
        self.drain_holds: dict[str, DrainHold] = {}
        self.join_token = secrets.token_hex(8)
        """Lets a node into this cluster, and into none that follows it."""
        self._kubernetes = kubernetes
        self._clock = clock
        self._options = options
        self._on_new_ca = on_new_ca
        self._etcd_holders: set[str] = set()
        self._with_hostname: set[str] = set()
        self._lock = threading.RLock()

    def install(self, name: str, machine: Machine) -> Kubelet:
        """Return a new machine's kubelet, not yet started."""
        if machine.hostname:
            self._with_hostname.add(name)
        return Kubelet(
            machine.node_name(name), machine, machine.kubelet_delay, has_helper_image=machine.has_helper_image
        )

    def start(self, name: str, kubelet: Kubelet, role: str, join_token: str | None) -> None:
        """Start a node's k0s component. The one with no token seeds etcd."""
        with self._lock:
            if join_token is None and self._etcd_holders and name not in self._etcd_holders:
                self._wipe()  # a new seed is a new cluster, though an old control plane was never reset
            if join_token is None and not self._etcd_holders and self._options.ca_per_cluster and self._kubernetes:
                self._kubernetes.replace_ca()
                self._on_new_ca()
            if join_token not in (None, self.join_token):
                return
            if role != "worker":
                self._etcd_holders.add(name)
            if role != "controller" and self.kubelets:
                self.kubelets.start(kubelet)

    def stop(self, kubelet: Kubelet) -> None:
        if self.kubelets:
            self.kubelets.stop(kubelet)

    def lose(self, kubelet: Kubelet) -> None:
        if self.kubelets:
            self.kubelets.lose(kubelet)

    def cut_off(self, kubelet: Kubelet) -> None:
        kubelet.cut_off = True
        if self.kubelets:
            self.kubelets.cut_off(kubelet)

    def report(self, kubelet: Kubelet) -> None:
        if self.kubelets:
            self.kubelets.report(kubelet)

    def tick(self) -> None:
        if self.kubelets:
            self.kubelets.end_delays()
            self.kubelets.sync_silent_nodes()
            if not self._clock.speed:  # on a running clock they sync by themselves
                self.kubelets.sync(renew=True)
        if self._options.coredns and self._kubernetes:
            with self._lock, contextlib.suppress(KubernetesError):  # the next tick tries again
                if self._etcd_holders:
                    coredns.reconcile(self._kubernetes.api)

    def reset(self, name: str) -> None:
        """Reset a node. If it had the last copy of etcd's data, the cluster is lost."""
        with self._lock:
            if self._etcd_holders == {name}:
                self._wipe()
            self._etcd_holders.discard(name)

    def admin_kubeconfig(self) -> str:
        """With new credentials each time, as `k0s kubeconfig admin` gives."""
        if not self._kubernetes:
            raise unavailable("this sandbox runs no Kubernetes")
        return self._kubernetes.kubeconfig_for("admin", ADMIN_GROUP)

    def drain(self, name: str, seconds: int, force: bool, call: Call) -> None:
        """Drain a node as Spur does, and raise `SpurError` if it cannot be emptied."""
        drain = Drain(self._kubernetes.api, self._node_name_spur_expects(name), force) if self._kubernetes else None
        if hold := self.drain_holds.get(name):
            hold.reached.set()
            while not hold.released.wait(0.01):
                call.end_if_abandoned()
        if name in self.undrainable and not force:
            raise SpurError("its pods will not leave")
        if not (drain and self.kubelets):
            return
        seconds = seconds or _DRAIN_SECONDS
        for _ in range(0, seconds, _RETRY_SECONDS):
            call.end_if_abandoned()
            drain.evict()
            self.kubelets.sync()
            if not drain.remaining():
                return
            self._clock.pause(_RETRY_SECONDS)
        if remaining := drain.remaining():
            raise SpurError(f"after {seconds} s it still has {names(remaining)}")

    def delete_node(self, name: str) -> None:
        if self._kubernetes:
            for collection in (NODES, LEASES):  # there may be no garbage collector to take the Lease
                with ignoring_status(NOT_FOUND):
                    self._kubernetes.api.request("DELETE", path(collection, self._node_name_spur_expects(name)))

    def _node_name_spur_expects(self, name: str) -> str:
        """Return the name of the Node that Spur looks for.

        It is Spur's own name for the machine, in lower case only if there is no `hostname`.
        """
        return name if name in self._with_hostname else name.lower()

    def _wipe(self) -> None:
        self._etcd_holders.clear()
        self.join_token = secrets.token_hex(8)
        if self._kubernetes and self.kubelets:
            self.kubelets.stop_all()
            self._kubernetes.wipe()
