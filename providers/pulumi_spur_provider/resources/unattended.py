"""What the providers refuse, and what they announce, in an update that `pulumi-spur reconcile` started.

Such an update applies no edit, and finishes none that a person's update left half done. An edit passes through three
children, and each refuses its own part:

- The claim stores the inputs. It refuses any that differ from the stored ones.
- The membership applies them. It refuses a stored claim with an edit that it has not finished.
- The removal wipes what they drop. It refuses an edit's wipes that never had their turn.
"""

from collections.abc import Collection, Mapping
from typing import Any

from ..errors import SpurError
from ..plan.membership import steps
from ..plan.model.changes import because
from ..plan.model.claims import Claim, ClusterClaim
from ..plan.syntax.diagnostics import Report, hosts, some
from ..plan.syntax.labels import DUE_BACK

EDIT = "edit-not-applied"
UNFINISHED_EDIT = "edit-unfinished"
CLUSTER_START = "start-needs-a-person"
LEFT_OUT_OF_DATE = "left-out-of-date"
DUE = "due"

NOT_CREATED = "no update has finished creating it. If a destroy stopped partway, run that again."
NOT_KNOWN = "it depends on a value that is not known in a preview, so an edit cannot be ruled out."
_DID_NOT_FINISH = "and the update that did so failed, was cancelled or is still running."


def changed_inputs(last: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Return the names of the inputs whose values differ."""
    return [name for name in {**last, **now} if last.get(name) != now.get(name)]


def refuse_changed_inputs(names: list[str], report: Report) -> None:
    """Report an edit of these inputs, if there are any. It shows no value, as a value may have come from a secret."""
    if names:
        report.error(f"the program changes {some(names)}.", code=EDIT, input=names[0])


def refuse_a_start(claim: Claim, report: Report) -> None:
    """Report an error if this plan starts or rebuilds a cluster."""
    if isinstance(claim, ClusterClaim) and claim.rebuild:
        report.error("it would be rebuilt.", code=CLUSTER_START)
    elif claim.effects.start:
        report.error("it is down, and would be started anew.", code=CLUSTER_START)


def refuse_an_unfinished_claim(stored: Claim, finished: Claim, report: Report) -> None:
    """Report an error if the stored claim has an edit that is not in the last claim that its membership finished."""
    changed = changed_inputs(finished.spec.model_dump(mode="json"), stored.spec.model_dump(mode="json"))
    dropped = [
        name
        for name, member in stored.releasing.items()
        if member.cause == "edit" and (member.dropped_in or 0) > finished.revision
    ]
    if changed:
        refuse_unfinished(f"{some(changed)} was changed", report)
    elif (stored.incarnation, stored.adoptions) != (finished.incarnation, finished.adoptions):
        refuse_unfinished("the cluster was started or adopted", report)
    elif dropped:  # a second edit has put the inputs back, and did not finish either
        refuse_unfinished(f"an edit dropped {hosts(dropped)}", report, dropped)


def refuse_unfinished(what: str, report: Report, nodes: Collection[str] = ()) -> None:
    """Report that the update in which `what` happened did not finish."""
    report.error(f"{what}, {_DID_NOT_FINISH}", code=UNFINISHED_EDIT, nodes=nodes)


def wipes_of_edits(claim: Claim) -> frozenset[str]:
    """Return the nodes that an edit dropped, and that this plan gives up.

    One that is to move counts too, as it would be wiped if its taker were never applied.
    """
    return frozenset(
        name for name, member in claim.releasing.items() if member.cause == "edit" and member.state != "leaving"
    )


def unfinished_removal(nodes: Collection[str]) -> str:
    """Return the refusal for nodes that an edit dropped, and that its update was to wipe and did not."""
    return (
        f"an edit dropped {hosts(nodes)}, and the update that did so failed, was cancelled or has not come to the "
        "removal."
    )


def refuse_a_deletion() -> None:
    """Raise the error for a deletion. Only a program that changed after the command's preview gets this far."""
    raise SpurError("the program no longer has it, and `pulumi-spur reconcile` deletes nothing. Run `pulumi up`.")


def announce_work(claim: Claim, before: Claim, report: Report) -> None:
    """Note what this revision of a claim does. The command prints that as its `due:` line."""
    summary = steps.summary(claim)
    automatic = [change for change in claim.effects.changes if change.cause == "automatic"]
    departures = [change for change in automatic if change.source == claim.in_words]  # these explain what replaces them
    reasons = sorted({change.reason for change in departures or automatic})
    parts = []
    if summary:
        parts.append(f"{summary}, {because(reasons)}" if reasons else summary)
    if joined := _finished_joins(claim, before):
        parts.append(f"finish the join of {hosts(joined)}")
    if not summary:  # each repair also has a line of its own, which is enough beside the steps
        parts += claim.effects.repairs
    if kept := [name for name in claim.members if name in before.releasing and name not in claim.effects.enrol]:
        parts.append(f"keep {hosts(kept)} after all")
    parts += _changed_notices(claim, before)
    if not parts and claim.due_back != before.due_back:
        parts.append(f"update the annotation {DUE_BACK} on {hosts(claim.owned)}")
    if not parts and claim.timers != before.timers:
        parts.append("record which nodes are spare or unhealthy, and move none")
    if not parts and (altered := _altered_members(claim, before)):
        parts.append(f"follow what has changed on {hosts(altered)}")
    if parts:
        report.note("; ".join(parts), code=DUE)


def _changed_notices(claim: Claim, before: Claim) -> list[str]:
    """Return in words which members get notice, and which no longer have it."""
    given = [name for name, when in claim.notices.items() if before.notices.get(name) != when]
    ended = [name for name in before.notices if name in claim.members and name not in claim.notices]
    return [
        f"{what} {hosts(names)}" for what, names in (("give notice on", given), ("end the notice on", ended)) if names
    ]


def _finished_joins(claim: Claim, before: Claim) -> list[str]:
    """Return the members that were waiting for their batch jobs to end, and no longer are."""
    were_joining = [name for name, member in before.members.items() if member.state == "joining"]
    return [name for name in were_joining if name in claim.members and claim.members[name].state == "member"]


def _altered_members(claim: Claim, before: Claim) -> list[str]:
    """Return the members of both claims whose line in the diff changes."""
    old = before.shown_states
    return [name for name, state in claim.shown_states.items() if name in old and old[name] != state]
