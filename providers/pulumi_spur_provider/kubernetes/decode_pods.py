"""Pods, DaemonSets and disruption budgets, from Kubernetes' JSON into the terms of `plan`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from math import ceil
from typing import NamedTuple

from ..plan.model import constraints
from ..plan.model.constraints import NAMESPACE_NAME, Affinity, Peers, Spread, Toleration
from ..plan.model.pods import CPU, MEMORY, Budget, Pod
from ..plan.model.storage import PROVISIONER_NAMESPACE
from ..plan.syntax import labels, quantity, times
from .api import Json

_MORE_THAN_ANY_NODE_HAS = 2**63
_NOT_FILES = ("Socket", "CharDevice", "BlockDevice")
_NOT_ON_DISK = ("/dev/", "/proc/", "/sys/", "/run/", "/var/run/")
_VOLUME_HELPER = re.compile(r".+-(create|delete)-.+")  # its template's name, the action, and the volume
_PROTECTIONS = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
_SCHEDULING_FIELDS = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "schedulerName",
    "resourceClaims",
)


class _Scheduling(NamedTuple):
    """What a pod requires of its Node and of other pods. These are fields of `Pod`."""

    placement: str | None
    affinity: Affinity
    tolerations: tuple[Toleration, ...]
    near: tuple[Peers, ...]
    apart: tuple[Peers, ...]
    spread: tuple[Spread, ...]
    unchecked: tuple[str, ...]


def pods(listed: Iterable[Json]) -> Iterator[Pod]:
    """Decode pods. A workload's replicas are listed together, so what they require of Nodes is decoded only once."""
    for shared, replicas in groupby(listed, _shared_by_replicas):
        scheduling = _scheduling(*shared)
        for raw in replicas:
            yield _pod(raw, scheduling)


def pod(raw: Json) -> Pod:
    """Decode one pod."""
    return next(pods([raw]))


def _shared_by_replicas(raw: Json) -> tuple[str, dict[str, str], Json]:
    """Return a pod's namespace, its labels, and the fields of its spec that say where it may run."""
    metadata, spec = raw["metadata"], raw["spec"]
    fields = {key: spec[key] for key in _SCHEDULING_FIELDS if key in spec}
    return metadata["namespace"], metadata.get("labels") or {}, fields


def _scheduling(namespace: str, own_labels: dict[str, str], spec: Json) -> _Scheduling:
    """Decode what `_shared_by_replicas` gives."""
    tolerations = spec.get("tolerations") or ()
    near = constraints.required_of_pods(spec, "podAffinity", namespace)
    apart = constraints.required_of_pods(spec, "podAntiAffinity", namespace)
    return _Scheduling(
        placement=_placement(tolerations),
        affinity=constraints.required_of_nodes(spec),
        tolerations=_lasting_tolerations(tolerations),
        near=near,
        apart=tuple(map(_in_any_namespace_that_may_match, apart)),
        spread=constraints.required_spread(spec, namespace, own_labels),
        unchecked=_unchecked(spec, near),
    )


def _pod(raw: Json, scheduling: _Scheduling) -> Pod:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    namespace, volumes = metadata["namespace"], spec.get("volumes") or ()
    owner = _controller(metadata)
    requests = _requests(_as_resized(spec, status))
    is_unschedulable = not spec.get("nodeName") and _has_no_room(status)
    return Pod(
        namespace=namespace,
        name=metadata["name"],
        node=spec.get("nodeName", ""),
        labels=metadata.get("labels") or {},
        controller=owner["kind"] if owner else None,
        ready=_is_ready(status),
        requests=(requests.pop(CPU, 0), requests.pop(MEMORY, 0), requests.pop(labels.GPU_RESOURCE, 0)),
        placement=scheduling.placement,
        uid=metadata["uid"],
        terminating="deletionTimestamp" in metadata,
        affinity=_named_node(raw) or scheduling.affinity,
        tolerations=scheduling.tolerations,
        claims=_claims(namespace, volumes),
        workload=_workload(metadata, owner),
        pending=status.get("phase") == "Pending",
        grace=spec.get("terminationGracePeriodSeconds", 30),
        other_requests=requests,
        ports=_host_ports(spec),
        near=scheduling.near,
        apart=scheduling.apart,
        spread=scheduling.spread,
        scratch=tuple(each["name"] for each in volumes if "emptyDir" in each),
        protection=_protection(metadata),
        unchecked=scheduling.unchecked,
        finalizers=tuple(metadata.get("finalizers") or ()),
        has_stopped=metadata.get("deletionGracePeriodSeconds") == 0 and bool(metadata.get("finalizers")),
        host_paths=_host_paths(spec),
        ephemeral_claims=tuple(
            f"{namespace}/{metadata['name']}-{each['name']}" for each in volumes if "ephemeral" in each
        ),
        is_volume_helper=owner is None and _is_named_as_a_volume_helper(metadata),
        is_unschedulable=is_unschedulable,
        unschedulable_since=last_transition(status, "PodScheduled") if is_unschedulable else None,
    )


