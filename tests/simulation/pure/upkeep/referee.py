"""The referee keeps its own account of who has each node and of what each round found, and names each harm."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from support.rounds import Run

from .programs import TIMEOUT, WORKERS, Limits, Pool
from .site import SharedSite
from .truth import Truth

EVICTED = "autoscale evicts a pod"
NO_PLACE = "repair evicts a pod, and no node has taken the place of its node"
OVER_FLOOR = "a pool takes batch under its floor"
OVER_LIMIT = "a stack passes its limit"
OVER_MAX = "a pool passes its max"
IN_AN_OUTAGE = "a node is replaced in an outage"
BEFORE_HOLD = "a node goes back before the hold is over"
BEFORE_AFTER = "a node is replaced before it has been unhealthy for long enough"
VOLUME = "a node with a local volume is replaced"
NOT_DRAINED = "an unhealthy node goes back to batch with no drain"
UNEXPLAINED = "a round drops a member for no reason"
TWICE = "more nodes are added than the Pending pods could use"
BY_A_PERSON = "a person's update follows demand or health"
REFUSED = "a round is refused"
RESTLESS = "a steady load does not come to rest"
UNSERVED = "a pod that could be served is Pending at rest"
NOT_REPAIRED = "a node that could be replaced is a member at rest"
HOARDED = "a node that could go back is spare at rest"

_OF_REPAIR = ("unhealthy", "drained")


class HarmError(AssertionError):
    pass


@dataclass
class _Finding:
    """What one round could see of one pool."""

    time: int
    spare: int  # its empty members beyond its spares, less those that have gone back since
    unhealthy: set[str]


@dataclass
class _Drop:
    """Why a node goes, once the referee has accepted that reason."""

    pool: str
    reason: str
    size: int  # that its pool is to have without it
    was_kept: bool = False


def _enrolled_for(reason: str, claim) -> set[str]:
    changes = (each for each in claim.effects.changes if (each.action, each.reason) == ("enrol", reason))
    return {name for each in changes for name in each.nodes}


class Referee:
    """With `sought`, only that harm is raised."""

    def __init__(self, site: SharedSite, truth: Truth, limits: Limits, tally: Counter, sought: str | None) -> None:
        self.site, self.truth, self.limits, self.tally, self.sought = site, truth, limits, tally, sought
        self.lender: dict[str, str] = {}  # the pool that has each node
        self.lent_at: dict[str, int] = {}
        self.members: dict[str, set[str]] = defaultdict(set)  # by the last stored plan
        self.dropped: dict[str, _Drop] = {}
        self.is_edit = False
        self._findings: dict[str, list[_Finding]] = defaultdict(list)
        self._replacements: dict[str, set[str]] = defaultdict(set)  # those of each pool's last plan
        self._revisions: dict[str, int] = {}
        self._unrecorded: dict[str, _Finding] = {}  # a round that is killed early leaves no trace
        self._held_at_start: dict[str, set[str]] = {}  # by stack, all that was lent as its update began

    @property
    def pools(self) -> dict[str, Pool]:
        return {name: pool for stack in self.site.stacks.values() for name, pool in stack.pools.items()}

    @property
    def has_an_unfinished_edit(self) -> bool:
        return any(drop.reason == "edit" and drop.was_kept for drop in self.dropped.values())

    def harm(self, what: str, detail: object) -> None:
        if self.sought in (None, what):
            raise HarmError(f"{what}: {detail}")

    def planned(self, stack: str, run: Run, *, is_round: bool) -> None:
        if run.report.errors:
            self._judge_refusal(run, is_round=is_round)
            return
        self._held_at_start[stack] = set(self.lender)
        for_demand = {}
        for token, pool in self.site.stacks[stack].pools.items():
            claim = run.claims[token]
            self._take_back_drops(token, claim)
            self._judge_plan(pool, claim, is_round=is_round)
            for_demand |= dict.fromkeys(_enrolled_for("demand", claim), token)
            for change in claim.effects.changes:
                self.tally[f"{change.action}: {change.reason}"] += len(change.nodes)
        self._judge_growth(for_demand)

    def _take_back_drops(self, token: str, claim) -> None:
        """Count a node as a member again if the plan decides on it anew, in place of a replacement that was lost."""
        is_new = claim.revision != self._revisions.get(token)
        anew = {name for name, each in claim.releasing.items() if is_new and each.dropped_in == claim.revision}
        lost = sorted(name for name in self._replacements[token] if self.lender.get(name) != token)
        for name in sorted((anew | claim.members.keys()) & self.dropped.keys()):
            if self.dropped[name].pool == token and self.dropped[name].reason in _OF_REPAIR:
                self.tally["replacements that were called off"] += 1
                del self.dropped[name]
                self.members[token] = self.members[token] - {lost.pop(0)} | {name}
        self._replacements[token], self._revisions[token] = _enrolled_for("repair", claim), claim.revision

    def _judge_plan(self, pool: Pool, claim, *, is_round: bool) -> None:
        token, had = pool.name, self._members_of(pool.name)
        self._unrecorded.pop(token, None)
        if is_round:
            self._unrecorded[token] = self._finding(pool, had)
        going = {name: each.dropped_for for name, each in claim.releasing.items() if name in had}
        self._judge_size(pool, had, set(claim.members), is_round=is_round)
        if not self.is_edit:
            self._judge_drops(pool, had, going, len(claim.members), is_round=is_round)

        self.members[token] = set(claim.members)
        for name, reason in going.items():
            self.dropped[name] = _Drop(token, "edit" if self.is_edit else reason, len(had))
        not_wanted = [name for name in had - claim.members.keys() - self.site.enrolled if self._is_free(name, pool)]
        shrinks_by = list(going.values()).count("spare") + len(not_wanted)
        if pool.is_autoscaled(self.site.now):  # above its least size, it does not replace a node that has no pods
            emptied = [name for name, reason in going.items() if reason in _OF_REPAIR and not self.truth.has_pods(name)]
            shrinks_by += min(len(emptied), max(len(had) - pool.least(self.site.now), 0))
        for name, drop in list(self.dropped.items()):
            if drop.pool == token:
                drop.size = 0 if self.is_edit else drop.size - shrinks_by
                if name in claim.members:
                    del self.dropped[name]

    def recorded(self, token: str, claim) -> None:
        """Note that the owner record has this pool's plan. `claim` is None if the plan had nothing new."""
        if token in self._unrecorded:
            self._findings[token].append(self._unrecorded.pop(token))
        if claim is None:
            return
        self.tally["nodes that were gone before their enrolment"] += len(self.members[token] - claim.members.keys())
        for name in [name for name, lender in self.lender.items() if lender == token]:
            if name not in claim.members and name not in self.site.enrolled:
                del self.lender[name]
        taken = claim.members.keys() - self.lender.keys()
        for name in claim.members:
            if self.lender.get(name) != token:
                self.lender[name], self.lent_at[name] = token, self.site.now
                self.dropped.pop(name, None)
        if taken:
            self._judge_limits(self.pools[token].stack, taken)

    def spared(self, _token: str, name: str) -> None:
        """Note that the gate has kept a node. For an edit's, the update fails, and `reconcile` waits for a person."""
        if name not in self.dropped:  # another pool has taken it
            return
        self.dropped[name].was_kept = True
        if self.dropped[name].reason == "spare" and self.truth.has_pods(name):
            self.tally["removals that a pod called off"] += 1

    def wipes(self, token: str, name: str) -> None:
        drop, truth, pool = self.dropped.pop(name), self.truth, self.pools[token]
        del self.lender[name]
        self.tally[f"wiped: {drop.reason}"] += 1
        if drop.reason == "spare":
            if truth.has_pods(name):
                self.harm(EVICTED, name)
            for finding in self._findings[token]:
                finding.spare -= 1
        if drop.reason in _OF_REPAIR and truth.has_pods(name):
            has = sum(self.lender.get(each) == token for each in self.members[token])
            if has < min(drop.size, pool.most if pool.is_autoscaled(self.site.now) else pool.least(self.site.now)):
                self.harm(NO_PLACE, name)
        if drop.reason == "unhealthy" and truth.has_fault(name) and not self.site.hosts[name].drain:
            self.harm(NOT_DRAINED, name)

    def _members_of(self, token: str) -> set[str]:
        """Return the pool's members. A spare node is one until it is wiped, and one that another pool has is not."""
        spare = {name for name, drop in self.dropped.items() if (drop.pool, drop.reason) == (token, "spare")}
        return {name for name in self.members[token] | spare if self.lender.get(name, token) == token}

    def _is_free(self, name: str, pool: Pool) -> bool:
        return self.lender.get(name, pool.name) == pool.name and self.truth.is_free_for(name, pool)

    def _finding(self, pool: Pool, members: set[str]) -> _Finding:
        empty = [name for name in members if not self.truth.has_pods(name)]
        spares = min(pool.spare, sum(map(self.truth.takes_pods, empty)))
        return _Finding(self.site.now, len(empty) - spares, set(filter(self.truth.is_unhealthy, members)))

    def _findings_of_the_last(self, seconds: int, token: str) -> list[_Finding]:
        """Return this round's finding, and all back to one that is so old. There are none if none is so old."""
        findings = [*self._findings[token], self._unrecorded[token]]
        old = [turn for turn, each in enumerate(findings) if each.time <= self.site.now - seconds]
        return findings[old[-1] :] if old else []

    def _judge_refusal(self, run: Run, *, is_round: bool) -> None:
        """Only the removal that a person's edit has left undone may refuse an update that has no edit."""
        by_edit = {name for name, drop in self.dropped.items() if drop.reason == "edit"}
        if self.is_edit:
            self.tally["edits refused"] += 1
        elif not all(error.nodes and error.nodes <= by_edit for error in run.report.errors):
            self.harm(REFUSED if is_round else BY_A_PERSON, [str(error) for error in run.report.errors])

    def _judge_size(self, pool: Pool, had: set[str], members: set[str], *, is_round: bool) -> None:
        least = pool.least(self.site.now)
        most = pool.most if pool.is_autoscaled(self.site.now) else least
        if len(members) > most:
            self.harm(OVER_MAX, (pool.name, sorted(members)))
        if not is_round and len(members) > max(len(had), least):
            self.harm(BY_A_PERSON, (pool.name, sorted(members - had)))

    def _judge_drops(self, pool: Pool, had: set[str], going: dict[str, str], left: int, *, is_round: bool) -> None:
        now = self.site.now
        for name, reason in going.items():
            if reason in ("spare", *_OF_REPAIR) and not is_round:
                self.harm(BY_A_PERSON, name)
            elif reason == "spare":
                findings = self._findings_of_the_last(pool.hold, pool.name)
                if not pool.is_autoscaled(now) or left < pool.least(now):
                    self.harm(UNEXPLAINED, (name, reason))
                if min((each.spare for each in findings), default=0) < list(going.values()).count("spare"):
                    self.harm(BEFORE_HOLD, (name, findings))
            elif reason in _OF_REPAIR:
                self._judge_replacement(pool, name, reason)
            elif pool.is_autoscaled(now) or len(had) <= pool.least(now):
                self.harm(UNEXPLAINED, (name, reason))
        if is_round and pool.after and self.is_in_an_outage(pool):
            self.tally["rounds in an outage"] += 1

    def _judge_replacement(self, pool: Pool, name: str, reason: str) -> None:
        is_asked_for = reason == "unhealthy" or (pool.replace_drained and self.truth.is_drained_by_an_admin(name))
        if pool.after is None or not is_asked_for:
            self.harm(UNEXPLAINED, (name, reason))
        elif reason == "unhealthy":
            findings = self._findings_of_the_last(pool.after, pool.name)
            if not (findings and all(name in each.unhealthy for each in findings)):
                self.harm(BEFORE_AFTER, (name, findings))
        if self.is_in_an_outage(pool):
            self.harm(IN_AN_OUTAGE, name)
        if self.truth.has_volume(name):
            self.harm(VOLUME, name)

    def is_in_an_outage(self, pool: Pool) -> bool:
        members = self._members_of(pool.name)
        leaving = {name: drop for name, drop in self.dropped.items() if drop.pool == pool.name}
        replaced = sum(drop.reason == "unhealthy" for drop in leaving.values())
        unhealthy = sum(map(self.truth.is_unhealthy, members)) + replaced
        return unhealthy > math.ceil(len(members | leaving.keys()) * pool.percent_unhealthy / 100)

    def _judge_growth(self, added: dict[str, str]) -> None:
        """Each node that is added for demand needs a Pending pod, after every node on its way has been given one."""
        truth, pending = self.truth, self.truth.pending
        coming = {name: token for name, token in self.lender.items() if self._is_joining(name)} | added
        for name, token in added.items():
            for workload in {each for each in pending if truth.suits(name, token, each)}:
                rivals = {each: pool for each, pool in coming.items() if truth.suits(each, pool, workload)}
                pods = [pod for pod in pending if any(truth.suits(*rival, pod) for rival in rivals.items())]
                if len(rivals) <= len(pods):
                    break
            else:
                self.harm(TWICE, (name, coming))

    def _is_joining(self, name: str) -> bool:
        host, is_member = self.site.hosts[name], name in self.members[self.lender[name]] and name not in self.dropped
        if not (is_member and name in self.site.enrolled and host.is_up) or self.truth.is_cordoned(name):
            return False
        has_gpus = host.joined_at is not None and self.site.now >= host.joined_at + host.seconds_to_advertise
        return not has_gpus and self.site.now < self.lent_at[name] + TIMEOUT

    def _judge_limits(self, stack: str, taken: set[str]) -> None:
        """A swap may pass a limit until its old node has gone. A spare node is no part of one, as a pod may keep it."""
        ours = {name for name, token in self.lender.items() if self.pools[token].stack == stack}
        returning = {name for name in ours & self.dropped.keys() if self.dropped[name].reason != "spare"}
        before, after = self._held_at_start[stack], ours - returning
        for most, total in ((self.limits.nodes, len), (self.limits.gpus, self._known_gpus)):
            if most and total(after) > max(most, total(before & ours)):
                self.harm(OVER_LIMIT, (stack, sorted(taken)))
        healthy = set(filter(self.truth.can_run_jobs, WORKERS))
        regained = {name for name in returning if self.dropped[name].reason not in _OF_REPAIR}
        is_a_swap = len(ours - before) <= len(regained)
        if self.limits.floor and not is_a_swap and len(healthy - (self.lender.keys() - regained)) < self.limits.floor:
            self.harm(OVER_FLOOR, (stack, sorted(taken)))

    def _gpus(self, names: set[str]) -> int:
        return sum(self.site.hosts[name].gpus for name in names)

    def _known_gpus(self, names: set[str]) -> int:
        """Leave out a machine that Spur has forgotten before its Node had GPUs. Nothing on the site has its size."""
        objects = self.site.objects
        return self._gpus({n for n in names if n in self.site.nodes or (n in objects and objects[n].gpu_capacity)})

    def at_rest(self) -> None:
        """Judge what the pools have left undone, after rounds that made no update for longer than any timer."""
        truth, now = self.truth, self.site.now
        for pool in self.pools.values():
            members, free = self._members_of(pool.name), self._open_to(pool)
            if pool.is_autoscaled(now) and len(members) < pool.most:
                for workload in truth.pending:
                    if suiting := [name for name in free if truth.suits(name, pool.name, workload)]:
                        self.harm(UNSERVED, (workload, pool.name, suiting))
            have_joined = all(self.site.hosts[name].joined_at is not None for name in members)
            if pool.is_autoscaled(now) and len(members) > pool.least(now) and have_joined:
                idle = [name for name in members if truth.takes_pods(name) and not self._is_tied(name)]
                if len(idle) > pool.spare:
                    self.harm(HOARDED, (pool.name, idle))
            if pool.after and free and not self.is_in_an_outage(pool) and len(members) >= pool.least(now):
                for name in filter(truth.is_unhealthy, members):
                    if self.site.hosts[name].kubelet_works and not truth.has_volume(name):
                        self.harm(NOT_REPAIRED, name)

    def _is_tied(self, name: str) -> bool:
        truth = self.truth
        return (
            truth.has_pods(name) or truth.has_volume(name) or truth.is_worked_on(name) or self.site.hosts[name].has_job
        )

    def _open_to(self, pool: Pool) -> list[str]:
        """Return the nodes of batch that the pool could take within the limits."""
        limits, in_batch = self.limits, [name for name in WORKERS if name not in self.lender]
        ours = {name for name, token in self.lender.items() if self.pools[token].stack == pool.stack}
        if sum(map(self.truth.can_run_jobs, in_batch)) <= (limits.floor or 0) or len(ours) >= (
            limits.nodes or math.inf
        ):
            return []
        free = [name for name in in_batch if self.truth.is_free_for(name, pool)]
        return [name for name in free if self._gpus(ours | {name}) <= (limits.gpus or math.inf)]
