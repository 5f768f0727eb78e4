"""A stack's runs: the engine's calls in any order that it may make them, and an executor that obeys the gate."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from pulumi_spur_provider.converge import members
from pulumi_spur_provider.plan.model.claims import Claim, PoolClaim
from pulumi_spur_provider.plan.model.observation import Observation, Owner
from pulumi_spur_provider.plan.model.program import Program
from pulumi_spur_provider.plan.nodes import gate
from pulumi_spur_provider.plan.ownership import identity, intent

from . import planner
from .planner import BadProgramError
from .programs import CONTROL_PLANE, Pool
from .referee import Referee
from .world import OUR_CLUSTER, World

_MOST_LOOKS = 5  # an announcement, a drain, two waits and the reset


class RefusedError(Exception):
    """The run fails here."""


@dataclass
class Stack:
    world: World
    referee: Referee
    random: Random
    tally: Counter
    log: Callable[..., None]
    before_look: Callable[[str], None]
    before_reset: Callable[[str], None]
    name: str = "prod"
    claims: dict[str, PoolClaim] = field(default_factory=dict)
    applied: dict[str, PoolClaim] = field(default_factory=dict)
    seen_ready: dict[str, frozenset[str]] = field(default_factory=dict)
    program: Program = field(default_factory=Program)

    def update(self, pools: Sequence[Pool], *, partial: bool = False) -> bool:
        """Whether the program could be planned. `partial` leaves out claims, memberships and deletions at random."""
        self.referee.run_begins(pools)
        self.program = planner.program_of(pools)
        try:
            self._update(pools, lambda: not partial or self.random.random() < 0.55)
        except (RefusedError, BadProgramError) as error:
            self.log("fails:", error)
            could_be_planned = isinstance(error, RefusedError)
        else:
            could_be_planned = True
        self.referee.run_ends()
        return could_be_planned

    def replace_pool(self, pools: Sequence[Pool]) -> None:
        """The half of a replacement that deletes a pool which the program still declares."""
        self.referee.run_begins(pools)
        self.program = planner.program_of(pools)
        try:
            for token in [pool.token for pool in pools if pool.token in self.claims][:1]:
                self._delete(token)
        except RefusedError as error:
            self.log("fails:", error)

    def take_down(self, pools: Sequence[Pool], reason: str) -> None:
        """For a "destroy", a "replacement" of the cluster's resource, or a "stale rebuild"."""
        world = self.world
        self.referee.run_begins(pools, wants_cluster=reason != "destroy")
        self.program = Program(complete=True) if reason == "destroy" else planner.program_of(pools)
        if reason != "stale rebuild" and intent.successor(self.program):
            return
        self.before_look("")
        site = self._site(OUR_CLUSTER)
        in_state = {CONTROL_PLANE}.union(*([*claim.members, *claim.releasing] for claim in self.claims.values()))
        evidence = gate.TeardownEvidence(
            site,
            reset=True,
            wanted=intent.STALE if reason == "stale rebuild" else None,
            mismatch=identity.mismatch_with_claim(planner.plan_cluster(site), site),
            run_is_over=self._why_over(),
            record=site.record if site.seen else None,
            accounted_for=frozenset(() if world.api == "turns us away" else in_state),
            needs_account=site.unreachable,
        )
        verdict = gate.permit_teardown(evidence)
        self.log(verdict)
        self.tally["teardowns" if isinstance(verdict, gate.TeardownPermit) else "teardowns refused"] += 1
        if isinstance(verdict, gate.TeardownPermit):
            self.referee.takes_down()
            world.cluster_owner = ""

    def _update(self, pools: Sequence[Pool], is_targeted: Callable[[], bool]) -> None:
        cluster = planner.plan_cluster(self._readable_site(OUR_CLUSTER))
        earlier: list[Claim] = [cluster]
        holder = self.world.record.holders.get(OUR_CLUSTER)
        if holder is None:
            self._apply(OUR_CLUSTER, cluster, stale=False)
        changes = holder and (cluster.releasing or (holder.stack, holder.nodes) != (self.name, cluster.owned))
        pending = [(OUR_CLUSTER, cluster, False)] if changes and is_targeted() else []
        for pool in pools:
            if self._has_no_work(pool):
                earlier.append(self.claims[pool.token])
                continue
            if is_targeted():
                site = self._readable_site(pool.token, pool.resource)
                claim = self.claims[pool.token] = planner.plan_pool(pool, earlier, site)
                self.referee.planned(pool, claim.members, claim.releasing)
                takers = {name: member.taker for name, member in claim.releasing.items()}
                self.log("plans", pool.token, list(claim.members), "and releases", takers)
            if claim := self.claims.get(pool.token):
                earlier.append(claim)
                if is_targeted():
                    pending.append((pool.token, claim, claim.spec != planner.declaration(pool, False).spec))
            if self.random.random() < 0.3:  # a membership need not wait for the plans of later pools
                self._apply_all(pending)
        self._apply_all(pending)
        for token in sorted(self.claims.keys() - {pool.token for pool in pools}):
            if is_targeted():
                self._delete(token)

    def _has_no_work(self, pool: Pool) -> bool:
        claim, holder = self.claims.get(pool.token), self.world.record.holders.get(pool.token)
        if not claim or not holder or pool.unknown or claim.releasing or self.applied.get(pool.token) is not claim:
            return False
        unedited = claim.spec is planner.declaration(pool, False).spec
        return unedited and (holder.stack, holder.nodes) == (self.name, claim.members.keys())

    def _apply_all(self, pending: list[tuple[str, Claim, bool]]) -> None:
        self.random.shuffle(pending)
        while pending:
            token, claim, stale = pending.pop()
            self._apply(token, claim, stale=stale)

    def _apply(self, token: str, claim: Claim, *, stale: bool) -> None:
        world, site = self.world, self._readable_site(token, claim.resource)
        self.log("applies", token, "(stale)" * stale)
        self.tally["stale claims"] += stale
        if token == OUR_CLUSTER:
            world.record = members.entered(claim, site).edited(cluster=token)
        else:
            self._enter(claim, site)
        if due := [name for name, member in claim.releasing.items() if not member.taker]:
            wanted = intent.in_an_update(claim, due, self._site(token, claim.resource), stale=stale)
            unproven = claim.owned - self.seen_ready.get(token, frozenset()) - {CONTROL_PLANE}
            self._release(token, claim, due, wanted, unproven)
        self.seen_ready[token] = frozenset(n for n in claim.owned - {CONTROL_PLANE} if not world.hosts[n].is_new)

    def _enter(self, claim: PoolClaim, site: Observation) -> None:
        world, token = self.world, site.token
        entry, enrolled = members.entry(claim, site), site.fleet.enrolled
        added = [name for name in (claim.owned & enrolled) - claim.takes.keys() if site.owner(name) is not Owner.OURS]
        conflicts = site.record.conflicts(token, entry, claim.takes, claim.anchor)
        if added or conflicts or (claim.owned - enrolled) & site.fleet.troubled:
            raise RefusedError("the plan no longer holds")
        world.record = site.record.with_holder(token, entry, claim.details())
        for name in claim.members:
            if (lender := world.hosts[name].lender) != token:
                self.tally["moves" if lender else "enrolments"] += 1
                self.seen_ready[token] = self.seen_ready.get(token, frozenset()) - {name}
                world.enrol(name, token)
        self.applied[token] = claim
        self.referee.applied(token)

    def _delete(self, token: str) -> None:
        world, claim = self.world, self.claims[token]
        site = self._readable_site(token, claim.resource)
        self.log("deletes", token)
        if intent.is_replaced(claim, site):
            self.tally["replacements"] += 1
            return
        everyone = claim.releasing | claim.members
        ours = sorted(name for name in everyone.keys() & site.fleet.enrolled if site.owner(name) is Owner.OURS)
        if wanted := intent.in_a_deletion(ours, site):
            self.tally["deletions that wait for a taker"] += 1
            raise RefusedError(f"others may want {wanted}")
        releasing = {name: everyone[name].but(dropped_in=1) for name in ours}
        emptied = claim.model_copy(update={"members": {}, "releasing": releasing})
        world.record = members.entered_for_deletion(emptied, site)
        deferred = self._release(token, emptied, ours, {}, frozenset())
        record, policy = self._readable_site(token).record, claim.spec.removal.model_dump(mode="json")
        left = {name: policy for name in deferred if record.owners.get(name) == token}
        world.record = record.without_holder(token).with_details(abandoned=record.details.abandoned | left)
        del self.claims[token]
        self.referee.deleted(token)

    def _release(
        self, token: str, claim: Claim, names: Collection[str], wanted: Mapping[str, str], replacements: frozenset[str]
    ) -> list[str]:
        """Returns the nodes that must wait."""
        deferred = []
        for name in names:
            try:
                if not self._see_out(token, claim, name, frozenset(names), wanted, replacements):
                    deferred.append(name)
            finally:
                if self.world.api == "up" and name in self.world.record.details.removing:
                    self.world.record = self.world.record.with_removal(token, name, under_way=False)
        self.tally["deferrals"] += len(deferred)
        return deferred

    def _see_out(self, token: str, claim: Claim, name: str, going, wanted, replacements) -> bool:
        world, inherited, drained = self.world, claim.releasing[name].inherited, False
        for _ in range(_MOST_LOOKS):
            if not world.hosts[name].lender:
                return True
            self.before_look(name)
            site = self._site(token, claim.resource)
            policy = site.record.policy_of_abandoned(name) if inherited else claim.spec.removal
            verdict = gate.permit_removal(
                gate.Evidence(
                    name, site, policy, world.workloads(), wanted, replacements, self._why_over(), going, drained
                )
            )
            self.log(name, verdict)
            if isinstance(verdict, gate.RemovalPermit):
                if drained or not (world.may_drain and world.hosts[name].runs_pods):
                    return self._reset(token, name)
                drained = True
            elif verdict.step == "announce":
                world.record = world.record.with_removal(token, name, under_way=True)
            elif verdict.step == "leave":
                self.tally["left to another owner"] += 1
                return True
            elif verdict.step == "defer" or (verdict.step == "refuse" and inherited and not world.cancelled):
                return False
            elif verdict.step == "refuse":
                break
        self.tally["removals refused"] += 1
        raise RefusedError(f"cannot remove {name}")

    def _reset(self, token: str, name: str) -> bool:
        world = self.world
        if world.hosts[name].down:
            self.tally["resets that Spur could not deliver"] += 1
            raise RefusedError(f"{name} is down")
        self.before_reset(name)
        self.referee.wipes(name)
        self.tally["wipes"] += 1
        world.reset(name)
        world.record = world.record.without_node(token, name)
        return True

    def _why_over(self) -> str | None:
        return "cancelled" if self.world.cancelled else None

    def _site(self, token: str, resource: str = "k8s") -> Observation:
        world = self.world
        return Observation(
            world.fleet(),
            token,
            world.kubernetes(),
            clock=lambda: 0,  # these pools have no terms, so the time only dates the record
            program=self.program,
            resource=resource,
            stack=self.name,
            anchor=OUR_CLUSTER,
            node_names=world.node_names(),
        )

    def _readable_site(self, token: str, resource: str = "k8s") -> Observation:
        if self.world.api != "up":
            raise RefusedError("Kubernetes cannot be read")
        return self._site(token, resource)
