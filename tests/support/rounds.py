"""A site with pods, faults and a clock, on which updates run with no I/O: the real planner, owner record and gate."""

from dataclasses import dataclass, field, replace

from pulumi_spur_provider.converge.members import record_with_claim
from pulumi_spur_provider.plan.membership.cluster import plan_cluster
from pulumi_spur_provider.plan.membership.pool import plan_pool
from pulumi_spur_provider.plan.membership.reference import plan_reference
from pulumi_spur_provider.plan.model import constraints
from pulumi_spur_provider.plan.model.changes import UNHEALTHY
from pulumi_spur_provider.plan.model.fleet import ClusterStatus, Component, Fleet
from pulumi_spur_provider.plan.model.objects import NodeObject, Seen, Volume, Workloads
from pulumi_spur_provider.plan.model.observation import NotStarted, Observation
from pulumi_spur_provider.plan.model.owners import OwnerRecord
from pulumi_spur_provider.plan.model.pods import Pod
from pulumi_spur_provider.plan.model.program import Declaration, Program
from pulumi_spur_provider.plan.nodes import health, node_objects, removal
from pulumi_spur_provider.plan.ownership.intent import Asked
from pulumi_spur_provider.plan.rules import cordons, gate, grace
from pulumi_spur_provider.plan.rules.case import Attempt, Case
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.hostlist import expand, fold
from pulumi_spur_provider.plan.syntax.labels import GPU_RESOURCE, HOSTNAME, POOL
from pulumi_spur_provider.plan.syntax.values import seconds

from .codes import Said
from .histories import MIDNIGHT
from .plans import Neighbours, machines, plain_up

CLUSTER = "cluster"
_UNJOINED = {"ready": False, "kubelet": "never", "registered": False, "reporting": False}


@dataclass
class Run(Said):
    """One update. `added` and `wiped` are hostlists, and `is_update` says whether Pulumi would have had a diff."""

    report: Report = field(default_factory=Report)
    claims: dict = field(default_factory=dict)
    observed: dict = field(default_factory=dict)  # what each claim was planned from
    is_update: bool = False
    added: str = ""
    wiped: str = ""


