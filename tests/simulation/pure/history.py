"""One seeded history: edits, runs, faults and another stack's adoptions, and at last some quiet updates."""

from collections import Counter
from random import Random

from pulumi_spur_provider.plan.model.owners import Holder, HolderDetails

from .programs import CONTROL_PLANE, WORKERS, Author, Invocation
from .referee import Referee
from .stack import Stack
from .world import ADMIN, OUR_CLUSTER, THEIR_CLUSTER, THEIR_POOL, World

_STEPS = 3
# A node may wait for a pool that then takes another, and be abandoned. The last update must have no changes.
_QUIET_UPDATES = 4
_EVERY_NODE = frozenset([CONTROL_PLANE, *WORKERS])
_TARGETS = ("--target", "urn")
_DOUBTFUL_ARGUMENTS = [None, ("--continue-on-error",), ("--exclude", "urn")]
_FAULTS = ["down", "job", "volume", "volume", "budget", "bare_pod", "protected_pod", "kubelet", "kubelet", "adopt"]
# The only errors that may remain once all faults have ended: the program asks for nodes that it cannot have.
_NOT_TO_BE_HAD = {"too-few-nodes", "node-unavailable", "two-owners", "rename-without-alias", "rename-drops-nodes"}
_THEIR_DETAILS = HolderDetails(anchor="their-reference")


