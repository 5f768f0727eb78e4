"""What the providers refuse and announce in an update that `pulumi-spur reconcile` started."""

import json
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from pulumi.output import UNKNOWN

from pulumi_spur_provider.engine import approval, keys
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.model.claims import ClusterClaim, PoolClaim
from pulumi_spur_provider.plan.specs import inputs
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.workloads.pinning_spec import Pinning, PinningSpec
from pulumi_spur_provider.plan.workloads.placement_spec import Placement, PlacementSpec
from pulumi_spur_provider.resources import unattended
from pulumi_spur_provider.resources.base import Refused
from pulumi_spur_provider.resources.claims import ClusterClaimProvider, PoolClaimProvider
from pulumi_spur_provider.resources.kubeconfig import KubeconfigProvider
from pulumi_spur_provider.resources.placement import PlacementProvider
from pulumi_spur_provider.run.session import Session
from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, Lines, PlanRefused, Stack, refused

FLEET = {"nodes": {"s[1-2]": {}, "w[1-5]": {"labels": {"row": "a"}}}}
DAY = {"nodes": "w[1-5]", "size": 1, "schedule": [{"start": "0 8 * * *", "duration": "10h", "size": 3}]}
NOON, NIGHT = "2027-03-01T12:00Z", "2027-03-01T20:00Z"
CLAIM, MEMBERSHIP, REMOVAL = ("pool", "day"), ("pool-membership", "day"), ("pool-removal", "day")


@pytest.fixture
def stack(plain):
    """At noon, with w[1-3] in a pool that has only w1 at night."""
    site = plain(FLEET)
    site.set_time(NOON)
    stack = Stack(site, {"nodes": "s[1-2]"}, {"day": dict(DAY)})
    stack.up(preview=False)
    return stack


@contextmanager
def nobody_there(stack):
    stack.sandbox.environment[approval.UNATTENDED] = "1"
    try:
        yield stack
    finally:
        del stack.sandbox.environment[approval.UNATTENDED]


def reconciled(stack, **flags):
    with nobody_there(stack):
        return stack.up(**flags)


def up_as_far_as(stack, *applied):
    """Run a person's update that ends after these resources."""
    stack.up(preview=False, targets=lambda key: key in applied)


def fail_in_the_removal(stack):
    def fail():
        raise ApplyFailed

    stack.before_delete = fail
    with pytest.raises(ApplyFailed):
        stack.up(preview=False)
    stack.before_delete = lambda: None


def left_by_edits(stack):
    """The nodes for which the command refuses a removal whose old self is still in the state."""
    with nobody_there(stack):
        return stack.preview().seen[REMOVAL].get(keys.WIPES_OF_EDITS, [])


def due(run):
    return [each.summary for each in run.report.notes if each.code == "due"]


def test_a_term_is_applied_and_announced(stack):
    run = reconciled(stack)
    assert (run.changed, due(run)) == ([], [])
    stack.sandbox.set_time(NIGHT)
    assert due(reconciled(stack)) == ["- w[2-3] (to be wiped), because the schedule sets the pool's size"]
    assert wiped(stack.sandbox) == {"w2", "w3"}


def test_any_reason_of_an_automatic_step_is_announced(stack):
    before = stack.claim("day")
    stack.sandbox.set_time(NIGHT)
    planned = stored.load(PoolClaim, stack.preview().seen[CLAIM][keys.PLAN], "the preview")
    for cause, words in (("automatic", ', because the rule "too old" applies'), ("edit", "")):
        changes = [each.model_copy(update={"reason": "too old", "cause": cause}) for each in planned.effects.changes]
        unattended.announce_work(planned.with_effects(changes=tuple(changes)), before, report := Report())
        assert report.notes[0].summary == f"- w[2-3] (to be wiped){words}"


def test_an_edit_is_refused_by_the_name_of_its_input(stack):
    stack.sandbox.set_time(NIGHT)
    state = dict(stack.state)
    for edit in (
        {"size": 2},
        {"labels": {"a": "private"}},
        {"removal": {"allow_volume_loss": True}},  # which makes no step
        {"kubeconfig": "private"},
    ):
        stack.pools["day"] = DAY | edit
        with refused("edit-not-applied") as caught:
            reconciled(stack, preview=False)
        assert [each.input for each in caught.value.report.errors] == list(edit)
        assert "private" not in f"{caught.value}{stack.last.text}"
        assert (stack.state[CLAIM], wiped(stack.sandbox)) == (state[CLAIM], set())


