"""Programs as plain data, which is all that the referee reads, and the edits that users make to them."""

from dataclasses import dataclass, replace
from random import Random

CONTROL_PLANE = "n0"
WORKERS = tuple(f"n{number}" for number in range(1, 8))
PARTITIONS = {"a": frozenset(WORKERS[:4]), "b": frozenset(WORKERS[3:])}
WAIVERS = ("ignore_jobs", "allow_volume_loss", "ignore_disruption_budgets")
MOST_POOLS = 3


@dataclass(frozen=True)
class Pool:
    token: str  # stands for its URN, and so outlasts only a rename with an alias
    resource: str
    name: str
    nodes: tuple[str, ...] = ()
    partition: str = ""
    size: int | None = None
    exclude: tuple[str, ...] = ()
    waives: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    renamed_from: str = ""  # the token that it had before a rename without an alias
    adopt: bool = False
    unknown: bool = False  # its selection waits for another resource, so only its own plan sees it
    late: bool = False  # it is declared in an `apply`, after the others have been applied
    retained: bool = False

    @property
    def matches(self) -> frozenset[str]:
        return PARTITIONS.get(self.partition, frozenset(self.nodes)).difference(self.exclude)

    @property
    def selection(self) -> tuple:
        return self.nodes, self.partition, self.size, self.exclude

    @property
    def source(self) -> tuple:
        """Where it takes nodes from, whatever its size and exclusions."""
        return frozenset(self.nodes), self.partition

    def __repr__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in vars(self).items() if value or (key, value) == ("size", 0))


@dataclass(frozen=True)
class Invocation:
    """How the engine is run, and how much of the program it gets to see."""

    arguments: tuple[str, ...] | None = ()  # None if its command cannot be read
    allowed: frozenset[str] = frozenset()  # by SPUR_ALLOW_WIPE
    missing: frozenset[str] = frozenset()  # the tokens of the pools that a failure keeps from being declared
    replaced: frozenset[str] = frozenset()  # the tokens of the pools whose claims are planned anew, with no state
    is_slow: bool = False  # the program's body waits after each resource, so a plan sees none of those after it

    @property
    def is_partial(self) -> bool:
        return "--target" in (self.arguments or ())

    @property
    def may_hide_the_program(self) -> bool:
        return self.arguments is None or bool({"--exclude", "--continue-on-error"}.intersection(self.arguments))


class Author:
    """Edits a program at random. Not every edit can be applied."""

    def __init__(self, random: Random) -> None:
        self.pools: list[Pool] = []
        self._random, self._made = random, 0
        self._dropped: set[str] = set()  # by the last edit

    def edit(self) -> str:
        edits = [self.add] * (len(self.pools) < MOST_POOLS)
        if self.pools:
            edits += [self.reselect, self.exclude, self.swap, self.swap, self.delete, self.rename, self.waive]
            edits += [self.resize, self.split, self.hide, self.delay, self.retain]
        edits += [self.pick_up] * 3 * bool(self._dropped)
        if len(self.pools) > 1:
            edits += [self.move, self.move, self.merge]
        edit = self._random.choice(edits)
        self._random.shuffle(self.pools)  # each edit takes the first, and the order of declaration must not matter
        before = self._selected()
        edit()
        self._dropped = before - self._selected()
        self._random.shuffle(self.pools)
        return edit.__name__

    def forget(self, token: str) -> None:
        """Give a new token to a pool that was deleted while it was missing, as Pulumi will create it anew."""
        self.pools = [replace(pool, token=f"{token}+") if pool.token == token else pool for pool in self.pools]

    def add(self) -> None:
        self.pools.append(self._new(**self._selection()))

    def delete(self) -> None:
        del self.pools[0]

    def reselect(self) -> None:
        self._change(0, **self._selection())

    def resize(self) -> None:
        self._change(0, size=self._random.choice([None, *range(min(len(self.pools[0].matches), 3) + 1)]))

    def exclude(self) -> None:
        pool = self.pools[0]
        self._change(0, exclude=() if pool.exclude else self._some(pool.matches, 1))

    def swap(self) -> None:
        if nodes := self.pools[0].nodes:
            self._change(0, nodes=(*self._some(nodes, len(nodes) - 1), *self._unnamed(1)))
        else:
            self.exclude()

    def waive(self) -> None:
        self._change(0, waives=self._waivers())

    def hide(self) -> None:
        self._change(0, unknown=not self.pools[0].unknown)

    def delay(self) -> None:
        self._change(0, late=not self.pools[0].late)

    def retain(self) -> None:
        self._change(0, retained=not self.pools[0].retained)

    def rename(self) -> None:
        old, fresh = self.pools[0], self._new()
        name = self._random.choice([old.name, fresh.name])
        if self._random.random() < 0.5:
            self._change(0, resource=fresh.resource, name=name, aliases=(*old.aliases, old.resource))
        else:
            identity = {"token": fresh.token, "resource": fresh.resource, "name": name, "aliases": ()}
            self._change(0, **identity, renamed_from=old.token, adopt=self._random.random() < 0.7)

    def move(self) -> None:
        self._give(1, self._take_one())

    def split(self) -> None:
        if len(self.pools) < MOST_POOLS and (nodes := self._take_one()):
            self.pools.append(self._new(nodes=nodes))

    def pick_up(self) -> None:
        """The second half of a move, made after the first was planned."""
        if len(self.pools) < MOST_POOLS:
            unseen = {"unknown": self._random.random() < 0.3, "late": self._random.random() < 0.3}
            self.pools.append(replace(self._new(nodes=self._some(self._dropped, 2)), **unseen))
        else:
            self._give(0, self._dropped)

    def merge(self) -> None:
        self._give(1, self.pools[0].matches)
        self.delete()

    def _take_one(self) -> tuple[str, ...]:
        giver = self.pools[0]
        nodes = self._some(giver.matches, 1)
        self._change(0, exclude=(*giver.exclude, *nodes))
        return nodes

    def _give(self, index: int, nodes) -> None:
        taker = self.pools[index]
        if nodes:
            size = taker.size and taker.size + 1
            self._change(index, nodes=tuple(sorted(taker.matches.union(nodes))), partition="", exclude=(), size=size)

    def _change(self, index: int, **changes) -> None:
        self.pools[index] = replace(self.pools[index], **changes)

    def _new(self, **inputs) -> Pool:
        self._made += 1
        name = f"p{self._made}"
        options = {option: self._random.random() < 0.1 for option in ("unknown", "late", "retained")}
        return Pool(f"token-{name}", name, name, waives=self._waivers(), **options, **inputs)

    def _selection(self) -> dict:
        random = self._random
        if random.random() < 0.55:
            return {"nodes": self._unnamed(random.randint(1, 3)), "partition": "", "size": None, "exclude": ()}
        return {"nodes": (), "partition": random.choice("ab"), "size": random.choice([None, 1, 2, 2]), "exclude": ()}

    def _unnamed(self, most: int) -> tuple[str, ...]:
        return self._some(set(WORKERS) - self._selected() or WORKERS, most)

    def _selected(self) -> set[str]:
        return {name for pool in self.pools for name in pool.matches}

    def _some(self, names, most: int) -> tuple[str, ...]:
        return tuple(sorted(self._random.sample(sorted(names), min(most, len(names)))))

    def _waivers(self) -> tuple[str, ...]:
        return tuple(waiver for waiver in WAIVERS if self._random.random() < 0.2)
