"""The plan of a ZonePinning: a zone for each pod, and the reasons why one could never start there."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..model.objects import StorageClass, Volume
from ..model.stored import Document
from ..syntax import labels
from ..syntax.diagnostics import Report, hint, quote, some
from ..syntax.labels import ZONE, Requirement
from ..syntax.values import MAX_PINNED_PODS
from .hosting import Host
from .pinning_spec import PinningSpec, Storage, pvc_name

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_NAME = "metadata.name"
_FIXED_KEYS = (ZONE, labels.HOSTNAME, _NAME)  # unlike other labels, these will not be set on a Node later

PodIndex = tuple[int, int]  # shard and node; node 0 is the primary


class Pinning(Document):
    spec: PinningSpec
    pool: str | None = None

    @property
    def zones(self) -> dict[PodIndex, str]:
        """Each pod's zone. It depends on the pod's own numbers alone, so more shards or replicas move no pod."""
        zones = self.spec.zones or ()
        pods = [(s, n) for s in range(self.spec.shards) for n in range(self.spec.replicas_per_shard + 1)]
        return {pod: zones[sum(pod) % len(zones)] for pod in pods} if zones else {}

    @property
    def pods(self) -> dict[str, str]:
        return {_pod_name(pod): zone for pod, zone in self.zones.items()}

    @property
    def zone_loss(self) -> dict[str, list[int]]:
        """For each zone, the shards that have every copy in it."""
        zones = self.spec.zones or ()
        lost: dict[str, list[int]] = {zone: [] for zone in zones}
        if zones and (len(zones) == 1 or not self.spec.replicas_per_shard):  # else a shard's first two differ
            for shard in range(self.spec.shards):
                lost[zones[shard % len(zones)]].append(shard)
        return lost

    def outputs(self) -> dict[str, Any]:
        return {"pods": self.pods, "zone_loss": self.zone_loss} | self.spec.model_dump(mode="json")


@dataclass(frozen=True)
class Surroundings:
    """What was read of the cluster. A field is None if it could not be read, and `unseen` then says why."""

    hosts: Mapping[str, Host] | None = None
    volumes: Sequence[Volume] | None = None
    storage_classes: Sequence[StorageClass] | None = None
    unseen: str = "there is no Kubernetes access"


def plan_pinning(plan: Pinning, before: Pinning | None, observed: Surroundings, report: Report) -> None:
    spec = plan.spec
    if (pods := spec.shards * (spec.replicas_per_shard + 1)) > MAX_PINNED_PODS:
        report.error(
            f"would have {pods:,} pods, and the limit is {MAX_PINNED_PODS:,}.",
            "Lower shards or replicas_per_shard.",
            code="too-many-pods",
            input="shards",
        )
        return
    if spec.zones is None:
        return
    if before and before.spec.zones not in (None, spec.zones):
        _refuse_zone_change(plan, before, observed, report)
        return
    try:
        _check_zone_inputs(plan, report)
        _check_node_affinity(plan, report)
        _check_pod_affinity(plan, report)
        _check_spread_constraints(spec, report)
        _check_hosts(plan, before, observed, report)
    except (AttributeError, KeyError, TypeError):
        report.error(
            "affinity is not laid out as in a pod spec.",
            "Compare it with `kubectl explain pod.spec.affinity`.",
            code="invalid-input",
            input="affinity",
        )
    if spec.storage:
        _check_storage(plan, spec.storage, observed, report)
    if losses := [
        f"losing zone {zone} loses every copy of shard {some(map(str, shards))}"
        for zone, shards in plan.zone_loss.items()
        if shards
    ]:
        report.warn(
            f"{'; '.join(losses)}.", "Add replicas or zones.", code="shard-in-one-zone", input="replicas_per_shard"
        )
    if spec.shards > len(spec.zones):
        report.warn(
            f"{spec.shards} shards over {len(spec.zones)} zones: some primaries share a zone.",
            code="primaries-share-zone",
            input="zones",
        )


def _either(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}" if len(words) > 1 else words[0]


def _pod_name(pod: PodIndex) -> str:
    return f"{pod[0]}-{pod[1]}"


def _refuse_zone_change(plan: Pinning, before: Pinning, observed: Surroundings, report: Report) -> None:
    old, new = before.zones, plan.zones
    moving = [pod for pod in old if new.get(pod, old[pod]) != old[pod]]
    moves = some((f"{_pod_name(pod)} ({old[pod]} to {new[pod]})" for pod in moving), 40)
    storage = before.spec.storage or plan.spec.storage
    pvcs = _pvcs(storage, moving) if storage else {}
    if observed.volumes is not None:
        existing = {volume.claim for volume in observed.volumes if volume.bound}
        pvcs = {claim: pod for claim, pod in pvcs.items() if claim in existing}
    stranded = some((f"{claim} (in {old[pod]})" for claim, pod in pvcs.items()), 40)
    summary = f"zones cannot change from {list(before.spec.zones or ())} to {list(plan.spec.zones or ())}."
    summary += f" These pods would move: {moves}." if moving else " No pod would move today, but later ones would."
    if pvcs:
        summary += f" These volumes would be stranded: {stranded}."
    fix = "Put zones back. To move the store, set zones=None for one update, and then move it shard by shard."
    report.error(summary, fix, code="zones-changed", input="zones")


def _pvcs(storage: Storage, pods: Sequence[PodIndex]) -> dict[str, PodIndex]:
    """The pods by their PersistentVolumeClaims, as `namespace/name`."""
    template = storage.claim_name
    return {f"{storage.namespace}/{pvc_name(template, *pod)}": pod for pod in pods} if template else {}


def _node_terms(spec: PinningSpec) -> list[list[Requirement]]:
    """The terms of the required node affinity. A node must meet every requirement of one, if there are any."""
    required = (spec.affinity or {}).get("nodeAffinity", {}).get(_REQUIRED, {})
    return [
        [
            Requirement(entry["key"], entry["operator"], tuple(entry.get("values", ())))
            for entry in term.get("matchExpressions", []) + term.get("matchFields", [])
        ]
        for term in required.get("nodeSelectorTerms", [])
    ]


def _check_zone_inputs(plan: Pinning, report: Report) -> None:
    """Refuse inputs that set what the pinning itself sets."""
    spec, selector = plan.spec, plan.spec.node_selector or {}
    if spec.zone_spread:
        report.error(
            f"zone_spread is {some(spec.zone_spread)}, and pinning already fixes each zone.",
            "Set it to Disabled.",
            code="zone-spread-conflict",
            input="zone_spread",
        )
    if ZONE in selector:
        report.error(
            f"node_selector has {ZONE}, which pinning sets.",
            "Leave it out, even if its value agrees.",
            code="node-selector-sets-zone",
            input="node_selector",
        )
    if plan.pool and selector.get(labels.POOL, plan.pool) != plan.pool:
        report.error(
            f"node_selector asks for a pool other than {quote(plan.pool)}.",
            f"Leave {labels.POOL} out.",
            code="node-selector-pool-conflict",
            input="node_selector",
        )


def _check_node_affinity(plan: Pinning, report: Report) -> None:
    terms = [[requirement for requirement in term if requirement.key == ZONE] for term in _node_terms(plan.spec)]
    zones, ruled_out = plan.zones, []
    for zone in sorted(set(zones.values())):
        if terms and not any(all(requirement.holds({ZONE: zone}) for requirement in term) for term in terms):
            ruled_out.append(f"zone {zone} of pods {some(_pod_name(pod) for pod in zones if zones[pod] == zone)}")
    if ruled_out:
        rule = " or ".join(" and ".join(map(str, term)) for term in terms)
        report.error(
            f"affinity requires {rule}, which rules out {' and '.join(ruled_out)}.",
            "Take the zone requirement out of it.",
            code="affinity-excludes-zone",
            input="affinity",
        )


def _check_pod_affinity(plan: Pinning, report: Report) -> None:
    affinity, zones = plan.spec.affinity or {}, plan.zones

    def zone_terms(kind: str) -> list[dict[str, Any]]:
        return [term for term in affinity.get(kind, {}).get(_REQUIRED, []) if term.get("topologyKey") == ZONE]

    conflicts = []
    for term in zone_terms("podAntiAffinity"):
        # A term that mentions a shard is taken to cover only the pod's own shard, as the pods' labels are not known.
        per_shard = "shard" in str(term).lower()
        (_, zone), pods = Counter((pod[0] if per_shard else 0, zone) for pod, zone in zones.items()).most_common(1)[0]
        if pods > 1:
            # A term that names namespaces only gets a warning, as it may be about another store's pods.
            conflicts.append((not term.keys() & {"namespaces", "namespaceSelector"}, pods, zone))
    if conflicts:
        is_certain, pods, zone = max(conflicts)
        add = report.error if is_certain else report.warn
        add(
            f"affinity requires pods to be in different zones, and pinning puts {pods} in zone {zone}.",
            f"Keep them apart by {labels.HOSTNAME} instead.",
            code="zone-anti-affinity-conflict",
            input="affinity",
        )
    if zone_terms("podAffinity") and len(set(zones.values())) > 1:
        report.warn(
            "affinity requires a zone that has certain pods. Pinned pods cannot start in one that has none.",
            "Run those pods in every zone, or make the affinity preferred.",
            code="zone-pod-affinity",
            input="affinity",
        )


def _check_spread_constraints(spec: PinningSpec, report: Report) -> None:
    modes = [c.get("whenUnsatisfiable") for c in spec.topology_spread_constraints or [] if c["topologyKey"] == ZONE]
    if "ScheduleAnyway" in modes:
        report.warn(
            "topology_spread_constraints prefers a spread over zones, which does nothing beside pinning.",
            "Leave that constraint out.",
            code="zone-spread-ignored",
            input="topology_spread_constraints",
        )
    if any(mode != "ScheduleAnyway" for mode in modes):
        report.error(
            "topology_spread_constraints requires a spread over zones. A pinned pod has one zone to choose from, "
            "so that can only keep it from starting.",
            f"Spread over {labels.HOSTNAME} instead.",
            code="zone-spread-conflict",
            input="topology_spread_constraints",
        )


def _check_hosts(plan: Pinning, before: Pinning | None, observed: Surroundings, report: Report) -> None:
    if observed.hosts is None:
        report.note(f"did not check that each zone has a node, as {observed.unseen}.", code="zones-not-checked")
        return
    by_zone: dict[str, dict[str, Host]] = defaultdict(dict)
    for name, host in observed.hosts.items():
        if host.zone:
            by_zone[host.zone][name] = host
    _check_empty_zones(plan, before, set(by_zone), report)

    spec, in_use = plan.spec, set(plan.zones.values())
    selector, terms = spec.node_selector or {}, _node_terms(spec)
    fixed = [[requirement for requirement in term if requirement.key in _FIXED_KEYS] for term in terms]
    unnamed, unlabelled, tainted = [], [], []
    for zone in (zone for zone in spec.zones or () if zone in by_zone):
        hosts = by_zone[zone].values()
        suitable = [host for host in hosts if host.has(selector) and _matches_terms(terms, host)]
        if zone in in_use and not report.errors and not any(_matches_terms(fixed, host) for host in hosts):
            unnamed.append(zone)
        elif not suitable:
            unlabelled.append(zone)
        elif not plan.pool and all(host.repels for host in suitable):
            tainted.append(zone)

    def nodes_in(zones: list[str]) -> list[str]:
        return [name for zone in zones for name in by_zone[zone]]

    if unnamed:
        report.error(
            f"affinity names nodes, and none of them is in zone {_either(unnamed)}.",
            "Add one there, or leave that out.",
            code="affinity-excludes-zone",
            input="affinity",
        )
    if unlabelled:  # only a warning, as others can label a Node once it has joined
        report.warn(
            f"no node in zone {_either(unlabelled)} has the labels yet that node_selector and affinity ask for.",
            "Label a Node there, or its pods stay Pending.",
            code="zone-lacks-labels",
            nodes=nodes_in(unlabelled),
        )
    if tainted:
        report.warn(
            f"every node in zone {_either(tainted)} is in a tainted pool.",
            "Pass pool=, so that the pods tolerate it.",
            code="zone-is-tainted",
            nodes=nodes_in(tainted),
            input="pool",
        )


def _check_empty_zones(plan: Pinning, before: Pinning | None, with_nodes: set[str], report: Report) -> None:
    """A zone without a node is an error, unless it was accepted before and no pod is pinned to it."""
    accepted = before is not None and before.spec.zones is not None
    empty = [zone for zone in plan.spec.zones or () if zone not in with_nodes]
    in_use = set(plan.zones.values())
    unused = [zone for zone in empty if accepted and zone not in in_use]
    where = f"pool {quote(plan.pool)}" if plan.pool else "the cluster"
    for add, zones in ((report.error, [zone for zone in empty if zone not in unused]), (report.warn, unused)):
        if zones:
            listed = ", ".join(map(quote, zones))
            subject = f"zone {listed} has" if len(zones) == 1 else f"zones {listed} have"
            hints = dict.fromkeys(hint(zone, with_nodes, "zones with nodes") for zone in zones)
            add(
                f"{subject} no node in {where} once this update is applied.",
                "Keep or add one there." if accepted else " ".join(hints),
                code="zone-has-no-node",
                input="zones",
            )


def _matches_terms(terms: list[list[Requirement]], host: Host) -> bool:
    facts = host.labels | {_NAME: host.node}
    return not terms or any(all(requirement.holds(facts) for requirement in term) for term in terms)


def _check_storage(plan: Pinning, storage: Storage, observed: Surroundings, report: Report) -> None:
    zones = plan.zones
    pvcs = _pvcs(storage, list(zones))
    if storage.claim_name and len(pvcs) < len(zones):
        report.error(
            "storage.claim_name gives several pods one claim.",
            "Put {shard} and {node} in it.",
            code="volume-claim-shared",
            input="storage.claim_name",
        )
        return
    if observed.volumes is None or observed.storage_classes is None:
        report.warn(f"volumes could not be checked, as {observed.unseen}.", code="volumes-not-checked")
        return
    if not storage.claim_name:
        report.warn(
            "volumes could not be checked, as storage has no claim_name.",
            "Set it.",
            code="volumes-not-checked",
            input="storage.claim_name",
        )
    _check_volumes({pvc: (pod, zones[pod]) for pvc, pod in pvcs.items()}, observed, report)
    _check_storage_class(storage, observed.storage_classes, report)


def _check_volumes(pinned: Mapping[str, tuple[PodIndex, str]], observed: Surroundings, report: Report) -> None:
    """`pinned` has the pod and the zone of each PersistentVolumeClaim."""
    zone_of = {host.node: host.zone for host in (observed.hosts or {}).values()}
    misplaced, zoneless = [], []
    for volume in observed.volumes or ():
        if not volume.bound or volume.claim not in pinned:
            continue
        pod, pod_zone = pinned[volume.claim]
        zones = volume.zones or tuple(sorted({zone for node in volume.nodes if (zone := zone_of.get(node))}))
        if zones and pod_zone not in zones:
            misplaced.append(
                f"pod {_pod_name(pod)} is pinned to zone {pod_zone}, and its claim {volume.claim} is bound to volume "
                f"{volume.name} in {some(zones)}"
            )
        elif volume.nodes and not zones:
            zoneless.append(f"claim {volume.claim} is local to {some(volume.nodes)}")
    if misplaced:
        report.error(
            f"{'; '.join(misplaced)}.",
            "Order zones to match the volumes, or move the shard.",
            code="volume-in-wrong-zone",
            input="zones",
        )
    if zoneless:
        report.warn(
            f"{'; '.join(zoneless)}. No zone is known there, so a pinned pod may not be able to use its volume.",
            code="volume-zone-unknown",
        )


def _check_storage_class(storage: Storage, classes: Sequence[StorageClass], report: Report) -> None:
    chosen = [c for c in classes if (c.name == storage.storage_class if storage.storage_class else c.default)]
    if not chosen:
        wanted = f"StorageClass {quote(storage.storage_class)}" if storage.storage_class else "default StorageClass"
        report.warn(
            f"the binding of volumes could not be checked, as there is no {wanted} yet.",
            code="storage-class-not-found",
            input="storage.storage_class",
        )
    if immediate := [quote(storage_class.name) for storage_class in chosen if not storage_class.waits_for_pod]:
        report.error(
            f"StorageClass {_either(immediate)} has Immediate binding, so a volume gets its zone before its pod does.",
            "Use one with volumeBindingMode: WaitForFirstConsumer.",
            code="immediate-volume-binding",
            input="storage.storage_class",
        )
