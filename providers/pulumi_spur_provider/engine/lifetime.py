"""Whether the run is still on. Pulumi's SDK discards a Cancel, and a provider outlives an engine that is killed."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from pulumi.runtime.proto import engine_pb2

from .log import Log, engine_stub

_WATCH_SECONDS = 0.5


class Lifetime:
    """Whether the run has been cancelled."""

    def __init__(self) -> None:
        self.cancelled = threading.Event()

    def why_over(self) -> str | None:
        """Return why work must stop, or None while it may go on."""
        return "stopped, as the update was cancelled." if self.cancelled.is_set() else None


class EngineLifetime(Lifetime):
    """The lifetime of a process that the engine has started. It ends that process when the engine is gone."""

    def __init__(self, log: Log) -> None:
        super().__init__()
        if not self._hook_cancel():
            log.write("warning", "pulumi-spur: Ctrl-C cannot stop a removal with this version of Pulumi's SDK.")
        threading.Thread(target=self._watch, daemon=True).start()

    def why_over(self) -> str | None:
        """Return why work must stop, or None while it may go on. This also asks whether the engine is still there."""
        return super().why_over() or ("stopped, as Pulumi's engine is gone." if _engine_is_gone() else None)

    def _hook_cancel(self) -> bool:
        """Make the engine's Cancel call set `cancelled`, and return whether this version of Pulumi's SDK allows it."""
        servicer = getattr(sys.modules["__main__"], "DynamicResourceProviderServicer", None)
        if (cancel := getattr(servicer, "Cancel", None)) is None or cancel.__closure__:
            return False
        # The server has bound this function already, so it is changed in place.
        cancel.__code__, cancel.__defaults__ = _cancel.__code__, (self.cancelled,)
        # gRPC runs it there, and not behind the four calls that may be waiting for nodes.
        cancel.experimental_thread_pool = ThreadPoolExecutor(1)
        return True

    def _watch(self) -> None:
        """End this process once the engine is gone."""
        while not _engine_is_gone():
            time.sleep(_WATCH_SECONDS)
        os._exit(1)  # which closes our calls to Spur, and so abandons a removal that is still in its drain


def _cancel(servicer: object, request: Any, context: object, cancelled: threading.Event) -> Any:
    """Answer the engine's Cancel call. This code takes the place of the SDK's own."""
    cancelled.set()
    return type(request)()  # both are Empty. This runs with the SDK's globals, and so can name none of ours


def _engine_is_gone() -> bool:
    if (engine := engine_stub()) is None:
        return False
    try:
        engine.GetRootResource(engine_pb2.GetRootResourceRequest(), timeout=10)
    except grpc.RpcError as error:
        return error.code() == grpc.StatusCode.UNAVAILABLE
    return False
