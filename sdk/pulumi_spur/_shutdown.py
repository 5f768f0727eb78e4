"""A refusal stops the engine, which cuts off the registrations that are under way. That is no fault of the program."""

from collections.abc import Callable
from functools import partial
from typing import Any

import grpc
import pulumi


def report_without_traceback(monitor: object) -> None:
    """They end as UNAVAILABLE or, now and then, as CANCELLED. Pulumi's SDK takes only the first for a shutdown."""
    for method in ("RegisterResource", "RegisterResourceOutputs", "ReadResource"):
        setattr(monitor, method, partial(_call, getattr(monitor, method)))


def _call(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return method(*arguments, **options)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.CANCELLED:
            raise pulumi.RunError("the engine has stopped, so the rest of the program was not registered.") from None
        raise
