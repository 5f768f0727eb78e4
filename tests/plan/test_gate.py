"""Each rule blocks on its own, and nothing gets round the gate."""

import ast
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from pulumi_spur_provider.plan.model.claims import ClusterClaim, Member
from pulumi_spur_provider.plan.model.constraints import Toleration
from pulumi_spur_provider.plan.model.fleet import Abilities, ClusterStatus, Component, Fleet, Machine, Node
from pulumi_spur_provider.plan.model.objects import Marks, NodeObject, Seen, Volume, Workloads
from pulumi_spur_provider.plan.model.observation import Observation, Unmanaged, Unreachable
from pulumi_spur_provider.plan.model.owners import Details, Holder, HolderDetails, OwnerRecord
from pulumi_spur_provider.plan.model.pods import Budget, Pod
from pulumi_spur_provider.plan.ownership.intent import Asked, Unproven, Wanted
from pulumi_spur_provider.plan.rules import authority, gate, machines, pods, rulebook, teardown, volumes
from pulumi_spur_provider.plan.rules.case import Attempt, BudgetForecast, Case
from pulumi_spur_provider.plan.specs.specs import ClusterSpec, Removal
from pulumi_spur_provider.plan.syntax.command import Command
from pulumi_spur_provider.plan.syntax.node_names import NodeNames

ROOT = Path(__file__).parents[2]
PACKAGES = (ROOT / "providers" / "pulumi_spur_provider", ROOT / "sdk" / "pulumi_spur")  # the sandbox plays the admin
POD = Pod("web", "web-0", "old")
LOST = Pod("web", "web-9", "wiped")
VOLUME = Volume("pv", "db/data", nodes=("old",))
HEALTHY = {"old": NodeObject(), "new": NodeObject()}


def pool(stack="prod", home="cluster"):
    return Holder(kind="pool", name="gpus", resource="gpus", stack=stack, home=home, nodes="old,new")


def site(
    *,
    owner="ours",
    holder=None,
    details=None,
    removing=True,
    states=None,
    phase="ready",
    strays=(),
    cpus_in_use=0,
    nodes=HEALTHY,
    workloads=None,
    fleet=None,
    verb="destroy",
    allowed=(),
    **changes,
):
    states = dict.fromkeys(["old", "new", *strays], "active") | (states or {})
    inventory = {"old": Node(Machine(), allocated_cpus=cpus_in_use), "new": Node(Machine())}
    status = ClusterStatus(phase, ("head",), frozenset(states), {n: Component("worker", s) for n, s in states.items()})
    recorded = Details(
        holders={owner: HolderDetails(anchor="cluster", **details or {})}, removing={"old": owner} if removing else {}
    )
    seen = Seen("uid", OwnerRecord(cluster="cluster", holders={owner: holder or pool()}, details=recorded), nodes)
    observed = Observation(
        Fleet(inventory, cluster=status, **fleet or {}),
        "ours",
        seen,
        lambda _: Workloads(**{"pods": (POD,), "may_drain": True} | (workloads or {})),
        command=lambda: Command(verb, None, allowed_wipes=frozenset(allowed)),
        update="this",
        stack="prod",
    )
    return replace(observed, **changes)


def on(**facts):
    return {"observed": site(**facts)}


def budget(name, allowed):
    return Budget("web", name, (), allowed)


