"""The stand-in's entry point: authentication, the record of calls, and the hook around them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import grpc
import jwt

from pulumi_spur_provider.spur import rpc

from ..host.certificates import KeyPair
from ..host.clock import Clock
from ..machines.node import SimulatedNode
from ..spur.auth import Identity, Signer
from ..spur.fleet import FleetFile
from ..spur.settings import Settings
from ..spur.wire import IN_PROCESS, Call, Endpoint, Refusal, Server, unavailable
from .cluster import ClusterCalls
from .inventory import Inventory
from .reconciler import Reconciler

Intercept = Callable[[str, Any, Callable[[], Any]], Any]
"""Gets a call's method name, its request and `proceed`, which carries it out. Returns the response."""


class StandIn:
    def __init__(
        self,
        fleet: FleetFile,
        settings: Settings,
        clock: Clock,
        signer: Signer,
        nodes: Mapping[str, SimulatedNode],
        port: int,
        tls: KeyPair | None,
    ) -> None:
        self.calls: list[tuple[str, Any]] = []
        self.intercept: Intercept | None = None
        self._settings, self._signer, self._nodes = settings, signer, nodes
        self._inventory = Inventory(fleet, settings, clock, self._features_of)
        self._reconciler = Reconciler(self._inventory, settings, clock, self._local_agent)
        self._cluster = ClusterCalls(self._inventory, self._reconciler, settings)
        self._server = Server(rpc.CONTROLLER, self._from_network, port, tls)

    def __call__(self, method: str, request: Any, call: Call = IN_PROCESS) -> Any:
        """Carry out a call whose caller is already known."""
        if not self._server.running:
            raise unavailable("the controller is stopped")
        if hasattr(self._cluster, method):
            return getattr(self._cluster, method)(request, call)
        with self._reconciler.lock:
            return getattr(self._inventory, method)(request, call)

    def start(self) -> None:
        with self._reconciler.lock:
            self._inventory.reset_heartbeats()
            self._server.start()

    def stop(self) -> None:
        self._server.stop()

    def tick(self) -> None:
        if self._server.running:
            with self._reconciler.lock:
                self._inventory.tick()
            self._reconciler.tick()

    def reserve(self, node: str, name: str) -> None:
        with self._reconciler.lock:
            self._inventory.record(node).reserved_for_good = name
            self._inventory.show_reservations()

    def follow_date(self) -> None:
        with self._reconciler.lock:
            self._inventory.follow_date()

    def _from_network(self, method: str, request: Any, call: Call = IN_PROCESS) -> Any:
        def proceed() -> Any:
            return self(method, request, replace(call, identity=self._identify(call.authorization)))

        if call.own:
            return proceed()
        self.calls.append((method, request))
        intercept = self.intercept
        return intercept(method, request, proceed) if intercept else proceed()

    def _identify(self, authorization: str | None) -> Identity | None:
        if self._settings.first_generation or self._settings.auth == "disabled":
            return None
        if authorization is None:
            if self._settings.auth == "required":
                raise Refusal(grpc.StatusCode.UNAUTHENTICATED, "this controller answers only calls that carry a token")
            return None
        scheme, _, token = authorization.partition(" ")
        if scheme not in ("Bearer", "bearer"):
            raise Refusal(grpc.StatusCode.UNAUTHENTICATED, "the authorization header holds no bearer token")
        try:
            return self._signer.verify(token.strip())
        except jwt.InvalidTokenError as error:
            cause = "has expired" if isinstance(error, jwt.ExpiredSignatureError) else "was not issued here"
            raise Refusal(grpc.StatusCode.UNAUTHENTICATED, f"the token {cause}") from None

    def _features_of(self, name: str) -> tuple[str, ...]:
        """Spur has these from its configuration, and not from the agent."""
        return self._nodes[name].machine.features if name in self._nodes else ()

    def _local_agent(self, name: str) -> Endpoint:
        if name not in self._nodes:
            raise unavailable(f"{name} registered no port")
        return self._nodes[name].agent
