"""The removal: a small resource whose `delete` gives a cluster's or pool's dropped nodes back.

Pulumi deletes last, after the whole program has been declared and everything else has succeeded. So this resource is
replaced whenever the plan has a node to wipe, and the deletion of its old self carries out this run's plan.
"""

import json

import pulumi
from pulumi import dynamic

from .. import converge
from ..engine import keys
from ..errors import SpurError
from ..plan.model.claims import Claim
from ..plan.model.program import Program
from ..plan.syntax.diagnostics import Report, hosts_are
from ..plan.syntax.hostlist import fold
from ..run.update import Planned
from . import unattended
from .applying import working_on
from .base import Props, Provider, differ, speaking_for

Drops = dict[str, int | None]  # a node that is to be wiped, to the revision that dropped it


class RemovalProvider(Provider):
    """The removal of a cluster or a pool."""

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        """Return the nodes that this run's plan gives back, as the input whose change replaces the resource."""
        request, report = self.request(news), Report()
        checked = {keys.TOKEN: news.get(keys.TOKEN) or "", keys.GIVES_BACK: ""}
        planned = self._planned(checked)
        if planned is None:
            if request.preview and checked[keys.TOKEN]:  # its claim has an input that is not known yet
                checked[keys.GIVES_BACK] = pulumi.UNKNOWN
            return dynamic.CheckResult(checked, [])
        checked[keys.GIVES_BACK] = fold(_due(planned.claim) | _offered_to_late_pools(planned.claim, request.program))
        if request.run and planned.claim.effects.wipe:
            checked[keys.RUN] = request.run
        if self.session.is_unattended and planned.left_by_edits:
            # The command refuses these if an old removal is still waiting for its deletion, which no `check` can see.
            checked[keys.WIPES_OF_EDITS] = sorted(planned.left_by_edits)
        if not olds and not planned.removal_is_replaced:
            self._check_creation(planned, report)
        return self.conclude(planned.claim.subject, report, checked, planned.urn)

    def _check_creation(self, planned: Planned, report: Report) -> None:
        """Report the wipes that this update cannot do, as a first removal has no old self to delete."""
        if self.session.is_unattended and planned.left_by_edits:
            summary = unattended.unfinished_removal(planned.left_by_edits)
            report.error(summary, code=unattended.UNFINISHED_EDIT, nodes=planned.left_by_edits)
        elif due := _due(planned.claim):
            report.warn(
                f"{hosts_are(due)} not wiped by this update, which first adds the resource that removes nodes.",
                "Run `pulumi up` once more.",
                code="removal-takes-another-update",
                nodes=due,
            )

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        """Report a replacement if there is a node to give back."""
        if keys.CONTEXT in news or (planned := self._planned(news)) is None:  # a refresh does not call `check`
            return dynamic.DiffResult(changes=False)
        if self.session.is_unattended:
            _refuse_wipes_that_never_began(planned, olds)
        if news[keys.GIVES_BACK] or _dropped_since(olds, planned.claim, planned.claim.effects.wipe):
            planned.removal_is_replaced = True
            return dynamic.DiffResult(changes=True, replaces=[keys.GIVES_BACK], delete_before_replace=False)
        return dynamic.DiffResult(changes=differ(olds, news, keys.TOKEN))

    def create(self, props: Props) -> dynamic.CreateResult:
        """Store which wipes this removal was made for."""
        return dynamic.CreateResult("removal", self._outputs(props))

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        """Store the token of a claim that was replaced."""
        return dynamic.UpdateResult(self._outputs(news))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Leave the state as it is."""
        return dynamic.ReadResult(id_, props)

    def delete(self, _id: str, props: Props) -> None:
        """Wipe the nodes that this run's plan gives back. Without a plan, as in a destroy, wipe nothing."""
        planned = self._planned(props)
        if planned is None:
            self._refuse_a_doubtful_command()
            return
        claim = planned.claim
        if names := planned.take_on(_due(claim) | _dropped_since(props, claim, claim.effects.wipe)):
            with working_on(self.session, claim, props[keys.TOKEN], planned.kubeconfig, planned.urn) as task:
                converge.giving_back.give_back(task, names)

    def _planned(self, props: Props) -> Planned | None:
        """Return this run's plan of the removal's claim, if one was made."""
        return self.session.update.plans.get(props[keys.TOKEN])

    def _outputs(self, props: Props) -> Props:
        """Return the properties, with the wipes that the deletion of the removal before this one is to do."""
        drops: Drops = {}
        if planned := self._planned(props):
            claim = planned.claim
            wiped = claim.effects.wipe.intersection(claim.releasing)
            if not planned.removal_is_replaced:  # there is no removal before this one
                wiped -= _due(claim)
            drops = {name: claim.releasing[name].dropped_in for name in wiped}
        return props | {keys.DROPS: json.dumps(drops, sort_keys=True)}

    def _refuse_a_doubtful_command(self) -> None:
        """Raise an error if Pulumi's command may not delete our resources, so that the state keeps this one too."""
        with speaking_for("pulumi-spur"):
            command = self.session.command
            if command.verb and command.doubt and not command.allowed_wipes:
                raise SpurError(f"deletes nothing: {command.doubt.cause}. {command.doubt.fix}.")


def _due(claim: Claim) -> frozenset[str]:
    """Return the dropped nodes that are known to be still to wipe."""
    return claim.effects.due.intersection(claim.releasing)


def _dropped_since(removal: Props, claim: Claim, names: frozenset[str]) -> set[str]:
    """Return those of these nodes that the claim dropped after this removal was made.

    With no owner record, only this tells a wipe that failed from a node that an admin has added again.
    """
    made_for: Drops = json.loads(removal[keys.DROPS])
    dropped = {(name, claim.releasing[name].dropped_in) for name in names.intersection(claim.releasing)}
    return {name for name, _revision in dropped - made_for.items()}


def _refuse_wipes_that_never_began(planned: Planned, removal: Props) -> None:
    """Raise an error if a person's update was to wipe nodes for an edit, and ended before it replaced the removal."""
    with speaking_for(planned.claim.subject, code=unattended.UNFINISHED_EDIT):
        if names := _dropped_since(removal, planned.claim, planned.left_by_edits):
            raise SpurError(unattended.unfinished_removal(names))


def _offered_to_late_pools(claim: Claim, program: Program) -> set[str]:
    """Return the dropped nodes that a pool which is declared in an `apply` is to take.

    A preview may see such a pool sooner than its update does. They count as given back, so that a saved plan holds
    either way.
    """
    late = {each.holder for each in program.declarations if each.late}
    return {name for name, member in claim.releasing.items() if member.taker in late}