REMOVAL = Case("old", site(), Removal(), Asked("the program"), replacements=frozenset({"new"}), attempt=Attempt(None))
RENAMED = {"node_names": NodeNames(differing={"old": "host"}), "nodes": {"host": NodeObject(), "new": NodeObject()}}
NAMESAKE = HEALTHY | RENAMED["nodes"]
HELD_NODE = NodeObject(terminating=True, finalizers=("example.org/hold",))
NO_BUDGETS = "ignore_disruption_budgets"
# The rule, what differs from a removal that may go ahead, the blocker's code and response, and its waiver.
BLOCKED = [
    (authority.run_is_live, {"attempt": Attempt("cancelled")}, "cancelled", "stop", None),
    (authority.run_is_latest, on(details={"update": "later"}), "superseded", "stop", None),
    (authority.node_is_ours, on(owner="theirs"), "node-lost", "leave", None),
    (authority.node_is_ours, on(kubernetes=Unreachable("timed out")), "kubernetes-unreachable", "refuse", None),
    (authority.program_lets_go, {"intent": Wanted("pool b asks", "")}, "node-wanted", "defer", None),
    (authority.somebody_asked, {"intent": Unproven("a flag", "")}, "wipe-not-asked-for", "refuse", None),
    (authority.caller_is_admin, on(fleet={"abilities": Abilities(refused_caller="x")}), "not-an-admin", "refuse", None),
    (authority.removal_is_announced, on(removing=False), "not-announced", "announce", None),
    (machines.spur_reaches_it, on(states={"old": "unknown"}), "node-down", "defer", None),
    (machines.cluster_works, on(phase="degraded"), "cluster-degraded", "refuse", None),
    (machines.its_node_is_known, on(nodes=RENAMED["nodes"]), "node-unidentified", "defer", None),
    (machines.its_node_can_be_drained, on(workloads={"may_drain": False}), "cannot-drain", "refuse", None),
    (machines.its_node_can_be_drained, on(**RENAMED, workloads={"may_drain": False}), "cannot-drain", "refuse", None),
    (machines.its_node_can_be_drained, on(**RENAMED | {"nodes": NAMESAKE}), "namesake-node", "refuse", None),
    (machines.its_node_can_be_deleted, on(nodes=HEALTHY | {"old": HELD_NODE}), "held-by-finalizer", "wait", None),
    (machines.replacements_are_up, on(states={"new": "unknown"}), "replacement-down", "defer", None),
    (machines.replacements_are_ready, on(states={"new": "activating"}), "replacement-not-ready", "pause", None),
    (
        machines.replacements_are_ready,
        on(nodes=HEALTHY | {"new": NodeObject(ready=False)}),
        "replacement-not-ready",
        "pause",
        None,
    ),
    (machines.runs_no_job, on(cpus_in_use=1), "batch-jobs", "refuse", "ignore_jobs"),
    (machines.runs_no_job, on(fleet={"in_health_check": {"old"}}), "health-check", "pause", "ignore_jobs"),
    (volumes.volumes_can_be_seen, on(kubernetes=Unmanaged()), "volumes-unknown", "refuse", "allow_volume_loss"),
    (volumes.holds_no_volume, on(workloads={"volumes": (VOLUME,)}), "local-volume", "refuse", "allow_volume_loss"),
    *(
        (pods.is_empty_if_it_must_be, on(workloads={"pods": (POD,)}) | {"goes_only_if_empty": reason}, *blocker, None)
        for reason, *blocker in (("spare", "no-longer-spare", "leave"), ("unhealthy", "no-replacement", "defer"))
    ),
    (
        pods.pods_have_controllers,
        on(workloads={"pods": (replace(POD, controller=None),)}),
        "bare-pods",
        "refuse",
        NO_BUDGETS,
    ),
    (
        pods.pods_may_be_disrupted,
        on(workloads={"pods": (replace(POD, protection="karpenter.sh/do-not-disrupt"),)}),
        "protected-pods",
        "wait",
        NO_BUDGETS,
    ),
    (
        pods.budgets_do_not_overlap,
        on(workloads={"budgets": (budget("a", 1), budget("b", 1))}),
        "overlapping-budgets",
        "refuse",
        NO_BUDGETS,
    ),
    (pods.budgets_allow_it, on(workloads={"budgets": (budget("a", 0),)}), "disruption-budget", "wait", NO_BUDGETS),
    (
        pods.budgets_count_no_lost_pod,
        on(workloads={"pods": (POD, LOST), "budgets": (budget("a", 1),)}),
        "disruption-budget",
        "pause",
        NO_BUDGETS,
    ),
    (
        pods.coredns_has_room,
        {"budget_forecast": BudgetForecast(coredns_lacks=1)},
        "coredns-budget",
        "refuse",
        NO_BUDGETS,
    ),
]

