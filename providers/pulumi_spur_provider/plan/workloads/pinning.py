"""The plan of a ZonePinning: a zone for each pod, and the reasons why one could never start there."""

from collections import Counter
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
from .pinning_spec import PinningSpec, Storage, claim_of

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_NAME = "metadata.name"
_NEVER_SET_LATER = (ZONE, labels.HOSTNAME, _NAME)

Pod = tuple[int, int]  # shard and node; node 0 is the primary


class Pinning(Document):
    spec: PinningSpec
    pool: str | None = None

    @property
    def zones(self) -> dict[Pod, str]:
        """More shards or replicas move no pod, as a zone depends on the pod's own numbers alone."""
        zones = self.spec.zones or ()
        pods = [(s, n) for s in range(self.spec.shards) for n in range(self.spec.replicas_per_shard + 1)]
        return {pod: zones[sum(pod) % len(zones)] for pod in pods} if zones else {}

    @property
    def pods(self) -> dict[str, str]:
        return {_name(pod): zone for pod, zone in self.zones.items()}

    @property
    def zone_loss(self) -> dict[str, list[int]]:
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
    """None stands for what could not be seen."""

    hosts: Mapping[str, Host] | None = None
    volumes: Sequence[Volume] | None = None
    storage_classes: Sequence[StorageClass] | None = None
    unseen: str = "there is no Kubernetes access"


def plan_pinning(plan: Pinning, before: Pinning | None, around: Surroundings, report: Report) -> None:
    spec = plan.spec
    if (pods := spec.shards * (spec.replicas_per_shard + 1)) > MAX_PINNED_PODS:
        report.error(
            f"would have {pods:,} pods, and the limit is {MAX_PINNED_PODS:,}. Lower shards or replicas_per_shard."
        )
        return
    if spec.zones is None:
        return
    if before and before.spec.zones not in (None, spec.zones):
        _refuse_edit(plan, before, around, report)
        return
    try:
        _check_pod_spec(plan, report)
        _check_hosts(plan, before, around, report)
    except (AttributeError, KeyError, TypeError):
        report.error("affinity is not laid out as in a pod spec. Compare it with `kubectl explain pod.spec.affinity`.")
    if spec.storage:
        _check_storage(plan, spec.storage, around, report)
    for zone, shards in plan.zone_loss.items():
        if shards:
            report.warn(
                f"losing zone {zone} loses every copy of shard {some(map(str, shards))}. Add replicas or zones."
            )
    if spec.shards > len(spec.zones):
        report.warn(f"{spec.shards} shards over {len(spec.zones)} zones: some primaries share a zone.")


def _name(pod: Pod) -> str:
    return f"{pod[0]}-{pod[1]}"


def _refuse_edit(plan: Pinning, before: Pinning, around: Surroundings, report: Report) -> None:
    old, new = before.zones, plan.zones
    moving = [pod for pod in old if new.get(pod, old[pod]) != old[pod]]
    moves = some((f"{_name(pod)} ({old[pod]} to {new[pod]})" for pod in moving), 40)
    storage = before.spec.storage or plan.spec.storage
    claims = _claims(storage, moving) if storage else {}
    if around.volumes is not None:
        existing = {volume.claim for volume in around.volumes if volume.bound}
        claims = {claim: pod for claim, pod in claims.items() if claim in existing}
    stranded = some((f"{claim} (in {old[pod]})" for claim, pod in claims.items()), 40)
    report.error(
        f"zones cannot change from {list(before.spec.zones or ())} to {list(plan.spec.zones or ())}. "
        + (f"These pods would move: {moves}. " if moving else "No pod would move today, but later ones would. ")
        + (f"These volumes would be stranded: {stranded}. " if claims else "")
        + "Put zones back. To move the store, set zones=None for one update, and then move it shard by shard."
    )


def _claims(storage: Storage, pods: Sequence[Pod]) -> dict[str, Pod]:
    template = storage.claim_name
    return {f"{storage.namespace}/{claim_of(template, *pod)}": pod for pod in pods} if template else {}


def _node_terms(spec: PinningSpec) -> list[list[Requirement]]:
    """Any one term must hold, and all of its requirements. No terms at all is no constraint."""
    required = (spec.affinity or {}).get("nodeAffinity", {}).get(_REQUIRED, {})
    return [
        [
            Requirement(entry["key"], entry["operator"], tuple(entry.get("values", ())))
            for entry in term.get("matchExpressions", []) + term.get("matchFields", [])
        ]
        for term in required.get("nodeSelectorTerms", [])
    ]


