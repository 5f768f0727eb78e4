"""Claims. `check` makes the plan, and creating or updating one only stores it. Deleting one gives its nodes back."""

import json
import secrets
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, Generic, TypeVar

import pulumi
from pulumi import dynamic
from pulumi.output import Unknown

from ..converge import pool_deletion, teardown
from ..engine import keys
from ..errors import SpurError
from ..plan.membership import cluster, deletions, pool, reference, revisions
from ..plan.model import stored
from ..plan.model.changes import CLUSTER, pool_holder
from ..plan.model.claims import Claim, ClusterClaim, PoolClaim
from ..plan.model.fleet_summary import summarize_fleet
from ..plan.model.observation import Observation, Unmanaged
from ..plan.ownership.availability import Neighbours
from ..plan.selection import selection
from ..plan.specs import inputs
from ..plan.specs.specs import ClusterSpec, MembershipSpec, PoolSpec, Selection
from ..plan.syntax.diagnostics import Report, quote, some
from ..run.update import Planned
from ..spur.controller import within
from .applying import applying
from .base import Props, Provider, Request, differ, kept, last_plan, shown, speaking_for
from .observing import expect_kubernetes, observe

C = TypeVar("C", bound=Claim)

_REVISION = "__revision"


class ClaimProvider(Provider, Generic[C]):
    claim_type: type[C]
    spec_type: type[MembershipSpec]
    noun: str

    def plan(self, spec: Any, before: C | None, observed: Observation, news: Props, report: Report) -> C | None:
        raise NotImplementedError

    def uses_kubernetes(self, spec: Any, news: Props) -> bool:
        raise NotImplementedError

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        request, report = self.request(news), Report()
        name = request.given.get("name", request.resource)
        subject = f"{self.noun} {quote(name)}"
        with speaking_for(subject, code="unreadable"):
            if request.ignored and (last := last_plan(self.claim_type, olds)):
                request = request.keeping_ignored(last.spec)
        # The token is random, so a preview leaves it open: `up --plan` then accepts any.
        token = olds.get(keys.TOKEN) or (pulumi.UNKNOWN if request.preview else secrets.token_hex(8))
        checked = kept(news, keys.KUBECONFIG, keys.URN) | kept(olds, "last_repair") | {keys.TOKEN: token}
        if len(request.program.of_kind("cluster")) > 1 and self.noun == "cluster":
            summary = "this program has more than one ScopedK0sCluster, and a controller runs only one."
            report.error(summary, "Use pools instead.", code="two-clusters")
        spec = inputs.parse(self.spec_type, request.given, report, request.unknown)
        if request.is_open:
            open_ends = dict.fromkeys([*request.unknown, "members", keys.OUTPUTS, _REVISION], pulumi.UNKNOWN)
            checked |= shown(spec, request) | open_ends | {keys.PLAN: keys.UNPLANNED}
            summary = "its nodes cannot be named yet, as they depend on a value that is not known in a preview."
            report.warn(summary, code="not-known-yet")
        elif spec is not None:
            try:
                with self.session.planning, within(lambda: spec.timeout):
                    checked |= self._planned(spec, olds, news, request, token, report)
            except SpurError as error:
                report.error(str(error), code="unreadable")
        else:
            with suppress(SpurError), self.session.planning:
                self._check_selection(olds, request, report)
        return self.conclude(subject, report, checked, request.urn)

    def _check_selection(self, olds: Props, request: Request, report: Report) -> None:
        """Some input is malformed. The terms that are not can still be tried, so that one preview shows it all."""
        terms = {key: value for key, value in request.given.items() if key in ("nodes", "partition", "selector")}
        sound = {key: value for key, value in terms.items() if inputs.parse(Selection, {key: value}, Report())}
        if sound and (partial := inputs.parse(Selection, sound, report)):
            before, fleet = last_plan(self.claim_type, olds), self.session.source(preview=request.preview).fleet
            machines = selection.inventory(fleet, before.members if before else {})
            selection.check(partial, before.spec if before else None, machines, report)

    def _planned(self, spec: Any, olds: Props, news: Props, request: Request, token: Any, report: Report) -> Props:
        before = last_plan(self.claim_type, olds)
        if before and self.session.is_unattended:  # `reconcile` starts no update until the last edit has finished
            before = before.with_drops_marked(before.releasing, by_edit=False)
        source, kubeconfig = self.session.source(preview=request.preview), news.get(keys.KUBECONFIG)
        if isinstance(before, ClusterClaim) and before.kubernetes:
            expect_kubernetes(source)
        observed = observe(
            source,
            token if isinstance(token, str) else "",
            kubeconfig,
            uses_kubernetes=self.uses_kubernetes(spec, news),
        )
        # A pool's may be fetched from the new cluster. Only a preview tells: there it is then unknown.
        given = (
            isinstance(kubeconfig, str) and request.preview if isinstance(spec, PoolSpec) else kubeconfig is not None
        )
        anchor = news.get(keys.HOME) if isinstance(spec, PoolSpec) else observed.token
        observed = replace(
            observed,
            command=lambda: self.session.command,
            program=request.program,
            resource=request.resource,
            holder=pool_holder(spec.name) if isinstance(spec, PoolSpec) else CLUSTER,
            stack=request.stack,
            anchor=anchor if isinstance(anchor, str) else "",
            kubeconfig_is_given=given,
            retained=bool(news.get(keys.RETAINED)),
            deleted_with=bool(news.get(keys.DELETED_WITH)),
        )
        if before is None and isinstance(spec, PoolSpec) and (lost := pool.lost_token(spec.name, observed)):
            observed, token = replace(observed, token=lost), lost
        if before is None and request.ignored:
            spec = _with_ignored_from_record(spec, request, observed, report)
            if spec is None:
                return {}
        claim = self.plan(spec, before, observed, news, report)
        if claim is None:
            return {}
        self.session.lend_kubeconfig(kubeconfig)
        if observed.seen:
            self.session.update.note_first_look(observed.record)
        if observed.token and not report.errors:
            known = kubeconfig if isinstance(kubeconfig, str) else None
            self.session.update.plans[observed.token] = Planned(claim, known, request.urn)
        properties = shown(spec, request) | _properties(claim) | {keys.TOKEN: token}
        if before is None or claim.revision != before.revision:
            zone_label = claim.spec.zone_label if isinstance(claim, ClusterClaim) else cluster_in(news).spec.zone_label
            self.session.fleet_summary = self.session.fleet_summary or _fleet_summary(observed, zone_label)
            properties[keys.REVIEW] = self.session.fleet_summary
            if not report.errors and (changes := revisions.summary(claim)):
                self.session.log.write("note", f"{claim.holder().name}: {changes}", request.urn)
            for line in () if report.errors else deletions.summary(claim.effects.deletions):
                self.session.log.write("note", line, request.urn)
            for repair in claim.effects.repairs:
                report.warn(f"will {repair}.", code="drift")
        repaired = {"last_repair": some(claim.effects.repairs, 4, "; ")} if claim.effects.repairs else {}
        return properties | repaired

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        # A refresh that runs the program calls this without `check`, and so without a plan.
        return dynamic.DiffResult(changes=keys.PLAN in news and differ(olds, news, _REVISION, keys.KUBECONFIG))

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(props[keys.TOKEN], _outputs(props))

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_outputs(news))


