"""The gate before every wipe. Spur is asked to reset a node, or the cluster, only with a permit from here."""

from dataclasses import dataclass

from ..syntax.diagnostics import coded
from . import rulebook, teardown, volumes
from .case import Blocker, Case, Response

_MOST_PRESSING_FIRST: tuple[Response, ...] = ("stop", "leave", "defer", "refuse", "wait", "pause", "announce")


@dataclass(frozen=True)
class RemovalPermit:
    """The gate's leave to reset one node, with or without Spur's `force` switch."""

    name: str
    force: bool


@dataclass(frozen=True)
class TeardownPermit:
    """The gate's leave to take the cluster down, with or without a reset of its members."""

    reset: bool


@dataclass(frozen=True)
class Denial:
    """All that blocks one node, the most pressing first."""

    name: str
    blockers: tuple[Blocker, ...]

    @property
    def response(self) -> Response:
        """What the most pressing blocker asks for."""
        return self.blockers[0].response

    @property
    def may_pass(self) -> bool:
        """Whether every blocker may end by itself, so that it is worth waiting."""
        return self.response in ("wait", "pause")

    @property
    def awaits_closing(self) -> bool:
        """Whether it is time to close the node's open volumes, as nothing else is likely to keep the node."""
        return self.response == "pause" and volumes.OPEN in self.codes and "replacement-not-ready" not in self.codes

    @property
    def waits_for(self) -> str:
        """What the most pressing blocker waits for, in words."""
        return self.blockers[0].waits_for

    @property
    def codes(self) -> frozenset[str]:
        """The codes of all the blockers."""
        return frozenset(each.code for each in self.blockers)

    @property
    def why(self) -> str:
        """The cause and the fix of each of the most pressing blockers."""
        return " ".join(map(str, self._pressing))

    @property
    def _pressing(self) -> list[Blocker]:
        return [each for each in self.blockers if each.response == self.response]

    def __str__(self) -> str:
        if self.response == "stop":
            return coded(self.blockers[0].cause, self.blockers[0].code)
        return "\n".join(f"cannot remove {self.name}: {each.with_code}" for each in self._pressing)


def permit_removal(case: Case) -> RemovalPermit | Denial:
    """Ask the rulebook about a node whose facts have just been read. Return a permit, or all that blocks it."""
    assert case.attempt is not None, "only a run that is removing the node gets a permit"
    if not (found := rulebook.blockers(case)):
        return RemovalPermit(case.name, case.needs_force)
    return Denial(case.name, tuple(sorted(found, key=lambda each: _MOST_PRESSING_FIRST.index(each.response))))


def permit_teardown(case: teardown.Teardown, *, reset: bool) -> TeardownPermit | Blocker:
    """Ask the rules of a teardown, on facts that have just been read. Return a permit, or the first blocker."""
    return teardown.blocker(case) or TeardownPermit(reset)
