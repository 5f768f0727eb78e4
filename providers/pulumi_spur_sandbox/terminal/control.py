"""The channel from a second terminal to a running sandbox: JSON over gRPC, on loopback, under a secret.

Its address is a port with no host, and its service is not Spur's, so it cannot act on a real controller.
"""

import json
import os
import re
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc

from pulumi_spur_provider.errors import SpurError

from ..host.processes import LOOPBACK

VARIABLE = "PULUMI_SPUR_SANDBOX"

_SERVICE, _METHOD = "pulumi_spur_sandbox.Control", "Run"
_SECRET_HEADER = "x-sandbox-secret"
_ADDRESS = re.compile(r"([0-9]{1,5}):([0-9a-f]{32})")
_HOW_TO_START = "Start `pulumi-spur sandbox` in another terminal, and export the variables that it prints."


@contextmanager
def serve(run: Callable[[str, dict[str, Any]], str]) -> Iterator[str]:
    """Answer each command with what `run` returns, or the `SpurError` that it raises. Gives the value of `VARIABLE`."""
    secret = secrets.token_hex(16)

    def answer(request: dict[str, Any], context: grpc.ServicerContext) -> dict[str, str]:
        given = dict(context.invocation_metadata()).get(_SECRET_HEADER, "")
        if not secrets.compare_digest(str(given).encode(), secret.encode()):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "the secret is not this sandbox's")
        try:
            return {"output": run(request["command"], request["arguments"])}
        except SpurError as error:
            return {"error": str(error)}

    method: grpc.RpcMethodHandler[Any, Any] = grpc.unary_unary_rpc_method_handler(answer, json.loads, _encode)
    handler = grpc.method_handlers_generic_handler(_SERVICE, {_METHOD: method})
    server = grpc.server(ThreadPoolExecutor(8), [handler], options=[("grpc.so_reuseport", 0)])
    port = server.add_insecure_port(f"{LOOPBACK}:0")
    server.start()
    try:
        yield f"{port}:{secret}"
    finally:
        server.stop(grace=None).wait()


def send(command: str, **arguments: Any) -> str:
    """Run a command in the sandbox that `VARIABLE` names, and return its output."""
    port, secret = _address()
    with grpc.insecure_channel(f"{LOOPBACK}:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        call: Any = channel.unary_unary(f"/{_SERVICE}/{_METHOD}", _encode, json.loads)
        try:
            answer = call({"command": command, "arguments": arguments}, metadata=((_SECRET_HEADER, secret),))
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNKNOWN:
                raise SpurError(f"the sandbox failed to run {command}: {error.details()}") from None
            raise SpurError(f"the sandbox that {VARIABLE} names is no longer running. {_HOW_TO_START}") from None
    if "error" in answer:
        raise SpurError(answer["error"])
    return str(answer["output"])


def _address() -> tuple[int, str]:
    if not (value := os.environ.get(VARIABLE, "").strip()):
        raise SpurError(f"{VARIABLE} is not set. {_HOW_TO_START}")
    match = _ADDRESS.fullmatch(value)
    if not match or not 0 < int(match[1]) < 2**16:
        raise SpurError(f"{VARIABLE} is not a value that a sandbox printed. {_HOW_TO_START}")
    return int(match[1]), match[2]


def _encode(message: Any) -> bytes:
    return json.dumps(message).encode()
