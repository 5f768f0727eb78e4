"""What `pulumi-spur reconcile` makes of a preview, and how its providers are held to that."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from pulumi_spur._cli.reconcile import reconcile
from pulumi_spur._reconcile.preview import Preview, changed_inputs
from pulumi_spur._reconcile.verdict import judge
from pulumi_spur_provider.engine import checked, keys
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.model.claims import ClusterClaim, PoolClaim
from pulumi_spur_provider.plan.workloads.pinning_spec import Pinning
from pulumi_spur_provider.plan.workloads.placement_spec import Placement
from pulumi_spur_provider.resources.base import Refused
from support import plans
from support.stack import ApplyFailed, Stack

TERMS = {"partition": "gpu", "size": 1, "schedule": [{"start": "0 8 * * *", "duration": "10h", "size": 3}]}
NOON, NIGHT = "2027-03-01T12:00Z", "2027-03-01T20:00Z"


def replanned(before, at=NOON, **edit):
    on = plans.running(plans.fleet(), plans.HOME, before)
    return plans.pool(on, before, at=at, **TERMS | edit).accepted


def with_spec(plan, **changes):
    return plan.model_copy(update={"spec": plan.spec.model_copy(update=changes)})


DAY = plans.pool(at=NOON, **TERMS).accepted
EVENING = replanned(DAY, NIGHT)
LABELLED = replanned(DAY, labels={"a": "b"})
GROWN = replanned(DAY, size=4, schedule=None)
UNDONE = replanned(GROWN, exclude="gpu04").model_copy(update={"spec": DAY.spec})
CLUSTER = plans.cluster(plans.running(plans.fleet(), plans.HOME), plans.HOME, nodes="svc[1-2]").accepted
NAMES = plans.cluster(nodes="svc[1-2]", node_names="{name}.site").accepted.node_names
RESTARTED = plans.cluster(plans.fleet(), CLUSTER, nodes="svc[1-2]").accepted


def step(kind, before=None, after=None, op=None, old=(), new=(), given=((), ()), token="t"):
    """`old` and `new` are more of each state, and `given` more of their inputs."""
    urn = f"urn:pulumi:dev::platform::spur:index:Any$pulumi-python:dynamic/spur:{kind}::it-part"
    states = {}
    for side, plan, more, inputs in (("oldState", before, old, given[0]), ("newState", after, new, given[1])):
        properties = {keys.TOKEN: token} | dict(inputs)
        if plan:
            properties[keys.PLAN] = plan if isinstance(plan, str) else plan.dump()
        states[side] = {"urn": urn, "parent": "it", "inputs": properties, "outputs": properties} | dict(more)
    return {"urn": urn, "op": op or ("same" if before == after else "update")} | states


def pool(seen, claimed, planned):
    return [step("PoolClaim", claimed, planned), step("PoolMembership", seen, planned)]


def other(op, kind="aws:s3:Bucket"):
    return {"op": op, "urn": f"urn:pulumi:dev::platform::my:Parent${kind}::a::b"}


def verdict(steps, **more):
    return judge(Preview.model_validate({"steps": steps} | more))


ENDS = 'pool "it": - gpu[02-03] (leaving), as scheduled'  # as these plans see no Kubernetes


@pytest.mark.parametrize(
    ("steps", "due"),
    [
        pytest.param(pool(DAY, DAY, DAY), [], id="nothing"),
        pytest.param(pool(DAY, DAY, EVENING), [ENDS], id="a term"),
        pytest.param(pool(DAY, EVENING, EVENING), [ENDS], id="a term whose update failed"),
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


@pytest.mark.parametrize(
    ("changed", "claim_has_one", "is_edit"),
    [("ClusterClaim", True, True), ("Kubeconfig", True, False), ("Kubeconfig", False, True)],
)
def test_another_kubeconfig_is_an_edit_and_a_renewed_file_is_none(changed, claim_has_one, is_edit):
    given = ({keys.KUBECONFIG: "[secret]"} if claim_has_one else {},) * 2
    steps = {"ClusterClaim": step("ClusterClaim", CLUSTER, CLUSTER, given=given), "Kubeconfig": step("Kubeconfig")}
    plan = {steps[changed]["urn"]: {"goal": {"inputDiff": {"updates": {keys.KUBECONFIG: {}}}}}, "deleted": {}}
    found = verdict(list(steps.values()), changed_inputs=changed_inputs({"resourcePlans": plan}))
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
