"""Claims. `check` makes the plan, and creating or updating one only stores it. Deleting one gives its nodes back."""

import json
import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

import pulumi
from pulumi import dynamic
from pulumi.output import Unknown

from .. import converge
from ..engine import keys
from ..errors import SpurError
from ..plan.choice.availability import Neighbours
from ..plan.membership import cluster, deletions, drift, pool, reference, steps
from ..plan.model import stored
from ..plan.model.changes import CLUSTER, pool_holder
from ..plan.model.claims import Claim, ClusterClaim, PoolClaim
from ..plan.model.fleet_summary import summarize_fleet
from ..plan.model.observation import Observation, Unmanaged
from ..plan.selection import selection
from ..plan.specs import inputs
from ..plan.specs.specs import ClusterSpec, MembershipSpec, PoolSpec, Selection
from ..plan.status import gpus, headroom
from ..plan.syntax.diagnostics import Report, quote, some
from ..run.update import Planned
from ..spur.controller import within
from . import unattended
from .applying import applying
from .base import Props, Provider, Request, copied, differ, known_text, last_plan, shown_inputs, speaking_for
from .observing import expect_kubernetes, observe

C = TypeVar("C", bound=Claim)

_REVISION = "__revision"
_ONLY_INPUTS = (keys.REVIEW, keys.WIPES_OF_EDITS, keys.GPUS, keys.OTHER_GPUS)


@dataclass
class Check(Generic[C]):
    """One call of a claim's `check`: what it was given, and what it has found."""

    claim_type: type[C]
    olds: Props  # what the last `check` returned
    news: Props
    request: Request
    report: Report = field(default_factory=Report)

    @cached_property
    def before(self) -> C | None:
        """The stored claim, or None if this one is new."""
        return last_plan(self.claim_type, self.olds)

    @cached_property
    def token(self) -> Any:
        """The claim's token. A new one is random, so a preview leaves it unknown: `up --plan` then accepts any."""
        return self.olds.get(keys.TOKEN) or (pulumi.UNKNOWN if self.request.preview else secrets.token_hex(8))


