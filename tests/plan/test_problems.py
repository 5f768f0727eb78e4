"""What `pulumi-spur fleet --check` takes to need a person."""

from dataclasses import replace

import pytest

from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.plan.model.fleet import ClusterStatus, Component
from pulumi_spur_provider.plan.model.objects import Marks, NodeObject, Seen, Volume, Workloads
from pulumi_spur_provider.plan.model.observation import Observation
from pulumi_spur_provider.plan.model.owners import Details, Holder, HolderDetails, OwnerRecord
from pulumi_spur_provider.plan.model.pods import Budget, Pod
from pulumi_spur_provider.plan.status import blockers, holdings, problems
from pulumi_spur_provider.plan.syntax import labels, times
from pulumi_spur_provider.plan.syntax.times import DAY, HOUR, MINUTE
from support import plans

NOW = times.moment("2031-03-03T18:10:00+00:00")
POOL = frozenset({"gpu01", "gpu02"})
NEVER = NodeObject(registered=False, kubelet="never")
WAITING = NodeObject(taints=(labels.Taint(labels.WAITING, "NoSchedule"),))
RESETTING = NodeObject(marks=Marks(resetting=True))
VOLUME = Workloads(volumes=(Volume("pv", "default/data", nodes=("gpu01",)),))


def ended(seconds_ago):
    return {"until": times.in_iso(NOW - seconds_ago)}


def window(start, size, outside):
    return {"size": outside, "schedule": [{"start": start, "duration": "10h", "size": size}]}


