"""Native auth: spurauthd's socket, and the controller's check of what it mints."""

import secrets
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.spur.mint import HEADER, MINT, MINTED, REFUSED, own_user, read_frame, with_length

from ..spur.auth import Identity
from ..spur.wire import unauthenticated

_LIFETIME_SECONDS = 30  # real ones, as no client's calls speed up with the sandbox


@dataclass(frozen=True)
class _Minted:
    audience: bytes
    epoch: int
    expires_at: float


class NativeAuth:
    def __init__(self) -> None:
        self.audience = f"spurctld/{secrets.token_hex(4)}"
        self.epoch = 0
        self._unspent: dict[str, _Minted] = {}

    def start_epoch(self) -> None:
        self.epoch = secrets.randbits(64)

    def verify(self, credential: str) -> Identity:
        if (minted := self._unspent.pop(credential, None)) is None:
            raise unauthenticated("the credential was used before, or not minted by this cluster's spurauthd")
        if (minted.audience, minted.epoch) != (self.audience.encode(), self.epoch):
            raise unauthenticated("the credential is for another controller, or from before this one started")
        if time.monotonic() > minted.expires_at:
            raise unauthenticated("the credential has expired")
        return Identity(own_user(), admin=False)

    @contextmanager
    def serving(self, path: Path) -> Iterator[None]:
        """`path` is in a directory that only we can enter, so whoever connects is our own user."""
        answer = self._answer

        class Handler(socketserver.StreamRequestHandler):
            timeout = 5

            def handle(self) -> None:
                with suppress(OSError, ValueError), self.connection.makefile("rb") as stream:
                    self.wfile.write(with_length(HEADER + answer(read_frame(stream))))

        with socketserver.UnixStreamServer(str(path), Handler, bind_and_activate=False) as server:
            server.request_queue_size = 128
            try:
                server.server_bind()
            except OSError as error:
                raise SpurError(f"cannot make the socket {path}: {error}. Set TMPDIR to a shorter path.") from None
            server.server_activate()
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()

    def _answer(self, request: bytes) -> bytes:
        audience, epoch = request[len(HEADER + MINT) + 4 : -8], request[-8:]
        if not audience or request != HEADER + MINT + with_length(audience) + epoch:
            return REFUSED + with_length(b"that is no request for a credential")
        credential, expires_at = secrets.token_urlsafe(), time.monotonic() + _LIFETIME_SECONDS
        self._unspent[credential] = _Minted(audience, int.from_bytes(epoch, "big"), expires_at)
        return MINTED + with_length(credential.encode())
