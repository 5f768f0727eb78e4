"""A refusal stops the engine, which cuts off registrations and interrupts the program. Neither is its fault."""

import sys
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Any

import grpc
import pulumi


def report_without_traceback(monitor: object) -> None:
    """They end as UNAVAILABLE or, now and then, as CANCELLED. Pulumi's SDK takes only the first for a shutdown."""
    for method in ("RegisterResource", "RegisterResourceOutputs", "ReadResource"):
        setattr(monitor, method, partial(_call, getattr(monitor, method)))
    if any(word.endswith("pulumi-language-python-exec") for word in sys.orig_argv):  # else the process is the user's
        _end_quietly_if_interrupted()


def _end_quietly_if_interrupted() -> None:
    """The interrupt meets a program that is slow to unwind, as on a busy machine. Its cleanups still run."""
    show, show_unraisable = sys.excepthook, sys.unraisablehook

    def on_exit(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if kind is KeyboardInterrupt:
            sys.unraisablehook = lambda _: None  # the coroutines that it has cut off fail as they are collected
        else:
            show(kind, error, traceback)

    sys.excepthook = on_exit
    sys.unraisablehook = lambda raised: None if raised.exc_type is KeyboardInterrupt else show_unraisable(raised)


def _call(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return method(*arguments, **options)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.CANCELLED:
            raise pulumi.RunError("the engine has stopped, so the rest of the program was not registered.") from None
        raise
