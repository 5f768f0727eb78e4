"""Sites with no I/O on which people edit programs: pools are deleted, renamed, or declared by another stack.

`EditedSite` has one program at a time. Any number of `PureStack`s share a `LendingSite`, and a refused plan raises.
"""

from dataclasses import replace
from types import SimpleNamespace

from pulumi_spur_provider.converge.members import describe_broken_limits, record_entry, record_with_claim
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.model.fleet import Machine, Node, Queue, Reservation
from pulumi_spur_provider.plan.model.pods import Pod
from pulumi_spur_provider.plan.model.program import Declaration
from pulumi_spur_provider.plan.syntax.diagnostics import as_lines
from pulumi_spur_provider.plan.syntax.hostlist import expand
from pulumi_spur_provider.plan.syntax.times import instant, moment
from pulumi_spur_provider.plan.syntax.values import seconds

from .rounds import CLUSTER, Site
from .stack import PlanRefused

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


class LendingSite(EditableSite):
    """It has g[1-6] in partition gpu, and c[1-2] in cpu. `platform` is the stack that has the cluster.

    No two stacks may have a pool of the same name, as that is its token.
    """

    def __init__(self, limits=None, at="2027-03-01T09:00Z", gpu_nodes="g[1-6]"):
        self.platform = self.acting = PureStack(self, self.stack, cluster={"nodes": "svc[1-2]", "limits": limits})
        self.platform.cluster["control_plane_nodes"] = "svc1"
        super().__init__(alike(gpu_nodes, "gpu", {"mi300x": 8}) | alike("c[1-2]", "cpu"))
        self.platform.claims = self.claims
        self.set_time(at)

    def add_node(self, name, labels):
        self.nodes |= alike(name, "cpu", **labels)

    def end_jobs(self, names):
        self.resume(names)

    def reserve(self, names, start, duration):
        begins = moment(instant(start))
        self.reservations += (Reservation("work", begins, begins + seconds(duration), frozenset(expand(names))),)

    def owner_of(self, name):
        """Return the stack and the resource that the owner record names."""
        holder = self.record.holders[self.record.owners[name]]
        return holder.stack, holder.resource

    def declarations(self):
        stack = self.acting
        first = Declaration("cluster" if stack.cluster else "reference", stack.anchor, stack.cluster or {})
        pools = [Declaration("pool", name, given | {"name": name}, name=name) for name, given in stack.pools.items()]
        return [first, *pools]

    def act_for(self, stack):
        self.acting, self.stack, self.anchor, self.claims = stack, stack.name, stack.anchor, stack.claims

    def _apply(self, token, claim):
        """Apply a claim, which must pass the checks that an update makes as it writes the owner record."""
        if token != CLUSTER and token == self.anchor:
            return  # a reference has no membership
        observed = self.observe(token=token)
        if token != CLUSTER:
            task = SimpleNamespace(claim=claim, controller=SimpleNamespace(fleet=lambda: observed.fleet))
            assert not self.record.conflicts(token, record_entry(claim, observed), claim.takes, claim.anchor)
            assert not describe_broken_limits(task, observed)
        super()._apply(token, claim)

    def _remove(self, token, name):
        """Wipe a node. The gate may refuse that only if a later plan of this update has taken the node."""
        has_moved = self.record.owners[name] in self.claims.keys() - {token}
        is_wiped = super()._remove(token, name)
        assert is_wiped != has_moved, name
        return is_wiped


class PureStack:
    """`cluster` is a ScopedK0sCluster's inputs, or None for `get`. `pools` has each NodePool's by name."""

    def __init__(self, site, name, pools=None, cluster=None):
        self.site, self.name, self.pools, self.cluster = site, name, pools or {}, cluster
        self.anchor = CLUSTER if cluster else f"reference of {name}"
        self.claims = {}

    def members(self, pool):
        return {name: member.state for name, member in self.claims[pool].shown.items()}

    def preview(self):
        self.site.act_for(self)
        return _accepted(self.site.plan(is_unattended=False))

    def up(self):
        self.site.act_for(self)
        run = _accepted(self.site.up())
        for token in self.claims.keys() - run.claims.keys():
            self.site.delete_pool(token, self.claims[token])
        kept = (token for token in run.claims if token == self.anchor or token in self.pools)
        self.claims = {token: _through_the_state(run.claims[token]) for token in kept}
        return run

    @property
    def is_settled(self):
        """Whether one more update would change no resource."""
        run = self.preview()
        has_wipes = any(claim.effects.wipe for claim in run.claims.values())
        return not run.is_update and not has_wipes and run.claims.keys() == self.claims.keys()


def _accepted(run):
    if run.report.errors:
        raise PlanRefused(as_lines(run.report.errors), run.report)
    return run


def _through_the_state(claim):
    return stored.load(type(claim), claim.dump(), "the state")
