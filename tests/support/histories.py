"""Seeded fleets and programs, planned and applied with no I/O. Every machine works, and no pod runs."""

import random
from dataclasses import dataclass, field, replace

from pulumi_spur_provider.plan.membership.cluster import plan_cluster
from pulumi_spur_provider.plan.membership.pool import plan_pool
from pulumi_spur_provider.plan.model.fleet import ClusterStatus, Component, Fleet, Job, Machine, Node, Reservation
from pulumi_spur_provider.plan.model.objects import NodeObject, Seen, Workloads
from pulumi_spur_provider.plan.model.observation import NotStarted, Observation
from pulumi_spur_provider.plan.model.owners import OwnerRecord
from pulumi_spur_provider.plan.model.program import Declaration, Program
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.hostlist import fold

from .plans import Neighbours, plain_up

MIDNIGHT, HOUR = 1_800_057_600, 3600  # 2027-01-16, UTC
UPDATES = 4
CLUSTER = "cluster"  # its resource's name and its token. A pool's token is its name, too
PARTITIONS = ("gpu", "cpu")


@dataclass
class Update:
    """One update: what each resource saw, and the claims as far as they were accepted."""

    observed: dict = field(default_factory=dict)
    claims: dict = field(default_factory=dict)
    report: Report = field(default_factory=Report)

    @property
    def picks(self):
        if self.report.errors:
            return "refused"
        return " ".join(f"{name}={fold(claim.members)}" for name, claim in self.claims.items())


