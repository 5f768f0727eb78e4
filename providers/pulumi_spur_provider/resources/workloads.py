"""ZonePinning and Placement: resources that are all plan. Applying one only stores it."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import pulumi
from pulumi import dynamic
from pulumi.output import Unknown

from ..engine import keys
from ..errors import SpurError
from ..kubernetes.reader import KubernetesView
from ..plan.membership import pool
from ..plan.model import stored
from ..plan.model.claims import ClusterClaim, PoolClaim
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
from .base import Props, Provider, Request, differ, kept, last_plan, shown, speaking_for
from .claims import cluster_in, pools_in
from .observing import observe

_NOT_RUNNING = "the cluster is not running yet"


class PlanProvider(Provider):
    spec_type: type[inputs.Spec]
    plan_type: type[stored.Document]
    noun: str
    visible: tuple[str, ...]  # the attributes of a plan that its diff shows
    folds: Mapping[str, Callable[[Any, Any], Mapping[str, Any]]]  # a large property's short form, given its last

    def plan(self, spec: Any, olds: Props, news: Props, request: Request, report: Report) -> Any:
        raise NotImplementedError

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        request, report = self.request(news), Report()
        spec = inputs.parse(self.spec_type, request.given, report, request.unknown)
        checked = shown(spec, request) | kept(news, keys.FOLLOWED)
        if request.is_open:
            checked |= dict.fromkeys([*request.unknown, *self.visible, keys.OUTPUTS], pulumi.UNKNOWN)
            checked[keys.PLAN] = keys.UNPLANNED
            report.warn(
                "cannot be checked yet, as it depends on a value that is not known in a preview.", code="not-known-yet"
            )
        elif spec is not None:
            try:
                with self.session.planning:
                    plan = self.plan(spec, olds, news, request, report)
                if not report.errors:
                    checked |= {key: getattr(plan, key) for key in self.visible}
                    checked |= {keys.PLAN: plan.dump(), keys.OUTPUTS: json.dumps(plan.outputs())}
            except SpurError as error:
                report.error(str(error), code="unreadable")
        if not report.errors:
            checked |= self._folded(olds, checked)
        return self.conclude(f"{self.noun} {quote(request.resource)}", report, checked, request.urn)

    def _folded(self, olds: Props, checked: Props) -> Props:
        """An update that leaves the plan alone shows no diff, and so is free to change a property's form."""
        last = olds if self._plan_changes(olds, checked) else {}
        forms: Props = {}
        for key, fold in self.folds.items():
            if isinstance(whole := checked.get(key), dict):
                forms[key] = folding.choose(whole, fold(whole, last.get(key)), last.get(key))
                is_open = checked[keys.PLAN] == keys.UNPLANNED
                if is_open and forms[key] != folding.choose(whole, fold(whole, None), None):
                    forms[key] = pulumi.UNKNOWN  # the update may take either, and a saved plan must allow both
        return forms

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=self._plan_changes(olds, news))

    def _plan_changes(self, olds: Props, news: Props) -> bool:
        if keys.PLAN not in news or not differ(olds, news, keys.PLAN):
            return False
        with speaking_for(self.noun):
            before = last_plan(self.plan_type, olds)  # an earlier format may say the same in other words
        return before is None or before.dump() != news[keys.PLAN]

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(self.noun, props)

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(news)

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        return dynamic.ReadResult(id_, props)  # there may be no controller to ask


def surroundings(source: Source, news: Props) -> tuple[ClusterClaim, Fleet, KubernetesView | None, str]:
    """The cluster and fleet as they will be, and Kubernetes or why it cannot be seen."""
    cluster, kubeconfig = cluster_in(news), news.get(keys.KUBECONFIG)
    observed = observe(source, "", kubeconfig, uses_kubernetes=kubeconfig is not None or cluster.kubernetes)
    planned = pool.as_planned(cluster, observed)
    if planned.seen is not None:
        return cluster, planned.fleet, source.kubernetes(kubeconfig), ""
    unseen = _NOT_RUNNING if planned is not observed else observed.unreachable or _unseen(kubeconfig)
    return cluster, planned.fleet, None, unseen


def _unseen(kubeconfig: object) -> str:
    return "the kubeconfig is not known yet" if isinstance(kubeconfig, Unknown) else "there is no kubeconfig"


class PinningProvider(PlanProvider):
    spec_type, plan_type, noun, visible = PinningSpec, Pinning, "pinning", ("pods",)
    folds = {"pods": folding.pods_by_zone, "overrides": folding.by_prefix}

    def plan(self, spec: PinningSpec, olds: Props, news: Props, request: Request, report: Report) -> Pinning:
        before = last_plan(Pinning, olds)
        pools: tuple[PoolClaim, ...] = pools_in(news)
        plan = Pinning(spec=spec, pool=pools[0].spec.name if request.in_pool and pools else None)
        view, hosts, kubeconfig = None, None, news.get(keys.KUBECONFIG)
        unseen = _unseen(kubeconfig)
        source = self.session.source(preview=request.preview)
        if keys.CLUSTER in news:
            cluster, fleet, view, unseen = surroundings(source, news)
            live = view.nodes if view else {}
            hosts = (
                hosting.of_pool(pools[0], fleet, live) if plan.pool else hosting.of_cluster(cluster, pools, fleet, live)
            )
        elif isinstance(kubeconfig, str):
            source.kubeconfig_text(kubeconfig)
        volumes = classes = pods = None
        try:
            if keys.CLUSTER not in news and isinstance(kubeconfig, str):
                view = source.kubernetes(kubeconfig, of_spur=False)
                hosts = {name: hosting.as_it_is(name, node) for name, node in view.nodes.items()}
            if view and (spec.storage or (before and before.spec.storage)):
                volumes, classes = view.volumes, view.storage_classes
            if view and may_have_moves(plan, before):
                pods = view.pods
        except SpurError as error:
            unseen = str(error)
        stores, from_snapshot = news.get(keys.STORES, ()), not isinstance(source, Live)
        short = short_pools.among(pools[:1] if plan.pool else pools, accepted=bool(before and before.spec == spec))
        around = Surroundings(hosts, volumes, classes, unseen, pods, stores, from_snapshot, request.preview, short)
        plan_pinning(plan, before, around, report)
        return plan


class PlacementProvider(PlanProvider):
    spec_type, plan_type, noun, visible = PlacementSpec, Placement, "placement", ("assignments", "nodes", "node_types")
    folds = {"assignments": folding.replicas_by_node, "services": folding.by_prefix}

    def plan(self, spec: PlacementSpec, olds: Props, news: Props, request: Request, report: Report) -> Placement:
        before = last_plan(Placement, olds)
        pools = pools_in(news)
        cluster, fleet, view, unseen = surroundings(self.session.source(preview=request.preview), news)
        if view is None and unseen != _NOT_RUNNING:
            report.warn(f"other people's pods were not counted, as {unseen}.", code="pods-unchecked")
        live = view.nodes if view else {}
        hosts = {name: host for claim in pools for name, host in hosting.of_pool(claim, fleet, live).items()}
        targets = {claim.spec.name: Target(node_type=claim.spec.type_name, taints=claim.taints) for claim in pools}
        plan = Placement(spec=spec, name=request.resource, pools=targets, node_names=cluster.node_names)
        earlier = [
            stored.load(Placement, text, "a placement's state") for text in news.get(keys.PLACEMENTS, ()) if text
        ]
        pods = with_planned_pods(view.pods if view else (), earlier)
        short = short_pools.among(pools, accepted=bool(before and before.spec == spec))
        return plan_placement(plan, before, hosts, pods, report, view.daemon_sets if view else (), short)
