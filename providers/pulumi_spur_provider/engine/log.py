"""Lines for the person who runs Pulumi."""

import re
import sys
from functools import cache
from typing import Any, Literal

import grpc
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc

Kind = Literal["note", "warning", "progress"]

# Control characters, and the opening of Pulumi's own colour codes.
_CONTROL_CODES = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]|(?<=<\{)%")


def plain(text: str) -> str:
    """Replace control characters. Job names and drain reasons come from other users, and could steer a terminal."""
    return _CONTROL_CODES.sub("?", text)


class Log:
    """Writes through the engine, which shows a line under its resource. `pulumi.log` cannot do that in a provider."""

    def write(self, kind: Kind, text: str, urn: str = "") -> None:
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
    """The engine's address is the last argument of a provider's process. None in any other process."""
    address = next((word for word in reversed(sys.argv) if re.fullmatch(r"127\.0\.0\.1:[0-9]+", word)), None)
    options = [("grpc.enable_http_proxy", 0)]
    return address and engine_pb2_grpc.EngineStub(grpc.insecure_channel(address, options))