class History:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.machines = self._machines()
        self.workers = [name for name in self.machines if name.startswith("n")]
        self.now, self.record, self.claims, self.enrolled = MIDNIGHT, OwnerRecord(), {}, frozenset()
        self.cluster = {"nodes": ["s1", "s2", *self._some(self.workers, 0.05)], "control_plane_nodes": "s1"}
        if self._chance(0.25):
            self.cluster["limits"] = self._limits()
        self.pools = {name: self._pool() for name in "abc"[: self.random.randint(1, 3)]}

    def play(self):
        """Yield each update. One that is refused is taken back."""
        for number in range(UPDATES):
            program = self.cluster, self.pools
            if number:
                self.now += self.random.choice((1, 5, 9, 9, 14)) * HOUR
                for _ in range(self.random.choice((0, 0, 1, 1, 2))):
                    self._edit()
            update = self.plan(self._fleet())
            yield update
            if not update.report.errors:
                self._apply(update)
            elif self.claims:
                self.cluster, self.pools = program
            else:
                self.pools = {name: self._pool() for name in self.pools}

    def plan(self, fleet):
        declared = [Declaration("cluster", CLUSTER, self.cluster)]
        declared += [Declaration("pool", name, given | {"name": name}, name=name) for name, given in self.pools.items()]
        nodes = {name: NodeObject() for name in self.enrolled if name != "s1"}
        everyones = Observation(
            fleet,
            "",
            Seen("uid", self.record, nodes) if self.claims else NotStarted(),
            workloads=lambda _: Workloads(may_drain=True),
            clock=lambda: self.now,
            command=plain_up,
            program=Program(tuple(declared), complete=True),
            stack="acme/platform/prod",
            anchor=CLUSTER,
        )
        update = Update()
        for each in declared:
            name, before = each.resource, self.claims.get(each.resource)
            observed = update.observed[name] = replace(everyones, token=name, resource=name, holder=each.holder)
            if name == CLUSTER:
                claim = plan_cluster(each.spec, before, observed, update.report)
            else:
                cluster, *earlier = update.claims.values()
                neighbours = Neighbours(cluster, CLUSTER, tuple(earlier))
                claim = plan_pool(each.spec, before, neighbours, observed, update.report)
            if update.report.errors:
                break
            update.claims[name] = claim
        return update

    def _apply(self, update):
        """Enrol what is added and wipe what is dropped, but for the nodes that a batch job keeps."""
        record = self.record.edited(cluster=CLUSTER)
        for token in self.claims.keys() - update.claims.keys():
            record = record.without_holder(token)
        owned = {name for claim in update.claims.values() for name in claim.members}
        for token, claim in update.claims.items():
            leaving = {name: each for name, each in claim.releasing.items() if each.state == "leaving"}
            applied = claim.model_copy(update={"releasing": {n: m for n, m in leaving.items() if n not in owned}})
            record = record.with_holder(token, applied.holder(), applied.details())
            record = record.dated(token, self.record, lambda: self.now)
        self.record = record.with_details(limits=update.claims[CLUSTER].limits.as_recorded())
        self.claims, self.enrolled = update.claims, frozenset(self.record.owners)

    def _machines(self):
        zones, in_a_rack = "abc"[: self.random.randint(1, 3)], self.random.randint(2, 5)
        machines = {name: Machine(("services",), {"zone": "a"}, cpus=8) for name in ("s1", "s2")}
        for number in range(self.random.randint(8, 24)):
            partition = self.random.choice(("gpu", *PARTITIONS))
            labels = {"zone": self.random.choice(zones), "rack": f"r{number // in_a_rack}"}
            gpus = {"mi300x": self.random.choice((4, 8))} if partition == "gpu" else {}
            machines[f"n{number + 1}"] = Machine((partition,), labels, cpus=64, gpus=gpus)
        return machines

    def _fleet(self):
        in_batch = [name for name in self.workers if name not in self.enrolled]
        busy, drained, reserved = (self._some(in_batch, share) for share in (0.15, 0.05, 0.1))
        nodes = {name: Node(each, "drain" if name in drained else "idle") for name, each in self.machines.items()}
        jobs = tuple(Job(number, "train", "nobody", frozenset([name])) for number, name in enumerate(busy))
        free_at = {name: self.now + self.random.randint(1, 9) * HOUR for name in busy if self._chance(0.7)}
        start = self.now + self.random.randint(1, 30) * HOUR
        reservations = (Reservation("course", start, start + HOUR, frozenset(reserved)),) if reserved else ()
        roles = {name: Component("controller" if name == "s1" else "worker", "active") for name in self.enrolled}
        status = ClusterStatus("ready", ("s1",), self.enrolled, roles) if self.claims else ClusterStatus()
        return Fleet(nodes, jobs, status, reservations=reservations, free_at=free_at)

    def _limits(self):
        if self._chance(0.5):
            return {"stacks": {"*": {"nodes": self.random.randint(3, 9)}}}
        return {"batch_floor": {self.machines["n1"].partitions[0]: self.random.choice((1, 3, "50%"))}}

    def _pool(self):
        given = self._selection()
        if self._chance(0.85):
            given["size"] = self.random.randint(0, 3)
            if self._chance(0.4):
                given["schedule"] = self._schedule()
            if self._chance(0.25):
                given["pack_by"] = "rack"
        elif self._chance(0.5):
            given["follow_fleet"] = True
        if self._chance(0.15):
            given["until"] = f"2027-01-16T{self.random.randint(1, 23):02}:30Z"
        if self._chance(0.3):
            given["busy_nodes"] = self.random.choice(("wait", "share"))
        if self._chance(0.1):
            given["requires"] = {"min_gpus": 8}
        return given

    def _selection(self):
        like = self.machines[self.random.choice(self.workers)]
        return self.random.choice(
            (
                {"partition": like.partitions[0]},
                {"partition": like.partitions[0]},
                {"selector": {"zone": like.labels["zone"]}},
                {"nodes": self.random.sample(self.workers, self.random.randint(1, 6))},
            )
        )

    def _schedule(self):
        start = f"0 {self.random.choice((0, 4, 8, 12, 18))} * * *"
        return [{"start": start, "duration": "10h", "size": self.random.randint(0, 7)}]

    def _edit(self):
        pools = self.pools = dict(self.pools)
        name = self.random.choice(sorted(pools))
        given, members = pools[name], sorted(self.claims[name].members) if name in self.claims else []
        kind = self.random.choice(("size", "size", "size", "exclude", "select", "schedule", "add", "other"))
        if kind == "size":
            pools[name] = given | {"size": self.random.randint(0, 6)}
        elif kind == "exclude":
            pools[name] = given | {"exclude": self._some(members, 0.4)}
        elif kind == "select":
            rest = {key: value for key, value in given.items() if key not in ("nodes", "partition", "selector")}
            pools[name] = rest | self._selection()
        elif kind == "schedule":
            pools[name] = {"size": 1} | given | {"schedule": self._schedule()}
        elif kind == "add":
            pools[f"p{self.now // HOUR % 1000}"] = self._pool()
        else:
            self._edit_the_rest(name)

    def _edit_the_rest(self, name):
        kind = self.random.choice(("delete", "reorder", "scope", "rename"))
        if kind == "scope":
            self.cluster = self.cluster | {"nodes": ["s1", "s2", *self._some(self.workers, 0.1)]}
        elif kind == "reorder":
            self.pools[name] = self.pools.pop(name)
        elif kind == "rename":
            self.pools[f"{name}x"] = self.pools.pop(name) | {"adopt": True}
        elif len(self.pools) > 1:
            del self.pools[name]

    def _some(self, names, share):
        return [name for name in names if self._chance(share)]

    def _chance(self, share):
        return self.random.random() < share


def picks(seed):
    """Return the members of each cluster and pool after each update of that history."""
    return " | ".join(update.picks for update in History(seed).play())
