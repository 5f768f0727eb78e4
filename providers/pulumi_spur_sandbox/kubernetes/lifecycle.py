"""What Kubernetes does to the Node and the pods of a kubelet that falls silent, in simulated time.

This stands in for the node lifecycle and taint eviction controllers, which go by the wall clock.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pulumi_spur_provider.kubernetes.api import CONFLICT, NOT_FOUND, Api, Json, path
from pulumi_spur_provider.plan.syntax.labels import ZONE

from ..host.clock import Clock
from .kubelet import Kubelet, timestamp
from .objects import LEASES, NODES, PODS, ignoring_status, pod_path, set_pod_condition

GRACE_SECONDS = 50
UNREACHABLE = "node.kubernetes.io/unreachable"

_LAST_HEARD_SECONDS = 600  # on the wall clock, as that is what readers of a Lease compare it with
_SMALL_ZONE = 50
_OUTAGE_NODES = 3
_OUTAGE_SHARE = 0.55


@dataclass
class _Silence:
    noticed_at: float
    is_over: bool = False
    tolerated_since: dict[str, float] = field(default_factory=dict)  # for each pod, by its UID


class NodeLifecycle:
    """Makes no request while no kubelet is silent. Not safe between threads: `Kubelets` holds its lock."""

    def __init__(self, api: Api, clock: Clock) -> None:
        self._api, self._clock = api, clock
        self._silences: dict[Kubelet, _Silence] = {}

    def lose(self, kubelet: Kubelet, grace: int) -> None:
        """Note that a kubelet has fallen silent, which Kubernetes notices after `grace` seconds."""
        noticed_at = self._clock.seconds() + grace
        if (silence := self._silences.get(kubelet)) and not silence.is_over:
            silence.noticed_at = min(silence.noticed_at, noticed_at)
        elif kubelet.node_uid:
            self._silences[kubelet] = _Silence(noticed_at)

    def hear(self, kubelet: Kubelet) -> None:
        """Note that a kubelet has reported. If it was silent, its Node loses the taints."""
        if silence := self._silences.get(kubelet):
            silence.is_over = True
            self.sync()

    def forget_all(self) -> None:
        self._silences.clear()

    def sync(self) -> None:
        """Do whatever is due. A write that meets another is made again by the next call."""
        now = self._clock.seconds()
        due = {kubelet: each for kubelet, each in self._silences.items() if each.is_over or each.noticed_at <= now}
        if not due:
            return
        nodes = {node["metadata"]["uid"]: node for node in self._api.list(NODES)}
        silent = {kubelet.node_uid for kubelet, silence in due.items() if not silence.is_over}
        ready = {uid for uid, node in nodes.items() if _ready_status(node) == "True" and uid not in silent}
        spared_zones = _zones_in_an_outage(nodes.values(), ready)
        for kubelet, silence in due.items():
            node = nodes.get(kubelet.node_uid)
            with ignoring_status(NOT_FOUND, CONFLICT):
                if node is None:
                    del self._silences[kubelet]
                elif silence.is_over:
                    self._set_taints(node, [])
                    del self._silences[kubelet]
                else:
                    was_evicting = "NoExecute" in _unreachable_effects(node)
                    evicts = bool(ready) and (was_evicting or _zone(node) not in spared_zones)
                    self._sync_silent_node(node, kubelet, silence, evicts=evicts)

    def _sync_silent_node(self, node: Json, kubelet: Kubelet, silence: _Silence, *, evicts: bool) -> None:
        if _ready_status(node) != "Unknown":
            node = self._mark_unknown(kubelet.node_name)
        self._set_taints(node, ["NoSchedule", "NoExecute"] if evicts else ["NoSchedule"])
        if not evicts:
            silence.tolerated_since.clear()
        now = self._clock.seconds()
        for pod in self._api.list(PODS, fieldSelector=f"spec.nodeName={kubelet.node_name}"):
            uid = pod["metadata"]["uid"]
            with ignoring_status(NOT_FOUND, CONFLICT):
                if _ready_status(pod) == "True":
                    pod = set_pod_condition(self._api, pod, "Ready", "False")
                    kubelet.unready_pods.add(uid)
                if evicts and now >= silence.tolerated_since.setdefault(uid, now) + _toleration_seconds(pod):
                    self._evict(pod)

    def _mark_unknown(self, name: str) -> Json:
        """Leave a Node's status and its Lease as ten minutes of silence would. Return the Node."""
        last_heard = timestamp(_LAST_HEARD_SECONDS)
        with ignoring_status(NOT_FOUND):
            self._api.patch(path(LEASES, name), {"spec": {"renewTime": last_heard}})
            # The API server has just noted that write with its own time, which it does not let anyone change.
            self._api.patch(path(LEASES, name), {"metadata": {"managedFields": [{}]}})
        unknown = {
            "type": "Ready",
            "status": "Unknown",
            "reason": "NodeStatusUnknown",
            "message": "the kubelet no longer reports",
            "lastHeartbeatTime": last_heard,
        }
        return self._api.patch(f"{path(NODES, name)}/status", {"status": {"conditions": [unknown]}})

    def _set_taints(self, node: Json, effects: list[str]) -> None:
        """Give a Node the taint `unreachable` with just these effects. Its other taints stay."""
        if _unreachable_effects(node) == set(effects):
            return
        others = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != UNREACHABLE]
        ours = [{"key": UNREACHABLE, "effect": effect, "timeAdded": timestamp()} for effect in effects]
        unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
        self._api.patch(
            path(NODES, node["metadata"]["name"]), {"metadata": unchanged, "spec": {"taints": others + ours}}
        )

    def _evict(self, pod: Json) -> None:
        """Delete a pod, whatever its disruption budget says. It stays Terminating until a kubelet confirms that."""
        if "deletionTimestamp" not in pod["metadata"]:
            set_pod_condition(self._api, pod, "DisruptionTarget", "True", reason="DeletionByTaintManager")
            self._api.request("DELETE", pod_path(pod), {"preconditions": {"uid": pod["metadata"]["uid"]}})


