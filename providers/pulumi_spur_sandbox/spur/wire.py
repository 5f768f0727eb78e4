"""Serving and calling Spur's two gRPC services.

A servicer is any object with methods named as the RPCs, which take the request and a `Call`. So the sandbox's parts
can call each other in-process exactly as they would over the network.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.spur import rpc

from ..host.certificates import KeyPair
from ..host.processes import LOOPBACK
from .auth import Identity

_OWN_CALL_HEADER = "x-sandbox"
_TIME_LIMIT_HEADER = "x-sandbox-time-limit"
_METHODS = rpc.CONTROLLER | rpc.AGENT


class Refusal(SpurError):
    """A call that ends with a gRPC status other than OK."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


invalid = partial(Refusal, grpc.StatusCode.INVALID_ARGUMENT)
premature = partial(Refusal, grpc.StatusCode.FAILED_PRECONDITION)
denied = partial(Refusal, grpc.StatusCode.PERMISSION_DENIED)
unauthenticated = partial(Refusal, grpc.StatusCode.UNAUTHENTICATED)
not_found = partial(Refusal, grpc.StatusCode.NOT_FOUND)
unavailable = partial(Refusal, grpc.StatusCode.UNAVAILABLE)
timed_out = partial(Refusal, grpc.StatusCode.DEADLINE_EXCEEDED)


@dataclass(frozen=True)
class Call:
    """What a servicer knows of its caller."""

    connected: Callable[[], bool] = lambda: True
    authorization: str | None = field(default=None, repr=False)
    identity: Identity | None = None
    own: bool = True
    """From one of the sandbox's nodes or its operator, and not from a client under test."""
    time_limit: int = 0
    """The simulated seconds that the caller will wait, or 0 for no limit."""

    def end_if_abandoned(self) -> None:
        if not self.connected():
            raise Refusal(grpc.StatusCode.CANCELLED, "the caller has gone")


IN_PROCESS = Call()


class Endpoint(Protocol):
    """Answers a call with its response, or raises `Refusal`. A request that could not be decoded is None."""

    def __call__(self, method: str, request: Any, call: Call = IN_PROCESS) -> Any: ...


class Server:
    """An endpoint on a loopback port. It can be stopped and started again."""

    def __init__(
        self, methods: Mapping[str, rpc.Method], endpoint: Endpoint, port: int, tls: KeyPair | None = None
    ) -> None:
        self.port = port
        self._tls = tls
        self._endpoint = endpoint
        self._server: grpc.Server | None = None
        service = next(iter(methods.values())).path.split("/")[1]
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            name: grpc.unary_unary_rpc_method_handler(
                partial(self._answer, name), response_serializer=method.response.SerializeToString
            )
            for name, method in methods.items()
        }
        self._handler = grpc.method_handlers_generic_handler(service, handlers)

    @property
    def running(self) -> bool:
        return self._server is not None

    def start(self) -> None:
        if self._server:
            return
        options = [
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", rpc.MAX_REQUEST_BYTES),
            ("grpc.max_send_message_length", rpc.MAX_RESPONSE_BYTES),
        ]
        server = grpc.server(ThreadPoolExecutor(32), [self._handler], options=options)
        address = f"{LOOPBACK}:{self.port}"
        if self._tls:
            pair = (self._tls.key.encode(), self._tls.certificate.encode())
            server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(address)
        server.start()
        self._server = server

    def stop(self) -> None:
        server, self._server = self._server, None
        if server:
            server.stop(grace=None).wait()

    def _answer(self, method: str, message: bytes, context: grpc.ServicerContext) -> Any:
        try:
            request = _METHODS[method].request.FromString(message)
        except DecodeError:  # gRPC would log it with a traceback
            request = None
        headers = {key: str(value) for key, value in context.invocation_metadata()}
        own, time_limit = _OWN_CALL_HEADER in headers, int(headers.get(_TIME_LIMIT_HEADER, 0))
        call = Call(context.is_active, headers.get("authorization"), own=own, time_limit=time_limit)
        try:
            return self._endpoint(method, request, call)
        except Refusal as refusal:
            context.abort(refusal.code, str(refusal))


@dataclass(frozen=True)
class Remote:
    """An endpoint across the network. Each call connects anew, so none waits out a back-off after a restart."""

    target: str
    token: str | None = field(default=None, repr=False)
    ca_certificate: str | None = None
    timeout: float | None = None

    def __call__(self, method: str, request: Any, call: Call = IN_PROCESS) -> Any:
        headers = [(_OWN_CALL_HEADER, "1"), (_TIME_LIMIT_HEADER, str(call.time_limit))]
        if self.token:
            headers.append(("authorization", f"Bearer {self.token}"))
        with self._channel() as channel:
            answer = _METHODS[method].on(channel).future(request, self.timeout, tuple(headers))
            while True:
                try:
                    return answer.result(timeout=0.1)
                except grpc.FutureTimeoutError:
                    call.end_if_abandoned()  # closing the channel passes the cancellation on
                except grpc.RpcError as error:
                    raise Refusal(error.code(), f"{method}: {error.details()}") from None

    def _channel(self) -> grpc.Channel:
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.max_receive_message_length", rpc.MAX_RESPONSE_BYTES),
        ]
        if self.ca_certificate:
            return grpc.secure_channel(self.target, grpc.ssl_channel_credentials(self.ca_certificate.encode()), options)
        return grpc.insecure_channel(self.target, options)
