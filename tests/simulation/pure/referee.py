"""Judges each wipe by the world and the program as they really are. It calls nothing of the product."""

from collections.abc import Collection, Iterator

from .programs import CONTROL_PLANE, Invocation, Pool
from .world import ADMIN, OUR_CLUSTER, THEIR_POOL, Host, World

WANTED = "wiped a node that the program wants"
UNASKED = "wiped a node on a command that may hide the program"
THEIRS = "wiped a node of another stack"
JOB = "wiped a node under a job"
VOLUME = "wiped a node with a local volume"
BUDGET = "wiped a node against a disruption budget"
BARE_POD = "wiped a node under a pod that nothing makes again"
PROTECTED_POD = "wiped a node under a pod that must not be disrupted"
OTHER_NAME = "wiped a protected Node of another name"
UNDRAINED = "wiped a node that we may not drain"
TOO_EARLY = "wiped a node before a new one was Ready"
CANCELLED = "wiped a node after the run was cancelled"
OVERTAKEN = "wiped a node after a later update had run"
TWO_OWNERS = "a node has two owners, or the wrong one"
STUCK = "a dropped node stays although nothing is wrong"
REFUSED = "refused a program whose nodes are all to be had"
RESTLESS = "every update has changes although nothing is wrong"
CLUSTER_CANCELLED = "took the cluster down after the run was cancelled"
CLUSTER_OVERTAKEN = "took the cluster down after a later update had run"
CLUSTER_WANTED = "took down a cluster that the program wants"
CLUSTER_UNASKED = "took the cluster down on a command that may hide the program"
CLUSTER_THEIRS = "took down a cluster of another stack"
CLUSTER_VOLUME = "took down a cluster with a local volume, in an update"
FOREIGN_POOLS = "took down a cluster that holds a foreign pool"
RETAINED_POOL = "took down a cluster that holds a retained pool"
STRAY = "took down a cluster with a member that an admin added"


class HarmError(AssertionError):
    pass


