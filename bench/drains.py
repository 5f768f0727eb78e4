"""Giving back many nodes whose pods are slow to stop, in real time, under Kubernetes' own disruption controller."""

import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pulumi_spur_provider.kubernetes.api import Api, Json
from pulumi_spur_provider.kubernetes.kubeconfig import Kubeconfig
from pulumi_spur_sandbox.project import Project
from pulumi_spur_sandbox.sandbox import Sandbox

from .timing import Row

_NODES, _STOP_SECONDS, _PARALLEL, _MAY_BE_DOWN = 40, 10, 8, 8
_FLEET = {
    "nodes": {
        "svc1": {},
        "svc2": {"cpus": 256},  # it stays, and has room for every pod
        f"gpu[01-{_NODES}]": {"labels": {"class": "gpu"}, "pod_stop_seconds": _STOP_SECONDS},
    }
}
_PROGRAM = """
import pulumi_spur as spur
cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]", control_plane_nodes="svc1")
spur.NodePool("p", cluster=cluster, selector="class=gpu", size={size}, removal={{"max_parallel": {parallel}}})
"""
_UP = ("up", "--yes", "--skip-preview")
_PODS = "/api/v1/namespaces/default/pods"
_BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"


@dataclass
class _Seen:
    """What the API server's own stream of pod events shows, of which the provider has no part."""

    fewest_available: int = _NODES
    most_draining: int = 0
    evicted: int = 0


def drains() -> Iterator[Row]:
    (together, seen), (in_turn, seen_in_turn) = give_back(_PARALLEL), give_back(1)
    yield (
        f"Give back {_NODES} nodes whose pods take {_STOP_SECONDS} s to stop, max_parallel={_PARALLEL}",
        f"{together:.0f} s; {_in_words(seen)}",
        f"one at a time: {in_turn:.0f} s; {_in_words(seen_in_turn)}",
        f"{in_turn / together:.1f} x as fast, {'no' if _kept(seen) and _kept(seen_in_turn) else 'A'} budget broken",
    )


def give_back(parallel: int) -> tuple[float, _Seen]:
    """The seconds that the whole `pulumi up` takes."""
    with Sandbox(_FLEET, speed=1) as site, tempfile.TemporaryDirectory() as directory:
        assert site.kubernetes
        assert site.kubeconfig
        root = Path(directory)
        (root / "Pulumi.yaml").write_text("name: drains\nruntime: python\n")
        (root / "__main__.py").write_text(_PROGRAM.format(size=_NODES, parallel=parallel))
        project = Project(root, root / "pulumi", site.environment)
        project.run(*_UP)
        _run_a_pod_on_each_node(site.kubernetes.api)

        seen, listed = _Seen(), site.kubernetes.api.request("GET", _PODS)
        watcher = threading.Thread(target=_watch, args=(site.kubeconfig, listed, seen), daemon=True)
        watcher.start()
        (root / "__main__.py").write_text(_PROGRAM.format(size=0, parallel=parallel))
        start = time.perf_counter()
        project.run(*_UP)
        seconds = time.perf_counter() - start
        watcher.join(30)
        assert not watcher.is_alive(), "the watch did not see every node emptied"
        assert site.operator.members() == {"svc1", "svc2"}
        assert seen.evicted >= _NODES, "the watch ended early"
        return seconds, seen


def _run_a_pod_on_each_node(api: Api) -> None:
    labels = {"app": "web"}
    container = {"name": "web", "image": "web", "resources": {"requests": {"cpu": "5"}}}  # of a node's 8
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    selected = {"selector": {"matchLabels": labels}}
    api.patch("/api/v1/nodes/svc2", {"spec": {"unschedulable": True}})
    deployment = {"metadata": {"name": "web"}, "spec": selected | {"replicas": _NODES, "template": template}}
    api.create("/apis/apps/v1/namespaces/default/deployments", deployment)
    api.create(_BUDGETS, {"metadata": {"name": "web"}, "spec": selected | {"maxUnavailable": _MAY_BE_DOWN}})
    _wait_until(lambda: api.request("GET", f"{_BUDGETS}/web")["status"]["currentHealthy"] == _NODES)
    api.patch("/api/v1/nodes/svc2", {"spec": {"unschedulable": None}})


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the pods did not start"
        time.sleep(0.5)


def _watch(kubeconfig: str, listed: Json, seen: _Seen) -> None:
    """Every change of every pod, until none is left on a node that goes."""
    pods = {pod["metadata"]["uid"]: pod for pod in listed["items"]}
    evicted: set[str] = set()
    query = {"watch": "true", "resourceVersion": listed["metadata"]["resourceVersion"]}
    with Kubeconfig(kubeconfig).connect(timeout=300) as http, http.stream("GET", _PODS, params=query) as events:
        for event in map(json.loads, events.iter_lines()):
            uid = event["object"]["metadata"]["uid"]
            pods[uid] = event["object"]
            if event["type"] == "DELETED":
                del pods[uid]
            stopping = {uid: pod for uid, pod in pods.items() if "deletionTimestamp" in pod["metadata"]}
            evicted |= stopping.keys()
            available = sum(_is_ready(pod) for uid, pod in pods.items() if uid not in stopping)
            seen.fewest_available = min(seen.fewest_available, available)
            seen.most_draining = max(seen.most_draining, len({pod["spec"]["nodeName"] for pod in stopping.values()}))
            seen.evicted = len(evicted)
            if not any(pod["spec"].get("nodeName", "").startswith("gpu") for pod in pods.values()):
                return


def _is_ready(pod: Json) -> bool:
    return any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ()))


def _kept(seen: _Seen) -> bool:
    return seen.fewest_available >= _NODES - _MAY_BE_DOWN


def _in_words(seen: _Seen) -> str:
    return (
        f"up to {seen.most_draining} draining, {seen.evicted} evictions, "
        f"at least {seen.fewest_available} pods available of the {_NODES - _MAY_BE_DOWN} required"
    )
