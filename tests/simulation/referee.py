"""Watches what the providers send to Spur, and keeps its own account of who lent which node and why it may go."""

from collections import defaultdict

from pulumi_spur_provider.plan.syntax.hostlist import expand
from pulumi_spur_provider.plan.syntax.labels import WAITING
from support import kube

from .terms import has_ended, size_at

ADMIN = ("admin", "")


def stem(name):
    """A stack that is renamed, or a pool that has an alias, gains a suffix and stays who it was."""
    return name.rpartition("/")[2].partition("-")[0]


def owner(stack_name, resource):
    return stem(stack_name), stem(resource)


def inputs_of(stack, resource):
    if resource == stack.cluster_name:
        return stack.cluster
    return next((inputs for name, inputs in stack.pools.items() if stem(name) == resource), None)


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
        self.actor = None  # the stack whose providers are running
        self.destroying = False
        self.starter = None  # who started the running cluster
        self.lender = {}  # node to the stack and resource that enrolled it, or took it over
        self.takers = defaultdict(set)  # node to the resources that have planned to take it over, and may
        self.claims = {}  # resource to its last claim, which outlasts a replacement
        self.dropped = defaultdict(set)  # resource to the nodes that its program let go
        self.added = set()  # by the run in progress
        self.renamed = set()  # the nodes of a pool that the run in progress only renames
        self.relabelled = set()
        self.unreset = set()  # members that were off as their cluster was taken down
        self.jobs = {}
        self.volumes = set()
        self.tally = tally
        sandbox.intercept = self._watch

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
                self.added.add(name)
        if method in ("ClusterRemoveNodes", "ClusterDown"):
            self.settle_takeovers()
            self.expect(not stack.last.session.lifetime.cancelled.is_set(), f"sent {method} after a cancel")
        if method == "ClusterRemoveNodes":
            self._judge_removal(stack, acting, request.nodes)
        if method == "ClusterDown":
            self.expect(self.destroying, "took the cluster down, and the program has it")
            self.expect(self.starter == acting[0], f"took down a cluster that {self.starter} started")
            visitors = {node for node in self.enrolled() if self.lender.get(node, ADMIN)[0] not in (acting[0], "admin")}
            if self.faults.kubernetes_is_unreachable:  # a stated limit: the state shows no adoption since
                visitors -= {node for kind, name in stack.state if kind == "pool" for node in self._held(stack, name)}
            self.expect(not visitors, f"wiped {visitors} of another stack")
            self.cluster_gone()
        return proceed()

    @staticmethod
    def _held(stack, pool):
        claim = stack.claim(pool)
        return claim.members.keys() | claim.releasing.keys()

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
        if not self.destroying:
            self.expect(not self._is_wanted(stack, acting, name), f"wiped {name}, which the program wants")
            if inputs_of(stack, acting[1]) and self._ready(name) is not None:
                unready = self._unready_replacements(acting)
                self.expect(not unready, f"wiped {name} before its replacement {unready} was Ready")

    def _is_wanted(self, stack, acting, name):
        current = [each for each in (stack.cluster or {}, *stack.pools.values()) if not has_ended(each, self.hour)]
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
        return {name for name, ready in workers.items() if ready is None or (name in self.added and not ready)}

    def _ready(self, name):
        """None if no kubelet has ever reported for it."""
        conditions = (kube.node(self.sandbox, name) or {}).get("status", {}).get("conditions", ())
        return next((each["status"] == "True" for each in conditions if each["type"] == "Ready"), None)

    def expect(self, condition, harm):
        if not condition:
            self.harm.append(f"{self.actor.acting} {harm}")
