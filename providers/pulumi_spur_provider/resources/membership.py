"""Memberships, which drive Spur until it matches their claim."""

from collections.abc import Collection
from typing import Any, Generic, TypeVar

from pulumi import dynamic

from ..converge import cluster, pool, pool_deletion, teardown
from ..converge.task import Task
from ..engine import keys
from ..engine.checked import wait_for_approval
from ..errors import SpurError
from ..plan.membership import control_plane
from ..plan.model import stored
from ..plan.model.claims import Claim, ClusterClaim, PoolClaim, Receipt
from ..plan.model.observation import Observation
from ..plan.model.program import Declaration
from ..plan.ownership import identity
from ..plan.syntax.diagnostics import Report
from .applying import applying
from .base import Props, Provider, differ, kept, speaking_for, urn_in
from .observing import observe

C = TypeVar("C", bound=Claim)


class MembershipProvider(Provider, Generic[C]):
    claim_type: type[C]

    def apply(self, task: Task[C], receipt: Receipt | None) -> Receipt:
        raise NotImplementedError

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        checked = kept(news, keys.REVISION, keys.KUBECONFIG, keys.PLAN, keys.TOKEN, keys.URN)
        request, report, subject = self.request(news), Report(), "pulumi-spur"
        try:
            if keys.PLAN not in news:
                raise SpurError("a membership cannot be made without its claim. Target the whole cluster or pool.")
            claim = self._claim(news)
            given = {key: value for key, value in request.given.items() if key not in request.ignored}
            declared = Declaration(
                "pool" if self.claim_type is PoolClaim else "cluster", "", given, request.unknown | request.ignored
            )
            if claim and not declared.agrees_with(claim.spec):
                checked[keys.STALE] = True
            if not olds and claim and (observed := self._observed(claim, news)):
                subject = claim.subject
                _refuse_mismatch(claim, None, observed)
        except SpurError as error:
            report.error(str(error), code="cluster-mismatch" if subject != "pulumi-spur" else "unreadable")
        return self.conclude(subject, report, checked, urn_in(news))

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        if keys.CONTEXT in news or not self.session.program.declarations:  # a refresh, which does not call `check`
            return dynamic.DiffResult(changes=False)
        changed = differ(olds, news, keys.REVISION, keys.KUBECONFIG, keys.TOKEN)
        with speaking_for("pulumi-spur"):
            claim, receipt = self._claim(news), _receipt(olds)
        changed = changed or receipt.awaits_kubeconfig
        if claim is None:
            return dynamic.DiffResult(changes=changed)
        # A claim that was replaced counts its revisions anew.
        changed = changed or (claim.effects.has_work and differ(olds, news, keys.PLAN))
        with speaking_for(claim.subject, code="cluster-mismatch"):
            if observed := self._observed(claim, news):
                _refuse_mismatch(claim, receipt, observed)
        if isinstance(claim, ClusterClaim) and claim.rebuild and claim.effects.start and not receipt.covers(claim):
            # As a replacement, which a reviewer cannot miss and which `protect` refuses.
            return dynamic.DiffResult(changes=True, replaces=[keys.REVISION], delete_before_replace=True)
        if not changed:
            self._note_applied(news)
        return dynamic.DiffResult(changes=changed)

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(props[keys.TOKEN], self._applied(props, None, ()))

    def update(self, _id: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        with speaking_for("pulumi-spur"):
            receipt, last, claim = _receipt(olds), self._claim(olds), self._claim(news)
        settled = last.members if last and claim and receipt.covers(claim) else {}
        return dynamic.UpdateResult(self._applied(news, receipt, settled))

    def _applied(self, props: Props, receipt: Receipt | None, settled: Collection[str]) -> Props:
        """Apply the claim, and return the outputs. `settled` are the members of the last claim that was applied."""
        with applying(self.session, self.claim_type, props) as task:
            wait_for_approval(task.claim)
            task.added_by_edit = task.added_by_edit.difference(settled)
            outputs = props | {keys.RECEIPT: self.apply(task, receipt).dump()}
        self._note_applied(props)
        return outputs

    def _note_applied(self, props: Props) -> None:
        if isinstance(token := props.get(keys.TOKEN), str) and (planned := self.session.update.plans.get(token)):
            planned.is_applied = True

    def _claim(self, props: Props) -> C | None:
        text = props[keys.PLAN]
        known = isinstance(text, str) and text != keys.UNPLANNED
        return stored.load(self.claim_type, text, "its claim") if known else None

    def _observed(self, claim: C, props: Props) -> Observation | None:
        """The cluster as this run first saw it, unless the claim is about one that is still to be started."""
        token: Any = props.get(keys.TOKEN)
        with self.session.planning:
            observed = observe(
                self.session.source(preview=self.session.previewing),
                token if isinstance(token, str) else "",
                props.get(keys.KUBECONFIG),
                uses_kubernetes=not isinstance(claim, ClusterClaim) or claim.kubernetes,
            )
        rebuilding = isinstance(claim, ClusterClaim) and control_plane.awaits_rebuild(claim, observed.fleet)
        return observed if observed.fleet.cluster.running and not rebuilding else None


def _receipt(props: Props) -> Receipt:
    return stored.load(Receipt, props[keys.RECEIPT], "this resource's state")


def _refuse_mismatch(claim: Claim, receipt: Receipt | None, observed: Observation) -> None:
    if why := identity.cluster_mismatch(claim, receipt, observed):
        raise SpurError(why)


class ClusterMembershipProvider(MembershipProvider[ClusterClaim]):
    claim_type = ClusterClaim

    def apply(self, task: Task[ClusterClaim], receipt: Receipt | None) -> Receipt:
        return cluster.apply(task, receipt)

    def delete(self, _id: str, props: Props) -> None:
        with applying(self.session, ClusterClaim, props, deleting=True) as task:
            teardown.delete(task, _receipt(props))


class PoolMembershipProvider(MembershipProvider[PoolClaim]):
    claim_type = PoolClaim

    def apply(self, task: Task[PoolClaim], receipt: Receipt | None) -> Receipt:
        return pool.apply(task, receipt)

    def delete(self, _id: str, props: Props) -> None:
        with applying(self.session, PoolClaim, props, deleting=True) as task:
            pool_deletion.check_ahead(task, _receipt(props))
