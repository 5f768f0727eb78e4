"""What pinnings and placements have in common. They are all plan: applying one only stores it."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pulumi
from pulumi import dynamic
from pulumi.output import Unknown

from ..engine import keys
from ..errors import SpurError
from ..kubernetes.reader import KubernetesView
from ..plan.membership import pool
from ..plan.model import stored
from ..plan.model.claims import ClusterClaim
from ..plan.model.fleet import Fleet
from ..plan.specs import inputs
from ..plan.syntax.diagnostics import Report, quote
from ..plan.workloads import folding
from ..run.sources import Source
from . import unattended
from .base import Props, Provider, Request, copied, differ, last_plan, shown_inputs, speaking_for
from .claims import cluster_in
from .observing import observe

NOT_RUNNING = "the cluster is not running yet"


class PlanProvider(Provider):
    """The base of the providers of pinnings and placements."""

    spec_type: type[inputs.Spec]
    plan_type: type[stored.Document]
    noun: str
    visible: tuple[str, ...]  # the attributes of a plan that its diff shows
    folds: Mapping[str, Callable[[Any, Any], Mapping[str, Any]]]  # a large property's short form, given its last

    def plan(self, spec: Any, olds: Props, news: Props, request: Request, report: Report) -> Any:
        """Call the planner for this kind of resource, and return its plan."""
        raise NotImplementedError

    def changed_pools(self, before: Any, news: Props, request: Request) -> list[str]:
        """Return the name of the input that gives the pools, if they are others than in the stored plan."""
        raise NotImplementedError

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        """Make the plan, and return it among the resource's inputs."""
        request, report = self.request(news), Report()
        subject = f"{self.noun} {quote(request.resource)}"
        spec = inputs.parse(self.spec_type, request.given, report, request.unknown)
        if self.session.is_unattended:
            with speaking_for(subject, code="unreadable"):
                self._refuse_an_edit(spec, olds, news, request, report)
            if report.errors and olds and news.get(keys.FROM_A_POOL) and not request.has_unknowns:
                # Such as a replica for each node. That looks like an edit, and must not keep loans from ending.
                report = Report()
                report.note("its inputs come from a pool, and have changed.", code=unattended.LEFT_OUT_OF_DATE)
                return self.conclude(subject, report, olds, request.urn)
        checked = shown_inputs(spec, request) | copied(news, keys.FOLLOWED)
        if not (self.session.is_unattended and report.errors):
            checked |= self._planned_properties(spec, olds, news, request, report)
        if not report.errors:
            checked |= self._short_forms(olds, checked)
        return self.conclude(subject, report, checked, request.urn)

    def _refuse_an_edit(self, spec: Any, olds: Props, news: Props, request: Request, report: Report) -> None:
        """Report an error unless the inputs are known to be those of the stored plan."""
        before: Any = last_plan(self.plan_type, olds)
        if before is None:
            report.error(unattended.NOT_CREATED, code=unattended.EDIT)
        elif request.has_unknowns:
            report.error(unattended.NOT_KNOWN, code=unattended.EDIT)
        elif spec is not None:
            names = unattended.changed_inputs(before.spec.model_dump(mode="json"), spec.model_dump(mode="json"))
            unattended.refuse_changed_inputs(names + self.changed_pools(before, news, request), report)

    def _planned_properties(self, spec: Any, olds: Props, news: Props, request: Request, report: Report) -> Props:
        """Return the properties that show and store the plan, as far as a plan can be made."""
        if request.has_unknowns:
            summary = "cannot be checked yet, as it depends on a value that is not known in a preview."
            report.warn(summary, code="not-known-yet")
            unknown = dict.fromkeys([*request.unknown, *self.visible, keys.OUTPUTS], pulumi.UNKNOWN)
            return unknown | {keys.PLAN: keys.UNPLANNED}
        if spec is None:
            return {}
        try:
            with self.session.planning:
                plan = self.plan(spec, olds, news, request, report)
            if report.errors:
                return {}
            shown = {key: getattr(plan, key) for key in self.visible}
            return shown | {keys.PLAN: plan.dump(), keys.OUTPUTS: json.dumps(plan.outputs())}
        except SpurError as error:
            report.error(str(error), code="unreadable")
            return {}

    def _short_forms(self, olds: Props, checked: Props) -> Props:
        """Return each large property in the form, whole or folded, that keeps its diff short.

        An update that leaves the plan alone shows no diff, and so is free to choose without regard to the last form.
        """
        last = olds if self._plan_changes(olds, checked) else {}
        forms: Props = {}
        for key, fold in self.folds.items():
            if isinstance(whole := checked.get(key), dict):
                forms[key] = folding.choose(whole, fold(whole, last.get(key)), last.get(key))
                is_unplanned = checked[keys.PLAN] == keys.UNPLANNED
                if is_unplanned and forms[key] != folding.choose(whole, fold(whole, None), None):
                    forms[key] = pulumi.UNKNOWN  # the update may take either, and a saved plan must allow both
        return forms

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        """Report a change if the plan is another."""
        return dynamic.DiffResult(changes=self._plan_changes(olds, news))

    def _plan_changes(self, olds: Props, news: Props) -> bool:
        """Return whether the new plan says anything else than the stored one, whatever that one's format."""
        if keys.PLAN not in news or not differ(olds, news, keys.PLAN):
            return False
        with speaking_for(self.noun):
            before = last_plan(self.plan_type, olds)
        return before is None or before.dump() != news[keys.PLAN]

    def create(self, props: Props) -> dynamic.CreateResult:
        """Store the plan."""
        return dynamic.CreateResult(self.noun, props)

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        """Store the plan."""
        return dynamic.UpdateResult(news)

    def delete(self, _id: str, _props: Props) -> None:
        """Do nothing, as a plan is only stored. Under `reconcile`, refuse."""
        if self.session.is_unattended:
            with speaking_for(self.noun):
                unattended.refuse_a_deletion()

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Leave the state as it is, and ask no controller: there may be none."""
        return dynamic.ReadResult(id_, props)


class PlannedCluster(NamedTuple):
    """A cluster as it will be after this update."""

    claim: ClusterClaim
    fleet: Fleet
    view: KubernetesView | None
    why_unseen: str  # why there is no view


def planned_cluster(source: Source, news: Props) -> PlannedCluster:
    """Return the cluster whose claim was sent along, as it will be after this update."""
    cluster, kubeconfig = cluster_in(news), news.get(keys.KUBECONFIG)
    observed = observe(source, "", kubeconfig, uses_kubernetes=kubeconfig is not None or cluster.kubernetes)
    planned = pool.as_planned(cluster, observed)
    if planned.seen is not None:
        return PlannedCluster(cluster, planned.fleet, source.kubernetes(kubeconfig), "")
    if planned is not observed:
        return PlannedCluster(cluster, planned.fleet, None, NOT_RUNNING)
    return PlannedCluster(cluster, planned.fleet, None, observed.unreachable or why_no_kubeconfig(kubeconfig))


def why_no_kubeconfig(kubeconfig: object) -> str:
    return "the kubeconfig is not known yet" if isinstance(kubeconfig, Unknown) else "there is no kubeconfig"
