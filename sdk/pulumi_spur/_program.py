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

_TURNS = 200  # of the event loop. An Output that no resource feeds needs a few for each `apply` in its chain


@dataclass
class Declaration:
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
        self.removals: list[tuple[str, Output[Any]]] = []  # whose each is, and the `run` that it hands back
        self.run = secrets.token_hex(8)
        self.calls = Calls()
        self._body = Body(self.calls)
        self._described: dict[tuple[int, bool], asyncio.Future[str]] = {}

    @property
    def was_described(self) -> bool:
        return bool(self._described)

    async def wait_for_body(self) -> None:
        await self._body.wait(len(self.declarations))

    async def as_json(self) -> str:
        """Return the description that a resource sends to the provider, once the body has ended."""
        await self.wait_for_body()
        complete = self._body.is_whole or is_mocked()
        if (key := (len(self.declarations), complete)) not in self._described:
            self._described[key] = asyncio.ensure_future(_described(self.declarations[:], complete=complete))
        return await self._described[key]


_PROGRAMS: "WeakKeyDictionary[object, Program]" = WeakKeyDictionary()


def current(*, for_a_cluster: bool = False) -> Program:
    """Under mocks, one process runs many programs. There a cluster that comes after a body has run begins the next."""
    monitor = pulumi.runtime.settings.get_monitor() or pulumi
    if monitor not in _PROGRAMS or (for_a_cluster and is_mocked() and _PROGRAMS[monitor].was_described):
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


async def _described(declarations: list[Declaration], *, complete: bool) -> str:
    """An input that a resource feeds is unknown, even if it is there already: a preview and its update must agree."""
    values = [{key: asyncio.ensure_future(_own_value(v)) for key, v in each.inputs.items()} for each in declarations]
    pending = [value for inputs in values for value in inputs.values()]
    for _ in range(_TURNS):
        if pending := [value for value in pending if not value.done()]:
            await asyncio.sleep(0)
    described = []
    for each, inputs in zip(declarations, values, strict=True):
        known = {key: value.result() if value.done() else None for key, value in inputs.items()}
        facts = {key: value for key, value in vars(each).items() if key != "ignored"}
        described.append(facts | {"inputs": known | dict.fromkeys(sorted(each.ignored))})
    return json.dumps({"declarations": described, "complete": complete})


async def _own_value(output: Output[str]) -> str | None:
    try:
        # Shielded, as the end of the run cancels whatever is still waiting.
        return None if await asyncio.shield(output.resources()) else await asyncio.shield(output.future())
    except Exception:
        return None  # the resource whose input it is reports that
