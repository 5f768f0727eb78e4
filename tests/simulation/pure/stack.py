"""A stack's runs: the engine's calls in any order that it may make them, and an executor that obeys the gate."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from pulumi_spur_provider.converge import members
from pulumi_spur_provider.converge.task import refuse_if_superseded
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.model.claims import Claim, ClusterClaim, PoolClaim
from pulumi_spur_provider.plan.model.objects import NodeObject
from pulumi_spur_provider.plan.model.observation import Observation, Owner
from pulumi_spur_provider.plan.model.program import Program
from pulumi_spur_provider.plan.nodes import node_objects
from pulumi_spur_provider.plan.ownership import identity, intent
from pulumi_spur_provider.plan.ownership.intent import Intent
from pulumi_spur_provider.plan.rules import gate
from pulumi_spur_provider.plan.rules.case import Attempt, Case
from pulumi_spur_provider.plan.rules.teardown import Teardown
from pulumi_spur_provider.plan.syntax import command
from pulumi_spur_provider.plan.syntax.command import Command
from pulumi_spur_provider.run.update import Planned, Update

from . import planner
from .planner import CLUSTER_RESOURCE, PlanRefusedError
from .programs import CONTROL_PLANE, Invocation, Pool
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
    after_first_look: Callable[[], None]
    before_look: Callable[[str], None]
    before_reset: Callable[[str], None]
    name: str = "prod"
    # Pulumi's state, by token. Of a claim whose revision has not risen, it stores the inputs and keeps the outputs.
    inputs: dict[str, Claim] = field(default_factory=lambda: {OUR_CLUSTER: planner.first_cluster_claim()})
    outputs: dict[str, Claim] = field(default_factory=lambda: {OUR_CLUSTER: planner.first_cluster_claim()})
    applied: dict[str, Claim] = field(default_factory=dict)
    seen_ready: dict[str, frozenset[str]] = field(default_factory=dict)
    program: Program = field(default_factory=Program)
    command: Command = command.UNREAD
    run: Update = field(default_factory=Update)
    runs: int = 0

    @property
    def pools(self) -> dict[str, PoolClaim]:
        """The last plan of each pool in the state, by token."""
        return {token: claim for token, claim in self.inputs.items() if token != OUR_CLUSTER}

    @property
    def revisions(self) -> dict[str, int]:
        return {token: claim.revision for token, claim in self.inputs.items()}

    def update(self, pools: Sequence[Pool], how: Invocation) -> frozenset[str]:
        """Run `up`, and return the error codes of a plan that refuses it. With targets, each step may be left out."""
        self.referee.run_begins(pools, how)
        declared = sorted((pool for pool in pools if pool.token not in how.missing), key=lambda pool: pool.late)
        self._begin("up", how, planner.program_of([pool for pool in declared if not pool.late], self.world))
        codes = frozenset()
        try:
            self._update(declared, how)
        except PlanRefusedError as error:
            self.log("is refused:", error)
            self.tally.update(f"refused by a plan: {code}" for code in error.codes)
            codes = error.codes
        except (RefusedError, SpurError) as error:
            self.log("fails:", error)
        self.referee.run_ends()
        return codes

    def replace_pool(self, pools: Sequence[Pool]) -> None:
        """Run the half of a replacement that deletes a pool which the program still declares."""
        self.referee.run_begins(pools, Invocation())
        self._begin("up", Invocation(), planner.program_of(pools, self.world))
        try:
            for token in [pool.token for pool in pools if pool.token in self.inputs and not pool.retained][:1]:
                self._delete(token)
        except (RefusedError, SpurError) as error:
            self.log("fails:", error)

    def take_down(self, pools: Sequence[Pool], reason: str, how: Invocation) -> None:
        """`reason` is "destroy", "empty program", "replacement" of the cluster's resource, or "stale rebuild"."""
        is_deleted = reason in ("destroy", "empty program")
        self.referee.run_begins(pools, how, wants_cluster=not is_deleted)
        program = Program(complete=True) if is_deleted else planner.program_of(pools, self.world)
        self._begin("destroy" if reason == "destroy" else "up", how, program)
        if reason == "replacement" and intent.successor(program):
            return
        self.before_look("")
        site = self._site(OUR_CLUSTER)
        claim, is_rebuild = self.outputs[OUR_CLUSTER], reason == "stale rebuild"
        asked = intent.STALE if is_rebuild else intent.of_a_deletion(claim, site.fleet.enrolled, self.command)
        case = Teardown(claim, site, asked, identity.mismatch_with_claim(claim, site), self._why_over(), is_rebuild)
        verdict = gate.permit_teardown(case, reset=True)
        self.log(verdict)
        self.tally["teardowns" if isinstance(verdict, gate.TeardownPermit) else "teardowns refused"] += 1
        if isinstance(verdict, gate.TeardownPermit):
            self.referee.takes_down(is_a_destroy=reason == "destroy")
            self.world.cluster_owner = ""

    def _begin(self, verb: str, how: Invocation, program: Program) -> None:
        read = command.UNREAD if how.arguments is None else command.parse([verb, *how.arguments], {})
        self.runs += 1
        self.program, self.command = program, replace(read, allowed_wipes=how.allowed)
        self.run = Update(f"run {self.runs}")
        self.run.note_first_look(self.world.record)

    def _update(self, pools: Sequence[Pool], how: Invocation) -> None:
        def is_targeted() -> bool:
            return not how.is_partial or self.random.random() < 0.65

        first_look = self._readable_site(OUR_CLUSTER)  # every plan of a run sees this one moment
        self.after_first_look()
        observed = replace(first_look, program=self._program_at((), how))
        self._store(OUR_CLUSTER, planner.plan_cluster(self.inputs[OUR_CLUSTER], observed))
        if OUR_CLUSTER not in self.applied:
            self._apply(OUR_CLUSTER)
        pending = [OUR_CLUSTER] if is_targeted() else []
        for index, pool in enumerate(pools):
            if pool.late:
                self._apply_all(pending)
                self.program = planner.program_of(pools[: index + 1], self.world)
                self.tally["late pools"] += 1
            if is_targeted():
                observed = replace(first_look, program=self._program_at(pools[: index + 1], how))
                self._plan(pool, pools[:index], observed, is_replaced=pool.token in how.replaced)
            if pool.token in self.outputs and is_targeted():
                pending.append(pool.token)
                self.tally["stale claims"] += self.outputs[pool.token].spec != planner.declaration(pool, False).spec
            if self.random.random() < 0.3:  # a membership need not wait for the plans of later pools
                self._apply_all(pending)
        self._apply_all(pending)
        for token in sorted(self.pools.keys() - {pool.token for pool in pools}):
            if is_targeted():
                self._delete(token)
        for token in self.random.sample(list(self.run.plans), len(self.run.plans)):
            if is_targeted():
                self._give_back(token)

    def _program_at(self, declared: Sequence[Pool], how: Invocation) -> Program:
        """Return the program that the plan of the last of these pools sees, or with none, the cluster's."""
        if how.is_slow and not any(pool.late for pool in declared):
            return planner.program_of(declared, self.world, complete=False)
        return self.program

    def _plan(self, pool: Pool, earlier: Sequence[Pool], observed: Observation, *, is_replaced: bool) -> None:
        before = None if is_replaced else self.inputs.get(pool.token)
        claims = [self.outputs[each.token] for each in earlier if each.token in self.outputs]
        claim = planner.plan_pool(pool, before, self.outputs[OUR_CLUSTER], claims, observed)
        if before is None:
            self.outputs.pop(pool.token, None)
            self.tally["pools that found their lost token"] += pool.token in observed.record.holders
        self._store(pool.token, claim)
        self.referee.planned(pool, claim.members)

    def _store(self, token: str, claim: Claim) -> None:
        if token not in self.outputs or claim.revision != self.outputs[token].revision:
            self.outputs[token] = claim
        self.inputs[token] = claim
        self.run.plans[token] = Planned(claim, None, "")
        self.tally["deferrals"] += sum(member.state == "leaving" for member in claim.releasing.values())
        fates = {name: member.taker or member.state for name, member in claim.releasing.items()}
        self.log("plans", token, "in revision", claim.revision, list(claim.members), "and releases", fates)

    def _forget(self, token: str) -> None:
        del self.inputs[token], self.outputs[token]

    def _apply_all(self, pending: list[str]) -> None:
        self.random.shuffle(pending)
        while pending:
            token = pending.pop()
            if self._has_work(token):
                self._apply(token)
            elif planned := self.run.plans.get(token):
                planned.is_applied = True

    def _has_work(self, token: str) -> bool:
        """Return whether the membership's `diff` finds a change."""
        claim, last = self.outputs[token], self.applied.get(token)
        return last is None or last.revision != claim.revision or (claim.effects.has_work and last is not claim)

    def _apply(self, token: str) -> None:
        """Record and enrol. It does not wait until the nodes are Ready, so that only the gate stands in the way."""
        world, claim = self.world, self.outputs[token]
        site = self._readable_site(token, claim.resource)
        self.log("applies", token)
        if isinstance(claim, ClusterClaim):
            world.record = members.record_with_claim(claim, site).edited(cluster=token)
        else:
            self._enter(claim, site)
        self.applied[token] = claim
        workers = claim.owned - {CONTROL_PLANE}
        if planned := self.run.plans.get(token):
            planned.is_applied = True
            planned.joined = planned.joined_by_edit = workers - self.seen_ready.get(token, frozenset())
        self.seen_ready[token] = frozenset(name for name in workers if not world.hosts[name].is_new)

    def _enter(self, claim: PoolClaim, site: Observation) -> None:
        world, token = self.world, site.token
        entry, enrolled = members.record_entry(claim, site), site.fleet.enrolled
        added = [name for name in (claim.owned & enrolled) - claim.takes.keys() if site.owner(name) is not Owner.OURS]
        conflicts = site.record.conflicts(token, entry, claim.takes, claim.anchor)
        if added or conflicts or (claim.owned - enrolled) & site.fleet.troubled:
            raise RefusedError("the plan no longer holds")
        world.record = site.record.with_holder(token, entry, claim.details(self.run.id))
        for name in claim.members:
            if (lender := world.hosts[name].lender) != token:
                self.tally["moves" if lender else "enrolments"] += 1
                self.seen_ready[token] = self.seen_ready.get(token, frozenset()) - {name}
                world.enrol(name, token)
            world.hosts[name].labelled = node_objects.as_member(NodeObject(), claim, name, token)
        self.referee.applied(token)

    def _give_back(self, token: str) -> None:
        planned = self.run.plans[token]
        claim = planned.claim
        if not (due := sorted(claim.effects.due.intersection(claim.releasing))):
            return
        if not planned.is_applied:
            raise RefusedError(f"the membership of {token} was left out")
        askers = intent.askers(due, self.run.claims, self._readable_site(token, claim.resource))
        asked = intent.of_a_drop(due, self.command)
        self._release(token, claim, {name: intent.wanted_by(askers[name]) if name in askers else asked for name in due})

    def _delete(self, token: str) -> None:
        world, claim = self.world, self.outputs[token]
        self.log("deletes", token)
        if self.inputs[token].retained:
            self._forget(token)
            self.referee.retained(token)
            return
        site = self._readable_site(token, claim.resource)
        if intent.is_replaced(claim, site):
            self.tally["replacements"] += 1
            return
        everyone = claim.releasing | claim.members
        ours = sorted(name for name in everyone.keys() & site.fleet.enrolled if site.owner(name) is Owner.OURS)
        if askers := intent.askers(ours, self.run.claims, site):
            self.tally["deletions that wait for a taker"] += 1
            raise RefusedError(f"others may want {askers}")
        if not isinstance(asked := intent.of_a_deletion(claim, ours, self.command), intent.Asked):
            self.tally["deletions with no evidence"] += 1
            raise RefusedError(asked.cause)
        releasing = {name: everyone[name].but(dropped_in=1) for name in ours}
        emptied = claim.model_copy(update={"members": {}, "releasing": releasing})
        refuse_if_superseded(site)
        world.record = members.record_with_claim(emptied, site)
        self.referee.deletion_begins(token)
        deferred = self._release(token, emptied, dict.fromkeys(ours, asked))
        record, policy = self._readable_site(token).record, claim.spec.removal.model_dump(mode="json")
        left = {name: policy for name in deferred if record.owners.get(name) == token}
        refuse_if_superseded(site.with_record(record))
        world.record = record.without_holder(token).with_details(abandoned=record.details.abandoned | left)
        self._forget(token)
        self.applied.pop(token, None)
        self.referee.deleted(token)

    def _release(self, token: str, claim: Claim, intents: Mapping[str, Intent]) -> list[str]:
        """Return the nodes that must wait."""
        deferred = []
        for name, asked in intents.items():
            try:
                if not self._see_out(token, claim, name, asked, frozenset(intents)):
                    deferred.append(name)
            finally:
                if self.world.api == "up" and name in self.world.record.details.removing:
                    self.world.record = self.world.record.with_removal(token, name, under_way=False)
        self.tally["deferrals"] += len(deferred)
        return deferred

    def _see_out(self, token: str, claim: Claim, name: str, asked: Intent, going: frozenset[str]) -> bool:
        world, inherited, drained = self.world, claim.releasing[name].inherited, False
        replacements = self.run.joined_before_removals_of(token)
        for _ in range(_MOST_LOOKS):
            if not world.hosts[name].lender:
                return True
            self.before_look(name)
            site = self._site(token, claim.resource)
            policy = site.record.policy_of_abandoned(name) if inherited else claim.spec.removal
            attempt = Attempt(self._why_over(), drained)
            verdict = gate.permit_removal(Case(name, site, policy, asked, going, replacements, attempt))
            self.log(name, verdict)
            if isinstance(verdict, gate.Denial):
                self.tally.update(f"denied by the gate: {code}" for code in verdict.codes)
            if isinstance(verdict, gate.RemovalPermit):
                if drained or not (world.may_drain and world.hosts[name].runs_pods):
                    return self._reset(token, name)
                drained = True
            elif verdict.response == "announce":
                world.record = world.record.with_removal(token, name, under_way=True)
            elif verdict.response == "leave":
                self.tally["left to another owner"] += 1
                return True
            elif verdict.response == "defer" or (claim.releasing[name].waits_if_blocked and verdict.response != "stop"):
                return False
            elif not verdict.may_pass:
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

    def _site(self, token: str, resource: str = CLUSTER_RESOURCE) -> Observation:
        world = self.world
        workloads = world.workloads()
        return Observation(
            world.fleet(),
            token,
            world.kubernetes(),
            workloads=lambda _: workloads,
            command=lambda: self.command,
            update=self.run.id,
            earlier_updates=self.run.earlier,
            clock=lambda: 0,  # these pools have no terms, so the time only dates the record
            program=self.program,
            resource=resource,
            stack=self.name,
            anchor=OUR_CLUSTER,
            node_names=world.node_names(),
        )

    def _readable_site(self, token: str, resource: str = CLUSTER_RESOURCE) -> Observation:
        if self.world.api != "up":
            raise RefusedError("Kubernetes cannot be read")
        return self._site(token, resource)
