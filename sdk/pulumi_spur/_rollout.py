"""Applying the copies of each shard in turn, so that a change never restarts them all at once.

Pulumi's dependencies cannot do this. Fixed ones would also create the copies one by one, which never ends if they need
each other to become Ready. Ones that vary would break a saved plan. So the program delays each registration itself.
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
from ._existing_sets import ByName, LiveStore
from ._provider_access import access_of
from ._restart_order import State, state_of, turns

_READY_SECONDS = 600  # as long as pulumi-kubernetes waits
_POLL_SECONDS = 1


class Rollout:
    """The order in which one store's StatefulSets are applied, and the waiting between them."""

    def __init__(
        self,
        component: pulumi.ComponentResource,
        store: str,
        copies: int,
        *,
        start: Output[Any],
        namespace: Input[str] | None,
        provider: pulumi.ProviderResource | None,
        kubeconfigs: Sequence[Output[str] | None],
    ) -> None:
        """Read the store once `start` has resolved. `kubeconfigs` are tried if the provider's cannot read it."""
        self._component, self._store, self._copies = component, store, copies
        self._subject = f'stateful sets "{store}"'
        self._provider, self._other_kubeconfigs = provider, kubeconfigs
        self._resources: dict[str, pulumi.CustomResource] = {}
        self._waits: dict[str, asyncio.Future[bool]] = {}
        self._live: LiveStore | None = None  # stays None if no kubeconfig can read this store
        self._is_needed = copies > 1 and not _program.is_mocked()
        if self._is_needed:
            self._found = asyncio.ensure_future(self._read_existing(start, Output.from_input(namespace)))

    def add(self, shard: int, node: int, stateful_set: pulumi.CustomResource) -> None:
        self._resources[self._name(shard, node)] = stateful_set

    def finish(self) -> None:
        """Keep the program running until the last copies are Ready too."""

        async def wait() -> None:
            found = await self._found
            if self._live is not None:
                await asyncio.gather(*(self._wait_for(name, found) for name in self._resources))
                self._live.close()

        if self._is_needed:
            Output.all(wait())  # Pulumi waits for every Output, and reports its error

    def turn(self, shard: int, node: int) -> Output[list[pulumi.Resource]] | None:
        """Return a value for this copy's `depends_on`, which resolves when it is the copy's turn.

        It lists only earlier copies that failed, so that `--continue-on-error` skips this one.
        """
        return Output.from_input(self._failed_before(shard, node)) if self._is_needed else None

    def _name(self, shard: int, node: int) -> str:
        return f"{self._store}-{shard}-{node}"

    async def _failed_before(self, shard: int, node: int) -> list[pulumi.Resource]:
        """Wait for the copies of this shard that go before this one, and return those that failed."""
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
        """Return the one shared wait for this StatefulSet. Its result is whether the StatefulSet succeeded."""
        if name not in self._waits:
            self._waits[name] = asyncio.ensure_future(self._wait_until_applied(name, (found or {}).get(name)))
        return self._waits[name]

    def _state(self, found: ByName | None, name: str) -> State:
        """Return a copy's state before the update. If nothing could be read, it counts as Ready, which is safest."""
        if found is None:
            return "ready"
        stateful_set = found.get(name)
        # The stack's state can have caught a copy just as it began to restart, which is long over by now.
        was_up = self._live is None and stateful_set and (stateful_set.get("status") or {}).get("readyReplicas")
        return "ready" if was_up else state_of(stateful_set)

    async def _read_existing(self, start: Output[Any], given_namespace: Output[Any]) -> ByName | None:
        """Return the store's StatefulSets before the update, or None if they could not be read.

        They come from Kubernetes if a kubeconfig allows that, and else from the stack's state.
        """
        await start.future()
        if (access := await access_of(self._provider)) is None:
            return {}
        namespace = await given_namespace.future() or access.namespace
        try:
            if access.kubeconfig is not None:
                if pulumi.runtime.is_dry_run():
                    return {}
                with suppress(SpurError):  # its role need not allow a list
                    self._live, found = await asyncio.to_thread(self._open, access.kubeconfig, namespace or "default")
                    return found
            # In a preview too: it adds Pulumi's built-in provider to the stack, and a saved plan must have that.
            stored = await asyncio.to_thread(_existing_sets.in_state, namespace, self._store)
            return stored if pulumi.runtime.is_dry_run() else await self._read_with_other_kubeconfigs(stored)
        except (SpurError, grpc.RpcError) as error:
            why = error.details() if isinstance(error, grpc.RpcError) else error
            warning = f"{self._subject}: cannot tell which copies exist, so even new ones take turns: {why}"
            pulumi.log.warn(warning, self._component)
            return None

    async def _read_with_other_kubeconfigs(self, stored: ByName) -> ByName:
        """Return the StatefulSets from the first other kubeconfig that shows this same store, or else `stored`."""
        namespace = next((each["metadata"].get("namespace", "") for each in stored.values()), "")
        if not namespace:
            return stored
        for output in self._other_kubeconfigs:
            if output is not None and (kubeconfig := await output.future()):
                with suppress(SpurError):  # it may lack the right to list them
                    live, found = await asyncio.to_thread(self._open, kubeconfig, namespace)
                    if _uids(found) & _uids(stored):
                        self._live = live
                        return found
                    live.close()  # it is for another cluster
        return stored

    def _open(self, kubeconfig: str, namespace: str) -> tuple[LiveStore, ByName]:
        """Connect to Kubernetes, and return the connection with the store's StatefulSets."""
        live = LiveStore(kubeconfig, namespace, self._store)
        try:
            return live, live.read_all()
        except SpurError:
            live.close()
            raise

    async def _wait_until_applied(self, name: str, before: dict[str, Any] | None) -> bool:
        """Wait until a StatefulSet is applied and any restart is over. Return False if Pulumi failed to apply it.

        We watch it ourselves, because pulumi-kubernetes often mistakes the status from before a change for the new one,
        and returns too early.
        """
        outputs = {key: vars(self._resources[name])[key] for key in ("metadata", "status")}
        if not await outputs["metadata"].is_known():
            return False
        reported = {key: _camel_cased(await output.future()) for key, output in outputs.items()}
        if self._live is None:
            # The state has a copy's status from its last change, so that counts only if it changed in this update.
            if state_of(reported) == "rolling" and _version(reported) != _version(before):
                raise self._stop(
                    f"{name} was last seen restarting, and cannot be watched with the provider's credentials",
                    "Give the pinning a kubeconfig, or run the update again once you have seen it Ready.",
                )
            return True
        if (namespace := reported["metadata"].get("namespace")) != self._live.namespace:
            pulumi.log.warn(
                f"{self._subject}: {name} is in the namespace {namespace}, and was looked for in "
                f"{self._live.namespace}, so its shard's copies take no turns. Pass namespace=.",
                self._component,
            )
            return True
        if _version(reported) != _version(before) or state_of(before) == "rolling":
            await self._poll_until_ready(self._live, name, before)
        return True

    async def _poll_until_ready(self, live: LiveStore, name: str, before: dict[str, Any] | None) -> None:
        """Wait until a StatefulSet has finished its restart. Stop the update if that takes too long."""
        deadline = time.monotonic() + _READY_SECONDS
        said = None
        while why := await asyncio.to_thread(self._why_unfinished, live, name, before):
            if time.monotonic() > deadline:
                raise self._stop(why, "Mend it, and run the update again.")
            if why != said:
                pulumi.log.info(f"the next copy waits, as {why}", self._resources[name], ephemeral=True)
            said = why
            await asyncio.sleep(_POLL_SECONDS)

    def _why_unfinished(self, live: LiveStore, name: str, before: dict[str, Any] | None) -> str | None:
        """Return why the next copy must still wait for this one, or None if it need not."""
        try:
            now = live.read(name)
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
