"""What `pulumi-spur reconcile` makes of a preview, and how its providers are held to that."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from pulumi_spur._cli.reconcile import reconcile
from pulumi_spur._reconcile.overdue import closing_line
from pulumi_spur._reconcile.preview import Preview
from pulumi_spur._reconcile.stack import State
from pulumi_spur._reconcile.verdict import judge
from pulumi_spur._review.preview import Diagnostic
from pulumi_spur_provider.engine import checked, keys
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.model.claims import ClusterClaim, PoolClaim
from pulumi_spur_provider.plan.syntax import command
from pulumi_spur_provider.plan.workloads.pinning_spec import Pinning
from pulumi_spur_provider.plan.workloads.placement_spec import Placement
from pulumi_spur_provider.resources.base import Refused
from support import kube, plans
from support.engine import wiped
from support.stack import ApplyFailed, Stack

TERMS = {"partition": "gpu", "size": 1, "schedule": [{"start": "0 8 * * *", "duration": "10h", "size": 3}]}
UNSEEN = {"removal": {"allow_volume_loss": True}}  # which a wipe takes, as these plans see no Kubernetes
NOON, NIGHT = "2027-03-01T12:00Z", "2027-03-01T20:00Z"


def replanned(before, at=NOON, **edit):
    on = plans.running(plans.fleet(), plans.HOME, before, also=",".join(before.releasing))
    return plans.pool(on, before, at=at, **TERMS | UNSEEN | edit).accepted


def with_spec(plan, **changes):
    return plan.model_copy(update={"spec": plan.spec.model_copy(update=changes)})


DAY = plans.pool(at=NOON, **TERMS | UNSEEN).accepted
EVENING = replanned(DAY, NIGHT)
LABELLED = replanned(DAY, labels={"a": "b"})
GROWN = replanned(DAY, size=4, schedule=None)
UNDONE = replanned(GROWN, exclude="gpu04").model_copy(update={"spec": DAY.spec})
SHRUNK = replanned(DAY, size=2, schedule=None)
SHRUNK_AGAIN = replanned(SHRUNK, size=2, schedule=None)
LEAVING = SHRUNK.model_copy(update={"releasing": {"gpu03": SHRUNK.releasing["gpu03"].but(state="leaving")}})
TAKEN_OVER = SHRUNK.with_drops_marked(["gpu03"], by_edit=False)
SHRUNK_AND_GONE = SHRUNK.model_copy(update={"releasing": {}}).with_effects(changes=())
ENDED_EARLY = replanned(DAY, until="2027-03-01T11:00Z")
CLUSTER = plans.cluster(plans.running(plans.fleet(), plans.HOME), plans.HOME, nodes="svc[1-2]").accepted
NAMES = plans.cluster(nodes="svc[1-2]", node_names="{name}.site").accepted.node_names
RESTARTED = plans.cluster(plans.fleet(), CLUSTER, nodes="svc[1-2]").accepted


def step(kind, before=None, after=None, op=None, old=(), new=(), given=((), ()), token="t"):
    """`old` and `new` are more of each state, and `given` more of their inputs."""
    parent = "NodePool" if kind.startswith("Pool") or kind == "Removal" else "ScopedK0sCluster"
    urn = f"urn:pulumi:dev::platform::spur:index:{parent}$pulumi-python:dynamic/spur:{kind}::it-part"
    states = {}
    for side, plan, more, inputs in (("oldState", before, old, given[0]), ("newState", after, new, given[1])):
        properties = {keys.TOKEN: token} | dict(inputs)
        if plan:
            properties[keys.PLAN] = plan if isinstance(plan, str) else plan.dump()
        states[side] = {"urn": urn, "parent": "it", "inputs": properties, "outputs": properties} | dict(more)
    return {"urn": urn, "op": op or ("same" if before == after else "update")} | states


def pool(seen, claimed, planned):
    return [step("PoolClaim", claimed, planned), step("PoolMembership", seen, planned)]


def removal(op, made_for=None, gives_back=""):
    """`made_for` is the claim whose wipes its old self was to see to."""
    drops = {name: member.dropped_in for name, member in made_for.releasing.items()} if made_for else {}
    return step("Removal", op=op, given=({keys.DROPS: json.dumps(drops)}, {keys.GIVES_BACK: gives_back}))


def other(op, kind="aws:s3:Bucket"):
    return {"op": op, "urn": f"urn:pulumi:dev::platform::my:Parent${kind}::a::b"}


def verdict(steps, plans=None, **more):
    """`plans` are those of the saved plan, by URN."""
    return judge(Preview.model_validate({"steps": steps} | more).with_saved_plan({"resourcePlans": plans or {}}))


def with_pending_delete(of):
    operations = ["create-replacement", "replace", "delete-replaced"] if of["op"] == "replace" else [of["op"]]
    return {of["urn"]: {"steps": [*operations, "delete-replaced"]}}


ENDS = 'pool "it": - gpu[02-03] (to be wiped), as scheduled'
ADDS = 'pool "it": add the resource that removes its nodes'


@pytest.mark.parametrize(
    ("steps", "due"),
    [
        pytest.param(pool(DAY, DAY, DAY), [], id="nothing"),
        pytest.param(pool(DAY, DAY, EVENING), [ENDS], id="a term"),
        pytest.param(pool(DAY, EVENING, EVENING), [ENDS], id="a term whose update failed"),
        pytest.param([*pool(DAY, DAY, EVENING), removal("replace")], [ENDS], id="a term, with its removal"),
        pytest.param([*pool(DAY, DAY, DAY), removal("create")], [ADDS], id="a stack of release 0.2"),
        pytest.param([step("ClusterClaim", CLUSTER, CLUSTER)], [], id="a cluster"),
        pytest.param([step("ClusterClaim", plans.HOME, CLUSTER, "same")], [], id="a cluster that was just started"),
        pytest.param(
            [step("ClusterReference", CLUSTER, with_spec(CLUSTER, zone_label="row", node_names=NAMES))],
            ['cluster "it": bring its state up to date'],
            id="what a reference takes from the record",
        ),
    ],
)
def test_what_is_due(steps, due):
    found = verdict(steps)
    assert (found.obstacles, list(found.due)) == ((), due)


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        (pool(DAY, DAY, LABELLED), 'pool "it": the program changes labels.'),
        (pool(DAY, DAY, with_spec(EVENING, size=2, reason="more")), "the program changes size, reason."),
        (pool(DAY, LABELLED, LABELLED), "labels was changed, and the update that did so failed"),
        (pool(DAY, LABELLED, DAY), "the program changes labels."),
        (pool(DAY, UNDONE, UNDONE), "an edit dropped gpu04, and the update"),
        (pool(DAY, DAY.model_copy(update={"incarnation": 2}), DAY), "was started or adopted, and the update"),
        (pool(DAY, DAY, keys.UNPLANNED), "not known in a preview"),
        (pool(DAY, DAY, "[secret]"), "not known in a preview"),
        ([step("PoolClaim", DAY, DAY, token="new"), step("PoolMembership", DAY, DAY)], "it was replaced, and"),
        ([step("PoolClaim", DAY, DAY), step("PoolMembership", None, DAY, "create")], "no update has finished"),
        ([step("PoolClaim", DAY, None, "delete")], "the program no longer has it"),
        ([removal("delete")], 'pool "it": the program no longer has it'),
        ([step("PoolClaim", DAY, DAY, "replace")], "it would be replaced"),
        ([step("PoolClaim", DAY, DAY, "an-op-of-the-future")], "it would be replaced"),
        ([step("PoolClaim", DAY, DAY, old={"urn": "another"})], "renames it"),
        ([step("PoolClaim", DAY, DAY, new={"retainOnDelete": True})], "the option retain_on_delete"),
        ([step("PoolClaim", DAY, DAY, new={"deletedWith": "another"})], "the option deleted_with"),
        ([step("Kubeconfig", old={"protect": True})], 'cluster "it": the program changes the option protect'),
        ([step("ClusterClaim", CLUSTER, RESTARTED)], "it is down, and would be started anew"),
        ([step("ClusterClaim", CLUSTER, with_spec(CLUSTER, zone_label="row"))], "changes zone_label"),
        ([step("ClusterReference", CLUSTER, CLUSTER, given=((), {"zone_label": "row"}))], "changes zone_label"),
        ([other("replace", "pulumi:providers:aws")], 'provider "a::b": the program replaces it'),
    ],
)
def test_one_obstacle_stops_all_that_is_due(steps, why):
    found = verdict([*steps, step("Kubeconfig", op="update")])
    assert why in "\n".join(found.obstacles)
    assert (found.due, found.fingerprints) == ((), set())


REMOVALS = {  # the claims that were seen, stored and planned; the removal; whether a delete is pending; the nodes
    "an edit's failed": ((SHRUNK, SHRUNK, SHRUNK_AGAIN), removal("replace", SHRUNK), True, "gpu03"),
    "an edit's was never made": ((SHRUNK, SHRUNK, SHRUNK_AGAIN), removal("replace"), False, "gpu03"),
    "an edit's has no resource yet": ((SHRUNK, SHRUNK, SHRUNK_AGAIN), removal("create"), False, "gpu03"),
    "an edit's failed, and its node is down": ((SHRUNK, SHRUNK, LEAVING), removal("same", SHRUNK), True, "gpu03"),
    "an edit of the terms failed": ((ENDED_EARLY,) * 3, removal("replace", ENDED_EARLY), True, "gpu[01-03]"),
    "an edit's failed after the wipe": ((SHRUNK, SHRUNK, SHRUNK_AND_GONE), removal("same", SHRUNK), True, None),
    "an edit planned to wait": ((LEAVING, LEAVING, SHRUNK_AGAIN), removal("replace"), False, None),
    "an edit came to wait": ((SHRUNK, SHRUNK, SHRUNK_AGAIN), removal("replace", SHRUNK), False, None),
    "its own failed": ((TAKEN_OVER, TAKEN_OVER, SHRUNK_AGAIN), removal("replace", SHRUNK), True, None),
    "a term's failed": ((EVENING, EVENING, replanned(EVENING, NIGHT)), removal("replace", EVENING), True, None),
}


@pytest.mark.parametrize(("claims", "child", "is_pending", "dropped"), REMOVALS.values(), ids=REMOVALS)
def test_a_removal_is_retried_unless_an_edit_left_it_undone(claims, child, is_pending, dropped):
    found = verdict([*pool(*claims), child], with_pending_delete(child) if is_pending else None)
    assert [each.partition(",")[0] for each in found.obstacles] == [f'pool "it": an edit dropped {dropped}'] * bool(
        dropped
    )
    assert found.fingerprints == (set() if dropped else {checked.fingerprint(claims[2])})


def test_a_pending_delete_is_work_of_its_own_for_a_removal_and_an_obstacle_for_a_claim():
    steps = [*pool(DAY, DAY, DAY), removal("same")]
    found = verdict(steps, with_pending_delete(steps[2]))
    assert found.due == ('pool "it": finish the removal that an earlier update began',)
    assert found.fingerprints == {checked.fingerprint(DAY)}
    assert "it was replaced, and the update" in verdict(steps, with_pending_delete(steps[0])).obstacles[0]


@pytest.mark.parametrize(
    ("op", "gives_back", "two"), [("create", "gpu02", True), ("create", "", False), ("replace", "gpu02", False)]
)
def test_a_wipe_takes_a_second_update_if_the_first_creates_its_removal(op, gives_back, two):
    assert verdict([*pool(DAY, DAY, EVENING), removal(op, gives_back=gives_back)]).takes_two_updates is two


@pytest.mark.parametrize("leaves_one_out", [False, True])
def test_a_removal_that_is_not_in_the_state_yet_is_targeted(leaves_one_out):
    claim, placement, child = (step(kind)["urn"] for kind in ("PoolClaim", "Placement", "Removal"))
    targets = State([{"urn": claim}, {"urn": placement}], (), {}).targets([placement] * leaves_one_out)
    read = command.parse(["up", *(f"--target={each}" for each in targets)], {})
    assert [read.names(urn) for urn in (claim, child, placement)] == [True, True, not leaves_one_out]


LEAVES = 'pool "a": gpu01 is leaving: Spur cannot remove a node that is down. A later update will.'
POSTPONED = 'pool "b": stays as it is for now, although a term says otherwise: no.'


@pytest.mark.parametrize(
    ("warnings", "applied", "line"),
    [
        ([], False, "nothing is due."),
        (['pool "a": gpu01 is down. [node-down]'], True, "applied."),
        ([f"{LEAVES} [node-leaving]"], False, f"made no update, and still waits: {LEAVES}"),
        (
            [f"{LEAVES} [node-leaving]", f"{LEAVES} [node-leaving]", f"{POSTPONED} [term-postponed]"],
            True,
            f"applied what it could, and still waits: {LEAVES} {POSTPONED}",
        ),
    ],
)
def test_the_closing_line_names_what_is_overdue(warnings, applied, line):
    diagnostics = [Diagnostic(severity="warning", message=f"warning: {text}\n") for text in warnings]
    assert closing_line(diagnostics, applied=applied) == line


@pytest.fixture
def loan(stepped):
    """A pool of gpu[01-02], whose time is up."""
    site = stepped()
    site.set_time(NOON)
    stack = Stack(site, {"nodes": "svc[1-2]"}, {"loan": {"nodes": "gpu[01-02]", "until": NIGHT}})
    stack.up(preview=False)
    site.set_time(NIGHT)
    site.environment[checked.UNATTENDED] = "1"
    return stack


def closing_line_of(run):
    return closing_line([Diagnostic(severity="warning", message=line) for line in run.session.log.lines], applied=True)


def test_a_node_that_comes_to_wait_while_the_update_runs_is_named(loan):
    site = loan.sandbox
    site.on_wipe = lambda _: kube.volume(site, "data", "gpu02")
    line = closing_line_of(loan.up(preview=False))
    assert 'still waits: pool "loan": gpu02 is leaving: it holds the data of claim default/data' in line
    assert wiped(site) == {"gpu01"}


def test_what_the_engine_sets_for_a_person_does_not_reach_an_unattended_update(loan):
    """ESC adds variables inside the engine, so the providers have them whatever `reconcile` withholds."""
    site = loan.sandbox
    site.environment |= {"SPUR_ALLOW_WIPE": "gpu[01-02]", "SPUR_SNAPSHOT": "no-such-snapshot.json"}
    line = closing_line_of(loan.up(preview=False, arguments=["--continue-on-error"]))
    assert ("with --continue-on-error" in line, wiped(site)) == (True, set())

    del site.environment[checked.UNATTENDED], site.environment["SPUR_SNAPSHOT"]
    loan.up(preview=False, arguments=["--continue-on-error"])
    assert wiped(site) == {"gpu01", "gpu02"}


def test_an_edits_drop_is_marked_until_an_unattended_update_takes_it_over(stepped):
    site = stepped()
    stack = Stack(site, {"nodes": "svc[1-2]"}, {"p": {"nodes": "gpu[01-02]"}})
    stack.up(preview=False)
    site.nodes["gpu02"].crash()
    site.tick(10)
    stack.pools["p"]["exclude"] = "gpu02"
    for unattended in ({}, {}, {checked.UNATTENDED: "1"}):
        site.environment |= unattended
        stack.up(preview=False)
        planned = stored.load(PoolClaim, stack.state["pool", "p"].inputs[keys.PLAN], "the state")
        assert planned.releasing["gpu02"].by_edit is not bool(unattended)


@pytest.mark.parametrize(
    ("changed", "claim_has_one", "is_edit"),
    [("ClusterClaim", True, True), ("Kubeconfig", True, False), ("Kubeconfig", False, True)],
)
def test_another_kubeconfig_is_an_edit_and_a_renewed_file_is_none(changed, claim_has_one, is_edit):
    given = ({keys.KUBECONFIG: "[secret]"} if claim_has_one else {},) * 2
    steps = {"ClusterClaim": step("ClusterClaim", CLUSTER, CLUSTER, given=given), "Kubeconfig": step("Kubeconfig")}
    plan = {steps[changed]["urn"]: {"goal": {"inputDiff": {"updates": {keys.KUBECONFIG: {}}}}}, "deleted": {}}
    found = verdict(list(steps.values()), plan)
    assert found.obstacles == ('cluster "it": the program changes kubeconfig.',) * is_edit


@pytest.mark.parametrize(("code", "takes_a_person"), [("too-few-nodes", True), ("unreadable", False)])
def test_a_refused_plan_takes_a_person_unless_it_is_an_outage(code, takes_a_person):
    message = f'error: resource has a problem:\npool "it": it cannot be. [{code}]\n'
    found = verdict([], diagnostics=[{"severity": "error", "message": message}], failed=True)
    assert found.obstacles == (f'pool "it": it cannot be. [{code}]',) * takes_a_person


def test_other_resources_are_named_and_stop_nothing():
    others = [other("same", "a:b:Same"), other("update"), other("create", "pulumi:providers:aws")]
    found = verdict([*others, *pool(DAY, DAY, EVENING)])
    assert (found.out_of_date, found.due) == (('aws:s3:Bucket "a::b"',), (ENDS,))
    assert found.providers == ('"a::b"',)
    assert found.fingerprints == {checked.fingerprint(EVENING)}


@pytest.mark.parametrize(
    "sample", sorted(Path(__file__).parents[1].glob("formats/*/state.json")), ids=lambda path: path.parent.name
)
@pytest.mark.parametrize(
    ("kind", "document", "edit"),
    [
        ("ClusterClaim", ClusterClaim, {"follow_fleet": True}),
        ("PoolClaim", PoolClaim, {"reason": "more"}),
        ("ZonePinning", Pinning, {"shards": 9}),
        ("Placement", Placement, {"services": {}}),
    ],
)
def test_an_earlier_format_is_compared_by_value(sample, kind, document, edit):
    resources = json.loads(sample.read_text())["deployment"]["resources"]
    text = next(each["inputs"][keys.PLAN] for each in resources if each["type"].endswith(f"/spur:{kind}"))
    today = stored.load(document, text, "the sample")
    assert verdict([step(kind, text, today)]).obstacles == ()
    (obstacle,) = verdict([step(kind, text, with_spec(today, **edit))]).obstacles
    assert obstacle.endswith(f"the program changes {next(iter(edit))}.")


def test_a_membership_applies_only_the_claim_that_was_approved(stepped, tmp_path, monkeypatch):
    site = stepped()
    site.set_time(NOON)
    stack = Stack(site, {"nodes": "svc[1-2]"}, {"day": TERMS})
    stack.up()
    site.set_time(NIGHT)
    monkeypatch.setenv(checked.VARIABLE, str(approval := tmp_path / "approval.json"))
    checked.answer(approval, None)
    with pytest.raises(Refused, match="not the update that was checked"):
        stack.up(preview=False)
    assert len(stack.claim("day").members) == 3

    checked.answer(approval, [checked.fingerprint(stack.claim("day"))])
    with pytest.raises(ApplyFailed, match="not the update that was checked"):
        stack.up()
    assert len(site.operator.members()) == 5

    planned = stored.load(PoolClaim, stack.preview().seen["pool", "day"][keys.PLAN], "the preview")
    checked.answer(approval, [checked.fingerprint(planned)])
    stack.up()
    assert len(site.operator.members()) == 3


@pytest.mark.parametrize(
    ("flags", "said"),
    [(["--every", "often"], '"90s", "15m"'), (["--every", "0"], "out of range"), (["--cwd", "nowhere"], "not exist")],
)
def test_a_wrong_command_line(flags, said, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = CliRunner().invoke(reconcile, flags)
    assert (result.exit_code, said in result.output) == (2, True)