def _with_ignored_from_record(
    spec: MembershipSpec, request: Request, observed: Observation, report: Report
) -> MembershipSpec | None:
    """Return the spec of a claim that has no last plan. If it is being replaced, the record has the ignored inputs."""
    token = observed.token if isinstance(spec, PoolSpec) else observed.record.cluster or ""
    holder = observed.record.holders.get(token)
    if holder is None or not observed.is_of_this_stack(token):
        return spec
    if (recorded := observed.record.spec_of(token)) is None:
        summary = "the last values of the inputs in ignore_changes are neither in its state nor in the owner record."
        report.error(summary, "Give those values, and leave out ignore_changes for one update.", code="unreadable")
        return None
    return inputs.parse(type(spec), request.keeping_ignored(recorded).given, report)


def _fleet_summary(observed: Observation, zone_label: str | None) -> str:
    """With the racks of the program's pools, and of those on record, which it may be deleting."""
    specs = [
        *(each.spec for each in observed.program.declarations),
        *map(observed.record.spec_of, observed.record.holders),
    ]
    rack_labels = {spec.pack_by for spec in specs if isinstance(spec, PoolSpec) and spec.pack_by}
    return summarize_fleet(observed.fleet, observed.record if observed.seen else None, zone_label, rack_labels).dump()


