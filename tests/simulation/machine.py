"""Random histories of a site: two stacks, an admin, batch jobs, reboots, and a fault at any call."""

import re
from collections import Counter
from contextlib import ExitStack, suppress

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_sandbox.sandbox import Sandbox
from support import kube
from support.stack import ApplyFailed, PlanRefused, Stack

from .faults import KINDS, Crash, Faults
from .referee import ADMIN, Referee

WORKERS = [f"w{number}" for number in range(1, 7)]
FLEET = {
    "nodes": {
        "s[1-2]": {"labels": {"zone": "a"}},
        "w[1,3,5]": {"labels": {"class": "w", "zone": "a"}},
        "w[2,4,6]": {"labels": {"class": "w", "zone": "b"}},
    }
}
PATIENCE = {"timeout": 150, "removal": {"drain_timeout": 30}}
POOLS = {"first": "platform", "second": "platform", "guest": "team"}

# What may still be refused once faults have stopped: a program that asks for what is not there to be had.
IMPOSSIBLE = re.compile(
    r"wants \d+ nodes?, \d+ qualify|cannot take what matches|matches no node|Give it back from there first"
    r"|which the cluster drops from its scope|Exclude it there first|looks like a rename|taking the pool over"
)
ANOTHER_CLUSTER = re.compile(
    r"is not the one in this stack's state|did not start is running|started by someone else|no cluster is running"
)

some_node = st.integers(0, 5)
selections = st.one_of(
    st.builds(lambda size: {"selector": {"class": "w"}, "size": size}, st.integers(0, 3)),
    st.builds(lambda names: {"nodes": sorted(names)}, st.sets(st.sampled_from(WORKERS), min_size=1, max_size=2)),
)
faults = st.none() | st.one_of(
    st.tuples(st.sampled_from(KINDS), st.integers(0, 4), st.just(True)),
    st.tuples(st.sampled_from(KINDS), st.integers(0, 50), st.just(False)),
)