def daemon_set(raw: Json) -> Pod:
    """Decode a DaemonSet, as the pod that it would start on a node."""
    metadata, template = raw["metadata"], raw["spec"]["template"]
    like = {key: metadata[key] for key in ("namespace", "name", "uid")} | {"labels": template["metadata"].get("labels")}
    found = pod({"metadata": like, "spec": template["spec"]})
    return replace(found, node="", controller="DaemonSet", workload=f"DaemonSet {found}")


def budget(raw: Json) -> Budget | None:
    """Decode a disruption budget. Return None for one with no selector, as that covers no pod."""
    spec, status = raw.get("spec", {}), raw.get("status", {})
    if spec.get("selector") is None:
        return None
    healthy = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    return Budget(
        namespace=raw["metadata"]["namespace"],
        name=raw["metadata"]["name"],
        selector=constraints.label_selector(spec["selector"]),
        allowed=status.get("disruptionsAllowed", 0),
        evicts_unready=healthy or spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


@lru_cache(maxsize=1024)
def amount(resource: str, text: str) -> int:
    """Return a quantity of this resource as a whole number: CPU in millicores, and all else in its own unit."""
    try:
        return ceil(quantity.parse(text) * (1000 if resource == CPU else 1))
    except ValueError:  # the API server accepts more than it can count
        return _MORE_THAN_ANY_NODE_HAS


def last_transition(status: Json, kind: str) -> int | None:
    """Return the Unix time at which this condition of a pod or a Node last changed, or None if it does not say."""
    written = next(
        (each.get("lastTransitionTime") for each in status.get("conditions") or () if each["type"] == kind), None
    )
    return times.moment(written.replace("Z", "+00:00")) if written else None


def _controller(metadata: Json) -> Json | None:
    return next((each for each in metadata.get("ownerReferences") or () if each.get("controller")), None)


def _is_ready(status: Json) -> bool:
    return any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions") or ())


def _has_no_room(status: Json) -> bool:
    """Return whether the scheduler has tried a pod, found no room for it, and nominated no Node to preempt on."""
    reasons = [each.get("reason") for each in status.get("conditions") or () if each["type"] == "PodScheduled"]
    return reasons == ["Unschedulable"] and not status.get("nominatedNodeName")


def _placement(tolerations: Iterable[Json]) -> str | None:
    """Return the marker of the placement that put the pod there, which it carries as a toleration."""
    return next((each.get("value") for each in tolerations if each.get("key") == labels.PLACEMENT), None)


def _lasting_tolerations(tolerations: Iterable[Json]) -> tuple[Toleration, ...]:
    return tuple(_toleration(each) for each in tolerations if "tolerationSeconds" not in each)


def _claims(namespace: str, volumes: Iterable[Json]) -> tuple[str, ...]:
    """Return the PersistentVolumeClaims that a pod names, each with its namespace."""
    kind = "persistentVolumeClaim"
    return tuple(f"{namespace}/{each[kind]['claimName']}" for each in volumes if kind in each)


def _protection(metadata: Json) -> str:
    """Return the annotation by which a pod asks not to be disrupted, or "" if it has none."""
    annotations = metadata.get("annotations") or {}
    return next((key for key, value in _PROTECTIONS.items() if annotations.get(key) == value), "")


def _workload(metadata: Json, owner: Json | None) -> str:
    """Return what a pod belongs to, as in "Deployment web/shop". A pod with no controller stands for itself."""
    kind, name = (owner["kind"], owner["name"]) if owner else ("pod", metadata["name"])
    revision = (metadata.get("labels") or {}).get("pod-template-hash")
    if kind == "ReplicaSet" and revision and name.endswith(f"-{revision}"):
        kind, name = "Deployment", name.removesuffix(f"-{revision}")
    return f"{kind} {metadata['namespace']}/{name}"


def _is_named_as_a_volume_helper(metadata: Json) -> bool:
    return metadata["namespace"] == PROVISIONER_NAMESPACE and bool(_VOLUME_HELPER.fullmatch(metadata["name"]))


def _named_node(raw: Json) -> Affinity:
    """Return an affinity for the pod's Node if its template has a nodeName, as its replacement will have too.

    That shows in who wrote the field. The scheduler's binding leaves no such trace.
    """
    for entry in raw["metadata"].get("managedFields") or ():
        if entry.get("manager") == "kube-controller-manager" and "f:nodeName" in entry["fieldsV1"].get("f:spec", ()):
            return (constraints.equal_to({constraints.NODE_NAME: raw["spec"]["nodeName"]}),)
    return ()


def _in_any_namespace_that_may_match(peers: Peers) -> Peers:
    """Return an anti-affinity term without its conditions on namespaces' labels, which we do not read.

    It then keeps the pod apart from too many others, which errs on the safe side.
    """
    if not peers.namespace_selector:
        return peers
    return replace(peers, namespace_selector=tuple(r for r in peers.namespace_selector if r.key == NAMESPACE_NAME))


def _toleration(raw: Json) -> Toleration:
    value = None if raw.get("operator") == "Exists" else raw.get("value", "")
    return Toleration(raw.get("key", ""), raw.get("effect", ""), value)


def _requests(spec: Json) -> dict[str, int]:
    """Return what the scheduler sets aside: the containers and sidecars, or the largest init container if larger."""
    running: dict[str, int] = {}
    largest: dict[str, int] = {}
    for container in spec.get("initContainers") or ():
        starting = _plus(running, _asked(container))
        largest = _larger(largest, starting)
        running = starting if container.get("restartPolicy") == "Always" else running
    for container in spec["containers"]:
        running = _plus(running, _asked(container))
    whole_pod = _plus({}, spec.get("resources", {}).get("requests", {}))
    return _plus(_larger(running, largest) | whole_pod, spec.get("overhead", {}))


def _as_resized(spec: Json, status: Json) -> Json:
    """Return a pod's spec with the requests that the scheduler counts while the pod is being resized in place.

    A container counts with the larger of what it asks for and what it has. If the kubelet has found the resize
    infeasible, only what it has counts.
    """
    reports = (*(status.get("containerStatuses") or ()), *(status.get("initContainerStatuses") or ()))
    reported = {each["name"]: each for each in reports if "resources" in each}
    if not reported:
        return spec

    def resized(container: Json) -> Json:
        if (report := reported.get(container["name"])) is None:
            return container
        asked = container.get("resources", {}).get("requests", {})
        in_use, allocated = report["resources"].get("requests", {}), report.get("allocatedResources", {})
        if asked == in_use == allocated:
            return container
        counted = [in_use, allocated] if _resize_is_infeasible(status) else [asked, in_use, allocated]
        return container | {"resources": {"requests": _largest_quantities(counted)}}

    starting = spec.get("initContainers") or ()
    return spec | {
        "containers": [resized(each) for each in spec["containers"]],
        "initContainers": [resized(each) if each.get("restartPolicy") == "Always" else each for each in starting],
    }


def _resize_is_infeasible(status: Json) -> bool:
    conditions = status.get("conditions") or ()
    return any(each["type"] == "PodResizePending" and each.get("reason") == "Infeasible" for each in conditions)


def _largest_quantities(requests: Iterable[Json]) -> Json:
    """Return the largest quantity that any of these requests has of each resource."""
    largest: Json = {}
    for each in requests:
        for name, text in each.items():
            if name not in largest or amount(name, text) > amount(name, largest[name]):
                largest[name] = text
    return largest


def _asked(container: Json) -> Json:
    """Return a container's requests. A limit counts where there is no request, as in a template."""
    resources = container.get("resources", {})
    return {**resources.get("limits", {}), **resources.get("requests", {})}


def _plus(amounts: dict[str, int], quantities: Json) -> dict[str, int]:
    if not quantities:
        return amounts
    return amounts | {name: amounts.get(name, 0) + amount(name, text) for name, text in quantities.items()}


def _larger(one: dict[str, int], other: dict[str, int]) -> dict[str, int]:
    return one | {name: max(one.get(name, 0), number) for name, number in other.items()} if other else one


def _host_ports(spec: Json) -> tuple[tuple[str, str], ...]:
    """Return the ports of the node that a pod takes, each as its protocol and number with its address or "" for all."""
    sidecars = [each for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"]
    return tuple(
        (f"{port.get('protocol', 'TCP')}/{number}", "" if port.get("hostIP") == "0.0.0.0" else port.get("hostIP", ""))
        for container in spec["containers"] + sidecars
        for port in container.get("ports", ())
        if (number := port.get("hostPort") or (spec.get("hostNetwork") and port["containerPort"]))
    )


def _host_paths(spec: Json) -> tuple[str, ...]:
    """Return the directories on the node's disk that a pod may write to."""
    paths = {each["name"]: each["hostPath"] for each in spec.get("volumes") or () if "hostPath" in each}
    if not paths:
        return ()
    containers = (*spec["containers"], *spec.get("initContainers", ()))
    written = {
        mount["name"] for each in containers for mount in each.get("volumeMounts", ()) if not mount.get("readOnly")
    }
    return tuple(
        source["path"]
        for name, source in paths.items()
        if name in written
        and source.get("type") not in _NOT_FILES
        and not f"{source['path']}/".startswith(_NOT_ON_DISK)
    )


def _unchecked(spec: Json, peers: tuple[Peers, ...]) -> tuple[str, ...]:
    """Return in words what decides where this pod fits, and that we cannot check."""
    found = []
    if (scheduler := spec.get("schedulerName", "default-scheduler")) != "default-scheduler":
        found.append(f"the rules of its scheduler {scheduler}")
    if spec.get("resourceClaims"):
        found.append("its resource claims")
    if any(each.key != NAMESPACE_NAME for term in peers for each in term.namespace_selector or ()):
        found.append("a pod affinity that selects namespaces by their labels")
    return tuple(found)
