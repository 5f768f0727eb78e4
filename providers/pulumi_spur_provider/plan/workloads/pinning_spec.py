"""The inputs of a ZonePinning, with the admission rules that need nothing but them, and what it stores."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import PlainValidator

from ..model.stored import Document
from ..specs.inputs import AS_A_LIST, Count, Labels, Spec, Word, between
from ..syntax import labels, values
from ..syntax.diagnostics import quote, some

MAX_ZONES = 32
MAX_DEPTH = 16

_SPREAD_MODES = ("disabled", "preferred", "required")
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


def _zones(value: Any) -> tuple[str, ...]:
    """Return a user's `zones` in their order. Refuse too few, too many, or one that is listed twice."""
    zones = tuple(labels.checked_value(values.word(zone)) for zone in values.items(value))
    if not 0 < len(zones) <= MAX_ZONES:
        raise ValueError(f"has {len(zones)} entries, and takes 1 to {MAX_ZONES}")
    if repeated := [zone for zone, times in Counter(zones).items() if times > 1]:
        raise ValueError(f"lists {some(map(quote, repeated))} more than once")
    return zones


def _overrides(value: Any) -> dict[str, str]:
    """Return a user's `overrides` as a map of `<shard>-<node>` to a zone."""
    found: dict[str, str] = {}
    for key, zone in values.pairs(value).items():
        if not (numbers := re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9})", key)):
            raise values.InputError(f"{quote(key)} does not name a pod", 'Write "<shard>-<node>", such as "0-1".')
        pod = pod_name((int(numbers[1]), int(numbers[2])))
        if not zone:
            raise values.InputError(f"the zone of pod {pod} is blank", "Give it one, or leave the pod out.")
        if found.setdefault(pod, labels.checked_value(zone)) != zone:
            raise ValueError(f"pod {pod} is given two zones")
    return found


def _spread_modes(value: Any, depth: int = 0) -> tuple[str, ...]:
    """Return the modes other than Disabled, from one mode or from a map of them as a ValkeyCluster has."""
    if isinstance(value, dict | list | tuple) and depth < MAX_DEPTH:
        parts = value.values() if isinstance(value, dict) else value
        return tuple(sorted({mode for part in parts if part is not None for mode in _spread_modes(part, depth + 1)}))
    if (mode := values.text(value).lower()) not in _SPREAD_MODES:
        raise ValueError(f"{quote(value)} is not one of Disabled, Preferred, Required")
    return () if mode == "disabled" else (mode.title(),)


def _operator(value: Any) -> Any:
    """Refuse an operator that Kubernetes' selectors do not have."""
    if value not in _OPERATORS:
        raise ValueError(f"has the operator {quote(value)}, which is not one of {', '.join(_OPERATORS)}")
    return value


_READERS_BY_KEY: dict[str, Callable[[Any], Any]] = {
    "matchLabels": values.pairs,
    "values": lambda value: [values.text(entry) for entry in values.items(value)],
    "operator": _operator,
    "maxSkew": values.whole_number,
    "minDomains": values.whole_number,
    "weight": values.whole_number,
}


def _manifest(value: Any, key: str = "", depth: int = 0) -> Any:
    """Return a piece of a pod spec with Kubernetes' own keys, whether it was written with those or with Python's.

    `key` is the key that this value is under, which decides how it is read.
    """
    if depth > MAX_DEPTH:
        raise ValueError("is nested too deeply")
    if key in _READERS_BY_KEY:
        return _READERS_BY_KEY[key](value)
    if isinstance(value, dict):
        camel = {values.camel_case(name): entry for name, entry in value.items() if entry is not None}
        return {name: _manifest(entry, name, depth + 1) for name, entry in sorted(camel.items())}
    return [_manifest(entry, "", depth + 1) for entry in value] if isinstance(value, list | tuple) else value


def _affinity(value: Any) -> dict[str, Any]:
    """Return a user's `affinity` as a pod spec has it."""
    affinity = _manifest(value)
    if not isinstance(affinity, dict) or affinity.keys() - {"nodeAffinity", "podAffinity", "podAntiAffinity"}:
        raise ValueError("must be a map of node_affinity, pod_affinity and pod_anti_affinity, as in a pod spec")
    return affinity


