"""Lines for the person who runs Pulumi."""

import re
import sys
from functools import cache
from typing import Any, Literal

import grpc
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc

from .plain_text import plain

Kind = Literal["note", "warning", "progress"]


class Log:
    """The engine's log, which shows each line under its resource. `pulumi.log` cannot do that in a provider."""

    def write(self, kind: Kind, text: str, urn: str = "") -> None:
        """Send a line to the engine, or to standard error if there is no engine to take it."""
        severity = engine_pb2.WARNING if kind == "warning" else engine_pb2.INFO
        request = engine_pb2.LogRequest(severity=severity, message=plain(text), urn=urn, ephemeral=kind == "progress")
        try:
            if engine := engine_stub():
                engine.Log(request, timeout=5)
                return
        except grpc.RpcError:
            pass
        print(request.message, file=sys.stderr)


@cache
def engine_stub() -> Any:
    """Return a client of the engine, whose address is a provider's last argument. In any other process return None."""
    address = next((word for word in reversed(sys.argv) if re.fullmatch(r"127\.0\.0\.1:[0-9]+", word)), None)
    options = [("grpc.enable_http_proxy", 0)]
    return address and engine_pb2_grpc.EngineStub(grpc.insecure_channel(address, options))
