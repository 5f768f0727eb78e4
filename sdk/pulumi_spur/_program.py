"""The registry of all that a program declares. Each resource sends it to the provider, which plans it as a whole."""

import asyncio
import json
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import pulumi
from pulumi import Output
from pulumi.runtime.mocks import MockMonitor

from . import _shutdown

_TURNS = 200  # of the event loop. An Output that no resource feeds needs a few for each `apply` in its chain


@dataclass
class Declaration:
    kind: str  # cluster, reference or pool
    resource: str
    inputs: Mapping[str, Output[str]]
    aliases: list[str]
    name: str = ""  # a pool's, in Kubernetes
    retained: bool = False
    late: bool = False  # declared in an `apply`, after others may have been planned


@dataclass
class Program:
    declarations: list[Declaration] = field(default_factory=list)
    pools: list[Any] = field(default_factory=list)
    placements: list[Output[str | None]] = field(default_factory=list)
    _body_has_run: bool = False
    _described: dict[int, "asyncio.Future[str]"] = field(default_factory=dict)

    def declare(self, declaration: Declaration) -> None:
        declaration.late = self._body_has_run
        self.declarations.append(declaration)

    async def as_json(self) -> str:
        await asyncio.sleep(0)  # so the body has run, unless it is itself waiting for an invoke
        in_an_invoke = any(frame.f_code.co_name == "_sync_await" for frame, _ in traceback.walk_stack(None))
        complete = not in_an_invoke or is_mocked()
        self._body_has_run |= complete
        if (count := len(self.declarations)) not in self._described:
            self._described[count] = asyncio.ensure_future(_described(self.declarations[:], complete=complete))
        return await self._described[count]


_PROGRAMS: "WeakKeyDictionary[object, Program]" = WeakKeyDictionary()


def current(*, for_a_cluster: bool = False) -> Program:
    """Under mocks, one process runs many programs. There a cluster that comes after a body has run begins the next."""
    monitor = pulumi.runtime.settings.get_monitor() or pulumi
    if monitor not in _PROGRAMS or (for_a_cluster and is_mocked() and _PROGRAMS[monitor]._body_has_run):
        _PROGRAMS[monitor] = Program()
        if monitor is not pulumi and not is_mocked():
            _shutdown.report_without_traceback(monitor)
    return _PROGRAMS[monitor]


def is_mocked() -> bool:
    return isinstance(pulumi.runtime.settings.get_monitor(), MockMonitor)


async def _described(declarations: list[Declaration], *, complete: bool) -> str:
    """An input that a resource feeds is unknown, even if it is there already: a preview and its update must agree."""
    values = [{key: asyncio.ensure_future(_own_value(v)) for key, v in each.inputs.items()} for each in declarations]
    pending = [value for inputs in values for value in inputs.values()]
    for _ in range(_TURNS):
        if pending := [value for value in pending if not value.done()]:
            await asyncio.sleep(0)
    described = [
        vars(each) | {"inputs": {key: value.result() if value.done() else None for key, value in inputs.items()}}
        for each, inputs in zip(declarations, values, strict=True)
    ]
    return json.dumps({"declarations": described, "complete": complete})


async def _own_value(output: Output[str]) -> str | None:
    try:
        # Shielded, as the end of the run cancels whatever is still waiting.
        return None if await asyncio.shield(output.resources()) else await asyncio.shield(output.future())
    except Exception:
        return None  # the resource whose input it is reports that
