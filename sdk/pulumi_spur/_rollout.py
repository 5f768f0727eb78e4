"""Holding each StatefulSet of a store back from the engine until it is that copy's turn.

Fixed dependencies would also create the copies one by one, which never ends if they need each other to become Ready.
Dependencies that vary would break a saved plan. So the program waits, and the engine is told of no dependency.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import grpc
import pulumi
from pulumi import Input, Output

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax.values import camel_case

from . import _existing_sets, _program
from ._existing_sets import ByName
from ._provider_access import access_of
from ._restart_order import State, state_of, turns

_READY_SECONDS = 600  # as long as pulumi-kubernetes waits
_POLL_SECONDS = 1


class Rollout:
    def __init__(
        self,
        store: str,
        copies: int,
        *,
        start: Output[Any],
        namespace: Input[str] | None,
        provider: pulumi.ProviderResource | None,
        kubeconfigs: Sequence[Output[str] | None],
    ) -> None:
        """The store is looked at once `start` has resolved. `kubeconfigs` are tried if the provider's will not do."""
        self._store, self._copies = store, copies
        self._subject = f'stateful sets "{store}"'
        self._provider, self._other_kubeconfigs = provider, kubeconfigs
        self._resources: dict[str, pulumi.CustomResource] = {}
        self._waits: dict[str, asyncio.Future[bool]] = {}
        self._place: tuple[str, str] | None = None  # a kubeconfig that shows this store, and its namespace
        self._is_needed = copies > 1 and not _program.is_mocked()
        if self._is_needed:
            self._found = asyncio.ensure_future(self._look(start, Output.from_input(namespace)))

    def add(self, shard: int, node: int, stateful_set: pulumi.CustomResource) -> None:
        self._resources[self._name(shard, node)] = stateful_set

    def finish(self) -> None:
        """Keep the program running until the last copies are Ready too."""

        async def wait() -> None:
            found = await self._found
            if self._place is not None:
                await asyncio.gather(*(self._wait_for(name, found) for name in self._resources))

        if self._is_needed:
            Output.all(wait())  # Pulumi waits for every Output, and reports its error

    def turn(self, shard: int, node: int) -> Output[list[pulumi.Resource]] | None:
        """For `depends_on`. It has only copies that failed, so that `--continue-on-error` skips this one."""
        return Output.from_input(self._failed_before(shard, node)) if self._is_needed else None

    def _name(self, shard: int, node: int) -> str:
        return f"{self._store}-{shard}-{node}"

    async def _failed_before(self, shard: int, node: int) -> list[pulumi.Resource]:
        found = await self._found
        if pulumi.runtime.is_dry_run():
            return []
        failed: list[pulumi.Resource] = []
        for group in turns({each: self._state(found, self._name(shard, each)) for each in range(self._copies)}):
            if node in group:
                break
            for name in (self._name(shard, each) for each in group):
                if not await self._wait_for(name, found):
                    failed.append(self._resources[name])
        return failed

    def _wait_for(self, name: str, found: ByName | None) -> "asyncio.Future[bool]":
        if name not in self._waits:
            self._waits[name] = asyncio.ensure_future(self._succeeds(name, (found or {}).get(name)))
        return self._waits[name]

    def _state(self, found: ByName | None, name: str) -> State:
        if found is None:
            return "ready"
        stateful_set = found.get(name)
        # The stack's state can have caught a copy just as it began to restart, which is long over by now.
        was_up = self._place is None and stateful_set and (stateful_set.get("status") or {}).get("readyReplicas")
        return "ready" if was_up else state_of(stateful_set)

    async def _look(self, start: Output[Any], given_namespace: Output[Any]) -> ByName | None:
        """None if nothing could be read."""
        await start.future()
        if (access := await access_of(self._provider)) is None:
            return {}
        namespace = await given_namespace.future() or access.namespace
        try:
            if access.kubeconfig is not None:
                if pulumi.runtime.is_dry_run():
                    return {}
                with suppress(SpurError):  # its role need not allow a list
                    place = access.kubeconfig, namespace or "default"
                    live = await asyncio.to_thread(_existing_sets.in_kubernetes, *place, self._store)
                    self._place = place
                    return live
            # In a preview too: it adds Pulumi's built-in provider to the stack, and a saved plan must have that.
            stored = await asyncio.to_thread(_existing_sets.in_state, namespace, self._store)
            return stored if pulumi.runtime.is_dry_run() else await self._brought_up_to_date(stored)
        except (SpurError, grpc.RpcError) as error:
            why = error.details() if isinstance(error, grpc.RpcError) else error
            pulumi.log.warn(f"{self._subject}: cannot tell which copies exist, so even new ones take turns: {why}")
            return None

    async def _brought_up_to_date(self, stored: ByName) -> ByName:
        namespace = next((each["metadata"].get("namespace", "") for each in stored.values()), "")
        for output in self._other_kubeconfigs if namespace else ():
            if output is not None and (kubeconfig := await output.future()):
                with suppress(SpurError):  # it need not have the right, nor be of the same cluster
                    live = await asyncio.to_thread(_existing_sets.in_kubernetes, kubeconfig, namespace, self._store)
                    if _uids(live) & _uids(stored):
                        self._place = kubeconfig, namespace
                        return live
        return stored

    async def _succeeds(self, name: str, before: dict[str, Any] | None) -> bool:
        """pulumi-kubernetes often takes the status from before a change for that after it, and returns too early."""
        outputs = {key: vars(self._resources[name])[key] for key in ("metadata", "status")}
        if not await outputs["metadata"].is_known():
            return False
        reported = {key: _camel_cased(await output.future()) for key, output in outputs.items()}
        if self._place is None:
            # The state keeps a copy as it was caught at its last change, however long ago.
            if state_of(reported) == "rolling" and _version(reported) != _version(before):
                raise self._stop(
                    f"{name} was last seen restarting, and cannot be watched with the provider's credentials",
                    "Give the pinning a kubeconfig, or run the update again once you have seen it Ready.",
                )
            return True
        if (namespace := reported["metadata"].get("namespace")) != self._place[1]:
            pulumi.log.warn(
                f"{self._subject}: {name} is in the namespace {namespace}, and was looked for in {self._place[1]}, so "
                "its shard's copies take no turns. Pass namespace=."
            )
            return True
        if _version(reported) == _version(before) and state_of(before) != "rolling":
            return True
        deadline = time.monotonic() + _READY_SECONDS
        said = None
        while why := await asyncio.to_thread(self._why_unfinished, self._place, name, before):
            if time.monotonic() > deadline:
                raise self._stop(why, "Mend it, and run the update again.")
            if why != said:
                pulumi.log.info(f"the next copy waits, as {why}", self._resources[name], ephemeral=True)
            said = why
            await asyncio.sleep(_POLL_SECONDS)
        return True

    def _why_unfinished(self, place: tuple[str, str], name: str, before: dict[str, Any] | None) -> str | None:
        try:
            now = _existing_sets.in_kubernetes(*place, self._store, name).get(name)
        except SpurError as error:
            return f"{name} cannot be read ({error})"
        state = state_of(now)
        unfinished = state == "rolling" or (state == "down" and _version(now) != _version(before))
        return f"{name} is not Ready" if unfinished else None

    def _stop(self, why: str, fix: str) -> pulumi.RunError:
        return pulumi.RunError(f"{self._subject}: {why}. The other copies of its shard were left as they are. {fix}")


def _camel_cased(fields: dict[str, Any] | None) -> dict[str, Any]:
    return {camel_case(key): value for key, value in (fields or {}).items() if value is not None}


def _uids(sets: ByName) -> set[str]:
    return {each["metadata"].get("uid") for each in sets.values()}


def _version(stateful_set: dict[str, Any] | None) -> tuple[Any, Any]:
    metadata = stateful_set["metadata"] if stateful_set else {}
    return metadata.get("uid"), metadata.get("generation")
