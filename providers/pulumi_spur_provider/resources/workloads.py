"""ZonePinning and Placement: resources that are all plan. Applying one only stores it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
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
from ..plan.scheduling import hosting
from ..plan.specs import inputs
from ..plan.syntax.diagnostics import Report, quote
from ..plan.workloads import folding, short_pools
from ..plan.workloads.pinning import plan_pinning
from ..plan.workloads.pinning_moves import may_have_moves
from ..plan.workloads.pinning_spec import Pinning, PinningSpec
from ..plan.workloads.pinning_surroundings import Surroundings
from ..plan.workloads.placement import plan_placement, with_planned_pods
from ..plan.workloads.placement_spec import Placement, PlacementSpec, Target
from ..run.sources import Live, Source
from . import unattended
from .base import Props, Provider, Request, copied, differ, last_plan, shown_inputs, speaking_for
from .claims import cluster_in, pools_in
from .observing import observe

_NOT_RUNNING = "the cluster is not running yet"


class PlanProvider(Provider):
    """What pinnings and placements have in common."""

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


class _PlannedCluster(NamedTuple):
    """A cluster as it will be after this update."""

    claim: ClusterClaim
    fleet: Fleet
    view: KubernetesView | None
    why_unseen: str  # why there is no view


def _planned_cluster(source: Source, news: Props) -> _PlannedCluster:
    """Return the cluster whose claim was sent along, as it will be after this update."""
    cluster, kubeconfig = cluster_in(news), news.get(keys.KUBECONFIG)
    observed = observe(source, "", kubeconfig, uses_kubernetes=kubeconfig is not None or cluster.kubernetes)
    planned = pool.as_planned(cluster, observed)
    if planned.seen is not None:
        return _PlannedCluster(cluster, planned.fleet, source.kubernetes(kubeconfig), "")
    if planned is not observed:
        return _PlannedCluster(cluster, planned.fleet, None, _NOT_RUNNING)
    return _PlannedCluster(cluster, planned.fleet, None, observed.unreachable or _why_no_kubeconfig(kubeconfig))


def _why_no_kubeconfig(kubeconfig: object) -> str:
    return "the kubeconfig is not known yet" if isinstance(kubeconfig, Unknown) else "there is no kubeconfig"


class PinningProvider(PlanProvider):
    """The plan of a `ZonePinning`."""

    spec_type, plan_type, noun, visible = PinningSpec, Pinning, "pinning", ("pods",)
    folds = {"pods": folding.pods_by_zone, "overrides": folding.by_prefix}

    def changed_pools(self, before: Pinning, news: Props, request: Request) -> list[str]:
        """Return `pool` if the pinning is for another pool than in the stored plan."""
        return ["pool"] if before.pool != _pinned_pool(news, request) else []

    def plan(self, spec: PinningSpec, olds: Props, news: Props, request: Request, report: Report) -> Pinning:
        """Plan the pinning, on the nodes of its pool, of its cluster, or of whatever its kubeconfig opens."""
        before, pools = last_plan(Pinning, olds), pools_in(news)
        plan = Pinning(spec=spec, pool=_pinned_pool(news, request))
        if plan.pool and not short_pools.check_not_autoscaled(pools[:1], report):
            return plan
        source = self.session.source(preview=request.preview)
        if keys.CLUSTER in news:
            view, around = _nodes_of_our_cluster(source, news, in_pool=bool(plan.pool))
        else:
            view, around = _nodes_of_any_cluster(source, news.get(keys.KUBECONFIG))
        if view:
            around = _with_volumes_and_pods(around, view, plan, before)
        is_unedited = before is not None and before.spec == spec
        around = replace(
            around,
            stores=news.get(keys.STORES, ()),
            from_snapshot=not isinstance(source, Live),
            previewing=request.preview,
            short_pools=short_pools.among(pools[:1] if plan.pool else pools, accepted=is_unedited),
        )
        plan_pinning(plan, before, around, report)
        return plan


def _pinned_pool(news: Props, request: Request) -> str | None:
    """Return the name of the pool that a pinning is for, if it is for one."""
    pools = pools_in(news)
    return pools[0].spec.name if request.in_pool and pools else None


def _nodes_of_our_cluster(source: Source, news: Props, *, in_pool: bool) -> tuple[KubernetesView | None, Surroundings]:
    """Return the view of Kubernetes if there is one, and the nodes that the pool or the whole cluster will have."""
    cluster, pools = _planned_cluster(source, news), pools_in(news)
    live = cluster.view.nodes if cluster.view else {}
    if in_pool:
        hosts = hosting.of_pool(pools[0], cluster.fleet, live)
    else:
        hosts = hosting.of_cluster(cluster.claim, pools, cluster.fleet, live)
    return cluster.view, Surroundings(hosts, unseen=cluster.why_unseen)


def _nodes_of_any_cluster(source: Source, kubeconfig: object) -> tuple[KubernetesView | None, Surroundings]:
    """Return the view of whatever cluster the kubeconfig opens, and the nodes that it has now."""
    if not isinstance(kubeconfig, str):
        return None, Surroundings(None, unseen=_why_no_kubeconfig(kubeconfig))
    source.kubeconfig_text(kubeconfig)  # a broken kubeconfig is an error, and a cluster that is away is not
    try:
        view = source.kubernetes(kubeconfig, of_spur=False)
        hosts = {name: hosting.as_it_is(name, node) for name, node in view.nodes.items()}
    except SpurError as error:
        return None, Surroundings(None, unseen=str(error))
    return view, Surroundings(hosts, unseen=_why_no_kubeconfig(kubeconfig))


def _with_volumes_and_pods(
    around: Surroundings, view: KubernetesView, plan: Pinning, before: Pinning | None
) -> Surroundings:
    """Return the surroundings with the volumes and the pods, if the plan needs them and they can be read."""
    try:
        if plan.spec.storage or (before and before.spec.storage):
            around = replace(around, volumes=view.volumes, storage_classes=view.storage_classes)
        if may_have_moves(plan, before):
            around = replace(around, pods=view.pods)
    except SpurError as error:
        return replace(around, unseen=str(error))
    return around


class PlacementProvider(PlanProvider):
    """The plan of a `Placement`."""

    spec_type, plan_type, noun, visible = PlacementSpec, Placement, "placement", ("assignments", "nodes", "node_types")
    folds = {"assignments": folding.replicas_by_node, "services": folding.by_prefix}

    def changed_pools(self, before: Placement, news: Props, request: Request) -> list[str]:
        """Return `pools` if the placement is on other pools than in the stored plan."""
        return ["pools"] if before.pools.keys() != {claim.spec.name for claim in pools_in(news)} else []

    def plan(self, spec: PlacementSpec, olds: Props, news: Props, request: Request, report: Report) -> Placement:
        """Place the services on the nodes that the pools will have, beside other pods and earlier placements."""
        before, pools = last_plan(Placement, olds), pools_in(news)
        cluster, fleet, view, why_unseen = _planned_cluster(self.session.source(preview=request.preview), news)
        if view is None and why_unseen != _NOT_RUNNING:
            report.warn(f"other people's pods were not counted, as {why_unseen}.", code="pods-unchecked")
        live = view.nodes if view else {}
        hosts = {name: host for claim in pools for name, host in hosting.of_pool(claim, fleet, live).items()}
        targets = {claim.spec.name: Target(node_type=claim.spec.type_name, taints=claim.taints) for claim in pools}
        plan = Placement(spec=spec, name=request.resource, pools=targets, node_names=cluster.node_names)
        if not short_pools.check_not_autoscaled(pools, report):
            return plan
        pods = with_planned_pods(view.pods if view else (), _earlier_placements(news))
        short = short_pools.among(pools, accepted=before is not None and before.spec == spec)
        return plan_placement(plan, before, hosts, pods, report, view.daemon_sets if view else (), short)


def _earlier_placements(news: Props) -> list[Placement]:
    """Return the plans of the placements that were declared before this one."""
    return [stored.load(Placement, text, "a placement's state") for text in news.get(keys.PLACEMENTS, ()) if text]
