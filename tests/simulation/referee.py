"""Watches what the providers send to Spur, and keeps its own account of who lent which node and why it may go."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from pulumi_spur_provider.plan.syntax.hostlist import expand
from pulumi_spur_provider.plan.syntax.labels import WAITING
from support import kube

from .terms import has_ended, size_at

ADMIN = ("admin", "")
SELECTING = ("nodes", "selector", "size", "exclude")


class Command(NamedTuple):
    """How the engine is run."""

    arguments: tuple | None = ()  # None if they cannot be read
    allowed: frozenset = frozenset()  # by SPUR_ALLOW_WIPE
    cuts_short: bool = False  # a failure keeps the pools that are in an `apply` from being declared

    @property
    def may_hide_the_program(self):
        return self.arguments != ()

    @property
    def goes_on_after_errors(self):
        return self.arguments is None or "--continue-on-error" in self.arguments


PLAIN = Command()


@dataclass
class Watched:
    """The referee's notes on one run."""

    stack: object
    destroying: bool
    command: Command
    edited: set  # the resources whose selection is new in this run
    added: set = field(default_factory=set)
    added_by_edits: set = field(default_factory=set)
    overtaken: bool = False


def stem(name):
    """A stack that is renamed, or a pool that has an alias, gains a suffix and stays who it was."""
    return name.rpartition("/")[2].partition("-")[0]


def owner(stack_name, resource):
    return stem(stack_name), stem(resource)


def inputs_of(stack, resource):
    if resource == stack.cluster_name:
        return stack.cluster
    return next((inputs for name, inputs in declared_pools(stack).items() if stem(name) == resource), None)


def declared_pools(stack):
    """Return those that the run in progress declares, sooner or later."""
    return {name: inputs for name, inputs in stack.pools.items() if name not in stack.last.cut_short}


def selections_of(stack):
    resources = stack.pools | ({stack.cluster_name: stack.cluster} if stack.cluster else {})
    return {owner(stack.name, name): [inputs.get(key) for key in SELECTING] for name, inputs in resources.items()}


def names(inputs, node):
    return node in inputs.get("nodes", ()) and node not in inputs.get("exclude", ())


def program_drops(inputs, before, node, hour):
    """By an edit, or by a term."""
    shrunk = (size := size_at(inputs, hour)) is not None and size < len(before.members)
    unnamed = "nodes" in inputs and node not in inputs["nodes"]
    return shrunk or unnamed or inputs.get("selector") != before.spec.selector or node in inputs.get("exclude", ())


