"""What `pulumi-spur reconcile` makes of a preview and of an update's events."""

import io
import json

import pytest
from click.testing import CliRunner

from pulumi_spur._cli.reconcile import reconcile
from pulumi_spur._reconcile.preview import Preview, Resource
from pulumi_spur._reconcile.rounds import closing_line
from pulumi_spur._reconcile.stack import Update
from pulumi_spur._review.preview import Diagnostic
from pulumi_spur_provider.engine import approval, keys
from pulumi_spur_provider.errors import SpurError

POOL = "urn:pulumi:dev::platform::spur:index:NodePool::it"


def step(kind, op="same", old=(), new=()):
    """`old` and `new` are more of each state."""
    parent = "NodePool" if kind.startswith("Pool") or kind == "Removal" else "ScopedK0sCluster"
    urn = f"urn:pulumi:dev::platform::spur:index:{parent}$pulumi-python:dynamic/spur:{kind}::it-part"
    state = {"urn": urn, "parent": f"urn:pulumi:dev::platform::spur:index:{parent}::it", "modified": "monday"}
    states = {"oldState": state | dict(old)} if op != "create" else {}
    return {"urn": urn, "op": op} | states | ({} if op.startswith("delete") else {"newState": state | dict(new)})


def replaced_removal(**more):
    return [step("Removal", op, **more) for op in ("create-replacement", "replace", "delete-replaced")]


def other(op, kind="aws:s3:Bucket"):
    urn = f"urn:pulumi:dev::platform::my:Parent${kind}::a::b"
    return {"op": op, "urn": urn, "oldState": {"urn": urn, "modified": "monday"}}


def note(line):
    return {"severity": "info", "urn": POOL, "message": f"{line}\n"}


def preview(steps, *diagnostics):
    return Preview.model_validate({"steps": steps, "diagnostics": diagnostics})


ENDS = 'pool "it": - gpu[02-03] (to be wiped), as scheduled'
UPDATED = [step("PoolClaim", "update"), step("PoolMembership", "update")]
PENDING = step("Removal", "delete-replaced")
FOR_AN_EDIT = {"inputs": {keys.WIPES_OF_EDITS: ["gpu03"]}}


@pytest.mark.parametrize(
    ("steps", "announced", "due"),
    [
        ([step("PoolClaim"), step("Removal"), other("update")], [], []),
        ([*UPDATED, *replaced_removal()], [ENDS], [ENDS]),
        (UPDATED, [], ['pool "it": bring its state up to date']),
        ([*UPDATED, step("Removal", "create")], [ENDS], ['pool "it": add the resource that removes its nodes', ENDS]),
        ([step("Removal"), PENDING], [], ['pool "it": finish the removal that an earlier update began']),
        ([step("Kubeconfig", "update")], [], ['cluster "it": renew its kubeconfig']),
        ([step("Placement", "update")], [], ['placement "it": follow its pools']),
        ([*UPDATED, *replaced_removal(new=FOR_AN_EDIT)], [ENDS], [ENDS]),
        ([*UPDATED, *replaced_removal(), PENDING], [ENDS], [ENDS]),
    ],
)
def test_what_is_due(steps, announced, due):
    found = preview(steps, *(note(f"{line} [due]") for line in announced))
    assert (found.obstacles(), found.due()) == ([], due)


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ([step("Kubeconfig", "create")], "no update has finished"),
        ([step("PoolClaim", "delete")], "the program no longer has it"),
        ([step("Removal", "delete")], 'pool "it": the program no longer has it'),
        ([step("PoolClaim", "replace")], "it would be replaced"),
        ([step("PoolClaim"), step("PoolClaim", "delete-replaced")], "an update that replaced it did not finish"),
        ([step("Removal", "an-op-of-the-future")], "it would be replaced"),
        ([step("PoolClaim", old={"urn": "another"})], "renames it"),
        ([step("PoolClaim", new={"retainOnDelete": True})], "the option retain_on_delete"),
        ([step("PoolClaim", new={"deletedWith": "another"})], "the option deleted_with"),
        ([step("PoolClaim", new={"ignoreChanges": ["size"]})], "the option ignore_changes"),
        ([step("Kubeconfig", old={"protect": True})], 'cluster "it": the program changes the option protect'),
        ([other("replace", "pulumi:providers:aws")], 'provider "a::b": the program replaces it'),
        ([*replaced_removal(new=FOR_AN_EDIT), PENDING], 'pool "it": an edit dropped gpu03'),
        ([step("Removal", new=FOR_AN_EDIT), PENDING], 'pool "it": an edit dropped gpu03'),
    ],
)
def test_what_no_check_sees_takes_a_person(steps, why):
    (obstacle,) = preview(steps).obstacles()
    assert why in obstacle


