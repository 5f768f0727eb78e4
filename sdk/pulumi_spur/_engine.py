"""The program's calls to the engine: how many are in flight, and what must stop an update before its deletions."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import grpc
import pulumi
from pulumi.runtime.proto import engine_pb2, resource_pb2

from pulumi_spur_provider.engine.process import engine_command
from pulumi_spur_provider.plan.syntax.command import UNREAD, Command

from . import _hooks
from ._transforms import EngineTransforms

_EXITED = (
    "The program ended with sys.exit(), and Pulumi would delete whatever it had not declared by then. pulumi-spur "
    "stops the update. Let the program run to its end, or raise an exception."
)
_LOGGED_AN_ERROR = (
    "The program has logged an error, so it may not have declared every cluster and pool. pulumi-spur stops the update "
    "before Pulumi deletes anything."
)


def command() -> Command:
    """Return the `pulumi` command that runs this program.

    For an inline program it is unknown, because a `pulumi` among our parent processes would be running another program.
    """
    return engine_command() if _hooks.is_in_language_host() else UNREAD


class Calls:
    """The program's calls to one resource monitor. It counts them, and stops an update that is not safe to finish."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.transforms = EngineTransforms()
        self.refusal: pulumi.RunError | None = None
        """Set it to stop the update at the next registration, or else before its deletions."""
        self._has_logged_an_error = False
        self._counting = threading.Condition()

    def watch(self, monitor: object) -> None:
        """Wrap the monitor's calls and the engine's log, and make `sys.exit(0)` a failure."""
        self._monitor = weakref.ref(monitor)  # weak, so that a finished program of the Automation API is freed
        _hooks.wrap_calls(monitor, ("RegisterResource",), self._register)
        _hooks.wrap_calls(monitor, ("RegisterResource", "ReadResource", "Invoke", "Call"), self._count)
        _hooks.wrap_calls(monitor, ("RegisterResource", "SignalAndWaitForShutdown"), self._unless_refused)
        _hooks.wrap_calls(monitor, ("SignalAndWaitForShutdown",), self._let_deletions_begin)
        if engine := pulumi.runtime.settings.get_engine():
            _hooks.wrap_calls(engine, ("Log",), self._log)
        if _hooks.is_in_language_host():
            _hooks.fail_if_exiting(_EXITED)

    def _unless_refused(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Make the call, unless `refusal` is set: then raise that, once no call is in flight."""
        if self.refusal:
            with self._counting:  # gRPC can crash if the program ends while the engine is calling a transform
                self._counting.wait_for(lambda: not self.in_flight)
            raise self.refusal
        return call(*arguments, **options)

    def _let_deletions_begin(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Tell the engine that the program is done, unless it has logged an error."""
        if self._has_logged_an_error:
            raise pulumi.RunError(_LOGGED_AN_ERROR)
        return call(*arguments, **options)

    def _log(self, call: Callable[..., Any], request: Any, **options: Any) -> Any:
        self._has_logged_an_error |= request.severity == engine_pb2.ERROR
        return call(request, **options)

    def _count(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        with self._counting:
            self.in_flight += 1
        try:
            return call(*arguments, **options)
        finally:
            with self._counting:
                self.in_flight -= 1
                self._counting.notify_all()

    def _register(self, call: Callable[..., Any], request: Any, **options: Any) -> Any:
        """Register a resource. Stop the update if a transform was refused, or if the resource did not succeed."""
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
