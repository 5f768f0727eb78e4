"""The provider of a Placement."""

from ..engine import keys
from ..plan.model import stored
from ..plan.scheduling import hosting
from ..plan.syntax.diagnostics import Report
from ..plan.workloads import folding, short_pools
from ..plan.workloads.placement import plan_placement, with_planned_pods
from ..plan.workloads.placement_spec import Placement, PlacementSpec, Target
from .base import Props, Request, last_plan
from .claims import pools_in
from .workloads import NOT_RUNNING, PlanProvider, planned_cluster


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
        cluster, fleet, view, why_unseen = planned_cluster(self.session.source(preview=request.preview), news)
        if view is None and why_unseen != NOT_RUNNING:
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
