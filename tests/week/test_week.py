"""A week of loans on 64 GPU nodes in 8 racks. After Monday's first `up`, only `pulumi-spur reconcile` runs."""

import json
import random
import subprocess
from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from pulumi_spur_provider.plan.syntax.hostlist import expand, fold
from support import kube, reconcile

MONDAY = datetime(2027, 3, 22, tzinfo=ZoneInfo("Europe/Berlin"))  # the clocks go forward on its Sunday
UNTIL = MONDAY + timedelta(days=3, hours=12)
RACKS = {f"r{rack + 1}": [f"gpu{rack * 8 + slot + 1:02}" for slot in range(8)] for rack in range(8)}
FLEET = {
    "partitions": {"gpu": {"nodes": "gpu[01-64]"}, "services": {"nodes": "svc[1-2]"}},
    "nodes": {"svc[1-2]": {"cpus": 8}}
    | {fold(names): {"cpus": 128, "gpus": 8, "labels": {"rack": rack}} for rack, names in RACKS.items()},
}
PLATFORM = f"""
    cluster = spur.ScopedK0sCluster("platform", partition="services", limits={{"batch_floor": {{"gpu": 40}}}})
    training = spur.NodePool(
        "training", cluster=cluster, partition="gpu", size=16, pack_by="rack", until="{UNTIL.isoformat()}",
        reason="pretraining", removal={{"max_nodes": 1, "max_parallel": 8}},
    )
    day = spur.NodePool(
        "day", cluster=cluster, partition="gpu", size=0, timezone="Europe/Berlin", removal={{"max_parallel": 8}},
        schedule=[{{"start": "0 8 * * mon-fri", "duration": "10h", "size": 8}}],
    )
"""
TEAM = 'spur.NodePool("more", cluster=spur.ScopedK0sCluster.get("platform"), partition="gpu", size=1)'


def moments():
    """Five minutes either side of each time at which something is due, or would be on a weekday."""
    edges = [MONDAY + timedelta(days=day, hours=hour) for day in range(7) for hour in (8, 18)]
    edges += [UNTIL, MONDAY + timedelta(days=7, hours=8)]
    return sorted(edge + timedelta(minutes=minutes) for edge in edges for minutes in (-5, 5))


def due_at(when):
    is_working_time = when.weekday() < 5 and 8 <= when.hour < 18
    return {"training": 16 if when < UNTIL else 0, "day": 8 if is_working_time else 0}


def lent(site):
    """By the Nodes' labels, which must agree with Spur."""
    workers = site.operator.members() - {"svc1", "svc2"}
    assert kube.node_names(site) - {"svc1", "svc2"} == workers
    pools = {name: kube.labels(site, name)["pulumi-spur/pool"] for name in workers}
    return {pool: {name for name in workers if pools[name] == pool} for pool in ("training", "day")}


class Timesheet:
    """How long each pool had nodes, from Spur's AddNodes to the wipe, by the controller's clock."""

    def __init__(self, site):
        self.site, self.enrolled_at, self.ended, self.loans = site, {}, Counter(), 0
        site.intercept = self.watch

    def watch(self, method, request, proceed):
        if method == "ClusterAddNodes" and request.nodes:
            self.enrolled_at |= dict.fromkeys(expand(request.nodes), self.site._clock.date())
        return proceed()

    def wiped(self, name):
        pool = kube.labels(self.site, name)["pulumi-spur/pool"]
        self.ended[pool] += self.site._clock.date() - self.enrolled_at.pop(name)
        self.loans += 1

    def check(self, project):
        def rows(command):
            printed = subprocess.check_output(["pulumi-spur", command, "--format=json"], env=project.environment)
            return [row for row in json.loads(printed) if row["pool"]]

        actions = Counter(row["action"] for row in rows("history"))
        assert actions == {"lend": self.loans + len(self.enrolled_at), "return": self.loans}
        used = {row["pool"]: row for row in rows("usage")}
        assert used.keys() == self.ended.keys()
        for pool, row in used.items():
            until = datetime.fromisoformat(row["until"]).timestamp()
            seconds = self.ended[pool] + sum(until - self.enrolled_at[name] for name in lent(self.site)[pool])
            print(f"{pool}: {row['node_hours'] * 3600:,.0f} node-seconds by `usage`, and {seconds:,.0f} by the test")
            assert row["node_hours"] * 3600 == pytest.approx(seconds, abs=60)
            assert row["gpu_hours"] == pytest.approx(8 * row["node_hours"], abs=0.01)


def test_a_week_with_nobody_awake(running, engine):
    site, dice, wipes, now = running(FLEET), random.Random(13), [], MONDAY
    timesheet = Timesheet(site)
    site.on_wipe = lambda name: (wipes.append((name, now)), timesheet.wiped(name))
    site.set_time(now)

    def submit_jobs():
        """Up to 30 nodes' worth at a time, so that there is room for a loan."""
        while sum(len(job.nodes) or 4 for job in site.operator.jobs().values() if is_live(job)) <= 26:
            nodes = dice.choice([1, 1, 2, 4])
            site.operator.enqueue("gpu", nodes=nodes, gpus=8 * nodes, cpus=64, time_limit=f"{dice.randint(1, 20)}h")

    def is_live(job):
        return job.state in ("pending", "running")

    submit_jobs()
    platform, team = engine(site).program(PLATFORM), engine(site, stack="team", project="team").program(TEAM)
    platform.up()
    held = lent(site)
    assert sorted(len(held["training"].intersection(names)) for names in RACKS.values()) == [0] * 6 + [8, 8]

    updates = 1
    for now in moments():
        site.set_time(now)
        submit_jobs()
        wipes.clear()
        print(f"--- {now:%a %H:%M %Z}")
        said = reconcile.run(platform)
        before, held = held, lent(site)
        assert {pool: len(names) for pool, names in held.items()} == due_at(now)
        assert held["training"] in (before["training"], set())
        ended = [name for pool, names in before.items() if not due_at(now)[pool] for name in names]
        assert sorted(wipes) == [(name, now) for name in sorted(ended)]
        assert said.endswith(" nothing is due.\n" if held == before else " applied.\n")
        updates += held != before
        busy = {name for job in site.operator.jobs().values() if is_live(job) for name in job.nodes}
        assert busy
        assert not busy & site.operator.members()

        if now == MONDAY + timedelta(days=1, hours=8, minutes=5):
            assert "[batch-floor]" in team.fails("up")
            assert lent(site) == held

    timesheet.check(platform)
    assert reconcile.updates(platform) == ["succeeded"] * updates
    assert updates == 1 + 5 * 2 + 1 + 1
    states = [job.state for job in site.operator.jobs().values()]
    assert set(states) <= {"running", "pending", "timeout"}  # the stand-in's jobs all run to their limit
    assert states.count("timeout") > 50
    print(f"{len(moments())} rounds, {updates - 1} updates, {len(states)} jobs")
