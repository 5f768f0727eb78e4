"""One seeded history: demand, faults and people, with rounds between them. Then it stops, and must come to rest."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random

from pulumi_spur_provider.plan.choice.allocation import Allocation
from pulumi_spur_provider.plan.syntax.hostlist import fold
from support.histories import HOUR, MIDNIGHT
from support.rounds import Run

from . import programs, referee
from .programs import MINUTE, PLATFORM, RACKS, TEAM, WORKERS
from .referee import Referee
from .site import BEFORE_WIPES, PLAN_IS_STORED, KilledError, SharedSite
from .truth import BY_AN_ADMIN, Truth

STEPS = 14
MOST_ROUNDS_TO_REST = 25
FORESEEN_WRONGLY = "a pool does not plan what was foreseen for it"
_HOLD_BACK = {"batch-floor", "stack-limit", "takes-over-instead"}


class History:
    def __init__(self, seed: int, tally: Counter, sought: str | None = None) -> None:
        self.random = random = Random(seed)
        self.tally, self.lines = tally, []
        limits = programs.some_limits(random)
        self.site = SharedSite(programs.some_fleet(random), limits, random)
        self.hosts = self.site.hosts
        self.names = random.sample("abcd", random.randint(2, 4))
        self.workloads = {name: programs.some_workload(name, self.names, random) for name in ("web", "llm", "job")}
        self.truth = Truth(self.site, self.workloads)
        self.referee = self.site.watcher = Referee(self.site, self.truth, limits, tally, sought)
        self.log(limits, *self.workloads.values(), "small:", fold(n for n in WORKERS if self.hosts[n].gpus == 4))
        for host in self.hosts.values():
            host.seconds_to_join = random.choice((0, 0, 0, 0, 0, 8 * MINUTE))
            host.seconds_to_advertise = random.choice((0, 0, 8 * MINUTE))

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def log(self, *words: object) -> None:
        hours, seconds = divmod(self.site.now - MIDNIGHT, HOUR)
        self.lines.append(" ".join([f"{hours}:{seconds // MINUTE:02}", *map(str, words)]))

    def play(self) -> None:
        random = self.random
        for turn, name in enumerate(self.names):
            pool = programs.some_pool(name, (PLATFORM, TEAM, PLATFORM, TEAM)[turn], random)
            if not self.apply_edit(pool):
                self.apply_edit(replace(pool, size=0))
        events, weights = zip(*self.events().items(), strict=True)
        for _ in range(STEPS):
            for event in random.choices(events, weights, k=random.choice((0, 1, 1, 2, 3))):
                event()
            self.site.wait(0)
            for stack in random.sample((PLATFORM, TEAM), random.choice((1, 2, 2, 2))):
                self.update(stack, is_unattended=random.random() < 0.9, is_disturbed=True)
            self.site.wait(random.choice((5, 5, 10, 10, 30, 30, 60, 120)) * MINUTE)
        self.come_to_rest()

    def come_to_rest(self) -> None:
        """Leave demand and faults as they are. Two rounds in a row, over two hours apart, must find nothing to do."""
        self.log("nothing more happens")
        self.site.wait(max(MIDNIGHT + 9 * HOUR - self.site.now, 0))  # every term is over
        quiet = 0
        for _ in range(MOST_ROUNDS_TO_REST):
            runs = [self.update(stack, is_unattended=True) for stack in (PLATFORM, TEAM)]
            if self.referee.has_an_unfinished_edit or any(run.report.errors for run in runs):
                self.tally["histories that wait for a person to finish an edit"] += 1
                return
            quiet = 0 if any(run.is_update for run in runs) else quiet + 1
            if quiet == 2:
                self.tally["histories that come to rest"] += 1
                self.referee.at_rest()
                return
            self.site.wait(2 * HOUR + 5 * MINUTE)
        self.referee.harm(referee.RESTLESS, f"after {MOST_ROUNDS_TO_REST} rounds")

    def update(self, stack: str, *, is_unattended: bool, is_disturbed: bool = False) -> Run | None:
        """Run an update, and return it unless it is killed."""
        state, site = self.site.stacks[stack], self.site
        is_on_record = all(
            self._is_on_record(name, claim) for name, claim in state.claims.items() if name in state.pools
        )
        self.log("a round of" if is_unattended else "an up of", stack, "Pending:", *(pod.name for pod in site.pending))
        run = None
        with suppress(KilledError):
            run = site.run(stack, is_unattended=is_unattended, meanwhile=partial(self.meanwhile, is_disturbed))
        if run:
            self.tally["rounds" if is_unattended else "updates by a person"] += 1
            self.tally.update(f"said: {each.code}" for each in (*run.report.warnings, *run.report.notes))
            if run.report.errors:
                self.log("  is refused:", *run.report.errors)
            elif is_on_record and any(claim.effects.changes for claim in run.claims.values()) and run.is_update:
                self.check_foresight(run)
        return run

    def _is_on_record(self, token: str, claim) -> bool:
        holder = self.site.record.holders.get(token)
        is_applied = self.site.stacks[claim.stack].applied.get(token) == claim.revision
        return is_applied and holder is not None and holder.nodes.issuperset(claim.members)

    def log_plans(self, claims: dict) -> None:
        for token, claim in list(claims.items())[1:]:
            steps = [
                f"{each.action} {fold(each.nodes)} ({each.reason}{list(each.blockers) or ''})"
                for each in claim.effects.changes
            ]
            self.log(" ", token, fold(claim.members), *steps, *claim.timers, *claim.effects.repairs)
        self.log("  lent:", fold(self.site.lent), "with pods:", fold(filter(self.truth.has_pods, WORKERS)))

    def check_foresight(self, run: Run) -> None:
        """What each plan foresaw for the later pools is what they planned. How far a limit lets them go is not."""
        if _HOLD_BACK & {*run.warnings, *run.notes}:
            return
        tokens, claims = list(run.claims), list(run.claims.values())
        planned = {claim.in_words: set(claim.members) for claim in claims[1:]}
        for done in range(1, len(claims)):
            foreseen = Allocation(run.observed[tokens[done - 1]], claims[:done]).members
            self.tally["plans that were foreseen"] += 1
            if {holder: set(foreseen[holder]) for holder in planned} != planned:
                self.referee.harm(FORESEEN_WRONGLY, ({key: sorted(each) for key, each in foreseen.items()}, planned))

    def meanwhile(self, is_disturbed: bool, moment: str) -> None:
        if moment == PLAN_IS_STORED:
            self.log_plans(self.site.claims)
        if is_disturbed:
            self.disturb(moment)

    def disturb(self, moment: str) -> None:
        """Now and then let something happen in the middle of an update, most often where it could matter."""
        site, chance = self.site, self.random.random
        wipes = [claim.releasing[name].dropped_for for claim in site.claims.values() for name in claim.effects.due]
        if chance() < 0.06:
            self.log("  it is killed as", moment)
            self.tally[f"killed as {moment}"] += 1
            raise KilledError
        is_a_swap = "unhealthy" in wipes or "drained" in wipes
        if moment == PLAN_IS_STORED and chance() < (0.3 if is_a_swap else 0.15):
            self.batch_takes_a_planned_node()
        elif moment == PLAN_IS_STORED and chance() < (0.4 if is_a_swap else 0.1):
            self.log("  between the plan and the record:")
            self.update(TEAM if site.stack == PLATFORM else PLATFORM, is_unattended=True)
        elif moment == BEFORE_WIPES and "spare" in wipes and chance() < 0.4:
            self.log("  before the wipes:")
            self.pods_arrive()

    def batch_takes_a_planned_node(self) -> None:
        planned = {name for claim in self.site.claims.values() for name in claim.effects.enrol}
        if name := self.one_of(planned - self.site.enrolled):
            self.change(name, has_job=True)

    def pods_arrive(self) -> None:
        for workload in self.workloads.values():
            self.deploy(workload, sum(pod.labels["app"] == workload.name for pod in self.site.pods.values()) + 1)

    def events(self) -> dict[Callable[[], None], int]:
        """Return what can happen between rounds, each with how often. Some histories have few faults."""
        faults = self.random.choice((0, 1, 1, 2))
        return {
            self.demand_moves: 14,
            self.a_job_starts: 2,
            self.a_job_ends: 2,
            self.a_person_edits: 2,
            self.a_volume_is_made: 1,
            self.an_admin_drains: faults,
            self.a_person_cordons: faults,
            lambda: self.change(self.any_node(), has_power=False, has_job=False): 2 * faults,
            lambda: self.change(self.any_node(), is_rebooting=True, has_job=False): faults,
            lambda: self.change(self.any_node(), has_failed_gpu=True): 2 * faults,
            lambda: self.change(self.any_node(), kubelet_works=False): faults,
            lambda: self.change(self.random.choice(WORKERS), kubelet_works=False): faults,
            self.a_rack_loses_power: faults,
            self.machines_come_back: 3 * faults,
            self.an_admin_mends_a_node: 2 * faults,
        }

    def one_of(self, names) -> str | None:
        return self.random.choice(sorted(names)) if names else None

    def any_node(self) -> str:
        """Return a node, and most often one that is lent."""
        return self.random.choice(self.site.lent * 4 + WORKERS)

    def change(self, name: str, **facts: object) -> None:
        self.log(name, facts)
        vars(self.hosts[name]).update(facts)

    def deploy(self, workload: programs.Workload, replicas: int) -> None:
        self.log(workload.name, "has", replicas, "pods")
        self.site.deploy(workload, replicas)

    def demand_moves(self) -> None:
        workload = self.random.choice(list(self.workloads.values()))
        self.deploy(workload, self.random.choice((0, 0, 0, 1, 2, 3, 5)) * (3 if workload.gpus < 4 else 1))

    def a_job_starts(self) -> None:
        if name := self.one_of(
            [name for name in WORKERS if self.truth.can_run_jobs(name) and name not in self.site.enrolled]
        ):
            self.change(name, has_job=True)

    def a_job_ends(self) -> None:
        if name := self.one_of([name for name, host in self.hosts.items() if host.has_job]):
            self.change(name, has_job=False)

    def a_volume_is_made(self) -> None:
        if name := self.one_of([name for name in self.site.lent if self.truth.takes_pods(name)]):
            self.log(name, "gets a volume")
            self.site.add_volume(name)

    def an_admin_drains(self) -> None:
        for name in self.random.choice(([self.any_node()], RACKS[self.any_node()[0]])):
            self.change(name, drain=BY_AN_ADMIN)

    def a_person_cordons(self) -> None:
        if name := self.one_of(self.site.lent):
            self.log(name, "is cordoned")
            self.site.change(name, cordoned=True)

    def a_rack_loses_power(self) -> None:
        self.tally["outages of a rack"] += 1
        for name in RACKS[self.any_node()[0]]:
            self.change(name, has_power=False, has_job=False)

    def machines_come_back(self) -> None:
        for name in RACKS[self.one_of([name for name in WORKERS if not self.hosts[name].is_up] or WORKERS)[0]]:
            if not self.hosts[name].is_up:
                self.change(name, has_power=True, is_rebooting=False)

    def an_admin_mends_a_node(self) -> None:
        """Resume and uncordon a node. Now and then its fault is still there."""
        truth = self.truth
        troubled = [
            name for name in WORKERS if self.hosts[name].drain or truth.has_fault(name) or truth.is_cordoned(name)
        ]
        if (name := self.one_of(troubled)) is None:
            return
        self.change(name, drain="")
        if self.random.random() < 0.8:
            self.change(name, has_power=True, is_rebooting=False, kubelet_works=True, has_failed_gpu=False)
        if truth.is_cordoned(name):
            self.site.change(name, cordoned=False)

    def a_person_edits(self) -> None:
        self.site.wait(0)
        if name := self.one_of(self.referee.pools):
            self.apply_edit(programs.edited(self.referee.pools[name], sorted(self.referee.members[name]), self.random))

    def apply_edit(self, pool: programs.Pool) -> bool:
        """Run `up` with this pool, and return whether it was accepted. An edit that is refused is taken back."""
        state = self.site.stacks[pool.stack]
        before, state.pools = state.pools, state.pools | {pool.name: pool}
        self.log("an edit:", pool)
        self.referee.is_edit = True
        is_refused = self.update(pool.stack, is_unattended=False).report.errors
        self.referee.is_edit = False
        if is_refused:
            state.pools = before
        return not is_refused
