"""The registry of all that a program declares. Each resource sends it to the provider, which plans it as a whole."""

import asyncio
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import pulumi
from pulumi import Output
from pulumi.runtime.mocks import MockMonitor

from . import _shutdown
from ._body import Body
from ._engine import Calls

# How many turns of the event loop an input gets to resolve. One that no resource feeds needs a few for each `apply`.
_TURNS = 200


@dataclass
class Declaration:
    """One cluster, reference or pool, as the program declared it."""

    kind: str  # cluster, reference or pool
    resource: str
    inputs: Mapping[str, Output[str]]
    aliases: list[str]
    ignored: frozenset[str]  # the inputs that ignore_changes names. Only its own claim knows their values
    late: bool  # declared in an `apply`, after others may have been planned
    name: str = ""  # a pool's, in Kubernetes


class Program:
    """All that one run of a program has declared so far."""

    def __init__(self) -> None:
        self.declarations: list[Declaration] = []
        self.pools: list[Any] = []
        self.placements: list[Output[str | None]] = []
        self.removals: list[tuple[str, Output[Any]]] = []  # each removal's owner, and the run id that it returns
        self.run = secrets.token_hex(8)
        self.calls = Calls()
        self._body = Body(self.calls)
        self._described: dict[tuple[int, bool], asyncio.Future[str]] = {}

    @property
    def was_described(self) -> bool:
        """Whether a resource has asked for the program's description yet."""
        return bool(self._described)

    async def wait_for_body(self) -> None:
        await self._body.wait(len(self.declarations))

    async def as_json(self) -> str:
        """Return the description that a resource sends to the provider, once the body has ended."""
        await self.wait_for_body()
        complete = self._body.ended_normally or is_mocked()
        if (key := (len(self.declarations), complete)) not in self._described:
            self._described[key] = asyncio.ensure_future(_describe(self.declarations[:], complete=complete))
        return await self._described[key]


_PROGRAMS: "WeakKeyDictionary[object, Program]" = WeakKeyDictionary()


def current(*, for_a_cluster: bool = False) -> Program:
    """Return the registry of the running program, and start one if there is none.

    Under mocks, one process runs many programs. There, a cluster that is declared after the last program was described
    starts a new registry.
    """
    monitor = pulumi.runtime.settings.get_monitor() or pulumi
    known = _PROGRAMS.get(monitor)
    if known is None or (for_a_cluster and is_mocked() and known.was_described):
        _PROGRAMS[monitor] = Program()
        if monitor is not pulumi and not is_mocked():
            _shutdown.report_without_traceback(monitor)
            _PROGRAMS[monitor].calls.watch(monitor)
    return _PROGRAMS[monitor]


def watch_if_running() -> None:
    """Begin to watch a program that is importing us, as a resource may fail before its first cluster is declared."""
    if pulumi.runtime.get_root_resource() and not is_mocked():
        current()


def is_mocked() -> bool:
    return isinstance(pulumi.runtime.settings.get_monitor(), MockMonitor)


async def _describe(declarations: list[Declaration], *, complete: bool) -> str:
    """Return the declarations as JSON, in which an unknown or ignored input is null.

    An input that a resource feeds is unknown even if its value is there already, so a preview and its update agree.
    """
    values = [{key: asyncio.ensure_future(_own_value(v)) for key, v in each.inputs.items()} for each in declarations]
    await _let_resolve([value for inputs in values for value in inputs.values()])
    described = []
    for each, inputs in zip(declarations, values, strict=True):
        known = {key: value.result() if value.done() else None for key, value in inputs.items()}
        facts = {key: value for key, value in vars(each).items() if key != "ignored"}
        described.append(facts | {"inputs": known | dict.fromkeys(sorted(each.ignored))})
    return json.dumps({"declarations": described, "complete": complete})


async def _let_resolve(pending: list["asyncio.Task[str | None]"]) -> None:
    """Let the event loop run until these are done, but for no more than `_TURNS` turns."""
    for _ in range(_TURNS):
        pending = [value for value in pending if not value.done()]
        if not pending:
            return
        await asyncio.sleep(0)


async def _own_value(output: Output[str]) -> str | None:
    """Return an Output's value, or None if a resource feeds it or it fails."""
    try:
        # Shielded, as the end of the run cancels whatever is still waiting.
        return None if await asyncio.shield(output.resources()) else await asyncio.shield(output.future())
    except Exception:
        return None  # the resource whose input it is reports that
