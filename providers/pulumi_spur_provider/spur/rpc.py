"""The methods of spur.proto, bound to the paths at which Spur serves them."""

from dataclasses import dataclass
from typing import Any

import grpc

from . import spur_pb2

MAX_RESPONSE_BYTES = 32 * 1024 * 1024
MAX_REQUEST_BYTES = 8 * 1024 * 1024


@dataclass(frozen=True)
class Method:
    """A gRPC method: its path, and the classes of its messages."""

    path: str
    request: Any
    response: Any

    def on(self, channel: grpc.Channel) -> "grpc.UnaryUnaryMultiCallable[Any, Any]":
        """Return a function that calls the method over this channel."""
        return channel.unary_unary(self.path, self.request.SerializeToString, self.response.FromString)


def _methods(service: str) -> dict[str, Method]:
    return {
        method.name: Method(
            f"/slurm.{service}/{method.name}",
            getattr(spur_pb2, method.input_type.name),
            getattr(spur_pb2, method.output_type.name),
        )
        for method in spur_pb2.DESCRIPTOR.services_by_name[service].methods
    }


CONTROLLER = _methods("SlurmController")
AGENT = _methods("SlurmAgent")
