"""A Spur site on loopback: a controller, simulated nodes, and a real Kubernetes for them to join."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax import times, values
from pulumi_spur_provider.spur.mint import own_user

from .admin.operator import Operator
from .admin.spurctld import start_spurctld
from .host.certificates import Authority
from .host.clock import Clock, Repeater
from .host.processes import LOOPBACK, reserve_port, write_private
from .kubernetes.control_plane import LocalKubernetes
from .machines.k0s import K0s
from .machines.node import SimulatedNode
from .spur.auth import YEAR, AuthMode, Signer
from .spur.fleet import FleetFile, Machine, load_fleet, validated
from .spur.settings import Generation, Settings
from .spur.wire import Endpoint, Refusal, Remote
from .standin.controller import Intercept, StandIn

__all__ = ["Intercept", "Refusal", "Sandbox"]

_KUBELET_SYNC_SECONDS = 0.2
_SPURCTLD_SECONDS = 30


class Sandbox:
    """A context manager, which leaves no process or file behind.

    Args:
        fleet: A fleet file, or a mapping of its shape. None is the default fleet.
        generation: The release of Spur that the stand-in answers as: v0.14, v0.12, v0.9 or v0.8.0.
        speed: Simulated seconds per real second. With None, time passes only in `tick`.
        auth: The controller's authentication mode.
        native_auth: Whether it takes credentials from a socket, and no token. v0.14 does if `auth` is required.
        cluster_admins: The setting of that name, on v0.14. With native auth, the default is the user who runs this.
        allow_admin_kubeconfig: The controller's switch of that name. It is off where there is no Kubernetes.
        kubernetes: True starts one. One that is already running is wiped on entry, and left running.
        tls: Whether the stand-in serves TLS, under `ca_certificate`.
        spurctld: A real controller to run in place of the stand-in. It keeps its own generation, and real time.
        agent_servers: Whether nodes and stand-in talk over gRPC, as they always do with `spurctld`.
        pod_cidr: The pod network, of which each member takes a /24.
        provisioning_timeout: Simulated seconds until a cluster without quorum is `degraded`.
    """

    address: str
    operator: Operator
    environment: dict[str, str]
    """The variables that point this project's providers, Spur's tools and kubectl at the sandbox."""

    def __init__(
        self,
        fleet: str | Path | Mapping[str, Any] | FleetFile | None = None,
        *,
        generation: Generation = "v0.12",
        speed: float | None = 60,
        auth: AuthMode = "permissive",
        native_auth: bool = False,
        cluster_admins: Sequence[str] | None = None,
        allow_admin_kubeconfig: bool = True,
        kubernetes: bool | LocalKubernetes = True,
        tls: bool = False,
        spurctld: str | Path | None = None,
        agent_servers: bool = False,
        pod_cidr: str = "10.42.0.0/16",
        provisioning_timeout: int = 600,
    ) -> None:
        if tls and spurctld:
            raise SpurError("spurctld serves no TLS of its own. Leave out tls, or use the stand-in.")
        self.fleet = load_fleet(fleet)
        self.nodes: dict[str, SimulatedNode] = {}
        self.on_wipe: Callable[[str], None] | None = None
        """Called with a node's name as it is about to be reset."""
        self.kubernetes = LocalKubernetes() if kubernetes is True else kubernetes or None
        if self.fleet.k0s.coredns and not (self.kubernetes and self.kubernetes.workloads):
            raise SpurError("k0s.coredns needs a Kubernetes with workloads=True. Use one, or leave the switch out.")
        self._owns_kubernetes = kubernetes is True
        serves_kubeconfig = allow_admin_kubeconfig and bool(kubernetes)
        native_auth = native_auth or (generation == "v0.14" and auth == "required")
        if spurctld and (native_auth or cluster_admins):
            raise SpurError("native_auth and cluster_admins are the stand-in's. Leave them out, or spurctld.")
        if cluster_admins is None:
            cluster_admins = [own_user()] if native_auth else []
        admins = frozenset([cluster_admins] if isinstance(cluster_admins, str) else cluster_admins)
        self._settings = Settings(
            generation, auth, serves_kubeconfig, pod_cidr, provisioning_timeout, native_auth, admins
        )
        self._spurctld = Path(spurctld) if spurctld else None
        self._agent_servers = agent_servers or bool(spurctld)
        self._clock = Clock(1 if spurctld else speed, self._on_tick)
        self._signer = Signer()
        self._authority = Authority() if tls else None
        self._stand_in: StandIn | None = None

    def __enter__(self) -> "Sandbox":
        if hasattr(self, "_stack"):
            raise SpurError("a Sandbox can be entered once. Make a new one.")
        with ExitStack() as self._stack:
            directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="spur-sandbox-")))
            self._kubeconfig_file = directory / "kubeconfig"
            self._start_kubernetes()
            self._start_controller(directory)
            for name, machine in self.fleet.machines().items():
                self._boot(name, machine)
            self.operator.submit_all(self.fleet.jobs)
            for each in self.fleet.queue:
                self.operator.enqueue(**dict(each), hold=True)
            for reservation in self.fleet.reservations:
                self.operator.reserve(**dict(reservation))
            self.environment = {"SPUR_CONTROLLER_ADDR": self.address} | self._start_credentials(directory)
            if self.kubeconfig:
                self.environment["KUBECONFIG"] = str(self._kubeconfig_file)
                self._write_kubeconfig()
            self._start_time()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def kubeconfig(self) -> str | None:
        """An admin's, as text. With `k0s.ca_per_cluster`, it changes as each new cluster starts."""
        return self.kubernetes.kubeconfig if self.kubernetes else None

    @property
    def ca_certificate(self) -> str | None:
        """In PEM, with `tls`."""
        return self._authority.certificate if self._authority else None

    def token(self, user: str = "root", *, admin: bool | None = None, lifetime: int = YEAR) -> str:
        """Native auth refuses it. Only root's is an admin's by default; a negative lifetime is expired."""
        return self._signer.issue(user, admin=admin, lifetime=lifetime)

    def tick(self, n: int = 1) -> None:
        """Let 30 simulated seconds pass, with one reconcile pass, `n` times."""
        self._clock.tick(n)

    def add_node(self, name: str, **machine: Any) -> SimulatedNode:
        """Boot a new machine, described as in a fleet file."""
        if validated(FleetFile, {"nodes": {name: {}}}, "the new node").machines().keys() != {name}:
            raise SpurError(f'"{name}" is not the name of one node')
        if name in self.nodes:
            raise SpurError(f"the sandbox already has a node {name}")
        if self._spurctld and machine.get("features"):
            raise SpurError(f"spurctld reads features only as it starts, so put {name} in the fleet")
        return self._boot(name, validated(Machine, machine, f"node {name}"))

    # What only the stand-in can do

    @property
    def calls(self) -> list[tuple[str, Any]]:
        """The method and request of each client's call so far. Those of the nodes and the operator are left out."""
        return self._only_stand_in().calls

    @property
    def intercept(self) -> Intercept | None:
        """Runs around each of those calls. It may raise `Refusal`, before or after it proceeds."""
        return self._only_stand_in().intercept

    @intercept.setter
    def intercept(self, intercept: Intercept | None) -> None:
        self._only_stand_in().intercept = intercept

    def stop_controller(self) -> None:
        self._only_stand_in().stop()

    def start_controller(self) -> None:
        """On the same port, and with all that it knew."""
        self._only_stand_in().start()

    def reserve(self, node: str, name: str) -> None:
        """Put a node in an active reservation. An empty name takes it out."""
        self._only_stand_in().reserve(node, name)

    def set_time(self, when: str | datetime) -> None:
        """Set the controller's clock to an instant with a UTC offset, or forward, as in `+3h`. It runs on from there.

        Terms, reservations and jobs' time limits go by it. Waiting jobs that then fit start at that instant.
        """
        stand_in = self._only_stand_in()
        try:
            if (written := str(when).strip()).startswith("+"):
                self._clock.set_date(self.operator.time() + values.seconds(written[1:]))
            else:
                self._clock.set_date(times.moment(times.instant(written)))
        except ValueError as error:
            raise SpurError(f"{str(error).rstrip('.')}. To move the clock forward, write it like +3h.") from None
        stand_in.follow_date()

    def _only_stand_in(self) -> StandIn:
        if not self._stand_in:
            raise SpurError("this needs the stand-in controller: a Sandbox that was entered, without spurctld")
        return self._stand_in

    def _start_kubernetes(self) -> None:
        if self.kubernetes and self._owns_kubernetes:
            self._stack.enter_context(self.kubernetes)
        elif self.kubernetes:
            self.kubernetes.wipe()
            self.kubernetes.start_api()  # its last user may have left it stopped
        self._k0s = K0s(self.kubernetes, self._clock, self.fleet.k0s, self._write_kubeconfig)

    def _write_kubeconfig(self) -> None:
        """By a rename, as another process may be reading the file."""
        assert self.kubeconfig
        write_private(self._kubeconfig_file.with_suffix(".new"), self.kubeconfig).replace(self._kubeconfig_file)

    def _start_controller(self, directory: Path) -> None:
        port = reserve_port(self._stack)
        if self._spurctld:
            start_spurctld(self._spurctld, self.fleet, self._settings, self._signer, port, directory, self._stack)
        else:
            tls = self._authority.server() if self._authority else None
            self._stand_in = StandIn(self.fleet, self._settings, self._clock, self._signer, self.nodes, port, tls)
            self._stack.callback(self._stand_in.stop)
            self._stand_in.start()
        remote = Remote(f"{LOOPBACK}:{port}", self.token(), self.ca_certificate)
        self.address = f"https://{remote.target}" if self._authority else remote.target
        self._controller: Endpoint = replace(remote, timeout=_SPURCTLD_SECONDS)
        if self._stand_in and not self._agent_servers:
            self._controller = self._stand_in
        signer = self._signer if self._settings.auth == "required" else None
        connect = self._stand_in.with_token if self._stand_in else partial(Remote, remote.target)
        self.operator = Operator(connect, remote.token, signer, _SPURCTLD_SECONDS if self._spurctld else 0)

    def _start_credentials(self, directory: Path) -> dict[str, str]:
        if not (self._stand_in and self._stand_in.native_auth):
            return {"SPUR_AUTH_TOKEN": self.token()}
        self._stack.enter_context(self._stand_in.native_auth.serving(directory / "auth.sock"))
        return {"SPUR_AUTH_SOCKET": str(directory / "auth.sock")}

    def _start_time(self) -> None:
        self._clock.start()
        self._stack.callback(self._clock.stop)
        if self._clock.speed and self._k0s.kubelets:
            self._stack.callback(Repeater(self._k0s.kubelets.sync, _KUBELET_SYNC_SECONDS).stop)

    def _boot(self, name: str, machine: Machine) -> SimulatedNode:
        port = reserve_port(self._stack) if self._agent_servers else None
        node = self.nodes[name] = SimulatedNode(name, machine, self._k0s, self._controller, self._report_wipe, port)
        self._stack.callback(node.crash)
        node.boot()
        return node

    def _report_wipe(self, name: str) -> None:
        if self.on_wipe:
            self.on_wipe(name)

    def _on_tick(self) -> None:
        for node in list(self.nodes.values()):
            node.heartbeat()
        if self._stand_in:
            self._stand_in.tick()
        self._k0s.tick()