def _outputs(props: Props) -> Props:
    return {key: value for key, value in props.items() if key != keys.REVIEW}


def _properties(claim: Claim) -> Props:
    return {
        "members": claim.lines,
        keys.PLAN: claim.dump(),
        keys.OUTPUTS: json.dumps(claim.outputs() | {keys.REVISION: claim.revision}),
        _REVISION: claim.revision,
    }


class ClusterReferenceProvider(ClaimProvider[ClusterClaim]):
    claim_type, spec_type, noun = ClusterClaim, ClusterSpec, "cluster"

    def uses_kubernetes(self, spec: ClusterSpec, news: Props) -> bool:
        return spec.manage_kubernetes

    def plan(
        self, spec: ClusterSpec, before: ClusterClaim | None, observed: Observation, news: Props, report: Report
    ) -> ClusterClaim | None:
        return reference.plan_reference(spec, before, _with_known_access(observed, before, news), report)


class ClusterClaimProvider(ClusterReferenceProvider):
    def plan(
        self, spec: ClusterSpec, before: ClusterClaim | None, observed: Observation, news: Props, report: Report
    ) -> ClusterClaim | None:
        return cluster.plan_cluster(spec, before, _with_known_access(observed, before, news), report)

    def delete(self, _id: str, props: Props) -> None:
        with applying(self.session, ClusterClaim, props, deleting=True) as task:
            teardown.delete(task, None)


def _with_known_access(observed: Observation, before: ClusterClaim | None, news: Props) -> Observation:
    """Spur does not tell a caller who is no admin whether it serves a kubeconfig, so go by the last plan."""
    is_new = before and not before.kubernetes and observed.has_access and keys.KUBECONFIG not in news
    return (
        replace(observed, kubernetes=Unmanaged())
        if is_new and observed.fleet.abilities.refused_caller is not None
        else observed
    )


class PoolClaimProvider(ClaimProvider[PoolClaim]):
    claim_type, spec_type, noun = PoolClaim, PoolSpec, "pool"

    def uses_kubernetes(self, spec: PoolSpec, news: Props) -> bool:
        return keys.KUBECONFIG in news or cluster_in(news).kubernetes

    def plan(
        self, spec: PoolSpec, before: PoolClaim | None, observed: Observation, news: Props, report: Report
    ) -> PoolClaim | None:
        parent = cluster_in(news)
        home = "" if isinstance(news.get(keys.HOME), Unknown) else news.get(keys.HOME)
        neighbours = Neighbours(parent, None if parent.origin == "referenced" else home, pools_in(news))
        return pool.plan_pool(spec, before, neighbours, observed, report)

    def delete(self, _id: str, props: Props) -> None:
        with applying(self.session, PoolClaim, props, deleting=True) as task:
            pool_deletion.delete(task)


def cluster_in(news: Props) -> ClusterClaim:
    if not isinstance(news.get(keys.CLUSTER), str):
        raise SpurError("its cluster is not in this stack's state yet. Include the cluster in this update.")
    return stored.load(ClusterClaim, news[keys.CLUSTER], "the cluster's state")


def pools_in(news: Props) -> tuple[PoolClaim, ...]:
    """Without those that --target has kept from being created."""
    return tuple(_pool(text) for text in news.get(keys.POOLS, ()) if text)


@lru_cache(maxsize=256)  # each pool is handed all those before it
def _pool(text: str) -> PoolClaim:
    return stored.load(PoolClaim, text, "a pool's state")
