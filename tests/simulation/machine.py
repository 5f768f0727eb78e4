"""Random histories of a site: two stacks, an admin, batch jobs, reboots, and a fault at any call."""

import copy
import json
import re
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple
from unittest import mock

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.kubernetes import record
from pulumi_spur_provider.plan.syntax.hostlist import expand
from pulumi_spur_sandbox.sandbox import Sandbox
from support import kube
from support.stack import ApplyFailed, PlanRefused, Stack

from .auditor import PARTITION, Auditor
from .faults import KINDS, OVERTAKE, UNREACHABLE, Crash, Faults
from .historian import Historian
from .referee import ADMIN, PLAIN, SELECTING, Command, Referee, names, owner, stem
from .terms import set_hour, size_at

WORKERS = [f"w{number}" for number in range(1, 7)]
FLEET = {
    "nodes": {
        "s[1-2]": {"labels": {"zone": "a"}},
        "w[1,3,5]": {"labels": {"class": "w", "zone": "a"}},
        "w[2,4,6]": {"labels": {"class": "w", "zone": "b"}},
    },
    "partitions": {"services": {"nodes": "s[1-2]"}, PARTITION: {"nodes": "w[1-6]"}},
}
PLATFORM, TEAM = "acme/site/platform", "acme/site/team"
POOLS = {"first": "platform", "second": "platform", "guest": "team"}

EVERY_NODE = frozenset(["s1", "s2", *WORKERS])
OPTIONS = {"late": True, "unknown": SELECTING, "retained": True}  # of a pool, which an edit of its inputs keeps
OFF = {"late": False, "unknown": (), "retained": False}

HARSH = [("kubelet_delay", 60), ("kubelet_delay", "never"), ("reset_seconds", 12)]

# What may still be refused once faults have stopped: a program that asks for what is not there to be had.
IMPOSSIBLE = re.compile(
    r"\[(too-few-nodes|node-unavailable|selector-matches-nothing|node-in-use|two-owners|rename-without-alias"
    r"|rename-drops-nodes|batch-floor|stack-limit)]"
)
AT_A_LIMIT = re.compile(r"its batch_floor is|its limit is")
ANOTHER_CLUSTER = re.compile(
    r"is not the one in this stack's state|did not start is running|started by someone else|no cluster is running"
)


class Run(NamedTuple):
    """How an update goes."""

    fault: tuple | None = None
    part: tuple | None = None  # a flag, and the number of the resource that it names
    undo: str = "never"  # when the edit is taken back afterwards
    command: Command = PLAIN


some_node = st.integers(0, 5)
some_pool = st.sampled_from(list(POOLS))
some_stack = st.sampled_from(["platform", "team"])
selections = st.one_of(
    st.builds(lambda size: {"selector": {"class": "w"}, "size": size}, st.integers(0, 3)),
    st.builds(lambda names: {"nodes": sorted(names)}, st.sets(st.sampled_from(WORKERS), min_size=1, max_size=2)),
    st.sampled_from([{"selector": {"class": "w", "zone": "b"}}, {"nodes": ["s2", "w1"]}]),
)
faults = st.one_of(
    st.tuples(st.sampled_from(KINDS), st.integers(0, 8), st.just(True)),
    st.tuples(st.sampled_from(KINDS), st.integers(0, 70), st.just(False)),
    st.sampled_from([(UNREACHABLE,), None]),
)
FLAGS = ["target claim", "target membership", "target both", "target whole", "replace claim", "replace membership"]
parts = st.tuples(st.sampled_from(FLAGS), st.integers(0, 3))
undos = st.sampled_from(["if refused", "never", "always"])
overtakes = st.tuples(st.just(OVERTAKE), st.integers(0, 5))
some_allowed = st.sampled_from([frozenset(), EVERY_NODE, frozenset(["w1", "w2", "w3"])])
some_arguments = st.sampled_from([None, ("--continue-on-error",), ("--exclude", "urn"), ()])
commands = st.builds(Command, some_arguments, some_allowed, st.booleans())
some_options = st.sets(st.sampled_from(list(OPTIONS)), max_size=2)
runs = st.one_of(
    st.builds(Run, st.none(), st.none(), undos, st.just(PLAIN)),
    st.builds(Run, faults, st.none(), undos, st.just(PLAIN)),
    st.builds(Run, st.none() | faults, parts, undos, st.just(PLAIN)),
    st.builds(Run, st.none(), st.none(), undos, commands),
    st.builds(Run, overtakes, st.none(), undos, st.just(PLAIN)),
)


