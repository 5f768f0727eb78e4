"""Keeps its own list of who got which node, from each write of the owner record, to compare the history with."""

import json

from pulumi_spur_provider.kubernetes import history, record
from pulumi_spur_provider.plan.syntax.hostlist import expand


class Historian:
    def __init__(self, api):
        self.api, self.holders, self.expected = api, {}, []

    def record_written(self, config_map, is_new):
        if is_new:
            self.holders, self.expected = {}, []
        entries = json.loads(config_map["data"]["owners.json"])["holders"]
        holders = {
            name: (token, each["stack"], each["name"] if kind == "pool" else None)
            for kind in ("cluster", "pool")  # a pool that labels a worker of the scope has it
            for token, each in entries.items()
            if each["kind"] == kind
            for name in (*expand(each["nodes"]), *expand(each["labelled"]))
        }
        for name in holders.keys() | self.holders.keys():
            old, new = self.holders.get(name), holders.get(name)
            if old != new:
                self.expected.append((name, old and old[1:], new and new[1:]))
        self.holders = holders

    def check(self):
        """Each node's entries must be just its changes of hands, in their order."""
        if self.api.get(record.PATH) is None:  # it went with its cluster
            return
        found = [
            (name, *(party and (party.stack, party.pool) for party in (entry.giver, entry.taker)))
            for entry in history.read(self.api).entries
            for name in entry.nodes
        ]
        assert sorted(found, key=lambda each: each[0]) == sorted(self.expected, key=lambda each: each[0])
