"""Clusters that were made by hand, with no I/O, and the program that `generate` writes for them."""

from dataclasses import replace
from types import SimpleNamespace

from pulumi_spur._cli import generate_text
from pulumi_spur_provider.plan.adoption.proposal import propose
from pulumi_spur_provider.plan.model.fleet import ClusterStatus, Component
from pulumi_spur_provider.plan.model.objects import NodeObject
from pulumi_spur_provider.plan.model.owners import OwnerRecord
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.hostlist import expand
from pulumi_spur_provider.plan.syntax.labels import HOSTNAME, Taint
from pulumi_spur_provider.plan.syntax.node_names import SAME_NAMES

from .codes import Said
from .edits import EditedSite, alike
from .histories import MIDNIGHT

OF_THE_KUBELET = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "beta.kubernetes.io/os": "linux"}


def declared_by(text):
    """Run a program with a stand-in for the SDK, and return the inputs of its cluster and of its pools."""
    cluster, pools = {}, {}

    def declare_cluster(_name, **given):
        cluster.update(given)
        return SimpleNamespace(control_plane=None)

    def declare_pool(name, cluster, **given):
        assert name not in pools
        assert hasattr(cluster, "control_plane")
        pools[name] = given
        return SimpleNamespace(hostlist=None)

    sdk = SimpleNamespace(ScopedK0sCluster=declare_cluster, NodePool=declare_pool, export=lambda *_: None)
    exec(text, {"__builtins__": {"__import__": lambda *_: sdk}})
    return cluster, pools


class Generated(Said):
    def __init__(self, observed):
        self.report = Report()
        self.proposal = propose(observed, self.report)
        self.text = self.proposal and generate_text.render(self.proposal)
        self.cluster, self.pools = declared_by(self.text) if self.text else (None, None)


class HandMadeSite(EditedSite):
    """The fleet is svc[1-3] and w[1-8]. With no `members`, the cluster was started on all of it."""

    node_names = SAME_NAMES  # as on record

    def __init__(self, members="svc1,w[1-6]", control_plane="svc1", host_name="{}"):
        self.nodes = alike("svc[1-3]", "services") | alike("w[1-8]")
        self.now, self.record, self.claims, self.cluster, self.pools = MIDNIGHT, OwnerRecord(), {}, {}, {}
        self.down, self.wiped, self.pods, self.ready_at, self.forgotten = set(), set(), {}, {}, {}
        self.volumes, self.evicted, self.budgets, self.reservations, self.waiting_jobs = [], [], (), (), ()
        self.join_seconds, self.before_wipes, self.phase = 0, lambda: None, "ready"
        self.other_stack = ("acme/team/prod", "reference", {}, {})
        self.enrolled, self.is_whole_fleet = set(expand(members) or self.nodes), not members
        self.control_plane = tuple(expand(control_plane))
        self.workers = sorted(self.enrolled.difference(self.control_plane) or self.enrolled)
        self.host_names = {name: host_name.format(name) for name in self.workers}
        self.objects = {
            host: NodeObject(OF_THE_KUBELET | {HOSTNAME: host}, **self._as_joined(name))
            for name, host in self.host_names.items()
        }

    def mark(self, names, labels=(), *taints):
        """Label and taint these members' Nodes, as with kubectl."""
        for host in map(self.host_names.get, expand(names)):
            node = self.objects[host]
            all_taints = tuple(sorted({*node.taints, *map(Taint.from_text, taints)}))
            self.objects[host] = replace(node, labels=node.labels | dict(labels), taints=all_taints)
        return self

    def observe(self, **fields):
        observed = super().observe(**{"node_names": self.node_names} | fields)
        roles = dict.fromkeys(self.control_plane, "single" if len(self.enrolled) == 1 else "controller")
        components = {
            name: Component(roles.get(name, "worker"), each.state)
            for name, each in observed.fleet.cluster.components.items()
        }
        members = frozenset(() if self.is_whole_fleet else self.enrolled)
        status = ClusterStatus(self.phase, self.control_plane, members, components)
        seen = replace(observed.seen, node_names=self.node_names)
        return replace(observed, fleet=replace(observed.fleet, cluster=status), kubernetes=seen)

    def generate(self):
        """Make what is generated this site's program."""
        generated = Generated(self.observe())
        self.cluster, self.pools = generated.cluster, generated.pools
        return generated

    def _apply(self, token, claim):
        self.node_names = claim.node_names
        super()._apply(token, claim)
