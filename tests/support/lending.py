"""Stacks that share a site, and whose programs are edited and applied with no I/O. A refused plan raises."""

from types import SimpleNamespace

from pulumi_spur_provider.converge.members import describe_broken_limits, record_entry
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.model.fleet import Reservation
from pulumi_spur_provider.plan.model.program import Declaration
from pulumi_spur_provider.plan.syntax.diagnostics import as_lines
from pulumi_spur_provider.plan.syntax.hostlist import expand
from pulumi_spur_provider.plan.syntax.times import instant, moment
from pulumi_spur_provider.plan.syntax.values import seconds

from .edits import EditableSite, alike
from .rounds import CLUSTER
from .stack import PlanRefused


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
