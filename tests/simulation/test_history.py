"""An update that is killed at any step leaves the history exact.

`make test` kills it after every third write. `make simulate` tries every call, and each kind of fault.
"""

import os
from contextlib import suppress
from itertools import count

import pytest

from pulumi_spur_provider.kubernetes import history, record
from support.stack import ApplyFailed, PlanRefused, Stack

from .faults import Crash, Faults

AT_LENGTH = "HISTORIES" in os.environ


@pytest.mark.parametrize("kind", ["crash after", "crash before", "lost reply"] if AT_LENGTH else ["crash after"])
def test_a_swap_that_is_killed_at_each_step_has_its_two_entries(stepped, api_server, kind):
    site, api, faults = stepped({"nodes": {"s[1-2]": {}, "w[1-2]": {"gpus": 8}}}), api_server.api, Faults()
    stack, (old, new) = Stack(site, {"nodes": "s[1-2]"}, {"p": {"nodes": "w1"}}), ("w1", "w2")
    with faults.installed(api):
        stack.up(preview=False)
        known = len(history.read(api).entries)
        for skip in count(step=1 if AT_LENGTH else 3):
            stack.pools["p"] = {"nodes": new}
            faults.arm(kind, skip, writes_only=not AT_LENGTH)
            with suppress(Crash, ApplyFailed, PlanRefused):
                stack.up(preview=False)
            has_struck = faults.has_struck
            faults.arm(None)
            stack.up(preview=False)

            added = history.read(api).entries[known:]
            found = [
                (each.action, *each.nodes, each.cause, each.why.replace("retried", "reselected")) for each in added
            ]
            assert found == [("lend", new, "edit", "reselected"), ("return", old, "edit", "reselected")], skip
            known, old, new = known + 2, new, old
            if not has_struck:
                break
    assert skip > 12
    assert history.recent_in(api.get(record.PATH)).entries == ()
