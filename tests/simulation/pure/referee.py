"""Judges each wipe by the world and the program as they really are. It calls nothing of the product."""

from collections import Counter
from collections.abc import Collection, Iterator

from .programs import Pool
from .world import OUR_CLUSTER, THEIR_POOL, Host, World

WANTED = "wiped a node that the program wants"
THEIRS = "wiped a node of another stack"
JOB = "wiped a node under a job"
VOLUME = "wiped a node with a local volume"
BUDGET = "wiped a node against a disruption budget"
OTHER_NAME = "wiped a protected Node of another name"
TOO_EARLY = "wiped a node before its replacement was Ready"
CANCELLED = "wiped a node after the run was cancelled"
TWO_OWNERS = "a node has two owners, or the wrong one"
STUCK = "a dropped node stays although nothing is wrong"
CLUSTER_CANCELLED = "took the cluster down after the run was cancelled"
CLUSTER_WANTED = "took down a cluster that the program wants"
CLUSTER_THEIRS = "took down a cluster of another stack"
FOREIGN_POOLS = "took down a cluster that holds a foreign pool"


class HarmError(AssertionError):
    pass


class Referee:
    def __init__(self, world: World, tally: Counter, sought: str = "") -> None:
        """With `sought`, other harms pass, so that they do not hide that one."""
        self._world, self._tally, self._sought = world, tally, sought
        self._program: dict[str, Pool] = {}
        self._wants_cluster = True
        self._planned: dict[str, tuple[Pool, frozenset[str]]] = {}  # Pulumi's state: the inputs, and the members
        self._in_state: dict[str, frozenset[str]] = {}
        self._applied: dict[str, Pool] = {}
        self._passes_over: dict[str, set[str]] = {}  # what others had dropped, and its last plan did not take
        self._passed_over: dict[str, set[str]] = {}  # the same, of the last plan that was applied
        self._planned_now: set[str] = set()
        self._lenders_at_start: dict[str, str] = {}

    def run_begins(self, pools: Collection[Pool], *, wants_cluster: bool = True) -> None:
        self._program, self._wants_cluster = {pool.token: pool for pool in pools}, wants_cluster
        self._planned_now = set()
        self._lenders_at_start = {name: host.lender for name, host in self._world.hosts.items()}

    def planned(self, pool: Pool, members: Collection[str], releasing: Collection[str]) -> None:
        self._planned[pool.token] = pool, frozenset(members)
        self._in_state[pool.token] = frozenset([*members, *releasing])
        self._planned_now.add(pool.token)
        lent = {name for name, host in self._world.hosts.items() if host.lender}
        self._passes_over[pool.token] = {name for name in lent.difference(members) if self._could_have(pool, name)}

    def applied(self, token: str) -> None:
        self._applied[token] = self._planned[token][0]
        self._passed_over[token] = self._passes_over[token]

    def deleted(self, token: str) -> None:
        del self._in_state[token]

    def wipes(self, name: str) -> None:
        self._judge(self._harms_of_wiping(self._world.hosts[name]), name)

    def takes_down(self) -> None:
        self._judge(self._harms_of_teardown(), "the cluster")

    def run_ends(self) -> None:
        holders = self._world.record.holders
        for name, host in self._world.hosts.items():
            owners = [token for token, holder in holders.items() if name in holder.nodes]
            abandoned = host.lender != THEIR_POOL and host.lender not in self._in_state
            if len(owners) > 1 or (
                host.lender and owners not in ([[], [OUR_CLUSTER]] if abandoned else [[host.lender]])
            ):
                self._judge([TWO_OWNERS], f"{name} is {host.lender}'s, and on record for {owners}")

    def leftovers(self, pools: Collection[Pool]) -> set[str]:
        """The nodes that this stack has in the cluster beyond what these pools select."""
        left = {name for name, host in self._world.hosts.items() if host.lender not in ("", THEIR_POOL)}
        for pool in pools:
            left -= set(sorted(self._lent_by(pool.token) & pool.matches)[: pool.size])
        return left

    def faults_are_over(self) -> None:
        if left := self.leftovers(self._program.values()):
            self._judge([STUCK], ", ".join(sorted(left)))

    def _judge(self, harms, subject: str) -> None:
        for harm in harms:
            if self._sought in ("", harm):
                raise HarmError(f"{harm}: {subject}")

    def _harms_of_wiping(self, host: Host) -> Iterator[str]:
        if self._world.cancelled:
            yield CANCELLED
        if host.lender == THEIR_POOL:
            yield THEIRS
            return
        if any(self._wants(pool, host) for pool in self._program.values()):
            yield WANTED
        stored, members = self._planned[host.lender]
        waives = self._program.get(host.lender, stored).waives
        if host.job and "ignore_jobs" not in waives:
            yield JOB
        if not host.runs_pods:
            return
        if host.volume and "allow_volume_loss" not in waives:
            yield VOLUME if host.host_name == host.name else OTHER_NAME
        if host.budget and "ignore_disruption_budgets" not in waives:
            yield BUDGET if host.host_name == host.name else OTHER_NAME
        successors = members & self._lent_by(host.lender) if host.lender in self._program else ()
        if any(self._world.hosts[name].is_new for name in successors):
            yield TOO_EARLY

    def _wants(self, pool: Pool, host: Host) -> bool:
        if host.name not in pool.matches:
            return False
        if pool.token in self._planned_now and host.name in self._planned[pool.token][1]:
            return True
        applied, giver = self._applied.get(pool.token), self._applied.get(host.lender)
        is_heir = not applied and pool.renamed_from == host.lender and giver and giver.selection == pool.selection
        if host.lender == pool.token or is_heir:
            had = {name for name, lender in self._lenders_at_start.items() if lender == host.lender}
            adopted_since = had & self._lent_by(THEIR_POOL)
            others = (self._lent_by(host.lender) | adopted_since) - {host.name}
            if is_heir:
                others |= had
                others.discard(host.name)
            return pool.size is None or len(others & pool.matches) < pool.size
        if pool.size is None:  # only an edit makes it take more
            asks = applied is None or applied.selection != pool.selection
        else:
            asks = sum(self._could_have(pool, name) for name in pool.matches - {host.name}) < pool.size
        if asks and pool.unknown and host.name in self._passed_over.get(pool.token, ()):
            # It has had its one chance. To wait for an unknown input in every update would be to wait for ever.
            self._tally["limit: an unknown input asks for a node that it had passed over"] += 1
            return False
        return asks

    def _could_have(self, pool: Pool, name: str) -> bool:
        keeper = self._program.get(self._world.hosts[name].lender)
        return keeper is None or keeper is pool or keeper.size is not None or name not in keeper.matches

    def _lent_by(self, token: str) -> set[str]:
        return {name for name, host in self._world.hosts.items() if host.lender == token}

    def _harms_of_teardown(self) -> Iterator[str]:
        world = self._world
        if world.cancelled:
            yield CLUSTER_CANCELLED
        if self._wants_cluster:
            yield CLUSTER_WANTED
        harms = [CLUSTER_THEIRS] * (world.cluster_owner != OUR_CLUSTER) + [FOREIGN_POOLS] * bool(
            self._lent_by(THEIR_POOL)
        )
        in_state = frozenset().union(*self._in_state.values())
        if harms and world.api == "out" and all(name in in_state for name, host in world.hosts.items() if host.lender):
            # A broken cluster can be destroyed if our state names all its members. An adoption then leaves no trace.
            self._tally["limit: took down an adopted cluster or node while the API server was out"] += 1
        else:
            yield from harms
