"""The program's calls to the engine: how many are in flight, and the answers that must stop an update."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import grpc
import pulumi
from pulumi.runtime.proto import resource_pb2

from pulumi_spur_provider.engine.process import engine_command
from pulumi_spur_provider.plan.syntax.command import UNREAD, Command

from . import _hooks
from ._transforms import EngineTransforms


def command() -> Command:
    """Return the command that runs this program. For an inline program, a `pulumi` above us would be another's."""
    return engine_command() if _hooks.is_in_language_host() else UNREAD


class Calls:
    """Watches the calls to one resource monitor."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.transforms = EngineTransforms()
        self._counting = threading.Lock()

    def watch(self, monitor: object) -> None:
        self._monitor = weakref.ref(monitor)  # else no finished program of the Automation API would be freed
        _hooks.wrap_calls(monitor, ("RegisterResource",), self._register)
        _hooks.wrap_calls(monitor, ("RegisterResource", "ReadResource", "Invoke", "Call"), self._count)

    def _count(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        with self._counting:
            self.in_flight += 1
        try:
            return call(*arguments, **options)
        finally:
            with self._counting:
                self.in_flight -= 1

    def _register(self, call: Callable[..., Any], request: Any, **options: Any) -> Any:
        _hooks.review_transforms(self._monitor(), self.transforms.review)
        try:
            response = call(request, **options)
        except grpc.RpcError:
            if refusal := self.transforms.refusals.get((request.type, request.name)):
                raise refusal from None  # the engine's account of it has a traceback
            raise
        # With that flag the providers refuse every wipe themselves, and other resources may go on.
        if response.result != resource_pb2.Result.SUCCESS and not command().continues_on_error:
            raise pulumi.RunError(
                f'{request.type} "{request.name}" did not succeed, so a cluster or pool that waits for it may not have '
                "been declared. pulumi-spur stops the update before Pulumi deletes anything. Run it again once that "
                "resource can succeed."
            )
        return response