def test_an_input_that_is_written_another_way_or_ignored_is_no_edit(stack):
    stack.pools["day"] |= {"nodes": ["w[2-5]", "w1"], "timeout": "15m", "reason": "more", "ignored": ["reason"]}
    assert not reconciled(stack).changed


def test_a_new_pool_is_refused(stack):
    stack.pools["new"] = {"nodes": "w5"}
    with refused("edit-not-applied"):
        reconciled(stack, preview=False)
    assert ("pool", "new") not in stack.state


def test_a_deletion_is_refused(stack):
    del stack.pools["day"]
    with pytest.raises(ApplyFailed, match="deletes nothing"):
        reconciled(stack, preview=False)
    assert (CLAIM in stack.state, MEMBERSHIP in stack.state, wiped(stack.sandbox)) == (True, True, set())


def test_a_cluster_that_is_down_is_not_started(stack):
    stack.sandbox.operator.down()
    stack.sandbox.tick(20)
    with refused("start-needs-a-person"):
        reconciled(stack, preview=False)


def test_what_a_reference_takes_from_the_clusters_owner_is_no_edit(stack):
    team = Stack(stack.sandbox, None, {"more": {"nodes": "w5"}}, name="team")
    team.up(preview=False)
    stack.cluster["zone_label"] = "row"
    stack.up(preview=False)
    assert ("reference", "main") in reconciled(team).changed
    assert not reconciled(team).changed


def test_an_edit_that_its_membership_did_not_finish_is_refused(stack):
    stack.pools["day"]["labels"] = {"a": "b"}
    up_as_far_as(stack, CLAIM)
    with refused("edit-unfinished"):
        reconciled(stack)
    stack.pools["day"] = dict(DAY)
    with refused("edit-not-applied"):
        reconciled(stack)


def test_so_is_one_that_a_second_unfinished_edit_has_taken_back(stack):
    stack.pools["day"]["exclude"] = "w3"
    stack.sandbox.nodes["w4"].kubelet_delay = "never"
    with pytest.raises(ApplyFailed):
        stack.up(preview=False)
    stack.pools["day"] = DAY | {"exclude": "w4"}
    up_as_far_as(stack, CLAIM)
    stack.pools["day"] = dict(DAY)
    with pytest.raises(ApplyFailed):
        up_as_far_as(stack, CLAIM, REMOVAL)
    with refused("edit-unfinished", "w4"):
        reconciled(stack)


def test_so_is_a_membership_that_was_never_created(stack):
    del stack.state[MEMBERSHIP]
    with refused("edit-unfinished"):
        reconciled(stack)


@pytest.mark.parametrize("has_a_removal", [True, False])
@pytest.mark.parametrize("edit", [{"nodes": "w[1-2]", "schedule": None, "size": 2}, {"until": "2027-03-01T11:00Z"}])
def test_an_edit_whose_removal_never_began_is_refused(stack, edit, has_a_removal):
    stack.pools["day"] |= edit
    up_as_far_as(stack, CLAIM, MEMBERSHIP)
    if not has_a_removal:
        del stack.state[REMOVAL]
    with pytest.raises(PlanRefused, match=r"w.*3.*\[edit-unfinished\]"):
        reconciled(stack)
    assert wiped(stack.sandbox) == set()


@pytest.mark.parametrize("is_taken", [True, False])
def test_a_node_that_an_edit_was_to_move_is_not_wiped_if_its_taker_was_never_applied(plain, is_taken):
    site = plain(FLEET)
    site.set_time(NIGHT)
    stack = Stack(site, {"nodes": "s[1-2]"}, {"giver": {"nodes": "w[1-3]"}, "day": DAY | {"nodes": "w3", "size": 0}})
    stack.up(preview=False)
    site.set_time("2027-03-02T12:00Z")
    stack.pools["giver"] = {"nodes": "w[1-2]"}
    stack.up(preview=False, targets=lambda key: is_taken or key[1] == "giver")
    site.set_time("2027-03-02T20:00Z")
    if is_taken:  # the window then gives it back
        reconciled(stack)
    else:
        with pytest.raises(PlanRefused, match=r"w3.*\[edit-unfinished\]"):
            reconciled(stack)
    assert wiped(site) == ({"w3"} if is_taken else set())