def site(*, inputs=None, node=None, other=None, age=DAY // 2, k0s="active", dropped=(), removing=None, **rest):
    """A pool of gpu01 and gpu02, in which `node`, `k0s` and `removing` are about the first."""
    components = {"svc1": Component("controller", "active"), "gpu02": Component("worker", "active")}
    components |= {"gpu01": Component("worker", k0s)} if k0s else {}
    status = ClusterStatus(rest.get("phase", "ready"), ("svc1",), frozenset(components), components)
    fleet = replace(plans.fleet(busy=rest.get("busy", ""), states=rest.get("states")), cluster=status)
    since = {} if age is None else {NOW - age: POOL}
    details = Details(
        holders={"p": HolderDetails(inputs={"name": "p"} | (inputs or {}), releasing=frozenset(dropped), since=since)},
        removing={"gpu01": "p"} if removing else {},
        removing_until={"gpu01": NOW + removing} if removing else {},
        limits=rest.get("limits", {}),
    )
    holder = Holder(kind="pool", name="p", resource="p", stack="o/p/s", nodes=POOL)
    record = OwnerRecord(holders={"p": holder}, details=details)
    seen = Seen("id", record, {"gpu01": node or NodeObject(), "gpu02": other or NodeObject()})
    return Observation(fleet, "", seen, lambda _: rest.get("workloads", Workloads()), clock=lambda: NOW)


def found(observation):
    return problems.find(holdings.list_holdings(observation), 15 * MINUTE).errors


CASES = {
    "all is well": ({}, "member", ""),
    "about to be enrolled": ({"k0s": None, "node": NEVER, "age": MINUTE}, "joining", ""),
    "recorded and never enrolled": ({"k0s": None, "node": NEVER}, "joining", "stuck-joining"),
    "its kubelet is on its way": ({"node": NEVER, "age": 14 * MINUTE}, "joining", ""),
    "past the default timeout": ({"node": NEVER, "age": 16 * MINUTE}, "joining", "stuck-joining"),
    "within its own timeout": ({"node": NEVER, "age": 16 * MINUTE, "inputs": {"timeout": 3600}}, "joining", ""),
    "never joined, since nobody knows when": ({"node": NEVER, "age": None}, "joining", "stuck-joining"),
    "its network is coming up": ({"node": NodeObject(ready=False), "age": MINUTE}, "joining", ""),
    "waits for a job": ({"node": WAITING, "busy": "gpu01"}, "joining", ""),
    "its job has just ended": ({"node": WAITING}, "joining", ""),
    "waits for days": ({"node": WAITING, "busy": "gpu01", "age": 2 * DAY}, "joining", "stuck-joining"),
    "tainted for days with no job": ({"node": WAITING, "age": 2 * DAY}, "joining", "stuck-joining"),
    "went down as it waited": ({"node": WAITING, "k0s": "unknown"}, "joining", "node-not-ready"),
    "not Ready": ({"node": NodeObject(ready=False)}, "member", "node-not-ready"),
    "silent soon after joining": ({"node": NodeObject(reporting=False), "age": MINUTE}, "member", "node-not-ready"),
    "k0s has failed": ({"k0s": "failed"}, "member", "node-not-ready"),
    "down": ({"k0s": "unknown"}, "member", "node-not-ready"),
    "down for firmware": ({"k0s": "unknown", "states": {"gpu01": ("drain", "firmware")}}, "member", ""),
    "down, and drained by Spur itself": (
        {"k0s": "unknown", "states": {"gpu01": ("drain", "prolog failed")}},
        "member",
        "node-not-ready",
    ),
    "no Lease could be read": ({"node": NodeObject(reporting=None)}, "member", "not-checked"),
    "being reset": ({"dropped": POOL, "removing": MINUTE, "node": RESETTING}, "removing", ""),
    "its run has died": ({"dropped": ["gpu01"], "removing": -1}, "leaving", "stuck-leaving"),
    "half reset": ({"dropped": ["gpu01"], "removing": -1, "node": RESETTING}, "leaving", "partly-wiped"),
    "half reset, and wanted again": ({"node": RESETTING}, "member", "partly-wiped"),
    "awaits its replacement": ({"dropped": ["gpu01"], "other": NEVER, "age": MINUTE}, "leaving", ""),
    "leaves after a job": ({"dropped": ["gpu01"], "busy": "gpu01"}, "leaving", ""),
    "leaving and down": ({"dropped": ["gpu01"], "k0s": "unknown"}, "leaving", "stuck-leaving"),
    "gone, and still on record": ({"dropped": ["gpu01"], "k0s": None}, None, ""),
    "just ended": ({"inputs": ended(14 * MINUTE)}, "member", ""),
    "just ended, and dropped": ({"inputs": ended(MINUTE), "dropped": POOL}, "leaving", ""),
    "just ended, with a volume": (
        {"inputs": ended(MINUTE), "dropped": POOL, "workloads": VOLUME},
        "leaving",
        "stuck-leaving",
    ),
    "ended": ({"inputs": ended(15 * MINUTE)}, "member", "loan-overdue"),
    "ended, under a job": ({"inputs": ended(HOUR), "dropped": POOL, "busy": "gpu01"}, "leaving", "loan-overdue"),
    "ended, and going now": ({"inputs": ended(HOUR), "dropped": POOL, "removing": MINUTE}, "removing", ""),
    "its window has just closed": ({"inputs": window("0 8 * * *", 2, 0)}, "member", ""),
    "its window closed an hour ago": ({"inputs": window("0 7 * * *", 2, 1)}, "member", "loan-overdue"),
    "its window has just opened again": ({"inputs": window("5 18 * * *", 2, 0)}, "member", ""),
    "a window lowers its size": ({"inputs": window("0 12 * * *", 1, 2)}, "member", "loan-overdue"),
    "over its stack's limit": ({"limits": {"stacks": {"*": {"gpus": 8}}}}, "member", "stack-limit"),
    "on the floor": ({"limits": {"batch_floor": {"gpu": 4}}}, "member", ""),
    "under the floor": ({"limits": {"batch_floor": {"gpu": 5}}}, "member", "batch-floor"),
    "limits of a later release": ({"limits": {"new": 1}}, "member", "not-checked"),
    "terms of a later release": ({"inputs": {"new": 1}}, "member", "not-checked"),
    "no quorum": ({"phase": "degraded"}, "member", "control-plane-down"),
}


@pytest.mark.parametrize(("given", "stage", "code"), CASES.values(), ids=CASES)
def test_what_needs_a_person(given, stage, code):
    assert holdings.list_holdings(site(**given)).nodes["gpu01"].stage == stage
    assert [each.code for each in found(site(**given))] == code.split()


def test_pods_that_cannot_be_listed_do_not_hide_a_leaving_node():
    def forbidden(_):
        raise KubernetesError("may not list pods")

    (problem,) = found(replace(site(dropped=["gpu01"], busy="gpu01"), workloads=forbidden))
    assert (problem.code, "may not list pods" in problem.summary) == ("stuck-leaving", True)


DB = Pod("default", "db", "gpu01")
BUDGET = Workloads(pods=(DB,), budgets=(Budget("default", "db", (), 0),))
HELD = NodeObject(finalizers=("example.com/keep",), terminating=True)
KEEPERS = {
    "protected-pods": {"workloads": Workloads(pods=(replace(DB, protection="karpenter.sh/do-not-disrupt"),))},
    "bare-pods": {"workloads": Workloads(pods=(replace(DB, controller=None),))},
    "disruption-budget": {"workloads": BUDGET},
    "local-volume": {"workloads": VOLUME},
    "held-by-finalizer": {"node": HELD},
    "node-down": {"k0s": "unknown"},
}


def keeper(observation):
    """Return the one blocker of gpu01. A problem quotes its cause, and has a code of its own."""
    node = holdings.list_holdings(observation).nodes["gpu01"]
    (blocker,) = blockers.of_nodes([node], observation)["gpu01"]
    return blocker


@pytest.mark.parametrize("code", KEEPERS)
def test_what_keeps_a_node_is_named(code):
    leaving = site(dropped=["gpu01"], **KEEPERS[code])
    (stuck,), blocker = found(leaving), keeper(leaving)
    assert (stuck.code, stuck.nodes, blocker.code) == ("stuck-leaving", {"gpu01"}, code)
    assert blocker.cause in stuck.summary
    for dropped in ((), POOL):  # before a reconcile has dropped it, and after
        overdue = found(site(inputs=ended(HOUR), dropped=dropped, **KEEPERS[code]))[0]
        assert (overdue.code, overdue.nodes) == ("loan-overdue", POOL)
        assert f"gpu01: {blocker.cause}" in overdue.summary
        assert overdue.fix.startswith(stuck.fix)


@pytest.mark.parametrize(("ago", "codes"), [(MINUTE, []), (HOUR, ["loan-overdue"])])
def test_a_budget_has_the_grace_to_recover(ago, codes):
    assert [each.code for each in found(site(inputs=ended(ago), dropped=POOL, workloads=BUDGET))] == codes


@pytest.mark.parametrize(("inputs", "code"), [(ended(HOUR), "loan-overdue"), ({}, "stuck-leaving")])
def test_a_budget_that_keeps_two_nodes_is_one_problem(inputs, code):
    workloads = replace(BUDGET, pods=(DB, Pod("default", "db-2", "gpu02")))
    (problem,) = found(site(inputs=inputs, dropped=POOL, workloads=workloads))
    assert (problem.code, problem.nodes) == (code, POOL)
    assert ("pod db " in problem.summary, "pod db-2 " in problem.summary) == (True, True)


def test_a_finalizer_that_has_stopped_a_reset_is_named():
    (problem,) = found(site(dropped=["gpu01"], node=replace(HELD, marks=RESETTING.marks)))
    assert (problem.code, "example.com/keep" in problem.summary) == ("partly-wiped", True)
