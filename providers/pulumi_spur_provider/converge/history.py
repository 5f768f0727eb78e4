"""Keeping the history while a claim is applied. A history that cannot be kept only warns, and stops no loan."""

import secrets
import time
from collections.abc import Callable
from functools import cached_property, partial

from ..errors import KubernetesError, SpurError
from ..kubernetes import history, record
from ..kubernetes.api import FORBIDDEN, Api, Json
from ..plan.model.claims import Claim
from ..plan.model.history import MOST_RECENT_BYTES, Recent
from ..plan.model.owners import OwnerRecord
from ..plan.ownership import changing_hands
from ..run.update import Update

_BYTES_TO_MOVE_AT_ONCE = MOST_RECENT_BYTES // 4  # a long removal does not wait for its end to move entries out


class HistoryKeeper:
    """Writes one task's changes of the owner record, each with its entries for the history."""

    def __init__(self, update: Update, now: Callable[[], int], warn: Callable[[str], None]) -> None:
        self._update, self._ask_the_time, self._warn = update, now, warn
        self._has_warned = False

    def edit_record(
        self, api: Api, claim: Claim, enrolled: frozenset[str], edit: Callable[[OwnerRecord], OwnerRecord]
    ) -> None:
        """Change the owner record by compare-and-swap, and note in the same write which nodes change hands.

        `enrolled` are the nodes that the task last knew to be in the cluster.
        """
        written = record.update(api, edit, partial(self._recent_after, claim, enrolled))
        if len(written.get(history.RECENT_KEY, "")) > _BYTES_TO_MOVE_AT_ONCE:
            self.move_out(api)

    def move_out(self, api: Api) -> None:
        """Move the recent entries to their months, if this run has written or seen any."""
        if not self._update.has_history_to_move or self._has_warned:
            return
        self._update.has_history_to_move = False
        try:
            history.move_out(api)
        except SpurError as error:
            is_forbidden = isinstance(error, KubernetesError) and error.status == FORBIDDEN
            why = f"the kubeconfig may not {history.RIGHTS}" if is_forbidden else str(error).rstrip(".")
            self._warn_once(f"could not store the history: {why}. The newest entries wait in the owner record.")

    def _recent_after(
        self, claim: Claim, enrolled: frozenset[str], config_map: Json | None, before: OwnerRecord, after: OwnerRecord
    ) -> dict[str, str]:
        """Return the key with the recent entries, as it is to be after this change of the record."""
        try:
            recent = history.recent_in(config_map)
        except SpurError as error:
            self._warn_once(f"adds nothing to the history, as {error}")
            return {}
        now = int(time.time() + self._clock_offset)
        write = changing_hands.Write(before, after, claim, enrolled)
        if recent is None:  # loans that ended before now are in no history
            recent = Recent(complete_since=now if before.holders else 0)
        recent = recent.with_entries(
            changing_hands.entries(write, recent.time_of_next(now), partial(secrets.token_hex, 8)),
            history.room_in(config_map),
        )
        if recent.entries:
            self._update.has_history_to_move = True
        return {history.RECENT_KEY: recent.dump_shortest()}

    @cached_property
    def _clock_offset(self) -> float:
        """The controller's time less ours. It is asked once, so that the write after a wipe needs no controller."""
        return self._ask_the_time() + 0.5 - time.time()  # it gives whole seconds

    def _warn_once(self, text: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(text)
