"""Each piece of the gate's evidence denies on its own, and nothing gets round the gate."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

from pulumi_spur_provider.plan.model.fleet import ClusterStatus, Component, Fleet, Machine, Node
from pulumi_spur_provider.plan.model.objects import NodeObject, Seen, Volume, Workloads
from pulumi_spur_provider.plan.model.observation import Observation, Unreachable
from pulumi_spur_provider.plan.model.owners import Details, Holder, HolderDetails, OwnerRecord
from pulumi_spur_provider.plan.model.pods import Budget, Pod
from pulumi_spur_provider.plan.nodes import gate
from pulumi_spur_provider.plan.specs.specs import Removal

ROOT = Path(__file__).parents[2]
PACKAGES = (ROOT / "providers" / "pulumi_spur_provider", ROOT / "sdk" / "pulumi_spur")  # the sandbox plays the admin
POD = Pod("web", "web-0", "old")


def pool(stack="prod", home="cluster"):
    return Holder(kind="pool", name="gpus", resource="gpus", stack=stack, home=home, nodes="old,new")


def site(*, owner="ours", removing=True, state="active", cpus_in_use=0, nodes=None):
    machines = {"old": Node(Machine(), allocated_cpus=cpus_in_use), "new": Node(Machine())}
    components = {"old": Component("worker", state), "new": Component("worker", "active")}
    fleet = Fleet(machines, cluster=ClusterStatus("ready", ("head",), frozenset(machines), components))
    details = Details(holders={owner: HolderDetails(anchor="cluster")}, removing={"old": owner} if removing else {})
    record = OwnerRecord(holders={owner: pool()}, details=details)
    seen = Seen("uid", record, nodes or {"old": NodeObject(), "new": NodeObject()})
    return Observation(fleet, "ours", seen, stack="prod")


REMOVAL = gate.Evidence("old", site(), Removal(), Workloads((POD,), may_drain=True), {}, frozenset({"new"}), None)
TEARDOWN = gate.TeardownEvidence(replace(site(), token="cluster"), True, None, None, None, site().record)
DENIALS = [
    (gate.live_run, {"run_is_over": "cancelled"}, "refuse", "cancelled"),
    (gate.ownership, {"site": site(owner="theirs")}, "leave", "another owner"),
    (gate.ownership, {"site": replace(site(), kubernetes=Unreachable("timed out"))}, "refuse", "timed out"),
    (gate.intent, {"wanted": {"old": "pool b asks for it"}}, "defer", "pool b"),
    (gate.reachability, {"site": site(state="unknown")}, "defer", "down"),
    (gate.identity, {"site": site(nodes={"host-7": NodeObject(), "new": NodeObject()})}, "defer", "host-7"),
    (gate.replacement, {"site": site(nodes={"old": NodeObject(), "new": NodeObject(ready=False)})}, "wait", "Ready"),
    (gate.safety, {"site": site(cpus_in_use=1)}, "refuse", "ignore_jobs"),
    (gate.safety, {"workloads": Workloads(volumes=(Volume("pv", "db/data", nodes=("old",)),))}, "refuse", "db/data"),
    (gate.safety, {"workloads": Workloads((POD,), (Budget("web", "quorum", (), 0),))}, "wait", "web/quorum"),
    (gate.safety, {"workloads": Workloads((replace(POD, controller=None),))}, "refuse", "web/web-0"),
    (gate.announcement, {"site": site(removing=False)}, "announce", "not on record"),
]


def test_all_the_evidence_gives_a_permit():
    assert gate.permit_removal(REMOVAL) == gate.RemovalPermit("old", force=False)
    assert gate.permit_teardown(TEARDOWN) == gate.TeardownPermit(reset=True)


def test_every_piece_has_a_row():
    assert {piece for piece, *_ in DENIALS} == set(gate.REQUIRED)


@pytest.mark.parametrize(("piece", "changes", "step", "words"), DENIALS)
def test_a_missing_piece_denies_a_removal(piece, changes, step, words):
    evidence = replace(REMOVAL, **changes)
    denial = gate.permit_removal(evidence)
    assert denial == piece(evidence)
    assert denial.step == step
    assert words in denial.text


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"run_is_over": "cancelled"}, "cancelled"),
        ({"wanted": "still declared"}, "still declared"),
        ({"mismatch": "another cluster"}, "another cluster"),
        ({"record": OwnerRecord(holders={"theirs": pool("lab", home="")})}, "of stack lab"),
        ({"record": None, "needs_account": "timed out", "accounted_for": frozenset({"old"})}, "SPUR_ALLOW_WIPE"),
    ],
)
def test_a_missing_piece_denies_a_teardown(changes, words):
    denial = gate.permit_teardown(replace(TEARDOWN, **changes))
    assert denial.step == "refuse"
    assert words in denial.text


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


def modules_with(is_sought):
    return {
        path.relative_to(package).as_posix()
        for package in PACKAGES
        for path in package.rglob("*.py")
        if not path.name.endswith("_pb2.py") and any(map(is_sought, ast.walk(ast.parse(path.read_text()))))
    }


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

    assert modules_with(makes_one) == {"plan/nodes/gate.py"}
