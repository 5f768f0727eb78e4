"""Lines for the person who runs Pulumi."""

import re
import sys
from functools import cached_property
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
            if self._engine:
                self._engine.Log(request, timeout=5)
                return
        except grpc.RpcError:
            pass
        print(request.message, file=sys.stderr)

    @cached_property
    def _engine(self) -> Any:
        address = next((word for word in reversed(sys.argv) if re.fullmatch(r"127\.0\.0\.1:[0-9]+", word)), None)
        return address and engine_pb2_grpc.EngineStub(grpc.insecure_channel(address))
