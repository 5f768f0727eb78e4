"""What a preview says of a scale-in, beside what the real kube-scheduler does after a real drain."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

from pulumi_spur_provider.kubernetes import eviction, nodes
from pulumi_spur_provider.kubernetes.api import Api, Json
from pulumi_spur_provider.kubernetes.reader import LEASES, NODES, Reader
from pulumi_spur_provider.plan.model.claims import ClusterClaim
from pulumi_spur_provider.plan.model.constraints import REQUIRED
from pulumi_spur_provider.plan.model.fleet import Fleet
from pulumi_spur_provider.plan.model.observation import Observation
from pulumi_spur_provider.plan.scheduling import evictions
from pulumi_spur_provider.plan.scheduling.forecast import Forecast
from pulumi_spur_provider.plan.specs.specs import ClusterSpec
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.labels import GPU_RESOURCE, HOSTNAME, ZONE
from pulumi_spur_provider.run.sources import workloads
from pulumi_spur_sandbox.kubernetes.control_plane import LocalKubernetes
from pulumi_spur_sandbox.kubernetes.kubelet import timestamp

from .scale_in_cases import App, Case, Node, is_valid, make
from .timing import Row

_AT_ONCE = 50  # on one control plane, each with its own namespace and nodes
_QUIET_SECONDS = 11  # the scheduler tries a pod again at most 10 s after something has changed


@dataclass(frozen=True)
class Outcome:
    case: Case
    said_to_fit: bool
    fitted: bool
    is_proved: bool  # the placement behind a "fits" holds


def agreement(first_seed: int = 0, cases: int = 300) -> Iterator[Row]:
    outcomes = []
    for start in range(first_seed, first_seed + cases, _AT_ONCE):
        with LocalKubernetes() as kubernetes:
            outcomes += play(kubernetes.api, [make(seed) for seed in range(start, start + _AT_ONCE)])
    tally = Counter((each.said_to_fit, each.fitted) for each in outcomes)
    unproved = sum(each.said_to_fit and not each.is_proved for each in outcomes)
    yield (
        f"{cases} scale-ins, of which {sum(not each.fitted for each in outcomes)} left pods Pending",
        f'{tally[False, True]} false alarms; {tally[True, False]} missed; {unproved} "fits" with no placement',
        "kube-scheduler after a drain",
        f"{(tally[True, True] + tally[False, False]) / cases:.1%} the same",
    )


def play(api: Api, cases: Sequence[Case], quiet: float = _QUIET_SECONDS) -> list[Outcome]:
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(partial(_create, api), cases))
        before = _pending_once_settled(api, cases, quiet)
        reader = Reader(api)
        site = Observation(Fleet({}), "", reader.objects, cache(partial(workloads, reader)))
        said = [_foresee(case, site) for case in cases]
        list(threads.map(partial(_drain, api), cases))
    grown = _pending_once_settled(api, cases, quiet) - before
    return [
        Outcome(case, fits, not any(namespace == case.name for namespace, _ in grown), is_proved)
        for case, (fits, is_proved) in zip(cases, said, strict=True)
    ]


def _foresee(case: Case, site: Observation) -> tuple[bool, bool]:
    claims, report = [ClusterClaim(spec=ClusterSpec(), resource="", stack="")], Report()
    evictions.check(claims, case.going, site, report)
    forecast = Forecast(claims, case.going, site)
    pods = [pod for pod in forecast.workloads.pods if pod.namespace == case.name and pod.node]
    staying = [(pod.labels["app"], pod.node) for pod in pods if pod.node not in case.going]
    bound = [(pod, node) for pod, node in forecast.trials()[0].bound if pod.namespace == case.name]
    is_whole = {pod.uid for pod in pods if pod.node in case.going} <= {pod.uid for pod, _ in bound}
    is_proved = is_whole and is_valid(case, staying, [(pod.labels["app"], node) for pod, node in bound])
    return not any(each.code == "pods-pending" for each in report.warnings), is_proved


def _drain(api: Api, case: Case) -> None:
    for name in case.going:
        nodes.cordon(api, name)
    for name in case.going:
        for pod in Reader(api, pods_on=name).pods:
            eviction.evict(api, pod, past_budgets=False)
        api.request("DELETE", f"{NODES}/{name}")


def _pending_once_settled(api: Api, cases: Sequence[Case], quiet: float) -> Counter[tuple[str, str]]:
    expected = {(case.name, app.name): app.replicas for case in cases for app in case.apps}
    last, since = None, time.monotonic()
    while True:
        pods = list(api.list("/api/v1/pods"))
        apps = [(pod["metadata"]["namespace"], pod["metadata"]["labels"]["app"]) for pod in pods]
        judged = Counter(apps) == expected and all(pod["status"].get("conditions") for pod in pods)
        pending = Counter(app for app, pod in zip(apps, pods, strict=True) if "nodeName" not in pod["spec"])
        if not judged or pending != last:
            last, since = pending, time.monotonic()
        elif time.monotonic() - since > quiet:
            return pending
        time.sleep(quiet / 3)


def _create(api: Api, case: Case) -> None:
    api.create("/api/v1/namespaces", {"metadata": {"name": case.name}})
    for node in case.nodes:
        api.create(NODES, _node(case, node))
        api.create(LEASES, {"metadata": {"name": node.name}, "spec": {"renewTime": timestamp(-3600)}})
    for app in case.apps:
        if app.rule == "volume":
            _create_volume(api, case, app)
        labels = {"app": app.name}
        spec = {
            "replicas": app.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": _pod_spec(case, app)},
        }
        api.create(f"/apis/apps/v1/namespaces/{case.name}/deployments", {"metadata": {"name": app.name}, "spec": spec})


def _node(case: Case, node: Node) -> Json:
    room = {"cpu": f"{node.millicores}m", "memory": f"{node.mebibytes}Mi", "pods": node.slots, GPU_RESOURCE: node.gpus}
    labels = {"case": case.name, HOSTNAME: node.name, ZONE: node.zone, "disk": "ssd" if node.ssd else "hdd"}
    return {
        "metadata": {"name": node.name, "labels": labels},
        "spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}] if node.gpus else []},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def _pod_spec(case: Case, app: App) -> Json:
    def peers(name: str, key: str) -> Json:
        return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": name}}}

    requests = {"cpu": f"{app.millicores}m", "memory": f"{app.mebibytes}Mi"}
    container = {
        "name": "main",
        "image": "none",
        "resources": {"requests": requests, "limits": {GPU_RESOURCE: 1} if app.rule == "gpu" else {}},
        "ports": [{"containerPort": 80, "hostPort": 80}] if app.rule == "port" else [],
    }
    spread = peers(app.name, ZONE) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    by_rule: dict[str, Json] = {
        "disk": {"nodeSelector": {"case": case.name, "disk": "ssd"}},
        "gpu": {"tolerations": [{"key": "gpu", "operator": "Exists"}]},
        "apart": {"affinity": {"podAntiAffinity": {REQUIRED: [peers(app.name, HOSTNAME)]}}},
        "near": {"affinity": {"podAffinity": {REQUIRED: [peers(case.apps[0].name, ZONE)]}}},
        "spread": {"topologySpreadConstraints": [spread]},
        "volume": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": app.name}}]},
    }
    # No kubelet runs here, so nothing would finish a pod that is given time to stop.
    plain = {"containers": [container], "nodeSelector": {"case": case.name}, "terminationGracePeriodSeconds": 0}
    return plain | by_rule.get(app.rule, {})


def _create_volume(api: Api, case: Case, app: App) -> None:
    name, common = f"{case.name}-{app.name}", {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    zonal = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [app.zone]}]}
    volume = {
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "disks.invalid", "volumeHandle": name},
        "claimRef": {"namespace": case.name, "name": app.name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [zonal]}},
    }
    api.create("/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": common | volume})
    claim = {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
    claims = f"/api/v1/namespaces/{case.name}/persistentvolumeclaims"
    api.create(claims, {"metadata": {"name": app.name}, "spec": common | claim})