class Site:
    """`pools` are the program's, by name. A pool's token is its name."""

    stack, anchor = "acme/platform/prod", CLUSTER  # with another anchor, the stack only refers to the cluster

    def __init__(self, nodes=None, limits=None, **pools):
        self.nodes = machines("svc[1-2]", "services", 8) | (nodes or machines("gpu[01-12]", "gpu", 128, gpus=8))
        self.cluster = {"nodes": "svc[1-2]", "control_plane_nodes": "svc1", "limits": limits}
        self.pools = {name: {"partition": "gpu"} | given for name, given in pools.items()}
        self.now, self.record, self.claims = MIDNIGHT, OwnerRecord(), {}
        self.enrolled, self.objects, self.down = set(), {}, set()
        self.pods, self.volumes, self.evicted = {}, [], []
        self.join_seconds, self.ready_at = 0, {}
        self.before_wipes = lambda: None  # what happens between a plan and its removals
        assert not self.up().errors

    def members(self, pool="p"):
        return fold(self.claims[pool].members)

    def edit(self, pool="p", **given):
        self.pools[pool] = self.pools.get(pool, {"partition": "gpu"}) | given
        return self.up()

    def up(self):
        return self._update(is_unattended=False)

    def round(self, after=0):
        """Let so much time pass, and run `reconcile`."""
        self.wait(after)
        return self._update(is_unattended=True)

    def wait(self, duration):
        self.now += seconds(duration) if duration else 0
        for name in [name for name, when in self.ready_at.items() if when <= self.now]:
            del self.ready_at[name]
            self.change(name, **self._as_joined(name))
        self.schedule()

    def scale(self, replicas, workload="web", gpus=8, pool="p", **fields):
        """Give a Deployment so many pods. Those with no node go first, and then the newest."""
        owner = f"Deployment default/{workload}"
        ours = sorted((pod for pod in self.pods.values() if pod.workload == owner), key=lambda pod: not pod.node)
        for pod in ours[replicas:]:
            del self.pods[pod.name]
        affinity = (constraints.equal_to({POOL: pool}),) if pool else ()
        like = Pod("default", "", "", {"app": workload}, requests=(1000, 0, gpus), affinity=affinity, workload=owner)
        names = [f"{workload}-{n}" for n in range(len(ours) + replicas) if f"{workload}-{n}" not in self.pods]
        for name in names[: max(replicas - len(ours), 0)]:
            self.pods[name] = replace(like, name=name, **fields)
        self.schedule()

    @property
    def pending(self):
        return [pod for pod in self.pods.values() if not pod.node]

    def schedule(self):
        """Bind each pod to the first Node with enough GPUs. No model can foresee what an `unchecked` pod lacks."""
        if not self.pending:
            return
        free = {name: node.gpus for name, node in self._nodes_in_turn() if node.ready and not node.cordoned}
        for pod in self.pods.values():
            if pod.node in free:
                free[pod.node] -= pod.requests[2]
        for pod in self.pending:
            roomy = (name for name in free if free[name] >= pod.requests[2] and not pod.unchecked)
            node = next((name for name in roomy if self.objects[name].suits(replace(pod, node=name))), "")
            self.pods[pod.name] = replace(pod, node=node, is_unschedulable=not node)
            if node:
                free[node] -= pod.requests[2]

    def _nodes_in_turn(self):
        return sorted(self.objects.items())

    def change(self, names, **fields):
        """Change these Nodes."""
        for name in expand(names):
            self.objects[name] = replace(self.objects[name], **fields)

    def crash(self, names):
        """Take machines' power away. Their pods start again elsewhere at once."""
        for name in expand(names):
            self.down.add(name)
            if name in self.objects:
                self.change(name, ready=False, reporting=False, kubelet="dead")
                self._unbind(name)
        self.schedule()

    def boot(self, names):
        for name in expand(names):
            self.down.discard(name)
            if name in self.objects:
                self.change(name, **self._as_joined(name))
        self.schedule()

    def drain(self, names, reason="firmware"):
        for name in expand(names):
            self.nodes[name] = replace(self.nodes[name], state="drain", reason=reason)

    def resume(self, names):
        for name in expand(names):
            self.nodes[name] = replace(self.nodes[name], state="idle", reason="")

    @property
    def drained(self):
        return fold(name for name, node in self.nodes.items() if node.is_drained)

    def run_jobs(self, names):
        for name in expand(names):
            self.nodes[name] = replace(self.nodes[name], state="allocated")

    def add_volume(self, name):
        self.volumes.append(Volume(f"pv-{name}", f"default/data-{name}", nodes=(name,), path="/var/lib/data"))

    def workloads(self):
        return Workloads(tuple(self.pods.values()), volumes=tuple(self.volumes), may_drain=True)

    def observe(self, **fields):
        nodes = dict(self.nodes)
        nodes |= {name: replace(nodes[name], state="down") for name in self.down if not nodes[name].is_drained}
        roles = {
            name: Component("controller" if name == "svc1" else "worker", "unknown" if name in self.down else "active")
            for name in self.enrolled & nodes.keys()
        }
        is_started = self.claims or self.enrolled
        status = ClusterStatus("ready", ("svc1",), frozenset(self.enrolled), roles) if is_started else ClusterStatus()
        seen = Seen("uid", self.record, dict(self.objects)) if is_started else NotStarted()
        workloads, now = [], self.now

        def read(_policy):
            if not workloads:
                workloads.append(self.workloads())
            return workloads[0]

        everyones = Observation(Fleet(nodes, cluster=status), "", seen, read, clock=lambda: now, command=plain_up)
        return replace(everyones, stack=self.stack, anchor=self.anchor, **fields)

    def declarations(self):
        pools = [Declaration("pool", name, given | {"name": name}, name=name) for name, given in self.pools.items()]
        return [Declaration("cluster", CLUSTER, self.cluster), *pools]

    def plan(self, *, is_unattended):
        declared = self.declarations()
        everyones = self.observe(program=Program(tuple(declared), complete=True), is_unattended=is_unattended)
        run = Run()
        for each in declared:
            name, before = each.resource, self.claims.get(each.resource)
            observed = run.observed[name] = replace(everyones, token=name, resource=name, holder=each.holder)
            if each.kind == "cluster":
                claim = plan_cluster(each.spec, before, observed, run.report)
            elif each.kind == "reference":
                claim = plan_reference(each.spec, before, observed, run.report)
            else:
                cluster, *earlier = run.claims.values()
                home = CLUSTER if self.anchor == CLUSTER else None
                claim = plan_pool(each.spec, before, Neighbours(cluster, home, tuple(earlier)), observed, run.report)
            if run.report.errors:
                break
            run.claims[name] = claim
            run.is_update |= before is None or claim.revision != before.revision
        return run

    def _update(self, *, is_unattended):
        run = self.plan(is_unattended=is_unattended)
        if run.report.errors or not run.is_update:
            return run
        before, was_enrolled = self.claims, set(self.enrolled)
        self.claims = run.claims
        for token, claim in run.claims.items():
            if token not in before or claim.revision != before[token].revision:
                self._apply(token, claim)
        run.added = fold(self.enrolled - was_enrolled)
        self.wait(0)
        self.before_wipes()
        due = [(token, name) for token, claim in run.claims.items() for name in sorted(claim.effects.due)]
        run.wiped = fold(name for token, name in due if self._remove(token, name))
        self.schedule()
        return run

    def _apply(self, token, claim):
        self.record = record_with_claim(claim, self.observe(token=token)).edited(cluster=CLUSTER)
        for name, member in claim.releasing.items():
            if member.dropped_for == UNHEALTHY and member.dropped_in == claim.revision:
                self.drain(name, health.drain_reason(claim.in_words, member.fault))
        self._enrol(token, claim, claim.effects.enrol)

    def _enrol(self, token, claim, names):
        """Add these nodes to the cluster, and label and cordon the claim's Nodes."""
        for name in names:
            self.enrolled.add(name)
            if name != "svc1":
                own = {HOSTNAME: name, "kubernetes.io/os": "linux"}
                self.objects[name] = NodeObject(own, **_UNJOINED)
                self.ready_at[name] = self.now + self.join_seconds
        observed = self.observe(token=token)
        cordoned = *node_objects.cordons(claim, observed), *cordons.for_waiting_nodes(claim, observed)
        for edit in (*node_objects.changes(claim, observed), *cordoned):
            self.objects[edit.name] = replace(edit.becomes, **_UNJOINED) if edit.action == "create" else edit.becomes
        if token != CLUSTER:
            self.objects |= {edit.name: edit.becomes for edit in cordons.of_notices(claim, self.observe(token=token))}

    def _remove(self, token, name):
        """Wipe the node if the gate allows it, and return whether it did."""
        claim = self.claims[token]
        announced = self.record.with_removal(token, name, under_way=True)
        observed = self.observe(token=token).with_record(announced)
        unproven = frozenset(
            each for each, member in claim.members.items() if removal.is_unproven(each, member, observed)
        )
        case = Case(
            name, observed, claim.spec.removal, Asked("the program"), claim.effects.due, unproven, Attempt(None)
        )
        case = replace(case, goes_only_if_empty=removal.reason_to_go_only_if_empty(name, claim, observed))
        case = grace.applied(case, grace.of_dropped_nodes(claim, observed).get(name))
        if isinstance(gate.permit_removal(case), gate.Denial):
            return False
        self._wipe(token, name)
        return True

    def _wipe(self, token, name):
        self.evicted += self._unbind(name)
        self.enrolled.remove(name)
        self.ready_at.pop(name, None)
        del self.objects[name]
        self.record = self.record.without_node(token, name)

    def _unbind(self, name):
        there = [pod for pod in self.pods.values() if pod.node == name and not pod.stays_in_a_drain]
        self.pods |= {pod.name: replace(pod, node="") for pod in there}
        return there

    def _as_joined(self, name):
        machine = self.nodes[name].machine
        gpus = machine.gpu_count
        allocatable = {"cpu": machine.cpus * 1000, "memory": machine.memory_mb << 20, "pods": 110, GPU_RESOURCE: gpus}
        working = {"ready": True, "kubelet": "live", "registered": True, "reporting": True}
        return working | {"gpus": gpus, "gpu_capacity": gpus, "allocatable": allocatable}