class ClaimProvider(Provider, Generic[C]):
    """What the claims of clusters, references and pools have in common."""

    claim_type: type[C]
    spec_type: type[MembershipSpec]
    noun: str

    def observe(self, spec: Any, call: Check[C]) -> Observation:
        """Return all that this kind of claim is planned from."""
        raise NotImplementedError

    def plan(self, spec: Any, observed: Observation, call: Check[C]) -> C | None:
        """Call the planner for this kind of claim. Return None if the report says why there is no plan."""
        raise NotImplementedError

    def last_inputs(self, before: C, olds: Props) -> Props:
        """Return the inputs that the stored claim was planned from."""
        return before.spec.model_dump(mode="json")

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        """Make the plan, and return it among the resource's inputs."""
        call = Check(self.claim_type, olds, news, self.request(news))
        subject = f"{self.noun} {quote(call.request.given.get('name', call.request.resource))}"
        with speaking_for(subject, code="unreadable"):
            spec = self._read_inputs(call)
            if self.session.is_unattended:
                self._refuse_an_edit(spec, call)
        checked = copied(news, keys.KUBECONFIG, keys.URN) | copied(olds, "last_repair") | {keys.TOKEN: call.token}
        is_refused = self.session.is_unattended and call.report.errors  # planning it would put its values in the log
        if not is_refused:
            checked |= self._planned_properties(spec, call)
        return self.conclude(subject, call.report, checked, call.request.urn)

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        """Report a change if the plan has a new revision, or the kubeconfig is another."""
        # A refresh that runs the program calls this without `check`, and so without a plan.
        return dynamic.DiffResult(changes=keys.PLAN in news and differ(olds, news, _REVISION, keys.KUBECONFIG))

    def create(self, props: Props) -> dynamic.CreateResult:
        """Store the plan."""
        return dynamic.CreateResult(props[keys.TOKEN], _outputs(props))

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        """Store the plan."""
        return dynamic.UpdateResult(_outputs(news))

    def _read_inputs(self, call: Check[C]) -> MembershipSpec | None:
        """Return the spec, with ignored inputs at their last values. It is None if an input is malformed or unknown."""
        if call.request.ignored and call.before:
            call.request = call.request.keeping_ignored(call.before.spec)
        if self.noun == "cluster" and len(call.request.program.of_kind("cluster")) > 1:
            summary = "this program has more than one ScopedK0sCluster, and a controller runs only one."
            call.report.error(summary, "Use pools instead.", code="two-clusters")
        return inputs.parse(self.spec_type, call.request.given, call.report, call.request.unknown)

    def _refuse_an_edit(self, spec: MembershipSpec | None, call: Check[C]) -> None:
        """Report an error unless the inputs and the kubeconfig are known to be those of the stored claim."""
        if call.before is None:
            call.report.error(unattended.NOT_CREATED, code=unattended.EDIT)
        elif call.request.has_unknowns:
            call.report.error(unattended.NOT_KNOWN, code=unattended.EDIT)
        elif spec is not None:
            names = unattended.changed_inputs(self.last_inputs(call.before, call.olds), spec.model_dump(mode="json"))
            if differ(call.olds, call.news, keys.KUBECONFIG):
                names.append(keys.KUBECONFIG)
            unattended.refuse_changed_inputs(names, call.report)

    def _planned_properties(self, spec: MembershipSpec | None, call: Check[C]) -> Props:
        """Return the properties that show and store the plan, as far as a plan can be made."""
        if call.request.has_unknowns:
            summary = "its nodes cannot be named yet, as they depend on a value that is not known in a preview."
            call.report.warn(summary, code="not-known-yet")
            planned = ["members", keys.GPUS, keys.OUTPUTS, _REVISION]
            unknown = dict.fromkeys([*call.request.unknown, *planned], pulumi.UNKNOWN)
            return shown_inputs(spec, call.request) | unknown | {keys.PLAN: keys.UNPLANNED}
        if spec is None:
            with suppress(SpurError), self.session.planning:
                self._check_selection(call)
            return {}
        try:
            with self.session.planning, within(lambda: spec.timeout):
                return self._make_plan(spec, call)
        except SpurError as error:
            call.report.error(str(error), code="unreadable")
            return {}

    def _check_selection(self, call: Check[C]) -> None:
        """Check the well-formed parts of the selection when some input is malformed, so one preview shows it all."""
        selecting = copied(call.request.given, "nodes", "partition", "selector")
        well_formed = {
            key: value for key, value in selecting.items() if inputs.parse(Selection, {key: value}, Report())
        }
        partial = inputs.parse(Selection, well_formed, call.report) if well_formed else None
        if partial:
            before, fleet = call.before, self.session.source(preview=call.request.preview).fleet
            machines = selection.inventory(fleet, before.members if before else {})
            selection.check(partial, before.spec if before else None, machines, call.report)

    def _make_plan(self, spec: MembershipSpec, call: Check[C]) -> Props:
        """Observe, plan, and return the plan as properties. There are none if the report says why there is no plan."""
        observed = self.observe(spec, call)
        if call.before is None and call.request.ignored:
            recorded = _with_ignored_from_record(spec, call.request, observed, call.report)
            if recorded is None:
                return {}
            spec = recorded
        claim = self.plan(spec, observed, call)
        if claim is None:
            return {}
        properties = shown_inputs(spec, call.request) | _as_properties(claim) | _for_policy_packs(claim, observed)
        properties[keys.TOKEN] = observed.token or call.token
        if self.session.is_unattended:
            unattended.refuse_a_start(claim, call.report)
        elif wipes := unattended.wipes_of_edits(claim):
            properties[keys.WIPES_OF_EDITS] = sorted(wipes)
        self._share_with_this_run(claim, observed, call)
        if call.before is None or claim.revision != call.before.revision:
            properties[keys.REVIEW] = self._fleet_summary(claim, observed, call.news)
            self._describe_changes(claim, observed, call)
        return properties

    def _observe(self, call: Check[C], *, uses_kubernetes: bool) -> Observation:
        """Return the fleet and Kubernetes, with the facts that every kind of claim has."""
        observed = observe(
            self.session.source(preview=call.request.preview),
            known_text(call.token),
            call.news.get(keys.KUBECONFIG),
            uses_kubernetes=uses_kubernetes,
        )
        return replace(
            observed,
            command=lambda: self.session.command,
            is_unattended=self.session.is_unattended,
            program=call.request.program,
            resource=call.request.resource,
            stack=call.request.stack,
            retained=bool(call.news.get(keys.RETAINED)),
            deleted_with=bool(call.news.get(keys.DELETED_WITH)),
        )

    def _share_with_this_run(self, claim: C, observed: Observation, call: Check[C]) -> None:
        """Hand the plan to the session, where the claim's membership and removal look for it."""
        kubeconfig = call.news.get(keys.KUBECONFIG)
        self.session.lend_kubeconfig(kubeconfig)
        if observed.seen:
            self.session.update.note_first_look(observed.record)
        if observed.token and not call.report.errors:
            self.session.update.plans[observed.token] = Planned(
                claim,
                kubeconfig if isinstance(kubeconfig, str) else None,
                call.request.urn,
                stored=call.before,
                left_by_edits=frozenset(call.olds.get(keys.WIPES_OF_EDITS, ())).intersection(claim.releasing),
            )

    def _fleet_summary(self, claim: C, observed: Observation, news: Props) -> str:
        """Return the fleet as this run found it, for reviews. The first claim that changes makes it for all."""
        if self.session.fleet_summary is None:
            cluster_claim = claim if isinstance(claim, ClusterClaim) else cluster_in(news)
            record = observed.record if observed.seen else None
            summary = summarize_fleet(observed.fleet, record, cluster_claim.spec.zone_label, _rack_labels(observed))
            summary = summary.model_copy(update={"headroom": headroom.of_program(cluster_claim, observed)})
            self.session.fleet_summary = summary.dump()
        return self.session.fleet_summary

    def _describe_changes(self, claim: C, observed: Observation, call: Check[C]) -> None:
        """Tell the user what a new revision does: its steps, those of deleted pools, and its repairs."""
        drift.announce_repairs(claim, observed, call.report)
        if call.report.errors:
            return
        if summary := steps.summary(claim):
            self.session.log.write("note", f"{claim.holder().name}: {summary}", call.request.urn)
        for line in deletions.summary(claim.effects.deletions):
            self.session.log.write("note", line)  # under the stack, as the program no longer has that pool
        if self.session.is_unattended and call.before:
            unattended.announce_work(claim, call.before, call.report)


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