class Site(RuleBasedStateMachine):
    api_server = None
    tally = Counter()
    sought = ""  # with a guard taken out, only the harm that it guards against counts

    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.sandbox = None

    @initialize(generation=st.sampled_from(["august", "september"]), size=st.integers(1, 2), fault=faults)
    def first_update(self, generation, size, fault):
        sandbox = Sandbox(FLEET, generation=generation, speed=None, kubernetes=self.api_server)
        self.sandbox = self.cleanup.enter_context(sandbox)
        self.operator = self.sandbox.operator
        self.faults = Faults()
        self.cleanup.enter_context(self.faults.installed(self.api_server.api))
        self.referee = Referee(self.sandbox)
        self.off, self.released, self.muddled = set(), [], False
        first = {"selector": {"class": "w"}, "size": size} | PATIENCE
        self.stacks = {
            "platform": Stack(self.sandbox, {"nodes": ["s1", "s2"]} | PATIENCE, {"first": first}),
            "team": Stack(self.sandbox, None, {}, name="team"),
        }
        for stack in self.stacks.values():
            stack.on_claim = lambda key, before, after, s=stack: self.referee.claim_stored(s, key[1], before, after)
        self.sandbox.on_wipe = self.released.append
        self.update("platform", fault)

    # What people do to their programs

    @rule(
        pool=st.sampled_from(list(POOLS)), selection=selections, busy=st.sampled_from(["refuse", "wait"]), fault=faults
    )
    def set_pool(self, pool, selection, busy, fault):
        self.stacks[POOLS[pool]].pools[pool] = selection | {"busy_nodes": busy} | PATIENCE
        self.update(POOLS[pool], fault)

    @rule(index=some_node, fault=faults, regret=st.booleans())
    def exclude_a_member(self, index, fault, regret):
        name = self.member(index)
        stack, pool = self.referee.lender.get(name, ADMIN)
        if stack in self.stacks and (inputs := self.stacks[stack].pools.get(pool)):
            self.stacks[stack].pools[pool] = inputs | {"exclude": [name]}
            self.update(stack, fault)
            if regret:
                self.stacks[stack].pools[pool] = inputs

    @rule(pool=st.sampled_from(list(POOLS)), fault=faults)
    def delete_pool(self, pool, fault):
        if self.stacks[POOLS[pool]].pools.pop(pool, None):
            self.update(POOLS[pool], fault)

    @rule(extra=st.sets(st.sampled_from(["s2", "w1", "w6"]), min_size=1, max_size=2), fault=faults)
    def set_scope(self, extra, fault):
        self.stacks["platform"].cluster = {"nodes": sorted({"s1"} | extra), "control_plane_nodes": "s1"} | PATIENCE
        self.update("platform", fault)

    @rule(stack=st.sampled_from(["platform", "team"]), fault=faults)
    def update(self, stack, fault):
        self.run(self.stacks[stack], fault)

    @rule(stack=st.sampled_from(["platform", "team"]), fault=faults)
    def destroy(self, stack, fault):
        self.run(self.stacks[stack], fault, destroy=True)

    @rule(size=st.integers(1, 2), at=st.integers(0, 2))
    def race_for_nodes(self, size, at):
        for pool in ("second", "guest"):
            self.stacks[POOLS[pool]].pools[pool] = {"selector": {"class": "w"}, "size": size} | PATIENCE
        self.update("platform", ("race", at, True))

    # What happens to the fleet

    @rule(index=some_node, cleanly=st.booleans())
    def stop_or_boot(self, index, cleanly):
        if self.off and index % 2:
            self.sandbox.nodes[self.off.pop()].boot()
        elif (name := self.member(index)) not in self.off | self.referee.jobs.keys():
            self.off.add(name)
            node = self.sandbox.nodes[name]
            node.shut_down() if cleanly else node.crash()
        self.sandbox.tick()

    @rule(index=some_node, labels=st.sampled_from([{"class": "other"}, {"class": "w"}, {"zone": "c"}]))
    def relabel(self, index, labels):
        with suppress(SpurError):
            self.operator.relabel(self.member(index), labels)

    @rule(name=st.sampled_from(WORKERS))
    def start_or_end_job(self, name):
        if name in self.referee.jobs:
            self.operator.cancel(self.referee.jobs.pop(name))
        elif name not in self.off | self.referee.enrolled() | self.operator.roles().keys():
            with suppress(SpurError):
                self.referee.jobs[name] = self.operator.submit(name)

    @rule(index=some_node)
    def bind_a_volume(self, index):
        if (name := self.member(index)) in self.referee.enrolled() - self.referee.volumes:
            kube.volume(self.sandbox, name, name)
            self.referee.volumes.add(name)

    # What an admin does by hand

    @rule(index=some_node)
    def admin_adds(self, index):
        name = self.released[-1] if self.released and index % 3 else WORKERS[index]
        if name not in self.referee.enrolled():
            with suppress(SpurError):
                self.operator.add(name)
                self.referee.admin_added(name)
                # Until a start is recorded, only its scope shows whose it is.
                self.muddled |= not kube.owners(self.sandbox)
                self.sandbox.tick()

    @rule(index=some_node)
    def admin_removes(self, index):
        with suppress(SpurError):
            self.operator.remove(self.member(index))
            self.muddled |= not kube.owners(self.sandbox)

    @rule(then_starts=st.booleans())
    def admin_takes_down(self, then_starts):
        self.operator.down()
        self.referee.cluster_gone()
        self.sandbox.tick(2)
        self.forget_wiped_volumes()
        if then_starts and "w5" not in self.off:
            self.operator.up("s1,w5", "s1")
            self.referee.starter, self.referee.lender = "admin", {"s1": ADMIN, "w5": ADMIN}
            self.sandbox.tick(2)

    # What must hold

    @invariant()
    def no_harm(self):
        harm = [harm for harm in self.referee.harm if re.search(self.sought, harm)] if self.sandbox else []
        assert not harm, "\n".join(harm)

    def teardown(self):
        with self.cleanup:
            if self.sandbox and not self.referee.harm:
                try:
                    self.once_faults_stop()
                except (AssertionError, ApplyFailed, PlanRefused) as failure:
                    if re.search(self.sought, str(failure)):
                        raise
                self.no_harm()
                self.tally["histories"] += 1

    def once_faults_stop(self):
        for name in sorted(self.off):
            self.sandbox.nodes[name].boot()
        for job in self.referee.jobs.values():
            self.operator.cancel(job)
        for name in self.referee.volumes:
            kube.delete_volume(self.sandbox, name)
        self.referee.jobs, self.referee.volumes = {}, set()
        self.sandbox.tick(2)
        for stack in self.stacks.values():
            if stack.name == "team" and not (stack.pools or stack.state):
                continue
            try:
                self.as_actor(stack, lambda: stack.up(preview=False))  # noqa: B023
            except PlanRefused as refusal:
                self.judge_refusal(stack, str(refusal))
                self.tally["ended in a refusal"] += 1
                continue
            self.tally["converged"] += 1
            active = {node.node for node in self.operator.status().nodes if node.component_state == "active"}
            for name in [*stack.pools, *([stack.cluster_name] if stack.cluster else [])]:
                claim = stack.claim(name)
                assert claim.owned == self.referee.lent_by((stack.name, name)) - self.inherited(stack, name), (
                    f"{name} has not what it owned"
                )
                assert claim.members.keys() <= active
            assert not (again := self.as_actor(stack, stack.preview)).changed, again.text

    def judge_refusal(self, stack, text):
        replaced = self.referee.starter != "platform" or self.muddled or stack.name == "team"
        # Spur's own doing, if all founders but one are missing as it gives out roles.
        alone = "single" in self.operator.roles().values() and "Its other nodes were missing" in text
        assert IMPOSSIBLE.search(text) or alone or (replaced and ANOTHER_CLUSTER.search(text)), text

    def inherited(self, stack, name):
        """Nodes of an earlier pool of this name, which are the cluster's to remove."""
        return self.referee.dropped["deleted", (stack.name, name)] - stack.claim(name).owned

    # Plumbing

    def member(self, index):
        members = sorted(self.referee.enrolled() - {"s1"}) or WORKERS
        return members[index % len(members)]

    def run(self, stack, fault, destroy=False):
        other = self.stacks["team" if stack.name == "platform" else "platform"]
        self.faults.arm(*fault or (None,), race=lambda: self.run(other, None))
        try:
            self.as_actor(stack, stack.destroy if destroy else lambda: stack.up(preview=False), destroy)
            self.tally["updates that succeeded"] += 1
        except (PlanRefused, ApplyFailed, Crash) as stop:
            self.tally[f"updates that stopped: {type(stop).__name__}"] += 1
        self.faults.arm(None)
        self.forget_wiped_volumes()

    def as_actor(self, stack, action, destroy=False):
        referee = self.referee
        for kind, name in stack.state:
            if kind == "pool" and (destroy or name not in stack.pools):
                referee.dropped["deleted", (stack.name, name)] |= referee.lent_by((stack.name, name))
        outer = referee.actor, referee.destroying
        referee.actor, referee.destroying = stack, destroy
        try:
            return action()
        finally:
            referee.actor, referee.destroying = outer

    def forget_wiped_volumes(self):
        if self.referee.volumes:
            self.referee.volumes &= {pv["spec"]["claimRef"]["name"] for pv in self.api_server.api.list(kube.VOLUMES)}