@pytest.mark.parametrize(("code", "takes_a_person"), [("edit-not-applied", True), ("unreadable", False)])
def test_a_refused_plan_takes_a_person_unless_it_is_an_outage(code, takes_a_person):
    message = f'error: resource has a problem:\npool "it": it cannot be. [{code}]\n'
    found = preview([], {"severity": "error", "message": message})
    assert found.obstacles() == [f'pool "it": it cannot be. [{code}]'] * takes_a_person


def test_other_resources_are_named_and_stop_nothing():
    others = [other("same", "a:b:Same"), other("update"), other("create", "pulumi:providers:aws")]
    found = preview(others, note('placement "a: b": its inputs have changed. [left-out-of-date]'))
    assert (found.obstacles(), found.due(), found.changed_providers()) == ([], [], ["a::b"])
    assert found.out_of_date() == ['placement "a: b"', 'aws:s3:Bucket "a::b"']


CLAIM, PROVIDER, BUCKET = step("PoolClaim"), other("same", "pulumi:providers:aws"), other("same")


@pytest.mark.parametrize(
    ("claim", "provider", "more", "is_the_same"),
    [
        ({}, {}, [], True),
        ({}, {}, [BUCKET["oldState"] | {"modified": "tuesday"}], True),
        ({"modified": "tuesday"}, {}, [], False),
        ({"retainOnDelete": True}, {}, [], False),
        ({}, {"modified": "tuesday"}, [], False),
        ({}, {}, [step("PoolMembership")["oldState"]], False),
    ],
)
def test_another_update_of_our_resources_or_a_provider_outdates_a_preview(claim, provider, more, is_the_same):
    state = [CLAIM["oldState"] | claim, PROVIDER["oldState"] | provider, *more]
    found = preview([CLAIM, PROVIDER, BUCKET])
    assert found.was_made_from([Resource.model_validate(each) for each in state]) is is_the_same


@pytest.mark.parametrize("is_approved", [True, False])
def test_an_update_is_answered_once_its_first_event_is_whole(tmp_path, is_approved):
    variables, prelude = {approval.ANSWER_FILE: str(tmp_path / "answer")}, json.dumps({"preludeEvent": {}}).encode()
    update = Update(io.BytesIO(), variables, io.BytesIO(prelude[:5]), lambda: is_approved, print)
    update.poll()
    assert (update.may_interrupt, list(tmp_path.iterdir())) == (False, [])

    update.events = io.BytesIO(prelude[5:] + b"\n")
    update.poll()
    assert (update.may_interrupt, update.is_refused) == (True, not is_approved)
    if is_approved:
        approval.wait_for_approval(variables)
    else:
        with pytest.raises(SpurError, match="state has changed"):
            approval.wait_for_approval(variables)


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


@pytest.mark.parametrize(
    ("flags", "said"),
    [(["--every", "often"], '"90s", "15m"'), (["--every", "0"], "out of range"), (["--cwd", "nowhere"], "not exist")],
)
def test_a_wrong_command_line(flags, said, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = CliRunner().invoke(reconcile, flags)
    assert (result.exit_code, said in result.output) == (2, True)
