"""Memberships, which drive Spur until it matches their claim."""

from collections.abc import Collection
from typing import Generic, TypeVar

from pulumi import dynamic

from .. import converge
from ..engine import keys
from ..errors import SpurError
from ..plan.membership import control_plane
from ..plan.model import stored
from ..plan.model.claims import Claim, ClusterClaim, PoolClaim, Receipt
from ..plan.model.observation import Observation
from ..plan.model.program import Declaration
from ..plan.ownership import identity
from ..plan.syntax.diagnostics import Report
from . import unattended
from .applying import applying
from .base import Props, Provider, Request, copied, differ, known_text, speaking_for, urn_in
from .observing import observe

C = TypeVar("C", bound=Claim)


class MembershipProvider(Provider, Generic[C]):
    """What the memberships of clusters and pools have in common. Its state has the last claim that it finished."""

    claim_type: type[C]

    def apply(self, task: "converge.task.Task[C]", receipt: Receipt | None) -> Receipt:
        """Carry out the task's claim, all but its wipes, and return the new receipt."""
        raise NotImplementedError

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        """Mark a claim that is not what the program says, and refuse to begin on another cluster than the claim's."""
        checked = copied(news, keys.REVISION, keys.KUBECONFIG, keys.PLAN, keys.TOKEN, keys.URN)
        request, report, subject = self.request(news), Report(), "pulumi-spur"
        try:
            if keys.PLAN not in news:
                raise SpurError("a membership cannot be made without its claim. Target the whole cluster or pool.")
            claim = self._claim(news)
            if claim and not self._declared(request).agrees_with(claim.spec):
                checked[keys.STALE] = True
            if claim and self.session.is_unattended:
                subject = claim.subject
                self._refuse_an_unfinished_edit(olds, news, report)
            elif claim and not olds and (observed := self._observed(claim, news)):
                subject = claim.subject
                if why := identity.cluster_mismatch(claim, None, observed):
                    report.error(why, code="cluster-mismatch")
        except SpurError as error:
            report.error(str(error), code="unreadable")
        return self.conclude(subject, report, checked, urn_in(news))

    def _declared(self, request: Request) -> Declaration:
        """Return what the program says of this cluster or pool. Ignored inputs count as unknown."""
        given = {key: value for key, value in request.given.items() if key not in request.ignored}
        unknown = request.unknown | request.ignored
        return Declaration("pool" if self.claim_type is PoolClaim else "cluster", "", given, unknown)

    def _refuse_an_unfinished_edit(self, olds: Props, news: Props, report: Report) -> None:
        """Report an error if a person's update stored an edit in the claim, and this membership did not finish it."""
        if not olds:
            report.error(unattended.NOT_CREATED, code=unattended.UNFINISHED_EDIT)
        elif differ(olds, news, keys.TOKEN):
            unattended.refuse_unfinished("it was replaced", report)
        elif differ(olds, news, keys.KUBECONFIG):
            unattended.refuse_unfinished("kubeconfig was changed", report)
        elif differ(olds, news, keys.PLAN):
            planned, finished = self.session.update.plans.get(news[keys.TOKEN]), self._claim(olds)
            if planned and planned.stored and finished:
                unattended.refuse_an_unfinished_claim(planned.stored, finished, report)

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        """Report a change if the claim has work, and a replacement if it rebuilds the cluster."""
        if keys.CONTEXT in news or not self.session.program.declarations:  # a refresh, which does not call `check`
            return dynamic.DiffResult(changes=False)
        with speaking_for("pulumi-spur"):
            claim, receipt = self._claim(news), _receipt(olds)
        changed = differ(olds, news, keys.REVISION, keys.KUBECONFIG, keys.TOKEN) or receipt.awaits_kubeconfig
        if claim is None:
            return dynamic.DiffResult(changes=changed)
        with speaking_for(claim.subject, code="cluster-mismatch"):
            if observed := self._observed(claim, news):
                _refuse_mismatch(claim, receipt, observed)
        if _is_rebuild(claim, receipt):
            # As a replacement, which a reviewer cannot miss and which `protect` refuses.
            return dynamic.DiffResult(changes=True, replaces=[keys.REVISION], delete_before_replace=True)
        # A claim that was replaced counts its revisions anew, so the same number can stand for another plan.
        if changed or (claim.effects.has_work and differ(olds, news, keys.PLAN)):
            return dynamic.DiffResult(changes=True)
        self._note_applied(news)
        return dynamic.DiffResult(changes=False)

    def create(self, props: Props) -> dynamic.CreateResult:
        """Apply the first claim."""
        return dynamic.CreateResult(props[keys.TOKEN], self._applied(props, None, ()))

    def update(self, _id: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        """Apply a later claim."""
        with speaking_for("pulumi-spur"):
            receipt, last, claim = _receipt(olds), self._claim(olds), self._claim(news)
        settled = last.members if last and claim and receipt.covers(claim) else {}
        return dynamic.UpdateResult(self._applied(news, receipt, settled))

    def _applied(self, props: Props, receipt: Receipt | None, settled: Collection[str]) -> Props:
        """Apply the claim, and return the outputs. `settled` are the members of the last claim that was applied."""
        with applying(self.session, self.claim_type, props) as task:
            task.added_by_edit = task.added_by_edit.difference(settled)
            outputs = props | {keys.RECEIPT: self.apply(task, receipt).dump()}
        self._note_applied(props)
        return outputs

    def _note_applied(self, props: Props) -> None:
        """Tell this run's removals that the membership is done."""
        if planned := self.session.update.plans.get(known_text(props.get(keys.TOKEN))):
            planned.is_applied = True

    def _claim(self, props: Props) -> C | None:
        """Return the claim in these properties, or None if a preview could not plan it."""
        text = props[keys.PLAN]
        known = isinstance(text, str) and text != keys.UNPLANNED
        return stored.load(self.claim_type, text, "its claim") if known else None

    def _observed(self, claim: C, props: Props) -> Observation | None:
        """Return the cluster as this run first saw it, or None if the claim's cluster is still to be started."""
        with self.session.planning:
            observed = observe(
                self.session.source(preview=self.session.previewing),
                known_text(props.get(keys.TOKEN)),
                props.get(keys.KUBECONFIG),
                uses_kubernetes=not isinstance(claim, ClusterClaim) or claim.kubernetes,
            )
        rebuilding = isinstance(claim, ClusterClaim) and control_plane.awaits_rebuild(claim, observed.fleet)
        return observed if observed.fleet.cluster.running and not rebuilding else None


def _receipt(props: Props) -> Receipt:
    return stored.load(Receipt, props[keys.RECEIPT], "this resource's state")


def _is_rebuild(claim: Claim, receipt: Receipt) -> bool:
    """Return whether the claim starts a new cluster in place of the one that the receipt is for."""
    rebuilds = isinstance(claim, ClusterClaim) and claim.rebuild is not None
    return rebuilds and claim.effects.start and not receipt.covers(claim)


def _refuse_mismatch(claim: Claim, receipt: Receipt, observed: Observation) -> None:
    """Raise an error if the running cluster is another than the one that the claim is about."""
    if why := identity.cluster_mismatch(claim, receipt, observed):
        raise SpurError(why)


class ClusterMembershipProvider(MembershipProvider[ClusterClaim]):
    """The membership of a `ScopedK0sCluster`."""

    claim_type = ClusterClaim

    def apply(self, task: "converge.task.Task[ClusterClaim]", receipt: Receipt | None) -> Receipt:
        """Start or adopt the cluster if need be, and enrol its nodes."""
        return converge.cluster.apply(task, receipt)

    def delete(self, _id: str, props: Props) -> None:
        """Take the cluster down."""
        with applying(self.session, ClusterClaim, props, deleting=True) as task:
            converge.teardown.delete(task, _receipt(props))


class PoolMembershipProvider(MembershipProvider[PoolClaim]):
    """The membership of a `NodePool`."""

    claim_type = PoolClaim

    def apply(self, task: "converge.task.Task[PoolClaim]", receipt: Receipt | None) -> Receipt:
        """Enrol and label the pool's nodes."""
        return converge.pool.apply(task, receipt)

    def delete(self, _id: str, props: Props) -> None:
        """Stop a deletion of the pool that cannot succeed. It is the claim that gives the nodes back."""
        with applying(self.session, PoolClaim, props, deleting=True) as task:
            converge.pool_deletion.check_ahead(task, _receipt(props))
