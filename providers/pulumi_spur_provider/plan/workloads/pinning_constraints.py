"""Whether pinned pods can start where they are pinned, given what else they require."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from ..model import constraints
from ..model.constraints import NODE_NAME, REQUIRED, Affinity
from ..scheduling.hosting import Host
from ..syntax import labels
from ..syntax.diagnostics import Report, count, either, hint, quote, some
from ..syntax.labels import ZONE
from . import short_pools
from .pinning_spec import Pinning, PinningSpec, pod_name
from .pinning_surroundings import Surroundings

_FIXED_KEYS = (ZONE, labels.HOSTNAME, NODE_NAME)  # unlike other labels, these will not be set on a Node later


def check(plan: Pinning, before: Pinning | None, observed: Surroundings, report: Report) -> None:
    """Report each selector, affinity, spread constraint or lack of nodes that keeps a pinned pod from starting."""
    try:
        _check_zone_inputs(plan, report)
        _check_node_affinity(plan, report)
        _check_pod_affinity(plan, report)
        _check_spread_constraints(plan.spec, report)
        if observed.hosts is None:
            report.note(f"did not check that each zone has a node, as {observed.unseen}.", code="zones-not-checked")
        else:
            errors_before = len(report.errors)
            _check_hosts(plan, before, observed.hosts, report)
            if observed.short_pools:  # an automatic step took the nodes away, so their lack is only a warning
                report.warnings += short_pools.excused(report.errors[errors_before:], observed.short_pools)
                del report.errors[errors_before:]
        _note_what_is_not_checked(plan.spec, report)
    except (AttributeError, KeyError, TypeError):
        report.error(
            "affinity is not laid out as in a pod spec.",
            "Compare it with `kubectl explain pod.spec.affinity`.",
            code="invalid-input",
            input="affinity",
        )


def _node_terms(spec: PinningSpec, keys: tuple[str, ...] = ()) -> Affinity:
    """Return the required node affinity. With `keys`, return only what it requires of those."""
    terms = constraints.required_of_nodes({"affinity": spec.affinity})
    return tuple(tuple(each for each in term if not keys or each.key in keys) for term in terms)


def _pod_terms(spec: PinningSpec, kind: str) -> list[dict[str, Any]]:
    """Return the required terms of `podAffinity` or `podAntiAffinity`."""
    return list((spec.affinity or {}).get(kind, {}).get(REQUIRED, []))


def _pods_to_keep_apart(plan: Pinning, term: dict[str, Any]) -> dict[str, int]:
    """Return, for each zone, the most pods there that this anti-affinity term keeps apart from each other.

    The pods' labels are not known. So a term is taken to cover the whole store or, if it mentions a shard, each shard.
    """
    per_shard = "shard" in str(term).lower()
    together = Counter((pod[0] if per_shard else 0, zone) for pod, zone in plan.zones.items())
    return {zone: pods for (_, zone), pods in sorted(together.items(), key=lambda entry: entry[1])}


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
    """Refuse a node affinity that rules out a zone that pods are pinned to."""
    terms = _node_terms(plan.spec, (ZONE,))
    zones, ruled_out = plan.zones, []
    for zone in sorted(set(zones.values())):
        if not constraints.admits(terms, "", {ZONE: zone}):
            ruled_out.append(f"zone {zone} of pods {some(pod_name(pod) for pod in zones if zones[pod] == zone)}")
    if ruled_out:
        report.error(
            f"affinity requires {constraints.in_words(terms)}, which rules out {' and '.join(ruled_out)}.",
            "Take the zone requirement out of it.",
            code="affinity-excludes-zone",
            input="affinity",
        )


def _check_pod_affinity(plan: Pinning, report: Report) -> None:
    """Report a pod affinity or anti-affinity by zone that pinned pods may be unable to meet."""

    def zone_terms(kind: str) -> list[dict[str, Any]]:
        return [term for term in _pod_terms(plan.spec, kind) if term.get("topologyKey") == ZONE]

    conflicts = []
    for term in zone_terms("podAntiAffinity"):
        zone, pods = max(sorted(_pods_to_keep_apart(plan, term).items()), key=lambda entry: entry[1])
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
    if zone_terms("podAffinity") and len(set(plan.zones.values())) > 1:
        report.warn(
            "affinity requires a zone that has certain pods. Pinned pods cannot start in one that has none.",
            "Run those pods in every zone, or make the affinity preferred.",
            code="zone-pod-affinity",
            input="affinity",
        )


def _check_spread_constraints(spec: PinningSpec, report: Report) -> None:
    """Refuse a required spread over zones, and warn of a preferred one."""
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


def _check_hosts(plan: Pinning, before: Pinning | None, every_host: Mapping[str, Host], report: Report) -> None:
    """Check that each zone has a node which its pinned pods can use."""
    by_zone: dict[str, dict[str, Host]] = defaultdict(dict)
    for name, host in every_host.items():
        if host.zone:
            by_zone[host.zone][name] = host
    _check_empty_zones(plan, before, set(by_zone), report)

    zones = {zone: by_zone[zone] for zone in plan.named_zones if zone in by_zone}
    # After another error, such as an affinity that rules out a zone, this one would only repeat it.
    ruled_out = [] if report.errors else _zones_ruled_out_by_name(plan, zones)
    unlabelled, tainted, usable = _sort_zones(plan, {zone: zones[zone] for zone in zones if zone not in ruled_out})
    _check_room_apart(plan, usable, report)

    def nodes_in(zones: list[str]) -> list[str]:
        return [name for zone in zones for name in by_zone[zone]]

    if ruled_out:
        report.error(
            f"affinity names nodes, and none of them is in zone {either(ruled_out)}.",
            "Name a node in each zone, or take the names out of affinity.",
            code="affinity-excludes-zone",
            input="affinity",
        )
    if unlabelled:  # only a warning, as others can label a Node once it has joined
        report.warn(
            f"no node in zone {either(unlabelled)} has the labels that node_selector and affinity ask for.",
            "Label a Node there, or its pods stay Pending.",
            code="zone-lacks-labels",
            nodes=nodes_in(unlabelled),
        )
    if tainted:
        report.warn(
            f"every node in zone {either(tainted)} is in a tainted pool.",
            "Pass pool=, so that the pods tolerate it.",
            code="zone-is-tainted",
            nodes=nodes_in(tainted),
            input="pool",
        )


def _zones_ruled_out_by_name(plan: Pinning, zones: Mapping[str, Mapping[str, Host]]) -> list[str]:
    """Return the zones with pinned pods in which the affinity rules out every node, by its name or its zone."""
    fixed, in_use = _node_terms(plan.spec, _FIXED_KEYS), set(plan.zones.values())
    return [
        zone
        for zone, hosts in zones.items()
        if zone in in_use and not any(host.meets(fixed) for host in hosts.values())
    ]


def _sort_zones(
    plan: Pinning, zones: Mapping[str, Mapping[str, Host]]
) -> tuple[list[str], list[str], dict[str, list[Host]]]:
    """Return the zones whose nodes lack the pods' labels, those whose nodes are tainted, and the others' nodes."""
    selector, terms = plan.spec.node_selector or {}, _node_terms(plan.spec)
    unlabelled, tainted, usable = [], [], {}
    for zone, hosts in zones.items():
        suitable = [host for host in hosts.values() if host.has(selector) and host.meets(terms)]
        if not suitable:
            unlabelled.append(zone)
        elif not plan.pool and all(map(_is_in_tainted_pool, suitable)):
            tainted.append(zone)
        else:
            usable[zone] = suitable
    return unlabelled, tainted, usable


def _is_in_tainted_pool(host: Host) -> bool:
    return bool(host.member and labels.POOL in host.labels and host.repels(()))


def _check_empty_zones(plan: Pinning, before: Pinning | None, with_nodes: set[str], report: Report) -> None:
    """Refuse a zone that has no node. Only warn if the last update accepted the zone, and no pod is pinned to it."""
    accepted, in_use = set(before.named_zones if before else ()), set(plan.zones.values())
    empty = [zone for zone in plan.named_zones if zone not in with_nodes]
    unused = [zone for zone in empty if zone in accepted and zone not in in_use]
    needed = [zone for zone in empty if zone not in unused]

    def say(add: Callable[..., None], zones: list[str]) -> None:
        if not zones:
            return
        where = f"pool {quote(plan.pool)}" if plan.pool else "the cluster"
        listed = ", ".join(map(quote, zones))
        subject = f"zone {listed} has" if len(zones) == 1 else f"zones {listed} have"
        hints = dict.fromkeys(hint(zone, with_nodes, "zones with nodes") for zone in zones)
        add(
            f"{subject} no node in {where} once this update is applied.",
            "Keep or add one there." if accepted.issuperset(zones) else " ".join(hints),
            code="zone-has-no-node",
            input="zones" if set(zones) & set(plan.spec.zones or ()) else "overrides",
        )

    say(report.error, needed)
    say(report.warn, unused)


def _check_room_apart(plan: Pinning, usable: Mapping[str, list[Host]], report: Report) -> None:
    """Warn if pods must be kept apart by some label, and their zone has fewer values of it than pods."""
    for term in _pod_terms(plan.spec, "podAntiAffinity"):
        key, short = term["topologyKey"], []
        for zone, pods in sorted(_pods_to_keep_apart(plan, term).items()):
            values = {host.labels.get(key) for host in usable.get(zone, ())}
            all_nodes_have_it = values and None not in values
            if key != ZONE and all_nodes_have_it and len(values) < pods:
                short.append(f"zone {zone} has {len(values):,} for {count(pods, 'pod')}")
        if short:
            report.warn(
                f"affinity gives each pod its own value of {key}, and there are too few: {some(short, 5)}. If it "
                "selects this store's pods, the rest stay Pending.",
                "Add nodes there, or make the affinity preferred.",
                code="too-few-nodes-apart",
                input="affinity",
            )


def _note_what_is_not_checked(spec: PinningSpec, report: Report) -> None:
    """Name the required rules that depend on other pods, which a pinning cannot check."""
    kinds = {"podAffinity": "pod affinity", "podAntiAffinity": "pod anti-affinity"}
    rules = [f"{words} by {term['topologyKey']}" for kind, words in kinds.items() for term in _pod_terms(spec, kind)]
    spread = constraints.required_spread({"topologySpreadConstraints": spec.topology_spread_constraints}, "", {})
    rules += [f"spread over {each.peers.topology_key}" for each in spread]
    if rules:
        report.note(
            f"did not check the required {some(dict.fromkeys(rules))} against the pods that are running, as the labels "
            "of this store's pods are not among its inputs.",
            code="constraints-not-checked",
        )
