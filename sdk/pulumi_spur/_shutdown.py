"""Ending without a traceback when the engine stops.

A refusal stops the engine, which cuts off registrations and interrupts the program. Neither is a bug in the program.
"""

import asyncio
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any

import grpc
import pulumi

from . import _hooks

_PARTS_OF_A_SHUTDOWN = (pulumi.RunError, grpc.RpcError, asyncio.CancelledError, KeyboardInterrupt, SystemExit)


def report_without_traceback(monitor: object) -> None:
    """Make calls that the engine cuts off end with a short message.

    They end as UNAVAILABLE or, now and then, as CANCELLED. Pulumi's SDK takes only the first for a shutdown.
    """
    _hooks.wrap_calls(monitor, ("RegisterResource", "RegisterResourceOutputs", "ReadResource"), _call)
    if _hooks.is_in_language_host():
        _end_quietly_if_interrupted()


def _end_quietly_if_interrupted() -> None:
    """Hide the traceback of the engine's interrupt, which reaches a program that is slow to exit.

    The program's cleanups still run.
    """
    show, show_unraisable = sys.excepthook, sys.unraisablehook

    def on_exit(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if kind is not KeyboardInterrupt:
            show(kind, error, traceback)
            return
        if (unwinding := error.__context__) and not isinstance(unwinding, _PARTS_OF_A_SHUTDOWN):
            sys.stderr.write(f"interrupted while handling {unwinding!r}\n")
        sys.unraisablehook = show_only_cleanups

    def show_only_cleanups(raised: "sys.UnraisableHookArgs") -> None:
        """Show errors of `atexit` handlers only. The others are from coroutines that the interrupt cut off."""
        if "atexit" in (raised.err_msg or "") and raised.exc_type is not KeyboardInterrupt:
            show_unraisable(raised)

    sys.excepthook = on_exit
    sys.unraisablehook = lambda raised: None if raised.exc_type is KeyboardInterrupt else show_unraisable(raised)


def _call(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return method(*arguments, **options)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.CANCELLED:
            raise pulumi.RunError("the engine has stopped, so the rest of the program was not registered.") from None
        raise
