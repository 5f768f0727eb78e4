"""One connection to whichever controller answers: failover, TLS, credentials, deadlines and retries."""

import itertools
import re
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from ..config.settings import Address, Settings
from ..errors import ControllerError
from ..retry import retry
from . import rpc, spur_pb2
from .credentials import Credential, NoSocket, Token, credential_for
from .mint import MintError

CONNECT_SECONDS = 2  # for each address, as Spur's own tools
MINT_SECONDS = 5
RETRY_PAUSES = (0.5, 1)

_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
_OVER_A_LIMIT = (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.OUT_OF_RANGE)  # ours, and the controller's
_FORWARDED_WITHOUT_TOKEN = ("ClusterAddNodes", "ClusterRemoveNodes")  # by the followers of some releases
_NO_MESSAGE = b"\xff"  # a field's tag that never ends
_OPTIONS = (
    ("grpc.max_receive_message_length", rpc.MAX_RESPONSE_BYTES),
    ("grpc.max_send_message_length", rpc.MAX_REQUEST_BYTES),
    ("grpc.enable_http_proxy", 0),  # Spur's own tools use none
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel would inherit the old one's back-off
)


@dataclass(frozen=True)
class _Link:
    channel: grpc.Channel
    credential: Credential


class _Failure(Exception):
    """The error of one attempt, and whether the call may be sent again."""

    def __init__(self, error: ControllerError, *, may_retry: bool) -> None:
        self.error, self.may_retry = error, may_retry


