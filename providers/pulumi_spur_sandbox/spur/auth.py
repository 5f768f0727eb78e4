"""Spur's bearer tokens."""

import secrets
import time
from dataclasses import dataclass
from typing import Literal

import jwt

AuthMode = Literal["permissive", "disabled", "required"]

NOBODY_UID = 65534
YEAR = 365 * 24 * 3600
_LEEWAY_SECONDS = 60  # as Spur


@dataclass(frozen=True)
class Identity:
    user: str
    admin: bool


class Signer:
    """Issues and verifies tokens under a key of its own."""

    def __init__(self) -> None:
        self.key = secrets.token_hex(32)

    def issue(self, user: str = "root", *, admin: bool | None = None, lifetime: int = YEAR) -> str:
        now = int(time.time())
        claims = {
            "sub": user,
            "uid": 0 if user == "root" else NOBODY_UID,
            "iat": now,
            "exp": now + lifetime,
            "admin": user == "root" if admin is None else admin,
        }
        return jwt.encode(claims, self.key, "HS256")

    def verify(self, token: str) -> Identity:
        """Return who holds this token, or raise `jwt.InvalidTokenError`."""
        required = ["sub", "uid", "iat", "exp"]
        claims = jwt.decode(token, self.key, ["HS256"], {"require": required}, leeway=_LEEWAY_SECONDS)
        return Identity(claims["sub"], bool(claims.get("admin")))