CLUSTER = ClusterClaim(spec=ClusterSpec(), resource="main", stack="prod", kubernetes=True)
WITHOUT_ACCESS = CLUSTER.model_copy(update={"kubernetes": False, "members": {"old": Member(machine=Machine())}})
TEARDOWN = teardown.Teardown(CLUSTER, site(token="cluster"), Asked("a deletion"))
# The rule, what differs from a teardown that may go ahead and of its site, the code, and the nodes that then allow it.
KEPT_UP = [
    (teardown.run_is_live, {"why_over": "cancelled"}, {}, "cancelled", None),
    (teardown.run_is_latest, {}, {"details": {"update": "later"}}, "superseded", None),
    (teardown.cluster_is_ours, {"mismatch": "another cluster"}, {}, "cluster-mismatch", None),
    (teardown.somebody_asked, {"intent": Wanted("declared", "")}, {}, "wipe-not-asked-for", None),
    (teardown.record_is_read, {}, {"kubernetes": Unreachable("timed out")}, "kubernetes-unreachable", "old new"),
    (teardown.record_is_read, {"claim": WITHOUT_ACCESS}, {"kubernetes": Unmanaged()}, "stray-member", "new"),
    *(
        (
            teardown.record_is_read,
            {"claim": WITHOUT_ACCESS.model_copy(update={sign_of_a_record: True})},
            {"kubernetes": Unmanaged()},
            "kubernetes-unreachable",
            "old new",
        )
        for sign_of_a_record in ("has_pools", "had_access")
    ),
    (teardown.holds_no_foreign_pool, {}, {"holder": pool("lab", home="")}, "foreign-pools", None),
    (teardown.holds_no_retained_pool, {}, {"details": {"retained": True}}, "retained-pool", "old new"),
    (teardown.every_member_is_explained, {}, {"strays": ["added"]}, "stray-member", "added"),
    (teardown.an_update_loses_no_volume, {}, {"verb": "up", "workloads": {"volumes": (VOLUME,)}}, "local-volume", None),
]


def test_with_nothing_in_the_way_the_gate_gives_a_permit():
    assert gate.permit_removal(REMOVAL) == gate.RemovalPermit("old", force=False)
    assert gate.permit_teardown(TEARDOWN, reset=True) == gate.TeardownPermit(reset=True)


def test_every_rule_has_a_row():
    """The rules on how volumes leave a node have theirs in test_volume_rules.py."""
    of_volumes = {rule for rule in rulebook.FOR_A_WIPE if rule.__module__ == volumes.__name__}
    assert {rule for rule, *_ in BLOCKED} | of_volumes == {*rulebook.FIRST, *rulebook.FOR_A_WIPE}
    assert {rule for rule, *_ in KEPT_UP} == set(teardown.BEFORE_CLOSING)


@pytest.mark.parametrize(("rule", "changes", "code", "response", "waiver"), BLOCKED, ids=[row[2] for row in BLOCKED])
def test_a_rule_blocks_a_removal_and_only_its_own_waiver_lifts_that(rule, changes, code, response, waiver):
    case = replace(REMOVAL, **changes)
    denial = gate.permit_removal(case)
    assert denial.blockers == (rule(case),)
    assert (denial.codes, denial.response) == ({code}, response)
    for each in ("ignore_jobs", "allow_volume_loss", NO_BUDGETS):
        verdict = gate.permit_removal(replace(case, policy=Removal(**{each: True})))
        assert isinstance(verdict, gate.RemovalPermit) == (each == waiver)


def test_a_snapshot_does_not_know_the_right_to_evict_and_so_blocks_nothing():
    assert rulebook.blockers(replace(REMOVAL, attempt=None, **on(workloads={"may_drain": None}))) == []


def test_all_that_blocks_is_told_at_once_and_the_most_pressing_decides():
    facts = on(cpus_in_use=1, removing=False, workloads={"budgets": (budget("a", 0),), "volumes": (VOLUME,)})
    denial = gate.permit_removal(replace(REMOVAL, **facts))
    assert [each.code for each in denial.blockers] == [
        "batch-jobs",
        "local-volume",
        "disruption-budget",
        "not-announced",
    ]
    assert denial.response == "refuse"


@pytest.mark.parametrize("how", [{"terminating": True}, {"controller": "DaemonSet"}, {"has_stopped": True}])
def test_a_protected_pod_that_no_drain_would_evict_keeps_no_node(how):
    pod = replace(POD, protection="karpenter.sh/do-not-disrupt", **how)
    assert gate.permit_removal(replace(REMOVAL, **on(workloads={"pods": (pod,)}))) == gate.RemovalPermit("old", False)


@pytest.mark.parametrize(("rule", "changes", "facts", "code", "named"), KEPT_UP, ids=[row[3] for row in KEPT_UP])
def test_a_rule_keeps_a_cluster_up(rule, changes, facts, code, named):
    def case(allowed):
        return replace(TEARDOWN, observed=site(token="cluster", allowed=allowed, **facts), **changes)

    blocker = gate.permit_teardown(case(()), reset=True)
    assert (blocker, blocker.code) == (rule(case(())), code)
    assert ("SPUR_ALLOW_WIPE" in blocker.fix) == bool(named)
    allowed = (named or "old new").split()
    assert (teardown.blocker(case(allowed)) is None) == bool(named)
    assert teardown.blocker(case(allowed[1:])).code == code


