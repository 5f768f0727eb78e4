"""A site with no I/O on which people edit programs: pools are deleted, renamed, or declared by a second stack."""

from dataclasses import replace

from pulumi_spur_provider.converge.members import record_with_claim
from pulumi_spur_provider.plan.model.fleet import Machine, Node, Queue
from pulumi_spur_provider.plan.model.pods import Pod
from pulumi_spur_provider.plan.model.program import Declaration
from pulumi_spur_provider.plan.syntax.hostlist import expand
from pulumi_spur_provider.plan.syntax.times import instant, moment

from .rounds import CLUSTER, Site

REFERENCE = "reference"
SCOPE = {"nodes": "svc[1-2]"}


def alike(names, partition="work", gpus=None, **labels):
    """Machines with 8 CPUs, and no label but these."""
    return {name: Node(Machine((partition,), labels, (), 8, 32768, gpus or {})) for name in expand(names)}


class EditableSite(Site):
    """Adds what edits meet: budgets, reservations, a queue and deleted pools. `wiped` has every node ever wiped."""

    def __init__(self, nodes):
        self.wiped, self.budgets, self.reservations, self.waiting_jobs = set(), (), (), ()
        super().__init__(nodes)

    def set_time(self, when):
        self.now = moment(instant(when))

    def relabel(self, name, **labels):
        node = self.nodes[name]
        self.nodes[name] = replace(node, machine=replace(node.machine, labels=node.machine.labels | labels))

    def workloads(self):
        return replace(super().workloads(), budgets=self.budgets)

    def observe(self, **fields):
        observed = super().observe(**{"queue": lambda: Queue(self.waiting_jobs)} | fields)
        return replace(observed, fleet=replace(observed.fleet, reservations=self.reservations))

    def delete_pool(self, token, claim):
        """Wipe the nodes that nobody has taken from a deleted pool, each of which the gate must allow."""
        everyone = claim.releasing | claim.members
        ours = sorted(name for name in everyone.keys() & self.enrolled if self.record.owners.get(name) == token)
        dropped = {name: everyone[name].but(dropped_in=claim.revision + 1, taker=None) for name in ours}
        emptied = self.claims[token] = claim.model_copy(update={"members": {}, "releasing": dropped})
        self.record = record_with_claim(emptied, self.observe(token=token))
        for name in ours:
            assert self._remove(token, name), name
        self._enrol(token, emptied, ())
        self.record = self.record.without_holder(token)
        self.claims = {each: kept for each, kept in self.claims.items() if each != token}

    def _wipe(self, token, name):
        self.wiped.add(name)
        super()._wipe(token, name)


class EditedSite(EditableSite):
    """`cluster` and `pools` are the inputs just as they are given."""

    def __init__(self, nodes, pools=None, cluster=None, at=None):
        self.forgotten, self.other_stack = {}, ("acme/team/prod", REFERENCE, {}, {})
        super().__init__(alike("svc[1-2]", "services") | nodes)
        if at:
            self.set_time(at)
        self.cluster, self.pools = SCOPE | (cluster or {}), pools or {}
        self.up()

    def preview(self):
        run = self.plan(is_unattended=False)
        assert not run.errors, run.report.errors
        return run

    def refusal(self):
        """Return a preview that must be refused."""
        run = self.plan(is_unattended=False)
        assert run.errors
        return run

    def up(self):
        before = self.claims
        run = super().up()
        assert not run.errors, run.report.errors
        for token in sorted(before.keys() - run.claims.keys()):
            self.delete_pool(token, before[token])
        return run

    @property
    def is_settled(self):
        """Whether another update would do nothing."""
        run = self.preview()
        has_work = any(claim.effects.has_work for claim in run.claims.values())
        return not (run.is_update or has_work) and run.claims.keys() == self.claims.keys()

    def states(self, pool="p"):
        return {name: member.state for name, member in self.claims[pool].shown.items()}

    def switch_stacks(self):
        """Go from the cluster's stack to one that only refers to the cluster, or back."""
        this_stack = self.stack, self.anchor, self.pools, self.claims
        self.stack, self.anchor, self.pools, self.claims = self.other_stack
        self.other_stack = this_stack

    def forget(self, name, *, is_noticed):
        """Shut a machine down, under a Spur that then forgets it. Kubernetes notices after its grace period."""
        self.forgotten[name] = self.nodes.pop(name)
        if is_noticed:
            self.change(name, ready=False, reporting=False, kubelet="dead")

    def boot(self, names):
        self.nodes |= {name: self.forgotten.pop(name) for name in expand(names) if name in self.forgotten}
        super().boot(names)

    def remove_by_hand(self, name):
        self.enrolled.remove(name)
        del self.objects[name]

    def add_pod(self, name, node, **fields):
        self.pods[name] = Pod("default", name, node, **fields)

    def declarations(self):
        first = Declaration("cluster", CLUSTER, self.cluster)
        declared = [first if self.anchor == CLUSTER else Declaration("reference", REFERENCE)]
        for resource, given in self.pools.items():
            inputs = {"name": resource} | given
            declared.append(Declaration("pool", resource, inputs, name=inputs["name"]))
        return declared

    def _apply(self, token, claim):
        if token != REFERENCE:
            super()._apply(token, claim)
