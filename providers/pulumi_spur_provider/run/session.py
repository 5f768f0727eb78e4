"""What the providers share during one run of the engine. One process serves them all."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial

from ..config import settings
from ..engine import approval
from ..engine.lifetime import Lifetime
from ..engine.log import Log
from ..errors import SpurError
from ..kubernetes.api import Json
from ..plan.model.program import Program
from ..plan.syntax import times, values
from ..plan.syntax.command import UNREAD, Command
from ..plan.syntax.diagnostics import Diagnostic
from ..spur.controller import Controller
from .sources import Live, Source
from .update import Update

_ONLY_FOR_A_PERSON = ("SPUR_ALLOW_WIPE", "SPUR_SNAPSHOT")
_PREVIEWS_ONLY = "SPUR_SNAPSHOT is set, and a snapshot serves previews only. Unset it to change anything."


class Clock:
    """The time that timeouts and waits go by. Tests replace it."""

    def now(self) -> float:
        """Return the seconds since some fixed moment."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        """Wait so long."""
        time.sleep(seconds)


class Session:
    """One run's settings, connections and observations, and what it has planned so far."""

    def __init__(
        self,
        config: settings.Config,
        environment: Mapping[str, str],
        log: Log | None = None,
        clock: Clock | None = None,
        source: Source | None = None,
        config_keys: Iterable[str] = (),
        lifetime: Lifetime | None = None,
        spelt: settings.Spelling = str,
        read_command: Callable[[], Command] = lambda: UNREAD,
    ) -> None:
        self.log = log or Log()
        self.clock = clock or Clock()
        self.lifetime = lifetime or Lifetime()
        self._config = config
        self._spelt = spelt
        self._config_keys = tuple(config_keys)
        self.is_unattended = approval.UNATTENDED in environment
        """Whether `pulumi-spur reconcile` started the engine."""
        # ESC sets variables inside the engine, where `reconcile` cannot withhold them.
        withheld = _ONLY_FOR_A_PERSON if self.is_unattended else ()
        self._environment = {name: value for name, value in environment.items() if name not in withheld}
        self._given_source = source
        self._read_command = read_command
        self._live = Live(lambda: self.controller)

        self.planning = threading.RLock()
        """Held while the shared observations are read."""
        self.draining = frozenset[str]()
        """The nodes that this run's pools have started to remove."""
        self.taking_turns = threading.Lock()
        """Held while `draining` changes, or two pools could spend one disruption budget twice."""
        self.program = Program()
        """Empty in a destroy or a refresh, where no resource is checked."""
        self.previewing = False
        self.fleet_summary: str | None = None
        """The fleet as the run found it, for reviews."""
        self.update = Update()
        self.urns: dict[str, str] = {}
        """The URN of each component that this run has checked, by its name in a message."""
        self.kept_objects: dict[str, Json] = {}
        """The large objects that this run's tasks have fetched or written, so that each pool need not fetch them."""
        self.kubeconfigs: list[str] = []
        """Those of the resources that this run has planned or deleted, for a teardown to read the owner record with."""

    def say(self, diagnostic: Diagnostic, subject: str, urn: str) -> None:
        """Log a warning or a note under the resource that it is about.

        `subject` and `urn` are of the resource that found it. A line about batch, evictions or a deleted pool has no
        resource in the program, and goes under the stack.
        """
        about = self.urns.get(diagnostic.subject, "") if diagnostic.subject else urn
        self.log.write("note" if diagnostic.severity == "note" else "warning", diagnostic.line(subject), about)

    def lend_kubeconfig(self, kubeconfig: object) -> None:
        """Keep a resource's kubeconfig, if it has a known one, for a teardown in this run to use."""
        if kubeconfig and isinstance(kubeconfig, str) and kubeconfig not in self.kubeconfigs:
            self.kubeconfigs.append(kubeconfig)

    def learn(self, program: Program, *, previewing: bool) -> None:
        """Keep the fullest description of the program so far.

        Every resource sends the same one, unless some are declared in an `apply`: then the last has them all.
        """
        self.program = max(program, self.program, key=lambda each: len(each.declarations))
        self.previewing = previewing

    def wait_for_approval(self) -> None:
        """Wait until `pulumi-spur reconcile` lets its update go ahead. Any other command's does so at once."""
        approval.wait_for_approval(self._environment)

    @cached_property
    def controller(self) -> Controller:
        """The connection to Spur. A run that plans from a snapshot has none."""
        if self._snapshot_path:
            raise SpurError(_PREVIEWS_ONLY)
        resolved = settings.resolve(self._config, self._environment, self._spelt)
        warn = partial(self.log.write, "warning")
        for warning in resolved.warnings:
            warn(warning)
        return Controller(resolved, self.clock.sleep, warn)

    @cached_property
    def command(self) -> Command:
        """What Pulumi was told to do, with the machines that SPUR_ALLOW_WIPE names."""
        try:
            allowed = frozenset(values.names_in_order(self._environment.get("SPUR_ALLOW_WIPE", "")))
        except ValueError as error:
            raise SpurError(f"SPUR_ALLOW_WIPE: {error}.") from None
        return replace(self._read_command(), allowed_wipes=allowed)

    @property
    def is_given_a_controller(self) -> bool:
        """Whether the provider has the setting `spur:controller`. Only a default provider gets it from the stack."""
        return self._config("spur:controller") is not None

    def config_values(self) -> list[str]:
        """Return every text in the stack's configuration."""
        return [value for value in map(self._config, self._config_keys) if isinstance(value, str)]

    def source(self, *, preview: bool) -> Source:
        """Return what plans read from: a snapshot if SPUR_SNAPSHOT names one, and else Spur and Kubernetes."""
        if self._given_source or not self._snapshot_path:
            return self._given_source or self._live
        if not preview:
            raise SpurError(_PREVIEWS_ONLY)
        return self._snapshot

    @cached_property
    def _snapshot(self) -> Source:
        """The snapshot that SPUR_SNAPSHOT names. One that is too old is refused."""
        from . import snapshot  # most runs have none

        try:
            oldest = values.seconds(settings.setting(self._config, "spur:snapshotMaxAge") or "1d")
        except ValueError as error:
            raise SpurError(f"spur:snapshotMaxAge: {error}.") from None
        found = snapshot.read(self._snapshot_path)
        about = f"the snapshot {self._snapshot_path}, which is {times.span_in_words(found.age)} old"
        if found.age > oldest:
            limit = f"spur:snapshotMaxAge is {values.show_seconds(oldest)}"
            raise SpurError(f"will not plan from {about}: {limit}. Take a new one with `pulumi-spur snapshot`.")
        self.log.write("note", Diagnostic("note", "snapshot", f"planned from {about}.").line("pulumi-spur"))
        return found

    def close(self) -> None:
        """Close the connections that this run has opened."""
        self._live.close()
        if "controller" in vars(self):
            self.controller.close()

    @property
    def _snapshot_path(self) -> str:
        return self._environment.get("SPUR_SNAPSHOT", "").strip()