@pytest.mark.parametrize(
    ("stack", "anchor", "may_take"),
    [
        ("prod", "cluster", True),
        ("renamed", "cluster", True),
        ("lab", "reference", False),
        ("prod", "reference", False),
    ],
)
def test_only_its_own_stack_can_take_a_node_whose_removal_is_announced(stack, anchor, may_take):
    conflicts = site().record.conflicts("taker", pool(stack), {"old": "ours", "new": "ours"}, anchor)
    assert set(conflicts) == (set() if may_take else {"old"})


@cache
def calls_names_and_imports():
    """Return each module of the product with the syntax nodes that could name a call that wipes, or a permit."""
    words = re.compile("remove|down|Permit|ClusterRemoveNodes|ClusterDown")
    kinds = (ast.Call, ast.Attribute, ast.Name, ast.Constant, ast.alias)
    return [
        (path.relative_to(package).as_posix(), [each for each in ast.walk(ast.parse(text)) if isinstance(each, kinds)])
        for package in PACKAGES
        for path in package.rglob("*.py")
        if not path.name.endswith("_pb2.py") and words.search(text := path.read_text())
    ]


def modules_with(is_sought):
    return {module for module, nodes in calls_names_and_imports() if any(map(is_sought, nodes))}


def last_name(node):
    return getattr(node, "attr", None) or getattr(node, "id", "")


def test_only_wiping_calls_the_controller_to_wipe():
    def wipes(node):
        if isinstance(node, ast.Call) and last_name(node.func) in ("remove", "down"):
            # Under whatever name the controller goes, both need a keyword, which list.remove and Fleet.down lack.
            return bool(node.keywords)
        named = isinstance(node, ast.Attribute) and node.attr in ("remove", "down")
        return named and "controller" in ast.unparse(node.value).lower()

    assert modules_with(wipes) == {"converge/wiping.py"}


def test_only_the_controller_names_the_calls_that_wipe():
    def names_one(node):
        name = node.value if isinstance(node, ast.Constant) else last_name(node)
        return isinstance(name, str) and name.removesuffix("Request") in ("ClusterRemoveNodes", "ClusterDown")

    assert {module.partition("/")[0] for module in modules_with(names_one)} == {"spur"}


def test_only_the_gate_makes_permits():
    def makes_one(node):
        if isinstance(node, ast.alias):
            return node.name.endswith("Permit") and node.asname is not None
        return isinstance(node, ast.Call) and last_name(node.func) in ("RemovalPermit", "TeardownPermit")

    assert modules_with(makes_one) == {"plan/rules/gate.py"}


@pytest.mark.parametrize(("drained", "codes"), [(False, []), (True, ["disruption-budget"])])
def test_pods_that_a_forced_reset_would_delete_together_must_fit_their_budget(drained, codes):
    workloads = {"pods": (POD, replace(POD, name="web-1")), "budgets": (budget("a", 1),)}
    attempt = Attempt(None, drained=drained, spur_cannot_drain=True)
    case = replace(REMOVAL, observed=site(workloads=workloads), attempt=attempt)
    assert [each.code for each in rulebook.blockers(case)] == codes


TOLERANT = replace(POD, tolerations=(Toleration(),))
TWO = (TOLERANT, replace(TOLERANT, name="web-1"))
CORDONED = HEALTHY | {"old": NodeObject(cordoned=True)}


@pytest.mark.parametrize("attempt", [None, Attempt(None), Attempt(None, drained=True)])
@pytest.mark.parametrize(
    ("there", "allowed", "codes"),
    [
        ((TOLERANT,), 1, []),
        ((TOLERANT,), 0, ["disruption-budget"]),
        (TWO, 1, ["disruption-budget"]),  # both come back, and the wipe stops them together
        (TWO, 2, []),
        ((replace(TOLERANT, protection="karpenter.sh/do-not-disrupt"),), 1, ["protected-pods"]),
    ],
)
def test_pods_that_come_back_are_held_to_their_budget_and_their_annotation(attempt, there, allowed, codes):
    observed = site(nodes=CORDONED, workloads={"pods": there, "budgets": (budget("a", allowed),)})
    assert [each.code for each in rulebook.blockers(replace(REMOVAL, observed=observed, attempt=attempt))] == codes


