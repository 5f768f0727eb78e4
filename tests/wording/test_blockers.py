"""What a user reads of each blocker of a removal and of a teardown. The cases are those of the rules' own tests."""

from dataclasses import replace

from plan import test_gate as of_gate
from plan import test_volume_rules as of_volumes
from pulumi_spur_provider.plan.model.observation import Unmanaged, Unreachable
from pulumi_spur_provider.plan.model.storage import Attachment
from pulumi_spur_provider.plan.ownership import identity, intent
from pulumi_spur_provider.plan.rules import gate, preview, rulebook, teardown
from pulumi_spur_provider.plan.rules.case import Attempt
from pulumi_spur_provider.plan.specs.specs import Removal
from pulumi_spur_provider.plan.syntax import command
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from support import wording

DOUBTFUL = command.parse(["up", "--continue-on-error"], {})
CANCELLED = "the update was cancelled."
# In place of the made-up words of the rules' tests.
REAL_WORDS = {
    "cancelled": {"attempt": Attempt(CANCELLED)},
    "node-wanted": {"intent": intent.wanted_by("pool b")},
    "wipe-not-asked-for": {"intent": intent.of_a_drop(["old"], DOUBTFUL)},
}
VOLUME_ROWS = [
    *("open", "a preview knows of a pod in trouble", "no right to close", "no kubelet"),
    *("a path that other machines share", "released", "a helper pod is no bare pod", "attached, after the drain"),
    *("attached for a DaemonSet", "attachments cannot be read"),
]


def removals():
    """Yield the title and the case of each example of a removal."""
    for rule, changes, code, *_ in of_gate.BLOCKED:
        yield rule.__name__, replace(of_gate.REMOVAL, **changes | REAL_WORDS.get(code, {}))
    no_right, waived = of_gate.on(workloads={"may_drain": False}), Removal(ignore_disruption_budgets=True)
    yield "no right to delete pods", replace(of_gate.REMOVAL, policy=waived, **no_right)
    no_access = of_gate.on(kubernetes=Unmanaged(), node_names=of_gate.RENAMED["node_names"])
    yield "another name, and no access", replace(of_gate.REMOVAL, policy=Removal(allow_volume_loss=True), **no_access)
    outage = of_gate.on(kubernetes=Unreachable("timed out"))
    yield "an outage, in a preview", replace(of_gate.REMOVAL, attempt=None, **outage)
    for title in VOLUME_ROWS:
        yield title, of_volumes.ROWS[title][0]


def teardowns():
    """Yield the title and the case of each example of a teardown."""
    real_words = {"cancelled": {"why_over": CANCELLED}, "wipe-not-asked-for": {"intent": intent.STALE}}
    other = of_gate.CLUSTER.model_copy(update={"control_plane": ("svc1",)})
    real_words["cluster-mismatch"] = {"mismatch": identity.mismatch_with_claim(other, of_gate.TEARDOWN.observed)}
    for rule, changes, facts, code, _ in of_gate.KEPT_UP:
        observed = of_gate.site(token="cluster", **facts)
        yield rule.__name__, replace(of_gate.TEARDOWN, observed=observed, **changes | real_words.get(code, {}))
    blind = of_gate.site(token="cluster", verb="up", kubernetes=Unmanaged(), allowed=["new"])
    yield "an update without access", replace(of_gate.TEARDOWN, claim=of_gate.WITHOUT_ACCESS, observed=blind)
    renamed = of_gate.site(token="cluster", verb="up", nodes=of_gate.RENAMED["nodes"])
    yield "an update, and a Node under another name", replace(of_gate.TEARDOWN, observed=renamed)


def teardowns_with_volumes():
    case, csi = of_volumes.case, of_volumes.CSI
    held = Attachment("va", "w", "pv", terminating=True, finalizers=("example.org/attacher",))
    for title, asked, found in [
        ("volumes cannot be read", case(), Unreachable("timed out")),
        ("attachments cannot be read", case(csi, attachments=None), None),
        ("a pod uses an attached volume", case(csi, of_volumes.USER, attachments=of_volumes.ATTACHED), None),
        ("a finalizer holds an attachment", case(csi, attachments=(held,)), None),
        ("an open volume", case(of_volumes.LOCAL), None),
    ]:
        yield title, teardown.Teardown(of_gate.CLUSTER, asked.observed, asked.intent, volumes=found)


def as_shown(case, blocker):
    """Return the lines that an update or a preview shows for this blocker, without any manifest."""
    if blocker.response in ("defer", "leave"):
        report = Report()
        preview.warn_of_deferred({case.name: str(blocker)}, report)
        return wording.shown(report, 'pool "gpus"') if blocker.response == "defer" else f"{case.name}: {blocker}"
    text = str(gate.Denial(case.name, (blocker,))).partition(" The manifest: ")[0]
    return f"waiting for {blocker.waits_for}\n{text}" if blocker.waits_for else text


def test_the_blockers_of_a_removal():
    examples = {}
    for title, case in removals():
        (blocker,) = rulebook.blockers(case)
        examples[f"{blocker.code} ({blocker.response}): {title}"] = as_shown(case, blocker)
    wording.check("removal_blockers", examples)


def test_the_blockers_of_a_teardown():
    found = [(title, teardown.blocker(case)) for title, case in teardowns()]
    found += [(title, teardown.blocker(case, teardown.ON_VOLUMES)) for title, case in teardowns_with_volumes()]
    examples = {f"{blocker.code}: {title}": f'cluster "main": {blocker}' for title, blocker in found}
    wording.check("teardown_blockers", examples)


def test_every_rule_has_an_example():
    cases = [case for _, case in removals()]
    assert [rule for rule in (*rulebook.FIRST, *rulebook.FOR_A_WIPE) if not any(map(rule, cases))] == []
    clusters = [case for _, case in (*teardowns(), *teardowns_with_volumes())]
    assert [rule for rule in teardown.RULES if not any(map(rule, clusters))] == []
