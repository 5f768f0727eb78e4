"""Who we are to a controller. Its answer to a Ping tells whether it takes a token, or has native auth."""

import os
from abc import ABC, abstractmethod
from pathlib import Path

from ..config.settings import Settings, os_user, subject
from ..plan.model.fleet import ADMIN_TOKEN
from ..plan.syntax.diagnostics import quote
from . import mint, spur_pb2


class Credential(ABC):
    """How we prove to the controller who we are, and what to tell the user when that fails."""

    is_native = False

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @property
    def holder(self) -> str | None:
        """The user that it proves us to be. None if it proves nothing."""
        return None

    @property
    def caller(self) -> str:
        """The user that we say we are."""
        return self._settings.caller or self.holder or os_user(self._caller_key)

    def bearer(self, seconds: float) -> str | None:
        """Return the bearer token for one call, if there is one. Getting it may take `seconds`."""
        return None

    @property
    def in_words(self) -> str:
        """What we send, for messages."""
        return "no credential"

    @property
    @abstractmethod
    def how_to_be_admin(self) -> str:
        """Advice for a user whom Spur does not take for an admin."""

    @abstractmethod
    def why_rejected(self, details: str) -> str:
        """Return the cause and the fix of a rejection, as words that follow "Spur's controller at ADDRESS"."""

    @property
    def _caller_key(self) -> str:
        return self._settings.spelt("spur:caller")


class Token(Credential):
    """A JWT, if there is one."""

    @property
    def holder(self) -> str | None:
        return (subject(self._settings.token) or "") if self._settings.token else None

    def bearer(self, seconds: float) -> str | None:
        return self._settings.token

    @property
    def in_words(self) -> str:
        return f"the token from {self._settings.token_source}" if self._settings.token_text_or_file else "no token"

    @property
    def how_to_be_admin(self) -> str:
        if not self._settings.token:
            return f"Set {self._caller_key} to root or an accounting admin, or use {ADMIN_TOKEN}."
        unset = f", and leave out {self._caller_key}" if self.caller != self.holder else ""
        return f"In place of the token from {self._settings.token_source}, use {ADMIN_TOKEN}{unset}."

    def why_rejected(self, details: str) -> str:
        source = self._settings.token_source
        problem = (
            f"does not accept the token from {source}" if self._settings.token else "needs a token, and none is set"
        )
        return (
            f"{problem}: {details}. Set a valid one with `pulumi config set --secret spur:token`, or in "
            "SPUR_AUTH_TOKEN. A destroy or refresh uses the config of the last update, unless it is run with "
            "--run-program."
        )


class Minted(Credential):
    """Native auth: a new credential for each call, in the name of this process's user."""

    is_native = True

    def __init__(self, settings: Settings, socket: Path, greeting: spur_pb2.PingResponse) -> None:
        super().__init__(settings)
        self._socket, self._greeting = socket, greeting

    @property
    def holder(self) -> str:
        return mint.own_user()

    @property
    def caller(self) -> str:
        return self.holder  # Spur overrides any other

    def bearer(self, seconds: float) -> str:
        return mint.mint(self._socket, self._greeting.auth_audience, self._greeting.auth_epoch, seconds)

    @property
    def in_words(self) -> str:
        return f"credentials from {self._socket}"

    @property
    def how_to_be_admin(self) -> str:
        return (
            f"With native auth, Spur goes by the user who runs this, even root. Add {quote(self.holder)} to "
            "cluster_admins under [auth] in spur.conf, or to one of its admin_groups."
        )

    def why_rejected(self, details: str) -> str:
        return (
            f"does not accept the credentials from {self._socket}: {details}. Check that this spurauthd is of that "
            "cluster, and that the two machines' clocks agree."
        )


class NoSocket(Credential):
    """Native auth, from a machine without spurauthd. A permissive controller takes our word, but refuses any token."""

    is_native = True

    def __init__(self, settings: Settings, socket: Path) -> None:
        super().__init__(settings)
        self._socket = socket

    @property
    def how_to_be_admin(self) -> str:
        return f"Set {self._caller_key} to root, or run this as a cluster admin on a machine where spurauthd runs."

    def why_rejected(self, details: str) -> str:
        if "forwarded" in details:
            return (
                f"is a follower, and its leader refuses a forwarded call that has no credential: {details}. "
                f"Give the leader's address in {self._settings.spelt('spur:controller')} or SPUR_CONTROLLER_ADDR."
            )
        return (
            f"needs native auth, which takes no token, and there is no {self._socket}: {details}. "
            "Run this on a machine where spurauthd runs, or set SPUR_AUTH_SOCKET to its socket."
        )


def credential_for(settings: Settings, greeting: spur_pb2.PingResponse, last: Credential | None) -> Credential:
    """Return the credential that suits the controller's answer to a Ping. `last` is the one in use so far."""
    if not greeting.auth_audience:
        return Token(settings)
    socket = settings.auth_socket or mint.default_socket(greeting.cluster_name)
    # Keep a socket that the user named or that we used before, even if it is gone, or we would act as another user.
    if settings.auth_socket or isinstance(last, Minted) or os.path.lexists(socket):
        return Minted(settings, socket, greeting)
    return NoSocket(settings, socket)
