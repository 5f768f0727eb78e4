"""The referee's rules for limits and takeovers. A node counts from the write that puts it on record."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field

from pulumi_spur_provider.plan.syntax.hostlist import expand
from pulumi_spur_provider.spur import spur_pb2

from .referee import owner, stem

PARTITION = "work"
HEALTHY = (spur_pb2.IDLE, spur_pb2.ALLOCATED, spur_pb2.MIXED)


@dataclass
class Balance:
    """Of one run."""

    in_pools: int  # the stack's nodes as it began
    enrolled: set  # and all that it had lent
    taken: set = field(default_factory=set)  # from batch since


class Auditor:
    def __init__(self, referee, partition):
        self.referee, self.partition = referee, set(partition)
        self.holders = []  # as last written
        self.balance = None
        # An update that stops may have put its inputs on record or not. A rule is broken only if it is in all of them.
        self.programs = defaultdict(lambda: [({}, {})])

    def run_begins(self, stack):
        name = stem(stack.name)
        self.programs[name].append((stack.cluster or {}, {stem(pool): each for pool, each in stack.pools.items()}))
        lent = {node for node, lender in self.referee.lender.items() if lender[0] == name}
        self.balance = Balance(len(self.in_pools(name)), lent)

    def program_applied(self, stack):
        del self.programs[stem(stack.name)][:-1]

    def record_written(self, config_map, is_new):
        before = [] if is_new else self.holders
        if is_new:
            self.programs["platform"].insert(0, ({}, {}))
            self.programs["team"].insert(0, ({}, {}))
        self.holders = list(json.loads(config_map["data"]["owners.json"])["holders"].values())
        stack = self.referee.actor
        self._judge_takeovers(stack, before)
        limits = [cluster.get("limits", {}) for cluster, _ in self.programs["platform"]]
        if gained := self._nodes(self.holders) - self._nodes(before):
            self._judge_floor(stack, gained, [each.get("batch_floor", {}).get(PARTITION, 0) for each in limits])
        if self.in_pools(stem(stack.name)) - self.in_pools(stem(stack.name), before):
            self._judge_quota(stack, [each.get("stacks", {}) for each in limits])

    def in_pools(self, stack, holders=None):
        pools = (each for each in (self.holders if holders is None else holders) if each["kind"] == "pool")
        return self._nodes(each for each in pools if stem(each["stack"]) == stack)

    @staticmethod
    def _nodes(holders, *also):
        return {name for each in holders for key in ("nodes", *also) for name in expand(each[key])}

    def _judge_takeovers(self, stack, before):
        ours = [each for each in self.holders if each["kind"] == "pool" and stem(each["stack"]) == stem(stack.name)]
        for giver in before:
            theirs, pool = owner(giver["stack"], giver["resource"])
            taken = self._nodes([giver], "labelled") & self._nodes(ours, "labelled")
            if taken and giver["kind"] == "pool" and theirs != stem(stack.name):
                takers = [pools.get(pool, {}).get("allow_takeover", True) for _, pools in self.programs[theirs]]
                allowed = any(each is True or stack.name in (each or ()) for each in takers)
                self.referee.expect(allowed, f"took {taken} from a pool that forbids a takeover")

    def _judge_floor(self, stack, gained, floors):
        enrolled = self.referee.enrolled()
        self.balance.taken |= (taken := (gained & self.partition) - enrolled)
        if not (taken and all(floors)):
            return
        going = self._dropped(stack) - self._claimed(stack, "cluster", "pool")
        if len(self.balance.taken) <= len(self.partition & (going | (self.balance.enrolled - enrolled))):
            return
        healthy = {name for name, node in self.referee.sandbox.operator.inventory().items() if node.state in HEALTHY}
        healthy &= self.partition
        left = healthy - ((enrolled | self._nodes(self.holders)) - going)
        least = min(n if isinstance(n, int) else math.ceil(int(n[:-1]) * len(healthy) / 100) for n in floors)
        self.referee.expect(len(left) >= least, f"took {taken}, and left {len(left)} under a floor of {least}")

    def _judge_quota(self, stack, quotas):
        most = max(each.get(stack.name, each.get("*", {})).get("nodes", math.inf) for each in quotas)
        has = self.in_pools(stem(stack.name)) - (self._dropped(stack) - self._claimed(stack, "pool"))
        self.referee.expect(len(has) <= max(most, self.balance.in_pools), f"grew to {has}, over its limit of {most}")

    def _dropped(self, stack):
        """What a stack gives back makes room, unless a volume is plainly in its way."""
        referee, name = self.referee, stem(stack.name)
        dropped = {
            node
            for key, nodes in referee.dropped.items()
            if (lender := key[1] if key[0] == "deleted" else key) and lender[0] == name
            for node in nodes
        }
        held_up = {node for node in referee.volumes if referee.sandbox.nodes[node].agent.powered}
        return dropped - (held_up - self._claimed(stack, "cluster"))

    @staticmethod
    def _claimed(stack, *kinds):
        declared = {*stack.pools, stack.cluster_name}
        claims = (stack.claim(name) for kind, name in stack.state if kind in kinds and name in declared)
        return {node for claim in claims for node in claim.owned}