def test_an_edit_whose_removal_failed_is_named_for_the_command_until_its_node_is_gone(stack):
    stack.pools["day"]["exclude"] = "w3"
    fail_in_the_removal(stack)
    assert left_by_edits(stack) == ["w3"]
    stack.up(preview=False)
    assert (left_by_edits(stack), wiped(stack.sandbox)) == ([], {"w3"})


@pytest.mark.parametrize("edit", [{}, {"labels": {"a": "b"}}], ids=["alone", "beside an edit"])
def test_a_terms_removal_that_failed_in_a_persons_update_is_finished(stack, edit):
    stack.sandbox.set_time(NIGHT)
    stack.pools["day"] |= edit
    fail_in_the_removal(stack)
    assert left_by_edits(stack) == []
    reconciled(stack)
    assert (wiped(stack.sandbox), stack.pending_deletes) == ({"w2", "w3"}, [])


@pytest.mark.parametrize("its_own_run", ["succeeds", "fails in the removal", "ends after the claim"])
@pytest.mark.parametrize("kept", ["by the plan", "by the gate"])
def test_a_node_that_a_finished_edit_had_to_leave_is_removed(stack, kept, its_own_run):
    site = stack.sandbox

    def crash():
        site.nodes["w3"].crash()
        site.tick(10)

    stack.pools["day"]["exclude"] = "w3"
    if kept == "by the plan":
        crash()
    else:
        stack.before_delete = crash
    stack.up(preview=False)
    stack.before_delete = lambda: None
    site.nodes["w3"].boot()
    site.tick(10)
    assert wiped(site) == set()

    with nobody_there(stack):
        if its_own_run == "fails in the removal":
            fail_in_the_removal(stack)
        elif its_own_run == "ends after the claim":
            up_as_far_as(stack, CLAIM)
    if its_own_run != "succeeds":
        assert left_by_edits(stack) == []
    reconciled(stack)
    assert wiped(site) == {"w3"}


def test_a_stack_with_no_removal_gains_one_and_then_wipes(stack):
    del stack.state[REMOVAL]
    stack.sandbox.set_time(NIGHT)
    assert reconciled(stack).warnings["removal-takes-another-update"] == "w[2-3]"
    assert wiped(stack.sandbox) == set()
    reconciled(stack)
    assert wiped(stack.sandbox) == {"w2", "w3"}


def test_a_node_that_comes_to_wait_while_the_update_runs_is_named(stack):
    site = stack.sandbox
    site.set_time(NIGHT)
    site.on_wipe = lambda _: kube.volume(site, "data", "w3")
    (line,) = [each for each in reconciled(stack, preview=False).session.log.lines if each.endswith("[node-leaving]")]
    assert (line.startswith('pool "day": w3 '), "default/data" in line, wiped(site)) == (True, True, {"w2"})


def test_what_the_engine_sets_for_a_person_does_not_reach_an_unattended_update(stack):
    """ESC adds variables inside the engine, so the providers have them whatever `reconcile` withholds."""
    site = stack.sandbox
    site.set_time(NIGHT)
    site.environment |= {"SPUR_ALLOW_WIPE": "w[2-3]", "SPUR_SNAPSHOT": "no-such-snapshot.json"}
    run = reconciled(stack, preview=False, arguments=["--continue-on-error"])
    assert (run.warnings["node-leaving"], "--continue-on-error" in run.text, wiped(site)) == ("w[2-3]", True, set())

    del site.environment["SPUR_SNAPSHOT"]
    stack.up(preview=False, arguments=["--continue-on-error"])
    assert wiped(site) == {"w2", "w3"}


def test_an_update_goes_ahead_only_if_the_command_approves(stack, tmp_path):
    stack.sandbox.set_time(NIGHT)
    stack.sandbox.environment[approval.ANSWER_FILE] = str(answer := tmp_path / "answer")
    approval.answer(answer, is_approved=False)
    with pytest.raises(Refused, match="state has changed"):
        reconciled(stack, preview=False)
    assert len(stack.claim("day").members) == 3

    approval.answer(answer, is_approved=True)
    reconciled(stack, preview=False)
    assert wiped(stack.sandbox) == {"w2", "w3"}