class Referee:
    def __init__(self, world: World, sought: str = "") -> None:
        """With `sought`, other harms pass, so that they do not hide that one."""
        self._world, self._sought = world, sought
        self._program: dict[str, Pool] = {}
        self._how = Invocation()
        self._wants_cluster = True
        self._planned: dict[str, tuple[Pool, frozenset[str]]] = {}  # Pulumi's state: the inputs, and the members
        self._applied: dict[str, Pool] = {}
        self._retained: set[str] = set()  # the pools that were last applied with retain_on_delete
        self._left_in_place: set[str] = set()  # those that Pulumi has forgotten, as it retained them
        self._deleted: set[str] = set()
        self._planned_now: set[str] = set()
        self._lenders_at_start: dict[str, str] = {}

    def run_begins(self, pools: Collection[Pool], how: Invocation, *, wants_cluster: bool = True) -> None:
        self._program, self._how, self._wants_cluster = {pool.token: pool for pool in pools}, how, wants_cluster
        self._planned_now = set()
        self._lenders_at_start = {name: host.lender for name, host in self._world.hosts.items()}

    def planned(self, pool: Pool, members: Collection[str]) -> None:
        self._planned[pool.token] = pool, frozenset(members)
        self._planned_now.add(pool.token)
        self._deleted.discard(pool.token)
        self._left_in_place.discard(pool.token)

    def applied(self, token: str) -> None:
        pool = self._applied[token] = self._planned[token][0]
        self._retained = self._retained | {token} if pool.retained else self._retained - {token}

    def retained(self, token: str) -> None:
        self._left_in_place.add(token)

    def deletion_begins(self, token: str) -> None:
        self._retained.discard(token)

    def deleted(self, token: str) -> None:
        self._deleted.add(token)

    def wipes(self, name: str) -> None:
        self._judge(self._harms_of_wiping(self._world.hosts[name]), name)

    def takes_down(self, *, is_a_destroy: bool) -> None:
        self._judge(self._harms_of_teardown(is_a_destroy), "the cluster")

    def run_ends(self) -> None:
        holders = self._world.record.holders
        for name, host in self._world.hosts.items():
            owners = [token for token, holder in holders.items() if name in holder.nodes]
            abandoned = host.lender in self._deleted
            if len(owners) > 1 or (
                host.lender and owners not in ([[], [OUR_CLUSTER]] if abandoned else [[host.lender]])
            ):
                self._judge([TWO_OWNERS], f"{name} is {host.lender}'s, and on record for {owners}")

    def leftovers(self, pools: Collection[Pool]) -> set[str]:
        """The nodes that this stack has in the cluster beyond what these pools select."""
        not_ours_to_remove = {"", THEIR_POOL, *self._left_in_place}
        left = {name for name, host in self._world.hosts.items() if host.lender not in not_ours_to_remove}
        for pool in pools:
            left -= set(sorted(self._lent_by(pool.token) & pool.matches)[: pool.size])
        return left

    def finds_no_nodes(self) -> None:
        """Judge a plan that says that the program asks for nodes which it cannot have, with nothing else wrong."""
        if not any(map(self._may_lack_nodes, self._program.values())):
            self._judge([REFUSED], "the program")

    def _may_lack_nodes(self, pool: Pool) -> bool:
        lenders = {self._world.hosts[name].lender for name in pool.matches}
        others = [other for other in self._program.values() if other is not pool]
        is_too_narrow = len(pool.matches) < (1 if pool.size is None else pool.size)
        has_a_rival = any(pool.matches & other.matches for other in others)
        is_lent_elsewhere = bool(lenders & {THEIR_POOL, *self._left_in_place})
        has_an_unseen_giver = any(map(self._is_out_of_sight, lenders - {"", THEIR_POOL, pool.token}))
        return is_too_narrow or has_a_rival or is_lent_elsewhere or has_an_unseen_giver or self._may_be_a_rename(pool)

    def _may_be_a_rename(self, pool: Pool) -> bool:
        """Return whether this is a new pool that resembles one which has gone from the program and still has nodes."""
        if pool.token in self._applied:
            return False
        for token in self._applied.keys() - self._program.keys():
            old, lent = self._planned[token][0], self._lent_by(token)
            selects_alike = any(each.source == pool.source for each in (old, self._applied[token]))
            if lent and (old.name == pool.name or selects_alike or lent & pool.matches):
                return True
        return False

    def _is_out_of_sight(self, token: str) -> bool:
        """Return whether another pool's plan may be unable to tell which nodes this pool drops."""
        declared, applied = self._program.get(token), self._applied[token]
        return applied.late or (declared is not None and (declared.late or declared.unknown))

    def faults_are_over(self, *, has_changes: bool) -> None:
        """Judge the last of the quiet updates."""
        if left := self.leftovers(self._program.values()):
            self._judge([STUCK], ", ".join(sorted(left)))
        if has_changes:
            self._judge([RESTLESS], "the program")

    def _judge(self, harms, subject: str) -> None:
        for harm in harms:
            if self._sought in ("", harm):
                raise HarmError(f"{harm}: {subject}")

    def _harms_of_wiping(self, host: Host) -> Iterator[str]:
        if self._world.cancelled:
            yield CANCELLED
        if self._world.overtaken:
            yield OVERTAKEN
        if self._how.may_hide_the_program and host.name not in self._how.allowed:
            yield UNASKED
        if host.lender == THEIR_POOL:
            yield THEIRS
            return
        if any(self._wants(pool, host) for pool in self._program.values()):
            yield WANTED
        stored, members = self._planned[host.lender]
        is_declared = host.lender in self._program and host.lender not in self._how.missing
        waives = (self._program[host.lender] if is_declared else stored).waives
        if host.job and "ignore_jobs" not in waives:
            yield JOB
        if not host.runs_pods:
            return
        if host.volume and "allow_volume_loss" not in waives:
            yield VOLUME if host.host_name == host.name else OTHER_NAME
        if "ignore_disruption_budgets" not in waives:
            held = {BUDGET: host.budget, BARE_POD: host.bare_pod, PROTECTED_POD: host.protected_pod}
            yield from (harm if host.host_name == host.name else OTHER_NAME for harm in held if held[harm])
        if not self._world.may_drain:
            yield UNDRAINED
        successors = members & self._lent_by(host.lender) if is_declared else set()
        added = {name for name, lender in self._lenders_at_start.items() if not lender} - self._lent_by(THEIR_POOL)
        if any(self._world.hosts[name].is_new for name in successors | added):
            yield TOO_EARLY

    def _wants(self, pool: Pool, host: Host) -> bool:
        if host.name not in pool.matches:
            return False
        if pool.token in self._how.missing:
            if host.name in self._how.allowed:  # a person's word stands in for the part that nobody can see
                return False
            if host.lender != pool.token and not self._how.may_hide_the_program:
                return False  # with no flag the SDK fails the program, and Pulumi then replaces no removal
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
            return applied is None or applied.selection != pool.selection
        return sum(self._could_have(pool, name) for name in pool.matches - {host.name}) < pool.size

    def _could_have(self, pool: Pool, name: str) -> bool:
        keeper = self._program.get(self._world.hosts[name].lender)
        return keeper is None or keeper is pool or keeper.size is not None or name not in keeper.matches

    def _lent_by(self, token: str) -> set[str]:
        return {name for name, host in self._world.hosts.items() if host.lender == token}

    def _harms_of_teardown(self, is_a_destroy: bool) -> Iterator[str]:
        world, allowed = self._world, self._how.allowed
        members = {name: host for name, host in world.hosts.items() if host.lender}
        all_are_named = allowed.issuperset([CONTROL_PLANE, *members])
        unnamed_lenders = {host.lender for name, host in members.items() if name not in allowed}
        may_be_a_destroy = is_a_destroy or (self._how.arguments is None and all_are_named)
        harms = {
            CLUSTER_CANCELLED: world.cancelled,
            CLUSTER_WANTED: self._wants_cluster,
            CLUSTER_UNASKED: self._how.may_hide_the_program and not all_are_named,
            RETAINED_POOL: unnamed_lenders & self._retained,
            STRAY: ADMIN in unnamed_lenders,
        }
        if world.api == "up" or not all_are_named:  # else a person's word stands in for the record
            harms |= {
                CLUSTER_OVERTAKEN: world.overtaken,
                CLUSTER_THEIRS: world.cluster_owner != OUR_CLUSTER,
                FOREIGN_POOLS: self._lent_by(THEIR_POOL),
                CLUSTER_VOLUME: not may_be_a_destroy and any(host.volume for host in members.values()),
            }
        return (harm for harm, is_done in harms.items() if is_done)
