"""The provider of a ZonePinning."""

from dataclasses import replace

from ..engine import keys
from ..errors import SpurError
from ..kubernetes.reader import KubernetesView
from ..plan.scheduling import hosting
from ..plan.syntax.diagnostics import Report
from ..plan.workloads import folding, short_pools
from ..plan.workloads.pinning import plan_pinning
from ..plan.workloads.pinning_moves import may_have_moves
from ..plan.workloads.pinning_spec import Pinning, PinningSpec
from ..plan.workloads.pinning_surroundings import Surroundings
from ..run.sources import Live, Source
from .base import Props, Request, last_plan
from .claims import pools_in
from .workloads import PlanProvider, planned_cluster, why_no_kubeconfig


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
    cluster, pools = planned_cluster(source, news), pools_in(news)
    live = cluster.view.nodes if cluster.view else {}
    if in_pool:
        hosts = hosting.of_pool(pools[0], cluster.fleet, live)
    else:
        hosts = hosting.of_cluster(cluster.claim, pools, cluster.fleet, live)
    return cluster.view, Surroundings(hosts, unseen=cluster.why_unseen)


def _nodes_of_any_cluster(source: Source, kubeconfig: object) -> tuple[KubernetesView | None, Surroundings]:
    """Return the view of whatever cluster the kubeconfig opens, and the nodes that it has now."""
    if not isinstance(kubeconfig, str):
        return None, Surroundings(None, unseen=why_no_kubeconfig(kubeconfig))
    source.kubeconfig_text(kubeconfig)  # a broken kubeconfig is an error, and a cluster that is away is not
    try:
        view = source.kubernetes(kubeconfig, of_spur=False)
        hosts = {name: hosting.as_it_is(name, node) for name, node in view.nodes.items()}
    except SpurError as error:
        return None, Surroundings(None, unseen=str(error))
    return view, Surroundings(hosts, unseen=why_no_kubeconfig(kubeconfig))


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
