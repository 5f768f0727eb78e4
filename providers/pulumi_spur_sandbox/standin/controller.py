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
from ..spur.wire import IN_PROCESS, Call, Endpoint, Refusal, Server, unauthenticated, unavailable
from .cluster import ClusterCalls
from .inventory import Inventory
from .native_auth import NativeAuth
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
        self.native_auth = NativeAuth() if settings.native_auth else None
        self._inventory = Inventory(fleet, settings, clock, self._features_of)
        self._reconciler = Reconciler(self._inventory, settings, clock, self._local_agent)
        self._cluster = ClusterCalls(self._inventory, self._reconciler, settings)
        self._server = Server(rpc.CONTROLLER, self._answer, port, tls)

    def __call__(self, method: str, request: Any, call: Call = IN_PROCESS) -> Any:
        """Carry out a call whose caller is already known."""
        if not self._server.running:
            raise unavailable("the controller is stopped")
        if self._settings.first_generation and method in ("ClusterAddNodes", "ClusterRemoveNodes"):
            raise Refusal(grpc.StatusCode.UNIMPLEMENTED, "")
        if request is None:
            raise Refusal(grpc.StatusCode.INTERNAL, "the request cannot be decoded")
        if hasattr(self._cluster, method):
            return getattr(self._cluster, method)(request, call)
        with self._reconciler.lock:
            response = getattr(self._inventory, method)(request, call)
        if method == "Ping" and self.native_auth:
            response.auth_audience, response.auth_epoch = self.native_auth.audience, self.native_auth.epoch
        return response

    def with_token(self, token: str | None) -> Endpoint:
        """For the operator, whose thousands of jobs would otherwise take a connection each."""
        own = Call(authorization=token and f"Bearer {token}")
        return lambda method, request, call=own: self._answer(method, request, call)

    def start(self) -> None:
        with self._reconciler.lock:
            if self.native_auth and not self._server.running:
                self.native_auth.start_epoch()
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

    def _answer(self, method: str, request: Any, call: Call = IN_PROCESS) -> Any:
        def proceed() -> Any:
            return self(method, request, replace(call, identity=self._identify(method, call)))

        if call.own:
            return proceed()
        shown = rpc.CONTROLLER[method].request() if request is None else request
        self.calls.append((method, shown))
        intercept = self.intercept
        return intercept(method, shown, proceed) if intercept else proceed()

    def _identify(self, method: str, call: Call) -> Identity | None:
        settings = self._settings
        if settings.first_generation or settings.auth == "disabled":
            return None
        if call.authorization is None:
            if settings.auth == "required" and not (self.native_auth and method == "Ping"):
                raise unauthenticated("this controller answers only calls that carry a credential")
            return None
        scheme, _, token = call.authorization.partition(" ")
        if scheme not in ("Bearer", "bearer"):
            raise unauthenticated("the authorization header holds no bearer token")
        identity = self._verify(token.strip(), is_own=call.own)
        return replace(identity, admin=identity.admin or identity.user in settings.cluster_admins)

    def _verify(self, token: str, *, is_own: bool) -> Identity:
        if self.native_auth and not is_own:  # the sandbox's own nodes and operator keep their tokens
            return self.native_auth.verify(token)
        try:
            return self._signer.verify(token)
        except jwt.InvalidTokenError as error:
            cause = "has expired" if isinstance(error, jwt.ExpiredSignatureError) else "was not issued here"
            raise unauthenticated(f"the token {cause}") from None

    def _features_of(self, name: str) -> tuple[str, ...]:
        """Spur has these from its configuration, and not from the agent."""
        return self._nodes[name].machine.features if name in self._nodes else ()

    def _local_agent(self, name: str) -> Endpoint:
        if name not in self._nodes:
            raise unavailable(f"{name} registered no port")
        return self._nodes[name].agent
