"""Every place where we reach into Pulumi's SDK to watch a program, as it has no public way.

Each hook fails safe. If the SDK is not as expected, the program is refused, or counts as not yet complete.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import pulumi
from pulumi.runtime import _callbacks
from pulumi.runtime.proto.resource_pb2 import TransformRequest, TransformResponse

Review = Callable[[TransformRequest, TransformResponse], None]

_FAILED_WITH_A_MESSAGE = 32  # the exit code after which the engine adds no message of its own
_UNKNOWN_SDK = (
    "pulumi-spur cannot see what transformations do with this version of the `pulumi` package. "
    "Upgrade pulumi-spur, or go back to the version that you had."
)


def wrap_calls(monitor: object, methods: tuple[str, ...], wrapper: Callable[..., Any]) -> None:
    """Pass these calls to the engine through `wrapper(call, request)`. They run in threads."""
    for method in methods:
        setattr(monitor, method, partial(wrapper, getattr(monitor, method)))


def is_in_language_host() -> bool:
    """Return whether the engine started this process. Otherwise it is the user's, as with the Automation API."""
    return any(word.endswith("pulumi-language-python-exec") for word in sys.orig_argv)


def is_in_body() -> bool:
    """Return whether the caller was called by the program's body, and not by another task such as an `apply`."""
    frame: Any = sys._getframe()
    while frame:
        place = (frame.f_globals.get("__name__"), frame.f_code.co_name)
        if place == ("pulumi.runtime.stack", "run_pulumi_func"):
            return True
        if place == ("asyncio.events", "_run"):  # where the event loop began this task's turn
            return False
        frame = frame.f_back
    return True  # no loop is running yet, as when a test imports a program


def when_body_ends(ended: Callable[[bool], None]) -> None:
    """Call `ended` once the body has ended, with whether it did so without an exception."""
    stack: Any = pulumi.runtime.get_root_resource()
    if getattr(stack, "_outputs_registered", False):
        ended(True)
    elif finish := getattr(stack, "_finish", None):

        def finish_and_tell() -> None:
            ended(sys.exc_info()[0] is None)
            finish()

        stack._finish = finish_and_tell


def fail_if_exiting(message: str) -> None:
    """Turn a `sys.exit(0)` in the body or in an `apply` into a failure. The language host closes its loop on each."""
    loop = asyncio.get_running_loop()
    close = loop.close

    def close_or_fail() -> None:
        close()
        if isinstance(ending := sys.exc_info()[1], SystemExit) and not ending.code:
            pulumi.log.error(message)
            raise SystemExit(_FAILED_WITH_A_MESSAGE)

    loop.close = close_or_fail  # type: ignore[method-assign]


class Transformed(pulumi.Resource):
    """A resource whose `_review` runs after all of the program's transformations, and can undo or refuse them."""

    _was_reviewed = False

    def _review(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        raise NotImplementedError

    def _require_review(self) -> None:
        """Refuse to go on if Pulumi's SDK never called `_review`, as we then cannot see transformations."""
        if not self._was_reviewed:
            raise pulumi.RunError(_UNKNOWN_SDK)

    @property
    def _transformations(self) -> list[pulumi.ResourceTransformation]:
        return [*self._of_the_user, self._review_once]

    @_transformations.setter
    def _transformations(self, transformations: list[pulumi.ResourceTransformation]) -> None:
        self._of_the_user = transformations

    def _review_once(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        if args.resource is not self:  # a child, which inherits its parent's list
            return None
        self._was_reviewed = True
        return self._review(args)


def review_transforms(monitor: object, review: Review) -> None:
    """Let `review` see and edit the answer of each transform that the engine can call so far."""
    try:
        for servicer in list(_callbacks._CallbackServicer._servicers):
            if servicer._monitor is monitor:
                _review_those_of(servicer, review)
    except AttributeError:
        raise pulumi.RunError(_UNKNOWN_SDK) from None


def _review_those_of(servicer: Any, review: Review) -> None:
    """Wrap each of this callback server's resource transforms that is not wrapped yet."""
    for token in list(servicer._transforms.values()):
        callback = servicer._callbacks[token]
        if isinstance(callback, partial) or "invoke_transform." in callback.__qualname__:
            continue
        if ".register_transform." not in callback.__qualname__:
            raise pulumi.RunError(_UNKNOWN_SDK)
        servicer._callbacks[token] = partial(_reviewed, callback, review)


async def _reviewed(callback: Callable[[bytes], Awaitable[Any]], review: Review, request: bytes) -> TransformResponse:
    response: TransformResponse = await callback(request)
    review(TransformRequest.FromString(request), response)
    return response
