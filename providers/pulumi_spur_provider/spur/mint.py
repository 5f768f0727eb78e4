"""The client of spurauthd, which mints a credential for whoever connects to its Unix socket."""

import os
import re
import socket
import struct
from pathlib import Path
from typing import BinaryIO

from ..errors import ControllerError, SpurError
from ..plan.syntax.diagnostics import quote

RUN_DIRECTORY = Path("/run/spur")
HEADER = b"SPURMNT1\x00\x01"  # the magic, and version 1
MINT, MINTED, REFUSED = b"\x01", b"\x00", b"\x01"
_MAX_FRAME_BYTES = 8192


class MintError(ControllerError):
    """No credential was minted. A spurauthd that does not answer is an outage, as it may be restarting."""

    was_sent = False


def default_socket(cluster_name: str) -> Path:
    """Return the usual path of spurauthd's socket. Refuse a cluster name that would lead to another directory."""
    if cluster_name in ("", ".", "..") or re.search(r"[/\\\0]", cluster_name):
        raise SpurError(
            f"Spur's controller calls its cluster {quote(cluster_name)}, which cannot be the name of a directory "
            f"in {RUN_DIRECTORY}. Set SPUR_AUTH_SOCKET to the socket of spurauthd."
        )
    return RUN_DIRECTORY / cluster_name / "auth.sock"


def own_user() -> str:
    """Return our user name as spurauthd sees it: by the uid, and not by LOGNAME."""
    import pwd  # only where there are Unix sockets

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def mint(path: Path, audience: str, epoch: int, seconds: float) -> str:
    """Get a credential from the spurauthd at `path`.

    It is valid for one call, within 30 s, to the controller that gave `audience` and `epoch`.
    """
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(seconds)
            connection.connect(str(path))
            connection.sendall(with_length(HEADER + MINT + with_length(audience.encode()) + struct.pack(">Q", epoch)))
            with connection.makefile("rb") as stream:
                status, text = _reply(read_frame(stream))
    except (OSError, ValueError) as error:
        raise MintError(
            f"cannot get a credential for Spur from {path}: {getattr(error, 'strerror', None) or error}. "
            "Check that spurauthd runs on this machine, or set SPUR_AUTH_SOCKET to its socket.",
            "UNAVAILABLE",
        ) from None
    if status == REFUSED:
        refusal = f"spurauthd at {path} gives this process no credential for Spur: {quote(text)}."
        raise MintError(refusal, "UNAUTHENTICATED")
    return text


def with_length(body: bytes) -> bytes:
    """Return the bytes with their length in front, as a frame or a string in a frame is sent."""
    return struct.pack(">I", len(body)) + body


def read_frame(stream: BinaryIO) -> bytes:
    """Return the body of the next frame. Raise `ValueError` if it is cut off, empty or too long."""
    prefix = stream.read(4)
    length = int.from_bytes(prefix, "big")
    if len(prefix) == 4 and 0 < length <= _MAX_FRAME_BYTES:
        body = stream.read(length)
        if len(body) == length:
            return body
    raise ValueError("it sent no whole frame")


def _reply(body: bytes) -> tuple[bytes, str]:
    """Return the status and the text of spurauthd's reply. Raise `ValueError` if it is malformed."""
    status, text = body[len(HEADER) : len(HEADER) + 1], body[len(HEADER) + 5 :]
    if status not in (MINTED, REFUSED) or body != HEADER + status + with_length(text):
        raise ValueError("its reply is not one of spurauthd, version 1")
    if status == MINTED and not re.fullmatch(rb"[!-~]+", text):
        raise ValueError("its credential cannot be sent in a header")
    return status, text.decode(errors="replace")
