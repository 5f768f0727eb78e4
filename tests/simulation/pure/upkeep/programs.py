"""The fleet, pools, limits and workloads of a history, as plain numbers that the referee can read too."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from random import Random

from pulumi_spur_provider.plan.model.fleet import Machine, Node
from pulumi_spur_provider.plan.model.program import Declaration
from support.histories import HOUR, MIDNIGHT

MINUTE = 60
PLATFORM, TEAM = "acme/platform/prod", "acme/team/prod"  # the first owns the cluster
RACKS = {rack: [f"{rack}{number}" for number in range(1, 6)] for rack in "xyz"}  # each is a zone, too
WORKERS = [name for names in RACKS.values() for name in names]
TIMEOUT = 15 * MINUTE  # a pool's default


def some_fleet(random: Random) -> dict[str, Node]:
    share_of_small = random.choice((0, 0.3, 0.6))
    nodes = {}
    for name in WORKERS:
        gpus = 4 if name == "x1" or (name != "x2" and random.random() < share_of_small) else 8
        labels = {"zone": name[0], "rack": name[0], "gpus": str(gpus)}
        nodes[name] = Node(Machine(("gpu",), labels, (), gpus * 16, gpus * 65536, {"mi300x": gpus}))
    return nodes


@dataclass(frozen=True)
class Pool:
    """A pool's inputs. Times are in seconds."""

    name: str
    stack: str
    size: int = 0
    most: int | None = None  # `autoscale` is on if this is set
    hold: int = 2 * HOUR
    spare: int = 0
    after: int | None = None  # `repair` is on if this is set
    percent_unhealthy: int = 20
    replace_drained: bool = False
    window: tuple[int, int, int] | None = None  # its first hour, the hour at which it closes, and its size
    until: int | None = None
    packs: bool = False
    busy_nodes: str = "refuse"
    gpus: int | None = None  # it selects only machines with so many
    exclude: tuple[str, ...] = ()
    max_parallel: int = 1
    loses_volumes: bool = False

    def has_ended(self, now: int) -> bool:
        return self.until is not None and now >= self.until

    def is_autoscaled(self, now: int) -> bool:
        return self.most is not None and not self.has_ended(now)

    def least(self, now: int) -> int:
        """Return the size that its terms give."""
        if self.has_ended(now):
            return 0
        is_open = self.window and self.window[0] <= (now - MIDNIGHT) // HOUR < self.window[1]
        return self.window[2] if is_open else self.size


@lru_cache(maxsize=1024)
def declaration(pool: Pool) -> Declaration:
    removal = {"max_parallel": pool.max_parallel, "allow_volume_loss": pool.loses_volumes}
    given = {"name": pool.name, "partition": "gpu", "size": pool.size, "busy_nodes": pool.busy_nodes}
    given |= {"removal": removal, "exclude": list(pool.exclude) or None, "pack_by": "rack" if pool.packs else None}
    if pool.most is not None:
        given["autoscale"] = {"max": pool.most, "hold": f"{pool.hold}s", "spare": pool.spare}
    if pool.after is not None:
        given["repair"] = {"after": f"{pool.after}s", "max_unhealthy": f"{pool.percent_unhealthy}%"}
        given["repair"]["replace_drained"] = pool.replace_drained
    if pool.window:  # on the first day only, so that a history can come to rest
        start, end, size = pool.window
        given["schedule"] = [{"start": f"0 {start} 16 * *", "duration": f"{end - start}h", "size": size}]
    if pool.until:
        given["until"] = datetime.fromtimestamp(pool.until, UTC).isoformat()
    if pool.gpus:
        given["selector"] = {"gpus": str(pool.gpus)}
    return Declaration("pool", pool.name, given, name=pool.name)


def some_pool(name: str, stack: str, random: Random) -> Pool:
    pool = Pool(
        name,
        stack,
        size=random.choice((1, 2, 3, 4)),
        packs=random.random() < 0.2,
        busy_nodes=random.choice(("refuse", "refuse", "refuse", "wait", "share")),
        gpus=random.choice((None, None, None, None, 8, 4)),
        max_parallel=random.choice((1, 2)),
        loses_volumes=random.random() < 0.2,
    )
    if random.random() < 0.7:
        pool = with_autoscale(replace(pool, size=random.choice((0, 0, 1, 2))), random)
    if random.random() < 0.65:
        pool = with_repair(pool, random)
    if random.random() < 0.3:
        start = random.randint(1, 5)
        pool = replace(pool, window=(start, start + random.randint(1, 3), random.randint(1, pool.most or 4)))
    if random.random() < 0.1:
        pool = replace(pool, until=MIDNIGHT + random.randint(2, 8) * HOUR)
    return pool


def with_autoscale(pool: Pool, random: Random) -> Pool:
    most = max(random.choice((2, 3, 4, 6)), pool.size, pool.window[2] if pool.window else 0)
    return replace(pool, most=most, hold=random.choice((10, 30, 120)) * MINUTE, spare=random.choice((0, 0, 0, 1, 2)))


def with_repair(pool: Pool, random: Random) -> Pool:
    after, percent = random.choice((10, 30)) * MINUTE, random.choice((20, 20, 50, 100))
    return replace(pool, after=after, percent_unhealthy=percent, replace_drained=random.random() < 0.5)


def edited(pool: Pool, members: list[str], random: Random) -> Pool:
    """Return the pool with one edit. Some of these are refused."""
    return random.choice(
        (
            with_autoscale(pool, random),
            with_repair(pool, random),
            replace(pool, most=None),
            replace(pool, after=None),
            replace(pool, size=random.randint(0, 3)),
            replace(pool, exclude=tuple(random.sample(members, min(len(members), 1)))),
            replace(pool, max_parallel=3 - pool.max_parallel),
        )
    )


@dataclass(frozen=True)
class Limits:
    floor: int | None = None
    nodes: int | None = None  # for each stack
    gpus: int | None = None

    @property
    def given(self) -> dict | None:
        quota = {unit: most for unit, most in (("nodes", self.nodes), ("gpus", self.gpus)) if most}
        given = {"batch_floor": self.floor and {"gpu": self.floor}, "stacks": quota and {"*": quota}}
        return {key: value for key, value in given.items() if value} or None


def some_limits(random: Random) -> Limits:
    return Limits(
        random.choice((None, None, 5, 8)), random.choice((None, None, 4, 5)), random.choice((None, None, None, 36))
    )


@dataclass(frozen=True)
class Workload:
    """A Deployment. With no pool or no zone, its pods run in any."""

    name: str
    gpus: int
    pool: str | None
    zone: str | None


def some_workload(name: str, pools: list[str], random: Random) -> Workload:
    pool = random.choice(pools) if random.random() < 0.6 else None
    zone = random.choice(list(RACKS)) if random.random() < 0.15 else None
    return Workload(name, random.choice((1, 2, 4, 4, 8, 8, 8)), pool, zone)