class Site(RuleBasedStateMachine):
    api_server = None
    tally = Counter()

    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.sandbox = None

    @initialize(
        generation=st.sampled_from(["v0.9", "v0.12"]),
        size=st.integers(1, 3),
        guest=st.booleans(),
        fault=st.none() | faults,
        max_parallel=st.sampled_from([None, 2, "100%"]),
        options=st.just(()) | some_options,
    )
    def first_update(self, generation, size, guest, fault, max_parallel, options):
        self.start(generation, max_parallel)
        first = {"selector": {"class": "w"}, "size": size} | self.patience
        self.stacks["platform"].pools = {"first": first | {option: OPTIONS[option] for option in options}}
        self.update("platform", Run(fault))
        if guest:
            self.edit("team", Run(), {"guest": first | {"size": 1}})

    def start(self, generation, max_parallel):
        self.patience = {"timeout": 150, "removal": {"drain_timeout": 30, "max_parallel": max_parallel}}
        sandbox = Sandbox(FLEET, generation=generation, speed=None, kubernetes=self.api_server)
        self.sandbox = self.cleanup.enter_context(sandbox)
        self.operator = self.sandbox.operator
        self.faults = Faults()
        self.cleanup.enter_context(self.faults.installed(self.api_server.api))
        self.referee = Referee(self.sandbox, self.faults, self.tally)
        self.auditor = Auditor(self.referee, WORKERS)
        self.historian = Historian(self.api_server.api)
        self.faults.on_record = self.record_written
        set_hour(self.sandbox, 0)
        self.last_run = {}  # a stack to the program of its last run
        self.unedited = {}  # a stack to the program that it last applied whole, and the hour of that
        self.off, self.released, self.muddled, self.pods = set(), [], False, 0
        self.endless, self.late, self.aliased, self.applied = set(), set(), set(), {}
        self.stacks = {
            "platform": Stack(self.sandbox, {"nodes": ["s1", "s2"]} | self.patience, {}, name=PLATFORM),
            "team": Stack(self.sandbox, None, {}, name=TEAM),
        }
        for stack in self.stacks.values():
            self.watch(stack)
        self.sandbox.on_wipe = self.released.append

    def record_written(self, config_map, is_new):
        self.auditor.record_written(config_map, is_new)
        self.historian.record_written(config_map, is_new)

    def watch(self, stack):
        stack.on_claim = lambda key, before, after: self.referee.claim_stored(stack, key[1], after)
        stack.before_delete = self.faults.chance_to_overtake

    # What people do to their programs

    @rule(pool=some_pool, selection=selections, busy=st.sampled_from(["refuse", "wait"]), run=runs)
    def set_pool(self, pool, selection, busy, run):
        self.edit(POOLS[pool], run, {self.name_of(pool): selection | {"busy_nodes": busy} | self.patience})

    @rule(pool=some_pool, options=some_options, run=runs)
    def set_options(self, pool, options, run):
        if inputs := self.stacks[POOLS[pool]].pools.get(name := self.name_of(pool)):
            chosen = {option: OPTIONS[option] if option in options else OFF[option] for option in OPTIONS}
            self.edit(POOLS[pool], run, {name: inputs | chosen})

    @rule(kubelet=st.sampled_from([0, 60, "never"]), options=some_options, run=runs)
    def go_from_blue_to_green(self, kubelet, options, run):
        """One pool gives all its nodes back, and another takes one from batch."""
        spare = sorted({*WORKERS} - self.referee.enrolled())
        if spare and self.name_of("first") in self.stacks["platform"].pools:
            if kubelet:
                self.harden(spare[-1], ("kubelet_delay", kubelet))
            blue = {"selector": {"class": "w"}, "size": 0} | self.patience
            green = {"nodes": spare[-1:]} | self.patience | {option: OPTIONS[option] for option in options}
            self.edit("platform", run, {self.name_of("first"): blue, self.name_of("second"): green})

    @rule(index=some_node, run=runs, kubelet=st.sampled_from([0, 60, "never"]))
    def exclude_a_member(self, index, run, kubelet):
        name = self.member(index)
        stack, pool = self.holder(name)
        if pool:
            for spare in sorted({*WORKERS} - self.referee.enrolled())[:2] if kubelet else ():
                self.harden(spare, ("kubelet_delay", kubelet))
            self.edit(stack, run, {pool: self.stacks[stack].pools[pool] | {"exclude": [name]}})

    @rule(pool=some_pool, run=runs)
    def delete_pool(self, pool, run):
        if (name := self.name_of(pool)) in self.stacks[POOLS[pool]].pools:
            self.edit(POOLS[pool], run, {name: None})

    @rule(extra=st.sets(st.sampled_from(["s2", "w1", "w6"]), min_size=1, max_size=2), run=runs)
    def set_scope(self, extra, run):
        self.edit("platform", run, {}, scope={"s1"} | extra)

    @rule(
        index=some_node,
        to=st.sampled_from(["second", "first", "scope"]),
        merge=st.booleans(),
        options=some_options,
        run=runs,
    )
    def move(self, index, to, merge, options, run):
        """A node goes to another resource, which may be new. In a merge, all its pool does."""
        name, stack = self.member(index), self.stacks["platform"]
        (holder, giver), taker = self.holder(name), self.name_of(to)
        scope, edits, moving = set(stack.cluster["nodes"]), {}, {name}
        if holder != "platform" or giver == taker or not (giver or (name in scope and to != "scope")):
            return
        if not giver:
            scope.remove(name)
        elif merge:
            edits[giver], moving = None, self.lent("platform", giver)
        else:
            edits[giver] = self.without(stack.pools[giver], name)
        if to == "scope":
            scope |= moving
        else:
            edits[taker] = {"nodes": sorted(self.lent("platform", taker) | moving)} | self.patience
            edits[taker] |= {option: OPTIONS[option] for option in options}
        if len(scope) == 1:
            scope.add("w6")
        self.edit("platform", run, edits, scope=scope)

    @rule(first=st.integers(0, 6), reverse=st.booleans(), run=runs)
    def share_out_the_fleet(self, first, reverse, run):
        """With no node to spare, what one pool gains must come from the other."""
        stack, total = self.stacks["platform"], len(WORKERS) - len(self.lent("team", self.name_of("guest")))
        if reverse:
            stack.pools = dict(reversed(stack.pools.items()))
        sizes = {"first": min(first, total), "second": max(total - first, 0)}
        edits = {
            self.name_of(pool): {"selector": {"class": "w"}, "size": n} | self.patience for pool, n in sizes.items()
        }
        self.edit("platform", run, edits)

    @rule(pool=some_pool, how=st.sampled_from(["alias", "adopt", "neither"]), run=runs)
    def rename_pool(self, pool, how, run):
        stack, old = POOLS[pool], self.name_of(pool)
        if not (inputs := self.stacks[stack].pools.get(old)):
            return
        if how == "alias":
            self.aliased.add(stem(old))
            new = stem(old) if "-" in old else f"{old}-b"
        else:
            new, inputs = f"{pool}2" if stem(old) == pool else pool, inputs | {"adopt": how == "adopt"}
        if self.applied.get(stack) == self.stacks[stack].pools:
            self.referee.renamed = self.lent(stack, old) & self.stacks[stack].claim(old).owned
        self.edit(stack, run, {old: None, new: inputs})
        self.referee.renamed = set()

    @rule(stack=some_stack)
    def rename_stack(self, stack):
        self.stacks[stack].name += "-b"

    @rule(index=some_node, run=runs)
    def adopt(self, index, run):
        name = self.member(index)
        pool = "second" if self.holder(name)[0] == "team" else "guest"
        nodes = sorted(self.lent(POOLS[pool], self.name_of(pool)) | {name})
        self.edit(POOLS[pool], run, {self.name_of(pool): {"nodes": nodes, "adopt": True} | self.patience})

    @rule(stack=some_stack, run=runs)
    def update(self, stack, run):
        self.run(stack, run)

    @rule(
        stack=some_stack,
        fault=st.none() | st.just((UNREACHABLE,)) | faults | overtakes,
        command=st.just(PLAIN) | commands,
    )
    def destroy(self, stack, fault, command):
        self.run(stack, Run(fault, command=command), destroy=True)

    @rule(size=st.integers(1, 2), at=st.integers(0, 2))
    def race_for_nodes(self, size, at):
        for pool in ("second", "guest"):
            self.stacks[POOLS[pool]].pools[self.name_of(pool)] = {
                "selector": {"class": "w"},
                "size": size,
            } | self.patience
        self.run("platform", Run(("race", at, True)))

    @rule(pool=some_pool, name=st.sampled_from(WORKERS), run=runs)
    def wait_for_a_job_that_does_not_end(self, pool, name, run):
        if name not in self.referee.jobs:
            self.start_or_end_job(name)
        if name in self.referee.jobs:
            self.endless.add(name)
            nodes = sorted(self.lent(POOLS[pool], self.name_of(pool)) | {name})
            self.edit(POOLS[pool], run, {self.name_of(pool): {"nodes": nodes, "busy_nodes": "wait"} | self.patience})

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
            self.operator.relabel(name := self.member(index), labels)
            self.referee.relabelled.add(name)

    @rule(name=st.sampled_from(WORKERS), switch=st.sampled_from(HARSH))
    def harden(self, name, switch):
        setattr(self.sandbox.nodes[name], *switch)
        if switch[0] == "kubelet_delay":
            self.late.add(name)

    @rule(name=st.sampled_from(WORKERS))
    def start_or_end_job(self, name):
        if name in self.referee.jobs.keys() - self.endless:
            self.operator.cancel(self.referee.jobs.pop(name))
        elif name not in self.off | self.endless | self.referee.enrolled() | self.operator.roles().keys():
            with suppress(SpurError):
                self.referee.jobs[name] = self.operator.submit(name)

    @rule(index=some_node)
    def bind_a_volume(self, index):
        if (name := self.member(index)) in self.referee.enrolled() - self.referee.volumes:
            kube.volume(self.sandbox, name, name)
            self.referee.volumes.add(name)

    @rule(index=some_node)
    def start_a_pod(self, index):
        if (name := self.member(index)) in self.referee.enrolled() and kube.node(self.sandbox, name):
            self.pods += 1
            kube.pod(self.sandbox, f"{name}-{self.pods}", name)

    # What an admin does by hand

    @rule(index=some_node)
    def admin_adds(self, index):
        name = self.released[-1] if self.released and index % 3 else WORKERS[index]
        if name not in self.referee.enrolled():
            with suppress(SpurError):
                self.operator.add(name)
                self.referee.admin_added(name)
                # Until a start is recorded, only its scope shows whose it is.
                self.muddled |= not self.referee.start_is_recorded()
                self.sandbox.tick()

    @rule(index=some_node)
    def admin_removes(self, index):
        with suppress(SpurError):
            self.operator.remove(self.member(index))
            self.muddled |= not self.referee.start_is_recorded()

    @rule(then_starts=st.booleans())
    def admin_takes_down(self, then_starts):
        self.operator.down()
        self.referee.cluster_gone()
        self.sandbox.tick(2)
        self.forget_wiped_volumes()
        if then_starts and "w5" not in self.off and not self.operator.roles():
            self.operator.up("s1,w5", "s1")
            self.referee.starter, self.referee.lender = "admin", {"s1": ADMIN, "w5": ADMIN}
            self.sandbox.tick(2)

    # What must hold

    @invariant()
    def no_harm(self):
        harm = self.referee.harm if self.sandbox else []
        assert not harm, "\n".join(harm)

    def teardown(self):
        with self.cleanup:
            if self.sandbox and not self.referee.harm:
                self.historian.check()
                self.once_faults_stop()
                self.no_harm()
                self.historian.check()
                self.tally["histories"] += 1

    def once_faults_stop(self):
        for name in self.late:
            self.sandbox.nodes[name].kubelet_delay = 0
        for name in sorted(self.off | (self.late - self.referee.jobs.keys())):
            self.sandbox.nodes[name].boot()
        for name in self.referee.jobs.keys() - self.endless:
            self.operator.cancel(self.referee.jobs.pop(name))
        for name in self.referee.volumes:
            kube.delete_volume(self.sandbox, name)
        self.referee.volumes = set()
        self.sandbox.tick(2)
        settled = []
        for stack in self.stacks.values():
            if stack.cluster is None and not (stack.pools or stack.state):
                continue
            try:
                self.as_actor(stack, partial(stack.up, preview=False), command=self.to_delete_late_pools(stack))
            except PlanRefused as refusal:
                self.judge_refusal(stack, str(refusal))
                self.judge_stop(stack, refusal)
                self.tally["ended in a refusal"] += 1
                continue
            except ApplyFailed as failure:
                # A node that missed a teardown runs the old cluster's k0s, until somebody resets it by hand.
                stuck = re.search(r"(\S+) \(never registered\)", str(failure))
                if not (stuck and self.referee.unreset.issuperset(expand(stuck[1]))):
                    raise
                self.tally["ended with a node to reset"] += 1
                continue
            self.tally["converged"] += 1
            active = {node.node for node in self.operator.status().nodes if node.component_state == "active"}
            for name in [*stack.pools, *([stack.cluster_name] if stack.cluster else [])]:
                claim = stack.claim(name)
                lent = self.lent(stack.name, name) - self.inherited(stack, name)
                assert claim.owned == lent, f"{name} has not what it owned: {sorted(claim.owned)}, {sorted(lent)}"
                assert claim.members.keys() <= active
                size = size_at(stack.pools.get(name, {}), self.referee.hour)
                assert size is None or len(claim.members) <= size, f"{name} has more than its terms allow"
            kept = {node for name in stack.pools for node in stack.claim(name).members if kube.node(self.sandbox, node)}
            assert not (closed := [node for node in kept if kube.is_cordoned(self.sandbox, node)]), (
                f"cordoned: {closed}"
            )
            assert not (again := self.as_actor(stack, stack.preview)).changed, (again.changed, again.text)
            settled.append(stack)
        if self.stacks["team"] in settled and not self.endless:
            self.as_actor(team := self.stacks["team"], team.destroy, destroy=True)
            assert not team.state

    def to_delete_late_pools(self, stack):
        """Return the command that names the nodes of the deleted pools that were declared in an `apply`."""
        gone = [name for kind, name in stack.state if kind == "pool" and stem(name) not in map(stem, stack.pools)]
        late = [stack.claim(name) for name in gone if stack.claim(name).late or self.was_late(stack, name)]
        return Command(allowed=frozenset(node for claim in late for node in (*claim.members, *claim.releasing)))

    @staticmethod
    def was_late(stack, pool):
        membership = stack.state.get(("pool-membership", pool))
        return membership and json.loads(membership.outputs[keys.PLAN]).get("late")

    def judge_refusal(self, stack, text):
        replaced = self.referee.starter != "platform" or self.muddled or stack.cluster is None
        # Spur's own doing, if all founders but one are missing as it gives out roles.
        alone = "single" in self.operator.roles().values() and "Its other nodes were missing" in text
        sharing = {name for name in self.endless & self.referee.enrolled() if not self.referee.is_waiting(name)}
        busy = sharing and "[batch-jobs]" in text
        assert IMPOSSIBLE.search(text) or alone or busy or (replaced and ANOTHER_CLUSTER.search(text)), text

    def judge_stop(self, stack, stop):
        """Of a whole update that met no fault, unless that Kubernetes was away."""
        if isinstance(stop, ApplyFailed) and AT_A_LIMIT.search(str(stop)):
            self.referee.harm.append(f"{stack.name} passed a limit in its plan, and was then stopped by it: {stop}")
        program, hour = self.unedited.get(stem(stack.name), (None, None))
        if isinstance(stop, PlanRefused) and program == self.program(stack) and hour != self.referee.hour:
            set_hour(self.sandbox, hour)
            with suppress(PlanRefused):
                self.as_actor(stack, stack.preview)
                self.referee.harm.append(f"{stack.name} was refused only as time has passed: {stop}")
            set_hour(self.sandbox, self.referee.hour)

    def inherited(self, stack, name):
        """Nodes of an earlier pool of this name, which are the cluster's to remove."""
        return self.referee.dropped["deleted", owner(stack.name, name)] - stack.claim(name).owned

    # Plumbing

    def member(self, index):
        members = sorted(self.referee.enrolled() - {"s1"}) or WORKERS
        return members[index % len(members)]

    def lent(self, stack, resource):
        return self.referee.lent_by(owner(stack, resource))

    def name_of(self, pool):
        """What the program calls it by now."""
        declared = (name for stack in self.stacks.values() for name in stack.pools)
        return next((name for name in declared if name.startswith(pool)), pool)

    def holder(self, node):
        """The stack that lent it, and its pool if the program has that."""
        stack, resource = self.referee.lender.get(node, ADMIN)
        pools = self.stacks[stack].pools if stack in self.stacks else ()
        return stack, next((name for name in pools if stem(name) == resource), None)

    @staticmethod
    def without(inputs, node):
        if names(inputs, node) and len(inputs["nodes"]) > 1:
            return inputs | {"nodes": [name for name in inputs["nodes"] if name != node]}
        size = {"size": max(inputs["size"] - 1, 0)} if "size" in inputs else {}
        return inputs | {"exclude": [*inputs.get("exclude", ()), node]} | size

    @staticmethod
    def program(stack):
        return stack.name, stack.cluster, dict(stack.pools)

    def edit(self, name, run, pools, scope=None, limits=None):
        """A pool whose inputs are None is deleted."""
        stack = self.stacks[name]
        before = stack.cluster, stack.pools
        kept = {pool: {key: had[key] for key in OPTIONS if key in had} for pool, had in stack.pools.items()}
        stack.pools = {pool: kept.get(pool, {}) | inputs for pool, inputs in (stack.pools | pools).items() if inputs}
        if scope and scope != set(stack.cluster["nodes"]):
            stack.cluster = stack.cluster | {"nodes": sorted(scope), "control_plane_nodes": "s1"}
        if limits is not None:
            stack.cluster = stack.cluster | {"limits": limits}
        refused = isinstance(self.run(name, run), PlanRefused)
        if run.undo == "always" or (run.undo == "if refused" and refused):
            self.stacks[name].cluster, self.stacks[name].pools = before

    def run(self, name, run, destroy=False):
        """Return what stopped it."""
        stack, other = self.stacks[name], "team" if name == "platform" else "platform"
        flags, self.applied[name] = self.flags(stack, *run.part) if run.part else {}, None
        is_whole = not (flags or destroy) and run.command == PLAIN
        if not is_whole or self.unedited.get(name, [None])[0] != self.program(stack):
            self.unedited.pop(name, None)
        program = stack.cluster, stack.pools
        overtake = partial(self.overtake, name, self.last_run.get(name, program), dict(stack.state))
        self.last_run[name] = program
        missing = [] if destroy else self.missing_pools(stack, run.command)
        flags |= {"arguments": run.command.arguments, "cut_short": missing, "goes_on": run.command.goes_on_after_errors}
        self.tally["programs that were cut short"] += bool(missing)
        self.tally["commands that could not be read"] += run.command.arguments is None
        action = partial(stack.destroy, **flags) if destroy else partial(stack.up, preview=False, **flags)
        race = partial(self.run, other, Run())
        self.faults.arm(*run.fault or (None,), race=race, cancel=stack.cancel, overtake=overtake)
        try:
            self.as_actor(stack, action, destroy, run.command, missing)
        except (PlanRefused, ApplyFailed, Crash) as stop:
            self.tally[f"updates that stopped: {type(stop).__name__}"] += 1
            self.tally["updates that a limit stopped"] += bool(AT_A_LIMIT.search(str(stop)))
            if run.fault in (None, (UNREACHABLE,)) and is_whole:
                self.judge_stop(stack, stop)
            return stop
        finally:
            self.faults.arm(None)
            self.forget_wiped_volumes()
            self.muddled |= self.referee.left_behind_before_the_start_is_recorded()
        self.tally["updates that succeeded"] += 1
        if is_whole and stack is self.stacks[name]:
            self.applied[name] = dict(stack.pools)
            self.unedited[name] = self.program(stack), self.referee.hour
            if run.fault != (UNREACHABLE,):
                self.auditor.program_applied(stack)
                self.referee.program_applied(stack)
        return None

    @staticmethod
    def missing_pools(stack, command):
        """Return the pools that a failure keeps from being declared.

        With no flag the SDK fails the program, and Pulumi may still delete a late pool that the state has.
        """
        late = [name for name, inputs in stack.pools.items() if inputs.get("late") and command.cuts_short]
        if command.goes_on_after_errors:
            return late
        return [name for name in late if ("pool", name) in stack.state and stack.claim(name).late]

    def overtake(self, name, program, state_at_start):
        """Put the last program back, and run it while this run is still going. The later state is what lasts."""
        earlier = self.stacks[name]
        has_stored_its_plans = earlier.state != state_at_start and all(
            ("pool", pool) in earlier.last.seen for pool in earlier.pools if not self.referee.run.destroying
        )
        later = self.stacks[name] = copy.copy(earlier)
        later.state, later.pending_deletes = dict(earlier.state), list(earlier.pending_deletes)
        later.cluster, later.pools = program[0], dict(program[1])
        self.watch(later)
        earlier.on_claim = lambda key, before, after: None
        has_finished = self.run(name, Run()) is None
        marks = {details.update for details in record.read(self.api_server.api).details.holders.values()}
        if not (later.last.session.update.id in marks or (has_finished and has_stored_its_plans)):
            raise Crash  # neither run has left the other a trace, and docs/reference/verification.md says so
        self.referee.run.overtaken = True
        self.tally["updates that were overtaken"] += 1

    @staticmethod
    def flags(stack, flag, index):
        pools = sorted({*stack.pools, *(name for kind, name in stack.state if kind == "pool")})
        resources = [*(("pool", name) for name in pools), ("cluster" if stack.cluster else "reference", "main")]
        claim = kind, name = resources[index % len(resources)]
        membership = (f"{kind}-membership", name)
        whole = [claim, membership, (f"{kind}-removal", name)]
        chosen = {"claim": [claim], "membership": [membership], "both": whole[:2], "whole": whole}[flag.split()[1]]
        if flag.startswith("replace"):
            return {"replaces": chosen}
        if kind == "pool" and name not in stack.pools and claim in chosen:
            chosen = whole  # the engine deletes nothing from under its dependents
        return {"targets": chosen.__contains__}

    def as_actor(self, stack, action, destroy=False, command=PLAIN, missing=()):
        referee = self.referee
        stack.pools = dict(sorted(stack.pools.items(), key=lambda item: bool(item[1].get("late"))))
        for name, inputs in stack.pools.items():
            if stem(name) in self.aliased:
                stack.pools[name] = inputs | {"aliases": [stem(name) if "-" in name else f"{name}-b"]}
            elif "aliases" in inputs:
                stack.pools[name] = inputs | {"aliases": []}
        outer = referee.run, self.auditor.balance
        referee.settle_takeovers()  # a run that is overtaken may just have put one on record
        referee.run_begins(stack, command, missing, destroying=destroy)
        referee.settle_takeovers()
        self.auditor.run_begins(stack)
        try:
            with mock.patch.dict(self.sandbox.environment, SPUR_ALLOW_WIPE=",".join(sorted(command.allowed))):
                return action()
        finally:
            referee.run, self.auditor.balance = outer
            referee.settle_takeovers()

    def forget_wiped_volumes(self):
        if self.referee.volumes:
            self.referee.volumes &= {pv["spec"]["claimRef"]["name"] for pv in self.api_server.api.list(kube.VOLUMES)}
