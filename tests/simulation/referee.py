"""Watches what the providers send to Spur, and keeps its own account of who lent which node and why it may go."""

from collections import defaultdict

from pulumi_spur_provider.plan.syntax.hostlist import expand
from support import kube

ADMIN = ("admin", "")


class Referee:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.harm = []
        self.actor = None  # the stack whose providers are running
        self.starter = None  # who started the running cluster
        self.lender = {}  # node to the stack and resource that enrolled it
        self.dropped = defaultdict(set)  # resource to the nodes that an edit of its program let go
        self.jobs = {}
        self.volumes = set()
        self.destroying = False
        sandbox.intercept = self._watch

    def lent_by(self, owner):
        enrolled = self.enrolled()
        return {name for name, lender in self.lender.items() if lender == owner and name in enrolled}

    def enrolled(self):
        status = self.sandbox.operator.status()
        return set() if status.phase == "down" else {*status.member_nodes, *(node.node for node in status.nodes)}

    def claim_stored(self, stack, name, before, after):
        owner, inputs = (stack.name, name), stack.pools.get(name, stack.cluster)
        self.dropped[owner] -= after.members.keys()
        for node in before.members.keys() - after.members.keys() if before else ():
            shrunk = inputs.get("size") is not None and inputs["size"] < len(before.members)
            unnamed = "nodes" in inputs and node not in inputs["nodes"]
            reselected = inputs.get("selector") != before.spec.selector
            if shrunk or unnamed or reselected or node in inputs.get("exclude", ()):
                self.dropped[owner].add(node)
        if name not in stack.pools:  # naming a member that an admin added brings it into the cluster's scope
            self.lender |= {node: owner for node in after.members if self.lender.get(node) == ADMIN}

    def admin_added(self, name):
        # A node that we have recorded is ours, whoever sends the call.
        self.lender[name] = kube.owners(self.sandbox).get(name, ADMIN)

    def cluster_gone(self):
        self.starter, self.lender = None, {}
        self.dropped.clear()

    def _watch(self, method, request, proceed):
        stack = self.actor
        if method == "ClusterUp":
            self._expect(request.nodes.strip(), "sent an empty scope")
            answer = proceed()
            self.starter, self.lender = stack.name, dict.fromkeys(expand(request.nodes), stack.acting)
            return answer
        if method == "ClusterAddNodes" and request.nodes:
            enrolled = self.enrolled()
            for name in expand(request.nodes):
                held = self.lender.get(name) if name in enrolled else None
                self._expect(held in (None, stack.acting, ADMIN), f"gave {name} two owners: {held} has it")
                self.lender[name] = held or stack.acting
        if method == "ClusterRemoveNodes":
            self._judge_removal(stack, request)
        if method == "ClusterDown":
            self._expect(self.destroying, "took the cluster down, and the program has it")
            self._expect(self.starter == stack.name, f"took down a cluster that {self.starter} started")
            visitors = {
                node for node in self.enrolled() if self.lender.get(node, ADMIN)[0] not in (stack.name, "admin")
            }
            self._expect(not visitors, f"wiped {visitors} of another stack")
            self.cluster_gone()
        return proceed()

    def _judge_removal(self, stack, request):
        name, lender = request.nodes, self.lender.get(request.nodes)
        self._expect(len(expand(name)) == 1, "removed several nodes in one call")
        # The cluster finishes what a deleted pool could not.
        deleted = lender is not None and name in self.dropped["deleted", lender]
        inherited = deleted and stack.acting[1] == stack.cluster_name
        self._expect(lender == stack.acting or inherited, f"wiped {name}, which belongs to {lender}")
        self._expect(deleted or name in self.dropped[lender], f"wiped {name}, which no program dropped")
        self._expect(name not in self.jobs, f"tried to wipe {name} under a batch job")
        self._expect(name not in self.volumes, f"wiped {name} with a local volume")

    def _expect(self, condition, harm):
        if not condition:
            self.harm.append(f"{self.actor.acting} {harm}")