def _check_pod_spec(plan: Pinning, report: Report) -> None:
    spec, zones = plan.spec, plan.zones
    if spec.zone_spread:
        report.error(
            f"zone_spread is {some(spec.zone_spread)}, and pinning already fixes each zone. Set it to Disabled."
        )
    selector = spec.node_selector or {}
    if ZONE in selector:
        report.error(f"node_selector has {ZONE}, which pinning sets. Leave it out, even if its value agrees.")
    if plan.pool and selector.get(labels.POOL, plan.pool) != plan.pool:
        report.error(f"node_selector asks for another pool than {quote(plan.pool)}. Leave {labels.POOL} out.")

    terms = [[requirement for requirement in term if requirement.key == ZONE] for term in _node_terms(spec)]
    for zone in sorted(set(zones.values())):
        if terms and not any(all(requirement.holds({ZONE: zone}) for requirement in term) for term in terms):
            pods = some(_name(pod) for pod in zones if zones[pod] == zone)
            rule = " or ".join(" and ".join(map(str, term)) for term in terms)
            report.error(
                f"affinity requires {rule}, which rules out zone {zone} of pods {pods}. Take the zone out of it."
            )

    for term in (spec.affinity or {}).get("podAntiAffinity", {}).get(_REQUIRED, []):
        # We do not see the pods' labels. A term that mentions a shard is taken to mean the pod's own.
        per_shard = "shard" in str(term).lower()
        crowded = Counter((pod[0] if per_shard else 0, zone) for pod, zone in zones.items()).most_common(1)[0]
        if term.get("topologyKey") == ZONE and crowded[1] > 1:
            # One that names namespaces may well be about another store's pods.
            (report.warn if term.keys() & {"namespaces", "namespaceSelector"} else report.error)(
                f"affinity requires pods to be in different zones, and pinning puts {crowded[1]} in zone "
                f"{crowded[0][1]}. Keep them apart by {labels.HOSTNAME} instead."
            )
    for term in (spec.affinity or {}).get("podAffinity", {}).get(_REQUIRED, []):
        if term.get("topologyKey") == ZONE and len(set(zones.values())) > 1:
            report.warn(
                "affinity requires a zone that has certain pods. Pinned pods cannot start in one that has none."
            )

    for constraint in spec.topology_spread_constraints or []:
        if constraint["topologyKey"] == ZONE and constraint.get("whenUnsatisfiable") == "ScheduleAnyway":
            report.warn("topology_spread_constraints prefers a spread over zones, which does nothing beside pinning.")
        elif constraint["topologyKey"] == ZONE:
            report.error(
                "topology_spread_constraints requires a spread over zones. A pinned pod has one zone to choose from, "
                f"so that can only keep it from starting. Spread over {labels.HOSTNAME} instead."
            )


def _check_hosts(plan: Pinning, before: Pinning | None, around: Surroundings, report: Report) -> None:
    if around.hosts is None:
        report.note(f"did not check that each zone has a node, as {around.unseen}.")
        return
    spec, in_use = plan.spec, set(plan.zones.values())
    where = f"pool {quote(plan.pool)}" if plan.pool else "the cluster"
    known = {host.zone for host in around.hosts.values() if host.zone}
    selector, terms = spec.node_selector or {}, _node_terms(spec)
    final = [[requirement for requirement in term if requirement.key in _NEVER_SET_LATER] for term in terms]
    for zone in spec.zones or ():
        hosts = [host for host in around.hosts.values() if host.zone == zone]
        suitable = [host for host in hosts if host.has(selector) and _admits(terms, host)]
        if not hosts:
            accepted = before is not None and before.spec.zones is not None
            advice = "Keep or add one there." if accepted else hint(zone, known, "zones with nodes")
            say = report.warn if accepted and zone not in in_use else report.error
            say(f"zone {quote(zone)} has no node in {where} once this update is applied. {advice}")
        elif zone in in_use and not report.errors and not any(_admits(final, host) for host in hosts):
            report.error(f"affinity names nodes, and none of them is in zone {zone}. Add one there, or leave that out.")
        elif not suitable:  # no error, as others can label a Node once it has joined
            report.warn(f"no node in zone {zone} has the labels yet that node_selector and affinity ask for.")
        elif not plan.pool and all(host.repels for host in suitable):
            report.warn(f"every node in zone {zone} is in a tainted pool. Pass pool=, so that the pods tolerate it.")


def _admits(terms: list[list[Requirement]], host: Host) -> bool:
    facts = host.labels | {_NAME: host.node}
    return not terms or any(all(requirement.holds(facts) for requirement in term) for term in terms)


def _check_storage(plan: Pinning, storage: Storage, around: Surroundings, report: Report) -> None:
    zones = plan.zones
    claims = _claims(storage, list(zones))
    if storage.claim_name and len(claims) < len(zones):
        report.error("storage.claim_name gives several pods one claim. Put {shard} and {node} in it.")
        return
    if around.volumes is None or around.storage_classes is None:
        report.warn(f"volumes could not be checked, as {around.unseen}.")
        return
    if not storage.claim_name:
        report.warn("volumes could not be checked, as storage has no claim_name.")
    zone_of = {host.node: host.zone for host in (around.hosts or {}).values()}
    for volume in around.volumes:
        if volume.bound and (pod := claims.get(volume.claim)):
            places = volume.zones or tuple(sorted({zone for node in volume.nodes if (zone := zone_of.get(node))}))
            if places and zones[pod] not in places:
                report.error(
                    f"pod {_name(pod)} is pinned to zone {zones[pod]}, and its claim {volume.claim} is bound to volume "
                    f"{volume.name} in {some(places)}. Order zones as the volumes lie, or move the shard."
                )
            elif volume.nodes and not places:
                report.warn(
                    f"claim {volume.claim} is local to {some(volume.nodes)}, which its pod may not be able to use."
                )

    classes = around.storage_classes
    chosen = [c for c in classes if (c.name == storage.storage_class if storage.storage_class else c.default)]
    if not chosen:
        wanted = f"StorageClass {quote(storage.storage_class)}" if storage.storage_class else "default StorageClass"
        report.warn(f"the binding of volumes could not be checked, as there is no {wanted} yet.")
    for storage_class in chosen:
        if not storage_class.waits_for_pod:
            report.error(
                f"StorageClass {quote(storage_class.name)} has Immediate binding, so a volume gets its zone before its "
                "pod does. Use one with volumeBindingMode: WaitForFirstConsumer."
            )