def _ready_status(node_or_pod: Json) -> str | None:
    conditions = node_or_pod["status"].get("conditions", ())
    return next((each["status"] for each in conditions if each["type"] == "Ready"), None)


def _unreachable_effects(node: Json) -> set[str]:
    return {taint["effect"] for taint in node["spec"].get("taints", ()) if taint["key"] == UNREACHABLE}


def _zone(node: Json) -> str:
    return str(node["metadata"].get("labels", {}).get(ZONE, ""))


def _zones_in_an_outage(nodes: Iterable[Json], ready: Collection[str]) -> set[str]:
    """Return the zones in which Kubernetes starts no more evictions: small ones that have lost most Nodes, but not all.

    `ready` has the UIDs of the Ready Nodes.
    """
    by_zone = defaultdict(list)
    for node in nodes:
        by_zone[_zone(node)].append(node["metadata"]["uid"] in ready)
    zones = set()
    for zone, are_ready in by_zone.items():
        size, lost = len(are_ready), are_ready.count(False)
        if size <= _SMALL_ZONE and _OUTAGE_NODES <= lost < size and lost / size >= _OUTAGE_SHARE:
            zones.add(zone)
    return zones


def _toleration_seconds(pod: Json) -> float:
    """Return how long a pod may stay on an unreachable Node. The first toleration that matches decides."""
    for toleration in pod["spec"].get("tolerations", ()):
        matches_key = toleration.get("key", UNREACHABLE) == UNREACHABLE and not toleration.get("value")
        if matches_key and toleration.get("effect", "NoExecute") == "NoExecute":
            return float(toleration.get("tolerationSeconds", math.inf))
    return 0