def _rack_labels(observed: Observation) -> set[str]:
    """Return the `pack_by` of the program's pools, and of the pools on record, which it may be deleting."""
    specs = [
        *(each.spec for each in observed.program.declarations),
        *map(observed.record.spec_of, observed.record.holders),
    ]
    return {spec.pack_by for spec in specs if isinstance(spec, PoolSpec) and spec.pack_by}


def _outputs(props: Props) -> Props:
    """Return a claim's properties without those that are only read from its inputs."""
    return {key: value for key, value in props.items() if key not in _ONLY_INPUTS}


def _as_properties(claim: Claim) -> Props:
    """Return the properties that store a claim, show it in a diff, and give its outputs to the program."""
    properties = {
        "members": claim.lines,
        keys.PLAN: claim.dump(),
        keys.OUTPUTS: json.dumps(claim.outputs() | {keys.REVISION: claim.revision}),
        _REVISION: claim.revision,
    }
    if claim.effects.repairs:
        properties["last_repair"] = some(claim.effects.repairs, 4, "; ")
    return properties


def _for_policy_packs(claim: Claim, observed: Observation) -> Props:
    """Return the properties that give the members' GPUs as numbers."""
    usual, others = gpus.of_members(claim, observed.fleet)
    return {keys.GPUS: usual} | ({keys.OTHER_GPUS: others} if others else {})


class _ClusterProvider(ClaimProvider[ClusterClaim]):
    """What the claims of a cluster and of a reference to one have in common."""

    claim_type, spec_type, noun = ClusterClaim, ClusterSpec, "cluster"

    def observe(self, spec: ClusterSpec, call: Check[ClusterClaim]) -> Observation:
        """Return all that a cluster is planned from."""
        if call.before and call.before.kubernetes:
            expect_kubernetes(self.session.source(preview=call.request.preview))
        observed = self._observe(call, uses_kubernetes=spec.manage_kubernetes)
        is_given = call.news.get(keys.KUBECONFIG) is not None
        return replace(observed, holder=CLUSTER, anchor=observed.token, kubeconfig_is_given=is_given)