def _constraints(value: Any) -> list[dict[str, Any]]:
    """Return a user's `topology_spread_constraints` as a pod spec has them."""
    constraints = _manifest([value] if isinstance(value, dict) else value)
    if not isinstance(constraints, list) or not all(isinstance(c, dict) and "topologyKey" in c for c in constraints):
        raise ValueError("must be a list of maps, each with a topology_key, as in a pod spec")
    return constraints


def _claim_name(value: Any) -> str:
    """Return a template for the names of PersistentVolumeClaims, and refuse one that gives an invalid name."""
    template = values.word(value)
    if not labels.is_dns_name(pvc_name(template, 0, 0)):
        raise values.InputError(
            f"{quote(template)} does not give a Kubernetes name", 'Write it like "data-cache-{shard}-{node}-0".'
        )
    return template


def pvc_name(template: str, shard: int, node: int) -> str:
    """Return the name of a pod's PersistentVolumeClaim."""
    return template.replace("{shard}", str(shard)).replace("{node}", str(node))


class Storage(Spec):
    """Where the PersistentVolumeClaims of a pinning's pods are to be found."""

    namespace: Word = "default"
    claim_name: Annotated[str, PlainValidator(_claim_name)] | None = None
    storage_class: Word | None = None


class PinningSpec(Spec):
    """The inputs of a ZonePinning."""

    zones: Annotated[tuple[str, ...], PlainValidator(_zones), AS_A_LIST] | None = None
    shards: Annotated[Count, between(1, values.MAX_PINNED_PODS)]
    replicas_per_shard: Annotated[Count, between(0, values.MAX_PINNED_PODS - 1)] = 0
    overrides: Annotated[dict[str, str], PlainValidator(_overrides)] = {}
    node_selector: Labels | None = None
    affinity: Annotated[dict[str, Any], PlainValidator(_affinity)] | None = None
    topology_spread_constraints: Annotated[list[dict[str, Any]], PlainValidator(_constraints)] | None = None
    zone_spread: Annotated[tuple[str, ...], PlainValidator(_spread_modes), AS_A_LIST] = ()
    storage: Storage | None = None


PodIndex = tuple[int, int]  # shard and node; node 0 is the primary


class Pinning(Document):
    """The plan of a ZonePinning, as Pulumi's state keeps it."""

    format: int = 2
    spec: PinningSpec
    pool: str | None = None

    @property
    def zones(self) -> dict[PodIndex, str]:
        """Each pod's zone. It depends on the pod's own numbers alone, so more shards or replicas move no pod."""
        zones = self.spec.zones or ()
        pods = [(s, n) for s in range(self.spec.shards) for n in range(self.spec.replicas_per_shard + 1)]
        overrides = self.spec.overrides
        return {pod: overrides.get(pod_name(pod), zones[sum(pod) % len(zones)]) for pod in pods} if zones else {}

    @property
    def named_zones(self) -> list[str]:
        """The zones of `zones`, and then those that only `overrides` has."""
        return list(dict.fromkeys([*(self.spec.zones or ()), *sorted(self.spec.overrides.values())]))

    @property
    def pods(self) -> dict[str, str]:
        """Each pod's zone, by `<shard>-<node>`."""
        return {pod_name(pod): zone for pod, zone in self.zones.items()}

    @property
    def zone_loss(self) -> dict[str, list[int]]:
        """For each zone, the shards that have every copy in it."""
        by_shard = defaultdict(set)
        for (shard, _), zone in self.zones.items():
            by_shard[shard].add(zone)
        lost: dict[str, list[int]] = {zone: [] for zone in self.named_zones}
        for shard, zones in by_shard.items():
            if len(zones) == 1:
                lost[min(zones)].append(shard)
        return lost

    def outputs(self) -> dict[str, Any]:
        """Return the resource's outputs."""
        return {"pods": self.pods, "zone_loss": self.zone_loss} | self.spec.model_dump(mode="json")


def pod_name(pod: PodIndex) -> str:
    """Return `<shard>-<node>`, by which inputs and outputs name a pod."""
    return f"{pod[0]}-{pod[1]}"