class Referee:
    def __init__(self, sandbox, faults, tally):
        self.sandbox, self.faults = sandbox, faults
        self.harm = []
        self.hour = 0
        self.run = None  # the one whose providers are running
        self.starter = None  # who started the running cluster
        self.lender = {}  # node to the stack and resource that enrolled it, or took it over
        self.takers = defaultdict(set)  # node to the resources that have planned to take it over, and may
        self.claims = {}  # resource to its last claim, which outlasts a replacement
        self.dropped = defaultdict(set)  # resource to the nodes that its program let go
        self.selections = defaultdict(list)  # resource to those that it has had since its stack's last whole update
        self.retained = set()  # the pools that were applied with retain_on_delete, and have had it since
        self.renamed = set()  # the nodes of a pool that the run in progress only renames
        self.relabelled = set()
        self.unreset = set()  # members that were off as their cluster was taken down
        self.jobs = {}
        self.volumes = set()
        self.tally = tally
        sandbox.intercept = self._watch
        faults.on_eviction = lambda pod: self._judge_timing("drained", pod.partition("-")[0])

    @property
    def actor(self):
        return self.run.stack

    def run_begins(self, stack, command, missing, *, destroying):
        selections = {} if destroying else selections_of(stack)
        edited = {who for who, selection in selections.items() if selection not in self.selections[who]}
        for who in edited:
            self.selections[who].append(selections[who])
        if not destroying:
            self.retained -= {owner(stack.name, name) for name, each in stack.pools.items() if not each.get("retained")}
        for (kind, name), resource in stack.state.items():
            if kind != "pool" or resource.retained:
                continue
            who = owner(stack.name, name)
            self.retained.discard(who)
            if who not in selections:
                self.dropped["deleted", who] |= self.lent_by(who)
            elif stem(name) in map(stem, missing):
                self.dropped["deleted", who] |= self.lent_by(who) & command.allowed
        self.run = Watched(stack, destroying, command, edited)

    def program_applied(self, stack):
        selections = selections_of(stack)
        for who in self.selections:
            if who[0] == stem(stack.name):
                self.selections[who] = [selections.get(who)]
        self.retained |= {owner(stack.name, name) for name, inputs in stack.pools.items() if inputs.get("retained")}

    def lent_by(self, lender):
        enrolled = self.enrolled()
        return {name for name, each in self.lender.items() if each == lender and name in enrolled}

    def enrolled(self):
        status = self.sandbox.operator.status()
        return set() if status.phase == "down" else {*status.member_nodes, *(node.node for node in status.nodes)}

    def claim_stored(self, stack, name, after):
        self.settle_takeovers()
        who, inputs = owner(stack.name, name), inputs_of(stack, stem(name))
        before, self.claims[who] = self.claims.get(who), after
        self.dropped[who] -= after.members.keys()
        if before:
            self.dropped[who] |= {
                n for n in before.members.keys() - after.members.keys() if program_drops(inputs, before, n, self.hour)
            }
        for node in after.owned:
            if (giver := self.lender.get(node, who)) != who and self._may_take(stack, who, node, giver):
                self.takers[node].add(who)

    def _may_take(self, stack, taker, node, giver):
        adopts, is_cluster = inputs_of(stack, taker[1]).get("adopt"), taker[1] == stack.cluster_name
        if giver == ADMIN:  # naming a member that an admin added brings it into the cluster's scope
            return adopts or is_cluster
        if node in self.dropped["deleted", giver]:
            return True
        if giver[0] != taker[0]:
            # Until its start is recorded, a cluster looks like one made by hand, whose workers can be adopted.
            return adopts and (giver[1] != stack.cluster_name or not self.start_is_recorded())
        inputs = inputs_of(stack, giver[1])
        return (
            inputs is None or node in self.dropped[giver] or program_drops(inputs, self.claims[giver], node, self.hour)
        )

    def start_is_recorded(self):
        return "s1" in kube.owners(self.sandbox)

    def left_behind_before_the_start_is_recorded(self):
        """With no cluster on record to leave it to, a deleted pool's node is a member that nothing explains."""
        deleted = {name for key, names in self.dropped.items() if key[0] == "deleted" for name in names}
        if not deleted or self.start_is_recorded():
            return False
        return bool((deleted & self.enrolled()) - kube.owners(self.sandbox).keys())

    def settle_takeovers(self):
        """A node changes hands with no call to Spur. The record is believed only where the programs allow it."""
        if any(self.takers.values()):
            for node, recorded in kube.owners(self.sandbox).items():
                if (taker := owner(*recorded)) in self.takers[node]:
                    self.takers[node].remove(taker)
                    self._lend(node, taker)

    def _lend(self, node, lender):
        if (giver := self.lender.get(node)) != lender:
            self.dropped["deleted", giver].discard(node)
        self.lender[node] = lender

    def admin_added(self, name):
        # A node that we have recorded is ours, whoever sends the call.
        self._lend(name, owner(*kube.owners(self.sandbox).get(name, ADMIN)))

    def cluster_gone(self):
        self.unreset |= {name for name in self.lender if not self.sandbox.nodes[name].agent.powered}
        self.starter, self.lender = None, {}
        self.dropped.clear()
        self.takers.clear()
        self.retained.clear()

    def is_waiting(self, name):
        """Whether no pod could ever run beside its job, so that calling its join off takes nothing from anybody."""
        return kube.node(self.sandbox, name) is not None and WAITING in kube.taints(self.sandbox, name)

    def _watch(self, method, request, proceed):
        stack = self.actor
        acting = stack.acting and owner(*stack.acting)
        if method == "ClusterUp":
            self.expect(request.nodes.strip(), "sent an empty scope")
            answer = proceed()
            self.starter, self.lender = acting[0], dict.fromkeys(expand(request.nodes), acting)
            return answer
        if method == "ClusterAddNodes" and request.nodes:
            self.settle_takeovers()
            enrolled = self.enrolled()
            for name in expand(request.nodes):
                held = self.lender.get(name) if name in enrolled else None
                self.expect(held in (None, acting, ADMIN), f"gave {name} two owners: {held} has it")
                self._lend(name, held or acting)
                self.run.added.add(name)
                if self._is_edited(stack, acting):
                    self.run.added_by_edits.add(name)
        if method in ("ClusterRemoveNodes", "ClusterDown"):
            self.settle_takeovers()
            self.expect(not stack.last.session.lifetime.cancelled.is_set(), f"sent {method} after a cancel")
            self.expect(not self.run.overtaken, f"sent {method} after a later update had run")
        if method == "ClusterRemoveNodes":
            self._judge_removal(stack, acting, request.nodes)
        if method == "ClusterDown":
            self._judge_teardown(acting)
            self.cluster_gone()
        return proceed()

    def _is_edited(self, stack, acting):
        """Return whether an edit, and no window, gives this resource the nodes that it adds now."""
        inputs = inputs_of(stack, acting[1]) or {}
        return acting in self.run.edited and size_at(inputs, self.hour) == inputs.get("size")

    def _judge_teardown(self, acting):
        command, members = self.run.command, self.enrolled()
        unnamed = members - command.allowed
        self.expect(self.run.destroying, "took the cluster down, and the program has it")
        self.expect(not (unnamed and command.may_hide_the_program), "took the cluster down on a doubtful command")
        if self.faults.kubernetes_is_unreachable:  # only a person's word stands in for the record
            self.expect(not unnamed, "took the cluster down without a look at the record")
            return
        self.expect(self.starter == acting[0], f"took down a cluster that {self.starter} started")
        lenders = {node: self.lender.get(node, ADMIN) for node in members}
        visitors = {node for node in members if lenders[node][0] not in (acting[0], "admin")}
        self.expect(not visitors, f"wiped {visitors} of another stack")
        retained = {node for node in unnamed if lenders[node] in self.retained}
        self.expect(not retained, f"wiped {retained} of a retained pool")
        in_scope = self.claims[acting].members.keys() | self.claims[acting].releasing.keys()
        strays = {node for node in unnamed - in_scope if lenders[node] == ADMIN}
        self.expect(not strays, f"wiped {strays}, which an admin added")

    def _judge_timing(self, verb, name):
        """Judge what holds alike for the first eviction from a node and for its wipe."""
        run, stack = self.run, self.actor
        is_unasked = run.command.may_hide_the_program and name not in run.command.allowed
        self.expect(not is_unasked, f"{verb} {name} on a doubtful command")
        if run.destroying:
            return
        expected = {("pool", pool) for pool in declared_pools(stack)}
        to_come = set(filter(stack.last.targets, expected)) - stack.last.seen.keys()
        self.expect(not to_come, f"{verb} {name} before {to_come} was declared")
        if self._ready(name) is not None:  # else it runs no pod
            unready = {node for node in run.added_by_edits if not self._ready(node)}
            self.expect(not unready, f"{verb} {name} before the new {unready} was Ready")

    def _judge_removal(self, stack, acting, name):
        lender, inputs = self.lender.get(name), inputs_of(stack, acting[1]) or {}
        self.tally["removals while a term set the size"] += size_at(inputs, self.hour) != inputs.get("size")
        self.expect(len(expand(name)) == 1, "removed several nodes in one call")
        # The cluster finishes what a deleted pool could not.
        deleted = lender is not None and name in self.dropped["deleted", lender]
        inherited = deleted and acting[1] == stack.cluster_name
        self.expect(lender == acting or inherited, f"wiped {name}, which belongs to {lender}")
        self.expect(deleted or name in self.dropped[lender], f"wiped {name}, which no program dropped")
        self.expect(name not in self.jobs or self.is_waiting(name), f"tried to wipe {name} under a batch job")
        self.expect(name not in self.volumes, f"wiped {name} with a local volume")
        self._judge_timing("wiped", name)
        if not self.run.destroying:
            self.expect(not self._is_wanted(stack, acting, name), f"wiped {name}, which the program wants")
            if inputs_of(stack, acting[1]) and self._ready(name) is not None:
                unready = self._unready_replacements(acting)
                self.expect(not unready, f"wiped {name} before its replacement {unready} was Ready")

    def _is_wanted(self, stack, acting, name):
        current = [
            each for each in (stack.cluster or {}, *declared_pools(stack).values()) if not has_ended(each, self.hour)
        ]
        if name in self.renamed or any(names(inputs, name) for inputs in current):
            return True
        inputs = inputs_of(stack, acting[1]) or {}
        if "selector" not in inputs or name in self.relabelled or name in inputs.get("exclude", ()):
            return False
        claim = self.claims[acting]
        has = self.lent_by(acting) | (claim.members.keys() - claim.owned)
        matches = inputs["selector"].items() <= self.sandbox.nodes[name].machine.labels.items()
        return matches and ((size := size_at(inputs, self.hour)) is None or len(has) <= size)

    def _unready_replacements(self, acting):
        """One that was Ready after an earlier update has done its part, whatever has become of it since."""
        workers = {name: self._ready(name) for name in self.claims[acting].owned - {"s1"}}
        return {name for name, ready in workers.items() if ready is None or (name in self.run.added and not ready)}

    def _ready(self, name):
        """None if no kubelet has ever reported for it."""
        conditions = (kube.node(self.sandbox, name) or {}).get("status", {}).get("conditions", ())
        return next((each["status"] == "True" for each in conditions if each["type"] == "Ready"), None)

    def expect(self, condition, harm):
        if not condition:
            self.harm.append(f"{self.actor.acting} {harm}")
