"""What the providers share during one run of the engine. One process serves them all."""

import threading
import time
from collections.abc import Iterable, Mapping
from functools import cached_property

from ..config import settings
from ..engine.log import Log
from ..errors import SpurError
from ..plan.model.owners import OwnerRecord
from ..plan.ownership.moves import Moves
from ..plan.syntax import values
from ..spur.controller import Controller
from .sources import Live, Source

_PREVIEWS_ONLY = "SPUR_SNAPSHOT is set, and a snapshot serves previews only. Unset it to change anything."


class Clock:
    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class Session:
    def __init__(
        self,
        config: settings.Config,
        environment: Mapping[str, str],
        log: Log | None = None,
        clock: Clock | None = None,
        source: Source | None = None,
        config_keys: Iterable[str] = (),
    ) -> None:
        self.log = log or Log()
        self.clock = clock or Clock()
        self._config = config
        self._config_keys = tuple(config_keys)
        self._environment = environment
        self._given_source = source
        self._live = Live(lambda: self.controller)

        self.planning = threading.RLock()
        """Held while the shared observations are read."""
        self.removing = threading.Lock()
        """One node at a time, also across pools: two drains could spend one disruption budget twice."""
        self.previewing: bool | None = None
        """None until the program has said, which in a refresh or a destroy it never does."""
        self.refused = False
        """Whether a plan was refused. A rename's deletion can still follow, under --continue-on-error."""
        self.census: str | None = None
        """The fleet as the run found it, for reviews."""
        self.moves = Moves()
        self.scope: frozenset[str] = frozenset()
        """The nodes that the program's cluster claims for itself."""
        self.record: OwnerRecord | None = None
        """As a pool saw it in this destroy. Its cluster may have no access of its own."""
        self.lent: set[str] = set()
        """The nodes that this stack's pools account for in this destroy."""
        self.cluster: str | None = None
        """The resource by which the program of this run declares the cluster, or refers to it."""
        self.owner: str | None = None
        """The same, if the program owns it."""

    @cached_property
    def controller(self) -> Controller:
        if self._snapshot_path:
            raise SpurError(_PREVIEWS_ONLY)
        resolved = settings.resolve(self._config, self._environment)
        for warning in resolved.warnings:
            self.log.write("warning", warning)
        return Controller(resolved, self.clock.sleep)

    @cached_property
    def allowed_wipes(self) -> frozenset[str]:
        """The members that a destroy may wipe although it cannot tell whose they are."""
        try:
            return frozenset(values.names_in_order(self._environment.get("SPUR_ALLOW_WIPE", "")))
        except ValueError as error:
            raise SpurError(f"SPUR_ALLOW_WIPE: {error}.") from None

    def config_values(self) -> list[str]:
        return [value for value in map(self._config, self._config_keys) if isinstance(value, str)]

    def source(self, *, preview: bool) -> Source:
        if self._given_source or not self._snapshot_path:
            return self._given_source or self._live
        if not preview:
            raise SpurError(_PREVIEWS_ONLY)
        return self._snapshot

    @cached_property
    def _snapshot(self) -> Source:
        from . import snapshot  # most runs have none

        try:
            oldest = values.seconds(settings.setting(self._config, "spur:snapshotMaxAge") or "1d")
        except ValueError as error:
            raise SpurError(f"spur:snapshotMaxAge: {error}.") from None
        found = snapshot.read(self._snapshot_path)
        about = f"the snapshot {self._snapshot_path}, which is {snapshot.in_words(found.age)} old"
        if found.age > oldest:
            limit = f"spur:snapshotMaxAge is {snapshot.in_words(oldest)}"
            raise SpurError(f"will not plan from {about}: {limit}. Take a new one with `pulumi-spur snapshot`.")
        self.log.write("note", f"pulumi-spur: planned from {about}.")
        return found

    def close(self) -> None:
        self._live.close()
        if "controller" in vars(self):
            self.controller.close()

    @property
    def _snapshot_path(self) -> str:
        return self._environment.get("SPUR_SNAPSHOT", "").strip()
