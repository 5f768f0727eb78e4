"""The removal: a small resource whose `delete` gives a cluster's or pool's dropped nodes back.

Pulumi deletes last, after the whole program has been declared and everything else has succeeded. So this resource is
replaced whenever the plan has a node to wipe, and the deletion of its old self carries out this run's plan.
"""

import json

import pulumi
from pulumi import dynamic

from ..converge import giving_back
from ..engine import keys
from ..engine.checked import wait_for_approval
from ..errors import SpurError
from ..plan.model.claims import Claim
from ..plan.model.program import Program
from ..plan.syntax.diagnostics import Report, hosts_are
from ..plan.syntax.hostlist import fold
from ..run.update import Planned
from .applying import working_on
from .base import Props, Provider, differ, speaking_for

Drops = dict[str, int | None]  # a node that is to be wiped, to the revision that dropped it


class RemovalProvider(Provider):
    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        request, report = self.request(news), Report()
        checked = {keys.TOKEN: news.get(keys.TOKEN) or "", keys.GIVES_BACK: ""}
        if (planned := self._planned(checked)) is None:
            is_open = request.preview and checked[keys.TOKEN]  # its claim has an input that is not known yet
            return dynamic.CheckResult(checked | ({keys.GIVES_BACK: pulumi.UNKNOWN} if is_open else {}), [])
        checked[keys.GIVES_BACK] = fold(_due(planned.claim) | _offered_to_late_pools(planned.claim, request.program))
        if request.run and planned.claim.effects.wipe:
            checked[keys.RUN] = request.run
        if not (olds or planned.removal_is_replaced) and (due := _due(planned.claim)):
            report.warn(
                f"{hosts_are(due)} not wiped by this update, which first adds the resource that removes nodes.",
                "Run `pulumi up` once more.",
                code="removal-takes-another-update",
                nodes=due,
            )
        return self.conclude(planned.claim.subject, report, checked, planned.urn)

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        if keys.CONTEXT in news or (planned := self._planned(news)) is None:  # a refresh does not call `check`
            return dynamic.DiffResult(changes=False)
        if news[keys.GIVES_BACK] or _not_seen_to(planned.claim, olds):
            planned.removal_is_replaced = True
            return dynamic.DiffResult(changes=True, replaces=[keys.GIVES_BACK], delete_before_replace=False)
        return dynamic.DiffResult(changes=differ(olds, news, keys.TOKEN))

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult("removal", self._outputs(props))

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._outputs(news))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        return dynamic.ReadResult(id_, props)

    def delete(self, _id: str, props: Props) -> None:
        if (planned := self._planned(props)) is None:
            self._stay_if_in_doubt()
        elif names := planned.take_on(_due(planned.claim) | _not_seen_to(planned.claim, props)):
            with working_on(self.session, planned.claim, props[keys.TOKEN], planned.kubeconfig, planned.urn) as task:
                wait_for_approval(planned.claim)
                giving_back.give_back(task, names)

    def _planned(self, props: Props) -> Planned | None:
        return self.session.update.plans.get(props[keys.TOKEN])

    def _outputs(self, props: Props) -> Props:
        """Note the wipes that are seen to: by the deletion of the removal before this one, if there is one."""
        drops: Drops = {}
        if planned := self._planned(props):
            left_over = frozenset() if planned.removal_is_replaced else _due(planned.claim)
            drops = {name: revision for name, revision in _drops(planned.claim).items() if name not in left_over}
        return props | {keys.DROPS: json.dumps(drops, sort_keys=True)}

    def _stay_if_in_doubt(self) -> None:
        """With no plan there is nothing to wipe. But the state should lose nothing to a command that is refused."""
        with speaking_for("pulumi-spur"):
            command = self.session.command
            if command.verb and command.doubt and not command.allowed_wipes:
                raise SpurError(f"deletes nothing: {command.doubt.cause}. {command.doubt.fix}.")


def _drops(claim: Claim) -> Drops:
    return {name: claim.releasing[name].dropped_in for name in claim.effects.wipe & claim.releasing.keys()}


def _due(claim: Claim) -> frozenset[str]:
    return claim.effects.due.intersection(claim.releasing)


def _not_seen_to(claim: Claim, removal: Props) -> set[str]:
    """Return the wipes that were dropped after this removal was made.

    With no owner record, only this tells a wipe that failed from a node that an admin has added again.
    """
    seen_to = json.loads(removal[keys.DROPS])
    return {name for name, revision in _drops(claim).items() if (name, revision) not in seen_to.items()}


def _offered_to_late_pools(claim: Claim, program: Program) -> set[str]:
    """A preview may see such a pool sooner than its update does, and a saved plan must hold either way."""
    late = {each.holder for each in program.declarations if each.late}
    return {name for name, member in claim.releasing.items() if member.taker in late}
