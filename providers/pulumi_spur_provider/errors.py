"""The errors that users are meant to read."""

_REFUSALS = (
    *("INVALID_ARGUMENT", "FAILED_PRECONDITION", "NOT_FOUND", "ALREADY_EXISTS", "UNIMPLEMENTED"),
    *("PERMISSION_DENIED", "UNAUTHENTICATED", "NOT_ACCEPTED"),
)


class SpurError(Exception):
    """Something that a user can cause and mend. The message is complete, so it is shown without a traceback."""


class ControllerError(SpurError):
    """The controller refused a call, or did not answer it."""

    was_sent = True

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self._code = code  # the name of gRPC's status

    @property
    def is_outage(self) -> bool:
        """Whether the controller, or a control plane that it had to ask, did not answer."""
        return self._code in ("UNAVAILABLE", "DEADLINE_EXCEEDED")

    @property
    def is_refusal(self) -> bool:
        """Whether the call is known to have changed nothing.

        A follower passes a broken link to its leader on as UNKNOWN or CANCELLED, so only some codes show that.
        """
        return not self.was_sent or self._code in _REFUSALS

    @property
    def is_timeout(self) -> bool:
        return self._code == "DEADLINE_EXCEEDED"

    @property
    def is_denied(self) -> bool:
        return self._code == "PERMISSION_DENIED"

    @property
    def is_unimplemented(self) -> bool:
        return self._code == "UNIMPLEMENTED"


class RemovalError(ControllerError):
    """RemoveNodes failed part of the way, and Spur has made the node a member again."""

    def __init__(self, message: str, *, in_drain: bool, may_have_reset: bool) -> None:
        super().__init__(message, "NOT_ACCEPTED")
        self.in_drain = in_drain  # and so before the reset
        self.may_have_reset = may_have_reset  # even if k0s is still active there


class NoControlPlaneError(ControllerError):
    """The controller has answered that no control plane answers it."""

    def __init__(self) -> None:
        super().__init__("no control plane answers the controller's request for a kubeconfig", "UNAVAILABLE")


class KubernetesError(SpurError):
    """The API server refused a request, or did not answer it: then `status` is 0."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_outage(self) -> bool:
        """Whether the server is dead or starting, as opposed to turning us away."""
        return self.status == 0 or self.status >= 500


class NotReadyError(SpurError):
    """These nodes were enrolled, and did not become Ready in time."""

    def __init__(self, message: str, names: frozenset[str]) -> None:
        super().__init__(message)
        self.names = names


class DrainError(SpurError):
    """A node's pods did not leave in time."""
