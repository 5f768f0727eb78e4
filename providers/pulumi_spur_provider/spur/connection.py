"""One connection to whichever controller answers: failover, TLS, the token, deadlines and retries."""

import itertools
import ssl
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc

from ..config.settings import Address, Settings
from ..errors import ControllerError
from ..retry import retry
from . import rpc

CONNECT_SECONDS = 2  # for each address, as Spur's own tools
RETRY_PAUSES = (0.5, 1)

_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
_OPTIONS = (
    ("grpc.max_receive_message_length", rpc.MAX_RESPONSE_BYTES),
    ("grpc.max_send_message_length", rpc.MAX_REQUEST_BYTES),
    ("grpc.enable_http_proxy", 0),  # Spur's own tools use none
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel would inherit the old one's back-off
)


class Connection:
    def __init__(self, settings: Settings, sleep: Callable[[float], None]) -> None:
        self._settings = settings
        self._sleep = sleep
        self._metadata = (("authorization", f"Bearer {settings.token}"),) if settings.token else ()
        self._addresses = list(settings.addresses)
        self._channel: grpc.Channel | None = None
        self._lock = threading.Lock()

    def call(self, method: str, *, seconds: float, repeatable: bool, **fields: Any) -> Any:
        """A call that is not `repeatable` is sent at most once: its reply may be all that was lost.

        `seconds` is for all of it: connecting, and every attempt.
        """
        deadline = time.monotonic() + seconds
        request = rpc.CONTROLLER[method].request(**fields)
        connect_timeouts = itertools.count(CONNECT_SECONDS, CONNECT_SECONDS)  # longer at each attempt
        sent = False

        def attempt() -> Any:
            nonlocal sent
            sent = False
            channel = self._connect(next(connect_timeouts), deadline)
            sent = True
            try:
                return rpc.CONTROLLER[method].on(channel)(
                    request, timeout=_seconds_until(deadline), metadata=self._metadata
                )
            except grpc.RpcError as error:
                if error.code() in _NO_ANSWER:
                    self._fail_over(channel)
                raise

        def may_retry(error: grpc.RpcError) -> bool:
            is_safe = not sent or (repeatable and error.code() == grpc.StatusCode.UNAVAILABLE)
            return is_safe and _seconds_until(deadline) > 0

        try:
            return retry(attempt, on=grpc.RpcError, when=may_retry, pauses=RETRY_PAUSES, sleep=self._sleep)
        except grpc.RpcError as error:
            raise self._controller_error(method if sent else None, error) from None

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()

    def _connect(self, timeout: float, deadline: float) -> grpc.Channel:
        """The open channel, or a new one to the first address that answers a Ping."""
        with self._lock:
            untried = len(self._addresses)
            while self._channel is None:
                channel = self._open(self._addresses[0])
                ping = rpc.CONTROLLER["Ping"]
                try:
                    ping.on(channel)(
                        ping.request(), timeout=min(timeout, _seconds_until(deadline)), metadata=self._metadata
                    )
                except grpc.RpcError as error:
                    if error.code() in _NO_ANSWER:
                        channel.close()
                        self._addresses.append(self._addresses.pop(0))
                        if not (untried := untried - 1):
                            raise
                        continue
                self._channel = channel
            return self._channel

    def _fail_over(self, channel: grpc.Channel) -> None:
        """Try the next address first. The channel is left open, as another thread may be in a drain on it."""
        with self._lock:
            if self._channel is channel:
                self._channel = None
                self._addresses.append(self._addresses.pop(0))

    def _open(self, address: Address) -> grpc.Channel:
        target = f"dns:///{address.target}"  # or a host named "unix" would be taken for a scheme
        if not address.tls:
            return grpc.insecure_channel(target, _OPTIONS)
        roots = self._settings.ca_certificate or _system_roots()
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(roots), _OPTIONS)

    def _controller_error(self, method: str | None, error: grpc.RpcError) -> ControllerError:
        settings, code = self._settings, error.code()
        details = (error.details() or code.name).replace(settings.token or "\0", "[token]")
        if code in _NO_ANSWER:
            uses_tls = any(address.tls for address in settings.addresses)
            tls = f" For a private CA, set {settings.spelt('spur:caCertificate')}." if uses_tls else ""
            problem = f"got no answer to {method} from" if method else "cannot reach"
            message = (
                f"{problem} Spur's controller at {settings.where}, with {settings.credential}: {details}. "
                "Check that spurctld runs there, "
                f"or set {settings.spelt('spur:controller')} or SPUR_CONTROLLER_ADDR.{tls}"
            )
        elif code == grpc.StatusCode.UNAUTHENTICATED:
            problem = f"does not accept {settings.credential}" if settings.token else "needs a token, and none is set"
            message = (
                f"Spur's controller at {settings.where} {problem}: {details}. "
                "Set a valid one with `pulumi config set --secret spur:token`, or in SPUR_AUTH_TOKEN. "
                "A destroy or refresh uses the config of the last update, unless it is run with --run-program."
            )
        else:
            message = f"Spur refused {method} from {settings.caller}: {details}"
        return ControllerError(message, code.name)


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


def _system_roots() -> bytes | None:
    """The system's CA bundle. gRPC's own roots lack a site's private CA."""
    bundle = ssl.get_default_verify_paths().cafile
    return Path(bundle).read_bytes() if bundle else None
