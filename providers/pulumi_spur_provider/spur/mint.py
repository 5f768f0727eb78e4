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
    """The name is the controller's word, and must not lead to another directory."""
    if cluster_name in ("", ".", "..") or re.search(r"[/\\\0]", cluster_name):
        raise SpurError(
            f"Spur's controller calls its cluster {quote(cluster_name)}, which cannot be the name of a directory "
            f"in {RUN_DIRECTORY}. Set SPUR_AUTH_SOCKET to the socket of spurauthd."
        )
    return RUN_DIRECTORY / cluster_name / "auth.sock"


def own_user() -> str:
    """As spurauthd sees us: by the uid, and not by LOGNAME."""
    import pwd  # only where there are Unix sockets

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def mint(path: Path, audience: str, epoch: int, seconds: float) -> str:
    """It is good for one call, within 30 s, to the controller that gave `audience` and `epoch`."""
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
    """A frame, or a string within one."""
    return struct.pack(">I", len(body)) + body


def read_frame(stream: BinaryIO) -> bytes:
    length = int.from_bytes(prefix := stream.read(4), "big")
    if len(prefix) < 4 or not 0 < length <= _MAX_FRAME_BYTES or len(body := stream.read(length)) < length:
        raise ValueError("it sent no whole frame")
    return body


def _reply(body: bytes) -> tuple[bytes, str]:
    status, text = body[len(HEADER) : len(HEADER) + 1], body[len(HEADER) + 5 :]
    if status not in (MINTED, REFUSED) or body != HEADER + status + with_length(text):
        raise ValueError("its reply is not one of spurauthd, version 1")
    if status == MINTED and not re.fullmatch(rb"[!-~]+", text):
        raise ValueError("its credential cannot be sent in a header")
    return status, text.decode(errors="replace")