class History:
    def __init__(self, seed: int, tally: Counter, sought: str = "") -> None:
        self._lines: list[tuple] = []
        self._random = random = Random(seed)
        self._tally, self._author = tally, Author(random)
        self._world = world = World(has_node_names=random.random() < 0.4, may_drain=random.random() < 0.9)
        self._referee = Referee(world, sought)
        hooks = self._after_first_look, self._before_look, self._before_reset
        self._stack = Stack(world, self._referee, random, tally, self._log, *hooks)
        self._their_stack = random.choice(["lab", "lab", self._stack.name])  # two backends can share a name
        self._quiet = False

    def __str__(self) -> str:
        return "\n".join(" ".join(map(str, line)) for line in self._lines)

    def play(self) -> None:
        random, world, author = self._random, self._world, self._author
        for name in random.sample(WORKERS, random.choice([0, 0, 0, 1, 2])):
            world.hosts[name].host_name = f"host-{name}"
        self._log("Node names", [host.host_name for host in world.hosts.values()], "known:", world.has_node_names)
        for _ in range(random.choice([1, 2, 2])):
            author.add()
        self._update(Invocation())
        for _ in range(_STEPS):
            for _ in range(random.choice([0, 1, 1, 1, 2])):
                self._tally[f"edit: {author.edit()}"] += 1
            if random.random() < 0.25:
                self._fault(random.choice(WORKERS))
            self._run()
            world.cancelled, world.overtaken, world.api = False, False, "up"
        if random.random() < 0.35:
            self._take_down()
        else:
            self._settle()

    def _run(self) -> None:
        chance = self._random.random()
        if chance < 0.05:
            self._stack.name += "-renamed"
            self._log("the stack is renamed")
        if chance < 0.9:
            self._update(self._invocation())
        else:
            self._log("\nREPLACE in", list(self._author.pools))
            self._stack.replace_pool(self._author.pools)

    def _invocation(self) -> Invocation:
        random, pools, chance = self._random, self._author.pools, self._random.random()
        if chance < 0.6:
            return Invocation(_TARGETS if chance < 0.3 else (), self._allowed(), is_slow=random.random() < 0.2)
        if chance < 0.7:
            return Invocation(replaced=frozenset(pool.token for pool in pools[:1]))
        if chance < 0.8:  # with no flag, the SDK's own failure leaves only the deletion of what is in the state
            in_state = [token for token, claim in self._stack.pools.items() if claim.late]
            return Invocation(missing=frozenset(pool.token for pool in pools if pool.late and pool.token in in_state))
        arguments = random.choice(_DOUBTFUL_ARGUMENTS)
        goes_on = arguments is None or "--continue-on-error" in arguments
        missing = frozenset(pool.token for pool in pools if goes_on and random.random() < (0.7 if pool.late else 0.1))
        return Invocation(arguments, self._allowed(), missing)

    def _allowed(self) -> frozenset[str]:
        return self._random.choice([frozenset(), frozenset(), _EVERY_NODE, frozenset(self._random.sample(WORKERS, 4))])

    def _update(self, how: Invocation) -> frozenset[str]:
        self._log("\nUPDATE", list(self._author.pools), how)
        self._tally["programs that were cut short"] += bool(how.missing)
        self._tally["programs that were still running"] += how.is_slow
        self._tally["commands that could not be read"] += how.arguments is None
        codes = self._stack.update(self._author.pools, how)
        for token in how.missing - self._stack.pools.keys() - self._world.record.holders.keys():
            self._author.forget(token)
        return codes

    def _take_down(self) -> None:
        random, world = self._random, self._world
        if random.random() < 0.15:
            holder = Holder(kind="cluster", name="k8s", resource="k8s", stack=self._their_stack, nodes=CONTROL_PLANE)
            record = world.record.without_holder(OUR_CLUSTER).with_holder(THEIR_CLUSTER, holder, _THEIR_DETAILS)
            world.record, world.cluster_owner = record.edited(cluster=THEIR_CLUSTER), THEIR_CLUSTER
            self._log("the other stack adopts the cluster")
        if random.random() < 0.2 and not (host := world.hosts[random.choice(WORKERS)]).lender:
            world.enrol(host.name, ADMIN)
            self._log("an admin adds", host.name)
        world.api = random.choice(["up", "up", "up", "out"])
        reason = random.choice(["destroy"] * 4 + ["empty program"] * 2 + ["replacement", "stale rebuild"])
        how = Invocation(random.choice([()] * 9 + _DOUBTFUL_ARGUMENTS), self._allowed())
        self._log("\nTAKE DOWN for a", reason, "with the API", world.api, how)
        self._stack.take_down(self._author.pools, reason, how)

    def _settle(self) -> None:
        self._quiet = True
        self._world.mend()
        self._log("\nall faults end")
        for _ in range(_QUIET_UPDATES):
            revisions = self._stack.revisions
            codes = self._update(Invocation(allowed=_EVERY_NODE))  # which the deletion of a late pool takes
            if codes & _NOT_TO_BE_HAD:
                self._referee.finds_no_nodes()
                self._tally["programs that cannot be applied"] += 1
                return
            has_changes = bool(codes) or self._stack.revisions != revisions
            if not has_changes and not self._referee.leftovers(self._author.pools):
                break
        self._referee.faults_are_over(has_changes=has_changes)
        self._tally["settled"] += 1

    def _after_first_look(self) -> None:
        """Change the world behind the back of this run's plans, so that only the gate can see it."""
        random, world = self._random, self._world
        if self._quiet or not self._stack.applied:
            return
        for _ in range(random.choice([0, 0, 1, 2])):
            self._fault(random.choice(WORKERS))
        if world.may_drain and random.random() < 0.1:
            world.may_drain = False
            self._log("our role may no longer drain")

    def _before_look(self, name: str) -> None:
        random, world = self._random, self._world
        if not self._quiet and name in world.node_names().differing and random.random() < 0.3:
            world.may_drain = False
            self._log("our role may no longer drain")
        if self._quiet or random.random() > 0.15:
            return
        chance = random.random()
        if chance < 0.25 or not name:
            self._cancel() if random.random() < 0.5 else self._overtake()
        elif chance < 0.45:
            if chance < 0.35:
                self._adopt(name)
            world.api = "out"
            self._log("the API server goes out")
        else:
            self._fault(name)

    def _cancel(self) -> None:
        self._world.cancelled = True
        self._log("cancelled")

    def _overtake(self) -> None:
        """A later update of our stack applies one claim, which need not be the one whose node is in hand."""
        world = self._world
        ours = [token for token in world.record.holders if token not in (THEIR_POOL, THEIR_CLUSTER)]
        if world.api == "up" and ours:
            world.record = world.record.marked_by(f"after {self._stack.run.id}", [self._random.choice(ours)])
            world.overtaken = True
            self._tally["updates that were overtaken"] += 1
            self._log("a later update overtakes it")

    def _before_reset(self, name: str) -> None:
        """Nothing can guard against a job or a cancellation after the last look. The record can against this."""
        if not self._quiet and self._random.random() < 0.15:
            self._adopt(name)

    def _fault(self, name: str) -> None:
        host = self._world.hosts[name]
        fault = self._random.choice(_FAULTS)
        if fault == "adopt":
            self._adopt(name)
        elif fault == "kubelet":
            kubelet = self._random.choice(["not Ready", "never registers"])
            spare = [host for host in self._world.hosts.values() if not host.lender]
            for host in spare:
                host.kubelet = kubelet
            self._log([host.name for host in spare], "once enrolled:", kubelet)
        elif fault in ("down", "job") or host.runs_pods:
            setattr(host, fault, not getattr(host, fault))
            self._log(name, fault, getattr(host, fault))

    def _adopt(self, name: str) -> None:
        """The other stack's pool takes a node, from one of our pools or from batch, if the record lets it."""
        world, record = self._world, self._world.record
        owner = record.owners.get(name)
        if world.api != "up" or owner == OUR_CLUSTER or (owner is None and name in record.abandoned):
            return
        nodes = {name, *(each for each, host in world.hosts.items() if host.lender == THEIR_POOL)}
        holder = Holder(kind="pool", name="theirs", resource="theirs", stack=self._their_stack, nodes=sorted(nodes))
        if record.conflicts(THEIR_POOL, holder, {name: owner or ""}, _THEIR_DETAILS.anchor):
            self._tally["adoptions refused"] += 1
            return
        world.record = record.with_holder(THEIR_POOL, holder, _THEIR_DETAILS)
        world.enrol(name, THEIR_POOL)
        self._tally["adoptions"] += 1
        self._log("stack", self._their_stack, "adopts", name)

    def _log(self, *words: object) -> None:
        self._lines.append(words)