def _with_known_access(observed: Observation, call: Check[ClusterClaim]) -> Observation:
    """Return the observation without Kubernetes access, if that access is new and may not be real.

    Spur does not tell a caller who is no admin whether it serves a kubeconfig. For such a caller the last plan counts.
    """
    had_no_access = call.before is not None and not call.before.kubernetes
    relies_on_spur = observed.has_access and keys.KUBECONFIG not in call.news
    if had_no_access and relies_on_spur and observed.fleet.abilities.refused_caller is not None:
        return replace(observed, kubernetes=Unmanaged())
    return observed


class ClusterReferenceProvider(_ClusterProvider):
    """The claim of `ScopedK0sCluster.get`, which holds no nodes."""

    def plan(self, spec: ClusterSpec, observed: Observation, call: Check[ClusterClaim]) -> ClusterClaim | None:
        """Describe the running cluster."""
        return reference.plan_reference(spec, call.before, _with_known_access(observed, call), call.report)

    def last_inputs(self, before: ClusterClaim, olds: Props) -> Props:
        """Return the inputs that the last diff showed. The stored spec also has values from the cluster's owner."""
        defaults = ClusterSpec().model_dump(mode="json")
        return defaults | copied(olds, *defaults)


class ClusterClaimProvider(_ClusterProvider):
    """The claim of a `ScopedK0sCluster`."""

    def plan(self, spec: ClusterSpec, observed: Observation, call: Check[ClusterClaim]) -> ClusterClaim | None:
        """Plan the cluster."""
        return cluster.plan_cluster(spec, call.before, _with_known_access(observed, call), call.report)

    def delete(self, _id: str, props: Props) -> None:
        """Take down what is left of the cluster, as when its membership was never created."""
        with applying(self.session, ClusterClaim, props, deleting=True) as task:
            converge.teardown.delete(task, None)


class PoolClaimProvider(ClaimProvider[PoolClaim]):
    """The claim of a `NodePool`."""

    claim_type, spec_type, noun = PoolClaim, PoolSpec, "pool"

    def observe(self, spec: PoolSpec, call: Check[PoolClaim]) -> Observation:
        """Return all that a pool is planned from. If the state has lost the pool, the record gives its token."""
        news, is_new = call.news, call.before is None
        observed = self._observe(call, uses_kubernetes=keys.KUBECONFIG in news or cluster_in(news).kubernetes)
        # A pool's kubeconfig may have been fetched from a new cluster. Only a preview tells: there it is unknown.
        is_given = call.request.preview and isinstance(news.get(keys.KUBECONFIG), str)
        anchor = known_text(news.get(keys.HOME))
        observed = replace(observed, holder=pool_holder(spec.name), anchor=anchor, kubeconfig_is_given=is_given)
        if is_new and (lost := pool.lost_token(spec.name, observed)):
            return replace(observed, token=lost)
        return observed

    def plan(self, spec: PoolSpec, observed: Observation, call: Check[PoolClaim]) -> PoolClaim | None:
        """Plan the pool, beside its cluster and the pools that were declared before it."""
        parent, home = cluster_in(call.news), call.news.get(keys.HOME)
        if parent.origin == "referenced":
            home = None
        elif isinstance(home, Unknown):
            home = ""
        return pool.plan_pool(spec, call.before, Neighbours(parent, home, pools_in(call.news)), observed, call.report)

    def delete(self, _id: str, props: Props) -> None:
        """Give back the nodes that the pool still has."""
        with applying(self.session, PoolClaim, props, deleting=True) as task:
            converge.pool_deletion.delete(task)


def cluster_in(news: Props) -> ClusterClaim:
    """Return the cluster's claim that was sent along with another resource."""
    if not isinstance(news.get(keys.CLUSTER), str):
        raise SpurError("its cluster is not in this stack's state yet. Include the cluster in this update.")
    return stored.load(ClusterClaim, news[keys.CLUSTER], "the cluster's state")


def pools_in(news: Props) -> tuple[PoolClaim, ...]:
    """Return the pools' claims that were sent along. A pool that --target kept from being created has none."""
    return tuple(_load_pool(text) for text in news.get(keys.POOLS, ()) if text)


@lru_cache(maxsize=256)  # each pool is handed all those before it
def _load_pool(text: str) -> PoolClaim:
    return stored.load(PoolClaim, text, "a pool's state")
