"""Seeded scale-ins, and a check of a placement that shares no code with the product."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

_SHAPES = [(8, 32), (16, 64), (16, 32), (32, 128), (32, 256)]  # CPUs and GiB
RULES = ["none"] * 6 + ["disk", "gpu", "apart", "spread", "volume", "port", "near"]


@dataclass(frozen=True)
class Node:
    name: str
    zone: str
    millicores: int
    mebibytes: int
    slots: int
    gpus: int  # it is tainted if it has any
    ssd: bool


@dataclass(frozen=True)
class App:
    name: str
    replicas: int
    millicores: int
    mebibytes: int
    rule: str
    zone: str  # of its volume


@dataclass(frozen=True)
class Case:
    name: str
    nodes: tuple[Node, ...]
    apps: tuple[App, ...]
    going: tuple[str, ...]


def make(seed: int) -> Case:
    """6 to 12 nodes, of which 1 to 3 go. The pods ask for 40 to 100% of the CPU that is left."""
    random = Random(seed)
    shapes, slots = random.sample(_SHAPES, random.choice([1, 2])), random.choice([110, 110, 110, 10])
    nodes = []
    for number in range(random.randint(6, 12)):
        cpus, gibibytes = random.choice(shapes)
        gpus, ssd = 4 * (random.random() < 0.15), random.random() < 0.5
        nodes.append(Node(f"c{seed}-n{number}", "abc"[number % 3], cpus * 1000, gibibytes * 1024, slots, gpus, ssd))
    going = random.sample(nodes, random.randint(1, 3))
    wanted = random.uniform(0.4, 1.0) * sum(node.millicores for node in nodes if node not in going and not node.gpus)
    apps: list[App] = []
    while wanted > 0:
        rule, smallest = random.choice(RULES), min(shapes)[0] * 1000
        rule = "none" if (rule == "near" and not apps) or (rule == "gpu" and not any(n.gpus for n in nodes)) else rule
        millicores = int(smallest * random.choice([0.05, 0.1, 0.15, 0.25, 0.4]))
        replicas = 1 if rule == "volume" else random.randint(1, 3) if rule == "gpu" else random.randint(2, 6)
        mebibytes = int(millicores * random.choice([1, 2, 3, 5]))
        apps.append(App(f"a{len(apps)}", replicas, millicores, mebibytes, rule, random.choice("abc")))
        wanted -= replicas * millicores * (rule != "gpu")
    return Case(f"c{seed}", tuple(nodes), tuple(apps), tuple(sorted(node.name for node in going)))


def is_valid(case: Case, staying: Sequence[tuple[str, str]], bound: Sequence[tuple[str, str]]) -> bool:
    """Both have an app and a node for each pod. Those in `bound` are placed in that order."""
    nodes = {node.name: node for node in case.nodes if node.name not in case.going}
    apps = {app.name: app for app in case.apps}
    placed = [(apps[app], nodes[node]) for app, node in staying]
    for app_name, node_name in bound:
        if node_name not in nodes:
            return False
        app, node = apps[app_name], nodes[node_name]
        there = [other for other, where in placed if where is node] + [app]
        by_zone = Counter(where.zone for other, where in placed if other is app)
        holds = {
            "none": True,
            "disk": node.ssd,
            "gpu": sum(other.rule == "gpu" for other in there) <= node.gpus,
            "apart": there.count(app) == 1,
            "port": sum(other.rule == "port" for other in there) == 1,
            "spread": by_zone[node.zone] == min(by_zone[each.zone] for each in nodes.values()),
            "volume": node.zone == app.zone,
            "near": any(other is case.apps[0] and where.zone == node.zone for other, where in placed),
        }
        has_room = (
            sum(other.millicores for other in there) <= node.millicores
            and sum(other.mebibytes for other in there) <= node.mebibytes
            and len(there) <= node.slots
        )
        if not (holds[app.rule] and has_room) or (node.gpus and app.rule != "gpu"):
            return False
        placed.append((app, node))
    return True