class Connection:
    """A connection to the first controller that answers. It is safe to share between threads."""

    def __init__(self, settings: Settings, sleep: Callable[[float], None], warn: Callable[[str], None]) -> None:
        self._settings, self._sleep, self._warn = settings, sleep, warn
        self._addresses = list(settings.addresses)
        self._link: _Link | None = None
        self._credential: Credential | None = None
        self._lock = threading.Lock()

    @property
    def credential(self) -> Credential:
        """The credential for the last controller that answered."""
        assert self._credential, "no call has been made"
        return self._credential

    def call(self, method: str, *, seconds: float, repeatable: bool, **fields: Any) -> Any:
        """Call a method of the controller, and return its answer.

        A call that is not `repeatable` is carried out at most once, because only its reply may have been lost.
        `seconds` covers everything: connecting, and every attempt.
        """
        kind = rpc.CONTROLLER[method].request

        def request(credential: Credential) -> Any:
            caller = {"caller": credential.caller} if "caller" in kind.DESCRIPTOR.fields_by_name else {}
            return kind(**fields, **caller).SerializeToString()

        return self._send(method, request, seconds, repeatable)

    def has_method(self, method: str, *, seconds: float) -> bool:
        """Return whether the controller implements a method, without running it.

        We send a request that cannot be decoded. A server looks the method up before it decodes, so no handler runs,
        and no follower forwards it.
        """
        try:
            self._send(method, lambda _: _NO_MESSAGE, seconds, repeatable=True)
        except ControllerError as error:
            if error.is_outage or not error.was_sent:
                raise
            return not error.is_unimplemented
        return True

    def close(self) -> None:
        if self._link is not None:
            self._link.channel.close()

    def _send(self, method: str, request: Callable[[Credential], bytes], seconds: float, repeatable: bool) -> Any:
        """Send a request, retrying and failing over where that is safe. Raise `ControllerError` if it fails."""
        deadline = time.monotonic() + seconds
        connect_timeouts = itertools.count(CONNECT_SECONDS, CONNECT_SECONDS)  # longer at each attempt
        bound = rpc.CONTROLLER[method]

        def attempt() -> Any:
            link = self._connect(next(connect_timeouts), deadline)
            try:
                bearer = link.credential.bearer(MINT_SECONDS)
            except MintError as error:
                raise _Failure(error, may_retry=True) from None
            send: grpc.UnaryUnaryMultiCallable[bytes, Any]
            send = link.channel.unary_unary(bound.path, response_deserializer=bound.response.FromString)
            metadata = (("authorization", f"Bearer {bearer}"),) if bearer else ()
            try:
                return send(request(link.credential), timeout=_seconds_until(deadline), metadata=metadata)
            except grpc.RpcError as error:
                details = (error.details() or error.code().name).replace(bearer or "\0", "[token]")
                in_words = self._describe_error(method, error.code(), details, link.credential)
                may_retry = self._recover(link, method, error.code(), repeatable=repeatable)
                raise _Failure(ControllerError(in_words, error.code().name), may_retry=may_retry) from None

        def may_retry(failure: _Failure) -> bool:
            return failure.may_retry and _seconds_until(deadline) > 0

        try:
            return retry(attempt, on=_Failure, when=may_retry, pauses=RETRY_PAUSES, sleep=self._sleep)
        except _Failure as failure:
            raise failure.error from None

    def _connect(self, timeout: float, deadline: float) -> _Link:
        """Return the open link, or open one to the first address that answers a Ping."""
        with self._lock:
            untried = len(self._addresses)
            while self._link is None:
                channel = self._open(self._addresses[0])
                ping = rpc.CONTROLLER["Ping"]
                try:  # with no token, as native auth would refuse one
                    greeting = ping.on(channel)(ping.request(), timeout=min(timeout, _seconds_until(deadline)))
                except grpc.RpcError as error:
                    greeting = spur_pb2.PingResponse()  # only a controller that takes tokens refuses this
                    if error.code() != grpc.StatusCode.UNAUTHENTICATED:
                        channel.close()
                        self._addresses.append(self._addresses.pop(0))
                        if untried := untried - 1:
                            continue
                        in_words = self._no_answer("cannot reach", error.details() or error.code().name)
                        code = error.code() if error.code() in _NO_ANSWER else grpc.StatusCode.UNAVAILABLE
                        raise _Failure(ControllerError(in_words, code.name), may_retry=True) from None
                self._link = _Link(channel, self._choose_credential(greeting))
            return self._link

    def _choose_credential(self, greeting: spur_pb2.PingResponse) -> Credential:
        """Return the credential that suits the controller's answer to a Ping. Warn if a given token goes unused."""
        last, source = self._credential, self._settings.token_source
        self._credential = credential_for(self._settings, greeting, last)
        if self._credential.is_native and not (last and last.is_native) and self._settings.token_is_given:
            self._warn(f"{source} is not used, as Spur's controller has native auth, which takes no token.")
        return self._credential

    def _recover(self, link: _Link, method: str, code: grpc.StatusCode, *, repeatable: bool) -> bool:
        """Drop the link if this error calls for that, and return whether the call may be sent again."""
        if code in _NO_ANSWER:
            self._drop(link, fail_over=True)
            return repeatable and code == grpc.StatusCode.UNAVAILABLE
        if code != grpc.StatusCode.UNAUTHENTICATED:
            return False
        # No handler has run. The controller may have restarted, and its next Ping then has a new epoch.
        may_have_lost_its_token = not link.credential.is_native and method in _FORWARDED_WITHOUT_TOKEN
        # Early native auth refuses each call that a follower forwards with no credential, even where it is permissive.
        may_be_follower = may_have_lost_its_token or isinstance(link.credential, NoSocket)
        self._drop(link, fail_over=may_be_follower)
        return link.credential.is_native or (may_be_follower and len(self._addresses) > 1)

    def _drop(self, link: _Link, *, fail_over: bool) -> None:
        """Stop using a link. Its channel stays open, as another thread may be waiting for a drain on it."""
        with self._lock:
            if self._link is link:
                self._link = None
                if fail_over:
                    self._addresses.append(self._addresses.pop(0))

    def _open(self, address: Address) -> grpc.Channel:
        target = f"dns:///{address.target}"  # or a host named "unix" would be taken for a scheme
        if not address.tls:
            return grpc.insecure_channel(target, _OPTIONS)
        roots = self._settings.ca_certificate or _system_roots()
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(roots), _OPTIONS)

    def _describe_error(self, method: str, code: grpc.StatusCode, details: str, credential: Credential) -> str:
        if code in _NO_ANSWER:
            return self._no_answer(f"got no answer to {method} from", details)
        if code == grpc.StatusCode.UNAUTHENTICATED:
            follower = ""
            if not credential.is_native and method in _FORWARDED_WITHOUT_TOKEN:
                follower = f" If it is valid, give the leader's address: a follower may forward {method} without it."
            return f"Spur's controller at {self._settings.where} {credential.why_rejected(details)}{follower}"
        if code in _OVER_A_LIMIT and re.search("larger than max|too large", details):
            return (
                f"{method} is over the limit of a message to or from Spur, which is {rpc.MAX_REQUEST_BYTES >> 20} MiB "
                f"for a request and {rpc.MAX_RESPONSE_BYTES >> 20} MiB for an answer: {details}. "
                "Spur has no pages, so only fewer or smaller nodes, labels or jobs help."
            )
        return f"Spur refused {method} from {credential.caller}: {details}"

    def _no_answer(self, problem: str, details: str) -> str:
        settings = self._settings
        uses_tls = any(address.tls for address in settings.addresses)
        tls = f" For a private CA, set {settings.spelt('spur:caCertificate')}." if uses_tls else ""
        identity = self._credential or Token(settings)
        return (
            f"{problem} Spur's controller at {settings.where}, with {identity.in_words}: {details}. "
            "Check that spurctld runs there, "
            f"or set {settings.spelt('spur:controller')} or SPUR_CONTROLLER_ADDR.{tls}"
        )


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


def _system_roots() -> bytes | None:
    """Return the system's CA bundle. gRPC's own roots lack a site's private CA."""
    bundle = ssl.get_default_verify_paths().cafile
    return Path(bundle).read_bytes() if bundle else None
