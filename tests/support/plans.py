"""Calling `plan` with a fleet that is written out, and nothing running."""

from dataclasses import replace

from pulumi_spur_provider.plan.choice.availability import Neighbours
from pulumi_spur_provider.plan.membership.cluster import plan_cluster
from pulumi_spur_provider.plan.membership.pool import plan_pool
from pulumi_spur_provider.plan.model.fleet import Abilities, ClusterStatus, Component, Fleet, Job, Machine, Node
from pulumi_spur_provider.plan.model.observation import Observation
from pulumi_spur_provider.plan.model.program import Program
from pulumi_spur_provider.plan.specs import inputs
from pulumi_spur_provider.plan.specs.specs import ClusterSpec, PoolSpec
from pulumi_spur_provider.plan.syntax import command
from pulumi_spur_provider.plan.syntax.diagnostics import Report, as_lines
from pulumi_spur_provider.plan.syntax.hostlist import expand, fold
from pulumi_spur_provider.plan.syntax.times import instant, moment

from .codes import Said


def plain_up():
    return command.parse(["up"], {})


def machines(names, partition, cpus, gpus=0, **labels):
    """Zones go a, b, c, a, ... in the order given."""
    return {
        name: Node(
            Machine(
                (partition,), {"zone": "abc"[i % 3]} | labels, (), cpus, cpus * 4096, {"mi300x": gpus} if gpus else {}
            )
        )
        for i, name in enumerate(expand(names))
    }


NODES = (
    machines("svc[1-4]", "services", 8)
    | machines("cpu[1-12]", "batch", 32, kind="cpu")
    | machines("gpu[01-06]", "gpu", 128, gpus=8, kind="gpu")
)


def fleet(*, busy="", missing="", states=None, labels=None, v080=False, nodes=NODES):
    nodes = {name: node for name, node in nodes.items() if name not in expand(missing)}
    for name, (state, reason) in (states or {}).items():
        nodes[name] = replace(
            nodes[name], **({"reservation": reason} if state == "reserved" else {"state": state, "reason": reason})
        )
    for name, changed in (labels or {}).items():
        machine = nodes[name].machine
        nodes[name] = replace(nodes[name], machine=replace(machine, labels=machine.labels | changed))
    jobs = tuple(Job(number, "train", "nobody", frozenset([name])) for number, name in enumerate(expand(busy), 1))
    return Fleet(nodes, jobs, abilities=Abilities(changes_members=not v080))


def running(base, cluster, *pools, also=""):
    """The fleet once these claims have been applied."""
    members = {name for claim in (cluster, *pools) for name in claim.members} | set(expand(also))
    roles = {name: cluster.members[name].role if name in cluster.members else "worker" for name in members}
    components = {name: Component(role, "active") for name, role in roles.items() if name in base.nodes}
    return replace(base, cluster=ClusterStatus("ready", cluster.control_plane, frozenset(members), components))


class Outcome(Said):
    def __init__(self, claim, report):
        self.claim, self.report = claim, report
        self.error, self.warning = as_lines(report.errors), as_lines(report.warnings)
        self.note = as_lines(report.notes)

    @property
    def accepted(self):
        assert not self.error
        return self.claim

    @property
    def names(self):
        return fold(self.accepted.members)


def cluster(on=None, before=None, program=None, **given):
    report = Report()
    spec = inputs.parse(ClusterSpec, given, report)
    observed = Observation(on or fleet(), "cluster-token", command=plain_up, program=program or Program())
    return Outcome(spec and plan_cluster(spec, before, observed, report), report)


HOME = cluster(nodes="svc[1-2]").accepted


def pool(on=None, before=None, earlier=(), home=HOME, at=None, **given):
    """`at` is the time, which only a plan with terms asks for."""
    report = Report()
    site = Observation(on or fleet(), "pool-token", command=plain_up, clock=lambda: moment(instant(at)))
    spec = inputs.parse(PoolSpec, {"name": "p"} | given, report)
    neighbours = Neighbours(home, "cluster-token", tuple(earlier))
    return Outcome(spec and plan_pool(spec, before, neighbours, site, report), report)