def checked(kind, olds, news, environment, *, is_unattended=True, session_of=None):
    """Return the result of one `check`, and all that it said. `session_of` is a run whose plans it is to see."""
    plumbing = {
        keys.CONTEXT: json.dumps({"resource": "it", "stack": "platform", "preview": True}),
        keys.PROGRAM: json.dumps({"declarations": [], "complete": True}),
        keys.URN: "main",
    }
    environment = {name: value for name, value in environment.items() if name != "KUBECONFIG"}
    with closing(Session({}.get, environment | ({approval.UNATTENDED: "1"} if is_unattended else {}), Lines())) as run:
        run.update = session_of.session.update if session_of else run.update
        result = kind(run).check(olds, news | plumbing)
    return result.inputs, "\n".join([*run.log.lines, *(each.reason for each in result.failures)])


def test_an_input_that_is_not_known_is_refused(stack):
    news = {keys.GIVEN: {"name": '"day"', "nodes": UNKNOWN}}
    _, said = checked(PoolClaimProvider, stack.state[CLAIM].inputs, news, stack.sandbox.environment)
    assert said.endswith("[edit-not-applied]")


def test_a_placement_with_new_inputs_is_an_edit_unless_they_come_from_a_pool(stack):
    def news(replicas, from_a_pool):
        return {
            keys.GIVEN: {"services": json.dumps({"api": {"replicas": replicas}})},
            keys.CLUSTER: stack.state["cluster", "main"].outputs[keys.PLAN],
            keys.POOLS: [stack.state[CLAIM].outputs[keys.PLAN]],
            keys.FROM_A_POOL: from_a_pool,
        }

    environment = stack.sandbox.environment
    for replicas, from_a_pool, code in [
        (2, False, None),
        (3, False, "edit-not-applied"),
        (3, True, "left-out-of-date"),
        (-1, True, "left-out-of-date"),
    ]:
        olds, _ = checked(PlacementProvider, {}, news(2, from_a_pool), environment, is_unattended=False)
        found, said = checked(PlacementProvider, olds, news(replicas, from_a_pool), environment)
        assert (found == olds) is (code != "edit-not-applied"), (replicas, from_a_pool)
        assert said.endswith(f"[{code}]") if code else not said


@pytest.mark.parametrize("claim_has_one", [True, False])
def test_a_renewed_kubeconfig_file_is_no_edit_if_the_claim_has_its_path(stack, claim_has_one):
    path = stack.sandbox.environment["KUBECONFIG"]
    if claim_has_one:
        stack.cluster["kubeconfig"] = path
    run = stack.up(preview=False)
    props = {"cluster": stack.state["cluster", "main"].outputs[keys.TOKEN], "from_program": True}
    olds, news = props | {keys.KUBECONFIG: "its last text"}, props | {keys.KUBECONFIG: path}
    _, said = checked(KubeconfigProvider, olds, news, stack.sandbox.environment, session_of=run)
    assert said.endswith("[edit-not-applied]") is not claim_has_one


@pytest.mark.parametrize(
    "sample", sorted(Path(__file__).parents[1].glob("formats/*/state.json")), ids=lambda path: path.parent.name
)
@pytest.mark.parametrize(
    ("kind", "document", "spec_type"),
    [
        ("ClusterClaim", ClusterClaim, ClusterClaimProvider.spec_type),
        ("PoolClaim", PoolClaim, PoolClaimProvider.spec_type),
        ("ZonePinning", Pinning, PinningSpec),
        ("Placement", Placement, PlacementSpec),
    ],
)
def test_the_inputs_of_an_earlier_format_are_no_edit(sample, kind, document, spec_type):
    resources = json.loads(sample.read_text())["deployment"]["resources"]
    text = next(each["inputs"][keys.PLAN] for each in resources if each["type"].endswith(f"/spur:{kind}"))
    last = stored.load(document, text, "the sample").spec
    today = inputs.parse(spec_type, last.model_dump(mode="json", exclude_defaults=True), Report())
    assert unattended.changed_inputs(last.model_dump(mode="json"), today.model_dump(mode="json")) == []