@pytest.mark.parametrize(("drained", "codes"), [(False, []), (True, ["disruption-budget"])])
def test_pods_that_got_past_the_cordon_in_another_way_count_together_too(drained, codes):
    workloads = {"pods": (POD, replace(POD, name="web-1")), "budgets": (budget("a", 1),)}
    case = replace(REMOVAL, observed=site(nodes=CORDONED, workloads=workloads), attempt=Attempt(None, drained))
    assert [each.code for each in rulebook.blockers(case)] == codes


@pytest.mark.parametrize(
    ("pod", "facts", "comes_back", "is_left_to_spur"),
    [
        (TOLERANT, {}, True, True),
        (replace(POD, tolerations=(Toleration("node.kubernetes.io/unschedulable"),)), {}, True, True),
        (replace(POD, tolerations=(Toleration(effect="NoExecute"), Toleration("gpu"))), {}, False, False),
        (replace(TOLERANT, controller=None), {}, False, False),
        (replace(TOLERANT, controller="DaemonSet"), {}, False, False),
        (replace(TOLERANT, claims=("web/data",)), {}, True, False),
        (replace(TOLERANT, ephemeral_claims=("web/web-0-tmp",)), {}, True, False),
        (replace(TOLERANT, grace=120), {}, True, False),
        (TOLERANT, {"states": {"old": "failed"}}, True, False),
        (replace(TOLERANT, node="host"), RENAMED, True, False),
    ],
)
def test_which_pods_come_back_and_who_evicts_them(pod, facts, comes_back, is_left_to_spur):
    case = replace(REMOVAL, observed=site(workloads={"pods": (pod,)}, **facts))
    assert (pod in case.returning, pod in case.left_to_spur) == (comes_back, is_left_to_spur)
    assert not replace(case, policy=Removal(ignore_disruption_budgets=True)).left_to_spur


@pytest.mark.parametrize(
    "there",
    [
        (LOST,),
        *((POD, replace(LOST, **change)) for change in ({"ready": False}, {"terminating": True}, {"namespace": "db"})),
    ],
)
def test_a_pod_of_a_deleted_node_holds_up_only_the_pods_of_a_budget_that_counts_it(there):
    observed = site(workloads={"pods": there, "budgets": (budget("a", 1),)})
    assert not rulebook.blockers(replace(REMOVAL, observed=observed))


@pytest.mark.parametrize(("terminating", "resetting"), [(True, True), (True, False), (False, True)])
def test_a_pod_is_lost_also_if_only_a_finalizer_keeps_its_wiped_node(terminating, resetting):
    nodes = HEALTHY | {"wiped": NodeObject(terminating=terminating, marks=Marks(resetting=resetting))}
    observed = site(nodes=nodes, workloads={"pods": (POD, LOST), "budgets": (budget("a", 1),)})
    assert bool(pods.budgets_count_no_lost_pod(replace(REMOVAL, observed=observed))) == (terminating and resetting)


@pytest.mark.parametrize(
    ("there", "state", "spur_cannot_drain", "seconds"),
    [
        ((), "active", False, 5),
        ((TOLERANT,), "active", False, 120),
        ((replace(TOLERANT, terminating=True),), "active", False, 120),  # its controller deleted it during our drain
        ((TOLERANT, replace(POD, terminating=True)), "failed", False, 5),
        ((TOLERANT,), "active", True, 35),
        ((replace(TOLERANT, grace=600),), "active", True, 120),
    ],
)
def test_how_long_spurs_drain_may_take(there, state, spur_cannot_drain, seconds):
    observed = site(workloads={"pods": there}, states={"old": state})
    attempt = Attempt(None, drained=True, spur_cannot_drain=spur_cannot_drain)
    assert replace(REMOVAL, observed=observed, attempt=attempt).seconds_for_spurs_drain == seconds


@pytest.mark.parametrize(
    ("pod", "has_come_back"),
    [(replace(TOLERANT, uid="new"), True), (TOLERANT, False), (replace(POD, uid="new"), False)],
)
def test_a_pod_that_outlasted_spurs_drain_has_not_come_back(pod, has_come_back):
    assert replace(REMOVAL, observed=site(workloads={"pods": (TOLERANT,)})).has_come_back(pod) == has_come_back
